"""Gain upper bounds for every split of a presorted node, with one sorted list in each SIMD lane.

Each list is scanned once in float32, with an O(1) update per row. Every rounding error is covered
by an allowance that raises the bound. Sample weights are *quantized*: scaled and rounded so that
the node's weight fits in a 32-bit lane.
"""

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.simd cimport (
    LANES,
    FloatVector,
    IntVector,
    abs_floats,
    broadcast_float,
    broadcast_int,
    compare_less,
    convert_to_floats,
    load_ints,
    mask_floats,
    max_floats,
    round_up_to_lanes,
    store_floats,
    store_ints,
)
from fasttree._core.criteria.criterion_types cimport (
    ENTROPY_BOUNDS,
    GINI_BOUNDS,
    MAX_LANE_SUM,
    POISSON_BOUNDS,
    BoundFamily,
)
from fasttree._core.criteria.entropy cimport (
    approximate_xlogx,
    compute_class_xlogx_change,
    compute_running_entropy_allowance,
)
from fasttree._core.criteria.gini cimport (
    GINI_QUANTIZATION_ERROR,
    MAX_EXACT_PAIR_SUM,
    compute_negative_child_gini,
    compute_pair_sum_error,
)
from fasttree._core.criteria.poisson cimport compute_poisson_correction
from fasttree._core.splitter.presorted.presorted_block cimport (
    BLOCK_ROW_MASK,
    PresortedBlock,
    gather_by_row,
    get_block_rows,
    get_list_entries,
)
from fasttree._core.splitter.split_search cimport SplitSearch
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.target_sums cimport (
    TARGET_SUM,
    TargetView,
    fixed_to_weight,
    get_fixed_weight,
    is_classification,
    is_weighted,
)


cdef extern from *:
    # The relative error of the float32 operations that turn a residual sum into a bound.
    const double RESIDUAL_BOUND_ERROR "0x1p-18"
    # Added to a residual sum that is exact, so that a split with zero gain has a positive bound.
    const double EXACT_RESIDUAL_ALLOWANCE "0x1p-10"

# The specialization of the loop that computes the bounds. select_bound_kernel picks one per node.
cdef enum BoundKernel:
    # Regression and two-class Gini, whose gain is the square of one running residual sum.
    BINARY_GINI_KERNEL
    RESIDUAL_KERNEL
    BOOTSTRAP_BINARY_GINI_KERNEL
    WEIGHTED_RESIDUAL_KERNEL
    # The other cases, whose gain is updated from the weight of each row's class before that row.
    GINI_KERNEL
    ENTROPY_KERNEL
    WEIGHTED_GINI_KERNEL
    WEIGHTED_ENTROPY_KERNEL

cdef struct PresortedBounds:
    float* upper_bounds  # [group of LANES lists][split][lane]
    float* max_bounds  # [list]
    BoundKernel kernel
    Py_ssize_t row_count
    float* split_factors  # [split]: scales its bound; 0 if min_samples_leaf excludes the split
    float rounding_allowance  # added to the residual sum, or in the class kernels to the bound
    float poisson_mean  # the mean target in the unit of `residuals`; 0 except for POISSON_BOUNDS
    # These three are indexed by block row. All weights are quantized.
    int32_t* row_weights
    int32_t* residuals  # the row's weight times the difference of its target from the node's mean
    int32_t* class_totals  # the weight of the row's class in the node
    int32_t node_weight
    int32_t child_weight_cutoff  # below the weight of every child that has min_leaf_weight
    float min_weight_product  # a lower bound on the product of the children's weights
    float class_pair_sum  # the sum of the weight products of all pairs of different classes
    int32_t first_class_weight  # with two classes
    int32_t second_class_start  # with two classes, the first block row of the second
    int32_t* initial_class_weights  # [class]: the initial value of running_class_weights
    int32_t* running_class_weights  # [class][lane]
    int32_t* preceding_class_weights  # [entry][lane]: the running weight of the entry's class


