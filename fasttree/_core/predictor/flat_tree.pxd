"""The 16-byte node format for traversal, and the evaluation of a split condition for one row.

Prediction, SHAP values, error-based pruning and permutation importance all evaluate splits here.
Only the SIMD predictor has a separate format, which split_quantization.py builds.
"""

from libc.math cimport NAN, fabs
from libc.stdint cimport (
    INT64_MAX,
    INT64_MIN,
    UINT64_MAX,
    int8_t,
    int16_t,
    int32_t,
    int64_t,
    uint8_t,
    uint16_t,
    uint32_t,
    uint64_t,
    uintptr_t,
)
from libc.string cimport memcpy

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.array_pointers cimport (
    FLOAT_KIND,
    SIGNED_KIND,
    get_int32_data,
    get_uint8_data,
)
from fasttree._core.data.column cimport (
    ColumnView,
    flip_negative_bits,
    float_to_sort_key,
    get_category_at,
    read_sparse_element,
    sort_key_to_bits,
)
from fasttree._core.data.column_selection cimport select_column_views
from fasttree._core.tree.node_view cimport NodeView, get_split_type
from fasttree._core.tree.split_types cimport (
    CATEGORICAL_SPLIT,
    LARGE_INTEGER_MAGNITUDE,
    LARGE_INTEGER_SPLIT,
    SplitType,
)


cdef enum:
    MISSING_BRANCH = -1  # the result of evaluate_split_condition for a missing value
    WORDS_PER_FLAT_NODE = 2
    MAX_FLAT_NODES = 1 << 30  # so that right_offset_words fits in an int32
    # A tree is unbalanced if its mean node depth exceeds this multiple of a balanced tree's depth,
    # as in the `heavy-tails` benchmark.
    UNBALANCED_DEPTH_RATIO = 3
    # A split uses a bitmap unless that is larger than its category list by more than this.
    MAX_EXTRA_BITMAP_WORDS = 32

# The flags of a FlatNode. The first four say what its operand is; if none of them is set, it is the
# unsigned sort key of a threshold. A bitmap has a 1 for each category that goes left, and treats a
# missing value as the category after the last.
cdef enum:
    EXTERNAL_BITMAP_FLAG = 1  # the byte offset of a bitmap; bit 0, so that its negative is a mask
    INLINE_BITMAP_FLAG = 2  # a bitmap of at most 64 bits
    CATEGORY_LIST_FLAG = 4  # start << 32 | end, a range in FlatTree.categories
    LARGE_INTEGER_FLAG = 8  # an integer threshold that float64 cannot represent
    NEGATIVE_INTEGER_FLAG = 16  # that threshold is negative
    # The last two constants also determine the layout of a tile; see tiled_traversal.pxd.
    MISSING_LEFT_FLAG = 64
    SLOT_SHIFT = 8

# The first child of a split is the next node. A leaf acts as a split that sends every row right, to
# the leaf itself: it reads slot 0, whose key is the maximum. Its operand identifies its prediction.
cdef struct FlatNode:
    uint64_t operand
    uint32_t slot_and_flags
    # From the first child to the second, in 8-byte words, which an addressing mode can scale.
    int32_t right_offset_words

cdef struct FlatTree:
    FlatNode* nodes
    const int32_t* categories  # the tree's `levels`
    const uint32_t* category_children  # in a multiway tree, the child for each of `categories`
    uint32_t combined_flags  # the bitwise OR over all nodes
    int balanced_depth  # the depth of a balanced tree with as many nodes
    bint is_unbalanced
    bint is_multiway

# Memory for external bitmaps, which are too small to allocate individually.
cdef struct BitmapPool:
    uint64_t* free_words
    Py_ssize_t free_word_count

# A slot is the compact index of a feature that some split uses. Slots are assigned from 1 in order
# of first use, and slot 0 is reserved for leaves.
cdef struct FeatureSlotMap:
    int32_t* slot_by_feature  # 0 for an unused feature
    int32_t* feature_by_slot
    Py_ssize_t slot_count


cdef inline int init_feature_slot_map(
    FeatureSlotMap* slot_map, Arena* arena, Py_ssize_t feature_count
) except -1 nogil:
    cdef Py_ssize_t byte_count = (feature_count + 1) * sizeof(int32_t)
    slot_map.slot_by_feature = <int32_t*>allocate_zeroed(arena, byte_count)
    slot_map.feature_by_slot = <int32_t*>allocate_zeroed(arena, byte_count)
    slot_map.slot_count = 1
    return 0


