"""The switches over SplitStrategy.

A strategy provides `init_*_strategy`, `begin_*_search` (once per node) and `search_*_features`.
Its fixed-size buffers belong to the arena that it was initialized with. A strategy that also has
growable buffers provides `free_*_strategy`.
"""

from libc.stdint cimport int32_t

from fasttree._core.common.arena cimport Arena
from fasttree._core.data.column cimport needs_subset_search
from fasttree._core.splitter.histogram.histogram_splitter cimport (
    find_gathered_bins,
    resolve_split_neighbors,
)
from fasttree._core.splitter.partitioner cimport (
    PartitionCondition,
    init_partition_condition,
    partition_row_range,
)
from fasttree._core.splitter.random_splitter cimport set_random_split_neighbors
from fasttree._core.splitter.sparse_partitioner cimport partition_sparse_rows
from fasttree._core.splitter.splitter_state cimport Splitter, should_presort
from fasttree._core.splitter.strategies.histogram_strategy cimport (
    begin_histogram_search,
    free_histogram_strategy,
    init_histogram_strategy,
    search_histogram_features,
)
from fasttree._core.splitter.strategies.presorted_strategy cimport (
    begin_presorted_search,
    init_presorted_strategy,
    search_presorted_features,
)
from fasttree._core.splitter.strategies.random_strategy cimport (
    begin_random_search,
    init_random_strategy,
    search_random_features,
)
from fasttree._core.splitter.strategies.sorting_strategy cimport (
    begin_sorting_search,
    init_sorting_strategy,
    search_sorted_features,
)
from fasttree._core.splitter.strategies.sparse_strategy cimport (
    begin_sparse_search,
    free_sparse_strategy,
    init_sparse_strategy,
    search_sparse_features,
)
from fasttree._core.splitter.strategies.split_strategy cimport SplitStrategy
from fasttree._core.splitter.training_data cimport TrainingDataView
from fasttree._core.splitter.training_node cimport TrainingNode


cdef inline int init_strategies(
    Splitter* splitter, Arena* arena, Py_ssize_t row_count
) except -1 nogil:
    """Initialize the tree's strategy, and the presorted strategy if small nodes switch to it."""
    if splitter.strategy == SplitStrategy.HISTOGRAM_STRATEGY:
        init_histogram_strategy(splitter, arena)
    elif splitter.strategy == SplitStrategy.SORTING_STRATEGY:
        init_sorting_strategy(splitter, arena, row_count)
    elif splitter.strategy == SplitStrategy.RANDOM_STRATEGY:
        init_random_strategy(splitter, arena, row_count)
    elif splitter.strategy == SplitStrategy.SPARSE_STRATEGY:
        init_sparse_strategy(splitter, arena, row_count)
    if splitter.max_presorted_rows:
        init_presorted_strategy(splitter, arena)
    return 0


cdef inline void free_strategies(Splitter* splitter) noexcept nogil:
    """Free the growable buffers. `splitter` can be zeroed or partly initialized."""
    if splitter.strategy == SplitStrategy.HISTOGRAM_STRATEGY:
        free_histogram_strategy(splitter)
    elif splitter.strategy == SplitStrategy.SPARSE_STRATEGY:
        free_sparse_strategy(splitter)


cdef inline SplitStrategy select_node_strategy(
    const Splitter* splitter, const TrainingNode* node
) noexcept nogil:
    if node.list_count >= 0 or should_presort(splitter, node):
        return SplitStrategy.PRESORTED_STRATEGY
    return splitter.strategy


cdef inline int begin_strategy_search(
    Splitter* splitter, SplitStrategy strategy, TrainingNode* node
) except -1 nogil:
    """Compute what the searches of all the features of `node` have in common."""
    if strategy == SplitStrategy.PRESORTED_STRATEGY:
        begin_presorted_search(splitter, node)
    elif strategy == SplitStrategy.HISTOGRAM_STRATEGY:
        begin_histogram_search(splitter, node)
    elif strategy == SplitStrategy.SORTING_STRATEGY:
        begin_sorting_search(splitter)
    elif strategy == SplitStrategy.RANDOM_STRATEGY:
        begin_random_search(splitter)
    elif strategy == SplitStrategy.SPARSE_STRATEGY:
        begin_sparse_search(splitter)
    return 0


cdef inline int search_threshold_splits(
    Splitter* splitter, SplitStrategy strategy, int32_t start, int32_t end
) except -1 nogil:
    """Search the features of `sampled_features[start:end]` that are split by a threshold."""
    if strategy == SplitStrategy.PRESORTED_STRATEGY:
        search_presorted_features(splitter)
    elif strategy == SplitStrategy.HISTOGRAM_STRATEGY:
        search_histogram_features(splitter, start, end)
    elif strategy == SplitStrategy.SORTING_STRATEGY:
        search_sorted_features(splitter, start, end)
    elif strategy == SplitStrategy.RANDOM_STRATEGY:
        search_random_features(splitter, start, end)
    elif strategy == SplitStrategy.SPARSE_STRATEGY:
        search_sparse_features(splitter, start, end)
    return 0


cdef inline int resolve_best_threshold(Splitter* splitter, int32_t feature) except -1 nogil:
    """Set the best split's neighbors to the sort keys whose midpoint is its threshold.

    This is for a node outside the presorted block. The sorting splitter sets them as it scans.
    """
    if needs_subset_search(splitter.data.columns + feature):
        return 0
    if splitter.parameters.uses_random_splits:
        set_random_split_neighbors(
            &splitter.random_splitter, splitter.data.columns + feature, &splitter.search.best_split
        )
    elif splitter.strategy == SplitStrategy.HISTOGRAM_STRATEGY:
        resolve_split_neighbors(&splitter.histogram_splitter, &splitter.search, feature)
    return 0


cdef inline void partition_node_rows(
    Splitter* splitter, const TrainingNode* node, int32_t feature
) noexcept nogil:
    """Partition the rows of a node outside the presorted block by its best split."""
    cdef const TrainingDataView* data = splitter.data
    cdef PartitionCondition condition
    init_partition_condition(
        &condition, data.columns, &data.binned, feature, node.row_count,
        &splitter.search.best_split, splitter.categorical_splitter.goes_left,
    )
    if splitter.strategy == SplitStrategy.SPARSE_STRATEGY:
        partition_sparse_rows(
            &data.sparse, &condition, node, feature, data.rows, data.scratch_rows,
            splitter.sorting_splitter.entries,
        )
        return
    # These two strategies have already read the feature, in the order of the node's rows.
    if splitter.strategy == SplitStrategy.HISTOGRAM_STRATEGY:
        condition.gathered_bins = find_gathered_bins(&splitter.histogram_splitter, feature)
        condition.original_rows = data.original_rows
    elif (
        splitter.strategy == SplitStrategy.RANDOM_STRATEGY and condition.category_goes_left == NULL
    ):
        condition.sort_keys = splitter.random_splitter.best_sort_keys
    partition_row_range(
        &condition, data.rows + node.start, node.row_count, data.scratch_rows + node.start
    )
