"""C4.5's error-based pruning, with subtree raising.

Each split is compared, bottom up, with a leaf and with its largest child's subtree, by the upper
confidence limits of their errors. Raising that subtree sends rows down branches that they did not
reach in training, so the tree is held as linked nodes whose statistics are recomputed.

A sample is a row with a weight that may be fractional. A "missing sample" is one in which the
feature of the current split is missing; it goes down every branch with a fraction of its weight.
The samples are regrouped in place, and an explicit stack replaces recursion on the tree's depth.
"""

cimport cython
from libc.math cimport INFINITY, fabs, pow, sqrt
from libc.stdint cimport int32_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from fasttree._core.common.arena cimport (
    Arena,
    GrowableBuffer,
    allocate_zeroed,
    free_arena,
    reserve_buffer,
)
from fasttree._core.common.array_pointers cimport (
    get_int32_data,
    get_uint32_data,
    get_writable_float64_data,
    get_writable_int32_data,
)
from fasttree._core.common.cancellation cimport (
    CancellationToken,
    make_cancellation_token,
    poll_cancellation,
)
from fasttree._core.criteria.entropy cimport compute_entropy_bits
from fasttree._core.data.column cimport ColumnView, prefetch_element
from fasttree._core.predictor.flat_tree cimport (
    MISSING_BRANCH,
    FeatureSlotMap,
    FlatNode,
    FlatTree,
    evaluate_split_condition,
    flatten_tree,
    get_feature_slot,
    init_feature_slot_map,
    is_leaf,
    select_slot_columns,
)
from fasttree._core.statistics.target_sums cimport TargetView, make_target_view
from fasttree._core.tree.node_view cimport NodeView, make_split_view
from fasttree._core.tree.split_types cimport MIN_WIDE_SPLIT_SIZE

import numpy as np


cdef extern from *:
    # C4.5 prefers the smaller tree unless its estimated errors are higher by more than this.
    const double PRUNING_ERROR_MARGIN "0.1"
    # Weights and error estimates within this distance are equal, as in Weka's J48.
    const double COMPARISON_TOLERANCE "1e-6"
    # Covers the error of summing the weights of the same samples in a different order.
    const double WEIGHT_SUM_TOLERANCE "1e-9"
    # A branch's fraction must be positive, because restore_missing_samples divides by it.
    const double MIN_BRANCH_FRACTION "1e-30"

cdef enum:
    NO_INDEX = -1
    NO_MORE_BRANCHES = -2
    SAMPLE_PREFETCH_DISTANCE = 24  # between the prefetch of a value and its use
    WORK_PER_SAMPLE = 4  # for poll_cancellation

cdef enum PruningPass:
    PRUNE_SUBTREE
    ESTIMATE_ERRORS  # of a subtree's leaves, if the samples replaced the subtree's current ones
    ESTIMATE_ADDED_ERRORS  # the increase in those errors, if the samples joined the current ones

cdef struct PruningNode:
    int32_t split_node_index  # the node of the grown tree that has its split; NO_INDEX at a leaf
    int32_t branch  # of its parent's split
    int32_t first_child
    int32_t next_sibling
    int32_t row_count
    bint is_pruned
    bint has_fractional_samples  # some split in its subtree has missing samples
    double weight
    double estimated_errors  # summed over the leaves of its subtree

cdef struct WeightedSample:
    double weight
    uint32_t row
    int32_t branch

# A node whose branches are being visited. Its samples are start:end, and those of the current
# branch are child_start:cursor. Between branches, the missing samples lie just before `cursor`.
cdef struct PruningFrame:
    int32_t node_index
    int32_t child_index  # the child that was visited last
    Py_ssize_t start
    Py_ssize_t end
    Py_ssize_t cursor
    Py_ssize_t missing_count
    Py_ssize_t child_start
    double non_missing_weight
    double missing_fraction  # by which the missing samples' weights are currently multiplied
    # At a wide split, a leaf receives the class weights of the missing samples, not the samples.
    bint is_wide
    bint has_missing_class_weights  # ErrorBasedPruner.missing_class_weights is for this frame
    double leaf_fraction  # of those class weights in the current branch; 0 if it has the samples


