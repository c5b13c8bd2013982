"""The search for a node's best split: sample its features, and search each by its type.

Threshold splits are searched by the node's SplitStrategy, and category subsets by the categorical
splitter.
"""

from libc.stdint cimport int32_t, uint32_t

from fasttree._core.common.cancellation cimport poll_cancellation
from fasttree._core.data.column cimport ColumnView, needs_subset_search
from fasttree._core.splitter.categorical_median cimport (
    compute_category_medians,
    search_median_subsets,
)
from fasttree._core.splitter.categorical_splitter cimport search_category_subsets
from fasttree._core.splitter.feature_sampling cimport (
    extend_feature_sample,
    needs_more_features,
    restore_feature_order,
)
from fasttree._core.splitter.node_categories cimport load_node_categories
from fasttree._core.splitter.presorted.presorted_block cimport (
    PresortedBlock,
    build_sorted_lists,
    get_block_rows,
)
from fasttree._core.splitter.split_search cimport (
    SplitSearch,
    begin_second_pass,
    begin_split_search,
    can_improve_best_split,
    has_zero_impurity_split,
)
from fasttree._core.splitter.splitter_state cimport Splitter
from fasttree._core.splitter.strategies.dispatch cimport (
    begin_strategy_search,
    search_threshold_splits,
)
from fasttree._core.splitter.strategies.split_strategy cimport SplitStrategy
from fasttree._core.splitter.tie_breaker cimport (
    find_lowest_priority,
    get_candidate_at,
    get_move_to_front_index,
    sample_node_priorities,
)
from fasttree._core.splitter.training_data cimport TrainingDataView
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.category_histogram cimport (
    CategoryHistogram,
    accumulate_category_rows,
    begin_category_histogram,
    finish_category_histogram,
)


cdef inline int build_category_histogram(
    Splitter* splitter, int32_t feature, const uint32_t* block_categories
) except -1 nogil:
    """Fill the categorical splitter's histogram for `feature` in the node being searched.

    `block_categories` is the block's copy of the feature, or NULL for a node outside the block.
    """
    cdef const ColumnView* column = splitter.data.columns + feature
    cdef const SplitSearch* search = &splitter.search
    cdef const TrainingNode* node = search.node
    cdef CategoryHistogram* histogram = &splitter.categorical_splitter.histogram
    if block_categories == NULL:
        load_node_categories(
            histogram, &splitter.histogram_splitter, splitter.data, search, feature
        )
    else:
        begin_category_histogram(histogram, column.category_count, node.row_count)
        accumulate_category_rows(
            histogram, block_categories, True, get_block_rows(&splitter.block, node),
            node.row_count, search.targets, &node.scale,
        )
        finish_category_histogram(histogram)
    if search.traits.uses_medians:
        compute_category_medians(
            &splitter.category_medians, &splitter.categorical_splitter, &splitter.median_state,
            search, column, block_categories,
        )
    return poll_cancellation(
        &splitter.cancellation_token,
        node.row_count + histogram.present_count * search.present_sum_count,
    )


cdef inline int search_categorical_features(
    Splitter* splitter, bint is_in_block, int32_t start, int32_t end
) except -1 nogil:
    """Search the features of `sampled_features[start:end]` that are split by a category subset."""
    cdef const PresortedBlock* block = &splitter.block
    cdef SplitSearch* search = &splitter.search
    cdef int32_t candidate_index, feature
    cdef Py_ssize_t i, position, first_index = 0
    cdef Py_ssize_t candidate_count = block.categorical_count if is_in_block else end - start
    # In priority order, the loop can end at a zero-impurity split. Otherwise, column order is
    # faster.
    cdef bint uses_priority_order = (
        not is_in_block and (search.node.row_count == 2 or has_zero_impurity_split(search))
    )
    if is_in_block:
        first_index = find_lowest_priority(
            &search.tie_breaker, block.categorical_candidates, 0, candidate_count, NULL, 0
        )
    for position in range(candidate_count):
        i = get_move_to_front_index(position, first_index)
        candidate_index = block.categorical_candidates[i] if is_in_block else start + i
        if uses_priority_order:
            candidate_index = get_candidate_at(&search.tie_breaker, candidate_index)
            if not can_improve_best_split(search, candidate_index, 1):
                break
        feature = splitter.sampled_features[candidate_index]
        if (
            needs_subset_search(splitter.data.columns + feature)
            and can_improve_best_split(search, candidate_index, 1)
        ):
            build_category_histogram(
                splitter, feature, block.categories + i * block.row_count if is_in_block else NULL
            )
            if search.traits.uses_medians:
                search_median_subsets(
                    &splitter.category_medians, &splitter.categorical_splitter,
                    &splitter.median_state, search, candidate_index,
                )
            else:
                search_category_subsets(&splitter.categorical_splitter, search, candidate_index)
    return 0


cdef inline const uint32_t* get_best_split_categories(const Splitter* splitter) noexcept nogil:
    """Return the block's copy of the categories of the best split's feature."""
    cdef int32_t candidate_index = splitter.search.best_split.scan_order.candidate_index
    cdef Py_ssize_t i = 0
    while splitter.block.categorical_candidates[i] != candidate_index:
        i += 1
    return splitter.block.categories + i * splitter.block.row_count


cdef inline int search_features(
    Splitter* splitter, SplitStrategy strategy, TrainingNode* node, int32_t start, int32_t end
) except -1 nogil:
    """Search `sampled_features[start:end]`."""
    cdef const TrainingDataView* data = splitter.data
    cdef bint is_in_block = strategy == SplitStrategy.PRESORTED_STRATEGY
    # A node inherits its parent's sorted lists only if both search all features.
    if (
        is_in_block
        and (node.list_count < 0 or splitter.parameters.max_features < data.feature_count)
    ):
        build_sorted_lists(
            &splitter.block, node, data.block_columns, &data.ranks, splitter.sampled_features,
            start, end,
        )
    while True:
        search_threshold_splits(splitter, strategy, start, end)
        if splitter.max_categorical_count:
            search_categorical_features(splitter, is_in_block, start, end)
        if not begin_second_pass(&splitter.search):
            return 0


cdef inline int find_best_split(
    Splitter* splitter, SplitStrategy strategy, TrainingNode* node
) except -2 nogil:
    """Set `splitter.search.best_split`, and return its feature, or -1 if no split is valid."""
    cdef SplitSearch* search = &splitter.search
    cdef int32_t* features = splitter.sampled_features
    cdef int32_t feature_count = splitter.data.feature_count, sampled_count = 0, feature = -1, start
    if strategy == SplitStrategy.PRESORTED_STRATEGY:
        begin_split_search(search, node, &splitter.block.targets)
    else:
        begin_split_search(search, node, &splitter.data.targets)
    begin_strategy_search(splitter, strategy, node)
    if search.tie_breaker.ranks != NULL:
        sample_node_priorities(&search.tie_breaker, node.seed)
    while needs_more_features(search, sampled_count, feature_count):
        start = sampled_count
        sampled_count = extend_feature_sample(search, features, start, feature_count)
        search_features(splitter, strategy, node, start, sampled_count)
    if search.best_split.gain >= 0:
        feature = features[search.best_split.scan_order.candidate_index]
    if splitter.parameters.max_features < feature_count:
        restore_feature_order(features, feature_count, node.seed, sampled_count)
    return feature
