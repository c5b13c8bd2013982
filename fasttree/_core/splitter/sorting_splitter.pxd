"""The sorting splitter: searches one feature by scanning the node's rows in sorted order.

It searches the nodes that histograms and the SIMD presorted bounds do not support: those of sparse
matrices, those of a criterion without upper bounds, large nodes with several outputs, and small
nodes with many outputs. One pass computes an upper bound for every split, and scan_thresholds then
evaluates the candidates. The implicit zeros of a sparse column are never visited: the entries below
them are scanned upward, and the entries above them downward.
"""

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t
from libc.string cimport memcpy

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.radix_sort cimport IMPLICIT_ZEROS_ROW, SortEntry, sort_entries
from fasttree._core.common.simd cimport LANES
from fasttree._core.criteria.criterion cimport compute_gain
from fasttree._core.criteria.criterion_types cimport (
    XLOGX_CACHE_SIZE,
    ChildStatistics,
    SortedScanState,
    gain_to_upper_bound,
)
from fasttree._core.data.column cimport ColumnView, is_missing, read_column_rows
from fasttree._core.splitter.presorted.presorted_block cimport PresortedBlock, get_list_entries
from fasttree._core.splitter.presorted.presorted_splitter cimport get_list_scan_order
from fasttree._core.splitter.residual_bounds cimport (
    ResidualMatrix,
    compute_residual_bounds,
    compute_row_residuals,
)
from fasttree._core.splitter.running_median cimport MedianState, compute_absolute_error_gains
from fasttree._core.splitter.split_search cimport (
    ScanOrder,
    SortedEntries,
    SplitSearch,
    add_range_to_child,
    can_improve_best_split,
    complement_child_statistics,
    copy_child_statistics,
    get_child_weight,
    get_node_statistics,
    scan_thresholds,
)
from fasttree._core.statistics.target_sums cimport TargetView, add_row_to_sums


cdef enum:
    READ_BATCH_ROWS = 1024  # rows whose sort keys are read from a column at a time

cdef struct SortingSplitter:
    SortEntry* entries
    SortEntry* scratch_entries
    float* upper_bounds  # [entry]: for the split after it
    SortedScanState scan
    ResidualMatrix residuals
    MedianState* median_state


cdef inline int init_sorting_splitter(
    SortingSplitter* splitter, Arena* arena, Py_ssize_t sum_count, Py_ssize_t row_count
) except -1 nogil:
    splitter.entries = <SortEntry*>allocate_zeroed(arena, (row_count + 2) * sizeof(SortEntry))
    splitter.scratch_entries = <SortEntry*>allocate_zeroed(
        arena, (row_count + 1) * sizeof(SortEntry)
    )
    splitter.upper_bounds = <float*>allocate_zeroed(arena, row_count * sizeof(float))
    splitter.scan.child.sums = <int64_t*>allocate_zeroed(arena, sum_count * sizeof(int64_t))
    splitter.scan.class_terms = <double*>allocate_zeroed(arena, sum_count * sizeof(double))
    splitter.scan.xlogx_cache = <double*>allocate_zeroed(arena, XLOGX_CACHE_SIZE * sizeof(double))
    return 0


cdef inline void begin_sorted_scans(
    SortingSplitter* splitter, const SplitSearch* search, const uint32_t* rows
) noexcept nogil:
    """Compute what the scans of all features have in common. `rows` are the node's rows."""
    splitter.scan.node = get_node_statistics(search)
    if splitter.residuals.row_stride:
        compute_row_residuals(&splitter.residuals, search, rows)
    elif search.traits.compute_scan_term != NULL:
        splitter.scan.node_term = search.traits.compute_scan_term(&splitter.scan.node)


