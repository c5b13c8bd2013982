"""Every binary buffer that crosses processes is rejected if it has the wrong size."""

import pickle

import numpy as np
import pytest

from fasttree._core.common.tuning import override_tuning
from fasttree._core.distributed.wire_format import (
    BIN_ENTRY_DTYPE,
    REFINEMENT_REQUEST_DTYPE,
    describe_binary_layouts,
)
from fasttree.dask import _deferred_subtrees, _level_builder
from fasttree.dask._level_builder import LevelwiseBuilder
from fasttree.synthetic import continuous
from tests.helpers.dask_utils import InlineCluster, make_dask_collection, make_dask_tree

X, _, Y = continuous(2000)
SIZE_CHANGES = [-1, 1]


@pytest.fixture(autouse=True)
def use_inline_cluster(monkeypatch):
    monkeypatch.setattr(
        "fasttree.dask._executor.run_on_cluster", lambda _, fit: fit(InlineCluster())
    )


def fit_tree(max_local_subtree_bytes=0):
    """Fit with few bins, so that the search sends refinement requests."""
    with override_tuning(max_bin_count=4, max_local_subtree_bytes=max_local_subtree_bytes):
        model = make_dask_tree("squared_error", max_depth=None if max_local_subtree_bytes else 2)
        return model.fit(make_dask_collection(X, [0, 900, 2000]), Y)


def resize(buffer, change):
    """Return `buffer` with `change` more bytes, or more elements along its last axis."""
    if isinstance(buffer, bytes):
        return (buffer + bytes(1))[: len(buffer) + change]
    size = buffer.shape[-1] + change
    return np.resize(buffer, (*buffer.shape[:-1], size if size >= 0 else 2))


def transform_result(monkeypatch, owner, name, transform):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: transform(original(*arguments)))


@pytest.mark.parametrize("change", SIZE_CHANGES)
def test_partition_rejects_serialized_node_of_wrong_size(monkeypatch, change):
    def resize_nodes(batch):
        nodes = [resize(node, change) for node in batch.serialized_nodes]
        return batch._replace(serialized_nodes=nodes)

    transform_result(monkeypatch, LevelwiseBuilder, "make_node_batch", resize_nodes)
    with pytest.raises(ValueError, match=r"serialized_node must have \d+ bytes, got \d+"):
        fit_tree()


@pytest.mark.parametrize("change", SIZE_CHANGES)
def test_subtree_builder_rejects_serialized_node_of_wrong_size(monkeypatch, change):
    def resize_node(subtree):
        return subtree._replace(serialized_node=resize(subtree.serialized_node, change))

    transform_result(monkeypatch, _level_builder, "DeferredSubtree", resize_node)
    with pytest.raises(ValueError, match=r"serialized_node must have \d+ bytes, got \d+"):
        fit_tree(max_local_subtree_bytes=2**30)


@pytest.mark.parametrize("change", SIZE_CHANGES)
@pytest.mark.parametrize(("name", "call_index"), [("sums", 0), ("histogram", 1)])
def test_coordinator_rejects_statistics_of_wrong_size(monkeypatch, name, call_index, change):
    changes = iter([0] * call_index + [change])
    transform_result(
        monkeypatch, InlineCluster, "sum_partitions", lambda total: resize(total, next(changes))
    )
    with pytest.raises(ValueError, match=rf"{name} must have \d+ words, got \d+"):
        fit_tree()


@pytest.mark.parametrize("change", SIZE_CHANGES)
def test_partition_rejects_histogram_of_wrong_size(monkeypatch, change):
    accumulate = _level_builder.accumulate_node_histograms
    monkeypatch.setattr(
        _level_builder,
        "accumulate_node_histograms",
        lambda batch, histograms, *rest: accumulate(batch, resize(histograms, change), *rest),
    )
    with pytest.raises(ValueError, match=r"histogram must have \d+ words, got \d+"):
        fit_tree()


@pytest.mark.parametrize("change", SIZE_CHANGES)
@pytest.mark.parametrize("field", ["histogram", "min_keys", "max_keys", "fetched_entries"])
def test_coordinator_rejects_response_of_wrong_size(monkeypatch, field, change):
    def resize_field(response):
        return response._replace(**{field: resize(getattr(response, field), change)})

    transform_result(monkeypatch, LevelwiseBuilder, "request_refinements", resize_field)
    name = "targets" if field == "fetched_entries" else field  # it needs one row per entry
    with pytest.raises(ValueError, match=rf"response\.{name} must have \d+ \w+, got \d+"):
        fit_tree()


def pad_structs(array):
    """Return `array` with the same fields in structs that are 8 bytes larger."""
    formats = [array.dtype[name] for name in array.dtype.names]
    layout = {"names": array.dtype.names, "formats": formats, "itemsize": array.itemsize + 8}
    return array.astype(np.dtype(layout, align=True))


def test_coordinator_rejects_entries_of_wrong_struct_size(monkeypatch):
    def pad_entries(response):
        return response._replace(fetched_entries=pad_structs(response.fetched_entries))

    transform_result(monkeypatch, LevelwiseBuilder, "request_refinements", pad_entries)
    with pytest.raises(TypeError, match=f"array of {BIN_ENTRY_DTYPE.itemsize}-byte structs"):
        fit_tree()


def test_partition_rejects_requests_of_wrong_struct_size(monkeypatch):
    send = LevelwiseBuilder.request_refinements
    monkeypatch.setattr(
        LevelwiseBuilder,
        "request_refinements",
        lambda builder, batch, requests: send(builder, batch, pad_structs(requests)),
    )
    with pytest.raises(TypeError, match=f"of {REFINEMENT_REQUEST_DTYPE.itemsize}-byte structs"):
        fit_tree()


@pytest.mark.parametrize(
    ("name", "state_index", "change"),
    [("nodes", 1, -1), ("nodes", 1, 1), ("values", 2, -1), ("values", 2, 1), ("categories", 3, 1)],
)
def test_subtree_rejects_pickled_state_of_wrong_size(monkeypatch, name, state_index, change):
    payloads = []

    def record_subtrees(subtrees):
        payloads.extend(map(pickle.dumps, subtrees))
        return subtrees

    transform_result(monkeypatch, _deferred_subtrees, "build_subtree_batch", record_subtrees)
    fit_tree(max_local_subtree_bytes=2**30)
    subtree_class, _, state = pickle.loads(payloads[0]).__reduce__()
    state = list(state)
    state[state_index] = resize(state[state_index], change)
    with pytest.raises(ValueError, match=rf"{name} must have \d+ bytes, got \d+"):
        subtree_class().__setstate__(tuple(state))


def test_request_and_entry_dtypes_cover_their_structs():
    """NumPy copies only the listed fields, so an unlisted field would be lost in transfer."""
    layouts = describe_binary_layouts()
    for name in ["RefinementRequest", "BinEntry"]:
        size, fields = layouts[name]
        assert sum(np.dtype(field_type).itemsize for _, field_type, _ in fields) == size
