"""Splitting of one multiway tree node: score each feature, select one, and assign the branches."""

from libc.stdint cimport int32_t, int64_t, uint32_t

from fasttree._core.builder.node_records cimport (
    NodeRecordList,
    record_category,
    record_split,
    record_threshold,
)
from fasttree._core.common.arena cimport GrowableBuffer, reserve_buffer
from fasttree._core.common.array_pointers cimport FLOAT_KIND
from fasttree._core.common.cancellation cimport CancellationToken, poll_cancellation
from fasttree._core.criteria.criterion cimport ENTROPY, compute_impurity
from fasttree._core.data.column cimport ColumnView, float_to_sort_key, read_categories
from fasttree._core.data.threshold cimport compute_threshold
from fasttree._core.multiway.information_gain cimport (
    DistinctValues,
    GainEvaluator,
    SplitScore,
    ThresholdConstraints,
    init_class_totals,
    score_best_threshold,
    score_category_histogram,
)
from fasttree._core.multiway.leaf_branch_detection cimport (
    BRANCH_MAY_SPLIT,
    BranchSummary,
    SharedPrefixSum,
    mark_all_splittable,
    mark_splittable_by_threshold,
    summarize_branches,
)
from fasttree._core.multiway.node_samples cimport (
    ALL_BRANCHES,
    NodeSamples,
    RankedSample,
    count_represented_rows,
    finalize_branch_range,
    get_sorted_samples,
)
from fasttree._core.multiway.split_selection cimport (
    MultiwayParameterStruct,
    check_split_admissibility,
    get_min_branch_weight,
    init_threshold_constraints,
    meets_stopping_rule,
    select_best_feature,
)
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.category_histogram cimport (
    CategoryHistogram,
    accumulate_category_rows,
    begin_category_histogram,
    count_non_missing_categories,
    finish_category_histogram,
    get_category_row_count,
)
from fasttree._core.statistics.fixed_point cimport fit_scale_and_sum
from fasttree._core.statistics.target_sums cimport (
    CLASSIFICATION_TARGETS,
    TargetView,
    fixed_to_weight,
    get_total_weight,
)
from fasttree._core.tree.split_types cimport MIN_WIDE_SPLIT_SIZE


cdef extern from *:
    # From this weight (2 ** 32) upward, rounding to a node's fixed-point scale can make a category
    # appear to be below the minimum branch weight when it is not.
    const double MAX_PRECISE_NODE_WEIGHT "4294967296.0"

# The state of one thread.
cdef struct MultiwaySplitter:
    MultiwayParameterStruct parameters
    const ColumnView* columns
    const DistinctValues* distinct_values  # [feature]
    Py_ssize_t feature_count
    const uint32_t* identity_indices  # 0, 1, 2, ...
    const int32_t* row_multiplicities  # [row]; NULL if no identical rows were merged
    GrowableBuffer wide_split_buffer
    CancellationToken cancellation_token
    GainEvaluator gain_evaluator
    CategoryHistogram category_histogram
    int64_t* non_missing_sums
    SplitScore* feature_scores  # [feature]
    # The current node:
    NodeSamples* samples
    TargetView targets
    TrainingNode node
    double node_weight


cdef inline bint begin_multiway_node(
    MultiwaySplitter* splitter, NodeSamples* samples
) noexcept nogil:
    """Make `samples` the current node, compute its statistics, and return whether it may split."""
    cdef TrainingNode* node = &splitter.node
    cdef TargetView* targets = &splitter.targets
    cdef int64_t majority_weight = 0
    cdef Py_ssize_t label
    splitter.samples = samples
    node.row_count = count_represented_rows(samples, splitter.row_multiplicities)
    targets.kind, targets.labels = CLASSIFICATION_TARGETS, samples.labels
    targets.weights = NULL if samples.has_unit_weights else samples.weights
    fit_scale_and_sum(
        &node.scale, node.sums, targets, splitter.identity_indices, samples.sample_count
    )
    node.weight = get_total_weight(targets, node.sums)
    node.impurity = compute_impurity(
        ENTROPY, node.sums, targets.sum_count, node.weight, &node.scale
    )
    splitter.node_weight = fixed_to_weight(&node.scale, node.weight)
    for label in range(targets.sum_count):
        majority_weight = max(majority_weight, node.sums[label])
    return node.weight > majority_weight and not meets_stopping_rule(
        &splitter.parameters, node.depth, splitter.node_weight,
        fixed_to_weight(&node.scale, node.weight - majority_weight),
    )


cdef inline void build_branch_histogram(
    MultiwaySplitter* splitter, int32_t branch_count
) noexcept nogil:
    """Build the class histogram of the branches. Index `branch_count` holds missing values."""
    begin_category_histogram(
        &splitter.category_histogram, branch_count, splitter.samples.sample_count
    )
    accumulate_category_rows(
        &splitter.category_histogram, <const uint32_t*>splitter.samples.branches, False,
        splitter.identity_indices, splitter.samples.sample_count, &splitter.targets,
        &splitter.node.scale,
    )
    finish_category_histogram(&splitter.category_histogram)


