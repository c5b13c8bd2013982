"""Level-wise construction of a tree from partitions that stay on their workers.

All nodes of one depth go through the same steps together, so the number of round trips does not
depend on the number of nodes: fixed-point scaling, histograms, refinement requests and row
partitioning. A node that fits on one worker is deferred, and the local builder finishes it there.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.builder.best_first import (
    BestFirstGainLimit,
    prune_to_selected_splits,
    select_best_first_splits,
)
from fasttree._core.builder.subtree_scheduler import SubtreeTask, assemble_subtrees
from fasttree._core.builder.tree_parameters import TreeParameters
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.common.tuning import get_tuning
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.targets import Targets
from fasttree._core.distributed.coordinator import NodeSearchState, SplitCoordinator
from fasttree._core.distributed.partition_tasks import (
    NodeBatch,
    RefinementResponse,
    accumulate_node_histograms,
    accumulate_node_sums,
    apply_node_splits,
    bin_partition,
    create_root_row_ranges,
    get_multivalued_bins,
    merge_refinement_responses,
    merge_scale_pass_results,
    process_refinement_requests,
    run_node_scale_pass,
)
from fasttree._core.tree.node_arrays import NodeArrays
from fasttree.dask._deferred_subtrees import DeferredSubtree, build_subtrees_on_workers
from fasttree.dask._features import compute_row_bytes
from fasttree.dask._loader import DistributedDataset
from fasttree.dask._refinement import TransferCostModel, search_level_splits

if TYPE_CHECKING:
    from fasttree.dask._executor import PartitionExecutor

MIN_SUBTREE_BATCH_BYTES = 4 << 20  # less data is not worth dividing among threads
REFINEMENT_BYTES_PER_ROW = 4  # the estimated size of the refinement responses of one level
TARGET_BYTES_PER_ROW = 16  # a float64 target and a float64 weight


class DaskTreeBuilder:
    """The TreeBuilder for a dataset that is distributed over Dask workers."""

    def __init__(
        self,
        executor: "PartitionExecutor",
        dataset: DistributedDataset,
        report_progress: Callable[[str], None],
    ) -> None:
        self.executor, self.dataset, self.report_progress = executor, dataset, report_progress

    def build_tree(
        self, targets: Targets, parameters: TreeParameters, max_leaves: int, thread_pool: ThreadPool
    ) -> NodeArrays:
        """Build a tree on all rows of the dataset. The workers' threads replace `thread_pool`."""
        if targets is not self.dataset.global_targets:
            raise ValueError(
                "targets must be dataset.global_targets, because DaskTreeBuilder cannot build a "
                "tree on a sample of the rows."
            )
        return LevelwiseBuilder(
            self.executor, self.dataset, parameters, max_leaves, self.report_progress
        ).build_all_levels()


class FrontierNode:
    """A node of the tree level that is being built."""

    def __init__(self, task: SubtreeTask, node_id: int, min_path_gain: float) -> None:
        self.task = task
        self.node_id = node_id  # the index into NodeRowRanges.ranges
        self.search_state: NodeSearchState = task.pending_node
        self.min_path_gain = min_path_gain  # the minimum gain of the splits above this node
        # Both are set if this node's histogram can be computed by subtraction.
        self.parent_histogram: NDArray[np.int64] | None = None
        self.sibling: FrontierNode | None = None


