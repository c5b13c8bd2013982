"""The value of a boosted leaf: a Newton step, with corrections that the loss selects.

The second-order model of a loss whose hessian changes exponentially holds only for short steps.
Three attributes of `Loss` correct for that, and each leaves a moderate step unchanged.
docs/mathematics.md derives the corrections.

- `max_delta_step` clips the step.
- `saturating_direction` is the sign of the steps that stay within ±1 however distant the optimum
  is, or 0 if there are none. Such a step is extended.
- `value_limit_factor`, unless it is 0, limits the leaf value to that multiple of
  log(1 + 2 * |step|), within which the leaf's loss cannot increase.
"""

from libc.math cimport copysign, fabs

from fasttree._core.boosting.boosting_node cimport BoostingNode
from fasttree._core.boosting.gradient_state cimport GradientState, fixed_to_step, step_to_fixed
from fasttree._core.common.deterministic_math cimport clip_value, compute_deterministic_log
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.target_sums cimport TARGET_SUM


cdef enum:
    MAX_NEWTON_DISTANCE = 3  # a saturated step is extended if the optimum is farther than this

cdef struct LeafUpdate:
    double learning_rate
    double l2_regularization
    double pseudo_count  # the hessian of one sample
    double max_delta_step
    double value_limit_factor
    int saturating_direction


cdef inline double compute_step_extension(
    int direction, double gradient, double hessian, double pseudo_count
) noexcept nogil:
    """Return the amount to add to a saturated step, so that the distance shrinks geometrically.

    `gradient` is the negative gradient sum. The exact optimum is log(hessian / remainder) away, and
    `pseudo_count` keeps that finite for a Poisson leaf whose targets are all 0.
    """
    cdef double remainder = max(hessian - direction * gradient, 0.0), distance
    if direction == 0 or remainder >= hessian:
        return 0
    distance = compute_deterministic_log((hessian + pseudo_count) / (remainder + pseudo_count))
    return direction * max(distance - MAX_NEWTON_DISTANCE, 0.0)


cdef inline double compute_newton_step(
    const LeafUpdate* update, const GradientState* state, const BoostingNode* node,
    const TrainingNode* limiting_node,
) noexcept nogil:
    """Return the fixed-point step of `node`, within the monotonic limits of `limiting_node`."""
    cdef double gradient = node.sums[TARGET_SUM]
    cdef double hessian = node.base.weight + update.l2_regularization * state.hessian_scale
    # The row count covers the rounding error of the sums, which is less than one unit per row.
    cdef double pseudo_count = update.pseudo_count * state.hessian_scale + node.base.row_count
    cdef double extension = compute_step_extension(
        update.saturating_direction, fixed_to_step(state, gradient), hessian, pseudo_count
    )
    cdef double step = gradient / hessian + step_to_fixed(state, extension)
    cdef double max_step = step_to_fixed(state, update.max_delta_step)
    step = clip_value(step, -max_step, max_step)
    return clip_value(step, limiting_node.min_value, limiting_node.max_value)


cdef inline double compute_leaf_value(
    const LeafUpdate* update, const GradientState* state, const BoostingNode* node
) noexcept nogil:
    """Return learning_rate times the step of `node`, limited by `value_limit_factor`."""
    cdef double step = fixed_to_step(state, compute_newton_step(update, state, node, &node.base))
    cdef double value = update.learning_rate * step, limit
    # A step in the saturating direction never passes the optimum, so it needs no limit.
    if update.value_limit_factor == 0 or update.saturating_direction * step > 0:
        return value
    limit = update.value_limit_factor * compute_deterministic_log(1 + 2 * fabs(step))
    return copysign(min(fabs(value), limit), step)
