"""Histograms: the sums of a node's rows in each bin of each feature.

A histogram has one plane for each class, or a single plane in regression and boosting. A plane
holds the bins of one feature after another. The histograms of disjoint sets of rows add up.

Rows are accumulated in batches. A batch's bin indices are first copied into 64-bit words, each of
which holds a group of up to 8 features. Each group is then accumulated separately, so that its bins
stay in the L1 cache, while the bin indices of the next batch are prefetched.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fasttree._core.common.cancellation cimport CancellationToken, poll_cancellation
from fasttree._core.common.simd cimport prefetch
from fasttree._core.statistics.target_sums cimport (
    GRADIENT_TARGETS,
    REGRESSION_TARGETS,
    FixedPointScale,
    GradientPair,
    Moments,
    TargetView,
    add_gradient_pair,
    add_moments,
    compute_row_moments,
    get_fixed_weight,
    is_classification,
)


cdef extern from *:
    const bint IS_BIG_ENDIAN "(__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)"

cdef enum:
    HISTOGRAM_BATCH_ROWS = 512
    WORD_BYTES = 8
    CACHE_LINE_BYTES = 64
    GROUP_STRIDE_WORDS = HISTOGRAM_BATCH_ROWS + 8  # a multiple of a page causes cache set conflicts
    MAX_WORD_GROUPS = 16
    GROUPS_PER_COPY = 4  # groups that are copied in one pass over a batch's rows
    ROWS_PER_PREFETCH = 16  # rows that are accumulated between calls to prefetch_next_rows
    UPDATES_PER_POLL = 1 << 24  # bin updates between checks for cancellation

cdef struct WeightedCount:
    int64_t row_count
    int64_t weight_sum

ctypedef fused histogram_bin_t:
    uint32_t  # one class, without weights
    uint64_t  # one class, with bootstrap counts: weight << 32 | row count
    WeightedCount  # one class, with weights
    Moments  # regression
    GradientPair  # boosting

# The bins of one feature in a histogram.
cdef struct FeatureHistogram:
    char* bins
    Py_ssize_t class_stride  # in bins
    Py_ssize_t bin_count  # excludes the bin of missing values, which comes last
    const int32_t* is_multivalued  # [bin]: -1 if it can hold several distinct values, otherwise 0
    const int64_t* min_keys  # [bin]: its lowest and highest sort keys; NULL if they are unavailable
    const int64_t* max_keys

# The features to accumulate, and the positions of their bins.
cdef struct HistogramLayout:
    const uint8_t* bin_indices  # of the first feature in row 0; a word of padding ends the matrix
    Py_ssize_t row_stride
    Py_ssize_t feature_count
    const Py_ssize_t* bin_offsets  # each feature's first bin in a plane, and then the plane's size
    const Py_ssize_t* column_offsets  # of each feature from bin_indices; NULL if they are adjacent

# The rows to prefetch while a batch is accumulated.
cdef struct RowPrefetcher:
    const uint32_t* rows
    const uint32_t* rows_end
    Py_ssize_t rows_per_call
    const uint8_t* bin_indices
    Py_ssize_t row_stride
    Py_ssize_t last_column_offset  # 0 if each row lies within one cache line
    const GradientPair* gradients  # NULL except in boosting


cdef inline size_t get_bin_bytes(const TargetView* targets) noexcept nogil:
    if targets.kind == GRADIENT_TARGETS:
        return sizeof(GradientPair)
    if targets.kind == REGRESSION_TARGETS:
        return sizeof(Moments)
    if targets.bootstrap_counts != NULL:
        return sizeof(uint64_t)
    return sizeof(uint32_t) if targets.weights == NULL else sizeof(WeightedCount)


cdef inline size_t get_histogram_bytes(
    const TargetView* targets, Py_ssize_t plane_size
) noexcept nogil:
    """Return the size of a histogram with `plane_size` bins per plane, padded to 64-bit words."""
    cdef size_t plane_count = targets.sum_count if is_classification(targets) else 1
    return (plane_count * plane_size * get_bin_bytes(targets) + 7) // 8 * 8


cdef inline void add_histogram(
    void* destination, const void* source, size_t byte_count
) noexcept nogil:
    # No row count overflows, so one 64-bit addition is also correct for two uint32_t bins.
    cdef size_t i
    for i in range(byte_count // 8):
        (<uint64_t*>destination)[i] += (<const uint64_t*>source)[i]


cdef inline void subtract_histogram(
    void* destination, const void* source, size_t byte_count
) noexcept nogil:
    cdef size_t i
    for i in range(byte_count // 8):
        (<uint64_t*>destination)[i] -= (<const uint64_t*>source)[i]


cdef inline WeightedCount sum_class_bins(
    const TargetView* targets, const char* bins, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    """Return the row count and weight of bins start:end, which must lie in one class's plane."""
    cdef WeightedCount total = WeightedCount(0, 0)
    cdef uint64_t packed_total = 0
    cdef Py_ssize_t i
    if targets.bootstrap_counts != NULL:
        for i in range(start, end):
            packed_total += (<const uint64_t*>bins)[i]
        return WeightedCount(<uint32_t>packed_total, packed_total >> 32)
    if targets.weights == NULL:
        for i in range(start, end):
            packed_total += (<const uint32_t*>bins)[i]
        return WeightedCount(packed_total, packed_total)
    for i in range(start, end):
        accumulate_bin(&total, <const WeightedCount*>bins + i)
    return total


