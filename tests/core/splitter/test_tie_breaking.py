"""A forest favors no column when several have the same gain."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from fasttree import DecisionTreeRegressor, ExtraTreesRegressor, RandomForestRegressor
from fasttree._core.common.tuning import override_tuning
from tests.helpers.assertions import assert_matches_brute_force
from tests.helpers.estimators import make_forest
from tests.helpers.random_data import (
    make_random_features,
    make_random_stopping_parameters,
    make_random_task,
    make_random_tuning,
)


def compute_split_fractions(forest):
    """Return the fraction of all splits that use each feature."""
    features = np.concatenate([estimator.tree_.feature for estimator in forest.estimators_])
    return np.bincount(features[features >= 0]) / np.count_nonzero(features >= 0)


def test_monotonic_transform_shares_importance():
    x = 1 + np.random.default_rng(0).random(200)
    forest = RandomForestRegressor(300, random_state=0).fit(np.c_[x, np.log(x)], x)
    np.testing.assert_allclose(forest.feature_importances_, 0.5, atol=0.07)


@pytest.mark.parametrize("forest_type", [RandomForestRegressor, ExtraTreesRegressor])
def test_noise_columns_are_used_equally(forest_type):
    rng = np.random.default_rng(0)
    forest = forest_type(30, random_state=0).fit(rng.random((1000, 8)), rng.random(1000))
    np.testing.assert_allclose(compute_split_fractions(forest), 1 / 8, atol=0.015)


@pytest.mark.usefixtures("each_split_strategy")
@pytest.mark.parametrize("input_format", ["dense", "sparse", "categorical"])
@pytest.mark.parametrize("max_features", [None, 3])
@pytest.mark.parametrize("is_extra", [False, True])
@pytest.mark.parametrize("criterion", ["gini", "squared_error", "absolute_error"])
def test_duplicate_columns_are_used_equally(criterion, is_extra, max_features, input_format):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 10, (60, 1)).repeat(5, axis=1), rng.integers(0, 3, 60)
    X = {"dense": X, "sparse": csr_array(X), "categorical": pd.DataFrame(X).astype("category")}
    forest = make_forest(
        criterion, 200, is_extra=is_extra, max_features=max_features, random_state=0
    )
    forest.fit(X[input_format], y)
    np.testing.assert_allclose(compute_split_fractions(forest), 0.2, atol=0.05)


def test_seeded_single_tree_prefers_first_column():
    x = np.random.default_rng(0).random(100)
    tree = DecisionTreeRegressor(random_state=1).fit(np.c_[x, x], x)
    assert tree.feature_importances_.tolist() == [1, 0]


@pytest.mark.parametrize("seed", range(150))
def test_random_ties_match_brute_force_with_all_options(seed):
    rng = np.random.default_rng([34, seed])
    X = make_random_features(rng, int(rng.integers(2, 35)), rng.choice([2, 3, 9]))
    if is_sparse := rng.random() < 0.4:
        X[rng.random(X.shape) < rng.random(X.shape[1])] = 0
    criterion, y, weights, options = make_random_task(rng, X)
    parameters = make_random_stopping_parameters(rng) | options
    forest = make_forest(criterion, 1, max_features=None, bootstrap=False, n_jobs=3, **parameters)
    with override_tuning(**make_random_tuning(rng)):
        forest.set_params(random_state=seed).fit(csr_array(X) if is_sparse else X, y, weights)
    (estimator,) = forest.estimators_
    parameters["tree_seed"] = estimator.random_state
    assert_matches_brute_force(estimator, X, y, weights, parameters, precision=1e-7)
