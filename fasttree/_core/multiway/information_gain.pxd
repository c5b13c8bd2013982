"""Information gain of the best multiway split of each feature at a node.

A categorical feature has one split, with a branch per category, and is scored from its category
histogram. A numeric feature is scored by a scan over its sorted samples. Entropy times weight is a
sum of x log x terms, so the scan updates only the terms of the classes whose samples moved to the
left child. C4.5 needs the best threshold and the number of admissible thresholds of every feature,
so upper bounds could skip few thresholds and are not used.
"""

from libc.stdint cimport int32_t, int64_t, uint32_t

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.deterministic_math cimport compute_xlogx, nats_to_bits
from fasttree._core.criteria.criterion cimport ENTROPY, Criterion, compute_impurity
from fasttree._core.data.column cimport ColumnView, sort_key_to_value
from fasttree._core.multiway.node_samples cimport NodeSamples, RankedSample
from fasttree._core.statistics.category_histogram cimport (
    CategoryHistogram,
    count_non_missing_categories,
    get_category_sums,
)
from fasttree._core.statistics.target_sums cimport (
    FixedPointScale,
    TargetView,
    fixed_to_weight,
    get_total_weight,
)


cdef struct SplitScore:
    double gain  # in bits, times the non-missing fraction of the node's weight
    double split_information  # in bits, with missing values as one more branch
    double non_missing_weight
    Py_ssize_t admissible_count  # admissible thresholds, or branches above the minimum weight
    Py_ssize_t left_count  # sorted samples below the threshold of a numeric feature

# The conditions that a threshold must satisfy.
cdef struct ThresholdConstraints:
    double min_child_weight  # of the non-missing samples
    double min_gap
    # A threshold must exceed the best gain by `tolerance`. Both are in nats times the node weight.
    double initial_best_gain
    double tolerance

# The distinct values of a numeric feature in the training set, in ascending order.
cdef struct DistinctValues:
    const int64_t* sort_keys

cdef struct ClassScanState:
    double total_weight
    double left_weight
    double entropy_term  # x log x summed over both children, at the last admissible threshold
    bint is_stale

cdef struct ChildClassCounts:
    int64_t left
    int64_t total  # storing the right count instead would lengthen the scan's dependency chain

cdef struct GainEvaluator:
    Py_ssize_t class_count
    ClassScanState* class_states
    int32_t* stale_classes  # the classes whose entropy_term is out of date
    ChildClassCounts* class_counts  # [class]; used if every weight is 1
    const double* xlogx_table  # [count]


cdef inline int init_gain_evaluator(
    GainEvaluator* evaluator, Arena* arena, Py_ssize_t class_count, const double* xlogx_table
) except -1 nogil:
    evaluator.class_count, evaluator.xlogx_table = class_count, xlogx_table
    evaluator.class_states = <ClassScanState*>allocate_zeroed(
        arena, class_count * sizeof(ClassScanState)
    )
    evaluator.stale_classes = <int32_t*>allocate_zeroed(arena, (class_count + 1) * sizeof(int32_t))
    evaluator.class_counts = <ChildClassCounts*>allocate_zeroed(
        arena, class_count * sizeof(ChildClassCounts)
    )
    return 0


cdef inline double compute_split_information(
    double branch_terms, double non_missing_weight, double weight
) noexcept nogil:
    """Return the entropy of the branch weights in bits, with missing values as one more branch.

    `branch_terms` is the sum of x log x over the non-missing weights of the branches.
    """
    cdef double missing_term = compute_xlogx(weight - non_missing_weight)
    return max(nats_to_bits(compute_xlogx(weight) - branch_terms - missing_term) / weight, 0.0)


cdef inline bint exceeds_min_gap(
    const RankedSample* entries, const ColumnView* column, const DistinctValues* distinct_values,
    double min_gap,
) noexcept nogil:
    """Return whether the values of entries[0] and entries[1] differ by more than `min_gap`."""
    return min_gap == 0 or (
        sort_key_to_value(column, distinct_values.sort_keys[entries[0].rank]) + min_gap
        < sort_key_to_value(column, distinct_values.sort_keys[entries[1].rank])
    )


