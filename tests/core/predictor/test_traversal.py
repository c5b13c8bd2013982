"""Every traversal predicts as the reference does, which traverses one row at a time."""

import numpy as np
import pytest

from fasttree import (
    C45Classifier,
    DecisionTreeRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    ID3Classifier,
    RandomForestRegressor,
)
from fasttree._core.common.cpu_levels import get_supported_cpu_levels
from fasttree._core.common.tuning import override_tuning
from tests.helpers.random_data import make_random_features, make_random_mixed_frame
from tests.reference.traversal import traverse_to_leaf


@pytest.mark.parametrize("seed", range(120))
def test_ensembles_match_reference_traversal(seed):
    rng = np.random.default_rng([40, seed])
    model_input, X, _ = make_random_mixed_frame(rng, 1400, int(rng.choice([4, 70, 400])))
    if seed % 2:
        model_input = X = make_random_features(rng, 1400, int(rng.choice([1, 6, 300])))
    y = np.sin(np.nan_to_num(X, posinf=1, neginf=2) * 5).sum(axis=1)
    depth, row_count = int(rng.choice([1, 4, 12])), int(rng.choice([1, 3, 9, 70, 600]))
    forest = RandomForestRegressor(int(rng.choice([1, 5])), max_depth=depth, max_features=0.3)
    booster = HistGradientBoostingRegressor(max_iter=5, max_depth=depth, min_samples_leaf=2)
    rows, encoded_rows = model_input[-row_count:], X[-row_count:].tolist()
    with override_tuning(
        cpu_level=str(rng.choice(get_supported_cpu_levels())),
        min_simd_predictor_rows=int(rng.choice([1, 999])),
    ):
        forest.set_params(random_state=seed).fit(model_input[:800], y[:800])
        booster.set_params(max_leaf_nodes=int(rng.choice([9, 256]))).fit(model_input[:800], y[:800])
        for model, trees, baseline, divisor in (
            (forest, [estimator.tree_ for estimator in forest.estimators_], 0, forest.n_estimators),
            (booster, booster.trees_, booster.baseline_[0], 1),
        ):
            leaves = np.array(
                [[traverse_to_leaf(tree, row) for tree in trees] for row in encoded_rows]
            )
            np.testing.assert_array_equal(model.apply(rows), leaves)
            values = (
                tree.value.take(tree_leaves)
                for tree, tree_leaves in zip(trees, leaves.T, strict=True)
            )
            np.testing.assert_array_equal(model.predict(rows), sum(values, baseline) / divisor)


def insert_special_values(rng, X):
    special_values = rng.choice([np.nan, np.inf, -np.inf, -0.0, 0.0], X.shape)
    return np.where(rng.random(X.shape) < 0.1, special_values, X).astype(rng.choice(["f4", "f8"]))


@pytest.mark.parametrize("cpu_level", get_supported_cpu_levels())
@pytest.mark.parametrize("seed", range(12))
def test_wide_matrices_and_deep_chains_match_reference_traversal(seed, cpu_level):
    rng = np.random.default_rng([42, seed])
    row_count, feature_count = (40, 500) if seed % 2 else (1500, 3)
    X, rows = (
        insert_special_values(rng, np.sinh(9 * rng.standard_normal((size, feature_count))))
        for size in (row_count, 1103)
    )
    model = DecisionTreeRegressor(splitter="random", random_state=seed)
    with override_tuning(cpu_level=cpu_level):
        leaves = model.fit(X, rng.random(row_count)).apply(rows if seed % 3 else rows.copy("F"))
    assert leaves.tolist() == [traverse_to_leaf(model.tree_, row) for row in rows.tolist()]


@pytest.mark.parametrize("category_count", [62, 63, 64, 65, 128, 2047, 2048, 5000])
def test_category_sets_of_any_size_match_reference_traversal(category_count):
    rng = np.random.default_rng(category_count)
    X = np.column_stack(
        [np.arange(category_count * 3) % category_count, rng.random(category_count * 3)]
    )
    X[rng.random(X.shape) < 0.05] = np.nan
    X[:category_count, 0] = np.arange(category_count)
    model = DecisionTreeRegressor(categorical_features=[0]).fit(X, rng.random(len(X)))
    rows = np.column_stack([rng.permutation(X[:, 0]), X[:, 1]])[:700]
    expected = [traverse_to_leaf(model.tree_, row) for row in rows.tolist()]
    assert model.apply(rows).tolist() == expected
    assert [model.apply(row[None])[0] for row in rows[:50]] == expected[:50]
    assert [model.explain(row).steps[-1].node for row in rows[:5]] == expected[:5]


