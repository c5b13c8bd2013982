"""Any partitioning of the data gives the same tree as a local fit."""

from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from fasttree._core.common.tuning import override_tuning
from fasttree._core.distributed.partition_tasks import RefinementResponse
from fasttree._core.distributed.wire_format import BIN_ENTRY_DTYPE
from fasttree.dask._alignment import align_arrays
from fasttree.synthetic import continuous
from tests.helpers.dask_utils import (
    InlineCluster,
    InlineFuture,
    assert_same_as_local_model,
    make_dask_collection,
    make_dask_dataframe,
    make_dask_tree,
    make_random_dask_tuning,
    make_random_partition_bounds,
)
from tests.helpers.estimators import make_tree
from tests.helpers.random_data import (
    make_random_features,
    make_random_mixed_frame,
    make_random_stopping_parameters,
    make_random_targets,
    make_random_weights,
)

CRITERIA = ["gini", "entropy", "squared_error", "poisson"]


@pytest.fixture(autouse=True)
def cluster(monkeypatch):
    inline_cluster = InlineCluster()
    monkeypatch.setattr(
        "fasttree.dask._executor.run_on_cluster", lambda _, fit: fit(inline_cluster)
    )
    return inline_cluster


def make_random_problem(rng, X):
    criterion = CRITERIA[rng.integers(4)]
    y, weights = make_random_targets(rng, X, criterion), make_random_weights(rng, len(X))
    parameters = {"max_depth": 6, "random_state": 0} | make_random_stopping_parameters(rng)
    parameters["max_features"] = rng.choice([None, None, 0.4])
    parameters["ccp_alpha"] = rng.choice([0, 0, 0.002])
    if criterion == "poisson":
        y[0 if weights is None else weights.argmax()] += 1
    elif criterion != "squared_error" and rng.random() < 0.3:
        parameters["class_weight"] = "balanced"
    return criterion, y, weights, parameters


def assert_fit_matches_local_fit(rng, criterion, X, y, weights, parameters):
    bounds = make_random_partition_bounds(rng, len(X))
    y_bounds = bounds if rng.random() < 0.7 else make_random_partition_bounds(rng, len(X))
    dask_weights = make_dask_collection(weights, bounds) if rng.random() < 0.7 else weights
    with override_tuning(**make_random_dask_tuning(rng)):
        model = make_dask_tree(criterion, **parameters)
        model.fit(make_dask_collection(X, bounds), make_dask_collection(y, y_bounds), dask_weights)
    assert_same_as_local_model(model, make_tree(criterion, **parameters).fit(X, y, weights))


@pytest.mark.parametrize("seed", range(150))
def test_random_arrays_give_the_same_tree(seed):
    rng = np.random.default_rng([71, seed])
    X = make_random_features(rng, int(np.exp(rng.uniform(2, 7.5))), int(rng.integers(1, 6)))
    criterion, y, weights, parameters = make_random_problem(rng, X)
    if rng.random() < 0.25:
        parameters["monotonic_cst"] = rng.integers(-1, 2, X.shape[1]).tolist()
        y = y if criterion in CRITERIA[2:] else (y > np.median(y)).astype(int)
    if rng.random() < 0.3:
        class_order = np.argsort(y)
        X = X[class_order]
        y = y[class_order]
        weights = None if weights is None else weights[class_order]
    assert_fit_matches_local_fit(rng, criterion, X, y, weights, parameters)


@pytest.mark.parametrize("seed", range(60))
def test_random_frames_give_the_same_tree(seed):
    rng = np.random.default_rng([72, seed])
    frame, X, category_counts = make_random_mixed_frame(rng, 400, rng.choice([2, 7, 300]))
    for name in frame.columns[np.flatnonzero(category_counts)]:
        if rng.random() < 0.5:
            frame[name] = frame[name].cat.rename_categories(str).astype("str")
    criterion, y, weights, parameters = make_random_problem(rng, X)
    assert_fit_matches_local_fit(rng, criterion, frame, y, weights, parameters)


def fit_partitions(partitions, y, weights=None, criterion="gini", **parameters):
    with override_tuning(max_local_subtree_bytes=0):
        return make_dask_tree(criterion, **parameters).fit(
            make_dask_dataframe(partitions), y, weights
        )


