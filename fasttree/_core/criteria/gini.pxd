"""The Gini impurity: the sum over the classes of w_k * (W - w_k) / W, where W is the total weight.

It equals the squared error of the class indicators. docs/mathematics.md derives the upper bounds.
"""

from libc.stdint cimport int64_t

from fasttree._core.common.radix_sort cimport SortEntry
from fasttree._core.common.simd cimport (
    FloatVector,
    IntVector,
    broadcast_float,
    convert_to_floats,
    max_floats,
)
from fasttree._core.common.tolerances cimport BOUND_ABSOLUTE_ALLOWANCE, BOUND_RELATIVE_ALLOWANCE
from fasttree._core.criteria.criterion_types cimport (
    GINI_BOUNDS,
    RUNNING_SUM_ERROR,
    ChildStatistics,
    ClassTermError,
    CriterionTraits,
    NodeStatistics,
    SortedScanState,
    make_criterion_traits,
)
from fasttree._core.criteria.squared_error cimport compute_squared_distance
from fasttree._core.statistics.target_sums cimport (
    CLASSIFICATION_TARGETS,
    FixedPointScale,
    TargetView,
    get_fixed_weight,
)


cdef extern from *:
    # The cancellation error of compute_gini_class_term, per unit of the class's weight.
    const double GINI_TERM_ERROR "0x1p-29"
    # The change in the gain if the quantization changes one weight by 1.
    const double GINI_QUANTIZATION_ERROR "8.0"
    # The relative error of compute_negative_child_gini, and of each update of a float32 pair sum.
    const double CHILD_GINI_ERROR "0x1p-21"
    const double PAIR_SUM_UPDATE_ERROR "0x1p-23"
    const double MAX_EXACT_PAIR_SUM "0x1p24"  # float32 adds integers up to this value exactly


cdef inline CriterionTraits get_gini_traits() noexcept nogil:
    cdef CriterionTraits traits = make_criterion_traits(
        "gini", CLASSIFICATION_TARGETS, compute_gini_impurity, compute_gini_gain
    )
    traits.exists_in_sklearn = traits.orders_categories_by_mean = traits.is_quadratic = True
    traits.compute_divergence = compute_squared_distance
    traits.bound_family = GINI_BOUNDS
    traits.class_term_error = ClassTermError(
        GINI_TERM_ERROR, GINI_QUANTIZATION_ERROR, BOUND_ABSOLUTE_ALLOWANCE
    )
    traits.compute_scan_term = sum_squared_class_probabilities
    traits.compute_scan_bounds = compute_gini_scan_bounds
    return traits


cdef inline double compute_class_gini(int64_t class_weight, int64_t weight) noexcept nogil:
    """Return one class's term. No term is negative, so a nearly pure node loses no precision."""
    return <double>class_weight * (weight - class_weight) / weight


cdef inline double compute_gini_impurity(
    const int64_t* sums, Py_ssize_t sum_count, int64_t weight, const FixedPointScale* scale
) noexcept nogil:
    cdef double impurity = 0
    cdef Py_ssize_t label
    for label in range(sum_count):
        if sums[label]:
            impurity += compute_class_gini(sums[label], weight)
    return impurity


cdef inline double compute_gini_gain(
    const NodeStatistics* node, const ChildStatistics* left, int64_t left_weight
) noexcept nogil:
    cdef int64_t right_weight = node.weight - left_weight, left_class_weight, right_class_weight
    cdef double left_pairs = 0, right_pairs = 0
    cdef Py_ssize_t i
    # These are the sums of compute_class_gini, with one division for each child.
    for i in range(node.present_sum_count):
        left_class_weight = left.sums[node.present_sum_indices[i]]
        right_class_weight = node.sums[node.present_sum_indices[i]] - left_class_weight
        left_pairs += <double>left_class_weight * (left_weight - left_class_weight)
        right_pairs += <double>right_class_weight * (right_weight - right_class_weight)
    return max(node.impurity - (left_pairs / left_weight + right_pairs / right_weight), 0.0)


