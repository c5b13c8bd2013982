"""RANDOM_STRATEGY: evaluate one random threshold for each sampled feature of a dense matrix.

If a row-major copy of the matrix exists, one SIMD pass first bounds the gains of all the features,
so that usually only the best one is evaluated exactly.
"""

from libc.stdint cimport int32_t

from fasttree._core.common.arena cimport Arena
from fasttree._core.common.tolerances cimport BOUND_RELATIVE_ALLOWANCE
from fasttree._core.data.column cimport ColumnView, needs_subset_search
from fasttree._core.splitter.random_split_bounds cimport (
    compute_random_split_bounds,
    init_random_split_bounds,
)
from fasttree._core.splitter.random_splitter cimport (
    gather_sum_contributions,
    init_random_splitter,
    load_column_keys,
    search_random_split,
)
from fasttree._core.splitter.split_search cimport (
    SplitSearch,
    can_improve_best_split,
    has_zero_impurity_split,
)
from fasttree._core.splitter.splitter_state cimport Splitter, get_node_rows, poll_after_feature_scan
from fasttree._core.splitter.tie_breaker cimport (
    MAX_PRIORITY_ORDER_ROWS,
    find_lowest_priority,
    get_candidate_at,
    get_min_tied_bound,
)
from fasttree._core.splitter.training_data cimport TrainingDataView


cdef enum:
    MIN_RANDOM_BOUND_ROWS = 3  # with two rows, the first split that is found has zero impurity


cdef inline int init_random_strategy(
    Splitter* splitter, Arena* arena, Py_ssize_t row_count
) except -1 nogil:
    cdef const TrainingDataView* data = splitter.data
    splitter.uses_random_split_bounds = data.row_major.data != NULL
    if splitter.uses_random_split_bounds:
        init_random_split_bounds(
            &splitter.random_bounds, arena, splitter.parameters.max_features, data.targets.sum_count
        )
    return init_random_splitter(&splitter.random_splitter, arena, &data.targets, row_count)


cdef inline void begin_random_search(Splitter* splitter) noexcept nogil:
    gather_sum_contributions(&splitter.random_splitter, &splitter.search, get_node_rows(splitter))


cdef inline int search_random_feature(
    Splitter* splitter, int32_t candidate_index, float upper_bound
) except -1 nogil:
    cdef SplitSearch* search = &splitter.search
    cdef const ColumnView* column = splitter.data.columns + splitter.sampled_features[
        candidate_index
    ]
    if (
        needs_subset_search(column)
        or not can_improve_best_split(search, candidate_index, upper_bound)
    ):
        return 0
    load_column_keys(
        &splitter.random_splitter, column, get_node_rows(splitter), search.node.row_count
    )
    search_random_split(&splitter.random_splitter, search, column, candidate_index)
    return poll_after_feature_scan(splitter)


cdef inline int search_bounded_random_features(Splitter* splitter, int32_t end) except -1 nogil:
    """Bound the gains of the candidates `0:end`, and search them starting with the highest."""
    cdef const TrainingDataView* data = splitter.data
    cdef const SplitSearch* search = &splitter.search
    cdef const float* upper_bounds = splitter.random_bounds.upper_bounds
    cdef int32_t candidate_index, best_candidate = 0
    compute_random_split_bounds(
        &splitter.random_bounds, &data.row_major, search, data.columns,
        splitter.random_splitter.contributions, get_node_rows(splitter),
        &splitter.cancellation_token,
    )
    # Among bounds that differ only by rounding, the first candidate probably wins the tie.
    for candidate_index in range(end):
        if (
            upper_bounds[candidate_index]
            > upper_bounds[best_candidate] * (1 + BOUND_RELATIVE_ALLOWANCE)
        ):
            best_candidate = candidate_index
    if search.tie_breaker.ranks != NULL and search.node.row_count <= MAX_PRIORITY_ORDER_ROWS:
        best_candidate = find_lowest_priority(
            &search.tie_breaker, splitter.sampled_features, 0, end, upper_bounds,
            get_min_tied_bound(upper_bounds[best_candidate]),
        )
    search_random_feature(splitter, best_candidate, upper_bounds[best_candidate])
    for candidate_index in range(end):
        if (
            candidate_index != best_candidate
            and upper_bounds[candidate_index] >= search.min_candidate_gain
        ):
            search_random_feature(splitter, candidate_index, upper_bounds[candidate_index])
    return 0


cdef inline int search_random_features(
    Splitter* splitter, int32_t start, int32_t end
) except -1 nogil:
    cdef const SplitSearch* search = &splitter.search
    cdef int32_t position
    if (
        start == 0
        and splitter.uses_random_split_bounds
        and search.node.row_count >= MIN_RANDOM_BOUND_ROWS
    ):
        return search_bounded_random_features(splitter, end)
    for position in range(start, end):
        search_random_feature(splitter, get_candidate_at(&search.tie_breaker, position), 1)
        if has_zero_impurity_split(search):
            break
    return 0
