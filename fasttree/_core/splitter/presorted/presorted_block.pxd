"""The presorted block: a copy of a small node's rows, sorted once for its entire subtree.

Each non-constant feature gets a sorted list of the rows. A feature with missing values gets a
second list, in which the missing rows come first. A list entry is `rank << 16 | block_row`, where
equal values have equal ranks and `block_row` is the row's index in the block. The lists are
interleaved in groups of LANES, so that one SIMD vector holds the i-th entry of each list in a
group. A split partitions the lists stably, which keeps those of the children sorted.
"""

from libc.math cimport isfinite
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.bitonic_sort cimport shell_sort_lane, sort_lanes
from fasttree._core.common.simd cimport (
    LANES,
    IntVector,
    broadcast_int,
    round_up_to_lanes,
    store_ints,
)
from fasttree._core.data.column cimport (
    ColumnView,
    is_missing,
    needs_subset_search,
    read_categories,
    read_column_rows,
)
from fasttree._core.splitter.presorted.rank_lists cimport (
    MISSING_FIRST_RANK,
    MISSING_LAST_RANK,
    FeatureRanksView,
    LaneAssignment,
    gather_ranks,
    is_feature_constant,
    renumber_ranks,
)
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.target_sums cimport (
    Moments,
    TargetView,
    cache_row_moments,
    is_classification,
    needs_scale_per_node,
)


cdef enum:
    MAX_BLOCK_ROWS = MISSING_LAST_RANK - 1
    BLOCK_ROW_MASK = 0xFFFF

cdef struct PresortedBlock:
    Py_ssize_t start  # of the node that was loaded
    Py_ssize_t row_count
    uint32_t* matrix_rows  # [block row]: its row in the feature matrix
    uint32_t* rows  # block rows, partitioned into one range per node
    uint32_t* node_matrix_rows  # the matrix rows of the node whose lists are being built
    uint32_t* scratch_rows
    TargetView targets  # indexed by block row
    int32_t* entries[2]  # [depth % 2][group][row][lane]
    int32_t* goes_left  # [block row]: -1 for left, 0 for right
    int64_t* sort_keys  # [lane][row] of the group being sorted
    double* values
    int32_t* sort_buffer  # [row][lane]
    uint32_t* categories  # [non-constant categorical feature][block row]
    int32_t* categorical_candidates
    Py_ssize_t categorical_count


cdef inline int init_presorted_block(
    PresortedBlock* block, Arena* arena, const TargetView* targets, Py_ssize_t capacity,
    Py_ssize_t max_list_count, Py_ssize_t max_categorical_count,
) except -1 nogil:
    cdef int parity
    block.categories = <uint32_t*>allocate_zeroed(
        arena, max_categorical_count * capacity * sizeof(uint32_t)
    )
    block.categorical_candidates = <int32_t*>allocate_zeroed(
        arena, max_categorical_count * sizeof(int32_t)
    )
    block.matrix_rows = <uint32_t*>allocate_zeroed(arena, capacity * sizeof(uint32_t))
    block.rows = <uint32_t*>allocate_zeroed(arena, capacity * sizeof(uint32_t))
    block.node_matrix_rows = <uint32_t*>allocate_zeroed(arena, capacity * sizeof(uint32_t))
    block.scratch_rows = <uint32_t*>allocate_zeroed(arena, capacity * sizeof(uint32_t))
    block.goes_left = <int32_t*>allocate_zeroed(arena, capacity * sizeof(int32_t))
    block.sort_keys = <int64_t*>allocate_zeroed(arena, LANES * capacity * sizeof(int64_t))
    block.values = <double*>allocate_zeroed(arena, capacity * sizeof(double))
    block.sort_buffer = <int32_t*>allocate_zeroed(arena, LANES * (capacity + 8) * sizeof(int32_t))
    for parity in range(2):
        # Unused lanes hold zeros or stale entries. Both refer to a valid block row.
        block.entries[parity] = <int32_t*>allocate_zeroed(
            arena, round_up_to_lanes(max_list_count) * capacity * sizeof(int32_t)
        )
    block.targets, block.targets.matrix_row_count = targets[0], capacity
    cdef size_t target_count = capacity * targets.output_count
    if is_classification(targets):
        block.targets.labels = <int32_t*>allocate_zeroed(arena, target_count * sizeof(int32_t))
    else:
        block.targets.values = <double*>allocate_zeroed(arena, target_count * sizeof(double))
    if needs_scale_per_node(targets):
        block.targets.row_sums = <int64_t*>allocate_zeroed(
            arena, (target_count + capacity) * sizeof(int64_t)
        )
    elif not is_classification(targets):
        block.targets.moments = <Moments*>allocate_zeroed(arena, capacity * sizeof(Moments))
    if targets.weights != NULL:
        block.targets.weights = <double*>allocate_zeroed(arena, capacity * sizeof(double))
    if targets.bootstrap_counts != NULL:
        block.targets.bootstrap_counts = <uint8_t*>allocate_zeroed(arena, capacity)
    return 0


