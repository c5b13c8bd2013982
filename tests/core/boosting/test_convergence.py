"""Boosting reduces its training loss and converges, for any class balance or target scale."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, mean_pinball_loss

from fasttree import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from tests.helpers.published_data import load_published_dataset

REGRESSION_LOSSES = {
    "squared_error": {},
    "absolute_error": {"loss": "absolute_error"},
    "quantile_0.1": {"loss": "quantile", "quantile": 0.1},
    "quantile_0.9": {"loss": "quantile", "quantile": 0.9},
    "poisson": {"loss": "poisson"},
    "gamma": {"loss": "gamma"},
}
# These parameters record the training score after every iteration, and never stop early.
TRAINING_SCORE_PARAMETERS = {
    "early_stopping": True,
    "validation_fraction": None,
    "n_iter_no_change": 1000,
}


def compute_baseline_log_loss(y):
    fractions = np.unique(y, return_counts=True)[1] / len(y)
    return -fractions @ np.log(fractions)


def make_groups(rng, sizes):
    """Return the group of each row, and a feature matrix of that group and a noise column."""
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return groups, np.column_stack([groups, rng.standard_normal(len(groups))])


def sample_parameters(rng, row_count):
    options = {
        "learning_rate": rng.choice([0.1, 0.1, 0.5, 1]),
        "min_samples_leaf": int(rng.choice([1, 20])),
        "l2_regularization": rng.choice([0, 0, 1]),
    }
    weights = np.exp(rng.normal(0, 3, row_count)) if rng.random() < 0.3 else None
    return options | TRAINING_SCORE_PARAMETERS, weights


def assert_loss_never_increases(model):
    losses = -model.train_score_
    assert losses[-1] < losses[0]
    assert np.diff(losses).max() <= 1e-9 * np.abs(losses).max()


@pytest.mark.parametrize("seed", range(40))
def test_log_loss_never_increases_for_any_class_balance(seed):
    rng = np.random.default_rng([40, seed])
    class_count, row_count = int(rng.choice([2, 2, 3, 10, 40])), 1500
    priors = np.arange(1, class_count + 1) ** -rng.uniform(0, 10 if class_count < 4 else 3)
    y = rng.choice(class_count, row_count, p=priors / priors.sum())
    y[:class_count] = np.arange(class_count)
    centers = rng.standard_normal((class_count, 3)) * rng.choice([0, 1, 10])
    X = centers[y] + rng.standard_normal((row_count, 3))
    options, weights = sample_parameters(rng, row_count)
    model = HistGradientBoostingClassifier(max_iter=15, **options).fit(X, y, weights)
    assert model.n_iter_ == 15 or model.train_score_[-1] > -1e-9
    assert_loss_never_increases(model)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("loss", REGRESSION_LOSSES)
def test_regression_loss_never_increases_for_any_target_range(loss, seed):
    rng = np.random.default_rng([41, seed])
    groups, X = make_groups(rng, rng.choice([25, 100, 2000], 3))
    means = 10 ** (rng.uniform(-30, 30) + rng.uniform(0, 8, 3))
    y = means[groups] * rng.gamma(rng.choice([0.3, 3, 300]), size=len(groups))
    if loss != "gamma":
        y *= rng.random(len(y)) < rng.choice([0.95, 1])
    options, weights = sample_parameters(rng, len(y))
    options["l2_regularization"] = 0  # Poisson's hessian has the unit of y
    model = HistGradientBoostingRegressor(max_iter=25, **REGRESSION_LOSSES[loss], **options)
    assert_loss_never_increases(model.fit(X, y, weights))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("loss", REGRESSION_LOSSES)
def test_regression_losses_recover_group_means_that_differ_a_millionfold(loss, seed):
    rng = np.random.default_rng([42, seed])
    means = 10.0 ** rng.integers(-9, 9) * rng.permutation([1, 10, 1e3, 1e6])
    groups, X = make_groups(rng, rng.choice([30, 300, 2000], len(means)))
    # On the identity link, an iteration removes a tenth of a residual that starts near 1e6.
    max_iter = 100 if loss in ("poisson", "gamma") else 200
    model = HistGradientBoostingRegressor(max_iter=max_iter, **REGRESSION_LOSSES[loss])
    np.testing.assert_allclose(model.fit(X, means[groups]).predict(X), means[groups], rtol=0.01)


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
@pytest.mark.parametrize("constraint", [None, [1, 0]])
@pytest.mark.parametrize("sizes", [(27, 3000), (3000, 27), (6000, 6000)], ids=str)
def test_log_link_recovers_noisy_group_means(loss, constraint, sizes):
    rng = np.random.default_rng(43)
    groups, X = make_groups(rng, sizes)
    means = np.array([3, 3e6])[groups]
    y = rng.poisson(means) if loss == "poisson" else means * rng.gamma(50, 1 / 50, len(X))
    predicted = HistGradientBoostingRegressor(loss, monotonic_cst=constraint).fit(X, y).predict(X)
    for group in range(2):
        rows = groups == group
        assert predicted[rows].mean() == pytest.approx(y[rows].mean(), rel=0.05)


def test_poisson_predicts_a_rare_group_with_a_large_mean():
    rng = np.random.default_rng(44)
    groups, X = make_groups(rng, [9000, 27])
    y = rng.poisson(np.array([1, 2000])[groups])
    predicted = HistGradientBoostingRegressor("poisson").fit(X, y).predict(X)
    np.testing.assert_allclose(predicted[groups == 1], 2000, rtol=0.05)


@pytest.mark.parametrize("loss", REGRESSION_LOSSES)
@pytest.mark.parametrize("factor", [1e-7, 2.0**-100, 1e9])
def test_scaling_y_scales_the_predictions(loss, factor):
    rng = np.random.default_rng(45)
    groups, X = make_groups(rng, [300] * 6)
    X = pd.DataFrame({"group": groups.astype(str), "noise": X[:, 1].round()})
    y = np.array([1, 10, 3, 7, 1, 20])[groups] * rng.gamma(5, size=len(X))
    model = HistGradientBoostingRegressor(max_iter=20, **REGRESSION_LOSSES[loss])
    expected = model.fit(X, y).predict(X)
    assert expected.max() > 3 * expected.min()
    np.testing.assert_allclose(model.fit(X, y * factor).predict(X) / factor, expected, rtol=1e-6)


@pytest.mark.parametrize("quantile", [0.01, 0.1, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("noise", [0, 1])
def test_quantile_loss_separates_groups_whose_residuals_have_one_sign(quantile, noise):
    rng = np.random.default_rng(46)
    groups, X = make_groups(rng, [500] * 4)
    y = np.array([0, 10, 100, 1000])[groups] + noise * rng.standard_normal(len(X))
    predicted = HistGradientBoostingRegressor("quantile", quantile=quantile).fit(X, y).predict(X)
    for group in range(4):
        expected = np.quantile(y[groups == group], quantile)
        assert np.median(predicted[groups == group]) == pytest.approx(expected, abs=0.05 + noise)


@pytest.mark.parametrize("quantile", [0.05, 0.95])
def test_tail_quantile_of_small_dataset_does_not_fit_noise(quantile):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6000, 5))
    y = X[:, 0] + X[:, 1] * X[:, 2] + rng.standard_normal(6000)
    model = HistGradientBoostingRegressor("quantile", quantile=quantile).fit(X[:1000], y[:1000])
    assert mean_pinball_loss(y[1000:], model.predict(X[1000:]), alpha=quantile) < 0.16


@pytest.mark.parametrize("seed", range(12))
def test_quantile_loss_never_increases_under_monotonic_constraints(seed):
    rng = np.random.default_rng([55, seed])
    X = rng.standard_normal((600, 3))
    y = np.exp(np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.standard_normal(600))
    options, weights = sample_parameters(rng, 600)
    model = HistGradientBoostingRegressor("quantile", max_iter=30, monotonic_cst=[1, -1, 0])
    model.set_params(quantile=rng.choice([0.1, 0.5, 0.9]), **options)
    assert_loss_never_increases(model.fit(X, y, weights))
    shifted = model.predict(X + np.array([0.3, -0.3, 0]))
    assert (shifted >= model.predict(X) - 1e-12).all()


@pytest.mark.parametrize("ratio", [1e3, 2e7, 1e10])
def test_low_weight_rows_are_fitted_despite_extreme_weight_ratio(ratio):
    X = np.random.default_rng(56).standard_normal((1500, 3)).round(1)
    y = X[:, 0] > 0
    model = HistGradientBoostingClassifier(max_iter=200, class_weight={False: 1, True: ratio})
    assert model.fit(X, y).score(X, y) == 1
    weights = np.where(np.arange(1500) == 0, ratio, 1)
    assert HistGradientBoostingRegressor().fit(X, X[:, 1], weights).score(X, X[:, 1]) > 0.99


def test_rare_positives_get_a_lower_log_loss_than_a_constant():
    X, y = np.random.default_rng(47).standard_normal((50_000, 6)), np.arange(50_000) < 60
    X[y, 2] += 2
    model = HistGradientBoostingClassifier().fit(X, y)
    assert log_loss(y, model.predict_proba(X)) < compute_baseline_log_loss(y) / 2


def test_zipf_distributed_classes_get_bounded_leaf_values():
    rng, priors = np.random.default_rng(48), 1 / np.arange(1, 101)
    y = rng.choice(100, 8000, p=priors / priors.sum())
    X = rng.standard_normal((8000, 3)) + rng.standard_normal((100, 3))[y]
    model = HistGradientBoostingClassifier(max_iter=12).fit(X, y)
    assert max(np.abs(tree.value).max() for tree in model.trees_) <= 2
    assert log_loss(y, model.predict_proba(X)) < compute_baseline_log_loss(y) * 0.6


def test_hypothyroid_with_a_class_of_two_rows_is_fitted(data_directory):
    X, y = load_published_dataset(data_directory, "hypothyroid")
    model = HistGradientBoostingClassifier().fit(X, y)
    assert model.score(X, y) > 0.999
    assert np.abs(model.decision_function(X)).max() < 50


def test_early_stopping_discards_overfitted_iterations_on_lending_club(data_directory):
    frame = pd.read_parquet(data_directory / "benchmark" / "lending-club.parquet")
    X, y, is_test = frame.iloc[:, :-1], frame.iloc[:, -1], np.arange(len(frame)) % 4 == 0
    model = HistGradientBoostingClassifier(early_stopping=True, n_iter_no_change=50, max_iter=500)
    model.fit(X[~is_test], y[~is_test])
    assert model.n_iter_ == model.best_iteration_ == model.validation_score_.argmax() < 50
    longer_model = HistGradientBoostingClassifier(max_iter=model.n_iter_ + 50)
    longer_model.fit(X[~is_test], y[~is_test])
    losses = [
        log_loss(y[is_test], item.predict_proba(X[is_test])) for item in (model, longer_model)
    ]
    assert losses[0] < 0.97 * losses[1]


@pytest.mark.parametrize("loss", [*REGRESSION_LOSSES, 2, 4])
@pytest.mark.parametrize("options", [{}, {"subsample": 0.5, "early_stopping": True}], ids=str)
@pytest.mark.parametrize("weighting", ["none", "equal", "unequal"])
def test_expected_value_is_the_weighted_mean_raw_prediction(loss, options, weighting):
    rng = np.random.default_rng(49)
    X = rng.standard_normal((1000, 3))
    y = np.exp(X[:, 0] + rng.standard_normal(1000))
    weights = {"equal": np.full(1000, 0.3), "unequal": rng.integers(0, 9, 1000)}.get(weighting)
    if loss in REGRESSION_LOSSES:
        model = HistGradientBoostingRegressor(max_iter=10, **REGRESSION_LOSSES[loss], **options)
        raw_predictions = model.fit(X, y, weights).predict(X)
        raw_predictions = (
            np.log(raw_predictions) if loss in ("poisson", "gamma") else raw_predictions
        )
    else:
        model = HistGradientBoostingClassifier(max_iter=10, **options)
        raw_predictions = model.fit(X, (y // 4).clip(0, loss - 1), weights).decision_function(X)
    np.testing.assert_allclose(
        model.expected_value_, np.average(raw_predictions, 0, weights), rtol=1e-9
    )
    np.testing.assert_allclose(
        model.expected_value_ + model.shap_values(X).sum(1), raw_predictions, atol=1e-9
    )
