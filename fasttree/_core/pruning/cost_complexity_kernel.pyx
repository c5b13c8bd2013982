"""The loops of cost-complexity pruning: effective alphas, and validation losses by pruning step.

The effective alphas take O(n log n) time. Bottom up, each subtree keeps its pruning steps in a skew
heap with the largest alpha on top. A split's step merges with the steps below it whose alpha is at
least its own, because removing the split also removes theirs.
"""

from libc.float cimport DBL_MIN
from libc.stdint cimport int32_t, uint32_t

from fasttree._core.common.array_pointers cimport (
    get_float64_data,
    get_int32_data,
    get_intp_data,
    get_uint32_data,
    get_writable_float64_data,
    get_writable_int32_data,
    get_writable_struct_data,
)
from fasttree._core.common.struct_dtype cimport describe_field, make_struct_dtype
from fasttree._core.common.tolerances cimport TIE_TOLERANCE
from fasttree._core.criteria.criterion cimport Criterion, compute_prediction_loss
from fasttree._core.statistics.target_sums cimport (
    CLASSIFICATION_TARGETS,
    TargetView,
    make_target_view,
)

import numpy as np


# One pruning step: a split, together with the splits below it that are removed at the same alpha.
cdef struct PruningHeapNode:
    double alpha
    double gain  # of all those splits
    int32_t split_count
    int32_t left  # the children in the heap, or -1
    int32_t right
    int32_t heap_root  # of the heap of the tree node's subtree; -1 at a leaf


cdef object make_heap_dtype():
    cdef PruningHeapNode node
    return make_struct_dtype(&node, sizeof(node), [
        describe_field("alpha", &node.alpha),
        describe_field("gain", &node.gain),
        describe_field("split_count", &node.split_count),
    ])


cdef object HEAP_NODE_DTYPE = make_heap_dtype()


cdef int32_t merge_skew_heaps(PruningHeapNode* heap, int32_t first, int32_t second) noexcept nogil:
    """Merge the heaps with the roots `first` and `second`, and return the new root."""
    cdef int32_t root = -1
    cdef int32_t* parent_link = &root
    while first >= 0 and second >= 0:
        if heap[first].alpha < heap[second].alpha:
            first, second = second, first
        parent_link[0] = first
        parent_link = &heap[first].left
        heap[first].right, first = heap[first].left, heap[first].right
    parent_link[0] = max(first, second)
    return root


def compute_effective_alphas(subtree_end, gains):
    """Return, by node, the effective alpha and the split count and gain of its pruning step.

    The effective alpha is the smallest one at which the node is not a split; it is 0 at a leaf.
    The split count is 0 for a node that is only ever removed together with an ancestor.
    """
    cdef Py_ssize_t node_count = len(gains), node
    steps = np.empty(node_count, HEAP_NODE_DTYPE)
    cdef PruningHeapNode* heap = <PruningHeapNode*>get_writable_struct_data(
        steps, node_count, sizeof(PruningHeapNode), "steps"
    )
    cdef const int32_t* ends = get_int32_data(subtree_end, node_count, "subtree_end")
    cdef const double* gain_data = get_float64_data(gains, node_count, "gains")
    cdef PruningHeapNode* step
    cdef int32_t root, right_child
    with nogil:
        for node in range(node_count - 1, -1, -1):
            step = heap + node
            step[0] = PruningHeapNode(0, 0, 0, -1, -1, -1)
            if ends[node] == node + 1:
                continue
            step.alpha = step.gain = gain_data[node]
            step.split_count = 1
            root = merge_skew_heaps(heap, heap[node + 1].heap_root, heap[ends[node + 1]].heap_root)
            while root >= 0 and heap[root].alpha >= step.alpha * (1 - TIE_TOLERANCE):
                step.gain += heap[root].gain
                step.split_count += heap[root].split_count
                step.alpha = step.gain / step.split_count
                heap[root].split_count = 0
                root = merge_skew_heaps(heap, heap[root].left, heap[root].right)
            step.left, step.heap_root = root, node
        for node in range(node_count):
            if ends[node] > node + 1:
                right_child = ends[node + 1]
                heap[node + 1].alpha = min(heap[node + 1].alpha, heap[node].alpha)
                heap[right_child].alpha = min(heap[right_child].alpha, heap[node].alpha)
    return steps["alpha"].copy(), steps["split_count"], steps["gain"]


cdef Py_ssize_t find_lower_bound(
    const double* values, Py_ssize_t end, double target
) noexcept nogil:
    """Return the first index in the ascending values[:end] whose value is at least `target`."""
    cdef Py_ssize_t start = 0, middle
    while start < end:
        middle = (start + end) // 2
        if values[middle] < target:
            start = middle + 1
        else:
            end = middle
    return start


