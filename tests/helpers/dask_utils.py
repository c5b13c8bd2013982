"""Dask collections with random partitions, and a fast in-process replacement for a cluster."""

import pickle
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np

import fasttree.dask
from fasttree.dask._executor import PartitionExecutor
from tests.helpers.estimators import REGRESSION_CRITERIA


class InlineFuture:
    """A task result that has been pickled and unpickled, as a spilled or transferred one has.

    Its arrays are misaligned, so that the sanitized build reports any kernel that reads them.
    """

    def __init__(self, value):
        buffers = []
        payload = pickle.dumps(value, 5, buffer_callback=buffers.append)
        misaligned_buffers = [memoryview(bytearray(1) + buffer.raw())[1:] for buffer in buffers]
        self.value = pickle.loads(payload, buffers=misaligned_buffers)


class InlineCluster(PartitionExecutor):
    def __init__(self):
        super().__init__(None)
        self.round_trip_count = 0

    def get_worker_resources(self):
        return {"a": 1, "b": 2}, 2**30

    def submit_graph(self, delayed):
        return list(map(InlineFuture, dask.compute(*delayed, scheduler="sync")))

    def _gather_futures(self, futures):
        self.round_trip_count += 1
        return [future.value for future in futures]

    def wrap_with_spilling(self, function):
        return function

    def require_workers(self, addresses):
        pass

    def locate_futures(self, futures):
        return ["ab"[index % 2] for index in range(len(futures))]

    def _submit_tasks(self, task, named_function, calls, worker_address, priority):
        return [InlineFuture(task(*map(resolve_futures, call))) for call in calls]


def resolve_futures(argument):
    if isinstance(argument, list):
        return list(map(resolve_futures, argument))
    return argument.value if isinstance(argument, InlineFuture) else argument


def make_dask_tree(criterion, **parameters):
    task = "Regressor" if criterion in REGRESSION_CRITERIA else "Classifier"
    estimator_class = getattr(fasttree.dask, f"DecisionTree{task}")
    return estimator_class(criterion=criterion, **{"verbose": False} | parameters)


def make_random_partition_bounds(rng, row_count):
    """Return the row offsets at which partitions start and end. Some partitions are empty."""
    inner_bounds = rng.integers(0, row_count + 1, rng.integers(0, 5))
    return sorted([0, *inner_bounds, *inner_bounds[: rng.integers(2)], row_count])


def make_dask_collection(data, bounds):
    if data is None:
        return None
    if isinstance(data, np.ndarray):
        return da.from_array(data, (tuple(np.diff(bounds).tolist()), *data.shape[1:]), name=False)
    return make_dask_dataframe([data.iloc[start:end] for start, end in pairwise(bounds)])


def make_dask_dataframe(partitions):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(
            lambda index: partitions[index],
            range(len(partitions)),
            meta=partitions[0].iloc[:0],
            enforce_metadata=False,
        )


def make_random_dask_tuning(rng):
    """Return tuning that keeps small nodes on the cluster, and forces many round trips."""
    return {
        "max_bin_count": int(rng.choice([3, 9, 40, 256])),
        "max_local_subtree_bytes": int(rng.choice([0, 500, 5000])),
        "max_response_bytes": int(rng.choice([300, 2**26, 2**26])),
        "max_direct_fetch_bytes": int(rng.choice([0, 2**23])),
    }


def assert_same_as_local_model(model, expected):
    """Assert equal trees. Float statistics can differ by rounding, since sums are reordered."""
    assert model.schema_ == expected.schema_
    tree, expected_tree = model.tree_, expected.tree_
    np.testing.assert_array_equal(tree.feature_kinds, expected_tree.feature_kinds)
    for name, array in expected_tree.nodes.items():
        if name in ("gain", "impurity", "value"):
            np.testing.assert_allclose(tree.nodes[name], array, 1e-12, err_msg=name)
        else:
            np.testing.assert_array_equal(tree.nodes[name], array, err_msg=name)
    np.testing.assert_array_equal(getattr(model, "classes_", 0), getattr(expected, "classes_", 0))
    assert (
        getattr(model, "classes_", tree.gain).dtype
        == getattr(expected, "classes_", tree.gain).dtype
    )
