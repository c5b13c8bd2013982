"""The search for the subset of a feature's categories to send to the left child.

Missing values form one more category. With two classes or one numeric target, the best subset is a
prefix of the categories in order of their mean. Otherwise, every subset is evaluated if there are
at most MAX_EXHAUSTIVE_CATEGORIES categories. If there are more, only prefixes are evaluated, in
order of the categories' medians or of their projections on the first principal component of their
sums. Gradient boosting sorts the categories by their smoothed means.

A split's tie_rank encodes its subset, as the bit mask or as the length of the prefix. A category's
*position* is its index in histogram.present_categories.
"""

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.radix_sort cimport SortEntry, sort_entries
from fasttree._core.common.rng cimport bits_to_index, derive_split_bits, splitmix64
from fasttree._core.common.simd cimport (
    LANES,
    broadcast_int,
    load_floats,
    load_ints,
    round_up_to_lanes,
    store_floats,
)
from fasttree._core.common.tolerances cimport SUMMATION_TOLERANCE
from fasttree._core.criteria.criterion cimport has_upper_bounds
from fasttree._core.criteria.criterion_types cimport ChildStatistics
from fasttree._core.criteria.gini cimport compute_class_gini
from fasttree._core.criteria.newton_gain cimport NewtonGainState
from fasttree._core.data.column cimport float_to_sort_key
from fasttree._core.splitter.histogram.histogram_bounds cimport (
    ClassBoundParameters,
    NodeClassWeights,
    compute_class_gain_term,
    compute_weight_shift,
    make_class_bound_parameters,
    store_upper_bounds,
)
from fasttree._core.splitter.split_search cimport (
    ScanOrder,
    Split,
    SplitSearch,
    add_child_statistics,
    copy_child_statistics,
    evaluate_split,
    get_child_weight,
)
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.category_histogram cimport (
    CategoryHistogram,
    count_non_missing_categories,
    get_category_row_count,
    get_category_sums,
    init_category_histogram,
)
from fasttree._core.statistics.target_sums cimport (
    GRADIENT_TARGETS,
    TARGET_SUM,
    WEIGHT_SUM,
    compute_total_squared_error,
    is_classification,
)


cdef extern from *:
    # The relative error allowed for the float64 sums of a prefix's weights and residuals.
    const double PREFIX_SUM_ERROR "1e-6"

cdef enum:
    MAX_EXHAUSTIVE_CATEGORIES = 12  # excludes missing values
    # The last present category always goes right, which leaves this many subsets at most.
    MAX_SUBSET_COUNT = 1 << MAX_EXHAUSTIVE_CATEGORIES
    MAX_PAIRWISE_SORT_SIZE = 256  # up to this size, a branchless all-pairs comparison is faster
    POWER_ITERATION_COUNT = 8
    MAX_LOW_CARDINALITY = 32  # a feature with more categories is subject to min_category_rows
    MIN_F_STATISTIC = 2  # noise gives 1, or about 1.3 in a bootstrap sample
    MIN_DEGREES_OF_FREEDOM = 20  # within the categories, for that statistic to be reliable

cdef struct CategoricalSplitter:
    CategoryHistogram histogram
    int64_t* sort_keys  # [position]
    SortEntry* sort_entries  # scratch buffer for more than MAX_PAIRWISE_SORT_SIZE categories
    int32_t* category_order  # the positions, in order of their sort keys
    double* category_weights  # [position]
    # [position]: the target sum minus the node's mean times the weight. If the criterion uses
    # medians, categorical_median.pxd stores the category's median here instead.
    double* residual_sums
    uint8_t* goes_left  # [category], filled by mark_best_subset
    double* principal_component  # [present sum], followed by a scratch vector of the same size
    # These three are indexed by subset. The weights are quantized.
    int32_t* subset_weights
    int32_t* subset_class_weights
    float* subset_upper_bounds