cdef inline float compute_exact_gain_bounds(
    SortedScanState* scan, const SplitSearch* search, const SortEntry* entries,
    Py_ssize_t entry_count, int step, float* upper_bounds,
) noexcept nogil:
    """Fill `upper_bounds` with the gains themselves, for a criterion with no ScanBoundsFunction."""
    cdef TargetView targets = search.targets[0]
    cdef ChildStatistics child = scan.child
    cdef double inverse_impurity = 1 / search.node.impurity, gain
    cdef float max_bound = 0
    for _ in range(entry_count):
        add_row_to_sums(child.sums, &targets, &search.node.scale, entries.row)
        child.row_count += 1
        upper_bounds[0] = 0
        if entries[0].sort_key != entries[step].sort_key:
            gain = compute_gain(
                search.criterion, &search.traits, &scan.node, &child,
                get_child_weight(search, &child),
            )
            upper_bounds[0] = gain_to_upper_bound(gain, inverse_impurity)
            max_bound = max(max_bound, upper_bounds[0])
        entries, upper_bounds = entries + step, upper_bounds + step
    return max_bound


cdef inline float compute_sorted_bounds(
    SortingSplitter* splitter, const SplitSearch* search, const SortEntry* entries,
    Py_ssize_t entry_count, int step, float* upper_bounds,
) noexcept nogil:
    """Fill `upper_bounds` and return their maximum, as a ScanBoundsFunction does."""
    cdef SortedScanState* scan = &splitter.scan
    if entry_count == 0:
        return 0
    if splitter.residuals.row_stride:
        return compute_residual_bounds(
            &splitter.residuals, search, entries, entry_count, step, upper_bounds
        )
    copy_child_statistics(search, &scan.child, NULL)
    if search.traits.compute_scan_bounds != NULL:
        return search.traits.compute_scan_bounds(scan, entries, entry_count, step, upper_bounds)
    return compute_exact_gain_bounds(scan, search, entries, entry_count, step, upper_bounds)


cdef inline float compute_median_gain_bounds(
    SortingSplitter* splitter, SplitSearch* search, const SortEntry* entries
) except -1 nogil:
    """Precompute the gain of every split of `entries`, and use the gains as the bounds."""
    cdef double inverse_impurity = 1 / search.node.impurity
    cdef float max_bound = 0, bound
    cdef Py_ssize_t i
    compute_absolute_error_gains(splitter.median_state, search, entries)
    for i in range(search.node.row_count - 1):
        bound = gain_to_upper_bound(search.precomputed_gains[i].gain, inverse_impurity)
        splitter.upper_bounds[i] = bound if entries[i].sort_key != entries[i + 1].sort_key else 0
        max_bound = max(max_bound, splitter.upper_bounds[i])
    return max_bound


cdef inline float compute_entry_bounds(
    SortingSplitter* splitter, SplitSearch* search, const SortEntry* entries,
    Py_ssize_t entry_count, Py_ssize_t zeros_index,
) except? -1 nogil:
    """Fill splitter.upper_bounds for the split after each entry, and return their maximum.

    `zeros_index` is the index of the entry for the implicit zeros, or else of the last entry.
    """
    cdef Py_ssize_t last = entry_count - 1
    cdef float* upper_bounds = splitter.upper_bounds
    if search.traits.uses_medians:
        return compute_median_gain_bounds(splitter, search, entries)
    return max(
        compute_sorted_bounds(splitter, search, entries, zeros_index, 1, upper_bounds),
        compute_sorted_bounds(
            splitter, search, entries + last, last - zeros_index, -1, upper_bounds + last - 1
        ),
    )


cdef inline int scan_sorted_entries(
    SortingSplitter* splitter, SplitSearch* search, const SortEntry* entries,
    Py_ssize_t entry_count, Py_ssize_t zeros_index,
) except -1 nogil:
    cdef SortedEntries items = SortedEntries(entries, splitter.scan.child)
    cdef float max_bound = compute_entry_bounds(splitter, search, entries, entry_count, zeros_index)
    if max_bound < search.min_candidate_gain:
        return 0
    if entries[zeros_index].row == IMPLICIT_ZEROS_ROW:
        copy_child_statistics(search, &items.implicit_zeros, NULL)
        add_range_to_child(search, &items.implicit_zeros, &items, 0, zeros_index)
        add_range_to_child(search, &items.implicit_zeros, &items, zeros_index + 1, entry_count)
        complement_child_statistics(search, &items.implicit_zeros)
    scan_thresholds(search, &items, NULL, splitter.upper_bounds, entry_count - 1, max_bound)
    return 0


