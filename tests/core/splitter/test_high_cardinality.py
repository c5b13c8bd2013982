"""min_samples_category keeps forests from fitting the noise of features with many categories."""

import numpy as np
import pandas as pd
import pytest

from fasttree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.helpers.assertions import assert_same_trees


def make_dataset(category_count, row_count=3000):
    """Return X, with an informative numeric feature and a categorical noise feature, and y."""
    rng = np.random.default_rng(60)
    categories = pd.Categorical.from_codes(
        rng.integers(0, category_count, row_count), range(category_count)
    )
    X = pd.DataFrame({"signal": rng.standard_normal(row_count), "noise": categories})
    return X, X["signal"].to_numpy() + rng.standard_normal(row_count)


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson", 2, 3])
def test_noise_feature_with_many_categories_does_not_hide_the_signal(criterion):
    X, y = make_dataset(600)
    if isinstance(criterion, str):
        forest, y = RandomForestRegressor(20, criterion=criterion), y - y.min()
    else:
        forest, y = RandomForestClassifier(20), np.digitize(y, [0, 1][: criterion - 1])
    forest.set_params(random_state=0, min_samples_leaf=5, max_features=None)
    expected = forest.fit(X[["signal"]][:2000], y[:2000]).score(X[["signal"]][2000:], y[2000:])
    assert forest.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > expected - 0.02
    forest.set_params(min_samples_category=1).fit(X[:2000], y[:2000])
    assert forest.score(X[2000:], y[2000:]) < expected - 0.02


@pytest.mark.parametrize(
    ("category_count", "row_count", "is_exact"),
    [(32, 100, True), (33, 100, False), (40, 1200, True), (40, 1199, False), (40, 12, True)],
)
def test_split_is_exact_unless_many_categories_have_few_rows(category_count, row_count, is_exact):
    X, y = make_dataset(category_count, row_count)
    exact = DecisionTreeRegressor(max_depth=1).fit(X[["noise"]], y).tree_
    model = DecisionTreeRegressor(max_depth=1, min_samples_category=30, random_state=0)
    tree = model.fit(X[["noise"]], y).tree_
    if is_exact:
        assert_same_trees([tree], [exact])
    else:
        assert 0 < tree.gain[0] < exact.gain[0] / 2
        assert tree.gain[0] == pytest.approx(model.predict(X[["noise"]]).var())


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson", "gini"])
@pytest.mark.parametrize("output_count", [1, 2])
@pytest.mark.parametrize("noise", [0.3, 0.6, 1, 2, 5])
def test_split_is_exact_if_the_f_statistic_exceeds_two(criterion, output_count, noise):
    X, rng = make_dataset(100, 400)[0][["noise"]], np.random.default_rng(61)
    codes = X["noise"].cat.codes.to_numpy()
    y = 30 + rng.standard_normal((100, output_count))[codes]
    y += noise * rng.standard_normal(y.shape)
    estimator_class = DecisionTreeClassifier if criterion == "gini" else DecisionTreeRegressor
    y = 1.0 * (y > 30) if criterion == "gini" else y
    means, group_count = pd.DataFrame(y).groupby(codes).transform("mean").to_numpy(), len({*codes})
    between_group_variance = ((means - y.mean(axis=0)) ** 2).sum() / (group_count - 1)
    within_group_variance = ((y - means) ** 2).sum() / (len(y) - group_count)
    model = estimator_class(criterion=criterion, max_depth=1, random_state=0)
    exact = model.fit(X, y).tree_
    tree = model.set_params(min_samples_category=30).fit(X, y).tree_
    assert (tree.gain[0] == exact.gain[0]) == (between_group_variance > 2 * within_group_variance)


def test_forest_learns_a_target_that_rare_categories_determine():
    X, _ = make_dataset(400, 3200)
    rng = np.random.default_rng(62)
    y = (rng.random(400) < 0.5)[X["noise"].cat.codes] ^ (rng.random(3200) < 0.1)
    forest = RandomForestClassifier(30, random_state=0).fit(X[:1600], y[:1600])
    score = forest.score(X[1600:], y[1600:])
    forest.set_params(min_samples_category=1).fit(X[:1600], y[:1600])
    assert score > max(0.75, forest.score(X[1600:], y[1600:]) - 0.02)


@pytest.mark.parametrize("value", [0, 1.5, "30"])
def test_invalid_min_samples_category_is_named(value):
    with pytest.raises(ValueError, match="min_samples_category"):
        RandomForestRegressor(2, min_samples_category=value).fit([[0], [1]], [0, 1])
