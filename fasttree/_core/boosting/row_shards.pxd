"""The row indices and the histogram of one shard.

The pass that builds the root histogram assigns rows to shards, as row_chunks.pxd describes. A shard
keeps those rows for the rest of the tree: it partitions them, builds their histograms and updates
their raw predictions.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memcpy, memset

from fasttree._core.boosting.boosting_node cimport ShardRows
from fasttree._core.boosting.gradient_state cimport GradientState, quantize_gradients
from fasttree._core.boosting.loss_kernels cimport ROWS_PER_CHUNK
from fasttree._core.boosting.row_chunks cimport (
    ChunkIterator,
    ChunkSchedule,
    advance_to_next_chunk,
    get_max_shard_rows,
    is_at_stripe_end,
    make_chunk_iterator,
)
from fasttree._core.boosting.row_roles cimport IN_BAG_ROW, OUT_OF_BAG_ROW, VALIDATION_ROW
from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.cancellation cimport CancellationToken
from fasttree._core.splitter.training_node cimport RowSpan
from fasttree._core.statistics.histogram cimport HistogramLayout, build_histogram
from fasttree._core.statistics.target_sums cimport FixedPointScale, GradientPair, TargetView


cdef enum:
    ROOT_BATCH_ROWS = 16 * ROWS_PER_CHUNK  # few enough that their gradients are still in the cache

cdef struct RowShard:
    uint32_t* rows  # the in-bag rows, followed by the unsampled rows
    uint32_t* scratch_rows
    GradientPair* histogram
    int64_t* leaf_weights  # [node]: the fixed-point sample weight of the leaf's rows in this shard


cdef inline size_t get_gradient_histogram_bytes(const HistogramLayout* layout) noexcept nogil:
    return layout.bin_offsets[layout.feature_count] * sizeof(GradientPair)


cdef inline int init_row_shard(
    RowShard* shard, Arena* arena, const ChunkSchedule* schedule, const HistogramLayout* layout,
    Py_ssize_t max_nodes,
) except -1 nogil:
    # select_rows_by_role can write one element past the rows that it selects.
    cdef Py_ssize_t capacity = get_max_shard_rows(schedule) + 1
    shard.rows = <uint32_t*>allocate_zeroed(arena, capacity * sizeof(uint32_t))
    shard.scratch_rows = <uint32_t*>allocate_zeroed(arena, capacity * sizeof(uint32_t))
    shard.histogram = <GradientPair*>allocate_zeroed(arena, get_gradient_histogram_bytes(layout))
    shard.leaf_weights = <int64_t*>allocate_zeroed(arena, max_nodes * sizeof(int64_t))
    return 0


cdef inline Py_ssize_t select_rows_by_role(
    const uint8_t* roles, uint32_t start, uint32_t row_count, uint8_t first_role, uint8_t last_role,
    uint32_t* selected_rows,
) noexcept nogil:
    """Write the rows whose role is in [first_role, last_role], and return their count."""
    cdef uint32_t selected_count = 0, row
    for row in range(start, start + row_count):
        selected_count += (first_role <= roles[row]) & (roles[row] <= last_role)
    if selected_count == row_count:
        for row in range(row_count):
            selected_rows[row] = start + row
    elif selected_count:
        selected_count = 0
        for row in range(start, start + row_count):
            selected_rows[selected_count] = row
            selected_count += (first_role <= roles[row]) & (roles[row] <= last_role)
    return selected_count


cdef inline void clear_shard_histogram(
    RowShard* shard, const HistogramLayout* layout
) noexcept nogil:
    memset(shard.histogram, 0, get_gradient_histogram_bytes(layout))


cdef inline int build_span_histogram(
    GradientPair* histogram, RowSpan span, const HistogramLayout* layout, const TargetView* targets,
    CancellationToken* cancellation_token,
) except -1 nogil:
    """Add the gradients of the rows in `span` to `histogram`."""
    cdef FixedPointScale unused_scale
    memset(&unused_scale, 0, sizeof(unused_scale))
    return build_histogram(
        histogram, layout, targets, &unused_scale, span.rows, span.row_count, cancellation_token
    )


cdef inline int build_root_histogram(
    RowShard* shard, Py_ssize_t shard_index, const GradientState* state,
    const HistogramLayout* layout, const TargetView* targets, ShardRows* root_rows,
    CancellationToken* cancellation_token,
) except -1 nogil:
    """Quantize the shard's gradients, list its rows in `root_rows`, and build its histogram."""
    cdef Py_ssize_t in_bag_count = 0, unsampled_count = 0, accumulated_count = 0
    cdef ChunkIterator iterator = make_chunk_iterator(shard_index)
    cdef RowSpan batch
    clear_shard_histogram(shard, layout)
    while advance_to_next_chunk(&iterator, &state.schedule):
        quantize_gradients(state, iterator.start, iterator.row_count, targets.row_count_bits)
        in_bag_count += select_rows_by_role(
            state.row_roles, iterator.start, iterator.row_count, IN_BAG_ROW, IN_BAG_ROW,
            shard.rows + in_bag_count,
        )
        unsampled_count += select_rows_by_role(
            state.row_roles, iterator.start, iterator.row_count, OUT_OF_BAG_ROW, VALIDATION_ROW,
            shard.scratch_rows + unsampled_count,
        )
        # A stripe is finished before the next one is claimed, so that idle threads can steal work.
        batch = RowSpan(shard.rows + accumulated_count, in_bag_count - accumulated_count)
        if batch.row_count >= ROOT_BATCH_ROWS or is_at_stripe_end(&iterator, &state.schedule):
            build_span_histogram(shard.histogram, batch, layout, targets, cancellation_token)
            accumulated_count = in_bag_count
    memcpy(shard.rows + in_bag_count, shard.scratch_rows, unsampled_count * sizeof(uint32_t))
    root_rows.in_bag = RowSpan(shard.rows, in_bag_count)
    root_rows.unsampled = RowSpan(shard.rows + in_bag_count, unsampled_count)
    return 0
