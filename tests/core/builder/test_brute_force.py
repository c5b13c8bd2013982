"""Every node of a binary tree equals the one that an exhaustive search finds."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from fasttree._core.common.tuning import override_tuning
from tests.helpers.assertions import assert_matches_brute_force
from tests.helpers.estimators import make_tree
from tests.helpers.random_data import (
    make_random_features,
    make_random_stopping_parameters,
    make_random_task,
    make_random_tree_problem,
    make_random_tuning,
)


@pytest.mark.parametrize("seed", range(3000))
def test_small_data_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.choice([rng.integers(1, 20), rng.integers(20, 70)]))
    criterion, X, y, weights = make_random_tree_problem(
        rng, row_count, rng.choice([1, 2, 3, 4, 5, 9])
    )
    parameters = make_random_stopping_parameters(rng)
    with override_tuning(**make_random_tuning(rng)):
        model = make_tree(criterion, n_jobs=3, **parameters).fit(X, y, weights)
    assert_matches_brute_force(model, X, y, weights, parameters)


@pytest.mark.parametrize("seed", range(1000))
def test_criteria_outputs_constraints_and_sparse_input_match_brute_force(seed):
    rng = np.random.default_rng([4, seed])
    row_count = int(rng.choice([rng.integers(1, 15), rng.integers(15, 45)]))
    X = make_random_features(rng, row_count, rng.choice([1, 2, 3, 9]))
    if is_sparse := rng.random() < 0.4:
        X[rng.random(X.shape) < rng.random(X.shape[1])] = 0
    criterion, y, weights, options = make_random_task(rng, X)
    parameters = make_random_stopping_parameters(rng) | options
    with override_tuning(**make_random_tuning(rng)):
        model = make_tree(criterion, n_jobs=3, **parameters)
        model.fit(csr_array(X) if is_sparse else X, y, weights)
    assert_matches_brute_force(model, X, y, weights, parameters)


@pytest.mark.parametrize("seed", range(16))
def test_histogram_search_at_default_tuning_matches_brute_force(seed):
    rng = np.random.default_rng([1, seed])
    criterion, X, y, weights = make_random_tree_problem(rng, int(rng.integers(1400, 2200)), 2)
    parameters = {"max_depth": 3}
    model = make_tree(criterion, **parameters).fit(X, y, weights)
    assert_matches_brute_force(model, X, y, weights, parameters)
