"""Interleaved traversal of many (row, tree) pairs, so that their cache misses overlap.

A batch of rows is first copied into a tile, where a node finds its feature value by adding its
`slot_and_flags` to the address of the row. For each group of eight rows and each slot, the tile has
four cache lines: the sort keys with missing values as the maximum, the sort keys with missing
values as the minimum, and a mask for each of these two lines.

A row goes right if `operand & mask < key`, so thresholds and category bitmaps need no branch. The
mask of a numeric value has all bits set. The mask of a category has only that category's bit, and
its key is 1 plus the first category index in its 64-bit word of a bitmap.

In UNTILED_MODE the pairs are still interleaved, but each node reads the input directly.
"""

from libc.stdint cimport INT64_MIN, UINT64_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t

from fasttree._core.common.arena cimport Arena, allocate_uninitialized
from fasttree._core.common.array_pointers cimport FLOAT_KIND
from fasttree._core.common.simd cimport (
    LANES_64,
    ByteVector,
    DoubleVector,
    LongVector,
    broadcast_double,
    broadcast_long,
    compare_less_equal,
    is_any_lane_set,
    prefetch,
    real_t,
    store_longs,
)
from fasttree._core.data.column cimport (
    ColumnView,
    float_to_sort_key,
    prefetch_element,
    read_categories,
    read_column_rows,
    read_dense_rows,
)
from fasttree._core.predictor.flat_tree cimport (
    CATEGORY_LIST_FLAG,
    EXTERNAL_BITMAP_FLAG,
    LARGE_INTEGER_FLAG,
    MISSING_LEFT_FLAG,
    SLOT_SHIFT,
    FlatNode,
    FlatTree,
    compute_unsigned_sort_key,
    find_child_for_row,
    get_binary_child,
    get_bitmap_word,
    get_feature_slot,
    is_leaf,
)


cdef enum:
    MAX_TILE_ROWS = 1024
    TILE_READ_BATCH_ROWS = 128  # their input stays in the L1 cache from one feature to the next
    MAX_TERMINAL_NODES = 2048  # the number of (row, tree) results that are buffered
    ROWS_PER_GROUP = 8  # also the number of 64-bit words in a cache line
    MASK_OFFSET_WORDS = 2 * ROWS_PER_GROUP  # from a key to its mask
    MAX_CACHED_DEPTH = 10  # deeper nodes are unlikely to be in cache
    MAX_PREFETCHED_SLOTS = 48  # with more, most prefetched lines of the next group would be unused
    MAX_ACTIVE_CURSORS = 128
    STEPS_PER_COMPACTION = 5  # between removals of the cursors that have finished
    UNBALANCED_STEPS_PER_CHECK = 8

# The specialization of the inner loop. Each mode supports the splits of the modes before it.
cdef enum TraversalMode:
    THRESHOLD_MODE
    INLINE_BITMAP_MODE
    EXTERNAL_BITMAP_MODE
    GENERIC_MODE  # category lists and large integer thresholds read the input instead of the tile
    UNTILED_MODE  # all nodes read the input

cdef struct TraversalState:
    const FlatTree* trees
    Py_ssize_t tree_count
    TraversalMode mode
    const ColumnView* columns  # [slot]
    Py_ssize_t slot_count
    const int32_t* slot_by_feature
    uint32_t rows[MAX_TILE_ROWS]  # the batch, as row indices of the input
    Py_ssize_t row_count
    char* tile
    Py_ssize_t row_group_bytes
    uint32_t address_mask  # selects the bits of slot_and_flags that form the offset in the tile
    const FlatNode* terminal_nodes[MAX_TERMINAL_NODES]  # [tree][row]

# The (row, tree) pairs that have not reached their terminal node.
cdef struct TraversalCursors:
    const FlatNode* nodes[MAX_ACTIVE_CURSORS + ROWS_PER_GROUP]
    const char* tile_rows[MAX_ACTIVE_CURSORS + ROWS_PER_GROUP]
    uint32_t result_indices[MAX_ACTIVE_CURSORS + ROWS_PER_GROUP]  # into terminal_nodes
    Py_ssize_t active_count


cdef inline uint64_t* get_tile_line(
    const TraversalState* state, Py_ssize_t row, Py_ssize_t slot
) noexcept nogil:
    """Return the first of the four cache lines of `slot` in the group that contains `row`."""
    return <uint64_t*>(
        state.tile + row // ROWS_PER_GROUP * state.row_group_bytes + (slot << SLOT_SHIFT)
    )