cdef inline int init_presorted_bounds(
    PresortedBounds* bounds, Arena* arena, Py_ssize_t class_count, Py_ssize_t row_capacity,
    Py_ssize_t max_list_count,
) except -1 nogil:
    cdef size_t list_bytes = row_capacity * sizeof(int32_t)
    cdef size_t class_bytes = class_count * sizeof(int32_t)
    cdef size_t list_count = round_up_to_lanes(max_list_count)
    bounds.upper_bounds = <float*>allocate_zeroed(arena, list_count * list_bytes)
    bounds.max_bounds = <float*>allocate_zeroed(arena, list_count * sizeof(float))
    bounds.split_factors = <float*>allocate_zeroed(arena, list_bytes)
    bounds.row_weights = <int32_t*>allocate_zeroed(arena, list_bytes)
    bounds.residuals = <int32_t*>allocate_zeroed(arena, list_bytes)
    bounds.class_totals = <int32_t*>allocate_zeroed(arena, list_bytes)
    bounds.initial_class_weights = <int32_t*>allocate_zeroed(arena, class_bytes)
    bounds.running_class_weights = <int32_t*>allocate_zeroed(arena, LANES * class_bytes)
    bounds.preceding_class_weights = <int32_t*>allocate_zeroed(arena, LANES * list_bytes)
    return 0


cdef inline bint is_class_kernel(BoundKernel kernel) noexcept nogil:
    return kernel in (GINI_KERNEL, ENTROPY_KERNEL, WEIGHTED_GINI_KERNEL, WEIGHTED_ENTROPY_KERNEL)


cdef inline bint is_weighted_class_kernel(BoundKernel kernel) noexcept nogil:
    return kernel in (WEIGHTED_GINI_KERNEL, WEIGHTED_ENTROPY_KERNEL)


cdef inline FloatVector store_split_bound(
    const int32_t* entries, float* upper_bounds, FloatVector bound, FloatVector max_bound
) noexcept nogil:
    """Store `bound`, or 0 where the next entry has the same rank. Return the new maximum."""
    cdef IntVector has_higher_rank = compare_less(
        load_ints(entries) | broadcast_int(BLOCK_ROW_MASK), load_ints(entries + LANES)
    )
    bound = mask_floats(has_higher_rank, bound)
    store_floats(upper_bounds, bound)
    return max_floats(max_bound, bound)


cdef inline IntVector compute_binary_residual(
    const PresortedBounds* bounds, const int32_t* entries
) noexcept nogil:
    """Return (first-class indicator - first-class probability) * node_weight for each entry."""
    cdef IntVector is_first_class = compare_less(
        load_ints(entries) & broadcast_int(BLOCK_ROW_MASK), broadcast_int(bounds.second_class_start)
    )
    return (
        (broadcast_int(bounds.node_weight) & is_first_class)
        - broadcast_int(bounds.first_class_weight)
    )


cdef inline IntVector has_min_child_weights(
    const PresortedBounds* bounds, IntVector left_weight, IntVector right_weight
) noexcept nogil:
    cdef IntVector cutoff = broadcast_int(bounds.child_weight_cutoff)
    return compare_less(cutoff, left_weight) & compare_less(cutoff, right_weight)


