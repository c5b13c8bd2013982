"""Fits on a real LocalCluster of several processes."""

import gc
import os
import pickle
import signal
import threading
import time
from glob import glob
from itertools import pairwise
from unittest.mock import patch

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, Event
from sklearn.base import clone

import fasttree
from fasttree._core.common.tuning import override_tuning
from fasttree.dask import _spill
from fasttree.dask._executor import PartitionExecutor, start_local_cluster
from fasttree.dask._level_builder import LevelwiseBuilder
from fasttree.synthetic import continuous
from tests.helpers.dask_utils import (
    assert_same_as_local_model,
    make_dask_collection,
    make_dask_tree,
)
from tests.helpers.estimators import make_tree
from tests.helpers.markers import linux_only
from tests.helpers.subprocesses import run_python

X, LABELS, SCORE = continuous(6000)
PARTITION_BOUNDS = [0, 1500, 1500, 2000, 4000, 6000]


@pytest.fixture(scope="module")
def client():
    with (
        # On a busy machine, a killed worker can take longer than the default 15 s to restart.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "2m"}),
        start_local_cluster(n_workers=2, threads_per_worker=1) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def patch_before_level(depth, callback):
    build_level = LevelwiseBuilder.build_level

    def call_then_build_level(builder, level):
        if level[0].search_state.depth == depth:
            callback()
        return build_level(builder, level)

    return patch.object(LevelwiseBuilder, "build_level", call_then_build_level)


def get_stored_keys(client):
    return {key for keys in client.has_what().values() for key in keys}


def list_spill_files(client):
    paths_by_worker = client.run(
        lambda dask_worker: glob(f"{dask_worker.local_directory}/fasttree-*/*")
    )
    return [path for paths in paths_by_worker.values() for path in paths]


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_parquet_directory_sorted_by_class_gives_same_tree(client, tmp_path):
    frame = pd.DataFrame(X[:, :4], columns=list("abcd")).assign(y=np.array(["no", "yes"])[LABELS])
    frame = frame.assign(w=SCORE.round() ** 2, kind=np.where(X[:, 5] > 0, "u", "v"))
    frame = frame.sort_values("y", ignore_index=True)
    frame.loc[5500:, "kind"], frame.loc[:900:2, "a"] = "rare", np.nan
    for index, (start, end) in enumerate(pairwise(PARTITION_BOUNDS)):
        frame[start:end].to_parquet(tmp_path / f"{index}.parquet")
    collection, features = dd.read_parquet(tmp_path), [*"abcd", "kind"]
    with override_tuning(max_local_subtree_bytes=30_000, max_direct_fetch_bytes=0, max_bin_count=9):
        model = make_dask_tree("gini", client=client).fit(
            collection[features], collection.y, collection.w
        )
    expected = make_tree("gini").fit(frame[features], frame.y, frame.w)
    assert_same_as_local_model(model, expected)
    predicted = model.predict(collection).compute(scheduler=client)
    np.testing.assert_array_equal(predicted, expected.predict(frame))


@linux_only
@pytest.mark.parametrize("step", ["split_nodes", "build_deferred_subtrees"])
def test_killing_worker_during_fit_gives_same_tree(client, step):
    killed_workers, original = [], getattr(LevelwiseBuilder, step)

    def kill_then_call(builder, *arguments):
        if not killed_workers:
            killed_workers.append(builder.executor.group_workers[0])
            os.kill(client.run(os.getpid)[killed_workers[0]], signal.SIGKILL)
        return original(builder, *arguments)

    def make_parameters():
        return {"max_features": 9, "random_state": np.random.default_rng(0)}

    with (
        override_tuning(max_local_subtree_bytes=100_000),
        patch.object(LevelwiseBuilder, step, kill_then_call),
    ):
        model = make_dask_tree("squared_error", client=client, **make_parameters())
        model.fit(
            make_dask_collection(X, PARTITION_BOUNDS), make_dask_collection(SCORE, PARTITION_BOUNDS)
        )
    assert killed_workers[0] not in client.nthreads()
    assert_same_as_local_model(model, make_tree("squared_error", **make_parameters()).fit(X, SCORE))
    client.wait_for_workers(2, timeout=120)


def test_workers_spill_partitions_until_fit_ends(client):
    def set_limits(*limits):
        _spill.SPILL_MEMORY_FRACTION, _spill.MIN_SPILL_BYTES = limits

    def record_spill_file_count():
        spill_file_counts.append(len(list_spill_files(client)))

    frame = pd.DataFrame(X[:, :3]).assign(kind=np.where(X[:, 5] > 0, "u", "v"))
    spill_file_counts = []
    client.run(set_limits, 0, 0)
    try:
        with (
            override_tuning(max_local_subtree_bytes=30_000),
            patch_before_level(1, record_spill_file_count),
        ):
            model = make_dask_tree("gini", client=client).fit(
                make_dask_collection(frame, PARTITION_BOUNDS), LABELS
            )
    finally:
        client.run(set_limits, _spill.SPILL_MEMORY_FRACTION, _spill.MIN_SPILL_BYTES)
    assert_same_as_local_model(model, make_tree("gini").fit(frame, LABELS))
    record_spill_file_count()
    assert spill_file_counts[0] >= 8
    assert spill_file_counts[1] == 0
    assert wait_until(lambda: not get_stored_keys(client))


def test_task_that_outlives_its_fit_leaves_no_file(client):
    executor = PartitionExecutor(client)
    spill = executor.wrap_with_spilling(np.ones)

    def spill_after_fit(_):
        Event("started").set()
        Event("fit_finished").wait(20)
        with patch.object(_spill, "SPILL_MEMORY_FRACTION", 0):
            spill(_spill.MIN_SPILL_BYTES)
        Event("spilled").set()

    with executor.monitor_workers():
        future = executor.submit_task(spill_after_fit, 0, worker_address=None)
        assert Event("started", client).wait(20), future
    Event("fit_finished", client).set()
    assert Event("spilled", client).wait(20)
    assert not list_spill_files(client)


def test_columns_of_shuffled_frame_stay_aligned(client):
    frame = pd.DataFrame({"x": np.arange(4000), "key": np.arange(4000) % 7})
    with client.as_current():
        collection = dd.from_pandas(frame.assign(y=frame.x % 2000 > 900), 8).shuffle("key")
        model = make_dask_tree("gini", client=client).fit(collection[["x"]], collection.y)
        assert model.get_n_leaves() == 4
        assert model.score(collection[["x"]], collection.y) == 1


@linux_only
def test_keyboard_interrupt_frees_all_but_user_persisted_data(client):
    persisted = client.persist(make_dask_collection(X, PARTITION_BOUNDS))

    assert wait_until(lambda: len(get_stored_keys(client)) == persisted.npartitions)
    persisted_keys, model = get_stored_keys(client), make_dask_tree("gini", client=client)

    def interrupt():
        assert len(get_stored_keys(client)) > len(persisted_keys)
        signal.raise_signal(signal.SIGINT)

    gc.disable()  # the traceback also stays referenced, as in a notebook
    try:
        with (
            override_tuning(max_local_subtree_bytes=0),
            patch_before_level(2, interrupt),
            pytest.raises(KeyboardInterrupt) as interruption,
        ):
            model.fit(persisted, LABELS)
        assert wait_until(lambda: get_stored_keys(client) == persisted_keys), interruption
    finally:
        gc.enable()
    assert not any(client.processing().values())
    assert not hasattr(model, "tree_")
    np.testing.assert_array_equal(persisted.compute(scheduler=client), X)


@linux_only
def test_keyboard_interrupt_while_loading_logs_no_error(client, caplog):
    def read_block(block):
        Event("reading").set()
        Event("interrupted").wait(20)
        return block

    def interrupt():
        Event("reading", client).wait(20)
        time.sleep(0.2)
        for pid in [*pid_by_worker.values(), os.getpid()]:  # a terminal signals the process group
            os.kill(pid, signal.SIGINT)

    gc.collect()  # frees the collections that earlier tests persisted
    pid_by_worker = client.run(os.getpid)
    collection = make_dask_collection(X, PARTITION_BOUNDS).map_blocks(read_block, meta=X[:0])
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        make_dask_tree("gini", client=client).fit(collection, LABELS)
    Event("interrupted", client).set()
    assert wait_until(lambda: not get_stored_keys(client) and not any(client.processing().values()))
    gc.collect()
    assert "never retrieved" not in caplog.text
    assert client.run(os.getpid) == pid_by_worker


def test_result_is_a_local_model(client, tmp_path, capsys):
    model = make_dask_tree("gini", client=client, max_depth=2, verbose=True)
    with (
        override_tuning(max_local_subtree_bytes=0),
        patch("fasttree._utils.progress.LOG_INTERVAL_SECONDS", 0.002),
    ):
        model.fit(da.from_array(X, (3000, 28)), LABELS)
    assert "Level 1: 2 nodes, 6,000 rows" in capsys.readouterr().err
    expected = make_tree("gini", max_depth=2).fit(X, LABELS)
    assert model.to_sql("sqlite") == expected.to_sql("sqlite")
    assert model.to_sklearn().get_depth() == 2
    assert clone(model).get_params() == model.get_params()
    model.save(tmp_path / "model")
    assert type(fasttree.load(tmp_path / "model")) is type(expected)
    (tmp_path / "pickle").write_bytes(pickle.dumps(model))
    output = run_python(f"""
        import pickle, sys
        sys.modules["dask"] = sys.modules["distributed"] = None
        with open("{tmp_path}/pickle", "rb") as file:
            models = pickle.load(file), load("{tmp_path}/model")
        print(*(model.predict(np.ones((1, 28)))[0] for model in models))
    """)
    assert output == [str(expected.predict(np.ones((1, 28)))[0])] * 2


@linux_only
def test_fit_without_a_client_uses_temporary_cluster():
    output = run_python("""
        import multiprocessing
        import dask.array as da
        import fasttree.dask
        model = fasttree.dask.DecisionTreeClassifier().fit(da.eye(4, chunks=2), [0, 0, 0, 1])
        print(model.tree_.feature[0], len(multiprocessing.active_children()))
    """)
    assert output == ["3", "0"]
