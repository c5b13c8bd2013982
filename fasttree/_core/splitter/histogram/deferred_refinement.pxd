"""Records of the bins to refine in distributed training, where the rows are on other machines.

Where the histogram splitter would fetch the rows of a bin, it appends a DeferredRefinement. The
coordinator sends the requests to the workers, and resumes each search from the response.
"""

from libc.stdint cimport INT64_MIN, int32_t, int64_t
from libc.string cimport memcpy

from fasttree._core.common.arena cimport GrowableBuffer, reserve_buffer
from fasttree._core.common.enums cimport MAX_BIN_COUNT
from fasttree._core.splitter.histogram.histogram_bounds cimport BinUpperBounds
from fasttree._core.splitter.split_search cimport (
    ChildStatistics,
    ScanOrder,
    SplitSearch,
    add_range_to_child,
    copy_child_statistics,
)
from fasttree._core.statistics.histogram cimport FeatureHistogram, add_bin_to_sums


# A request for those rows of a node whose sort keys of one feature lie in [min_key, max_key].
cdef struct RefinementRequest:
    int64_t min_key
    int64_t max_key
    int32_t node_index
    int32_t feature
    int32_t bin_index  # the feature's bin that contains the key range
    int32_t row_count
    float upper_bound
    # The number of sub-bins to accumulate the rows into, or 0 to request the rows themselves.
    int32_t sub_bin_count

# A request, and the state from which the search resumes. In memory, the struct is followed by the
# sums of the rows left of the key range.
cdef struct DeferredRefinement:
    RefinementRequest request
    ScanOrder scan_order
    int32_t left_row_count

cdef struct DeferredRefinementList:
    GrowableBuffer buffer
    Py_ssize_t item_count
    Py_ssize_t item_bytes
    const int64_t* bin_edges  # [feature][bin]
    int32_t node_index  # of the node being searched


cdef inline ChildStatistics get_initial_left(const DeferredRefinement* refinement) noexcept nogil:
    return ChildStatistics(refinement.left_row_count, <int64_t*>(refinement + 1))


cdef inline DeferredRefinement* append_deferred_refinement(
    DeferredRefinementList* refinements, const SplitSearch* search,
    const FeatureHistogram* histogram, Py_ssize_t bin_index, float upper_bound,
) except NULL nogil:
    """Append a request for the rows of a bin or sub-bin of `histogram`, and return it.

    For a sub-bin, the caller must set `request.bin_index` to the enclosing bin.
    """
    cdef int32_t feature = search.sampled_features[search.scan_order.candidate_index]
    cdef const int64_t* edges = refinements.bin_edges + feature * MAX_BIN_COUNT
    cdef char* memory = <char*>reserve_buffer(
        &refinements.buffer, (refinements.item_count + 1) * refinements.item_bytes
    )
    cdef DeferredRefinement* refinement = <DeferredRefinement*>(
        memory + refinements.item_count * refinements.item_bytes
    )
    cdef int32_t row_count = add_bin_to_sums(
        NULL, search.targets, histogram, bin_index, search.present_sum_indices,
        search.present_sum_count,
    )
    cdef int64_t min_key, max_key
    if histogram.min_keys == NULL:
        min_key, max_key = edges[bin_index - 1] + 1 if bin_index else INT64_MIN, edges[bin_index]
    else:
        min_key, max_key = histogram.min_keys[bin_index], histogram.max_keys[bin_index]
    refinement.request = RefinementRequest(
        min_key, max_key, refinements.node_index, feature, bin_index, row_count, upper_bound, 0
    )
    refinement.scan_order = search.scan_order
    refinements.item_count += 1
    return refinement


cdef inline int defer_candidate_bins(
    DeferredRefinementList* refinements, SplitSearch* search, const FeatureHistogram* histogram,
    const ChildStatistics* initial_left, const BinUpperBounds* bounds, int32_t enclosing_bin,
) except -1 nogil:
    """Append a request for each bin that `refine_candidate_bins` would refine.

    `enclosing_bin` is the bin that the sub-bins of `histogram` divide, or -1 if `histogram` has the
    feature's own bins.
    """
    cdef Py_ssize_t bin_index, added_bin_count = 0
    cdef DeferredRefinement* refinement
    copy_child_statistics(search, &search.left, initial_left)
    for bin_index in range(histogram.bin_count):
        if bounds.interior[bin_index] >= search.min_candidate_gain:
            add_range_to_child(search, &search.left, histogram, added_bin_count, bin_index)
            added_bin_count = bin_index
            refinement = append_deferred_refinement(
                refinements, search, histogram, bin_index, bounds.interior[bin_index]
            )
            refinement.request.bin_index = bin_index if enclosing_bin < 0 else enclosing_bin
            refinement.left_row_count = search.left.row_count
            memcpy(refinement + 1, search.left.sums, search.targets.sum_count * sizeof(int64_t))
    return 0