cdef inline double init_class_totals(
    GainEvaluator* evaluator, const NodeSamples* samples, const RankedSample* entries,
    Py_ssize_t entry_count, const int64_t* node_sums, const FixedPointScale* scale,
) noexcept nogil:
    """Reset the class states to the class weights of `entries`, and return their sum."""
    cdef ClassScanState* class_states = evaluator.class_states
    cdef bint has_no_missing = entry_count == samples.sample_count
    cdef double non_missing_weight = 0
    cdef uint32_t sample
    cdef Py_ssize_t i
    for i in range(evaluator.class_count):
        class_states[i] = ClassScanState(
            fixed_to_weight(scale, node_sums[i]) if has_no_missing else 0, 0, 0, False
        )
    if not has_no_missing:
        for i in range(entry_count):
            sample = entries[i].sample_index
            class_states[samples.labels[sample]].total_weight += samples.weights[sample]
    for i in range(evaluator.class_count):
        non_missing_weight += class_states[i].total_weight
    return non_missing_weight


cdef inline double scan_unit_weight_samples(
    GainEvaluator* evaluator, const NodeSamples* samples, const RankedSample* entries,
    Py_ssize_t entry_count, const ColumnView* column, const DistinctValues* distinct_values,
    ThresholdConstraints constraints, SplitScore* score,
) noexcept nogil:
    """Store the best threshold in `score`, and return the weight of its left child.

    Every weight is 1, so each x log x term is a table lookup.
    """
    cdef const double* xlogx = evaluator.xlogx_table
    cdef const int32_t* labels = samples.labels
    cdef ChildClassCounts* counts = evaluator.class_counts
    cdef double term_sum = xlogx[entry_count], gain
    cdef double gain_cutoff = constraints.initial_best_gain + constraints.tolerance
    cdef Py_ssize_t min_child_count = <Py_ssize_t>constraints.min_child_weight + 1
    cdef Py_ssize_t threshold_count = 0, label, i
    cdef int64_t left_count, right_count
    for label in range(evaluator.class_count):
        counts[label] = ChildClassCounts(0, <int64_t>evaluator.class_states[label].total_weight)
    for i in range(1, entry_count - min_child_count + 1):
        label = labels[entries[i - 1].sample_index]
        left_count = counts[label].left
        right_count = counts[label].total - left_count
        counts[label].left = left_count + 1
        term_sum += (
            (xlogx[left_count + 1] - xlogx[left_count])
            - (xlogx[right_count] - xlogx[right_count - 1])
        )
        if (
            entries[i - 1].rank == entries[i].rank or i < min_child_count
            or not exceeds_min_gap(entries + i - 1, column, distinct_values, constraints.min_gap)
        ):
            continue
        threshold_count += 1
        gain = term_sum - (xlogx[i] + xlogx[entry_count - i])
        if gain > gain_cutoff:
            score.gain, score.left_count, gain_cutoff = gain, i, gain + constraints.tolerance
    score.admissible_count = threshold_count
    return score.left_count


cdef inline double scan_weighted_samples(
    GainEvaluator* evaluator, const NodeSamples* samples, const RankedSample* entries,
    Py_ssize_t entry_count, const ColumnView* column, const DistinctValues* distinct_values,
    ThresholdConstraints constraints, SplitScore* score,
) noexcept nogil:
    """Store the best threshold in `score`, and return the weight of its left child.

    Logarithms are computed only at admissible thresholds, and only for the stale classes.
    """
    cdef double non_missing_weight = score.non_missing_weight
    cdef double left_weight = 0, best_left_weight = 0, term, gain
    cdef double term_sum = compute_xlogx(non_missing_weight)
    cdef double gain_cutoff = constraints.initial_best_gain + constraints.tolerance
    cdef Py_ssize_t stale_count = 0, i, label
    cdef ClassScanState* state
    cdef uint32_t sample
    for label in range(evaluator.class_count):
        state = evaluator.class_states + label
        state.entropy_term = compute_xlogx(state.total_weight)
    for i in range(1, entry_count):
        sample = entries[i - 1].sample_index
        state = evaluator.class_states + samples.labels[sample]
        state.left_weight += samples.weights[sample]
        left_weight += samples.weights[sample]
        evaluator.stale_classes[stale_count] = samples.labels[sample]
        stale_count += not state.is_stale
        state.is_stale = True
        if (
            entries[i - 1].rank == entries[i].rank
            or min(left_weight, non_missing_weight - left_weight) <= constraints.min_child_weight
            or not exceeds_min_gap(entries + i - 1, column, distinct_values, constraints.min_gap)
        ):
            continue
        score.admissible_count += 1
        for label in range(stale_count):
            state = evaluator.class_states + evaluator.stale_classes[label]
            term = (
                compute_xlogx(state.left_weight)
                + compute_xlogx(state.total_weight - state.left_weight)
            )
            term_sum += term - state.entropy_term
            state.entropy_term, state.is_stale = term, False
        stale_count = 0
        gain = (
            term_sum
            - (compute_xlogx(left_weight) + compute_xlogx(non_missing_weight - left_weight))
        )
        if gain > gain_cutoff:
            score.gain = gain
            score.left_count = i
            best_left_weight = left_weight
            gain_cutoff = gain + constraints.tolerance
    return best_left_weight


