"""SORTING_STRATEGY: sort the node's rows by each sampled feature, and scan them."""

from libc.stdint cimport int32_t, uint32_t

from fasttree._core.common.arena cimport Arena
from fasttree._core.data.column cimport ColumnView, needs_subset_search
from fasttree._core.splitter.sorting_splitter cimport (
    begin_sorted_scans,
    init_sorting_splitter,
    sort_and_search_column,
)
from fasttree._core.splitter.split_search cimport (
    SplitSearch,
    can_improve_best_split,
    has_zero_impurity_split,
)
from fasttree._core.splitter.splitter_state cimport Splitter, get_node_rows, poll_after_feature_scan
from fasttree._core.splitter.tie_breaker cimport get_candidate_at


cdef inline int init_sorting_strategy(
    Splitter* splitter, Arena* arena, Py_ssize_t row_count
) except -1 nogil:
    return init_sorting_splitter(
        &splitter.sorting_splitter, arena, splitter.data.targets.sum_count, row_count
    )


cdef inline void begin_sorting_search(Splitter* splitter) noexcept nogil:
    begin_sorted_scans(&splitter.sorting_splitter, &splitter.search, get_node_rows(splitter))


cdef inline int search_sorted_features(
    Splitter* splitter, int32_t start, int32_t end
) except -1 nogil:
    """Search the candidates in order of tie priority, until a split has zero impurity."""
    cdef SplitSearch* search = &splitter.search
    cdef const uint32_t* rows = get_node_rows(splitter)
    cdef const ColumnView* column
    cdef int32_t position, candidate_index
    for position in range(start, end):
        candidate_index = get_candidate_at(&search.tie_breaker, position)
        column = splitter.data.columns + splitter.sampled_features[candidate_index]
        if not needs_subset_search(column) and can_improve_best_split(search, candidate_index, 1):
            sort_and_search_column(
                &splitter.sorting_splitter, search, column, rows, candidate_index
            )
            poll_after_feature_scan(splitter)
        if has_zero_impurity_split(search):
            break
    return 0
