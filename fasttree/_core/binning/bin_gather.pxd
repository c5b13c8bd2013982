"""Gather one feature's bin indices for the rows of a node into contiguous memory.

In a large matrix each bin index costs a cache miss, so bin refinement and partitioning reuse one
gathered copy.
"""

from libc.stdint cimport int8_t, int32_t, uint8_t, uint32_t

from fasttree._core.binning.binned_matrix cimport (
    BinnedColumnView,
    BinnedMatrixView,
    get_bin_index,
    get_binned_column,
)
from fasttree._core.common.arena cimport GrowableBuffer, reserve_buffer
from fasttree._core.common.simd cimport (
    LANES,
    broadcast_byte,
    compare_greater,
    is_any_lane_set,
    load_bytes,
    prefetch,
)


cdef enum:
    GATHER_PREFETCH_DISTANCE = 64  # rows
    BINS_PER_VECTOR = 4 * LANES

cdef struct GatheredBins:
    GrowableBuffer bin_indices
    int32_t feature  # -1 for none


cdef inline int gather_bin_indices(
    GatheredBins* gathered, const BinnedMatrixView* binned, int32_t feature, const uint32_t* rows,
    Py_ssize_t row_count,
) except -1 nogil:
    cdef uint8_t* bin_indices = <uint8_t*>reserve_buffer(
        &gathered.bin_indices, row_count + BINS_PER_VECTOR
    )
    cdef BinnedColumnView column = get_binned_column(binned, feature, row_count)
    cdef Py_ssize_t prefetch_count = 0, i
    if row_count * 8 < binned.row_count:  # the hardware prefetcher handles denser rows
        prefetch_count = max(row_count - GATHER_PREFETCH_DISTANCE, 0)
    for i in range(prefetch_count):
        prefetch(column.data + rows[i + GATHER_PREFETCH_DISTANCE] * column.stride)
        bin_indices[i] = get_bin_index(column, rows[i])
    for i in range(prefetch_count, row_count):
        bin_indices[i] = get_bin_index(column, rows[i])
    gathered.feature = feature
    return 0


cdef inline bint has_bin_in_range(
    const uint8_t* bin_indices, int first_bin, int last_bin
) noexcept nogil:
    """Return whether one vector of bin indices has one in first_bin..last_bin, modulo 256."""
    return is_any_lane_set(~compare_greater(
        load_bytes(<const int8_t*>bin_indices) + broadcast_byte(128 - first_bin),
        broadcast_byte(last_bin - first_bin - 128),
    ))


cdef inline Py_ssize_t find_rows_in_bins(
    const uint8_t* bin_indices, Py_ssize_t row_count, const uint8_t* is_selected,
    bint filters_by_bin_range, uint32_t* positions,
) noexcept nogil:
    """Write the positions of the rows whose bin `is_selected`, and return their count.

    `positions` must have capacity for one more entry than that. With `filters_by_bin_range`,
    vectors that have no bin index in the range of the selected bins are skipped.
    """
    cdef Py_ssize_t match_count = 0, start, i
    cdef int first_bin = 0, last_bin = 255, gap = 0, widest_gap = 0, bin_index
    if filters_by_bin_range:
        # The range is circular, and excludes the longest run of unselected bins.
        for bin_index in range(512):
            if is_selected[bin_index & 255] and gap > widest_gap:
                widest_gap, first_bin, last_bin = gap, bin_index, bin_index - gap - 1
            gap = 0 if is_selected[bin_index & 255] else gap + 1
    for start from 0 <= start < row_count by BINS_PER_VECTOR:
        if has_bin_in_range(bin_indices + start, first_bin, last_bin):
            for i in range(start, min(start + BINS_PER_VECTOR, row_count)):
                positions[match_count] = i
                match_count += is_selected[bin_indices[i]]
    return match_count
