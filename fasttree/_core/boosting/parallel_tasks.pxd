"""The tasks that the tree grower runs on its spin pool.

Each function is called once per thread. A row task processes the shard with the task's index, if
there is one. A feature task processes a contiguous range of the feature groups.
"""

from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy, memset

from fasttree._core.boosting.boosting_node cimport BoostingNode, ShardRows, needs_split_search
from fasttree._core.boosting.gradient_state cimport (
    GradientState,
    add_to_raw_predictions,
    compute_shard_gradients,
    compute_shard_losses,
)
from fasttree._core.boosting.group_histogram cimport FeatureGroupsView
from fasttree._core.boosting.newton_splitter cimport (
    NewtonSplitContext,
    NewtonSplitter,
    begin_newton_search,
    search_newton_feature,
)
from fasttree._core.boosting.row_shards cimport (
    RowShard,
    build_root_histogram,
    build_span_histogram,
    clear_shard_histogram,
)
from fasttree._core.common.cancellation cimport CancellationToken, poll_cancellation
from fasttree._core.splitter.partitioner cimport PartitionCondition, partition_row_range
from fasttree._core.splitter.training_node cimport RowSpan
from fasttree._core.statistics.histogram cimport HistogramLayout, add_histogram, subtract_histogram
from fasttree._core.statistics.target_sums cimport GradientPair


cdef enum:
    UPDATE_BATCH_ROWS_PER_NODE = 256
    WORK_PER_GROUP_SEARCH = 1024  # in the units of poll_cancellation

# How a feature task obtains the histogram of histogram_nodes[0].
cdef enum HistogramSource:
    FROM_SHARDS  # it sums the histograms that the shards have built
    FROM_ROWS  # it builds its groups from all rows, which for a small node is faster than summing
    ALREADY_BUILT  # the histogram is complete, because the reducer has summed it

cdef struct GrowerContext:
    NewtonSplitContext split_context
    GradientState gradient_state
    RowShard* shards
    NewtonSplitter* splitters  # [thread]
    const Py_ssize_t* thread_group_offsets  # [thread + 1]: the first group of each feature task
    BoostingNode* nodes  # in order of creation, so the root is first
    Py_ssize_t node_count
    # The main thread sets the remaining fields before it dispatches a task.
    BoostingNode* node_to_partition  # the parent of the last two nodes, or NULL
    PartitionCondition split_condition
    # The node whose histogram is built, and its sibling, which holds the histogram of their parent
    # until the first is subtracted from it. Either may be NULL.
    BoostingNode* histogram_nodes[2]
    HistogramSource histogram_source
    int32_t* candidate_indices[2]  # for each of histogram_nodes, from sample_allowed_features
    double* leaf_values  # [node]


cdef inline int run_gradient_task(
    void* data, Py_ssize_t shard_index, CancellationToken* cancellation_token
) except -1 nogil:
    cdef GrowerContext* context = <GrowerContext*>data
    if shard_index < context.split_context.shard_count:
        compute_shard_gradients(&context.gradient_state, shard_index, cancellation_token)
    return 0


cdef inline int run_loss_task(
    void* data, Py_ssize_t shard_index, CancellationToken* cancellation_token
) except -1 nogil:
    cdef GrowerContext* context = <GrowerContext*>data
    if shard_index < context.split_context.shard_count:
        compute_shard_losses(&context.gradient_state, shard_index, cancellation_token)
    return 0


cdef inline int run_root_histogram_task(
    void* data, Py_ssize_t shard_index, CancellationToken* cancellation_token
) except -1 nogil:
    cdef GrowerContext* context = <GrowerContext*>data
    if shard_index < context.split_context.shard_count:
        build_root_histogram(
            context.shards + shard_index, shard_index, &context.gradient_state,
            &context.split_context.feature_groups.layout, &context.split_context.targets,
            context.nodes[0].shard_rows + shard_index, cancellation_token,
        )
    return 0


cdef inline int partition_span(
    const PartitionCondition* condition, RowSpan span, RowSpan* left, RowSpan* right,
    uint32_t* scratch_rows, CancellationToken* cancellation_token,
) except -1 nogil:
    cdef Py_ssize_t left_count = partition_row_range(
        condition, span.rows, span.row_count, scratch_rows
    )
    left[0] = RowSpan(span.rows, left_count)
    right[0] = RowSpan(span.rows + left_count, span.row_count - left_count)
    return poll_cancellation(cancellation_token, span.row_count)


