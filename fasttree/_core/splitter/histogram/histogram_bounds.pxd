"""Gain upper bounds from a histogram, for the split after each bin and for any split inside it.

The bounds are computed from prefix sums over the bins, with the formulas in the criterion's file.
docs/mathematics.md derives them. Every rounding error is covered by an allowance that raises the
bound. In classification, weights are *quantized*: shifted right until the node's weight fits in a
32-bit SIMD lane.
"""

from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from fasttree._core.common.enums cimport MAX_BIN_COUNT
from fasttree._core.common.simd cimport (
    LANES,
    FloatVector,
    IntVector,
    broadcast_float,
    broadcast_int,
    compare_less,
    convert_to_floats,
    load_floats,
    load_ints,
    mask_floats,
    max_floats,
    reduce_max,
    round_up_to_lanes,
    store_floats,
    store_ints,
)
from fasttree._core.common.tolerances cimport (
    BOUND_ABSOLUTE_ALLOWANCE,
    BOUND_RELATIVE_ALLOWANCE,
    FLOAT32_EPSILON,
)
from fasttree._core.criteria.criterion_types cimport (
    GINI_BOUNDS,
    POISSON_BOUNDS,
    RUNNING_SUM_ERROR,
    BoundFamily,
    ChildStatistics,
    ClassTermError,
)
from fasttree._core.criteria.entropy cimport compute_entropy_class_term
from fasttree._core.criteria.gini cimport compute_gini_class_term
from fasttree._core.criteria.poisson cimport bound_poisson_gain
from fasttree._core.criteria.squared_error cimport (
    bound_gain_by_bin_error,
    bound_residual_deviation,
    bound_squared_error_gain,
    get_squares_from_fixed,
)
from fasttree._core.splitter.histogram.monotonic_bounds cimport mask_non_monotonic_bins
from fasttree._core.splitter.split_search cimport SplitSearch, get_monotonic_constraint
from fasttree._core.statistics.histogram cimport FeatureHistogram, WeightedCount
from fasttree._core.statistics.target_sums cimport (
    SQUARED_SUM,
    TARGET_SUM,
    WEIGHT_SUM,
    Moments,
    fixed_to_weight,
    is_classification,
    is_weighted,
)


cdef extern from *:
    # The relative error of the float32 class terms. ClassTermError covers their absolute error.
    const double CLASS_TERM_RELATIVE_ERROR "0x1p-12"

cdef enum:
    PADDED_BIN_COUNT = MAX_BIN_COUNT + 16  # one value per bin edge, and padding for vector accesses
    MAX_QUANTIZED_WEIGHT = 1 << 30

cdef struct BinUpperBounds:
    float at_edge[PADDED_BIN_COUNT]  # for the split after each bin
    float interior[PADDED_BIN_COUNT]  # for all splits inside each bin
    float max_at_edge
    float max_interior

# The row count and the quantized weight to the left of each bin.
cdef struct BinPrefixSums:
    int32_t row_counts[PADDED_BIN_COUNT]
    int32_t weights[PADDED_BIN_COUNT]
    int32_t total_weight
    int weight_shift

# A bound is (the sum of the terms of present_sum_indices[class_start:class_end]) * scale_factor
# + rounding_allowance.
cdef struct ClassBoundParameters:
    Py_ssize_t class_start
    Py_ssize_t class_end
    int32_t node_weight  # quantized
    float scale_factor
    float rounding_allowance

# The quantized weights of a node and of one class in it, in every lane.
cdef struct NodeClassWeights:
    IntVector class_weight
    IntVector node_weight


cdef inline int compute_weight_shift(int64_t weight) noexcept nogil:
    cdef int shift = 0
    while weight >> shift > MAX_QUANTIZED_WEIGHT:
        shift += 1
    return shift