cdef void sort_samples_by_branch(
    WeightedSample* samples, Py_ssize_t count, WeightedSample* scratch, int32_t max_branch
) noexcept nogil:
    """Sort `samples` with a stable radix sort. The missing samples come first."""
    cdef Py_ssize_t offsets[257]
    cdef Py_ssize_t digit_count, digit, i
    cdef int shift = 0
    while (max_branch + 1) >> shift:
        digit_count = min(((max_branch + 1) >> shift) + 1, 256)
        memset(offsets, 0, (digit_count + 1) * sizeof(Py_ssize_t))
        for i in range(count):
            offsets[((samples[i].branch + 1) >> shift & 255) + 1] += 1
        for digit in range(digit_count):
            offsets[digit + 1] += offsets[digit]
        for i in range(count):
            digit = (samples[i].branch + 1) >> shift & 255
            scratch[offsets[digit]] = samples[i]
            offsets[digit] += 1
        memcpy(samples, scratch, count * sizeof(WeightedSample))
        shift += 8


cdef double sum_sample_weights(const WeightedSample* samples, Py_ssize_t count) noexcept nogil:
    cdef double weight = 0
    cdef Py_ssize_t i
    for i in range(count):
        weight += samples[i].weight
    return weight


cdef double compute_added_errors(
    double weight, double errors, double confidence, double z_score
) noexcept nogil:
    """Return the upper confidence limit of a leaf's errors, minus its training errors."""
    cdef double corrected_errors = errors + 0.5, z_squared = z_score * z_score, added_at_zero
    if confidence > 0.5:
        return 0
    if errors < 1:  # interpolate between the exact binomial limit at 0 and the estimate at 1
        added_at_zero = weight * (1 - pow(confidence, 1 / weight))
        return added_at_zero + errors * (
            compute_added_errors(weight, 1, confidence, z_score) - added_at_zero
        )
    if corrected_errors >= weight:
        return max(weight - errors, 0.0)
    # The Wilson score interval, with a continuity correction.
    return (
        corrected_errors
        + z_squared / 2
        + z_score * sqrt(corrected_errors * (1 - corrected_errors / weight) + z_squared / 4)
    ) / (1 + z_squared / weight) - errors


def estimate_added_errors(double weight, double errors, double confidence, double z_score):
    """Expose compute_added_errors to the tests."""
    return compute_added_errors(weight, errors, confidence, z_score)


