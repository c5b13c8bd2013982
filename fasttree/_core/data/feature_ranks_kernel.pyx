"""Read a column as sort keys for numpy to sort, and compute ranks from the sorted order."""

from libc.stdint cimport INT32_MAX, INT32_MIN, int32_t, int64_t, uint32_t

from fasttree._core.common.array_pointers cimport (
    get_int64_data,
    get_intp_data,
    get_struct_data,
    get_uint32_data,
    get_writable_float64_data,
    get_writable_int32_data,
    get_writable_int64_data,
)
from fasttree._core.data.column cimport ColumnView, needs_subset_search, read_column_rows

import numpy as np


cdef const ColumnView* get_column(columns, size_t feature) except NULL:
    return feature + <const ColumnView*>get_struct_data(
        columns, feature + 1, sizeof(ColumnView), "columns"
    )


def read_sort_keys(columns, Py_ssize_t feature, rows):
    """Return the sort keys of `feature` in `rows`, and a mask of the non-missing values."""
    cdef Py_ssize_t row_count = len(rows)
    cdef const ColumnView* column = get_column(columns, feature)
    cdef const uint32_t* row_data = get_uint32_data(rows, row_count, "rows")
    sort_keys, values = np.empty(row_count, np.int64), np.empty(row_count)
    cdef int64_t* key_data = get_writable_int64_data(sort_keys, row_count, "sort_keys")
    cdef double* value_data = get_writable_float64_data(values, row_count, "values")
    with nogil:
        read_column_rows(column, row_data, row_count, key_data, value_data)
    return sort_keys, values == values


def fill_feature_ranks(columns, Py_ssize_t feature, sort_keys, order, packed_ranks, int row_bits):
    """Fill column `feature` of `packed_ranks`.

    `order` lists the non-missing rows in ascending order of value, or is None if the feature is
    categorical. A feature that needs a subset search gets category indices instead of ranks.
    """
    cdef Py_ssize_t row_count = len(sort_keys), stride = len(columns), i
    cdef Py_ssize_t sorted_count = 0 if order is None else len(order)
    cdef const ColumnView* column = get_column(columns, feature)
    cdef const int64_t* key_data = get_int64_data(sort_keys, row_count, "sort_keys")
    cdef const Py_ssize_t* rows = get_intp_data(order, sorted_count, "order", allow_none=True)
    cdef int32_t* ranks = feature + get_writable_int32_data(
        packed_ranks, row_count * stride, "packed_ranks"
    )
    cdef int32_t step = 1 << row_bits, rank = INT32_MIN + step
    with nogil:
        if sorted_count < row_count:
            for i in range(row_count):
                if needs_subset_search(column):
                    # A missing value becomes -1, which exceeds every category when read unsigned.
                    ranks[i * stride] = <int32_t>key_data[i]
                elif column.category_count:
                    ranks[i * stride] = rank + step * <int32_t>key_data[i]
                else:
                    ranks[i * stride] = INT32_MAX & -step  # the rank of missing values
        for i in range(sorted_count):
            rank += step * (i > 0 and key_data[rows[i]] != key_data[rows[i - 1]])
            ranks[rows[i] * stride] = rank
