"""The squared error: the weighted sum of the targets' squared distances from their mean.

The *residual sum* of a split is the left child's target sum minus the node's mean times the left
child's weight. The gain is residual_sum^2 * node_weight / (left_weight * right_weight).
docs/mathematics.md derives the upper bounds.
"""

from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t

from fasttree._core.common.radix_sort cimport SortEntry
from fasttree._core.criteria.criterion_types cimport (
    RUNNING_SUM_ERROR,
    SQUARED_ERROR_BOUNDS,
    ChildStatistics,
    CriterionTraits,
    NodeStatistics,
    SortedScanState,
    gain_to_upper_bound,
    make_criterion_traits,
)
from fasttree._core.statistics.target_sums cimport (
    REGRESSION_TARGETS,
    TARGET_SUM,
    WEIGHT_SUM,
    FixedPointScale,
    Moments,
    compute_total_squared_error,
)


cdef inline CriterionTraits get_squared_error_traits() noexcept nogil:
    cdef CriterionTraits traits = make_criterion_traits(
        "squared_error", REGRESSION_TARGETS, compute_squared_error_impurity,
        compute_squared_error_gain,
    )
    traits.alias = "friedman_mse"  # it ranks splits in the same order
    traits.exists_in_sklearn = traits.orders_categories_by_mean = traits.is_quadratic = True
    traits.target_exponent = 2
    traits.compute_loss = compute_squared_loss
    traits.compute_divergence = compute_squared_distance
    traits.bound_family = SQUARED_ERROR_BOUNDS
    traits.compute_scan_bounds = compute_squared_error_scan_bounds
    return traits


cdef inline double compute_squared_error_impurity(
    const int64_t* sums, Py_ssize_t sum_count, int64_t weight, const FixedPointScale* scale
) noexcept nogil:
    return compute_total_squared_error(sums, scale)


cdef inline double compute_scaled_mean_difference(
    const int64_t* left_sums, const int64_t* node_sums, int sum_index
) noexcept nogil:
    """Return the difference of the children's means, times both children's weights."""
    return (
        <double>left_sums[sum_index] * (node_sums[WEIGHT_SUM] - left_sums[WEIGHT_SUM])
        - <double>(node_sums[sum_index] - left_sums[sum_index]) * left_sums[WEIGHT_SUM]
    )


cdef inline double compute_gain_from_sums(
    const int64_t* left_sums, const int64_t* node_sums, Py_ssize_t output_count
) noexcept nogil:
    cdef double difference = compute_scaled_mean_difference(left_sums, node_sums, TARGET_SUM)
    cdef double squares = difference * difference
    cdef int64_t left_weight = left_sums[WEIGHT_SUM], node_weight = node_sums[WEIGHT_SUM]
    cdef Py_ssize_t output
    for output in range(1, output_count):
        difference = compute_scaled_mean_difference(left_sums, node_sums, TARGET_SUM + output)
        squares += difference * difference
    return squares / (<double>left_weight * (node_weight - left_weight) * node_weight)


cdef inline double compute_squared_error_gain(
    const NodeStatistics* node, const ChildStatistics* left, int64_t left_weight
) noexcept nogil:
    return compute_gain_from_sums(left.sums, node.sums, node.targets.output_count)


cdef inline double compute_squared_loss(double target, double prediction) noexcept nogil:
    return (target - prediction) * (target - prediction)


cdef inline double compute_squared_distance(
    const double* child, const double* parent, Py_ssize_t value_count
) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(value_count):
        total += compute_squared_loss(child[i], parent[i])
    return total


cdef inline double get_squares_from_fixed(const FixedPointScale* scale) noexcept nogil:
    """Return the factor from a squared sum to the unit of target_sum^2 / weight, rounded up."""
    return (1 + 2 * RUNNING_SUM_ERROR) / scale.squares_to_fixed


cdef inline double bound_squared_error_gain(
    double max_residual, double node_weight, double min_weight_product
) noexcept nogil:
    """Return the maximum gain for abs(residual sum) <= `max_residual`.

    `min_weight_product` is a lower bound on the product of the children's weights.
    """
    return max_residual * max_residual * node_weight / max(min_weight_product, 1.0)


cdef inline double bound_residual_deviation(double scaled_bin_error) noexcept nogil:
    """Return how far a residual sum inside a bin can be from the line between its edge values.

    `scaled_bin_error` is the bin's weight times its squared error. The bound is Cauchy-Schwarz's.
    """
    return sqrt(fabs(scaled_bin_error)) / 2


cdef inline double bound_gain_by_bin_error(
    double start_residual, double end_residual, double bin_residual, double scaled_bin_error,
    double preceding_weight, double bin_weight, double following_weight,
) noexcept nogil:
    """Return the gain of separating the rows before a bin, the rows after it and each row in it.

    No split inside the bin gains more. Unlike bound_squared_error_gain, this bound stays tight in
    the first and last bins, where a child's weight can be near 0.
    """
    return (
        start_residual * start_residual / max(preceding_weight, 1.0)
        + (scaled_bin_error + bin_residual * bin_residual) / max(bin_weight, 1.0)
        + end_residual * end_residual / max(following_weight, 1.0)
    )


cdef inline float compute_squared_error_scan_bounds(
    SortedScanState* scan, const SortEntry* entries, Py_ssize_t entry_count, int step,
    float* upper_bounds,
) noexcept nogil:
    """Implement ScanBoundsFunction for one output. residual_bounds.pxd handles several."""
    cdef const Moments* moments = scan.node.targets.moments
    cdef int64_t[2] child_sums = [0, 0]
    cdef int64_t[2] node_sums = [scan.node.sums[WEIGHT_SUM], scan.node.sums[TARGET_SUM]]
    cdef double inverse_impurity = 1 / scan.node.impurity
    cdef float max_bound = 0, bound
    for _ in range(entry_count):
        child_sums[WEIGHT_SUM] += moments[entries.row].weight_sum
        child_sums[TARGET_SUM] += moments[entries.row].target_sum
        bound = gain_to_upper_bound(
            compute_gain_from_sums(child_sums, node_sums, 1), inverse_impurity
        )
        upper_bounds[0] = bound = bound if entries[0].sort_key != entries[step].sort_key else 0
        max_bound = max(max_bound, bound)
        entries, upper_bounds = entries + step, upper_bounds + step
    return max_bound
