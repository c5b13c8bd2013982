"""Traversal of small trees on wide input, by partitioning a list of rows at each split.

Most of a tile of such input would be unused. A partition step reads only the values that its split
needs, and their cache misses overlap. On the `5000-columns` benchmark, that is two to four times
as fast as the tiled traversal.
"""

from libc.stdint cimport uint16_t, uint32_t
from libc.string cimport memcpy

from fasttree._core.common.simd cimport prefetch, real_t
from fasttree._core.data.column cimport ColumnView
from fasttree._core.predictor.flat_tree cimport (
    FlatNode,
    get_binary_child,
    get_feature_slot,
    is_float_sent_right,
    is_leaf,
)
from fasttree._core.predictor.tiled_traversal cimport MAX_TILE_ROWS, TraversalState


# The rows of the batch that have reached a node.
cdef struct RowPartition:
    const FlatNode* node
    uint16_t* batch_indices  # into TraversalState.rows
    Py_ssize_t row_count


cdef inline Py_ssize_t split_row_partition(
    RowPartition partition, const real_t* values, Py_ssize_t stride, const uint32_t* rows
) noexcept nogil:
    """Move the rows that go left to the front of `partition`, and return their number."""
    cdef uint16_t right_indices[MAX_TILE_ROWS]
    cdef FlatNode node = partition.node[0]
    cdef uint16_t* indices = partition.batch_indices
    cdef Py_ssize_t left_count = 0, i
    cdef uint16_t index
    for i in range(partition.row_count):
        prefetch(<const char*>values + rows[indices[i]] * stride)
    for i in range(partition.row_count):
        indices[left_count] = right_indices[i - left_count] = index = indices[i]
        left_count += not is_float_sent_right(
            &node, (<const real_t*>(<const char*>values + rows[index] * stride))[0]
        )
    memcpy(
        indices + left_count, right_indices, (partition.row_count - left_count) * sizeof(uint16_t)
    )
    return left_count


cdef inline void traverse_tree_by_partition(
    const TraversalState* state, const FlatNode* root, const FlatNode** terminal_nodes
) noexcept nogil:
    cdef const uint32_t* rows = &state.rows[0]
    cdef uint16_t batch_indices[MAX_TILE_ROWS]
    cdef RowPartition stack[MAX_TILE_ROWS + 1]
    cdef Py_ssize_t stack_size = 1, left_count, i
    cdef const ColumnView* column
    cdef RowPartition partition
    for i in range(state.row_count):
        batch_indices[i] = i
    stack[0] = RowPartition(root, &batch_indices[0], state.row_count)
    while stack_size:
        stack_size -= 1
        partition = stack[stack_size]
        while partition.row_count and not is_leaf(partition.node):
            column = state.columns + get_feature_slot(partition.node)
            if column.item_size == 4:
                left_count = split_row_partition(
                    partition, <const float*>column.data, column.stride, rows
                )
            else:
                left_count = split_row_partition(
                    partition, <const double*>column.data, column.stride, rows
                )
            stack[stack_size] = RowPartition(
                get_binary_child(partition.node, True), partition.batch_indices + left_count,
                partition.row_count - left_count,
            )
            stack_size += left_count < partition.row_count
            partition = RowPartition(
                get_binary_child(partition.node, False), partition.batch_indices, left_count
            )
        for i in range(partition.row_count):
            terminal_nodes[partition.batch_indices[i]] = partition.node


cdef inline void traverse_by_partition(TraversalState* state) noexcept nogil:
    """Fill `state.terminal_nodes`. Every split must be a threshold on a dense float column."""
    cdef Py_ssize_t tree_index
    for tree_index in range(state.tree_count):
        traverse_tree_by_partition(
            state, state.trees[tree_index].nodes,
            &state.terminal_nodes[tree_index * state.row_count],
        )
