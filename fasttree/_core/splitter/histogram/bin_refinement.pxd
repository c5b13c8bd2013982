"""The search for the best split inside the bins whose upper bound can improve the best split.

The method is an MSD radix sort that skips the ranges that cannot contain the best split. The rows
of a bin are accumulated into sub-bins, the sub-bins' edges are scanned and their interiors are
bounded, and the sub-bins that remain candidates are refined in turn, until each holds one value.
"""

from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.criteria.criterion_types cimport ChildStatistics
from fasttree._core.splitter.histogram.histogram_bounds cimport (
    PADDED_BIN_COUNT,
    BinUpperBounds,
    compute_bin_bounds,
)
from fasttree._core.splitter.split_search cimport (
    SplitSearch,
    add_range_to_child,
    copy_child_statistics,
    find_max_bound,
    scan_thresholds,
)
from fasttree._core.statistics.histogram cimport (
    FeatureHistogram,
    WeightedCount,
    accumulate_bin,
    get_bin_bytes,
    get_histogram_bytes,
    pack_bootstrap_count,
)
from fasttree._core.statistics.target_sums cimport (
    FixedPointScale,
    Moments,
    TargetView,
    compute_row_moments,
    get_fixed_weight,
    is_classification,
    is_weighted,
)


cdef enum:
    MIN_SUB_BIN_COUNT = 16
    MAX_SUB_BIN_COUNT = 128
    MAX_REFINEMENT_DEPTH = 18  # each step resolves at least 4 bits of a 64-bit sort key

# One row of a bin that is being refined.
cdef struct BinEntry:
    int64_t sort_key
    uint32_t row_or_label  # the class label in unweighted classification, else the row
    int32_t bin_index

# The scratch buffers of one recursion depth.
cdef struct RefinementFrame:
    char* histogram
    ChildStatistics initial_left

cdef struct BinRefiner:
    RefinementFrame frames[MAX_REFINEMENT_DEPTH]
    int32_t* class_weights  # scratch buffer of compute_bin_bounds
    BinEntry* scratch_entries  # at least as long as the entries being refined


cdef inline int init_bin_refiner(
    BinRefiner* refiner, Arena* arena, TargetView* targets
) except -1 nogil:
    cdef Py_ssize_t depth
    refiner.class_weights = <int32_t*>allocate_zeroed(
        arena, targets.sum_count * PADDED_BIN_COUNT * sizeof(int32_t)
    )
    for depth in range(MAX_REFINEMENT_DEPTH):
        refiner.frames[depth].histogram = <char*>allocate_zeroed(
            arena, get_histogram_bytes(targets, MAX_SUB_BIN_COUNT)
        )
        refiner.frames[depth].initial_left.sums = <int64_t*>allocate_zeroed(
            arena, targets.sum_count * sizeof(int64_t)
        )
    return 0


cdef inline void group_entries_by_bin(
    BinEntry* entries, Py_ssize_t entry_count, BinEntry* scratch_entries, Py_ssize_t bin_count,
    int32_t* bin_starts,
) noexcept nogil:
    """Sort `entries` stably by bin, so that bin b is `entries[bin_starts[b]:bin_starts[b + 1]]`."""
    cdef Py_ssize_t i
    cdef int32_t* bin_ends = bin_starts + 1
    cdef int32_t bin_size, offset = 0
    memset(bin_starts, 0, (bin_count + 1) * sizeof(int32_t))
    for i in range(entry_count):
        bin_ends[entries[i].bin_index] += 1
    for i in range(bin_count):
        bin_size, bin_ends[i] = bin_ends[i], offset
        offset += bin_size
    for i in range(entry_count):
        scratch_entries[bin_ends[entries[i].bin_index]] = entries[i]
        bin_ends[entries[i].bin_index] += 1
    memcpy(entries, scratch_entries, entry_count * sizeof(BinEntry))


cdef inline bint is_unweighted_classification(const TargetView* targets) noexcept nogil:
    return is_classification(targets) and not is_weighted(targets)


cdef inline void clear_feature_histogram(
    const SplitSearch* search, const FeatureHistogram* histogram
) noexcept nogil:
    cdef Py_ssize_t class_bytes = histogram.class_stride * get_bin_bytes(search.targets), i
    if not is_classification(search.targets):
        memset(histogram.bins, 0, class_bytes)
        return
    for i in range(search.present_sum_count):
        memset(histogram.bins + search.present_sum_indices[i] * class_bytes, 0, class_bytes)


cdef inline void accumulate_bin_entries(
    const FeatureHistogram* histogram, const TargetView* targets_pointer,
    const FixedPointScale* scale, const BinEntry* entries, Py_ssize_t entry_count,
) noexcept nogil:
    cdef TargetView targets = targets_pointer[0]
    cdef Py_ssize_t i, flat_index
    cdef Moments moments
    cdef WeightedCount weighted_count = WeightedCount(1, 0)
    for i in range(entry_count):
        if not is_classification(&targets):
            moments = compute_row_moments(&targets, scale, entries[i].row_or_label)
            accumulate_bin(<Moments*>histogram.bins + entries[i].bin_index, &moments)
        elif targets.bootstrap_counts != NULL:
            flat_index = targets.labels[
                entries[i].row_or_label
            ] * histogram.class_stride + entries[i].bin_index
            (<uint64_t*>histogram.bins)[flat_index] += pack_bootstrap_count(
                targets.bootstrap_counts[entries[i].row_or_label]
            )
        elif targets.weights == NULL:
            (<uint32_t*>histogram.bins)[
                entries[i].row_or_label * histogram.class_stride + entries[i].bin_index
            ] += 1
        else:
            flat_index = targets.labels[
                entries[i].row_or_label
            ] * histogram.class_stride + entries[i].bin_index
            weighted_count.weight_sum = get_fixed_weight(&targets, scale, entries[i].row_or_label)
            accumulate_bin(<WeightedCount*>histogram.bins + flat_index, &weighted_count)


