"""The exact split search of a large node through histograms.

The search builds a histogram of the node's bin indices, and computes two upper bounds for each bin:
one for the split at its upper edge, and one for all the splits inside it (histogram_bounds.pxd). It
evaluates the edges whose bound reaches `search.min_candidate_gain`. For the bins whose interior
bound still reaches it, the search fetches the rows' values and refines the bins
(bin_refinement.pxd).
"""

from libc.stdint cimport INT64_MIN, int32_t, int64_t, uint8_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memset

from fasttree._core.binning.bin_gather cimport GatheredBins, find_rows_in_bins, gather_bin_indices
from fasttree._core.binning.binned_matrix cimport BinnedColumnView, get_binned_column
from fasttree._core.common.arena cimport Arena, GrowableBuffer, allocate_zeroed, reserve_buffer
from fasttree._core.common.cancellation cimport CancellationToken, poll_cancellation
from fasttree._core.common.enums cimport MAX_BIN_COUNT
from fasttree._core.data.column cimport map_to_original_rows, needs_subset_search, read_column_rows
from fasttree._core.splitter.histogram.bin_refinement cimport (
    BinEntry,
    BinRefiner,
    init_bin_refiner,
    is_unweighted_classification,
    refine_candidate_bins,
)
from fasttree._core.splitter.histogram.deferred_refinement cimport (
    DeferredRefinementList,
    defer_candidate_bins,
)
from fasttree._core.splitter.histogram.histogram_bounds cimport BinUpperBounds, compute_bin_bounds
from fasttree._core.splitter.split_search cimport (
    ChildStatistics,
    ScanOrder,
    Split,
    SplitSearch,
    add_range_to_child,
    can_improve_best_split,
    copy_child_statistics,
    scan_thresholds,
)
from fasttree._core.splitter.training_data cimport TrainingDataView
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.histogram cimport (
    FeatureHistogram,
    HistogramLayout,
    add_bin_to_sums,
    build_histogram,
    count_class_run,
    get_bin_bytes,
    get_histogram_bytes,
)
from fasttree._core.statistics.target_sums cimport TargetView


cdef enum:
    FETCH_BATCH_ROWS = 1024  # feature values read in one batch
    MAX_PARTIAL_FEATURES = 32  # in one partial histogram
    MAX_PARTIAL_HISTOGRAM_BYTES = 1 << 20

cdef struct HistogramSplitter:
    const TrainingDataView* data
    CancellationToken* cancellation_token
    # NULL, except in distributed training, where the rows are on other machines
    DeferredRefinementList* deferred_refinements
    BinRefiner refiner
    GrowableBuffer fetched_entries
    GrowableBuffer fetched_positions
    # [0] is for the feature of the best split, if it was refined, and [1] for the latest feature.
    GatheredBins gathered_bins[2]
    # A node without a full histogram accumulates a few features at a time here.
    char* partial_histogram
    HistogramLayout partial_layout
    int32_t partial_features[MAX_PARTIAL_FEATURES]
    Py_ssize_t max_partial_features
    # The rows left of the first bin: none in [0], and the missing rows in [1].
    ChildStatistics initial_left[2]
    BinUpperBounds upper_bounds[2]  # indexed by missing_go_to_left
    float* max_bounds  # [candidate index]: the feature's maximum upper bound


cdef inline int init_histogram_splitter(
    HistogramSplitter* splitter, Arena* arena, TrainingDataView* data,
    CancellationToken* cancellation_token,
) except -1 nogil:
    cdef Py_ssize_t feature_bytes = get_histogram_bytes(&data.targets, MAX_BIN_COUNT)
    cdef int missing_side
    splitter.data, splitter.cancellation_token = data, cancellation_token
    splitter.max_partial_features = min(
        MAX_PARTIAL_HISTOGRAM_BYTES // feature_bytes + 1, MAX_PARTIAL_FEATURES, data.feature_count
    )
    splitter.partial_histogram = <char*>allocate_zeroed(
        arena, splitter.max_partial_features * feature_bytes
    )
    splitter.partial_layout.bin_offsets = <Py_ssize_t*>allocate_zeroed(
        arena, (MAX_PARTIAL_FEATURES + 1) * sizeof(Py_ssize_t)
    )
    splitter.partial_layout.column_offsets = <Py_ssize_t*>allocate_zeroed(
        arena, MAX_PARTIAL_FEATURES * sizeof(Py_ssize_t)
    )
    splitter.max_bounds = <float*>allocate_zeroed(arena, data.feature_count * sizeof(float))
    for missing_side in range(2):
        splitter.initial_left[missing_side].sums = <int64_t*>allocate_zeroed(
            arena, data.targets.sum_count * sizeof(int64_t)
        )
    return init_bin_refiner(&splitter.refiner, arena, &data.targets)


