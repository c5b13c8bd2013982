"""The registry of split criteria, and the only file that compares one criterion with another.

Other code calls the functions below or reads the criterion's traits (criterion_types.pxd). To
register a criterion, add a member to Criterion and a branch to get_criterion_traits. The remaining
functions need no change: their branches only inline the most frequent calls, and every other
criterion is called through its own traits.
"""

from libc.stdint cimport int64_t

from fasttree._core.criteria.absolute_error cimport (
    compute_absolute_loss,
    get_absolute_error_gain,
    get_absolute_error_traits,
)
from fasttree._core.criteria.criterion_types cimport (
    NO_BOUNDS,
    ChildStatistics,
    CriterionTraits,
    NodeStatistics,
    make_criterion_traits,
)
from fasttree._core.criteria.entropy cimport (
    compute_entropy_gain,
    compute_entropy_impurity,
    get_entropy_traits,
)
from fasttree._core.criteria.gini cimport compute_gini_gain, compute_gini_impurity, get_gini_traits
from fasttree._core.criteria.newton_gain cimport compute_rounded_newton_gain, get_newton_traits
from fasttree._core.criteria.poisson cimport (
    compute_poisson_gain,
    compute_poisson_loss,
    get_poisson_traits,
)
from fasttree._core.criteria.squared_error cimport (
    compute_squared_error_gain,
    compute_squared_error_impurity,
    compute_squared_loss,
    get_squared_error_traits,
)
from fasttree._core.statistics.target_sums cimport (
    CLASSIFICATION_TARGETS,
    FixedPointScale,
    TargetView,
    fixed_to_offset,
    get_class_count,
)


# Pickles of release 0.1.0 contain the first three values, so new members go at the end.
cdef enum Criterion:
    GINI
    ENTROPY
    SQUARED_ERROR
    POISSON
    ABSOLUTE_ERROR
    NEWTON
    CRITERION_COUNT


cdef inline CriterionTraits get_criterion_traits(Criterion criterion) noexcept nogil:
    """Return the traits of `criterion`. Their name is NULL if it is not registered.

    This is too slow to call for each node, so a SplitSearch holds a copy of the result.
    """
    if criterion == GINI:
        return get_gini_traits()
    if criterion == ENTROPY:
        return get_entropy_traits()
    if criterion == SQUARED_ERROR:
        return get_squared_error_traits()
    if criterion == POISSON:
        return get_poisson_traits()
    if criterion == ABSOLUTE_ERROR:
        return get_absolute_error_traits()
    if criterion == NEWTON:
        return get_newton_traits()
    return make_criterion_traits(NULL, CLASSIFICATION_TARGETS, NULL, NULL)


cdef inline bint has_upper_bounds(const CriterionTraits* traits) noexcept nogil:
    """Return whether the histogram splitter and the SIMD presorted bounds support the criterion."""
    return traits.bound_family != NO_BOUNDS


cdef inline bint needs_rows_for_impurity(const CriterionTraits* traits) noexcept nogil:
    """Return whether a node's impurity must be computed from its rows, and not from its sums."""
    return traits.uses_medians or traits.compute_row_impurity != NULL


cdef inline double compute_impurity(
    Criterion criterion, const int64_t* sums, Py_ssize_t sum_count, int64_t weight,
    const FixedPointScale* scale,
) noexcept nogil:
    """Return the impurity of one output.

    If needs_rows_for_impurity() is true, the result only tells whether the impurity is 0.
    """
    if criterion == GINI:
        return compute_gini_impurity(sums, sum_count, weight, scale)
    if criterion == ENTROPY:
        return compute_entropy_impurity(sums, sum_count, weight, scale)
    if criterion in (SQUARED_ERROR, POISSON, ABSOLUTE_ERROR):
        return compute_squared_error_impurity(sums, sum_count, weight, scale)
    return get_criterion_traits(criterion).compute_impurity(sums, sum_count, weight, scale)


cdef inline double compute_node_impurity(
    Criterion criterion, const int64_t* sums, const TargetView* targets, int64_t weight,
    const FixedPointScale* scale,
) noexcept nogil:
    """Return the sum of compute_impurity over a classifier's outputs, or a regressor's only one."""
    cdef Py_ssize_t class_count, output
    cdef double impurity = 0
    # These two impurities are sums over the classes, so one call covers all outputs.
    if targets.output_count == 1 or criterion == GINI or criterion == ENTROPY:
        return compute_impurity(criterion, sums, targets.sum_count, weight, scale)
    class_count = get_class_count(targets)
    for output in range(targets.output_count):
        impurity += compute_impurity(
            criterion, sums + output * class_count, class_count, weight, scale
        )
    return impurity


cdef inline double compute_gain(
    Criterion criterion, const CriterionTraits* traits, const NodeStatistics* node,
    const ChildStatistics* left, int64_t left_weight,
) noexcept nogil:
    """Return traits.compute_gain(node, left, left_weight)."""
    if criterion == GINI:
        return compute_gini_gain(node, left, left_weight)
    if criterion == ENTROPY:
        return compute_entropy_gain(node, left, left_weight)
    if criterion == SQUARED_ERROR:
        return compute_squared_error_gain(node, left, left_weight)
    if criterion == ABSOLUTE_ERROR:
        return get_absolute_error_gain(node, left, left_weight)
    if criterion == POISSON:
        return compute_poisson_gain(node, left, left_weight)
    if criterion == NEWTON:
        return compute_rounded_newton_gain(node, left, left_weight)
    return traits.compute_gain(node, left, left_weight)


cdef inline double compute_prediction_loss(
    Criterion criterion, double target, double prediction
) noexcept nogil:
    """Return the loss of one prediction under a regression criterion."""
    if criterion == SQUARED_ERROR:
        return compute_squared_loss(target, prediction)
    if criterion == ABSOLUTE_ERROR:
        return compute_absolute_loss(target, prediction)
    if criterion == POISSON:
        return compute_poisson_loss(target, prediction)
    return get_criterion_traits(criterion).compute_loss(target, prediction)


cdef inline double convert_to_reported_units(
    const CriterionTraits* traits, const FixedPointScale* scale, double impurity, int64_t weight
) noexcept nogil:
    """Convert a total impurity or gain in fixed-point units to the value that a tree reports."""
    cdef double value = impurity / weight
    for _ in range(traits.target_exponent):
        value = fixed_to_offset(scale, value)
    return value * traits.unit_factor
