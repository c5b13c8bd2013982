"""The absolute-error gain of every split of an ordered list of rows.

A node's rows form a doubly linked list in order of their target. Removing them one at a time, from
either end of the scan order, usually moves the median by at most one link. If unequal weights make
it move far, a Fenwick tree limits the work to O(n log n). Both methods give the same integer sums.
"""

from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memset

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.bit_operations cimport get_bit_length
from fasttree._core.common.cancellation cimport CancellationToken, poll_cancellation
from fasttree._core.common.radix_sort cimport SortEntry, sort_entries
from fasttree._core.criteria.criterion_types cimport PrecomputedGain
from fasttree._core.data.column cimport float_to_sort_key
from fasttree._core.splitter.split_search cimport SplitSearch
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.target_sums cimport (
    TARGET_SUM,
    WEIGHT_SUM,
    FixedPointScale,
    TargetView,
    compute_row_moments,
    get_fixed_weight,
    offset_to_fixed,
)


cdef enum:
    ROWS_PER_POLL = 1024  # between checks for cancellation
    MAX_MEDIAN_STEPS_PER_ROW = 16  # extra steps on average, above which the Fenwick tree is used

cdef struct WeightedSum:
    int64_t weight_sum
    int64_t target_sum

# Ranks start at 1. Ranks 0 and row_count + 1 are sentinels with zero weight.
cdef struct RankedRow:
    WeightedSum sums
    double target_offset  # from the node's center, in fixed-point units
    uint32_t row

# The lower weighted median of a set of rows.
cdef struct MedianCursor:
    Py_ssize_t median_rank
    WeightedSum imbalance  # the sums of the rows above the median minus those of the rows below it

cdef struct RankLink:
    int32_t neighbors[2]  # the previous and the next rank

cdef struct MedianState:
    Py_ssize_t row_count  # of the node
    Py_ssize_t output_stride  # in ranked_rows and ranks
    RankedRow* ranked_rows  # [output][rank]
    int32_t* ranks  # [output][row]
    MedianCursor* node_cursors  # [output]
    int32_t* scan_ranks  # the ranks of the rows in scan order
    RankLink* links  # one linked list for each child; the Fenwick tree reuses the memory
    SortEntry* entries  # a buffer in which callers can list the rows in scan order
    SortEntry* scratch_entries
    CancellationToken* cancellation_token


cdef inline int init_median_state(
    MedianState* medians, Arena* arena, const TargetView* targets, Py_ssize_t row_count
) except -1 nogil:
    medians.output_stride = targets.matrix_row_count + 2
    cdef size_t element_count = medians.output_stride * targets.output_count
    medians.ranked_rows = <RankedRow*>allocate_zeroed(arena, element_count * sizeof(RankedRow))
    medians.ranks = <int32_t*>allocate_zeroed(arena, element_count * sizeof(int32_t))
    medians.node_cursors = <MedianCursor*>allocate_zeroed(
        arena, targets.output_count * sizeof(MedianCursor)
    )
    medians.scan_ranks = <int32_t*>allocate_zeroed(arena, row_count * sizeof(int32_t))
    medians.links = <RankLink*>allocate_zeroed(arena, 2 * (row_count + 2) * sizeof(RankLink))
    medians.entries = <SortEntry*>allocate_zeroed(arena, row_count * sizeof(SortEntry))
    medians.scratch_entries = <SortEntry*>allocate_zeroed(
        arena, (row_count + 1) * sizeof(SortEntry)
    )
    return 0


cdef inline WeightedSum get_row_weighted_sum(
    const TargetView* targets, const FixedPointScale* scale, uint32_t row, Py_ssize_t output
) noexcept nogil:
    if targets.output_count == 1:
        return WeightedSum(
            get_fixed_weight(targets, scale, row),
            compute_row_moments(targets, scale, row).target_sum,
        )
    cdef const int64_t* row_sums = targets.row_sums + row * targets.sum_count
    return WeightedSum(row_sums[WEIGHT_SUM], row_sums[TARGET_SUM + output])