cdef inline void free_histogram_splitter(HistogramSplitter* splitter) noexcept nogil:
    """Free the growable buffers, which the arena does not own."""
    cdef int i
    free(splitter.fetched_entries.data)
    free(splitter.fetched_positions.data)
    for i in range(2):
        free(splitter.gathered_bins[i].bin_indices.data)


cdef inline int build_partial_histogram(
    HistogramSplitter* splitter, const TrainingNode* node, const int32_t* features,
    Py_ssize_t feature_count,
) except -1 nogil:
    """Build the node's histogram of as many leading `features` as the partial buffer holds."""
    cdef const TrainingDataView* data = splitter.data
    cdef HistogramLayout* layout = &splitter.partial_layout
    cdef Py_ssize_t* bin_offsets = <Py_ssize_t*>layout.bin_offsets
    cdef Py_ssize_t* column_offsets = <Py_ssize_t*>layout.column_offsets
    cdef BinnedColumnView first_column = get_binned_column(&data.binned, 0, node.row_count)
    cdef Py_ssize_t i
    layout.bin_indices, layout.row_stride = first_column.data, first_column.stride
    layout.feature_count = min(feature_count, splitter.max_partial_features)
    for i in range(layout.feature_count):
        splitter.partial_features[i] = features[i]
        column_offsets[i] = (
            get_binned_column(&data.binned, features[i], node.row_count).data - first_column.data
        )
        bin_offsets[i + 1] = bin_offsets[i] + data.binned.bin_counts[features[i]]
    memset(
        splitter.partial_histogram, 0,
        get_histogram_bytes(&data.targets, bin_offsets[layout.feature_count]),
    )
    return build_histogram(
        splitter.partial_histogram, layout, &data.targets, &node.scale, data.rows + node.start,
        node.row_count, splitter.cancellation_token,
    )


cdef inline int get_feature_histogram(
    HistogramSplitter* splitter, const SplitSearch* search, const int32_t* features,
    Py_ssize_t feature_count, FeatureHistogram* histogram,
) except -1 nogil:
    """Set `histogram` to a view of the node's histogram of `features[0]`.

    If the node has no full histogram, this builds a partial one that includes the following
    `features`, which the caller is expected to request next.
    """
    cdef const TrainingDataView* data = splitter.data
    cdef const HistogramLayout* layout = &data.histogram_layout
    cdef char* bins = <char*>search.node.histogram
    cdef Py_ssize_t feature = features[0], layout_index = feature
    if bins == NULL:
        layout, bins, layout_index = &splitter.partial_layout, splitter.partial_histogram, 0
        while (
            layout_index < layout.feature_count
            and splitter.partial_features[layout_index] != feature
        ):
            layout_index += 1
        if layout_index == layout.feature_count:
            build_partial_histogram(splitter, search.node, features, feature_count)
            layout_index = 0
    histogram[0] = FeatureHistogram(
        bins + layout.bin_offsets[layout_index] * get_bin_bytes(&data.targets),
        layout.bin_offsets[layout.feature_count], data.binned.bin_counts[feature] - 1,
        data.binned.is_multivalued + feature * MAX_BIN_COUNT, NULL, NULL,
    )
    return 0


