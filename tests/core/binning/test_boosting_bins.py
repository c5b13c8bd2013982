"""Boosting's bins follow the sample weights, and include rare values."""

import numpy as np
import pandas as pd
import pytest

from fasttree import Dataset, HistGradientBoostingClassifier, HistGradientBoostingRegressor
from fasttree._core.binning import boosting_bins
from fasttree._core.binning.training_cache import TrainingCache
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._input.targets import make_targets
from tests.helpers.estimators import make_booster


def compute_bin_indices(X, weights=None, max_bins=255):
    """Return the bin indices, by feature and row."""
    targets = make_targets([np.zeros(len(X))], weights)
    with ThreadPool(2) as thread_pool:
        binned = TrainingCache(FeatureMatrix(X)).get_boosting_bins(thread_pool, max_bins, targets)
    np.testing.assert_array_equal(binned.by_row.T, binned.by_feature)
    return binned.by_feature


def make_column(rng, row_count):
    """Return values with ties, with missing values, or that differ only in their last bits."""
    values = rng.standard_normal(row_count)
    return [
        values,
        values.round(1),
        np.where(values > 1, np.nan, values).astype(np.float32),
        np.where(values > 2, -1e300, 1 + values * 1e-13),
        np.where(values > 2, -(2**62), 2**62 + (values * 300).astype(np.int64)),
        np.where(values > 2, np.inf, values.clip(0)),
    ][rng.integers(6)]


@pytest.mark.parametrize("seed", range(60))
def test_integer_weights_give_the_bins_of_repeated_rows(seed):
    rng = np.random.default_rng([50, seed])
    row_count, max_bins = int(rng.choice([2, 30, 2000])), int(rng.choice([2, 16, 255]))
    X = make_column(rng, row_count)[:, None]
    repeats = np.minimum(rng.zipf(2, row_count), 500)
    weighted = compute_bin_indices(X, repeats.astype(float), max_bins)
    expected = compute_bin_indices(X.repeat(repeats, axis=0), None, max_bins)
    np.testing.assert_array_equal(weighted.repeat(repeats, axis=1), expected)


def test_sampled_bins_of_integer_weights_equal_those_of_repeated_rows(monkeypatch):
    monkeypatch.setattr(boosting_bins, "MAX_BIN_SAMPLE_SIZE", 1000)
    rng = np.random.default_rng(51)
    X, repeats = rng.standard_normal((5000, 2)), np.where(np.arange(5000) % 100, 1, 300)
    weighted = compute_bin_indices(X, repeats.astype(float))
    expected = compute_bin_indices(X.repeat(repeats, axis=0))
    np.testing.assert_array_equal(weighted.repeat(repeats, axis=1), expected)


@pytest.mark.parametrize("loss", ["log_loss", "squared_error", "quantile", "poisson", "gamma"])
@pytest.mark.parametrize("repeat_counts", [range(6), [2, 3], [6, 10, 15]], ids=str)
def test_integer_weights_give_the_model_of_repeated_rows(loss, repeat_counts):
    rng = np.random.default_rng(52)
    X = pd.DataFrame({"x": rng.random(900), "category": rng.choice(list("abcdefgh"), 900)})
    y = np.exp(np.sin(9 * X["x"]) + X["category"].isin(list("adg")) + rng.random(900))
    y, repeats = y > 3 if loss == "log_loss" else y, rng.choice(repeat_counts, 900)
    rows = np.arange(900).repeat(repeats)
    model = make_booster(loss, max_iter=8, min_samples_leaf=1, max_leaf_nodes=8)
    expected = model.fit(X.iloc[rows], y.iloc[rows])._raw_predict(X)
    np.testing.assert_allclose(model.fit(X, y, repeats)._raw_predict(X), expected, atol=1e-9)


@pytest.mark.parametrize("low_weight_row_count", [9900, 300_000])
@pytest.mark.parametrize("convert_input", [np.asarray, Dataset])
def test_high_weight_rows_get_proportionally_many_bins(low_weight_row_count, convert_input):
    rng = np.random.default_rng(53)
    x = np.concatenate([rng.random(100), 2 + rng.random(low_weight_row_count)])
    X = convert_input(x[:, None])
    y = np.where(x < 1, np.sin(9 * x), 0)
    weights = np.where(x < 1, 1e3, 1)
    model = HistGradientBoostingRegressor(early_stopping=False, max_iter=1).fit(X, y)
    assert model.set_params(max_iter=100).fit(X, y, weights).score(X, y, weights) > 0.9


