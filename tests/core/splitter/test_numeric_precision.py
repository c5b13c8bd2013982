"""Values for which rounding, casting or sampling could give a wrong split."""

import numpy as np
import pytest

from fasttree import DecisionTreeClassifier, DecisionTreeRegressor
from fasttree._core.common.tuning import override_tuning
from tests.helpers.assertions import (
    assert_matches_brute_force,
    assert_same_fitted_tree,
    assert_same_splits,
)
from tests.helpers.estimators import BASIC_CRITERIA, make_tree
from tests.reference import cart

pytestmark = pytest.mark.usefixtures("each_split_strategy")
MAX_FLOAT = np.finfo(float).max


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 1e-7, "f4"),
        (0, 5e-324, "f8"),
        (1, 1 + 1e-12, "f8"),
        (2**24, 2**24 + 1, "f8"),
        (2**24, 2**24 + 1, "i4"),
        (2**53, 2**53 + 1, "i8"),
        (-(2**53) - 2, -(2**53) - 1, "i8"),
        (2**63 - 2, 2**63 - 1, "i8"),
        (-(2**63), -(2**63) + 1, "i8"),
        (-(2**63), 2**63 - 1, "i8"),
        (2**64 - 2, 2**64 - 1, "u8"),
        (2**63 - 1, 2**63, "u8"),
        (0, 2**64 - 1, "u8"),
        (1, np.nextafter(1, 2), "f8"),
        (np.nextafter(1, 0), 1, "f8"),
        (1, np.nextafter(np.float32(1), 2), "f4"),
        (-MAX_FLOAT, MAX_FLOAT, "f8"),
        (MAX_FLOAT, np.inf, "f8"),
        (-np.inf, -MAX_FLOAT, "f8"),
        (-np.inf, np.inf, "f4"),
    ],
)
def test_any_two_values_are_separated(low, high, dtype):
    y = np.arange(40) % 2
    X = np.array([low, high], dtype)[y, None]
    model = DecisionTreeClassifier().fit(X, y)
    assert model.get_n_leaves() == 2
    assert model.score(X, y) == 1
    assert model.tree_.neighbours(0) == tuple(X[:2, 0].tolist())


@pytest.mark.parametrize(
    ("start", "step", "dtype"), [(1_700_000_000, 1, "f8"), (1_700_000_000 * 10**9, 7, "i8")]
)
def test_timestamps_are_split_exactly(start, step, dtype):
    ticks = np.random.default_rng(0).permutation(300)
    X, y = np.array(start + step * ticks, dtype)[:, None], (ticks > 100) & (ticks != 200)
    model = DecisionTreeClassifier().fit(X, y)
    assert (model.get_n_leaves(), model.score(X, y)) == (4, 1)


@pytest.mark.parametrize("training_dtype", ["i8", "u8"])
def test_input_of_another_dtype_is_compared_with_exact_threshold(training_dtype):
    X = np.array([[2], [3], [2**60 + 200], [2**60 + 202]], training_dtype)
    model = DecisionTreeRegressor().fit(X, [0, 1, 2, 3])
    assert list(model.predict(np.array([[2.5], [2.6], [2.0**60], [2.0**60 + 256]]))) == [0, 1, 2, 3]
    assert list(model.predict(np.array([[-(2**62)], [2**60 + 201], [2**60 + 202]]))) == [0, 2, 3]
    assert list(model.predict(np.array([[2**60 + 201], [2**64 - 1]], "u8"))) == [2, 3]


def test_infinities_are_not_missing_values():
    X = np.array([[-np.inf], [0], [np.inf], [np.nan]]).repeat(5, axis=0)
    y = np.arange(4).repeat(5)
    model = DecisionTreeClassifier().fit(X, y)
    assert model.score(X, y) == 1
    assert list(model.predict([[-1e300], [1e300]])) == [1, 2]


def test_positive_and_negative_zero_are_not_split():
    model = DecisionTreeClassifier().fit([[0.0], [-0.0]] * 10, [0, 1] * 10)
    assert model.get_n_leaves() == 1