@pytest.mark.parametrize(
    "columns",
    [
        [pd.Series(["a", "c"]), pd.Series(["c", "b"]), pd.Series([None, None], dtype="str")],
        [pd.Series([True, False], dtype="boolean"), pd.Series([True, None], dtype="boolean")],
        [pd.Series([1, 127], dtype="Int8"), pd.Series([None, 5], dtype="Int8")],
        [pd.Series([2**62, 2**62 + 1], dtype="Int64"), pd.Series([None, 5], dtype="Int64")],
        [pd.Series([1, 7]), pd.Series([np.nan, 2.5])],
        [pd.Series([1, 7], dtype="f4"), pd.Series([0.1, 1e300])],
        [pd.Series([1, 7], dtype=object), pd.Series([None, None]), pd.Series([2.5, 3])],
        [pd.Series(["2020-01-01", day], dtype="M8[us]") for day in ("2021-01-01", None)],
    ],
    ids=["strings", "booleans", "int8", "int64", "mixed", "floats", "objects", "times"],
)
def test_category_missing_value_or_dtype_may_occur_in_one_partition_only(columns):
    partitions = [
        pd.DataFrame({"x": pd.concat([values] * 700), "other": 0.5}) for values in columns
    ]
    frame = pd.concat(partitions)
    y = pd.factorize(frame["x"])[0]
    assert_same_as_local_model(fit_partitions(partitions, y), make_tree("gini").fit(frame, y))


def test_partitions_may_declare_different_categories():
    partitions = [
        pd.DataFrame({"x": pd.Categorical(values)}) for values in (list("db"), list("cab"))
    ]
    model = fit_partitions(partitions, list("nynyy"))
    assert_same_as_local_model(
        model, make_tree("gini").fit(make_dask_dataframe(partitions).compute(), list("nynyy"))
    )
    assert model.schema_.kinds[0].levels == tuple("bdac")


def test_zero_weight_rows_add_no_categories_and_may_fill_a_partition():
    partitions = [pd.DataFrame({"x": list(values)}) for values in ("abab", "cc", "dad")]
    y, weights = list("nynynnyny"), np.array([1, 2, 1, 1, 0, 0, 1, 1, 1])
    expected = make_tree("gini").fit(pd.concat(partitions), y, weights)
    assert_same_as_local_model(fit_partitions(partitions, y, weights), expected)


def test_array_may_have_column_chunks_and_categorical_features():
    X, y, _ = continuous(500)
    X[:, 0] = X[:, 0].round()
    parameters = {"categorical_features": [0], "max_depth": 4}
    model = make_dask_tree("gini", **parameters).fit(da.from_array(X, (200, 9)), y, 2.0)
    assert_same_as_local_model(model, make_tree("gini", **parameters).fit(X, y, 2.0))


@pytest.mark.parametrize("is_noise", [False, True])
def test_round_trips_per_level_are_independent_of_node_count(cluster, is_noise):
    X, y, _ = continuous(60_000)
    y = np.random.default_rng(0).integers(2, size=len(y)) if is_noise else y
    with override_tuning(max_local_subtree_bytes=0, max_direct_fetch_bytes=0):
        model = make_dask_tree("gini", max_depth=9).fit(
            make_dask_collection(X, [0, 35_000, 60_000]), y
        )
    assert_same_as_local_model(model, make_tree("gini", max_depth=9).fit(X, y))
    assert cluster.round_trip_count <= 5 + 5 * 9 < model.get_n_leaves()


def test_local_builder_finishes_fully_grown_tree(cluster):
    X, _, y = continuous(80_000)
    model = make_dask_tree("squared_error").fit(make_dask_collection(X, [0, 9, 50_000, 80_000]), y)
    assert_same_as_local_model(model, make_tree("squared_error").fit(X, y))
    assert cluster.round_trip_count < model.get_depth()


X, Y = make_dask_collection(np.arange(12.0).reshape(6, 2), [0, 2, 6]), np.array([0, 1, 0, 1, 1, 0])


