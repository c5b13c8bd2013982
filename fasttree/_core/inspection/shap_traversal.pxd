"""Exact path-dependent SHAP values, in one depth-first pass over a tree.

Suppose that each feature is in the coalition with probability t. The probability that a row reaches
a leaf then has one factor for each feature on the path: t * on_path + (1 - t) * cover_fraction.
`on_path` is 1 if the row takes all of that feature's branches on the path, and 0 otherwise.
`cover_fraction` is the product of those branches' fractions of the training weight. A feature's
Shapley value is the integral over t of the expected effect of adding it to the coalition, which
docs/shap.md derives.

The path probabilities are passed down the tree, and the sums of probability times leaf value are
passed back up, at a few quadrature points t. Each SIMD lane holds one row. Every probability is a
product of ratios in [0, 1], so the accuracy does not decrease with depth.
"""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from fasttree._core.common.cancellation cimport CancellationToken, poll_cancellation
from fasttree._core.common.simd cimport DoubleVector, LongVector, broadcast_double
from fasttree._core.predictor.flat_tree cimport (
    CATEGORY_LIST_FLAG,
    EXTERNAL_BITMAP_FLAG,
    LARGE_INTEGER_FLAG,
    MISSING_BRANCH,
    FlatNode,
    FlatTree,
    evaluate_split_condition,
    get_branch_child,
    get_feature_slot,
    is_leaf,
)
from fasttree._core.predictor.tiled_traversal cimport (
    INLINE_BITMAP_MODE,
    ROWS_PER_GROUP,
    TraversalState,
    find_child_in_tile,
    get_tile_line,
)


cdef enum:
    SHAP_BATCH_ROWS = 64
    MAX_POINTS_PER_PASS = 12
    # The cost of propagate_to_parent per value and point, in operations of attribute_along_path.
    PROPAGATION_COST = 5

cdef struct ShapTree:
    FlatTree flat_tree
    const int32_t* subtree_end
    const double* node_weights
    const double* node_values  # [node][value]
    Py_ssize_t values_per_node
    Py_ssize_t first_raw_output
    const double* quadrature_rule  # the result of compute_quadrature_rule
    Py_ssize_t point_count

# The state of one node on the current path.
cdef struct ShapFrame:
    Py_ssize_t node_index
    DoubleVector* path_probabilities  # [vector][point]
    DoubleVector* value_sums  # [value][vector][point], over the leaves that have been visited
    # Deep nodes have few classes, so only the values that are nonzero in some leaf are summed.
    int32_t* is_value_active
    int32_t* active_values
    Py_ssize_t active_value_count
    # These describe the branch into the node, combined with the earlier branches of its feature.
    LongVector* on_path_mask
    double cover_fraction
    double inverse_factors[MAX_POINTS_PER_PASS]  # 1 / factor, for a row that is on the path
    double log_derivatives[MAX_POINTS_PER_PASS]  # the derivative of log(factor) with respect to t
    double on_path_coefficients[MAX_POINTS_PER_PASS]
    double off_path_coefficients[MAX_POINTS_PER_PASS]
    # These describe the node's split.
    const ShapFrame* previous_feature_frame  # the last one entered by this feature, or the root
    LongVector* active_row_mask  # rows that are on the path and take exactly one branch here
    LongVector* child_addresses  # the address of the FlatNode that each row goes to

cdef struct ShapState:
    TraversalState traversal
    CancellationToken cancellation_token
    ShapFrame* frames  # [depth]
    const ShapFrame** last_frame_by_slot  # the previous_feature_frame of a split on each slot
    DoubleVector* attributions  # [slot][raw output][vector]
    Py_ssize_t raw_output_count
    Py_ssize_t vector_count
    # The quadrature points of the current pass.
    const double* inclusion_probabilities  # t
    const double* exclusion_probabilities  # 1 - t
    const double* quadrature_weights
    Py_ssize_t point_count


