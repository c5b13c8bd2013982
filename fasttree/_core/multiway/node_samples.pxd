"""The weighted samples of a multiway tree node, and their partitioning among its branches.

A sample is a training row with a weight. The weight is a fraction of the row's weight if the row
has a missing value at a split above the node. A node owns its samples and, for each numeric
feature, a list of the non-missing samples sorted by that feature.

A split is applied by bisecting its range of branches repeatedly. A *missing sample*, in which the
split feature is missing, is copied into both halves. The larger half stays in place, so memory is
linear in the input size.
"""

from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.stdlib cimport malloc

from fasttree._core.common.arena cimport raise_memory_error


cdef enum:
    ALL_BRANCHES = -1  # the branch of a sample whose value of the split feature is missing

cdef struct RankedSample:
    uint32_t sample_index
    uint32_t rank  # among the distinct values of the feature in the training set

# The arrays follow the struct in the same allocation.
cdef struct NodeSamples:
    Py_ssize_t sample_count
    bint has_unit_weights  # every weight is 1
    double non_missing_weight  # of the split that is being applied
    int32_t min_branch  # the range of that split's branches among these samples, inclusive
    int32_t max_branch
    bint are_even_branches_leaves  # true after mark_leaf_branches has renumbered the branches
    Py_ssize_t merged_row_count  # training rows whose samples merge_missing_samples removed
    double* weights
    RankedSample* sorted_samples  # the sorted lists of all features, concatenated
    uint32_t* rows
    int32_t* labels
    int32_t* branches
    int32_t* sorted_counts  # [feature]; -1 if the feature cannot split these samples

# The index of a sample in each half of a bisection, or -1 if it is not in that half.
cdef struct SampleDestinations:
    int32_t kept_index
    int32_t moved_index


cdef inline NodeSamples* allocate_node_samples(
    Py_ssize_t sample_count, Py_ssize_t entry_count, Py_ssize_t feature_count
) except NULL nogil:
    # Branchless loops write one element past the end of each array.
    cdef Py_ssize_t capacity = sample_count + 1
    cdef size_t byte_count = (
        sizeof(NodeSamples) + capacity * (sizeof(double) + 3 * sizeof(int32_t))
        + (entry_count + 1) * sizeof(RankedSample) + feature_count * sizeof(int32_t)
    )
    cdef NodeSamples* samples = <NodeSamples*>malloc(byte_count)
    if samples == NULL:
        raise_memory_error(byte_count)
    samples.sample_count, samples.merged_row_count = sample_count, 0
    samples.are_even_branches_leaves = False
    samples.weights = <double*>(samples + 1)
    samples.sorted_samples = <RankedSample*>(samples.weights + capacity)
    samples.rows = <uint32_t*>(samples.sorted_samples + entry_count + 1)
    samples.labels = <int32_t*>(samples.rows + capacity)
    samples.branches = samples.labels + capacity
    samples.sorted_counts = samples.branches + capacity
    return samples


cdef inline const RankedSample* get_sorted_samples(
    const NodeSamples* samples, Py_ssize_t feature
) noexcept nogil:
    cdef Py_ssize_t start = 0, previous_feature
    for previous_feature in range(feature):
        start += max(samples.sorted_counts[previous_feature], 0)
    return samples.sorted_samples + start


cdef inline void copy_sample(
    NodeSamples* target, Py_ssize_t target_index, const NodeSamples* source, Py_ssize_t source_index
) noexcept nogil:
    target.weights[target_index] = source.weights[source_index]
    target.rows[target_index] = source.rows[source_index]
    target.labels[target_index] = source.labels[source_index]
    target.branches[target_index] = source.branches[source_index]


cdef inline void finalize_branch_range(NodeSamples* samples) noexcept nogil:
    """Set min_branch and max_branch. If they are equal, scale the weights of missing samples.

    A missing sample keeps the branch's fraction of the non-missing weight of the split.
    """
    cdef const int32_t* branches = samples.branches
    cdef uint32_t min_branch = <uint32_t>ALL_BRANCHES
    cdef int32_t max_branch = 0, min_signed_branch = 0
    cdef double weight = 0, missing_fraction
    cdef Py_ssize_t sample
    for sample in range(samples.sample_count):
        min_branch = min(min_branch, <uint32_t>branches[sample])
        max_branch = max(max_branch, branches[sample])
        min_signed_branch = min(min_signed_branch, branches[sample])
    samples.min_branch, samples.max_branch = min_branch, max_branch
    if samples.min_branch < max_branch or min_signed_branch != ALL_BRANCHES:
        return
    for sample in range(samples.sample_count):
        weight += samples.weights[sample] if branches[sample] == max_branch else 0
    missing_fraction = weight / samples.non_missing_weight
    for sample in range(samples.sample_count):
        samples.weights[sample] *= 1 if branches[sample] == max_branch else missing_fraction
    samples.has_unit_weights = False


cdef inline Py_ssize_t count_represented_rows(
    const NodeSamples* samples, const int32_t* row_multiplicities
) noexcept nogil:
    """Return the number of training rows that `samples` represent.

    `row_multiplicities` comes from merge_identical_rows, and is NULL if no rows were merged.
    """
    cdef Py_ssize_t row_count = samples.merged_row_count, sample
    if row_multiplicities == NULL:
        return row_count + samples.sample_count
    for sample in range(samples.sample_count):
        row_count += row_multiplicities[samples.rows[sample]]
    return row_count


cdef inline bint has_only_leaf_branches(const NodeSamples* samples) noexcept nogil:
    cdef Py_ssize_t sample
    if not samples.are_even_branches_leaves:
        return False
    for sample in range(samples.sample_count):
        if samples.branches[sample] != ALL_BRANCHES and samples.branches[sample] % 2:
            return False
    return True


