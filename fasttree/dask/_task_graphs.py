"""Conversion of Dask collections to delayed partitions that share one task graph."""

from typing import Any

import dask.array
import numpy as np
from dask.base import tokenize
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias

from fasttree.dask._partitions import is_dask_collection, is_pandas_object


def to_delayed_partitions(arguments: dict[str, Any], *, fuse: bool = False) -> dict[str, list[Any]]:
    """Return the delayed row partitions of each argument that is a Dask collection, by name.

    The collections are never optimized separately. Each would then get its own copy of a shared
    task, and after a nondeterministic task, such as a shuffle, their rows would not match. With
    `fuse`, arrays are optimized together. Dask cannot do that for frames.
    """
    collections = {
        name: rechunk_by_rows(value, name)
        for name, value in arguments.items()
        if is_dask_collection(value)
    }
    keys = {name: list(flatten(value.__dask_keys__())) for name, value in collections.items()}
    layer_names = {name: value._name for name, value in collections.items()}
    graphs = {name: build_task_graph(value) for name, value in collections.items()}
    check_disk_shuffles(graphs)
    graph = HighLevelGraph.merge(*graphs.values())
    if fuse and not any(is_pandas_object(value._meta) for value in collections.values()):
        output_keys = list(flatten(keys.values()))
        fused_name = f"fused-{tokenize(output_keys)}"
        tasks = dask.array.Array.__dask_optimize__(graph, output_keys)
        graph = HighLevelGraph.from_collections(fused_name, tasks)
        layer_names = dict.fromkeys(keys, fused_name)
    return {
        name: [Delayed(key, graph, layer=layer_names[name]) for key in keys[name]] for name in keys
    }


def check_disk_shuffles(graphs: dict[str, Any]) -> None:
    """Raise ValueError if the `graphs` of two arguments run different disk shuffles.

    Dask's default shuffle without a client orders the rows of a partition differently on each run,
    and every conversion between a frame and an array gets its own copy of that shuffle.
    """
    if len(graphs) < 2:
        return
    shuffles = {
        frozenset(key for key in graph if isinstance(key, tuple) and "diskshuffle" in str(key[0]))
        for graph in graphs.values()
    }
    if len(shuffles - {frozenset()}) > 1:
        raise ValueError(
            "X, y and sample_weight come from separate runs of a Dask disk shuffle, so their rows "
            "may be in different orders. Pass the columns of the shuffled frame without .values or "
            "to_dask_array, or call persist on the frame before you convert them."
        )


def rechunk_by_rows(collection: Any, name: str) -> Any:
    """Return `collection` with all columns of a row in one partition."""
    if is_pandas_object(collection._meta):
        return collection
    if not isinstance(collection._meta, np.ndarray):
        type_name = type(collection._meta).__name__
        raise TypeError(f"{name} must have partitions of NumPy or pandas, got {type_name}.")
    if collection.ndim == 0:
        raise ValueError(f"{name} must have a value for each row, but is a lazy scalar.")
    if collection.ndim == 2 and collection.numblocks[1] > 1:
        return collection.rechunk({1: -1})
    return collection


def build_task_graph(collection: Any) -> Any:
    """Return the unoptimized HighLevelGraph of `collection`."""
    graph = collection.__dask_graph__()
    if not isinstance(graph, HighLevelGraph):
        graph = HighLevelGraph.from_collections(collection._name, graph)
    layers = {name: repair_aliases(layer) for name, layer in graph.layers.items()}
    return HighLevelGraph(layers, graph.dependencies)


def repair_aliases(layer: Any) -> Any:
    """Return `layer` with the `key` of each Alias equal to the key that it is stored under.

    `DataFrame.loc[start:stop]` stores aliases whose `key` is their target. Unless blockwise fusion
    replaces them, Dask's local schedulers report a cycle or a missing dependency.
    """
    if not isinstance(layer, MaterializedLayer):
        return layer
    tasks = {
        key: Alias(key, task.target) if isinstance(task, Alias) else task
        for key, task in layer.items()
    }
    return MaterializedLayer(tasks, layer.annotations, layer.collection_annotations)