cdef inline int init_categorical_splitter(
    CategoricalSplitter* splitter, Arena* arena, Py_ssize_t max_category_count, Py_ssize_t sum_count
) except -1 nogil:
    cdef size_t capacity = max_category_count + 1, subset_bytes = MAX_SUBSET_COUNT * sizeof(int32_t)
    splitter.sort_keys = <int64_t*>allocate_zeroed(arena, capacity * sizeof(int64_t))
    splitter.sort_entries = <SortEntry*>allocate_zeroed(arena, 2 * capacity * sizeof(SortEntry))
    splitter.category_order = <int32_t*>allocate_zeroed(arena, capacity * sizeof(int32_t))
    splitter.category_weights = <double*>allocate_zeroed(arena, capacity * sizeof(double))
    splitter.residual_sums = <double*>allocate_zeroed(arena, capacity * sizeof(double))
    splitter.goes_left = <uint8_t*>allocate_zeroed(arena, capacity)
    splitter.principal_component = <double*>allocate_zeroed(arena, 2 * sum_count * sizeof(double))
    splitter.subset_weights = <int32_t*>allocate_zeroed(arena, subset_bytes)
    splitter.subset_class_weights = <int32_t*>allocate_zeroed(arena, subset_bytes)
    splitter.subset_upper_bounds = <float*>allocate_zeroed(arena, subset_bytes)
    return init_category_histogram(&splitter.histogram, arena, max_category_count, sum_count)


cdef inline ChildStatistics get_position_statistics(
    const CategoryHistogram* histogram, Py_ssize_t position
) noexcept nogil:
    """Return the statistics of the category histogram.present_categories[position]."""
    cdef int32_t category = histogram.present_categories[position]
    return ChildStatistics(
        get_category_row_count(histogram, category), get_category_sums(histogram, category)
    )


cdef inline void add_position_to_left(
    SplitSearch* search, const CategoryHistogram* histogram, Py_ssize_t position
) noexcept nogil:
    cdef ChildStatistics category = get_position_statistics(histogram, position)
    add_child_statistics(search, &search.left, &category)


cdef inline double get_min_squared_error_gain(const SplitSearch* search) noexcept nogil:
    """Return min_candidate_gain as the squared error of one target, minus a rounding allowance."""
    cdef double min_gain = search.node.impurity * (
        search.min_candidate_gain * (1 - PREFIX_SUM_ERROR) - SUMMATION_TOLERANCE
    )
    # With two classes, a quadratic impurity is twice the squared error of one class indicator.
    return min_gain / 2 if is_classification(search.targets) else min_gain


cdef inline bint can_order_by_mean(const SplitSearch* search) noexcept nogil:
    """Return whether the best subset is a prefix of the categories in order of their mean."""
    return (
        search.traits.orders_categories_by_mean and search.targets.output_count == 1
        and (search.present_sum_count == 2 or not is_classification(search.targets))
    )


cdef inline double compute_category_residuals(
    CategoricalSplitter* splitter, const SplitSearch* search
) noexcept nogil:
    """Fill the categories' weights and residual sums, and use their means as the sort keys.

    Return the squared error between the categories. can_order_by_mean() must be true.
    """
    cdef int sum_index = (
        search.present_sum_indices[1] if is_classification(search.targets) else TARGET_SUM
    )
    cdef double mean = <double>search.node.sums[sum_index] / search.node.weight
    cdef double between_error = 0, weight, residual, offset
    cdef ChildStatistics category
    cdef Py_ssize_t i
    for i in range(splitter.histogram.present_count):
        category = get_position_statistics(&splitter.histogram, i)
        weight = get_child_weight(search, &category)
        offset = category.sums[sum_index] / weight - mean
        residual = offset * weight
        splitter.category_weights[i], splitter.residual_sums[i] = weight, residual
        splitter.sort_keys[i] = float_to_sort_key(offset)
        between_error += residual * offset
    return between_error


cdef inline bint has_all_zero_category(
    const SplitSearch* search, const CategoryHistogram* histogram
) noexcept nogil:
    """Return whether all targets of some category are 0. The node's center is its minimum."""
    cdef Py_ssize_t i
    if search.outputs[0].center != 0:
        return False
    for i in range(histogram.present_count):
        if get_position_statistics(histogram, i).sums[TARGET_SUM] == 0:
            return True
    return False