cdef inline void add_weighted_sum(
    WeightedSum* total, WeightedSum term, int64_t multiplier
) noexcept nogil:
    total.weight_sum += multiplier * term.weight_sum
    total.target_sum += multiplier * term.target_sum


cdef inline double compute_absolute_error(
    const RankedRow* ranked, const MedianCursor* cursor
) noexcept nogil:
    cdef double median = ranked[cursor.median_rank].target_offset
    return cursor.imbalance.target_sum - cursor.imbalance.weight_sum * median


cdef inline bint has_two_medians(
    const RankedRow* ranked, const MedianCursor* cursor
) noexcept nogil:
    """Return whether half of the weight is above the lower median, so the next row is one too."""
    return cursor.imbalance.weight_sum == ranked[cursor.median_rank].sums.weight_sum


cdef inline MedianCursor make_median_cursor(
    const RankedRow* ranked, Py_ssize_t median_rank, WeightedSum total, WeightedSum below
) noexcept nogil:
    add_weighted_sum(&total, below, -2)
    add_weighted_sum(&total, ranked[median_rank].sums, -1)
    cdef MedianCursor cursor
    cursor.median_rank, cursor.imbalance = median_rank, total
    return cursor


cdef inline MedianCursor find_median(
    const RankedRow* ranked, Py_ssize_t rank, WeightedSum total, WeightedSum below,
    const uint32_t* row_groups, uint32_t group_mask,
) noexcept nogil:
    """Search upward from `rank`, where `below` holds the sums of the lower ranks.

    Unless `row_groups` is NULL, a row is included only if bit row_groups[row] of `group_mask` is 1.
    """
    while True:
        if row_groups == NULL or group_mask >> row_groups[ranked[rank].row] & 1:
            if 2 * (below.weight_sum + ranked[rank].sums.weight_sum) >= total.weight_sum:
                return make_median_cursor(ranked, rank, total, below)
            add_weighted_sum(&below, ranked[rank].sums, 1)
        rank += 1


cdef inline double rank_node_targets(
    MedianState* medians, const TrainingNode* node, const TargetView* targets, const uint32_t* rows,
    Py_ssize_t output, double center, double* median,
) noexcept nogil:
    """Rank the node's rows by one output, store its `median`, and return its absolute error."""
    cdef const double* values = targets.values + output
    cdef Py_ssize_t output_count = targets.output_count, row_count = node.row_count, i
    cdef RankedRow* ranked = medians.ranked_rows + output * medians.output_stride
    cdef int32_t* ranks = medians.ranks + output * medians.output_stride
    cdef MedianCursor* cursor = medians.node_cursors + output
    cdef WeightedSum total = WeightedSum(0, 0)
    cdef uint32_t row
    medians.row_count = row_count
    for i in range(row_count):
        medians.entries[i] = SortEntry(float_to_sort_key(values[rows[i] * output_count]), rows[i])
    sort_entries(medians.entries, row_count, medians.scratch_entries)
    for i in range(1, row_count + 1):
        row = medians.entries[i - 1].row
        ranks[row], ranked[i].row = i, row
        ranked[i].sums = get_row_weighted_sum(targets, &node.scale, row, output)
        ranked[i].target_offset = offset_to_fixed(&node.scale, values[row * output_count] - center)
        add_weighted_sum(&total, ranked[i].sums, 1)
    ranked[row_count + 1] = ranked[0]
    cursor[0] = find_median(ranked, 1, total, WeightedSum(0, 0), NULL, 0)
    median[0] = values[ranked[cursor.median_rank].row * output_count]
    if has_two_medians(ranked, cursor):
        median[0] += (values[ranked[cursor.median_rank + 1].row * output_count] - median[0]) / 2
    return max(compute_absolute_error(ranked, cursor), 0.0)