cdef inline void compute_class_prefix_sums(
    const SplitSearch* search, const FeatureHistogram* histogram,
    const ChildStatistics* initial_left, int label, int32_t* class_weights, BinPrefixSums* prefix,
) noexcept nogil:
    """Fill `class_weights` for one class. With weights, also add its rows to prefix.row_counts."""
    cdef Py_ssize_t plane_start = label * histogram.class_stride, bin_count = histogram.bin_count, i
    cdef const uint32_t* count_bins = <const uint32_t*>histogram.bins + plane_start
    cdef const WeightedCount* weighted_bins = <const WeightedCount*>histogram.bins + plane_start
    cdef const uint64_t* bootstrap_bins = <const uint64_t*>histogram.bins + plane_start
    cdef uint64_t packed_sums[MAX_BIN_COUNT]
    cdef uint64_t packed_sum = 0
    cdef int64_t weight = initial_left.sums[label]
    cdef int32_t row_count = 0
    cdef int shift = prefix.weight_shift
    class_weights[0] = weight >> shift
    if search.targets.bootstrap_counts != NULL:
        for i in range(bin_count):
            packed_sum += bootstrap_bins[i]
            packed_sums[i] = packed_sum
        for i in range(bin_count):
            class_weights[i + 1] = weight + (packed_sums[i] >> 32)
            prefix.row_counts[i + 1] += <uint32_t>packed_sums[i]
    elif search.targets.weights == NULL:
        for i in range(bin_count):
            weight += count_bins[i]
            class_weights[i + 1] = weight
    else:
        for i in range(bin_count):
            weight += weighted_bins[i].weight_sum
            row_count += weighted_bins[i].row_count
            class_weights[i + 1] = weight >> shift
            prefix.row_counts[i + 1] += row_count


cdef inline FloatVector compute_class_gain_term(
    BoundFamily family, const NodeClassWeights* node, IntVector left_class_weight,
    IntVector left_weight,
) noexcept nogil:
    """Return one class's term of the gain, before ClassBoundParameters.scale_factor is applied."""
    cdef FloatVector left_class = convert_to_floats(left_class_weight)
    cdef FloatVector right_class = convert_to_floats(node.class_weight - left_class_weight)
    cdef FloatVector left = convert_to_floats(left_weight)
    cdef FloatVector right = convert_to_floats(node.node_weight - left_weight)
    if family == GINI_BOUNDS:
        return compute_gini_class_term(left_class, right_class, left, right)
    return compute_entropy_class_term(
        left_class, right_class, left, right, convert_to_floats(node.class_weight),
        convert_to_floats(node.node_weight),
    )


cdef inline void add_class_bounds(
    BoundFamily family, const NodeClassWeights* node, const int32_t* class_weights,
    const int32_t* weights, Py_ssize_t bin_count, bint has_multivalued_bins, float* at_bin_start,
    float* interior,
) noexcept nogil:
    """Add one class's term at the start of each bin, and its maximum inside each bin.

    The term is convex in (left class weight, left weight). Inside a bin, that point stays within a
    parallelogram, so the maximum is at one of its four corners.
    """
    cdef float terms[PADDED_BIN_COUNT]
    cdef FloatVector term
    cdef IntVector left_class, left, bin_class
    cdef Py_ssize_t i
    for i from 0 <= i < bin_count + 1 by LANES:
        term = compute_class_gain_term(
            family, node, load_ints(class_weights + i), load_ints(weights + i)
        )
        store_floats(terms + i, term)
        store_floats(at_bin_start + i, load_floats(at_bin_start + i) + term)
    if not has_multivalued_bins:
        return
    for i from 0 <= i < bin_count by LANES:
        left_class, left = load_ints(class_weights + i), load_ints(weights + i)
        bin_class = load_ints(class_weights + i + 1) - left_class
        term = max_floats(
            compute_class_gain_term(family, node, left_class + bin_class, left + bin_class),
            compute_class_gain_term(
                family, node, left_class, load_ints(weights + i + 1) - bin_class
            ),
        )
        term = max_floats(term, max_floats(load_floats(terms + i), load_floats(terms + i + 1)))
        store_floats(interior + i, load_floats(interior + i) + max_floats(term, broadcast_float(0)))


