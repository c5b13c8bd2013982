"""CART's splits on subsets of categories."""

import itertools

import numpy as np
import pandas as pd
import pytest

from fasttree import DecisionTreeClassifier
from fasttree._core.common.tuning import override_tuning
from tests.helpers import published_data
from tests.helpers.assertions import assert_same_fitted_tree
from tests.helpers.estimators import BASIC_CRITERIA, make_tree
from tests.helpers.random_data import (
    make_random_mixed_frame,
    make_random_stopping_parameters,
    make_random_targets,
    make_random_tuning,
    make_random_weights,
)
from tests.reference import cart


def iterate_subset_masks(x):
    x = np.nan_to_num(x, nan=-1)
    categories = np.unique(x)
    for size in range(1, len(categories)):
        for left in itertools.combinations(categories[1:], size):
            yield np.isin(x, left)


def make_random_problem(rng, row_count, max_categories):
    criterion = BASIC_CRITERIA[rng.integers(3)]
    frame, X, category_counts = make_random_mixed_frame(rng, row_count, max_categories)
    y = make_random_targets(rng, np.sin(7 * np.nan_to_num(X, nan=9)), criterion)
    return criterion, frame, X, category_counts, y, make_random_weights(rng, row_count)


@pytest.mark.parametrize("seed", range(400))
def test_every_node_has_best_subset_or_threshold(seed):
    rng = np.random.default_rng([9, seed])
    criterion, frame, X, category_counts, y, weights = make_random_problem(
        rng, 60, 7 if seed % 20 else 12
    )
    with override_tuning(**make_random_tuning(rng)):
        model = make_tree(criterion, n_jobs=3).fit(frame, y, weights)
    tree, leaves = model.tree_, model.apply(frame)
    weights = np.ones(len(y)) if weights is None else weights
    for node in range(tree.node_count):
        rows = (node <= leaves) & (leaves < tree.subtree_end[node]) & (weights > 0)
        assert rows.sum() == tree.n_node_samples[node]
        splits = [
            (feature, left)
            for feature, x in enumerate(X[rows].T)
            for left in (
                iterate_subset_masks(x)
                if category_counts[feature]
                else (c[2] for c in cart.iterate_threshold_splits(x))
            )
        ]
        assert tree.is_leaf[node] == (not splits or len(set(y[rows])) == 1)
        if tree.is_leaf[node]:
            continue
        left_masks = np.array(
            [leaves[rows] < tree.subtree_end[node + 1], *(left for _, left in splits)]
        )
        (actual_gain, *gains), impurity = cart.compute_split_gains(
            criterion, y[rows], weights[rows], left_masks
        )
        is_best = np.array(gains) >= max(gains) - 1e-12 * impurity
        assert actual_gain >= max(gains) - 1e-12 * impurity
        assert tree.feature[node] == splits[is_best.argmax()][0]


@pytest.mark.parametrize("seed", range(150))
def test_tuning_does_not_change_tree(seed):
    rng = np.random.default_rng([10, seed])
    row_count, max_categories = int(np.exp(rng.uniform(5, 9))), rng.choice([4, 14, 300, 2000])
    criterion, frame, _, _, y, weights = make_random_problem(rng, row_count, max_categories)
    parameters = make_random_stopping_parameters(rng) | {
        "random_state": seed,
        "max_features": rng.choice([2, 4, 4]),
    }
    expected = make_tree(criterion, **parameters).fit(frame, y, weights)
    with override_tuning(**make_random_tuning(rng)):
        assert_same_fitted_tree(
            make_tree(criterion, n_jobs=3, **parameters).fit(frame, y, weights), expected
        )


@pytest.mark.parametrize(
    "name", ["contact-lenses", "iris", "credit-g", "segment", "cpu", "abalone", "weather-nominal"]
)
def test_splits_match_rpart(data_directory, name):
    X, y = published_data.load_published_dataset(data_directory, name)
    rpart = published_data.load_reference_output(data_directory, "rpart", name)
    criterion = "gini" if rpart["method"] == "class" else "squared_error"
    leaf_numbers = np.array(rpart["row_node"])

    def get_subtree_mask(node):
        shifts = np.maximum(np.log2(leaf_numbers).astype(int) - int(np.log2(node)), 0)
        return leaf_numbers >> shifts == node

    model = make_tree(criterion, min_samples_split=20, min_samples_leaf=7, max_depth=1)
    assert model.fit(X, y).get_n_leaves() == min(rpart["n_leaves"], 2)
    for node in [node for node in rpart["frame"] if node["split"]]:
        rows = get_subtree_mask(node["node"])
        goes_left = model.fit(X[rows], y[rows]).apply(X[rows]) == 1
        assert X.columns[model.tree_.feature[0]] == node["variable"]
        assert len(set(goes_left == get_subtree_mask(2 * node["node"])[rows])) == 1


def test_many_categories_and_classes_are_grouped_correctly():
    rng = np.random.default_rng(0)
    categories = rng.integers(0, 92, 20_000)
    y = categories % 2 * 10 + rng.integers(0, 10, 20_000)
    model = DecisionTreeClassifier(max_depth=1, categorical_features=[0]).fit(
        categories[:, None], y
    )
    assert len(set(model.tree_.levels % 2)) == 1
    assert len(model.tree_.levels) == 46


@pytest.mark.parametrize("criterion", BASIC_CRITERIA)
@pytest.mark.parametrize("class_count", [2, 30])
def test_ten_thousand_categories_of_three_rows(criterion, class_count):
    X = pd.DataFrame({"id": (np.arange(30_000) // 3).astype(str)})
    y = np.random.default_rng(0).integers(0, class_count, 10_000).repeat(3)
    model = make_tree(criterion).fit(X, y)
    assert (model.get_n_leaves(), model.score(X, y)) == (class_count, 1)


def test_category_absent_from_node_follows_missing_values():
    X = [[0, "a"], [0, "b"], [0, "b"], [0, None], *[[1, "c"], [1, "a"], [1, "b"]] * 3]
    model = DecisionTreeClassifier().fit(X, [0, 1, 1, 0] + [2] * 9)
    assert list(model.predict([[0, "c"], [0, "new"], [0, None], [0, "b"]])) == [0, 0, 0, 1]
    assert model.to_text().splitlines()[1:3] == [
        "|   x1 not in {b} or missing: 0 (100.0% of 2 rows)",
        "|   x1 in {b}: 1 (100.0% of 2 rows)",
    ]