cdef inline uint32_t assign_feature_slot(FeatureSlotMap* slot_map, int32_t feature) noexcept nogil:
    if slot_map.slot_by_feature[feature] == 0:
        slot_map.slot_by_feature[feature] = slot_map.slot_count
        slot_map.feature_by_slot[slot_map.slot_count] = feature
        slot_map.slot_count += 1
    return slot_map.slot_by_feature[feature]


cdef inline ColumnView* select_slot_columns(
    const FeatureSlotMap* slot_map, columns, Arena* arena
) except NULL:
    """Return the items of `FeatureMatrix.column_views`, indexed by slot."""
    return select_column_views(columns, slot_map.feature_by_slot, slot_map.slot_count, arena)


cdef inline uint32_t get_feature_slot(const FlatNode* node) noexcept nogil:
    return node.slot_and_flags >> SLOT_SHIFT


cdef inline bint is_leaf(const FlatNode* node) noexcept nogil:
    return node.right_offset_words < 0


cdef inline uint64_t compute_unsigned_sort_key(double value) noexcept nogil:
    return float_to_sort_key(value) ^ INT64_MIN


cdef inline int set_category_bitmap(
    FlatNode* node, const int32_t* categories, Py_ssize_t listed_count, Py_ssize_t word_count,
    BitmapPool* pool, Arena* arena,
) except -1 nogil:
    """Give `node` a bitmap that sends `categories` to the child that missing values do not take."""
    cdef uint64_t* words = &node.operand
    cdef Py_ssize_t i
    node.slot_and_flags |= EXTERNAL_BITMAP_FLAG if word_count > 1 else INLINE_BITMAP_FLAG
    if word_count > 1:
        if pool.free_word_count < word_count:
            pool.free_word_count = max(word_count, 8 * MAX_EXTRA_BITMAP_WORDS)
            pool.free_words = <uint64_t*>allocate_zeroed(
                arena, pool.free_word_count * sizeof(uint64_t)
            )
        words, node.operand = pool.free_words, <uintptr_t>pool.free_words - <uintptr_t>node
        pool[0] = BitmapPool(words + word_count, pool.free_word_count - word_count)
    for i in range(word_count):
        words[i] = -<uint64_t>(node.slot_and_flags & MISSING_LEFT_FLAG != 0)
    for i in range(listed_count):
        words[categories[i] >> 6] ^= <uint64_t>1 << (categories[i] & 63)
    return 0


cdef inline void set_large_integer_threshold(
    FlatNode* node, const int64_t* neighbor_bits, uint8_t dtype_kind, double threshold
) noexcept nogil:
    cdef uint64_t lower = neighbor_bits[0], upper = neighbor_bits[1]
    node.operand = lower + (upper - lower) // 2
    node.slot_and_flags |= LARGE_INTEGER_FLAG
    if dtype_kind == SIGNED_KIND and threshold < 0:
        node.slot_and_flags |= NEGATIVE_INTEGER_FLAG


cdef inline bint link_children(
    const NodeView* view, Py_ssize_t node, Py_ssize_t child_count, uint32_t* children
) noexcept nogil:
    """Return whether the children of `node` lie in the tree, and store them unless NULL."""
    cdef Py_ssize_t child = node + 1, i
    for i in range(child_count):
        if child >= view.node_count or view.subtree_end[child] <= child:
            return False
        if children != NULL:
            children[i] = child
        child = view.subtree_end[child]
    return True


