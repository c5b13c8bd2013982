"""The entropy: the sum over the classes of w_k * log(W / w_k), where W is the total weight.

It is computed in nats and reported in bits. docs/mathematics.md derives the upper bounds.
"""

from libc.stdint cimport int64_t

from fasttree._core.common.deterministic_math cimport compute_log_ratio, compute_xlogx, nats_to_bits
from fasttree._core.common.radix_sort cimport SortEntry
from fasttree._core.common.simd cimport (
    FloatVector,
    IntVector,
    approximate_log_ratio,
    broadcast_float,
    convert_to_floats,
    max_floats,
)
from fasttree._core.common.tolerances cimport BOUND_ABSOLUTE_ALLOWANCE, BOUND_RELATIVE_ALLOWANCE
from fasttree._core.criteria.criterion_types cimport (
    ENTROPY_BOUNDS,
    RUNNING_SUM_ERROR,
    XLOGX_CACHE_SIZE,
    ChildStatistics,
    ClassTermError,
    CriterionTraits,
    NodeStatistics,
    SortedScanState,
    make_criterion_traits,
)
from fasttree._core.statistics.target_sums cimport (
    CLASSIFICATION_TARGETS,
    FixedPointScale,
    TargetView,
    get_fixed_weight,
)


cdef extern from *:
    # The error of approximate_log_ratio in compute_entropy_class_term, per unit of the class's
    # weight and per unit of the node's impurity.
    const double ENTROPY_TERM_ERROR "0x1p-20"
    # The change in the gain if the quantization changes one weight of at most 2^30 by 1.
    const double ENTROPY_QUANTIZATION_ERROR "64.0"
    # The error of the logarithms in a float32 running entropy, and the error that each update adds
    # to it, both per unit of the node's weight.
    const double RUNNING_ENTROPY_LOG_ERROR "0x1p-18"
    const double RUNNING_ENTROPY_UPDATE_ERROR "0x1p-23"


cdef inline CriterionTraits get_entropy_traits() noexcept nogil:
    cdef CriterionTraits traits = make_criterion_traits(
        "entropy", CLASSIFICATION_TARGETS, compute_entropy_impurity, compute_entropy_gain
    )
    traits.alias = "log_loss"
    traits.exists_in_sklearn = traits.orders_categories_by_mean = True
    traits.unit_factor = nats_to_bits(1)
    traits.compute_divergence = compute_kl_divergence
    traits.bound_family = ENTROPY_BOUNDS
    traits.class_term_error = ClassTermError(
        ENTROPY_TERM_ERROR, ENTROPY_QUANTIZATION_ERROR, ENTROPY_TERM_ERROR
    )
    traits.compute_scan_term = compute_node_weight_xlogx
    traits.compute_scan_bounds = compute_entropy_scan_bounds
    return traits


cdef inline double compute_class_entropy(int64_t class_weight, int64_t weight) noexcept nogil:
    """Return one class's term. No term is negative, so a nearly pure node loses no precision."""
    if class_weight == 0:
        return 0
    return class_weight * compute_log_ratio(weight, class_weight, weight - class_weight)


cdef inline double compute_entropy_impurity(
    const int64_t* sums, Py_ssize_t sum_count, int64_t weight, const FixedPointScale* scale
) noexcept nogil:
    cdef double impurity = 0
    cdef Py_ssize_t label
    for label in range(sum_count):
        if sums[label]:
            impurity += compute_class_entropy(sums[label], weight)
    return impurity


cdef inline double compute_entropy_gain(
    const NodeStatistics* node, const ChildStatistics* left, int64_t left_weight
) noexcept nogil:
    cdef int64_t right_weight = node.weight - left_weight
    cdef double child_impurity = 0
    cdef Py_ssize_t i, label
    for i in range(node.present_sum_count):
        label = node.present_sum_indices[i]
        child_impurity += (
            compute_class_entropy(left.sums[label], left_weight)
            + compute_class_entropy(node.sums[label] - left.sums[label], right_weight)
        )
    return max(node.impurity - child_impurity, 0.0)


cdef inline double compute_entropy_bits(
    const double* class_weights, Py_ssize_t class_count, double total_weight
) noexcept nogil:
    """Return the entropy in bits per unit of weight, from floating-point class weights."""
    cdef double entropy = 0
    cdef Py_ssize_t label
    for label in range(class_count):
        entropy -= nats_to_bits(compute_xlogx(min(class_weights[label] / total_weight, 1.0)))
    return entropy


cdef inline double compute_kl_divergence(
    const double* child, const double* parent, Py_ssize_t value_count
) noexcept nogil:
    """Return the Kullback-Leibler divergence of two class distributions, in bits."""
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(value_count):
        if child[i] > 0:
            total += nats_to_bits(
                child[i] * compute_log_ratio(child[i], parent[i], child[i] - parent[i])
            )
    return max(total, 0.0)


