"""SHAP values match brute-force Shapley values and those of the shap package."""

import gc
import math
import weakref
from itertools import product

import numpy as np
import pandas as pd
import pytest

import fasttree
from bench.shap_peer import make_shap_explainer
from fasttree import (
    C45Classifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ID3Classifier,
    RandomForestRegressor,
)
from fasttree._core.common.cpu_levels import get_supported_cpu_levels
from fasttree._core.common.tuning import override_tuning
from fasttree._core.tree.node_arrays import allocate_node_arrays
from fasttree._core.tree.tree import Tree
from fasttree.shapley import expected_value, shap_values
from tests.helpers.estimators import BASIC_CRITERIA, make_booster, make_forest, make_tree
from tests.helpers.markers import linux_only
from tests.helpers.random_data import (
    make_random_boosting_task,
    make_random_mixed_frame,
    make_random_targets,
    make_random_tree_problem,
    make_random_weights,
)
from tests.helpers.subprocesses import run_python
from tests.models import fit_fixture_models, make_fixture_data


def predict_raw(model, X):
    for method in "decision_function", "predict_proba":
        if hasattr(model, method):
            return getattr(model, method)(X)
    return np.log(model.predict(X)) if model._fitted_model.link == "exp" else model.predict(X)


def assert_additivity(model, X, tolerance=1e-12):
    values, raw_predictions = shap_values(model, X), predict_raw(model, X)
    if isinstance(raw_predictions, list):
        width = max(output.shape[1] for output in raw_predictions)
        raw_predictions = np.hstack(
            [np.pad(output, [(0, 0), (0, width - output.shape[1])]) for output in raw_predictions]
        )
    totals = (values.sum(axis=1) + expected_value(model)).reshape(raw_predictions.shape)
    np.testing.assert_allclose(
        totals, raw_predictions, rtol=0, atol=tolerance * max(abs(raw_predictions).max(), 1)
    )
    return values


def get_child_index(tree, node, value):
    """Return the child index, None if all branches are averaged, or `node` for an empty branch."""
    children, categories = list(tree.children(node)), tree.node_levels(node).tolist()
    missing_side = int(not tree.missing_go_to_left[node])
    if np.isnan(value):
        return None if tree.is_multiway else children[missing_side]
    if not categories:
        return children[int(value > tree.threshold[node])]
    if tree.is_multiway:
        return children[categories.index(value)] if value in categories else node
    return children[missing_side ^ (value in categories)]


def compute_conditional_expectation(tree, row, coalition, node=0):
    """Return the expected prediction conditioned on the features in the mask `coalition`."""
    feature, weights = tree.feature[node], tree.weighted_n_node_samples
    if feature < 0:
        return tree.value[node].ravel()
    branch = get_child_index(tree, node, row[feature]) if coalition[feature] else None
    if branch is not None:
        return (
            tree.value[node].ravel()
            if branch == node
            else compute_conditional_expectation(tree, row, coalition, branch)
        )
    children = tree.children(node)
    return sum(
        weights[child]
        / weights[node]
        * compute_conditional_expectation(tree, row, coalition, child)
        for child in children
    )


def compute_brute_force_shapley_values(model, row):
    fitted_model, feature_count = model._fitted_model, len(row)
    values = np.zeros(
        (feature_count, fitted_model.trees_per_iteration, fitted_model.trees[0].value[0].size)
    )
    for tree_index, tree in enumerate(fitted_model.trees):
        expectations = {
            coalition: compute_conditional_expectation(tree, row, coalition)
            for coalition in product([0, 1], repeat=feature_count)
        }
        for coalition, feature in product(expectations, range(feature_count)):
            if not coalition[feature]:
                contribution = (
                    expectations[(*coalition[:feature], 1, *coalition[feature + 1 :])]
                    - expectations[coalition]
                )
                values[feature, tree_index % fitted_model.trees_per_iteration] += (
                    contribution / math.comb(feature_count - 1, sum(coalition))
                )
    return values.reshape(feature_count, -1) / feature_count / fitted_model.divisor


