"""SIMD upper bounds for the random splits of all sampled features.

Each feature has one vector lane, and its values are read from a row-major copy of the matrix. One
pass finds the features' ranges, and a second sums the left children. A bound is the gain itself
plus a rounding allowance, so usually only the best feature is then evaluated exactly. A feature's
bound is infinite in a node where it has infinite values, or integers with missing values.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint32_t

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.array_pointers cimport FLOAT_KIND
from fasttree._core.common.cancellation cimport CancellationToken, poll_cancellation
from fasttree._core.common.rng cimport bits_to_uniform, derive_split_bits
from fasttree._core.common.simd cimport (
    LANES_64,
    ByteVector,
    DoubleVector,
    LongVector,
    broadcast_double,
    broadcast_long,
    compare_less_equal,
    is_any_lane_set,
    load_doubles,
    load_longs,
    max_doubles,
    min_doubles,
    prefetch,
    real_t,
    store_doubles,
    store_longs,
)
from fasttree._core.criteria.criterion_types cimport ChildStatistics, gain_to_upper_bound
from fasttree._core.data.column cimport ColumnView
from fasttree._core.splitter.random_splitter cimport (
    SumContributions,
    interpolate_float_threshold,
    interpolate_integer_threshold,
)
from fasttree._core.splitter.split_search cimport (
    SplitSearch,
    add_child_statistics,
    complement_child_statistics,
    compute_split_gain,
    get_child_weight,
)
from fasttree._core.statistics.target_sums cimport (
    TARGET_SUM,
    TargetView,
    get_fixed_weight,
    is_classification,
)


cdef enum:
    GATHER_BATCH_ELEMENTS = 2048  # rows times sampled features
    L2_CACHE_ELEMENTS = 1 << 16  # a node up to this size is still in the L2 cache after its parent
    L3_CACHE_ELEMENTS = 1 << 20  # a matrix up to this size stays in the L3 cache

# A view of the row-major copy of the feature matrix, as float32 or float64.
cdef struct RowMajorView:
    const char* data  # [row][feature]; NULL if there is none
    Py_ssize_t feature_count
    bint is_float64

# The state of LANES_64 sampled features.
cdef struct FeatureLanes:
    double min_values[LANES_64]
    double max_values[LANES_64]
    double thresholds[LANES_64]
    int64_t has_missing[LANES_64]  # -1 if the node has a NaN, else 0
    double* gathered_values  # [row][lane]
    int64_t* left_sums  # [sum][lane], followed by the row counts
    int64_t* non_missing_sums  # like left_sums; valid only if a lane has missing values

cdef struct RandomSplitBounds:
    FeatureLanes* lane_groups
    Py_ssize_t lane_group_count
    Py_ssize_t batch_row_count
    float* upper_bounds  # [candidate index]
    ChildStatistics left
    ChildStatistics non_missing


cdef inline int init_random_split_bounds(
    RandomSplitBounds* bounds, Arena* arena, Py_ssize_t sampled_count, Py_ssize_t sum_count
) except -1 nogil:
    cdef Py_ssize_t group_count = (sampled_count + LANES_64 - 1) // LANES_64, i
    cdef Py_ssize_t batch_row_count = max(GATHER_BATCH_ELEMENTS // (group_count * LANES_64), 16)
    cdef Py_ssize_t words_per_group = (batch_row_count + 2 * (sum_count + 1)) * LANES_64
    cdef int64_t* memory = <int64_t*>allocate_zeroed(
        arena, group_count * words_per_group * sizeof(int64_t)
    )
    bounds.lane_group_count, bounds.batch_row_count = group_count, batch_row_count
    bounds.lane_groups = <FeatureLanes*>allocate_zeroed(arena, group_count * sizeof(FeatureLanes))
    for i in range(group_count):
        bounds.lane_groups[i].gathered_values = <double*>(memory + i * words_per_group)
        bounds.lane_groups[i].left_sums = memory + i * words_per_group + batch_row_count * LANES_64
        bounds.lane_groups[i].non_missing_sums = (
            bounds.lane_groups[i].left_sums + (sum_count + 1) * LANES_64
        )
    bounds.upper_bounds = <float*>allocate_zeroed(arena, sampled_count * sizeof(float))
    bounds.left.sums = <int64_t*>allocate_zeroed(arena, 2 * sum_count * sizeof(int64_t))
    bounds.non_missing.sums = bounds.left.sums + sum_count
    return 0


cdef inline void gather_typed_values(
    FeatureLanes* group, const real_t* matrix_values, Py_ssize_t feature_count,
    const int32_t* sampled_features, Py_ssize_t sampled_count, const uint32_t* rows,
    Py_ssize_t row_count, bint should_prefetch,
) noexcept nogil:
    cdef DoubleVector min_values = load_doubles(group.min_values)
    cdef DoubleVector max_values = load_doubles(group.max_values), row_values = min_values
    cdef LongVector has_missing = load_longs(group.has_missing)
    cdef const real_t* columns[LANES_64]
    cdef const real_t* first_column = matrix_values + sampled_features[0]
    cdef const real_t* last_column = first_column
    cdef double* gathered_values = group.gathered_values
    cdef Py_ssize_t i, lane
    for lane in range(LANES_64):
        columns[lane] = matrix_values + sampled_features[min(lane, sampled_count - 1)]
        first_column = min(first_column, columns[lane])
        last_column = max(last_column, columns[lane])
    # In a separate loop, more cache misses are outstanding at once than in the loop below.
    if should_prefetch:
        for i in range(row_count):
            prefetch(first_column + rows[i] * feature_count)
            prefetch(last_column + rows[i] * feature_count)
    for i in range(row_count):
        for lane in range(LANES_64):
            (<double*>&row_values)[lane] = columns[lane][rows[i] * feature_count]
        store_doubles(gathered_values + i * LANES_64, row_values)
        min_values = min_doubles(min_values, row_values)
        max_values = max_doubles(max_values, row_values)
        has_missing = has_missing | ~compare_less_equal(row_values, row_values)
    store_doubles(group.min_values, min_values)
    store_doubles(group.max_values, max_values)
    store_longs(group.has_missing, has_missing)


cdef inline void gather_sampled_values(
    const RandomSplitBounds* bounds, const RowMajorView* matrix, const SplitSearch* search,
    const uint32_t* rows, Py_ssize_t row_count,
) noexcept nogil:
    """Gather the sampled features of `rows`, and extend each lane's range to include them."""
    cdef Py_ssize_t feature_count = matrix.feature_count, remaining_count, i
    cdef const int32_t* sampled_features
    cdef bint should_prefetch = (
        search.node.row_count * feature_count > L2_CACHE_ELEMENTS
        and search.targets.matrix_row_count * feature_count > L3_CACHE_ELEMENTS
    )
    cdef FeatureLanes* group
    for i in range(bounds.lane_group_count):
        group, sampled_features = bounds.lane_groups + i, search.sampled_features + i * LANES_64
        remaining_count = search.parameters.max_features - i * LANES_64
        if matrix.is_float64:
            gather_typed_values(
                group, <const double*>matrix.data, feature_count, sampled_features, remaining_count,
                rows, row_count, should_prefetch,
            )
        else:
            gather_typed_values(
                group, <const float*>matrix.data, feature_count, sampled_features, remaining_count,
                rows, row_count, should_prefetch,
            )