@pytest.mark.parametrize("seed", range(20))
def test_multiway_trees_predict_first_most_probable_class(seed):
    rng = np.random.default_rng([41, seed])
    X = make_random_features(rng, 700, 4) if seed % 2 else rng.standard_normal((700, 4))
    model = (C45Classifier if seed % 3 == 0 else ID3Classifier)()
    model.fit(X[:60], rng.integers(0, 3, 60))
    probabilities = model.predict_proba(X)
    tolerance = 1e-6 if isinstance(model, C45Classifier) else 1e-12
    is_best = probabilities >= probabilities.max(axis=1, keepdims=True) - tolerance
    np.testing.assert_array_equal(model.predict(X), model.classes_[is_best.argmax(axis=1)])
    np.testing.assert_array_equal(
        probabilities[::50], [model.predict_proba([row])[0] for row in X[::50]]
    )


@pytest.mark.parametrize("estimator_class", [DecisionTreeRegressor, HistGradientBoostingRegressor])
@pytest.mark.parametrize("first_value", [-(2**63), -(2**53) - 3, 2**53 - 3, 2**63 - 3, 2**64 - 7])
def test_large_integer_thresholds_are_exact_for_any_input_dtype(estimator_class, first_value):
    values = [first_value + step for step in range(6)]
    X = np.array(values * 20, "u8" if first_value > 2**62 else "i8")[:, None]
    model = estimator_class(min_samples_leaf=1).fit(X, list(range(6)) * 20)
    predictions = model.predict(X)[:6]
    assert (np.diff(predictions) > 0).all()
    for dtype, extreme_values in (
        ("f8", [np.inf, -np.inf, 1e30]),
        ("i8", [-(2**63)]),
        ("u8", [2**64 - 1]),
    ):
        info = np.finfo(dtype) if dtype == "f8" else np.iinfo(dtype)
        inputs = np.array(
            [v for v in [*values, 0, 1] if info.min <= v <= info.max] + extreme_values, dtype
        )
        expected = [predictions[sum(x > value for value in values[:-1])] for x in inputs.tolist()]
        assert list(model.predict(inputs.repeat(20)[:, None])[::20]) == expected


def test_model_with_too_many_thresholds_to_quantize_is_traversed():
    rng = np.random.default_rng(0)
    model = HistGradientBoostingRegressor(max_leaf_nodes=200, min_samples_leaf=1, warm_start=True)
    for iteration_count in (3, 6):
        X = rng.random((900, 1))
        model.set_params(max_iter=iteration_count).fit(X, rng.random(900))
    assert len(np.unique(np.concatenate([tree.threshold for tree in model.trees_]))) > 300
    np.testing.assert_array_equal(model.predict(X), [model.predict(row[None])[0] for row in X])


@pytest.mark.parametrize("cpu_level", get_supported_cpu_levels())
@pytest.mark.parametrize("class_count", [2, 3, 11])
def test_probabilities_match_raw_predictions_on_any_thread_count(class_count, cpu_level):
    rng = np.random.default_rng(class_count)
    X = rng.standard_normal((20_001, 3))
    model = HistGradientBoostingClassifier(max_iter=4, learning_rate=2, n_jobs=3)
    with override_tuning(cpu_level=cpu_level, min_elements_per_thread=100):
        model.fit(X[:900], X[:900, 0].argsort().argsort() * class_count // 900)
        probabilities, scores = model.predict_proba(X), model.decision_function(X)
    scores = np.column_stack([0 * scores, scores]) if class_count == 2 else scores
    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
    np.testing.assert_allclose(
        probabilities, exponentials / exponentials.sum(axis=1, keepdims=True), 1e-13, 1e-300
    )
    np.testing.assert_array_equal(probabilities, list(model.staged_predict_proba(X))[-1])
