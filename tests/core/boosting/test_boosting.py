"""Boosting matches the reference Newton formulas, XGBoost and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble

from fasttree import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from fasttree._core.boosting.weighted_quantile import compute_weighted_quantile
from fasttree._core.common.tuning import override_tuning
from fasttree._input.weights import compute_unit_sample_weight
from fasttree.synthetic import continuous
from tests.helpers.assertions import assert_same_trees
from tests.helpers.estimators import make_booster
from tests.helpers.random_data import (
    make_random_boosting_task,
    make_random_features,
    make_random_mixed_frame,
    make_random_tuning,
)
from tests.reference.boosting import (
    MAX_DELTA_STEP,
    ReferenceNewtonObjective,
    compute_gradients_and_hessians,
)
from tests.reference.traversal import group_rows_by_node


@pytest.mark.parametrize("seed", range(300))
def test_every_node_matches_reference_formulas(seed):
    rng = np.random.default_rng([20, seed])
    X = make_random_features(rng, int(rng.integers(2, 60)), int(rng.integers(1, 5)))
    loss, y, weights = make_random_boosting_task(rng, X)
    l2, min_samples_leaf = rng.choice([0, 0, 0.5, 4]), int(rng.choice([1, 1, 3]))
    max_leaves, learning_rate = rng.choice([2, 5, 9, None]), rng.choice([0.1, 0.5, 0.9])
    parameters = {
        "l2_regularization": l2,
        "min_samples_leaf": min_samples_leaf,
        "learning_rate": learning_rate,
    }
    with override_tuning(**make_random_tuning(rng)):
        model = make_booster(loss, max_iter=3, max_leaf_nodes=max_leaves, n_jobs=3, **parameters)
        model.fit(X, y, weights)

    weights = np.ones(len(y)) if weights is None else weights
    if loss == "log_loss":
        y = model.classes_.searchsorted(y)
    X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    unit_weight = compute_unit_sample_weight(weights)
    unit_hessian = y.min() if loss == "poisson" else 1
    min_hessian = min(unit_weight, weights.min()) * unit_hessian / 1e3
    min_gain = unit_weight * 0.3**2 / 2 if loss == "quantile" else 0
    max_step = np.inf if loss in ("squared_error", "quantile") else MAX_DELTA_STEP
    loss = "softmax" if len(model.baseline_) > 1 else loss
    raw_predictions, leaves = np.tile(model.baseline_, (len(y), 1)), model.apply(X).T
    for tree_index, tree in enumerate(model.trees_):
        if (output := tree_index % raw_predictions.shape[1]) == 0:
            gradients, hessians = (
                derivative * weights[:, None]
                for derivative in compute_gradients_and_hessians(
                    loss, y, raw_predictions, weights, quantile=0.3
                )
            )
        objective = ReferenceNewtonObjective(
            gradients[:, output],
            hessians[:, output],
            l2,
            min_samples_leaf,
            min_hessian,
            max_step,
            min_gain,
        )
        rows = group_rows_by_node(tree, leaves[tree_index])
        node_weights = [weights[node_rows].sum() for node_rows in rows]
        np.testing.assert_allclose(
            tree.weighted_n_node_samples, node_weights, 1e-9, 1e-12 * weights.sum()
        )
        if objective.hessians.sum() > 1e-9 * weights.sum():
            assert_best_first(tree, X, rows, objective, max_leaves)
        for leaf in np.flatnonzero(tree.is_leaf):
            node_rows, value = rows[leaf], tree.value[leaf, 0, 0] / learning_rate
            if loss == "quantile":
                assert_is_quantile(
                    value, y[node_rows] - raw_predictions[node_rows, 0], weights[node_rows], 0.3
                )
            elif objective.sum_gradients_and_hessians(node_rows)[1] > 1e-6 * weights.sum():
                expected = (
                    objective.compute_leaf_value(
                        node_rows, loss, learning_rate, unit_weight * unit_hessian
                    )
                    / learning_rate
                )
                assert value == pytest.approx(expected, rel=1e-7, abs=1e-8)
        raw_predictions[:, output] += tree.value[leaves[tree_index], 0, 0]
    np.testing.assert_array_equal(model._raw_predict(X), raw_predictions)


def assert_best_first(tree, X, rows, objective, max_leaves):
    scale = np.abs(objective.gradients).sum() ** 2 / (
        objective.hessians.sum() + objective.l2_regularization
    )
    best_gains = np.array([objective.compute_best_gain(X, node_rows) for node_rows in rows])
    assert list(tree.n_node_samples) == list(map(len, rows))
    for node in np.flatnonzero(~tree.is_leaf):
        split_gain = objective.compute_split_gain(*(rows[child] for child in tree.children(node)))
        assert [tree.gain[node], split_gain] == pytest.approx(
            [best_gains[node]] * 2, 1e-6, 1e-9 * scale
        )
    # Replay the leaf-wise order: no open leaf may have a higher gain than the one that is split.
    open_leaves = [0]
    while splits := [node for node in open_leaves if not tree.is_leaf[node]]:
        node = max(splits, key=best_gains.__getitem__)
        assert best_gains[open_leaves].max() <= best_gains[node] * (1 + 1e-6) + 1e-9 * scale
        open_leaves = [other for other in open_leaves if other != node] + list(tree.children(node))
    assert len(open_leaves) == max_leaves or best_gains[open_leaves].max() <= 1e-9 * scale


def assert_is_quantile(value, residuals, weights, quantile):
    fractions = weights / weights.sum()
    assert fractions[residuals < value - 1e-9].sum() <= quantile + 1e-9
    assert fractions[residuals <= value + 1e-9].sum() >= quantile - 1e-9


def make_low_cardinality_data(seed, class_count=0):
    """Return data with one bin for each value and with large leaves, so that no splits tie."""
    rng = np.random.default_rng([21, seed])
    X = rng.integers(0, 30, (600, 5)).astype(float)
    score = np.sin(X[:, 0] / 4) + X[:, 1] * X[:, 2] / 400 + rng.standard_normal(600) / 2
    X[rng.random(X.shape) < 0.1] = np.nan
    if class_count:
        score = np.quantile(score, np.arange(1, class_count) / class_count).searchsorted(score)
    return X, score if class_count else np.exp(score / 2), rng.uniform(0.5, 2, 600)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("loss", "objective"), [("squared_error", "reg:squarederror"), ("log_loss", "binary:logistic")]
)
def test_gains_and_leaves_match_xgboost(loss, objective, seed):
    xgboost = pytest.importorskip("xgboost")
    X, y, weights = make_low_cardinality_data(seed, 2 * (loss == "log_loss"))
    model = make_booster(loss, max_iter=5, max_depth=3, min_samples_leaf=1, l2_regularization=2)
    model.fit(X, y, weights)
    parameters = {"objective": objective, "tree_method": "exact", "max_depth": 3, "eta": 0.1}
    parameters |= {"lambda": 2, "min_child_weight": 0, "nthread": 1}
    base_margin = np.full(len(y), model.baseline_[0])
    matrix = xgboost.DMatrix(X, y, weight=weights, base_margin=base_margin)
    reference_model = xgboost.train(parameters, matrix, 5)
    np.testing.assert_allclose(
        model._raw_predict(X)[:, 0], reference_model.predict(matrix, output_margin=True), atol=1e-5
    )
    for tree, (_, nodes) in zip(
        model.trees_, reference_model.trees_to_dataframe().groupby("Tree"), strict=True
    ):
        gains = nodes["Gain"][nodes["Feature"] != "Leaf"]
        np.testing.assert_allclose(np.sort(tree.gain[~tree.is_leaf]), np.sort(gains), rtol=1e-3)


@pytest.mark.parametrize(
    ("loss", "class_count"),
    [(loss, 0) for loss in ("squared_error", "poisson", "gamma")]
    + [("log_loss", 2), ("log_loss", 4)],
)
@pytest.mark.parametrize(
    "extra_parameters",
    [{}, {"interaction_cst": [[0, 1], [1, 2]]}, {"interaction_cst": "pairwise"}],
    ids=str,
)
def test_model_and_scores_match_sklearn(loss, class_count, extra_parameters):
    X, y, weights = make_low_cardinality_data(0, class_count)
    model = make_booster(
        loss, max_iter=8, max_leaf_nodes=7, l2_regularization=1.0, **extra_parameters
    )
    model.set_params(early_stopping=True, validation_fraction=None).fit(X, y, weights)
    parameters = model.get_params()
    del parameters["subsample"], parameters["n_jobs"]
    reference_model = getattr(ensemble, type(model).__name__)(**parameters).fit(X, y, weights)
    method = "predict_proba" if class_count else "predict"
    np.testing.assert_allclose(
        getattr(model, method)(X), getattr(reference_model, method)(X), atol=1e-5
    )
    np.testing.assert_allclose(model.train_score_, reference_model.train_score_, atol=1e-5)


@pytest.mark.parametrize(("loss", "quantile"), [("absolute_error", 0.5), ("quantile", 0.3)])
def test_quantile_loss_has_correct_coverage(loss, quantile):
    X, _, y = continuous(4000)
    model = make_booster(loss, max_iter=60, early_stopping=True, validation_fraction=None).fit(X, y)
    errors = y - model.predict(X)
    assert np.mean(errors < 0) == pytest.approx(quantile, abs=0.03)
    pinball = np.maximum(quantile * errors, (quantile - 1) * errors).mean()
    assert model.train_score_[-1] == pytest.approx(
        -pinball * (2 if loss == "absolute_error" else 1)
    )


@pytest.mark.parametrize("seed", range(150))
def test_tuning_does_not_change_model(seed):
    rng = np.random.default_rng([22, seed])
    row_count = int(np.exp(rng.uniform(3, 8.5)))
    frame, X, _ = make_random_mixed_frame(rng, row_count, int(rng.choice([3, 20, 600])))
    loss, y, weights = make_random_boosting_task(rng, X)
    parameters = {"subsample": 0.6, "max_features": 0.5, "max_leaf_nodes": None, "max_bins": 7}
    parameters |= {"early_stopping": True, "min_samples_leaf": 2, "max_depth": 3}
    parameters = {name: value for name, value in parameters.items() if rng.random() < 0.3}
    model = make_booster(loss, max_iter=3, random_state=seed, **parameters)
    expected = make_booster(loss, **model.get_params() | {"n_jobs": 1}).fit(frame, y, weights)
    with override_tuning(**make_random_tuning(rng)):
        model.set_params(n_jobs=int(rng.choice([2, 3, 8]))).fit(frame, y, weights)
    assert_same_trees(model.trees_, expected.trees_)
    np.testing.assert_array_equal(model.validation_score_, expected.validation_score_)


@pytest.mark.parametrize("seed", range(40))
def test_training_raw_predictions_equal_predict(seed):
    rng = np.random.default_rng([23, seed])
    frame, X, _ = make_random_mixed_frame(rng, 1500, int(rng.choice([5, 90, 700])))
    y = np.nan_to_num(np.sin(X * 7)).sum(axis=1) + rng.standard_normal(1500)
    model = HistGradientBoostingRegressor(
        max_iter=6, subsample=0.5, min_samples_leaf=2, max_bins=20
    )
    model.set_params(early_stopping=True, validation_fraction=None, random_state=seed).fit(frame, y)
    errors = [np.mean((y - stage) ** 2) / 2 for stage in model.staged_predict(frame)]
    np.testing.assert_allclose(-model.train_score_[1:], errors, rtol=1e-12)
    assert {tree.n_node_samples[0] for tree in model.trees_} == {750}


@pytest.mark.parametrize("category_count", [6, 40, 400])
def test_category_subset_is_best_prefix_by_smoothed_mean(category_count):
    rng = np.random.default_rng(category_count)
    categories = (category_count * rng.random(20 * category_count) ** 2).astype(int)
    y = rng.standard_normal(category_count)[categories] + rng.standard_normal(len(categories))
    model = HistGradientBoostingRegressor(max_iter=1, max_leaf_nodes=2, categorical_features=[0])
    tree = model.fit(categories[:, None], y).trees_[0]
    counts = np.bincount(categories)
    means = np.where(counts >= 10, np.bincount(categories, y - y.mean()) / (counts + 10), 0)
    objective = ReferenceNewtonObjective(y.mean() - y, np.ones(len(y)), 0, 20, 0)
    rows = np.arange(len(y))
    gains = [
        objective.compute_split_gain(
            rows[means[categories] <= cutoff], rows[means[categories] > cutoff]
        )
        for cutoff in set(means)
    ]
    assert tree.gain[0] == pytest.approx(max(gains))


@pytest.mark.parametrize("transform", [lambda y: y + 2**30, lambda y: y * 2**-30])
def test_shifted_or_scaled_targets_give_the_same_splits(transform):
    X, _, y = continuous(2000)
    original, changed = (
        HistGradientBoostingRegressor(max_iter=10).fit(X, targets)
        for targets in (y.round(), transform(y.round()))
    )
    np.testing.assert_array_equal(original.apply(X), changed.apply(X))


def test_zero_weights_drop_rows_and_equal_weights_have_no_effect():
    X, y, _ = continuous(3000)
    weights = np.where(np.arange(3000) % 3, 1 / 3000, 0)
    model = HistGradientBoostingClassifier(max_iter=5, subsample=0.7, random_state=1)
    model.set_params(early_stopping=True)
    expected = model.fit(X[weights > 0], y[weights > 0]).predict_proba(X)
    np.testing.assert_array_equal(model.fit(X, y, weights).predict_proba(X), expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_absolute_error_learns_targets_that_are_mostly_zero(sign):
    X, _, _ = continuous(2000)
    y = sign * 10.0 * (X[:, 1].round(1) > 0.8)
    model = HistGradientBoostingRegressor("absolute_error").fit(X, y)
    assert np.abs(model.predict(X) - y).mean() < 0.1


@pytest.mark.parametrize("seed", range(60))
def test_integer_weights_give_quantile_of_repeated_rows(seed):
    rng = np.random.default_rng([24, seed])
    size, quantile = int(rng.choice([2, 4, 10, 1024, 3000])), rng.choice([0.25, 0.5, 0.9, 0.999])
    values = rng.standard_normal(size).round(seed % 5)
    counts = rng.integers(1, 2 + seed % 3, size)
    expected = np.quantile(values.repeat(counts), quantile, method="averaged_inverted_cdf")
    assert compute_weighted_quantile(values.repeat(counts), None, quantile) == pytest.approx(
        expected
    )
    assert compute_weighted_quantile(values, counts * 0.1, quantile) == pytest.approx(expected)


def test_feature_grouping_does_not_change_model():
    rng = np.random.default_rng(0)
    X = pd.get_dummies(pd.DataFrame(rng.integers(0, 9, (3000, 3))).astype(str)).to_numpy(float)
    X[rng.random(X.shape) < 0.001] = np.nan
    y = np.nan_to_num(X) @ rng.standard_normal(27)
    with override_tuning(min_rows_per_group_bin=1):
        grouped = HistGradientBoostingRegressor(max_iter=4).fit(X, y)
    with override_tuning(min_rows_per_group_bin=10**6):
        assert_same_trees(
            grouped.trees_, HistGradientBoostingRegressor(max_iter=4).fit(X, y).trees_
        )
