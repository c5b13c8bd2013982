"""The construction of a binary tree's subtrees, without the GIL.

binary_builder.py prepares the inputs, and decides which thread builds which subtree.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int8_t, int32_t, int64_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from fasttree._core.binning.binned_matrix cimport BinnedMatrixView, has_bin_per_category
from fasttree._core.builder.bound_test_hook cimport list_split_upper_bounds
from fasttree._core.builder.child_nodes cimport update_node_statistics
from fasttree._core.builder.compacted_rows cimport (
    CompactedRows,
    compact_node_rows,
    init_compacted_rows,
)
from fasttree._core.builder.leaf_estimator cimport count_node_values
from fasttree._core.builder.node_expansion cimport expand_node
from fasttree._core.builder.node_records cimport NodeRecordList, assign_preorder_indices
from fasttree._core.builder.node_serialization cimport deserialize_node
from fasttree._core.builder.subtree_buffer cimport SubtreeBuffer
from fasttree._core.common.arena cimport Arena, allocate_zeroed, free_arena
from fasttree._core.common.array_pointers cimport (
    get_float32_data,
    get_float64_data,
    get_int32_data,
    get_int64_data,
    get_int8_data,
    get_uint32_data,
    get_uint8_data,
    get_writable_uint32_data,
)
from fasttree._core.common.cancellation cimport make_cancellation_token
from fasttree._core.data.column cimport ColumnView, needs_subset_search
from fasttree._core.splitter.presorted.presorted_block cimport MAX_BLOCK_ROWS
from fasttree._core.splitter.presorted.rank_lists cimport FeatureRanksView
from fasttree._core.splitter.random_split_bounds cimport RowMajorView
from fasttree._core.splitter.sparse_partitioner cimport SparseMatrixView, update_row_positions
from fasttree._core.splitter.splitter_setup cimport init_splitter
from fasttree._core.splitter.splitter_state cimport Splitter
from fasttree._core.splitter.strategies.dispatch cimport free_strategies
from fasttree._core.splitter.strategies.histogram_strategy cimport (
    build_node_histogram,
    needs_full_histogram,
    release_histogram,
)
from fasttree._core.splitter.strategies.split_strategy cimport SplitStrategy
from fasttree._core.splitter.tie_breaker cimport init_random_tie_breaker
from fasttree._core.splitter.training_data cimport (
    TrainingDataView,
    get_category_histogram_offset,
    get_node_histogram_bytes,
    init_training_data_view,
)
from fasttree._core.splitter.training_node cimport SplitterParameters, TrainingNode, init_root_node
from fasttree._core.statistics.fixed_point cimport fit_scale_and_sum, fit_weight_scale
from fasttree._core.statistics.histogram cimport (
    add_histogram,
    sort_rows_by_class,
    subtract_histogram,
)
from fasttree._core.statistics.target_sums cimport (
    WEIGHT_SUM,
    Moments,
    TargetView,
    cache_row_moments,
    is_classification,
    needs_scale_per_node,
)

import numpy as np

cnp.import_array()

cdef enum:
    # The smaller child is built first, so the stack grows by one node each time the rows halve.
    NODE_STACK_SIZE = 34
    # The depth that a subtree must search with histograms to recover the cost of compaction.
    COMPACTION_AMORTIZATION_DEPTH = 2
    # Histogram subtraction is slower if there are more features than this per sampled feature.
    MAX_SUBTRACTION_FEATURE_RATIO = 12


@cython.final
cdef class BuildContext:
    """The state that all threads have in common while they build one tree."""

    cdef TrainingDataView data
    cdef SplitterParameters parameters
    cdef SplitStrategy strategy
    cdef Py_ssize_t row_count
    cdef readonly Py_ssize_t max_presorted_rows
    cdef const uint32_t* selected_rows
    cdef const int8_t* monotonic_constraints
    cdef bint randomizes_ties
    cdef Arena arena
    cdef Py_ssize_t min_full_histogram_rows
    cdef readonly size_t histogram_bytes
    cdef Py_ssize_t max_compacted_rows
    cdef object buffer_owners  # the Python objects whose memory `data` points to

    def __init__(
        self, columns, targets, parameters, int strategy, Py_ssize_t max_presorted_rows, tuning,
        *, binned, ranks, sorted_columns, row_major_copy,
    ):
        """Each keyword argument is None, unless `strategy` uses it. `ranks` is always optional."""
        cdef TrainingDataView* data = &self.data
        self.parameters, self.strategy = parameters, <SplitStrategy>strategy
        self.randomizes_ties = parameters["randomizes_ties"]
        self.row_count = targets.row_count
        self.max_presorted_rows = min(max_presorted_rows, self.row_count, MAX_BLOCK_ROWS)
        self.min_full_histogram_rows = self.row_count + 1
        rows = np.empty((2, self.row_count), np.uint32)
        constraints = parameters["monotonic_constraints"]
        self.buffer_owners = (
            init_training_data_view(data, columns, binned, targets, self.parameters.criterion),
            ranks, sorted_columns, row_major_copy, rows, constraints,
        )
        self.monotonic_constraints = get_int8_data(
            constraints, data.feature_count, "monotonic_constraints", allow_none=True
        )
        self.selected_rows = get_uint32_data(
            targets.selected_rows, self.row_count, "selected_rows", allow_none=True
        )
        data.rows = get_writable_uint32_data(rows, 2 * self.row_count, "rows")
        data.scratch_rows = data.rows + self.row_count

        cdef bint fits_in_block = self.max_presorted_rows == self.row_count
        # Ranks can limit the block size, which would cost more than they save in a single block.
        if ranks is not None and not (fits_in_block and self.row_count > 1 << ranks.row_bits):
            self.init_ranks_view(ranks)
        if self.strategy == SplitStrategy.HISTOGRAM_STRATEGY:
            self.init_histogram_limits(tuning)
        elif self.strategy == SplitStrategy.SPARSE_STRATEGY:
            self.init_sparse_view(sorted_columns)
        elif self.strategy == SplitStrategy.RANDOM_STRATEGY and row_major_copy is not None:
            self.init_row_major_view(row_major_copy)
        elif self.strategy == SplitStrategy.SORTING_STRATEGY and fits_in_block:
            self.strategy = SplitStrategy.PRESORTED_STRATEGY
        self.allocate_row_statistics()
        self.init_block_columns()

    def __dealloc__(self):
        free_arena(&self.arena)

    cdef int init_ranks_view(self, ranks) except -1:
        cdef Py_ssize_t feature_count = self.data.feature_count, max_rows = 1 << ranks.row_bits
        cdef Py_ssize_t element_count = self.data.targets.matrix_row_count * feature_count
        self.data.ranks = FeatureRanksView(
            get_int32_data(ranks.packed_ranks, element_count, "packed_ranks"),
            get_uint8_data(ranks.has_missing, feature_count, "has_missing"),
            feature_count, max_rows - 1,
        )
        self.max_presorted_rows = min(self.max_presorted_rows, max_rows)
        return 0

    cdef int init_sparse_view(self, sorted_columns) except -1:
        cdef Py_ssize_t row_count = self.data.targets.matrix_row_count
        cdef Py_ssize_t nonzero_count = len(sorted_columns.sort_keys)
        cdef uint32_t* positions = <uint32_t*>allocate_zeroed(
            &self.arena, row_count * sizeof(uint32_t)
        )
        memset(positions, 255, row_count * sizeof(uint32_t))  # unselected rows are in no node
        self.data.sparse = SparseMatrixView(
            self.data.columns.csr_index,
            get_int64_data(sorted_columns.csr_sort_keys, nonzero_count, "csr_sort_keys"),
            get_int64_data(
                sorted_columns.column_starts, self.data.feature_count + 1, "column_starts"
            ),
            get_uint32_data(sorted_columns.rows, nonzero_count, "rows"),
            get_int64_data(sorted_columns.sort_keys, nonzero_count, "sort_keys"), positions,
            <double>nonzero_count / row_count,
        )
        return 0

    cdef int init_row_major_view(self, matrix) except -1:
        cdef Py_ssize_t feature_count = self.data.feature_count
        cdef Py_ssize_t element_count = self.data.targets.matrix_row_count * feature_count
        cdef bint is_float64 = matrix.itemsize == sizeof(double)
        cdef const char* values
        if is_float64:
            values = <const char*>get_float64_data(matrix, element_count, "row_major_copy")
        else:
            values = <const char*>get_float32_data(matrix, element_count, "row_major_copy")
        self.data.row_major = RowMajorView(values, feature_count, is_float64)
        return 0

    cdef int init_histogram_limits(self, tuning) except -1:
        self.histogram_bytes = get_node_histogram_bytes(&self.data)
        if self.histogram_bytes <= tuning.max_histogram_bytes:
            self.min_full_histogram_rows = self.choose_min_full_histogram_rows(
                tuning.histogram_bytes_per_update
            )
        self.max_compacted_rows = self.choose_max_compacted_rows(
            tuning.max_compacted_bytes, tuning.max_compacted_fraction
        )
        return 0

    cdef int allocate_row_statistics(self) except -1:
        """Allocate the per-row fixed-point statistics that regression scans read repeatedly."""
        cdef TargetView* targets = &self.data.targets
        if needs_scale_per_node(targets):
            targets.row_sums = <int64_t*>allocate_zeroed(
                &self.arena, targets.matrix_row_count * targets.sum_count * sizeof(int64_t)
            )
        elif not is_classification(targets) and self.strategy not in (
            SplitStrategy.HISTOGRAM_STRATEGY, SplitStrategy.PRESORTED_STRATEGY
        ):
            targets.moments = <Moments*>allocate_zeroed(
                &self.arena, targets.matrix_row_count * sizeof(Moments)
            )
        return 0

    cdef Py_ssize_t choose_min_full_histogram_rows(self, double bytes_per_update) noexcept:
        """Return the row count from which a node builds a histogram of all features.

        Accumulating all features of the smaller child and subtracting is often faster than
        accumulating the sampled features of both children.
        """
        if self.parameters.max_features == self.data.feature_count:
            return 0
        if self.parameters.max_features * MAX_SUBTRACTION_FEATURE_RATIO < self.data.feature_count:
            return self.row_count + 1
        return <Py_ssize_t>(
            self.histogram_bytes / (bytes_per_update * self.parameters.max_features)
        )

    cdef Py_ssize_t choose_max_compacted_rows(
        self, Py_ssize_t max_bytes, double max_fraction
    ) noexcept:
        """Return the capacity of the compacted rows, or 0 if compaction does not apply.

        It requires full histograms in all nodes, and a bin for each category of every feature.
        """
        cdef const TrainingDataView* data = &self.data
        cdef Py_ssize_t row_count = max_bytes // data.binned.row_stride
        cdef Py_ssize_t category_words = (
            get_category_histogram_offset(data, data.feature_count)
            - get_category_histogram_offset(data, 0)
        )
        if self.min_full_histogram_rows or category_words:
            return 0
        if self.max_presorted_rows < row_count <= max_fraction * data.binned.row_count:
            return row_count
        return 0

    cdef int init_block_columns(self) except -1:
        """Copy the column views, and redirect the categorical ones to the ranks or bin indices.

        The rows of a block are far apart, and a row's ranks or bin indices occupy only one or two
        cache lines.
        """
        cdef size_t byte_count = self.data.feature_count * sizeof(ColumnView)
        cdef ColumnView* columns = <ColumnView*>allocate_zeroed(&self.arena, byte_count)
        memcpy(columns, self.data.columns, byte_count)
        cdef const BinnedMatrixView* binned = &self.data.binned
        cdef ColumnView* column
        cdef Py_ssize_t feature
        for feature in range(self.data.feature_count):
            column = columns + feature
            if needs_subset_search(column) and self.data.ranks.packed_ranks != NULL:
                column.data = <const char*>(self.data.ranks.packed_ranks + feature)
                column.stride, column.item_size = self.data.feature_count * sizeof(int32_t), 4
            elif needs_subset_search(column) and has_bin_per_category(binned, column, feature):
                column.data = <const char*>binned.by_row + feature
                column.stride, column.item_size = binned.row_stride, 1
        self.data.block_columns = columns
        return 0

    def create_root(self, bytes serialized_node=None):
        """Return the tree's root, or `serialized_node`, whose ancestors another process split."""
        cdef PendingNode root = PendingNode(self)
        cdef TrainingNode* node = &root.node
        cdef const TargetView* targets = &self.data.targets
        cdef int64_t* class_starts = <int64_t*>allocate_zeroed(
            &root.arena, (targets.sum_count + 1) * sizeof(int64_t)
        )
        if serialized_node is None:
            init_root_node(node, self.parameters.seed, self.row_count)
        else:
            node[0] = deserialize_node(serialized_node, node.sums, targets.sum_count).node
        with nogil:
            sort_rows_by_class(
                targets, self.selected_rows, self.row_count, self.data.rows, class_starts
            )
            if self.strategy == SplitStrategy.SPARSE_STRATEGY:
                update_row_positions(&self.data.sparse, self.data.rows, 0, self.row_count)
            if needs_scale_per_node(targets):
                node.sums[WEIGHT_SUM] = <int64_t>fit_weight_scale(
                    &node.scale, targets, self.data.rows, self.row_count
                )
            elif node.uses_parent_scale:
                cache_row_moments(targets, &node.scale, self.data.rows, self.row_count)
            else:
                fit_scale_and_sum(&node.scale, node.sums, targets, self.data.rows, self.row_count)
            update_node_statistics(&self.parameters, node, targets)
        return root