cdef inline int search_sorted_entries(
    SortingSplitter* splitter, SplitSearch* search, const ColumnView* column,
    int32_t candidate_index, const SortEntry* entries, Py_ssize_t entry_count,
    Py_ssize_t zeros_index,
) except -1 nogil:
    """Search `entries` with their missing values on the right, and then on the left."""
    cdef Py_ssize_t non_missing_count = entry_count, missing_count
    cdef SortEntry* rotated = splitter.scratch_entries
    if entries[0].sort_key == entries[entry_count - 1].sort_key:
        return 0
    while is_missing(column, entries[non_missing_count - 1].sort_key):
        non_missing_count -= 1
    missing_count = entry_count - non_missing_count
    search.scan_order = ScanOrder(candidate_index, missing_count, False)
    scan_sorted_entries(splitter, search, entries, entry_count, zeros_index)
    if missing_count:
        memcpy(rotated, entries + non_missing_count, missing_count * sizeof(SortEntry))
        memcpy(rotated + missing_count, entries, non_missing_count * sizeof(SortEntry))
        search.scan_order.missing_go_to_left = True
        zeros_index = min(zeros_index + missing_count, entry_count - 1)
        scan_sorted_entries(splitter, search, rotated, entry_count, zeros_index)
    return 0


cdef inline void sort_column_entries(
    SortingSplitter* splitter, const ColumnView* column, const uint32_t* rows, Py_ssize_t row_count
) noexcept nogil:
    """Fill splitter.entries with `rows`, sorted by their values in `column`."""
    cdef int64_t sort_keys[READ_BATCH_ROWS]
    cdef double values[READ_BATCH_ROWS]
    cdef Py_ssize_t start, batch_size, i
    for start from 0 <= start < row_count by READ_BATCH_ROWS:
        batch_size = min(row_count - start, READ_BATCH_ROWS)
        read_column_rows(column, rows + start, batch_size, sort_keys, values)
        for i in range(batch_size):
            splitter.entries[start + i] = SortEntry(sort_keys[i], rows[start + i])
    sort_entries(splitter.entries, row_count, splitter.scratch_entries)


cdef inline int sort_and_search_column(
    SortingSplitter* splitter, SplitSearch* search, const ColumnView* column, const uint32_t* rows,
    int32_t candidate_index,
) except -1 nogil:
    cdef Py_ssize_t row_count = search.node.row_count
    sort_column_entries(splitter, column, rows, row_count)
    return search_sorted_entries(
        splitter, search, column, candidate_index, splitter.entries, row_count, row_count - 1
    )


cdef inline int search_presorted_list(
    SortingSplitter* splitter, SplitSearch* search, const PresortedBlock* block,
    Py_ssize_t list_index,
) except -1 nogil:
    """Search one sorted list of `block`, with the ranks in its entries as the sort keys."""
    cdef const int32_t* list_entries = get_list_entries(block, search.node, list_index)
    cdef Py_ssize_t row_count = search.node.row_count, i
    if list_entries[0] >> 16 == list_entries[(row_count - 1) * LANES] >> 16:
        return 0
    search.scan_order = get_list_scan_order(block, search.node, list_index)
    if not can_improve_best_split(search, search.scan_order.candidate_index, 1):
        return 0
    for i in range(row_count):
        splitter.entries[i] = SortEntry(
            list_entries[i * LANES] >> 16, <uint16_t>list_entries[i * LANES]
        )
    return scan_sorted_entries(splitter, search, splitter.entries, row_count, row_count - 1)
