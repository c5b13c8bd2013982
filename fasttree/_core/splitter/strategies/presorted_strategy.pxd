"""PRESORTED_STRATEGY: the search of a node whose rows are in the presorted block.

The upper bounds of the sorted lists come from a SIMD pass. For a criterion without upper bounds,
and for many outputs, the sorting splitter scans the lists one at a time instead.
"""

from fasttree._core.common.arena cimport Arena
from fasttree._core.common.cancellation cimport poll_cancellation
from fasttree._core.criteria.criterion cimport has_upper_bounds
from fasttree._core.splitter.presorted.multioutput_bounds cimport (
    compute_multioutput_bounds,
    init_single_output_view,
)
from fasttree._core.splitter.presorted.presorted_block cimport get_block_rows, init_presorted_block
from fasttree._core.splitter.presorted.presorted_bounds cimport (
    compute_list_bounds,
    init_presorted_bounds,
)
from fasttree._core.splitter.presorted.presorted_splitter cimport scan_candidate_lists
from fasttree._core.splitter.sorting_splitter cimport (
    begin_sorted_scans,
    init_sorting_splitter,
    search_presorted_list,
)
from fasttree._core.splitter.split_search cimport SplitSearch
from fasttree._core.splitter.splitter_state cimport Splitter, poll_after_feature_scan
from fasttree._core.splitter.strategies.split_strategy cimport SplitStrategy
from fasttree._core.splitter.tie_breaker cimport find_lowest_priority, get_move_to_front_index
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.target_sums cimport TargetView


cdef enum:
    # With more outputs, it is faster to vectorize over the outputs than over the lists.
    MAX_PRESORTED_BOUND_OUTPUTS = 5


cdef inline int init_presorted_strategy(Splitter* splitter, Arena* arena) except -1 nogil:
    cdef const TargetView* targets = &splitter.data.targets
    cdef Py_ssize_t capacity = splitter.max_presorted_rows, max_list_count = splitter.max_list_count
    init_presorted_block(
        &splitter.block, arena, targets, capacity, max_list_count, splitter.max_categorical_count
    )
    splitter.uses_scalar_block_bounds = not has_upper_bounds(&splitter.search.traits) or (
        splitter.sorting_splitter.residuals.row_stride
        and targets.output_count > MAX_PRESORTED_BOUND_OUTPUTS
    )
    if not splitter.uses_scalar_block_bounds:
        init_presorted_bounds(
            &splitter.presorted_bounds, arena, targets.sum_count, capacity, max_list_count
        )
        if targets.output_count > 1:
            init_single_output_view(
                &splitter.single_output, arena, targets.sum_count, capacity, max_list_count
            )
    elif splitter.strategy != SplitStrategy.SORTING_STRATEGY:  # which has the buffers already
        init_sorting_splitter(&splitter.sorting_splitter, arena, targets.sum_count, capacity)
    return 0


cdef inline int begin_presorted_search(
    Splitter* splitter, const TrainingNode* node
) except -1 nogil:
    if splitter.uses_scalar_block_bounds:
        begin_sorted_scans(
            &splitter.sorting_splitter, &splitter.search, get_block_rows(&splitter.block, node)
        )
    return poll_cancellation(
        &splitter.cancellation_token,
        node.row_count * splitter.parameters.max_features * splitter.block.targets.output_count,
    )


cdef inline int search_presorted_features(Splitter* splitter) except -1 nogil:
    """Search the node's sorted lists, which must be those of its sampled features."""
    cdef SplitSearch* search = &splitter.search
    cdef Py_ssize_t position, first_list
    if splitter.uses_scalar_block_bounds:
        first_list = find_lowest_priority(
            &search.tie_breaker, search.node.list_ids, 1, search.node.list_count, NULL, 0
        )
        for position in range(search.node.list_count):
            search_presorted_list(
                &splitter.sorting_splitter, search, &splitter.block,
                get_move_to_front_index(position, first_list),
            )
            poll_after_feature_scan(splitter)
    elif search.node.list_count:
        if search.targets.output_count > 1:
            compute_multioutput_bounds(
                &splitter.single_output, &splitter.presorted_bounds, search, &splitter.block
            )
        else:
            compute_list_bounds(&splitter.presorted_bounds, search, &splitter.block)
        scan_candidate_lists(&splitter.block, &splitter.presorted_bounds, search)
    return 0
