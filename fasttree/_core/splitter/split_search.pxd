"""The exact split evaluator: the only code that computes a candidate's gain and breaks ties.

The splitters only supply a *gain upper bound* for each candidate split: a float32 that is at least
the split's gain as a fraction of the node's impurity, and 0 at a position that has no split. A
split is evaluated if its bound reaches `min_candidate_gain`, which is the maximum gain so far minus
the tie tolerance. A looser bound therefore costs time, but cannot change the selected split.
"""

from libc.math cimport fabs
from libc.stdint cimport int8_t, int32_t, int64_t, uint16_t
from libc.string cimport memcpy

from fasttree._core.common.deterministic_math cimport clip_value
from fasttree._core.common.radix_sort cimport IMPLICIT_ZEROS_ROW, SortEntry
from fasttree._core.common.simd cimport LANES
from fasttree._core.common.tolerances cimport FLOAT32_EPSILON, FLOAT64_EPSILON, TIE_TOLERANCE
from fasttree._core.criteria.criterion cimport Criterion, compute_gain
from fasttree._core.criteria.criterion_types cimport (
    ChildStatistics,
    CriterionTraits,
    NodeStatistics,
    OutputStatistics,
    PrecomputedGain,
)
from fasttree._core.criteria.newton_gain cimport NewtonGainState
from fasttree._core.splitter.tie_breaker cimport TieBreaker, get_priority
from fasttree._core.splitter.training_node cimport SplitterParameters, TrainingNode
from fasttree._core.statistics.histogram cimport (
    FeatureHistogram,
    add_bin_range_to_sums,
    add_bin_to_sums,
)
from fasttree._core.statistics.target_sums cimport (
    TARGET_SUM,
    WEIGHT_SUM,
    FixedPointScale,
    TargetView,
    add_labeled_row,
    add_moments,
    add_row_to_sums,
    fixed_to_offset,
    fixed_to_weight,
    get_class_count,
    has_cached_moments,
    has_single_label,
    is_classification,
    is_weighted,
)


cdef extern from *:
    # The lowest min_candidate_gain. It is above 0, the bound of a position that has no split, and
    # below the bound of every split.
    const double MIN_POSITIVE_BOUND "1e-30"

# The order in which a scan visits the rows of one feature.
cdef struct ScanOrder:
    int32_t candidate_index  # the feature's index in sampled_features
    int32_t missing_count
    bint missing_go_to_left  # whether the rows with missing values come first instead of last

# One sorted list of a presorted block. Its entries are LANES apart.
cdef struct PresortedListView:
    const int32_t* entries

# One feature's rows, sorted by key. One entry may represent all implicit zeros of a sparse column.
cdef struct SortedEntries:
    const SortEntry* entries
    ChildStatistics implicit_zeros

ctypedef fused scan_input_t:
    FeatureHistogram
    PresortedListView
    SortedEntries

cdef struct Split:
    double gain  # negative until a split is selected
    ScanOrder scan_order
    int64_t tie_rank  # among one feature's tied splits, the lowest rank wins
    ChildStatistics left
    # The sort keys on either side of the threshold, or their bin indices if is_at_bin_edge is true.
    int64_t lower_neighbor
    int64_t upper_neighbor
    bint is_at_bin_edge
    double value_midpoint  # of the children's values, if the feature has a monotonic constraint

# The state of the search for one node's best split, which every splitter updates.
cdef struct SplitSearch:
    const SplitterParameters* parameters
    Criterion criterion
    CriterionTraits traits  # of `criterion`
    NewtonGainState newton
    const TrainingNode* node
    const TargetView* targets
    int* present_sum_indices  # the indices of the sums that can be nonzero in this node
    Py_ssize_t present_sum_count
    Py_ssize_t first_output_class_count  # the number of present classes of the first output
    OutputStatistics* outputs  # filled by summarize_node
    PrecomputedGain* precomputed_gains  # [left row count - 1]
    const int8_t* monotonic_constraints  # [feature]: 1, -1 or 0; NULL if there are none
    const int32_t* sampled_features
    TieBreaker tie_breaker
    double max_gain  # can exceed best_split.gain by up to tie_tolerance
    double tie_tolerance
    float min_candidate_gain  # as a fraction of the node's impurity
    Split best_split  # the winner of the tie among the splits within tie_tolerance of max_gain
    bint needs_second_pass  # see evaluate_split and begin_second_pass
    ScanOrder scan_order  # of the scan in progress
    ChildStatistics left  # of the split that evaluate_split scores


