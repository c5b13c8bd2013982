"""Choose the bin edges of each feature, and write the bin index of each element.

Rows are binned in batches, one feature at a time, so that both layouts of the output are written
while the batch is in the cache.
"""

from libc.stdint cimport INT64_MAX, int16_t, int32_t, int64_t, uint8_t, uint32_t

from fasttree._core.binning.bin_edges cimport (
    choose_boosting_edges,
    choose_cart_edges,
    choose_category_edges,
    mark_multivalued_bins,
    mark_unsampled_values,
)
from fasttree._core.binning.bin_lookup cimport (
    BINNING_BATCH_ROWS,
    BinLookupTable,
    build_bin_lookup_table,
    find_bin_indices,
    prefetch_column_batch,
)
from fasttree._core.binning.binned_matrix cimport BinnedMatrixView, make_binned_matrix_view
from fasttree._core.binning.weighted_sort cimport pack_sort_keys, unpack_sort_keys
from fasttree._core.common.arena cimport Arena, allocate_zeroed, free_arena
from fasttree._core.common.array_pointers cimport (
    UNSIGNED_KIND,
    get_int64_data,
    get_matrix_data,
    get_struct_data,
    get_uint32_data,
    get_uint8_data,
    get_writable_int16_data,
    get_writable_int32_data,
    get_writable_int64_data,
    get_writable_uint8_data,
)
from fasttree._core.common.enums cimport MAX_BIN_COUNT
from fasttree._core.common.radix_sort cimport SortEntry
from fasttree._core.data.column cimport (
    ColumnView,
    is_missing,
    needs_subset_search,
    read_column_rows,
)

import numpy as np


cdef enum:
    # A weighted sort needs 1 row for sorted keys, 2 for cumulative weights and 4 for sort entries.
    SORT_SCRATCH_ROWS = 7


cdef void bin_column_batch(
    const BinLookupTable* lookup, const ColumnView* column, const uint32_t* rows,
    Py_ssize_t row_count, int32_t* is_multivalued, int64_t* sort_keys, uint8_t* bin_indices,
) noexcept nogil:
    """Bin one batch of `rows`, and mark the bins that receive a value other than their edge."""
    cdef double values[BINNING_BATCH_ROWS]
    cdef const int64_t* edges = &lookup.edges[0]
    cdef Py_ssize_t i
    cdef int32_t mismatch = 0
    read_column_rows(column, rows, row_count, sort_keys, values)
    find_bin_indices(lookup, sort_keys, values, row_count, bin_indices)
    if not lookup.has_single_value_bins:
        return
    for i in range(row_count):
        mismatch |= (sort_keys[i] != edges[bin_indices[i]]) & ~is_multivalued[bin_indices[i]]
    if not mismatch:
        return
    for i in range(row_count):
        if sort_keys[i] != edges[bin_indices[i]]:
            is_multivalued[bin_indices[i]] = -1  # a benign race: all threads write the same value