cdef void move_node(
    TrainingNode* destination, TrainingNode* source, Py_ssize_t sum_count
) noexcept nogil:
    """Copy `source` to `destination`, which keeps its buffers and takes over the histogram."""
    cdef TrainingNode moved = source[0]
    memcpy(destination.sums, source.sums, sum_count * sizeof(int64_t))
    moved.sums = destination.sums
    moved.list_ids = destination.list_ids
    moved.list_count = -1
    moved.parent_index = -1
    destination[0] = moved
    source.histogram = NULL


@cython.final
cdef class PendingNode:
    """A node whose rows are assigned and whose subtree is not yet built."""

    cdef TrainingNode node
    cdef Arena arena

    def __init__(self, BuildContext context):
        self.node.sums = <int64_t*>allocate_zeroed(
            &self.arena, context.data.targets.sum_count * sizeof(int64_t)
        )

    def __dealloc__(self):
        free(self.node.histogram)
        free_arena(&self.arena)

    @property
    def row_count(self):
        return self.node.row_count

    @property
    def needs_sibling_subtraction(self):
        return self.node.needs_sibling_subtraction

    def subtract_sibling_histogram(self, PendingNode sibling, size_t byte_count):
        subtract_histogram(self.node.histogram, sibling.node.histogram, byte_count)
        self.node.needs_sibling_subtraction = False

    def free_histogram(self):
        free(self.node.histogram)
        self.node.histogram = NULL