cdef inline DoubleVector select_doubles(
    LongVector mask, DoubleVector if_set, DoubleVector if_clear
) noexcept nogil:
    return <DoubleVector>(mask & <LongVector>if_set | ~mask & <LongVector>if_clear)


cdef inline void enter_split_node(
    ShapState* state, const ShapTree* tree, ShapFrame* frame
) noexcept nogil:
    """Fill the fields of `frame` that describe its split, by finding the child of each row."""
    cdef const FlatNode* node = tree.flat_tree.nodes + frame.node_index
    cdef int64_t* child_addresses = <int64_t*>frame.child_addresses
    cdef int64_t group_addresses[ROWS_PER_GROUP]
    cdef const TraversalState* traversal = &state.traversal
    cdef const char* tile_group
    cdef Py_ssize_t row, i
    cdef int32_t branch
    frame.previous_feature_frame = state.last_frame_by_slot[get_feature_slot(node)]
    for i in range(state.vector_count):
        frame.active_row_mask[i] = frame.previous_feature_frame.on_path_mask[i]
    if tree.flat_tree.is_multiway or node.slot_and_flags & (
        EXTERNAL_BITMAP_FLAG | CATEGORY_LIST_FLAG | LARGE_INTEGER_FLAG
    ):
        for row in range(traversal.row_count):
            branch = evaluate_split_condition(node, traversal.columns, traversal.rows[row])
            child_addresses[row] = <int64_t>get_branch_child(&tree.flat_tree, node, branch)
            if tree.flat_tree.is_multiway and branch == MISSING_BRANCH:
                (<int64_t*>frame.active_row_mask)[row] = 0
        return
    for row from 0 <= row < traversal.row_count by ROWS_PER_GROUP:
        tile_group = <const char*>get_tile_line(traversal, row, 0)
        for i in range(ROWS_PER_GROUP):
            group_addresses[i] = <int64_t>find_child_in_tile(
                node, tile_group + i * sizeof(uint64_t), traversal.address_mask, INLINE_BITMAP_MODE
            )
        memcpy(child_addresses + row, group_addresses, sizeof(group_addresses))


cdef inline void extend_path(
    const ShapState* state, ShapFrame* child, const FlatNode* child_node, double branch_fraction
) noexcept nogil:
    """Fill `child` by replacing the split feature's factor with one that includes this branch."""
    cdef double on_path_ratios[MAX_POINTS_PER_PASS]
    cdef double off_path_ratios[MAX_POINTS_PER_PASS]
    cdef const ShapFrame* parent = child - 1
    cdef const ShapFrame* previous = parent.previous_feature_frame
    cdef Py_ssize_t point_count = state.point_count, vector, i
    cdef double cover_fraction = previous.cover_fraction * branch_fraction
    cdef double exclusion_probability, weight, factor
    cdef const DoubleVector* parent_probabilities = parent.path_probabilities
    cdef DoubleVector* child_probabilities = child.path_probabilities
    cdef LongVector is_active, is_on_path
    child.cover_fraction = cover_fraction
    for i in range(point_count):
        exclusion_probability = state.exclusion_probabilities[i]
        weight = state.quadrature_weights[i]
        factor = state.inclusion_probabilities[i] + exclusion_probability * cover_fraction
        on_path_ratios[i] = factor * previous.inverse_factors[i]
        off_path_ratios[i] = exclusion_probability * cover_fraction * previous.inverse_factors[i]
        child.inverse_factors[i] = 1 / factor
        child.log_derivatives[i] = (1 - cover_fraction) * child.inverse_factors[i]
        # Subtract what the feature's previous branch attributes to it for the same leaves.
        child.on_path_coefficients[i] = weight * (
            child.log_derivatives[i] - previous.log_derivatives[i]
        )
        child.off_path_coefficients[i] = weight * (
            -1 / exclusion_probability - previous.log_derivatives[i]
        )
    for vector in range(state.vector_count):
        is_active = parent.active_row_mask[vector]
        is_on_path = is_active & <LongVector>(parent.child_addresses[vector] == <int64_t>child_node)
        child.on_path_mask[vector] = is_on_path
        for i in range(point_count):
            child_probabilities[i] = parent_probabilities[i] * select_doubles(
                is_active,
                select_doubles(
                    is_on_path,
                    broadcast_double(on_path_ratios[i]),
                    broadcast_double(off_path_ratios[i]),
                ),
                broadcast_double(branch_fraction),
            )
        parent_probabilities += point_count
        child_probabilities += point_count


