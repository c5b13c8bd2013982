"""TrainingCache computes derived data once, and retains only what later fits can use."""

import numpy as np
import pytest

from fasttree._core.binning.training_cache import MAX_CACHED_BINNINGS, TrainingCache
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.targets import Targets

ROW_COUNT = 2000
X = np.random.default_rng(0).integers(0, 50, (ROW_COUNT, 2)).astype(np.float64, order="F")
X[::7, 1] = np.nan
TARGETS = Targets(None, np.zeros(ROW_COUNT), None, 3, ROW_COUNT)
THREAD_POOL = ThreadPool(1)


def test_derived_data_is_computed_once():
    cache = TrainingCache(FeatureMatrix(X))
    assert cache.get_cart_bins(THREAD_POOL) is cache.get_cart_bins(THREAD_POOL)
    assert cache.get_row_major_copy() is cache.get_row_major_copy()
    assert cache.get_sorted_columns(THREAD_POOL) is None


def test_ranks_are_computed_only_on_request():
    cache = TrainingCache(FeatureMatrix(X))
    assert cache.ranks is None
    cache.precompute_ranks(THREAD_POOL)
    ranks = cache.ranks
    assert ranks.has_missing.tolist() == [False, True]
    cache.precompute_ranks(THREAD_POOL)
    assert cache.ranks is ranks


@pytest.mark.parametrize("is_reused", [False, True])
def test_boosting_bins_are_retained_only_by_reused_cache(is_reused):
    cache = TrainingCache(FeatureMatrix(X), is_reused=is_reused)
    binned = cache.get_boosting_bins(THREAD_POOL, 16, TARGETS)
    assert (cache.get_boosting_bins(THREAD_POOL, 16, TARGETS) is binned) == is_reused


def test_boosting_bins_are_keyed_by_rows_and_weights():
    cache = TrainingCache(FeatureMatrix(X), is_reused=True)
    binned = cache.get_boosting_bins(THREAD_POOL, 16, TARGETS)
    subset = TARGETS.select_rows(np.arange(10, dtype=np.uint32))
    for targets in subset, TARGETS._replace(weights=X[:, 0] + 1):
        assert not np.array_equal(
            cache.get_boosting_bins(THREAD_POOL, 16, targets).by_row, binned.by_row
        )


def test_oldest_boosting_bins_are_evicted():
    cache = TrainingCache(FeatureMatrix(X), is_reused=True)
    binnings = [
        cache.get_boosting_bins(THREAD_POOL, 10 + index, TARGETS)
        for index in range(MAX_CACHED_BINNINGS + 1)
    ]
    assert cache.get_boosting_bins(THREAD_POOL, 11, TARGETS) is binnings[1]
    assert cache.get_boosting_bins(THREAD_POOL, 10, TARGETS) is not binnings[0]


@pytest.mark.parametrize("is_reused", [False, True])
@pytest.mark.parametrize("row_step", [1, 3])
def test_sort_feature_matches_stable_argsort(is_reused, row_step):
    rows = np.arange(0, ROW_COUNT, row_step, dtype=np.uint32)
    values = X[rows, 1]
    order, sort_keys = TrainingCache(FeatureMatrix(X), is_reused=is_reused).sort_feature(1, rows)
    expected = values.argsort(kind="stable")[: np.count_nonzero(~np.isnan(values))]
    np.testing.assert_array_equal(order, expected)
    # The sort key of a non-negative float is its bit pattern.
    np.testing.assert_array_equal(sort_keys.view(np.float64), values[expected])