cdef inline int run_partition_histogram_task(
    void* data, Py_ssize_t shard_index, CancellationToken* cancellation_token
) except -1 nogil:
    """Partition node_to_partition, and build the shard's histogram of histogram_nodes[0]."""
    cdef GrowerContext* context = <GrowerContext*>data
    cdef RowShard* shard = context.shards + shard_index
    cdef const HistogramLayout* layout = &context.split_context.feature_groups.layout
    cdef ShardRows* parent
    cdef ShardRows* left
    cdef ShardRows* right
    if shard_index >= context.split_context.shard_count:
        return 0
    if context.node_to_partition != NULL:
        parent = context.node_to_partition.shard_rows + shard_index
        left = context.nodes[context.node_count - 2].shard_rows + shard_index
        right = context.nodes[context.node_count - 1].shard_rows + shard_index
        partition_span(
            &context.split_condition, parent.in_bag, &left.in_bag, &right.in_bag,
            shard.scratch_rows, cancellation_token,
        )
        partition_span(
            &context.split_condition, parent.unsampled, &left.unsampled, &right.unsampled,
            shard.scratch_rows, cancellation_token,
        )
    if context.histogram_nodes[0] != NULL and context.histogram_source == FROM_SHARDS:
        clear_shard_histogram(shard, layout)
        build_span_histogram(
            shard.histogram, context.histogram_nodes[0].shard_rows[shard_index].in_bag, layout,
            &context.split_context.targets, cancellation_token,
        )
    return 0


cdef inline int build_group_range_histogram(
    const GrowerContext* context, Py_ssize_t start, Py_ssize_t end,
    CancellationToken* cancellation_token,
) except -1 nogil:
    """Build groups start:end of the histogram of histogram_nodes[0], from all shards' rows."""
    cdef const BoostingNode* node = context.histogram_nodes[0]
    cdef GradientPair* bins = <GradientPair*>node.base.histogram
    cdef HistogramLayout layout = context.split_context.feature_groups.layout
    cdef const Py_ssize_t* offsets = layout.bin_offsets
    cdef Py_ssize_t i
    if start == end:
        return 0
    memset(bins + offsets[start], 0, (offsets[end] - offsets[start]) * sizeof(GradientPair))
    layout.bin_indices += start
    layout.bin_offsets, layout.feature_count = offsets + start, end - start
    for i in range(context.split_context.shard_count):
        build_span_histogram(
            bins, node.shard_rows[i].in_bag, &layout, &context.split_context.targets,
            cancellation_token,
        )
    return 0