cdef class BinMapper:
    """Fills a `BinnedMatrix`.

    Call `fit_edges` for all features, or `use_existing_edges`, and then `bin_rows` for all rows.
    Calls on disjoint ranges can run concurrently.
    """

    cdef const ColumnView* columns
    cdef BinnedMatrixView binned
    cdef BinLookupTable* lookup_tables
    cdef bint* has_bin_per_value  # [feature]
    cdef uint8_t* is_unsampled  # [row]
    cdef uint8_t* has_unsampled  # [feature]
    cdef Arena arena
    cdef object binned_matrix
    cdef object sample_weight_array
    cdef object buffer_owners

    def __init__(self, columns, binned, sample_weights=None, unsampled=None):
        self.binned_matrix, self.sample_weight_array = binned, sample_weights
        self.buffer_owners = columns, unsampled
        self.binned = make_binned_matrix_view(binned)
        cdef Py_ssize_t row_count = self.binned.row_count, feature_count = self.binned.feature_count
        # The view has checked the shapes. These calls check that the outputs are writable.
        get_matrix_data(binned.by_row, 0, 0, UNSIGNED_KIND, 1, "by_row", is_writable=True)
        get_writable_uint8_data(binned.by_feature, 0, "by_feature")
        get_writable_int32_data(binned.is_multivalued, 0, "is_multivalued")
        self.columns = <const ColumnView*>get_struct_data(
            columns, feature_count, sizeof(ColumnView), "columns"
        )
        self.lookup_tables = <BinLookupTable*>allocate_zeroed(
            &self.arena, feature_count * sizeof(BinLookupTable)
        )
        self.has_bin_per_value = <bint*>allocate_zeroed(&self.arena, feature_count * sizeof(bint))
        if unsampled is not None:
            self.is_unsampled = get_writable_uint8_data(
                unsampled.by_row, row_count, "unsampled.by_row"
            )
            self.has_unsampled = get_writable_uint8_data(
                unsampled.by_feature, feature_count, "unsampled.by_feature"
            )

    def __dealloc__(self):
        free_arena(&self.arena)

    def count_scratch_rows(self, Py_ssize_t feature_count):
        """Return the rows of `scratch` that `fit_edges` needs for `feature_count` features."""
        if self.sample_weight_array is None:
            return feature_count
        return 2 * feature_count + SORT_SCRATCH_ROWS

    def fit_edges(
        self, sample_rows, scratch, Py_ssize_t max_bin_count, Py_ssize_t start, Py_ssize_t end
    ):
        """Choose the edges of features start:end. `scratch` has one column per sample row."""
        cdef Py_ssize_t row_count = len(sample_rows), feature, i
        cdef const uint32_t* rows = get_uint32_data(sample_rows, row_count, "sample_rows")
        cdef int64_t* sort_keys = get_writable_int64_data(
            scratch, self.count_scratch_rows(end - start) * row_count, "scratch"
        )
        cdef const int64_t* weights = get_int64_data(
            self.sample_weight_array, row_count, "sample_weights", allow_none=True
        )
        binned = self.binned_matrix
        get_writable_int64_data(binned.edges, end * MAX_BIN_COUNT, "edges")
        get_writable_int32_data(binned.bin_counts, end, "bin_counts")
        get_writable_int64_data(binned.edge_neighbors, 0, "edge_neighbors", allow_none=True)
        cdef double values[BINNING_BATCH_ROWS]
        with nogil:
            for i from 0 <= i < row_count by BINNING_BATCH_ROWS:
                for feature in range(start, end):
                    read_column_rows(
                        self.columns + feature, rows + i, min(row_count - i, BINNING_BATCH_ROWS),
                        sort_keys + (feature - start) * row_count + i, values,
                    )
        if weights != NULL:
            self.fit_weighted_edges(scratch, sort_keys, weights, max_bin_count, start, end)
            return
        scratch[:end - start].sort()
        with nogil:
            for feature in range(start, end):
                self.fit_feature_edges(
                    feature, sort_keys + (feature - start) * row_count, NULL, row_count,
                    max_bin_count,
                )

    cdef int fit_weighted_edges(
        self, scratch, int64_t* sort_keys, const int64_t* weights, Py_ssize_t max_bin_count,
        Py_ssize_t start, Py_ssize_t end,
    ) except -1:
        """Choose the edges of features start:end from their unsorted, weighted `sort_keys`.

        `scratch` holds a row of `sort_keys` per feature, then a row of packed keys per feature,
        and then SORT_SCRATCH_ROWS more rows.
        """
        cdef Py_ssize_t row_count = scratch.shape[1]
        packed_keys = scratch[end - start:2 * (end - start)]
        cdef int64_t* packed = sort_keys + (end - start) * row_count
        cdef int64_t* sorted_keys = packed + (end - start) * row_count
        cdef int64_t* cumulative_weights = sorted_keys + row_count
        cdef SortEntry* entries = <SortEntry*>(cumulative_weights + 2 * row_count)
        cdef Py_ssize_t feature, offset
        with nogil:
            for feature in range(start, end):
                offset = (feature - start) * row_count
                pack_sort_keys(sort_keys + offset, row_count, packed + offset)
        packed_keys.sort()
        with nogil:
            for feature in range(start, end):
                offset = (feature - start) * row_count
                unpack_sort_keys(
                    packed + offset, sort_keys + offset, weights, row_count, sorted_keys,
                    cumulative_weights, entries,
                )
                self.fit_feature_edges(
                    feature, sorted_keys, cumulative_weights, row_count, max_bin_count
                )
        return 0

    cdef void fit_feature_edges(
        self, Py_ssize_t feature, const int64_t* sorted_keys, const int64_t* cumulative_weights,
        Py_ssize_t key_count, Py_ssize_t max_bin_count,
    ) noexcept nogil:
        cdef const ColumnView* column = self.columns + feature
        cdef int64_t* edges = self.binned.edges + feature * MAX_BIN_COUNT
        cdef int32_t* is_multivalued = self.binned.is_multivalued + feature * MAX_BIN_COUNT
        cdef bint for_boosting = self.binned.edge_neighbors != NULL
        cdef Py_ssize_t edge_count
        while key_count and is_missing(column, sorted_keys[key_count - 1]):
            key_count -= 1
        if needs_subset_search(column):
            edge_count = choose_category_edges(
                column, MAX_BIN_COUNT if for_boosting else max_bin_count, edges
            )
        elif for_boosting:
            edge_count = choose_boosting_edges(
                column, sorted_keys, cumulative_weights, key_count, max_bin_count - 1, edges,
                self.binned.edge_neighbors + 2 * feature * MAX_BIN_COUNT,
                self.has_bin_per_value + feature,
            )
        else:
            edge_count = choose_cart_edges(column, sorted_keys, key_count, max_bin_count, edges)
            self.lookup_tables[feature].has_single_value_bins = mark_multivalued_bins(
                sorted_keys, key_count, edges, edge_count, is_multivalued
            )
        edges[edge_count] = INT64_MAX
        self.binned.bin_counts[feature] = edge_count + 1
        build_bin_lookup_table(self.lookup_tables + feature, column, edges, edge_count)

    def use_existing_edges(self):
        """Build the lookup tables from the edges that the `BinnedMatrix` already has."""
        cdef Py_ssize_t feature, edge_count, offset, bin_index
        cdef BinLookupTable* lookup
        for feature in range(self.binned.feature_count):
            lookup, offset = self.lookup_tables + feature, feature * MAX_BIN_COUNT
            edge_count = self.binned.bin_counts[feature] - 1
            build_bin_lookup_table(
                lookup, self.columns + feature, self.binned.edges + offset, edge_count
            )
            if needs_subset_search(self.columns + feature):
                continue
            for bin_index in range(edge_count):
                lookup.has_single_value_bins |= not self.binned.is_multivalued[offset + bin_index]

    def bin_rows(self, Py_ssize_t start, Py_ssize_t end, selected_rows=None):
        """Write rows start:end of the output, from `selected_rows[start:end]` unless it is None."""
        cdef const uint32_t* selected = get_uint32_data(
            selected_rows, end, "selected_rows", allow_none=True
        )
        cdef BinnedMatrixView binned = self.binned
        cdef uint32_t rows[BINNING_BATCH_ROWS]
        cdef int64_t sort_keys[BINNING_BATCH_ROWS]
        cdef Py_ssize_t row_count, feature, i
        cdef uint8_t* by_feature
        cdef uint8_t* by_row
        with nogil:
            while start < end:
                row_count = min(end - start, BINNING_BATCH_ROWS)
                for i in range(row_count):
                    rows[i] = start + i if selected == NULL else selected[start + i]
                for feature in range(binned.feature_count):
                    by_feature = binned.by_feature + feature * binned.row_count + start
                    by_row = binned.by_row + start * binned.row_stride + feature
                    if start + 2 * BINNING_BATCH_ROWS <= end:
                        prefetch_column_batch(
                            self.columns + feature, start + BINNING_BATCH_ROWS, feature
                        )
                    bin_column_batch(
                        self.lookup_tables + feature, self.columns + feature, rows, row_count,
                        binned.is_multivalued + feature * MAX_BIN_COUNT, sort_keys, by_feature,
                    )
                    if self.is_unsampled != NULL and self.has_bin_per_value[feature]:
                        mark_unsampled_values(
                            sort_keys, by_feature, row_count,
                            binned.edge_neighbors + 2 * feature * MAX_BIN_COUNT,
                            self.is_unsampled + start, self.has_unsampled + feature,
                        )
                    for i in range(row_count):
                        by_row[i * binned.row_stride] = by_feature[i]
                start += row_count