cdef inline FloatVector compute_gini_class_term(
    FloatVector left_class_weight, FloatVector right_class_weight, FloatVector left_weight,
    FloatVector right_weight,
) noexcept nogil:
    """Return one class's term of the gain, times the node's weight."""
    cdef FloatVector residual = left_class_weight * right_weight - right_class_weight * left_weight
    return residual * residual / max_floats(left_weight * right_weight, broadcast_float(1))


cdef inline FloatVector compute_negative_child_gini(
    FloatVector left_pair_sum, FloatVector right_pair_sum, IntVector left_weight,
    IntVector right_weight,
) noexcept nogil:
    """Return minus half of the children's total impurity.

    A pair sum adds up the weight products of all pairs of rows that have different classes. A
    child's impurity is twice its pair sum, divided by its weight.
    """
    cdef FloatVector left = convert_to_floats(left_weight), right = convert_to_floats(right_weight)
    return -(
        left_pair_sum * right + max_floats(right_pair_sum, broadcast_float(0)) * left
    ) / (left * right)


cdef inline double compute_pair_sum_error(double pair_sum, Py_ssize_t row_count) noexcept nogil:
    """Return the relative error of the children's impurity after `row_count` float32 updates."""
    if pair_sum > MAX_EXACT_PAIR_SUM:
        return CHILD_GINI_ERROR + row_count * PAIR_SUM_UPDATE_ERROR
    return CHILD_GINI_ERROR


cdef inline double sum_squared_class_probabilities(const NodeStatistics* node) noexcept nogil:
    cdef double total = 0, probability
    cdef Py_ssize_t i
    for i in range(node.present_sum_count):
        probability = <double>node.sums[node.present_sum_indices[i]] / node.weight
        total += probability * probability
    return total


cdef inline float scan_gini_outputs(
    SortedScanState* scan, const SortEntry* entries, Py_ssize_t entry_count, int step,
    float* upper_bounds, Py_ssize_t output_count,
) noexcept nogil:
    """Implement compute_gini_scan_bounds with two running sums over the classes.

    They are the squared class weights of the child, and their products with those of the node.
    """
    cdef TargetView targets = scan.node.targets[0]
    cdef FixedPointScale scale = scan.node.scale[0]
    cdef const int64_t* node_sums = scan.node.sums
    cdef int64_t* child_sums = scan.child.sums
    cdef int64_t node_weight = scan.node.weight, child_weight = 0, weight
    cdef double factor = node_weight * (1 + BOUND_RELATIVE_ALLOWANCE) / scan.node.impurity
    cdef double product_factor = 2.0 / node_weight, squares = 0, products = 0
    cdef double node_squares = scan.node_term + (entry_count + 8) * output_count * RUNNING_SUM_ERROR
    cdef Py_ssize_t output, label
    cdef float max_bound = 0
    for _ in range(entry_count):
        weight = get_fixed_weight(&targets, &scale, entries.row)
        child_weight += weight
        for output in range(output_count):
            label = targets.labels[entries.row * output_count + output]
            squares += <double>weight * (2 * child_sums[label] + weight)
            products += <double>weight * node_sums[label]
            child_sums[label] += weight
        upper_bounds[0] = 0
        if entries[0].sort_key != entries[step].sort_key:
            upper_bounds[0] = BOUND_ABSOLUTE_ALLOWANCE + (
                squares + child_weight * (child_weight * node_squares - product_factor * products)
            ) * factor / (<double>child_weight * (node_weight - child_weight))
            max_bound = max(max_bound, upper_bounds[0])
        entries, upper_bounds = entries + step, upper_bounds + step
    return max_bound


cdef inline float compute_gini_scan_bounds(
    SortedScanState* scan, const SortEntry* entries, Py_ssize_t entry_count, int step,
    float* upper_bounds,
) noexcept nogil:
    cdef Py_ssize_t output_count = scan.node.targets.output_count
    if output_count == 1:  # a constant argument compiles this case without the inner loop
        return scan_gini_outputs(scan, entries, entry_count, step, upper_bounds, 1)
    return scan_gini_outputs(scan, entries, entry_count, step, upper_bounds, output_count)
