"""Read the caller's columns in place, as sort keys.

A sort key is an int64 that has the same order as its value and represents it without loss. Equal
values, including -0.0 and 0.0, have equal keys. A missing value has the key INT64_MAX.
"""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport (
    INT64_MAX, INT64_MIN, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
)
from libc.string cimport memcpy

from fasttree._core.common.array_pointers cimport FLOAT_KIND, SIGNED_KIND, UNSIGNED_KIND
from fasttree._core.common.simd cimport prefetch, real_t


# The positions of the nonzeros of a CSR matrix.
cdef struct CsrIndexView:
    const int64_t* row_starts
    const int32_t* features  # ascending within a row

# feature_matrix_kernel.pyx exports this layout to Python as COLUMN_VIEW_DTYPE.
cdef struct ColumnView:
    const char* data
    Py_ssize_t stride
    int32_t dtype_kind
    int32_t item_size
    bint is_nullable  # true for floats; if true for integers, the dtype's maximum means missing
    int32_t category_count  # 0, unless the column holds unsigned category indices
    const CsrIndexView* csr_index  # NULL, unless `data` holds all nonzeros of a CSR matrix
    Py_ssize_t feature  # the column's index in that CSR matrix

ctypedef fused element_t:
    float
    double
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline int64_t flip_negative_bits(int64_t bits) noexcept nogil:
    """Convert the bits of a float64 to its sort key, or back. Both zeros have the key 0."""
    return INT64_MIN - bits if bits < 0 else bits


cdef inline int64_t float_to_sort_key(double value) noexcept nogil:
    cdef int64_t bits
    memcpy(&bits, &value, sizeof(bits))
    return flip_negative_bits(bits) if value == value else INT64_MAX


cdef inline bint is_missing(const ColumnView* column, int64_t sort_key) noexcept nogil:
    return sort_key == INT64_MAX and column.is_nullable


cdef inline int64_t get_max_non_missing_key(const ColumnView* column) noexcept nogil:
    if column.dtype_kind == FLOAT_KIND:
        return float_to_sort_key(INFINITY)
    return INT64_MAX - column.is_nullable


cdef inline int64_t category_to_sort_key(int64_t category) noexcept nogil:
    return category ^ INT64_MIN


cdef inline int64_t sort_key_to_bits(const ColumnView* column, int64_t sort_key) noexcept nogil:
    """Return the value of `sort_key` as the bits of a float64, int64 or uint64."""
    if column.dtype_kind == FLOAT_KIND:
        return flip_negative_bits(sort_key)
    return sort_key ^ INT64_MIN if column.dtype_kind == UNSIGNED_KIND else sort_key


cdef inline int64_t bits_to_sort_key(const ColumnView* column, int64_t bits) noexcept nogil:
    """Invert `sort_key_to_bits`, which is an involution."""
    return sort_key_to_bits(column, bits)


cdef inline double sort_key_to_value(const ColumnView* column, int64_t sort_key) noexcept nogil:
    """Return the float64 that is nearest to the value of `sort_key`."""
    cdef int64_t bits = sort_key_to_bits(column, sort_key)
    cdef double value
    if column.dtype_kind == FLOAT_KIND:
        memcpy(&value, &bits, sizeof(value))
        return value
    return <double><uint64_t>bits if column.dtype_kind == UNSIGNED_KIND else <double>bits