cdef inline FlatTree flatten_tree(
    tree, const NodeView* view, FlatNode* flat_nodes, FeatureSlotMap* slot_map, Arena* arena
) except *:
    """Convert the splits of `tree`, which are in `view`, to a FlatTree.

    The nodes are written to `flat_nodes`, or allocated in `arena` if that is NULL. Each leaf's
    operand is its node index. The result points into `view.levels`. Child, feature and category
    indices are checked, so that no traversal can leave the arrays.
    """
    cdef Py_ssize_t feature_count = tree.n_features, node_count = view.node_count
    cdef const int32_t* category_counts = get_int32_data(
        tree.category_counts, feature_count, "category_counts"
    )
    cdef const uint8_t* kinds = get_uint8_data(tree.feature_kinds, feature_count, "feature_kinds")
    cdef bint is_multiway = tree.is_multiway, is_valid
    if node_count > MAX_FLAT_NODES:
        raise ValueError(
            f"The tree has {node_count:,} nodes; the limit is {<int>MAX_FLAT_NODES:,}."
        )
    if flat_nodes == NULL:
        flat_nodes = <FlatNode*>allocate_zeroed(arena, node_count * sizeof(FlatNode))
    cdef uint32_t* children = NULL
    if is_multiway:
        children = <uint32_t*>allocate_zeroed(arena, view.total_category_count * sizeof(uint32_t))
    cdef BitmapPool pool = BitmapPool(NULL, 0)
    cdef Py_ssize_t start = 0, end, node, word_count, i  # start:end is the node's range in `levels`
    cdef uint32_t combined_flags = 0
    cdef int64_t depth_sum = 0  # equals the sum of the nodes' descendant counts
    cdef int32_t feature
    cdef SplitType split_type
    cdef FlatNode* flat_node
    for node in range(node_count):
        feature, flat_node, end = view.feature[node], flat_nodes + node, start + view.n_levels[node]
        is_valid = start <= end <= view.total_category_count and feature < feature_count
        if is_valid and feature >= 0:
            if is_multiway and end > start:
                is_valid = link_children(view, node, end - start, children + start)
            else:
                is_valid = link_children(view, node, 2, NULL)
            for i in range(start, end):
                is_valid = is_valid and 0 <= view.levels[i] < category_counts[feature]
        if not is_valid:
            raise ValueError(f"Node {node} of the tree has an invalid feature, category or child.")
        flat_node[0] = FlatNode(node, 0, -WORDS_PER_FLAT_NODE)
        if feature >= 0:
            flat_node.slot_and_flags = assign_feature_slot(slot_map, feature) << SLOT_SHIFT
            flat_node.slot_and_flags |= MISSING_LEFT_FLAG * (view.missing_go_to_left[node] != 0)
            flat_node.right_offset_words = (
                WORDS_PER_FLAT_NODE * (view.subtree_end[node + 1] - node - 1)
            )
            split_type = get_split_type(view, node, kinds)
            if split_type == CATEGORICAL_SPLIT:
                word_count = category_counts[feature] // 64 + 1
                if is_multiway or word_count > (end - start) // 2 + MAX_EXTRA_BITMAP_WORDS:
                    flat_node.operand = start << 32 | end
                    flat_node.slot_and_flags |= CATEGORY_LIST_FLAG
                else:
                    set_category_bitmap(
                        flat_node, view.levels + start, end - start, word_count, &pool, arena
                    )
            elif split_type == LARGE_INTEGER_SPLIT:
                set_large_integer_threshold(
                    flat_node, view.neighbour_bits + 2 * node, kinds[feature], view.threshold[node]
                )
            else:
                flat_node.operand = compute_unsigned_sort_key(view.threshold[node])
        combined_flags |= flat_node.slot_and_flags
        depth_sum += view.subtree_end[node] - node - 1
        start = end
    cdef int balanced_depth = (<object>node_count).bit_length() - 1
    cdef bint is_unbalanced = depth_sum > node_count * UNBALANCED_DEPTH_RATIO * balanced_depth
    return FlatTree(
        flat_nodes, view.levels, children, combined_flags, balanced_depth, is_unbalanced,
        is_multiway,
    )


cdef inline bint exceeds_integer_threshold(
    const FlatNode* node, const ColumnView* column, int64_t key, double value
) noexcept nogil:
    """Compare a value exactly with the large integer threshold of `node`. Floats ignore `key`."""
    cdef bint is_negative = node.slot_and_flags & NEGATIVE_INTEGER_FLAG != 0
    cdef uint64_t bits = sort_key_to_bits(column, key)
    if (value < 0) != is_negative or fabs(value) < LARGE_INTEGER_MAGNITUDE:
        return is_negative
    if column.dtype_kind == FLOAT_KIND:
        if not -2.0 ** 63 <= value < 2.0 ** 64:  # outside the ranges of int64 and uint64
            return value > 0
        bits = <uint64_t><int64_t>value if is_negative else <uint64_t>value
    return bits > node.operand


cdef inline double read_dense_element(
    const ColumnView* column, uint32_t row, int64_t* integer_key
) noexcept nogil:
    """Return one value of a dense column, or NaN if it is missing. Store an integer's sort key.

    This is read_dense_rows for one row. The compiler neither inlines nor specializes that function
    here, which makes branch averaging about 25% slower.
    """
    cdef const char* element = column.data + row * column.stride
    cdef int item_size = column.item_size
    cdef int64_t signed_value
    cdef uint64_t unsigned_value
    if column.dtype_kind == FLOAT_KIND:
        return (<const float*>element)[0] if item_size == 4 else (<const double*>element)[0]
    if column.dtype_kind == SIGNED_KIND:
        signed_value = (
            (<const int64_t*>element)[0] if item_size == 8
            else (<const int32_t*>element)[0] if item_size == 4
            else (<const int16_t*>element)[0] if item_size == 2
            else (<const int8_t*>element)[0]
        )
        if column.is_nullable and signed_value == INT64_MAX >> (64 - 8 * item_size):
            return NAN
        integer_key[0] = signed_value
        return <double>signed_value
    unsigned_value = (
        (<const uint64_t*>element)[0] if item_size == 8
        else (<const uint32_t*>element)[0] if item_size == 4
        else (<const uint16_t*>element)[0] if item_size == 2
        else (<const uint8_t*>element)[0]
    )
    if column.is_nullable and unsigned_value == UINT64_MAX >> (64 - 8 * item_size):
        return NAN
    integer_key[0] = unsigned_value ^ INT64_MIN
    return <double>unsigned_value