cdef inline bint uses_exhaustive_search(
    const SplitSearch* search, const CategoryHistogram* histogram
) noexcept nogil:
    """Return whether to evaluate every subset, and not only the prefixes of one order."""
    cdef bint has_leaf_minimums = (
        search.parameters.min_samples_leaf > 1 or search.parameters.min_leaf_weight > 0
    )
    if (
        search.parameters.uses_random_splits
        or count_non_missing_categories(histogram) > MAX_EXHAUSTIVE_CATEGORIES
    ):
        return False
    if not can_order_by_mean(search):
        return True
    # In the remaining cases, the best admissible subset need not be a prefix.
    if search.traits.requires_positive_mean:
        return has_all_zero_category(search, histogram)
    return is_classification(search.targets) and search.targets.sum_count > 2 and has_leaf_minimums


cdef inline double project_sums(
    const SplitSearch* search, const int64_t* sums, double weight, const double* direction
) noexcept nogil:
    """Return the dot product of `direction` and sums / weight."""
    cdef double total = 0
    cdef Py_ssize_t k
    for k in range(search.present_sum_count):
        total += sums[search.present_sum_indices[k]] * direction[k]
    return total / weight


cdef inline void compute_principal_component(
    CategoricalSplitter* splitter, const SplitSearch* search
) noexcept nogil:
    """Find the first principal component of the categories' mean vectors, by power iteration."""
    cdef double* direction = splitter.principal_component
    cdef double* product = direction + search.present_sum_count
    cdef ChildStatistics category
    cdef double center, score, max_magnitude
    cdef Py_ssize_t i, k
    for k in range(search.present_sum_count):
        direction[k] = 1.0 / (k + 1)  # unequal, so that no symmetry of the data cancels the vector
    for _ in range(POWER_ITERATION_COUNT):
        center = project_sums(search, search.node.sums, search.node.weight, direction)
        memset(product, 0, search.present_sum_count * sizeof(double))
        for i in range(splitter.histogram.present_count):
            category = get_position_statistics(&splitter.histogram, i)
            score = project_sums(
                search, category.sums, get_child_weight(search, &category), direction
            )
            for k in range(search.present_sum_count):
                product[k] += category.sums[search.present_sum_indices[k]] * (score - center)
        max_magnitude = 0
        if not is_classification(search.targets):
            product[WEIGHT_SUM] = 0
        for k in range(search.present_sum_count):
            max_magnitude = max(max_magnitude, fabs(product[k]))
        if max_magnitude > 0:
            for k in range(search.present_sum_count):
                direction[k] = product[k] / max_magnitude


cdef inline void compute_smoothed_category_keys(
    CategoricalSplitter* splitter, const NewtonGainState* newton
) noexcept nogil:
    """Shrink each category's mean toward the node's. A rare category gets the node's mean."""
    cdef ChildStatistics category
    cdef Py_ssize_t i
    for i in range(splitter.histogram.present_count):
        category = get_position_statistics(&splitter.histogram, i)
        splitter.residual_sums[i] = 0
        if category.row_count >= newton.min_category_rows:
            splitter.residual_sums[i] = (
                category.sums[TARGET_SUM] - newton.gradient_ratio * category.sums[WEIGHT_SUM]
            )
        splitter.sort_keys[i] = float_to_sort_key(
            splitter.residual_sums[i] / (category.sums[WEIGHT_SUM] + newton.category_smoothing)
        )


cdef inline double compute_node_squared_error(const SplitSearch* search) noexcept nogil:
    """Return the node's squared error, summed over its outputs or its class indicators."""
    cdef const TrainingNode* node = search.node
    cdef double total = 0
    cdef Py_ssize_t k
    if is_classification(search.targets):
        for k in range(search.present_sum_count):
            total += compute_class_gini(node.sums[search.present_sum_indices[k]], node.weight)
    elif search.targets.output_count == 1:
        total = compute_total_squared_error(node.sums, &node.scale)
    else:
        for k in range(search.targets.output_count):
            total += search.outputs[k].squared_error
    return total


