"""Detection of the branches of a wide multiway split that will be leaves, without visiting them.

A missing sample (node_samples.pxd) goes to every branch, and every other sample goes to one. This
file calls them *shared* and *exclusive*, because "non-missing" here also refers to the features
that could split a branch. Visiting all branches of an identifier column takes quadratic time, but a
leaf needs only the class totals of the shared samples. A branch is certain to be a leaf if it meets
a stopping rule or if no feature can split it.
"""

from libc.math cimport M_LN2
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from fasttree._core.common.deterministic_math cimport compute_log_ratio, compute_xlogx
from fasttree._core.data.column cimport ColumnView, sort_key_to_value
from fasttree._core.multiway.information_gain cimport DistinctValues, ThresholdConstraints
from fasttree._core.multiway.node_samples cimport ALL_BRANCHES, NodeSamples, RankedSample
from fasttree._core.multiway.split_selection cimport (
    MultiwayParameterStruct,
    init_threshold_constraints,
    meets_stopping_rule,
)
from fasttree._core.statistics.category_histogram cimport (
    CategoryHistogram,
    count_non_missing_categories,
    get_category_sums,
)
from fasttree._core.statistics.target_sums cimport FixedPointScale, fixed_to_weight


cdef enum BranchState:
    BRANCH_IS_LEAF  # because of its depth, weight or purity
    BRANCH_UNDECIDED  # none of the features examined so far can split it
    BRANCH_MAY_SPLIT

cdef struct BranchSummary:
    BranchState state
    double missing_fraction  # the fraction of each shared sample's weight that goes to this branch
    double weight
    double weighted_entropy  # entropy in nats, times `weight`
    # The remaining fields describe the numeric feature that is being examined.
    Py_ssize_t exclusive_sample_count
    double exclusive_weight
    double left_weight_limits[2]  # a threshold is admissible if its left weight is between these
    Py_ssize_t crossing_indices[2]  # the first positions where the left weight exceeds each limit

# Sums over the shared samples before one position in the sorted samples of a feature.
cdef struct SharedPrefixSum:
    double weight
    Py_ssize_t threshold_count  # thresholds between consecutive shared samples


cdef inline void summarize_branches(
    BranchSummary* branches, const CategoryHistogram* histogram, const FixedPointScale* scale,
    Py_ssize_t class_count, const MultiwayParameterStruct* parameters, Py_ssize_t depth,
    double non_missing_weight,
) noexcept nogil:
    """Apply the stopping rules to each category of `histogram`, as a node at `depth`."""
    cdef const int64_t* missing_sums = get_category_sums(histogram, histogram.missing_category)
    cdef const int64_t* sums
    cdef BranchSummary* branch
    cdef double class_weight, majority_weight
    cdef int64_t total
    cdef Py_ssize_t index, label
    for index in range(count_non_missing_categories(histogram)):
        branch = branches + index
        sums = get_category_sums(histogram, histogram.present_categories[index])
        total = 0
        for label in range(class_count):
            total += sums[label]
        branch.missing_fraction = fixed_to_weight(scale, total) / non_missing_weight
        branch.weight = branch.weighted_entropy = majority_weight = 0
        for label in range(class_count):
            class_weight = (
                fixed_to_weight(scale, sums[label])
                + branch.missing_fraction * fixed_to_weight(scale, missing_sums[label])
            )
            branch.weight += class_weight
            branch.weighted_entropy -= compute_xlogx(class_weight)
            majority_weight = max(majority_weight, class_weight)
        branch.weighted_entropy += compute_xlogx(branch.weight)
        branch.state = BRANCH_UNDECIDED
        if meets_stopping_rule(parameters, depth, branch.weight, branch.weight - majority_weight):
            branch.state = BRANCH_IS_LEAF


cdef inline void mark_all_splittable(
    BranchSummary* branches, Py_ssize_t branch_count
) noexcept nogil:
    cdef Py_ssize_t index
    for index in range(branch_count):
        if branches[index].state == BRANCH_UNDECIDED:
            branches[index].state = BRANCH_MAY_SPLIT


