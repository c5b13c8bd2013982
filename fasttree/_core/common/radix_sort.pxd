"""A stable sort of (sort key, row) pairs.

A most-significant-digit radix sort divides the entries into short runs, and one insertion sort
finishes all the runs.
"""

from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fasttree._core.common.bit_operations cimport get_bit_length


cdef enum:
    IMPLICIT_ZEROS_ROW = 0x7FFFFFFF  # a row index that stands for all zeros of a sparse column
    MAX_INSERTION_SORT_SIZE = 20
    MAX_RADIX_BITS = 11

cdef struct SortEntry:
    int64_t sort_key
    uint32_t row


cdef inline void insertion_sort(SortEntry* entries, Py_ssize_t entry_count) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef SortEntry entry
    for i in range(1, entry_count):
        entry, j = entries[i], i
        while j and entries[j - 1].sort_key > entry.sort_key:
            entries[j] = entries[j - 1]
            j -= 1
        entries[j] = entry


cdef inline void partial_radix_sort(
    SortEntry* entries, Py_ssize_t entry_count, SortEntry* scratch
) noexcept nogil:
    """Sort by the highest differing bits until only short runs are unsorted.

    Each call resolves at least five bits of the keys, which bounds the depth of the recursion.
    """
    cdef uint32_t offsets[1 << MAX_RADIX_BITS]
    cdef int64_t min_key = INT64_MAX, max_key = INT64_MIN
    cdef Py_ssize_t start = 0, size, i
    for i in range(entry_count):
        min_key, max_key = min(min_key, entries[i].sort_key), max(max_key, entries[i].sort_key)
    if min_key == max_key:
        return
    cdef uint64_t span = <uint64_t>max_key - <uint64_t>min_key, digit
    cdef int digit_bits = min(get_bit_length(entry_count) + 1, MAX_RADIX_BITS)
    cdef int shift = max(get_bit_length(span) - digit_bits, 0)
    cdef Py_ssize_t digit_count = (span >> shift) + 1
    memset(offsets, 0, digit_count * sizeof(uint32_t))
    for i in range(entry_count):
        offsets[(<uint64_t>entries[i].sort_key - min_key) >> shift] += 1
    for i in range(digit_count):
        size, offsets[i] = offsets[i], start
        start += size
    for i in range(entry_count):
        digit = (<uint64_t>entries[i].sort_key - min_key) >> shift
        scratch[offsets[digit]] = entries[i]
        offsets[digit] += 1
    memcpy(entries, scratch, entry_count * sizeof(SortEntry))
    if shift == 0:
        return
    start = 0
    for i in range(digit_count):
        if offsets[i] - start > MAX_INSERTION_SORT_SIZE:
            partial_radix_sort(entries + start, offsets[i] - start, scratch)
        start = offsets[i]


cdef inline void sort_entries(
    SortEntry* entries, Py_ssize_t entry_count, SortEntry* scratch
) noexcept nogil:
    """Sort `entries` by sort key. `scratch` must have capacity for `entry_count` entries."""
    if entry_count > MAX_INSERTION_SORT_SIZE:
        partial_radix_sort(entries, entry_count, scratch)
    insertion_sort(entries, entry_count)