cdef inline int compute_feature_bounds(
    HistogramSplitter* splitter, const SplitSearch* search, const FeatureHistogram* histogram
) noexcept nogil:
    """Fill `splitter.upper_bounds`, and return 2 if the feature has missing rows, else 1."""
    cdef int missing_side, side_count
    for missing_side in range(2):
        copy_child_statistics(search, &splitter.initial_left[missing_side], NULL)
    add_range_to_child(
        search, &splitter.initial_left[1], histogram, histogram.bin_count, histogram.bin_count + 1
    )
    side_count = 2 if splitter.initial_left[1].row_count else 1
    for missing_side in range(side_count):
        compute_bin_bounds(
            search, histogram, &splitter.initial_left[missing_side], splitter.refiner.class_weights,
            &splitter.upper_bounds[missing_side],
        )
    return side_count


cdef inline const uint8_t* find_gathered_bins(
    const HistogramSplitter* splitter, int32_t feature
) noexcept nogil:
    """Return the current node's gathered bin indices of `feature`, or NULL if there are none."""
    cdef int i
    for i in range(2):
        if splitter.gathered_bins[i].feature == feature:
            return <const uint8_t*>splitter.gathered_bins[i].bin_indices.data
    return NULL


cdef inline const uint8_t* gather_node_bins(
    HistogramSplitter* splitter, const TrainingNode* node, int32_t feature
) except NULL nogil:
    if find_gathered_bins(splitter, feature) == NULL:
        gather_bin_indices(
            &splitter.gathered_bins[1], &splitter.data.binned, feature,
            splitter.data.rows + node.start, node.row_count,
        )
    return find_gathered_bins(splitter, feature)


cdef inline void reset_histogram_splitter(HistogramSplitter* splitter) noexcept nogil:
    """Invalidate the partial histogram and the gathered bins of the previous node."""
    splitter.partial_layout.feature_count = 0
    splitter.gathered_bins[0].feature = splitter.gathered_bins[1].feature = -1


cdef inline Py_ssize_t read_key_batch(
    const TrainingDataView* data, Py_ssize_t feature, const uint32_t* rows,
    const uint32_t* positions, Py_ssize_t position_count, int64_t* sort_keys,
    uint32_t* rows_or_labels,
) noexcept nogil:
    """Read the sort keys of the rows at the leading `positions`, and return the batch size.

    `rows_or_labels` receives the value of `BinEntry.row_or_label` for each row.
    """
    cdef const int32_t* labels = data.targets.labels
    cdef Py_ssize_t batch_size = min(position_count, FETCH_BATCH_ROWS), i
    cdef uint32_t original_rows[FETCH_BATCH_ROWS]
    cdef double values[FETCH_BATCH_ROWS]
    cdef uint32_t label
    for i in range(batch_size):
        original_rows[i] = rows_or_labels[i] = rows[positions[i]]
    if is_unweighted_classification(&data.targets):
        batch_size = count_class_run(labels, rows_or_labels, batch_size)
        label = labels[rows_or_labels[0]]
        for i in range(batch_size):
            rows_or_labels[i] = label
    map_to_original_rows(data.original_rows, original_rows, batch_size)
    read_column_rows(data.columns + feature, original_rows, batch_size, sort_keys, values)
    return batch_size