cdef inline bint exceeds_min_f_statistic(
    const SplitSearch* search, const CategoryHistogram* histogram
) noexcept nogil:
    """Return whether the F statistic of the categories' means exceeds MIN_F_STATISTIC."""
    cdef const TrainingNode* node = search.node
    cdef bint has_classes = is_classification(search.targets)
    cdef Py_ssize_t within_degrees = node.row_count - histogram.present_count, i, k
    cdef Py_ssize_t between_degrees = histogram.present_count - 1
    cdef double between_error = 0, within_error, weight, offset
    cdef ChildStatistics category
    cdef int sum_index
    if within_degrees < MIN_DEGREES_OF_FREEDOM:
        return False
    for i in range(histogram.present_count):
        category = get_position_statistics(histogram, i)
        weight = get_child_weight(search, &category)
        for k in range(search.present_sum_count if has_classes else search.targets.output_count):
            sum_index = search.present_sum_indices[k] if has_classes else TARGET_SUM + k
            offset = category.sums[sum_index] / weight - <double>node.sums[sum_index] / node.weight
            between_error += weight * offset * offset
    within_error = compute_node_squared_error(search) - between_error
    return between_error * within_degrees > MIN_F_STATISTIC * within_error * between_degrees


cdef inline bint would_target_order_overfit(
    const SplitSearch* search, const CategoryHistogram* histogram
) noexcept nogil:
    """Return whether the categories have too few rows for an order by target to generalize.

    Such an order fits the noise, and its gain then exceeds those of the informative features.
    """
    return (
        histogram.missing_category > MAX_LOW_CARDINALITY
        and count_non_missing_categories(histogram) > MAX_EXHAUSTIVE_CATEGORIES
        and search.node.row_count // histogram.present_count < search.parameters.min_category_rows
        and not exceeds_min_f_statistic(search, histogram)
    )


cdef inline double compute_category_sort_keys(
    CategoricalSplitter* splitter, const SplitSearch* search, int32_t candidate_index
) noexcept nogil:
    """Fill splitter.sort_keys. Return the result of compute_category_residuals, if it is called."""
    cdef const CategoryHistogram* histogram = &splitter.histogram
    cdef ChildStatistics category
    cdef double between_error = 0
    cdef uint64_t seed
    cdef Py_ssize_t i
    if search.parameters.uses_random_splits or would_target_order_overfit(search, histogram):
        if can_order_by_mean(search) and not search.parameters.uses_random_splits:
            between_error = compute_category_residuals(splitter, search)
        seed = derive_split_bits(search.node.seed, candidate_index)
        for i in range(histogram.present_count):
            splitter.sort_keys[i] = splitmix64(seed, histogram.present_categories[i])
    elif search.targets.kind == GRADIENT_TARGETS:
        compute_smoothed_category_keys(splitter, &search.newton)
    elif search.traits.uses_medians:
        for i in range(histogram.present_count):
            splitter.sort_keys[i] = float_to_sort_key(splitter.residual_sums[i])
    elif can_order_by_mean(search):
        between_error = compute_category_residuals(splitter, search)
    else:
        compute_principal_component(splitter, search)
        for i in range(histogram.present_count):
            category = get_position_statistics(histogram, i)
            splitter.sort_keys[i] = float_to_sort_key(project_sums(
                search, category.sums, get_child_weight(search, &category),
                splitter.principal_component,
            ))
    return between_error


cdef inline void sort_categories(CategoricalSplitter* splitter) noexcept nogil:
    """Fill splitter.category_order. Each key's low bits become its position, to make it unique."""
    cdef Py_ssize_t count = splitter.histogram.present_count, rank, i, j
    cdef int64_t* sort_keys = splitter.sort_keys
    cdef int64_t mask = 1, sort_key
    while mask < count:
        mask = 2 * mask + 1
    for i in range(count):
        sort_keys[i] = (sort_keys[i] & ~mask) | i
    if count > MAX_PAIRWISE_SORT_SIZE:
        for i in range(count):
            splitter.sort_entries[i] = SortEntry(sort_keys[i] & ~mask, i)
        sort_entries(splitter.sort_entries, count, splitter.sort_entries + count)
        for i in range(count):
            splitter.category_order[i] = splitter.sort_entries[i].row
        return
    for i in range(count):
        sort_key, rank = sort_keys[i], 0
        for j in range(count):
            rank += sort_keys[j] < sort_key
        splitter.category_order[rank] = i


