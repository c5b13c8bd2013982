"""The split search of a node in a presorted block.

presorted_bounds.pxd computes an upper bound for every threshold of every sorted list. The functions
here pass the lists whose maximum bound can improve the best split to the exact evaluator, starting
with the highest bound.
"""

from libc.stdint cimport int32_t, uint16_t, uint32_t

from fasttree._core.common.simd cimport LANES
from fasttree._core.splitter.presorted.presorted_block cimport (
    PresortedBlock,
    get_list_entries,
    make_list_id,
)
from fasttree._core.splitter.presorted.presorted_bounds cimport PresortedBounds, get_list_bounds
from fasttree._core.splitter.presorted.rank_lists cimport MISSING_FIRST_RANK, MISSING_LAST_RANK
from fasttree._core.splitter.split_search cimport (
    PresortedListView,
    ScanOrder,
    Split,
    SplitSearch,
    can_improve_best_split,
    has_zero_impurity_split,
    scan_thresholds,
)
from fasttree._core.splitter.tie_breaker cimport (
    MAX_PRIORITY_ORDER_ROWS,
    find_lowest_priority,
    get_min_tied_bound,
)
from fasttree._core.splitter.training_node cimport TrainingNode


cdef inline int32_t count_missing_entries(
    const int32_t* entries, Py_ssize_t row_count, bint missing_go_to_left
) noexcept nogil:
    cdef Py_ssize_t missing_count = 0
    # A list that can be split has a non-missing row, which terminates these loops.
    if missing_go_to_left:
        while entries[missing_count * LANES] >> 16 == MISSING_FIRST_RANK:
            missing_count += 1
    else:
        while entries[(row_count - 1 - missing_count) * LANES] >> 16 == MISSING_LAST_RANK:
            missing_count += 1
    return missing_count


cdef inline ScanOrder get_list_scan_order(
    const PresortedBlock* block, const TrainingNode* node, Py_ssize_t list_index
) noexcept nogil:
    cdef int32_t list_id = node.list_ids[list_index]
    cdef const int32_t* entries = get_list_entries(block, node, list_index)
    return ScanOrder(
        list_id >> 1, count_missing_entries(entries, node.row_count, list_id & 1), list_id & 1
    )


cdef inline void scan_presorted_list(
    const PresortedBlock* block, const PresortedBounds* bounds, SplitSearch* search,
    Py_ssize_t list_index,
) noexcept nogil:
    cdef PresortedListView sorted_list = PresortedListView(
        get_list_entries(block, search.node, list_index)
    )
    cdef Py_ssize_t row_count = search.node.row_count
    search.scan_order = get_list_scan_order(block, search.node, list_index)
    scan_thresholds(
        search, &sorted_list, NULL, get_list_bounds(bounds, list_index), row_count - 1,
        bounds.max_bounds[list_index],
    )


cdef inline void scan_candidate_lists(
    const PresortedBlock* block, PresortedBounds* bounds, SplitSearch* search
) noexcept nogil:
    """Scan the node's lists that can improve the best split. `bounds` must be up to date."""
    cdef const int32_t* list_ids = search.node.list_ids
    cdef Py_ssize_t list_index, best_list = 0, start = 0, end = search.node.list_count
    cdef bint randomizes_ties = (
        search.tie_breaker.ranks != NULL and search.node.row_count <= MAX_PRIORITY_ORDER_ROWS
    )
    cdef bint has_lowest_priority  # whether best_list precedes all lists that can tie with it
    cdef float max_bound = 0
    # Every split of two rows has zero impurity, so the maximum bound is usually the first.
    if search.node.row_count == 2 and bounds.max_bounds[0] >= 1:
        max_bound = 1
    else:
        for list_index in range(end):
            if bounds.max_bounds[list_index] > max_bound:
                max_bound, best_list = bounds.max_bounds[list_index], list_index
    if max_bound == 0:
        return
    if randomizes_ties:
        best_list = find_lowest_priority(
            &search.tie_breaker, list_ids, 1, end, bounds.max_bounds, get_min_tied_bound(max_bound)
        )
    scan_presorted_list(block, bounds, search, best_list)
    has_lowest_priority = randomizes_ties or (best_list == 0 and search.tie_breaker.ranks == NULL)
    if has_lowest_priority and has_zero_impurity_split(search):
        # Only the same feature's list with the missing values first can still win the tie.
        start, end = best_list + 1, min(best_list + 2, end)
    for list_index in range(start, end):
        if (
            can_improve_best_split(search, list_ids[list_index] >> 1, bounds.max_bounds[list_index])
            and list_index != best_list
        ):
            scan_presorted_list(block, bounds, search, list_index)


cdef inline const int32_t* get_best_split_list(
    const PresortedBlock* block, const SplitSearch* search
) noexcept nogil:
    cdef int32_t list_id = make_list_id(
        search.best_split.scan_order.candidate_index,
        search.best_split.scan_order.missing_go_to_left,
    )
    cdef Py_ssize_t list_index = 0
    while search.node.list_ids[list_index] != list_id:
        list_index += 1
    return get_list_entries(block, search.node, list_index)


cdef inline void find_neighbor_rows(
    const PresortedBlock* block, const int32_t* entries, const Split* split, uint32_t* matrix_rows
) noexcept nogil:
    """Write the rows on both sides of the threshold of `split` to `matrix_rows[0:2]`."""
    entries += split.left.row_count * LANES
    matrix_rows[0] = block.matrix_rows[<uint16_t>entries[-LANES]]
    matrix_rows[1] = block.matrix_rows[<uint16_t>entries[0]]
