"""A sparse matrix gives the same results as a dense array, in memory linear in its nonzeros."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

import fasttree
from fasttree._core.common.cpu_levels import get_supported_cpu_levels
from fasttree._core.common.tuning import override_tuning
from tests.helpers.assertions import assert_same_splits
from tests.helpers.estimators import make_all_estimators, make_tree
from tests.helpers.paths import REPOSITORY_ROOT
from tests.helpers.random_data import (
    make_random_features,
    make_random_stopping_parameters,
    make_random_task,
    make_random_tuning,
)


@pytest.fixture(autouse=True)
def disable_densification():
    with override_tuning(min_elements_per_nonzero=0):
        yield


def make_sparse_problem(row_count=300, feature_count=40):
    X = sparse.random_array((row_count, feature_count), density=0.1, rng=0, format="csr")
    X.data -= 0.3
    return X, X @ np.cos(np.arange(feature_count))


@pytest.mark.parametrize("seed", range(250))
def test_sparse_tree_equals_dense_tree(seed):
    rng = np.random.default_rng([8, seed])
    X = make_random_features(rng, int(np.exp(rng.uniform(3, 7))), int(rng.integers(1, 30)))
    X[rng.random(X.shape) > rng.random(X.shape[1]) ** rng.choice([1, 8])] = 0
    criterion, y, weights, parameters = make_random_task(rng, X)
    parameters |= make_random_stopping_parameters(rng) | {
        "random_state": seed,
        "splitter": ["best", "random"][seed % 2],
    }
    parameters["max_features"] = [None, 1, 0.3][seed % 3]
    parameters.pop("max_leaf_nodes", None)
    expected = make_tree(criterion, **parameters).fit(X, y, weights)
    with override_tuning(**make_random_tuning(rng) | {"min_elements_per_nonzero": 0}):
        model = make_tree(criterion, n_jobs=3, **parameters).fit(sparse.csr_array(X), y, weights)
    assert_same_splits(model, expected)
    np.testing.assert_allclose(model.tree_.value, expected.tree_.value, 1e-10, 1e-12)
    np.testing.assert_array_equal(model.apply(sparse.csr_array(X)), expected.apply(X))


@pytest.mark.parametrize("model", make_all_estimators(), ids=repr)
def test_every_estimator_accepts_sparse_input(model):
    X, score = make_sparse_problem()
    y, method = (score > 0, "predict_proba") if is_classifier(model) else (score, "predict")
    if is_random_forest := "RandomForest" in type(model).__name__:
        model = clone(model).set_params(n_estimators=25, oob_score=True, oob_importances=True)
    fitted, expected = clone(model).fit(X, y), clone(model).fit(X.toarray(), y)
    for name in (method, "shap_values"):
        for rows in (X, X[:1]):
            dense = getattr(expected, name)(rows.toarray())
            np.testing.assert_allclose(getattr(fitted, name)(rows), dense, atol=1e-12)
    if is_random_forest:
        for name in "oob_score_", "oob_importances_":
            np.testing.assert_allclose(getattr(fitted, name), getattr(expected, name), atol=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_sparse_traversal_matches_dense_traversal(seed):
    rng = np.random.default_rng([9, seed])
    X = make_random_features(rng, 700, int(rng.choice([3, 200])))
    X[rng.random(X.shape) > rng.random(X.shape[1]) ** 4] = 0
    y, rows = rng.integers(0, 3, len(X)), X[: rng.choice([1, 63, 64, 65, 700])]
    with override_tuning(cpu_level=str(rng.choice(get_supported_cpu_levels()))):
        for model in fasttree.ID3Classifier(max_depth=8), fasttree.ExtraTreesClassifier(7):
            model.fit(X, y)
            np.testing.assert_array_equal(model.apply(sparse.csr_array(rows)), model.apply(rows))


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"max_features": 0.5},
        {"min_samples_leaf": 200},
        {"early_stopping": True, "monotonic_cst": [1, -1] * 20},
        {"interaction_cst": [range(0, 40, 2), range(15)]},
    ],
    ids=repr,
)
def test_boosting_with_dropped_rare_columns_equals_dense(parameters):
    X, y = make_sparse_problem()
    parameters = {"max_iter": 8, "min_samples_leaf": 28, "random_state": 0} | parameters
    model, expected = (
        fasttree.HistGradientBoostingRegressor(**parameters).fit(matrix, y)
        for matrix in (X, X.toarray())
    )
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))
    np.testing.assert_array_equal(model.feature_importances_, expected.feature_importances_)


def test_boosting_accepts_huge_matrix_of_rare_columns():
    y = np.arange(100_000) % 2
    X = sparse.hstack([sparse.eye_array(len(y)), sparse.csr_array(y[:, None])])
    assert fasttree.HistGradientBoostingClassifier(max_iter=3).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, np.longdouble])
def test_every_sparse_format_and_dtype(sparse_format, dtype):
    X, y = make_sparse_problem()
    X = sparse.csr_matrix(abs(X * 9).astype(int), dtype=dtype).asformat(sparse_format)
    model = make_tree("squared_error").fit(X, y)
    expected = make_tree("squared_error").fit(X.toarray().astype(float), y)
    np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=1e-12)


def test_non_canonical_matrix_is_read_like_scipy_and_not_modified():
    csr_arrays = (
        np.array([1.0, 2, 3, 0, 5, -5]),
        np.array([1, 0, 1, 0, 1, 1]),
        np.array([0, 3, 4, 6]),
    )
    X = sparse.csr_array(tuple(array.copy() for array in csr_arrays), (3, 2))
    model = make_tree("squared_error").fit(X[:, :], [1, 0, 0]).fit(X, [1, 0, 0])
    assert model.tree_.neighbours(0) == (0, 2)
    for array, actual in zip(csr_arrays, (X.data, X.indices, X.indptr), strict=True):
        np.testing.assert_array_equal(array, actual)


def test_integers_keep_all_their_bits():
    X = sparse.csr_array(np.array([[0], [2**60], [2**60 + 1], [-(2**60)]]))
    assert list(make_tree("gini").fit(X, [0, 1, 0, 1]).predict(X)) == [0, 1, 0, 1]


def test_columns_can_be_categories():
    X = sparse.csr_array(np.arange(12)[:, None] % 4)
    model = make_tree("gini", categorical_features=[0], max_depth=1).fit(X, np.arange(12) % 2)
    assert list(model.predict(X)) == [0, 1] * 6


def test_invalid_or_oversized_matrix_raises():
    X, y = make_sparse_problem()
    X.indices[5] = 10**6
    with pytest.raises(ValueError, match="indices"):
        make_tree("squared_error").fit(X, y)
    X = sparse.eye_array(100_000, format="csr")
    for model in (
        fasttree.HistGradientBoostingClassifier(min_samples_leaf=1),
        fasttree.C45Classifier(),
    ):
        with pytest.raises(ValueError, match="expands a sparse X"):
            model.fit(X, np.arange(100_000) % 2)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_five_billion_elements_fit_in_one_gigabyte():
    code = (
        "import fasttree; from bench.workloads import make_sparse_data;"
        "from bench.measure import read_memory_megabytes;"
        "data = make_sparse_data(100_000, 0, 50_000, 0.001);"
        "model = fasttree.DecisionTreeClassifier(max_depth=20).fit(data.X, data.y);"
        "print(model.get_depth(), data.X.nnz, read_memory_megabytes('VmHWM'))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=REPOSITORY_ROOT)
    depth, nonzero_count, peak_megabytes = map(float, printed.split())
    assert (depth, nonzero_count) == (20, 5e6)
    assert peak_megabytes < 1000
