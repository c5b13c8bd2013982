"""Category subsets under the absolute error, whose gains need the rows and not only a histogram.

With few categories, the median of every subset is found by a binary search over per-category prefix
sums of the rows in order of their target. With many, the categories are sorted by their medians and
the prefixes are scored like the thresholds of a numeric feature. A category's *position* is its
index in histogram.present_categories.
"""

from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy, memset

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.data.column cimport ColumnView, get_category_at
from fasttree._core.splitter.categorical_splitter cimport (
    MAX_EXHAUSTIVE_CATEGORIES,
    MAX_SUBSET_COUNT,
    CategoricalSplitter,
    compute_category_sort_keys,
    evaluate_subset,
    get_position_statistics,
    search_category_subsets,
    sort_categories,
    uses_exhaustive_search,
)
from fasttree._core.splitter.running_median cimport (
    MedianCursor,
    MedianState,
    RankedRow,
    WeightedSum,
    add_weighted_sum,
    compute_absolute_error,
    compute_absolute_error_gains,
    find_median,
)
from fasttree._core.splitter.split_search cimport ScanOrder, SplitSearch
from fasttree._core.statistics.category_histogram cimport CategoryHistogram, get_category_row_count
from fasttree._core.statistics.target_sums cimport WEIGHT_SUM


cdef enum:
    PREFIX_SUM_STRIDE = 16  # ranks between stored prefix sums

cdef struct CategoryMedianState:
    uint32_t* category_positions  # [row]: the position of the row's category
    int64_t* category_scratch  # one element for each category
    WeightedSum* prefix_sums  # [i][position]: of ranks 1 to i * PREFIX_SUM_STRIDE
    double* subset_gains  # [subset]