cdef inline FloatVector compute_residual_list_bounds(
    const PresortedBounds* bounds_pointer, const int32_t* entries, float* upper_bounds,
    BoundKernel kernel,
) noexcept nogil:
    """Fill `upper_bounds` for LANES lists, and return each list's maximum."""
    cdef PresortedBounds bounds = bounds_pointer[0]
    cdef IntVector residual = broadcast_int(0), left = broadcast_int(0), right, weight
    cdef FloatVector max_bound = broadcast_float(0), bound
    cdef int32_t weight_error = bounds.row_count if kernel == WEIGHTED_RESIDUAL_KERNEL else 0
    cdef Py_ssize_t i
    for i in range(bounds.row_count - 1):
        if kernel == BINARY_GINI_KERNEL:
            residual += compute_binary_residual(&bounds, entries)
        elif kernel == BOOTSTRAP_BINARY_GINI_KERNEL:
            weight = gather_by_row(bounds.row_weights, entries)
            residual += weight * compute_binary_residual(&bounds, entries)
        else:
            residual += gather_by_row(bounds.residuals, entries)
        bound = abs_floats(convert_to_floats(residual)) + broadcast_float(bounds.rounding_allowance)
        bound = bound * bound * broadcast_float(bounds.split_factors[i])
        if kernel == BOOTSTRAP_BINARY_GINI_KERNEL:
            left += weight
            bound /= convert_to_floats(left * (broadcast_int(bounds.node_weight) - left))
        elif kernel == WEIGHTED_RESIDUAL_KERNEL:
            left += gather_by_row(bounds.row_weights, entries)
            right = broadcast_int(bounds.node_weight) - left
            bound /= max_floats(
                convert_to_floats(left) * convert_to_floats(right),
                broadcast_float(bounds.min_weight_product),
            )
            bound = mask_floats(has_min_child_weights(&bounds, left, right), bound)
        if kernel in (RESIDUAL_KERNEL, WEIGHTED_RESIDUAL_KERNEL) and bounds.poisson_mean:
            left = left if kernel == WEIGHTED_RESIDUAL_KERNEL else broadcast_int(i + 1)
            right = broadcast_int(bounds.node_weight) - left
            bound *= broadcast_float(0.5) + (
                compute_poisson_correction(
                    residual, bounds.rounding_allowance, left, weight_error, bounds.node_weight,
                    bounds.poisson_mean,
                )
                + compute_poisson_correction(
                    -residual, bounds.rounding_allowance, right, weight_error, bounds.node_weight,
                    bounds.poisson_mean,
                )
            )
        max_bound = store_split_bound(entries, upper_bounds, bound, max_bound)
        entries += LANES
        upper_bounds += LANES
    return max_bound


cdef inline void compute_preceding_class_weights(
    const PresortedBounds* bounds_pointer, const SplitSearch* search, const int32_t* entries,
    BoundKernel kernel,
) noexcept nogil:
    """For each entry of LANES lists, store the weight of its class's earlier entries."""
    cdef PresortedBounds bounds = bounds_pointer[0]
    cdef const int32_t* labels = search.targets.labels
    cdef Py_ssize_t i, lane, row, label
    cdef int32_t* running_weight
    for i in range(search.present_sum_count):
        label = search.present_sum_indices[i]
        store_ints(
            bounds.running_class_weights + label * LANES,
            broadcast_int(bounds.initial_class_weights[label]),
        )
    for i from 0 <= i < bounds.row_count * LANES by LANES:
        for lane in range(LANES):
            row = <uint16_t>entries[i + lane]
            running_weight = bounds.running_class_weights + <Py_ssize_t>labels[row] * LANES + lane
            bounds.preceding_class_weights[i + lane] = running_weight[0]
            running_weight[0] += bounds.row_weights[row] if is_weighted_class_kernel(kernel) else 1


cdef inline FloatVector compute_class_list_bounds(
    const PresortedBounds* bounds_pointer, const SplitSearch* search, const int32_t* entries,
    float* upper_bounds, BoundKernel kernel,
) noexcept nogil:
    """Fill `upper_bounds` for LANES lists, and return each list's maximum."""
    cdef PresortedBounds bounds = bounds_pointer[0]
    cdef IntVector left = broadcast_int(0), right = broadcast_int(bounds.node_weight)
    cdef IntVector weight = broadcast_int(1), preceding, following
    cdef FloatVector node_weight = broadcast_float(bounds.node_weight)
    cdef FloatVector left_pairs = broadcast_float(0), class_terms = broadcast_float(0)
    cdef FloatVector right_pairs = broadcast_float(bounds.class_pair_sum)
    cdef FloatVector max_bound = broadcast_float(0), bound
    cdef Py_ssize_t i
    compute_preceding_class_weights(bounds_pointer, search, entries, kernel)
    for i in range(bounds.row_count - 1):
        preceding = load_ints(bounds.preceding_class_weights + i * LANES)
        if is_weighted_class_kernel(kernel):
            weight = gather_by_row(bounds.row_weights, entries)
            following = gather_by_row(bounds.class_totals, entries) - preceding - weight
        else:
            # Without weights, the upper 16 bits of a running count hold the class's total.
            following = (preceding >> 16) - (preceding & broadcast_int(BLOCK_ROW_MASK)) - weight
            preceding &= broadcast_int(BLOCK_ROW_MASK)
        right -= weight
        if kernel == GINI_KERNEL or kernel == WEIGHTED_GINI_KERNEL:
            left_pairs += convert_to_floats(weight) * convert_to_floats(left - preceding)
            right_pairs -= convert_to_floats(weight) * convert_to_floats(right - following)
            left += weight
            bound = compute_negative_child_gini(left_pairs, right_pairs, left, right)
        else:
            left += weight
            class_terms += compute_class_xlogx_change(preceding, weight, following, node_weight)
            bound = (
                class_terms - approximate_xlogx(left, node_weight)
                - approximate_xlogx(right, node_weight)
            )
        bound = (
            bound * broadcast_float(bounds.split_factors[i])
            + broadcast_float(bounds.rounding_allowance)
        )
        bound = mask_floats(
            has_min_child_weights(&bounds, left, right)
            & broadcast_int(-(bounds.split_factors[i] > 0)),
            bound,
        )
        max_bound = store_split_bound(entries, upper_bounds, bound, max_bound)
        entries += LANES
        upper_bounds += LANES
    return max_bound


