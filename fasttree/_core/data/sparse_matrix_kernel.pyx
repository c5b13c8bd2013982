"""Validate a CSR matrix, transpose it by a counting sort, and sort the nonzeros of each column."""

from libc.stdint cimport int32_t, int64_t, uint32_t

from fasttree._core.common.array_pointers cimport (
    get_int32_data,
    get_int64_data,
    get_struct_data,
    get_writable_int64_data,
    get_writable_raw_data,
    get_writable_uint32_data,
)
from fasttree._core.common.radix_sort cimport SortEntry, sort_entries
from fasttree._core.data.column cimport ColumnView, read_dense_rows

import numpy as np


cdef enum:
    READ_BATCH_SIZE = 1024  # nonzeros


def has_valid_csr_indices(row_starts, features, Py_ssize_t feature_count):
    """Return whether the rows cover all nonzeros, with ascending features below `feature_count`."""
    cdef Py_ssize_t row_count = len(row_starts) - 1, nonzero_count = len(features), row, i
    cdef const int64_t* starts = get_int64_data(row_starts, max(row_count, 0) + 1, "row_starts")
    cdef const int32_t* indices = get_int32_data(features, nonzero_count, "features")
    cdef bint is_valid = starts[0] == 0 and starts[row_count] == nonzero_count
    for row in range(row_count):
        if not (is_valid and starts[row] <= starts[row + 1] <= nonzero_count):
            return False
        if starts[row] < starts[row + 1]:
            is_valid = 0 <= indices[starts[row]] and indices[starts[row + 1] - 1] < feature_count
        for i in range(starts[row] + 1, starts[row + 1]):
            is_valid &= indices[i - 1] < indices[i]
    return is_valid


def scatter_rows_to_columns(
    columns, csr_sort_keys, column_ends, rows, sort_keys, Py_ssize_t start, Py_ssize_t end
):
    """Append the nonzeros of rows start:end to their columns, and advance `column_ends`."""
    cdef const ColumnView* column = <const ColumnView*>get_struct_data(
        columns, 1, sizeof(ColumnView), "columns"
    )
    cdef Py_ssize_t feature_count = len(columns), batch_start, batch_size, row, i
    cdef int64_t* ends = get_writable_int64_data(column_ends, feature_count + 1, "column_ends")
    cdef Py_ssize_t nonzero_count = ends[feature_count]
    cdef int64_t* csr_keys = get_writable_int64_data(csr_sort_keys, nonzero_count, "csr_sort_keys")
    cdef int64_t* key_data = get_writable_int64_data(sort_keys, nonzero_count, "sort_keys")
    cdef uint32_t* row_data = get_writable_uint32_data(rows, nonzero_count, "rows")
    cdef const int64_t* row_starts = column.csr_index.row_starts
    cdef const int32_t* features = column.csr_index.features
    cdef uint32_t positions[READ_BATCH_SIZE]
    cdef double values[READ_BATCH_SIZE]
    with nogil:
        for batch_start from row_starts[start] <= batch_start < row_starts[end] by READ_BATCH_SIZE:
            for i in range(READ_BATCH_SIZE):
                positions[i] = batch_start + i
            batch_size = min(row_starts[end] - batch_start, READ_BATCH_SIZE)
            read_dense_rows(column, positions, batch_size, csr_keys + batch_start, values)
        for row in range(start, end):
            for i in range(row_starts[row], row_starts[row + 1]):
                row_data[ends[features[i]]], key_data[ends[features[i]]] = row, csr_keys[i]
                ends[features[i]] += 1


def sort_column_nonzeros(column_starts, rows, sort_keys, Py_ssize_t start, Py_ssize_t end):
    """Sort the nonzeros of each of the columns start:end by sort key, in place."""
    cdef const int64_t* starts = get_int64_data(column_starts, end + 1, "column_starts")
    cdef int64_t* key_data = get_writable_int64_data(sort_keys, starts[end], "sort_keys")
    cdef uint32_t* row_data = get_writable_uint32_data(rows, starts[end], "rows")
    cdef Py_ssize_t max_length = np.diff(column_starts[start:end + 1]).max()
    cdef Py_ssize_t byte_count = 2 * max_length * sizeof(SortEntry), feature, offset, length, i
    scratch = np.empty(byte_count, np.uint8)
    cdef SortEntry* entries = <SortEntry*>get_writable_raw_data(scratch, byte_count, "scratch")
    with nogil:
        for feature in range(start, end):
            offset, length = starts[feature], starts[feature + 1] - starts[feature]
            for i in range(length):
                entries[i] = SortEntry(key_data[offset + i], row_data[offset + i])
            sort_entries(entries, length, entries + max_length)
            for i in range(length):
                key_data[offset + i], row_data[offset + i] = entries[i].sort_key, entries[i].row