cdef inline void add_to_lane_sums(
    int64_t* sums, Py_ssize_t sum_index, LongVector increments
) noexcept nogil:
    store_longs(sums + sum_index * LANES_64, load_longs(sums + sum_index * LANES_64) + increments)


cdef inline void sum_single_output_lanes(
    int64_t* sums, const double* gathered_values, DoubleVector thresholds,
    const SplitSearch* search, const SumContributions* contributions, Py_ssize_t start,
    Py_ssize_t end,
) noexcept nogil:
    """Accumulate one sum at a time, in registers. No gain requires the sum of squares."""
    cdef bint has_classes = is_classification(search.targets)
    cdef LongVector left_counts = broadcast_long(0), total, left_mask
    cdef Py_ssize_t sum_count = search.present_sum_count if has_classes else TARGET_SUM + 1, i, k
    for k in range(sum_count):
        total = broadcast_long(0)
        if not has_classes:  # each regression sum visits all rows, while classes are disjoint
            left_counts = broadcast_long(0)
        for i in range(max(contributions[k].start, start), min(contributions[k].end, end)):
            left_mask = compare_less_equal(
                load_doubles(gathered_values + (i - start) * LANES_64), thresholds
            )
            total += left_mask & broadcast_long(contributions[k].values[i])
            left_counts -= left_mask
        add_to_lane_sums(sums, search.present_sum_indices[k], total)
    add_to_lane_sums(sums, search.targets.sum_count, left_counts)


