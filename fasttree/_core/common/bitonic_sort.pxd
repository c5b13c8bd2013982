"""Sort several features at once with a bitonic network, one feature per SIMD lane.

`entries` is a row-major matrix with LANES columns, and each column is sorted independently.
"""

from libc.stdint cimport INT32_MAX, int32_t, int64_t

from fasttree._core.common.simd cimport (
    LANES,
    IntVector,
    broadcast_int,
    load_ints,
    max_ints,
    min_ints,
    store_ints,
)


cdef inline void compare_exchange(IntVector* low, IntVector* high) noexcept nogil:
    low[0], high[0] = min_ints(low[0], high[0]), max_ints(low[0], high[0])


cdef inline void sort_runs_of_eight(
    int32_t* entries, Py_ssize_t row_count, bint is_bitonic
) noexcept nogil:
    """Sort each run of eight rows in registers. Bitonic runs need only the last merge."""
    cdef IntVector rows[8]
    cdef Py_ssize_t start, i
    for start in range(0, row_count, 8):
        for i in range(8):
            rows[i] = load_ints(entries + (start + i) * LANES)
        if not is_bitonic:
            for i in range(0, 8, 2):
                compare_exchange(rows + i, rows + i + 1)
            for i in range(0, 8, 4):
                compare_exchange(rows + i, rows + i + 3)
                compare_exchange(rows + i + 1, rows + i + 2)
                compare_exchange(rows + i, rows + i + 1)
                compare_exchange(rows + i + 2, rows + i + 3)
        for i in range(4):
            compare_exchange(rows + i, rows + (i + 4 if is_bitonic else 7 - i))
        for i in range(0, 8, 4):
            compare_exchange(rows + i, rows + i + 2)
            compare_exchange(rows + i + 1, rows + i + 3)
            compare_exchange(rows + i, rows + i + 1)
            compare_exchange(rows + i + 2, rows + i + 3)
        for i in range(8):
            store_ints(entries + (start + i) * LANES, rows[i])


cdef inline void compare_exchange_rows(
    int32_t* entries, Py_ssize_t low, Py_ssize_t high
) noexcept nogil:
    cdef IntVector a = load_ints(entries + low * LANES), b = load_ints(entries + high * LANES)
    compare_exchange(&a, &b)
    store_ints(entries + low * LANES, a)
    store_ints(entries + high * LANES, b)


cdef inline void merge_bitonic(
    int32_t* entries, Py_ssize_t row_count, Py_ssize_t size
) noexcept nogil:
    """Move each entry of each bitonic run of `size` rows into its final run of eight rows."""
    cdef Py_ssize_t start, half, i, j, distance
    cdef IntVector rows[4]
    while size > 8:
        distance = size // 4
        start = 0
        while start < row_count:
            if size > 16 and start + size <= row_count:
                # Apply two stages of the network in one pass over memory.
                for i in range(start, start + distance):
                    for j in range(4):
                        rows[j] = load_ints(entries + (i + j * distance) * LANES)
                    compare_exchange(rows, rows + 2)
                    compare_exchange(rows + 1, rows + 3)
                    compare_exchange(rows, rows + 1)
                    compare_exchange(rows + 2, rows + 3)
                    for j in range(4):
                        store_ints(entries + (i + j * distance) * LANES, rows[j])
            else:
                for i in range(start, min(start + 2 * distance, row_count - 2 * distance)):
                    compare_exchange_rows(entries, i, i + 2 * distance)
                if size > 16:
                    for j in range(2):
                        half = start + 2 * j * distance
                        for i in range(half, min(half + distance, row_count - distance)):
                            compare_exchange_rows(entries, i, i + distance)
            start += size
        size = distance


cdef inline void sort_lanes(int32_t* entries, Py_ssize_t row_count) noexcept nogil:
    """Sort each lane in ascending order. The network has no data-dependent branch to mispredict.

    Rows past the end count as infinite, so comparisons with them are skipped. `entries` must have
    capacity for `row_count` rounded up to a multiple of eight.
    """
    cdef Py_ssize_t half = 8, middle, i
    while row_count % 8:
        store_ints(entries + row_count * LANES, broadcast_int(INT32_MAX))
        row_count += 1
    sort_runs_of_eight(entries, row_count, False)
    while half < row_count:
        middle = half
        while middle < row_count:
            for i in range(min(half, row_count - middle)):
                compare_exchange_rows(entries, middle - 1 - i, middle + i)
            middle += 2 * half
        merge_bitonic(entries, row_count, half)
        sort_runs_of_eight(entries, row_count, True)
        half *= 2


cdef inline void shell_sort_lane(
    int32_t* entries, Py_ssize_t row_count, const int64_t* sort_keys, int32_t row_mask
) noexcept nogil:
    """Sort one lane by its 64-bit `sort_keys`, for the few rows whose 32-bit entries are tied."""
    cdef Py_ssize_t distance = row_count, i, j
    cdef int32_t entry
    while distance > 1:
        distance = (distance // 3) | 1
        for i in range(distance, row_count):
            entry, j = entries[i * LANES], i
            while j >= distance and (
                sort_keys[entries[(j - distance) * LANES] & row_mask] > sort_keys[entry & row_mask]
            ):
                entries[j * LANES] = entries[(j - distance) * LANES]
                j -= distance
            entries[j * LANES] = entry
