"""The half Poisson deviance: the weighted sum of y * log(y / mean) - (y - mean).

A split's gain follows from the children's sums, but a node's impurity needs its rows. The upper
bounds use log(1 + x) <= x * (6 + x) / (6 + 4 * x); docs/mathematics.md derives them.
"""

from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint32_t

from fasttree._core.common.deterministic_math cimport compute_atanh_remainder, compute_log_ratio
from fasttree._core.common.simd cimport (
    FloatVector,
    IntVector,
    broadcast_float,
    broadcast_int,
    convert_to_floats,
    mask_floats,
    max_floats,
    min_ints,
)
from fasttree._core.criteria.criterion_types cimport (
    POISSON_BOUNDS,
    ChildStatistics,
    CriterionTraits,
    NodeStatistics,
    OutputStatistics,
    make_criterion_traits,
)
from fasttree._core.criteria.squared_error cimport (
    compute_scaled_mean_difference,
    compute_squared_error_impurity,
)
from fasttree._core.statistics.target_sums cimport (
    REGRESSION_TARGETS,
    TARGET_SUM,
    WEIGHT_SUM,
    FixedPointScale,
    TargetView,
    get_unrounded_weight,
    offset_to_fixed,
)


cdef extern from *:
    # Below this ratio, observed * log(observed / expected) is under the rounding error of expected.
    const double NEGLIGIBLE_OBSERVED_RATIO "0x1p-200"
    # Positive minimums that prevent a division by zero, in float64 and in float32.
    const double MIN_EXPECTED_SUM "0x1p-200"
    const double MIN_EXPECTED_SUM_FLOAT32 "1e-20"
    # The error of a child's fraction of the node's weight, from quantizing up to 2^16 row weights.
    const double WEIGHT_FRACTION_ERROR "0x1p-14"


cdef inline CriterionTraits get_poisson_traits() noexcept nogil:
    cdef CriterionTraits traits = make_criterion_traits(
        "poisson", REGRESSION_TARGETS, compute_squared_error_impurity, compute_poisson_gain
    )
    traits.exists_in_sklearn = traits.orders_categories_by_mean = True
    traits.requires_positive_mean = True
    traits.target_exponent = 1
    traits.compute_row_impurity = compute_poisson_impurity
    traits.compute_loss = compute_poisson_loss
    traits.bound_family = POISSON_BOUNDS
    return traits


cdef inline double compute_poisson_deviance(
    double observed, double expected, double difference
) noexcept nogil:
    """Return observed * log(observed / expected) - difference, without cancellation.

    `difference` is observed - expected, which the caller may have with a higher precision.
    """
    cdef double ratio = difference / (observed + expected)
    if fabs(ratio) <= 0.2:  # the domain of compute_atanh_remainder
        return ratio * (difference + 2 * observed * compute_atanh_remainder(ratio))
    if observed > expected * NEGLIGIBLE_OBSERVED_RATIO:
        return observed * compute_log_ratio(observed, expected, difference) - difference
    return expected


cdef inline double compute_poisson_impurity(
    const TargetView* targets, const FixedPointScale* scale, const uint32_t* rows,
    Py_ssize_t row_count, Py_ssize_t output, double center, double mean_offset,
) noexcept nogil:
    cdef double mean = offset_to_fixed(scale, center) + mean_offset, impurity = 0, target
    cdef Py_ssize_t i
    if mean == 0:  # an output that is far smaller than the others can round to 0
        return 0
    for i in range(row_count):
        target = targets.values[rows[i] * targets.output_count + output]
        impurity += get_unrounded_weight(targets, scale, rows[i]) * compute_poisson_deviance(
            offset_to_fixed(scale, target), mean,
            offset_to_fixed(scale, target - center) - mean_offset,
        )
    return impurity