cdef inline Py_ssize_t add_bin_range_to_sums(
    int64_t* sums, const TargetView* targets, const FeatureHistogram* histogram, Py_ssize_t start,
    Py_ssize_t end, const int* present_sum_indices, Py_ssize_t present_sum_count,
) noexcept nogil:
    """Add bins start:end to `sums`, unless `sums` is NULL, and return their row count."""
    cdef GradientPair pair = GradientPair(0, 0)
    cdef Moments moments = Moments(0, 0, 0, 0)
    cdef Py_ssize_t row_count = 0, plane_start, i
    cdef WeightedCount class_total
    if targets.kind == GRADIENT_TARGETS:
        for i in range(start, end):
            accumulate_bin(&pair, <const GradientPair*>histogram.bins + i)
        return add_gradient_pair(sums, targets, &pair)
    if targets.kind == REGRESSION_TARGETS:
        for i in range(start, end):
            accumulate_bin(&moments, <const Moments*>histogram.bins + i)
        if sums != NULL:
            add_moments(sums, &moments)
        return moments.row_count
    for i in range(present_sum_count):
        plane_start = present_sum_indices[i] * histogram.class_stride
        class_total = sum_class_bins(
            targets, histogram.bins, plane_start + start, plane_start + end
        )
        row_count += class_total.row_count
        if sums != NULL:
            sums[present_sum_indices[i]] += class_total.weight_sum
    return row_count


cdef inline Py_ssize_t add_bin_to_sums(
    int64_t* sums, const TargetView* targets, const FeatureHistogram* histogram,
    Py_ssize_t bin_index, const int* present_sum_indices, Py_ssize_t present_sum_count,
) noexcept nogil:
    return add_bin_range_to_sums(
        sums, targets, histogram, bin_index, bin_index + 1, present_sum_indices, present_sum_count
    )


cdef inline uint64_t pack_bootstrap_count(uint64_t bootstrap_count) noexcept nogil:
    return bootstrap_count << 32 | 1


cdef inline void accumulate_bin(
    histogram_bin_t* destination, const histogram_bin_t* increment
) noexcept nogil:
    """Add `increment` to `destination`. A uint32_t bin is always incremented by 1."""
    cdef histogram_bin_t total = destination[0]
    if histogram_bin_t is uint32_t:
        total += 1
    elif histogram_bin_t is uint64_t:
        total += increment[0]
    elif histogram_bin_t is GradientPair:
        total.gradient += increment.gradient
        total.hessian_and_count += increment.hessian_and_count
    else:
        total.row_count += increment.row_count
        total.weight_sum += increment.weight_sum
    if histogram_bin_t is Moments:
        total.target_sum += increment.target_sum
        total.squared_sum += increment.squared_sum
    destination[0] = total