cdef inline void sum_multioutput_lanes(
    int64_t* sums, const double* gathered_values, DoubleVector thresholds,
    const SplitSearch* search, const uint32_t* rows, Py_ssize_t row_count,
) noexcept nogil:
    cdef TargetView targets = search.targets[0]
    cdef const int64_t* row_sums
    cdef LongVector left_mask, weights
    cdef Py_ssize_t i, k
    for i in range(row_count):
        left_mask = compare_less_equal(load_doubles(gathered_values + i * LANES_64), thresholds)
        add_to_lane_sums(sums, targets.sum_count, -left_mask)
        if not is_classification(&targets):
            row_sums = targets.row_sums + rows[i] * targets.sum_count
            for k in range(targets.sum_count):
                add_to_lane_sums(sums, k, left_mask & broadcast_long(row_sums[k]))
            continue
        weights = left_mask & broadcast_long(
            get_fixed_weight(&targets, &search.node.scale, rows[i])
        )
        for k in range(targets.output_count):
            add_to_lane_sums(sums, targets.labels[rows[i] * targets.output_count + k], weights)


cdef inline void sum_left_child_lanes(
    int64_t* sums, const double* gathered_values, DoubleVector thresholds,
    const SplitSearch* search, const SumContributions* contributions, const uint32_t* rows,
    Py_ssize_t start, Py_ssize_t end,
) noexcept nogil:
    """Add the node's rows `start:end` whose gathered value is at most the lane's threshold."""
    cdef Py_ssize_t i
    if start == 0:
        store_longs(sums + search.targets.sum_count * LANES_64, broadcast_long(0))
        for i in range(search.present_sum_count):
            store_longs(sums + search.present_sum_indices[i] * LANES_64, broadcast_long(0))
    if search.targets.output_count == 1:
        sum_single_output_lanes(
            sums, gathered_values, thresholds, search, contributions, start, end
        )
    else:
        sum_multioutput_lanes(sums, gathered_values, thresholds, search, rows + start, end - start)


cdef inline bint can_bound_lane(
    const FeatureLanes* group, Py_ssize_t lane, const ColumnView* column
) noexcept nogil:
    """Return whether the lane's float values determine the split that the random splitter finds.

    In an integer column, NaN also replaces the integers that a float cannot represent.
    """
    if column.dtype_kind != FLOAT_KIND:
        return not group.has_missing[lane]
    return group.min_values[lane] > -INFINITY and group.max_values[lane] < INFINITY


cdef inline void sample_lane_thresholds(
    const RandomSplitBounds* bounds, const SplitSearch* search, const ColumnView* columns
) noexcept nogil:
    """Sample the same threshold for each feature as `search_random_split` does."""
    cdef double low, high, fraction
    cdef FeatureLanes* group
    cdef size_t candidate_index
    for candidate_index in range(<size_t>search.parameters.max_features):
        group = bounds.lane_groups + candidate_index // LANES_64
        low = group.min_values[candidate_index % LANES_64]
        high = group.max_values[candidate_index % LANES_64]
        fraction = bits_to_uniform(derive_split_bits(search.node.seed, candidate_index))
        if columns[search.sampled_features[candidate_index]].dtype_kind == FLOAT_KIND:
            low = interpolate_float_threshold(low, high, fraction, low)
        elif low < high:
            low += interpolate_integer_threshold(<int64_t>(high - low), fraction)
        group.thresholds[candidate_index % LANES_64] = low


