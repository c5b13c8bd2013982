"""SPARSE_STRATEGY: search the nonzeros of each sampled feature, read by column or by row."""

from libc.stdint cimport int32_t
from libc.stdlib cimport free

from fasttree._core.common.arena cimport Arena
from fasttree._core.splitter.random_splitter cimport init_random_splitter
from fasttree._core.splitter.sorting_splitter cimport begin_sorted_scans, init_sorting_splitter
from fasttree._core.splitter.sparse_partitioner cimport NodeNonzeros, init_node_nonzeros
from fasttree._core.splitter.sparse_splitter cimport (
    is_row_access_cheaper,
    search_sparse_by_column,
    search_sparse_by_row,
)
from fasttree._core.splitter.splitter_state cimport Splitter, get_node_rows
from fasttree._core.statistics.target_sums cimport TargetView


cdef inline int init_sparse_strategy(
    Splitter* splitter, Arena* arena, Py_ssize_t row_count
) except -1 nogil:
    cdef const TargetView* targets = &splitter.data.targets
    # Random splits also collect the nonzeros in the entries of the sorting splitter.
    init_sorting_splitter(&splitter.sorting_splitter, arena, targets.sum_count, row_count)
    if splitter.parameters.uses_random_splits:
        init_random_splitter(&splitter.random_splitter, arena, targets, row_count)
    return init_node_nonzeros(
        &splitter.node_nonzeros, arena, targets.matrix_row_count, splitter.data.feature_count
    )


cdef inline void free_sparse_strategy(Splitter* splitter) noexcept nogil:
    free(splitter.node_nonzeros.entries.data)


cdef inline void begin_sparse_search(Splitter* splitter) noexcept nogil:
    begin_sorted_scans(&splitter.sorting_splitter, &splitter.search, get_node_rows(splitter))


cdef inline int search_sparse_features(
    Splitter* splitter, int32_t start, int32_t end
) except -1 nogil:
    cdef NodeNonzeros* nonzeros = &splitter.node_nonzeros
    if start == 0:
        nonzeros.is_generation_current = False
    elif (
        nonzeros.is_generation_current
        and nonzeros.feature_generations[splitter.sampled_features[start]]
        != nonzeros.current_generation
    ):
        # Features beyond max_features are sampled one at a time, and most have only zeros.
        return 0
    if is_row_access_cheaper(splitter, start, end):
        return search_sparse_by_row(splitter, start, end)
    return search_sparse_by_column(splitter, start, end)