cdef inline void prefetch_next_rows(RowPrefetcher* prefetcher_pointer) noexcept nogil:
    cdef RowPrefetcher prefetcher = prefetcher_pointer[0]
    cdef const uint32_t* end = min(prefetcher.rows + prefetcher.rows_per_call, prefetcher.rows_end)
    cdef const uint8_t* row_start
    prefetcher_pointer.rows = end
    while prefetcher.rows < end:
        row_start = prefetcher.bin_indices + prefetcher.rows[0] * prefetcher.row_stride
        prefetch(row_start)
        if prefetcher.last_column_offset:
            prefetch(row_start + prefetcher.last_column_offset)
        if prefetcher.last_column_offset > CACHE_LINE_BYTES:
            prefetch(row_start + CACHE_LINE_BYTES)
        if prefetcher.gradients != NULL:
            prefetch(prefetcher.gradients + prefetcher.rows[0])
        prefetcher.rows += 1


cdef inline void accumulate_row(
    histogram_bin_t** feature_bins, uint64_t word, histogram_bin_t increment, Py_ssize_t group_size
) noexcept nogil:
    # Memory loads are the bottleneck, so one load of `word` supplies all of the bin indices.
    cdef Py_ssize_t j
    for j in range(group_size):
        accumulate_bin(
            feature_bins[j] + <uint8_t>(word >> 8 * (WORD_BYTES - 1 - j if IS_BIG_ENDIAN else j)),
            &increment,
        )


