"""Sort keys together with their weights, through numpy's vectorized sort of plain integers.

The leading bits of each key are packed with its index. Sorting those is three times as fast as
argsort, and the few keys with equal leading bits are sorted again afterward.
"""

from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint64_t

from fasttree._core.common.bit_operations cimport get_bit_length
from fasttree._core.common.radix_sort cimport SortEntry, sort_entries


cdef inline void pack_sort_keys(
    const int64_t* sort_keys, Py_ssize_t key_count, int64_t* packed
) noexcept nogil:
    """Write each key's leading bits above its index. The missing key, INT64_MAX, sorts last."""
    cdef int index_bits = get_bit_length(key_count), shift
    cdef int64_t minimum = INT64_MAX, maximum = INT64_MIN
    cdef uint64_t offset
    cdef Py_ssize_t i
    for i in range(key_count):
        minimum = min(minimum, sort_keys[i])
        maximum = max(maximum, sort_keys[i] if sort_keys[i] != INT64_MAX else INT64_MIN)
    shift = max(get_bit_length((<uint64_t>maximum - <uint64_t>minimum) | 1) + index_bits - 62, 0)
    for i in range(key_count):
        offset = (<uint64_t>sort_keys[i] - <uint64_t>minimum) >> shift << index_bits
        packed[i] = (offset if sort_keys[i] != INT64_MAX else <uint64_t>1 << 62) | i


cdef inline void unpack_sort_keys(
    const int64_t* packed, const int64_t* sort_keys, const int64_t* weights, Py_ssize_t key_count,
    int64_t* sorted_keys, int64_t* cumulative_weights, SortEntry* entries,
) noexcept nogil:
    """Write the sorted keys and their key_count + 1 cumulative weights, from sorted `packed`.

    `entries` is scratch memory for 2 * key_count entries, used where the leading bits are equal.
    """
    cdef int index_bits = get_bit_length(key_count)
    cdef int64_t index_mask = (<int64_t>1 << index_bits) - 1, prefix
    cdef int64_t* sorted_weights = cumulative_weights + 1
    cdef Py_ssize_t start, end = 1, i
    for i in range(key_count):
        sorted_keys[i] = sort_keys[packed[i] & index_mask]
    for i in range(key_count):
        sorted_weights[i] = weights[packed[i] & index_mask]
    while end < key_count:
        if sorted_keys[end - 1] <= sorted_keys[end]:
            end += 1
            continue
        start, prefix = end, packed[end] >> index_bits
        while start > 0 and packed[start - 1] >> index_bits == prefix:
            start -= 1
        while end < key_count and packed[end] >> index_bits == prefix:
            end += 1
        for i in range(start, end):
            entries[i] = SortEntry(sorted_keys[i], packed[i] & index_mask)
        sort_entries(entries + start, end - start, entries + key_count)
        for i in range(start, end):
            sorted_keys[i], sorted_weights[i] = entries[i].sort_key, weights[entries[i].row]
    cumulative_weights[0] = 0
    for i in range(key_count):
        cumulative_weights[i + 1] += cumulative_weights[i]