cdef inline int init_tile(
    TraversalState* state, Arena* arena, Py_ssize_t row_count
) except -1 nogil:
    """Allocate a tile for up to `row_count` rows, and fill in the parts that never change."""
    cdef Py_ssize_t group_count = (row_count - 1) // ROWS_PER_GROUP + 1, row, slot, i
    cdef uint64_t* line
    state.tile, state.row_group_bytes, state.address_mask = NULL, 0, 0
    if state.mode == UNTILED_MODE:
        return 0
    # THRESHOLD_MODE reads no masks, so it needs only the keys of slot 0, which leaves read.
    cdef Py_ssize_t initialized_slot_count = 1 if state.mode == THRESHOLD_MODE else state.slot_count
    # An odd number of cache lines per group spreads the groups over the cache sets.
    state.row_group_bytes = (state.slot_count << SLOT_SHIFT) + 64
    state.tile = <char*>allocate_uninitialized(arena, group_count * state.row_group_bytes)
    for row from 0 <= row < row_count by ROWS_PER_GROUP:
        for slot in range(initialized_slot_count):
            line = get_tile_line(state, row, slot)
            for i in range(ROWS_PER_GROUP):
                line[i] = line[ROWS_PER_GROUP + i] = 1 if slot else UINT64_MAX
                line[MASK_OFFSET_WORDS + i] = UINT64_MAX
                line[MASK_OFFSET_WORDS + ROWS_PER_GROUP + i] = UINT64_MAX
        if has_sparse_input(state):
            for slot in range(1, state.slot_count):
                for i in range(ROWS_PER_GROUP):
                    set_tile_value(state, row + i, slot, 0)
    return 0


cdef inline LongVector compute_unsigned_sort_keys(DoubleVector values) noexcept nogil:
    """Apply compute_unsigned_sort_key to each lane."""
    # The sign is tested on the doubles, because SSE2 has no comparison of 64-bit integers.
    cdef LongVector is_negative = <LongVector>(values < broadcast_double(0))
    cdef LongVector bits = <LongVector>values | broadcast_long(INT64_MIN)
    return ((bits ^ is_negative) - is_negative) | ~compare_less_equal(values, values)


cdef inline bint load_float_slot(
    TraversalState* state, const real_t* data, Py_ssize_t slot, Py_ssize_t start,
    Py_ssize_t row_count,
) noexcept nogil:
    """Load complete groups of a float column, and return whether any value is missing."""
    cdef Py_ssize_t stride = state.columns[slot].stride, row, i, j
    cdef LongVector is_missing = broadcast_long(0)
    cdef DoubleVector values = <DoubleVector>is_missing
    cdef int64_t* line
    for row from start <= row < start + row_count by ROWS_PER_GROUP:
        line = <int64_t*>get_tile_line(state, row, slot)
        for i from 0 <= i < ROWS_PER_GROUP by LANES_64:
            for j in range(LANES_64):
                (<double*>&values)[j] = (
                    <const real_t*>(<const char*>data + state.rows[row + i + j] * stride)
                )[0]
            store_longs(line + i, compute_unsigned_sort_keys(values))
            is_missing |= ~compare_less_equal(values, values)
    return is_any_lane_set(<ByteVector>is_missing)


cdef inline void load_categorical_slot(
    TraversalState* state, Py_ssize_t slot, Py_ssize_t start, Py_ssize_t row_count
) noexcept nogil:
    cdef uint32_t categories[TILE_READ_BATCH_ROWS]
    cdef uint64_t* key
    cdef uint64_t mask
    cdef size_t row
    read_categories(state.columns + slot, &state.rows[start], row_count, categories)
    for row in range(<size_t>row_count):
        key = get_tile_line(state, start + row, slot) + row % ROWS_PER_GROUP
        key[0] = categories[row] // 64 * 64 + 1
        mask = <uint64_t>1 << categories[row] % 64
        key[MASK_OFFSET_WORDS] = key[MASK_OFFSET_WORDS + ROWS_PER_GROUP] = mask


