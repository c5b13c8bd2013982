"""Access to the nonzeros of a node in a sparse matrix, and the partition of its rows.

A split of a sparse matrix typically separates a few rows from a large node, so no step takes time
in proportion to the row count of a large node. A large node filters the sorted columns by row
position, and a small node reads its CSR rows. The exception is the absolute error, which lists the
zeros because its medians need every row.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from fasttree._core.common.arena cimport Arena, GrowableBuffer, allocate_zeroed, reserve_buffer
from fasttree._core.common.radix_sort cimport SortEntry
from fasttree._core.common.simd cimport prefetch
from fasttree._core.data.column cimport ColumnView, CsrIndexView, bits_to_sort_key, is_missing
from fasttree._core.splitter.partitioner cimport PartitionCondition, partition_row_range
from fasttree._core.splitter.training_node cimport TrainingNode


cdef enum:
    COLUMN_PREFETCH_DISTANCE = 3
    MAX_PREFETCHED_NONZEROS = 48  # per column
    ROW_LOOKUP_COST = 16  # the cost of a lookup in a CSR row, in filtered column nonzeros

# The SortedColumns of data/sparse_matrix.py own all the arrays except row_positions.
cdef struct SparseMatrixView:
    const CsrIndexView* csr_index  # NULL for a dense matrix
    const int64_t* csr_sort_keys  # parallel to csr_index.features
    const int64_t* column_starts  # [feature + 1]
    const uint32_t* rows  # the rows of each column's nonzeros, in ascending order of sort key
    const int64_t* sort_keys
    uint32_t* row_positions  # [row]: its index in the tree's row array, which identifies its node
    double nonzeros_per_row

cdef struct EntryRange:
    uint32_t start
    uint32_t end

# The nonzeros of a small node, grouped by feature.
cdef struct NodeNonzeros:
    GrowableBuffer entries
    EntryRange* feature_ranges  # [feature]
    int32_t* candidate_indices  # [feature]: its candidate index + 1, or 0 if it is not searched
    int32_t* present_features  # the features whose range is not empty
    Py_ssize_t present_count
    uint32_t* feature_generations  # [feature]: the last generation in which it had a nonzero
    uint32_t current_generation  # incremented by each call of group_nonzeros_by_feature
    bint is_generation_current  # whether current_generation belongs to the node being searched
    uint8_t* is_row_nonzero  # [row]; all zero between uses


cdef inline int init_node_nonzeros(
    NodeNonzeros* nonzeros, Arena* arena, Py_ssize_t row_count, Py_ssize_t feature_count
) except -1 nogil:
    nonzeros.feature_ranges = <EntryRange*>allocate_zeroed(
        arena, feature_count * sizeof(EntryRange)
    )
    nonzeros.candidate_indices = <int32_t*>allocate_zeroed(arena, feature_count * sizeof(int32_t))
    nonzeros.present_features = <int32_t*>allocate_zeroed(
        arena, (feature_count + 1) * sizeof(int32_t)
    )
    nonzeros.feature_generations = <uint32_t*>allocate_zeroed(
        arena, feature_count * sizeof(uint32_t)
    )
    nonzeros.is_row_nonzero = <uint8_t*>allocate_zeroed(arena, row_count)
    return 0


cdef inline void update_row_positions(
    const SparseMatrixView* sparse, const uint32_t* rows, Py_ssize_t start, Py_ssize_t row_count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(start, start + row_count):
        sparse.row_positions[rows[i]] = i


cdef inline Py_ssize_t count_column_nonzeros(
    const SparseMatrixView* sparse, int32_t feature
) noexcept nogil:
    return sparse.column_starts[feature + 1] - sparse.column_starts[feature]


cdef inline void prefetch_sparse_columns(
    const SparseMatrixView* sparse, const int32_t* features, Py_ssize_t feature_count
) noexcept nogil:
    """Prefetch a column that is searched soon, and the start offset of a later one.

    Sampled columns are short and far apart, so the hardware does not prefetch them.
    """
    cdef int32_t feature = features[min(COLUMN_PREFETCH_DISTANCE, feature_count - 1)]
    cdef Py_ssize_t start = sparse.column_starts[feature], i
    cdef Py_ssize_t nonzero_count = min(
        count_column_nonzeros(sparse, feature), MAX_PREFETCHED_NONZEROS
    )
    prefetch(sparse.column_starts + features[min(2 * COLUMN_PREFETCH_DISTANCE, feature_count - 1)])
    # A cache line holds 8 sort keys, and a column can start anywhere in one.
    for i from start <= i < start + nonzero_count + 7 by 8:
        prefetch(sparse.rows + i)
        prefetch(sparse.sort_keys + i)


cdef inline Py_ssize_t extract_node_nonzeros(
    const SparseMatrixView* sparse, const TrainingNode* node, int32_t feature, SortEntry* entries
) noexcept nogil:
    """Copy the node's nonzeros of `feature` to `entries` in sorted order, and return their count.

    Other threads write `row_positions` concurrently, but only for rows outside this node.
    """
    cdef uint32_t start = node.start, row_count = node.row_count
    cdef const uint32_t* positions = sparse.row_positions
    cdef const uint32_t* rows = sparse.rows
    cdef const int64_t* sort_keys = sparse.sort_keys
    cdef Py_ssize_t entry_count = 0, i
    for i in range(sparse.column_starts[feature], sparse.column_starts[feature + 1]):
        entries[entry_count] = SortEntry(sort_keys[i], rows[i])
        entry_count += <uint32_t>(positions[rows[i]] - start) < row_count
    return entry_count


cdef inline int group_nonzeros_by_feature(
    NodeNonzeros* nonzeros, const SparseMatrixView* sparse, const uint32_t* rows,
    Py_ssize_t row_count, bint searches_all_features,
) except -1 nogil:
    """Fill `nonzeros` with a range of entries for each searched feature that occurs in `rows`."""
    cdef const int64_t* row_starts = sparse.csr_index.row_starts
    cdef const int32_t* features = sparse.csr_index.features
    cdef Py_ssize_t present_count = 0, entry_count = 0, i, j
    cdef EntryRange* ranges = nonzeros.feature_ranges
    cdef int32_t feature
    for i in range(nonzeros.present_count):
        ranges[nonzeros.present_features[i]].end = 0
    nonzeros.current_generation += 1
    nonzeros.is_generation_current = True
    for i in range(row_count):
        for j in range(row_starts[rows[i]], row_starts[rows[i] + 1]):
            feature = features[j]
            nonzeros.feature_generations[feature] = nonzeros.current_generation
            if searches_all_features or nonzeros.candidate_indices[feature]:
                nonzeros.present_features[present_count] = feature
                present_count += ranges[feature].end == 0
                ranges[feature].end += 1
    nonzeros.present_count = present_count
    for i in range(present_count):
        feature = nonzeros.present_features[i]
        entry_count, ranges[feature] = (
            entry_count + ranges[feature].end, EntryRange(entry_count, entry_count)
        )
    cdef SortEntry* entries = <SortEntry*>reserve_buffer(
        &nonzeros.entries, entry_count * sizeof(SortEntry)
    )
    if present_count == 0:
        return 0
    for i in range(row_count):
        for j in range(row_starts[rows[i]], row_starts[rows[i] + 1]):
            feature = features[j]
            if searches_all_features or nonzeros.candidate_indices[feature]:
                entries[ranges[feature].end] = SortEntry(sparse.csr_sort_keys[j], rows[i])
                ranges[feature].end += 1
    return 0


cdef inline Py_ssize_t append_zero_entries(
    NodeNonzeros* nonzeros, const ColumnView* column, const uint32_t* rows, Py_ssize_t row_count,
    SortEntry* entries, Py_ssize_t entry_count,
) noexcept nogil:
    """Append a zero entry for each of `rows` that has no entry, and return the new entry count."""
    cdef Py_ssize_t i
    for i in range(entry_count):
        nonzeros.is_row_nonzero[entries[i].row] = True
    for i in range(row_count):
        entries[entry_count] = SortEntry(bits_to_sort_key(column, 0), rows[i])
        entry_count += not nonzeros.is_row_nonzero[rows[i]]
        nonzeros.is_row_nonzero[rows[i]] = False
    return entry_count


cdef inline void partition_sparse_rows(
    const SparseMatrixView* sparse, const PartitionCondition* condition, const TrainingNode* node,
    int32_t feature, uint32_t* rows, uint32_t* scratch_rows, SortEntry* entries,
) noexcept nogil:
    """Partition the node's range of `rows`, which is the row array of the entire tree.

    A large node moves only the rows that go to the opposite side from the zeros, so this partition
    is not stable.
    """
    cdef bint zeros_go_left = bits_to_sort_key(condition.column, 0) <= condition.max_left_key
    cdef bint goes_left
    cdef Py_ssize_t position = node.start + (node.row_count - 1) * zeros_go_left, i
    cdef uint32_t row, displaced_row
    if node.row_count * ROW_LOOKUP_COST < count_column_nonzeros(sparse, feature):
        partition_row_range(condition, rows + node.start, node.row_count, scratch_rows + node.start)
        update_row_positions(sparse, rows, node.start, node.row_count)
        return
    for i in range(extract_node_nonzeros(sparse, node, feature, entries)):
        row, displaced_row = entries[i].row, rows[position]
        goes_left = entries[i].sort_key <= condition.max_left_key
        goes_left |= (
            condition.missing_go_to_left and is_missing(condition.column, entries[i].sort_key)
        )
        if goes_left != zeros_go_left:
            rows[sparse.row_positions[row]], rows[position] = displaced_row, row
            sparse.row_positions[displaced_row] = sparse.row_positions[row]
            sparse.row_positions[row] = position
            position += -1 if zeros_go_left else 1