cdef inline DoubleVector* get_attributions(
    const ShapState* state, const ShapTree* tree, const ShapFrame* split, Py_ssize_t value_index
) noexcept nogil:
    """Return the attributions of the feature of `split` for one of the tree's values."""
    cdef Py_ssize_t slot = get_feature_slot(tree.flat_tree.nodes + split.node_index)
    cdef Py_ssize_t raw_output = tree.first_raw_output + value_index
    return state.attributions + (slot * state.raw_output_count + raw_output) * state.vector_count


cdef inline DoubleVector integrate_attribution(
    const ShapFrame* child, Py_ssize_t vector, const DoubleVector* sums, Py_ssize_t point_count
) noexcept nogil:
    """Return the attribution of the branch into `child`, from its subtree's `sums` by point."""
    cdef DoubleVector attribution = broadcast_double(0)
    cdef LongVector is_on_path = child.on_path_mask[vector]
    cdef Py_ssize_t i
    for i in range(point_count):
        attribution += sums[i] * select_doubles(
            is_on_path,
            broadcast_double(child.on_path_coefficients[i]),
            broadcast_double(child.off_path_coefficients[i]),
        )
    return <DoubleVector>((child - 1).active_row_mask[vector] & <LongVector>attribution)


cdef inline void propagate_to_parent(
    const ShapState* state, const ShapTree* tree, ShapFrame* child, Py_ssize_t value_index,
    const DoubleVector* child_sums, double scale,
) noexcept nogil:
    """Attribute `child_sums * scale` to the branch into `child`, and add it to the parent."""
    cdef Py_ssize_t point_count = state.point_count, vector_count = state.vector_count, vector, i
    cdef ShapFrame* parent = child - 1
    cdef DoubleVector* attributions = get_attributions(state, tree, parent, value_index)
    cdef DoubleVector* parent_sums = parent.value_sums + value_index * vector_count * point_count
    for vector in range(vector_count):
        attributions[vector] += integrate_attribution(
            child, vector, child_sums + vector * point_count, point_count
        ) * scale
    if parent.is_value_active[value_index]:
        for i in range(vector_count * point_count):
            parent_sums[i] += child_sums[i] * scale
        return
    parent.is_value_active[value_index] = True
    parent.active_values[parent.active_value_count] = value_index
    parent.active_value_count += 1
    for i in range(vector_count * point_count):
        parent_sums[i] = child_sums[i] * scale


cdef inline void attribute_along_path(
    const ShapState* state, const ShapTree* tree, const ShapFrame* leaf, const double* values,
    Py_ssize_t value_count,
) noexcept nogil:
    """Attribute a leaf to every branch on its path, with one integral for all of its values."""
    cdef DoubleVector integrals[SHAP_BATCH_ROWS]
    cdef Py_ssize_t point_count = state.point_count, vector_count = state.vector_count, vector, i
    cdef const ShapFrame* frame = leaf
    cdef DoubleVector* attributions
    cdef double value
    while frame != state.frames:
        for vector in range(vector_count):
            integrals[vector] = integrate_attribution(
                frame, vector, leaf.path_probabilities + vector * point_count, point_count
            )
        frame -= 1
        for i in range(value_count):
            attributions = get_attributions(state, tree, frame, leaf.active_values[i])
            value = values[leaf.active_values[i]]
            for vector in range(vector_count):
                attributions[vector] += integrals[vector] * value


