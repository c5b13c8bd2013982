"""One thread's search for the best split of a boosted node, over a subset of the features.

A numeric feature is split only at bin edges. A vectorized pass computes an upper bound on the gain
at each edge, and the exact evaluator visits only the edges whose bound can exceed the best gain.
An unordered categorical feature is searched by categorical_splitter.pxd.
"""

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset

from fasttree._core.binning.binned_matrix cimport BinnedMatrixView, has_bin_per_category
from fasttree._core.boosting.boosting_node cimport BoostingNode, ShardRows
from fasttree._core.boosting.group_histogram cimport FeatureGroupsView, extract_feature_histogram
from fasttree._core.common.arena cimport Arena
from fasttree._core.common.deterministic_math cimport int52_to_double
from fasttree._core.common.enums cimport MAX_BIN_COUNT
from fasttree._core.common.tolerances cimport BOUND_RELATIVE_ALLOWANCE
from fasttree._core.criteria.criterion_types cimport ChildStatistics
from fasttree._core.criteria.newton_gain cimport (
    NewtonGainState,
    compute_newton_gain,
    compute_unclipped_gain,
    init_newton_gain,
    set_newton_constraint,
)
from fasttree._core.data.column cimport ColumnView, needs_subset_search
from fasttree._core.splitter.categorical_splitter cimport (
    CategoricalSplitter,
    init_categorical_splitter,
    search_category_subsets,
)
from fasttree._core.splitter.node_categories cimport build_categories_from_rows
from fasttree._core.splitter.search_setup cimport init_split_search
from fasttree._core.splitter.split_search cimport (
    ScanOrder,
    Split,
    SplitSearch,
    add_range_to_child,
    begin_split_search,
    copy_child_statistics,
    find_max_bound,
    scan_thresholds,
)
from fasttree._core.splitter.training_node cimport RowSpan, SplitterParameters
from fasttree._core.statistics.category_histogram cimport (
    CategoryHistogram,
    load_categories_from_bins,
)
from fasttree._core.statistics.histogram cimport FeatureHistogram
from fasttree._core.statistics.target_sums cimport (
    MOMENT_COUNT,
    TARGET_SUM,
    WEIGHT_SUM,
    GradientPair,
    TargetView,
    add_gradient_pair,
)


cdef extern from *:
    # If clipping reduces the best gain below this fraction of its bound, the bounds are recomputed.
    const double MIN_BOUND_TIGHTNESS "0.99"

cdef enum NewtonGainKind:
    UNCLIPPED_GAIN
    CLIPPED_GAIN  # the steps are clipped to max_delta_step
    MONOTONIC_GAIN

# The inputs that are common to all split searches of one tree.
cdef struct NewtonSplitContext:
    const ColumnView* columns
    BinnedMatrixView binned
    FeatureGroupsView feature_groups
    TargetView targets
    SplitterParameters parameters
    NewtonGainState gain_parameters
    const int8_t* monotonic_constraints  # [feature], or NULL
    uint8_t* most_frequent_bins  # [feature]: the bin with the most rows at the root
    Py_ssize_t shard_count

# The state of one thread, which searches two sibling nodes at a time.
cdef struct NewtonSplitter:
    SplitSearch searches[2]
    int32_t best_features[2]  # the feature of each search's best_split
    CategoricalSplitter categorical_splitter
    GradientPair scratch_histogram[MAX_BIN_COUNT]


cdef inline int init_newton_splitter(
    NewtonSplitter* splitter, Arena* arena, const NewtonSplitContext* context,
    Py_ssize_t max_category_count,
) except -1 nogil:
    cdef int i
    for i in range(2):
        init_split_search(&splitter.searches[i], arena, &context.parameters, 2, 1)
    if max_category_count:
        init_categorical_splitter(&splitter.categorical_splitter, arena, max_category_count, 2)
    return 0


cdef inline void begin_newton_search(
    SplitSearch* search, const NewtonSplitContext* context, const BoostingNode* node
) noexcept nogil:
    begin_split_search(search, &node.base, &context.targets)
    search.tie_tolerance, search.newton = 0, context.gain_parameters
    init_newton_gain(&search.newton, node.base.sums, node.base.min_value, node.base.max_value)


cdef inline double compute_bin_edge_gain(
    const NewtonGainState* newton, int64_t gradient, int64_t hessian_and_count, int row_count_bits,
    NewtonGainKind kind,
) noexcept nogil:
    """Return the gain of the split whose left child has these sums."""
    cdef double hessian = int52_to_double(<uint64_t>hessian_and_count >> row_count_bits)
    if kind == UNCLIPPED_GAIN:
        return compute_unclipped_gain(newton, int52_to_double(gradient), hessian)
    return compute_newton_gain(newton, int52_to_double(gradient), hessian, kind == MONOTONIC_GAIN)


