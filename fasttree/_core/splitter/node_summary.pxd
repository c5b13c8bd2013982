"""Computing a regression node's impurity and values from its rows.

The sums that a node inherits from its parent are not enough if the criterion needs the rows, as the
Poisson deviance and the absolute error do, or if there are several outputs.
"""

from libc.math cimport fabs
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy, memset

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.cancellation cimport poll_cancellation
from fasttree._core.criteria.criterion cimport needs_rows_for_impurity
from fasttree._core.criteria.criterion_types cimport CriterionTraits, OutputStatistics
from fasttree._core.splitter.running_median cimport MedianState, rank_node_targets
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.fixed_point cimport compute_target_to_fixed, fit_weight_scale
from fasttree._core.statistics.target_sums cimport (
    TARGET_SUM,
    WEIGHT_SUM,
    FixedPointScale,
    TargetView,
    compute_scale_factor,
    compute_total_squared_error,
    fixed_to_offset,
    get_fixed_weight,
    get_unrounded_weight,
    needs_scale_per_node,
    offset_to_fixed,
    round_to_int64,
)


# Four arrays that are indexed by output, and are adjacent in memory.
cdef struct NodeSummary:
    double* values  # the node's predictions
    double* centers
    double* max_deviations  # from the first row's target
    double* squared_sums


cdef inline int init_node_summary(
    NodeSummary* summary, Arena* arena, Py_ssize_t output_count
) except -1 nogil:
    cdef double* memory = <double*>allocate_zeroed(arena, 4 * output_count * sizeof(double))
    summary[0] = NodeSummary(
        memory, memory + output_count, memory + 2 * output_count, memory + 3 * output_count
    )
    return 0


cdef inline bint needs_node_summary(
    const CriterionTraits* traits, const TargetView* targets
) noexcept nogil:
    return needs_rows_for_impurity(traits) or needs_scale_per_node(targets)


cdef inline double compute_output_centers(
    NodeSummary summary, const TargetView* targets, const FixedPointScale* scale,
    const uint32_t* rows, Py_ssize_t row_count, double total_weight,
) noexcept nogil:
    """Fill summary.centers, and return the maximum distance of a target from the first row's."""
    cdef Py_ssize_t output_count = targets.output_count, i, k
    cdef const double* first_values = targets.values + rows[0] * output_count
    cdef const double* values
    cdef double weight_fraction, max_deviation = 0
    memset(summary.values, 0, 4 * output_count * sizeof(double))
    memcpy(summary.centers, first_values, output_count * sizeof(double))
    for i in range(1, row_count):
        values = targets.values + rows[i] * output_count
        weight_fraction = get_unrounded_weight(targets, scale, rows[i]) / total_weight
        for k in range(output_count):
            summary.values[k] += weight_fraction * (values[k] - first_values[k])
            summary.max_deviations[k] = max(
                summary.max_deviations[k], fabs(values[k] - first_values[k])
            )
        if targets.centers_on_minimum:
            for k in range(output_count):
                summary.centers[k] = min(summary.centers[k], values[k])
    for k in range(output_count):
        summary.centers[k] += 0 if targets.centers_on_minimum else summary.values[k]
        summary.values[k], max_deviation = 0, max(max_deviation, summary.max_deviations[k])
    return max_deviation