@pytest.mark.parametrize(
    ("criterion", "parameters", "y", "message"),
    [
        ("absolute_error", {}, Y, 'criterion="absolute_error" cannot be distributed'),
        ("gini", {"splitter": "random"}, Y, 'splitter="random" cannot be distributed'),
        ("gini", {"ccp_alpha": "cv"}, Y, 'ccp_alpha="cv" cannot be distributed'),
        ("gini", {}, np.c_[Y, Y], "several outputs cannot be distributed"),
        ("gini", {"max_depth": 0}, Y, "max_depth must be"),
        ("gini", {"monotonic_cst": [1]}, Y, "for each of the 2 features"),
        ("gini", {"monotonic_cst": {"z": 1}}, Y, "which X lacks"),
        ("gini", {"categorical_features": ["z"]}, Y, "^categorical_features lists 'z'"),
    ],
)
def test_unsupported_parameters_raise_before_any_task(cluster, criterion, parameters, y, message):
    with pytest.raises(ValueError, match=message):
        make_dask_tree(criterion, **parameters).fit(X, y)
    assert cluster.round_trip_count == 0


@pytest.mark.parametrize(
    ("criterion", "X", "y", "weights", "message"),
    [
        ("gini", X, da.from_array(Y[:5]), None, "each of the 6 rows, but has 5"),
        ("gini", X, None, None, "requires y"),
        ("gini", X[:0], Y[:0], None, "0 row"),
        ("gini", X[:, 0], Y, None, "two-dimensional"),
        ("gini", X.rechunk(1)[..., None], Y, None, r"its shape is \(6, 2, 1\)"),
        ("gini", X, np.r_[Y[:5], np.nan], None, "partition 1: y is missing or infinite in row 3"),
        ("gini", X, Y, -Y, "partition 0: sample_weight is negative"),
        ("gini", X, Y, X.sum(), "sample_weight must have a value for each row"),
        ("gini", X, Y, 0 * Y, "zero in every row"),
        ("gini", X, Y, 1e308, "add up to infinity"),
        ("gini", da.ones((3000, 1), chunks=500), np.arange(3000), None, "like an identifier"),
        ("poisson", X, -Y, None, "partition 0: The poisson criterion needs y to be at least 0"),
        ("poisson", X, Y, 1 - Y, "needs some y above 0"),
        ("squared_error", X, np.r_[0, 0, [1e-200] * 4], None, "varies by less"),
    ],
)
def test_invalid_input_raises(criterion, X, y, weights, message):
    with pytest.raises(ValueError, match=message):
        make_dask_tree(criterion).fit(X, y, weights)


def test_predictions_on_collections_are_lazy_and_match_local_model():
    frame = pd.DataFrame({"x": list("abcabc"), "z": np.arange(6.0)})
    y, collection = np.array(list("nynyyn")), make_dask_collection(frame, [0, 2, 2, 6])
    model = make_dask_tree("gini", max_depth=1).fit(collection, y)
    for method in "predict", "predict_proba", "predict_log_proba", "apply", "shap_values":
        result = getattr(model, method)(collection[["z", "x"]])
        assert isinstance(result, da.Array)
        np.testing.assert_array_equal(result.compute(), getattr(model.to_local(), method)(frame))
    assert model.score(collection, make_dask_collection(y, [0, 1, 6])) == model.score(frame, y) < 1
    with pytest.raises(ValueError, match=r"columns \['x'\], which X lacks"):
        model.predict(collection[["z"]])


def test_predictions_on_an_array_have_its_chunks():
    predicted = make_dask_tree("squared_error").fit(X, Y).predict(X)
    assert predicted.chunks == ((2, 4),)
    np.testing.assert_array_equal(predicted.compute(), Y)


def test_unaligned_received_arrays_are_aligned():
    response = RefinementResponse(
        *[np.arange(6)] * 3, np.ones(4, BIN_ENTRY_DTYPE), [np.arange(3.0)]
    )
    received = InlineFuture(partial(print, response)).value
    for task, is_aligned in (received, False), (align_arrays(received), True):
        *arrays, (nested,) = task.args[0]
        assert [values.flags.aligned for values in (*arrays, nested)] == [is_aligned] * 5
        np.testing.assert_array_equal(task.args[0].fetched_entries, response.fetched_entries)