cdef inline int64_t get_median_direction(
    const RankedRow* ranked, const MedianCursor* cursor
) noexcept nogil:
    """Return 1 if the median is above the cursor, -1 if it is below, and otherwise 0."""
    cdef int64_t weight = ranked[cursor.median_rank].sums.weight_sum
    return (cursor.imbalance.weight_sum > weight) - (-cursor.imbalance.weight_sum >= weight)


cdef inline void move_median(
    const RankedRow* ranked, const RankLink* links, MedianCursor* cursor, int64_t direction
) noexcept nogil:
    """Move the cursor by one link in `direction`, which may be 0, without a branch."""
    cdef Py_ssize_t next_rank = links[cursor.median_rank].neighbors[direction > 0]
    add_weighted_sum(&cursor.imbalance, ranked[cursor.median_rank].sums, -direction)
    add_weighted_sum(&cursor.imbalance, ranked[next_rank].sums, -direction)
    cursor.median_rank += (next_rank - cursor.median_rank) & -(direction & 1)


cdef inline Py_ssize_t remove_ranked_row(
    const RankedRow* ranked, RankLink* links, MedianCursor* cursor, Py_ssize_t rank
) noexcept nogil:
    """Unlink `rank` and update the median. Return the number of steps beyond the first."""
    cdef RankLink link = links[rank]
    cdef Py_ssize_t step_count = 0
    if rank == cursor.median_rank:
        move_median(ranked, links, cursor, 1)
    add_weighted_sum(&cursor.imbalance, ranked[rank].sums, 1 - 2 * (rank > cursor.median_rank))
    links[link.neighbors[0]].neighbors[1] = link.neighbors[1]
    links[link.neighbors[1]].neighbors[0] = link.neighbors[0]
    move_median(ranked, links, cursor, get_median_direction(ranked, cursor))
    while get_median_direction(ranked, cursor):
        move_median(ranked, links, cursor, get_median_direction(ranked, cursor))
        step_count += 1
    return step_count


cdef inline double get_median_offset(
    const RankedRow* ranked, const MedianCursor* cursor, Py_ssize_t next_rank
) noexcept nogil:
    """Return the midpoint of the lower and upper medians. `next_rank` follows the lower one."""
    cdef Py_ssize_t upper = next_rank if has_two_medians(ranked, cursor) else cursor.median_rank
    return (ranked[cursor.median_rank].target_offset + ranked[upper].target_offset) / 2


cdef inline bint compute_errors_by_linked_list(
    MedianState* medians, Py_ssize_t output, double* errors, PrecomputedGain* gains
) except -1 nogil:
    """Fill errors[split][child], and gains[split].child_medians unless `gains` is NULL.

    Return False, with incomplete results, if the median moves too far.
    """
    cdef const RankedRow* ranked = medians.ranked_rows + output * medians.output_stride
    cdef const int32_t* scan_ranks = medians.scan_ranks
    cdef Py_ssize_t row_count = medians.row_count, step_count = 0, mirrored, i
    cdef MedianCursor left = medians.node_cursors[output], right = left
    cdef RankLink* left_links = medians.links
    cdef RankLink* right_links = left_links + row_count + 2
    for i in range(row_count + 2):
        left_links[i].neighbors[0] = right_links[i].neighbors[0] = i - 1
        left_links[i].neighbors[1] = right_links[i].neighbors[1] = i + 1
    # Each iteration yields the right child of split i and the left child of split `mirrored`.
    for i in range(row_count - 1):
        mirrored = row_count - 2 - i
        step_count += remove_ranked_row(ranked, left_links, &left, scan_ranks[mirrored + 1])
        step_count += remove_ranked_row(ranked, right_links, &right, scan_ranks[i])
        errors[2 * mirrored], errors[2 * i + 1] = (
            compute_absolute_error(ranked, &left), compute_absolute_error(ranked, &right)
        )
        if gains != NULL:
            gains[mirrored].child_medians[0] = get_median_offset(
                ranked, &left, left_links[left.median_rank].neighbors[1]
            )
            gains[i].child_medians[1] = get_median_offset(
                ranked, &right, right_links[right.median_rank].neighbors[1]
            )
        if step_count > MAX_MEDIAN_STEPS_PER_ROW * row_count:
            return False
        if i % ROWS_PER_POLL == 0:
            poll_cancellation(medians.cancellation_token, 16 * min(row_count, ROWS_PER_POLL))
    return True