cdef inline void fit_multioutput_scale(
    NodeSummary summary, TrainingNode* node, const TargetView* targets, const uint32_t* rows,
    OutputStatistics* outputs,
) noexcept nogil:
    """Fit one scale to all outputs, and fill targets.row_sums, node.sums and summary.values.

    The means are computed in floating point, so that an output that is far smaller than the others
    keeps its precision.
    """
    cdef FixedPointScale* scale = &node.scale
    cdef Py_ssize_t output_count = targets.output_count, i, k
    cdef double total_weight = fit_weight_scale(scale, targets, rows, node.row_count)
    cdef double normalizer = compute_scale_factor(
        compute_output_centers(summary, targets, scale, rows, node.row_count, total_weight), -1
    )
    cdef double squared_sum = 0, weight, offset, squared_error
    cdef const double* values
    cdef int64_t* row_sums
    for i in range(node.row_count):
        values = targets.values + rows[i] * output_count
        weight = get_unrounded_weight(targets, scale, rows[i])
        for k in range(output_count):
            offset = (values[k] - summary.centers[k]) * normalizer
            summary.values[k] += weight * offset
            summary.squared_sums[k] += weight * offset * offset
    for k in range(output_count):
        squared_sum += summary.squared_sums[k]
    cdef double to_fixed = compute_target_to_fixed(total_weight, squared_sum)
    scale.target_normalizer, scale.target_to_fixed = normalizer, to_fixed
    scale.target_from_fixed = 1 / to_fixed
    for k in range(output_count):
        offset = summary.values[k] / total_weight
        squared_error = max(summary.squared_sums[k] - offset * summary.values[k], 0.0)
        outputs[k].squared_error = squared_error * to_fixed * to_fixed
        summary.values[k] = summary.centers[k] + offset / normalizer
    memset(node.sums, 0, targets.sum_count * sizeof(int64_t))
    for i in range(node.row_count):
        row_sums = targets.row_sums + rows[i] * targets.sum_count
        row_sums[WEIGHT_SUM] = get_fixed_weight(targets, scale, rows[i])
        node.sums[WEIGHT_SUM] += row_sums[WEIGHT_SUM]
        if squared_sum == 0:  # all outputs are constant, so the node is a leaf
            continue
        values = targets.values + rows[i] * output_count
        weight = get_unrounded_weight(targets, scale, rows[i])
        for k in range(output_count):
            offset = (values[k] - summary.centers[k]) * normalizer
            row_sums[TARGET_SUM + k] = round_to_int64(weight * offset * to_fixed)
        for k in range(TARGET_SUM, TARGET_SUM + output_count):
            node.sums[k] += row_sums[k]
    node.weight = node.sums[WEIGHT_SUM]


cdef inline double compute_row_impurity(
    const CriterionTraits* traits, const TrainingNode* node, const TargetView* targets,
    const uint32_t* rows, Py_ssize_t output, double center,
) noexcept nogil:
    """Return the impurity that the node.row_count `rows` contribute to one output of `node`."""
    return traits.compute_row_impurity(
        targets, &node.scale, rows, node.row_count, output, center,
        <double>node.sums[TARGET_SUM + output] / node.weight,
    )


cdef inline void summarize_node_sums(
    NodeSummary summary, TrainingNode* node, const TargetView* targets, const uint32_t* rows,
    OutputStatistics* outputs,
) noexcept nogil:
    """Fill `summary` and `outputs`, with means as the values and squared errors as the impurities.

    `rows` is read only if there are several outputs.
    """
    cdef double mean_offset
    cdef Py_ssize_t k
    if needs_scale_per_node(targets):
        fit_multioutput_scale(summary, node, targets, rows, outputs)
    else:
        summary.centers[0] = node.scale.center
        outputs.squared_error = compute_total_squared_error(node.sums, &node.scale)
        mean_offset = <double>node.sums[TARGET_SUM] / node.weight
        summary.values[0] = node.scale.center + fixed_to_offset(&node.scale, mean_offset)
    for k in range(targets.output_count):
        outputs[k].center = offset_to_fixed(&node.scale, summary.centers[k])
        outputs[k].mean = outputs[k].center + <double>node.sums[TARGET_SUM + k] / node.weight
        outputs[k].impurity = outputs[k].squared_error


cdef inline int summarize_node(
    NodeSummary summary, TrainingNode* node, const CriterionTraits* traits,
    const TargetView* targets, const uint32_t* rows, OutputStatistics* outputs,
    MedianState* medians,
) except -1 nogil:
    """Fill summary.values, `outputs` and node.impurity, and mark a pure node as a leaf."""
    cdef Py_ssize_t k
    summarize_node_sums(summary, node, targets, rows, outputs)
    node.impurity = 0
    for k in range(targets.output_count):
        if traits.uses_medians:
            outputs[k].impurity = rank_node_targets(
                medians, node, targets, rows, k, summary.centers[k], summary.values + k
            )
            poll_cancellation(medians.cancellation_token, 32 * node.row_count)
        elif traits.compute_row_impurity != NULL and outputs[k].squared_error > 0:
            outputs[k].impurity = compute_row_impurity(
                traits, node, targets, rows, k, summary.centers[k]
            )
        node.impurity += outputs[k].impurity
    node.is_leaf |= node.impurity <= 0
    return 0
