"""The random splitter of extremely randomized trees.

Each feature gets one threshold, sampled uniformly between its minimum and maximum in the node. The
left child's sums are then accumulated without branches, one sum at a time.
"""

from libc.math cimport INFINITY, isfinite
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint32_t, uint64_t

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.array_pointers cimport FLOAT_KIND
from fasttree._core.common.radix_sort cimport IMPLICIT_ZEROS_ROW, SortEntry
from fasttree._core.common.rng cimport bits_to_uniform, derive_split_bits
from fasttree._core.criteria.criterion_types cimport ChildStatistics
from fasttree._core.data.column cimport (
    ColumnView,
    float_to_sort_key,
    get_max_non_missing_key,
    read_column_rows,
    sort_key_to_value,
)
from fasttree._core.splitter.running_median cimport MedianState, compute_absolute_error_gains
from fasttree._core.splitter.split_search cimport (
    ScanOrder,
    Split,
    SplitSearch,
    add_child_statistics,
    complement_child_statistics,
    copy_child_statistics,
    evaluate_split,
)
from fasttree._core.statistics.histogram cimport count_class_run
from fasttree._core.statistics.target_sums cimport (
    MOMENT_COUNT,
    SQUARED_SUM,
    TARGET_SUM,
    WEIGHT_SUM,
    Moments,
    TargetView,
    add_row_to_sums,
    get_fixed_weight,
    is_classification,
    is_weighted,
)


# The positions start:end of the node's rows that contribute to one sum, and their contributions.
cdef struct SumContributions:
    Py_ssize_t start
    Py_ssize_t end
    const int64_t* values

cdef struct RandomSplitter:
    int64_t* sort_keys
    int64_t* best_sort_keys  # the sort keys of the best split's feature
    double* values
    int64_t* contribution_values  # [sum][position in the node], with a single sum in classification
    SumContributions* contributions  # parallel to search.present_sum_indices
    ChildStatistics non_missing
    # The feature being searched. A sparse feature has a single entry for all its zeros.
    const uint32_t* rows  # parallel to sort_keys
    Py_ssize_t key_count
    Py_ssize_t best_key_count
    uint32_t* scratch_rows  # twice the row count
    MedianState* median_state


cdef inline int init_random_splitter(
    RandomSplitter* splitter, Arena* arena, const TargetView* targets, Py_ssize_t row_count
) except -1 nogil:
    cdef size_t byte_count = row_count * sizeof(int64_t)
    cdef Py_ssize_t i
    splitter.sort_keys = <int64_t*>allocate_zeroed(arena, byte_count)
    splitter.best_sort_keys = <int64_t*>allocate_zeroed(arena, byte_count)
    splitter.values = <double*>allocate_zeroed(arena, byte_count)
    splitter.contribution_values = <int64_t*>allocate_zeroed(
        arena, byte_count * (1 if is_classification(targets) else MOMENT_COUNT)
    )
    if is_classification(targets):
        for i in range(row_count):
            splitter.contribution_values[i] = 1  # overwritten only if the rows are weighted
    splitter.scratch_rows = <uint32_t*>allocate_zeroed(arena, byte_count)
    splitter.contributions = <SumContributions*>allocate_zeroed(
        arena, targets.sum_count * sizeof(SumContributions)
    )
    splitter.non_missing.sums = <int64_t*>allocate_zeroed(
        arena, targets.sum_count * sizeof(int64_t)
    )
    return 0


