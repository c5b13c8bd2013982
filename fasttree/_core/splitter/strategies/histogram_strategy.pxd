"""HISTOGRAM_STRATEGY, and the pool of the full histograms that its nodes own."""

from libc.stdint cimport int32_t
from libc.string cimport memset

from fasttree._core.common.arena cimport Arena, acquire_chunk, free_arena, push_chunk
from fasttree._core.splitter.histogram.histogram_splitter cimport (
    free_histogram_splitter,
    init_histogram_splitter,
    reset_histogram_splitter,
    search_binned_features,
)
from fasttree._core.splitter.splitter_state cimport Splitter, should_presort
from fasttree._core.splitter.training_data cimport TrainingDataView, get_node_histogram_bytes
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.histogram cimport build_histogram


cdef inline int init_histogram_strategy(Splitter* splitter, Arena* arena) except -1 nogil:
    return init_histogram_splitter(
        &splitter.histogram_splitter, arena, splitter.data, &splitter.cancellation_token
    )


cdef inline void free_histogram_strategy(Splitter* splitter) noexcept nogil:
    free_histogram_splitter(&splitter.histogram_splitter)
    free_arena(&splitter.histogram_pool)


cdef inline int begin_histogram_search(Splitter* splitter, TrainingNode* node) except -1 nogil:
    reset_histogram_splitter(&splitter.histogram_splitter)
    if node.histogram == NULL and needs_full_histogram(splitter, node):
        build_node_histogram(splitter, node, node.start, node.row_count, &node.histogram)
    return 0


cdef inline int search_histogram_features(
    Splitter* splitter, int32_t start, int32_t end
) except -1 nogil:
    return search_binned_features(
        &splitter.histogram_splitter, &splitter.search, splitter.sampled_features, start, end
    )


cdef inline bint needs_full_histogram(
    const Splitter* splitter, const TrainingNode* node
) noexcept nogil:
    """Return whether `node` is searched with a histogram of all features."""
    return (
        node.row_count >= splitter.min_full_histogram_rows
        and not (node.is_leaf or should_presort(splitter, node))
    )


cdef inline int build_node_histogram(
    Splitter* splitter, const TrainingNode* scale_node, Py_ssize_t start, Py_ssize_t row_count,
    void** histogram,
) except -1 nogil:
    """Store a new histogram of `rows[start:start + row_count]` in `histogram[0]`.

    The sums are in the fixed-point scale of `scale_node`. The caller owns the histogram, even if
    this function raises an exception.
    """
    cdef const TrainingDataView* data = splitter.data
    cdef size_t byte_count = get_node_histogram_bytes(data)
    histogram[0] = acquire_chunk(&splitter.histogram_pool, byte_count)
    memset(histogram[0], 0, byte_count)
    return build_histogram(
        histogram[0], &data.histogram_layout, &data.targets, &scale_node.scale, data.rows + start,
        row_count, &splitter.cancellation_token,
    )


cdef inline void release_histogram(Splitter* splitter, void** histogram) noexcept nogil:
    """Return `histogram[0]` to the pool, unless it is NULL."""
    if histogram[0] != NULL:
        push_chunk(&splitter.histogram_pool, histogram[0])
        histogram[0] = NULL
