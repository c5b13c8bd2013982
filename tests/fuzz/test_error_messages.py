"""A regression test, with its error message, for each class of input that the fuzzers generate."""

import pickle

import numpy as np
import pytest
from scipy.sparse import coo_array

from fasttree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    HistGradientBoostingRegressor,
    ID3Classifier,
)
from fasttree._core.tree.tree import Tree

X, y = np.arange(8.0).reshape(4, 2), [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_depth", np.timedelta64(1, "s")),
        ("tol", 10**400),
        ("max_features", np.array([0, 1])),
        ("interaction_cst", np.array(1)),
        ("categorical_features", np.array(1)),
        ("monotonic_cst", [0, [1]]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_unusual_parameter_value_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        HistGradientBoostingRegressor(**{name: value}).fit(X, y)


def test_diverging_fit_raises():
    model = HistGradientBoostingRegressor(learning_rate=1e5, min_samples_leaf=1)
    with pytest.raises(ValueError, match="Lower learning_rate"):
        model.fit(X, y)


@pytest.mark.parametrize("value", [10**400, {}, 1j, np.timedelta64(1, "s"), [1]], ids=range(5))
def test_non_numeric_weight_error_names_row(value):
    weights = np.ones(4, object)
    weights[2] = value
    with pytest.raises((TypeError, ValueError), match=r"sample_weight .* row 2"):
        DecisionTreeClassifier().fit(X, y, weights)


def test_overflowing_product_of_weights_raises():
    with pytest.raises(ValueError, match="weight is infinite in row 1"):
        DecisionTreeClassifier(class_weight={1: 1e308}).fit(X, y, [9] * 4)


def test_weights_that_overflow_boosting_raise():
    model = HistGradientBoostingRegressor(min_samples_leaf=1)
    with pytest.raises(ValueError, match="Scale them down"):
        model.fit(X, [0, 0, 1e9, 1e9], [1e300] * 4)


def test_sparse_index_out_of_range_raises():
    matrix = coo_array(X)
    matrix.row[0] = 2**30
    with pytest.raises(ValueError, match="exceeds"):
        DecisionTreeClassifier().fit(matrix, y)


def test_assigned_tree_must_be_valid_and_compatible():
    model = DecisionTreeClassifier().fit(X, y)
    tree = model.tree_
    with pytest.raises(ValueError, match="do not describe a valid tree: value has the wrong shape"):
        Tree(
            tree.nodes | {"value": tree.value[:1]}, tree.feature_kinds, tree.category_counts, False
        )
    for other, message in [
        (DecisionTreeClassifier().fit(np.tile(X, 9), y), "the columns"),
        (DecisionTreeClassifier(categorical_features=[0]).fit(X, y), "other categories"),
        (DecisionTreeRegressor().fit(X, y), "different outputs or classes"),
        (ID3Classifier().fit(X, y), "multiway"),
    ]:
        with pytest.raises(ValueError, match=f"is not compatible with the model: .*{message}"):
            model.tree_ = other.tree_
    model.tree_ = DecisionTreeClassifier().fit(X, [0, 0, 1, 1]).tree_
    assert list(pickle.loads(pickle.dumps(model)).predict(X)) == [0, 0, 1, 1]


def test_multiway_split_must_have_weight():
    tree = ID3Classifier().fit(X, y).tree_
    nodes = tree.nodes | {"weighted_n_node_samples": tree.is_leaf * 1.0}
    with pytest.raises(ValueError, match="weighted_n_node_samples is 0 at a multiway split"):
        Tree(nodes, tree.feature_kinds, tree.category_counts, True)


@pytest.mark.parametrize("baseline", [np.zeros(0), np.zeros(1, np.float32)])
def test_baseline_must_match_trees(baseline):
    model = HistGradientBoostingRegressor(max_iter=1).fit(X, y)
    model.baseline_ = baseline
    with pytest.raises(ValueError, match="baseline"):
        model.predict(X)
