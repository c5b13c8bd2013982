"""Stable partition of a node's rows by a split, with the rows of the left child first.

The side of a row comes from its bin index where possible, because that reads one byte. Only the
rows in a bin that contains the threshold, and the rows of an unbinned feature, are compared by
value.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memchr, memcpy, memset

from fasttree._core.binning.binned_matrix cimport (
    BinnedColumnView,
    BinnedMatrixView,
    get_bin_index,
    get_binned_column,
    has_bin_per_category,
)
from fasttree._core.common.enums cimport MAX_BIN_COUNT
from fasttree._core.common.simd cimport prefetch
from fasttree._core.data.column cimport (
    ColumnView,
    is_missing,
    map_to_original_rows,
    needs_subset_search,
    read_categories,
    read_column_rows,
)
from fasttree._core.splitter.split_search cimport Split


cdef enum:
    PARTITION_BATCH_ROWS = 1024  # rows whose sides are assigned in one batch
    PARTITION_ROWS_PER_PREFETCH = 8  # rows partitioned between two rounds of prefetches
    PARTITION_PREFETCH_DISTANCE = 192  # rows between the prefetch of a bin index and its use
    SIDE_UNRESOLVED = 2  # the side_by_bin entry of the bin that contains the threshold

# A split in the form that the partition applies. Rows are compared by bin index if
# binned_column.data is not NULL, and otherwise by value.
cdef struct PartitionCondition:
    const ColumnView* column
    const uint8_t* category_goes_left  # [category]: 1 for left. NULL for a threshold split
    int64_t max_left_key  # the largest sort key that goes left in a threshold split
    bint missing_go_to_left
    BinnedColumnView binned_column
    const uint8_t* gathered_bins  # [position in the node]: a copy of the bin indices, or NULL
    const int64_t* sort_keys  # [position in the node]: read instead of the column, or NULL
    bint is_inside_bin  # whether the threshold lies inside a bin, not at its edge
    const uint32_t* original_rows  # maps compacted rows to the rows of `column`, or NULL
    uint8_t side_by_bin[MAX_BIN_COUNT]


cdef inline void init_partition_condition(
    PartitionCondition* condition, const ColumnView* columns, const BinnedMatrixView* binned,
    Py_ssize_t feature, Py_ssize_t row_count, const Split* split, const uint8_t* category_goes_left,
) noexcept nogil:
    """Initialize `condition` to apply `split` to a node of `row_count` rows.

    The neighbors of a threshold split must be sort keys, not bin indices.
    """
    cdef const int64_t* edges = binned.edges + feature * MAX_BIN_COUNT
    cdef Py_ssize_t bin_index = 0
    condition.column = columns + feature
    condition.max_left_key = split.lower_neighbor
    condition.missing_go_to_left = split.scan_order.missing_go_to_left
    condition.category_goes_left = (
        category_goes_left if needs_subset_search(condition.column) else NULL
    )
    condition.binned_column.data = NULL
    condition.gathered_bins = NULL
    condition.original_rows = NULL
    condition.is_inside_bin = False
    condition.sort_keys = NULL
    if binned.by_row == NULL:
        return
    if condition.category_goes_left and not has_bin_per_category(binned, condition.column, feature):
        return
    condition.binned_column = get_binned_column(binned, feature, row_count)
    if condition.category_goes_left:
        memcpy(condition.side_by_bin, category_goes_left, binned.bin_counts[feature])
        return
    while edges[bin_index] < split.lower_neighbor:
        bin_index += 1
    condition.is_inside_bin = not split.is_at_bin_edge
    memset(condition.side_by_bin, 0, MAX_BIN_COUNT)
    memset(condition.side_by_bin, 1, bin_index)
    condition.side_by_bin[bin_index] = SIDE_UNRESOLVED if condition.is_inside_bin else 1
    condition.side_by_bin[binned.bin_counts[feature] - 1] = condition.missing_go_to_left


cdef inline void assign_sides_by_key(
    const PartitionCondition* condition, const int64_t* sort_keys, Py_ssize_t row_count,
    uint8_t* goes_left,
) noexcept nogil:
    cdef ColumnView column = condition.column[0]
    cdef int64_t max_left_key = condition.max_left_key
    cdef bint missing_go_to_left = condition.missing_go_to_left
    cdef Py_ssize_t i
    for i in range(row_count):
        goes_left[i] = (sort_keys[i] <= max_left_key) | (
            missing_go_to_left & is_missing(&column, sort_keys[i])
        )


cdef inline void assign_sides_by_value(
    const PartitionCondition* condition, const uint32_t* rows, Py_ssize_t row_count,
    uint8_t* goes_left,
) noexcept nogil:
    cdef uint32_t categories[PARTITION_BATCH_ROWS]
    cdef int64_t sort_keys[PARTITION_BATCH_ROWS]
    cdef double values[PARTITION_BATCH_ROWS]
    cdef const uint8_t* category_goes_left = condition.category_goes_left
    cdef Py_ssize_t i
    if category_goes_left != NULL:
        read_categories(condition.column, rows, row_count, categories)
        for i in range(row_count):
            goes_left[i] = category_goes_left[categories[i]]
    else:
        read_column_rows(condition.column, rows, row_count, sort_keys, values)
        assign_sides_by_key(condition, sort_keys, row_count, goes_left)


cdef inline void assign_sides_by_bin(
    const PartitionCondition* condition, const uint32_t* rows, Py_ssize_t start,
    Py_ssize_t row_count, uint8_t* goes_left,
) noexcept nogil:
    """Fill `goes_left` for `rows`, which begin at position `start` of the node."""
    cdef BinnedColumnView binned_column = condition.binned_column
    cdef const uint8_t* side_by_bin = &condition.side_by_bin[0]
    cdef const uint8_t* gathered_bins = condition.gathered_bins
    cdef Py_ssize_t i
    if gathered_bins != NULL:
        for i in range(row_count):
            goes_left[i] = side_by_bin[gathered_bins[start + i]]
    elif binned_column.stride == 1:
        for i in range(row_count):
            goes_left[i] = side_by_bin[binned_column.data[rows[i]]]
    else:
        for i in range(row_count):
            goes_left[i] = side_by_bin[get_bin_index(binned_column, rows[i])]


cdef inline void resolve_sides_inside_bin(
    const PartitionCondition* condition, const uint32_t* rows, Py_ssize_t row_count,
    uint8_t* goes_left,
) noexcept nogil:
    """Replace each SIDE_UNRESOLVED in `goes_left` by comparing the row's value.

    The values are read in one batch, so that the cache misses overlap.
    """
    cdef uint32_t positions[PARTITION_BATCH_ROWS]
    cdef uint32_t unresolved_rows[PARTITION_BATCH_ROWS]
    cdef uint8_t sides[PARTITION_BATCH_ROWS]
    cdef const uint8_t* match = <const uint8_t*>memchr(
        goes_left, SIDE_UNRESOLVED, <uint32_t>row_count
    )
    cdef Py_ssize_t unresolved_count = 0, i
    while match != NULL:
        positions[unresolved_count] = match - goes_left
        unresolved_rows[unresolved_count] = rows[match - goes_left]
        unresolved_count += 1
        match = <const uint8_t*>memchr(
            match + 1, SIDE_UNRESOLVED, goes_left + row_count - match - 1
        )
    if unresolved_count:
        map_to_original_rows(condition.original_rows, unresolved_rows, unresolved_count)
        assign_sides_by_value(condition, unresolved_rows, unresolved_count, sides)
    for i in range(unresolved_count):
        goes_left[positions[i]] = sides[i]


cdef inline Py_ssize_t partition_rows_by_bin(
    const PartitionCondition* condition, uint32_t* rows, Py_ssize_t row_count,
    uint32_t* scratch_rows, size_t stride,
) noexcept nogil:
    """Partition `rows` in one pass, for a condition that the bin indices alone decide."""
    cdef const uint8_t* bin_indices = condition.binned_column.data
    cdef const uint8_t* side_by_bin = &condition.side_by_bin[0]
    # In a contiguous column, at least this many of the node's rows lie in one cache line.
    cdef Py_ssize_t rows_per_prefetch = 4 if stride == 1 else 1
    cdef Py_ssize_t left_count = 0, start = 0, i
    cdef uint32_t row
    while start + PARTITION_ROWS_PER_PREFETCH + PARTITION_PREFETCH_DISTANCE <= row_count:
        for i from 0 <= i < PARTITION_ROWS_PER_PREFETCH by rows_per_prefetch:
            prefetch(bin_indices + rows[start + PARTITION_PREFETCH_DISTANCE + i] * stride)
        for i in range(PARTITION_ROWS_PER_PREFETCH):
            rows[left_count] = scratch_rows[start + i - left_count] = row = rows[start + i]
            left_count += side_by_bin[bin_indices[row * stride]]
        start += PARTITION_ROWS_PER_PREFETCH
    for i in range(start, row_count):
        rows[left_count] = scratch_rows[i - left_count] = row = rows[i]
        left_count += side_by_bin[bin_indices[row * stride]]
    memcpy(rows + left_count, scratch_rows, (row_count - left_count) * sizeof(uint32_t))
    return left_count


cdef inline Py_ssize_t partition_row_range(
    const PartitionCondition* condition, uint32_t* rows, Py_ssize_t row_count,
    uint32_t* scratch_rows,
) noexcept nogil:
    """Partition `rows` stably by `condition`, and return the number that go left."""
    cdef uint8_t goes_left[PARTITION_BATCH_ROWS]
    cdef Py_ssize_t left_count = 0, start, batch_size, i
    cdef uint32_t row
    if (
        condition.binned_column.data != NULL
        and condition.gathered_bins == NULL
        and not condition.is_inside_bin
    ):
        if condition.binned_column.stride == 1:  # a constant stride saves a multiplication per row
            return partition_rows_by_bin(condition, rows, row_count, scratch_rows, 1)
        return partition_rows_by_bin(
            condition, rows, row_count, scratch_rows, condition.binned_column.stride
        )
    for start from 0 <= start < row_count by PARTITION_BATCH_ROWS:
        batch_size = min(row_count - start, PARTITION_BATCH_ROWS)
        if condition.sort_keys != NULL:
            assign_sides_by_key(condition, condition.sort_keys + start, batch_size, goes_left)
        elif condition.binned_column.data == NULL:
            assign_sides_by_value(condition, rows + start, batch_size, goes_left)
        else:
            assign_sides_by_bin(condition, rows + start, start, batch_size, goes_left)
            if condition.is_inside_bin:
                resolve_sides_inside_bin(condition, rows + start, batch_size, goes_left)
        for i in range(batch_size):
            row = rows[start + i]
            rows[left_count] = scratch_rows[start + i - left_count] = row
            left_count += goes_left[i]
    memcpy(rows + left_count, scratch_rows, (row_count - left_count) * sizeof(uint32_t))
    return left_count