cdef inline void sum_shard_histograms(
    const GrowerContext* context, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    """Write groups start:end of the histogram of histogram_nodes[0], as the sum over the shards."""
    cdef const Py_ssize_t* offsets = context.split_context.feature_groups.layout.bin_offsets
    cdef Py_ssize_t offset = offsets[start], i
    cdef size_t byte_count = (offsets[end] - offset) * sizeof(GradientPair)
    cdef GradientPair* bins = <GradientPair*>context.histogram_nodes[0].base.histogram + offset
    memcpy(bins, context.shards[0].histogram + offset, byte_count)
    for i in range(1, context.split_context.shard_count):
        add_histogram(bins, context.shards[i].histogram + offset, byte_count)


cdef inline void subtract_from_sibling(
    const GrowerContext* context, Py_ssize_t group
) noexcept nogil:
    """Subtract the bins of `group` in histogram_nodes[0] from those in histogram_nodes[1]."""
    cdef const Py_ssize_t* offsets = context.split_context.feature_groups.layout.bin_offsets + group
    subtract_histogram(
        <GradientPair*>context.histogram_nodes[1].base.histogram + offsets[0],
        <GradientPair*>context.histogram_nodes[0].base.histogram + offsets[0],
        (offsets[1] - offsets[0]) * sizeof(GradientPair),
    )


cdef inline int run_node_histogram_task(
    void* data, Py_ssize_t thread_index, CancellationToken* cancellation_token
) except -1 nogil:
    """Build the histogram of histogram_nodes[0] without searching it, for the reducer."""
    cdef const GrowerContext* context = <GrowerContext*>data
    cdef const Py_ssize_t* groups = context.thread_group_offsets + thread_index
    if context.histogram_source == FROM_ROWS:
        build_group_range_histogram(context, groups[0], groups[1], cancellation_token)
    else:
        sum_shard_histograms(context, groups[0], groups[1])
    return 0


cdef inline int run_split_search_task(
    void* data, Py_ssize_t thread_index, CancellationToken* cancellation_token
) except -1 nogil:
    """Complete the histograms of histogram_nodes, and search each group while it is in cache."""
    cdef const GrowerContext* context = <GrowerContext*>data
    cdef const NewtonSplitContext* split_context = &context.split_context
    cdef const FeatureGroupsView* groups = &split_context.feature_groups
    cdef NewtonSplitter* splitter = context.splitters + thread_index
    cdef Py_ssize_t start = context.thread_group_offsets[thread_index]
    cdef Py_ssize_t end = context.thread_group_offsets[thread_index + 1], group, member
    cdef const BoostingNode* node
    cdef int32_t feature, candidate_index
    cdef int i
    for i in range(2):
        if needs_split_search(context.histogram_nodes[i]):
            begin_newton_search(&splitter.searches[i], split_context, context.histogram_nodes[i])
    if context.histogram_source == FROM_ROWS:
        build_group_range_histogram(context, start, end, cancellation_token)
    for group in range(start, end):
        if context.histogram_source == FROM_SHARDS:
            sum_shard_histograms(context, group, group + 1)
        if context.histogram_nodes[1] != NULL:
            subtract_from_sibling(context, group)
        for member in range(groups.member_offsets[group], groups.member_offsets[group + 1]):
            feature = groups.member_features[member]
            for i in range(2):
                node = context.histogram_nodes[i]
                candidate_index = context.candidate_indices[i][feature]
                if needs_split_search(node) and candidate_index >= 0:
                    search_newton_feature(
                        splitter, split_context, i, node, feature, candidate_index
                    )
        poll_cancellation(cancellation_token, WORK_PER_GROUP_SEARCH)
    return 0


cdef inline int64_t update_span_batch(
    const GradientState* state, RowSpan span, Py_ssize_t batch, Py_ssize_t batch_count, double value
) noexcept nogil:
    """Add `value` to the raw predictions of one batch of `span`, and return the batch's weight."""
    cdef Py_ssize_t start = span.row_count * batch // batch_count
    cdef Py_ssize_t end = span.row_count * (batch + 1) // batch_count
    return add_to_raw_predictions(state, span.rows + start, end - start, value)


cdef inline int run_prediction_update_task(
    void* data, Py_ssize_t shard_index, CancellationToken* cancellation_token
) except -1 nogil:
    """Add leaf_values to the raw predictions of the shard's rows, and sum each leaf's weight."""
    cdef const GrowerContext* context = <GrowerContext*>data
    cdef const GradientState* state = &context.gradient_state
    cdef Py_ssize_t batch_count, batch, i
    cdef int64_t* leaf_weights
    cdef const ShardRows* rows
    cdef double value
    if shard_index >= context.split_context.shard_count:
        return 0
    leaf_weights = context.shards[shard_index].leaf_weights
    memset(leaf_weights, 0, context.node_count * sizeof(int64_t))
    # The rows of each leaf are in order, so the same batch of every leaf covers about the same
    # range of rows, whose raw predictions and weights then stay in the cache.
    batch_count = 1 + context.nodes[0].shard_rows[shard_index].in_bag.row_count // (
        UPDATE_BATCH_ROWS_PER_NODE * context.node_count
    )
    for batch in range(batch_count):
        for i in range(context.node_count):
            if context.nodes[i].split_feature >= 0:
                continue
            rows, value = context.nodes[i].shard_rows + shard_index, context.leaf_values[i]
            leaf_weights[i] += update_span_batch(state, rows.in_bag, batch, batch_count, value)
            leaf_weights[i] += update_span_batch(state, rows.unsampled, batch, batch_count, value)
    return 0
