"""The construction of a binary tree, depth first or best first, and the choice of its strategy."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.binned_arrays import BinnedMatrix
from fasttree._core.binning.training_cache import TrainingCache
from fasttree._core.builder.best_first import prune_to_selected_splits, select_best_first_splits
from fasttree._core.builder.subtree_scheduler import (
    ParallelTreeBuilder,
    SubtreeTask,
    list_tasks_in_preorder,
)
from fasttree._core.builder.tree_parameters import TreeParameters
from fasttree._core.common.cpu_dispatch import DispatchedModule
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.common.tuning import get_tuning
from fasttree._core.criteria.registry import get_criterion_traits
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.feature_ranks import MAX_RANKED_ROWS
from fasttree._core.data.targets import Targets
from fasttree._core.splitter.strategies.split_strategy import SplitStrategy
from fasttree._core.tree.node_arrays import NodeArrays

if TYPE_CHECKING:
    from fasttree._core.builder import binary_builder_kernel
    from fasttree._core.builder.binary_builder_kernel import BinarySubtreeBuilder
else:
    binary_builder_kernel = DispatchedModule("fasttree._core.builder.binary_builder_kernel")

MAX_UNBINNED_ROWS = 1500  # a training set up to this size is one presorted block
MAX_BLOCK_ELEMENTS = 2**21  # rows times (features + outputs)
MAX_HISTOGRAM_CHUNK_ELEMENTS = 2**24  # rows times features that a thread accumulates in one call
# With fewer rows per leaf, best-first growth builds entire blocks and discards the surplus splits.
MIN_LEAF_ROWS_FOR_SINGLE_STEPS = 50


class BinaryTreeBuilder(ParallelTreeBuilder["BinarySubtreeBuilder"]):
    """Builds one binary tree, or the subtree of the serialized node `root_state`.

    `node_by_node` makes best-first growth split small nodes one at a time too.
    """

    def __init__(
        self,
        cache: TrainingCache,
        targets: Targets,
        parameters: TreeParameters,
        thread_pool: ThreadPool,
        *,
        node_by_node: bool,
        root_state: bytes | None = None,
    ) -> None:
        feature_matrix = cache.feature_matrix
        self.tuning = get_tuning()
        self.subtree_builder_type = binary_builder_kernel.BinarySubtreeBuilder
        self.thread_pool = thread_pool
        self.builds_node_by_node = node_by_node
        self.min_gain = parameters["min_gain"]
        self.feature_count = feature_matrix.feature_count
        self.value_count, self.output_count = targets.value_count, targets.output_count

        strategy = select_split_strategy(feature_matrix, targets, parameters)
        binned = sorted_columns = row_major_copy = None
        max_presorted_rows = 0
        if strategy is SplitStrategy.HISTOGRAM_STRATEGY:
            binned = cache.get_cart_bins(thread_pool)
            sorts_each_node = node_by_node or parameters["max_features"] < self.feature_count
            max_presorted_rows = self.tuning.max_presorted_rows or choose_max_presorted_rows(
                binned, targets, sorts_each_node=sorts_each_node
            )
        elif strategy is SplitStrategy.SORTING_STRATEGY:
            max_presorted_rows = self.tuning.max_presorted_rows or choose_unbinned_block_rows(
                feature_matrix, targets, parameters, thread_pool
            )
        elif strategy is SplitStrategy.RANDOM_STRATEGY:
            row_major_copy = get_row_major_copy(cache, parameters)
        elif strategy is SplitStrategy.SPARSE_STRATEGY:
            sorted_columns = cache.get_sorted_columns(thread_pool)
        self.context = binary_builder_kernel.BuildContext(
            feature_matrix.column_views,
            targets,
            parameters,
            strategy,
            max_presorted_rows,
            self.tuning,
            binned=binned,
            ranks=cache.ranks,
            sorted_columns=sorted_columns,
            row_major_copy=row_major_copy,
        )
        self.max_serial_rows = self.context.max_presorted_rows
        self.root = SubtreeTask(self.context.create_root(root_state))
        if strategy is SplitStrategy.HISTOGRAM_STRATEGY:
            self.build_histogram(self.root)

    def create_subtree_builder(self) -> "BinarySubtreeBuilder":
        return self.subtree_builder_type(self.context, self.thread_pool.is_canceled)

    def build_histogram(self, task: SubtreeTask) -> None:
        """Build the histogram of the task's node on all threads."""
        self.thread_pool.parallel_for_range(
            lambda thread_index, start, end: self.get_subtree_builder(
                thread_index
            ).accumulate_histogram(task.pending_node, start, end),
            task.row_count,
            max_chunk_size=MAX_HISTOGRAM_CHUNK_ELEMENTS // self.feature_count,
        )

    def run_subtree_task(
        self, thread_index: int, task: SubtreeTask, *, single_step: bool, pending_count: int
    ) -> None:
        task.set_subtree(
            self.get_subtree_builder(thread_index).build_subtree(
                task.pending_node, self.min_gain, single_step=single_step
            )
        )
        if pending_count * self.context.histogram_bytes > self.tuning.max_pending_histogram_bytes:
            for child in task.children:
                child.pending_node.free_histogram()

    def split_in_parallel(self, task: SubtreeTask) -> None:
        task.set_subtree(
            self.get_subtree_builder(0).build_subtree(
                task.pending_node, self.min_gain, single_step=True, defers_large_histograms=True
            )
        )
        for child, sibling in zip(task.children, reversed(task.children), strict=True):
            if child.pending_node.needs_sibling_subtraction:
                self.build_histogram(sibling)
                child.pending_node.subtract_sibling_histogram(
                    sibling.pending_node, self.context.histogram_bytes
                )

    def build_best_first(self, max_leaves: int) -> NodeArrays:
        max_rows = 0 if self.builds_node_by_node else self.max_serial_rows

        def run_tasks(tasks: list[SubtreeTask], pending_count: int) -> None:
            self.thread_pool.parallel_for(
                lambda thread_index, task: self.run_subtree_task(
                    thread_index,
                    task,
                    single_step=task.row_count > max_rows,
                    pending_count=pending_count,
                ),
                tasks,
            )

        selected = select_best_first_splits(
            self.root, max_leaves, run_tasks, self.thread_pool.thread_count
        )
        for task in list_tasks_in_preorder(self.root):
            if not task.is_built:  # an infinite min_gain records the node as a leaf
                task.set_subtree(
                    self.get_subtree_builder(0).build_subtree(
                        task.pending_node, math.inf, single_step=False
                    )
                )
        return prune_to_selected_splits(self.assemble_nodes(), selected)