cdef inline void begin_split_search(
    SplitSearch* search, const TrainingNode* node, const TargetView* targets
) noexcept nogil:
    cdef int sum_index
    search.node, search.targets = node, targets
    search.present_sum_count = 0
    for sum_index in range(targets.sum_count):
        search.present_sum_indices[search.present_sum_count] = sum_index
        search.present_sum_count += node.sums[sum_index] != 0 or not is_classification(targets)
    search.first_output_class_count = search.present_sum_count
    while targets.output_count > 1 and search.first_output_class_count and (
        search.present_sum_indices[search.first_output_class_count - 1] >= get_class_count(targets)
    ):
        search.first_output_class_count -= 1
    search.max_gain = search.best_split.gain = -1
    search.tie_tolerance = TIE_TOLERANCE * node.impurity
    search.min_candidate_gain = MIN_POSITIVE_BOUND
    search.needs_second_pass = False


cdef inline void copy_child_statistics(
    const SplitSearch* search, ChildStatistics* destination, const ChildStatistics* source
) noexcept nogil:
    """Copy `source` to `destination`, or clear `destination` if `source` is NULL."""
    cdef Py_ssize_t i
    cdef int sum_index
    destination.row_count = source.row_count if source != NULL else 0
    for i in range(search.present_sum_count):
        sum_index = search.present_sum_indices[i]
        destination.sums[sum_index] = source.sums[sum_index] if source != NULL else 0


cdef inline void add_child_statistics(
    const SplitSearch* search, ChildStatistics* destination, const ChildStatistics* source
) noexcept nogil:
    cdef Py_ssize_t i
    destination.row_count += source.row_count
    for i in range(search.present_sum_count):
        destination.sums[search.present_sum_indices[i]] += (
            source.sums[search.present_sum_indices[i]]
        )


cdef inline void complement_child_statistics(
    const SplitSearch* search, ChildStatistics* child
) noexcept nogil:
    """Replace `child` with the statistics of the node's other rows."""
    cdef Py_ssize_t i
    cdef int sum_index
    child.row_count = search.node.row_count - child.row_count
    for i in range(search.present_sum_count):
        sum_index = search.present_sum_indices[i]
        child.sums[sum_index] = search.node.sums[sum_index] - child.sums[sum_index]


cdef inline int64_t get_child_weight(
    const SplitSearch* search, const ChildStatistics* child
) noexcept nogil:
    cdef int64_t weight = 0
    cdef Py_ssize_t i
    if not is_classification(search.targets):
        return child.sums[WEIGHT_SUM]
    if not is_weighted(search.targets):
        return child.row_count
    for i in range(search.first_output_class_count):
        weight += child.sums[search.present_sum_indices[i]]
    return weight


cdef inline bint wins_feature_tie(
    const SplitSearch* search, int32_t candidate_index
) noexcept nogil:
    """Return whether a sampled feature is the best split's feature or has a lower priority."""
    return get_priority(&search.tie_breaker, candidate_index) <= get_priority(
        &search.tie_breaker, search.best_split.scan_order.candidate_index
    )


cdef inline bint wins_split_tie(const SplitSearch* search, int64_t tie_rank) noexcept nogil:
    """Return whether the current scan's split with `tie_rank` wins a tie with the best split."""
    if search.scan_order.candidate_index != search.best_split.scan_order.candidate_index:
        return wins_feature_tie(search, search.scan_order.candidate_index)
    return tie_rank < search.best_split.tie_rank


cdef inline bint has_zero_impurity_split(const SplitSearch* search) noexcept nogil:
    """Return whether the best split removes all impurity, so that others can only tie with it."""
    return search.best_split.gain >= search.node.impurity - search.tie_tolerance / 2


cdef inline bint can_improve_best_split(
    const SplitSearch* search, int32_t candidate_index, float gain_upper_bound
) noexcept nogil:
    """Return whether sampled feature `candidate_index` can replace search.best_split."""
    if gain_upper_bound < search.min_candidate_gain:
        return False
    # In a node with very few rows, almost every feature has a zero-impurity split.
    return not has_zero_impurity_split(search) or wins_feature_tie(search, candidate_index)


cdef inline int get_monotonic_constraint(
    const SplitSearch* search, int32_t candidate_index
) noexcept nogil:
    if search.monotonic_constraints == NULL:
        return 0
    return search.monotonic_constraints[search.sampled_features[candidate_index]]


