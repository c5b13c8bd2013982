"""Tests of Predictor: the selection of the traversal, and each traversal against the scalar one."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fasttree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    ID3Classifier,
    RandomForestClassifier,
)
from fasttree._core.common.cpu_levels import get_supported_cpu_levels
from fasttree._core.common.tuning import override_tuning
from fasttree._core.data.feature_matrix import ColumnArray, FeatureMatrix
from fasttree._core.predictor.predictor import Predictor, Traversal
from tests.reference.traversal import traverse_to_leaf

MODEL_FACTORIES = {
    "tree": DecisionTreeClassifier,
    "forest": lambda **options: RandomForestClassifier(5, random_state=0, **options),
    "boosting": lambda **options: HistGradientBoostingClassifier(
        max_iter=4, min_samples_leaf=2, **options
    ),
    "multiway": ID3Classifier,
}
# These sizes give incomplete and complete row groups, bitmasks, SIMD batches and tiles.
ROW_COUNTS = 1, 2, 7, 8, 65, 1500


def make_features(rng, input_type, row_count):
    """Return a matrix with four columns. For a categorical input type, column 0 has the codes."""
    X = rng.standard_normal((row_count, 4))
    if input_type == "large_integer":
        return 2**60 + rng.integers(0, 50, X.shape)
    if input_type == "sparse":
        X[rng.random(X.shape) < 0.7] = 0
    if input_type in ("inline_bitmap", "external_bitmap"):
        X[:, 0] = rng.integers(0, 9 if input_type == "inline_bitmap" else 150, row_count)
    X[rng.random(X.shape) < 0.05] = np.nan
    return X.astype(np.float32) if input_type == "float32" else X


def get_expected_traversals(model_type, input_type):
    """Return the traversals other than SCALAR that must support a model and its input."""
    if input_type == "sparse":
        return {Traversal.UNTILED, Traversal.SPARSE}
    traversals = {Traversal.UNTILED, Traversal.TILED}
    if input_type in ("float32", "float64") and model_type != "multiway":
        traversals.add(Traversal.PARTITION)
    if input_type != "large_integer" and model_type == "boosting":
        traversals.add(Traversal.SIMD)
    return traversals


def predict_raw(predictor, X, rows=None):
    row_count = X.row_count if rows is None else len(rows)
    return predictor.add_predictions(X, np.zeros((row_count, predictor.raw_output_count)), 1, rows)


def convert_features(model, X, *, is_sparse=False):
    if is_sparse:
        X = pytest.importorskip("scipy.sparse").csr_matrix(X)
    return model._fitted_model.convert_input(X, 1)


@pytest.mark.parametrize("cpu_level", get_supported_cpu_levels())
@pytest.mark.parametrize("model_type", MODEL_FACTORIES)
@pytest.mark.parametrize(
    "input_type",
    ["float64", "float32", "sparse", "inline_bitmap", "external_bitmap", "large_integer"],
)
def test_every_traversal_matches_scalar_traversal(input_type, model_type, cpu_level):
    rng = np.random.default_rng(0)
    X_train = make_features(rng, input_type, 600)
    ranks = np.nan_to_num(X_train[:, :2]).argsort(axis=0, kind="stable").argsort(axis=0)
    y = (ranks // 100).sum(axis=1) % 3
    options = {"categorical_features": [0]} if input_type.endswith("bitmap") else {}
    model = MODEL_FACTORIES[model_type](**options).fit(X_train, y)
    trees, trees_per_iteration = model._fitted_model.trees, model._fitted_model.trees_per_iteration
    assert all(tree.node_count > 1 for tree in trees)
    for row_count in ROW_COUNTS:
        X_test = make_features(rng, input_type, row_count)
        with override_tuning(cpu_level=cpu_level, min_elements_per_nonzero=0):
            X = convert_features(model, X_test, is_sparse=input_type == "sparse")
            scalar = Predictor(trees, trees_per_iteration, traversal=Traversal.SCALAR)
            expected_nodes, expected_values = scalar.apply(X, 1), predict_raw(scalar, X)
            supported = {item for item in Traversal if scalar.supports_traversal(item, X)}
            assert supported - {Traversal.SCALAR} == get_expected_traversals(model_type, input_type)
            rows = rng.integers(0, row_count, row_count + 3).astype(np.uint32)
            for traversal in supported:
                predictor = Predictor(trees, trees_per_iteration, traversal=traversal)
                np.testing.assert_array_equal(predict_raw(predictor, X), expected_values)
                if traversal != Traversal.SIMD:
                    np.testing.assert_array_equal(predictor.apply(X, 1), expected_nodes)
                    np.testing.assert_array_equal(predictor.apply(X, 1, rows), expected_nodes[rows])


def fit_regression_tree(feature_count, **parameters):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, feature_count))
    return DecisionTreeRegressor(**parameters).fit(X, rng.random(2000)).tree_, X


def test_scalar_traversal_matches_python_reference():
    tree, X = fit_regression_tree(3)
    X[::7, 1] = np.nan
    leaves = Predictor([tree], traversal=Traversal.SCALAR).apply(FeatureMatrix(X[:200]), 1)
    assert leaves[:, 0].tolist() == [traverse_to_leaf(tree, row) for row in X[:200].tolist()]


@pytest.mark.parametrize(
    ("feature_count", "row_count", "expected"),
    [(5, 2000, Traversal.TILED), (400, 2000, Traversal.PARTITION), (400, 5, Traversal.UNTILED)],
)
def test_selection_depends_on_input_shape(feature_count, row_count, expected):
    tree, X = fit_regression_tree(feature_count, max_leaf_nodes=300)
    selected = Predictor([tree]).select_traversal(FeatureMatrix(X), row_count, allow_simd=True)
    assert selected == expected


def test_simd_is_selected_only_for_raw_predictions_of_many_rows():
    X = np.random.default_rng(0).standard_normal((500, 3))
    predictor = Predictor(HistGradientBoostingRegressor(max_iter=8).fit(X, X[:, 0]).trees_)
    assert predictor.select_traversal(FeatureMatrix(X), 500, allow_simd=True) == Traversal.SIMD
    assert predictor.select_traversal(FeatureMatrix(X), 500, allow_simd=False) == Traversal.TILED
    assert predictor.select_traversal(FeatureMatrix(X), 1, allow_simd=True) == Traversal.TILED


def test_sparse_traversal_is_selected_for_sparse_input():
    X = np.eye(200)
    model = DecisionTreeRegressor().fit(X, np.arange(200))
    sparse_matrix = convert_features(model, X, is_sparse=True)
    selected = Predictor([model.tree_]).select_traversal(sparse_matrix, 200, allow_simd=True)
    assert selected == Traversal.SPARSE


@pytest.mark.parametrize("traversal", [Traversal.SPARSE, Traversal.SIMD])
def test_unsupported_override_raises(traversal):
    tree, X = fit_regression_tree(3, max_depth=3)
    with pytest.raises(ValueError, match=f"traversal={traversal.name} does not support"):
        Predictor([tree], traversal=traversal).apply(FeatureMatrix(X), 1)


def test_average_over_branches_rejects_binary_tree():
    tree, X = fit_regression_tree(3, max_depth=3)
    predictor, feature_matrix = Predictor([tree]), FeatureMatrix(X)
    leaves = predictor.apply(feature_matrix, 1)[:, 0]
    with pytest.raises(ValueError, match="multiway"):
        predictor.average_over_branches(feature_matrix, leaves, 1)


def test_concurrent_first_calls_and_pickled_copy_give_same_result():
    tree, X = fit_regression_tree(3)
    predictor, feature_matrix = Predictor([tree]), FeatureMatrix(X)
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda _: predictor.apply(feature_matrix, 1), range(8)))
    expected = pickle.loads(pickle.dumps(predictor)).apply(feature_matrix, 1)
    for result in results:
        np.testing.assert_array_equal(result, expected)


def test_raw_predictions_of_multiway_tree_are_averaged_over_branches():
    rng = np.random.default_rng(0)
    X = make_features(rng, "float64", 200)
    model = ID3Classifier().fit(X, rng.integers(0, 3, 200))
    predictor, feature_matrix = Predictor([model.tree_]), FeatureMatrix(X)
    assert not model.tree_.is_leaf[predictor.apply(feature_matrix, 1)].all()
    expected, rows = model.predict_proba(X), np.array([9, 3, 3], np.uint32)
    np.testing.assert_array_equal(predict_raw(predictor, feature_matrix), expected)
    np.testing.assert_array_equal(predict_raw(predictor, feature_matrix, rows), expected[rows])


@pytest.mark.parametrize("is_nullable", [False, True])
@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_traversals_read_integer_columns_of_every_dtype(dtype, is_nullable):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.min + 1, 5, 6, limits.max - 1, limits.max], dtype)
    # The dtype's maximum is the missing value of a nullable column.
    X_train = np.append(values[:-1].astype(np.float64), np.nan)[:, None]
    tree = DecisionTreeRegressor().fit(X_train, [0, 1, 2, 3, 4, 0]).tree_
    expected_values = values.astype(np.float64)
    if is_nullable:
        expected_values[-1] = np.nan
    expected = [traverse_to_leaf(tree, [value]) for value in expected_values.tolist()]
    X = FeatureMatrix([ColumnArray(values, is_nullable)])
    for traversal in Traversal.SCALAR, Traversal.UNTILED, Traversal.TILED:
        assert Predictor([tree], traversal=traversal).apply(X, 1)[:, 0].tolist() == expected
