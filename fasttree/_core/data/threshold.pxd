"""Compute the float64 threshold between the two adjacent feature values that a split separates."""

from libc.math cimport INFINITY, nextafter
from libc.stdint cimport int32_t, int64_t, uint64_t

from fasttree._core.common.array_pointers cimport FLOAT_KIND, UNSIGNED_KIND
from fasttree._core.data.column cimport (
    ColumnView,
    bits_to_sort_key,
    is_missing,
    sort_key_to_bits,
    sort_key_to_value,
)


cdef inline double compute_threshold(
    const ColumnView* column, int64_t lower_key, int64_t upper_key
) noexcept nogil:
    """Return the midpoint of two sort keys' values, or infinity if `upper_key` is missing."""
    cdef double lower = sort_key_to_value(column, lower_key)
    cdef double upper = sort_key_to_value(column, upper_key)
    cdef double midpoint = lower / 2 + upper / 2
    cdef int64_t midpoint_key, midpoint_bits
    if is_missing(column, upper_key):
        return INFINITY
    if column.dtype_kind == FLOAT_KIND or max(-lower, upper) < 2.0 ** 52:
        return midpoint if lower <= midpoint < upper else lower
    # float64 cannot hold the midpoint of such large integers. Round the exact midpoint down, so
    # that float input takes the same branch as integer input.
    midpoint_key = lower_key + <int64_t>((<uint64_t>upper_key - <uint64_t>lower_key) // 2)
    midpoint = sort_key_to_value(column, midpoint_key)
    midpoint_bits = sort_key_to_bits(column, midpoint_key)
    if column.dtype_kind == UNSIGNED_KIND:
        if midpoint == 2.0 ** 64 or <uint64_t>midpoint > <uint64_t>midpoint_bits:
            return nextafter(midpoint, -INFINITY)
    elif midpoint == 2.0 ** 63 or <int64_t>midpoint > midpoint_bits:
        return nextafter(midpoint, -INFINITY)
    return midpoint


cdef inline double threshold_from_neighbor_bits(
    int32_t dtype_kind, const int64_t* neighbor_bits
) noexcept nogil:
    """Return the threshold of a split from the bits of its lower and upper neighbor values.

    Equal bits mark a split that separates the missing values of an integer column from the rest.
    """
    cdef ColumnView column = ColumnView(
        NULL, 0, dtype_kind, 8, dtype_kind == FLOAT_KIND, 0, NULL, 0
    )
    if neighbor_bits[0] == neighbor_bits[1]:
        return INFINITY
    return compute_threshold(
        &column,
        bits_to_sort_key(&column, neighbor_bits[0]),
        bits_to_sort_key(&column, neighbor_bits[1]),
    )