def select_split_strategy(
    feature_matrix: FeatureMatrix, targets: Targets, parameters: TreeParameters
) -> SplitStrategy:
    """Return the strategy for the nodes that are too large for the presorted block."""
    if feature_matrix.sparse is not None:
        return SplitStrategy.SPARSE_STRATEGY
    if parameters["uses_random_splits"]:
        return SplitStrategy.RANDOM_STRATEGY
    max_unbinned_rows = get_tuning().max_presorted_rows or MAX_UNBINNED_ROWS
    if targets.row_count > max_unbinned_rows and supports_histograms(targets, parameters):
        return SplitStrategy.HISTOGRAM_STRATEGY
    return SplitStrategy.SORTING_STRATEGY


def supports_histograms(targets: Targets, parameters: TreeParameters) -> bool:
    return (
        targets.output_count == 1 and get_criterion_traits(parameters["criterion"]).has_upper_bounds
    )


def get_row_major_copy(cache: TrainingCache, parameters: TreeParameters) -> NDArray[Any] | None:
    """Return the matrix from which the random strategy computes upper bounds, if it does."""
    is_supported = get_criterion_traits(parameters["criterion"]).has_upper_bounds
    is_faster = parameters["max_features"] >= get_tuning().min_row_major_features
    return cache.get_row_major_copy() if is_supported and is_faster else None


