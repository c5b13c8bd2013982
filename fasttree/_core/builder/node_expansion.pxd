"""The expansion of one node of a binary tree: record it, find its best split and apply that."""

from libc.stdint cimport int32_t, uint32_t

from fasttree._core.builder.child_nodes cimport (
    init_children,
    is_left_child_heavier,
    rescale_children,
)
from fasttree._core.builder.leaf_estimator cimport estimate_node_values
from fasttree._core.builder.node_records cimport NodeRecordList, append_node_record
from fasttree._core.builder.split_recording cimport record_best_split
from fasttree._core.builder.stopping_rules cimport (
    can_split_node,
    compute_reported_gain,
    is_gain_too_small,
)
from fasttree._core.common.cancellation cimport poll_cancellation
from fasttree._core.criteria.criterion_types cimport CriterionTraits
from fasttree._core.data.column cimport (
    ColumnView,
    get_sort_key_at,
    map_to_original_rows,
    needs_subset_search,
    prefetch_element,
)
from fasttree._core.splitter.best_split cimport (
    build_category_histogram,
    find_best_split,
    get_best_split_categories,
)
from fasttree._core.splitter.categorical_splitter cimport mark_best_subset
from fasttree._core.splitter.node_summary cimport needs_node_summary, summarize_node
from fasttree._core.splitter.presorted.presorted_block cimport (
    PresortedBlock,
    get_block_rows,
    load_block_rows,
    mark_left_rows,
    partition_block_rows,
    partition_sorted_lists,
)
from fasttree._core.splitter.presorted.presorted_splitter cimport (
    find_neighbor_rows,
    get_best_split_list,
)
from fasttree._core.splitter.split_search cimport SplitSearch
from fasttree._core.splitter.splitter_state cimport Splitter
from fasttree._core.splitter.strategies.dispatch cimport (
    partition_node_rows,
    resolve_best_threshold,
    select_node_strategy,
)
from fasttree._core.splitter.strategies.histogram_strategy cimport (
    build_node_histogram,
    needs_full_histogram,
    release_histogram,
)
from fasttree._core.splitter.strategies.split_strategy cimport SplitStrategy
from fasttree._core.splitter.training_data cimport TrainingDataView, get_node_histogram_bytes
from fasttree._core.splitter.training_node cimport SplitterParameters, TrainingNode
from fasttree._core.statistics.histogram cimport subtract_histogram
from fasttree._core.statistics.target_sums cimport TargetView


cdef enum:
    MIN_PARALLEL_HISTOGRAM_WORK = 500_000  # rows times features; one thread is faster below this
    WORK_PER_SUMMARIZED_ROW = 8  # the work units of poll_cancellation per row and output


cdef inline int derive_child_histograms(
    Splitter* splitter, TrainingNode* node, TrainingNode* children
) except -1 nogil:
    """Build the smaller child's histogram, and subtract it from the node's for the larger child.

    Subtraction requires the same scale. A child that gets no histogram here builds one when it is
    searched.
    """
    cdef int larger_index = children[0].row_count < children[1].row_count
    cdef TrainingNode* larger = children + larger_index
    cdef TrainingNode* smaller = children + (1 - larger_index)
    cdef bint smaller_keeps_histogram
    if not (larger.uses_parent_scale and needs_full_histogram(splitter, larger)):
        return 0
    larger.histogram, node.histogram = node.histogram, NULL
    smaller_keeps_histogram = smaller.uses_parent_scale and needs_full_histogram(splitter, smaller)
    larger.needs_sibling_subtraction = (
        splitter.defers_large_histograms
        and smaller_keeps_histogram
        and smaller.row_count * splitter.data.feature_count > MIN_PARALLEL_HISTOGRAM_WORK
    )
    if not larger.needs_sibling_subtraction:
        build_node_histogram(splitter, node, smaller.start, smaller.row_count, &smaller.histogram)
        subtract_histogram(
            larger.histogram, smaller.histogram, get_node_histogram_bytes(splitter.data)
        )
        if not smaller_keeps_histogram:
            release_histogram(splitter, &smaller.histogram)
    return 0


cdef inline int apply_split(
    Splitter* splitter, TrainingNode* node, TrainingNode* children, int32_t feature
) except -1 nogil:
    """Apply the best split to a node outside the presorted block."""
    resolve_best_threshold(splitter, feature)
    if init_children(&splitter.search, children, feature):
        partition_node_rows(splitter, node, feature)
        rescale_children(&splitter.search, children, splitter.data.rows + node.start)
        if node.histogram != NULL:
            derive_child_histograms(splitter, node, children)
    return 0