cdef inline int32_t* get_list_entries(
    const PresortedBlock* block, const TrainingNode* node, size_t list_index
) noexcept nogil:
    cdef Py_ssize_t row = list_index // LANES * block.row_count + node.start - block.start
    return block.entries[node.depth & 1] + row * LANES + list_index % LANES


cdef inline uint32_t* get_block_rows(
    const PresortedBlock* block, const TrainingNode* node
) noexcept nogil:
    return block.rows + (node.start - block.start)


cdef inline int32_t make_list_id(int32_t candidate_index, bint missing_go_to_left) noexcept nogil:
    """Return the identifier of a sorted list, as stored in `TrainingNode.list_ids`."""
    return 2 * candidate_index + missing_go_to_left


cdef inline void load_block_rows(
    PresortedBlock* block, const TrainingNode* node, const TargetView* targets, const uint32_t* rows
) noexcept nogil:
    """Copy the targets and weights of the node's `rows` into the block."""
    cdef int32_t* labels = <int32_t*>block.targets.labels
    cdef double* values = <double*>block.targets.values
    cdef Py_ssize_t output_count = targets.output_count, i, k
    block.start, block.row_count = node.start, node.row_count
    memcpy(block.matrix_rows, rows, node.row_count * sizeof(uint32_t))
    for i in range(node.row_count):
        block.rows[i] = i
        for k in range(output_count):
            if is_classification(targets):
                labels[i * output_count + k] = targets.labels[rows[i] * output_count + k]
            else:
                values[i * output_count + k] = targets.values[rows[i] * output_count + k]
        if targets.weights != NULL:
            (<double*>block.targets.weights)[i] = targets.weights[rows[i]]
        if targets.bootstrap_counts != NULL:
            (<uint8_t*>block.targets.bootstrap_counts)[i] = targets.bootstrap_counts[rows[i]]
    cache_row_moments(&block.targets, &node.scale, block.rows, node.row_count)