cdef inline void compute_shared_prefix_sums(
    SharedPrefixSum* prefixes, BranchSummary* branches, const NodeSamples* samples,
    const RankedSample* entries, Py_ssize_t entry_count, const ColumnView* column,
    const DistinctValues* distinct_values, double min_gap,
) noexcept nogil:
    """Fill `prefixes[0 : entry_count + 1]`, and add the exclusive entries to their branches."""
    cdef const RankedSample* previous = NULL
    cdef int32_t branch
    cdef Py_ssize_t i
    prefixes[0] = SharedPrefixSum(0, 0)
    for i in range(entry_count):
        prefixes[i + 1], branch = prefixes[i], samples.branches[entries[i].sample_index]
        if branch != ALL_BRANCHES:
            branches[branch].exclusive_sample_count += 1
            branches[branch].exclusive_weight += samples.weights[entries[i].sample_index]
            continue
        prefixes[i + 1].weight += samples.weights[entries[i].sample_index]
        if previous != NULL:
            prefixes[i + 1].threshold_count += (
                sort_key_to_value(column, distinct_values.sort_keys[previous.rank]) + min_gap
                < sort_key_to_value(column, distinct_values.sort_keys[entries[i].rank])
            )
        previous = entries + i


cdef inline void update_crossing_indices(
    BranchSummary* branch, const SharedPrefixSum* prefixes, Py_ssize_t start
) noexcept nogil:
    """Lower `branch.crossing_indices`, given `branch.exclusive_weight` before position `start`."""
    cdef Py_ssize_t low, high, middle
    cdef int limit_index
    for limit_index in range(2):
        low, high = start, branch.crossing_indices[limit_index]
        while low < high:
            middle = (low + high) // 2
            if (
                branch.exclusive_weight + branch.missing_fraction * prefixes[middle].weight
                > branch.left_weight_limits[limit_index]
            ):
                high = middle
            else:
                low = middle + 1
        branch.crossing_indices[limit_index] = high


cdef inline bint may_have_threshold(
    const BranchSummary* branch, const SharedPrefixSum* prefixes, const RankedSample* entries
) noexcept nogil:
    """Return False if no threshold is admissible, or if no gain can exceed C4.5's penalty."""
    cdef Py_ssize_t first = branch.crossing_indices[0], end = branch.crossing_indices[1]
    if first >= end or entries[first - 1].rank == entries[end - 1].rank:
        return False
    # This is a lower bound, because an exclusive sample can divide the interval between two shared
    # samples into intervals that are both smaller than min_gap.
    cdef Py_ssize_t threshold_count = (
        prefixes[end].threshold_count
        - prefixes[first].threshold_count
        - 1
        - branch.exclusive_sample_count
    )
    cdef double max_gain = min(branch.weighted_entropy, branch.weight * M_LN2)
    return (
        threshold_count < 2 or compute_log_ratio(threshold_count, 1, threshold_count - 1) < max_gain
    )


cdef inline void mark_splittable_by_threshold(
    BranchSummary* branches, Py_ssize_t branch_count, SharedPrefixSum* prefixes,
    const NodeSamples* samples, const RankedSample* entries, Py_ssize_t entry_count,
    const ColumnView* column, const DistinctValues* distinct_values,
    const MultiwayParameterStruct* parameters,
) noexcept nogil:
    """Mark the branches that C4.5 may split on the numeric feature with the sorted `entries`.

    C4.5 subtracts the logarithm of the number of admissible thresholds from the gain. The shared
    samples make that number large, while a branch with few rows has a small maximum gain.
    """
    cdef BranchSummary* branch
    cdef ThresholdConstraints constraints
    cdef double non_missing_weight
    cdef Py_ssize_t i
    for i in range(branch_count):
        branches[i].exclusive_sample_count, branches[i].exclusive_weight = 0, 0
    compute_shared_prefix_sums(
        prefixes, branches, samples, entries, entry_count, column, distinct_values,
        parameters.min_gap,
    )
    for i in range(branch_count):
        branch = branches + i
        if branch.state == BRANCH_UNDECIDED:
            non_missing_weight = (
                branch.exclusive_weight + branch.missing_fraction * prefixes[entry_count].weight
            )
            init_threshold_constraints(
                parameters, &constraints, INT32_MAX, non_missing_weight, branch.weight
            )
            branch.left_weight_limits[0] = constraints.min_child_weight
            branch.left_weight_limits[1] = non_missing_weight - constraints.min_child_weight
            branch.crossing_indices[0] = branch.crossing_indices[1] = entry_count
            branch.exclusive_weight = 0
            update_crossing_indices(branch, prefixes, 1)
    for i in range(entry_count):
        if samples.branches[entries[i].sample_index] != ALL_BRANCHES:
            branch = branches + samples.branches[entries[i].sample_index]
            if branch.state == BRANCH_UNDECIDED:
                branch.exclusive_weight += samples.weights[entries[i].sample_index]
                update_crossing_indices(branch, prefixes, i + 1)
    for i in range(branch_count):
        branch = branches + i
        if branch.state == BRANCH_UNDECIDED and may_have_threshold(branch, prefixes, entries):
            branch.state = BRANCH_MAY_SPLIT
