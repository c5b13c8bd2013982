"""Execution of functions on the partitions of a dataset, on the workers that own them.

Tasks are pinned to those workers, since Dask would otherwise move partitions to balance its load.
"""

from asyncio import CancelledError
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from threading import Event, Thread
from typing import Any, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

import dask
from dask.utils import funcname
from distributed import Client, Future, LocalCluster, default_client

from fasttree._core.distributed.partition_tasks import sum_arrays
from fasttree.dask._alignment import align_arrays
from fasttree.dask._compatibility import check_worker_compatibility
from fasttree.dask._partition_groups import (
    MERGE_FAN_IN,
    call_with_all_partitions,
    copy_function_name,
    group_partitions,
    map_group,
    order_by_partition,
    reduce_group,
    sum_group,
)
from fasttree.dask._spill import call_and_spill, remove_spill_directory

Result = TypeVar("Result")
MAX_ATTEMPTS = 4
WORKER_POLL_SECONDS = 0.5
# The fraction of a thread's memory for the rows of one task. Processing them needs several times
# their size.
TASK_MEMORY_FRACTION = 1 / 20
MAX_TASK_BYTES = 2**30
# A terminal also sends SIGINT to local workers, but the client must shut them down cleanly.
IGNORE_SIGINT_SCRIPT = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
# One item per partition group: a list with one value per partition, or the future of such a list.
GroupedArgument = Sequence[Any]