cdef inline ClassBoundParameters make_class_bound_parameters(
    const SplitSearch* search, int weight_shift
) noexcept nogil:
    cdef const int64_t* node_sums = search.node.sums
    cdef const int* labels = search.present_sum_indices
    cdef Py_ssize_t class_count = search.present_sum_count, k
    cdef ClassBoundParameters parameters = ClassBoundParameters(0, class_count, 0, 0, 0)
    cdef ClassTermError error = search.traits.class_term_error
    cdef double unit = (<int64_t>1 << weight_shift) / search.node.impurity, allowance = 0
    cdef double factor = unit * (1 + CLASS_TERM_RELATIVE_ERROR + class_count * 2 * FLOAT32_EPSILON)
    cdef bint has_gini_terms = search.traits.bound_family == GINI_BOUNDS
    if has_gini_terms and class_count == 2:
        # The two terms are equal, and the rarer class's has the smaller rounding error.
        parameters.class_start = node_sums[labels[1]] < node_sums[labels[0]]
        parameters.class_end = parameters.class_start + 1
        factor *= 2
    for k in range(class_count):
        parameters.node_weight += node_sums[labels[k]] >> weight_shift
        if parameters.class_start <= k < parameters.class_end:
            allowance += (node_sums[labels[k]] >> weight_shift) * error.per_unit_weight
    if search.targets.weights != NULL:
        allowance += class_count * error.per_quantized_class
    parameters.scale_factor = factor / parameters.node_weight if has_gini_terms else factor
    parameters.rounding_allowance = allowance * unit + error.per_unit_impurity
    return parameters


cdef inline void store_upper_bounds(
    float* upper_bounds, const float* term_sums, Py_ssize_t count,
    const ClassBoundParameters* parameters,
) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < count by LANES:
        store_floats(
            upper_bounds + i,
            load_floats(term_sums + i) * broadcast_float(parameters.scale_factor)
            + broadcast_float(parameters.rounding_allowance),
        )


cdef inline void compute_class_bin_bounds(
    const SplitSearch* search, const FeatureHistogram* histogram,
    const ChildStatistics* initial_left, bint has_multivalued_bins, int32_t* class_weights,
    BinPrefixSums* prefix, BinUpperBounds* bounds,
) noexcept nogil:
    cdef Py_ssize_t bin_count = histogram.bin_count, i, k
    cdef Py_ssize_t padded_count = round_up_to_lanes(bin_count + 1)
    cdef ClassBoundParameters parameters = make_class_bound_parameters(search, prefix.weight_shift)
    cdef bint has_weights = is_weighted(search.targets)
    cdef float at_bin_start[PADDED_BIN_COUNT]
    cdef IntVector weight
    cdef NodeClassWeights node

    prefix.total_weight = parameters.node_weight
    if has_weights:
        for i in range(padded_count + LANES):
            prefix.row_counts[i] = initial_left.row_count
    for k in range(search.present_sum_count):
        compute_class_prefix_sums(
            search, histogram, initial_left, search.present_sum_indices[k],
            class_weights + k * PADDED_BIN_COUNT, prefix,
        )
    for i from 0 <= i < padded_count + LANES by LANES:
        weight = broadcast_int(0)
        for k in range(search.present_sum_count):
            weight += load_ints(class_weights + k * PADDED_BIN_COUNT + i)
        store_ints(prefix.weights + i, weight)
        if not has_weights:
            store_ints(prefix.row_counts + i, weight)

    memset(at_bin_start, 0, (padded_count + LANES) * sizeof(float))
    memset(bounds.interior, 0, padded_count * sizeof(float))
    node.node_weight = broadcast_int(parameters.node_weight)
    for k in range(parameters.class_start, parameters.class_end):
        node.class_weight = broadcast_int(
            search.node.sums[search.present_sum_indices[k]] >> prefix.weight_shift
        )
        add_class_bounds(
            search.traits.bound_family, &node, class_weights + k * PADDED_BIN_COUNT, prefix.weights,
            bin_count, has_multivalued_bins, at_bin_start, bounds.interior,
        )
    store_upper_bounds(bounds.at_edge, at_bin_start + 1, bin_count, &parameters)
    store_upper_bounds(bounds.interior, bounds.interior, bin_count, &parameters)