cdef inline double compute_poisson_gain(
    const NodeStatistics* node, const ChildStatistics* left, int64_t left_weight
) noexcept nogil:
    """Return the gain, or -1 if a child's targets are all 0 in an output that is not constant."""
    cdef double right_weight = node.sums[WEIGHT_SUM] - left_weight
    cdef double gain = 0, left_mean, right_mean, residual
    cdef const OutputStatistics* output
    cdef Py_ssize_t sum_index
    for sum_index in range(TARGET_SUM, TARGET_SUM + node.targets.output_count):
        output = node.outputs + (sum_index - TARGET_SUM)
        if output.impurity == 0:
            continue
        left_mean = output.center + left.sums[sum_index] / <double>left_weight
        right_mean = output.center + (node.sums[sum_index] - left.sums[sum_index]) / right_weight
        if left_mean == 0 or right_mean == 0:
            return -1
        residual = compute_scaled_mean_difference(left.sums, node.sums, sum_index)
        residual /= node.sums[WEIGHT_SUM]
        gain += (
            left_weight * compute_poisson_deviance(left_mean, output.mean, residual / left_weight)
            + right_weight
            * compute_poisson_deviance(right_mean, output.mean, -residual / right_weight)
        )
    return gain


cdef inline double compute_poisson_loss(double target, double prediction) noexcept nogil:
    prediction = max(prediction, target * DBL_EPSILON, DBL_MIN)  # keeps the loss finite
    return compute_poisson_deviance(target, prediction, target - prediction)


cdef inline double bound_poisson_deviance(double residual, double expected) noexcept nogil:
    """Return an upper bound on the deviance of a child whose target sum is expected + residual."""
    expected = max(expected, MIN_EXPECTED_SUM)
    cdef double clipped = max(residual, -expected)
    return (
        residual * residual * (3 * expected + clipped) / (expected * (6 * expected + 4 * clipped))
    )


cdef inline double bound_poisson_gain(
    double min_residual, double max_residual, double left_expected, double right_expected
) noexcept nogil:
    """Return the maximum gain for a left residual sum in [min_residual, max_residual].

    `left_expected` and `right_expected` are lower bounds on a child's weight times the node's mean.
    """
    return max(
        bound_poisson_deviance(min_residual, left_expected)
        + bound_poisson_deviance(-min_residual, right_expected),
        bound_poisson_deviance(max_residual, left_expected)
        + bound_poisson_deviance(-max_residual, right_expected),
    )


cdef inline FloatVector compute_poisson_correction(
    IntVector residual, float residual_error, IntVector weight, int32_t weight_error,
    int32_t node_weight, float mean,
) noexcept nogil:
    """Return one child's term of a factor that converts a squared-error gain to a Poisson bound.

    The Poisson gain is at most squared_error_gain / mean * (0.5 + both children's terms). The term
    is positive for a child whose mean is below the node's, and negative otherwise. The child's
    `residual` sum may be off by `residual_error`, and its `weight` too low by `weight_error`.
    """
    cdef FloatVector deficit = broadcast_float(residual_error) - convert_to_floats(residual)
    cdef IntVector is_above_mean = <IntVector>deficit >> 31
    cdef FloatVector child_weight = convert_to_floats(
        weight + (broadcast_int(weight_error) & is_above_mean)
    )
    cdef FloatVector expected = max_floats(
        child_weight * broadcast_float(mean), broadcast_float(MIN_EXPECTED_SUM_FLOAT32)
    )
    cdef FloatVector sibling_fraction = (
        broadcast_float(1) - child_weight / broadcast_float(node_weight)
    )
    sibling_fraction += broadcast_float(WEIGHT_FRACTION_ERROR) - mask_floats(
        is_above_mean, broadcast_float(2 * WEIGHT_FRACTION_ERROR)
    )
    deficit = <FloatVector>min_ints(<IntVector>deficit, <IntVector>expected)
    return deficit * sibling_fraction / (
        broadcast_float(6) * expected - broadcast_float(4) * deficit
    )