cdef inline double quantize_row_weights(
    PresortedBounds* bounds, const SplitSearch* search, const uint32_t* rows
) noexcept nogil:
    """Scale the weights to a total of MAX_LANE_SUM, and round each by at most 1.

    Return the factor from fixed-point weights to quantized weights.
    """
    cdef const TrainingNode* node = search.node
    cdef double weight_scale = MAX_LANE_SUM / node.weight
    # The residual kernel divides by the weights, so it needs every one of them rounded down.
    cdef int32_t min_quantized_weight = bounds.kernel != WEIGHTED_RESIDUAL_KERNEL
    cdef int64_t weight, min_weight = node.weight
    cdef Py_ssize_t i
    bounds.node_weight = 0
    for i in range(node.row_count):
        weight = get_fixed_weight(search.targets, &node.scale, rows[i])
        min_weight = min(min_weight, weight)
        bounds.row_weights[rows[i]] = max(<int32_t>(weight * weight_scale), min_quantized_weight)
        bounds.node_weight += bounds.row_weights[rows[i]]
    bounds.min_weight_product = min_weight * weight_scale * (MAX_LANE_SUM / 2)
    if search.parameters.min_leaf_weight > 0:
        bounds.child_weight_cutoff = <int32_t>(
            search.parameters.min_leaf_weight / fixed_to_weight(&node.scale, node.weight)
            * MAX_LANE_SUM
        ) - node.row_count - 2
    return weight_scale


cdef inline double prepare_binary_gini_kernel(
    PresortedBounds* bounds, const SplitSearch* search, const uint32_t* rows
) noexcept nogil:
    """Return the factor from residual^2 / (left weight * right weight) to a bound."""
    cdef const TrainingNode* node = search.node
    cdef TargetView targets = search.targets[0]
    cdef int first_label = search.present_sum_indices[0]
    cdef Py_ssize_t first_class_count = node.sums[first_label], i
    bounds.node_weight, bounds.first_class_weight = node.weight, node.sums[first_label]
    if bounds.kernel == BOOTSTRAP_BINARY_GINI_KERNEL:
        first_class_count = 0
        for i in range(node.row_count):
            bounds.row_weights[rows[i]] = targets.bootstrap_counts[rows[i]]
            first_class_count += targets.labels[rows[i]] == first_label
    bounds.second_class_start = rows[first_class_count]
    bounds.rounding_allowance = EXACT_RESIDUAL_ALLOWANCE
    return 2 / (node.weight * node.impurity)