cdef inline float compute_bin_edge_bounds(
    const SplitSearch* search, const int64_t* gradients, const int64_t* hessians_and_counts,
    Py_ssize_t edge_count, float* upper_bounds, NewtonGainKind kind,
) noexcept nogil:
    """Write an upper bound on the gain at each edge, and return the maximum.

    Callers pass a constant `kind`, so the compiled loop has no branch.
    """
    cdef NewtonGainState newton = search.newton
    cdef int row_count_bits = search.targets.row_count_bits
    cdef int64_t row_count_mask = (<int64_t>1 << row_count_bits) - 1
    cdef int64_t min_rows = search.parameters.min_samples_leaf
    cdef int64_t max_rows = search.node.row_count - min_rows, left_rows
    cdef double gain
    cdef Py_ssize_t i
    for i in range(edge_count):
        left_rows = hessians_and_counts[i] & row_count_mask
        gain = compute_bin_edge_gain(
            &newton, gradients[i], hessians_and_counts[i], row_count_bits, kind
        )
        upper_bounds[i] = (
            gain * (1 + BOUND_RELATIVE_ALLOWANCE)
            if (min_rows <= left_rows) & (left_rows <= max_rows) & (gain > 0) else 0
        )
    return find_max_bound(upper_bounds, edge_count)


cdef inline void scan_bin_edges(
    SplitSearch* search, const FeatureHistogram* histogram, const ChildStatistics* initial_left
) noexcept nogil:
    """Search the edges of `histogram`, with the rows of `initial_left` always on the left."""
    cdef const GradientPair* bins = <const GradientPair*>histogram.bins
    # The prefix sums are stored only for nonempty bins, of which a small node has few.
    cdef int64_t gradients[MAX_BIN_COUNT]
    cdef int64_t hessians_and_counts[MAX_BIN_COUNT]
    cdef uint8_t bin_indices[MAX_BIN_COUNT]
    cdef float edge_bounds[MAX_BIN_COUNT]
    cdef float bounds_by_bin[MAX_BIN_COUNT]
    cdef int row_count_bits = search.targets.row_count_bits
    cdef int64_t gradient = initial_left.sums[TARGET_SUM]
    cdef int64_t hessian_and_count = initial_left.sums[WEIGHT_SUM] << row_count_bits
    cdef Py_ssize_t edge_count = 0, i
    cdef float max_bound
    cdef double gain
    hessian_and_count += initial_left.row_count
    for i in range(histogram.bin_count):
        gradient += bins[i].gradient
        hessian_and_count += bins[i].hessian_and_count
        gradients[edge_count], hessians_and_counts[edge_count] = gradient, hessian_and_count
        edge_count += bins[i].hessian_and_count != 0
    if search.newton.is_constrained:
        max_bound = compute_bin_edge_bounds(
            search, gradients, hessians_and_counts, edge_count, edge_bounds, MONOTONIC_GAIN
        )
    else:
        # The unclipped gain is the cheaper upper bound, and is usually tight.
        max_bound = compute_bin_edge_bounds(
            search, gradients, hessians_and_counts, edge_count, edge_bounds, UNCLIPPED_GAIN
        )
        if max_bound < search.min_candidate_gain:
            return
        i = 0
        while edge_bounds[i] < max_bound:
            i += 1
        gain = compute_bin_edge_gain(
            &search.newton, gradients[i], hessians_and_counts[i], row_count_bits, CLIPPED_GAIN
        )
        if gain < MIN_BOUND_TIGHTNESS * max_bound:
            max_bound = compute_bin_edge_bounds(
                search, gradients, hessians_and_counts, edge_count, edge_bounds, CLIPPED_GAIN
            )
    if max_bound < search.min_candidate_gain:
        return
    # Most features return above, so the bin indices are not stored with the prefix sums.
    edge_count = 0
    for i in range(histogram.bin_count):
        bin_indices[edge_count] = i
        edge_count += bins[i].hessian_and_count != 0
    memset(bounds_by_bin, 0, histogram.bin_count * sizeof(float))
    for i in range(edge_count):
        bounds_by_bin[bin_indices[i]] = edge_bounds[i]
    scan_thresholds(search, histogram, initial_left, bounds_by_bin, histogram.bin_count, max_bound)


cdef inline FeatureHistogram get_node_feature_histogram(
    NewtonSplitter* splitter, const NewtonSplitContext* context, const BoostingNode* node,
    Py_ssize_t feature,
) noexcept nogil:
    cdef Py_ssize_t bin_count = context.binned.bin_counts[feature]
    cdef const GradientPair* bins = extract_feature_histogram(
        &context.feature_groups, <const GradientPair*>node.base.histogram, feature, bin_count,
        splitter.scratch_histogram,
    )
    return FeatureHistogram(<char*>bins, bin_count, bin_count - 1, NULL, NULL, NULL)


