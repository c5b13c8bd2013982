"""class_weight="balanced" equalizes the total sample weight of the classes."""

import math

import numpy as np
import pytest

import fasttree
from fasttree._core.data.class_reductions import compute_compensated_class_sums
from fasttree.synthetic import continuous
from tests.helpers.assertions import assert_same_splits

X, Y, WEIGHTS = np.zeros((100, 1)), np.repeat([0, 1], 50), np.repeat([9, 1], 50)


@pytest.mark.parametrize("scale", [1, 1e-3, 1e-320, 3e305])
def test_balanced_tree_at_any_weight_scale(scale):
    model = fasttree.DecisionTreeClassifier(class_weight="balanced").fit(X, Y, WEIGHTS * scale)
    np.testing.assert_allclose(model.predict_proba(X[:1]), 0.5, atol=1e-3)


@pytest.mark.parametrize("bootstrap", [False, True])
@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
@pytest.mark.parametrize("name", ["RandomForestClassifier", "ExtraTreesClassifier"])
def test_balanced_forest_with_sample_weight(name, class_weight, bootstrap):
    model = getattr(fasttree, name)(class_weight=class_weight, bootstrap=bootstrap, random_state=0)
    np.testing.assert_allclose(model.fit(X, Y, WEIGHTS).predict_proba(X[:1]), 0.5, atol=0.015)


def test_balanced_boosting_with_sample_weight():
    model = fasttree.HistGradientBoostingClassifier(class_weight="balanced").fit(X, Y, WEIGHTS)
    np.testing.assert_allclose(model.predict_proba(X[:1]), 0.5)


@pytest.mark.parametrize("output_count", [1, 2])
def test_balanced_integer_weights_equal_repeated_rows(output_count):
    X, _, score = continuous(300)
    y = np.c_[np.digitize(score, [0, 2]), X[:, 0] > 1][:, :output_count]
    weights = np.random.default_rng(0).integers(0, 4, 300) * (1 + 2 * y[:, 0])
    weighted, repeated = (
        fasttree.DecisionTreeClassifier(class_weight="balanced", max_depth=4) for _ in range(2)
    )
    weighted.fit(X, y, weights)
    repeated.fit(X.repeat(weights, axis=0), y.repeat(weights, axis=0))
    assert_same_splits(weighted, repeated)
    np.testing.assert_allclose(weighted.tree_.value, repeated.tree_.value)
    np.testing.assert_allclose(
        weighted.tree_.weighted_n_node_samples, repeated.tree_.weighted_n_node_samples
    )


def test_balanced_rejects_infinite_total_weight():
    with pytest.raises(ValueError, match="add up to infinity"):
        fasttree.DecisionTreeClassifier(class_weight="balanced").fit(X, Y, np.full(100, 1e308))


def test_class_sums_are_correctly_rounded():
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(0, 20, 50_000, np.int32), rng.lognormal(0, 5, 50_000)
    expected = [math.fsum(weights[labels == label]) for label in range(21)]
    assert compute_compensated_class_sums(labels, weights, 21).sum(axis=1).tolist() == expected