cdef inline double prepare_residual_kernel(
    PresortedBounds* bounds, const SplitSearch* search, const uint32_t* rows, double weight_scale
) noexcept nogil:
    """Return the factor from residual^2 / (left weight * right weight) to a bound."""
    cdef const TrainingNode* node = search.node
    cdef TargetView targets = search.targets[0]
    cdef int first_label = search.present_sum_indices[0]
    cdef int second_label = search.present_sum_indices[1]
    cdef bint has_poisson_bounds = search.traits.bound_family == POISSON_BOUNDS
    cdef double weight = node.weight, mean_offset = node.sums[TARGET_SUM] / weight
    cdef double squared_error = node.impurity, residual_scale, residual, factor
    cdef Py_ssize_t i
    if is_classification(&targets):
        squared_error /= 2  # the Gini impurity is twice the squared error of a 0/1 target
    elif has_poisson_bounds:
        squared_error = search.outputs.squared_error
    residual_scale = MAX_LANE_SUM / sqrt(weight * squared_error)
    for i in range(node.row_count):
        residual = get_fixed_weight(&targets, &node.scale, rows[i])
        if not is_classification(&targets):
            residual = targets.moments[rows[i]].target_sum - mean_offset * residual
        elif targets.labels[rows[i]] == first_label:
            residual *= node.sums[second_label] / weight
        else:
            residual *= -node.sums[first_label] / weight
        bounds.residuals[rows[i]] = <int32_t>(residual * residual_scale)
    bounds.rounding_allowance = node.row_count + 1  # each residual is truncated by less than 1
    factor = weight * weight_scale * weight * weight_scale / (MAX_LANE_SUM * MAX_LANE_SUM)
    if not has_poisson_bounds:
        return factor
    bounds.poisson_mean = search.outputs.mean * residual_scale / weight_scale
    return factor * squared_error / (search.outputs.mean * node.impurity)


cdef inline double prepare_class_kernel(
    PresortedBounds* bounds, const SplitSearch* search, const uint32_t* rows, double weight_scale
) noexcept nogil:
    """Return the factor from the kernel's running sums to a bound."""
    cdef const TrainingNode* node = search.node
    cdef const int32_t* labels = search.targets.labels
    cdef int32_t* totals = bounds.initial_class_weights
    cdef bint has_weights = is_weighted_class_kernel(bounds.kernel)
    cdef double inverse_impurity = 1 / (node.impurity * weight_scale), pair_sum = 0, error
    cdef Py_ssize_t i, row_count = node.row_count
    cdef int label
    for i in range(search.present_sum_count):
        label = search.present_sum_indices[i]
        totals[label] = 0 if has_weights else node.sums[label]
    if has_weights:
        for i in range(row_count):
            totals[labels[rows[i]]] += bounds.row_weights[rows[i]]
        for i in range(row_count):
            bounds.class_totals[rows[i]] = totals[labels[rows[i]]]
    for i in range(search.present_sum_count):
        label = search.present_sum_indices[i]
        pair_sum += 0.5 * totals[label] * (bounds.node_weight - totals[label])
        totals[label] = 0 if has_weights else totals[label] << 16
    if search.traits.bound_family == ENTROPY_BOUNDS:
        bounds.rounding_allowance = compute_running_entropy_allowance(
            bounds.node_weight, row_count, has_weights, inverse_impurity
        )
        return inverse_impurity
    error = compute_pair_sum_error(pair_sum, row_count)
    bounds.class_pair_sum = pair_sum * (1 - error) if pair_sum > MAX_EXACT_PAIR_SUM else pair_sum
    # The kernel computes minus the children's impurity, and the 1 adds the node's.
    bounds.rounding_allowance = (
        1 + error + has_weights * GINI_QUANTIZATION_ERROR * row_count * inverse_impurity
    )
    return 2 * inverse_impurity


cdef inline bint has_small_bootstrap_weight(const SplitSearch* search) noexcept nogil:
    """Return whether a product of two weights fits in a lane, and min_leaf_weight is 0."""
    return (
        search.targets.bootstrap_counts != NULL and search.node.weight < 1 << 15
        and search.parameters.min_leaf_weight == 0
    )


cdef inline BoundKernel select_bound_kernel(const SplitSearch* search) noexcept nogil:
    cdef BoundFamily family = search.traits.bound_family
    cdef bint has_weights = is_weighted(search.targets)
    if family == ENTROPY_BOUNDS:
        return WEIGHTED_ENTROPY_KERNEL if has_weights else ENTROPY_KERNEL
    if family == GINI_BOUNDS and search.present_sum_count != 2:
        return WEIGHTED_GINI_KERNEL if has_weights else GINI_KERNEL
    # The binary kernels need the rows sorted by class, which holds only for a single output.
    if family == GINI_BOUNDS and search.targets.output_count == 1:
        if has_small_bootstrap_weight(search):
            return BOOTSTRAP_BINARY_GINI_KERNEL
        if not has_weights:
            return BINARY_GINI_KERNEL
    return WEIGHTED_RESIDUAL_KERNEL if has_weights else RESIDUAL_KERNEL


