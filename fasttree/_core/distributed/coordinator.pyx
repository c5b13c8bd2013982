"""The client's half of the split search, for nodes whose rows are on other machines.

The search is that of the histogram splitter, on histograms that data_partition.pyx builds. Where
the local search would read the rows of a bin, this one appends a deferred refinement. It continues
when the workers have responded with the rows of that bin or with a histogram of its sub-bins.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, INT64_MIN, int8_t, int32_t, int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from fasttree._core.builder.child_nodes cimport (
    init_children,
    is_left_child_heavier,
    update_node_statistics,
)
from fasttree._core.builder.leaf_estimator cimport count_node_values, estimate_node_values
from fasttree._core.builder.node_records cimport append_node_record
from fasttree._core.builder.node_serialization cimport (
    SerializableNode,
    check_buffer_size,
    serialize_node,
)
from fasttree._core.builder.split_recording cimport record_best_split
from fasttree._core.builder.stopping_rules cimport (
    can_split_node,
    compute_reported_gain,
    is_gain_too_small,
)
from fasttree._core.builder.subtree_buffer cimport SubtreeBuffer
from fasttree._core.common.arena cimport Arena, allocate_zeroed, free_arena, reserve_buffer
from fasttree._core.common.array_pointers cimport (
    get_int64_data,
    get_int8_data,
    get_raw_data,
    get_struct_data,
    get_writable_int32_data,
    get_writable_raw_data,
    get_writable_struct_data,
)
from fasttree._core.common.cancellation cimport CancellationToken
from fasttree._core.common.enums cimport MAX_BIN_COUNT
from fasttree._core.criteria.criterion cimport get_criterion_traits, needs_rows_for_impurity
from fasttree._core.criteria.criterion_types cimport ChildStatistics, CriterionTraits
from fasttree._core.data.column cimport ColumnView, needs_subset_search
from fasttree._core.splitter.categorical_splitter cimport (
    CategoricalSplitter,
    init_categorical_splitter,
    mark_best_subset,
    search_category_subsets,
)
from fasttree._core.splitter.feature_sampling cimport (
    allocate_feature_order,
    extend_feature_sample,
    needs_more_features,
)
from fasttree._core.splitter.histogram.bin_refinement cimport (
    BinEntry,
    group_entries_by_bin,
    refine_bin,
    scan_sub_bins,
)
from fasttree._core.splitter.histogram.deferred_refinement cimport (
    DeferredRefinement,
    DeferredRefinementList,
    RefinementRequest,
    append_deferred_refinement,
    defer_candidate_bins,
    get_initial_left,
)
from fasttree._core.splitter.histogram.histogram_bounds cimport PADDED_BIN_COUNT, BinUpperBounds
from fasttree._core.splitter.histogram.histogram_splitter cimport (
    HistogramSplitter,
    free_histogram_splitter,
    get_feature_histogram,
    init_histogram_splitter,
    search_binned_features,
)
from fasttree._core.splitter.node_categories cimport load_node_categories
from fasttree._core.splitter.node_summary cimport (
    NodeSummary,
    init_node_summary,
    summarize_node_sums,
)
from fasttree._core.splitter.search_setup cimport init_split_search
from fasttree._core.splitter.split_search cimport (
    ScanOrder,
    Split,
    SplitSearch,
    begin_second_pass,
    begin_split_search,
    can_improve_best_split,
)
from fasttree._core.splitter.training_data cimport (
    TrainingDataView,
    get_category_histogram_offset,
    init_training_data_view,
)
from fasttree._core.splitter.training_node cimport SplitterParameters, TrainingNode, init_root_node
from fasttree._core.statistics.fixed_point cimport (
    SCALE_PASS_COUNT,
    ScalePassResult,
    apply_scale_pass,
    count_scale_passes,
)
from fasttree._core.statistics.histogram cimport (
    FeatureHistogram,
    get_bin_bytes,
    get_histogram_bytes,
)
from fasttree._core.statistics.target_sums cimport TargetView, make_target_view

import numpy as np

cnp.import_array()

cdef enum:
    # The candidate_index of a refinement that only requests the nearest sort key on one side of the
    # split. Its scan_order.missing_go_to_left is 1 for the upper side.
    NEIGHBOR_REQUEST = -1


@cython.final
cdef class SplitCoordinator:
    """The state that all node searches of one tree share. `columns` has dtypes but no rows."""

    cdef TrainingDataView data
    cdef SplitterParameters parameters
    cdef const int8_t* monotonic_constraints
    cdef HistogramSplitter histogram_splitter
    cdef CategoricalSplitter categorical_splitter
    cdef NodeSummary node_summary
    cdef DeferredRefinementList deferred_refinements
    cdef CancellationToken cancellation_token
    cdef bint is_canceled
    cdef Arena arena
    cdef object buffer_owners

    def __init__(self, columns, binned, targets, parameters):
        self.parameters = parameters
        self.monotonic_constraints = get_int8_data(
            parameters["monotonic_constraints"], len(columns), "monotonic_constraints",
            allow_none=True,
        )
        self.buffer_owners = (
            init_training_data_view(
                &self.data, columns, binned, targets, self.parameters.criterion
            ),
            parameters,
        )
        self.cancellation_token.is_canceled = &self.is_canceled
        init_histogram_splitter(
            &self.histogram_splitter, &self.arena, &self.data, &self.cancellation_token
        )
        init_categorical_splitter(
            &self.categorical_splitter, &self.arena, columns["category_count"].max(),
            targets.sum_count,
        )
        init_node_summary(&self.node_summary, &self.arena, 1)
        self.histogram_splitter.deferred_refinements = &self.deferred_refinements
        self.deferred_refinements.bin_edges = self.data.binned.edges
        self.deferred_refinements.item_bytes = (
            sizeof(DeferredRefinement) + targets.sum_count * sizeof(int64_t)
        )

    def __dealloc__(self):
        free(self.deferred_refinements.buffer.data)
        free_histogram_splitter(&self.histogram_splitter)
        free_arena(&self.arena)

    @property
    def histogram_word_count(self):
        """The number of int64 words in a node's histogram, including its category histograms."""
        return get_category_histogram_offset(&self.data, self.data.feature_count)

    @property
    def scale_passes(self):
        """The indices of the passes that choose a node's fixed-point scale."""
        return range(count_scale_passes(&self.data.targets))

    @property
    def impurity_passes(self):
        """The index of the pass that computes the impurity, if the criterion needs the rows."""
        cdef CriterionTraits traits = get_criterion_traits(self.parameters.criterion)
        return [SCALE_PASS_COUNT] if needs_rows_for_impurity(&traits) else []

    def create_root(self, Py_ssize_t row_count):
        cdef NodeSearchState root = NodeSearchState(self)
        init_root_node(&root.state.node, self.parameters.seed, row_count)
        return root

    def take_deferred_refinements(self):
        """Remove and return the pending refinements, each as one row of int64 words."""
        cdef DeferredRefinementList* pending = &self.deferred_refinements
        cdef Py_ssize_t byte_count = pending.item_count * pending.item_bytes
        refinements = np.empty((pending.item_count, pending.item_bytes // 8), np.int64)
        memcpy(
            get_writable_raw_data(refinements, byte_count, "refinements"),
            reserve_buffer(&pending.buffer, 0), byte_count,
        )
        self.deferred_refinements.item_count = 0
        return refinements

    def apply_response(
        self, list search_states, refinements, request_indices, requests, sub_bin_offsets, response
    ):
        """Continue the search of each refinement from the `response` to its request.

        The request of `refinements[i]` is `requests[request_indices[i]]`.
        """
        cdef Py_ssize_t request_count = len(requests), refinement_count = len(refinements)
        cdef Py_ssize_t refinement_bytes = self.deferred_refinements.item_bytes
        cdef Py_ssize_t entry_count = len(response.fetched_entries), request_index, i
        cdef const RefinementRequest* request_data = <const RefinementRequest*>get_struct_data(
            requests, request_count, sizeof(RefinementRequest), "requests"
        )
        cdef const int64_t* request_index_data = get_int64_data(
            request_indices, refinement_count, "request_indices"
        )
        cdef const int64_t* offset_data = get_int64_data(
            sub_bin_offsets, request_count + 1, "sub_bin_offsets"
        )
        cdef const char* refinement_data = <const char*>get_raw_data(
            refinements, refinement_count * refinement_bytes, "refinements"
        )
        cdef BinEntry* entries = <BinEntry*>get_writable_struct_data(
            response.fetched_entries, entry_count, sizeof(BinEntry), "response.fetched_entries"
        )
        cdef FeatureHistogram sub_bins = self.view_sub_bins(response, offset_data[request_count])
        if not self.data.targets.labels or self.data.targets.weights:
            check_buffer_size(len(response.targets.y), entry_count, "response.targets", "rows")
        cdef TargetView global_targets = self.data.targets
        cdef const DeferredRefinement* refinement
        cdef NodeSearchState search_state
        entry_starts = np.empty(request_count + 1, np.int32)
        cdef int32_t* start_data = get_writable_int32_data(
            entry_starts, request_count + 1, "entry_starts"
        )
        self.histogram_splitter.refiner.scratch_entries = <BinEntry*>reserve_buffer(
            &self.histogram_splitter.fetched_entries, entry_count * sizeof(BinEntry)
        )
        group_entries_by_bin(
            entries, entry_count, self.histogram_splitter.refiner.scratch_entries, request_count,
            start_data,
        )
        self.data.targets = make_target_view(response.targets)
        try:
            for i in range(refinement_count):
                refinement = <const DeferredRefinement*>(refinement_data + i * refinement_bytes)
                request_index = request_index_data[i]
                search_state = search_states[refinement.request.node_index]
                self.deferred_refinements.node_index = refinement.request.node_index
                search_state.search.scan_order = refinement.scan_order
                if request_data[request_index].sub_bin_count:
                    search_state.refine_from_histogram(
                        refinement, sub_bins, offset_data[request_index],
                        request_data[request_index].sub_bin_count,
                    )
                else:
                    search_state.refine_from_rows(
                        refinement, entries + start_data[request_index],
                        start_data[request_index + 1] - start_data[request_index],
                    )
        finally:
            self.data.targets = global_targets

    cdef FeatureHistogram view_sub_bins(self, response, Py_ssize_t sub_bin_count) except *:
        """Return the sub-bins of all requests in `response`, after checking their sizes."""
        cdef Py_ssize_t word_count = get_histogram_bytes(&self.data.targets, sub_bin_count) // 8
        check_buffer_size(response.histogram.size, word_count, "response.histogram", "words")
        check_buffer_size(response.min_keys.size, sub_bin_count, "response.min_keys", "keys")
        check_buffer_size(response.max_keys.size, sub_bin_count, "response.max_keys", "keys")
        return FeatureHistogram(
            <char*>get_int64_data(response.histogram, word_count, "response.histogram"),
            sub_bin_count, 0, NULL,
            get_int64_data(response.min_keys, sub_bin_count, "response.min_keys"),
            get_int64_data(response.max_keys, sub_bin_count, "response.max_keys"),
        )


@cython.final
cdef class NodeSearchState:
    """The split search of one node.

    Unless `has_scale`, call `apply_pass_result` for each pass and then `set_rescaled_sums`. Next,
    call `start_search`, then `continue_search` until it returns False, and `finalize_node`.
    """

    cdef SplitCoordinator coordinator
    cdef SerializableNode state
    cdef SplitSearch search
    cdef int32_t sampled_feature_count
    cdef int64_t neighbor_keys[2]  # the sort keys on both sides of a split at a bin edge
    cdef readonly object histogram
    # The arguments of DataPartition.partition_rows, or None if neither child needs its rows.
    cdef readonly dict partition_arguments
    cdef Arena arena

    def __init__(self, SplitCoordinator coordinator):
        cdef Py_ssize_t sum_count = coordinator.data.targets.sum_count
        self.coordinator = coordinator
        self.state.node.sums = <int64_t*>allocate_zeroed(&self.arena, sum_count * sizeof(int64_t))
        init_split_search(&self.search, &self.arena, &coordinator.parameters, sum_count, 1)
        self.search.monotonic_constraints = coordinator.monotonic_constraints

    def __dealloc__(self):
        free_arena(&self.arena)

    @property
    def row_count(self):
        return self.state.node.row_count

    @property
    def depth(self):
        return self.state.node.depth

    @property
    def has_scale(self):
        return self.state.node.uses_parent_scale

    @property
    def is_leaf(self):
        return self.state.node.is_leaf

    @property
    def min_candidate_gain(self):
        return self.search.min_candidate_gain

    def serialize_state(self):
        return serialize_node(&self.state, self.coordinator.data.targets.sum_count)

    def apply_pass_result(self, int pass_index, merged):
        """Apply the result of DataPartition.run_scale_pass, `merged` over all partitions."""
        cdef TrainingNode* node = &self.state.node
        cdef const TargetView* targets = &self.coordinator.data.targets
        cdef ScalePassResult result = ScalePassResult(merged[0], merged[1], merged[2], merged[3])
        if pass_index < SCALE_PASS_COUNT:
            apply_scale_pass(
                pass_index, &node.scale, &self.state.scale_accumulator, targets, result
            )
            return
        summarize_node_sums(self.coordinator.node_summary, node, targets, NULL, self.search.outputs)
        if self.search.outputs.squared_error > 0:
            self.search.outputs.impurity = result.total
        node.impurity = self.search.outputs.impurity
        node.is_leaf |= node.impurity <= 0

    def set_rescaled_sums(self, sums):
        """Set the node's target sums, in the scale that the scaling passes chose."""
        cdef const TargetView* targets = &self.coordinator.data.targets
        check_buffer_size(sums.size, targets.sum_count, "sums", "words")
        memcpy(
            self.state.node.sums, get_int64_data(sums, targets.sum_count, "sums"),
            targets.sum_count * sizeof(int64_t),
        )
        update_node_statistics(&self.coordinator.parameters, &self.state.node, targets)
        self.state.node.uses_parent_scale = True

    def start_search(self, histogram):
        cdef Py_ssize_t word_count = self.coordinator.histogram_word_count
        check_buffer_size(histogram.size, word_count, "histogram", "words")
        self.histogram = histogram
        self.state.node.histogram = <void*>get_int64_data(histogram, word_count, "histogram")
        self.search.sampled_features = allocate_feature_order(
            &self.arena, self.coordinator.data.feature_count
        )
        begin_split_search(&self.search, &self.state.node, &self.coordinator.data.targets)

    def continue_search(self, int32_t node_index):
        """Search until a refinement is deferred, and return False if the search ends first.

        All earlier refinements of this node must be resolved.
        """
        cdef SplitCoordinator coordinator = self.coordinator
        cdef Py_ssize_t refinement_count = coordinator.deferred_refinements.item_count
        cdef Py_ssize_t feature_count = coordinator.data.feature_count
        cdef int32_t start
        coordinator.deferred_refinements.node_index = node_index
        if not can_split_node(&self.search, &coordinator.data.targets, &self.state.node):
            return False
        while coordinator.deferred_refinements.item_count == refinement_count:
            start = 0
            if not begin_second_pass(&self.search):
                if not needs_more_features(&self.search, self.sampled_feature_count, feature_count):
                    return False
                start = self.sampled_feature_count
                self.sampled_feature_count = extend_feature_sample(
                    &self.search, <int32_t*>self.search.sampled_features, start, feature_count
                )
            self.search_sampled_features(start)
        return True

    cdef int search_sampled_features(self, int32_t start) except -1:
        """Search the sampled features from candidate index `start` onward.

        Category subsets are searched first, because they raise min_candidate_gain without a
        request.
        """
        cdef SplitSearch* search = &self.search
        cdef int32_t candidate_index
        for candidate_index in range(start, self.sampled_feature_count):
            if (
                self.needs_category_subsets(candidate_index)
                and can_improve_best_split(search, candidate_index, 1)
            ):
                self.load_feature_categories(search.sampled_features[candidate_index])
                search_category_subsets(
                    &self.coordinator.categorical_splitter, search, candidate_index
                )
        search_binned_features(
            &self.coordinator.histogram_splitter, search, search.sampled_features, start,
            self.sampled_feature_count,
        )
        if search.best_split.gain >= 0 and self.is_split_at_bin_edge():
            self.request_neighbor_keys()
        return 0

    cdef bint needs_category_subsets(self, int32_t candidate_index) noexcept:
        return needs_subset_search(
            self.coordinator.data.columns + self.search.sampled_features[candidate_index]
        )

    cdef bint is_split_at_bin_edge(self) noexcept:
        cdef const Split* split = &self.search.best_split
        return (
            split.is_at_bin_edge
            and not self.needs_category_subsets(split.scan_order.candidate_index)
        )

    cdef int load_feature_categories(self, int32_t feature) except -1:
        return load_node_categories(
            &self.coordinator.categorical_splitter.histogram, &self.coordinator.histogram_splitter,
            &self.coordinator.data, &self.search, feature,
        )

    cdef int request_neighbor_keys(self) except -1:
        """Request the sort keys on both sides of the best split, which is at a bin edge.

        Those two bins almost always have a pending refinement, so requesting them before the split
        is final saves a round at no extra transfer cost.
        """
        cdef SplitSearch* search = &self.search
        cdef int32_t feature = search.sampled_features[search.best_split.scan_order.candidate_index]
        cdef const int64_t* bin_edges = self.coordinator.deferred_refinements.bin_edges
        cdef Py_ssize_t bin_index
        cdef FeatureHistogram bins
        cdef DeferredRefinement* refinement
        cdef int is_upper
        search.scan_order = search.best_split.scan_order
        get_feature_histogram(&self.coordinator.histogram_splitter, search, &feature, 1, &bins)
        for is_upper in range(2):
            bin_index = (
                search.best_split.upper_neighbor if is_upper else search.best_split.lower_neighbor
            )
            self.neighbor_keys[is_upper] = bin_edges[feature * MAX_BIN_COUNT + bin_index]
            if bins.is_multivalued[bin_index]:
                refinement = append_deferred_refinement(
                    &self.coordinator.deferred_refinements, search, &bins, bin_index, INFINITY
                )
                refinement.scan_order = ScanOrder(NEIGHBOR_REQUEST, 0, is_upper)
        return 0

    cdef void refine_from_rows(
        self, const DeferredRefinement* refinement, BinEntry* entries, Py_ssize_t entry_count
    ) noexcept:
        cdef int64_t min_key = INT64_MAX, max_key = INT64_MIN
        cdef ChildStatistics initial_left = get_initial_left(refinement)
        cdef Py_ssize_t i
        if refinement.scan_order.candidate_index == NEIGHBOR_REQUEST:
            for i in range(entry_count):
                min_key = min(min_key, entries[i].sort_key)
                max_key = max(max_key, entries[i].sort_key)
            self.set_neighbor_key(refinement, min_key, max_key)
        elif refinement.request.upper_bound >= self.search.min_candidate_gain:
            refine_bin(
                &self.coordinator.histogram_splitter.refiner, &self.search, &initial_left, entries,
                entry_count, 0,
            )

    cdef int refine_from_histogram(
        self, const DeferredRefinement* refinement, FeatureHistogram sub_bins, Py_ssize_t start,
        Py_ssize_t sub_bin_count,
    ) except -1:
        """Continue `refinement` from its `sub_bin_count` sub-bins at `start` in `sub_bins`."""
        cdef int32_t is_multivalued[PADDED_BIN_COUNT]
        cdef int64_t min_key = INT64_MAX
        cdef ChildStatistics initial_left = get_initial_left(refinement)
        cdef BinUpperBounds upper_bounds
        cdef Py_ssize_t i
        sub_bins.bins += start * get_bin_bytes(self.search.targets)
        sub_bins.min_keys, sub_bins.max_keys = sub_bins.min_keys + start, sub_bins.max_keys + start
        sub_bins.is_multivalued = &is_multivalued[0]
        for i in range(sub_bin_count):
            is_multivalued[i] = -(sub_bins.min_keys[i] < sub_bins.max_keys[i])
            min_key = min(min_key, sub_bins.min_keys[i])
            if sub_bins.min_keys[i] <= sub_bins.max_keys[i]:
                sub_bins.bin_count = i + 1
        if refinement.scan_order.candidate_index == NEIGHBOR_REQUEST:
            self.set_neighbor_key(refinement, min_key, sub_bins.max_keys[sub_bins.bin_count - 1])
        elif refinement.request.upper_bound >= self.search.min_candidate_gain:
            scan_sub_bins(
                &self.coordinator.histogram_splitter.refiner, &self.search, &sub_bins,
                &initial_left, &upper_bounds,
            )
            defer_candidate_bins(
                &self.coordinator.deferred_refinements, &self.search, &sub_bins, &initial_left,
                &upper_bounds, refinement.request.bin_index,
            )
        return 0

    cdef void set_neighbor_key(
        self, const DeferredRefinement* refinement, int64_t min_key, int64_t max_key
    ) noexcept:
        cdef bint is_upper = refinement.scan_order.missing_go_to_left
        self.neighbor_keys[is_upper] = min_key if is_upper else max_key

    def finalize_node(self):
        """Return the node's SubtreeBuffer, with a NodeSearchState for each pending child.

        A node that was not searched becomes a leaf.
        """
        cdef const TrainingDataView* data = &self.coordinator.data
        cdef const TrainingNode* node = &self.state.node
        cdef SubtreeBuffer subtree = SubtreeBuffer()
        cdef const SplitterParameters* parameters = &self.coordinator.parameters
        cdef double gain = compute_reported_gain(
            &self.search, &data.targets, node, self.search.best_split.gain
        )
        subtree.pending_children = ()
        subtree.records.value_count = count_node_values(&data.targets)
        cdef double* values = append_node_record(
            &subtree.records, node, &data.targets, &self.search.traits
        )
        estimate_node_values(
            values, node, &data.targets, NULL, self.search.monotonic_constraints != NULL
        )
        if self.search.best_split.gain >= 0 and not is_gain_too_small(parameters, gain):
            self.apply_best_split(subtree, gain)
        self.histogram, self.state.node.histogram = None, NULL
        return subtree

    cdef int apply_best_split(self, SubtreeBuffer subtree, double gain) except -1:
        cdef SplitSearch* search = &self.search
        cdef Split* split = &search.best_split
        cdef CategoricalSplitter* categorical_splitter = &self.coordinator.categorical_splitter
        cdef const ColumnView* columns = self.coordinator.data.columns
        cdef int32_t feature = search.sampled_features[split.scan_order.candidate_index]
        cdef NodeSearchState left = NodeSearchState(self.coordinator)
        cdef NodeSearchState right = NodeSearchState(self.coordinator)
        cdef TrainingNode children[2]
        category_goes_left = None
        if self.needs_category_subsets(split.scan_order.candidate_index):
            self.load_feature_categories(feature)
            mark_best_subset(categorical_splitter, search, split)
            category_goes_left = np.frombuffer(
                categorical_splitter.goes_left[:columns[feature].category_count + 1], np.uint8
            )
        elif split.is_at_bin_edge:
            split.lower_neighbor = self.neighbor_keys[0]
            split.upper_neighbor = self.neighbor_keys[1]
        children[0], children[1] = left.state.node, right.state.node
        if init_children(search, children, feature):
            self.partition_arguments = {
                "feature": feature,
                "lower_neighbor": split.lower_neighbor,
                "missing_go_to_left": split.scan_order.missing_go_to_left,
                "is_at_bin_edge": split.is_at_bin_edge,
                "category_goes_left": category_goes_left,
            }
        left.state.node, right.state.node = children[0], children[1]
        subtree.pending_children = left, right
        record_best_split(
            &subtree.records, columns, feature, split, categorical_splitter, gain,
            is_left_child_heavier(search),
        )
        return 0