cdef inline void gather_sum_contributions(
    RandomSplitter* splitter, const SplitSearch* search, const uint32_t* rows
) noexcept nogil:
    """Gather what each of the node's `rows` adds to the sums, once for all features.

    In classification, the rows are sorted by class, so each class is a contiguous range.
    """
    cdef TargetView targets = search.targets[0]
    cdef Py_ssize_t row_count = search.node.row_count, start = 0, end, i
    cdef int64_t* values = splitter.contribution_values
    cdef Moments moments
    if targets.output_count > 1:
        return
    if not is_classification(&targets):
        for i in range(row_count):
            moments = targets.moments[rows[i]]
            values[WEIGHT_SUM * row_count + i] = moments.weight_sum
            values[TARGET_SUM * row_count + i] = moments.target_sum
            values[SQUARED_SUM * row_count + i] = moments.squared_sum
        for i in range(MOMENT_COUNT):
            splitter.contributions[i] = SumContributions(0, row_count, values + i * row_count)
        return
    if is_weighted(&targets):
        for i in range(row_count):
            values[i] = get_fixed_weight(&targets, &search.node.scale, rows[i])
    for i in range(search.present_sum_count):
        if not is_weighted(&targets):
            end = start + search.node.sums[search.present_sum_indices[i]]
        else:
            end = start + count_class_run(targets.labels, rows + start, row_count - start)
        splitter.contributions[i], start = SumContributions(start, end, values), end


cdef inline void sum_left_child_by_row(
    const RandomSplitter* splitter, const SplitSearch* search, int64_t threshold_key,
    ChildStatistics* child,
) noexcept nogil:
    """Compute the left child's statistics one row at a time.

    If the implicit zeros go left, this sums the right child and takes the complement.
    """
    cdef TargetView targets = search.targets[0]
    cdef uint32_t* selected_rows = splitter.scratch_rows + splitter.key_count
    cdef Py_ssize_t selected_count = 0, i
    cdef bint sums_right_child = (
        splitter.rows[0] == IMPLICIT_ZEROS_ROW and splitter.sort_keys[0] <= threshold_key
    )
    for i in range(splitter.key_count):
        selected_rows[selected_count] = splitter.rows[i]
        selected_count += (splitter.sort_keys[i] <= threshold_key) != sums_right_child
    copy_child_statistics(search, child, NULL)
    for i in range(selected_count):
        add_row_to_sums(child.sums, &targets, &search.node.scale, selected_rows[i])
    child.row_count = selected_count
    if sums_right_child:
        complement_child_statistics(search, child)


cdef inline void sum_left_child(
    const RandomSplitter* splitter, const SplitSearch* search, int64_t threshold_key,
    ChildStatistics* child,
) noexcept nogil:
    """Set `child` to the statistics of the rows whose sort key is at most `threshold_key`."""
    cdef const int64_t* sort_keys = splitter.sort_keys
    cdef int64_t total, negated_right_count, left_count = 0, is_above
    cdef SumContributions contributions
    cdef Py_ssize_t i, k
    if splitter.rows == splitter.scratch_rows or search.targets.output_count > 1:
        sum_left_child_by_row(splitter, search, threshold_key, child)
        return
    for k in range(search.present_sum_count):
        contributions, total, negated_right_count = splitter.contributions[k], 0, 0
        for i in range(contributions.start, contributions.end):
            is_above = -<int64_t>(sort_keys[i] > threshold_key)
            total += contributions.values[i] & ~is_above
            negated_right_count += is_above
        child.sums[search.present_sum_indices[k]] = total
        left_count += contributions.end - contributions.start + negated_right_count
    child.row_count = (
        left_count if is_classification(search.targets) else left_count // MOMENT_COUNT
    )


cdef inline void find_key_range(
    const int64_t* sort_keys, Py_ssize_t key_count, int64_t lower_limit, int64_t upper_limit,
    int64_t* key_range,
) noexcept nogil:
    """Set `key_range` to the minimum key >= `lower_limit` and the maximum key <= `upper_limit`."""
    cdef int64_t min_key = INT64_MAX, max_key = INT64_MIN, a, b
    cdef Py_ssize_t half = (key_count + 1) // 2, i
    # Two keys per iteration halve the length of the dependency chain.
    for i in range(half):
        a, b = sort_keys[i], sort_keys[key_count - half + i]
        min_key = min(
            min_key, min(a if a >= lower_limit else INT64_MAX, b if b >= lower_limit else INT64_MAX)
        )
        max_key = max(
            max_key, max(a if a <= upper_limit else INT64_MIN, b if b <= upper_limit else INT64_MIN)
        )
    key_range[0], key_range[1] = min_key, max_key