cdef inline bint gather_approximate_keys(
    PresortedBlock* block, const ColumnView* column, Py_ssize_t row_count, Py_ssize_t lane,
    int32_t row_mask,
) noexcept nogil:
    """Fill a lane of the sort buffer with 32-bit keys, or return False for a constant feature.

    The upper bits of a key approximate the value, and the bits of `row_mask` hold the row's
    position in the node.
    """
    cdef Py_ssize_t i
    cdef int64_t* sort_keys = block.sort_keys + lane * row_count
    cdef const double* values = block.values
    cdef int32_t* approximate_keys = <int32_t*>block.scratch_rows
    cdef int32_t* unsorted = block.sort_buffer + lane
    cdef int64_t differing_bits = 0
    cdef double pivot = 0
    cdef float offset
    cdef int32_t bits
    read_column_rows(column, block.node_matrix_rows, row_count, sort_keys, block.values)
    for i in range(row_count):
        differing_bits |= sort_keys[i] ^ sort_keys[0]
    if not differing_bits:
        return False
    # Subtracting one of the values removes the leading digits that all of them have in common.
    for i in range(row_count // 2, row_count):
        if isfinite(values[i]):
            pivot = values[i]
            break
    for i in range(row_count):
        offset = <float>(values[i] - pivot) + <float>0
        memcpy(&bits, &offset, sizeof(bits))
        bits ^= (bits >> 31) & INT32_MAX
        approximate_keys[i] = ((bits if offset == offset else INT32_MAX) & ~row_mask) | <int32_t>i
    for i in range(row_count):
        unsorted[i * LANES] = approximate_keys[i]
    return True


cdef inline void write_ranked_list(
    int32_t* sorted_lane, Py_ssize_t row_count, const int64_t* sort_keys, int32_t row_mask,
    int32_t* entries,
) noexcept nogil:
    """Write the list entries of `sorted_lane`, which is ordered by approximate key.

    A run of equal approximate keys that is out of order is sorted again by the exact `sort_keys`.
    """
    cdef int64_t previous_key = sort_keys[sorted_lane[0] & row_mask], sort_key
    cdef int32_t rank = 1 << 16, row, approximate_key
    cdef Py_ssize_t i = 0, end
    while i < row_count:
        row = sorted_lane[i * LANES] & row_mask
        sort_key = sort_keys[row]
        if sort_key >= previous_key:
            rank += (sort_key != previous_key) << 16
            entries[i * LANES] = rank | row
            previous_key = sort_key
            i += 1
            continue
        approximate_key, end = sorted_lane[i * LANES] | row_mask, i
        while end < row_count and sorted_lane[end * LANES] | row_mask == approximate_key:
            end += 1
        while i > 0 and sorted_lane[(i - 1) * LANES] | row_mask == approximate_key:
            i -= 1
        shell_sort_lane(sorted_lane + i * LANES, end - i, sort_keys, row_mask)
        rank = entries[i * LANES] & ~BLOCK_ROW_MASK
        previous_key = sort_keys[sorted_lane[i * LANES] & row_mask]


cdef inline void append_feature_lists(
    PresortedBlock* block, TrainingNode* node, const ColumnView* column, int32_t candidate_index,
    Py_ssize_t lane, int32_t row_mask,
) noexcept nogil:
    """Append the list of a sorted lane, and its missing-first copy if it has missing values."""
    cdef const uint32_t* block_rows = get_block_rows(block, node)
    cdef Py_ssize_t row_count = node.row_count, non_missing_count = row_count, i
    cdef const int64_t* sort_keys = block.sort_keys + lane * row_count
    cdef int32_t* entries = get_list_entries(block, node, node.list_count)
    cdef int32_t* missing_first_entries
    cdef int32_t entry
    write_ranked_list(block.sort_buffer + lane, row_count, sort_keys, row_mask, entries)
    node.list_ids[node.list_count] = make_list_id(candidate_index, False)
    node.list_count += 1
    while is_missing(column, sort_keys[<uint16_t>entries[(non_missing_count - 1) * LANES]]):
        non_missing_count -= 1
    if row_count < block.row_count:  # otherwise, positions in the node equal block rows
        for i in range(row_count):
            entry = entries[i * LANES]
            entries[i * LANES] = (entry & ~BLOCK_ROW_MASK) | block_rows[<uint16_t>entry]
    if non_missing_count == row_count:
        return
    missing_first_entries = get_list_entries(block, node, node.list_count)
    node.list_ids[node.list_count] = make_list_id(candidate_index, True)
    node.list_count += 1
    for i in range(non_missing_count, row_count):
        missing_first_entries[
            (i - non_missing_count) * LANES
        ] = MISSING_FIRST_RANK << 16 | <uint16_t>entries[i * LANES]
        entries[i * LANES] |= MISSING_LAST_RANK << 16
    for i in range(non_missing_count):
        missing_first_entries[(row_count - non_missing_count + i) * LANES] = entries[i * LANES]


cdef inline void load_block_categories(
    PresortedBlock* block, const TrainingNode* node, const ColumnView* column,
    int32_t candidate_index,
) noexcept nogil:
    """Copy the node's categories of one feature into the block, unless they are all equal."""
    cdef const uint32_t* block_rows = get_block_rows(block, node)
    cdef uint32_t* by_block_row = block.categories + block.categorical_count * block.row_count
    cdef uint32_t* categories = block.scratch_rows
    cdef uint32_t differing_bits = 0
    cdef Py_ssize_t i
    read_categories(column, block.node_matrix_rows, node.row_count, categories)
    for i in range(node.row_count):
        differing_bits |= categories[i] ^ categories[0]
    if differing_bits:
        for i in range(node.row_count):
            by_block_row[block_rows[i]] = categories[i]
    block.categorical_candidates[block.categorical_count] = candidate_index
    block.categorical_count += differing_bits != 0


cdef inline void build_lists_from_values(
    PresortedBlock* block, TrainingNode* node, const ColumnView* columns,
    const int32_t* sampled_features, int32_t start, int32_t end,
) noexcept nogil:
    cdef int32_t lane_candidates[LANES]
    cdef int32_t row_mask = 0, candidate_index
    cdef Py_ssize_t lane_count = 0, lane
    while row_mask < node.row_count - 1:
        row_mask = 2 * row_mask + 1
    for candidate_index in range(start, end):
        if not needs_subset_search(columns + sampled_features[candidate_index]):
            lane_candidates[lane_count] = candidate_index
            lane_count += gather_approximate_keys(
                block, columns + sampled_features[candidate_index], node.row_count, lane_count,
                row_mask,
            )
        if lane_count == LANES or (lane_count and candidate_index == end - 1):
            sort_lanes(block.sort_buffer, node.row_count)
            for lane in range(lane_count):
                append_feature_lists(
                    block, node, columns + sampled_features[lane_candidates[lane]],
                    lane_candidates[lane], lane, row_mask,
                )
            lane_count = 0


cdef inline void build_lists_from_ranks(
    PresortedBlock* block, TrainingNode* node, const ColumnView* columns,
    const FeatureRanksView* ranks, const int32_t* sampled_features, int32_t start, int32_t end,
) noexcept nogil:
    cdef Py_ssize_t list_index, lane, missing_first
    cdef int32_t candidate_index, list_id
    cdef LaneAssignment lanes
    # Features beyond max_features are sampled one at a time, in nodes where most are constant.
    if (
        end - start == 1
        and is_feature_constant(
            ranks, sampled_features[start], block.node_matrix_rows, node.row_count
        )
    ):
        return
    for candidate_index in range(start, end):
        if not needs_subset_search(columns + sampled_features[candidate_index]):
            for missing_first in range(1 + ranks.has_missing[sampled_features[candidate_index]]):
                node.list_ids[node.list_count] = make_list_id(candidate_index, missing_first)
                node.list_count += 1
    for list_index from 0 <= list_index < node.list_count by LANES:
        for lane in range(LANES):
            list_id = node.list_ids[min(list_index + lane, node.list_count - 1)]
            lanes.features[lane] = sampled_features[list_id >> 1]
            lanes.missing_first[lane] = -(list_id & 1)
        gather_ranks(
            ranks, &lanes, block.node_matrix_rows, get_block_rows(block, node), node.row_count,
            block.sort_buffer,
        )
        sort_lanes(block.sort_buffer, node.row_count)
        renumber_ranks(
            block.sort_buffer, node.row_count, ranks.row_mask,
            get_list_entries(block, node, list_index),
        )


cdef inline void build_sorted_lists(
    PresortedBlock* block, TrainingNode* node, const ColumnView* columns,
    const FeatureRanksView* ranks, const int32_t* sampled_features, int32_t start, int32_t end,
) noexcept nogil:
    """Build the node's sorted lists and category copies for `sampled_features[start:end]`."""
    cdef const uint32_t* block_rows = get_block_rows(block, node)
    cdef Py_ssize_t i
    cdef int32_t candidate_index
    node.list_count = block.categorical_count = 0
    for i in range(node.row_count):
        block.node_matrix_rows[i] = block.matrix_rows[block_rows[i]]
    for candidate_index in range(start, end):
        if needs_subset_search(columns + sampled_features[candidate_index]):
            load_block_categories(
                block, node, columns + sampled_features[candidate_index], candidate_index
            )
    if ranks.packed_ranks == NULL:
        build_lists_from_values(block, node, columns, sampled_features, start, end)
    else:
        build_lists_from_ranks(block, node, columns, ranks, sampled_features, start, end)


cdef inline IntVector gather_by_row(const int32_t* by_row, const int32_t* entries) noexcept nogil:
    """Return `by_row[block_row]` for the block row of each entry in one vector."""
    cdef IntVector result
    cdef int lane
    for lane in range(LANES):
        (<int32_t*>&result)[lane] = by_row[<uint16_t>entries[lane]]
    return result


cdef inline void mark_left_rows(
    PresortedBlock* block, const TrainingNode* node, const int32_t* entries, Py_ssize_t left_count
) noexcept nogil:
    """Set `block.goes_left` so that the first `left_count` rows of a list go left."""
    cdef int32_t* goes_left = block.goes_left
    cdef Py_ssize_t i
    for i in range(node.row_count):
        goes_left[<uint16_t>entries[i * LANES]] = -(i < left_count)


cdef inline void partition_block_rows(
    PresortedBlock* block, const TrainingNode* node
) noexcept nogil:
    cdef const int32_t* goes_left = block.goes_left
    cdef uint32_t* rows = get_block_rows(block, node)
    cdef uint32_t* right_rows = block.scratch_rows
    cdef Py_ssize_t row_count = node.row_count, left_count = 0, i
    cdef uint32_t row
    for i in range(row_count):
        row = rows[i]
        rows[left_count] = right_rows[i - left_count] = row
        left_count -= goes_left[row]
    memcpy(rows + left_count, right_rows, (row_count - left_count) * sizeof(uint32_t))


cdef inline void compute_partition_offsets(
    const int32_t* entries, Py_ssize_t row_count, Py_ssize_t left_count, const int32_t* goes_left,
    int32_t* offsets,
) noexcept nogil:
    """Compute the offset of each entry of a group in its list after a stable partition."""
    cdef IntVector left_offset = broadcast_int(0), right_offset = broadcast_int(left_count * LANES)
    cdef IntVector step = broadcast_int(LANES), left_mask
    cdef Py_ssize_t i
    for i from 0 <= i < row_count * LANES by LANES:
        left_mask = gather_by_row(goes_left, entries + i)
        store_ints(offsets + i, (left_offset & left_mask) | (right_offset & ~left_mask))
        left_offset += step & left_mask
        right_offset += step & ~left_mask


cdef inline void partition_sorted_lists(
    PresortedBlock* block, const TrainingNode* node, TrainingNode* left, TrainingNode* right
) noexcept nogil:
    """Partition the node's lists between its children.

    A list is dropped if its feature is constant in the node, or if it is a missing-first list and
    the node has no missing value.
    """
    cdef int32_t* offsets = block.sort_buffer
    cdef Py_ssize_t end = node.row_count * LANES, kept_count = 0, group_start, lane, i, j
    cdef const int32_t* source
    cdef int32_t* target
    cdef int32_t first_rank, list_id
    for group_start from 0 <= group_start < node.list_count by LANES:
        source = get_list_entries(block, node, group_start)
        compute_partition_offsets(source, node.row_count, left.row_count, block.goes_left, offsets)
        for lane in range(min(node.list_count - group_start, LANES)):
            first_rank, list_id = source[lane] >> 16, node.list_ids[group_start + lane]
            if first_rank == source[end - LANES + lane] >> 16:
                continue
            if list_id & 1 and first_rank != MISSING_FIRST_RANK:
                continue
            target = get_list_entries(block, left, kept_count)
            left.list_ids[kept_count] = right.list_ids[kept_count] = list_id
            kept_count += 1
            i = lane
            while i + 3 * LANES < end:
                for j from 0 <= j < 4 * LANES by LANES:
                    target[offsets[i + j]] = source[i + j]
                i += 4 * LANES
            while i < end:
                target[offsets[i]] = source[i]
                i += LANES
    left.list_count = right.list_count = kept_count