@cython.final
cdef class BinarySubtreeBuilder:
    """Builds subtrees on one thread, and owns that thread's scratch buffers."""

    cdef BuildContext context
    cdef object is_canceled
    cdef Splitter splitter
    cdef CompactedRows compacted_rows
    cdef TrainingNode stack[NODE_STACK_SIZE]
    cdef Arena arena

    def __init__(self, BuildContext context, is_canceled):
        cdef Splitter* splitter = &self.splitter
        cdef Py_ssize_t sum_count = context.data.targets.sum_count, i
        self.context, self.is_canceled = context, is_canceled
        splitter.data, splitter.parameters = &context.data, context.parameters
        splitter.max_presorted_rows = context.max_presorted_rows
        splitter.min_full_histogram_rows = context.min_full_histogram_rows
        splitter.search.monotonic_constraints = context.monotonic_constraints
        splitter.cancellation_token = make_cancellation_token(is_canceled)
        splitter.strategy = context.strategy
        init_splitter(splitter, &self.arena, context.row_count)
        cdef Py_ssize_t max_list_count = splitter.max_list_count
        if (
            context.randomizes_ties
            and context.parameters.max_features == context.data.feature_count
        ):
            init_random_tie_breaker(
                &splitter.search.tie_breaker, &self.arena, context.data.feature_count,
                context.parameters.seed,
            )
        if context.max_compacted_rows:
            init_compacted_rows(
                &self.compacted_rows, &self.arena, &context.data, context.max_compacted_rows
            )
        cdef int64_t* sums = <int64_t*>allocate_zeroed(
            &self.arena, NODE_STACK_SIZE * sum_count * sizeof(int64_t)
        )
        cdef int32_t* list_ids = <int32_t*>allocate_zeroed(
            &self.arena, NODE_STACK_SIZE * max_list_count * sizeof(int32_t)
        )
        for i in range(NODE_STACK_SIZE):
            self.stack[i].sums = sums + i * sum_count
            self.stack[i].list_ids = list_ids + i * max_list_count

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(NODE_STACK_SIZE):
            free(self.stack[i].histogram)
        free_strategies(&self.splitter)
        free_arena(&self.arena)

    def accumulate_histogram(self, PendingNode pending_node, Py_ssize_t start, Py_ssize_t end):
        """Add the node's rows `start:end` to its histogram.

        Several threads can call this for one node, because the partial histograms are merged while
        the GIL is held.
        """
        cdef TrainingNode* node = &pending_node.node
        cdef void** partial = &self.stack[0].histogram
        if not needs_full_histogram(&self.splitter, node):
            return
        with nogil:
            build_node_histogram(&self.splitter, node, node.start + start, end - start, partial)
        if node.histogram == NULL:
            node.histogram, partial[0] = partial[0], NULL
        else:
            add_histogram(node.histogram, partial[0], self.context.histogram_bytes)
            release_histogram(&self.splitter, partial)

    def build_subtree(
        self, PendingNode pending_node, double min_gain, *, bint single_step,
        bint defers_large_histograms=False,
    ):
        """Build the subtree of `pending_node`, or only split that node if `single_step` is true.

        With `defers_large_histograms`, a child can have `needs_sibling_subtraction`. The caller
        must then build the sibling's histogram and subtract it.
        """
        cdef SubtreeBuffer subtree = SubtreeBuffer()
        cdef const TargetView* targets = &self.context.data.targets
        cdef Py_ssize_t stack_size, i
        cdef PendingNode child
        subtree.records.value_count = count_node_values(targets)
        self.splitter.parameters.min_gain = min_gain
        self.splitter.defers_large_histograms = defers_large_histograms and single_step
        self.splitter.children_reuse_block = not single_step
        move_node(self.stack, &pending_node.node, targets.sum_count)
        with nogil:
            stack_size = self.build_depth_first(&subtree.records, single_step)
            assign_preorder_indices(&subtree.records)
        children = [None] * stack_size
        for i in range(stack_size):
            child = children[self.stack[i].is_right_child] = PendingNode(self.context)
            move_node(&child.node, self.stack + i, targets.sum_count)
        subtree.pending_children = tuple(children)
        return subtree

    def list_upper_bounds(
        self, PendingNode pending_node, int32_t feature, *, bint missing_go_to_left,
        value_limits=None,
    ):
        """Call bound_test_hook.pxd, for tests. The node cannot be built afterward."""
        move_node(self.stack, &pending_node.node, self.context.data.targets.sum_count)
        if value_limits is not None:
            self.stack[0].min_value, self.stack[0].max_value = value_limits
        return list_split_upper_bounds(&self.splitter, self.stack, feature, missing_go_to_left)

    cdef bint should_compact(self, const TrainingNode* node) noexcept nogil:
        return (
            node.row_count <= self.compacted_rows.capacity
            and node.list_count < 0
            and node.row_count >> COMPACTION_AMORTIZATION_DEPTH >= self.splitter.max_presorted_rows
            and node.depth + COMPACTION_AMORTIZATION_DEPTH <= self.splitter.parameters.max_depth
            and not node.is_leaf
        )

    cdef Py_ssize_t build_depth_first(
        self, NodeRecordList* records, bint single_step
    ) except -1 nogil:
        """Build the subtree of `stack[0]`, and return the number of nodes left on the stack."""
        cdef Splitter* splitter = &self.splitter
        cdef Py_ssize_t stack_size = 1
        # While a subtree uses compacted rows, the number of stack entries below it. Otherwise -1.
        cdef Py_ssize_t uncompacted_count = -1
        cdef TrainingNode* node
        cdef bint has_children
        while stack_size:
            stack_size -= 1
            node = self.stack + stack_size
            if uncompacted_count < 0 and not single_step and self.should_compact(node):
                compact_node_rows(&self.compacted_rows, splitter.data, node)
                splitter.histogram_splitter.data = splitter.data = &self.compacted_rows.data
                uncompacted_count = stack_size
            has_children = expand_node(splitter, node, node + 1, records)
            release_histogram(splitter, &node.histogram)
            if not has_children:
                if stack_size == uncompacted_count:
                    splitter.histogram_splitter.data = splitter.data = &self.context.data
                    uncompacted_count = -1
                continue
            node[1].parent_index = node[2].parent_index = records.node_count - 1
            # The children replace the node, the smaller on top. The swap preserves all buffers.
            if node[1].row_count < node[2].row_count:
                node[0], node[2] = node[2], node[0]
            else:
                node[0], node[1], node[2] = node[1], node[2], node[0]
            stack_size += 2
            if single_step:
                break
        return stack_size
