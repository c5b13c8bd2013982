"""Exposes the gain upper bounds of each splitter, so that tests can compare them with brute force.

Every bound is a fraction of the node's impurity. The splitter and the node are prepared as in a
real search, but no split is evaluated.
"""

from libc.stdint cimport int32_t, uint32_t

from fasttree._core.common.radix_sort cimport SortEntry
from fasttree._core.common.simd cimport LANES, LANES_64
from fasttree._core.data.column cimport ColumnView, is_missing, needs_subset_search
from fasttree._core.splitter.best_split cimport build_category_histogram
from fasttree._core.splitter.categorical_splitter cimport (
    MAX_EXHAUSTIVE_CATEGORIES,
    compute_subset_bounds,
)
from fasttree._core.splitter.histogram.histogram_bounds cimport BinUpperBounds
from fasttree._core.splitter.histogram.histogram_splitter cimport (
    compute_feature_bounds,
    get_feature_histogram,
)
from fasttree._core.splitter.node_summary cimport needs_node_summary, summarize_node
from fasttree._core.splitter.presorted.multioutput_bounds cimport compute_multioutput_bounds
from fasttree._core.splitter.presorted.presorted_block cimport (
    build_sorted_lists,
    get_block_rows,
    load_block_rows,
    make_list_id,
)
from fasttree._core.splitter.presorted.presorted_bounds cimport compute_list_bounds, get_list_bounds
from fasttree._core.splitter.random_split_bounds cimport compute_random_split_bounds
from fasttree._core.splitter.sorting_splitter cimport (
    SortingSplitter,
    compute_entry_bounds,
    sort_column_entries,
)
from fasttree._core.splitter.split_search cimport SplitSearch, begin_split_search
from fasttree._core.splitter.splitter_state cimport Splitter, get_node_rows
from fasttree._core.splitter.strategies.dispatch cimport begin_strategy_search, select_node_strategy
from fasttree._core.splitter.strategies.split_strategy cimport SplitStrategy
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.histogram cimport FeatureHistogram, add_bin_to_sums
from fasttree._core.statistics.target_sums cimport TargetView


cdef inline list list_histogram_bounds(
    Splitter* splitter, int32_t feature, bint missing_go_to_left
):
    cdef SplitSearch* search = &splitter.search
    cdef const BinUpperBounds* bin_bounds = (
        &splitter.histogram_splitter.upper_bounds[missing_go_to_left]
    )
    cdef FeatureHistogram histogram
    cdef Py_ssize_t i, row_count
    search.scan_order.candidate_index = feature
    get_feature_histogram(&splitter.histogram_splitter, search, &feature, 1, &histogram)
    compute_feature_bounds(&splitter.histogram_splitter, search, &histogram)
    bounds = [0] * splitter.histogram_splitter.initial_left[missing_go_to_left].row_count
    for i in range(histogram.bin_count):
        row_count = add_bin_to_sums(
            NULL, search.targets, &histogram, i, search.present_sum_indices,
            search.present_sum_count,
        )
        if row_count:
            bounds += [bin_bounds.interior[i]] * (row_count - 1) + [bin_bounds.at_edge[i]]
    return bounds


cdef inline list list_presorted_bounds(
    Splitter* splitter, TrainingNode* node, int32_t feature, bint missing_go_to_left
):
    cdef Py_ssize_t list_index, i
    if splitter.uses_scalar_block_bounds:
        raise ValueError("The presorted node is searched by the sorting splitter.")
    build_sorted_lists(
        &splitter.block, node, splitter.data.columns, &splitter.data.ranks,
        splitter.sampled_features, feature, feature + 1,
    )
    if splitter.search.targets.output_count > 1:
        compute_multioutput_bounds(
            &splitter.single_output, &splitter.presorted_bounds, &splitter.search, &splitter.block
        )
    else:
        compute_list_bounds(&splitter.presorted_bounds, &splitter.search, &splitter.block)
    bounds = []
    for list_index in range(node.list_count):
        if node.list_ids[list_index] == make_list_id(feature, missing_go_to_left):
            for i in range(node.row_count - 1):
                bounds.append(get_list_bounds(&splitter.presorted_bounds, list_index)[i * LANES])
    return bounds


