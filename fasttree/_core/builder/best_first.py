"""The selection of a binary tree's splits in descending order of gain, under `max_leaf_nodes`."""

import heapq
import itertools
from collections.abc import Callable

import numpy as np

from fasttree._core.builder.subtree_scheduler import SubtreeTask
from fasttree._core.tree.node_arrays import NodeArrays, collapse_subtrees

GAIN_ROUNDING_TOLERANCE = 1e-9  # covers the rounding of gains in select_best_first_splits

GainsAndSizes = list[tuple[float | None, int]]
SplitLocation = tuple[SubtreeTask, int]  # a task, and the preorder index of a node in its subtree


class BestFirstGainLimit:
    """The `max_leaves` stopping rule for a builder that does not split in order of gain.

    The path gain of a split is the minimum gain on the path from the root to it, inclusive.
    Best-first growth selects splits in descending order of path gain. Once `max_leaves - 1` splits
    are known, it therefore selects no split whose path gain is below all of theirs.
    """

    def __init__(self, max_leaves: int) -> None:
        self.max_leaves = max_leaves
        self.path_gains: list[float] = []  # a min-heap of the max_leaves - 1 highest

    def add_split(self, path_gain: float) -> None:
        heapq.heappush(self.path_gains, path_gain)
        if len(self.path_gains) >= self.max_leaves:
            heapq.heappop(self.path_gains)

    def get_min_gain(self) -> float:
        """Return the path gain below which `select_best_first_splits` cannot select a split."""
        if len(self.path_gains) + 1 < self.max_leaves:
            return 0
        return self.path_gains[0] * (1 - GAIN_ROUNDING_TOLERANCE)


def select_best_first_splits(
    root: SubtreeTask,
    max_leaves: int,
    run_tasks: Callable[[list[SubtreeTask], int], None],
    thread_count: int,
) -> list[SplitLocation]:
    """Return the splits of the best-first tree that has at most `max_leaves` leaves.

    `run_tasks(tasks, pending_count)` is called for the tasks whose nodes are needed next, with the
    number of splits in the heap.
    """
    heap: list[tuple[float, int, SubtreeTask, GainsAndSizes, int]] = []
    selected: list[SplitLocation] = []
    insertion_order = itertools.count()

    def push_split(task: SubtreeTask, gains_and_sizes: GainsAndSizes, node: int) -> None:
        if (gain := gains_and_sizes[node][0]) is not None:
            # Gains are rounded to 11 digits, so that those which differ only by rounding error tie.
            # The node that was pushed first wins a tie.
            heapq.heappush(
                heap, (-float(f"{gain:.10e}"), next(insertion_order), task, gains_and_sizes, node)
            )

    if not root.is_built:
        run_tasks([root], 0)
    push_split(root, root.subtree.list_gains_and_sizes(), 0)
    while heap:
        _, _, task, gains_and_sizes, node = heapq.heappop(heap)
        selected.append((task, node))
        if len(selected) + 1 == max_leaves:
            break
        if not task.children:
            push_split(task, gains_and_sizes, node + 1)
            push_split(task, gains_and_sizes, node + 1 + gains_and_sizes[node + 1][1])
            continue
        if not task.children[0].is_built:
            # The children of the splits near the top of the heap occupy the other threads.
            lookahead_count = min(8 * (thread_count - 1), (max_leaves - len(selected)) // 4)
            lookahead_tasks = [
                child for item in heap[:lookahead_count] for child in item[2].children
            ]
            run_tasks(
                [
                    candidate
                    for candidate in task.children + lookahead_tasks
                    if not candidate.is_built
                ],
                len(heap),
            )
        for child in task.children:
            push_split(child, child.subtree.list_gains_and_sizes(), 0)
    return selected


def prune_to_selected_splits(nodes: NodeArrays, selected: list[SplitLocation]) -> NodeArrays:
    """Return a copy of the assembled `nodes` in which only the `selected` nodes are splits."""
    stays_split = np.zeros(len(nodes["feature"]), bool)
    stays_split[[task.node_start + node for task, node in selected]] = True
    return collapse_subtrees(nodes, stays_split)
