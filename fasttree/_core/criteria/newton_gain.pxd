"""The second-order split gain of gradient boosting.

A node's weight sum is its hessian, and its target sum is its negative gradient. A node's score is
gradient^2 / (hessian + l2_regularization), and the gain is the children's scores minus the node's.
That equals the squared-error gain with l2_regularization added to each child's weight, minus a
constant; docs/mathematics.md has the algebra.
"""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fasttree._core.common.deterministic_math cimport clip_value
from fasttree._core.criteria.criterion_types cimport (
    ChildStatistics,
    CriterionTraits,
    NodeStatistics,
    make_criterion_traits,
)
from fasttree._core.statistics.target_sums cimport GRADIENT_TARGETS, TARGET_SUM, WEIGHT_SUM


cdef extern from *:
    # The gain that rounding can give to a node whose rows all have the same ratio of gradient to
    # hessian, as a fraction of the node's score. It is subtracted from every gain.
    const double SCORE_ROUNDING_ERROR "0x1p-44"

cdef struct NewtonGainState:
    double l2_regularization
    double category_smoothing  # added to a category's hessian when the categories are sorted
    Py_ssize_t min_category_rows
    double max_delta_step  # the maximum of abs(leaf value); INFINITY if the loss needs none
    double min_hessian  # of a child
    double regularized_hessian  # hessian_sum + 2 * l2_regularization
    double gradient_ratio  # gradient_sum / regularized_hessian
    double gain_offset  # the constant that is subtracted from the squared-error gain
    double node_score  # the node's clipped score, plus the rounding allowance
    # Under monotonic constraints, leaf values are clipped to [min_value, max_value], and a node's
    # score is its leaf value times its gradient.
    bint is_constrained
    int monotonic_constraint  # of the feature that is being searched
    double min_value
    double max_value
    double gradient_sum  # of the node
    double hessian_sum  # of the node, without regularization


cdef inline CriterionTraits get_newton_traits() noexcept nogil:
    # Boosting computes no impurity from a node's sums.
    cdef CriterionTraits traits = make_criterion_traits(
        "newton", GRADIENT_TARGETS, NULL, compute_rounded_newton_gain
    )
    traits.orders_categories_by_mean = True
    traits.target_exponent = 1
    return traits


cdef inline double compute_clipped_score(
    double gradient, double hessian, double max_delta_step
) noexcept nogil:
    """Return twice the second-order loss decrease at the best value within ±max_delta_step."""
    cdef double value = clip_value(gradient / hessian, -max_delta_step, max_delta_step)
    return value * (2 * gradient - value * hessian)


cdef inline bint has_min_hessian(
    const NewtonGainState* newton, double gradient, double hessian
) noexcept nogil:
    """Return whether max(hessian, abs(gradient) / max_delta_step) is at least min_hessian.

    A clipped leaf value acts like that larger hessian. Without the second term, rare classes and
    confidently misclassified rows, whose hessians are tiny, could not be split.
    """
    return (hessian >= newton.min_hessian) | (
        fabs(gradient) >= newton.min_hessian * newton.max_delta_step
    )


cdef inline void init_newton_gain(
    NewtonGainState* newton, const int64_t* sums, double min_value, double max_value
) noexcept nogil:
    """Set the fields of `newton` that depend on the node's sums and value limits."""
    cdef double gradient = sums[TARGET_SUM], hessian = sums[WEIGHT_SUM]
    cdef double denominator = hessian + newton.l2_regularization
    cdef double score = gradient * gradient / denominator
    newton.regularized_hessian = hessian + 2 * newton.l2_regularization
    newton.gradient_ratio = gradient / newton.regularized_hessian
    newton.gain_offset = score * (
        newton.l2_regularization / newton.regularized_hessian + SCORE_ROUNDING_ERROR
    )
    newton.node_score = compute_clipped_score(gradient, denominator, newton.max_delta_step)
    if fabs(gradient) > newton.max_delta_step * denominator:
        newton.gain_offset -= score - newton.node_score
    newton.node_score *= 1 + SCORE_ROUNDING_ERROR
    newton.gradient_sum, newton.hessian_sum = gradient, hessian
    newton.min_value, newton.max_value = min_value, max_value
    set_newton_constraint(newton, 0)


