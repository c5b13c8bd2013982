"""Zeroing the gain upper bounds of the bins in which no split satisfies a monotonic constraint.

A split's *signed residual* is constraint * (node mean * left weight - left target sum). The
children's means are in the required order if it is non-negative, and within the node's value limits
if it is small enough. Inside a bin, it stays close to the line between its values at the edges.

In binary classification, the target is 1 for the second class and 0 for the first. The first
class's weight is at index WEIGHT_SUM of the sums, and the second class's is at index TARGET_SUM.
"""

from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t

from fasttree._core.common.tolerances cimport SUMMATION_TOLERANCE
from fasttree._core.criteria.criterion_types cimport ChildStatistics
from fasttree._core.criteria.squared_error cimport bound_residual_deviation, get_squares_from_fixed
from fasttree._core.splitter.split_search cimport SplitSearch, get_monotonic_constraint
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.histogram cimport FeatureHistogram, add_bin_to_sums
from fasttree._core.statistics.target_sums cimport (
    MOMENT_COUNT,
    SQUARED_SUM,
    TARGET_SUM,
    WEIGHT_SUM,
    is_classification,
    offset_to_fixed,
)


cdef extern from *:
    # Covers the tolerance that satisfies_monotonic_constraint allows, relative to the center.
    const double CENTER_TOLERANCE "1e-15"


cdef inline void mask_non_monotonic_bins(
    const SplitSearch* search, const FeatureHistogram* histogram,
    const ChildStatistics* initial_left, float* at_edge, float* interior,
) noexcept nogil:
    cdef const TrainingNode* node = search.node
    cdef bint has_classes = is_classification(search.targets)
    cdef int constraint = get_monotonic_constraint(search, search.scan_order.candidate_index)
    cdef double node_weight = node.weight, mean = node.sums[TARGET_SUM] / node_weight
    # How far each child's mean may be from the node's, if the constraint is increasing.
    cdef double max_left_shift = mean - node.min_value, max_right_shift = node.max_value - mean
    cdef double tolerance = SUMMATION_TOLERANCE * node_weight, squares_from_fixed = 0
    cdef int64_t left_sum = initial_left.sums[TARGET_SUM]
    cdef int64_t left_weight = initial_left.sums[WEIGHT_SUM] + has_classes * left_sum
    cdef double start, end = constraint * (mean * left_weight - left_sum)  # signed residuals
    cdef double max_residual, deviation, bin_sum, bin_squares
    cdef int64_t bin_sums[MOMENT_COUNT]
    cdef int64_t bin_weight
    cdef Py_ssize_t i, row_count
    if not has_classes:
        squares_from_fixed = get_squares_from_fixed(&node.scale)
        max_left_shift = mean - offset_to_fixed(&node.scale, node.min_value - node.scale.center)
        max_right_shift = offset_to_fixed(&node.scale, node.max_value - node.scale.center) - mean
        tolerance = (
            SUMMATION_TOLERANCE * sqrt(node_weight * node.sums[SQUARED_SUM] * squares_from_fixed)
            + CENTER_TOLERANCE * node_weight * offset_to_fixed(&node.scale, fabs(node.scale.center))
        )
    if constraint < 0:
        max_left_shift, max_right_shift = max_right_shift, max_left_shift
    for i in range(histogram.bin_count):
        bin_sums[WEIGHT_SUM] = bin_sums[TARGET_SUM] = bin_sums[SQUARED_SUM] = 0
        row_count = add_bin_to_sums(
            bin_sums, search.targets, histogram, i, search.present_sum_indices,
            search.present_sum_count,
        )
        if row_count == 0:
            continue
        bin_weight = bin_sums[WEIGHT_SUM] + has_classes * bin_sums[TARGET_SUM]
        max_residual = tolerance + min(
            max_left_shift * (left_weight + bin_weight),
            max_right_shift * (node.weight - left_weight),
        )
        left_weight += bin_weight
        left_sum += bin_sums[TARGET_SUM]
        start, end = end, constraint * (mean * left_weight - left_sum)
        bin_sum = bin_sums[TARGET_SUM]
        bin_squares = (
            bin_sum if has_classes else (bin_sums[SQUARED_SUM] + row_count) * squares_from_fixed
        )
        deviation = bound_residual_deviation(bin_weight * bin_squares - bin_sum * bin_sum)
        if not -tolerance <= end <= max_residual:
            at_edge[i] = 0
        if max(start, end) + deviation < -tolerance or min(start, end) - deviation > max_residual:
            interior[i] = 0