cdef inline bint load_tile_slot(
    TraversalState* state, Py_ssize_t slot, Py_ssize_t start, Py_ssize_t row_count
) noexcept nogil:
    """Load `row_count` rows of one column, and return whether any numeric value is missing."""
    cdef int64_t keys[TILE_READ_BATCH_ROWS]
    cdef double values[TILE_READ_BATCH_ROWS]
    cdef const ColumnView* column = state.columns + slot
    cdef Py_ssize_t row, i
    cdef uint64_t* line
    cdef int64_t missing_count = 0
    if column.dtype_kind == FLOAT_KIND and row_count % ROWS_PER_GROUP == 0:
        if column.item_size == 4:
            return load_float_slot(state, <const float*>column.data, slot, start, row_count)
        return load_float_slot(state, <const double*>column.data, slot, start, row_count)
    if column.category_count:
        load_categorical_slot(state, slot, start, row_count)
        return False
    read_column_rows(column, &state.rows[start], row_count, keys, values)
    if column.dtype_kind != FLOAT_KIND:
        for row in range(row_count):
            keys[row] = float_to_sort_key(values[row])
    for row in range(row_count):
        missing_count += values[row] != values[row]
    cdef Py_ssize_t group_count = (row_count + ROWS_PER_GROUP - 1) // ROWS_PER_GROUP
    for row in range(row_count, group_count * ROWS_PER_GROUP):
        keys[row] = 0
    for row from 0 <= row < row_count by ROWS_PER_GROUP:
        line = get_tile_line(state, start + row, slot)
        for i in range(ROWS_PER_GROUP):
            line[i] = keys[row + i] ^ INT64_MIN
    return missing_count > 0


cdef inline bint has_sparse_input(const TraversalState* state) noexcept nogil:
    return state.slot_count > 1 and state.columns[1].csr_index != NULL


cdef inline void set_tile_value(
    TraversalState* state, Py_ssize_t row, Py_ssize_t slot, double value
) noexcept nogil:
    cdef uint64_t* key = get_tile_line(state, row, slot) + row % ROWS_PER_GROUP
    key[0] = compute_unsigned_sort_key(value)
    key[ROWS_PER_GROUP] = key[0] if value == value else 0


cdef inline void scatter_sparse_rows(TraversalState* state, bint write_zeros) noexcept nogil:
    """Write the batch's nonzeros into a tile of zeros, or reset those positions to zero."""
    cdef const ColumnView* column = state.columns + 1
    cdef const int64_t* row_starts = column.csr_index.row_starts
    cdef Py_ssize_t row, slot
    cdef double value = 0
    cdef uint32_t offset
    cdef int64_t key
    for row in range(state.row_count):
        for offset in range(row_starts[state.rows[row]], row_starts[state.rows[row] + 1]):
            slot = state.slot_by_feature[column.csr_index.features[offset]]
            if slot and not write_zeros:
                read_dense_rows(column, &offset, 1, &key, &value)
            if slot:
                set_tile_value(state, row, slot, value)


cdef inline void clear_tile(TraversalState* state) noexcept nogil:
    """Remove the current batch from the tile. Sparse input requires this before the next load."""
    if state.mode != UNTILED_MODE and has_sparse_input(state):
        scatter_sparse_rows(state, True)


cdef inline void load_tile(TraversalState* state) noexcept nogil:
    """Copy the rows in `state.rows` into the tile."""
    cdef Py_ssize_t row, slot, read_count, i
    cdef bint has_missing = False
    cdef uint64_t* line
    if state.mode == UNTILED_MODE:
        return
    if has_sparse_input(state):
        state.address_mask = -(1 << SLOT_SHIFT) | MISSING_LEFT_FLAG
        scatter_sparse_rows(state, False)
        return
    for row from 0 <= row < state.row_count by TILE_READ_BATCH_ROWS:
        read_count = min(state.row_count - row, TILE_READ_BATCH_ROWS)
        for slot in range(1, state.slot_count):
            has_missing |= load_tile_slot(state, slot, row, read_count)
    # Without missing values the second line of keys would equal the first, so it is not used.
    state.address_mask = -(1 << SLOT_SHIFT) | (MISSING_LEFT_FLAG if has_missing else 0)
    if not has_missing:
        return
    for row from 0 <= row < state.row_count by ROWS_PER_GROUP:
        for slot in range(1, state.slot_count):
            line = get_tile_line(state, row, slot)
            for i in range(ROWS_PER_GROUP):
                line[ROWS_PER_GROUP + i] = 0 if line[i] == UINT64_MAX else line[i]


