"""A model file omits the training values adjacent to thresholds, without changing behavior."""

import numpy as np
import pandas as pd
import pytest

import fasttree
from fasttree._core.tree.threshold_neighbors import round_threshold
from fasttree._core.tree.tree import Tree

ESTIMATORS = {
    "tree": lambda: fasttree.DecisionTreeRegressor(min_samples_leaf=5),
    "random tree": lambda: fasttree.DecisionTreeRegressor(splitter="random", random_state=0),
    "median tree": lambda: fasttree.DecisionTreeRegressor(criterion="absolute_error"),
    "forest": lambda: fasttree.RandomForestRegressor(5, min_samples_leaf=20, random_state=0),
    "extra trees": lambda: fasttree.ExtraTreesClassifier(3, min_samples_leaf=3, random_state=0),
    "boosting": lambda: fasttree.HistGradientBoostingRegressor(max_iter=3),
    "id3": fasttree.ID3Classifier,
    "c45": lambda: fasttree.C45Classifier(prune=False),
}
WIDELY_SPACED_COLUMNS = {
    "float64": lambda rng: rng.uniform(2e4, 2e5, 400),
    "float32": lambda rng: rng.uniform(2e4, 2e5, 400).astype(np.float32),
    "cents": lambda rng: rng.uniform(2e4, 2e5, 400).round(2),
    "rounded floats": lambda rng: rng.integers(2000, 20000, 400) * 10.0,
    "integers": lambda rng: rng.integers(2000, 20000, 400) * 10,
    "unix seconds": lambda rng: 1_700_000_000 + rng.integers(0, 10**4, 400) * 16,
    "uint64": lambda rng: rng.integers(2**63, 2**64, 400, np.uint64),
    "times": lambda rng: rng.integers(10**18, 2 * 10**18, 400).astype("M8[ns]"),
    "infinities": lambda rng: np.append(rng.normal(size=360), [-np.inf, np.inf] * 20),
}
CLOSELY_SPACED_COLUMNS = {
    "small integers": lambda rng: rng.integers(-30, 30, 400),
    "decimals": lambda rng: rng.integers(-20000, 20000, 400) // 100 / 1e4 + 1.23,
    "adjacent doubles": lambda rng: 1 + rng.integers(0, 300, 400) * 2.0**-52,
    "any exponent": lambda rng: rng.normal(size=400) * 10.0 ** rng.integers(-320, 308, 400),
    "around 2**24": lambda rng: 2**24 + rng.integers(-200, 200, 400),
    "around 2**53": lambda rng: 2**53 + rng.integers(-200, 200, 400),
    "int64 limits": lambda rng: np.int64(2**63 - 100) + rng.integers(0, 200, 400),
}
COLUMNS = WIDELY_SPACED_COLUMNS | CLOSELY_SPACED_COLUMNS


def fit_and_reload(estimator, column, path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"salary": COLUMNS[column](rng)})
    y = rng.integers(0, 3, len(X))
    if X["salary"].dtype.kind in "fM":
        X = X.mask(rng.random(X.shape) < 0.1)
        y[X["salary"].isna()] = 9
    model = ESTIMATORS[estimator]().fit(X, y)
    model.save(path)
    return model, fasttree.load(path), X


def convert_to_sklearn(model):
    try:
        return model.to_sklearn().tree_.threshold.tolist()
    except ValueError as error:
        return str(error).partition(" could not tell")[0]