cdef inline void search_category_prefixes(
    CategoricalSplitter* splitter, SplitSearch* search
) noexcept nogil:
    cdef const CategoryHistogram* histogram = &splitter.histogram
    cdef const int32_t* order = splitter.category_order
    cdef bint has_residual_bounds = can_order_by_mean(search) and search.traits.is_quadratic
    cdef double node_weight = search.node.weight, left_weight = 0, residual = 0, min_right_weight
    cdef double between_error = compute_category_sort_keys(
        splitter, search, search.scan_order.candidate_index
    )
    cdef Py_ssize_t added_count = 0, i
    # No subset gains more than a split with one branch for each category would.
    if has_residual_bounds and between_error < get_min_squared_error_gain(search):
        return
    sort_categories(splitter)
    copy_child_statistics(search, &search.left, NULL)
    for i in range(histogram.present_count - 1):
        if has_residual_bounds:
            left_weight += splitter.category_weights[order[i]]
            residual += splitter.residual_sums[order[i]]
            # A right child whose weight is within the rounding error is always evaluated.
            min_right_weight = node_weight * (1 - PREFIX_SUM_ERROR) - left_weight
            if min_right_weight > 0 and (
                residual * residual * node_weight
                < get_min_squared_error_gain(search) * left_weight * min_right_weight
            ):
                continue
        elif search.targets.kind == GRADIENT_TARGETS:
            # The order of the rare categories is arbitrary, so no split separates them.
            if splitter.residual_sums[order[i]] == 0 == splitter.residual_sums[order[i + 1]]:
                continue
        while added_count <= i:
            add_position_to_left(search, histogram, order[added_count])
            added_count += 1
        evaluate_split(search, i + 1)


cdef inline void evaluate_random_subset(
    CategoricalSplitter* splitter, SplitSearch* search, int32_t candidate_index
) noexcept nogil:
    """Evaluate a prefix of random length of the categories in a random order."""
    cdef Py_ssize_t split_count = splitter.histogram.present_count - 1, i
    cdef Py_ssize_t prefix_length = 1 + bits_to_index(
        derive_split_bits(search.node.seed, candidate_index), split_count
    )
    compute_category_sort_keys(splitter, search, candidate_index)
    sort_categories(splitter)
    copy_child_statistics(search, &search.left, NULL)
    for i in range(prefix_length):
        add_position_to_left(search, &splitter.histogram, splitter.category_order[i])
    evaluate_split(search, prefix_length)


cdef inline void sum_subset_class_weights(
    const CategoryHistogram* histogram, int label, int weight_shift, int32_t* class_weights
) noexcept nogil:
    """Store one class's quantized weight in each subset. Bit i of a subset is position i."""
    cdef Py_ssize_t i, subset, bit
    cdef int32_t category_weight
    class_weights[0] = 0
    for i in range(histogram.present_count - 1):
        bit = 1 << i
        category_weight = get_position_statistics(histogram, i).sums[label] >> weight_shift
        for subset in range(bit):
            class_weights[bit + subset] = class_weights[subset] + category_weight


cdef inline void compute_subset_bounds(
    CategoricalSplitter* splitter, const SplitSearch* search, Py_ssize_t subset_count
) noexcept nogil:
    """Fill splitter.subset_upper_bounds, for one classification output."""
    cdef int shift = compute_weight_shift(search.node.weight)
    cdef ClassBoundParameters parameters = make_class_bound_parameters(search, shift)
    cdef int32_t* weights = splitter.subset_weights
    cdef int32_t* class_weights = splitter.subset_class_weights
    cdef float* upper_bounds = splitter.subset_upper_bounds
    cdef Py_ssize_t i, k
    cdef NodeClassWeights node
    memset(weights, 0, round_up_to_lanes(subset_count) * sizeof(int32_t))
    memset(upper_bounds, 0, round_up_to_lanes(subset_count) * sizeof(float))
    for k in range(search.present_sum_count):
        sum_subset_class_weights(
            &splitter.histogram, search.present_sum_indices[k], shift, class_weights
        )
        for i in range(subset_count):
            weights[i] += class_weights[i]
    node.node_weight = broadcast_int(parameters.node_weight)
    for k in range(parameters.class_start, parameters.class_end):
        node.class_weight = broadcast_int(search.node.sums[search.present_sum_indices[k]] >> shift)
        sum_subset_class_weights(
            &splitter.histogram, search.present_sum_indices[k], shift, class_weights
        )
        for i from 0 <= i < subset_count by LANES:
            store_floats(upper_bounds + i, load_floats(upper_bounds + i) + compute_class_gain_term(
                search.traits.bound_family, &node, load_ints(class_weights + i),
                load_ints(weights + i),
            ))
    # The allowance covers one quantization per class, but here every category is quantized.
    if search.targets.weights != NULL:
        parameters.rounding_allowance *= MAX_EXHAUSTIVE_CATEGORIES + 1
    store_upper_bounds(upper_bounds, upper_bounds, subset_count, &parameters)