cdef inline const FlatNode* find_child_in_tile(
    const FlatNode* node, const char* tile_row, uint32_t address_mask, TraversalMode mode
) noexcept nogil:
    cdef const uint64_t* key = <const uint64_t*>(tile_row + (node.slot_and_flags & address_mask))
    if mode == THRESHOLD_MODE:
        return get_binary_child(node, node.operand < key[0])
    if mode == INLINE_BITMAP_MODE:
        return get_binary_child(node, node.operand & key[MASK_OFFSET_WORDS] < key[0])
    # For an external bitmap, the upper bits of the key select the word and are not compared.
    cdef uint64_t word_index_bits = -<uint64_t>(node.slot_and_flags & EXTERNAL_BITMAP_FLAG) << 1
    return get_binary_child(
        node, get_bitmap_word(node, key[0]) & key[MASK_OFFSET_WORDS] < key[0] & ~word_index_bits
    )


cdef inline const FlatNode* find_child_for_cursor(
    const TraversalState* state, const TraversalCursors* cursors, Py_ssize_t i,
    uint32_t address_mask, TraversalMode mode,
) noexcept nogil:
    cdef const FlatNode* node = cursors.nodes[i]
    cdef const char* tile_row = cursors.tile_rows[i]
    cdef uint32_t row_count = state.row_count
    if mode == UNTILED_MODE or mode == GENERIC_MODE and (
        node.slot_and_flags & (CATEGORY_LIST_FLAG | LARGE_INTEGER_FLAG)
        # In a multiway tree, a row stops at the split where its value is missing.
        or state.trees.is_multiway
        and (<const uint64_t*>(tile_row + (node.slot_and_flags & address_mask)))[0] == UINT64_MAX
    ):
        if is_leaf(node):
            return node
        return find_child_for_row(
            state.trees + cursors.result_indices[i] // row_count, node, state.columns,
            state.rows[cursors.result_indices[i] % row_count],
        )
    return find_child_in_tile(node, tile_row, address_mask, mode)


cdef inline bint are_all_leaves(const FlatNode** nodes) noexcept nogil:
    cdef bint are_leaves = True
    cdef Py_ssize_t i
    for i in range(ROWS_PER_GROUP):
        are_leaves &= is_leaf(nodes[i])
    return are_leaves


cdef inline bint has_shared_split_node(const FlatNode** nodes) noexcept nogil:
    """Return whether two adjacent rows of a group are at the same split.

    That is typical of the long path of an unbalanced tree, which most rows follow and which
    therefore stays in cache.
    """
    cdef bint has_pair = False
    cdef Py_ssize_t i
    for i in range(ROWS_PER_GROUP - 1):
        has_pair |= (nodes[i] == nodes[i + 1]) & (not is_leaf(nodes[i]))
    return has_pair


cdef inline void advance_row_group(
    const FlatNode** nodes, const char* tile_group, uint32_t address_mask, TraversalMode mode
) noexcept nogil:
    cdef const char* tile_row
    cdef Py_ssize_t i
    for i in range(ROWS_PER_GROUP):
        tile_row = tile_group + i * sizeof(uint64_t)
        nodes[i] = find_child_in_tile(nodes[i], tile_row, address_mask, mode)


cdef inline void start_row_group(
    TraversalState* state, TraversalCursors* cursors, Py_ssize_t tree_index, Py_ssize_t row,
    TraversalMode mode,
) noexcept nogil:
    """Move a group of rows through the top of a tree, and add cursors unless all reach leaves.

    The top of the tree is in cache, so the group's nodes are kept in registers, with no prefetch.
    """
    cdef const FlatNode* nodes[ROWS_PER_GROUP]
    cdef const char* tile_group = <const char*>get_tile_line(state, row, 0)
    cdef Py_ssize_t row_count = min(state.row_count - row, ROWS_PER_GROUP)
    cdef Py_ssize_t first_cursor = cursors.active_count, i
    cdef uint32_t address_mask = state.address_mask
    cdef uint32_t first_result = tree_index * state.row_count + row
    cdef int balanced_depth = state.trees[tree_index].balanced_depth, depth = 0
    for i in range(ROWS_PER_GROUP):
        nodes[i] = state.trees[tree_index].nodes
    if mode < GENERIC_MODE:
        if state.slot_count <= MAX_PREFETCHED_SLOTS and row + ROWS_PER_GROUP < state.row_count:
            for i in range(state.slot_count):
                prefetch(tile_group + state.row_group_bytes + (i << SLOT_SHIFT))
        while row_count > 2 and depth < MAX_CACHED_DEPTH:
            advance_row_group(nodes, tile_group, address_mask, mode)
            depth += 1
            if depth >= balanced_depth and row_count == ROWS_PER_GROUP and are_all_leaves(nodes):
                for i in range(ROWS_PER_GROUP):
                    state.terminal_nodes[first_result + i] = nodes[i]
                return
        if row_count == ROWS_PER_GROUP and state.trees[tree_index].is_unbalanced:
            while has_shared_split_node(nodes):
                for _ in range(UNBALANCED_STEPS_PER_CHECK):
                    advance_row_group(nodes, tile_group, address_mask, mode)
    for i in range(ROWS_PER_GROUP):
        prefetch(nodes[i])
        cursors.nodes[first_cursor + i] = nodes[i]
        cursors.result_indices[first_cursor + i] = first_result + i
        cursors.tile_rows[first_cursor + i] = tile_group + i * sizeof(uint64_t)
    cursors.active_count += row_count