cdef inline void read_typed_rows(
    const element_t* data, Py_ssize_t stride, const uint32_t* rows, Py_ssize_t row_count,
    int64_t* sort_keys, double* values,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef element_t element
    for i in range(row_count):
        element = (<const element_t*>(<const char*>data + rows[i] * stride))[0]
        values[i] = <double>element
        if (
            element_t is uint8_t or element_t is uint16_t
            or element_t is uint32_t or element_t is uint64_t
        ):
            sort_keys[i] = <int64_t>element ^ INT64_MIN
        elif element_t is not float and element_t is not double:
            sort_keys[i] = element
    if element_t is float or element_t is double:
        # This loop vectorizes only if it is separate from the gather above.
        for i in range(row_count):
            sort_keys[i] = float_to_sort_key(values[i])


cdef inline void read_dense_rows(
    const ColumnView* column, const uint32_t* rows, Py_ssize_t row_count, int64_t* sort_keys,
    double* values,
) noexcept nogil:
    cdef const char* data = column.data
    cdef Py_ssize_t stride = column.stride
    cdef int64_t missing_key
    cdef Py_ssize_t i
    if column.dtype_kind == FLOAT_KIND:
        if column.item_size == 4:
            read_typed_rows(<const float*>data, stride, rows, row_count, sort_keys, values)
        else:
            read_typed_rows(<const double*>data, stride, rows, row_count, sort_keys, values)
    elif column.dtype_kind == SIGNED_KIND:
        if column.item_size == 1:
            read_typed_rows(<const int8_t*>data, stride, rows, row_count, sort_keys, values)
        elif column.item_size == 2:
            read_typed_rows(<const int16_t*>data, stride, rows, row_count, sort_keys, values)
        elif column.item_size == 4:
            read_typed_rows(<const int32_t*>data, stride, rows, row_count, sort_keys, values)
        else:
            read_typed_rows(<const int64_t*>data, stride, rows, row_count, sort_keys, values)
    elif column.item_size == 1:
        read_typed_rows(<const uint8_t*>data, stride, rows, row_count, sort_keys, values)
    elif column.item_size == 2:
        read_typed_rows(<const uint16_t*>data, stride, rows, row_count, sort_keys, values)
    elif column.item_size == 4:
        read_typed_rows(<const uint32_t*>data, stride, rows, row_count, sort_keys, values)
    else:
        read_typed_rows(<const uint64_t*>data, stride, rows, row_count, sort_keys, values)
    if column.is_nullable and column.dtype_kind != FLOAT_KIND:
        # The dtype's maximum marks a missing value.
        missing_key = <uint64_t>-1 >> (
            64 - 8 * column.item_size + (column.dtype_kind == SIGNED_KIND)
        )
        if column.dtype_kind == UNSIGNED_KIND:
            missing_key = category_to_sort_key(missing_key)
        for i in range(row_count):
            values[i] = NAN if sort_keys[i] == missing_key else values[i]
            sort_keys[i] = INT64_MAX if sort_keys[i] == missing_key else sort_keys[i]


cdef inline void read_sparse_element(
    const ColumnView* column, uint32_t row, int64_t* sort_key, double* value
) noexcept nogil:
    """Read one element of a CSR matrix, by a branchless binary search in its row."""
    cdef const int32_t* features = column.csr_index.features
    cdef uint32_t position = column.csr_index.row_starts[row]
    cdef uint32_t remaining = column.csr_index.row_starts[row + 1] - position
    while remaining > 1:
        position += (
            remaining // 2 & -<uint32_t>(features[position + remaining // 2] <= column.feature)
        )
        remaining -= remaining // 2
    sort_key[0], value[0] = bits_to_sort_key(column, 0), 0
    if remaining and features[position] == column.feature:
        read_dense_rows(column, &position, 1, sort_key, value)


cdef inline void read_column_rows(
    const ColumnView* column, const uint32_t* rows, Py_ssize_t row_count, int64_t* sort_keys,
    double* values,
) noexcept nogil:
    """Write the sort keys of `rows`, and the float64 values that are nearest to them."""
    cdef Py_ssize_t i
    if column.csr_index == NULL:
        read_dense_rows(column, rows, row_count, sort_keys, values)
    else:
        for i in range(row_count):
            read_sparse_element(column, rows[i], sort_keys + i, values + i)


cdef inline void copy_strided_values(
    const real_t* data, Py_ssize_t stride, Py_ssize_t row_count, double* values
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(row_count):
        values[i] = (<const real_t*>(<const char*>data + i * stride))[0]


cdef inline void read_value_range(
    const ColumnView* column, Py_ssize_t start, Py_ssize_t row_count, double* values
) noexcept nogil:
    """Write the values of `row_count` consecutive rows of a dense float column."""
    cdef const char* data = column.data + start * column.stride
    if column.item_size == 4:
        copy_strided_values(<const float*>data, column.stride, row_count, values)
    else:
        copy_strided_values(<const double*>data, column.stride, row_count, values)


cdef inline void read_categories(
    const ColumnView* column, const uint32_t* rows, Py_ssize_t row_count, uint32_t* categories
) noexcept nogil:
    """Write the category indices of `rows`. A missing value has the index category_count."""
    cdef const char* data = column.data
    cdef Py_ssize_t stride = column.stride, i
    cdef uint32_t missing_category = column.category_count, category
    cdef int32_t item_size = column.item_size
    for i in range(row_count):
        if item_size == 1:
            category = (<const uint8_t*>(data + rows[i] * stride))[0]
        elif item_size == 2:
            category = (<const uint16_t*>(data + rows[i] * stride))[0]
        else:
            category = (<const uint32_t*>(data + rows[i] * stride))[0]
        categories[i] = min(category, missing_category)


cdef inline uint32_t get_category_at(const ColumnView* column, uint32_t row) noexcept nogil:
    cdef uint32_t category
    read_categories(column, &row, 1, &category)
    return category


cdef inline bint needs_subset_search(const ColumnView* column) noexcept nogil:
    """Return whether the column's splits are category subsets.

    Two categories without missing values have only one split, which a threshold finds faster.
    """
    return column.category_count > 2 or (column.category_count > 0 and column.is_nullable)


cdef inline void prefetch_element(const ColumnView* column, uint32_t row) noexcept nogil:
    prefetch(column.data + row * column.stride)


cdef inline int64_t get_sort_key_at(const ColumnView* column, uint32_t row) noexcept nogil:
    cdef int64_t sort_key
    cdef double value
    read_column_rows(column, &row, 1, &sort_key, &value)
    return sort_key


cdef inline void map_to_original_rows(
    const uint32_t* original_rows, uint32_t* rows, Py_ssize_t row_count
) noexcept nogil:
    """Convert compacted row indices to matrix row indices. NULL means that none are compacted."""
    cdef Py_ssize_t i
    if original_rows == NULL:
        return
    for i in range(row_count):
        rows[i] = original_rows[rows[i]]
