"""The workers' half of the split search: the steps that read the rows of one partition.

They compute scale statistics, target sums and histograms, respond to refinement requests, and
partition the rows of a node. coordinator.pyx has the steps that run on the client.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from fasttree._core.binning.bin_gather cimport GatheredBins, find_rows_in_bins, gather_bin_indices
from fasttree._core.builder.node_serialization cimport (
    SerializableNode,
    check_buffer_size,
    deserialize_node,
)
from fasttree._core.common.arena cimport (
    Arena,
    GrowableBuffer,
    allocate_zeroed,
    free_arena,
    reserve_buffer,
)
from fasttree._core.common.array_pointers cimport (
    get_int64_data,
    get_struct_data,
    get_uint32_data,
    get_uint8_data,
    get_writable_int64_data,
    get_writable_struct_data,
    get_writable_uint32_data,
)
from fasttree._core.common.cancellation cimport CancellationToken
from fasttree._core.common.enums cimport MAX_BIN_COUNT
from fasttree._core.criteria.criterion cimport Criterion, get_criterion_traits
from fasttree._core.criteria.criterion_types cimport CriterionTraits
from fasttree._core.splitter.histogram.bin_refinement cimport (
    BinEntry,
    accumulate_bin_entries,
    compute_sub_bin_shift,
)
from fasttree._core.splitter.histogram.deferred_refinement cimport RefinementRequest
from fasttree._core.splitter.histogram.histogram_splitter cimport FETCH_BATCH_ROWS, read_key_batch
from fasttree._core.splitter.node_categories cimport accumulate_category_histograms
from fasttree._core.splitter.node_summary cimport compute_row_impurity
from fasttree._core.splitter.partitioner cimport (
    PartitionCondition,
    init_partition_condition,
    partition_row_range,
)
from fasttree._core.splitter.split_search cimport Split
from fasttree._core.splitter.training_data cimport (
    TrainingDataView,
    get_category_histogram_offset,
    init_training_data_view,
)
from fasttree._core.statistics.fixed_point cimport (
    SCALE_PASS_COUNT,
    ScalePassResult,
    compute_target_sums,
    run_scale_pass,
)
from fasttree._core.statistics.histogram cimport (
    FeatureHistogram,
    build_histogram,
    get_histogram_bytes,
    sort_rows_by_class,
)
from fasttree._core.statistics.target_sums cimport TargetView, make_target_view

import numpy as np

from fasttree._core.distributed.wire_format import BIN_ENTRY_DTYPE

cnp.import_array()


# The mapping from the sort keys of one request to its sub-bins.
cdef struct SubBinLayout:
    int32_t first_sub_bin  # the offset among the sub-bins of all requests
    int key_shift


def count_histogram_words(targets, Py_ssize_t bin_count):
    """Return the number of int64 words in a histogram of `bin_count` bins."""
    cdef TargetView view = make_target_view(targets)
    return get_histogram_bytes(&view, bin_count) // 8


cdef class DataPartition:
    """The rows of one partition. Its methods work on the node of the last `select_node` call."""

    cdef TrainingDataView data
    cdef SerializableNode state
    cdef const uint32_t* rows
    cdef Py_ssize_t row_count
    cdef int64_t* sums
    cdef CriterionTraits traits
    cdef GatheredBins gathered_bins
    cdef GrowableBuffer index_buffer
    cdef GrowableBuffer fetched_entries
    cdef Py_ssize_t fetched_entry_count
    cdef Arena arena
    cdef object buffer_owners
    cdef object rows_owner

    def __init__(self, columns, binned, targets, Criterion criterion):
        self.buffer_owners = init_training_data_view(
            &self.data, columns, binned, targets, criterion
        )
        self.traits = get_criterion_traits(criterion)
        self.data.binned.is_read_breadth_first = True
        self.sums = <int64_t*>allocate_zeroed(
            &self.arena, (targets.sum_count + 1) * sizeof(int64_t)
        )

    def __dealloc__(self):
        free(self.gathered_bins.bin_indices.data)
        free(self.index_buffer.data)
        free(self.fetched_entries.data)
        free_arena(&self.arena)

    def sort_root_rows(self, selected_rows, Py_ssize_t row_count):
        """Return the row indices of the root, sorted by class and then by row."""
        rows = np.empty(row_count, np.uint32)
        sort_rows_by_class(
            &self.data.targets,
            get_uint32_data(selected_rows, row_count, "selected_rows", allow_none=True), row_count,
            get_writable_uint32_data(rows, row_count, "rows"), self.sums,
        )
        return rows

    def select_node(self, rows, bytes serialized_node=None):
        self.rows_owner = rows
        self.rows = get_uint32_data(rows, len(rows), "rows")
        self.row_count = len(rows)
        if serialized_node is not None:
            self.state = deserialize_node(serialized_node, self.sums, self.data.targets.sum_count)
            self.state.node.row_count = self.row_count

    def run_scale_pass(self, int pass_index):
        """Run one pass of fixed_point.pxd. Index SCALE_PASS_COUNT computes the impurity."""
        cdef const SerializableNode* state = &self.state
        cdef ScalePassResult result = ScalePassResult(0, 0, 0, 0)
        with nogil:
            if pass_index == SCALE_PASS_COUNT:
                result.total = compute_row_impurity(
                    &self.traits, &state.node, &self.data.targets, self.rows, 0,
                    state.node.scale.center,
                )
            else:
                result = run_scale_pass(
                    pass_index, &state.node.scale, &state.scale_accumulator, &self.data.targets,
                    self.rows, self.row_count,
                )
        return result.maximum, result.total, result.min_distance, result.nearest_target

    def compute_target_sums(self, sums):
        compute_target_sums(
            get_writable_int64_data(sums, self.data.targets.sum_count, "sums"), &self.data.targets,
            &self.state.node.scale, self.rows, self.row_count,
        )

    def accumulate_histogram(self, histogram):
        """Add the node's rows to `histogram`: all bin histograms, then the category histograms."""
        cdef const TrainingDataView* data = &self.data
        cdef Py_ssize_t word_count = get_category_histogram_offset(data, data.feature_count)
        check_buffer_size(histogram.size, word_count, "histogram", "words")
        cdef int64_t* words = get_writable_int64_data(histogram, word_count, "histogram")
        cdef bint is_canceled = False
        cdef CancellationToken cancellation_token = CancellationToken(&is_canceled, 0)
        with nogil:
            build_histogram(
                words, &data.histogram_layout, &data.targets, &self.state.node.scale, self.rows,
                self.row_count, &cancellation_token,
            )
            accumulate_category_histograms(words, data, &self.state.node, self.rows, self.row_count)

    def partition_rows(
        self, Py_ssize_t feature, int64_t lower_neighbor, *, bint missing_go_to_left,
        bint is_at_bin_edge, category_goes_left,
    ):
        """Move the rows of the left child to the front, and return their number."""
        cdef uint32_t* scratch_rows = <uint32_t*>reserve_buffer(
            &self.index_buffer, self.row_count * sizeof(uint32_t)
        )
        cdef const uint8_t* goes_left = get_uint8_data(
            category_goes_left, self.data.columns[feature].category_count + 1, "category_goes_left",
            allow_none=True,
        )
        cdef uint32_t* rows = get_writable_uint32_data(self.rows_owner, self.row_count, "rows")
        cdef Py_ssize_t left_count
        cdef PartitionCondition condition
        cdef Split split
        split.lower_neighbor, split.is_at_bin_edge = lower_neighbor, is_at_bin_edge
        split.scan_order.missing_go_to_left = missing_go_to_left
        init_partition_condition(
            &condition, self.data.columns, &self.data.binned, feature, self.row_count, &split,
            goes_left,
        )
        with nogil:
            left_count = partition_row_range(&condition, rows, self.row_count, scratch_rows)
        return left_count

    def process_requests(
        self, requests, sub_bin_offsets, Py_ssize_t start, Py_ssize_t end, histogram, min_keys,
        max_keys,
    ):
        """Process `requests[start:end]`, which are for one feature and sorted by key range.

        If a request has sub-bins, its rows are accumulated into `histogram`, `min_keys` and
        `max_keys`. Otherwise they are stored for `take_fetched_entries`, with the index of the
        request as their bin_index.
        """
        cdef const RefinementRequest* request_data = <const RefinementRequest*>get_struct_data(
            requests, end, sizeof(RefinementRequest), "requests"
        )
        cdef const int64_t* offset_data = get_int64_data(
            sub_bin_offsets, len(requests) + 1, "sub_bin_offsets"
        )
        cdef Py_ssize_t sub_bin_count = offset_data[len(requests)]
        cdef Py_ssize_t word_count = get_histogram_bytes(&self.data.targets, sub_bin_count) // 8
        cdef FeatureHistogram sub_bins = FeatureHistogram(
            <char*>get_writable_int64_data(histogram, word_count, "histogram"), sub_bin_count,
            sub_bin_count, NULL, get_writable_int64_data(min_keys, sub_bin_count, "min_keys"),
            get_writable_int64_data(max_keys, sub_bin_count, "max_keys"),
        )
        cdef Arena arena = Arena(NULL)
        cdef SubBinLayout* layouts = (
            <SubBinLayout*>allocate_zeroed(&arena, (end - start) * sizeof(SubBinLayout)) - start
        )
        cdef uint64_t key_span
        cdef Py_ssize_t i
        for i in range(start, end):
            key_span = <uint64_t>request_data[i].max_key - <uint64_t>request_data[i].min_key
            layouts[i] = SubBinLayout(
                offset_data[i],
                compute_sub_bin_shift(key_span, max(request_data[i].sub_bin_count, 2)),
            )
        try:
            with nogil:
                self.find_requested_rows(request_data, layouts, start, end, &sub_bins)
        finally:
            free_arena(&arena)

    cdef int find_requested_rows(
        self, const RefinementRequest* requests, const SubBinLayout* layouts, Py_ssize_t start,
        Py_ssize_t end, FeatureHistogram* sub_bins,
    ) except -1 nogil:
        """Find the rows in the requested bins, and assign each to a request by binary search."""
        cdef int32_t feature = requests[start].feature
        cdef uint8_t is_requested[MAX_BIN_COUNT]
        cdef int32_t first_requests[MAX_BIN_COUNT]
        cdef int32_t last_requests[MAX_BIN_COUNT]
        cdef uint32_t batch_rows[FETCH_BATCH_ROWS]
        cdef int64_t sort_keys[FETCH_BATCH_ROWS]
        cdef BinEntry entries[FETCH_BATCH_ROWS]
        cdef Py_ssize_t remaining_count, batch_size, entry_count, requested_bin_count = 0, i
        cdef int32_t low, high, middle
        memset(is_requested, 0, sizeof(is_requested))
        for i in range(start, end):
            if not is_requested[requests[i].bin_index]:
                is_requested[requests[i].bin_index], first_requests[requests[i].bin_index] = True, i
                requested_bin_count += 1
            last_requests[requests[i].bin_index] = i
        gather_bin_indices(
            &self.gathered_bins, &self.data.binned, feature, self.rows, self.row_count
        )
        cdef const uint8_t* bin_indices = <const uint8_t*>self.gathered_bins.bin_indices.data
        cdef uint32_t* positions = <uint32_t*>reserve_buffer(
            &self.index_buffer, (self.row_count + 1) * sizeof(uint32_t)
        )
        remaining_count = find_rows_in_bins(
            bin_indices, self.row_count, is_requested, 8 * requested_bin_count < MAX_BIN_COUNT,
            positions,
        )
        while remaining_count:
            batch_size = read_key_batch(
                &self.data, feature, self.rows, positions, remaining_count, sort_keys, batch_rows
            )
            entry_count = 0
            for i in range(batch_size):
                low = first_requests[bin_indices[positions[i]]]
                high = last_requests[bin_indices[positions[i]]]
                while low < high:
                    middle = (low + high) // 2
                    if requests[middle].max_key < sort_keys[i]:
                        low = middle + 1
                    else:
                        high = middle
                entries[entry_count] = BinEntry(sort_keys[i], batch_rows[i], low)
                entry_count += requests[low].min_key <= sort_keys[i] <= requests[low].max_key
            self.store_or_accumulate_entries(entries, entry_count, requests, layouts, sub_bins)
            positions += batch_size
            remaining_count -= batch_size
        return 0

    cdef int store_or_accumulate_entries(
        self, BinEntry* entries, Py_ssize_t entry_count, const RefinementRequest* requests,
        const SubBinLayout* layouts, FeatureHistogram* sub_bins,
    ) except -1 nogil:
        cdef BinEntry* fetched = <BinEntry*>reserve_buffer(
            &self.fetched_entries, (self.fetched_entry_count + entry_count) * sizeof(BinEntry)
        )
        cdef int64_t* min_keys = <int64_t*>sub_bins.min_keys
        cdef int64_t* max_keys = <int64_t*>sub_bins.max_keys
        cdef Py_ssize_t accumulated_count = 0, i
        cdef uint64_t offset
        cdef BinEntry entry
        for i in range(entry_count):
            entry = entries[i]
            if requests[entry.bin_index].sub_bin_count == 0:
                fetched[self.fetched_entry_count] = entry
                self.fetched_entry_count += 1
                continue
            offset = <uint64_t>entry.sort_key - <uint64_t>requests[entry.bin_index].min_key
            entry.bin_index = (
                layouts[entry.bin_index].first_sub_bin
                + (offset >> layouts[entry.bin_index].key_shift)
            )
            min_keys[entry.bin_index] = min(min_keys[entry.bin_index], entry.sort_key)
            max_keys[entry.bin_index] = max(max_keys[entry.bin_index], entry.sort_key)
            entries[accumulated_count] = entry
            accumulated_count += 1
        accumulate_bin_entries(
            sub_bins, &self.data.targets, &self.state.node.scale, entries, accumulated_count
        )
        return 0

    def take_fetched_entries(self):
        """Remove and return the stored entries, as an array of BIN_ENTRY_DTYPE."""
        entries = np.empty(self.fetched_entry_count, BIN_ENTRY_DTYPE)
        memcpy(
            get_writable_struct_data(
                entries, self.fetched_entry_count, sizeof(BinEntry), "entries"
            ),
            reserve_buffer(&self.fetched_entries, 0), self.fetched_entry_count * sizeof(BinEntry),
        )
        self.fetched_entry_count = 0
        return entries