cdef inline bint satisfies_monotonic_constraint(
    const SplitSearch* search, int64_t left_weight, double* value_midpoint
) noexcept nogil:
    """Return whether the children's values are in the required order and within the node's limits.

    In binary classification, a value is the probability of the second class, whose weight is at
    index TARGET_SUM. The midpoint of the two values is stored in `value_midpoint`.
    """
    cdef const TrainingNode* node = search.node
    cdef int constraint = get_monotonic_constraint(search, search.scan_order.candidate_index)
    cdef int64_t left_sum = search.left.sums[TARGET_SUM]
    cdef double left = <double>left_sum / left_weight, center = 0, tolerance
    cdef double right = <double>(node.sums[TARGET_SUM] - left_sum) / (node.weight - left_weight)
    if search.traits.uses_medians:
        left = search.precomputed_gains[search.left.row_count - 1].child_medians[0]
        right = search.precomputed_gains[search.left.row_count - 1].child_medians[1]
    if not is_classification(search.targets):
        left, right = fixed_to_offset(&node.scale, left), fixed_to_offset(&node.scale, right)
        center = node.scale.center
    # The second term covers the rounding of the limits, which include the center.
    tolerance = TIE_TOLERANCE * (fabs(left) + fabs(right)) + 2 * FLOAT64_EPSILON * fabs(center)
    value_midpoint[0] = clip_value(center + (left + right) / 2, node.min_value, node.max_value)
    return (
        (left - right) * constraint <= tolerance
        and min(left, right) + tolerance >= node.min_value - center
        and max(left, right) - tolerance <= node.max_value - center
    )


cdef inline NodeStatistics get_node_statistics(const SplitSearch* search) noexcept nogil:
    return NodeStatistics(
        search.targets, &search.node.scale, search.node.sums, search.node.weight,
        search.node.impurity, search.present_sum_indices, search.present_sum_count, search.outputs,
        search.precomputed_gains, &search.newton,
    )


cdef inline double compute_split_gain(
    const SplitSearch* search, const ChildStatistics* left, int64_t left_weight
) noexcept nogil:
    cdef NodeStatistics node = get_node_statistics(search)
    return compute_gain(search.criterion, &search.traits, &node, left, left_weight)


cdef inline bint evaluate_split(SplitSearch* search, int64_t tie_rank) noexcept nogil:
    """Score the split whose left child is search.left. Return whether it became the best split."""
    cdef const TrainingNode* node = search.node
    cdef Py_ssize_t left_count = search.left.row_count
    cdef int64_t left_weight = get_child_weight(search, &search.left)
    cdef double smaller_weight = min(left_weight, node.weight - left_weight)
    cdef double gain, previous_max_gain = search.max_gain, min_tied_gain, value_midpoint = 0
    if (
        min(left_count, node.row_count - left_count) < search.parameters.min_samples_leaf
        or search.parameters.min_leaf_weight > 0
        and fixed_to_weight(&node.scale, smaller_weight) < search.parameters.min_leaf_weight
        or get_monotonic_constraint(search, search.scan_order.candidate_index)
        and not satisfies_monotonic_constraint(search, left_weight, &value_midpoint)
    ):
        return False
    gain = compute_split_gain(search, &search.left, left_weight)
    search.max_gain = max(search.max_gain, gain)
    min_tied_gain = max(search.max_gain - search.tie_tolerance, 0.0)
    search.min_candidate_gain = max(
        min_tied_gain / node.impurity * (1 - FLOAT32_EPSILON), MIN_POSITIVE_BOUND
    )
    if gain < min_tied_gain or (
        search.best_split.gain >= min_tied_gain and not wins_split_tie(search, tie_rank)
    ):
        return False
    if 0 <= search.best_split.gain < min_tied_gain <= previous_max_gain:
        # The previous best split is outside the new tie range, but a split that lost a tie to it is
        # inside, and may win the tie against this one.
        search.needs_second_pass = True
    search.best_split.gain, search.best_split.tie_rank = gain, tie_rank
    search.best_split.scan_order = search.scan_order
    search.best_split.value_midpoint = value_midpoint
    copy_child_statistics(search, &search.best_split.left, &search.left)
    return True


cdef inline bint begin_second_pass(SplitSearch* search) noexcept nogil:
    """Return whether the node's features must be searched again, which is rare.

    The second pass starts with the final max_gain, so it never requests a third.
    """
    if not search.needs_second_pass:
        return False
    search.needs_second_pass = False
    search.best_split.gain = -1
    return True