cdef inline void advance_cursors(
    TraversalState* state, TraversalCursors* cursors, TraversalMode mode
) noexcept nogil:
    """Move every cursor down STEPS_PER_COMPACTION nodes, and remove those that have finished."""
    cdef uint8_t is_active[MAX_ACTIVE_CURSORS + ROWS_PER_GROUP]
    cdef Py_ssize_t cursor_count = cursors.active_count, remaining_count = 0, i
    cdef uint32_t address_mask = state.address_mask, row_count = state.row_count
    cdef const FlatNode** results = state.terminal_nodes
    cdef const FlatNode* node
    for _ in range(STEPS_PER_COMPACTION):
        if mode == UNTILED_MODE:
            for i in range(cursor_count):
                prefetch_element(
                    state.columns + get_feature_slot(cursors.nodes[i]),
                    state.rows[cursors.result_indices[i] % row_count],
                )
        for i in range(cursor_count):
            node = find_child_for_cursor(state, cursors, i, address_mask, mode)
            if mode >= GENERIC_MODE:
                is_active[i] = node != cursors.nodes[i]
            cursors.nodes[i] = node
            prefetch(node)
    if mode < GENERIC_MODE:
        for i in range(cursor_count):
            is_active[i] = not is_leaf(cursors.nodes[i])
    for i in range(cursor_count):
        results[cursors.result_indices[i]] = cursors.nodes[remaining_count] = cursors.nodes[i]
        cursors.tile_rows[remaining_count], cursors.result_indices[remaining_count] = (
            cursors.tile_rows[i], cursors.result_indices[i]
        )
        remaining_count += is_active[i]
    cursors.active_count = remaining_count


cdef inline void traverse_tile_in_mode(TraversalState* state, TraversalMode mode) noexcept nogil:
    cdef TraversalCursors cursors
    cdef Py_ssize_t tree_index, row
    cursors.active_count = 0
    for tree_index in range(state.tree_count):
        for row from 0 <= row < state.row_count by ROWS_PER_GROUP:
            while cursors.active_count >= MAX_ACTIVE_CURSORS:
                advance_cursors(state, &cursors, mode)
            start_row_group(state, &cursors, tree_index, row, mode)
    while cursors.active_count:
        advance_cursors(state, &cursors, mode)


cdef inline void traverse_tile(TraversalState* state) noexcept nogil:
    """Fill `state.terminal_nodes` for the loaded batch."""
    cdef TraversalMode mode = state.mode
    if state.trees.is_multiway and state.address_mask & MISSING_LEFT_FLAG:
        mode = GENERIC_MODE  # a row with a missing value may stop at a split
    # A constant last argument compiles each mode without the branches of the other modes.
    if mode == THRESHOLD_MODE:
        traverse_tile_in_mode(state, THRESHOLD_MODE)
    elif mode == INLINE_BITMAP_MODE:
        traverse_tile_in_mode(state, INLINE_BITMAP_MODE)
    elif mode == EXTERNAL_BITMAP_MODE:
        traverse_tile_in_mode(state, EXTERNAL_BITMAP_MODE)
    elif mode == GENERIC_MODE:
        traverse_tile_in_mode(state, GENERIC_MODE)
    else:
        traverse_tile_in_mode(state, UNTILED_MODE)
