"""Sample weights, class weights and the types of targets."""

import numpy as np
import pytest

from fasttree import DecisionTreeClassifier, DecisionTreeRegressor
from tests.helpers.assertions import assert_same_fitted_tree, assert_same_splits
from tests.helpers.estimators import make_tree
from tests.helpers.random_data import make_random_tree_problem

pytestmark = pytest.mark.usefixtures("each_split_strategy")
X = np.arange(6.0)[:, None]


@pytest.mark.parametrize("seed", range(60))
def test_integer_weights_equal_repeated_rows(seed):
    rng = np.random.default_rng([4, seed])
    criterion, X, y, _ = make_random_tree_problem(rng, 300, 4)
    weights = rng.integers(0, 4, 300)
    model = make_tree(criterion).fit(X, y, weights)
    repeated = make_tree(criterion).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_same_splits(model, repeated)
    assert list(model.tree_.weighted_n_node_samples) == list(repeated.tree_.n_node_samples)


@pytest.mark.parametrize("seed", range(20))
def test_zero_weight_rows_do_not_change_tree(seed):
    rng = np.random.default_rng([5, seed])
    criterion, X, y, _ = make_random_tree_problem(rng, 300, 4)
    weights = rng.random(300) * (is_kept := rng.random(300) < 0.7)
    parameters = {"min_samples_leaf": 0.02}
    if criterion != "squared_error":
        parameters["class_weight"] = "balanced"
    model = make_tree(criterion, **parameters).fit(X, y, weights)
    assert_same_splits(
        model, make_tree(criterion, **parameters).fit(X[is_kept], y[is_kept], weights[is_kept])
    )


@pytest.mark.parametrize("weight", [0.222222, 1 / 300, 1e-320, 1e300])
@pytest.mark.parametrize("seed", range(6))
def test_equal_weights_give_unweighted_tree(weight, seed):
    criterion, X, y, _ = make_random_tree_problem(np.random.default_rng([6, seed]), 300, 4)
    model = make_tree(criterion, min_weight_fraction_leaf=0.01)
    expected = make_tree(criterion, min_weight_fraction_leaf=0.01).fit(X, y)
    assert_same_splits(model.fit(X, y, np.full(300, weight)), expected)
    assert model.tree_.weighted_n_node_samples[0] == 300 * weight
    np.testing.assert_allclose(model.feature_importances_, expected.feature_importances_)


@pytest.mark.parametrize("factor", [2.0**-1040, 2.0**1000])
@pytest.mark.parametrize("seed", range(6))
def test_weight_scale_does_not_change_tree(factor, seed):
    rng = np.random.default_rng([7, seed])
    criterion, X, y, _ = make_random_tree_problem(rng, 300, 4)
    weights = rng.integers(1, 9, 300)
    expected = make_tree(criterion).fit(X, y, weights)
    assert_same_splits(make_tree(criterion).fit(X, y, weights * factor), expected)


def test_low_weight_rows_are_fitted_despite_extreme_weight_ratio():
    rng = np.random.default_rng(0)
    X, y, weights = rng.random((200, 2)), rng.random(200), rng.random(200)
    X[:100, 0] += 2
    weights[:100] *= 1e-12
    assert DecisionTreeRegressor().fit(X, y, weights).score(X, y) == 1


@pytest.mark.parametrize(
    ("class_weight", "factors"),
    [({"a": 3, "c": 0.5}, [3, 1, 0.5]), ("balanced", [7 / 3, 1, 7 / 11])],
)
def test_class_weights_multiply_row_weights(class_weight, factors):
    y, weights = np.array(list("cbacbc")), np.arange(1.0, 7)
    model = DecisionTreeClassifier(class_weight=class_weight).fit(X, y, weights)
    weights *= np.array(factors)[[2, 1, 0, 2, 1, 2]]
    assert_same_fitted_tree(model, DecisionTreeClassifier().fit(X, y, weights))


@pytest.mark.parametrize("invalid_value", [-1, np.nan, np.inf, None])
def test_invalid_weight_error_names_row(invalid_value):
    with pytest.raises(ValueError, match=r"sample_weight .* row 2\b"):
        DecisionTreeClassifier().fit(X, [0, 1] * 3, [1, 1, invalid_value, 1, invalid_value, 1])


@pytest.mark.parametrize(
    ("weights", "message"), [(np.zeros(6), "zero in every row"), (np.full(6, 1e308), "infinity")]
)
def test_total_weight_must_be_positive_and_finite(weights, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeRegressor().fit(X, [0, 1] * 3, weights)


@pytest.mark.parametrize("estimator_class", [DecisionTreeClassifier, DecisionTreeRegressor])
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -np.inf, None])
def test_invalid_target_error_names_row(estimator_class, invalid_value):
    with pytest.raises(ValueError, match=r"y is missing.* row 3\b"):
        estimator_class().fit(X, [0, 1, 0, invalid_value, 1, invalid_value])


@pytest.mark.parametrize("invalid_value", [np.nan, None])
def test_missing_text_label_names_its_row(invalid_value):
    with pytest.raises(ValueError, match=r"y is missing.* row 1\b"):
        DecisionTreeClassifier().fit(X, ["a", invalid_value, "b", "a", "a", "b"])


@pytest.mark.parametrize("row_count", [1, 6])
def test_one_class_is_one_leaf(row_count):
    model = DecisionTreeClassifier().fit(X[:row_count], ["only"] * row_count)
    assert (model.get_n_leaves(), model.get_depth()) == (1, 0)
    assert model.predict_proba(X).tolist() == [[1]] * 6
    assert list(model.feature_importances_) == [0]


def test_one_row_predicts_its_target():
    assert DecisionTreeRegressor().fit([[1]], [0.1]).predict([[5]]) == 0.1


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False]),
        np.array([7, -3], np.int8),
        np.array([2**63 + 1, 5], np.uint64),
        np.array([10**12, 0]),
        np.array([2.0, 1.0], np.float32),
        np.array(["yes", "no"]),
        np.array([b"yes", b"no"]),
        np.array(["yes", "no"], object),
        np.array(["2021", "2020"], "M8[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type(labels):
    y = labels[[0, 1, 1, 0, 0, 1]]
    model = DecisionTreeClassifier().fit(X, y)
    np.testing.assert_array_equal(model.predict(X), y, strict=True)
    np.testing.assert_array_equal(model.classes_, labels[::-1], strict=True)
    assert model.predict_proba(X[:1]).tolist() == [[0, 1]]


def test_every_row_may_have_a_distinct_class():
    rng = np.random.default_rng(0)
    X, y = rng.random((700, 2)), rng.permutation(700)
    assert DecisionTreeClassifier().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("seed", range(40))
def test_weights_near_tie_tolerance_do_not_stop_splitting(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(5000, 8)), rng.integers(0, 2, 5000)
    weights = np.where(rng.random(5000) < 0.02, 1, 1e-12)
    assert DecisionTreeClassifier().fit(X, y, weights).score(X, y) == 1


@pytest.mark.parametrize("seed", range(60))
def test_weight_rounding_does_not_change_min_weight_fraction_leaf(seed):
    rng = np.random.default_rng([13, seed])
    criterion, X, y, _ = make_random_tree_problem(rng, 40, 3)
    weights = rng.integers(1, 4, 40)
    parameters = {"min_weight_fraction_leaf": rng.integers(0, 9) / weights.sum()}
    expected = make_tree(criterion, **parameters).fit(X, y, weights)
    assert_same_splits(make_tree(criterion, **parameters).fit(X, y, weights * 0.1), expected)
