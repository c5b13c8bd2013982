"""The sums of a node's rows for each category of one categorical feature.

One buffer serves every feature and node. To keep the cost proportional to the node's size when a
feature has many categories, only the categories that are present are listed and cleared.
"""

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.bit_operations cimport count_trailing_zeros
from fasttree._core.data.column cimport ColumnView, read_categories
from fasttree._core.statistics.histogram cimport FeatureHistogram, add_bin_to_sums
from fasttree._core.statistics.target_sums cimport (
    GRADIENT_TARGETS,
    FixedPointScale,
    TargetView,
    add_gradient_pair,
    add_labeled_row,
    add_moments,
    add_row_to_sums,
    has_cached_moments,
    has_single_label,
)


cdef enum:
    CATEGORY_BATCH_ROWS = 1024  # rows whose categories are read from a column at a time

cdef struct CategoryHistogram:
    int64_t* bins  # [category]: the row count and then the sums; all 0 for an absent category
    Py_ssize_t words_per_bin
    int32_t missing_category  # the bin of missing values, which is the feature's category count
    int32_t* present_categories  # ascending, so missing_category comes last
    Py_ssize_t present_count
    uint64_t* presence_bitmap  # a bit for each category; all 0 except during accumulation
    bint uses_bitmap  # true if the feature has more categories than the node has rows


