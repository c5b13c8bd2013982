"""Traversal of sparse input, with the rows at a node represented as a 64-bit mask.

Trees that are fitted on sparse data have long paths, and few rows have a nonzero in the feature of
any one node. All other rows take the branch of zero together, so such a path is followed once for
64 rows.
"""

from libc.stdint cimport UINT64_MAX, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.bit_operations cimport count_trailing_zeros
from fasttree._core.data.column cimport ColumnView, CsrIndexView
from fasttree._core.predictor.flat_tree cimport (
    FlatNode,
    FlatTree,
    compute_unsigned_sort_key,
    find_child_for_row,
    get_binary_child,
    get_feature_slot,
    is_leaf,
)
from fasttree._core.predictor.tiled_traversal cimport TraversalState


cdef enum:
    ROWS_PER_BITMASK = 64

cdef struct NodeRowBitmask:
    const FlatNode* node
    uint64_t row_mask

# The nonzeros of a batch of rows, by slot.
cdef struct NonzeroIndex:
    const CsrIndexView* csr_index
    uint64_t* row_masks  # [row // ROWS_PER_BITMASK][slot]: the rows that have a nonzero
    uint32_t* value_offsets  # [slot][row]: the offset of that nonzero in the CSR values
    Py_ssize_t row_capacity


cdef inline int init_nonzero_index(
    NonzeroIndex* index, ColumnView* columns, Py_ssize_t slot_count, Py_ssize_t row_capacity,
    Arena* arena,
) except -1 nogil:
    """Allocate `index`, and change `columns` to be indexed by CSR offset instead of by row."""
    cdef Py_ssize_t mask_count = ((row_capacity - 1) // ROWS_PER_BITMASK + 1) * slot_count, slot
    index.csr_index, index.row_capacity = columns[0].csr_index, row_capacity
    index.row_masks = <uint64_t*>allocate_zeroed(arena, mask_count * sizeof(uint64_t))
    index.value_offsets = <uint32_t*>allocate_zeroed(
        arena, slot_count * row_capacity * sizeof(uint32_t)
    )
    for slot in range(slot_count):
        columns[slot].csr_index = NULL
    return 0


cdef inline void build_nonzero_index(
    NonzeroIndex index, const TraversalState* state
) noexcept nogil:
    cdef const int64_t* row_starts = index.csr_index.row_starts
    cdef Py_ssize_t row, slot
    cdef uint64_t* row_masks
    cdef int64_t offset
    for row in range(state.row_count):
        row_masks = index.row_masks + row // ROWS_PER_BITMASK * state.slot_count
        if row % ROWS_PER_BITMASK == 0:
            memset(row_masks, 0, state.slot_count * sizeof(uint64_t))
            row_masks[0] = UINT64_MAX  # leaves read slot 0, so this stops every row at a leaf
        for offset in range(row_starts[state.rows[row]], row_starts[state.rows[row] + 1]):
            slot = state.slot_by_feature[index.csr_index.features[offset]]
            row_masks[slot] |= <uint64_t>1 << row % ROWS_PER_BITMASK
            index.value_offsets[slot * index.row_capacity + row] = offset


cdef inline void traverse_tree_by_bitmask(
    const TraversalState* state, NonzeroIndex index, const FlatTree* tree, Py_ssize_t start,
    const FlatNode** terminal_nodes,
) noexcept nogil:
    """Find the terminal nodes of up to ROWS_PER_BITMASK rows of the batch, from `start` on."""
    cdef const uint64_t* row_masks = index.row_masks + start // ROWS_PER_BITMASK * state.slot_count
    cdef const uint32_t* offsets
    cdef NodeRowBitmask stack[ROWS_PER_BITMASK + 1]
    cdef Py_ssize_t stack_size = 1, row
    cdef Py_ssize_t unused_bit_count = max(start + ROWS_PER_BITMASK - state.row_count, 0)
    cdef uint64_t zero_key = compute_unsigned_sort_key(0)
    cdef uint64_t active_rows, nonzero_rows, diverging_rows, finished_rows
    cdef const FlatNode* node
    cdef const FlatNode* zero_child
    cdef const FlatNode* child
    stack[0] = NodeRowBitmask(tree.nodes, UINT64_MAX >> unused_bit_count)
    while stack_size:
        stack_size -= 1
        node, active_rows = stack[stack_size].node, stack[stack_size].row_mask
        while active_rows:
            # Zero usually goes left, to the next node, whose address does not depend on a load.
            while not row_masks[get_feature_slot(node)] & active_rows and zero_key <= node.operand:
                node += 1
            nonzero_rows = row_masks[get_feature_slot(node)] & active_rows
            diverging_rows = finished_rows = 0
            offsets = index.value_offsets + get_feature_slot(node) * index.row_capacity + start
            zero_child = get_binary_child(node, zero_key > node.operand)
            while nonzero_rows:
                row = count_trailing_zeros(nonzero_rows)
                terminal_nodes[row] = child = (
                    node if is_leaf(node)
                    else find_child_for_row(tree, node, state.columns, offsets[row])
                )
                finished_rows |= <uint64_t>(child == node) << row
                diverging_rows |= <uint64_t>((child != node) & (child != zero_child)) << row
                nonzero_rows &= nonzero_rows - 1
            stack[stack_size] = NodeRowBitmask(
                get_binary_child(node, zero_key <= node.operand), diverging_rows
            )
            stack_size += diverging_rows != 0
            node, active_rows = zero_child, active_rows & ~(diverging_rows | finished_rows)


cdef inline void traverse_by_bitmask(TraversalState* state, NonzeroIndex index) noexcept nogil:
    """Fill `state.terminal_nodes`. Every split must have a threshold that is exact as a float64."""
    cdef Py_ssize_t tree_index, row
    for tree_index in range(state.tree_count):
        for row from 0 <= row < state.row_count by ROWS_PER_BITMASK:
            traverse_tree_by_bitmask(
                state, index, state.trees + tree_index, row,
                &state.terminal_nodes[tree_index * state.row_count + row],
            )