cdef inline void evaluate_subset(
    SplitSearch* search, const CategoryHistogram* histogram, Py_ssize_t subset
) noexcept nogil:
    cdef Py_ssize_t i
    copy_child_statistics(search, &search.left, NULL)
    for i in range(histogram.present_count - 1):
        if subset >> i & 1:
            add_position_to_left(search, histogram, i)
    evaluate_split(search, subset)


cdef inline void search_category_subsets(
    CategoricalSplitter* splitter, SplitSearch* search, int32_t candidate_index
) noexcept nogil:
    """Search the feature whose sums are in splitter.histogram."""
    cdef const CategoryHistogram* histogram = &splitter.histogram
    cdef const float* upper_bounds = splitter.subset_upper_bounds
    cdef Py_ssize_t subset_count, argmax = 1, subset
    if histogram.present_count < 2:
        return
    search.scan_order = ScanOrder(
        candidate_index, get_category_row_count(histogram, histogram.missing_category), False
    )
    if search.parameters.uses_random_splits:
        evaluate_random_subset(splitter, search, candidate_index)
        return
    if not uses_exhaustive_search(search, histogram):
        search_category_prefixes(splitter, search)
        return
    subset_count = 1 << (histogram.present_count - 1)
    if not (
        is_classification(search.targets) and search.targets.output_count == 1
        and has_upper_bounds(&search.traits)
    ):
        for subset in range(1, subset_count):
            evaluate_subset(search, histogram, subset)
        return
    compute_subset_bounds(splitter, search, subset_count)
    for subset in range(2, subset_count):
        if upper_bounds[subset] > upper_bounds[argmax]:
            argmax = subset
    if upper_bounds[argmax] < search.min_candidate_gain:
        return
    evaluate_subset(search, histogram, argmax)
    for subset in range(1, subset_count):
        if upper_bounds[subset] >= search.min_candidate_gain and subset != argmax:
            evaluate_subset(search, histogram, subset)


cdef inline void mark_best_subset(
    CategoricalSplitter* splitter, const SplitSearch* search, Split* split
) noexcept nogil:
    """Decode split.tie_rank into splitter.goes_left. The histogram must be of its feature."""
    cdef const CategoryHistogram* histogram = &splitter.histogram
    cdef int64_t tie_rank = split.tie_rank
    cdef Py_ssize_t i, position
    if uses_exhaustive_search(search, histogram):
        for i in range(histogram.present_count):
            splitter.goes_left[histogram.present_categories[i]] = tie_rank >> i & 1
    else:
        compute_category_sort_keys(splitter, search, split.scan_order.candidate_index)
        sort_categories(splitter)
        for i in range(histogram.present_count):
            position = splitter.category_order[i]
            splitter.goes_left[histogram.present_categories[position]] = i < tie_rank
    split.scan_order.missing_go_to_left = splitter.goes_left[histogram.missing_category]


cdef inline void assign_absent_categories(
    CategoricalSplitter* splitter, bint goes_left
) noexcept nogil:
    """Set splitter.goes_left for the categories that have no rows in the histogram."""
    cdef int32_t category
    for category in range(splitter.histogram.missing_category + 1):
        if get_category_row_count(&splitter.histogram, category) == 0:
            splitter.goes_left[category] = goes_left
