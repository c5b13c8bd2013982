"""The selection of a tree's split strategy, and the agreement of the exact strategies."""

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from fasttree._core.builder import binary_builder
from fasttree._core.builder.binary_builder import MAX_UNBINNED_ROWS
from fasttree._core.splitter.strategies.split_strategy import SplitStrategy
from tests.helpers.assertions import assert_same_splits
from tests.helpers.estimators import make_tree

LARGE_ROW_COUNT = MAX_UNBINNED_ROWS + 1


def make_dataset(row_count, output_count=1):
    """Return mostly zero features, and targets that are valid for every criterion."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 6)) * (rng.random((row_count, 6)) < 0.05)
    y = (X[:, :output_count] > 0) + rng.integers(1, 3, (row_count, output_count))
    return X, y.squeeze()


@pytest.fixture
def selected_strategies(monkeypatch):
    """The list of the strategies that `select_split_strategy` returns during the test."""
    strategies, select_split_strategy = [], binary_builder.select_split_strategy

    def record_strategy(*arguments):
        strategies.append(select_split_strategy(*arguments))
        return strategies[-1]

    monkeypatch.setattr(binary_builder, "select_split_strategy", record_strategy)
    return strategies


@pytest.mark.parametrize(
    ("criterion", "splitter", "row_count", "output_count", "expected"),
    [
        ("gini", "best", LARGE_ROW_COUNT, 1, SplitStrategy.HISTOGRAM_STRATEGY),
        ("poisson", "best", LARGE_ROW_COUNT, 1, SplitStrategy.HISTOGRAM_STRATEGY),
        ("gini", "best", MAX_UNBINNED_ROWS, 1, SplitStrategy.SORTING_STRATEGY),
        ("squared_error", "best", LARGE_ROW_COUNT, 2, SplitStrategy.SORTING_STRATEGY),
        ("absolute_error", "best", LARGE_ROW_COUNT, 1, SplitStrategy.SORTING_STRATEGY),
        ("gini", "random", LARGE_ROW_COUNT, 1, SplitStrategy.RANDOM_STRATEGY),
    ],
)
def test_dense_strategy_selection(
    selected_strategies, criterion, splitter, row_count, output_count, expected
):
    make_tree(criterion, splitter=splitter, max_depth=2).fit(*make_dataset(row_count, output_count))
    assert selected_strategies == [expected]


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_sparse_matrix_selects_sparse_strategy(selected_strategies, splitter):
    X, y = make_dataset(LARGE_ROW_COUNT)
    make_tree("gini", splitter=splitter, max_depth=2).fit(csr_matrix(X), y)
    assert selected_strategies == [SplitStrategy.SPARSE_STRATEGY]


@pytest.mark.parametrize("max_features", [None, 2])
@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error", "poisson"])
def test_exact_strategies_find_same_splits(monkeypatch, criterion, max_features):
    X, y = make_dataset(2 * MAX_UNBINNED_ROWS)

    def fit_tree(features):
        return make_tree(criterion, max_features=max_features, random_state=0).fit(features, y)

    histogram_model, sparse_model = fit_tree(X), fit_tree(csr_matrix(X))
    monkeypatch.setattr(
        binary_builder, "select_split_strategy", lambda *_: SplitStrategy.SORTING_STRATEGY
    )
    sorting_model = fit_tree(X)
    assert sorting_model.get_n_leaves() > 10
    assert_same_splits(histogram_model, sorting_model)
    assert_same_splits(sparse_model, sorting_model)