def precompute_forest_caches(
    cache: TrainingCache,
    targets: Targets,
    parameters: TreeParameters,
    tree_count: int,
    thread_pool: ThreadPool,
) -> None:
    """Compute the entries of `cache` that all trees use, on all threads."""
    feature_matrix = cache.feature_matrix
    strategy = select_split_strategy(feature_matrix, targets, parameters)
    if strategy is SplitStrategy.SPARSE_STRATEGY:
        cache.get_sorted_columns(thread_pool)
        return
    if strategy is SplitStrategy.RANDOM_STRATEGY:
        get_row_major_copy(cache, parameters)
        return
    if strategy is SplitStrategy.HISTOGRAM_STRATEGY:
        cache.get_cart_bins(thread_pool)
    if cache.ranks is None and feature_matrix.row_count <= MAX_RANKED_ROWS:
        sort_count = tree_count * estimate_sorts_per_element(feature_matrix, targets, parameters)
        if sort_count >= get_tuning().min_sorts_for_ranking:
            cache.precompute_ranks(thread_pool)


def estimate_sorts_per_element(
    feature_matrix: FeatureMatrix, targets: Targets, parameters: TreeParameters
) -> float:
    """Estimate the sorting work of one tree, relative to ranking the entire matrix once."""
    # Only small nodes sort. Few rows reach one under a low max_depth, or if one class dominates.
    if targets.row_count >> min(parameters["max_depth"], 32) >= 100:
        return 0
    row_fraction = 1.0
    if targets.labels is not None and targets.output_count == 1:
        minority_fraction = 1 - np.bincount(targets.labels).max() / feature_matrix.row_count
        row_fraction = min(8 * minority_fraction, 1)
    # Without feature sampling, a block is sorted once instead of at every node.
    feature_fraction = parameters["max_features"] / feature_matrix.feature_count
    return row_fraction * (feature_fraction if feature_fraction < 1 else 1 / 8)


def choose_max_presorted_rows(
    binned: BinnedMatrix, targets: Targets, *, sorts_each_node: bool
) -> int:
    """Return the node size at which bounding all bins costs about as much as scanning all rows."""
    histogram_size = binned.bin_counts.mean() * targets.sum_count
    row_count = int(min(1.5 * histogram_size, 4096))
    return max(row_count // 3, 160) if sorts_each_node else max(row_count, 256)


def choose_unbinned_block_rows(
    feature_matrix: FeatureMatrix,
    targets: Targets,
    parameters: TreeParameters,
    thread_pool: ThreadPool,
) -> int:
    """Return the capacity of the presorted block under the sorting strategy."""
    if supports_histograms(targets, parameters):  # the training set is too small for them
        return MAX_UNBINNED_ROWS
    # Larger nodes sort again at every depth, so only memory and load balance limit the block.
    rows_per_task = targets.row_count // (4 * thread_pool.thread_count - 3)
    max_rows = MAX_BLOCK_ELEMENTS // (feature_matrix.feature_count + targets.output_count)
    return max(min(rows_per_task, max_rows), 256)


def build_binary_tree(
    cache: TrainingCache,
    targets: Targets,
    parameters: TreeParameters,
    max_leaves: int,
    thread_pool: ThreadPool,
) -> NodeArrays:
    """Return the nodes of an unpruned binary tree with at most `max_leaves` leaves."""
    node_by_node = max_leaves * MIN_LEAF_ROWS_FOR_SINGLE_STEPS < targets.row_count
    builder = BinaryTreeBuilder(cache, targets, parameters, thread_pool, node_by_node=node_by_node)
    if max_leaves < targets.row_count:
        return builder.build_best_first(max_leaves)
    builder.build_all_subtrees()
    return builder.assemble_nodes()
