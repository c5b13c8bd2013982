"""Fitting a FixedPointScale to a node's rows.

The scale is fitted in up to five passes over the rows. run_scale_pass reads the rows, and
apply_scale_pass updates the scale from the result. In distributed training, each partition runs a
pass on its rows and the results are merged before they are applied.
"""

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memset

from fasttree._core.statistics.target_sums cimport (
    FixedPointScale,
    TargetView,
    add_labeled_row,
    add_row_to_sums,
    cache_row_moments,
    compute_scale_factor,
    get_unrounded_weight,
    has_single_label,
    is_classification,
)


cdef extern from *:
    # Keeps the scale factors finite if the weighted squares underflow.
    const double MIN_SQUARED_SUM "0x1p-800"

cdef enum:
    FIXED_POINT_BITS = 61  # sums stay below 2^61, so that a few of them can be added in an int64

# Classification needs only the first two passes.
cdef enum:
    MAX_WEIGHT_PASS
    TOTAL_WEIGHT_PASS
    MEAN_PASS
    CENTER_PASS
    VARIANCE_PASS
    SCALE_PASS_COUNT

# The results of several partitions merge as the maximum of `maximum`, the sum of `total`, and the
# first `nearest_target` that has the lowest `min_distance`.
cdef struct ScalePassResult:
    double maximum
    double total
    double min_distance
    double nearest_target

# The results of earlier passes that later passes need.
cdef struct ScaleAccumulator:
    double total_weight  # in fixed-point units
    double first_target
    double max_deviation  # of any target from first_target; 0 if the target is constant
    double mean_offset  # the mean minus first_target


cdef inline ScalePassResult run_scale_pass(
    int pass_index, const FixedPointScale* scale, const ScaleAccumulator* accumulator,
    const TargetView* targets, const uint32_t* rows, Py_ssize_t row_count,
) noexcept nogil:
    cdef ScalePassResult result = ScalePassResult(0, 0, INFINITY, 0)
    cdef const double* values = targets.values
    cdef double offset, distance
    cdef Py_ssize_t i
    if pass_index == MAX_WEIGHT_PASS:
        if targets.weights != NULL:
            for i in range(row_count):
                result.maximum = max(result.maximum, targets.weights[rows[i]])
        if row_count and not is_classification(targets):
            result.min_distance, result.nearest_target = 0, values[rows[0]]
    elif pass_index == TOTAL_WEIGHT_PASS:
        result.total = sum_normalized_weights(scale, targets, rows, row_count)
    elif pass_index == MEAN_PASS:
        for i in range(row_count):
            offset = values[rows[i]] - accumulator.first_target
            result.maximum = max(result.maximum, fabs(offset))
            result.total += get_unrounded_weight(targets, scale, rows[i]) * offset
    elif pass_index == CENTER_PASS and accumulator.max_deviation:
        for i in range(row_count):
            distance = values[rows[i]]
            if not targets.centers_on_minimum:
                distance = fabs(distance - accumulator.first_target - accumulator.mean_offset)
            if distance < result.min_distance:
                result.min_distance, result.nearest_target = distance, values[rows[i]]
    elif accumulator.max_deviation:
        for i in range(row_count):
            offset = (values[rows[i]] - scale.center) * scale.target_normalizer
            result.total += get_unrounded_weight(targets, scale, rows[i]) * offset * offset
    return result


cdef inline double sum_normalized_weights(
    const FixedPointScale* scale, const TargetView* targets, const uint32_t* rows,
    Py_ssize_t row_count,
) noexcept nogil:
    cdef double total = 0
    cdef int64_t bootstrap_total = 0
    cdef Py_ssize_t i
    if targets.bootstrap_counts != NULL:
        for i in range(row_count):
            bootstrap_total += targets.bootstrap_counts[rows[i]]
        return bootstrap_total
    if targets.weights == NULL:
        return row_count
    for i in range(row_count):
        total += targets.weights[rows[i]] * scale.weight_normalizer
    return total


cdef inline double compute_target_to_fixed(double total_weight, double squared_sum) noexcept nogil:
    """Return the largest power of two that keeps every sum of weighted offsets in range."""
    # By the Cauchy-Schwarz inequality, no such sum exceeds sqrt(total_weight * squared_sum).
    return compute_scale_factor(
        sqrt(total_weight * max(squared_sum, MIN_SQUARED_SUM)), FIXED_POINT_BITS
    )


