"""The rules that differ between ID3 and C4.5: stopping, split admissibility and split selection.

C4.5 follows Weka's J48, including its tolerances. docs/algorithms.md describes the rules.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from fasttree._core.common.deterministic_math cimport compute_log_ratio, nats_to_bits
from fasttree._core.data.column cimport ColumnView
from fasttree._core.multiway.information_gain cimport SplitScore, ThresholdConstraints


# Cython fills this struct by key from MultiwayParameters in multiway_parameters.py.
cdef struct MultiwayParameterStruct:
    bint is_c45
    Py_ssize_t max_depth
    double min_gain
    double min_minority_weight  # a node with less weight outside its majority class is pure
    double min_cases  # the minimum weight of at least two branches of a split
    double min_gap  # no threshold separates two values that are at most this far apart
    # C4.5's average gain excludes the features with at least this many categories.
    double high_cardinality_threshold
    double total_weight
    Py_ssize_t declared_class_count  # can include classes that have no training rows

cdef extern from *:
    # Covers the float64 rounding error of a gain, which is a sum of x log x terms.
    const double ID3_TOLERANCE "1e-12"
    # J48's tolerance in all comparisons.
    const double C45_TOLERANCE "1e-6"
    # J48 accepts a gain that is this far below the average gain.
    const double AVERAGE_GAIN_TOLERANCE "1e-3"
    # J48 requires this fraction of the mean class weight in each child of a threshold split,
    # clipped to the interval from min_cases to MAX_REQUIRED_CHILD_WEIGHT.
    const double REQUIRED_CHILD_FRACTION "0.1"
    const double MAX_REQUIRED_CHILD_WEIGHT "25.0"


cdef inline double get_comparison_tolerance(
    const MultiwayParameterStruct* parameters
) noexcept nogil:
    """Return the difference below which two gains, gain ratios or weights count as equal."""
    return C45_TOLERANCE if parameters.is_c45 else ID3_TOLERANCE


cdef inline bint meets_stopping_rule(
    const MultiwayParameterStruct* parameters, Py_ssize_t depth, double weight,
    double minority_weight,
) noexcept nogil:
    return (
        depth >= parameters.max_depth
        or minority_weight < parameters.min_minority_weight
        or 2 * parameters.min_cases - weight > get_comparison_tolerance(parameters)
    )


cdef inline double get_min_branch_weight(const MultiwayParameterStruct* parameters) noexcept nogil:
    """Return the non-missing weight that at least two branches of a split must exceed."""
    return parameters.min_cases - get_comparison_tolerance(parameters) if parameters.is_c45 else 0


cdef inline bint init_threshold_constraints(
    const MultiwayParameterStruct* parameters, ThresholdConstraints* constraints,
    Py_ssize_t row_count, double non_missing_weight, double weight,
) noexcept nogil:
    """Set the `constraints` of a numeric feature, and return whether it has enough rows to split.
    """
    cdef double tolerance = get_comparison_tolerance(parameters)
    cdef double required_weight = (
        REQUIRED_CHILD_FRACTION * non_missing_weight / parameters.declared_class_count
    )
    constraints[0] = ThresholdConstraints(
        0, parameters.min_gap, -INFINITY, tolerance * weight / nats_to_bits(1)
    )
    if not parameters.is_c45:
        return True
    if required_weight - parameters.min_cases < tolerance:
        required_weight = parameters.min_cases
    else:
        required_weight = min(required_weight, MAX_REQUIRED_CHILD_WEIGHT)
    constraints.min_child_weight = max(required_weight - tolerance, 0.0)
    constraints.initial_best_gain = 0
    return 2 * required_weight - row_count <= tolerance


cdef inline bint check_split_admissibility(
    const MultiwayParameterStruct* parameters, SplitScore* score, const ColumnView* column,
    double weight,
) noexcept nogil:
    """Return whether the split is admissible, after applying C4.5's penalty to `score.gain`.

    The penalty is the number of bits that identify one of the admissible thresholds.
    """
    cdef double penalty
    if column.category_count:
        return score.admissible_count >= 2
    if parameters.is_c45 and score.left_count:
        penalty = compute_log_ratio(score.admissible_count, 1, score.admissible_count - 1)
        score.gain -= nats_to_bits(penalty) / weight
        return score.gain > get_comparison_tolerance(parameters)
    return score.left_count > 0


cdef inline double compute_gain_ratio(
    const SplitScore* score, double min_split_information
) noexcept nogil:
    return (
        score.gain / score.split_information
        if score.split_information > min_split_information
        else 0
    )


cdef inline int32_t select_best_feature(
    const MultiwayParameterStruct* parameters, const SplitScore* scores, const ColumnView* columns,
    Py_ssize_t feature_count, double weight,
) noexcept nogil:
    """Return the feature to split on, or -1. Inadmissible splits have a negative gain.

    ID3 maximizes the gain. C4.5 maximizes the gain ratio among the splits of at least average gain.
    """
    cdef double tolerance = get_comparison_tolerance(parameters)
    cdef double min_gain = max(parameters.min_gain - tolerance, 0.0)
    cdef double gain_sum = 0, best_value = -1, value
    cdef int32_t feature, best_feature = -1, averaged_count = 0
    if parameters.is_c45:
        for feature in range(feature_count):
            if (
                scores[feature].gain >= 0
                and columns[feature].category_count < parameters.high_cardinality_threshold
            ):
                gain_sum += scores[feature].gain
                averaged_count += 1
        if averaged_count == 0:
            return -1
        min_gain, best_value = max(gain_sum / averaged_count - AVERAGE_GAIN_TOLERANCE, 0.0), 0
    for feature in range(feature_count):
        value = scores[feature].gain
        if parameters.is_c45:
            value = compute_gain_ratio(scores + feature, tolerance / weight)
        if scores[feature].gain >= min_gain and value - best_value > tolerance:
            best_feature, best_value = feature, value
    return best_feature
