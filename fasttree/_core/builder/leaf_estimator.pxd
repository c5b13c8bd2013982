"""The leaf estimator: the step that computes the values that a node predicts.

It reads only the node's final statistics, and the split search never reads its results. It runs for
split nodes too, because pruning can turn any node into a leaf. Boosting computes its leaf values
from the loss instead (boosting/leaf_values.pxd).
"""

from libc.string cimport memcpy

from fasttree._core.common.deterministic_math cimport clip_value
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.target_sums cimport (
    TARGET_SUM,
    TargetView,
    fixed_to_offset,
    is_classification,
)


cdef inline Py_ssize_t count_node_values(const TargetView* targets) noexcept nogil:
    """Return the number of values per node, over all outputs."""
    return targets.sum_count if is_classification(targets) else targets.output_count


cdef inline void estimate_node_values(
    double* values, const TrainingNode* node, const TargetView* targets,
    const double* summary_values, bint has_monotonic_constraints,
) noexcept nogil:
    """Write the node's class fractions, or the mean or median of each output, to `values`.

    Medians and the means of several outputs do not follow from the node's sums. They are passed
    in `summary_values`, from `summarize_node`. Otherwise, `summary_values` can be NULL.
    """
    cdef double weight = node.weight
    cdef Py_ssize_t label
    if is_classification(targets):
        for label in range(targets.sum_count):
            values[label] = node.sums[label] / weight
    elif summary_values != NULL:
        memcpy(values, summary_values, targets.output_count * sizeof(double))
    else:
        values[0] = node.scale.center + fixed_to_offset(&node.scale, node.sums[TARGET_SUM] / weight)
    if has_monotonic_constraints:
        clip_node_values(values, node, targets)


cdef inline void clip_node_values(
    double* values, const TrainingNode* node, const TargetView* targets
) noexcept nogil:
    """Clip the regression value, or the fraction of the positive class, to the node's limits."""
    cdef Py_ssize_t index = targets.sum_count - 1 if is_classification(targets) else 0
    if not node.min_value <= values[index] <= node.max_value:
        values[index] = clip_value(values[index], node.min_value, node.max_value)
        if is_classification(targets):
            values[0] = 1 - values[index]
