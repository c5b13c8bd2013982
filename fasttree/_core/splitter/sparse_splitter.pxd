"""The split search on the nonzeros of a sparse matrix.

A feature's nonzeros in the node, plus one entry that represents all its zeros, go to the sorting
splitter or the random splitter. The nonzeros come from the sorted columns or from the node's CSR
rows, whichever costs less.
"""

from libc.stdint cimport int32_t, int64_t

from fasttree._core.common.cancellation cimport poll_cancellation
from fasttree._core.common.radix_sort cimport IMPLICIT_ZEROS_ROW, SortEntry, sort_entries
from fasttree._core.data.column cimport ColumnView, bits_to_sort_key
from fasttree._core.splitter.random_splitter cimport load_entry_keys, search_random_split
from fasttree._core.splitter.sorting_splitter cimport search_sorted_entries
from fasttree._core.splitter.sparse_partitioner cimport (
    EntryRange,
    NodeNonzeros,
    SparseMatrixView,
    append_zero_entries,
    count_column_nonzeros,
    extract_node_nonzeros,
    group_nonzeros_by_feature,
    prefetch_sparse_columns,
)
from fasttree._core.splitter.split_search cimport SplitSearch, can_improve_best_split
from fasttree._core.splitter.splitter_state cimport WORK_PER_SCANNED_ROW, Splitter, get_node_rows


# Costs in units of the time to filter one nonzero of a column.
cdef enum:
    COLUMN_ACCESS_COST = 4  # starting to read a column
    NONZERO_GROUPING_COST = 6  # grouping and sorting one nonzero of a CSR row


cdef inline int search_feature_nonzeros(
    Splitter* splitter, int32_t candidate_index, Py_ssize_t entry_count, bint is_sorted
) except -1 nogil:
    """Search one feature, whose nonzeros are at `sorting_splitter.entries + 1`.

    The first entry is unused, so that the entry for the zeros can be inserted.
    """
    cdef SplitSearch* search = &splitter.search
    cdef const ColumnView* column = splitter.data.columns  # all columns have the same dtype
    cdef SortEntry* entries = splitter.sorting_splitter.entries + 1
    cdef Py_ssize_t row_count = search.node.row_count, zeros_index = 0
    cdef int64_t zero_key = bits_to_sort_key(column, 0)
    if search.traits.uses_medians:
        entry_count = append_zero_entries(
            &splitter.node_nonzeros, column, get_node_rows(splitter), row_count, entries,
            entry_count,
        )
        is_sorted = False
    if not (is_sorted or splitter.parameters.uses_random_splits):
        sort_entries(entries, entry_count, splitter.sorting_splitter.scratch_entries)
    if entry_count == row_count:
        zeros_index = row_count - 1
    else:
        while (
            zeros_index < entry_count
            and entries[zeros_index].sort_key < zero_key
            and not splitter.parameters.uses_random_splits
        ):
            entries[zeros_index - 1] = entries[zeros_index]
            zeros_index += 1
        entries, entry_count = entries - 1, entry_count + 1
        entries[zeros_index] = SortEntry(zero_key, IMPLICIT_ZEROS_ROW)
    if splitter.parameters.uses_random_splits:
        load_entry_keys(&splitter.random_splitter, entries, entry_count)
        search_random_split(&splitter.random_splitter, search, column, candidate_index)
    else:
        search_sorted_entries(
            &splitter.sorting_splitter, search, column, candidate_index, entries, entry_count,
            zeros_index,
        )
    return poll_cancellation(&splitter.cancellation_token, WORK_PER_SCANNED_ROW * entry_count)


cdef inline int search_sparse_by_row(
    Splitter* splitter, int32_t start, int32_t end
) except -1 nogil:
    cdef NodeNonzeros* nonzeros = &splitter.node_nonzeros
    cdef const SplitSearch* search = &splitter.search
    cdef bint searches_all_features = search.parameters.max_features == splitter.data.feature_count
    cdef int32_t candidate_index, feature
    cdef Py_ssize_t i, j
    cdef EntryRange entry_range
    cdef const SortEntry* source
    if not searches_all_features:
        for candidate_index in range(start, end):
            feature = splitter.sampled_features[candidate_index]
            nonzeros.candidate_indices[feature] = candidate_index + 1
    group_nonzeros_by_feature(
        nonzeros, &splitter.data.sparse, get_node_rows(splitter), search.node.row_count,
        searches_all_features,
    )
    for i in range(nonzeros.present_count):
        feature = nonzeros.present_features[i]
        entry_range = nonzeros.feature_ranges[feature]
        candidate_index = (
            feature if searches_all_features else nonzeros.candidate_indices[feature] - 1
        )
        if can_improve_best_split(search, candidate_index, 1):
            source = <const SortEntry*>nonzeros.entries.data + entry_range.start
            for j in range(entry_range.end - entry_range.start):
                splitter.sorting_splitter.entries[1 + j] = source[j]
            search_feature_nonzeros(
                splitter, candidate_index, entry_range.end - entry_range.start, False
            )
    if not searches_all_features:
        for candidate_index in range(start, end):
            nonzeros.candidate_indices[splitter.sampled_features[candidate_index]] = 0
    return 0


cdef inline bint is_row_access_cheaper(
    const Splitter* splitter, int32_t start, int32_t end
) noexcept nogil:
    cdef const SparseMatrixView* sparse = &splitter.data.sparse
    cdef Py_ssize_t feature_count = splitter.data.feature_count, candidate_index
    cdef double feature_fraction = <double>(end - start) / feature_count
    cdef double row_cost = splitter.search.node.row_count * sparse.nonzeros_per_row
    cdef double column_cost = COLUMN_ACCESS_COST * (end - start)
    row_cost *= 1 + NONZERO_GROUPING_COST * feature_fraction
    if end - start == feature_count:
        return row_cost < column_cost + sparse.column_starts[feature_count]
    for candidate_index in range(start, end):
        if row_cost < column_cost:
            break
        column_cost += count_column_nonzeros(sparse, splitter.sampled_features[candidate_index])
    return row_cost < column_cost


cdef inline int search_sparse_by_column(
    Splitter* splitter, int32_t start, int32_t end
) except -1 nogil:
    cdef const SparseMatrixView* sparse = &splitter.data.sparse
    cdef const int32_t* features = splitter.sampled_features
    cdef Py_ssize_t entry_count
    cdef int32_t candidate_index
    for candidate_index in range(start, end):
        if end - start < splitter.data.feature_count:
            prefetch_sparse_columns(sparse, features + candidate_index, end - candidate_index)
        entry_count = extract_node_nonzeros(
            sparse, splitter.search.node, features[candidate_index],
            splitter.sorting_splitter.entries + 1,
        )
        poll_cancellation(
            &splitter.cancellation_token, count_column_nonzeros(sparse, features[candidate_index])
        )
        if entry_count and can_improve_best_split(&splitter.search, candidate_index, 1):
            search_feature_nonzeros(splitter, candidate_index, entry_count, True)
    return 0