cdef inline int64_t interpolate_integer_threshold(
    uint64_t key_span, double fraction
) noexcept nogil:
    return min(<uint64_t>(fraction * key_span), key_span - 1)


cdef inline double interpolate_float_threshold(
    double low, double high, double fraction, double fallback
) noexcept nogil:
    """Return the value at `fraction` of [low, high), or `fallback` if the result is outside it."""
    cdef double threshold = low * (1 - fraction) + high * fraction
    return threshold if low <= threshold < high else fallback


cdef inline int64_t sample_threshold_key(
    const ColumnView* column, const int64_t* sort_keys, Py_ssize_t key_count, int64_t min_key,
    int64_t max_key, double fraction,
) noexcept nogil:
    """Return the sort key at `fraction` of the range [min_key, max_key).

    Infinities are excluded from the range, so they are split off only when all finite values are
    equal.
    """
    cdef int64_t finite_range[2]
    if column.dtype_kind != FLOAT_KIND:
        return min_key + interpolate_integer_threshold(
            <uint64_t>max_key - <uint64_t>min_key, fraction
        )
    finite_range[0], finite_range[1] = min_key, max_key
    if min_key == float_to_sort_key(-INFINITY) or max_key == float_to_sort_key(INFINITY):
        find_key_range(
            sort_keys, key_count, float_to_sort_key(-INFINITY) + 1, float_to_sort_key(INFINITY) - 1,
            finite_range,
        )
    return float_to_sort_key(interpolate_float_threshold(
        sort_key_to_value(column, finite_range[0]), sort_key_to_value(column, finite_range[1]),
        fraction, sort_key_to_value(column, min_key),
    ))


cdef inline int precompute_threshold_gain(
    RandomSplitter* splitter, SplitSearch* search, int64_t threshold_key
) except -1 nogil:
    """Compute the median-based gain of the threshold, from the rows ordered with the left first."""
    cdef SortEntry* entries = splitter.median_state.entries
    cdef Py_ssize_t left_count = 0, i
    cdef bint goes_left
    for i in range(splitter.key_count):
        goes_left = splitter.sort_keys[i] <= threshold_key
        goes_left |= search.scan_order.missing_go_to_left and splitter.sort_keys[i] == INT64_MAX
        entries[
            left_count if goes_left else search.left.row_count + i - left_count
        ].row = splitter.rows[i]
        left_count += goes_left
    compute_absolute_error_gains(splitter.median_state, search, entries)
    return 0


cdef inline int evaluate_random_threshold(
    RandomSplitter* splitter, SplitSearch* search, int64_t tie_rank, int64_t threshold_key
) except -1 nogil:
    if search.traits.uses_medians:
        precompute_threshold_gain(splitter, search, threshold_key)
    if evaluate_split(search, tie_rank):
        search.best_split.lower_neighbor = threshold_key
    return 0


cdef inline void load_column_keys(
    RandomSplitter* splitter, const ColumnView* column, const uint32_t* rows, Py_ssize_t row_count
) noexcept nogil:
    read_column_rows(column, rows, row_count, splitter.sort_keys, splitter.values)
    splitter.rows, splitter.key_count = rows, row_count


cdef inline void load_entry_keys(
    RandomSplitter* splitter, const SortEntry* entries, Py_ssize_t entry_count
) noexcept nogil:
    """Load the entries of a sparse feature. An entry for the implicit zeros must be the first."""
    cdef Py_ssize_t i
    for i in range(entry_count):
        splitter.sort_keys[i], splitter.scratch_rows[i] = entries[i].sort_key, entries[i].row
    splitter.rows, splitter.key_count = splitter.scratch_rows, entry_count