class LevelwiseBuilder:
    """The state of the construction of one tree."""

    def __init__(
        self,
        executor: "PartitionExecutor",
        dataset: DistributedDataset,
        parameters: TreeParameters,
        max_leaves: int,
        report_progress: Callable[[str], None],
    ) -> None:
        self.executor = executor
        self.parameters = parameters
        self.max_leaves = max_leaves
        self.report_progress = report_progress
        self.feature_values = dataset.feature_values
        self.targets = dataset.targets
        self.global_targets = dataset.global_targets
        self.meta = dataset.feature_metadata.meta
        bin_function = executor.wrap_with_spilling(
            partial(bin_partition, dataset.feature_metadata.binning)
        )
        self.binned_matrices = executor.map_partitions(bin_function, self.feature_values)
        self.row_ranges = executor.map_partitions(create_root_row_ranges, self.targets)
        self.next_node_id = 1
        multivalued_bins = executor.collect_partitions(get_multivalued_bins, self.binned_matrices)
        binning = dataset.feature_metadata.binning._replace(
            is_multivalued=np.bitwise_or.reduce(multivalued_bins)
        )
        self.coordinator = SplitCoordinator(
            FeatureMatrix(self.meta).column_views, binning, self.global_targets, parameters
        )

        thread_counts, max_task_bytes = executor.get_worker_resources()
        self.worker_count = len(thread_counts)
        self.partition_count = sum(map(len, executor.partition_groups))
        self.row_bytes = compute_row_bytes(self.meta) + TARGET_BYTES_PER_ROW
        thread_count = sum(thread_counts.values())
        bytes_per_batch = max(
            self.global_targets.row_count * self.row_bytes // (2 * thread_count),
            MIN_SUBTREE_BATCH_BYTES,
        )
        self.max_subtree_rows = (
            min(max_task_bytes, bytes_per_batch, get_tuning().max_local_subtree_bytes)
            // self.row_bytes
        )
        self.cost_model = TransferCostModel.from_targets(
            self.global_targets, self.partition_count, max_task_bytes
        )
        self.deferred_nodes: list[FrontierNode] = []
        self.gain_limit = BestFirstGainLimit(max_leaves)

    def build_all_levels(self) -> NodeArrays:
        root = SubtreeTask(self.coordinator.create_root(self.global_targets.row_count))
        level = [FrontierNode(root, 0, math.inf)]
        while level:
            row_count = sum(node.task.row_count for node in level)
            self.report_progress(
                f"Level {level[0].search_state.depth}: {len(level):,} nodes, {row_count:,} rows"
            )
            level = self.build_level(level)
        self.binned_matrices.clear()
        self.build_deferred_subtrees()
        selected_splits = None
        if self.max_leaves < self.global_targets.row_count:
            # Every subtree is complete, so the callback has nothing to build.
            selected_splits = select_best_first_splits(root, self.max_leaves, lambda *_: None, 1)
        nodes = assemble_subtrees(root, self.global_targets.value_count, 1, ThreadPool(1))
        if selected_splits is None:
            return nodes
        return prune_to_selected_splits(nodes, selected_splits)

    def build_level(self, level: list[FrontierNode]) -> list[FrontierNode]:
        distributed_nodes: list[FrontierNode] = []
        for node in level:
            (self.deferred_nodes if self.should_defer(node) else distributed_nodes).append(node)
        self.rescale_nodes([node for node in distributed_nodes if not node.search_state.has_scale])
        self.run_scale_passes(distributed_nodes, self.coordinator.impurity_passes)
        splittable_nodes = [node for node in distributed_nodes if self.can_split(node)]
        self.build_histograms(splittable_nodes)
        process_requests = partial(self.request_refinements, self.make_node_batch(splittable_nodes))
        search_level_splits(
            self.coordinator,
            [node.search_state for node in splittable_nodes],
            self.cost_model,
            process_requests,
        )
        return self.split_nodes(distributed_nodes)

    def can_split(self, node: FrontierNode) -> bool:
        return (
            not node.search_state.is_leaf and node.min_path_gain >= self.gain_limit.get_min_gain()
        )

    def should_defer(self, node: FrontierNode) -> bool:
        """Return whether to build the subtree of `node` on one worker.

        It must fit in memory, and moving its rows must cost no more than its remaining levels.
        """
        search_state, row_count = node.search_state, node.task.row_count
        remaining_depth = (
            self.parameters["max_depth"] - search_state.depth if self.can_split(node) else 0
        )
        # Workers receive rows in parallel, while all responses go to the one client.
        level_bytes = (
            8 * self.coordinator.histogram_word_count * max(self.partition_count, 8)
            + REFINEMENT_BYTES_PER_ROW * row_count * self.worker_count
        )
        return (
            row_count <= self.max_subtree_rows
            and remaining_depth * level_bytes >= row_count * self.row_bytes
        )

    def make_node_batch(self, nodes: list[FrontierNode]) -> NodeBatch:
        node_ids = [node.node_id for node in nodes]
        serialized_nodes = [node.search_state.serialize_state() for node in nodes]
        return NodeBatch(self.parameters["criterion"], node_ids, serialized_nodes)

    def run_scale_passes(self, nodes: list[FrontierNode], pass_indices: Sequence[int]) -> None:
        if not nodes:
            return
        for pass_index in pass_indices:
            run_pass = partial(run_node_scale_pass, self.make_node_batch(nodes), pass_index)
            partition_results = self.executor.collect_partitions(
                run_pass, self.targets, self.row_ranges
            )
            for node, result in zip(
                nodes, merge_scale_pass_results(*partition_results), strict=True
            ):
                node.search_state.apply_pass_result(pass_index, result)

    def rescale_nodes(self, nodes: list[FrontierNode]) -> None:
        if not nodes:
            return
        self.run_scale_passes(nodes, self.coordinator.scale_passes)
        accumulate = partial(accumulate_node_sums, self.make_node_batch(nodes))
        shape = len(nodes), self.global_targets.sum_count
        sums = self.executor.sum_partitions(accumulate, shape, self.targets, self.row_ranges)
        for node, node_sums in zip(nodes, sums, strict=True):
            node.search_state.set_rescaled_sums(node_sums)

    def build_histograms(self, nodes: list[FrontierNode]) -> None:
        """Build the histogram of each node, and start its split search.

        The histogram of the larger child is that of its parent minus that of its sibling.
        """
        if not nodes:
            return
        accumulated_nodes = list(dict.fromkeys(node.sibling or node for node in nodes))
        accumulate = partial(accumulate_node_histograms, self.make_node_batch(accumulated_nodes))
        shape = len(accumulated_nodes), self.coordinator.histogram_word_count
        arguments = self.feature_values, self.binned_matrices, self.targets, self.row_ranges
        histograms = dict(
            zip(
                accumulated_nodes,
                self.executor.sum_partitions(accumulate, shape, *arguments),
                strict=True,
            )
        )
        for node in nodes:
            histogram = histograms[node.sibling or node]
            node.search_state.start_search(
                histogram if node.parent_histogram is None else node.parent_histogram - histogram
            )

    def request_refinements(self, batch: NodeBatch, requests: NDArray[Any]) -> RefinementResponse:
        process_requests = partial(process_refinement_requests, batch, requests)
        arguments = self.feature_values, self.binned_matrices, self.targets, self.row_ranges
        merged: RefinementResponse = self.executor.reduce_partitions(
            process_requests, merge_refinement_responses, *arguments
        )
        return merged

    def split_nodes(self, nodes: list[FrontierNode]) -> list[FrontierNode]:
        """Record the splits of `nodes`, start partitioning their rows, and return the children."""
        children, splits = [], []
        for node in nodes:
            histogram, node.parent_histogram, node.sibling = node.search_state.histogram, None, None
            node.task.set_subtree(node.search_state.finalize_node())
            if (gain := node.task.subtree.list_gains_and_sizes()[0][0]) is None:
                continue
            min_path_gain = min(node.min_path_gain, gain)
            self.gain_limit.add_split(min_path_gain)
            if node.search_state.partition_arguments is None:
                for leaf in node.task.children:
                    leaf.set_subtree(leaf.pending_node.finalize_node())
                continue
            splits.append((node.node_id, node.search_state.partition_arguments))
            child_nodes = [
                FrontierNode(task, self.next_node_id + is_right, min_path_gain)
                for is_right, task in enumerate(node.task.children)
            ]
            smaller, larger = sorted(child_nodes, key=lambda child: child.task.row_count)
            if smaller.search_state.has_scale and larger.search_state.has_scale:
                larger.parent_histogram, larger.sibling = histogram, smaller
            children += child_nodes
            self.next_node_id += 2
        if splits:
            arguments = self.feature_values, self.binned_matrices, self.targets, self.row_ranges
            self.row_ranges = self.executor.map_partitions(
                partial(apply_node_splits, splits), *arguments
            )
        return children

    def build_deferred_subtrees(self) -> None:
        if not self.deferred_nodes:
            return
        parameters = self.parameters.copy()
        parameters["min_gain"] = max(parameters["min_gain"], self.gain_limit.get_min_gain())
        tasks = {node.node_id: node.task for node in self.deferred_nodes}
        subtrees = [
            DeferredSubtree(node.task.row_count, node.node_id, node.search_state.serialize_state())
            for node in self.deferred_nodes
        ]
        arguments = self.feature_values, self.targets, self.row_ranges
        results = build_subtrees_on_workers(
            self.executor, subtrees, parameters, self.max_subtree_rows, *arguments
        )
        for finished_count, (node, subtree) in enumerate(results, 1):
            self.report_progress(f"Finished {finished_count:,} of {len(tasks):,} subtrees")
            tasks[node.node_id].set_subtree(subtree)