cdef inline void extract_lane_statistics(
    ChildStatistics* child, const SplitSearch* search, const int64_t* lane_sums
) noexcept nogil:
    cdef Py_ssize_t i
    child.row_count = lane_sums[search.targets.sum_count * LANES_64]
    for i in range(search.present_sum_count):
        child.sums[search.present_sum_indices[i]] = (
            lane_sums[search.present_sum_indices[i] * LANES_64]
        )


cdef inline float compute_child_bound(
    const SplitSearch* search, const ChildStatistics* child, double inverse_impurity
) noexcept nogil:
    if child.row_count == 0 or child.row_count == search.node.row_count:
        return 0
    return gain_to_upper_bound(
        compute_split_gain(search, child, get_child_weight(search, child)), inverse_impurity
    )


cdef inline float compute_lane_bound(
    RandomSplitBounds* bounds, const FeatureLanes* group, Py_ssize_t lane,
    const SplitSearch* search, double inverse_impurity,
) noexcept nogil:
    """Return the maximum bound of the splits that `search_random_split` evaluates for the lane."""
    extract_lane_statistics(&bounds.left, search, group.left_sums + lane)
    cdef float upper_bound = compute_child_bound(search, &bounds.left, inverse_impurity)
    if not group.has_missing[lane] or bounds.left.row_count == 0:
        return upper_bound
    extract_lane_statistics(&bounds.non_missing, search, group.non_missing_sums + lane)
    upper_bound = max(
        upper_bound, compute_child_bound(search, &bounds.non_missing, inverse_impurity)
    )
    complement_child_statistics(search, &bounds.non_missing)
    add_child_statistics(search, &bounds.left, &bounds.non_missing)
    return max(upper_bound, compute_child_bound(search, &bounds.left, inverse_impurity))


cdef inline int compute_random_split_bounds(
    RandomSplitBounds* bounds, const RowMajorView* matrix, const SplitSearch* search,
    const ColumnView* columns, const SumContributions* contributions, const uint32_t* rows,
    CancellationToken* cancellation_token,
) except -1 nogil:
    """Fill `bounds.upper_bounds` for the first max_features candidates of the node."""
    cdef Py_ssize_t row_count = search.node.row_count, start, end, i
    cdef double inverse_impurity = 1 / search.node.impurity
    cdef FeatureLanes* group
    cdef size_t candidate_index
    for i in range(bounds.lane_group_count):
        store_doubles(bounds.lane_groups[i].min_values, broadcast_double(INFINITY))
        store_doubles(bounds.lane_groups[i].max_values, broadcast_double(-INFINITY))
        store_longs(bounds.lane_groups[i].has_missing, broadcast_long(0))
    for start from 0 <= start < row_count by bounds.batch_row_count:
        gather_sampled_values(
            bounds, matrix, search, rows + start, min(row_count - start, bounds.batch_row_count)
        )
    sample_lane_thresholds(bounds, search, columns)
    for start from 0 <= start < row_count by bounds.batch_row_count:
        end = min(start + bounds.batch_row_count, row_count)
        if row_count > bounds.batch_row_count:
            gather_sampled_values(bounds, matrix, search, rows + start, end - start)
        for i in range(bounds.lane_group_count):
            group = bounds.lane_groups + i
            sum_left_child_lanes(
                group.left_sums, group.gathered_values, load_doubles(group.thresholds), search,
                contributions, rows, start, end,
            )
            if is_any_lane_set(<ByteVector>load_longs(group.has_missing)):
                sum_left_child_lanes(
                    group.non_missing_sums, group.gathered_values, broadcast_double(INFINITY),
                    search, contributions, rows, start, end,
                )
        poll_cancellation(
            cancellation_token,
            (end - start) * search.parameters.max_features * search.targets.output_count,
        )
    for candidate_index in range(<size_t>search.parameters.max_features):
        group = bounds.lane_groups + candidate_index // LANES_64
        bounds.upper_bounds[candidate_index] = INFINITY
        if can_bound_lane(
            group, candidate_index % LANES_64, columns + search.sampled_features[candidate_index]
        ):
            bounds.upper_bounds[candidate_index] = compute_lane_bound(
                bounds, group, candidate_index % LANES_64, search, inverse_impurity
            )
    return 0