cdef inline list list_sorted_scan_bounds(
    Splitter* splitter, int32_t feature, bint missing_go_to_left
):
    """Scan the first half of the rows upward and the second downward, as in a sparse column."""
    cdef SortingSplitter* sorting = &splitter.sorting_splitter
    cdef const ColumnView* column = splitter.data.columns + feature
    cdef SortEntry* entries = sorting.entries
    cdef Py_ssize_t row_count = splitter.search.node.row_count, first = 0, i
    sort_column_entries(sorting, column, get_node_rows(splitter), row_count)
    if missing_go_to_left:
        while first < row_count and not is_missing(column, entries[first].sort_key):
            first += 1
        for i in range(row_count):
            sorting.scratch_entries[i] = entries[(first + i) % row_count]
        for i in range(row_count):
            entries[i] = sorting.scratch_entries[i]
    compute_entry_bounds(sorting, &splitter.search, entries, row_count, row_count // 2)
    bounds = []
    for i in range(row_count - 1):
        bounds.append(sorting.upper_bounds[i])
    return bounds


cdef inline list list_subset_bounds(Splitter* splitter, int32_t feature):
    cdef Py_ssize_t present_count, subset
    build_category_histogram(splitter, feature, NULL)
    present_count = splitter.categorical_splitter.histogram.present_count
    if present_count > MAX_EXHAUSTIVE_CATEGORIES + 1:
        raise ValueError(f"Feature {feature} has too many categories: {present_count}.")
    compute_subset_bounds(
        &splitter.categorical_splitter, &splitter.search, 1 << (present_count - 1)
    )
    bounds = []
    for subset in range(1 << (present_count - 1)):
        bounds.append(splitter.categorical_splitter.subset_upper_bounds[subset])
    return bounds


cdef inline list list_random_split_bound(Splitter* splitter, int32_t feature):
    if not splitter.uses_random_split_bounds:
        raise ValueError("The random splitter computes no bounds with these parameters.")
    compute_random_split_bounds(
        &splitter.random_bounds, &splitter.data.row_major, &splitter.search, splitter.data.columns,
        splitter.random_splitter.contributions, get_node_rows(splitter),
        &splitter.cancellation_token,
    )
    return [
        splitter.random_bounds.upper_bounds[feature],
        splitter.random_bounds.lane_groups[feature // LANES_64].thresholds[feature % LANES_64],
    ]


cdef inline list list_split_upper_bounds(
    Splitter* splitter, TrainingNode* node, int32_t feature, bint missing_go_to_left
):
    """Return the bounds of `feature` under the node's strategy. All features must be sampled.

    For thresholds, element i is the bound of the split after row i in sorted order. For a
    categorical feature, it is the bound of the subset whose bit mask over the present categories is
    i. For a random split, the two elements are the bound and the sampled threshold.
    """
    cdef SplitSearch* search = &splitter.search
    cdef SplitStrategy strategy = select_node_strategy(splitter, node)
    cdef const TargetView* targets = &splitter.data.targets
    cdef const uint32_t* rows = splitter.data.rows + node.start
    cdef bint is_categorical = needs_subset_search(splitter.data.columns + feature)
    if strategy == SplitStrategy.SPARSE_STRATEGY or (
        is_categorical and strategy == SplitStrategy.PRESORTED_STRATEGY
    ):
        raise ValueError("Sparse matrices and presorted categorical features are not supported.")
    if strategy == SplitStrategy.PRESORTED_STRATEGY:
        load_block_rows(&splitter.block, node, targets, rows)
        targets, rows = &splitter.block.targets, get_block_rows(&splitter.block, node)
    if needs_node_summary(&search.traits, targets):
        summarize_node(
            splitter.summary, node, &search.traits, targets, rows, search.outputs,
            &splitter.median_state,
        )
    begin_split_search(search, node, targets)
    begin_strategy_search(splitter, strategy, node)
    if is_categorical:
        return list_subset_bounds(splitter, feature)
    if strategy == SplitStrategy.PRESORTED_STRATEGY:
        return list_presorted_bounds(splitter, node, feature, missing_go_to_left)
    if strategy == SplitStrategy.HISTOGRAM_STRATEGY:
        return list_histogram_bounds(splitter, feature, missing_go_to_left)
    if strategy == SplitStrategy.RANDOM_STRATEGY:
        return list_random_split_bound(splitter, feature)
    return list_sorted_scan_bounds(splitter, feature, missing_go_to_left)