cdef inline void compute_regression_bin_bounds(
    const SplitSearch* search, const FeatureHistogram* histogram,
    const ChildStatistics* initial_left, bint has_multivalued_bins, BinPrefixSums* prefix,
    BinUpperBounds* bounds,
) noexcept nogil:
    cdef const Moments* bins = <const Moments*>histogram.bins
    cdef const int64_t* node_sums = search.node.sums
    # The children's weights and the left residual sum, for the split before each bin.
    cdef double left[PADDED_BIN_COUNT]
    cdef double right[PADDED_BIN_COUNT]
    cdef double residuals[PADDED_BIN_COUNT]
    cdef double bin_weights[PADDED_BIN_COUNT]
    cdef double scaled_bin_errors[PADDED_BIN_COUNT]  # a bin's weight times its squared error
    cdef double node_weight = node_sums[WEIGHT_SUM]
    cdef double mean_offset = node_sums[TARGET_SUM] / node_weight
    cdef double squares_from_fixed = get_squares_from_fixed(&search.node.scale)
    cdef double residual_error = RUNNING_SUM_ERROR * sqrt(
        node_weight * node_sums[SQUARED_SUM] * squares_from_fixed
    )
    cdef bint has_poisson_bounds = search.traits.bound_family == POISSON_BOUNDS
    # The squared-error gain divided by the mean is also an upper bound on the Poisson gain.
    cdef double mean = search.outputs.mean if has_poisson_bounds else 1
    cdef double factor = (1 + BOUND_RELATIVE_ALLOWANCE) / (search.node.impurity * mean)
    cdef double start, end, bin_sum, deviation, bound
    cdef int64_t row_count = initial_left.row_count, weight = initial_left.sums[WEIGHT_SUM]
    cdef int64_t target_sum = initial_left.sums[TARGET_SUM]
    cdef Py_ssize_t i, bin_count = histogram.bin_count
    cdef int shift = prefix.weight_shift

    prefix.total_weight = node_sums[WEIGHT_SUM] >> shift
    for i in range(bin_count + 1):
        prefix.row_counts[i], prefix.weights[i] = row_count, weight >> shift
        left[i], right[i] = weight, node_sums[WEIGHT_SUM] - weight
        residuals[i] = target_sum - mean_offset * left[i]
        if i < bin_count:
            row_count += bins[i].row_count
            weight += bins[i].weight_sum
            target_sum += bins[i].target_sum
            bin_weights[i], bin_sum = bins[i].weight_sum, bins[i].target_sum
            # Adding row_count covers the rounding of each row's square.
            scaled_bin_errors[i] = (
                bin_weights[i] * (bins[i].squared_sum + bins[i].row_count) * squares_from_fixed
                - bin_sum * bin_sum
            )
    for i in range(bin_count):
        bound = bound_squared_error_gain(
            fabs(residuals[i + 1]) + residual_error, node_weight, left[i + 1] * right[i + 1]
        )
        bounds.at_edge[i] = bound * factor + BOUND_ABSOLUTE_ALLOWANCE
    if has_multivalued_bins:
        for i in range(bin_count):
            start = fabs(residuals[i]) + residual_error
            end = fabs(residuals[i + 1]) + residual_error
            # The product of the children's weights is concave, so its minimum is at a bin edge.
            bound = bound_squared_error_gain(
                max(start, end) + bound_residual_deviation(scaled_bin_errors[i]), node_weight,
                min(left[i] * right[i], left[i + 1] * right[i + 1]),
            )
            bound = min(bound, bound_gain_by_bin_error(
                start, end, fabs(residuals[i + 1] - residuals[i]) + 2 * residual_error,
                scaled_bin_errors[i], left[i], bin_weights[i], right[i + 1],
            ))
            bounds.interior[i] = bound * factor + BOUND_ABSOLUTE_ALLOWANCE
    if not has_poisson_bounds:
        return

    # These bounds are about half as high as the ones above.
    factor *= mean
    for i in range(bin_count):
        bounds.at_edge[i] = factor * bound_poisson_gain(
            residuals[i + 1] - residual_error, residuals[i + 1] + residual_error,
            mean * left[i + 1], mean * right[i + 1],
        ) + BOUND_ABSOLUTE_ALLOWANCE
    if has_multivalued_bins:
        for i in range(bin_count):
            deviation = bound_residual_deviation(scaled_bin_errors[i]) + residual_error
            bound = factor * bound_poisson_gain(
                min(residuals[i], residuals[i + 1]) - deviation,
                max(residuals[i], residuals[i + 1]) + deviation,
                mean * left[i], mean * right[i + 1],
            ) + BOUND_ABSOLUTE_ALLOWANCE
            bounds.interior[i] = min(bound, bounds.interior[i])


