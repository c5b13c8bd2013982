"""The scheduling of subtree tasks on threads, and the assembly of their results into one tree.

A task either builds the entire subtree of a node, or splits the node once and creates a task for
each child. Binary and multiway trees use the same scheduler.
"""

import heapq
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from fasttree._core.builder.subtree_buffer import SubtreeBuffer
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.tree.node_arrays import NodeArrays, allocate_node_arrays
from fasttree._utils.caching import cached_property

TASKS_PER_THREAD = 8  # enough for the threads to finish at about the same time
MAX_PENDING_ROW_RATIO = 3  # rows in unfinished tasks, relative to the rows of the root
SubtreeBuilderT = TypeVar("SubtreeBuilderT")


class SubtreeTask:
    """A pending node and, once the task has run, the nodes that were built from it."""

    subtree: SubtreeBuffer
    node_start = 0  # the index of its first node in the assembled tree
    node_end = 0
    category_offset = 0

    def __init__(self, pending_node: Any) -> None:
        self.pending_node = pending_node
        self.row_count: int = pending_node.row_count
        self.children: list[SubtreeTask] = []
        self.is_built = False

    def set_subtree(self, subtree: SubtreeBuffer) -> None:
        self.subtree, self.is_built = subtree, True
        self.children = [SubtreeTask(pending_node) for pending_node in subtree.pending_children]


class SubtreeQueue:
    """A thread-safe priority queue of tasks, in descending order of row count."""

    def __init__(self, root: SubtreeTask) -> None:
        self.task_heap = [(-root.row_count, id(root), root)]
        self.unfinished_count = 1
        self.unfinished_row_count = root.row_count
        # A KeyboardInterrupt can leave a threading.Condition locked, so this uses a plain lock.
        self.lock = threading.Lock()
        # One signal per queued task, and one that tells the threads to stop.
        self.ready_signals: SimpleQueue[None] = SimpleQueue()
        self.ready_signals.put(None)

    def run_next_task(self, run_task: Callable[[SubtreeTask], None]) -> bool:
        """Wait for a task, run it and queue its children. Return False if no task remains."""
        self.ready_signals.get()
        with self.lock:
            if not self.unfinished_count:
                self.ready_signals.put(None)
                return False
            task = heapq.heappop(self.task_heap)[-1]
        run_task(task)
        with self.lock:
            if self.unfinished_count:
                self.unfinished_count += len(task.children) - 1
            self.unfinished_row_count += (
                sum(child.row_count for child in task.children) - task.row_count
            )
            for child in task.children:
                heapq.heappush(self.task_heap, (-child.row_count, id(child), child))
            signal_count = len(task.children) if self.unfinished_count else 1
            for _ in range(signal_count):
                self.ready_signals.put(None)
        return True

    def close(self) -> None:
        """Make all threads stop after their current task."""
        with self.lock:
            self.unfinished_count = 0
            self.ready_signals.put(None)


class ParallelTreeBuilder(ABC, Generic[SubtreeBuilderT]):
    """The base class of the builders that construct one tree on a thread pool."""

    thread_pool: ThreadPool
    root: SubtreeTask
    value_count: int  # per output
    output_count = 1
    max_serial_rows: int  # a node up to this size is built in one task, with its entire subtree

    @abstractmethod
    def create_subtree_builder(self) -> SubtreeBuilderT:
        """Return a new kernel object, which holds the scratch buffers of one thread."""

    @cached_property
    def _subtree_builders(self) -> dict[int, SubtreeBuilderT]:
        return {}

    def get_subtree_builder(self, thread_index: int) -> SubtreeBuilderT:
        if thread_index not in self._subtree_builders:
            self._subtree_builders[thread_index] = self.create_subtree_builder()
        return self._subtree_builders[thread_index]

    @abstractmethod
    def run_subtree_task(
        self, thread_index: int, task: SubtreeTask, *, single_step: bool, pending_count: int
    ) -> None:
        """Build the subtree of `task`, or only split its node if `single_step` is true.

        `pending_count` is the number of nodes that wait to be built.
        """

    def split_in_parallel(self, task: SubtreeTask) -> None:
        """Split the node of `task` once. The other threads are idle, so overrides can use them."""
        self.run_subtree_task(0, task, single_step=True, pending_count=0)

    def build_all_subtrees(self) -> None:
        """Split the largest nodes one step at a time, and build each other subtree in one task."""
        thread_count = self.thread_pool.thread_count
        if thread_count == 1:
            self.run_subtree_task(0, self.root, single_step=False, pending_count=0)
            return
        max_subtree_rows = max(
            self.root.row_count // (TASKS_PER_THREAD * thread_count), self.max_serial_rows
        )
        queue = SubtreeQueue(self.root)
        while (
            0 < len(queue.task_heap) < thread_count
            and queue.task_heap[0][-1].row_count > max_subtree_rows
        ):
            queue.run_next_task(self.split_in_parallel)

        def run_task(thread_index: int, task: SubtreeTask) -> None:
            # In a multiway tree, a row with a missing value goes to several children. Only
            # depth-first construction limits the memory that those copies take.
            single_step = (
                task.row_count > max_subtree_rows
                and queue.unfinished_row_count <= MAX_PENDING_ROW_RATIO * self.root.row_count
            )
            self.run_subtree_task(
                thread_index, task, single_step=single_step, pending_count=len(queue.task_heap)
            )

        def run_worker(thread_index: int) -> None:
            while queue.run_next_task(partial(run_task, thread_index)):
                pass

        self.thread_pool.run_on_all_threads(run_worker, queue.close)

    def assemble_nodes(self) -> NodeArrays:
        return assemble_subtrees(self.root, self.value_count, self.output_count, self.thread_pool)


def list_tasks_in_preorder(root: SubtreeTask) -> list[SubtreeTask]:
    tasks, stack = [], [root]
    while stack:
        tasks.append(stack.pop())
        stack += reversed(tasks[-1].children)
    return tasks


def assemble_subtrees(
    root: SubtreeTask, value_count: int, output_count: int, thread_pool: ThreadPool
) -> NodeArrays:
    """Return the node arrays of the tree at `root`, and release the tasks' subtree buffers."""
    if not root.children:
        return subtree_to_node_arrays(root.subtree, value_count, output_count)
    tasks, node_count, category_count = list_tasks_in_preorder(root), 0, 0
    for task in tasks:
        task.node_start, task.category_offset = node_count, category_count
        task.node_end = node_count = node_count + task.subtree.node_count
        category_count += task.subtree.category_count
    nodes = allocate_node_arrays(node_count, value_count, category_count, output_count)

    def write_subtree(_: int, task: SubtreeTask) -> None:
        task.subtree.write_nodes(nodes, task.node_start, task.category_offset)
        del task.subtree  # so that the tree is never in memory twice

    thread_pool.parallel_for(write_subtree, tasks)
    for task in reversed(tasks):
        if task.children:
            if task.node_end > task.node_start:
                nodes["subtree_end"][task.node_start] = task.children[-1].node_end
            task.node_end = task.children[-1].node_end
    return nodes


def subtree_to_node_arrays(
    subtree: SubtreeBuffer, value_count: int, output_count: int = 1
) -> NodeArrays:
    nodes = allocate_node_arrays(
        subtree.node_count, value_count, subtree.category_count, output_count
    )
    subtree.write_nodes(nodes, 0, 0)
    return nodes