cdef inline SplitScore score_best_threshold(
    GainEvaluator* evaluator, const NodeSamples* samples, const RankedSample* entries,
    Py_ssize_t entry_count, const ColumnView* column, const DistinctValues* distinct_values,
    ThresholdConstraints constraints, double non_missing_weight, double weight,
) noexcept nogil:
    """Return the score of the lowest threshold with maximum gain. Call init_class_totals first.

    The result has a left_count of 0 if no threshold satisfies `constraints`.
    """
    cdef SplitScore score = SplitScore(0, 0, non_missing_weight, 0, 0)
    cdef double left_weight
    if samples.has_unit_weights:
        left_weight = scan_unit_weight_samples(
            evaluator, samples, entries, entry_count, column, distinct_values, constraints, &score
        )
    else:
        left_weight = scan_weighted_samples(
            evaluator, samples, entries, entry_count, column, distinct_values, constraints, &score
        )
    score.gain = max(nats_to_bits(score.gain) / weight, 0.0)
    score.split_information = compute_split_information(
        compute_xlogx(left_weight) + compute_xlogx(non_missing_weight - left_weight),
        non_missing_weight, weight,
    )
    return score


cdef inline double sum_branch_impurities(
    const CategoryHistogram* histogram, Criterion criterion, const TargetView* targets,
    const FixedPointScale* scale,
) noexcept nogil:
    """Return the summed impurity of the non-missing categories, in fixed-point units."""
    cdef const int64_t* sums
    cdef double impurity = 0
    cdef Py_ssize_t i
    for i in range(count_non_missing_categories(histogram)):
        sums = get_category_sums(histogram, histogram.present_categories[i])
        impurity += compute_impurity(
            criterion, sums, targets.sum_count, get_total_weight(targets, sums), scale
        )
    return impurity


cdef inline SplitScore score_category_histogram(
    const CategoryHistogram* histogram, const TargetView* targets, const FixedPointScale* scale,
    const int64_t* node_sums, int64_t* non_missing_sums, double min_branch_weight,
) noexcept nogil:
    """Return the score of the split with one branch per non-missing category.

    `non_missing_sums` is a scratch buffer.
    """
    cdef const int64_t* missing_sums = get_category_sums(histogram, histogram.missing_category)
    cdef double weight = get_total_weight(targets, node_sums), branch_weight, branch_terms = 0
    cdef SplitScore score = SplitScore(0, 0, 0, 0, 0)
    cdef int64_t non_missing_weight
    cdef Py_ssize_t i
    for i in range(targets.sum_count):
        non_missing_sums[i] = node_sums[i] - missing_sums[i]
    non_missing_weight = get_total_weight(targets, non_missing_sums)
    for i in range(count_non_missing_categories(histogram)):
        branch_weight = fixed_to_weight(
            scale,
            get_total_weight(
                targets, get_category_sums(histogram, histogram.present_categories[i])
            ),
        )
        branch_terms += compute_xlogx(branch_weight)
        score.admissible_count += branch_weight > min_branch_weight
    score.non_missing_weight = fixed_to_weight(scale, non_missing_weight)
    score.gain = max(nats_to_bits(
        compute_impurity(ENTROPY, non_missing_sums, targets.sum_count, non_missing_weight, scale)
        - sum_branch_impurities(histogram, ENTROPY, targets, scale)
    ) / weight, 0.0)
    score.split_information = compute_split_information(
        branch_terms, score.non_missing_weight, fixed_to_weight(scale, weight)
    )
    return score
