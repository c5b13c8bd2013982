"""The initialization of a Splitter, with only the buffers that its tree needs."""

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.criteria.criterion_types cimport PrecomputedGain
from fasttree._core.data.column cimport needs_subset_search
from fasttree._core.splitter.categorical_median cimport init_category_medians
from fasttree._core.splitter.categorical_splitter cimport init_categorical_splitter
from fasttree._core.splitter.feature_sampling cimport allocate_feature_order
from fasttree._core.splitter.node_summary cimport init_node_summary
from fasttree._core.splitter.residual_bounds cimport init_residual_matrix
from fasttree._core.splitter.running_median cimport init_median_state
from fasttree._core.splitter.search_setup cimport init_split_search
from fasttree._core.splitter.splitter_state cimport Splitter
from fasttree._core.splitter.strategies.dispatch cimport init_strategies
from fasttree._core.splitter.strategies.split_strategy cimport SplitStrategy
from fasttree._core.splitter.training_data cimport TrainingDataView
from fasttree._core.statistics.target_sums cimport TargetView, is_classification


cdef inline Py_ssize_t set_feature_capacities(Splitter* splitter) noexcept nogil:
    """Set max_list_count and max_categorical_count, and return the maximum category count."""
    cdef const TrainingDataView* data = splitter.data
    cdef Py_ssize_t list_count = 0, categorical_count = 0, max_category_count = 0, feature
    for feature in range(data.feature_count):
        if needs_subset_search(data.columns + feature):
            categorical_count += 1
            max_category_count = max(max_category_count, data.columns[feature].category_count)
        else:
            list_count += 1 + data.columns[feature].is_nullable
    splitter.max_categorical_count = min(categorical_count, splitter.parameters.max_features)
    if splitter.max_presorted_rows:
        splitter.max_list_count = min(list_count, 2 * splitter.parameters.max_features)
    return max_category_count


cdef inline bint needs_residual_matrix(const Splitter* splitter) noexcept nogil:
    """Return whether sorted scans bound the gain of several outputs from the rows' residuals."""
    cdef const TargetView* targets = &splitter.data.targets
    return (
        targets.output_count > 1
        and not splitter.parameters.uses_random_splits
        and (not is_classification(targets) or splitter.strategy != SplitStrategy.SPARSE_STRATEGY)
    )


cdef inline int init_medians(
    Splitter* splitter, Arena* arena, Py_ssize_t row_count, Py_ssize_t max_category_count
) except -1 nogil:
    splitter.search.precomputed_gains = <PrecomputedGain*>allocate_zeroed(
        arena, row_count * sizeof(PrecomputedGain)
    )
    splitter.median_state.cancellation_token = &splitter.cancellation_token
    splitter.sorting_splitter.median_state = &splitter.median_state
    splitter.random_splitter.median_state = &splitter.median_state
    init_median_state(&splitter.median_state, arena, &splitter.data.targets, row_count)
    if splitter.max_categorical_count:
        init_category_medians(
            &splitter.category_medians, arena, &splitter.median_state, max_category_count
        )
    return 0


cdef inline int init_splitter(
    Splitter* splitter, Arena* arena, Py_ssize_t row_count
) except -1 nogil:
    """Allocate the buffers for a tree of `row_count` rows.

    `splitter` must be zeroed, except for its data, parameters, strategy and size limits. Release
    it with `free_strategies` and by freeing `arena`.
    """
    cdef const TargetView* targets = &splitter.data.targets
    cdef Py_ssize_t max_category_count = set_feature_capacities(splitter)
    init_split_search(
        &splitter.search, arena, &splitter.parameters, targets.sum_count, targets.output_count
    )
    splitter.sampled_features = allocate_feature_order(arena, splitter.data.feature_count)
    splitter.search.sampled_features = splitter.sampled_features
    init_node_summary(&splitter.summary, arena, targets.output_count)
    if needs_residual_matrix(splitter):
        init_residual_matrix(
            &splitter.sorting_splitter.residuals, arena, &splitter.search.traits, targets
        )
    init_strategies(splitter, arena, row_count)
    if splitter.max_categorical_count:
        init_categorical_splitter(
            &splitter.categorical_splitter, arena, max_category_count, targets.sum_count
        )
    if splitter.search.traits.uses_medians:
        init_medians(splitter, arena, row_count, max_category_count)
    return 0
