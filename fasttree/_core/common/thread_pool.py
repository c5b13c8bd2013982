"""A thread pool that lasts for one call, so that a forked child never inherits dead workers.

It uses only locks and queues that are implemented in C. KeyboardInterrupt can be raised inside the
Python code of `threading.Condition`, which `Thread.start` and futures use, and leave a lock held.
"""

import _thread
import mmap
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.cpu_count import count_available_cpus, get_default_thread_count
from fasttree._core.common.tuning import get_tuning

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")
TaskQueue = SimpleQueue[object]  # any item other than a partial shuts the workers down
RowRangeTask = Callable[[int, int], None]  # processes rows start:end
# The third argument is the cancellation flag, or None if only the calling thread runs.
CancelableRowRangeTask = Callable[[int, int, NDArray[np.intc] | None], None]

# A step is the move of one row from a node to a child.
TRAVERSAL_STEPS_PER_ELEMENT = 6  # the time that a fit spends per element of X
THREAD_WAKEUP_STEPS = 2**16  # the time that a thread takes to wake up
MAX_STEPS_PER_CHUNK = 2**24  # signal handlers run between chunks
MIN_ROWS_PER_CHUNK, MAX_ROWS_PER_CHUNK = 64, 2**15
ADDRESS_SPACE_BYTES_PER_THREAD = 16 << 20


def choose_thread_count(n_jobs: int | None, element_count: int) -> int:
    """Return the number of threads for work on `element_count` elements, at most `n_jobs`."""
    max_useful_threads = element_count // get_tuning().min_elements_per_thread
    if max_useful_threads < 2:
        return 1
    if n_jobs is None or n_jobs < 0:
        n_jobs = max(get_default_thread_count() + 1 + (n_jobs or -1), 1)
    return min(n_jobs, max_useful_threads)


def limit_spinning_threads(thread_count: int) -> int:
    """Cap threads that wait by spinning at the available CPUs, even if `n_jobs` asks for more.

    Each step waits for every thread that has started it, so a thread without a CPU delays all.
    """
    if thread_count == 1:
        return 1
    return min(thread_count, get_tuning().max_spinning_threads or count_available_cpus())


def run_worker_loop(task_queue: TaskQueue, alive_lock: _thread.LockType, _owner: object) -> None:
    """Run tasks until shutdown. `_owner` keeps the weak reference to the pool alive."""
    try:
        while isinstance(task := task_queue.get(), partial):
            task()
            del task  # release the caller's arrays before blocking
        task_queue.put(None)  # shut down the next worker
    finally:
        alive_lock.release()


def wait_for_locks(busy_locks: list[_thread.LockType]) -> None:
    for lock in busy_locks:
        with lock:
            pass