cdef inline void apply_presorted_split(
    Splitter* splitter, TrainingNode* node, TrainingNode* children, int32_t feature
) noexcept nogil:
    """Apply the best split to a node in the presorted block.

    The block holds ranks, so the threshold's neighbors are read from the column. The partition
    hides the latency of those reads.
    """
    cdef SplitSearch* search = &splitter.search
    cdef PresortedBlock* block = &splitter.block
    cdef const ColumnView* column = splitter.data.columns + feature
    cdef const int32_t* entries = NULL
    cdef uint32_t[2] neighbor_rows = [0, 0]
    if not needs_subset_search(column):
        entries = get_best_split_list(block, search)
        find_neighbor_rows(block, entries, &search.best_split, neighbor_rows)
        prefetch_element(column, neighbor_rows[0])
        prefetch_element(column, neighbor_rows[1])
    if init_children(search, children, feature):
        partition_block(splitter, node, children, entries)
    if entries != NULL:
        search.best_split.lower_neighbor = get_sort_key_at(column, neighbor_rows[0])
        search.best_split.upper_neighbor = get_sort_key_at(column, neighbor_rows[1])


cdef inline void partition_block(
    Splitter* splitter, TrainingNode* node, TrainingNode* children, const int32_t* entries
) noexcept nogil:
    """Partition the node by the sorted list `entries`, or if that is NULL, by the best subset."""
    cdef const SplitSearch* search = &splitter.search
    cdef PresortedBlock* block = &splitter.block
    cdef const uint32_t* rows = get_block_rows(block, node)
    cdef const uint32_t* categories
    cdef Py_ssize_t i
    if entries != NULL:
        mark_left_rows(block, node, entries, search.best_split.left.row_count)
    else:
        categories = get_best_split_categories(splitter)
        for i in range(node.row_count):
            block.goes_left[rows[i]] = -splitter.categorical_splitter.goes_left[categories[rows[i]]]
    partition_block_rows(block, node)
    rescale_children(search, children, rows)
    if not splitter.children_reuse_block:
        for i in range(node.row_count):
            splitter.data.rows[node.start + i] = block.matrix_rows[block.rows[i]]
    elif splitter.parameters.max_features == splitter.data.feature_count and not (
        children[0].is_leaf and children[1].is_leaf
    ):
        partition_sorted_lists(block, node, children, children + 1)
    else:
        children[0].list_count = children[1].list_count = 0


cdef inline int record_node(
    Splitter* splitter, TrainingNode* node, bint is_in_block, NodeRecordList* records
) except -1 nogil:
    """Append `node` as a leaf, after computing the statistics that require its rows."""
    cdef const CriterionTraits* traits = &splitter.search.traits
    cdef const TargetView* targets = &splitter.data.targets
    cdef const uint32_t* rows = splitter.data.rows + node.start
    cdef const double* summary_values = NULL
    if needs_node_summary(traits, targets):
        if is_in_block:
            targets, rows = &splitter.block.targets, get_block_rows(&splitter.block, node)
        summarize_node(
            splitter.summary, node, traits, targets, rows, splitter.search.outputs,
            &splitter.median_state,
        )
        summary_values = splitter.summary.values
        poll_cancellation(
            &splitter.cancellation_token,
            WORK_PER_SUMMARIZED_ROW * node.row_count * targets.output_count,
        )
    cdef double* values = append_node_record(records, node, targets, traits)
    estimate_node_values(
        values, node, targets, summary_values, splitter.search.monotonic_constraints != NULL
    )
    return 0


cdef inline bint expand_node(
    Splitter* splitter, TrainingNode* node, TrainingNode* children, NodeRecordList* records
) except -1 nogil:
    """Record `node`, and return whether it was split. If so, its two `children` are initialized."""
    cdef const SplitterParameters* parameters = &splitter.parameters
    cdef TrainingDataView* data = splitter.data
    cdef SplitSearch* search = &splitter.search
    cdef SplitStrategy strategy = select_node_strategy(splitter, node)
    cdef int32_t feature
    cdef double gain
    cdef bint is_in_block = node.list_count >= 0
    if strategy == SplitStrategy.PRESORTED_STRATEGY and not (is_in_block or node.is_leaf):
        load_block_rows(&splitter.block, node, &data.targets, data.rows + node.start)
        map_to_original_rows(data.original_rows, splitter.block.matrix_rows, node.row_count)
        is_in_block = True
    record_node(splitter, node, is_in_block, records)
    if not can_split_node(search, &data.targets, node):
        return False

    feature = find_best_split(splitter, strategy, node)
    gain = compute_reported_gain(search, &data.targets, node, search.best_split.gain)
    if feature < 0 or is_gain_too_small(parameters, gain):
        return False

    if needs_subset_search(data.columns + feature):
        build_category_histogram(
            splitter, feature, get_best_split_categories(splitter) if is_in_block else NULL
        )
        mark_best_subset(&splitter.categorical_splitter, search, &search.best_split)
    if is_in_block:
        apply_presorted_split(splitter, node, children, feature)
    else:
        apply_split(splitter, node, children, feature)
    record_best_split(
        records, data.columns, feature, &search.best_split, &splitter.categorical_splitter, gain,
        is_left_child_heavier(search),
    )
    return True