@pytest.mark.parametrize(
    ("factor", "shift"), [(1, 2.0**30), (2.0**-30, 0), (2.0**-480, 0), (2.0**480, 0)]
)
def test_shifted_or_scaled_targets_give_the_same_splits(factor, shift):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 30, (2000, 4)), rng.integers(0, 9, 2000)
    expected = DecisionTreeRegressor().fit(X, y)
    assert_same_splits(DecisionTreeRegressor().fit(X, y * factor + shift), expected)


def test_outlier_target_is_split_off_without_affecting_other_rows():
    rng = np.random.default_rng(0)
    X = rng.random((500, 3))
    y = 1 + 1e-3 * X[:, 1] + 1e-4 * rng.random(500)
    model = DecisionTreeRegressor(max_depth=7).fit(np.r_[X, [[2, 0.5, 0.5]]], np.r_[y, 1e15])
    without_outlier = DecisionTreeRegressor(max_depth=6).fit(X, y)
    assert model.predict([[2, 0.5, 0.5]]) == 1e15
    np.testing.assert_array_equal(model.predict(X), without_outlier.predict(X))


@pytest.mark.parametrize("criterion", BASIC_CRITERIA)
@pytest.mark.parametrize("y", [[0, 1, 0, 1, 2, 2], [1, 1, 0, 0, 1, 1], [2, 0, 0, 0, 1, 1]])
def test_few_rows_with_missing_values(criterion, y):
    X, y = np.array([[np.nan, np.nan, 3, 4, 5, 6]]).T, np.array(y)
    model = make_tree(criterion).fit(X, y)
    assert_matches_brute_force(model, X, y, None, {})
    assert (model.tree_.impurity >= 0).all()


def test_missingness_can_be_the_signal():
    X = np.random.default_rng(0).random((200, 2))
    X[::3, 1] = np.nan
    model = DecisionTreeClassifier().fit(X, np.isnan(X[:, 1]))
    assert list(model.tree_.threshold) == [np.inf, -2, -2]
    assert list(model.predict([[0, np.nan], [0, np.inf]])) == [True, False]


def test_unseen_missing_values_go_to_child_with_larger_weight():
    X, y = [[0], [1], [1]], [0, 1, 1]
    assert DecisionTreeClassifier().fit(X, y).predict([[np.nan]]) == 1
    assert DecisionTreeClassifier().fit(X, y, [3, 1, 1]).predict([[np.nan]]) == 0


def test_constant_and_empty_columns_are_ignored():
    rng = np.random.default_rng(0)
    x, y = rng.random(300), rng.integers(0, 3, 300)
    model = DecisionTreeClassifier().fit(np.c_[np.full(300, np.nan), np.ones(300), x], y)
    assert list(model.feature_importances_) == [0, 0, 1]


@pytest.mark.parametrize("distribution", ["sorted", "reversed", "mostly one value", "rare value"])
def test_split_is_exact_if_bin_sample_is_unrepresentative(distribution):
    rng = np.random.default_rng(0)
    x, rare = rng.random(20_000), rng.random(20_000) < 0.0003
    x = {
        "sorted": np.sort(x),
        "reversed": -np.sort(-x),
        "mostly one value": np.where(rng.random(20_000) < 0.99, 0.5, x),
        "rare value": np.where(rare, 0.75, x.round()),
    }[distribution]
    X, y = x[:, None], (x > 0.7) & (x < 0.8)
    model = DecisionTreeClassifier().fit(X, y)
    assert (model.get_n_leaves(), model.score(X, y)) == (3, 1)
    with override_tuning(max_presorted_rows=20_000):
        assert_same_fitted_tree(DecisionTreeClassifier().fit(X, y), model)


def test_gains_near_tie_tolerance():
    # Two high-weight rows determine the gain, and the order of the low-weight rows changes it by
    # about the tie tolerance.
    rng = np.random.default_rng(0)
    for _ in range(100):
        X, y = np.r_[[[-1] * 9, [2] * 9], rng.random((12, 9))], np.arange(14) % 2
        weights = np.r_[1, 1, 5e-13 * rng.random(12)]
        model = DecisionTreeClassifier(max_depth=1).fit(X, y, weights)
        root = cart.build_reference_tree(X, y, weights, criterion="gini", max_depth=1)[0]
        assert (model.tree_.feature[0], model.tree_.threshold[0]) == (root.feature, root.threshold)
