"""Partition groups: the partitions that one task processes sequentially on one worker thread.

Dask's overhead is milliseconds per task, which can equal the work on one partition in one round.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree.dask._alignment import align_arrays
from fasttree.dask._spill import call_with_unspilled

MERGE_FAN_IN = 3  # the number of results that one merge takes


def group_partitions(
    worker_addresses: Sequence[str],
    sizes: Sequence[int],
    thread_counts: dict[str, int],
    max_bytes: int,
) -> list[list[int]]:
    """Return the partition indices of each group, balanced over the threads of each worker."""
    groups = []
    for worker_address in dict.fromkeys(worker_addresses):
        partition_indices = [
            index for index, address in enumerate(worker_addresses) if address == worker_address
        ]
        thread_count = thread_counts.get(worker_address, 1)
        groups_per_thread = -(
            -sum(sizes[index] for index in partition_indices) // (max_bytes * thread_count)
        )
        group_count = min(max(groups_per_thread, 1) * thread_count, len(partition_indices))
        groups += [partition_indices[first::group_count] for first in range(group_count)]
    return groups


def iterate_group_results(
    function: Callable[..., Any], arguments: Sequence[Sequence[Any]]
) -> Iterator[Any]:
    return map(partial(call_with_unspilled, align_arrays(function)), *align_arrays(arguments))


def map_group(function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
    return list(iterate_group_results(function, arguments))


def reduce_group(
    merge: Callable[..., Any], function: Callable[..., Any], *arguments: Sequence[Any]
) -> Any:
    results = iterate_group_results(function, arguments)
    merged = next(results)
    while next_results := list(islice(results, MERGE_FAN_IN)):
        merged = merge(merged, *next_results)
    return merged


def sum_group(
    shape: tuple[int, ...], function: Callable[..., Any], *arguments: Sequence[Any]
) -> NDArray[np.int64]:
    total = np.zeros(shape, np.int64)
    map_group(partial(function, total), *arguments)
    return total


def order_by_partition(groups: list[list[int]], results: Sequence[Sequence[Any]]) -> list[Any]:
    """Flatten the per-group `results` into a list in partition order."""
    by_partition = {
        partition_index: result
        for partition_indices, group_results in zip(groups, results, strict=True)
        for partition_index, result in zip(partition_indices, group_results, strict=True)
    }
    return [by_partition[partition_index] for partition_index in range(len(by_partition))]


def call_with_all_partitions(
    function: Callable[..., Any], groups: list[list[int]], *results: Any
) -> Any:
    return function(*align_arrays(order_by_partition(groups, results)))


def copy_function_name(function: Any, wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Give `wrapper` the name of `function`, which Dask's dashboard displays."""
    wrapper.__name__ = getattr(function, "func", function).__name__
    return wrapper
