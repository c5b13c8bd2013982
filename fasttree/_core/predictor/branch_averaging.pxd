"""Class probabilities of a multiway tree for a row with missing values.

At a split whose feature is missing, the row takes every branch. The result is the average over the
branches, weighted by their training weights.
"""

from libc.stdint cimport int32_t, uint32_t

from fasttree._core.common.arena cimport Arena, GrowableBuffer, allocate_zeroed, reserve_buffer
from fasttree._core.common.cancellation cimport CancellationToken, poll_cancellation
from fasttree._core.data.column cimport ColumnView
from fasttree._core.predictor.flat_tree cimport (
    CATEGORY_LIST_FLAG,
    MISSING_BRANCH,
    FlatNode,
    FlatTree,
    evaluate_split_condition,
    get_branch_child,
    is_leaf,
)


cdef enum:
    MIN_WIDE_SPLIT_BRANCHES = 64  # in prediction, a split with at least this many is wide

cdef struct WeightedNode:
    uint32_t node_index
    double fraction  # of the row that reaches the node

# Precomputed for a wide split, so that the time per missing value does not grow with its leaves.
cdef struct WideSplitSummary:
    double* weighted_leaf_sum  # [class]: the children that are leaves, times their fractions
    uint32_t* internal_children  # the other children
    Py_ssize_t internal_child_count

cdef struct MultiwayTreeView:
    const FlatTree* flat_tree
    const int32_t* subtree_end
    const double* node_weights
    const double* node_values  # [node][class]
    Py_ssize_t class_count
    WideSplitSummary* wide_splits  # indexed by get_wide_split_index
    Py_ssize_t internal_child_count  # of all wide splits


cdef inline Py_ssize_t get_wide_split_index(const FlatNode* node) noexcept nogil:
    """Return an index that is unique to `node` among the wide splits, or -1 if it is not one."""
    cdef Py_ssize_t start = node.operand >> 32, end = <uint32_t>node.operand
    if not node.slot_and_flags & CATEGORY_LIST_FLAG or end - start < MIN_WIDE_SPLIT_BRANCHES:
        return -1
    return start // MIN_WIDE_SPLIT_BRANCHES  # the ranges in FlatTree.categories do not overlap


cdef inline void add_scaled_values(
    double* sums, double factor, const double* values, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        sums[i] += factor * values[i]


cdef inline int summarize_wide_splits(
    MultiwayTreeView* tree, Py_ssize_t total_category_count, Arena* arena
) except -1 nogil:
    """Fill `tree.wide_splits`. `total_category_count` is the length of the tree's `levels`."""
    cdef const FlatNode* nodes = tree.flat_tree.nodes
    cdef Py_ssize_t class_count = tree.class_count, node, split_index
    cdef uint32_t child
    cdef WideSplitSummary* split
    if total_category_count < MIN_WIDE_SPLIT_BRANCHES:
        return 0
    cdef uint32_t* free_children = <uint32_t*>allocate_zeroed(
        arena, total_category_count * sizeof(uint32_t)
    )
    tree.wide_splits = <WideSplitSummary*>allocate_zeroed(
        arena, total_category_count // MIN_WIDE_SPLIT_BRANCHES * sizeof(WideSplitSummary)
    )
    for node in range(tree.subtree_end[0]):
        split_index = get_wide_split_index(nodes + node)
        if split_index < 0:
            continue
        split = tree.wide_splits + split_index
        split[0] = WideSplitSummary(
            <double*>allocate_zeroed(arena, class_count * sizeof(double)), free_children, 0
        )
        child = node + 1
        while child < <uint32_t>tree.subtree_end[node]:
            if is_leaf(nodes + child):
                add_scaled_values(
                    split.weighted_leaf_sum, tree.node_weights[child] / tree.node_weights[node],
                    tree.node_values + child * class_count, class_count,
                )
            else:
                split.internal_children[split.internal_child_count] = child
                split.internal_child_count += 1
            child = tree.subtree_end[child]
        free_children += split.internal_child_count
        tree.internal_child_count += split.internal_child_count
    return 0


cdef inline int average_branches_for_row(
    const MultiwayTreeView* tree, const ColumnView* columns, uint32_t row, uint32_t start_node,
    GrowableBuffer* stack_buffer, double* probabilities, CancellationToken* cancellation_token,
) except -1 nogil:
    """Write the class probabilities of `row`, which has reached `start_node`."""
    cdef const FlatTree* flat_tree = tree.flat_tree
    cdef const double* weights = tree.node_weights
    cdef Py_ssize_t class_count = tree.class_count, stack_size = 1, work = 0, split_index, i
    if is_leaf(flat_tree.nodes + start_node):
        for i in range(class_count):
            probabilities[i] = tree.node_values[start_node * class_count + i]
        return poll_cancellation(cancellation_token, class_count)
    cdef WeightedNode* stack = <WeightedNode*>reserve_buffer(stack_buffer, sizeof(WeightedNode))
    cdef const WideSplitSummary* split
    cdef const FlatNode* node
    cdef const FlatNode* previous_node
    cdef double fraction
    cdef int32_t branch
    cdef uint32_t node_index, child
    stack[0] = WeightedNode(start_node, 1)
    for i in range(class_count):
        probabilities[i] = 0
    while stack_size:
        stack_size -= 1
        node, fraction = flat_tree.nodes + stack[stack_size].node_index, stack[stack_size].fraction
        previous_node, branch = NULL, 0
        while node != previous_node and not is_leaf(node):
            previous_node, branch = node, evaluate_split_condition(node, columns, row)
            node = get_branch_child(flat_tree, node, branch)
            work += 2
        node_index = node - flat_tree.nodes
        work += class_count
        if branch != MISSING_BRANCH:
            add_scaled_values(
                probabilities, fraction, tree.node_values + node_index * class_count, class_count
            )
            continue
        split_index = get_wide_split_index(node)
        if split_index >= 0:
            split = tree.wide_splits + split_index
            add_scaled_values(probabilities, fraction, split.weighted_leaf_sum, class_count)
            stack = <WeightedNode*>reserve_buffer(
                stack_buffer, (stack_size + split.internal_child_count) * sizeof(WeightedNode)
            )
            for i in range(split.internal_child_count):
                child = split.internal_children[i]
                stack[stack_size + i] = WeightedNode(
                    child, fraction * weights[child] / weights[node_index]
                )
            stack_size += split.internal_child_count
            continue
        child = node_index + 1
        while child < <uint32_t>tree.subtree_end[node_index]:
            stack = <WeightedNode*>reserve_buffer(
                stack_buffer, (stack_size + 1) * sizeof(WeightedNode)
            )
            stack[stack_size] = WeightedNode(child, fraction * weights[child] / weights[node_index])
            stack_size += 1
            child = tree.subtree_end[child]
    return poll_cancellation(cancellation_token, work)