cdef inline int compute_sub_bin_shift(uint64_t key_span, uint64_t max_bin_count) noexcept nogil:
    """Return the smallest shift for which `key_span >> shift` is less than `max_bin_count`."""
    cdef int shift = 0
    while key_span >> shift >= max_bin_count << 8:
        shift += 8
    while key_span >> shift >= max_bin_count:
        shift += 1
    return shift


cdef inline Py_ssize_t assign_sub_bins(
    BinEntry* entries, Py_ssize_t entry_count, int64_t* min_keys, int64_t* max_keys,
    int32_t* is_multivalued,
) noexcept nogil:
    """Assign `entries` to sub-bins of equal width in sort keys, and return the sub-bin count."""
    cdef int64_t min_key = INT64_MAX, max_key = INT64_MIN, sort_key
    cdef uint64_t max_bin_count = min(max(entry_count, MIN_SUB_BIN_COUNT), MAX_SUB_BIN_COUNT)
    cdef uint64_t key_span
    cdef Py_ssize_t i, bin_index, bin_count
    for i in range(entry_count):
        min_key, max_key = min(min_key, entries[i].sort_key), max(max_key, entries[i].sort_key)
    key_span = <uint64_t>max_key - <uint64_t>min_key
    cdef int shift = compute_sub_bin_shift(key_span, max_bin_count)
    bin_count = (key_span >> shift) + 1
    for bin_index in range(bin_count):
        min_keys[bin_index], max_keys[bin_index] = INT64_MAX, INT64_MIN
    for i in range(entry_count):
        sort_key = entries[i].sort_key
        entries[i].bin_index = bin_index = (<uint64_t>sort_key - <uint64_t>min_key) >> shift
        min_keys[bin_index] = min(min_keys[bin_index], sort_key)
        max_keys[bin_index] = max(max_keys[bin_index], sort_key)
    for bin_index in range(bin_count):
        is_multivalued[bin_index] = -(min_keys[bin_index] < max_keys[bin_index])
    return bin_count


cdef inline void scan_sub_bins(
    BinRefiner* refiner, SplitSearch* search, const FeatureHistogram* sub_bins,
    const ChildStatistics* initial_left, BinUpperBounds* bounds,
) noexcept nogil:
    """Fill `bounds` for the sub-bins of one bin, and scan their edges.

    The last sub-bin must not be empty.
    """
    compute_bin_bounds(search, sub_bins, initial_left, refiner.class_weights, bounds)
    # The last edge is that of the enclosing bin, which was already scanned.
    bounds.at_edge[sub_bins.bin_count - 1] = 0
    scan_thresholds(
        search, sub_bins, initial_left, bounds.at_edge, sub_bins.bin_count,
        find_max_bound(bounds.at_edge, sub_bins.bin_count),
    )


cdef inline void refine_bin(
    BinRefiner* refiner, SplitSearch* search, const ChildStatistics* initial_left,
    BinEntry* entries, Py_ssize_t entry_count, int depth,
) noexcept nogil:
    """Search the splits between the `entries` of one bin.

    `initial_left` holds the statistics of the rows left of that bin.
    """
    cdef int64_t min_keys[MAX_SUB_BIN_COUNT]
    cdef int64_t max_keys[MAX_SUB_BIN_COUNT]
    cdef int32_t is_multivalued[PADDED_BIN_COUNT]
    cdef int32_t bin_starts[MAX_SUB_BIN_COUNT + 1]
    cdef Py_ssize_t sub_bin_count = assign_sub_bins(
        entries, entry_count, min_keys, max_keys, is_multivalued
    )
    cdef FeatureHistogram sub_bins = FeatureHistogram(
        refiner.frames[depth].histogram, sub_bin_count, sub_bin_count, &is_multivalued[0],
        &min_keys[0], &max_keys[0],
    )
    cdef BinUpperBounds bounds
    if sub_bin_count == 1:
        return
    clear_feature_histogram(search, &sub_bins)
    accumulate_bin_entries(&sub_bins, search.targets, &search.node.scale, entries, entry_count)
    scan_sub_bins(refiner, search, &sub_bins, initial_left, &bounds)
    if bounds.max_interior >= search.min_candidate_gain:
        group_entries_by_bin(
            entries, entry_count, refiner.scratch_entries, sub_bin_count, bin_starts
        )
        refine_candidate_bins(
            refiner, search, &sub_bins, initial_left, &bounds, entries, bin_starts, depth + 1
        )


cdef inline void refine_candidate_bins(
    BinRefiner* refiner, SplitSearch* search, const FeatureHistogram* histogram,
    const ChildStatistics* initial_left, const BinUpperBounds* bounds, BinEntry* entries,
    const int32_t* bin_starts, int depth,
) noexcept nogil:
    """Refine each bin whose interior bound can improve the best split.

    `entries` must be grouped by bin, as `bin_starts` describes.
    """
    cdef ChildStatistics* left = &refiner.frames[depth].initial_left
    cdef Py_ssize_t bin_index, added_bin_count = 0
    copy_child_statistics(search, left, initial_left)
    for bin_index in range(histogram.bin_count):
        if bounds.interior[bin_index] >= search.min_candidate_gain:
            add_range_to_child(search, left, histogram, added_bin_count, bin_index)
            added_bin_count = bin_index
            refine_bin(
                refiner, search, left, entries + bin_starts[bin_index],
                bin_starts[bin_index + 1] - bin_starts[bin_index], depth,
            )