def find_pruned_leaves(subtree_end, node_alphas, step_alphas, leaves):
    """Find the nodes that are the leaf of a validation row at some step of the pruning path.

    `leaves` holds the rows' leaves in the unpruned tree, ascending. Return four arrays: these nodes
    in preorder; for each of them, the index of its nearest ancestor among them, or -1; for each of
    them, the first step at which it is a leaf; and for each row, the index of its leaf at step 0.
    A node remains a leaf until the first step of that ancestor.
    """
    cdef Py_ssize_t row_count = len(leaves), step_count = len(step_alphas)
    cdef Py_ssize_t node_count = len(subtree_end)
    results, leaf_indices = np.empty((3, node_count), np.int32), np.empty(row_count, np.int32)
    cdef int32_t* nodes = get_writable_int32_data(results, 3 * node_count, "results")
    cdef int32_t* parents = nodes + node_count
    cdef int32_t* first_steps = parents + node_count
    cdef int32_t* leaf_index_data = get_writable_int32_data(leaf_indices, row_count, "leaf_indices")
    cdef const int32_t* ends = get_int32_data(subtree_end, node_count, "subtree_end")
    cdef const double* alphas = get_float64_data(node_alphas, node_count, "node_alphas")
    cdef const double* steps = get_float64_data(step_alphas, step_count, "step_alphas")
    cdef const Py_ssize_t* leaf_data = get_intp_data(leaves, row_count, "leaves")
    cdef Py_ssize_t result_count = 0, parent = -1, node = 0, row = 0, first_step, end_step
    with nogil:
        while row < row_count:
            if leaf_data[row] >= ends[node]:  # no remaining row is in this subtree
                node = ends[node]
                continue
            while parent >= 0 and node >= ends[nodes[parent]]:
                parent = parents[parent]
            first_step, end_step = 0, first_steps[parent] if parent >= 0 else step_count
            if ends[node] > node + 1:
                first_step = find_lower_bound(steps, end_step, max(alphas[node], DBL_MIN))
            if first_step < end_step:
                nodes[result_count], parents[result_count] = node, parent
                first_steps[result_count] = first_step
                parent = result_count
                result_count += 1
            while first_step == 0 and row < row_count and leaf_data[row] < ends[node]:
                leaf_index_data[row] = parent
                row += 1
            node += 1
    return *results[:, :result_count].copy(), leaf_indices


cdef struct ValidationLossContext:
    Criterion criterion  # whose loss scores a regressor
    TargetView targets
    # A regressor's prediction by [node][output], or a classifier's loss by [node][output][class].
    const double* node_values


cdef inline double sum_output_losses(
    const ValidationLossContext* context, Py_ssize_t node, size_t row, Py_ssize_t output_count
) noexcept nogil:
    """Return the loss of `row` at `node`, summed over the outputs."""
    cdef const TargetView* targets = &context.targets
    cdef Py_ssize_t output, label
    cdef double loss = 0
    if targets.kind == CLASSIFICATION_TARGETS:
        for output in range(output_count):
            label = targets.labels[row * output_count + output]
            loss += context.node_values[node * targets.sum_count + label]
        return loss
    for output in range(output_count):
        loss += compute_prediction_loss(
            context.criterion,
            targets.values[row * output_count + output],
            context.node_values[node * output_count + output],
        )
    return loss


cdef inline double compute_validation_loss(
    const ValidationLossContext* context, Py_ssize_t node, size_t row
) noexcept nogil:
    # A constant output_count compiles the common case without the loops.
    if context.targets.output_count == 1:
        return sum_output_losses(context, node, row, 1)
    return sum_output_losses(context, node, row, context.targets.output_count)


def sum_loss_changes(
    fold, targets, Criterion criterion, double loss_unit, Py_ssize_t step_count,
    Py_ssize_t reference_step,
):
    """Return how two sums over the validation rows of `fold` change at each pruning step.

    The result has shape (step_count, 2). Its cumulative sums are those of weight * d and of
    weight * d^2, where d is a row's mean loss over the outputs in units of `loss_unit`, minus the
    same row's loss at `reference_step` unless that is -1. ValidationLossContext describes
    `fold.node_values`.
    """
    cdef Py_ssize_t row_count = len(fold.rows), node_count = len(fold.parent_indices)
    node_sums, step_changes = np.zeros((node_count, 2)), np.zeros((step_count, 2))
    cdef ValidationLossContext context = ValidationLossContext(
        criterion,
        make_target_view(targets),
        get_float64_data(fold.node_values, fold.node_values.size, "node_values"),
    )
    cdef const int32_t* parents = get_int32_data(fold.parent_indices, node_count, "parent_indices")
    cdef const int32_t* first_steps = get_int32_data(fold.first_steps, node_count, "first_steps")
    cdef const int32_t* leaves = get_int32_data(fold.leaf_indices, row_count, "leaf_indices")
    cdef const uint32_t* rows = get_uint32_data(fold.rows, row_count, "rows")
    cdef double* sums = get_writable_float64_data(node_sums, 2 * node_count, "node_sums")
    cdef double* changes = get_writable_float64_data(step_changes, 2 * step_count, "step_changes")
    cdef double divisor = loss_unit * context.targets.output_count
    cdef double reference_loss = 0, loss, difference, weight
    cdef Py_ssize_t i, node
    with nogil:
        for i in range(row_count):
            weight = 1 if context.targets.weights == NULL else context.targets.weights[rows[i]]
            if reference_step >= 0:
                node = leaves[i]
                while parents[node] >= 0 and first_steps[parents[node]] <= reference_step:
                    node = parents[node]
                reference_loss = compute_validation_loss(&context, node, rows[i])
            node = leaves[i]
            while node >= 0:
                loss = compute_validation_loss(&context, node, rows[i])
                difference = (loss - reference_loss) / divisor
                sums[2 * node] += weight * difference
                sums[2 * node + 1] += weight * difference * difference
                node = parents[node]
        for node in range(node_count):
            for i in range(2):
                changes[2 * first_steps[node] + i] += sums[2 * node + i]
                if parents[node] >= 0:
                    changes[2 * first_steps[parents[node]] + i] -= sums[2 * node + i]
    return step_changes
