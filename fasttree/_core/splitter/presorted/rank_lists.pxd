"""Construction of sorted lists from precomputed feature ranks.

A forest ranks each column once, so that its many small nodes sort plain integers. An element of the
rank matrix is INT32_MIN plus the value's rank, counted from 1, in the upper bits of an int32. A
missing value has the maximum in those bits. The bits of `row_mask` are zero, and receive the index
of a block row before sorting.
"""

from libc.stdint cimport INT32_MAX, INT32_MIN, int32_t, uint8_t, uint32_t

from fasttree._core.common.simd cimport (
    LANES,
    IntVector,
    broadcast_int,
    compare_less,
    load_ints,
    store_ints,
)


cdef enum:
    # The ranks of missing values in a sorted list. All other ranks lie between the two.
    MISSING_FIRST_RANK = 0
    MISSING_LAST_RANK = 0x7FFF

cdef struct FeatureRanksView:
    # [row][feature]: the rank, or the category of a categorical feature. NULL if not computed
    const int32_t* packed_ranks
    const uint8_t* has_missing  # [feature]
    Py_ssize_t feature_count
    int32_t row_mask

# The sorted list that each lane of a group holds.
cdef struct LaneAssignment:
    Py_ssize_t features[LANES]
    int32_t missing_first[LANES]  # -1 if missing values sort first, else 0


cdef inline bint is_feature_constant(
    const FeatureRanksView* ranks, Py_ssize_t feature, const uint32_t* matrix_rows,
    Py_ssize_t row_count,
) noexcept nogil:
    cdef const int32_t* feature_ranks = ranks.packed_ranks + feature
    cdef Py_ssize_t i
    for i in range(1, row_count):
        if feature_ranks[
            matrix_rows[i] * ranks.feature_count
        ] != feature_ranks[matrix_rows[0] * ranks.feature_count]:
            return False
    return True


cdef inline void gather_ranks(
    const FeatureRanksView* ranks, const LaneAssignment* assignment, const uint32_t* matrix_rows,
    const uint32_t* block_rows, Py_ssize_t row_count, int32_t* unsorted,
) noexcept nogil:
    """Fill `unsorted[i][lane]` with the packed rank of `matrix_rows[i]` and `block_rows[i]`."""
    cdef LaneAssignment lanes = assignment[0]
    cdef IntVector missing_rank = broadcast_int(INT32_MAX & ~ranks.row_mask)
    cdef IntVector packed = broadcast_int(0)
    cdef IntVector missing_first_toggle = load_ints(lanes.missing_first) & (
        missing_rank ^ broadcast_int(INT32_MIN)
    )
    cdef const int32_t* packed_ranks = ranks.packed_ranks
    cdef const int32_t* row_ranks
    cdef Py_ssize_t feature_count = ranks.feature_count, i, lane
    for i in range(row_count):
        row_ranks = packed_ranks + matrix_rows[i] * feature_count
        for lane in range(LANES):
            (<int32_t*>&packed)[lane] = row_ranks[lanes.features[lane]]
        packed ^= missing_first_toggle & ~compare_less(packed, missing_rank)
        store_ints(unsorted + i * LANES, packed | broadcast_int(block_rows[i]))


cdef inline void renumber_ranks(
    const int32_t* sorted_lanes, Py_ssize_t row_count, int32_t row_mask, int32_t* entries
) noexcept nogil:
    """Convert `sorted_lanes` to list entries, with consecutive ranks that fit in 15 bits."""
    cdef IntVector row_masks = broadcast_int(row_mask), rank = broadcast_int(MISSING_FIRST_RANK)
    cdef IntVector packed, missing_bits
    cdef IntVector previous = broadcast_int(INT32_MIN) | row_masks
    cdef IntVector missing_rank = broadcast_int(INT32_MAX & ~row_mask)
    cdef Py_ssize_t i
    for i from 0 <= i < row_count * LANES by LANES:
        packed = load_ints(sorted_lanes + i)
        rank += compare_less(previous, packed) & broadcast_int(1 << 16)
        missing_bits = broadcast_int(MISSING_LAST_RANK << 16) & ~compare_less(packed, missing_rank)
        store_ints(entries + i, rank | missing_bits | (packed & row_masks))
        previous = packed | row_masks