cdef inline BinEntry* fetch_bin_entries(
    HistogramSplitter* splitter, const SplitSearch* search, Py_ssize_t feature,
    const FeatureHistogram* histogram, const uint8_t* is_selected, int32_t* bin_starts,
) except NULL nogil:
    """Return the entries of the node's rows in the selected bins, grouped by bin.

    Bin b occupies `entries[bin_starts[b]:bin_starts[b + 1]]`.
    """
    cdef const TrainingDataView* data = splitter.data
    cdef const TargetView* targets = &data.targets
    cdef const TrainingNode* node = search.node
    cdef const uint8_t* bin_indices = gather_node_bins(splitter, node, feature)
    cdef Py_ssize_t entry_count = 0, max_bin_size = 0, bin_size, bin_index, batch_size, i
    cdef int32_t* bin_ends = bin_starts + 1
    cdef uint32_t rows_or_labels[FETCH_BATCH_ROWS]
    cdef int64_t sort_keys[FETCH_BATCH_ROWS]
    bin_starts[0] = 0
    for bin_index in range(histogram.bin_count):
        bin_ends[bin_index] = entry_count
        if is_selected[bin_index]:
            bin_size = add_bin_to_sums(
                NULL, targets, histogram, bin_index, search.present_sum_indices,
                search.present_sum_count,
            )
            entry_count, max_bin_size = entry_count + bin_size, max(max_bin_size, bin_size)
    poll_cancellation(splitter.cancellation_token, node.row_count + 16 * entry_count)
    cdef BinEntry* entries = <BinEntry*>reserve_buffer(
        &splitter.fetched_entries, (entry_count + max_bin_size) * sizeof(BinEntry)
    )
    cdef uint32_t* positions = <uint32_t*>reserve_buffer(
        &splitter.fetched_positions, (entry_count + 1) * sizeof(uint32_t)
    )
    splitter.refiner.scratch_entries = entries + entry_count
    cdef bint is_selection_sparse = node.row_count > 8 * entry_count + 1024
    find_rows_in_bins(bin_indices, node.row_count, is_selected, is_selection_sparse, positions)
    while entry_count:
        batch_size = read_key_batch(
            data, feature, data.rows + node.start, positions, entry_count, sort_keys, rows_or_labels
        )
        for i in range(batch_size):
            bin_index = bin_indices[positions[i]]
            entries[bin_ends[bin_index]] = BinEntry(sort_keys[i], rows_or_labels[i], bin_index)
            bin_ends[bin_index] += 1
        positions += batch_size
        entry_count -= batch_size
    return entries


cdef inline int search_binned_feature(
    HistogramSplitter* splitter, SplitSearch* search, int32_t feature, int32_t candidate_index
) except -1 nogil:
    """Evaluate every split of `feature` whose upper bound can improve the best split."""
    cdef FeatureHistogram histogram
    get_feature_histogram(splitter, search, &feature, 1, &histogram)
    search.scan_order.candidate_index = candidate_index
    cdef int missing_side, side_count = compute_feature_bounds(splitter, search, &histogram)
    cdef uint8_t is_selected[MAX_BIN_COUNT]
    cdef int32_t bin_starts[MAX_BIN_COUNT + 1]
    cdef BinUpperBounds* bounds
    cdef float max_interior_bound = 0
    cdef Py_ssize_t bin_index
    cdef BinEntry* entries
    for missing_side in range(side_count):
        bounds = &splitter.upper_bounds[missing_side]
        search.scan_order = ScanOrder(
            candidate_index, splitter.initial_left[1].row_count, missing_side
        )
        scan_thresholds(
            search, &histogram, &splitter.initial_left[missing_side], bounds.at_edge,
            histogram.bin_count, bounds.max_at_edge,
        )
        max_interior_bound = max(max_interior_bound, bounds.max_interior)
        if splitter.deferred_refinements != NULL:
            defer_candidate_bins(
                splitter.deferred_refinements, search, &histogram,
                &splitter.initial_left[missing_side], bounds, -1,
            )
    if max_interior_bound < search.min_candidate_gain or splitter.deferred_refinements != NULL:
        return 0

    memset(is_selected, 0, sizeof(is_selected))
    for missing_side in range(side_count):
        for bin_index in range(histogram.bin_count):
            is_selected[bin_index] |= splitter.upper_bounds[
                missing_side
            ].interior[bin_index] >= search.min_candidate_gain
    entries = fetch_bin_entries(splitter, search, feature, &histogram, is_selected, bin_starts)
    for missing_side in range(side_count):
        search.scan_order.missing_go_to_left = missing_side
        refine_candidate_bins(
            &splitter.refiner, search, &histogram, &splitter.initial_left[missing_side],
            &splitter.upper_bounds[missing_side], entries, bin_starts, 0,
        )
    if (
        search.best_split.scan_order.candidate_index == candidate_index
        and splitter.gathered_bins[1].feature == feature
    ):
        splitter.gathered_bins[0], splitter.gathered_bins[1] = (
            splitter.gathered_bins[1], splitter.gathered_bins[0]
        )
    return 0


cdef inline int32_t find_max_bound_candidate(
    const float* max_bounds, int32_t start, int32_t end
) noexcept nogil:
    cdef int32_t candidate_index, best_candidate = start
    for candidate_index in range(start, end):
        if max_bounds[candidate_index] > max_bounds[best_candidate]:
            best_candidate = candidate_index
    return best_candidate


