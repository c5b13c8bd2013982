"""A Dataset gives the same model as its data, and preprocesses that data only once."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV

from fasttree import C45Classifier, Dataset, DecisionTreeClassifier, RandomForestRegressor
from fasttree._core.binning import training_cache
from fasttree._core.common import argsort
from fasttree.synthetic import continuous
from tests.helpers.assertions import assert_same_trees
from tests.helpers.estimators import make_all_estimators, make_booster

ROW_COUNT = 2400
RNG = np.random.default_rng(0)
ROW_SUBSETS = {
    "all": slice(None),
    "fold": np.arange(ROW_COUNT) % 5 > 0,
    "few": slice(100, 300),
    "shuffled": RNG.integers(0, ROW_COUNT, 2000),
}


def make_data(input_type):
    X, labels, score = continuous(ROW_COUNT)
    X = X[:, :4].copy()
    if input_type == "sparse":
        return sparse.csr_array(X * (RNG.random(X.shape) < 0.1)), labels, score
    if input_type == "frame":
        X = pd.DataFrame(X, columns=list("abcd"))
        X["b"], X["c"] = pd.qcut(X["b"], 4, list("wxyz")), pd.to_datetime(X["c"] * 1e6, unit="s")
        X.loc[::7, "a"] = np.nan
    return X, labels, score


@pytest.mark.parametrize("model", make_all_estimators(), ids=repr)
@pytest.mark.parametrize("input_type", ["array", "frame", "sparse"])
def test_any_row_subset_gives_same_model_as_those_rows(model, input_type):
    X, labels, score = make_data(input_type)
    dataset, y = Dataset(X), labels if is_classifier(model) else score
    for index, rows in enumerate(ROW_SUBSETS.values()):
        X_subset = X.iloc[rows] if input_type == "frame" else X[rows]
        weights = np.arange(X_subset.shape[0]) % 3 if index % 2 else None
        expected = clone(model).fit(X_subset, y[rows], weights)
        fitted = clone(model).fit(dataset[rows], y[rows], weights)
        assert dataset[rows].shape == X_subset.shape
        assert_same_trees(fitted._fitted_model.trees, expected._fitted_model.trees)
        np.testing.assert_array_equal(
            fitted.predict(dataset[rows][:50]), expected.predict(X_subset[:50])
        )


def test_forest_attributes_refer_to_rows_of_subset():
    X, _, y = make_data("array")
    rows = ROW_SUBSETS["fold"]
    parameters = {"oob_score": True, "warm_start": True, "random_state": 0}
    expected = RandomForestRegressor(30, max_depth=3, **parameters).fit(X[rows], y[rows])
    model = RandomForestRegressor(25, max_depth=3, **parameters).fit(Dataset(X)[rows], y[rows])
    model.set_params(n_estimators=30).fit(Dataset(X)[rows], y[rows])
    np.testing.assert_array_equal(model.oob_prediction_, expected.oob_prediction_)
    np.testing.assert_array_equal(model.estimators_samples_, expected.estimators_samples_)


@pytest.mark.parametrize(
    ("model", "grid", "owner", "function_name", "call_count"),
    [
        (DecisionTreeClassifier(), {"max_depth": [1, 2, 3]}, training_cache, "build_cart_bins", 1),
        (
            make_booster("log_loss"),
            {"max_iter": [1, 2, 3]},
            training_cache,
            "build_boosting_bins",
            5 + 1,
        ),
        (C45Classifier(), {"min_cases": [50, 99]}, argsort, "argsort_stable", 4),
    ],
)
def test_grid_search_preprocesses_once(monkeypatch, model, grid, owner, function_name, call_count):
    X, y, _ = make_data("array")
    expected = GridSearchCV(model, grid).fit(X, y).cv_results_["mean_test_score"]
    calls, original = [], getattr(owner, function_name)
    monkeypatch.setattr(owner, function_name, lambda *a, **k: calls.append(1) or original(*a, **k))
    search = GridSearchCV(model, grid).fit(Dataset(X), y)
    assert list(search.cv_results_["mean_test_score"]) == list(expected)
    assert len(calls) == call_count


@pytest.mark.parametrize("input_type", ["array", "frame", "sparse"])
def test_modifying_the_source_does_not_change_dataset(input_type):
    X, y, _ = make_data(input_type)
    expected, dataset = DecisionTreeClassifier().fit(X, y), Dataset(X)
    if input_type == "frame":
        X.loc[:, "a"], X.loc[:, "b"] = 0, "w"
    else:
        (X.data if input_type == "sparse" else X)[:] = 1
    for candidate in (dataset, pickle.loads(pickle.dumps(dataset))):
        assert_same_trees([DecisionTreeClassifier().fit(candidate, y).tree_], [expected.tree_])


def test_categorical_features_apply_per_estimator():
    dataset, y = Dataset(np.arange(12)[:, None] % 4), np.arange(12) % 2
    for categorical_features, accuracy in (None, 0.75), ([0], 1), (None, 0.75):
        model = DecisionTreeClassifier(max_depth=1, categorical_features=categorical_features)
        assert model.fit(dataset, y).score(dataset, y) == accuracy


@pytest.mark.parametrize("key", [0, (slice(None), 0), None])
def test_only_rows_can_be_indexed(key):
    with pytest.raises(TypeError, match="rows alone"):
        Dataset(np.eye(3))[key]


def make_table_with_rare_values():
    """Return a frame, labels, and the rows that lack its rare categories and missing values."""
    rng = np.random.default_rng(1)
    is_selected = np.arange(600) % 3 > 0
    indices = rng.integers(0, 4, (8, len(is_selected)))
    X = pd.DataFrame(
        {
            "text": np.where(is_selected, np.array(list("bcde"))[indices[0]], "a"),
            "pair": pd.Series(np.array(list("xy"))[indices[1] % 2]).where(is_selected),
            "flag": pd.Series(indices[2] > 1, dtype="boolean").where(is_selected),
            "code": np.where(is_selected, indices[3], -1),
            "count": pd.Series(indices[4], dtype="Int64").where(is_selected),
            "size": pd.Series(pd.Categorical.from_codes(indices[5], list("smlx"), True)),
            "amount": np.where(is_selected, indices[6].astype(str), "1.5"),
            "time": pd.Series(indices[7].astype("M8[s]")).where(is_selected),
        }
    )
    X["size"] = X["size"].where(is_selected)
    return X, ((indices % 2).sum(axis=0) + rng.integers(0, 2, len(X)) > 4) * 1, is_selected


@pytest.mark.parametrize("model", make_all_estimators(), ids=repr)
def test_values_outside_the_selected_rows_do_not_change_the_model(model):
    X, y, is_selected = make_table_with_rare_values()
    dataset, selected = Dataset(X), np.flatnonzero(is_selected)
    model = clone(model).set_params(categorical_features=["code"])
    for rows in selected, selected[::-1], selected[:100]:
        for weights in None, X["text"].iloc[rows] != "c":
            expected = clone(model).fit(X.iloc[rows], y[rows], weights)
            fitted = clone(model).fit(dataset[rows], y[rows], weights)
            assert fitted.schema_ == expected.schema_
            assert_same_trees(fitted._fitted_model.trees, expected._fitted_model.trees)
    with pytest.raises(ValueError, match="'amount' holds decimal numbers"):
        model.fit(dataset, y)


@pytest.mark.parametrize("rows", [slice(100), slice(99, None, -1)])
def test_feature_types_are_inferred_from_the_selected_rows(rows):
    X = pd.DataFrame(
        {
            "visit": [f"v{index}" for index in range(100)] * 2,
            "count": pd.Series([*range(199), "many"], dtype=object),
        }
    )
    y = np.arange(200) % 2
    with pytest.warns(UserWarning, match="'visit' .* identifier"):
        model = DecisionTreeClassifier().fit(Dataset(X)[rows], y[rows])
    assert list(model.schema_.kinds) == [0]
    assert DecisionTreeClassifier().fit(Dataset(X[["visit"]]), y).ignored_features_ == []


def test_search_encodes_once_for_each_set_of_categories(monkeypatch):
    X, y, _ = make_data("frame")
    X["d"] = ["rare", *["even", "odd"] * (ROW_COUNT // 2)][:-1]
    calls, original = [], training_cache.build_cart_bins
    monkeypatch.setattr(
        training_cache, "build_cart_bins", lambda *a, **k: calls.append(1) or original(*a, **k)
    )
    GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1, 2, 3]}).fit(Dataset(X), y)
    assert len(calls) == 2
