"""Operations on the partitions of Dask collections: pandas objects and NumPy arrays."""

from typing import Any

import numpy as np

from fasttree._input.sources import InputSource, check_input_shape, open_array
from fasttree.dask._spill import SpilledPartition


def is_dask_collection(collection: Any) -> bool:
    return hasattr(type(collection), "__dask_graph__") and hasattr(collection, "to_delayed")


def is_pandas_object(partition: Any) -> bool:
    return hasattr(partition, "iloc")


def make_placeholder_input(X: Any, row_count: int, value: float) -> InputSource:
    """Return an input with the columns of `X`, filled with `value`.

    It allows checks that depend on the columns to run without computing `X`.
    """
    is_frame = is_pandas_object(X._meta)
    if X.ndim != 2:
        shape: Any = (np.nan,) if is_frame else X.shape  # the length of a Dask series is unknown
        check_input_shape(shape)
    names = list(X.columns) if is_frame else None
    return open_array(np.full((row_count, X.shape[1]), value))._replace(names=names)


def measure_partition(partition: Any) -> tuple[int, int, str | None]:
    """Return the row count, the bytes in memory, and the worker address if it is spilled."""
    from dask.sizeof import sizeof

    if isinstance(partition, SpilledPartition):
        return partition.row_count, 0, partition.worker_address
    return len(partition), sizeof(partition), None


def take_partition_rows(partition: Any, rows: Any) -> Any:
    return partition.iloc[rows] if is_pandas_object(partition) else partition[rows]


def concatenate_partitions(partitions: list[Any]) -> Any:
    """Concatenate `partitions`, with the dtypes that computing the collection would give."""
    if is_pandas_object(partitions[0]):
        from dask.dataframe.dispatch import concat

        return concat(partitions, uniform=True, ignore_index=True)
    is_masked = any(hasattr(partition, "mask") for partition in partitions)
    return (np.ma.concatenate if is_masked else np.concatenate)(partitions)


def concatenate_row_range(start: int, end: int, *partitions: Any) -> Any:
    return take_partition_rows(concatenate_partitions(list(partitions)), slice(start, end))