@pytest.mark.parametrize("seed", range(20))
def test_every_value_of_a_low_cardinality_column_has_a_bin(seed, monkeypatch):
    monkeypatch.setattr(boosting_bins, "MAX_BIN_SAMPLE_SIZE", 100)
    rng = np.random.default_rng([54, seed])
    X = np.minimum(rng.zipf(rng.uniform(1.5, 8, 20), (3000, 20)), 200).astype(float)
    X[:, 1] = np.where(np.arange(3000) == 7, 0, np.nan)
    X[:, 2] = np.where(np.arange(3000) == 8, np.nan, X[:, 2])
    weights = rng.random(3000) ** 9 if seed % 2 else None
    for values, bin_indices in zip(X.T, compute_bin_indices(X, weights), strict=True):
        np.testing.assert_array_equal(bin_indices, np.unique(values, return_inverse=True)[1])


@pytest.mark.parametrize("seed", range(20))
def test_rebinned_rows_lie_between_the_edges_of_their_bins(seed, monkeypatch):
    monkeypatch.setattr(boosting_bins, "MAX_BIN_SAMPLE_SIZE", 100)
    rng = np.random.default_rng([57, seed])
    X = rng.zipf(2, (3000, 6)) * rng.choice([-1, 1], (3000, 6))
    targets = make_targets([np.zeros(3000)], 1.0 * (rng.random(3000) < 0.7))
    with ThreadPool(2) as thread_pool:
        binned = TrainingCache(FeatureMatrix(X)).get_boosting_bins(
            thread_pool, int(rng.choice([30, 255])), targets
        )
    np.testing.assert_array_equal(binned.by_row.T, binned.by_feature)
    for feature, bin_count in enumerate(binned.bin_counts):
        expected = binned.edges[feature, :bin_count].searchsorted(X[:, feature])
        np.testing.assert_array_equal(binned.by_feature[feature], expected)


def test_validation_rows_do_not_affect_bin_edges(monkeypatch):
    monkeypatch.setattr(boosting_bins, "MAX_BIN_SAMPLE_SIZE", 100)
    X, weights = np.zeros((3000, 1)), np.ones(3000)
    X[5], X[9], weights[9] = 1, 2, 0
    assert compute_bin_indices(X, weights)[0, [0, 5, 9]].tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    "estimator_class", [HistGradientBoostingClassifier, HistGradientBoostingRegressor]
)
def test_rare_indicator_absent_from_bin_sample_is_split(estimator_class):
    y = np.zeros(2_000_000, np.uint8)
    sampled = boosting_bins.select_bin_sample(make_targets([y * 1.0], None)).rows
    y[np.setdiff1d(np.arange(100_000, 100_100), sampled)[:20]] = 1
    model = estimator_class(early_stopping=False, max_iter=15).fit(y[:, None], y)
    assert model.predict([[0], [1]]).round().tolist() == [0, 1]


def test_many_frequent_values_leave_bins_for_the_largest_values():
    x = np.concatenate([np.arange(200.0).repeat(100), np.arange(200) + 0.5])
    values_per_bin = np.bincount(compute_bin_indices(x[:, None])[0, ::100][:200])
    assert values_per_bin.max() == 1


def test_bins_are_balanced_and_isolate_frequent_values():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(50_000) < 0.8, 0, rng.standard_normal(50_000))
    model = HistGradientBoostingRegressor(max_iter=1, max_leaf_nodes=None, max_bins=21)
    leaves = model.set_params(early_stopping=False).fit(x[:, None], x).apply(x[:, None])[:, 0]
    sizes = np.sort(np.unique(leaves, return_counts=True)[1])
    assert len(sizes) == 21
    assert sizes[-1] == np.sum(x == 0)
    assert sizes[-2] < 1.2 * np.sum(x != 0) / 20


@pytest.mark.parametrize(
    "pair", [(0, 1e-7), (1, 1 + 1e-12), (2**53, 2**53 + 1), (-np.inf, np.inf), (3, np.nan)], ids=str
)
def test_close_values_get_different_bins(pair):
    X, y = np.array(pair * 100)[:, None], [0, 1] * 100
    assert HistGradientBoostingClassifier(max_iter=5).fit(X, y).score(X, y) == 1