class PartitionExecutor:
    """Runs the tasks of one attempt at a fit.

    A partition never leaves its worker. If a required worker is lost, all tasks are canceled.
    """

    def __init__(self, client: Client) -> None:
        self.client, self.spill_directory_name = client, f"fasttree-{uuid4().hex}"
        self._is_released = self._has_submitted_tasks = False
        self.partition_groups: list[list[int]] = []
        self.group_workers: list[str] = []  # [group]
        # Both map an address to the worker's local directory, which changes if the worker restarts.
        self._required_workers: dict[str, str] = {}
        self._checked_workers: dict[str, str] = {}
        self._futures: WeakValueDictionary[int, Future] = WeakValueDictionary()

    def get_worker_resources(self) -> tuple[dict[str, int], int]:
        """Return the thread count of each worker, and the maximum bytes of rows for one task.

        Waits for the first worker. Every worker that the fit uses is listed here before it receives
        a binary buffer, so this also checks that new workers are compatible with the client.
        """
        self.client.wait_for_workers(1)
        workers = self._get_worker_info()
        self._check_new_workers(workers)
        thread_counts = {address: info["nthreads"] for address, info in workers.items()}
        limits = [info["memory_limit"] / info["nthreads"] for info in workers.values()]
        task_limits = [TASK_MEMORY_FRACTION * limit for limit in limits if limit]
        return thread_counts, int(min([MAX_TASK_BYTES, *task_limits]))

    def submit_graph(self, delayed: list[Any]) -> list[Future]:
        """Compute the `delayed` objects in one graph, so that shared tasks run only once."""
        self._has_submitted_tasks = True
        return self._track_futures(self.client.compute(delayed, optimize_graph=False))

    def wrap_with_spilling(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a `function` whose result stays on its worker, so that it can spill to disk."""
        return copy_function_name(
            function, partial(call_and_spill, self.spill_directory_name, function)
        )

    def map_futures(self, function: Callable[..., Any], futures: list[Future]) -> list[Future]:
        return self._submit_tasks(function, function, [(future,) for future in futures], None, 0)

    def submit_task(
        self, function: Callable[..., Any], *arguments: Any, worker_address: str | None
    ) -> Future:
        return self._submit_tasks(function, function, [arguments], worker_address, 0)[0]

    def locate_futures(self, futures: list[Future]) -> list[Sequence[str]]:
        """Return the addresses of the workers that hold each of the `futures`."""
        holders = self.client.who_has(futures)
        return [holders[future.key] for future in futures]

    def gather_results(self, futures: list[Future]) -> list[Any]:
        return list(map(align_arrays, self._gather_futures(futures)))

    def _gather_futures(self, futures: list[Future]) -> list[Any]:
        # Wait for each future separately, because an interrupted Client.gather logs a traceback for
        # every future that it was waiting for.
        for future in futures:
            if future.status != "finished" and future.exception() is not None:
                future.result()
        # On a remote cluster, the client may be able to connect only to the scheduler.
        is_direct = isinstance(self.client.cluster, LocalCluster) or None
        results: list[Any] = self.client.gather(futures, direct=is_direct)
        return results

    def assign_partition_groups(self, worker_addresses: list[str], sizes: list[int]) -> None:
        """Group the partitions for later tasks, given the worker and size in bytes of each."""
        self.partition_groups = group_partitions(
            worker_addresses, sizes, *self.get_worker_resources()
        )
        self.group_workers = [worker_addresses[group[0]] for group in self.partition_groups]
        self.require_workers(worker_addresses)

    def group_argument(self, by_partition: Sequence[Any]) -> GroupedArgument:
        return [[by_partition[index] for index in group] for group in self.partition_groups]

    def map_partitions(
        self, function: Callable[..., Any], *arguments: GroupedArgument
    ) -> list[Future]:
        """Call `function` on every partition, and return one future per group."""
        return self._submit_group_tasks(partial(map_group, function), function, arguments)

    def collect_partitions(
        self, function: Callable[..., Any], *arguments: GroupedArgument
    ) -> list[Any]:
        """Call `function` on every partition, and return the results in partition order."""
        return order_by_partition(
            self.partition_groups, self.gather_results(self.map_partitions(function, *arguments))
        )

    def combine_partitions(
        self, function: Callable[..., Any], argument: GroupedArgument, worker_address: str | None
    ) -> Future:
        """Call `function` once on a worker, with every partition of `argument` as an argument."""
        task = partial(call_with_all_partitions, function, self.partition_groups)
        return self._submit_tasks(task, function, [tuple(argument)], worker_address, 0)[0]

    def reduce_partitions(
        self, function: Callable[..., Any], merge: Callable[..., Any], *arguments: GroupedArgument
    ) -> Any:
        """Call `function` on every partition, and `merge` the results in an unspecified order."""
        task = partial(reduce_group, merge, function)
        return self._reduce_futures(merge, self._submit_group_tasks(task, function, arguments))

    def sum_partitions(
        self, function: Callable[..., Any], shape: tuple[int, ...], *arguments: GroupedArgument
    ) -> Any:
        """Return the int64 array of `shape` into which `function` accumulates every partition.

        `function` receives the array as its first argument.
        """
        task = partial(sum_group, shape, function)
        return self._reduce_futures(sum_arrays, self._submit_group_tasks(task, function, arguments))

    def _reduce_futures(self, merge: Callable[..., Any], futures: list[Future]) -> Any:
        """Merge the results on each worker first, so that each sends one result to the client."""
        worker_results = []
        for worker_address, group_indices in self._get_groups_by_worker().items():
            pending = [futures[group_index] for group_index in group_indices]
            while len(pending) > 1:
                batches = [
                    pending[start : start + MERGE_FAN_IN]
                    for start in range(0, len(pending), MERGE_FAN_IN)
                ]
                pending = [
                    self._submit_tasks(merge, merge, [tuple(batch)], worker_address, 1)[0]
                    for batch in batches
                ]
            worker_results += pending
        futures.clear()  # so that each result is freed as soon as it is merged
        return merge(*self.gather_results(worker_results))

    def require_workers(self, addresses: Iterable[str]) -> None:
        """Register the workers whose loss or restart ends this attempt."""
        directories = self._get_worker_directories()
        self._required_workers = {
            address: directories.get(address, "") for address in addresses
        } | self._required_workers

    def has_lost_worker(self) -> bool:
        try:
            return not self._required_workers.items() <= self._get_worker_directories().items()
        except OSError:  # The scheduler is unreachable, so the client cancels the futures itself.
            return False

    @contextmanager
    def monitor_workers(self) -> Iterator[None]:
        """Cancel all tasks when a required worker is lost, since they would wait indefinitely.

        On exit, release all futures and spill files of the fit.
        """
        stop_event = Event()

        def poll_workers() -> None:
            while not stop_event.wait(WORKER_POLL_SECONDS):
                if self.has_lost_worker():
                    self._release_futures()

        (monitor_thread := Thread(target=poll_workers, daemon=True)).start()
        try:
            yield
        finally:
            stop_event.set()
            monitor_thread.join()
            self._release_futures()
            # Without tasks there are no files, and an incompatible worker would log an error.
            if self._has_submitted_tasks:
                self.client.run(
                    remove_spill_directory, self.spill_directory_name, on_error="ignore"
                )

    def _release_futures(self) -> None:
        """Release all futures, which ends any wait for them.

        Client.cancel is not used, because it would also drop collections that the user persisted.
        """
        self._is_released = True
        for reference in self._futures.valuerefs():
            if (future := reference()) is not None:
                future.release()

    def _get_worker_info(self) -> dict[str, Any]:
        # Before distributed 2027.1, Client.scheduler_info returns a cached reply, which a periodic
        # callback can replace with one that lists only five workers.
        if (scheduler := self.client.scheduler) is None:
            raise ConnectionError("The Dask client is not connected to a scheduler.")
        workers: dict[str, Any] = self.client.sync(scheduler.identity, n_workers=-1)["workers"]
        return workers

    def _check_new_workers(self, workers: dict[str, Any]) -> None:
        unchecked = {
            address: info["local_directory"]
            for address, info in workers.items()
            if self._checked_workers.get(address) != info["local_directory"]
        }
        if unchecked:
            check_worker_compatibility(self.client, list(unchecked))
            self._checked_workers |= unchecked

    def _get_worker_directories(self) -> dict[str, str]:
        return {
            address: info["local_directory"] for address, info in self._get_worker_info().items()
        }

    def _get_groups_by_worker(self) -> dict[str, list[int]]:
        groups: dict[str, list[int]] = {}
        for group_index, worker_address in enumerate(self.group_workers):
            groups.setdefault(worker_address, []).append(group_index)
        return groups

    def _submit_group_tasks(
        self, task: Callable[..., Any], named_function: Any, arguments: Sequence[GroupedArgument]
    ) -> list[Future]:
        calls = list(zip(*arguments, strict=True))
        futures: dict[int, Future] = {}
        for worker_address, group_indices in self._get_groups_by_worker().items():
            worker_futures = self._submit_tasks(
                task, named_function, [calls[index] for index in group_indices], worker_address, 0
            )
            futures.update(zip(group_indices, worker_futures, strict=True))
        return [futures[group_index] for group_index in range(len(calls))]

    def _submit_tasks(
        self,
        task: Callable[..., Any],
        named_function: Any,
        calls: list[tuple[Any, ...]],
        worker_address: str | None,
        priority: int,
    ) -> list[Future]:
        if self._is_released:
            raise CancelledError
        self._has_submitted_tasks = True
        futures = self.client.map(
            task,
            *zip(*calls, strict=True),
            key=f"fasttree-{funcname(named_function)}",
            pure=False,
            priority=priority,
            workers=worker_address,
        )
        return self._track_futures(futures)

    def _track_futures(self, futures: list[Future]) -> list[Future]:
        self._futures.update((id(future), future) for future in futures)
        return futures


def start_local_cluster(*, processes: bool = True, **options: Any) -> LocalCluster:
    """Start a LocalCluster that listens only on the loopback interface."""
    preload = [*dask.config.get("distributed.worker.preload"), IGNORE_SIGINT_SCRIPT]
    # Without dashboard_address, the scheduler binds the default port even with no dashboard.
    return LocalCluster(
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        processes=processes,
        preload=preload if processes else None,
        **options,
    )


def run_on_cluster(client: Any, fit: Callable[[PartitionExecutor], Result]) -> Result:
    """Call `fit` with an executor for `client`, and return its result.

    If `client` is None, use the current client, or else start a local cluster for the call. After
    the loss of a worker, `fit` restarts from the beginning, since recomputed rows may differ.
    """
    if not isinstance(client, Client | None):
        raise TypeError(f"client must be None or a distributed.Client, got {client!r}.")
    with ExitStack() as cleanup:
        with suppress(ValueError):
            client = client or default_client()
        if client is None:
            client = cleanup.enter_context(Client(cleanup.enter_context(start_local_cluster())))
        for _ in range(MAX_ATTEMPTS):
            executor = PartitionExecutor(client)
            try:
                with executor.monitor_workers():
                    return fit(executor)
            except (Exception, CancelledError):
                if not executor.has_lost_worker():
                    raise
    raise RuntimeError(
        f"The fit lost a worker {MAX_ATTEMPTS} times. If the workers ran out of memory, "
        "increase their memory_limit or use smaller partitions."
    )