@pytest.mark.parametrize("column", WIDELY_SPACED_COLUMNS)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_file_holds_only_training_values_that_are_thresholds(estimator, column, tmp_path):
    model, _, X = fit_and_reload(estimator, column, tmp_path / "model")
    values = X["salary"].dropna().to_numpy()
    values = values[np.isfinite(values)].astype(float) if values.dtype.kind == "f" else values
    thresholds = np.concatenate([tree.threshold for tree in model._fitted_model.trees])
    values = values[~np.isin(values.astype(float), thresholds)]
    if values.dtype.kind == "i":  # a random threshold of n + 0.5 is the condition x <= n
        values = values[~np.isin(values, thresholds - 0.5) & ~np.isin(values, thresholds + 0.5)]
    if estimator == "c45":  # its thresholds above 2**53 are exact only in neighbour_bits
        exact = model.tree_.neighbour_bits
        assert (exact[:, 0] == exact[:, 1]).all()
        values = values[~np.isin(values.view(np.int64), exact)]
    data = (tmp_path / "model").read_bytes()
    assert len(values) > 200
    words = np.frombuffer(data[:-4], np.int64)  # all arrays are aligned to 8 bytes
    assert values[np.isin(values.view(np.int64), words)].tolist() == []


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_loaded_model_predicts_prints_and_converts_as_before(estimator, column, tmp_path):
    model, loaded, X = fit_and_reload(estimator, column, tmp_path / "model")
    np.testing.assert_array_equal(loaded.apply(X), model.apply(X))
    for tree, loaded_tree in zip(
        model._fitted_model.trees, loaded._fitted_model.trees, strict=True
    ):
        np.testing.assert_array_equal(loaded_tree.threshold, tree.threshold)
    assert loaded.to_sql("duckdb", output=0) == model.to_sql("duckdb", output=0)
    if estimator != "boosting":
        original, copy = (getattr(item, "estimators_", [item])[0] for item in (model, loaded))
        assert copy.to_text() == original.to_text()
        assert convert_to_sklearn(copy) == convert_to_sklearn(original)
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_float32_check_of_each_split_is_preserved(dtype, splitter, tmp_path):
    """The two values are about one float32 ULP apart, so `to_sklearn` may succeed or raise."""
    rng, results = np.random.default_rng(0), set()
    for seed in range(60):
        X = 2.0**30 + rng.uniform(0, 1000) + np.array([[0], [rng.uniform(2, 300)]])
        model = fasttree.DecisionTreeRegressor(splitter=splitter, random_state=seed)
        model.fit(X.astype(dtype), [0, 1]).save(tmp_path / "model")
        expected = convert_to_sklearn(model)
        assert convert_to_sklearn(fasttree.load(tmp_path / "model")) == expected
        results.add(type(expected))
    assert results == ({list} if dtype == np.float32 else {list, str})


@pytest.mark.parametrize("column", ["float64", "cents", "rounded floats"])
def test_explain_is_unchanged_for_values_between_neighbors(column, tmp_path):
    model, loaded, _ = fit_and_reload("tree", column, tmp_path / "model")
    tree = model.tree_
    for node in np.flatnonzero(~tree.is_leaf & np.isfinite(tree.threshold))[:12]:
        for value in [*np.linspace(*tree.neighbours(node), 6), tree.threshold[node] + 0.25]:
            assert loaded.explain([value]).text == model.explain([value]).text


def test_saving_does_not_change_the_fitted_tree(tmp_path):
    model = fasttree.DecisionTreeRegressor().fit([[1.25], [7.0]], [0, 1])
    model.save(tmp_path / "model")
    assert model.tree_.neighbours(0) == (1.25, 7.0)


def test_edited_threshold_is_saved(tmp_path):
    model = fasttree.DecisionTreeRegressor().fit([[1.0], [7.0]], [0, 1])
    nodes = model.tree_.nodes | {"threshold": np.array([2.0, -2, -2])}
    model.tree_ = Tree(nodes, model.tree_.feature_kinds, model.tree_.category_counts, False)
    model.save(tmp_path / "model")
    loaded = fasttree.load(tmp_path / "model")
    assert loaded.predict([[2], [2.5]]).tolist() == [0, 1]
    assert loaded.to_text() == model.to_text()


@pytest.mark.parametrize("max_exponent", [3, 30, 290])
def test_round_threshold_equals_string_formatting(max_exponent):
    rng = np.random.default_rng(max_exponent)
    for _ in range(5000):
        # Neighbors with few decimal digits put their midpoint on a rounding tie.
        start = int(rng.integers(-(10**15), 10**15)) // 10 ** int(rng.integers(0, 14))
        exponent = rng.integers(-max_exponent, max_exponent)
        lower, upper = (float(f"{n}e{exponent}") for n in (start, start + rng.integers(1, 30)))
        threshold = lower / 2 + upper / 2
        candidates = (float(f"{threshold:.{digit_count}g}") for digit_count in range(4, 17))
        expected = next((value for value in candidates if lower <= value < upper), threshold)
        assert round_threshold(threshold, lower, upper) == expected