cdef inline void build_feature_branch_histogram(
    MultiwaySplitter* splitter, const ColumnView* column
) noexcept nogil:
    cdef NodeSamples* samples = splitter.samples
    read_categories(column, samples.rows, samples.sample_count, <uint32_t*>samples.branches)
    build_branch_histogram(splitter, column.category_count)


cdef inline SplitScore score_branch_histogram(MultiwaySplitter* splitter) noexcept nogil:
    return score_category_histogram(
        &splitter.category_histogram, &splitter.targets, &splitter.node.scale, splitter.node.sums,
        splitter.non_missing_sums, get_min_branch_weight(&splitter.parameters),
    )


cdef inline Py_ssize_t count_non_missing_rows(
    const MultiwaySplitter* splitter, const RankedSample* entries, Py_ssize_t entry_count
) noexcept nogil:
    cdef Py_ssize_t row_count = 0, i
    if splitter.row_multiplicities == NULL:
        return entry_count
    for i in range(entry_count):
        row_count += splitter.row_multiplicities[splitter.samples.rows[entries[i].sample_index]]
    return row_count


cdef inline SplitScore score_feature_split(
    MultiwaySplitter* splitter, int32_t feature, const RankedSample* entries
) noexcept nogil:
    """Return the score of the best split on `feature`, with a gain of -1 if it is inadmissible."""
    cdef const ColumnView* column = splitter.columns + feature
    cdef NodeSamples* samples = splitter.samples
    cdef Py_ssize_t entry_count = samples.sorted_counts[feature], row_count
    cdef SplitScore score = SplitScore(-1, 0, 0, 0, 0)
    cdef ThresholdConstraints constraints
    cdef double non_missing_weight
    if entry_count < 0:
        return score
    if column.category_count:
        build_feature_branch_histogram(splitter, column)
        if count_non_missing_categories(&splitter.category_histogram) < 2:
            samples.sorted_counts[feature] = -1
            return score
        score = score_branch_histogram(splitter)
        # The weight of a category never grows with depth, so the descendants can skip an identifier
        # column whose categories are all too small.
        if (
            splitter.parameters.is_c45
            and score.admissible_count < 2
            and splitter.node_weight < MAX_PRECISE_NODE_WEIGHT
        ):
            samples.sorted_counts[feature] = -1
    else:
        non_missing_weight = init_class_totals(
            &splitter.gain_evaluator, samples, entries, entry_count, splitter.node.sums,
            &splitter.node.scale,
        )
        row_count = count_non_missing_rows(splitter, entries, entry_count)
        if init_threshold_constraints(
            &splitter.parameters, &constraints, row_count, non_missing_weight, splitter.node_weight
        ):
            score = score_best_threshold(
                &splitter.gain_evaluator, samples, entries, entry_count, column,
                splitter.distinct_values + feature, constraints, non_missing_weight,
                splitter.node_weight,
            )
    if not check_split_admissibility(&splitter.parameters, &score, column, splitter.node_weight):
        score.gain = -1
    return score


cdef inline void assign_threshold_branches(
    NodeSamples* samples, int32_t feature, Py_ssize_t left_count, int32_t missing_branch
) noexcept nogil:
    cdef const RankedSample* entries = get_sorted_samples(samples, feature)
    cdef Py_ssize_t i
    for i in range(samples.sample_count):
        samples.branches[i] = missing_branch
    for i in range(samples.sorted_counts[feature]):
        samples.branches[entries[i].sample_index] = i >= left_count


cdef inline (int64_t, int64_t) find_threshold_neighbors(
    const MultiwaySplitter* splitter, int32_t feature, Py_ssize_t left_count
) noexcept nogil:
    """Return the sort keys on both sides of the threshold after `left_count` sorted samples.

    C4.5 lowers the threshold to the nearest value in the training set, which is then both keys.
    """
    cdef const ColumnView* column = splitter.columns + feature
    cdef const int64_t* keys = splitter.distinct_values[feature].sort_keys
    cdef const RankedSample* entries = get_sorted_samples(splitter.samples, feature)
    cdef Py_ssize_t low = entries[left_count - 1].rank, high = entries[left_count].rank, middle
    cdef int64_t midpoint = (keys[low] >> 1) + (keys[high] >> 1) + (keys[low] & keys[high] & 1)
    if not splitter.parameters.is_c45:
        return keys[low], keys[high]
    if column.dtype_kind == FLOAT_KIND:
        midpoint = float_to_sort_key(compute_threshold(column, keys[low], keys[high]))
    while high - low > 1:
        middle = (low + high) // 2
        if keys[middle] <= midpoint:
            low = middle
        else:
            high = middle
    return keys[low], keys[low]