cdef inline void add_range_to_child(
    const SplitSearch* search, ChildStatistics* child, const scan_input_t* items, Py_ssize_t start,
    Py_ssize_t end,
) noexcept nogil:
    """Add the bins or entries start:end of `items` to `child`."""
    cdef TargetView targets = search.targets[0]
    cdef const FixedPointScale* scale = &search.node.scale
    cdef Py_ssize_t i
    if scan_input_t is FeatureHistogram:
        child.row_count += add_bin_range_to_sums(
            child.sums, &targets, items, start, end, search.present_sum_indices,
            search.present_sum_count,
        )
    elif scan_input_t is SortedEntries:
        for i in range(start, end):
            if items.entries[i].row == IMPLICIT_ZEROS_ROW:
                add_child_statistics(search, child, &items.implicit_zeros)
            else:
                add_row_to_sums(child.sums, &targets, scale, items.entries[i].row)
                child.row_count += 1
    else:
        if has_single_label(&targets):
            for i in range(start, end):
                add_labeled_row(child.sums, &targets, scale, <uint16_t>items.entries[i * LANES])
        elif has_cached_moments(&targets):
            for i in range(start, end):
                add_moments(child.sums, targets.moments + <uint16_t>items.entries[i * LANES])
        else:
            for i in range(start, end):
                add_row_to_sums(
                    child.sums, search.targets, scale, <uint16_t>items.entries[i * LANES]
                )
        child.row_count += end - start


cdef inline void evaluate_threshold(
    SplitSearch* search, const scan_input_t* items, Py_ssize_t last_left
) noexcept nogil:
    """Evaluate the split after item `last_left`, and record its neighbors if it is the best."""
    cdef Split* best = &search.best_split
    cdef Py_ssize_t first_right = last_left + 1
    cdef bint missing_go_to_left = search.scan_order.missing_go_to_left
    cdef int64_t non_missing_count = search.left.row_count - (
        search.scan_order.missing_count if missing_go_to_left else 0
    )
    # Within a feature, the lowest threshold wins a tie, and then missing values on the right.
    if non_missing_count == 0 or not evaluate_split(
        search, 2 * non_missing_count + missing_go_to_left
    ):
        return
    if scan_input_t is FeatureHistogram:
        while not add_bin_to_sums(
            NULL, search.targets, items, first_right, search.present_sum_indices,
            search.present_sum_count,
        ):
            first_right += 1
        best.is_at_bin_edge = items.min_keys == NULL
        best.lower_neighbor = last_left if best.is_at_bin_edge else items.max_keys[last_left]
        best.upper_neighbor = first_right if best.is_at_bin_edge else items.min_keys[first_right]
    elif scan_input_t is SortedEntries:
        best.is_at_bin_edge = False
        best.lower_neighbor = items.entries[last_left].sort_key
        best.upper_neighbor = items.entries[first_right].sort_key


cdef inline float find_max_bound(const float* upper_bounds, Py_ssize_t count) noexcept nogil:
    # Non-negative floats are ordered like their bits, and an integer maximum vectorizes.
    cdef int32_t max_bits = 0, bits
    cdef float max_bound
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(&bits, upper_bounds + i, sizeof(bits))
        max_bits = max(max_bits, bits)
    memcpy(&max_bound, &max_bits, sizeof(max_bits))
    return max_bound


cdef inline void scan_thresholds(
    SplitSearch* search, const scan_input_t* items, const ChildStatistics* initial_left,
    const float* upper_bounds, Py_ssize_t split_count, float max_bound,
) noexcept nogil:
    """Evaluate the splits whose upper bounds reach search.min_candidate_gain.

    Split i has `initial_left`, which may be NULL, and items 0 to i on its left. `max_bound` is the
    maximum of `upper_bounds`.
    """
    cdef Py_ssize_t stride = 1, argmax = 0, added_count, i
    if scan_input_t is PresortedListView:
        stride = LANES
    if max_bound < search.min_candidate_gain:
        return
    # The split with the highest bound goes first, because its gain excludes almost all the others.
    while upper_bounds[argmax * stride] < max_bound:
        argmax += 1
    copy_child_statistics(search, &search.left, initial_left)
    add_range_to_child(search, &search.left, items, 0, argmax + 1)
    evaluate_threshold(search, items, argmax)
    added_count = argmax + 1
    for i in range(split_count):
        if upper_bounds[i * stride] < search.min_candidate_gain or i == argmax:
            continue
        if i < added_count:
            copy_child_statistics(search, &search.left, initial_left)
            added_count = 0
        add_range_to_child(search, &search.left, items, added_count, i + 1)
        evaluate_threshold(search, items, i)
        added_count = i + 1