cdef inline void build_node_category_histogram(
    NewtonSplitter* splitter, const NewtonSplitContext* context, const BoostingNode* node,
    Py_ssize_t feature,
) noexcept nogil:
    """Fill the splitter's category histogram, from the node's histogram or else from its rows."""
    cdef const ColumnView* column = context.columns + feature
    cdef CategoryHistogram* categories = &splitter.categorical_splitter.histogram
    cdef FeatureHistogram histogram
    if node.base.histogram != NULL and has_bin_per_category(&context.binned, column, feature):
        histogram = get_node_feature_histogram(splitter, context, node, feature)
        load_categories_from_bins(categories, &histogram, &context.targets, NULL, 0)
        return
    build_categories_from_rows(
        categories, column, &context.targets, &node.base, &node.shard_rows[0].in_bag,
        context.shard_count, sizeof(ShardRows) // sizeof(RowSpan),
    )


cdef inline int64_t get_bin_row_count(
    const NewtonSplitContext* context, const FeatureHistogram* histogram, int bin_index
) noexcept nogil:
    cdef const GradientPair* bins = <const GradientPair*>histogram.bins
    return add_gradient_pair(NULL, &context.targets, bins + bin_index)


cdef inline bint is_nearly_constant(
    const NewtonSplitContext* context, const BoostingNode* node, const FeatureHistogram* histogram,
    uint8_t* most_frequent_bin,
) noexcept nogil:
    """Return whether fewer than min_samples_leaf rows are outside `most_frequent_bin`.

    That holds in most nodes for a sparse feature. At the root, `most_frequent_bin` is updated.
    """
    cdef int64_t max_row_count = get_bin_row_count(context, histogram, most_frequent_bin[0])
    cdef int bin_index
    if node.parent == NULL:
        for bin_index in range(histogram.bin_count + 1):
            if get_bin_row_count(context, histogram, bin_index) > max_row_count:
                most_frequent_bin[0] = bin_index
                max_row_count = get_bin_row_count(context, histogram, bin_index)
    return node.base.row_count - max_row_count < context.parameters.min_samples_leaf


cdef inline void search_newton_feature(
    NewtonSplitter* splitter, const NewtonSplitContext* context, int search_index,
    const BoostingNode* node, int32_t feature, int32_t candidate_index,
) noexcept nogil:
    """Update splitter.searches[search_index] with the best split of `node` on `feature`."""
    cdef SplitSearch* search = &splitter.searches[search_index]
    cdef int64_t[MOMENT_COUNT] zero_sums = [0, 0, 0]
    cdef int64_t[MOMENT_COUNT] missing_sums = [0, 0, 0]
    cdef ChildStatistics empty = ChildStatistics(0, &zero_sums[0])
    cdef ChildStatistics missing = ChildStatistics(0, &missing_sums[0])
    cdef FeatureHistogram histogram
    if context.monotonic_constraints != NULL:
        set_newton_constraint(&search.newton, context.monotonic_constraints[feature])
    if needs_subset_search(context.columns + feature):
        build_node_category_histogram(splitter, context, node, feature)
        search_category_subsets(&splitter.categorical_splitter, search, candidate_index)
    else:
        histogram = get_node_feature_histogram(splitter, context, node, feature)
        if is_nearly_constant(context, node, &histogram, context.most_frequent_bins + feature):
            return
        add_range_to_child(
            search, &missing, &histogram, histogram.bin_count, histogram.bin_count + 1
        )
        search.scan_order = ScanOrder(candidate_index, missing.row_count, False)
        scan_bin_edges(search, &histogram, &empty)
        if missing.row_count:
            search.scan_order.missing_go_to_left = True
            scan_bin_edges(search, &histogram, &missing)
    if search.best_split.scan_order.candidate_index == candidate_index:
        splitter.best_features[search_index] = feature


cdef inline void select_best_thread_split(
    BoostingNode* node, const NewtonSplitter* splitters, Py_ssize_t thread_count, int search_index
) noexcept nogil:
    """Copy the split of highest gain to `node`. Ties go to the lowest candidate_index."""
    cdef const SplitSearch* search
    cdef const Split* split
    cdef Split* best = &node.best_split
    cdef Py_ssize_t i
    best.gain = 0
    for i in range(thread_count):
        search = &splitters[i].searches[search_index]
        split = &search.best_split
        if split.gain > best.gain or (
            split.gain == best.gain > 0
            and split.scan_order.candidate_index < best.scan_order.candidate_index
        ):
            best[0], node.split_feature = split[0], splitters[i].best_features[search_index]
            best.left.sums = node.left_sums
            copy_child_statistics(search, &best.left, &split.left)