cdef inline int init_category_histogram(
    CategoryHistogram* histogram, Arena* arena, Py_ssize_t max_category_count, Py_ssize_t sum_count
) except -1 nogil:
    histogram.words_per_bin, histogram.present_count = sum_count + 1, 0
    histogram.bins = <int64_t*>allocate_zeroed(
        arena, (max_category_count + 1) * histogram.words_per_bin * sizeof(int64_t)
    )
    histogram.present_categories = <int32_t*>allocate_zeroed(
        arena, (max_category_count + 2) * sizeof(int32_t)
    )
    histogram.presence_bitmap = <uint64_t*>allocate_zeroed(
        arena, (max_category_count // 64 + 1) * sizeof(uint64_t)
    )
    return 0


cdef inline int64_t get_category_row_count(
    const CategoryHistogram* histogram, int32_t category
) noexcept nogil:
    return histogram.bins[category * histogram.words_per_bin]


cdef inline int64_t* get_category_sums(
    const CategoryHistogram* histogram, int32_t category
) noexcept nogil:
    return histogram.bins + category * histogram.words_per_bin + 1


cdef inline Py_ssize_t count_non_missing_categories(
    const CategoryHistogram* histogram
) noexcept nogil:
    cdef bint has_missing = get_category_row_count(histogram, histogram.missing_category) > 0
    return histogram.present_count - has_missing


cdef inline void clear_category_histogram(
    CategoryHistogram* histogram, int32_t category_count
) noexcept nogil:
    """Zero the bins of the previous feature, and prepare for one with `category_count`."""
    cdef Py_ssize_t stride = histogram.words_per_bin, i
    cdef Py_ssize_t word_count = (histogram.missing_category + 1) * stride
    if word_count <= 16 * histogram.present_count + 64:  # one long memset is faster than many
        memset(histogram.bins, 0, word_count * sizeof(int64_t))
    else:
        for i in range(histogram.present_count):
            memset(
                histogram.bins + histogram.present_categories[i] * stride, 0,
                stride * sizeof(int64_t),
            )
    histogram.missing_category, histogram.present_count = category_count, 0


cdef inline void list_present_categories(CategoryHistogram* histogram) noexcept nogil:
    cdef Py_ssize_t present_count = 0
    cdef int32_t category
    for category in range(histogram.missing_category + 1):
        histogram.present_categories[present_count] = category
        present_count += get_category_row_count(histogram, category) != 0
    histogram.present_count = present_count


cdef inline void list_categories_from_bitmap(CategoryHistogram* histogram) noexcept nogil:
    cdef Py_ssize_t present_count = 0, word
    cdef uint64_t bits
    for word in range(histogram.missing_category // 64 + 1):
        bits = histogram.presence_bitmap[word]
        while bits:
            histogram.present_categories[present_count] = 64 * word + count_trailing_zeros(bits)
            present_count += 1
            bits &= bits - 1
        histogram.presence_bitmap[word] = 0
    histogram.present_count = present_count


cdef inline void begin_category_histogram(
    CategoryHistogram* histogram, int32_t category_count, Py_ssize_t row_count
) noexcept nogil:
    """Prepare to accumulate `row_count` rows. Call finish_category_histogram after them."""
    clear_category_histogram(histogram, category_count)
    histogram.uses_bitmap = category_count > row_count


cdef inline int64_t* count_category_row(
    CategoryHistogram* histogram, size_t category
) noexcept nogil:
    """Count one row in `category`, and return the sums to which the caller must add the row."""
    cdef int64_t* words = histogram.bins + category * histogram.words_per_bin
    words[0] += 1
    if histogram.uses_bitmap:
        histogram.presence_bitmap[category // 64] |= <uint64_t>1 << category % 64
    return words + 1


cdef inline void accumulate_category_rows(
    CategoryHistogram* histogram_pointer, const uint32_t* categories, bint is_indexed_by_row,
    const uint32_t* rows, Py_ssize_t row_count, const TargetView* targets_pointer,
    const FixedPointScale* scale_pointer,
) noexcept nogil:
    """Add rows[i] to categories[i], or to categories[rows[i]] if `is_indexed_by_row` is true."""
    # Local copies cannot alias the stores, so the compiler keeps their fields in registers.
    cdef CategoryHistogram histogram = histogram_pointer[0]
    cdef TargetView targets = targets_pointer[0]
    cdef FixedPointScale scale = scale_pointer[0]
    cdef int64_t* sums
    cdef Py_ssize_t i
    # The common cases have separate loops, which makes a categorical fit about 10% faster.
    if has_single_label(&targets):
        for i in range(row_count):
            sums = count_category_row(&histogram, categories[rows[i] if is_indexed_by_row else i])
            add_labeled_row(sums, &targets, &scale, rows[i])
    elif has_cached_moments(&targets):
        for i in range(row_count):
            sums = count_category_row(&histogram, categories[rows[i] if is_indexed_by_row else i])
            add_moments(sums, targets.moments + rows[i])
    elif targets.kind == GRADIENT_TARGETS:
        for i in range(row_count):
            sums = count_category_row(&histogram, categories[rows[i] if is_indexed_by_row else i])
            add_gradient_pair(sums, &targets, targets.gradients + rows[i])
    else:
        for i in range(row_count):
            sums = count_category_row(&histogram, categories[rows[i] if is_indexed_by_row else i])
            add_row_to_sums(sums, targets_pointer, scale_pointer, rows[i])


cdef inline void accumulate_category_column(
    CategoryHistogram* histogram, const ColumnView* column, const uint32_t* rows,
    Py_ssize_t row_count, const TargetView* targets, const FixedPointScale* scale,
) noexcept nogil:
    cdef uint32_t categories[CATEGORY_BATCH_ROWS]
    cdef Py_ssize_t start, batch_size
    for start from 0 <= start < row_count by CATEGORY_BATCH_ROWS:
        batch_size = min(row_count - start, CATEGORY_BATCH_ROWS)
        read_categories(column, rows + start, batch_size, categories)
        accumulate_category_rows(
            histogram, categories, False, rows + start, batch_size, targets, scale
        )


cdef inline void finish_category_histogram(CategoryHistogram* histogram) noexcept nogil:
    if histogram.uses_bitmap:
        list_categories_from_bitmap(histogram)
    else:
        list_present_categories(histogram)


cdef inline void load_category_histogram(
    CategoryHistogram* histogram, const int64_t* bins, int32_t category_count
) noexcept nogil:
    """Fill `histogram` from the `bins` of another CategoryHistogram."""
    clear_category_histogram(histogram, category_count)
    memcpy(histogram.bins, bins, (category_count + 1) * histogram.words_per_bin * sizeof(int64_t))
    list_present_categories(histogram)


cdef inline void load_categories_from_bins(
    CategoryHistogram* histogram, const FeatureHistogram* source, const TargetView* targets,
    const int* present_sum_indices, Py_ssize_t present_sum_count,
) noexcept nogil:
    """Fill `histogram` from `source`, whose feature has one bin for each category."""
    cdef int32_t category
    clear_category_histogram(histogram, source.bin_count)
    for category in range(source.bin_count + 1):
        histogram.bins[category * histogram.words_per_bin] = add_bin_to_sums(
            get_category_sums(histogram, category), targets, source, category, present_sum_indices,
            present_sum_count,
        )
    list_present_categories(histogram)