class ThreadPool:
    """The calling thread and `thread_count - 1` workers, which exist inside a `with` block.

    A pool with a `parent` is canceled together with it. The workers of a pool that `is_single_use`
    exit after the first parallel call, without another wakeup, so any later call runs serially.
    """

    def __init__(
        self, thread_count: int, parent: "ThreadPool | None" = None, *, is_single_use: bool = False
    ) -> None:
        self.thread_count = thread_count
        self._is_single_use = is_single_use
        # Kernels poll this flag, which is set when any thread fails.
        self.is_canceled: NDArray[np.intc] = parent.is_canceled if parent else np.zeros(1, np.intc)
        self._task_queue: TaskQueue | None = None
        self._worker_locks: list[_thread.LockType] = []  # each is held until its worker exits

    def __enter__(self) -> Self:
        if self.thread_count > 1:
            self._task_queue, self._worker_locks = SimpleQueue(), []
        return self

    def __exit__(self, *_: object) -> None:
        if (task_queue := self._task_queue) is not None:
            task_queue.put(None)
            self._task_queue = None
            wait_for_locks(self._worker_locks)

    def _start_workers(self, task_queue: TaskQueue) -> None:
        # Ctrl-C can skip __exit__. This callback then stops the workers when the pool is freed.
        owner = weakref.ref(self, task_queue.put)
        # If the system cannot start all the threads, fewer threads do the work.
        with suppress(RuntimeError, OSError):
            # A thread that runs out of memory as it starts never releases its lock, so check first.
            byte_count = self.thread_count * ADDRESS_SPACE_BYTES_PER_THREAD
            mmap.mmap(-1, byte_count, access=mmap.ACCESS_COPY).close()
            while len(self._worker_locks) < self.thread_count - 1:
                (alive_lock := _thread.allocate_lock()).acquire()
                _thread.start_new_thread(run_worker_loop, (task_queue, alive_lock, owner))
                self._worker_locks.append(alive_lock)

    def run_on_all_threads(
        self, function: Callable[[int], object], discard_pending: Callable[[], object]
    ) -> None:
        """Call `function(thread_index)` on each thread.

        If a call raises, set `is_canceled`, call `discard_pending`, and raise the first error.
        """
        errors: list[BaseException] = []

        def cancel() -> None:
            self.is_canceled[0] = True
            discard_pending()

        def run_and_catch(thread_index: int) -> None:
            try:
                function(thread_index)
            except BaseException as error:
                errors.append(error)
                cancel()

        def run_on_worker(thread_index: int, busy_lock: _thread.LockType, context: Context) -> None:
            with busy_lock:
                if not is_finished:
                    context.run(run_and_catch, thread_index)

        if (task_queue := self._task_queue) is None:
            function(0)
            return
        is_finished = False
        busy_locks = [_thread.allocate_lock() for _ in range(1, self.thread_count)]
        try:
            if not self._worker_locks:
                self._start_workers(task_queue)
            for thread_index, busy_lock in enumerate(busy_locks[: len(self._worker_locks)], 1):
                task_queue.put(partial(run_on_worker, thread_index, busy_lock, copy_context()))
            if self._is_single_use:
                task_queue.put(None)
            run_and_catch(0)
            is_finished = True  # a worker that has not started yet skips its call
            wait_for_locks(busy_locks)
        except BaseException:
            cancel()
            raise
        if errors:
            raise errors[0]

    def parallel_for(
        self, function: Callable[[int, ItemT], object], items: Iterable[ItemT]
    ) -> None:
        """Call `function(thread_index, item)` for each item, on whichever thread is idle."""
        pending = list(items)[::-1]

        def process_pending(thread_index: int) -> None:
            while True:
                try:
                    item = pending.pop()
                except IndexError:
                    return
                function(thread_index, item)

        self.run_on_all_threads(process_pending, pending.clear)

    def parallel_map(
        self, function: Callable[[ItemT], ResultT], items: Iterable[ItemT]
    ) -> list[ResultT]:
        """Return `function(item)` for each item, in the order of `items`."""
        results: dict[int, ResultT] = {}

        def store_result(_: int, indexed_item: tuple[int, ItemT]) -> None:
            index, item = indexed_item
            results[index] = function(item)

        self.parallel_for(store_result, enumerate(items))
        return [results[index] for index in range(len(results))]

    def parallel_for_range(
        self, function: Callable[[int, int, int], object], size: int, max_chunk_size: int
    ) -> None:
        """Call `function(thread_index, start, end)` on chunks of range(size).

        Signal handlers run between chunks, so `max_chunk_size` bounds the latency of Ctrl-C.
        """
        chunk_count = -(-size // (max(max_chunk_size, 1) * self.thread_count)) * self.thread_count
        offsets = [size * chunk // chunk_count for chunk in range(chunk_count + 1)]
        self.parallel_for(
            lambda thread_index, chunk: function(thread_index, offsets[chunk], offsets[chunk + 1]),
            (chunk for chunk in range(chunk_count) if offsets[chunk] < offsets[chunk + 1]),
        )


def parallel_for_rows(
    process_rows: CancelableRowRangeTask, row_count: int, steps_per_row: int, n_jobs: int | None
) -> None:
    """Call `process_rows` on chunks of the rows. `steps_per_row` is the cost of a typical row.

    If a row can take far more steps than that, `process_rows` must poll for cancellation itself.
    """
    step_count = row_count * steps_per_row
    thread_count = (
        choose_thread_count(n_jobs, step_count // TRAVERSAL_STEPS_PER_ELEMENT)
        if step_count > THREAD_WAKEUP_STEPS
        else 1
    )
    if thread_count == 1 and step_count <= MAX_STEPS_PER_CHUNK:
        process_rows(0, row_count, None)
        return
    # The calling thread usually takes the first chunk. Making that chunk longer lets the caller
    # finish last, so that it does not have to sleep and wake up.
    extra_row_count = min(THREAD_WAKEUP_STEPS // steps_per_row, row_count // 2)

    def process_chunk(_: int, start: int, end: int) -> None:
        process_rows(
            start + extra_row_count if start else 0, end + extra_row_count, thread_pool.is_canceled
        )

    with ThreadPool(thread_count, is_single_use=True) as thread_pool:
        max_chunk_size = min(
            MAX_ROWS_PER_CHUNK, max(MAX_STEPS_PER_CHUNK // steps_per_row, MIN_ROWS_PER_CHUNK)
        )
        thread_pool.parallel_for_range(process_chunk, row_count - extra_row_count, max_chunk_size)
