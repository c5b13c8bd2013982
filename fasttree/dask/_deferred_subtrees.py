"""Construction of small subtrees: the rows of a node move to one worker's local builder."""

import heapq
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fasttree._core.binning.training_cache import TrainingCache
from fasttree._core.builder.binary_builder import BinaryTreeBuilder
from fasttree._core.builder.subtree_buffer import SubtreeBuffer
from fasttree._core.builder.tree_parameters import TreeParameters
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.targets import Targets
from fasttree._core.distributed.partition_tasks import (
    FeatureValues,
    NodeRowRanges,
    concatenate_targets,
)
from fasttree.dask._features import concatenate_feature_values, take_feature_rows

if TYPE_CHECKING:
    from fasttree.dask._executor import PartitionExecutor


class DeferredSubtree(NamedTuple):
    """A node whose subtree will be built on one worker."""

    row_count: int
    node_id: int
    serialized_node: bytes


class RowBatch(NamedTuple):
    """The rows that one partition contributes to a batch of nodes."""

    feature_values: FeatureValues
    targets: Targets
    node_slices: list[slice]  # [node]


def extract_row_batch(
    node_ids: list[int], feature_values: FeatureValues, targets: Targets, row_ranges: NodeRowRanges
) -> RowBatch:
    node_rows = [row_ranges.get_node_rows(node_id) for node_id in node_ids]
    offsets, rows = accumulate(map(len, node_rows), initial=0), np.concatenate(node_rows)
    return RowBatch(
        take_feature_rows(feature_values, rows),
        targets.take_rows(rows),
        [slice(*bounds) for bounds in pairwise(offsets)],
    )


def build_subtree_batch(
    batch: list[DeferredSubtree], parameters: TreeParameters, *row_batches: RowBatch
) -> list[SubtreeBuffer]:
    """Build the subtree of each node in `batch` from the rows of all partitions."""
    subtrees = []
    for batch_index, node in enumerate(batch):
        feature_values = concatenate_feature_values(
            [
                take_feature_rows(row_batch.feature_values, row_batch.node_slices[batch_index])
                for row_batch in row_batches
            ]
        )
        targets = concatenate_targets(
            [
                row_batch.targets.take_rows(row_batch.node_slices[batch_index])
                for row_batch in row_batches
            ]
        )
        builder = BinaryTreeBuilder(
            TrainingCache(FeatureMatrix(feature_values)),
            targets,
            parameters,
            ThreadPool(1),
            node_by_node=False,
            root_state=node.serialized_node,
        )
        builder.build_all_subtrees()
        subtrees.append(builder.root.subtree)
    return subtrees


def schedule_subtree_batches(
    subtrees: list[DeferredSubtree], thread_workers: list[str], max_rows: int
) -> list[tuple[str, list[DeferredSubtree]]]:
    """Return (worker address, batch) pairs, with at most `max_rows` rows per batch.

    `thread_workers` has the worker address of each thread. The largest remaining subtree goes to
    the thread with the fewest rows.
    """
    loads = [(0, thread_index) for thread_index in range(len(thread_workers))]
    open_batches: list[list[DeferredSubtree]] = [[] for _ in thread_workers]
    remaining_capacities, batches = [0] * len(thread_workers), []
    for node in sorted(subtrees, reverse=True):
        load, thread_index = loads[0]
        heapq.heapreplace(loads, (load + node.row_count, thread_index))
        if node.row_count > remaining_capacities[thread_index]:
            open_batches[thread_index], remaining_capacities[thread_index] = [], max_rows
            batches.append((thread_workers[thread_index], open_batches[thread_index]))
        open_batches[thread_index].append(node)
        remaining_capacities[thread_index] -= node.row_count
    return batches


def build_subtrees_on_workers(
    executor: "PartitionExecutor",
    subtrees: list[DeferredSubtree],
    parameters: TreeParameters,
    max_rows: int,
    *arguments: Any,
) -> Iterator[tuple[DeferredSubtree, SubtreeBuffer]]:
    """Yield each of the `subtrees` with its nodes.

    `arguments` are the grouped feature values, targets and row ranges for extract_row_batch.
    """
    thread_workers = [
        worker_address
        for worker_address, thread_count in executor.get_worker_resources()[0].items()
        for _ in range(thread_count)
    ]
    executor.require_workers(thread_workers)
    pending = deque(schedule_subtree_batches(subtrees, thread_workers, max_rows))
    running: deque[tuple[list[DeferredSubtree], Any]] = deque()
    while pending or running:
        # Limit the number of running batches, because their rows occupy worker memory.
        while pending and len(running) < 2 * len(thread_workers):
            worker_address, batch = pending.popleft()
            row_batches = executor.map_partitions(
                partial(extract_row_batch, [node.node_id for node in batch]), *arguments
            )
            future = executor.combine_partitions(
                partial(build_subtree_batch, batch, parameters), row_batches, worker_address
            )
            running.append((batch, future))
        batch, future = running.popleft()
        yield from zip(batch, executor.gather_results([future])[0], strict=True)