cdef inline int init_category_medians(
    CategoryMedianState* state, Arena* arena, const MedianState* medians,
    Py_ssize_t max_category_count,
) except -1 nogil:
    cdef size_t row_capacity = medians.output_stride
    cdef size_t prefix_sum_count = (
        (row_capacity // PREFIX_SUM_STRIDE + 2) * (MAX_EXHAUSTIVE_CATEGORIES + 1)
    )
    state.category_positions = <uint32_t*>allocate_zeroed(arena, row_capacity * sizeof(uint32_t))
    state.category_scratch = <int64_t*>allocate_zeroed(
        arena, (max_category_count + 1) * sizeof(int64_t)
    )
    state.prefix_sums = <WeightedSum*>allocate_zeroed(arena, prefix_sum_count * sizeof(WeightedSum))
    state.subset_gains = <double*>allocate_zeroed(arena, MAX_SUBSET_COUNT * sizeof(double))
    return 0


cdef inline void compute_category_medians(
    CategoryMedianState* state, CategoricalSplitter* splitter, const MedianState* medians,
    const SplitSearch* search, const ColumnView* column, const uint32_t* block_categories,
) noexcept nogil:
    """Fill state.category_positions, and splitter.residual_sums with the categories' medians.

    The medians of several outputs are added up. splitter.histogram must be of `column`. The rows'
    categories are read from `block_categories`, or from `column` if that is NULL.
    """
    cdef const CategoryHistogram* histogram = &splitter.histogram
    cdef int64_t* position_by_category = state.category_scratch
    cdef int64_t* imbalances = state.category_scratch  # unvisited weight minus visited weight
    cdef const RankedRow* ranked = medians.ranked_rows
    cdef Py_ssize_t position, rank
    cdef uint32_t row
    for position in range(histogram.present_count):
        position_by_category[histogram.present_categories[position]] = position
        splitter.residual_sums[position] = 0
    for rank in range(1, medians.row_count + 1):
        row = ranked[rank].row
        state.category_positions[row] = position_by_category[
            block_categories[row] if block_categories else get_category_at(column, row)
        ]
    for _ in range(search.targets.output_count):
        for position in range(histogram.present_count):
            imbalances[position] = get_position_statistics(histogram, position).sums[WEIGHT_SUM]
        for rank in range(1, medians.row_count + 1):
            position = state.category_positions[ranked[rank].row]
            if 0 < imbalances[position] <= 2 * ranked[rank].sums.weight_sum:
                splitter.residual_sums[position] += ranked[rank].target_offset
            imbalances[position] -= 2 * ranked[rank].sums.weight_sum
        ranked += medians.output_stride


cdef inline WeightedSum compute_subset_sum(
    const WeightedSum* sums_by_position, Py_ssize_t position_count, uint32_t subset
) noexcept nogil:
    cdef WeightedSum total = WeightedSum(0, 0)
    cdef Py_ssize_t position
    for position in range(position_count):
        add_weighted_sum(&total, sums_by_position[position], subset >> position & 1)
    return total


cdef inline double compute_subset_absolute_error(
    const CategoryMedianState* state, const RankedRow* ranked, Py_ssize_t stride_count,
    Py_ssize_t position_count, uint32_t subset,
) noexcept nogil:
    cdef WeightedSum total = compute_subset_sum(
        state.prefix_sums + stride_count * position_count, position_count, subset
    )
    cdef WeightedSum below = WeightedSum(0, 0), below_middle
    cdef Py_ssize_t low = 0, high = stride_count, middle
    while high - low > 1:
        middle = (low + high) // 2
        below_middle = compute_subset_sum(
            state.prefix_sums + middle * position_count, position_count, subset
        )
        if 2 * below_middle.weight_sum < total.weight_sum:
            low, below = middle, below_middle
        else:
            high = middle
    cdef MedianCursor cursor = find_median(
        ranked, 1 + low * PREFIX_SUM_STRIDE, total, below, state.category_positions, subset
    )
    return compute_absolute_error(ranked, &cursor)


cdef inline void search_all_median_subsets(
    CategoryMedianState* state, const CategoryHistogram* histogram, const MedianState* medians,
    SplitSearch* search,
) noexcept nogil:
    cdef Py_ssize_t position_count = histogram.present_count, left_count, i
    cdef Py_ssize_t stride_count = (medians.row_count - 1) // PREFIX_SUM_STRIDE + 1
    cdef size_t stride_bytes = position_count * sizeof(WeightedSum)
    cdef uint32_t subset_count = 1 << (position_count - 1), subset
    cdef const RankedRow* ranked = medians.ranked_rows
    cdef WeightedSum* sums
    for subset in range(subset_count):
        state.subset_gains[subset] = search.node.impurity
    for _ in range(search.targets.output_count):
        sums = state.prefix_sums
        memset(sums, 0, stride_bytes)
        for i in range(medians.row_count):
            if i % PREFIX_SUM_STRIDE == 0:
                sums = <WeightedSum*>memcpy(sums + position_count, sums, stride_bytes)
            add_weighted_sum(
                sums + state.category_positions[ranked[i + 1].row], ranked[i + 1].sums, 1
            )
        for subset in range(1, subset_count):
            state.subset_gains[subset] -= (
                compute_subset_absolute_error(state, ranked, stride_count, position_count, subset)
                + compute_subset_absolute_error(
                    state, ranked, stride_count, position_count, ~subset
                )
            )
        ranked += medians.output_stride
    for subset in range(1, subset_count):
        if state.subset_gains[subset] < search.max_gain - 2 * search.tie_tolerance:
            continue
        left_count = 0
        for i in range(position_count):
            left_count += get_position_statistics(histogram, i).row_count * (subset >> i & 1)
        search.precomputed_gains[left_count - 1].gain = max(state.subset_gains[subset], 0.0)
        evaluate_subset(search, histogram, subset)


cdef inline int search_median_subsets(
    CategoryMedianState* state, CategoricalSplitter* splitter, MedianState* medians,
    SplitSearch* search, int32_t candidate_index,
) except -1 nogil:
    """Search the feature for which compute_category_medians has been called."""
    cdef const CategoryHistogram* histogram = &splitter.histogram
    cdef int64_t* next_indices = state.category_scratch  # [position]: in medians.entries
    cdef Py_ssize_t entry_count = 0, position, i
    cdef uint32_t row
    if histogram.present_count < 2:
        return 0
    if uses_exhaustive_search(search, histogram):
        search.scan_order = ScanOrder(
            candidate_index, get_category_row_count(histogram, histogram.missing_category), False
        )
        search_all_median_subsets(state, histogram, medians, search)
        return 0
    # List the rows in the order of their categories, to precompute the gain of every prefix.
    compute_category_sort_keys(splitter, search, candidate_index)
    sort_categories(splitter)
    for i in range(histogram.present_count):
        position = splitter.category_order[i]
        next_indices[position] = entry_count
        entry_count += get_position_statistics(histogram, position).row_count
    for i in range(1, medians.row_count + 1):
        row = medians.ranked_rows[i].row
        position = state.category_positions[row]
        medians.entries[next_indices[position]].row = row
        next_indices[position] += 1
    compute_absolute_error_gains(medians, search, medians.entries)
    search_category_subsets(splitter, search, candidate_index)
    return 0