cdef inline int mark_leaf_branches(
    MultiwaySplitter* splitter, double non_missing_weight
) except -1 nogil:
    """Renumber the branches in order, with an even index for each one that will be a leaf.

    splitter.category_histogram must hold the histogram of the split.
    """
    cdef NodeSamples* samples = splitter.samples
    cdef const CategoryHistogram* histogram = &splitter.category_histogram
    cdef const MultiwayParameterStruct* parameters = &splitter.parameters
    cdef const RankedSample* entries = samples.sorted_samples
    cdef const ColumnView* column
    cdef Py_ssize_t branch_count = count_non_missing_categories(histogram), feature, entry_count, i
    cdef BranchSummary* branches = <BranchSummary*>reserve_buffer(
        &splitter.wide_split_buffer,
        branch_count * sizeof(BranchSummary) + (samples.sample_count + 1) * sizeof(SharedPrefixSum)
        + histogram.missing_category * sizeof(int32_t),
    )
    cdef SharedPrefixSum* prefixes = <SharedPrefixSum*>(branches + branch_count)
    cdef int32_t* index_by_category = <int32_t*>(prefixes + samples.sample_count + 1)
    for i in range(branch_count):
        index_by_category[histogram.present_categories[i]] = i
    for i in range(samples.sample_count):
        if samples.branches[i] != ALL_BRANCHES:
            samples.branches[i] = index_by_category[samples.branches[i]]
    summarize_branches(
        branches, histogram, &splitter.node.scale, splitter.targets.sum_count, parameters,
        splitter.node.depth + 1, non_missing_weight,
    )
    for feature in range(splitter.feature_count):
        column, entry_count = splitter.columns + feature, samples.sorted_counts[feature]
        if column.category_count:
            # C4.5 splits on a high-cardinality feature only if another feature is admissible too.
            if entry_count >= 0 and column.category_count < parameters.high_cardinality_threshold:
                mark_all_splittable(branches, branch_count)
        elif entry_count > 0 and entries[0].rank != entries[entry_count - 1].rank:
            if parameters.is_c45:
                mark_splittable_by_threshold(
                    branches, branch_count, prefixes, samples, entries, entry_count, column,
                    splitter.distinct_values + feature, parameters,
                )
                poll_cancellation(&splitter.cancellation_token, 16 * entry_count)
            else:
                mark_all_splittable(branches, branch_count)
        entries += max(entry_count, 0)
    for i in range(samples.sample_count):
        if samples.branches[i] != ALL_BRANCHES:
            samples.branches[i] = (
                2 * samples.branches[i] + (branches[samples.branches[i]].state == BRANCH_MAY_SPLIT)
            )
    samples.are_even_branches_leaves = True
    return 0


cdef inline bint split_multiway_node(
    MultiwaySplitter* splitter, NodeRecordList* records
) except -1 nogil:
    """Record the best split of the current node, and assign each sample to a branch.

    Return False if the node has no admissible split.
    """
    cdef NodeSamples* samples = splitter.samples
    cdef const RankedSample* entries = samples.sorted_samples
    cdef const ColumnView* column
    cdef const SplitScore* score
    cdef int64_t lower, upper
    cdef int32_t feature
    cdef Py_ssize_t i
    for feature in range(splitter.feature_count):
        splitter.feature_scores[feature] = score_feature_split(splitter, feature, entries)
        entries += max(samples.sorted_counts[feature], 0)
        poll_cancellation(&splitter.cancellation_token, 2 * samples.sample_count)
    feature = select_best_feature(
        &splitter.parameters, splitter.feature_scores, splitter.columns, splitter.feature_count,
        splitter.node_weight,
    )
    if feature < 0:
        return False

    column, score = splitter.columns + feature, splitter.feature_scores + feature
    record_split(
        records, feature, score.gain * splitter.node_weight / splitter.parameters.total_weight,
        False,
    )
    samples.are_even_branches_leaves = False
    if column.category_count:
        build_feature_branch_histogram(splitter, column)
        for i in range(count_non_missing_categories(&splitter.category_histogram)):
            record_category(records, splitter.category_histogram.present_categories[i])
        for i in range(samples.sample_count):
            if samples.branches[i] == column.category_count:
                samples.branches[i] = ALL_BRANCHES
        samples.sorted_counts[feature] = -1
        if (
            count_non_missing_categories(&splitter.category_histogram) >= MIN_WIDE_SPLIT_SIZE
            and get_category_row_count(
                &splitter.category_histogram, column.category_count
            ) >= MIN_WIDE_SPLIT_SIZE
        ):
            mark_leaf_branches(splitter, score.non_missing_weight)
    else:
        lower, upper = find_threshold_neighbors(splitter, feature, score.left_count)
        record_threshold(records, column, lower, upper)
        assign_threshold_branches(samples, feature, score.left_count, ALL_BRANCHES)
    samples.non_missing_weight = score.non_missing_weight
    finalize_branch_range(samples)
    return True
