"""Flatten trees, and run the traversal that predictor.py selects on batches of rows."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from fasttree._core.common.arena cimport Arena, GrowableBuffer, allocate_zeroed, free_arena
from fasttree._core.common.array_pointers cimport (
    FLOAT_KIND,
    get_float64_data,
    get_int32_data,
    get_intp_data,
    get_uint32_data,
    get_writable_float64_data,
    get_writable_intp_data,
    get_writable_raw_data,
)
from fasttree._core.common.cancellation cimport (
    CancellationToken,
    make_cancellation_token,
    poll_cancellation,
)
from fasttree._core.data.column cimport ColumnView
from fasttree._core.data.column_selection cimport make_column_views
from fasttree._core.predictor.branch_averaging cimport (
    MultiwayTreeView,
    average_branches_for_row,
    summarize_wide_splits,
)
from fasttree._core.predictor.flat_tree cimport (
    CATEGORY_LIST_FLAG,
    EXTERNAL_BITMAP_FLAG,
    INLINE_BITMAP_FLAG,
    LARGE_INTEGER_FLAG,
    FeatureSlotMap,
    FlatNode,
    FlatTree,
    find_child_for_row,
    flatten_tree,
    init_feature_slot_map,
    is_leaf,
)
from fasttree._core.predictor.partition_traversal cimport traverse_by_partition
from fasttree._core.predictor.sparse_traversal cimport (
    NonzeroIndex,
    build_nonzero_index,
    init_nonzero_index,
    traverse_by_bitmask,
)
from fasttree._core.predictor.tiled_traversal cimport (
    EXTERNAL_BITMAP_MODE,
    GENERIC_MODE,
    INLINE_BITMAP_MODE,
    MAX_TERMINAL_NODES,
    MAX_TILE_ROWS,
    THRESHOLD_MODE,
    UNTILED_MODE,
    TraversalMode,
    TraversalState,
    init_tile,
    load_tile,
    traverse_tile,
)
from fasttree._core.tree.node_view cimport NodeView, make_node_view, make_split_view

import numpy as np

cnp.import_array()

# predictor.py describes these.
cpdef enum Traversal:
    SCALAR
    TILED
    UNTILED
    PARTITION
    SPARSE
    SIMD

# A step is the move of one row from a node to a child.
cdef enum:
    MAX_TILE_ELEMENTS = 1 << 15
    MAX_NONZERO_INDEX_ELEMENTS = 1 << 16
    MAX_BATCH_STEPS = 1 << 24  # of one batch in one tree, which cannot be interrupted
    STEPS_PER_WORK_UNIT = 4  # for poll_cancellation, since few rows take a tree's longest path
    BATCH_ROW_MULTIPLE = 64

cdef bint NEVER_CANCELED = False

# The values that a tree's leaves add to the raw predictions of a row.
cdef struct LeafValueTable:
    # [leaf operand][values_per_leaf]. A negative operand ~k adds 1 to raw output k instead. NULL if
    # each leaf's operand is its only value, which saves a cache miss.
    const double* values
    Py_ssize_t values_per_leaf
    Py_ssize_t first_raw_output

# The output of a traversal. One of the two pointers is NULL.
cdef struct PredictionBuffers:
    Py_ssize_t* terminal_nodes  # [row][tree]
    double* raw_predictions  # [row][raw output]
    Py_ssize_t raw_output_count


cdef inline void add_leaf_values(
    LeafValueTable table, const FlatNode** leaves, Py_ssize_t row_count, double* raw_predictions,
    Py_ssize_t raw_output_count,
) noexcept nogil:
    cdef Py_ssize_t row, value_index, i
    cdef double value
    raw_predictions += table.first_raw_output
    for row in range(row_count):
        value_index = <int32_t>leaves[row].operand
        if table.values == NULL:
            memcpy(&value, &leaves[row].operand, sizeof(value))
            raw_predictions[row * raw_output_count] += value
        elif value_index < 0:
            raw_predictions[row * raw_output_count + ~value_index] += 1
        else:
            for i in range(table.values_per_leaf):
                raw_predictions[row * raw_output_count + i] += (
                    table.values[value_index * table.values_per_leaf + i]
                )


cdef inline CancellationToken make_prediction_token(is_canceled) except *:
    """Return a token for a thread pool's flag, or for signals alone if `is_canceled` is None."""
    if is_canceled is None:
        return CancellationToken(&NEVER_CANCELED, 0)
    return make_cancellation_token(is_canceled)


