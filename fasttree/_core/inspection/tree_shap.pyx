"""Flatten trees and compute their SHAP values for batches of rows.

shap_traversal.pxd describes the algorithm.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t
from libc.string cimport memset

from fasttree._core.common.arena cimport Arena, allocate_zeroed, free_arena
from fasttree._core.common.array_pointers cimport get_float64_data, get_writable_float64_data
from fasttree._core.common.cancellation cimport make_cancellation_token
from fasttree._core.common.simd cimport LANES_64, DoubleVector, LongVector
from fasttree._core.inspection.shap_traversal cimport (
    MAX_POINTS_PER_PASS,
    SHAP_BATCH_ROWS,
    ShapFrame,
    ShapState,
    ShapTree,
    accumulate_tree_shap,
)
from fasttree._core.predictor.flat_tree cimport (
    FeatureSlotMap,
    FlatNode,
    flatten_tree,
    get_feature_slot,
    init_feature_slot_map,
    is_leaf,
    select_slot_columns,
)
from fasttree._core.predictor.tiled_traversal cimport (
    INLINE_BITMAP_MODE,
    ROWS_PER_GROUP,
    UNTILED_MODE,
    clear_tile,
    init_tile,
    load_tile,
)
from fasttree._core.tree.node_view cimport NodeView, make_node_view

from fasttree._core.inspection.quadrature import compute_quadrature_rule

cnp.import_array()

cdef enum:
    MAX_FRAME_STACK_BYTES = 32 << 20  # above this, a deep tree takes more passes with fewer points


@cython.final
cdef class TreeShapExplainer:
    """The flattened form of some trees. After the last `add_tree`, threads may share it."""

    cdef ShapTree* trees
    cdef Py_ssize_t tree_count, frame_count, max_values_per_node
    cdef FeatureSlotMap slot_map
    cdef int32_t* path_split_counts  # [slot], scratch space of compute_path_limits
    cdef Arena arena
    cdef list buffer_owners

    def __init__(self, Py_ssize_t feature_count, Py_ssize_t max_tree_count):
        self.buffer_owners = []
        self.trees = <ShapTree*>allocate_zeroed(&self.arena, max_tree_count * sizeof(ShapTree))
        self.path_split_counts = <int32_t*>allocate_zeroed(
            &self.arena, (feature_count + 1) * sizeof(int32_t)
        )
        init_feature_slot_map(&self.slot_map, &self.arena, feature_count)

    def __dealloc__(self):
        free_arena(&self.arena)

    def add_tree(self, tree, nodes, values, Py_ssize_t first_raw_output):
        """Add a tree. `values` has a row per node, for the raw outputs from `first_raw_output`."""
        cdef NodeView view = make_node_view(nodes)
        cdef ShapTree* shap_tree = self.trees + self.tree_count
        shap_tree.flat_tree = flatten_tree(tree, &view, NULL, &self.slot_map, &self.arena)
        if is_leaf(shap_tree.flat_tree.nodes):
            return
        shap_tree.subtree_end = view.subtree_end
        shap_tree.node_weights = view.weighted_n_node_samples
        shap_tree.values_per_node, shap_tree.first_raw_output = values.shape[1], first_raw_output
        shap_tree.node_values = get_float64_data(
            values, view.node_count * shap_tree.values_per_node, "values"
        )
        rule = compute_quadrature_rule(self.compute_path_limits(shap_tree))
        shap_tree.point_count = rule.shape[1]
        shap_tree.quadrature_rule = get_float64_data(rule, 3 * shap_tree.point_count, "rule")
        self.buffer_owners += [
            nodes["subtree_end"], nodes["weighted_n_node_samples"], nodes["levels"], values, rule
        ]
        self.max_values_per_node = max(self.max_values_per_node, shap_tree.values_per_node)
        self.tree_count += 1

    cdef Py_ssize_t compute_path_limits(self, const ShapTree* tree) except -1:
        """Update `frame_count`, and return the maximum number of distinct features on a path."""
        cdef const FlatNode* nodes = tree.flat_tree.nodes
        cdef Py_ssize_t depth = 0, feature_count = 0, max_feature_count = 0, node, slot
        cdef Arena arena = Arena(NULL)
        cdef int32_t* path = <int32_t*>allocate_zeroed(
            &arena, tree.subtree_end[0] * sizeof(int32_t)
        )
        for node in range(tree.subtree_end[0]):
            if not is_leaf(nodes + node):
                path[depth], slot = node, get_feature_slot(nodes + node)
                depth += 1
                feature_count += self.path_split_counts[slot] == 0
                self.path_split_counts[slot] += 1
                max_feature_count = max(max_feature_count, feature_count)
                self.frame_count = max(self.frame_count, depth + 1)
            while depth and tree.subtree_end[path[depth - 1]] == node + 1:
                depth -= 1
                slot = get_feature_slot(nodes + path[depth])
                self.path_split_counts[slot] -= 1
                feature_count -= self.path_split_counts[slot] == 0
        free_arena(&arena)
        return max_feature_count

    def add_shap_values(
        self, columns, cnp.ndarray shap_values, is_canceled, Py_ssize_t start, Py_ssize_t end
    ):
        """Add the SHAP values of rows start:end to shap_values[row, feature, raw output]."""
        cdef Py_ssize_t row_size = shap_values.shape[1] * shap_values.shape[2], i
        cdef double* output = get_writable_float64_data(shap_values, end * row_size, "shap_values")
        cdef Arena arena = Arena(NULL)
        cdef ShapState state
        if not self.tree_count:
            return
        state.cancellation_token = make_cancellation_token(is_canceled)
        state.raw_output_count = shap_values.shape[2]
        try:
            state.traversal.columns = select_slot_columns(&self.slot_map, columns, &arena)
            with nogil:
                self.init_state(&state, &arena, min(end - start, SHAP_BATCH_ROWS))
                while start < end:
                    state.traversal.row_count = min(end - start, SHAP_BATCH_ROWS)
                    for i in range(state.traversal.row_count):
                        state.traversal.rows[i] = start + i
                    self.compute_batch_attributions(&state)
                    self.write_attributions(&state, output + start * row_size, row_size)
                    start += SHAP_BATCH_ROWS
        finally:
            free_arena(&arena)

    cdef Py_ssize_t get_points_per_pass(self) noexcept nogil:
        cdef Py_ssize_t bytes_per_point = (
            self.frame_count * (self.max_values_per_node + 1) * SHAP_BATCH_ROWS * sizeof(double)
        )
        return min(max(MAX_FRAME_STACK_BYTES // bytes_per_point, 1), MAX_POINTS_PER_PASS)

    cdef int init_state(self, ShapState* state, Arena* arena, Py_ssize_t row_count) except -1 nogil:
        """Allocate the buffers of `state` for batches of up to `row_count` rows."""
        cdef Py_ssize_t group_count = (row_count + ROWS_PER_GROUP - 1) // ROWS_PER_GROUP
        cdef Py_ssize_t vector_count = group_count * ROWS_PER_GROUP // LANES_64
        cdef Py_ssize_t value_count = self.max_values_per_node
        cdef Py_ssize_t slot_count = self.slot_map.slot_count, depth, slot
        cdef Py_ssize_t vectors_per_value = vector_count * self.get_points_per_pass()
        cdef Py_ssize_t vectors_per_frame = 3 * vector_count + (1 + value_count) * vectors_per_value
        cdef DoubleVector* vectors = <DoubleVector*>allocate_zeroed(
            arena, self.frame_count * vectors_per_frame * sizeof(DoubleVector)
        )
        cdef int32_t* integers = <int32_t*>allocate_zeroed(
            arena, self.frame_count * 2 * value_count * sizeof(int32_t)
        )
        cdef ShapFrame* frame
        state.frames = <ShapFrame*>allocate_zeroed(arena, self.frame_count * sizeof(ShapFrame))
        for depth in range(self.frame_count):
            frame = state.frames + depth
            frame.on_path_mask = <LongVector*>vectors
            frame.active_row_mask = <LongVector*>(vectors + vector_count)
            frame.child_addresses = <LongVector*>(vectors + 2 * vector_count)
            frame.path_probabilities = vectors + 3 * vector_count
            frame.value_sums = frame.path_probabilities + vectors_per_value
            frame.active_values, frame.is_value_active = integers, integers + value_count
            vectors += vectors_per_frame
            integers += 2 * value_count
        state.last_frame_by_slot = <const ShapFrame**>allocate_zeroed(
            arena, slot_count * sizeof(ShapFrame*)
        )
        for slot in range(slot_count):
            state.last_frame_by_slot[slot] = state.frames
        state.attributions = <DoubleVector*>allocate_zeroed(
            arena, slot_count * state.raw_output_count * vector_count * sizeof(DoubleVector)
        )
        state.traversal.slot_count = slot_count
        state.traversal.slot_by_feature = self.slot_map.slot_by_feature
        state.traversal.mode = (
            UNTILED_MODE if self.trees.flat_tree.is_multiway else INLINE_BITMAP_MODE
        )
        return init_tile(&state.traversal, arena, row_count)

    cdef int compute_batch_attributions(self, ShapState* state) except -1 nogil:
        cdef Py_ssize_t points_per_pass = self.get_points_per_pass()
        cdef Py_ssize_t tree_index, pass_count, pass_index, first_point
        cdef const ShapTree* tree
        state.vector_count = (state.traversal.row_count + LANES_64 - 1) // LANES_64
        cdef Py_ssize_t vectors_per_slot = state.raw_output_count * state.vector_count
        memset(
            state.attributions, 0,
            self.slot_map.slot_count * vectors_per_slot * sizeof(DoubleVector),
        )
        load_tile(&state.traversal)
        for tree_index in range(self.tree_count):
            tree = self.trees + tree_index
            pass_count = (tree.point_count + points_per_pass - 1) // points_per_pass
            for pass_index in range(pass_count):
                first_point = tree.point_count * pass_index // pass_count
                state.point_count = tree.point_count * (pass_index + 1) // pass_count - first_point
                state.inclusion_probabilities = tree.quadrature_rule + first_point
                state.exclusion_probabilities = state.inclusion_probabilities + tree.point_count
                state.quadrature_weights = state.exclusion_probabilities + tree.point_count
                accumulate_tree_shap(state, tree)
        clear_tile(&state.traversal)
        return 0

    cdef void write_attributions(
        self, const ShapState* state, double* shap_values, Py_ssize_t row_size
    ) noexcept nogil:
        """Add the batch's attributions to `shap_values`, whose rows have `row_size` elements."""
        cdef Py_ssize_t output_count = state.raw_output_count
        cdef Py_ssize_t lane_count = state.vector_count * LANES_64, slot, feature, row, i
        cdef const double* attributions = <const double*>state.attributions
        cdef double* values
        for slot in range(1, self.slot_map.slot_count):
            feature = self.slot_map.feature_by_slot[slot]
            for row in range(state.traversal.row_count):
                values = shap_values + row * row_size + feature * output_count
                for i in range(output_count):
                    values[i] += attributions[(slot * output_count + i) * lane_count + row]