cdef inline void apply_scale_pass(
    int pass_index, FixedPointScale* scale, ScaleAccumulator* accumulator,
    const TargetView* targets, ScalePassResult result,
) noexcept nogil:
    """Update `scale` and `accumulator` from the result of a pass over all of the node's rows."""
    cdef bint has_weights = targets.weights != NULL
    if pass_index == MAX_WEIGHT_PASS:
        scale.weight_normalizer = compute_scale_factor(result.maximum, 0) if has_weights else 1
        accumulator.first_target = result.nearest_target
    elif pass_index == TOTAL_WEIGHT_PASS:
        scale.weight_to_fixed = (
            compute_scale_factor(result.total, FIXED_POINT_BITS) if has_weights else 1
        )
        scale.weight_from_fixed = 1 / scale.weight_to_fixed
        accumulator.total_weight = result.total * scale.weight_to_fixed
    elif pass_index == MEAN_PASS:
        accumulator.max_deviation = result.maximum
        accumulator.mean_offset = result.total / accumulator.total_weight
        scale.center, scale.target_from_fixed = accumulator.first_target, 0
        scale.target_normalizer = scale.target_to_fixed = scale.squares_to_fixed = 1
    elif pass_index == CENTER_PASS and accumulator.max_deviation:
        scale.center = result.nearest_target
        scale.target_normalizer = compute_scale_factor(accumulator.max_deviation, -1)
    elif accumulator.max_deviation:
        scale.target_to_fixed = compute_target_to_fixed(accumulator.total_weight, result.total)
        scale.squares_to_fixed = compute_scale_factor(
            max(result.total, MIN_SQUARED_SUM) * scale.target_to_fixed * scale.target_to_fixed,
            FIXED_POINT_BITS,
        )
        scale.target_from_fixed = 1 / scale.target_to_fixed


cdef inline int count_scale_passes(const TargetView* targets) noexcept nogil:
    return MEAN_PASS if is_classification(targets) else SCALE_PASS_COUNT


cdef inline double run_scale_passes(
    int pass_count, FixedPointScale* scale, const TargetView* targets, const uint32_t* rows,
    Py_ssize_t row_count,
) noexcept nogil:
    """Run and apply the first `pass_count` passes. Return the total weight in fixed-point units."""
    cdef ScaleAccumulator accumulator = ScaleAccumulator(0, 0, 0, 0)
    cdef ScalePassResult result
    cdef int pass_index
    for pass_index in range(pass_count):
        result = run_scale_pass(pass_index, scale, &accumulator, targets, rows, row_count)
        apply_scale_pass(pass_index, scale, &accumulator, targets, result)
    return accumulator.total_weight


cdef inline double fit_weight_scale(
    FixedPointScale* scale, const TargetView* targets, const uint32_t* rows, Py_ssize_t row_count
) noexcept nogil:
    """Fit only the weight factors of `scale`, and return the total weight in fixed-point units."""
    return run_scale_passes(MEAN_PASS, scale, targets, rows, row_count)


cdef inline void compute_target_sums(
    int64_t* sums, const TargetView* targets, const FixedPointScale* scale, const uint32_t* rows,
    Py_ssize_t row_count,
) noexcept nogil:
    cdef Py_ssize_t i
    memset(sums, 0, targets.sum_count * sizeof(int64_t))
    if has_single_label(targets):
        for i in range(row_count):
            add_labeled_row(sums, targets, scale, rows[i])
    else:
        for i in range(row_count):
            add_row_to_sums(sums, targets, scale, rows[i])


cdef inline void fit_scale_and_sum(
    FixedPointScale* scale, int64_t* sums, const TargetView* targets, const uint32_t* rows,
    Py_ssize_t row_count,
) noexcept nogil:
    """Fit `scale` to `rows`, and compute their `sums` in that scale."""
    run_scale_passes(count_scale_passes(targets), scale, targets, rows, row_count)
    cache_row_moments(targets, scale, rows, row_count)
    compute_target_sums(sums, targets, scale, rows, row_count)