cdef inline int search_binned_features(
    HistogramSplitter* splitter, SplitSearch* search, const int32_t* sampled_features,
    int32_t start, int32_t end,
) except -1 nogil:
    """Search the features of `sampled_features[start:end]` that are split by a threshold.

    The feature with the highest edge bound goes first, because its edges raise `min_candidate_gain`
    without any refinement. The others follow in descending order of their maximum bound.
    """
    cdef float* max_bounds = splitter.max_bounds
    cdef float max_edge_bound = 0
    cdef int32_t candidate_index, best_candidate = -1
    cdef FeatureHistogram histogram
    cdef int missing_side
    for candidate_index in range(start, end):
        poll_cancellation(splitter.cancellation_token, MAX_BIN_COUNT * search.present_sum_count)
        max_bounds[candidate_index] = 0
        if needs_subset_search(splitter.data.columns + sampled_features[candidate_index]):
            continue
        get_feature_histogram(
            splitter, search, sampled_features + candidate_index, end - candidate_index, &histogram
        )
        search.scan_order.candidate_index = candidate_index
        for missing_side in range(compute_feature_bounds(splitter, search, &histogram)):
            max_bounds[candidate_index] = max(
                max_bounds[candidate_index], splitter.upper_bounds[missing_side].max_at_edge,
                splitter.upper_bounds[missing_side].max_interior,
            )
            if splitter.upper_bounds[missing_side].max_at_edge > max_edge_bound:
                max_edge_bound = splitter.upper_bounds[missing_side].max_at_edge
                best_candidate = candidate_index
    if best_candidate < 0 or max_bounds[best_candidate] < search.min_candidate_gain:
        best_candidate = find_max_bound_candidate(max_bounds, start, end)
    while max_bounds[best_candidate] >= search.min_candidate_gain:
        if can_improve_best_split(search, best_candidate, max_bounds[best_candidate]):
            search_binned_feature(
                splitter, search, sampled_features[best_candidate], best_candidate
            )
        max_bounds[best_candidate] = 0
        best_candidate = find_max_bound_candidate(max_bounds, start, end)
    return 0


cdef inline int resolve_split_neighbors(
    HistogramSplitter* splitter, SplitSearch* search, int32_t feature
) except -1 nogil:
    """Replace the bin indices of a best split at a bin edge by the adjacent sort keys."""
    cdef Split* split = &search.best_split
    cdef const int64_t* edges = splitter.data.binned.edges + feature * MAX_BIN_COUNT
    cdef const int32_t* is_multivalued = (
        splitter.data.binned.is_multivalued + feature * MAX_BIN_COUNT
    )
    cdef Py_ssize_t lower_bin = split.lower_neighbor, upper_bin = split.upper_neighbor
    cdef Py_ssize_t entry_count = 0, i
    cdef uint8_t is_selected[MAX_BIN_COUNT]
    cdef int32_t bin_starts[MAX_BIN_COUNT + 1]
    cdef const BinEntry* entries = NULL
    cdef FeatureHistogram histogram
    if not split.is_at_bin_edge:
        return 0
    split.lower_neighbor = INT64_MIN if is_multivalued[lower_bin] else edges[lower_bin]
    split.upper_neighbor = edges[upper_bin]
    if is_multivalued[lower_bin] or is_multivalued[upper_bin]:
        memset(is_selected, 0, sizeof(is_selected))
        is_selected[lower_bin] = is_multivalued[lower_bin] != 0
        is_selected[upper_bin] = is_multivalued[upper_bin] != 0
        get_feature_histogram(splitter, search, &feature, 1, &histogram)
        entries = fetch_bin_entries(splitter, search, feature, &histogram, is_selected, bin_starts)
        entry_count = bin_starts[histogram.bin_count]
    for i in range(entry_count):
        if entries[i].bin_index == lower_bin:
            split.lower_neighbor = max(split.lower_neighbor, entries[i].sort_key)
        else:
            split.upper_neighbor = min(split.upper_neighbor, entries[i].sort_key)
    return 0