cdef inline void set_newton_constraint(NewtonGainState* newton, int constraint) noexcept nogil:
    newton.monotonic_constraint = constraint
    newton.is_constrained = (
        constraint or newton.min_value > -INFINITY or newton.max_value < INFINITY
    )


cdef inline double compute_unclipped_gain(
    const NewtonGainState* newton, double gradient, double hessian
) noexcept nogil:
    """Return the gain for the left child's sums, with no limit on the children's leaf values."""
    cdef double left_hessian = hessian + newton.l2_regularization
    cdef double residual = gradient - newton.gradient_ratio * left_hessian
    return residual * residual * newton.regularized_hessian / (
        left_hessian * (newton.regularized_hessian - left_hessian)
    ) - newton.gain_offset


cdef inline double compute_clipped_gain(
    const NewtonGainState* newton, double gradient, double hessian
) noexcept nogil:
    """Return the gain with leaf values within ±max_delta_step.

    It never exceeds compute_unclipped_gain, even by rounding, so that one is its upper bound.
    """
    cdef double max_step = newton.max_delta_step, right_gradient = newton.gradient_sum - gradient
    cdef double left_hessian = hessian + newton.l2_regularization
    cdef double right_hessian = newton.regularized_hessian - left_hessian
    cdef double upper_bound = compute_unclipped_gain(newton, gradient, hessian)
    cdef double gain = (
        compute_clipped_score(gradient, left_hessian, max_step)
        + compute_clipped_score(right_gradient, right_hessian, max_step)
        - newton.node_score
    )
    cdef bint is_clipped = (
        (fabs(gradient) > max_step * left_hessian)
        | (fabs(right_gradient) > max_step * right_hessian)
    )
    return gain if is_clipped & (gain < upper_bound) else upper_bound


cdef inline double compute_monotonic_gain(
    const NewtonGainState* newton, double gradient, double hessian
) noexcept nogil:
    """Return the gain with leaf values within the node's limits, or -1 if their order is wrong."""
    cdef double lower = max(newton.min_value, -newton.max_delta_step)
    cdef double upper = min(newton.max_value, newton.max_delta_step)
    cdef double left_hessian = hessian + newton.l2_regularization
    cdef double right_gradient = newton.gradient_sum - gradient
    cdef double node_value = clip_value(
        newton.gradient_sum / (newton.regularized_hessian - newton.l2_regularization), lower, upper
    )
    cdef double left_value = clip_value(gradient / left_hessian, lower, upper)
    cdef double right_value = clip_value(
        right_gradient / (newton.regularized_hessian - left_hessian), lower, upper
    )
    cdef double gain = (
        gradient * (left_value - node_value) + right_gradient * (right_value - node_value)
    )
    gain -= fabs(newton.gradient_sum * node_value) * SCORE_ROUNDING_ERROR
    return gain if (right_value - left_value) * newton.monotonic_constraint >= 0 else -1


cdef inline double compute_newton_gain(
    const NewtonGainState* newton, double gradient, double hessian, bint is_constrained
) noexcept nogil:
    """Return the gain for the left child's sums, or -1 if the split is not allowed."""
    cdef double gain
    cdef bint is_allowed = has_min_hessian(newton, gradient, hessian) & has_min_hessian(
        newton, newton.gradient_sum - gradient, newton.hessian_sum - hessian
    )
    if is_constrained:
        gain = compute_monotonic_gain(newton, gradient, hessian)
    else:
        gain = compute_clipped_gain(newton, gradient, hessian)
    return gain if is_allowed & (gain > -1) else -1


cdef inline double round_gain(double gain) noexcept nogil:
    """Round `gain` to 28 bits, so that gains that differ only by rounding are equal.

    Unlike a tolerance, this gives the same ties in any order of evaluation.
    """
    cdef int64_t bits
    memcpy(&bits, &gain, sizeof(bits))
    bits = (bits + (1 << 23)) >> 24 << 24
    memcpy(&gain, &bits, sizeof(bits))
    return gain


cdef inline double compute_rounded_newton_gain(
    const NodeStatistics* node, const ChildStatistics* left, int64_t left_weight
) noexcept nogil:
    cdef const NewtonGainState* newton = <const NewtonGainState*>node.newton_state
    return round_gain(
        compute_newton_gain(newton, left.sums[TARGET_SUM], left_weight, newton.is_constrained)
    )
