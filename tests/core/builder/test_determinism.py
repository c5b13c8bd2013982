"""The tuning and the thread count never change any bit of a tree."""

import numpy as np
import pytest

from fasttree._core.common.cpu_levels import get_supported_cpu_levels
from fasttree._core.common.tuning import override_tuning
from fasttree.synthetic import continuous
from tests.helpers.assertions import assert_same_fitted_tree
from tests.helpers.estimators import BASIC_CRITERIA, make_tree
from tests.helpers.random_data import (
    make_random_features,
    make_random_stopping_parameters,
    make_random_task,
    make_random_tree_problem,
    make_random_tuning,
)


@pytest.mark.parametrize("seed", range(400))
def test_random_tuning_does_not_change_tree(seed):
    rng = np.random.default_rng([2, seed])
    row_count, feature_count = int(np.exp(rng.uniform(4, 9))), int(rng.integers(1, 20))
    criterion, X, y, weights = make_random_tree_problem(rng, row_count, feature_count)
    parameters = make_random_stopping_parameters(rng) | {"random_state": seed}
    if rng.random() < 0.3:
        parameters["max_features"] = int(rng.integers(1, feature_count + 1))
    expected = make_tree(criterion, **parameters).fit(X, y, weights)
    with override_tuning(**make_random_tuning(rng)):
        assert_same_fitted_tree(
            make_tree(criterion, n_jobs=3, **parameters).fit(X, y, weights), expected
        )


@pytest.mark.parametrize("seed", range(300))
def test_tuning_does_not_change_tree_with_any_options(seed):
    rng = np.random.default_rng([5, seed])
    X = make_random_features(rng, int(np.exp(rng.uniform(4, 8))), int(rng.integers(1, 12)))
    criterion, y, weights, options = make_random_task(rng, X)
    parameters = make_random_stopping_parameters(rng) | options | {"random_state": seed}
    parameters["max_features"] = rng.choice([None, None, 0.4])
    parameters["splitter"] = str(rng.choice(["best", "best", "random"]))
    expected = make_tree(criterion, **parameters).fit(X, y, weights)
    with override_tuning(**make_random_tuning(rng)):
        assert_same_fitted_tree(
            make_tree(criterion, n_jobs=3, **parameters).fit(X, y, weights), expected
        )


@pytest.fixture(scope="module", params=BASIC_CRITERIA)
def large_fit(request):
    X, labels, score = continuous(60_000)
    X[::7, 1] = np.nan
    y = score if request.param == "squared_error" else labels

    def fit(n_jobs):
        return make_tree(request.param, n_jobs=n_jobs).fit(X, y)

    return fit, fit(n_jobs=1)


@pytest.mark.parametrize("n_jobs", [2, 8])
def test_thread_count_does_not_change_tree(large_fit, n_jobs):
    fit, expected = large_fit
    assert_same_fitted_tree(fit(n_jobs), expected)


@pytest.mark.parametrize(
    "tuning",
    [{"cpu_level": level} for level in get_supported_cpu_levels()]
    + [
        {"max_bin_count": 32},
        {"max_presorted_rows": 100},
        {"max_presorted_rows": 40_000},
        {"max_histogram_bytes": 0},
    ],
    ids=str,
)
def test_tuning_does_not_change_large_tree(large_fit, tuning):
    fit, expected = large_fit
    with override_tuning(**tuning):
        assert_same_fitted_tree(fit(None), expected)
