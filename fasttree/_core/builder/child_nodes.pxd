"""The statistics of the two children of a split, for the local and distributed CART builders."""

from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memset

from fasttree._core.builder.stopping_rules cimport is_node_pure, reaches_size_limit
from fasttree._core.common.tolerances cimport TIE_TOLERANCE
from fasttree._core.criteria.criterion cimport compute_node_impurity
from fasttree._core.splitter.node_summary cimport needs_node_summary
from fasttree._core.splitter.split_search cimport SplitSearch, get_child_weight
from fasttree._core.splitter.training_node cimport (
    SplitterParameters,
    TrainingNode,
    init_child_node,
    propagate_value_limits,
)
from fasttree._core.statistics.fixed_point cimport fit_scale_and_sum
from fasttree._core.statistics.target_sums cimport (
    TargetView,
    get_total_weight,
    has_lost_precision,
    needs_scale_per_node,
)


cdef inline void update_node_statistics(
    const SplitterParameters* parameters, TrainingNode* node, const TargetView* targets
) noexcept nogil:
    """Set the node's weight, impurity and `is_leaf` from its sums."""
    node.weight = get_total_weight(targets, node.sums)
    if needs_scale_per_node(targets):
        node.impurity = 1  # a positive placeholder, which summarize_node replaces
    else:
        node.impurity = compute_node_impurity(
            parameters.criterion, node.sums, targets, node.weight, &node.scale
        )
    node.is_leaf = reaches_size_limit(parameters, node) or is_node_pure(targets, node)


cdef inline bint init_children(
    const SplitSearch* search, TrainingNode* children, int32_t feature
) noexcept nogil:
    """Initialize both children of the best split, and return whether they need their rows.

    Two leaves whose values follow from their sums do not, so the partition can be skipped.
    """
    cdef const TrainingNode* node = search.node
    cdef const int64_t* left_sums = search.best_split.left.sums
    cdef bint needs_rows = needs_node_summary(&search.traits, search.targets)
    cdef Py_ssize_t i
    cdef int sum_index, is_right, monotonic_constraint = 0
    cdef TrainingNode* child
    if search.monotonic_constraints != NULL:
        monotonic_constraint = search.monotonic_constraints[feature]
    propagate_value_limits(
        node, children, children + 1, monotonic_constraint, search.best_split.value_midpoint
    )
    for is_right in range(2):
        child = children + is_right
        init_child_node(child, node, search.best_split.left.row_count, is_right)
        if search.present_sum_count < search.targets.sum_count:
            memset(child.sums, 0, search.targets.sum_count * sizeof(int64_t))
        for i in range(search.present_sum_count):
            sum_index = search.present_sum_indices[i]
            child.sums[sum_index] = (
                node.sums[sum_index] - left_sums[sum_index] if is_right else left_sums[sum_index]
            )
        child.uses_parent_scale = not has_lost_precision(search.targets, &child.scale, child.sums)
        if child.uses_parent_scale:
            update_node_statistics(search.parameters, child, search.targets)
        needs_rows |= not (child.uses_parent_scale and child.is_leaf)
    return needs_rows


cdef inline void rescale_children(
    const SplitSearch* search, TrainingNode* children, const uint32_t* rows
) noexcept nogil:
    """Fit a new scale to each child that has lost precision. `rows` must be partitioned."""
    cdef TrainingNode* child
    cdef int is_right
    for is_right in range(2):
        child = children + is_right
        if not child.uses_parent_scale:
            fit_scale_and_sum(&child.scale, child.sums, search.targets, rows, child.row_count)
            update_node_statistics(search.parameters, child, search.targets)
        rows += child.row_count


cdef inline bint is_left_child_heavier(const SplitSearch* search) noexcept nogil:
    cdef int64_t left_weight = get_child_weight(search, &search.best_split.left)
    return left_weight > search.node.weight * (0.5 + TIE_TOLERANCE)