cdef inline FloatVector compute_child_class_term(
    FloatVector child_class_weight, FloatVector child_weight, FloatVector class_weight,
    FloatVector node_weight,
) noexcept nogil:
    """Return a child's class weight times the log of its ratio to the expected class weight."""
    cdef FloatVector one = broadcast_float(1)
    return child_class_weight * approximate_log_ratio(
        max_floats(child_class_weight * node_weight, one),
        max_floats(child_weight * class_weight, one),
    )


cdef inline FloatVector compute_entropy_class_term(
    FloatVector left_class_weight, FloatVector right_class_weight, FloatVector left_weight,
    FloatVector right_weight, FloatVector class_weight, FloatVector node_weight,
) noexcept nogil:
    """Return one class's term of the gain."""
    return (
        compute_child_class_term(left_class_weight, left_weight, class_weight, node_weight)
        + compute_child_class_term(right_class_weight, right_weight, class_weight, node_weight)
    )


cdef inline FloatVector approximate_xlogx(IntVector weight, FloatVector node_weight) noexcept nogil:
    """Return weight * log(weight / node_weight). The division keeps the running sums small."""
    cdef FloatVector value = convert_to_floats(weight)
    return value * approximate_log_ratio(max_floats(value, broadcast_float(1)), node_weight)


cdef inline FloatVector compute_class_xlogx_change(
    IntVector preceding_weight, IntVector row_weight, IntVector following_weight,
    FloatVector node_weight,
) noexcept nogil:
    """Return the change in both children's approximate_xlogx terms when a row moves to the left.

    `preceding_weight` and `following_weight` are those of the row's class before and after it.
    """
    return (
        approximate_xlogx(preceding_weight + row_weight, node_weight)
        - approximate_xlogx(preceding_weight, node_weight)
    ) + (
        approximate_xlogx(following_weight, node_weight)
        - approximate_xlogx(following_weight + row_weight, node_weight)
    )


cdef inline double compute_running_entropy_allowance(
    double node_weight, Py_ssize_t row_count, bint is_quantized, double inverse_impurity
) noexcept nogil:
    """Return the error of a sum of compute_class_xlogx_change, as a fraction of the impurity."""
    return RUNNING_ENTROPY_LOG_ERROR + inverse_impurity * (
        node_weight * (row_count * RUNNING_ENTROPY_UPDATE_ERROR + RUNNING_ENTROPY_LOG_ERROR)
        + is_quantized * 2 * ENTROPY_QUANTIZATION_ERROR * row_count
    )


cdef inline double get_cached_xlogx(double* cache, int64_t weight) noexcept nogil:
    if weight >= XLOGX_CACHE_SIZE:
        return compute_xlogx(weight)
    if cache[weight] == 0 and weight > 1:
        cache[weight] = compute_xlogx(weight)
    return cache[weight]


cdef inline double compute_node_weight_xlogx(const NodeStatistics* node) noexcept nogil:
    return compute_xlogx(node.weight)


cdef inline float compute_entropy_scan_bounds(
    SortedScanState* scan, const SortEntry* entries, Py_ssize_t entry_count, int step,
    float* upper_bounds,
) noexcept nogil:
    """Implement ScanBoundsFunction by updating only the x log x terms of each row's class."""
    cdef TargetView targets = scan.node.targets[0]
    cdef FixedPointScale scale = scan.node.scale[0]
    cdef const int64_t* node_sums = scan.node.sums
    cdef int64_t* child_sums = scan.child.sums
    cdef double* cache = scan.xlogx_cache
    cdef int64_t node_weight = scan.node.weight, child_weight = 0, weight
    cdef double factor = (1 + BOUND_RELATIVE_ALLOWANCE) / scan.node.impurity, class_total = 0, term
    cdef double node_term = scan.node_term * (1 + (entry_count + 8) * RUNNING_SUM_ERROR)
    cdef Py_ssize_t output, label
    cdef float max_bound = 0
    for _ in range(entry_count):
        weight = get_fixed_weight(&targets, &scale, entries.row)
        child_weight += weight
        for output in range(targets.output_count):
            label = targets.labels[entries.row * targets.output_count + output]
            if child_sums[label]:
                class_total -= scan.class_terms[label]
            else:
                class_total -= get_cached_xlogx(cache, node_sums[label])
            child_sums[label] += weight
            term = (
                get_cached_xlogx(cache, child_sums[label])
                + get_cached_xlogx(cache, node_sums[label] - child_sums[label])
            )
            class_total, scan.class_terms[label] = class_total + term, term
        upper_bounds[0] = 0
        if entries[0].sort_key != entries[step].sort_key:
            term = (
                node_term - get_cached_xlogx(cache, child_weight)
                - get_cached_xlogx(cache, node_weight - child_weight)
            )
            upper_bounds[0] = (
                (class_total + targets.output_count * term) * factor + BOUND_ABSOLUTE_ALLOWANCE
            )
            max_bound = max(max_bound, upper_bounds[0])
        entries, upper_bounds = entries + step, upper_bounds + step
    return max_bound