@cython.final
cdef class ErrorBasedPruner:
    """Prune one multiway tree with the rows that it was grown on."""

    cdef FlatTree flat_tree
    cdef const ColumnView* columns  # [slot]
    cdef const int32_t* branch_counts  # [node of the grown tree]; 0 unless the split is categorical
    cdef TargetView targets
    cdef double confidence, z_score
    cdef bint uses_subtree_raising
    cdef CancellationToken cancellation_token
    cdef GrowableBuffer node_buffer, class_weight_buffer
    cdef GrowableBuffer frame_stacks[2]  # an estimate runs while PRUNE_SUBTREE is in progress
    cdef PruningNode* nodes
    cdef double* class_weights  # [node][class]
    cdef Py_ssize_t node_count, sample_count, class_count
    cdef WeightedSample* samples
    cdef WeightedSample* estimate_samples
    cdef WeightedSample* scratch_samples
    cdef double* estimate_class_weights  # [class]
    cdef double* missing_class_weights  # [class]
    cdef double missing_weight
    cdef Py_ssize_t missing_row_count
    cdef const int32_t* row_multiplicities  # [row]; NULL if no identical rows were merged
    cdef Arena arena
    cdef object buffer_owners

    def __init__(
        self, tree, columns, targets, confidence, z_score, is_canceled, *, uses_subtree_raising
    ):
        cdef NodeView view = make_split_view(tree.nodes)
        cdef FeatureSlotMap slot_map
        self.buffer_owners = tree, columns, targets, is_canceled
        self.confidence, self.z_score = confidence, z_score
        self.uses_subtree_raising = uses_subtree_raising
        self.cancellation_token = make_cancellation_token(is_canceled)
        self.targets = make_target_view(targets)
        self.row_multiplicities = get_int32_data(
            targets.row_multiplicities, len(targets.y), "row_multiplicities", allow_none=True
        )
        init_feature_slot_map(&slot_map, &self.arena, len(columns))
        self.flat_tree = flatten_tree(tree, &view, NULL, &slot_map, &self.arena)
        self.columns = select_slot_columns(&slot_map, columns, &self.arena)
        self.branch_counts, self.class_count = view.n_levels, self.targets.sum_count
        self.estimate_class_weights = <double*>allocate_zeroed(
            &self.arena, 2 * self.class_count * sizeof(double)
        )
        self.missing_class_weights = self.estimate_class_weights + self.class_count
        self.init_samples(targets.row_indices)
        self.build_linked_nodes(&view)

    def __dealloc__(self):
        free(self.node_buffer.data)
        free(self.class_weight_buffer.data)
        free(self.frame_stacks[0].data)
        free(self.frame_stacks[1].data)
        free_arena(&self.arena)

    cdef int init_samples(self, rows) except -1:
        cdef Py_ssize_t count = len(rows), i
        cdef const uint32_t* row_data = get_uint32_data(rows, count, "rows")
        self.sample_count = count
        self.samples = <WeightedSample*>allocate_zeroed(
            &self.arena, 3 * count * sizeof(WeightedSample)
        )
        self.estimate_samples, self.scratch_samples = self.samples + count, self.samples + 2 * count
        for i in range(count):
            self.samples[i].row, self.samples[i].weight = row_data[i], 1
            if self.targets.weights != NULL:
                self.samples[i].weight = self.targets.weights[row_data[i]]
        return 0

    cdef int32_t create_node(self, int32_t branch, int32_t next_sibling) except -1 nogil:
        """Append a leaf and return its index. This can move `nodes` and `class_weights`."""
        self.node_count += 1
        self.nodes = <PruningNode*>reserve_buffer(
            &self.node_buffer, self.node_count * sizeof(PruningNode)
        )
        self.class_weights = <double*>reserve_buffer(
            &self.class_weight_buffer, self.node_count * self.class_count * sizeof(double)
        )
        self.nodes[self.node_count - 1] = PruningNode(
            NO_INDEX, branch, NO_INDEX, next_sibling, 0, False, False, 0, 0
        )
        return self.node_count - 1

    cdef int build_linked_nodes(self, const NodeView* view) except -1:
        cdef const int32_t* categories = view.levels  # of the current node
        cdef Py_ssize_t node, child, i
        for _ in range(view.node_count):
            self.create_node(0, NO_INDEX)
        for node in range(view.node_count):
            if is_leaf(self.flat_tree.nodes + node):
                continue
            self.nodes[node].split_node_index = node
            self.nodes[node].first_child = child = node + 1
            for i in range(view.n_levels[node] or 2):
                self.nodes[child].branch = categories[i] if view.n_levels[node] else i
                if view.subtree_end[child] < view.subtree_end[node]:
                    self.nodes[child].next_sibling = view.subtree_end[child]
                child = view.subtree_end[child]
            categories += view.n_levels[node]
        return 0

    cdef inline double* get_class_weights(self, int32_t node) noexcept nogil:
        return self.class_weights + node * self.class_count

    cdef inline bint is_leaf_or_empty(self, int32_t node) noexcept nogil:
        return node == NO_INDEX or self.nodes[node].split_node_index == NO_INDEX

    cdef void add_class_weights(
        self, double* class_weights, const WeightedSample* samples, Py_ssize_t count
    ) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(count):
            class_weights[self.targets.labels[samples[i].row]] += samples[i].weight

    cdef void add_missing_class_weights(
        self, double* class_weights, double leaf_fraction
    ) noexcept nogil:
        cdef Py_ssize_t label
        if leaf_fraction:
            for label in range(self.class_count):
                class_weights[label] += leaf_fraction * self.missing_class_weights[label]

    cdef Py_ssize_t count_represented_rows(
        self, const WeightedSample* samples, Py_ssize_t count
    ) noexcept nogil:
        cdef Py_ssize_t row_count = 0, i
        if self.row_multiplicities == NULL:
            return count
        for i in range(count):
            row_count += self.row_multiplicities[samples[i].row]
        return row_count

    cdef double estimate_leaf_errors(self, const double* class_weights) noexcept nogil:
        cdef double weight = 0, majority_weight = 0, errors
        cdef Py_ssize_t label
        for label in range(self.class_count):
            weight += class_weights[label]
            majority_weight = max(majority_weight, class_weights[label])
        if not weight:
            return 0
        errors = weight - majority_weight
        return errors + compute_added_errors(weight, errors, self.confidence, self.z_score)

    cdef double estimate_raised_leaf_errors(
        self, int32_t leaf, const WeightedSample* samples, Py_ssize_t count, double leaf_fraction,
        PruningPass pruning_pass,
    ) noexcept nogil:
        """Return the term of `leaf` in an estimate. NO_INDEX stands for an empty branch."""
        cdef bint keeps_samples = pruning_pass == ESTIMATE_ADDED_ERRORS and leaf != NO_INDEX
        cdef double* class_weights = self.estimate_class_weights
        cdef Py_ssize_t label
        for label in range(self.class_count):
            class_weights[label] = self.get_class_weights(leaf)[label] if keeps_samples else 0
        self.add_class_weights(class_weights, samples, count)
        self.add_missing_class_weights(class_weights, leaf_fraction)
        cdef double previous_errors = self.nodes[leaf].estimated_errors if keeps_samples else 0
        return self.estimate_leaf_errors(class_weights) - previous_errors

    cdef bint update_node_statistics(
        self, int32_t node_index, const WeightedSample* samples, Py_ssize_t count,
        double leaf_fraction,
    ) noexcept nogil:
        """Recompute a node's statistics from `samples`, and return whether it needs pruning."""
        cdef PruningNode* node = self.nodes + node_index
        cdef double* class_weights = self.get_class_weights(node_index)
        cdef double weight = sum_sample_weights(samples, count)
        cdef Py_ssize_t row_count = self.count_represented_rows(samples, count)
        if leaf_fraction:
            weight += leaf_fraction * self.missing_weight
            row_count += self.missing_row_count
        # Raising only adds samples, so a pruned node that has no new ones is unchanged.
        if (
            node.is_pruned
            and node.row_count == row_count
            and fabs(node.weight - weight) < WEIGHT_SUM_TOLERANCE
        ):
            return False
        node.row_count, node.weight = row_count, weight
        node.is_pruned = node.split_node_index == NO_INDEX
        memset(class_weights, 0, self.class_count * sizeof(double))
        self.add_class_weights(class_weights, samples, count)
        self.add_missing_class_weights(class_weights, leaf_fraction)
        node.estimated_errors = self.estimate_leaf_errors(class_weights)
        return not node.is_pruned

    cdef void assign_branches(
        self, int32_t node, WeightedSample* samples, Py_ssize_t count
    ) noexcept nogil:
        cdef const FlatNode* split = self.flat_tree.nodes + self.nodes[node].split_node_index
        cdef const ColumnView* column = self.columns + get_feature_slot(split)
        cdef Py_ssize_t i
        for i in range(count):
            if i + SAMPLE_PREFETCH_DISTANCE < count:
                prefetch_element(column, samples[i + SAMPLE_PREFETCH_DISTANCE].row)
            samples[i].branch = evaluate_split_condition(split, self.columns, samples[i].row)

    cdef PruningFrame create_frame(
        self, int32_t node, WeightedSample* samples, Py_ssize_t start, Py_ssize_t end,
        PruningPass pruning_pass,
    ) noexcept nogil:
        """Sort samples[start:end] by their branch at `node`, and return the node's frame."""
        cdef Py_ssize_t missing_count = 0, i
        cdef int32_t max_branch = 0
        self.assign_branches(node, samples + start, end - start)
        for i in range(start, end):
            missing_count += samples[i].branch == MISSING_BRANCH
            max_branch = max(max_branch, samples[i].branch)
        sort_samples_by_branch(samples + start, end - start, self.scratch_samples, max_branch)
        cdef bint is_wide = (
            missing_count >= MIN_WIDE_SPLIT_SIZE
            and self.branch_counts[self.nodes[node].split_node_index] >= MIN_WIDE_SPLIT_SIZE
        )
        cdef Py_ssize_t cursor = start + missing_count
        cdef PruningFrame frame = PruningFrame(
            node, NO_INDEX, start, end, cursor, missing_count, 0, 0, 0, is_wide, False, 0
        )
        if missing_count:
            frame.non_missing_weight = sum_sample_weights(samples + cursor, end - cursor)
            if pruning_pass == ESTIMATE_ADDED_ERRORS:
                frame.non_missing_weight += self.nodes[node].weight
        return frame

    cdef void restore_missing_samples(
        self, PruningFrame* frame, WeightedSample* samples
    ) noexcept nogil:
        """Move the missing samples to the end of the finished branch, and restore their weights."""
        cdef Py_ssize_t end = frame.cursor, i = frame.child_start
        self.assign_branches(frame.node_index, samples + i, end - i)
        while end > frame.cursor - frame.missing_count:
            if samples[i].branch == MISSING_BRANCH:
                end -= 1
                samples[i], samples[end] = samples[end], samples[i]
                samples[end].weight /= frame.missing_fraction
            else:
                i += 1

    cdef void aggregate_missing_samples(
        self, PruningFrame* frame, WeightedSample* samples
    ) noexcept nogil:
        """Give the current branch, a leaf, the class weights of the missing samples."""
        cdef WeightedSample* missing_samples = samples + frame.child_start
        cdef Py_ssize_t missing_count = frame.missing_count, i
        if not frame.has_missing_class_weights:
            memset(self.missing_class_weights, 0, self.class_count * sizeof(double))
            self.add_class_weights(self.missing_class_weights, missing_samples, missing_count)
            self.missing_weight = sum_sample_weights(missing_samples, missing_count)
            self.missing_row_count = self.count_represented_rows(missing_samples, missing_count)
            frame.has_missing_class_weights = True
        # The leaf's non-missing samples move in front of the missing ones.
        for i in range(frame.cursor - frame.child_start - missing_count):
            missing_samples[i], missing_samples[i + missing_count] = (
                missing_samples[i + missing_count], missing_samples[i]
            )
        frame.leaf_fraction, frame.missing_fraction = frame.missing_fraction, 0

    cdef int32_t advance_to_next_branch(
        self, PruningFrame* frame, WeightedSample* samples, PruningPass pruning_pass
    ) except -3 nogil:
        """Arrange the samples of the next branch in frame.child_start:frame.cursor.

        Return the branch's node, NO_INDEX for an empty branch, or NO_MORE_BRANCHES.
        """
        cdef int32_t next_child = (
            self.nodes[frame.node_index].first_child if frame.child_index == NO_INDEX
            else self.nodes[frame.child_index].next_sibling
        )
        cdef int32_t branch = samples[frame.cursor].branch if frame.cursor < frame.end else NO_INDEX
        cdef Py_ssize_t branch_start = frame.cursor, i
        cdef int32_t child = NO_INDEX
        cdef double branch_weight
        if frame.missing_fraction:
            self.restore_missing_samples(frame, samples)
        if pruning_pass == ESTIMATE_ADDED_ERRORS and frame.missing_count and next_child != NO_INDEX:
            # A branch with no added non-missing samples still gets a fraction of the missing ones.
            if branch == NO_INDEX or self.nodes[next_child].branch < branch:
                branch = self.nodes[next_child].branch
        if branch == NO_INDEX:
            return NO_MORE_BRANCHES
        while next_child != NO_INDEX and self.nodes[next_child].branch < branch:
            frame.child_index, next_child = next_child, self.nodes[next_child].next_sibling
        if next_child != NO_INDEX and self.nodes[next_child].branch == branch:
            child = frame.child_index = next_child
        elif pruning_pass == PRUNE_SUBTREE:
            child = self.create_node(branch, next_child)
            if frame.child_index == NO_INDEX:
                self.nodes[frame.node_index].first_child = child
            else:
                self.nodes[frame.child_index].next_sibling = child
            frame.child_index = child

        while frame.cursor < frame.end and samples[frame.cursor].branch == branch:
            frame.cursor += 1
        frame.child_start = branch_start - frame.missing_count
        if frame.missing_count:
            branch_weight = sum_sample_weights(samples + branch_start, frame.cursor - branch_start)
            if pruning_pass == ESTIMATE_ADDED_ERRORS and child != NO_INDEX:
                branch_weight += self.nodes[child].weight
            frame.missing_fraction = max(
                branch_weight / frame.non_missing_weight, MIN_BRANCH_FRACTION
            )
            if frame.is_wide and self.is_leaf_or_empty(child):
                self.aggregate_missing_samples(frame, samples)
                return child
            frame.has_missing_class_weights, frame.leaf_fraction = False, 0
            for i in range(frame.child_start, branch_start):
                samples[i].weight *= frame.missing_fraction
        return child

    cdef double traverse_subtree(
        self, int32_t root, WeightedSample* samples, Py_ssize_t count, PruningPass pruning_pass
    ) except? -1 nogil:
        """Run a depth-first pass from the split `root`. The estimating passes return errors."""
        cdef bint is_estimate = pruning_pass != PRUNE_SUBTREE
        cdef GrowableBuffer* stack = self.frame_stacks + is_estimate
        cdef PruningFrame* frame = <PruningFrame*>reserve_buffer(stack, sizeof(PruningFrame))
        cdef Py_ssize_t depth = 0, start, end
        cdef double errors = 0
        cdef int32_t child
        frame[0] = self.create_frame(root, samples, 0, count, pruning_pass)
        while depth >= 0:
            frame = <PruningFrame*>reserve_buffer(stack, (depth + 2) * sizeof(PruningFrame)) + depth
            child = self.advance_to_next_branch(frame, samples, pruning_pass)
            start, end = frame.child_start, frame.cursor
            if frame.leaf_fraction:
                end -= frame.missing_count
            poll_cancellation(
                &self.cancellation_token, WORK_PER_SAMPLE * (end - start) + self.class_count
            )
            if child == NO_MORE_BRANCHES:
                if not is_estimate and self.prune_or_raise_subtree(frame):
                    frame[0] = self.create_frame(
                        frame.node_index, samples, frame.start, frame.end, pruning_pass
                    )
                else:
                    depth -= 1
            elif is_estimate and self.is_leaf_or_empty(child):
                errors += self.estimate_raised_leaf_errors(
                    child, samples + start, end - start, frame.leaf_fraction, pruning_pass
                )
            elif is_estimate or self.update_node_statistics(
                child, samples + start, end - start, frame.leaf_fraction
            ):
                frame[1] = self.create_frame(child, samples, start, end, pruning_pass)
                depth += 1
        return errors

    cdef double estimate_raised_errors(
        self, const PruningFrame* frame, int32_t child_index
    ) except? -1 nogil:
        """Return the estimated errors of a child's subtree with all samples of its parent."""
        cdef PruningNode child = self.nodes[child_index]
        cdef double sibling_fraction = 1 - child.weight / self.nodes[frame.node_index].weight
        cdef Py_ssize_t count = frame.end - frame.start, added_count = 0, i
        cdef WeightedSample* samples = self.samples + frame.start
        cdef WeightedSample sample
        if child.has_fractional_samples:
            memcpy(self.estimate_samples, samples, count * sizeof(WeightedSample))
            return self.traverse_subtree(child_index, self.estimate_samples, count, ESTIMATE_ERRORS)
        # The child's current samples would reach the same leaves, so only the others are traversed.
        self.assign_branches(frame.node_index, samples, count)
        for i in range(count):
            sample = samples[i]
            sample.weight *= sibling_fraction if sample.branch == MISSING_BRANCH else 1
            self.estimate_samples[added_count] = sample
            added_count += sample.branch != child.branch
        return child.estimated_errors + self.traverse_subtree(
            child_index, self.estimate_samples, added_count, ESTIMATE_ADDED_ERRORS
        )

    cdef bint prune_or_raise_subtree(self, const PruningFrame* frame) except -1 nogil:
        """Keep a split whose children are pruned, or replace it by a leaf or its largest child.

        Return True if that child was raised, in which case the node must be pruned again.
        """
        cdef PruningNode* node = self.nodes + frame.node_index
        cdef double leaf_errors = self.estimate_leaf_errors(
            self.get_class_weights(frame.node_index)
        )
        cdef double subtree_errors = 0, raised_errors = INFINITY, max_weight = 0
        cdef double margin = PRUNING_ERROR_MARGIN + COMPARISON_TOLERANCE
        cdef int32_t child = node.first_child, largest_child = child
        node.has_fractional_samples = frame.missing_count > 0
        while child != NO_INDEX:
            subtree_errors += self.nodes[child].estimated_errors
            node.has_fractional_samples |= self.nodes[child].has_fractional_samples
            if max_weight - self.nodes[child].weight < COMPARISON_TOLERANCE:
                max_weight, largest_child = self.nodes[child].weight, child
            child = self.nodes[child].next_sibling
        if self.uses_subtree_raising and not self.is_leaf_or_empty(largest_child):
            raised_errors = self.estimate_raised_errors(frame, largest_child)
        if leaf_errors < min(subtree_errors, raised_errors) + margin:
            node.split_node_index = node.first_child = NO_INDEX
            node.estimated_errors, node.has_fractional_samples = leaf_errors, False
        elif raised_errors < subtree_errors + margin:
            node.split_node_index = self.nodes[largest_child].split_node_index
            node.first_child = self.nodes[largest_child].first_child
            return True
        else:
            node.estimated_errors = subtree_errors
        node.is_pruned = True
        return False

    def prune(self):
        """Prune the tree, and return a dict of arrays that describe the remaining nodes.

        The nodes are in preorder. "split_node_index", "branch" and "row_count" are the fields of
        PruningNode. The other keys are "parent", "subtree_end", "class_weights" and "entropy".
        """
        with nogil:
            if self.update_node_statistics(0, self.samples, self.sample_count, 0):
                self.traverse_subtree(0, self.samples, self.sample_count, PRUNE_SUBTREE)
        return self.list_remaining_nodes()

    cdef dict list_remaining_nodes(self):
        cdef Py_ssize_t capacity = self.node_count, class_count = self.class_count, count = 0
        cdef dict arrays = {
            "class_weights": np.empty((capacity, class_count)), "entropy": np.empty(capacity)
        }
        cdef int32_t* split_nodes = add_int32_array(arrays, "split_node_index", capacity)
        cdef int32_t* branches = add_int32_array(arrays, "branch", capacity)
        cdef int32_t* row_counts = add_int32_array(arrays, "row_count", capacity)
        cdef int32_t* parents = add_int32_array(arrays, "parent", capacity)
        cdef int32_t* subtree_ends = add_int32_array(arrays, "subtree_end", capacity)
        cdef double* class_weights = get_writable_float64_data(
            arrays["class_weights"], capacity * class_count, "class_weights"
        )
        cdef double* entropies = get_writable_float64_data(arrays["entropy"], capacity, "entropy")
        # `node` and the items of `next_siblings` index self.nodes, and `parent` indexes the output.
        cdef int32_t* next_siblings = <int32_t*>allocate_zeroed(
            &self.arena, capacity * sizeof(int32_t)
        )
        cdef int32_t node = 0, parent = NO_INDEX
        while node != NO_INDEX:
            parents[count], next_siblings[count] = parent, self.nodes[node].next_sibling
            split_nodes[count] = self.nodes[node].split_node_index
            branches[count], row_counts[count] = self.nodes[node].branch, self.nodes[node].row_count
            entropies[count] = compute_entropy_bits(
                self.get_class_weights(node), class_count, self.nodes[node].weight
            )
            memcpy(
                class_weights + count * class_count, self.get_class_weights(node),
                class_count * sizeof(double),
            )
            parent, node = count, self.nodes[node].first_child
            count += 1
            while node == NO_INDEX and parent != NO_INDEX:
                subtree_ends[parent] = count
                node, parent = next_siblings[parent], parents[parent]
        return {name: array[:count] for name, array in arrays.items()}


cdef int32_t* add_int32_array(dict arrays, str name, Py_ssize_t size) except NULL:
    """Store a new array as arrays[name], and return its data."""
    arrays[name] = np.empty(size, np.int32)
    return get_writable_int32_data(arrays[name], size, "array")