cdef inline void attribute_leaf(
    const ShapState* state, const ShapTree* tree, ShapFrame* leaf, Py_ssize_t node_index,
    double branch_fraction,
) noexcept nogil:
    """Process the nonzero values of a leaf by whichever of the two methods is cheaper."""
    cdef const double* values = tree.node_values + node_index * tree.values_per_node
    cdef Py_ssize_t depth = leaf - state.frames, value_count = 0, value_index, i
    for i in range(tree.values_per_node):
        leaf.active_values[value_count] = i
        value_count += values[i] != 0
    if not value_count:
        return
    extend_path(state, leaf, tree.flat_tree.nodes + node_index, branch_fraction)
    cdef Py_ssize_t path_cost = depth * (state.point_count + value_count)
    if path_cost < PROPAGATION_COST * state.point_count * value_count:
        attribute_along_path(state, tree, leaf, values, value_count)
        return
    for i in range(value_count):
        value_index = leaf.active_values[i]
        propagate_to_parent(
            state, tree, leaf, value_index, leaf.path_probabilities, values[value_index]
        )


cdef inline void exit_split_node(
    ShapState* state, const ShapTree* tree, ShapFrame* frame
) noexcept nogil:
    cdef Py_ssize_t size = state.vector_count * state.point_count, value_index, i
    cdef Py_ssize_t slot = get_feature_slot(tree.flat_tree.nodes + frame.node_index)
    state.last_frame_by_slot[slot] = frame.previous_feature_frame
    for i in range(frame.active_value_count):
        value_index = frame.active_values[i]
        frame.is_value_active[value_index] = False
        if frame != state.frames:
            propagate_to_parent(
                state, tree, frame, value_index, frame.value_sums + value_index * size, 1
            )
    frame.active_value_count = 0


cdef inline void init_root_frame(ShapState* state) noexcept nogil:
    cdef ShapFrame* root = state.frames
    cdef Py_ssize_t i
    root.cover_fraction = 1
    for i in range(state.point_count):
        root.inverse_factors[i], root.log_derivatives[i] = 1, 0
    for i in range(state.vector_count):
        root.on_path_mask[i] = ~<LongVector>broadcast_double(0)
    for i in range(state.vector_count * state.point_count):
        root.path_probabilities[i] = broadcast_double(1)


cdef inline int accumulate_tree_shap(ShapState* state, const ShapTree* tree) except -1 nogil:
    """Add the terms of the current points to `state.attributions`. The root must be a split."""
    cdef const FlatNode* nodes = tree.flat_tree.nodes
    cdef ShapFrame* frame = state.frames
    cdef Py_ssize_t work_per_node = state.vector_count * state.point_count * tree.values_per_node
    cdef Py_ssize_t node
    cdef double branch_fraction
    init_root_frame(state)
    for node in range(tree.subtree_end[0]):
        if node:
            branch_fraction = tree.node_weights[node] / tree.node_weights[frame.node_index]
            if is_leaf(nodes + node):
                attribute_leaf(state, tree, frame + 1, node, branch_fraction)
            else:
                extend_path(state, frame + 1, nodes + node, branch_fraction)
                state.last_frame_by_slot[get_feature_slot(nodes + frame.node_index)] = frame + 1
                frame += 1
        if not is_leaf(nodes + node):
            frame.node_index = node
            enter_split_node(state, tree, frame)
            if tree.flat_tree.is_multiway and nodes[node].slot_and_flags & CATEGORY_LIST_FLAG:
                # The empty branches act as one leaf with weight 0 and the values of the split.
                attribute_leaf(state, tree, frame + 1, node, 0)
        while tree.subtree_end[frame.node_index] == node + 1:
            exit_split_node(state, tree, frame)
            if frame == state.frames:
                break
            frame -= 1
        poll_cancellation(&state.cancellation_token, work_per_node)
    return 0
