"""Construction of multiway subtrees without the GIL.

The builder works depth first on an explicit stack. An entry is either one node or a range of the
branches of a split. Each step bisects the branch range of the top entry, so the subtree scheduler
can treat a multiway tree as a binary tree. A placeholder record stands for each bisection that is
not a node.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.stdlib cimport free

from fasttree._core.builder.leaf_estimator cimport estimate_node_values
from fasttree._core.builder.node_records cimport (
    NodeRecordList,
    append_node_record,
    append_placeholder_record,
    assign_preorder_indices,
)
from fasttree._core.builder.subtree_buffer cimport SubtreeBuffer
from fasttree._core.common.arena cimport (
    Arena,
    GrowableBuffer,
    allocate_zeroed,
    free_arena,
    reserve_buffer,
)
from fasttree._core.common.array_pointers cimport (
    get_int32_data,
    get_int64_data,
    get_intp_data,
    get_struct_data,
    get_uint32_data,
    get_writable_int64_data,
)
from fasttree._core.common.cancellation cimport make_cancellation_token, poll_cancellation
from fasttree._core.common.deterministic_math cimport compute_xlogx
from fasttree._core.criteria.criterion cimport (
    ENTROPY,
    GINI,
    Criterion,
    compute_impurity,
    convert_to_reported_units,
    get_criterion_traits,
)
from fasttree._core.criteria.criterion_types cimport CriterionTraits
from fasttree._core.data.column cimport ColumnView, sort_key_to_bits
from fasttree._core.data.threshold cimport compute_threshold
from fasttree._core.multiway.information_gain cimport (
    DistinctValues,
    SplitScore,
    init_gain_evaluator,
    sum_branch_impurities,
)
from fasttree._core.multiway.multiway_splitter cimport (
    MultiwaySplitter,
    assign_threshold_branches,
    begin_multiway_node,
    build_branch_histogram,
    build_feature_branch_histogram,
    find_threshold_neighbors,
    score_branch_histogram,
    score_feature_split,
    split_multiway_node,
)
from fasttree._core.multiway.node_samples cimport (
    NodeSamples,
    RankedSample,
    SampleDestinations,
    allocate_node_samples,
    bisect_branches,
    get_sorted_samples,
    has_only_leaf_branches,
    merge_missing_samples,
)
from fasttree._core.multiway.split_selection cimport (
    ID3_TOLERANCE,
    MultiwayParameterStruct,
    compute_gain_ratio,
)
from fasttree._core.statistics.category_histogram cimport init_category_histogram
from fasttree._core.statistics.target_sums cimport TargetView, fixed_to_weight, make_target_view

import numpy as np

cnp.import_array()

# A pending node, or a pending range of the branches of a split.
cdef struct MultiwayStackEntry:
    NodeSamples* samples
    Py_ssize_t depth
    int32_t parent_index
    bint is_right


@cython.final
cdef class PendingMultiwayNode:
    cdef MultiwayStackEntry stack_entry
    cdef readonly Py_ssize_t row_count

    def __dealloc__(self):
        free(self.stack_entry.samples)


cdef PendingMultiwayNode make_pending_node(MultiwayStackEntry* stack_entry):
    """Return a pending node that takes ownership of `stack_entry.samples`."""
    cdef PendingMultiwayNode pending_node = PendingMultiwayNode()
    pending_node.stack_entry = stack_entry[0]
    pending_node.row_count = stack_entry.samples.sample_count
    pending_node.stack_entry.parent_index, stack_entry.samples = -1, NULL
    return pending_node


@cython.final
cdef class MultiwayBuildContext:
    """The data that is shared by all threads that build one tree.

    Call `set_sorted_samples` for every numeric feature, and then `take_root_node`.
    """

    cdef MultiwayParameterStruct parameters
    cdef const ColumnView* columns
    cdef Py_ssize_t feature_count, class_count
    cdef DistinctValues* distinct_values
    cdef uint32_t* identity_indices
    cdef const int32_t* row_multiplicities
    cdef double* xlogx_table
    cdef Arena arena
    cdef PendingMultiwayNode pending_root
    cdef list buffer_owners

    def __init__(self, columns, targets, rows, MultiwayParameterStruct parameters):
        cdef const uint32_t* row_indices = get_uint32_data(rows, len(rows), "rows")
        cdef TargetView target_view = make_target_view(targets)
        cdef Py_ssize_t row_count = len(rows)
        cdef Py_ssize_t numeric_feature_count = np.count_nonzero(columns["category_count"] == 0)
        cdef Py_ssize_t i
        self.buffer_owners = [columns, targets]
        self.parameters = parameters
        self.class_count = target_view.sum_count
        self.row_multiplicities = get_int32_data(
            targets.row_multiplicities, len(targets.y), "row_multiplicities", allow_none=True
        )
        self.columns = <const ColumnView*>get_struct_data(
            columns, len(columns), sizeof(ColumnView), "columns"
        )
        self.feature_count = len(columns)
        self.distinct_values = <DistinctValues*>allocate_zeroed(
            &self.arena, self.feature_count * sizeof(DistinctValues)
        )
        self.identity_indices = <uint32_t*>allocate_zeroed(
            &self.arena, row_count * sizeof(uint32_t)
        )
        self.xlogx_table = <double*>allocate_zeroed(&self.arena, (row_count + 1) * sizeof(double))
        self.pending_root = PendingMultiwayNode()
        self.pending_root.row_count = row_count
        cdef NodeSamples* samples = allocate_node_samples(
            row_count, row_count * numeric_feature_count, self.feature_count
        )
        self.pending_root.stack_entry = MultiwayStackEntry(samples, 0, -1, False)
        samples.has_unit_weights = target_view.weights == NULL
        samples.min_branch = 0
        samples.max_branch = 0
        for i in range(self.feature_count):
            samples.sorted_counts[i] = 0
        for i in range(row_count):
            self.identity_indices[i], samples.rows[i] = i, row_indices[i]
            self.xlogx_table[i + 1] = compute_xlogx(i + 1)
            samples.labels[i] = target_view.labels[row_indices[i]]
            samples.weights[i] = (
                1 if samples.has_unit_weights else target_view.weights[row_indices[i]]
            )

    def __dealloc__(self):
        free_arena(&self.arena)

    def set_sorted_samples(self, Py_ssize_t feature, Py_ssize_t numeric_index, order, sorted_keys):
        """Store the sorted list of `feature`, which follows `numeric_index` numeric features.

        `sorted_keys` is overwritten with the distinct keys, and the context may keep a reference.
        """
        cdef NodeSamples* samples = self.pending_root.stack_entry.samples
        cdef RankedSample* entries = samples.sorted_samples + numeric_index * samples.sample_count
        cdef const Py_ssize_t* sample_indices = get_intp_data(order, len(order), "order")
        cdef int64_t* sort_keys = get_writable_int64_data(sorted_keys, len(order), "sorted_keys")
        cdef Py_ssize_t entry_count = len(order), rank = 0, i
        with nogil:
            for i in range(entry_count):
                rank += sort_keys[i] != sort_keys[rank]
                sort_keys[rank], entries[i] = sort_keys[i], RankedSample(sample_indices[i], rank)
        samples.sorted_counts[feature] = entry_count
        distinct_values = sorted_keys if 2 * rank > entry_count else sorted_keys[:rank + 1].copy()
        self.buffer_owners.append(distinct_values)
        self.distinct_values[feature].sort_keys = get_int64_data(
            distinct_values, min(rank + 1, entry_count), "distinct_values"
        )

    def take_root_node(self):
        """Make the sorted lists contiguous, and transfer ownership of the root to the caller."""
        cdef PendingMultiwayNode root = self.pending_root
        cdef NodeSamples* samples = root.stack_entry.samples
        cdef const RankedSample* source = samples.sorted_samples
        cdef RankedSample* target = samples.sorted_samples
        cdef Py_ssize_t feature, i
        for feature in range(self.feature_count):
            if self.columns[feature].category_count == 0:
                if target != source:
                    for i in range(samples.sorted_counts[feature]):
                        target[i] = source[i]
                source += samples.sample_count
                target += max(samples.sorted_counts[feature], 0)
        self.pending_root = None
        return root


@cython.final
cdef class MultiwaySubtreeBuilder:
    """The stack and scratch buffers of one thread."""

    cdef MultiwayBuildContext context
    cdef object is_canceled
    cdef MultiwaySplitter splitter
    cdef CriterionTraits traits  # of the impurity that the nodes report
    cdef GrowableBuffer stack, destination_buffer
    cdef Py_ssize_t stack_size
    cdef Arena arena

    def __init__(self, MultiwayBuildContext context, is_canceled):
        cdef MultiwaySplitter* splitter = &self.splitter
        cdef Py_ssize_t max_category_count = 2, feature
        self.context, self.is_canceled = context, is_canceled
        self.traits = get_criterion_traits(ENTROPY)
        splitter.parameters = context.parameters
        splitter.cancellation_token = make_cancellation_token(is_canceled)
        splitter.columns, splitter.feature_count = context.columns, context.feature_count
        splitter.distinct_values = context.distinct_values
        splitter.identity_indices = context.identity_indices
        splitter.targets.sum_count = context.class_count
        splitter.row_multiplicities = context.row_multiplicities
        splitter.node.sums = <int64_t*>allocate_zeroed(
            &self.arena, context.class_count * sizeof(int64_t)
        )
        splitter.non_missing_sums = <int64_t*>allocate_zeroed(
            &self.arena, context.class_count * sizeof(int64_t)
        )
        splitter.feature_scores = <SplitScore*>allocate_zeroed(
            &self.arena, context.feature_count * sizeof(SplitScore)
        )
        for feature in range(context.feature_count):
            max_category_count = max(max_category_count, context.columns[feature].category_count)
        init_category_histogram(
            &splitter.category_histogram, &self.arena, max_category_count, context.class_count
        )
        init_gain_evaluator(
            &splitter.gain_evaluator, &self.arena, context.class_count, context.xlogx_table
        )

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.stack_size):
            free((<MultiwayStackEntry*>self.stack.data)[i].samples)
        free(self.stack.data)
        free(self.destination_buffer.data)
        free(self.splitter.wide_split_buffer.data)
        free_arena(&self.arena)

    def build_subtree(self, PendingMultiwayNode pending_node, *, bint single_step):
        """Build the subtree of `pending_node`. With `single_step`, split or bisect it only once."""
        cdef SubtreeBuffer subtree = SubtreeBuffer()
        cdef MultiwayStackEntry* stack = <MultiwayStackEntry*>reserve_buffer(
            &self.stack, sizeof(MultiwayStackEntry)
        )
        cdef Py_ssize_t i
        subtree.records.value_count = self.context.class_count
        stack[0], self.stack_size = pending_node.stack_entry, 1
        pending_node.stack_entry.samples = NULL
        with nogil:
            self.process_next_entry(&subtree.records)
            while self.stack_size and not single_step:
                self.process_next_entry(&subtree.records)
            assign_preorder_indices(&subtree.records)
        stack, children = <MultiwayStackEntry*>self.stack.data, [None] * self.stack_size
        for i in range(self.stack_size):
            children[stack[i].is_right] = make_pending_node(stack + i)
        subtree.pending_children, self.stack_size = tuple(children), 0
        return subtree

    cdef int process_next_entry(self, NodeRecordList* records) except -1 nogil:
        """Replace the top stack entry by its two halves, the smaller on top, or pop a leaf."""
        cdef MultiwaySplitter* splitter = &self.splitter
        cdef MultiwayStackEntry* top = (
            <MultiwayStackEntry*>reserve_buffer(
                &self.stack, (self.stack_size + 1) * sizeof(MultiwayStackEntry)
            )
            + (self.stack_size - 1)
        )
        cdef NodeSamples* samples = top.samples
        cdef bint may_split, moved_is_right
        cdef double* values
        if samples.min_branch < samples.max_branch:
            append_placeholder_record(records, top.parent_index, top.is_right)
        else:
            splitter.node.depth = top.depth
            splitter.node.parent_index = top.parent_index
            splitter.node.is_right_child = top.is_right
            may_split = begin_multiway_node(splitter, samples)
            values = append_node_record(records, &splitter.node, &splitter.targets, &self.traits)
            estimate_node_values(values, &splitter.node, &splitter.targets, NULL, False)
            if not (may_split and split_multiway_node(splitter, records)):
                free(samples)
                self.stack_size -= 1
                return 0
            top.depth += 1
        poll_cancellation(
            &splitter.cancellation_token,
            samples.sample_count * splitter.feature_count + splitter.targets.sum_count,
        )
        if has_only_leaf_branches(samples):
            merge_missing_samples(
                samples, splitter.feature_count, splitter.row_multiplicities,
                splitter.non_missing_sums, splitter.targets.sum_count,
            )
        samples = bisect_branches(
            samples, splitter.feature_count,
            <SampleDestinations*>reserve_buffer(
                &self.destination_buffer, samples.sample_count * sizeof(SampleDestinations)
            ),
            &moved_is_right,
        )
        top.parent_index, top.is_right = records.node_count - 1, not moved_is_right
        top[1] = MultiwayStackEntry(samples, top.depth, top.parent_index, moved_is_right)
        self.stack_size += 1
        return 0

    def compute_impurity(self, PendingMultiwayNode pending_node, Criterion criterion):
        """Return the impurity of `pending_node` under `criterion`, in the reported unit."""
        cdef CriterionTraits traits = get_criterion_traits(criterion)
        begin_multiway_node(&self.splitter, pending_node.stack_entry.samples)
        node = &self.splitter.node
        total = compute_impurity(
            criterion, node.sums, self.context.class_count, node.weight, &node.scale
        )
        return convert_to_reported_units(&traits, &node.scale, total, node.weight)

    def score_feature(self, PendingMultiwayNode pending_node, int32_t feature):
        """Return the gain, split information, gain ratio, Gini index and threshold of `feature`.

        The last is None, or the threshold paired with the bits of its two neighboring values.
        """
        cdef MultiwaySplitter* splitter = &self.splitter
        cdef const ColumnView* column = splitter.columns + feature
        cdef NodeSamples* samples = pending_node.stack_entry.samples
        cdef SplitScore score
        threshold_info = None
        begin_multiway_node(splitter, samples)
        if column.category_count:
            build_feature_branch_histogram(splitter, column)
        else:
            score = score_feature_split(splitter, feature, get_sorted_samples(samples, feature))
            assign_threshold_branches(samples, feature, score.left_count, 2)
            build_branch_histogram(splitter, 2)
            if score.left_count:
                lower, upper = find_threshold_neighbors(splitter, feature, score.left_count)
                neighbor_bits = sort_key_to_bits(column, lower), sort_key_to_bits(column, upper)
                threshold_info = compute_threshold(column, lower, upper), neighbor_bits
        score = score_branch_histogram(splitter)
        gini = fixed_to_weight(
            &splitter.node.scale,
            sum_branch_impurities(
                &splitter.category_histogram, GINI, &splitter.targets, &splitter.node.scale
            ),
        )
        gini = (
            gini / score.non_missing_weight
            if score.non_missing_weight
            else self.compute_impurity(pending_node, GINI)
        )
        return (
            score.gain, score.split_information, compute_gain_ratio(&score, ID3_TOLERANCE), gini,
            threshold_info,
        )
