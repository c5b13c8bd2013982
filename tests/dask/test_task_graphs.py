"""fit, predict and score work on Dask collections whatever operations produced them."""

from itertools import count

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

from fasttree.dask._executor import start_local_cluster
from tests.helpers.dask_utils import InlineCluster, assert_same_as_local_model, make_dask_tree
from tests.helpers.estimators import make_tree

FEATURES = ["a", "b"]
ROW_INDEX = np.arange(100)
FRAME = pd.DataFrame(
    {"a": ROW_INDEX * 1.0, "b": ROW_INDEX % 7, "y": ROW_INDEX // 10, "w": ROW_INDEX % 3 + 1}
)
OPERATIONS = {
    "loc": lambda frame: frame.loc[15:85],
    "loc_without_stop": lambda frame: frame.loc[30:],
    "loc_in_one_partition": lambda frame: frame.loc[22:35],
    "loc_list": lambda frame: frame.loc[[3, 50, 51]],
    "loc_then_map": lambda frame: frame.loc[15:85].map_partitions(pd.DataFrame.copy),
    "loc_then_concat": lambda frame: dd.concat([frame.loc[10:70], frame.loc[5:90]]),
    "loc_after_set_index": lambda frame: frame.assign(key=-frame.a).set_index("key").loc[-85:-9],
    "partitions": lambda frame: frame.partitions[[3, 1]],
    "head": lambda frame: frame.head(30, npartitions=2, compute=False),
    "repartition": lambda frame: frame[frame.b > 2].repartition(npartitions=2),
}


@pytest.fixture(scope="module")
def client():
    with (
        start_local_cluster(
            processes=False, protocol="tcp", n_workers=1, threads_per_worker=1
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["local", "distributed"])
def scheduler(request, monkeypatch):
    """The estimator's `client`. None computes every graph with a local scheduler."""
    if request.param == "distributed":
        return request.getfixturevalue("client")
    monkeypatch.setattr(
        "fasttree.dask._executor.run_on_cluster", lambda _, fit: fit(InlineCluster())
    )
    return None


@pytest.fixture(scope="module")
def parquet_frame(tmp_path_factory):
    """Dask's optimizer merges its partitions when columns are selected."""
    directory = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(FRAME, 5).to_parquet(directory)
    return dd.read_parquet(directory, calculate_divisions=True)


def assert_same_as_local(scheduler, X, y, sample_weight, expected_frame):
    expected_X = expected_frame[FEATURES]
    if isinstance(X, da.Array):
        expected_X = expected_X.to_numpy()
    arguments = expected_X, expected_frame.y, expected_frame.w
    expected = make_tree("squared_error", max_depth=2).fit(*arguments)
    model = make_dask_tree("squared_error", max_depth=2, client=scheduler)
    assert_same_as_local_model(model.fit(X, y, sample_weight), expected)
    assert model.score(X, y, sample_weight) == pytest.approx(expected.score(*arguments))
    return model, expected.predict(expected_X)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_derived_frame_equals_computed_frame(scheduler, parquet_frame, operation):
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        frame = OPERATIONS[operation](parquet_frame)
        X = frame[FEATURES]
        model, expected = assert_same_as_local(scheduler, X, frame.y, frame.w, frame.compute())
        np.testing.assert_allclose(model.predict(X).compute(scheduler=scheduler), expected)


@pytest.mark.parametrize("operation", ["loc", "loc_then_concat"])
def test_array_of_sliced_frame_equals_computed_frame(scheduler, parquet_frame, operation):
    frame = OPERATIONS[operation](parquet_frame)
    X = frame[FEATURES].values
    model, expected = assert_same_as_local(scheduler, X, frame.y.values, frame.w, frame.compute())
    np.testing.assert_allclose(model.predict(X).compute(scheduler=scheduler), expected)


def test_sliced_frame_of_dates_equals_computed_frame(scheduler):
    date_indexed_frame = FRAME.set_index(pd.date_range("2024-01-01", periods=100))
    frame = dd.from_pandas(date_indexed_frame, 10).loc["2024-02":"2024-03"]
    assert_same_as_local(
        scheduler, frame[FEATURES], frame.y, frame.w, date_indexed_frame["2024-02":"2024-03"]
    )


@pytest.mark.parametrize("method", ["disk", "tasks"])
def test_rows_of_shuffled_frame_match(scheduler, method):
    frame = dd.from_pandas(FRAME, 5).shuffle("b", shuffle_method=method)
    assert_same_as_local(scheduler, frame[FEATURES], frame.y, frame.w, FRAME)


@pytest.mark.parametrize("operation", ["shuffle", "merge"])
def test_separate_disk_shuffles_raise(scheduler, operation):
    with dask.config.set({"dataframe.shuffle.method": "disk"}):
        frame = dd.from_pandas(FRAME, 5)
        other = dd.from_pandas(pd.DataFrame({"b": range(7)}), 4)
        is_merge = operation == "merge"
        frame = frame.merge(other, on="b", broadcast=False) if is_merge else frame.shuffle("b")
        model = make_dask_tree("squared_error", client=scheduler)
        model.fit(FRAME[FEATURES].to_numpy(), FRAME.y)
        for method in model.fit, model.score:
            with pytest.raises(ValueError, match="separate runs of a Dask disk shuffle"):
                method(frame[FEATURES].values, frame.y.values)
        assert_same_as_local(scheduler, frame[FEATURES], frame.y, frame.w, FRAME)
        frame = frame.persist(scheduler="synchronous")
        assert_same_as_local(scheduler, frame[FEATURES].values, frame.y.values, frame.w, FRAME)


SEEDS = count()


def permute_rows(block):
    """Return the rows of `block` in a different order on each call."""
    return np.random.default_rng(next(SEEDS)).permutation(block)


def test_rows_of_nondeterministic_array_match(scheduler):
    array = da.from_array(FRAME.to_numpy(), (20, 4)).map_blocks(permute_rows, dtype=float)
    y = array.map_blocks(lambda block: block[:, 2], drop_axis=1, dtype=float)
    assert_same_as_local(scheduler, array[:, :2], y, array[:, 3], FRAME.astype(float))