cdef inline void prepare_bound_kernel(
    PresortedBounds* bounds, const SplitSearch* search, const uint32_t* rows
) noexcept nogil:
    """Select the node's kernel, and compute the values that all of its lists have in common."""
    cdef BoundKernel kernel = select_bound_kernel(search)
    cdef int32_t row_count = search.node.row_count, i
    cdef int32_t min_samples_leaf = search.parameters.min_samples_leaf
    cdef double weight_scale = 1
    cdef float factor
    bounds.kernel = kernel
    bounds.row_count = bounds.node_weight = row_count
    bounds.child_weight_cutoff, bounds.poisson_mean = -1, 0
    if kernel == WEIGHTED_RESIDUAL_KERNEL or is_weighted_class_kernel(kernel):
        weight_scale = quantize_row_weights(bounds, search, rows)
    if is_class_kernel(kernel):
        factor = prepare_class_kernel(bounds, search, rows, weight_scale)
    elif kernel == BINARY_GINI_KERNEL or kernel == BOOTSTRAP_BINARY_GINI_KERNEL:
        factor = prepare_binary_gini_kernel(bounds, search, rows) * (1 + RESIDUAL_BOUND_ERROR)
    else:
        factor = (
            prepare_residual_kernel(bounds, search, rows, weight_scale) * (1 + RESIDUAL_BOUND_ERROR)
        )
    for i in range(1, row_count):
        bounds.split_factors[i - 1] = factor if min(i, row_count - i) >= min_samples_leaf else 0
    if kernel == BINARY_GINI_KERNEL or kernel == RESIDUAL_KERNEL:
        # Without weights, the product of the children's weights is the same in every list.
        for i in range(1, row_count):
            bounds.split_factors[i - 1] /= <float>(i * (row_count - i))


cdef inline float* get_list_bounds(const PresortedBounds* bounds, size_t list_index) noexcept nogil:
    """Return the bound of a list's first split. The following ones are LANES apart."""
    return bounds.upper_bounds + list_index // LANES * bounds.row_count * LANES + list_index % LANES


cdef inline void compute_list_bounds(
    PresortedBounds* bounds, const SplitSearch* search, const PresortedBlock* block
) noexcept nogil:
    """Fill bounds.upper_bounds and bounds.max_bounds for all of the node's sorted lists."""
    cdef const int32_t* entries
    cdef float* output
    cdef Py_ssize_t first_list
    cdef FloatVector maximum
    prepare_bound_kernel(bounds, search, get_block_rows(block, search.node))
    for first_list from 0 <= first_list < search.node.list_count by LANES:
        entries = get_list_entries(block, search.node, first_list)
        output = get_list_bounds(bounds, first_list)
        # A constant last argument compiles each kernel without the others' branches.
        if bounds.kernel == BINARY_GINI_KERNEL:
            maximum = compute_residual_list_bounds(bounds, entries, output, BINARY_GINI_KERNEL)
        elif bounds.kernel == RESIDUAL_KERNEL:
            maximum = compute_residual_list_bounds(bounds, entries, output, RESIDUAL_KERNEL)
        elif bounds.kernel == BOOTSTRAP_BINARY_GINI_KERNEL:
            maximum = compute_residual_list_bounds(
                bounds, entries, output, BOOTSTRAP_BINARY_GINI_KERNEL
            )
        elif bounds.kernel == WEIGHTED_RESIDUAL_KERNEL:
            maximum = compute_residual_list_bounds(
                bounds, entries, output, WEIGHTED_RESIDUAL_KERNEL
            )
        elif bounds.kernel == GINI_KERNEL:
            maximum = compute_class_list_bounds(bounds, search, entries, output, GINI_KERNEL)
        elif bounds.kernel == ENTROPY_KERNEL:
            maximum = compute_class_list_bounds(bounds, search, entries, output, ENTROPY_KERNEL)
        elif bounds.kernel == WEIGHTED_GINI_KERNEL:
            maximum = compute_class_list_bounds(
                bounds, search, entries, output, WEIGHTED_GINI_KERNEL
            )
        else:
            maximum = compute_class_list_bounds(
                bounds, search, entries, output, WEIGHTED_ENTROPY_KERNEL
            )
        store_floats(bounds.max_bounds + first_list, maximum)