def merge_bin_indices(first_bins, second_bins, Py_ssize_t max_bin_count):
    """Merge two columns of bin indices into one, with a bin for each pair that occurs.

    Return the merged column, and the first and the second original bin index of each merged bin.
    Return None if more than `max_bin_count` pairs occur.
    """
    cdef Py_ssize_t row_count = len(first_bins), bin_count = 0, row, pair
    merged, pairs = np.empty(row_count, np.uint8), np.empty((2, MAX_BIN_COUNT), np.uint8)
    # The merged bin index plus 1, or 0 if the pair has not occurred yet.
    bin_by_pair = np.zeros(MAX_BIN_COUNT * MAX_BIN_COUNT, np.int16)
    cdef const uint8_t* first = get_uint8_data(first_bins, row_count, "first_bins")
    cdef const uint8_t* second = get_uint8_data(second_bins, row_count, "second_bins")
    cdef uint8_t* merged_data = get_writable_uint8_data(merged, row_count, "merged")
    cdef int16_t* lookup = get_writable_int16_data(
        bin_by_pair, MAX_BIN_COUNT * MAX_BIN_COUNT, "bin_by_pair"
    )
    for row in range(row_count):
        pair = second[row] * MAX_BIN_COUNT + first[row]
        if lookup[pair] == 0:
            if bin_count == max_bin_count:
                return None
            pairs[0, bin_count], pairs[1, bin_count] = first[row], second[row]
            bin_count += 1
            lookup[pair] = bin_count
        merged_data[row] = lookup[pair] - 1
    return merged, pairs[0, :bin_count], pairs[1, :bin_count]