cdef inline void merge_missing_samples(
    NodeSamples* samples, Py_ssize_t feature_count, const int32_t* row_multiplicities,
    int64_t* sample_by_class, Py_ssize_t class_count,
) noexcept nogil:
    """Merge the samples that go to every branch into one per class, and disable all features.

    `sample_by_class` is a scratch buffer.
    """
    cdef Py_ssize_t row_count = count_represented_rows(samples, row_multiplicities)
    cdef Py_ssize_t kept_count = 0
    cdef Py_ssize_t sample
    cdef Py_ssize_t i
    cdef int64_t* merged
    for i in range(class_count):
        sample_by_class[i] = -1
    for sample in range(samples.sample_count):
        if samples.branches[sample] == ALL_BRANCHES:
            merged = sample_by_class + samples.labels[sample]
            if merged[0] >= 0:
                samples.weights[merged[0]] += samples.weights[sample]
                continue
            merged[0] = kept_count
        copy_sample(samples, kept_count, samples, sample)
        kept_count += 1
    for i in range(feature_count):
        samples.sorted_counts[i] = -1
    samples.sample_count = kept_count
    samples.has_unit_weights = False
    samples.are_even_branches_leaves = False
    samples.merged_row_count += row_count - count_represented_rows(samples, row_multiplicities)


cdef inline void partition_sorted_samples(
    NodeSamples* kept, NodeSamples* moved, const SampleDestinations* destinations,
    Py_ssize_t feature_count,
) noexcept nogil:
    """Distribute each sorted list of `kept` between `kept` and `moved`, preserving its order."""
    cdef const RankedSample* source = kept.sorted_samples
    cdef RankedSample* kept_entries = kept.sorted_samples
    cdef RankedSample* moved_entries = moved.sorted_samples
    cdef Py_ssize_t feature, entry_count, kept_count, moved_count, i
    cdef SampleDestinations destination
    cdef RankedSample entry
    for feature in range(feature_count):
        entry_count = moved.sorted_counts[feature] = kept.sorted_counts[feature]
        if entry_count <= 0:
            continue
        kept_count = moved_count = 0
        for i in range(entry_count):
            entry = source[i]
            destination = destinations[entry.sample_index]
            kept_entries[kept_count] = RankedSample(destination.kept_index, entry.rank)
            moved_entries[moved_count] = RankedSample(destination.moved_index, entry.rank)
            kept_count += destination.kept_index >= 0
            moved_count += destination.moved_index >= 0
        source += entry_count
        kept_entries += finalize_sorted_samples(kept, feature, kept_entries, kept_count)
        moved_entries += finalize_sorted_samples(moved, feature, moved_entries, moved_count)


cdef inline Py_ssize_t finalize_sorted_samples(
    NodeSamples* samples, Py_ssize_t feature, const RankedSample* entries, Py_ssize_t entry_count
) noexcept nogil:
    """Disable `feature` unless `entries` has two distinct values. Return the length retained."""
    cdef bint has_distinct_values = (
        entry_count > 1 and entries[0].rank != entries[entry_count - 1].rank
    )
    samples.sorted_counts[feature] = entry_count if has_distinct_values else -1
    return entry_count if has_distinct_values else 0


cdef inline NodeSamples* bisect_branches(
    NodeSamples* samples, Py_ssize_t feature_count, SampleDestinations* destinations,
    bint* moved_is_right,
) except NULL nogil:
    """Split the branch range in two, move the half with fewer samples out, and return it.

    `destinations` is a scratch buffer, and `moved_is_right` is an output.
    """
    cdef int32_t middle = samples.min_branch + (samples.max_branch - samples.min_branch) // 2
    cdef int32_t branch
    cdef Py_ssize_t sample_count = samples.sample_count
    cdef Py_ssize_t right_count = 0
    cdef Py_ssize_t missing_count = 0
    cdef Py_ssize_t entry_count = 0
    cdef Py_ssize_t kept_count = 0, moved_count, i
    cdef bint is_moved, is_kept
    for i in range(sample_count):
        right_count += samples.branches[i] > middle
        missing_count += samples.branches[i] == ALL_BRANCHES
    moved_is_right[0] = 2 * right_count < sample_count - missing_count
    moved_count = right_count + missing_count if moved_is_right[0] else sample_count - right_count
    for i in range(feature_count):
        entry_count += min(max(samples.sorted_counts[i], 0), moved_count)
    cdef NodeSamples* moved = allocate_node_samples(moved_count, entry_count, feature_count)
    moved.has_unit_weights = samples.has_unit_weights
    moved.non_missing_weight = samples.non_missing_weight
    moved.are_even_branches_leaves = samples.are_even_branches_leaves
    moved.merged_row_count = samples.merged_row_count

    moved_count = 0
    for i in range(sample_count):
        branch = samples.branches[i]
        is_moved = ((branch > middle) == moved_is_right[0]) | (branch == ALL_BRANCHES)
        is_kept = (not is_moved) | (branch == ALL_BRANCHES)
        destinations[i] = SampleDestinations(
            kept_count | (is_kept - 1), moved_count | (is_moved - 1)
        )
        copy_sample(moved, moved_count, samples, i)
        copy_sample(samples, kept_count, samples, i)
        moved_count += is_moved
        kept_count += is_kept
    samples.sample_count = kept_count
    partition_sorted_samples(samples, moved, destinations, feature_count)
    finalize_branch_range(samples)
    finalize_branch_range(moved)
    return moved