cdef Py_ssize_t count_longest_path_nodes(const int32_t* subtree_end) except -1:
    cdef Py_ssize_t length = 0, max_length = 0, node
    cdef Arena arena = Arena(NULL)
    # For each node, the number of subtrees that end just before it.
    cdef int32_t* end_counts = <int32_t*>allocate_zeroed(
        &arena, (subtree_end[0] + 1) * sizeof(int32_t)
    )
    for node in range(subtree_end[0]):
        end_counts[subtree_end[node]] += 1
        length += 1 - end_counts[node]
        max_length = max(max_length, length)
    free_arena(&arena)
    return max_length


cdef inline TraversalMode get_required_mode(const FlatTree* tree) noexcept nogil:
    """Return the fastest specialization of the tiled traversal that supports all splits."""
    if tree.combined_flags & (CATEGORY_LIST_FLAG | LARGE_INTEGER_FLAG):
        return GENERIC_MODE
    if tree.combined_flags & EXTERNAL_BITMAP_FLAG:
        return EXTERNAL_BITMAP_MODE
    if tree.is_multiway or tree.combined_flags & INLINE_BITMAP_FLAG:
        return INLINE_BITMAP_MODE
    return THRESHOLD_MODE


cdef inline Py_ssize_t limit_batch_size(Py_ssize_t batch_size, Py_ssize_t limit) noexcept nogil:
    """Return at most `batch_size`, and at most the next multiple of 64 above `limit`."""
    return min(batch_size, (limit // BATCH_ROW_MULTIPLE + 1) * BATCH_ROW_MULTIPLE)


cdef void traverse_by_row(TraversalState* state) noexcept nogil:
    """Fill `state.terminal_nodes` with the simple loop that the other traversals must match."""
    cdef Py_ssize_t tree_index, row
    cdef const FlatTree* tree
    cdef const FlatNode* node
    cdef const FlatNode* previous_node
    for tree_index in range(state.tree_count):
        tree = state.trees + tree_index
        for row in range(state.row_count):
            node, previous_node = tree.nodes, NULL
            while node != previous_node and not is_leaf(node):
                previous_node = node
                node = find_child_for_row(tree, node, state.columns, state.rows[row])
            state.terminal_nodes[tree_index * state.row_count + row] = node


@cython.final
cdef class TraversalPredictor:
    """The flattened form of a sequence of trees. It is immutable, so threads may share it."""

    cdef FlatTree* flat_trees
    cdef LeafValueTable* leaf_tables
    cdef Py_ssize_t tree_count
    cdef TraversalMode tiled_mode
    cdef FeatureSlotMap slot_map
    cdef readonly Py_ssize_t node_count
    cdef readonly Py_ssize_t estimated_step_count  # of one row in all trees
    # In steps. Each used feature either is loaded into a tile or makes the steps slower.
    cdef readonly Py_ssize_t cost_per_row
    cdef Py_ssize_t max_tree_steps  # of one row in one tree, plus the values of a leaf
    cdef MultiwayTreeView multiway_tree  # used only if there is one tree and it is multiway
    cdef Arena arena
    cdef list buffer_owners

    def __init__(self, trees, Py_ssize_t trees_per_iteration=1):
        cdef Py_ssize_t tree_index
        self.tree_count, self.node_count = len(trees), sum([tree.node_count for tree in trees])
        # All nodes are in one numpy array, because numpy requests huge pages for large arrays.
        node_memory = np.empty(self.node_count * sizeof(FlatNode), np.uint8)
        cdef FlatNode* flat_nodes = <FlatNode*>get_writable_raw_data(
            node_memory, self.node_count * sizeof(FlatNode), "node_memory"
        )
        self.buffer_owners = [node_memory]
        self.flat_trees = <FlatTree*>allocate_zeroed(
            &self.arena, self.tree_count * sizeof(FlatTree)
        )
        self.leaf_tables = <LeafValueTable*>allocate_zeroed(
            &self.arena, self.tree_count * sizeof(LeafValueTable)
        )
        init_feature_slot_map(&self.slot_map, &self.arena, trees[0].n_features)
        for tree_index, tree in enumerate(trees):
            self.add_tree(tree_index, tree, flat_nodes)
            self.leaf_tables[tree_index].first_raw_output = tree_index % trees_per_iteration
            flat_nodes += <Py_ssize_t>tree.node_count
        self.cost_per_row = self.estimated_step_count + self.slot_map.slot_count

    def __dealloc__(self):
        free_arena(&self.arena)

    cdef int add_tree(self, Py_ssize_t tree_index, tree, FlatNode* flat_nodes) except -1:
        nodes = tree.get_split_arrays()
        cdef NodeView view = make_node_view(nodes) if tree.is_multiway else make_split_view(nodes)
        cdef FlatTree* flat_tree = self.flat_trees + tree_index
        cdef LeafValueTable* table = self.leaf_tables + tree_index
        flat_tree[0] = flatten_tree(tree, &view, flat_nodes, &self.slot_map, &self.arena)
        self.buffer_owners.append(nodes if flat_tree.is_multiway else nodes["levels"])
        self.add_leaves(tree, flat_tree, view.node_count, table)
        self.tiled_mode = max(self.tiled_mode, get_required_mode(flat_tree))
        self.max_tree_steps = max(
            self.max_tree_steps, count_longest_path_nodes(view.subtree_end) + table.values_per_leaf
        )
        if flat_tree.is_multiway:
            self.multiway_tree = MultiwayTreeView(
                flat_tree, view.subtree_end, view.weighted_n_node_samples, view.value,
                view.values_per_node, NULL, 0,
            )
            summarize_wide_splits(&self.multiway_tree, view.total_category_count, &self.arena)
        return 0

    cdef int add_leaves(
        self, tree, FlatTree* flat_tree, Py_ssize_t node_count, LeafValueTable* table
    ) except -1:
        """Fill `table`, and set the operand of each leaf to its value or its index in `table`."""
        value_indices, values = tree.get_leaf_values()
        cdef const int32_t* value_index = get_int32_data(
            value_indices, len(value_indices), "value_indices"
        )
        cdef const double* value_data = get_float64_data(values, values.size, "values")
        cdef bint has_inline_values = values.shape[1] == 1 and not flat_tree.is_multiway
        cdef double value
        cdef Py_ssize_t node
        for node in range(node_count):
            if not is_leaf(flat_tree.nodes + node):
                continue
            if has_inline_values:
                # A negative index stands for probability 1 of the only class.
                value = value_data[value_index[0]] if value_index[0] >= 0 else 1
                memcpy(&flat_tree.nodes[node].operand, &value, sizeof(value))
            else:
                flat_tree.nodes[node].operand = <uint32_t>value_index[0]
            value_index += 1
        table.values, table.values_per_leaf = value_data, values.shape[1]
        if has_inline_values:
            table.values = NULL
        self.buffer_owners.append(values)
        self.estimated_step_count += len(value_indices).bit_length()
        return 0

    @property
    def slot_count(self):
        """The number of features that the trees use, plus one."""
        return self.slot_map.slot_count

    @property
    def wide_split_subtree_count(self):
        """The number of internal nodes that are children of wide multiway splits."""
        return self.multiway_tree.internal_child_count

    cdef inline ColumnView* make_slot_columns(self, X, Arena* arena) except NULL:
        return make_column_views(X, self.slot_map.feature_by_slot, self.slot_map.slot_count, arena)

    def supports_traversal(self, Traversal traversal, X):
        """Return whether `traversal` can process these trees and the FeatureMatrix `X`."""
        cdef bint is_sparse = X.sparse is not None
        if traversal == TILED:
            return not is_sparse
        if traversal == PARTITION:
            return not is_sparse and self.tiled_mode == THRESHOLD_MODE and self.reads_only_floats(X)
        if traversal == SPARSE:
            # Sparse input has no categorical features, so both modes have only thresholds.
            return is_sparse and self.tiled_mode <= INLINE_BITMAP_MODE
        return traversal == SCALAR or traversal == UNTILED

    cdef bint reads_only_floats(self, X) except -1:
        cdef Arena arena = Arena(NULL)
        cdef const ColumnView* columns
        cdef Py_ssize_t slot
        try:
            columns = self.make_slot_columns(X, &arena)
            for slot in range(1, self.slot_map.slot_count):
                if columns[slot].dtype_kind != FLOAT_KIND:
                    return False
            return True
        finally:
            free_arena(&arena)

    def apply(
        self, Traversal traversal, X, rows, terminal_nodes, Py_ssize_t start, Py_ssize_t end,
        is_canceled,
    ):
        """Fill terminal_nodes[start:end] for rows[start:end], or for X[start:end] if it is None.

        The caller must have checked `supports_traversal`.
        """
        cdef PredictionBuffers output = PredictionBuffers(
            get_writable_intp_data(terminal_nodes, end * self.tree_count, "terminal_nodes"), NULL, 0
        )
        self.traverse_rows(
            traversal, X, rows, output, start, end, make_prediction_token(is_canceled)
        )

    def add_predictions(
        self, Traversal traversal, X, rows, cnp.ndarray raw_predictions, Py_ssize_t start,
        Py_ssize_t end, is_canceled,
    ):
        """Like `apply`, but add the leaf values to raw_predictions[start:end], in tree order."""
        if self.multiway_tree.flat_tree != NULL:  # its rows can stop at a split, which has no value
            raise ValueError("A multiway tree requires average_over_branches.")
        cdef Py_ssize_t raw_output_count = raw_predictions.shape[1]
        cdef PredictionBuffers output = PredictionBuffers(
            NULL,
            get_writable_float64_data(raw_predictions, end * raw_output_count, "raw_predictions"),
            raw_output_count,
        )
        self.traverse_rows(
            traversal, X, rows, output, start, end, make_prediction_token(is_canceled)
        )

    cdef int traverse_rows(
        self, Traversal traversal, X, rows, PredictionBuffers output, Py_ssize_t start,
        Py_ssize_t end, CancellationToken cancellation_token,
    ) except -1:
        cdef const uint32_t* row_data = get_uint32_data(rows, end, "rows", allow_none=True)
        cdef Py_ssize_t slot_count = self.slot_map.slot_count, i
        cdef Py_ssize_t batch_size = limit_batch_size(
            min(end - start, MAX_TILE_ROWS), MAX_BATCH_STEPS // self.max_tree_steps
        )
        cdef Arena arena = Arena(NULL)
        cdef NonzeroIndex nonzeros = NonzeroIndex(NULL, NULL, NULL, 0)
        cdef ColumnView* columns
        cdef TraversalState state
        state.slot_count, state.slot_by_feature = slot_count, self.slot_map.slot_by_feature
        state.mode = self.tiled_mode if traversal == TILED else UNTILED_MODE
        try:
            state.columns = columns = self.make_slot_columns(X, &arena)
            if traversal == TILED:
                batch_size = limit_batch_size(batch_size, MAX_TILE_ELEMENTS // slot_count)
            elif traversal == SPARSE:
                batch_size = limit_batch_size(batch_size, MAX_NONZERO_INDEX_ELEMENTS // slot_count)
                init_nonzero_index(&nonzeros, columns, slot_count, batch_size, &arena)
            with nogil:
                init_tile(&state, &arena, batch_size)
                while start < end:
                    state.row_count = min(end - start, batch_size)
                    for i in range(state.row_count):
                        state.rows[i] = row_data[start + i] if row_data != NULL else start + i
                    load_tile(&state)
                    self.traverse_batch(
                        traversal, &state, nonzeros, output, start, &cancellation_token
                    )
                    start += batch_size
        finally:
            free_arena(&arena)
        return 0

    cdef int traverse_batch(
        self, Traversal traversal, TraversalState* state, NonzeroIndex nonzeros,
        PredictionBuffers output, Py_ssize_t start, CancellationToken* cancellation_token,
    ) except -1 nogil:
        """Process the batch in all trees. The fewer its rows, the more trees are interleaved."""
        cdef Py_ssize_t row_count = state.row_count, first_tree = 0, tree_index, row
        cdef const FlatNode** terminal_nodes
        if traversal == SPARSE:
            build_nonzero_index(nonzeros, state)
        while first_tree < self.tree_count:
            state.trees = self.flat_trees + first_tree
            state.tree_count = min(MAX_TERMINAL_NODES // row_count, self.tree_count - first_tree)
            if traversal == SPARSE:
                traverse_by_bitmask(state, nonzeros)
            elif traversal == PARTITION:
                traverse_by_partition(state)
            elif traversal == SCALAR:
                traverse_by_row(state)
            else:
                traverse_tile(state)
            for tree_index in range(first_tree, first_tree + state.tree_count):
                terminal_nodes = &state.terminal_nodes[0] + (tree_index - first_tree) * row_count
                if output.raw_predictions != NULL:
                    add_leaf_values(
                        self.leaf_tables[tree_index], terminal_nodes, row_count,
                        output.raw_predictions + start * output.raw_output_count,
                        output.raw_output_count,
                    )
                else:
                    for row in range(row_count):
                        output.terminal_nodes[(start + row) * self.tree_count + tree_index] = (
                            terminal_nodes[row] - self.flat_trees[tree_index].nodes
                        )
            first_tree += state.tree_count
            poll_cancellation(
                cancellation_token,
                row_count * state.tree_count * self.max_tree_steps // STEPS_PER_WORK_UNIT,
            )
        return 0

    def find_child(self, X, Py_ssize_t node):
        """Return the child of the first tree's split `node` that row 0 goes to, or else `node`."""
        cdef Arena arena = Arena(NULL)
        cdef const FlatTree* tree = self.flat_trees
        cdef const ColumnView* columns
        try:
            columns = self.make_slot_columns(X, &arena)
            return find_child_for_row(tree, tree.nodes + node, columns, 0) - tree.nodes
        finally:
            free_arena(&arena)

    def average_over_branches(
        self, X, terminal_nodes, probabilities, Py_ssize_t start, Py_ssize_t end, is_canceled
    ):
        """Fill probabilities[start:end] for a multiway tree, continuing from `terminal_nodes`."""
        cdef const MultiwayTreeView* tree = &self.multiway_tree
        if self.tree_count != 1 or tree.flat_tree == NULL:
            raise ValueError("average_over_branches requires exactly one tree, which is multiway.")
        cdef const Py_ssize_t* start_nodes = get_intp_data(terminal_nodes, end, "terminal_nodes")
        cdef double* probability_data = get_writable_float64_data(
            probabilities, end * tree.class_count, "probabilities"
        )
        cdef CancellationToken cancellation_token = make_prediction_token(is_canceled)
        cdef GrowableBuffer stack_buffer = GrowableBuffer(NULL, 0)
        cdef Arena arena = Arena(NULL)
        cdef const ColumnView* columns
        cdef Py_ssize_t row
        try:
            columns = self.make_slot_columns(X, &arena)
            with nogil:
                for row in range(start, end):
                    average_branches_for_row(
                        tree, columns, row, start_nodes[row], &stack_buffer,
                        probability_data + row * tree.class_count, &cancellation_token,
                    )
        finally:
            free(stack_buffer.data)
            free_arena(&arena)
