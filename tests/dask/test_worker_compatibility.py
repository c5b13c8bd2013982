"""A fit rejects workers whose fasttree version or binary layouts differ from the client's."""

import re
from contextlib import contextmanager
from unittest.mock import Mock

import dask.array as da
import numpy as np
import pytest
from distributed import Client

import fasttree
from fasttree.cli.cluster.connection import connect_to_scheduler
from fasttree.dask._compatibility import check_worker_compatibility
from fasttree.dask._executor import PartitionExecutor, start_local_cluster
from tests.helpers.dask_utils import make_dask_tree

WIRE_FORMAT_MODULE = "fasttree._core.distributed.wire_format"
LABELS = np.array([0, 0, 1, 1])


@pytest.fixture(scope="module")
def client():
    with (
        start_local_cluster(n_workers=2, threads_per_worker=1) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def simulate_other_build(client, difference):
    """Patch the fasttree of one worker process, and yield the address of that worker."""

    def start_patch(dask_worker):
        import sys
        from importlib import import_module
        from unittest.mock import patch

        wire_format = import_module(WIRE_FORMAT_MODULE)
        layouts = wire_format.describe_binary_layouts()
        if difference == "version":
            patcher = patch("fasttree._utils.version.__version__", "0.0.7")
        elif difference == "missing_modules":
            modules = [WIRE_FORMAT_MODULE, "fasttree.dask._compatibility"]
            patcher = patch.dict(sys.modules, dict.fromkeys(modules))
        else:
            size, fields = layouts["NodeRecord"]
            name, field_type, offset = fields[0]
            layouts["NodeRecord"] = {
                "struct_size": (size + 8, fields),
                "field_offset": (size, [(name, field_type, offset + 8), *fields[1:]]),
            }[difference]
            patcher = patch.object(wire_format, "describe_binary_layouts", lambda: layouts)
        dask_worker.build_patcher = patcher
        patcher.start()

    def stop_patch(dask_worker):
        dask_worker.build_patcher.stop()

    address = max(client.nthreads())
    client.run(start_patch, workers=[address])
    try:
        yield address
    finally:
        client.run(stop_patch, workers=[address])


@pytest.mark.parametrize(
    ("difference", "message"),
    [
        ("version", "has fasttree 0.0.7"),
        ("missing_modules", "cannot import the client's fasttree modules"),
        ("struct_size", "has a different binary layout of NodeRecord"),
        ("field_offset", "has a different binary layout of NodeRecord"),
    ],
)
def test_incompatible_worker_raises_before_input_is_computed(client, tmp_path, difference, message):
    marker_path = tmp_path / "computed"

    def mark_computed(block):
        marker_path.touch()
        return block

    X = da.arange(4.0, chunks=2)[:, None].map_blocks(mark_computed, meta=np.empty((0, 1)))
    model = make_dask_tree("gini", client=client)
    with simulate_other_build(client, difference) as address, pytest.raises(RuntimeError) as error:
        model.fit(X, LABELS)
    assert str(error.value).startswith("1 of 2 checked Dask workers do not match the client")
    assert f"which has fasttree {fasttree.__version__}" in str(error.value)
    assert f"Worker {address} {message}" in str(error.value)
    assert not marker_path.exists()

    assert model.fit(X, LABELS).get_n_leaves() == 2
    assert marker_path.exists()


def test_command_line_checks_workers_on_connection(client):
    with (
        simulate_other_build(client, "version"),
        pytest.raises(ValueError, match=re.escape("has fasttree 0.0.7")),
        connect_to_scheduler(client.scheduler.address),
    ):
        pytest.fail("The command started on an incompatible cluster.")


def test_worker_is_checked_once_when_it_joins_or_restarts(monkeypatch):
    check = Mock()
    monkeypatch.setattr("fasttree.dask._executor.check_worker_compatibility", check)
    executor = PartitionExecutor(Mock())
    workers = {}
    monkeypatch.setattr(executor, "_get_worker_info", lambda: workers)
    for address, directory in [("a", "1"), ("a", "1"), ("b", "2"), ("a", "3")]:
        workers[address] = {"nthreads": 1, "memory_limit": 0, "local_directory": directory}
        executor.get_worker_resources()
    assert [call.args[1] for call in check.call_args_list] == [["a"], ["b"], ["a"]]


def test_failed_report_is_an_error_unless_worker_is_unreachable():
    client = Mock()
    client.run.return_value = {"a": OSError("timed out"), "b": TypeError("bad code object")}
    with pytest.raises(RuntimeError, match=r"1 of 2 .* Worker b cannot report its version"):
        check_worker_compatibility(client)
