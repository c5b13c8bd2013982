"""The API of the CART estimators, whose parameters have scikit-learn's meaning."""

import pickle

import numpy as np
import pytest
import sklearn.tree
from sklearn.base import clone

from bench.workloads import load_parquet_data
from fasttree import DecisionTreeClassifier, DecisionTreeRegressor
from fasttree.synthetic import continuous
from tests.helpers.assertions import assert_same_fitted_tree
from tests.helpers.estimators import BASIC_CRITERIA, make_tree


@pytest.fixture(scope="module")
def data():
    X, labels, score = continuous(4000)
    return X[:, :8], labels + (score > 1), score


@pytest.mark.parametrize("criterion", BASIC_CRITERIA)
@pytest.mark.parametrize(
    "parameters",
    [
        {"max_depth": 4},
        {"min_samples_split": 700},
        {"min_samples_split": 0.2},
        {"min_samples_leaf": 60},
        {"min_samples_leaf": 0.0251},
        {"min_weight_fraction_leaf": 0.02},
        {"min_impurity_decrease": 0.004},
        {"max_leaf_nodes": 20},
        {"max_leaf_nodes": 100, "min_samples_leaf": 20},
    ],
    ids=str,
)
def test_matches_sklearn_without_ties(data, criterion, parameters):
    X, labels, score = data
    y = score if criterion == "squared_error" else labels
    weights = np.random.default_rng(0).random(len(y))
    model = make_tree(criterion, **parameters).fit(X, y, weights)
    sklearn_model = getattr(sklearn.tree, type(model).__name__)(criterion=criterion, **parameters)
    sklearn_model.fit(X, y, weights)
    assert (model.get_n_leaves(), model.get_depth()) == (
        sklearn_model.get_n_leaves(),
        sklearn_model.get_depth(),
    )
    np.testing.assert_allclose(model.predict(X), sklearn_model.predict(X))
    np.testing.assert_allclose(
        model.feature_importances_, sklearn_model.feature_importances_, atol=1e-12
    )
    assert model.score(X, y, weights) == pytest.approx(sklearn_model.score(X, y, weights))
    if "max_leaf_nodes" in parameters:
        return  # scikit-learn numbers these nodes in order of creation
    assert (model.decision_path(X) != sklearn_model.decision_path(X)).nnz == 0
    for name in (
        *("children_left", "children_right", "feature", "threshold", "value", "impurity"),
        *("n_node_samples", "weighted_n_node_samples", "node_count", "n_classes"),
    ):
        np.testing.assert_allclose(
            getattr(model.tree_, name), getattr(sklearn_model.tree_, name), 1e-9, 1e-12
        )


@pytest.mark.parametrize(
    "name", ["california-housing", "covertype-50k", "higgs-7500", "magic", "protein-homology"]
)
def test_sklearn_finds_no_better_split_on_real_data(data_directory, name):
    data = load_parquet_data(data_directory / "large" / f"{name}.parquet")
    X, y = data.X[:50_000].astype(np.float32), data.y[:50_000]
    model = make_tree("squared_error" if data.is_regression else "gini").fit(X, y)
    assert model.score(X, y) == 1
    tree, leaves = model.tree_, model.apply(X)
    splits = np.flatnonzero(~tree.is_leaf)
    for node in [0, *np.random.default_rng(0).choice(splits, 30)]:
        rows = (node <= leaves) & (leaves < tree.subtree_end[node])
        stump = getattr(sklearn.tree, type(model).__name__)(max_depth=1).fit(X[rows], y[rows]).tree_
        gain = stump.impurity * stump.n_node_samples @ [1, -1, -1] / len(y)
        assert tree.gain[node] == pytest.approx(gain)


@pytest.mark.parametrize(
    ("max_features", "expected"),
    [(None, 28), (3, 3), (99, 28), (0.5, 14), (0.01, 1), (1.0, 28), ("sqrt", 5), ("log2", 4)],
)
def test_max_features_resolves_as_in_sklearn(max_features, expected):
    X, y, _ = continuous(50)
    assert DecisionTreeClassifier(max_features=max_features).fit(X, y).max_features_ == expected


@pytest.mark.usefixtures("each_split_strategy")
def test_best_sampled_feature_is_selected():
    # Feature k is better than all before it, so the higher of two sampled indices is selected.
    y = np.arange(40) >= 20
    X = np.column_stack([y ^ (np.arange(40) < 12 - 3 * k) for k in range(4)])
    model = DecisionTreeClassifier(max_features=2, max_depth=1)
    roots = [model.set_params(random_state=seed).fit(X, y).tree_.feature[0] for seed in range(1200)]
    np.testing.assert_allclose(np.bincount(roots) / 1200, [0, 1 / 6, 2 / 6, 3 / 6], atol=0.04)


@pytest.mark.usefixtures("each_split_strategy")
def test_tied_sampled_features_are_equally_likely(data):
    X, y, _ = data
    model = DecisionTreeClassifier(max_features=3, random_state=0).fit(X[:, [0] * 4], y)
    used = model.tree_.feature[~model.tree_.is_leaf]
    np.testing.assert_allclose(np.bincount(used) / len(used), 0.25, atol=0.04)


@pytest.mark.usefixtures("each_split_strategy")
def test_feature_sampling_continues_past_constant_features(data):
    X, y, _ = data
    X = np.c_[np.zeros((len(y), 20)), X[:, 0].argsort()]
    assert DecisionTreeClassifier(max_features=1).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("make_random_state", [int, np.random.RandomState, np.random.default_rng])
def test_seed_determines_tree(data, make_random_state):
    X, y, _ = data
    first, second, other = (
        DecisionTreeClassifier(max_features=2, random_state=make_random_state(seed)).fit(X, y)
        for seed in (1, 1, 2)
    )
    assert_same_fitted_tree(first, second)
    assert list(first.tree_.feature) != list(other.tree_.feature)


def test_zero_gain_splits_are_made():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert DecisionTreeClassifier().fit(X, y).score(X, y) == 1


def test_parameters_round_trip():
    model = DecisionTreeRegressor(max_depth=3).set_params(n_jobs=1)
    assert repr(clone(model)) == "DecisionTreeRegressor(max_depth=3, n_jobs=1)"


def test_tree_arrays_are_read_only(data):
    model = pickle.loads(pickle.dumps(DecisionTreeClassifier(max_depth=2).fit(*data[:2])))
    with pytest.raises(ValueError, match="read-only"):
        model.tree_.threshold[0] = 0


def test_chain_of_20_000_splits():
    X, y = np.arange(20_001)[:, None], np.arange(20_001) % 2
    model = pickle.loads(pickle.dumps(DecisionTreeClassifier().fit(X, y)))
    assert model.get_depth() == 20_000
    assert model.score(X, y) == 1
    assert len(model.cost_complexity_pruning_path(X, y).ccp_alphas) > 1
    assert len(model.to_text()) < 100 * model.tree_.node_count


def test_to_text_prints_distinguishing_digits():
    X = [[0.001, 1], [0.002, 1], [0.002, np.nan], [0.0020000001, 1]]
    assert DecisionTreeClassifier().fit(X, list("abcd")).to_text().splitlines() == [
        "x0 <= 0.0015: a (100.0% of 1 row)",
        "x0 > 0.0015 or missing",
        "|   x0 <= 0.002 or missing",
        "|   |   x1 is known: b (100.0% of 1 row)",
        "|   |   x1 is missing: c (100.0% of 1 row)",
        "|   x0 > 0.002: d (100.0% of 1 row)",
    ]