cdef inline IntVector make_lane_indices() noexcept nogil:
    cdef IntVector indices
    cdef int lane
    for lane in range(LANES):
        (<int32_t*>&indices)[lane] = lane
    return indices


cdef inline int32_t get_child_weight_cutoff(
    const SplitSearch* search, int weight_shift
) noexcept nogil:
    """Return a quantized weight that is below that of every child that has min_leaf_weight."""
    if search.parameters.min_leaf_weight == 0:
        return -1
    cdef double unit = fixed_to_weight(&search.node.scale, <int64_t>1 << weight_shift)
    return <int32_t>(search.parameters.min_leaf_weight / unit) - search.present_sum_count - 2


cdef inline void mask_inadmissible_bins(
    const SplitSearch* search, const FeatureHistogram* histogram, const BinPrefixSums* prefix,
    BinUpperBounds* bounds,
) noexcept nogil:
    """Zero the bounds where no split exists or meets the leaf minimums, and set the maximums."""
    cdef IntVector row_cutoff = broadcast_int(search.parameters.min_samples_leaf - 1)
    cdef IntVector weight_cutoff = broadcast_int(
        get_child_weight_cutoff(search, prefix.weight_shift)
    )
    cdef IntVector row_count = broadcast_int(search.node.row_count), one = broadcast_int(1)
    cdef IntVector node_weight = broadcast_int(prefix.total_weight), start, end, is_admissible
    cdef FloatVector max_at_edge = broadcast_float(0), max_interior = broadcast_float(0), masked
    cdef Py_ssize_t i
    for i from 0 <= i < histogram.bin_count by LANES:
        start, end = load_ints(prefix.row_counts + i), load_ints(prefix.row_counts + i + 1)
        is_admissible = (
            compare_less(make_lane_indices() + broadcast_int(i), broadcast_int(histogram.bin_count))
            & compare_less(start, end) & compare_less(row_cutoff, end)
            & compare_less(weight_cutoff, load_ints(prefix.weights + i + 1))
            & compare_less(weight_cutoff, node_weight - load_ints(prefix.weights + i))
        )
        masked = mask_floats(
            is_admissible & compare_less(row_cutoff, row_count - end),
            load_floats(bounds.at_edge + i),
        )
        store_floats(bounds.at_edge + i, masked)
        max_at_edge = max_floats(max_at_edge, masked)
        is_admissible &= (
            load_ints(histogram.is_multivalued + i)
            & compare_less(start + one, end) & compare_less(row_cutoff + one, row_count - start)
        )
        masked = mask_floats(is_admissible, load_floats(bounds.interior + i))
        store_floats(bounds.interior + i, masked)
        max_interior = max_floats(max_interior, masked)
    bounds.max_at_edge, bounds.max_interior = reduce_max(max_at_edge), reduce_max(max_interior)


cdef inline void compute_bin_bounds(
    const SplitSearch* search, const FeatureHistogram* histogram,
    const ChildStatistics* initial_left, int32_t* scratch, BinUpperBounds* bounds,
) noexcept nogil:
    """Fill `bounds`. `initial_left` holds the rows that are to the left of the first bin.

    `scratch` must have PADDED_BIN_COUNT elements for each class.
    """
    cdef BinPrefixSums prefix
    cdef int32_t multivalued_mask = 0
    cdef Py_ssize_t i
    for i in range(histogram.bin_count):
        multivalued_mask |= histogram.is_multivalued[i]
    prefix.weight_shift = compute_weight_shift(search.node.weight)
    if is_classification(search.targets):
        compute_class_bin_bounds(
            search, histogram, initial_left, multivalued_mask != 0, scratch, &prefix, bounds
        )
    else:
        compute_regression_bin_bounds(
            search, histogram, initial_left, multivalued_mask != 0, &prefix, bounds
        )
    if get_monotonic_constraint(search, search.scan_order.candidate_index):
        mask_non_monotonic_bins(search, histogram, initial_left, bounds.at_edge, bounds.interior)
    mask_inadmissible_bins(search, histogram, &prefix, bounds)