cdef inline int search_random_split(
    RandomSplitter* splitter, SplitSearch* search, const ColumnView* column, int32_t candidate_index
) except -1 nogil:
    """Evaluate a random threshold of the loaded feature.

    Missing values are evaluated on both sides of the threshold, and as a child of their own.
    """
    cdef Py_ssize_t key_count = splitter.key_count, missing_count = 0
    cdef int64_t max_non_missing_key = get_max_non_missing_key(column), threshold_key
    cdef int64_t key_range[2]
    cdef double fraction
    find_key_range(splitter.sort_keys, key_count, INT64_MIN, INT64_MAX, key_range)
    if key_range[0] == key_range[1]:
        return 0
    search.scan_order = ScanOrder(candidate_index, 0, False)
    if key_range[1] > max_non_missing_key:
        find_key_range(splitter.sort_keys, key_count, INT64_MIN, max_non_missing_key, key_range)
        sum_left_child(splitter, search, max_non_missing_key, &splitter.non_missing)
        missing_count = search.node.row_count - splitter.non_missing.row_count
        search.scan_order.missing_count = missing_count
        copy_child_statistics(search, &search.left, &splitter.non_missing)
        evaluate_random_threshold(splitter, search, 2, max_non_missing_key)
    if key_range[0] < key_range[1]:
        fraction = bits_to_uniform(derive_split_bits(search.node.seed, candidate_index))
        threshold_key = sample_threshold_key(
            column, splitter.sort_keys, key_count, key_range[0], key_range[1], fraction
        )
        sum_left_child(splitter, search, threshold_key, &search.left)
        evaluate_random_threshold(splitter, search, 0, threshold_key)
        if missing_count:
            search.scan_order.missing_go_to_left = True
            complement_child_statistics(search, &splitter.non_missing)
            add_child_statistics(search, &search.left, &splitter.non_missing)
            evaluate_random_threshold(splitter, search, 1, threshold_key)
    if (
        search.best_split.gain >= 0
        and search.best_split.scan_order.candidate_index == candidate_index
    ):
        splitter.sort_keys, splitter.best_sort_keys = splitter.best_sort_keys, splitter.sort_keys
        splitter.best_key_count = key_count
    return 0


cdef inline void set_random_split_neighbors(
    const RandomSplitter* splitter, const ColumnView* column, Split* split
) noexcept nogil:
    """Replace the threshold in `split.lower_neighbor` by two neighbors whose midpoint it is.

    One neighbor is the nearest value in the node, and the other is its mirror image.
    """
    cdef int64_t threshold_key = split.lower_neighbor
    cdef int64_t nearest_keys[2]
    cdef double lower, upper, threshold, distance
    cdef uint64_t integer_distance
    find_key_range(
        splitter.best_sort_keys, splitter.best_key_count, threshold_key + 1, threshold_key,
        nearest_keys,
    )
    split.upper_neighbor, split.lower_neighbor = nearest_keys[0], nearest_keys[1]
    if threshold_key == get_max_non_missing_key(column):
        return
    if column.dtype_kind != FLOAT_KIND:
        integer_distance = min(
            <uint64_t>(threshold_key - split.lower_neighbor),
            <uint64_t>(split.upper_neighbor - 1 - threshold_key),
        )
        split.lower_neighbor = threshold_key - integer_distance
        split.upper_neighbor = threshold_key + 1 + integer_distance
        return
    lower = sort_key_to_value(column, split.lower_neighbor)
    upper = sort_key_to_value(column, split.upper_neighbor)
    threshold = sort_key_to_value(column, threshold_key)
    distance = min(threshold - lower, upper - threshold)
    lower, upper = max(lower, threshold - distance), min(upper, threshold + distance)
    if isfinite(distance) and lower < upper:
        split.lower_neighbor = float_to_sort_key(lower)
        split.upper_neighbor = float_to_sort_key(upper)