cdef inline void accumulate_words(
    histogram_bin_t** feature_bins_pointer, const uint64_t* words,
    const histogram_bin_t* increments, Py_ssize_t row_count, RowPrefetcher* prefetcher,
    Py_ssize_t group_size,
) noexcept nogil:
    cdef histogram_bin_t* feature_bins[WORD_BYTES]
    cdef Py_ssize_t start, i
    cdef uint64_t word, next_word = words[0]
    cdef histogram_bin_t increment, next_increment = increments[0]
    for i in range(group_size):
        feature_bins[i] = feature_bins_pointer[i]
    for start from 0 <= start <= row_count - ROWS_PER_PREFETCH by ROWS_PER_PREFETCH:
        if prefetcher.rows < prefetcher.rows_end:
            prefetch_next_rows(prefetcher)
        for i in range(ROWS_PER_PREFETCH):
            # The next row is loaded before this row's stores, so it need not wait until the
            # processor has computed their addresses.
            word, next_word = next_word, words[start + i + 1]
            increment, next_increment = next_increment, increments[start + i + 1]
            accumulate_row(feature_bins, word, increment, group_size)
    for i in range(row_count // ROWS_PER_PREFETCH * ROWS_PER_PREFETCH, row_count):
        accumulate_row(feature_bins, words[i], increments[i], group_size)


cdef inline void accumulate_word_group(
    histogram_bin_t** feature_bins, const uint64_t* words, const histogram_bin_t* increments,
    Py_ssize_t row_count, RowPrefetcher* prefetcher, Py_ssize_t group_size,
) noexcept nogil:
    # A constant group size lets the compiler keep each feature's bin pointer in a register.
    if group_size == 8:
        accumulate_words(feature_bins, words, increments, row_count, prefetcher, 8)
    elif group_size == 7:
        accumulate_words(feature_bins, words, increments, row_count, prefetcher, 7)
    elif group_size == 6:
        accumulate_words(feature_bins, words, increments, row_count, prefetcher, 6)
    elif group_size == 5:
        accumulate_words(feature_bins, words, increments, row_count, prefetcher, 5)
    elif group_size == 4:
        accumulate_words(feature_bins, words, increments, row_count, prefetcher, 4)
    elif group_size == 3:
        accumulate_words(feature_bins, words, increments, row_count, prefetcher, 3)
    elif group_size == 2:
        accumulate_words(feature_bins, words, increments, row_count, prefetcher, 2)
    else:
        accumulate_words(feature_bins, words, increments, row_count, prefetcher, 1)


cdef inline void copy_bin_words(
    const HistogramLayout* layout, const Py_ssize_t* group_starts, const uint32_t* rows,
    Py_ssize_t row_count, uint64_t* words, Py_ssize_t group_count,
) noexcept nogil:
    """Copy one word per row for each of `group_count` groups of adjacent columns."""
    cdef const uint8_t* sources[GROUPS_PER_COPY]
    cdef Py_ssize_t stride = layout.row_stride, row_start, group, i
    for group in range(group_count):
        sources[group] = layout.bin_indices + group_starts[group]
    for i in range(row_count):
        row_start = rows[i] * stride
        for group in range(group_count):
            memcpy(words + group * GROUP_STRIDE_WORDS + i, sources[group] + row_start, WORD_BYTES)


cdef inline void gather_bin_words(
    const HistogramLayout* layout, const Py_ssize_t* group_starts, Py_ssize_t group_count,
    const uint32_t* rows, Py_ssize_t row_count, uint64_t* words,
) noexcept nogil:
    """Fill words[group][i] with the bin indices of rows[i] for the features of each group."""
    cdef const uint8_t* first_column
    cdef const uint8_t* second_column
    cdef uint8_t pair[2]
    cdef Py_ssize_t stride = layout.row_stride, copied_count, feature, i, j
    while group_count:
        copied_count = 1
        if layout.column_offsets != NULL:
            for j in range(0, group_starts[1] - group_starts[0], 2):
                feature = group_starts[0] + j
                first_column = layout.bin_indices + layout.column_offsets[feature]
                feature = min(feature + 1, group_starts[1] - 1)
                second_column = layout.bin_indices + layout.column_offsets[feature]
                for i in range(row_count):
                    pair[0] = first_column[rows[i] * stride]
                    pair[1] = second_column[rows[i] * stride]
                    memcpy(<uint8_t*>(words + i) + j, pair, 2)
        elif group_count >= GROUPS_PER_COPY:
            copied_count = GROUPS_PER_COPY
            copy_bin_words(layout, group_starts, rows, row_count, words, GROUPS_PER_COPY)
        elif group_count >= 2:
            copied_count = 2
            copy_bin_words(layout, group_starts, rows, row_count, words, 2)
        else:
            copy_bin_words(layout, group_starts, rows, row_count, words, 1)
        group_starts += copied_count
        words += copied_count * GROUP_STRIDE_WORDS
        group_count -= copied_count


cdef inline void accumulate_word_groups(
    histogram_bin_t* plane, const HistogramLayout* layout, const TargetView* targets_pointer,
    const FixedPointScale* scale_pointer, const uint32_t* rows, Py_ssize_t row_count,
    Py_ssize_t group_count,
) noexcept nogil:
    """Add `rows` to `plane`, with the features divided evenly into `group_count` groups."""
    cdef histogram_bin_t increments[HISTOGRAM_BATCH_ROWS + 1]
    cdef uint64_t words[MAX_WORD_GROUPS * GROUP_STRIDE_WORDS]
    cdef histogram_bin_t* feature_bins[MAX_WORD_GROUPS * WORD_BYTES]
    cdef Py_ssize_t group_starts[MAX_WORD_GROUPS + 1]
    cdef TargetView targets = targets_pointer[0]
    cdef FixedPointScale scale = scale_pointer[0]
    cdef RowPrefetcher prefetcher = RowPrefetcher(
        rows, rows, (ROWS_PER_PREFETCH - 1) // group_count + 1, layout.bin_indices,
        layout.row_stride, layout.feature_count - 1 if CACHE_LINE_BYTES % layout.row_stride else 0,
        targets.gradients,
    )
    cdef Py_ssize_t batch_size, group, i
    for group in range(group_count + 1):
        group_starts[group] = layout.feature_count * group // group_count
    for i in range(layout.feature_count):
        feature_bins[i] = plane + layout.bin_offsets[i]
    while row_count:
        batch_size = min(row_count, HISTOGRAM_BATCH_ROWS)
        for i in range(batch_size):
            if histogram_bin_t is GradientPair:
                increments[i] = targets.gradients[rows[i]]
            elif histogram_bin_t is Moments:
                increments[i] = compute_row_moments(&targets, &scale, rows[i])
            elif histogram_bin_t is uint64_t:
                increments[i] = pack_bootstrap_count(targets.bootstrap_counts[rows[i]])
            elif histogram_bin_t is WeightedCount:
                increments[i] = WeightedCount(1, get_fixed_weight(&targets, &scale, rows[i]))
        gather_bin_words(layout, group_starts, group_count, rows, batch_size, words)
        rows += batch_size
        row_count -= batch_size
        if layout.column_offsets == NULL:
            prefetcher.rows, prefetcher.rows_end = rows, rows + min(row_count, HISTOGRAM_BATCH_ROWS)
        for group in range(group_count):
            accumulate_word_group(
                feature_bins + group_starts[group], words + group * GROUP_STRIDE_WORDS,
                &increments[0], batch_size, &prefetcher,
                group_starts[group + 1] - group_starts[group],
            )


cdef inline void accumulate_histogram_plane(
    histogram_bin_t* plane, const HistogramLayout* layout, const TargetView* targets,
    const FixedPointScale* scale, const uint32_t* rows, Py_ssize_t row_count,
) noexcept nogil:
    """Add `rows`, which all belong in `plane`, for MAX_WORD_GROUPS feature groups at a time."""
    cdef Py_ssize_t group_size = WORD_BYTES // 2 if histogram_bin_t is Moments else WORD_BYTES
    cdef Py_ssize_t start
    cdef HistogramLayout chunk = layout[0]
    for start from 0 <= start < layout.feature_count by MAX_WORD_GROUPS * group_size:
        chunk.feature_count = min(layout.feature_count - start, MAX_WORD_GROUPS * group_size)
        chunk.bin_offsets = layout.bin_offsets + start
        if layout.column_offsets == NULL:
            chunk.bin_indices = layout.bin_indices + start
        else:
            chunk.column_offsets = layout.column_offsets + start
        accumulate_word_groups(
            plane, &chunk, targets, scale, rows, row_count,
            (chunk.feature_count - 1) // group_size + 1,
        )


cdef inline void sort_rows_by_class(
    const TargetView* targets, const uint32_t* rows, Py_ssize_t row_count, uint32_t* sorted_rows,
    int64_t* class_starts,
) noexcept nogil:
    """Copy `rows`, or 0:row_count if it is NULL, to `sorted_rows` with a stable counting sort.

    Only a single classification output is sorted. `class_starts` must hold sum_count + 1 zeros.
    """
    cdef bint is_sorted_by_class = is_classification(targets) and targets.output_count == 1
    cdef const int32_t* labels = targets.labels
    cdef Py_ssize_t i, row, label
    if is_sorted_by_class:
        for i in range(row_count):
            class_starts[labels[rows[i] if rows != NULL else i] + 1] += 1
        for label in range(targets.sum_count):
            class_starts[label + 1] += class_starts[label]
    for i in range(row_count):
        row = rows[i] if rows != NULL else i
        label = labels[row] if is_sorted_by_class else 0
        sorted_rows[class_starts[label]] = row
        class_starts[label] += 1


cdef inline Py_ssize_t count_class_run(
    const int32_t* labels, const uint32_t* rows, Py_ssize_t row_count
) noexcept nogil:
    """Return how many of `rows`, which are sorted by class, have the class of rows[0]."""
    cdef Py_ssize_t low = 1, high = row_count, middle
    if labels[rows[row_count - 1]] == labels[rows[0]]:
        return row_count
    while low < high:
        middle = (low + high) // 2
        if labels[rows[middle]] == labels[rows[0]]:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline int build_histogram(
    void* histogram, const HistogramLayout* layout, const TargetView* targets,
    const FixedPointScale* scale, const uint32_t* rows, Py_ssize_t row_count,
    CancellationToken* cancellation_token,
) except -1 nogil:
    """Add `rows` to `histogram`. They are sorted by class, so one plane is in cache at a time."""
    cdef Py_ssize_t run_length, plane_start
    while row_count:
        run_length = min(row_count, 1 + UPDATES_PER_POLL // layout.feature_count)
        if targets.kind == GRADIENT_TARGETS:
            accumulate_histogram_plane(
                <GradientPair*>histogram, layout, targets, scale, rows, run_length
            )
        elif targets.kind == REGRESSION_TARGETS:
            accumulate_histogram_plane(
                <Moments*>histogram, layout, targets, scale, rows, run_length
            )
        else:
            run_length = count_class_run(targets.labels, rows, run_length)
            plane_start = targets.labels[rows[0]] * layout.bin_offsets[layout.feature_count]
            if targets.bootstrap_counts != NULL:
                accumulate_histogram_plane(
                    <uint64_t*>histogram + plane_start, layout, targets, scale, rows, run_length
                )
            elif targets.weights == NULL:
                accumulate_histogram_plane(
                    <uint32_t*>histogram + plane_start, layout, targets, scale, rows, run_length
                )
            else:
                accumulate_histogram_plane(
                    <WeightedCount*>histogram + plane_start, layout, targets, scale, rows,
                    run_length,
                )
        poll_cancellation(cancellation_token, run_length * layout.feature_count)
        rows += run_length
        row_count -= run_length
    return 0