@pytest.mark.parametrize("seed", range(30))
def test_values_match_brute_force_with_categories_and_missing_values(seed):
    rng = np.random.default_rng(seed)
    frame, X, _ = make_random_mixed_frame(rng, 70, max_categories=rng.choice([4, 7, 100]))
    criterion = BASIC_CRITERIA[seed % 3]
    y = make_random_targets(rng, X, criterion)
    weights = make_random_weights(rng, 70)
    loss, boosted_y, _ = make_random_boosting_task(rng, X)
    for model, targets in [
        (make_tree(criterion), y),
        (make_forest(criterion, 2, is_extra=seed % 2 == 1, max_depth=4, random_state=seed), y),
        (make_booster(loss, max_iter=2, min_samples_leaf=4, max_depth=3), boosted_y),
        ([ID3Classifier(), C45Classifier(), C45Classifier(prune=False)][seed % 3], boosted_y // 1),
    ]:
        model.fit(frame[:50], targets[:50], None if weights is None else weights[:50] + weights[0])
        with override_tuning(cpu_level=str(rng.choice(get_supported_cpu_levels()))):
            values = assert_additivity(model, frame)
        for row in rng.integers(50, 70, 2):
            expected = compute_brute_force_shapley_values(model, X[row]).reshape(values[row].shape)
            np.testing.assert_allclose(values[row], expected, atol=1e-13 * max(abs(y).max(), 9))


@pytest.mark.parametrize("seed", range(12))
def test_values_and_shapes_match_shap_package(seed):
    pytest.importorskip("shap")
    rng = np.random.default_rng(seed)
    criterion, X, y, weights = make_random_tree_problem(rng, 300, 12)
    X = X.astype(np.float64)
    loss, boosted_y, _ = make_random_boosting_task(rng, X)
    for model, targets in [
        (make_tree(criterion, max_depth=[3, 14][seed % 2]), y),
        (make_forest(criterion, 3, is_extra=seed % 2 == 1, max_depth=12, random_state=seed), y),
        (make_booster(loss, max_iter=3, min_samples_leaf=5), boosted_y),
    ]:
        shap_explainer = make_shap_explainer(model.fit(X, targets, weights))
        tolerances = {"rtol": 0, "atol": 1e-11 * max(abs(targets).max(), 1)}
        expected = shap_explainer.shap_values(X[:70], check_additivity=False)
        np.testing.assert_allclose(shap_values(model, X[:70]), expected, **tolerances, strict=True)
        np.testing.assert_allclose(
            expected_value(model), shap_explainer.expected_value, **tolerances
        )


def test_values_are_additive_for_every_feature_type():
    X = make_fixture_data(150, seed=2)[0].replace({"<b>": "never seen"})
    for model in fit_fixture_models().values():
        values = assert_additivity(model, X)
        np.testing.assert_array_equal(shap_values(model, X.iloc[:, ::-1]), values)
        assert np.shape(expected_value(model)) == values.shape[2:]


@pytest.mark.parametrize("estimator_class", [ID3Classifier, C45Classifier])
def test_multiway_feature_with_missing_value_gets_zero(estimator_class):
    X, score = make_fixture_data(400)
    values = shap_values(estimator_class().fit(X, score > 4), X)
    for feature in 0, 1:
        is_missing = X.iloc[:, feature].isna()
        assert not values[is_missing, feature].any()
        assert values[~is_missing, feature].any()


def test_empty_branch_predicts_as_its_parent():
    X = pd.DataFrame({"a": list("ppppqqqq"), "b": pd.Categorical(list("xxxyzzzx"), list("xyz"))})
    model = ID3Classifier().fit(X, [0, 0, 0, 1, 2, 2, 2, 2])
    X["b"] = X["b"].iloc[::-1].array
    assert not model.tree_.is_leaf[model.apply(X)].all()
    codes = np.column_stack([X["a"] == "q", X["b"].cat.codes]).astype(float)
    expected = [compute_brute_force_shapley_values(model, row) for row in codes]
    np.testing.assert_allclose(assert_additivity(model, X), expected, atol=1e-15)


def test_values_are_independent_of_threads_cpu_level_and_batch():
    X, y = make_fixture_data(333)
    model = RandomForestRegressor(4, n_jobs=1).fit(X, y)
    values = shap_values(model, X)
    for cpu_level in get_supported_cpu_levels():
        with override_tuning(cpu_level=cpu_level, min_elements_per_thread=1):
            np.testing.assert_array_equal(shap_values(model.set_params(n_jobs=3), X), values)
            np.testing.assert_array_equal(shap_values(model, X[7:8]), values[7:8])


def test_large_forest_is_explained_in_batches_and_stays_packed(monkeypatch):
    X, y = make_fixture_data(100)
    model = RandomForestRegressor(7).fit(X, y)
    values = shap_values(model, X)
    monkeypatch.setattr("fasttree._core.inspection.shap_explainer.NODES_PER_BATCH", 300)
    np.testing.assert_allclose(assert_additivity(model, X), values, atol=1e-14)
    assert not any("nodes" in vars(estimator.tree_) for estimator in model.estimators_)


def test_modified_model_gets_new_explainer_and_is_garbage_collected():
    X, y = make_fixture_data(60)
    model = RandomForestRegressor(3)
    assert_additivity(model.fit(X, y), X)
    assert_additivity(model.fit(X, -y), X)
    del model.estimators_[0]
    assert_additivity(model, X)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def make_chain_model(features, leaf_weights, leaf_values):
    """Return a regressor in which split k sends x <= k to leaf k, and other rows to split k + 1."""
    depth, feature_count = len(features), features.max() + 1
    nodes = {
        name: np.zeros_like(array)
        for name, array in allocate_node_arrays(2 * depth + 1, 1, 0).items()
    }
    splits, leaves = np.arange(0, 2 * depth, 2), np.append(np.arange(1, 2 * depth, 2), 2 * depth)
    nodes["feature"][splits], nodes["feature"][leaves] = features, -2
    nodes["threshold"][splits], nodes["value"][leaves, 0, 0] = range(depth), leaf_values
    nodes["subtree_end"][splits], nodes["subtree_end"][leaves] = 2 * depth + 1, leaves + 1
    nodes["weighted_n_node_samples"][splits] = leaf_weights[::-1].cumsum()[:0:-1]
    nodes["weighted_n_node_samples"][leaves] = leaf_weights
    model = DecisionTreeRegressor().fit(np.zeros((1, feature_count)), [0])
    model.tree_ = Tree(nodes, model.tree_.feature_kinds, model.tree_.category_counts, False)
    return model


@pytest.mark.parametrize(("depth", "feature_count"), [(20_000, 1), (20_000, 7), (1000, 1000)])
def test_values_are_additive_in_very_deep_tree(depth, feature_count):
    rng = np.random.default_rng(0)
    weights = np.exp(5 * rng.standard_normal(depth + 1))
    model = make_chain_model(np.arange(depth) % feature_count, weights, rng.random(depth + 1))
    X = np.linspace(0, depth, 5)[:, None] + 3 * rng.standard_normal((5, feature_count))
    assert_additivity(model, X, 1e-11)


@pytest.mark.parametrize("depth", [30, 88, 89, 600])
@pytest.mark.parametrize("fraction", [0.5, 0.99])
def test_symmetric_features_get_equal_values_at_any_depth(depth, fraction):
    """Only the last leaf has a value, and each split sends the same weight fraction right."""
    weights = -np.diff(fraction ** np.arange(depth + 1), append=0)
    model = make_chain_model(np.arange(depth), weights, np.arange(depth + 1) == depth)
    values = shap_values(model, np.full((1, depth), depth))
    np.testing.assert_allclose(values, (1 - fraction**depth) / depth, rtol=1e-11)


def test_outputs_are_stacked_on_last_axis():
    X, y = make_fixture_data(60)
    model = DecisionTreeRegressor().fit(X, y)
    values, mean, tree = shap_values(model, X), expected_value(model), model.tree_
    nodes = tree.nodes | {"value": tree.value * [[1], [-3]]}
    model.n_outputs_, model.tree_ = 2, Tree(nodes, tree.feature_kinds, tree.category_counts, False)
    np.testing.assert_allclose(shap_values(model, X), values[..., None] * [1, -3], atol=1e-13)
    np.testing.assert_allclose(expected_value(model), [mean, -3 * mean])


def test_large_target_offset_loses_no_precision():
    X, y = make_fixture_data(100)
    unshifted, shifted = (
        DecisionTreeRegressor().fit(X, y.round() + offset) for offset in (0, 2**30)
    )
    np.testing.assert_allclose(shap_values(shifted, X), shap_values(unshifted, X), atol=1e-13)


def test_huge_target_loses_no_precision_for_features_off_its_path():
    X = np.array([[0, 0], [1, 0], [1, 1], [1, 2]])
    small, huge = (DecisionTreeRegressor().fit(X, [y, 0.1, 0.2, 0.7]) for y in (9, 1e15))
    np.testing.assert_allclose(shap_values(huge, X)[:, 1], shap_values(small, X)[:, 1], atol=1e-15)


def test_single_leaf_gives_zero_values():
    X = [[0, 1], [2, 3]]
    for model, mean in (DecisionTreeRegressor(), 7.0), (DecisionTreeClassifier(), 1.0):
        model.fit(X, [7, 7])
        np.testing.assert_array_equal(shap_values(model, X), np.zeros((2, 2)), strict=True)
        assert expected_value(model) == mean


def test_unfitted_model_raises():
    for name in fasttree.__all__:
        if name.endswith(("Classifier", "Regressor")):
            with pytest.raises(fasttree.NotFittedError):
                shap_values(getattr(fasttree, name)(), [[0]])
            with pytest.raises(fasttree.NotFittedError):
                expected_value(getattr(fasttree, name)())


@linux_only
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_keyboard_interrupt_stops_all_threads(n_jobs):
    output = run_python(f"""
        import _thread, signal, time
        from fasttree.shapley import shap_values
        X, y = rng.random((60_000, 10)), rng.random(60_000)
        model = DecisionTreeRegressor(n_jobs={n_jobs}).fit(X, y)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        start = time.process_time()
        try:
            shap_values(model, X)
        except KeyboardInterrupt:
            print(time.process_time() - start < 0.6 * {n_jobs}, _thread._count() + 1)
    """)
    assert output == ["True", "1"]
