"""Tests of the node field table and of the split types."""

from typing import get_args, get_type_hints

import numpy as np
import pytest

from fasttree import DecisionTreeRegressor, RandomForestClassifier
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.predictor.predictor import Predictor
from fasttree._core.tree.node_arrays import (
    FULL_LAYOUT_UNITS,
    NODE_FIELDS,
    PACKED_LAYOUT_UNITS,
    SPLIT_FIELD_NAMES,
    allocate_node_arrays,
)
from fasttree._core.tree.split_types import SplitType
from fasttree._core.tree.tree import Tree


def fit_stump(values, **parameters):
    return DecisionTreeRegressor(**parameters).fit(np.array(values)[:, None], [0, 1]).tree_


@pytest.mark.parametrize("name", FULL_LAYOUT_UNITS)
def test_allocation_attribute_annotation_and_docstring_match_field_table(name):
    field = NODE_FIELDS[name]
    assert allocate_node_arrays(3, 1, 0)[name].dtype == field.dtype
    assert getattr(fit_stump([1.0, 2.0]), name).dtype == field.dtype
    assert get_args(get_type_hints(Tree)[name])[1] == np.dtype[field.dtype]
    assert f"{name} : ndarray of {field.dtype.__name__}," in Tree.__doc__


def test_packed_tree_stores_and_unpacks_fields_of_table():
    X = np.random.default_rng(0).standard_normal((50, 2))
    tree = RandomForestClassifier(1).fit(X, X[:, 0] > 0).estimators_[0].tree_
    assert tree.packed_arrays.keys() == PACKED_LAYOUT_UNITS.keys()
    assert tree.nodes.keys() == FULL_LAYOUT_UNITS.keys()
    for name in SPLIT_FIELD_NAMES:
        assert (tree.nodes[name][tree.is_leaf] == NODE_FIELDS[name].leaf_value).all()


def test_kernel_view_rejects_dtype_that_differs_from_table():
    tree = fit_stump([1.0, 2.0])
    nodes = tree.nodes | {"subtree_end": tree.subtree_end.astype(np.int64)}
    unchecked = Tree.from_trusted_arrays(nodes, tree.feature_kinds, tree.category_counts, False)
    with pytest.raises(TypeError, match="subtree_end must be an array of int32"):
        Predictor([unchecked]).apply(FeatureMatrix(np.ones((1, 1))), 1)


@pytest.mark.parametrize(
    ("values", "parameters", "expected"),
    [
        ([1.0, 2.0], {}, SplitType.THRESHOLD_SPLIT),
        ([-np.inf, 2.0], {}, SplitType.THRESHOLD_SPLIT),
        ([2.0**60, 2.0**61], {}, SplitType.THRESHOLD_SPLIT),
        ([2**53 - 1, 2**53], {}, SplitType.THRESHOLD_SPLIT),
        ([2**53, 2**53 + 1], {}, SplitType.LARGE_INTEGER_SPLIT),
        ([-(2**60), 1 - 2**60], {}, SplitType.LARGE_INTEGER_SPLIT),
        ([1.0, np.nan], {}, SplitType.MISSING_VALUE_SPLIT),
        ([1, 2], {"categorical_features": [0]}, SplitType.CATEGORICAL_SPLIT),
    ],
)
def test_get_split_type(values, parameters, expected):
    tree = fit_stump(values, **parameters)
    assert tree.get_split_type(0) is expected
    assert tree.split_types.tolist() == [expected, SplitType.NO_SPLIT, SplitType.NO_SPLIT]


def test_nan_threshold_at_leaf_is_rejected():
    tree = fit_stump([1.0, 2.0])
    nodes = tree.nodes | {"threshold": np.array([1.5, np.nan, -2])}
    with pytest.raises(ValueError, match="threshold does not mark"):
        Tree(nodes, tree.feature_kinds, tree.category_counts, False)
