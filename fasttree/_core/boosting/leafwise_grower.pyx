"""Best-first growth of one boosted tree at a time. trainer.py runs the iterations.

For each tree, the grower computes the gradients and the root histogram, and then repeatedly splits
the queued leaf with the highest gain. A node's rows are partitioned only when it is split. The
histogram of its smaller child is built from those rows, and that of the larger child is computed by
subtraction. The steps take microseconds, so they run on a spin pool.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fasttree._core.binning.binned_matrix cimport has_bin_per_category, make_binned_matrix_view
from fasttree._core.boosting.boosting_node cimport BoostingNode, ShardRows, needs_split_search
from fasttree._core.boosting.feature_sampler cimport (
    FeatureSampler,
    init_feature_sampler,
    sample_allowed_features,
)
from fasttree._core.boosting.gradient_state cimport (
    GRADIENT_SUM_BITS,
    GradientState,
    compute_shard_losses,
    fixed_to_gain,
    init_gradient_state,
    set_fixed_point_scales,
    step_to_fixed,
    sum_over_chunks,
)
from fasttree._core.boosting.group_histogram cimport make_feature_groups_view
from fasttree._core.boosting.histogram_pool cimport (
    HistogramPool,
    acquire_node_histogram,
    free_histogram_pool,
    make_histogram_pool,
    release_node_histogram,
    should_cache_histogram,
)
from fasttree._core.boosting.leaf_values cimport LeafUpdate, compute_leaf_value, compute_newton_step
from fasttree._core.boosting.newton_splitter cimport (
    NewtonSplitContext,
    NewtonSplitter,
    begin_newton_search,
    build_node_category_histogram,
    init_newton_splitter,
    select_best_thread_split,
)
from fasttree._core.boosting.parallel_tasks cimport (
    ALREADY_BUILT,
    FROM_ROWS,
    FROM_SHARDS,
    GrowerContext,
    run_gradient_task,
    run_loss_task,
    run_node_histogram_task,
    run_partition_histogram_task,
    run_prediction_update_task,
    run_root_histogram_task,
    run_split_search_task,
)
from fasttree._core.boosting.row_chunks cimport reset_stripe_claims
from fasttree._core.boosting.row_roles cimport IN_BAG_ROW
from fasttree._core.boosting.row_shards cimport (
    RowShard,
    get_gradient_histogram_bytes,
    init_row_shard,
)
from fasttree._core.boosting.split_queue cimport (
    SplitQueue,
    pop_queued_node,
    push_queued_node,
    trim_split_queue,
)
from fasttree._core.builder.node_records cimport (
    NodeRecord,
    NodeRecordList,
    append_leaf_record,
    assign_preorder_indices,
)
from fasttree._core.builder.split_recording cimport record_best_split
from fasttree._core.builder.stopping_rules cimport is_gain_too_small, reaches_size_limit
from fasttree._core.builder.subtree_buffer cimport SubtreeBuffer
from fasttree._core.common.arena cimport Arena, allocate_zeroed, free_arena
from fasttree._core.common.array_pointers cimport (
    get_float64_data,
    get_int64_data,
    get_int8_data,
    get_intp_data,
    get_struct_data,
    get_writable_float64_data,
    get_writable_int64_data,
    get_writable_uint32_data,
)
from fasttree._core.common.cancellation cimport CancellationToken, make_cancellation_token
from fasttree._core.common.enums cimport MAX_BIN_COUNT
from fasttree._core.common.spin_pool cimport (
    SpinPool,
    SpinTaskFunction,
    init_spin_pool,
    run_spin_tasks,
    run_spin_worker_loop,
    shut_down_spin_pool,
)
from fasttree._core.criteria.criterion cimport NEWTON
from fasttree._core.criteria.newton_gain cimport NewtonGainState, has_min_hessian
from fasttree._core.data.column cimport ColumnView, needs_subset_search
from fasttree._core.splitter.categorical_splitter cimport (
    CategoricalSplitter,
    assign_absent_categories,
    mark_best_subset,
)
from fasttree._core.splitter.partitioner cimport init_partition_condition
from fasttree._core.splitter.split_search cimport Split
from fasttree._core.splitter.training_node cimport (
    RowSpan,
    SplitterParameters,
    TrainingNode,
    init_child_node,
    init_root_node,
    propagate_value_limits,
)
from fasttree._core.statistics.category_histogram cimport CategoryHistogram, list_present_categories
from fasttree._core.statistics.target_sums cimport (
    GRADIENT_TARGETS,
    TARGET_SUM,
    WEIGHT_SUM,
    GradientPair,
    add_gradient_pair,
    compute_scale_factor,
)

import numpy as np

cnp.import_array()

cdef extern from *:
    # The hessian scale covers at least this multiple of l2_regularization, so that products of the
    # scaled penalty in the gain cannot overflow.
    const double MIN_HESSIAN_TO_L2_RATIO "0x1p-200"


def compute_total_loss(loss_state, is_canceled):
    """Return the weighted sum of the losses of the selected rows of `loss_state.targets`."""
    cdef CancellationToken cancellation_token = make_cancellation_token(is_canceled)
    cdef Arena arena = Arena(NULL)
    cdef GradientState state
    cdef double totals[2]
    row_roles = np.zeros(loss_state.raw_predictions.shape[1], np.uint8)
    row_roles[loss_state.targets.row_indices] = IN_BAG_ROW
    try:
        init_gradient_state(&state, &arena, loss_state, row_roles, 1)
        reset_stripe_claims(&state.schedule)
        compute_shard_losses(&state, 0, &cancellation_token)
        sum_over_chunks(&state, totals)
        return totals[0]
    finally:
        free_arena(&arena)


@cython.final
cdef class LeafwiseGrower:
    """Grows trees on the rows of a GrowerSetup.

    The main thread calls the methods. The other threads stay in `run_worker_loop` until
    `stop_workers` is called.
    """

    cdef GrowerContext context
    cdef SplitQueue split_queue
    cdef HistogramPool histogram_pool
    cdef FeatureSampler feature_sampler
    cdef LeafUpdate leaf_update
    cdef SpinPool spin_pool
    cdef CancellationToken cancellation_token
    cdef Arena arena
    cdef ShardRows* shard_rows  # [node][shard]
    cdef Py_ssize_t max_leaves, max_feature_parallel_rows
    cdef double min_hessian, category_smoothing, training_weight
    cdef bint uses_mean_loss, has_reducer
    cdef object reducer
    cdef SubtreeBuffer tree  # the most recent one
    cdef object buffer_owners

    def __init__(self, setup, parameters, is_canceled):
        cdef Py_ssize_t thread_count = len(setup.thread_group_offsets) - 1
        loss = setup.loss_state.loss
        self.buffer_owners = setup, parameters, is_canceled
        self.reducer, self.has_reducer = setup.reducer, setup.reducer is not None
        self.cancellation_token = make_cancellation_token(is_canceled)
        self.max_leaves, self.min_hessian = parameters.max_leaves, parameters.min_hessian
        self.category_smoothing = parameters.category_smoothing
        self.max_feature_parallel_rows = setup.max_feature_parallel_rows
        self.training_weight, self.uses_mean_loss = setup.training_weight, loss.uses_mean_loss
        self.leaf_update = LeafUpdate(
            learning_rate=parameters.learning_rate,
            l2_regularization=parameters.l2_regularization,
            pseudo_count=parameters.pseudo_count,
            max_delta_step=loss.max_delta_step,
            value_limit_factor=loss.value_limit_factor,
            saturating_direction=loss.saturating_direction,
        )
        init_spin_pool(&self.spin_pool, &self.arena, thread_count, &self.context)
        self.context.thread_group_offsets = get_intp_data(
            setup.thread_group_offsets, thread_count + 1, "thread_group_offsets"
        )
        self.init_gradients(setup)
        self.init_split_context(setup, parameters)
        self.init_splitters(thread_count)
        self.allocate_nodes(
            min(self.max_leaves, setup.training_row_count // parameters.min_samples_leaf + 1)
        )
        init_feature_sampler(&self.feature_sampler, &self.arena, len(setup.columns), parameters)
        self.histogram_pool = make_histogram_pool(
            get_gradient_histogram_bytes(&self.context.split_context.feature_groups.layout),
            setup.max_cached_histogram_bytes, setup.min_cached_histogram_rows,
        )

    cdef int init_gradients(self, setup) except -1:
        cdef GradientState* state = &self.context.gradient_state
        init_gradient_state(
            state, &self.arena, setup.loss_state, setup.row_roles, setup.shard_count
        )
        if state.weights != NULL:
            state.weight_scale = compute_scale_factor(setup.total_weight, GRADIENT_SUM_BITS)
        state.gradients = <GradientPair*>get_writable_int64_data(
            setup.gradients, 2 * state.schedule.row_count, "gradients"
        )
        return 0

    cdef int init_split_context(self, setup, parameters) except -1:
        cdef NewtonSplitContext* context = &self.context.split_context
        cdef const GradientState* state = &self.context.gradient_state
        cdef Py_ssize_t feature_count = len(setup.columns)
        context.columns = <const ColumnView*>get_struct_data(
            setup.columns, feature_count, sizeof(ColumnView), "columns"
        )
        context.binned = make_binned_matrix_view(setup.binned)
        context.feature_groups = make_feature_groups_view(
            setup.feature_groups, state.schedule.row_count
        )
        context.targets.kind, context.targets.output_count = GRADIENT_TARGETS, 1
        context.targets.gradients, context.targets.sum_count = state.gradients, 2
        context.targets.row_count_bits = setup.training_row_count.bit_length()
        context.shard_count = setup.shard_count
        context.monotonic_constraints = get_int8_data(
            parameters.monotonic_constraints, feature_count, "monotonic_constraints",
            allow_none=True,
        )
        context.most_frequent_bins = <uint8_t*>allocate_zeroed(&self.arena, feature_count)
        context.parameters.criterion = NEWTON
        context.parameters.max_depth = parameters.max_depth
        context.parameters.min_samples_leaf = parameters.min_samples_leaf
        context.parameters.min_samples_split = 2 * parameters.min_samples_leaf
        context.parameters.min_gain = parameters.min_gain
        context.gain_parameters.min_category_rows = parameters.min_category_rows
        return 0

    cdef int init_splitters(self, Py_ssize_t thread_count) except -1:
        cdef const NewtonSplitContext* context = &self.context.split_context
        cdef Py_ssize_t feature_count = context.binned.feature_count, max_category_count = 0, i
        cdef const ColumnView* column
        for i in range(feature_count):
            column = context.columns + i
            max_category_count = max(max_category_count, column.category_count)
            # The search reads such a feature from the rows, on threads that cannot call a reducer.
            if self.has_reducer and needs_subset_search(column):
                if not has_bin_per_category(&context.binned, column, i):
                    raise ValueError(
                        "Distributed boosting requires a bin for each category, but feature "
                        f"{i} has {column.category_count} categories, which exceeds the bin limit."
                    )
        self.context.splitters = <NewtonSplitter*>allocate_zeroed(
            &self.arena, thread_count * sizeof(NewtonSplitter)
        )
        for i in range(thread_count):
            init_newton_splitter(
                self.context.splitters + i, &self.arena, context, max_category_count
            )
        for i in range(2):
            self.context.candidate_indices[i] = <int32_t*>allocate_zeroed(
                &self.arena, feature_count * sizeof(int32_t)
            )
        return 0

    cdef int allocate_nodes(self, Py_ssize_t max_leaves) except -1:
        """Allocate the shards and the arrays that are indexed by node."""
        cdef GrowerContext* context = &self.context
        cdef Arena* arena = &self.arena
        cdef Py_ssize_t shard_count = context.split_context.shard_count, i
        cdef Py_ssize_t max_nodes = 2 * max_leaves
        context.shards = <RowShard*>allocate_zeroed(arena, shard_count * sizeof(RowShard))
        for i in range(shard_count):
            init_row_shard(
                context.shards + i, arena, &context.gradient_state.schedule,
                &context.split_context.feature_groups.layout, max_nodes,
            )
        context.nodes = <BoostingNode*>allocate_zeroed(arena, max_nodes * sizeof(BoostingNode))
        context.leaf_values = <double*>allocate_zeroed(arena, max_nodes * sizeof(double))
        self.shard_rows = <ShardRows*>allocate_zeroed(
            arena, max_nodes * shard_count * sizeof(ShardRows)
        )
        self.split_queue.nodes = <BoostingNode**>allocate_zeroed(
            arena, (max_leaves + 1) * sizeof(BoostingNode*)
        )
        return 0

    def __dealloc__(self):
        free_histogram_pool(&self.histogram_pool, self.context.nodes, self.context.node_count)
        free_arena(&self.arena)

    def run_worker_loop(self, Py_ssize_t thread_index):
        cdef CancellationToken cancellation_token = CancellationToken(
            self.cancellation_token.is_canceled, 0
        )
        with nogil:
            run_spin_worker_loop(&self.spin_pool, thread_index, &cancellation_token)

    def stop_workers(self):
        shut_down_spin_pool(&self.spin_pool)

    def compute_losses(self):
        """Return the weighted loss sums of the training rows and of the validation rows."""
        cdef double totals[2]
        with nogil:
            self.sum_over_rows(run_loss_task, totals)
        return totals[0], totals[1]

    def grow_tree(self, Py_ssize_t output_index, uint64_t seed):
        """Grow a tree for one output, from the current raw predictions."""
        cdef NodeRecordList* records
        cdef Py_ssize_t i
        self.tree = SubtreeBuffer()
        records = &self.tree.records
        records.value_count, self.context.gradient_state.output_index = 1, output_index
        with nogil:
            self.compute_gradients()
            self.init_root(seed)
            while self.split_queue.count:
                self.split_node(pop_queued_node(&self.split_queue), records)
            for i in range(self.context.node_count):
                if self.context.nodes[i].record_index < 0:
                    self.record_node(self.context.nodes + i, records)
            assign_preorder_indices(records)
        return self.tree

    def compute_leaf_residuals(self):
        """Return the node index, in-bag rows and residuals of each leaf of the latest tree."""
        cdef const GradientState* state = &self.context.gradient_state
        cdef Py_ssize_t node_index, shard_index, row_count, i
        cdef const BoostingNode* node
        cdef uint32_t* row_data
        cdef double* residual_data
        cdef RowSpan span
        if self.has_reducer or state.target_values == NULL:
            raise ValueError("Leaf residuals require regression targets and no reducer.")
        leaves = []
        for node_index in range(self.context.node_count):
            node = self.context.nodes + node_index
            if node.split_feature >= 0:
                continue
            row_count = node.base.row_count
            rows, residuals = np.empty(row_count, np.uint32), np.empty(row_count)
            row_data = get_writable_uint32_data(rows, row_count, "rows")
            residual_data = get_writable_float64_data(residuals, row_count, "residuals")
            for shard_index in range(state.schedule.shard_count):
                span = node.shard_rows[shard_index].in_bag
                memcpy(row_data, span.rows, span.row_count * sizeof(uint32_t))
                for i in range(span.row_count):
                    residual_data[i] = (
                        state.target_values[row_data[i]] - state.target_offset
                        - state.raw_predictions[row_data[i]]
                    )
                row_data += span.row_count
                residual_data += span.row_count
            leaves.append((self.get_preorder_index(node), rows, residuals))
        return leaves

    def update_raw_predictions(self, values, weights):
        """Add each leaf's value to the raw predictions of its rows, and write the node `weights`.

        Both arrays are indexed by the nodes of the latest tree, in preorder. The sample weight of a
        node includes its out-of-bag and validation rows.
        """
        cdef GrowerContext* context = &self.context
        cdef Py_ssize_t node_count = context.node_count, shard_index, i
        cdef const double* value_data = get_float64_data(values, node_count, "values")
        cdef double* weight_data = get_writable_float64_data(weights, node_count, "weights")
        cdef int64_t* node_weights = context.shards[0].leaf_weights
        for i in range(node_count):
            context.leaf_values[i] = value_data[self.get_preorder_index(context.nodes + i)]
        with nogil:
            run_spin_tasks(&self.spin_pool, run_prediction_update_task, &self.cancellation_token)
        for shard_index in range(1, context.split_context.shard_count):
            for i in range(node_count):
                node_weights[i] += context.shards[shard_index].leaf_weights[i]
        if self.has_reducer:
            self.all_reduce_integers(node_weights, node_count)
        for i in range(node_count - 1, 0, -1):  # children before their parents
            node_weights[context.nodes[i].parent - context.nodes] += node_weights[i]
        for i in range(node_count):
            weight_data[self.get_preorder_index(context.nodes + i)] = (
                node_weights[i] / context.gradient_state.weight_scale
            )

    cdef Py_ssize_t get_preorder_index(self, const BoostingNode* node) noexcept:
        return (<const NodeRecord*>self.tree.records.nodes.data)[node.record_index].preorder_index

    cdef int all_reduce_integers(self, int64_t* values, Py_ssize_t count) except -1 with gil:
        """Replace `values` with their sums over all trainers."""
        cdef size_t byte_count = count * sizeof(int64_t)
        local_values = np.empty(count, np.int64)
        memcpy(get_writable_int64_data(local_values, count, "values"), values, byte_count)
        totals = self.reducer.all_reduce(local_values)
        memcpy(values, get_int64_data(totals, count, "The result of all_reduce"), byte_count)
        return 0

    cdef int all_reduce_float_pair(self, double* values) except -1 with gil:
        totals = self.reducer.all_reduce(np.array([values[0], values[1]]))
        memcpy(values, get_float64_data(totals, 2, "The result of all_reduce"), 2 * sizeof(double))
        return 0

    cdef int run_row_pass(self, SpinTaskFunction task) except -1 nogil:
        reset_stripe_claims(&self.context.gradient_state.schedule)
        return run_spin_tasks(&self.spin_pool, task, &self.cancellation_token)

    cdef int sum_over_rows(self, SpinTaskFunction task, double* totals) except -1 nogil:
        """Run a gradient or loss pass, and write its two sums over the rows of all trainers."""
        self.run_row_pass(task)
        sum_over_chunks(&self.context.gradient_state, totals)
        if self.has_reducer:
            self.all_reduce_float_pair(totals)
        return 0

    cdef int compute_gradients(self) except -1 nogil:
        """Compute the gradients, select their scales, and convert the parameters to fixed point."""
        cdef GradientState* state = &self.context.gradient_state
        cdef NewtonGainState* newton = &self.context.split_context.gain_parameters
        cdef const LeafUpdate* update = &self.leaf_update
        cdef double totals[2]
        if self.uses_mean_loss:
            self.sum_over_rows(run_loss_task, totals)
            state.mean_loss = totals[0] / self.training_weight
        self.sum_over_rows(run_gradient_task, totals)
        cdef double gradient_sum = totals[0], hessian_sum = totals[1]
        if not isfinite(gradient_sum + hessian_sum):
            with gil:
                raise ValueError(
                    f"Boosting has diverged with learning_rate={update.learning_rate}: the "
                    "gradients are not finite. Lower learning_rate."
                )
        cdef double max_hessian_sum = max(
            hessian_sum, gradient_sum / update.max_delta_step, self.min_hessian,
            update.l2_regularization * MIN_HESSIAN_TO_L2_RATIO,
        )
        set_fixed_point_scales(
            state, gradient_sum, max_hessian_sum, self.context.split_context.targets.row_count_bits
        )
        newton.l2_regularization = update.l2_regularization * state.hessian_scale
        newton.category_smoothing = self.category_smoothing * state.hessian_scale
        newton.min_hessian = self.min_hessian * state.hessian_scale
        newton.max_delta_step = step_to_fixed(state, update.max_delta_step)
        return 0

    cdef Py_ssize_t count_leaves(self) noexcept nogil:
        return self.context.node_count // 2 + 1

    cdef BoostingNode* create_node(self, BoostingNode* parent) noexcept nogil:
        cdef GrowerContext* context = &self.context
        cdef BoostingNode* node = context.nodes + context.node_count
        memset(node, 0, sizeof(BoostingNode))
        node.shard_rows = self.shard_rows + context.node_count * context.split_context.shard_count
        node.parent, node.base.sums = parent, node.sums
        node.split_feature = node.record_index = -1
        # Gain bounds are normally relative to the impurity. The Newton gain has no impurity, but it
        # fits in a float32 bound without scaling.
        node.base.impurity = node.base.scale.weight_normalizer = 1
        node.base.scale.weight_from_fixed = 1 / context.gradient_state.hessian_scale
        context.node_count += 1
        return node

    cdef void apply_stopping_rules(self, TrainingNode* node) noexcept nogil:
        cdef const NewtonGainState* newton = &self.context.split_context.gain_parameters
        node.weight = node.sums[WEIGHT_SUM]
        node.is_leaf = (
            self.count_leaves() >= self.max_leaves
            or reaches_size_limit(&self.context.split_context.parameters, node)
            or not has_min_hessian(newton, node.sums[TARGET_SUM], node.weight / 2.0)
        )

    cdef int init_root(self, uint64_t seed) except -1 nogil:
        """Create the root, build its histogram and search its best split."""
        cdef GrowerContext* context = &self.context
        cdef const NewtonSplitContext* split_context = &context.split_context
        cdef int64_t[3] totals = [0, 0, 0]  # the node's two sums, and its row count
        cdef Py_ssize_t shard_index, i
        context.node_count = 0
        cdef BoostingNode* root = self.create_node(NULL)
        self.run_row_pass(run_root_histogram_task)
        # Each in-bag row is in exactly one bin of the first feature group.
        for shard_index in range(split_context.shard_count):
            for i in range(split_context.feature_groups.layout.bin_offsets[1]):
                totals[2] += add_gradient_pair(
                    totals, &split_context.targets, context.shards[shard_index].histogram + i
                )
        if self.has_reducer:
            self.all_reduce_integers(totals, 3)
        init_root_node(&root.base, seed, totals[2])
        root.sums[0], root.sums[1] = totals[0], totals[1]
        self.apply_stopping_rules(&root.base)
        context.histogram_nodes[0], context.histogram_nodes[1] = root, NULL
        context.histogram_source = FROM_SHARDS
        return 0 if root.base.is_leaf else self.find_best_splits()

    cdef int find_best_splits(self) except -1 nogil:
        """Complete the histograms of context.histogram_nodes, search them, and queue the nodes."""
        cdef GrowerContext* context = &self.context
        cdef BoostingNode** nodes = context.histogram_nodes
        cdef int i
        acquire_node_histogram(&self.histogram_pool, nodes[0])
        if self.has_reducer:
            run_spin_tasks(&self.spin_pool, run_node_histogram_task, &self.cancellation_token)
            self.all_reduce_integers(
                <int64_t*>nodes[0].base.histogram,
                self.histogram_pool.histogram_bytes // sizeof(int64_t),
            )
            context.histogram_source = ALREADY_BUILT
        for i in range(2):
            if needs_split_search(nodes[i]):
                sample_allowed_features(
                    &self.feature_sampler, nodes[i], context.candidate_indices[i]
                )
        run_spin_tasks(&self.spin_pool, run_split_search_task, &self.cancellation_token)
        for i in range(2):
            if needs_split_search(nodes[i]):
                select_best_thread_split(
                    nodes[i], context.splitters, self.spin_pool.thread_count, i
                )
            if nodes[i] != NULL:
                self.enqueue_node(nodes[i])
        return 0

    cdef void enqueue_node(self, BoostingNode* node) noexcept nogil:
        """Queue `node` if its best split has enough gain. Otherwise it remains a leaf."""
        cdef const SplitterParameters* parameters = &self.context.split_context.parameters
        cdef double gain = fixed_to_gain(&self.context.gradient_state, node.best_split.gain)
        # If max_leaves cannot be reached, every queued node will be split, and depth-first order
        # keeps the fewest histograms in memory.
        cdef bint is_best_first = (
            self.max_leaves * parameters.min_samples_leaf <= self.context.nodes[0].base.row_count
        )
        if is_gain_too_small(parameters, gain):
            node.split_feature = -1
        if node.split_feature < 0 or not should_cache_histogram(&self.histogram_pool, node):
            release_node_histogram(&self.histogram_pool, node)
        if node.split_feature >= 0:
            push_queued_node(&self.split_queue, node, is_best_first)

    cdef int record_node(self, BoostingNode* node, NodeRecordList* records) except -1 nogil:
        """Append `node` to `records` as a leaf."""
        node.base.parent_index = node.parent.record_index if node.parent else -1
        node.record_index = records.node_count
        append_leaf_record(records, &node.base)[0] = compute_leaf_value(
            &self.leaf_update, &self.context.gradient_state, node
        )
        return 0

    cdef int mark_left_categories(self, BoostingNode* node) except -1 nogil:
        """Reconstruct the category subset of the node's best split, in the first splitter."""
        cdef const NewtonSplitContext* context = &self.context.split_context
        cdef NewtonSplitter* splitter = self.context.splitters
        cdef CategoryHistogram* categories = &splitter.categorical_splitter.histogram
        begin_newton_search(splitter.searches, context, node)
        build_node_category_histogram(splitter, context, node, node.split_feature)
        if self.has_reducer and node.base.histogram == NULL:  # it was built from the local rows
            self.all_reduce_integers(
                categories.bins, (categories.missing_category + 1) * categories.words_per_bin
            )
            list_present_categories(categories)
        mark_best_subset(&splitter.categorical_splitter, splitter.searches, &node.best_split)
        return 0

    cdef int record_node_split(self, BoostingNode* node, NodeRecordList* records) except -1 nogil:
        """Append `node` with its best split to `records`, and set context.split_condition."""
        cdef const NewtonSplitContext* context = &self.context.split_context
        cdef CategoricalSplitter* categorical = &self.context.splitters.categorical_splitter
        cdef Split* split = &node.best_split
        cdef int32_t feature = node.split_feature
        cdef bint is_subset_split = needs_subset_search(context.columns + feature)
        cdef Py_ssize_t missing_bin = context.binned.bin_counts[feature] - 1, last_left_bin
        cdef const int64_t* neighbors
        if is_subset_split:
            self.mark_left_categories(node)
        else:
            # Replace the bin indices with the sort keys of the values on each side of the edge.
            last_left_bin = (
                split.lower_neighbor if split.upper_neighbor < missing_bin else missing_bin - 1
            )
            neighbors = (
                context.binned.edge_neighbors + 2 * (feature * MAX_BIN_COUNT + last_left_bin)
            )
            split.lower_neighbor, split.upper_neighbor = neighbors[0], neighbors[1]
        self.record_node(node, records)
        split.scan_order.missing_go_to_left = record_best_split(
            records, context.columns, feature, split, categorical,
            fixed_to_gain(&self.context.gradient_state, split.gain),
            2 * split.left.row_count > node.base.row_count,
        )
        if is_subset_split:
            assign_absent_categories(categorical, split.scan_order.missing_go_to_left)
        init_partition_condition(
            &self.context.split_condition, context.columns, &context.binned, feature,
            node.base.row_count, split, categorical.goes_left,
        )
        return 0

    cdef void init_children(self, BoostingNode* node, BoostingNode* children) noexcept nogil:
        """Set the sums, seeds, stopping flags and monotonic limits of the two children."""
        cdef const NewtonSplitContext* context = &self.context.split_context
        cdef double steps[2]
        cdef int i, constraint = 0
        for i in range(2):
            children[0].sums[i] = node.left_sums[i]
            children[1].sums[i] = node.sums[i] - node.left_sums[i]
        for i in range(2):
            init_child_node(&children[i].base, &node.base, node.best_split.left.row_count, i)
            self.apply_stopping_rules(&children[i].base)
            steps[i] = compute_newton_step(
                &self.leaf_update, &self.context.gradient_state, children + i, &node.base
            )
        if context.monotonic_constraints != NULL:
            constraint = context.monotonic_constraints[node.split_feature]
        propagate_value_limits(
            &node.base, &children[0].base, &children[1].base, constraint, (steps[0] + steps[1]) / 2
        )

    cdef int split_node(self, BoostingNode* node, NodeRecordList* records) except -1 nogil:
        cdef BoostingNode* left = self.create_node(node)
        cdef BoostingNode* right = self.create_node(node)
        cdef bint is_left_larger = 2 * node.best_split.left.row_count > node.base.row_count
        cdef BoostingNode* larger = left if is_left_larger else right
        cdef BoostingNode* smaller = right if is_left_larger else left
        self.record_node_split(node, records)
        self.init_children(node, left)
        self.context.node_to_partition = node
        if node.base.histogram != NULL and needs_split_search(larger):
            larger.base.histogram, node.base.histogram = node.base.histogram, NULL
            self.partition_and_search(smaller, larger)
        else:
            release_node_histogram(&self.histogram_pool, node)
            self.partition_and_search(larger if needs_split_search(larger) else NULL, NULL)
            if needs_split_search(smaller):
                self.partition_and_search(smaller, NULL)
        # A node that ranks below the number of remaining splits will never be split.
        trim_split_queue(
            &self.split_queue, self.max_leaves - self.count_leaves(), &self.histogram_pool
        )
        return 0

    cdef int partition_and_search(self, BoostingNode* node, BoostingNode* sibling) except -1 nogil:
        """Partition any pending parent, build the histogram of `node`, and search both nodes."""
        cdef bint is_small = node != NULL and node.base.row_count < self.max_feature_parallel_rows
        self.context.histogram_nodes[0], self.context.histogram_nodes[1] = node, sibling
        self.context.histogram_source = FROM_ROWS if is_small else FROM_SHARDS
        run_spin_tasks(&self.spin_pool, run_partition_histogram_task, &self.cancellation_token)
        self.context.node_to_partition = NULL
        return self.find_best_splits() if node != NULL else 0