cdef inline Py_ssize_t search_fenwick_tree(
    const WeightedSum* tree, Py_ssize_t row_count, int64_t weight_limit, WeightedSum* below
) noexcept nogil:
    """Return the first rank whose cumulative weight exceeds `weight_limit`, and fill `below`."""
    cdef Py_ssize_t rank = 0, span = 1 << (get_bit_length(row_count) - 1)
    below[0] = WeightedSum(0, 0)
    while span:
        if (
            rank + span <= row_count
            and below.weight_sum + tree[rank + span].weight_sum <= weight_limit
        ):
            rank += span
            add_weighted_sum(below, tree[rank], 1)
        span //= 2
    return rank + 1


cdef inline int compute_errors_by_fenwick_tree(
    MedianState* medians, Py_ssize_t output, double* errors, PrecomputedGain* gains, int child
) except -1 nogil:
    """Do the work of compute_errors_by_linked_list for the left (0) or the right (1) `child`."""
    cdef const RankedRow* ranked = medians.ranked_rows + output * medians.output_stride
    cdef WeightedSum* tree = <WeightedSum*>medians.links
    cdef Py_ssize_t row_count = medians.row_count, rank, split, tree_index, i
    cdef WeightedSum total = WeightedSum(0, 0), below
    cdef MedianCursor cursor
    memset(tree, 0, (row_count + 1) * sizeof(WeightedSum))
    for i in range(row_count - 1):
        split = row_count - 2 - i if child else i
        tree_index = rank = medians.scan_ranks[split + child]
        add_weighted_sum(&total, ranked[rank].sums, 1)
        while tree_index <= row_count:
            add_weighted_sum(tree + tree_index, ranked[rank].sums, 1)
            tree_index += tree_index & -tree_index
        rank = search_fenwick_tree(tree, row_count, (total.weight_sum - 1) // 2, &below)
        cursor = make_median_cursor(ranked, rank, total, below)
        errors[2 * split + child] = compute_absolute_error(ranked, &cursor)
        if gains != NULL:
            rank = search_fenwick_tree(tree, row_count, total.weight_sum // 2, &below)
            gains[split].child_medians[child] = get_median_offset(ranked, &cursor, rank)
        poll_cancellation(medians.cancellation_token, 64)
    return 0


cdef inline int compute_absolute_error_gains(
    MedianState* medians, SplitSearch* search, const SortEntry* entries
) except -1 nogil:
    """Fill search.precomputed_gains for the node's rows in the order of `entries`."""
    cdef PrecomputedGain* gains = search.precomputed_gains
    # Only monotonic constraints need the children's medians.
    cdef PrecomputedGain* median_output = gains if search.monotonic_constraints != NULL else NULL
    cdef double* errors = <double*>medians.scratch_entries
    cdef Py_ssize_t row_count = medians.row_count, output, i
    cdef const int32_t* ranks
    cdef double remaining
    for output in range(search.targets.output_count):
        ranks = medians.ranks + output * medians.output_stride
        for i in range(row_count):
            medians.scan_ranks[i] = ranks[entries[i].row]
        if not compute_errors_by_linked_list(medians, output, errors, median_output):
            compute_errors_by_fenwick_tree(medians, output, errors, median_output, 0)
            compute_errors_by_fenwick_tree(medians, output, errors, median_output, 1)
        for i in range(row_count - 1):
            remaining = gains[i].gain if output else search.node.impurity
            gains[i].gain = max(remaining - (errors[2 * i] + errors[2 * i + 1]), 0.0)
    return 0