cdef inline int32_t evaluate_split_condition(
    const FlatNode* node, const ColumnView* columns, uint32_t row
) noexcept nogil:
    """Return the row's branch: a category index, 0 or 1 at a threshold, or MISSING_BRANCH.

    `columns` is indexed by slot.
    """
    cdef const ColumnView* column = columns + get_feature_slot(node)
    cdef int32_t category
    cdef int64_t key = 0
    cdef double value
    if column.category_count:
        category = get_category_at(column, row)
        return MISSING_BRANCH if category == column.category_count else category
    if column.csr_index == NULL:
        value = read_dense_element(column, row, &key)
    else:
        read_sparse_element(column, row, &key, &value)
    if value != value:
        return MISSING_BRANCH
    if node.slot_and_flags & LARGE_INTEGER_FLAG:
        return exceeds_integer_threshold(node, column, key, value)
    return compute_unsigned_sort_key(value) > node.operand


cdef inline bint is_float_sent_right(const FlatNode* node, double value) noexcept nogil:
    """Evaluate a float threshold of a binary tree. All but the comparison is loop-invariant."""
    cdef int64_t bits = flip_negative_bits(node.operand ^ INT64_MIN)
    cdef double threshold
    memcpy(&threshold, &bits, sizeof(bits))
    return value > threshold if node.slot_and_flags & MISSING_LEFT_FLAG else not value <= threshold


cdef inline Py_ssize_t find_category_index(
    const FlatTree* tree, const FlatNode* node, int32_t category
) noexcept nogil:
    """Return the index of `category` in `tree.categories`, or -1 if `node` does not list it."""
    cdef Py_ssize_t start = node.operand >> 32, size = <uint32_t>node.operand - start
    while size > 1:
        start += size // 2 & -(tree.categories[start + size // 2] <= category)
        size -= size // 2
    return start if size and tree.categories[start] == category else -1


cdef inline uint64_t get_bitmap_word(const FlatNode* node, uint64_t category) noexcept nogil:
    """Return the word of an external bitmap that has the bit of `category`, or else the operand.

    The choice is branchless. The column must have the category count that the tree was flattened
    with, which _input/tree_compatibility.py checks.
    """
    cdef uintptr_t byte_offset = node.operand + category // 64 * sizeof(uint64_t)
    return (<const uint64_t*>(
        <uintptr_t>node + (byte_offset & -<uintptr_t>(node.slot_and_flags & EXTERNAL_BITMAP_FLAG))
    ))[0]


cdef inline const FlatNode* get_binary_child(const FlatNode* node, bint goes_right) noexcept nogil:
    return <const FlatNode*>(
        <const uint64_t*>(node + 1) + (node.right_offset_words & -<Py_ssize_t>goes_right)
    )


cdef inline const FlatNode* get_branch_child(
    const FlatTree* tree, const FlatNode* node, int32_t branch
) noexcept nogil:
    """Return the child of `node` for a result of evaluate_split_condition.

    In a multiway tree, return `node` itself for a missing value or an empty branch.
    """
    cdef bint missing_goes_right = node.slot_and_flags & MISSING_LEFT_FLAG == 0
    cdef Py_ssize_t index
    if branch == MISSING_BRANCH and tree.is_multiway:
        return node
    if branch == MISSING_BRANCH:
        return get_binary_child(node, missing_goes_right)
    if node.slot_and_flags & (EXTERNAL_BITMAP_FLAG | INLINE_BITMAP_FLAG):
        return get_binary_child(node, get_bitmap_word(node, branch) >> (branch & 63) & 1 == 0)
    if not node.slot_and_flags & CATEGORY_LIST_FLAG:
        return get_binary_child(node, branch != 0)
    index = find_category_index(tree, node, branch)
    if not tree.is_multiway:
        return get_binary_child(node, missing_goes_right ^ (index >= 0))
    if index < 0:
        return node
    return tree.nodes + tree.category_children[index]


cdef inline const FlatNode* find_child_for_row(
    const FlatTree* tree, const FlatNode* node, const ColumnView* columns, uint32_t row
) noexcept nogil:
    """Return the child that `row` goes to at a split of any type."""
    return get_branch_child(tree, node, evaluate_split_condition(node, columns, row))
