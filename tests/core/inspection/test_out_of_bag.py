"""Out-of-bag scores and permutation importances, including with weights and warm starts."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.metrics import accuracy_score, balanced_accuracy_score, mean_absolute_error, r2_score

import fasttree
from fasttree import RandomForestClassifier, RandomForestRegressor
from fasttree._core.data.sampling import BootstrapSampler
from fasttree.synthetic import continuous
from tests.helpers.assertions import assert_same_fitted_tree
from tests.helpers.estimators import make_forest
from tests.helpers.random_data import make_random_mixed_frame, make_random_targets

NO_NEW_TREES_WARNING = "Warm-start fitting without increasing n_estimators does not fit new trees"


def make_imbalanced_data(positive_fraction, row_count, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((row_count, 4)), rng.random(row_count) < positive_fraction
    X[y, 0] += 2
    return X, y


def count_draws(forest, row_count):
    return np.array([np.bincount(rows, minlength=row_count) for rows in forest.estimators_samples_])


@pytest.mark.parametrize("positive_fraction", [0.1, 0.01])
@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {True: 50}], ids=str)
def test_class_weighted_estimates_match_held_out_scores(class_weight, positive_fraction):
    X, y = make_imbalanced_data(positive_fraction, 4000, 0)
    X_test, y_test = make_imbalanced_data(positive_fraction, 10_000, 1)
    forest = RandomForestClassifier(
        min_samples_leaf=20, class_weight=class_weight, oob_score=True, oob_importances=True
    )
    forest.set_params(random_state=0).fit(X, y)
    assert forest.oob_score_ == pytest.approx(forest.score(X_test, y_test), abs=0.03)
    np.testing.assert_allclose(forest.oob_decision_function_.sum(axis=1), 1)
    predicted = forest.oob_decision_function_[:, 1] > 0.5
    assert forest.oob_score_ == accuracy_score(y, predicted)
    expected = balanced_accuracy_score(y_test, forest.predict(X_test))
    assert balanced_accuracy_score(y, predicted) == pytest.approx(expected, abs=0.08)
    assert np.isfinite(forest.oob_importances_).all()


def test_out_of_bag_options_do_not_change_model():
    X, y = make_imbalanced_data(0.1, 300, 0)
    forest = RandomForestClassifier(60, class_weight="balanced", random_state=0)
    expected = forest.fit(X, y).predict_proba(X)
    forest.set_params(oob_score=True, oob_importances=True).fit(X, y)
    np.testing.assert_array_equal(forest.predict_proba(X), expected)


def test_high_weight_rows_are_drawn_in_proportion_and_are_out_of_bag():
    weights = np.r_[np.tile([0, 0.5, 1, 2], 100), np.tile([4, 10, 30], 20)]
    forest = RandomForestRegressor(2000, random_state=0).fit(np.zeros((460, 1)), weights, weights)
    counts = count_draws(forest, 460)
    assert (counts.sum(axis=1) == 360).all()
    for weight in np.unique(weights):
        mean_count = counts[:, weights == weight].mean()
        assert mean_count == pytest.approx(360 * weight / weights.sum(), rel=0.02)
    assert (counts == 0).mean(axis=0).min() > 0.2


@pytest.mark.parametrize("high_weight", [1e3, 1e30])
def test_single_dominant_row_is_fitted(high_weight):
    X, _, y = continuous(50)
    forest = RandomForestRegressor(40, random_state=0).fit(X, y, np.r_[high_weight, np.ones(49)])
    counts = count_draws(forest, 50)
    assert (counts.sum(axis=1) == 50).all()
    assert np.median(counts[:, 0]) > 45


def test_weighted_samples_are_preserved_by_save_and_pickle(tmp_path):
    X, y = make_imbalanced_data(0.1, 200, 0)
    forest = RandomForestClassifier(5, class_weight="balanced").fit(X, y)
    forest.save(tmp_path / "model")
    for copy in fasttree.load(tmp_path / "model"), pickle.loads(pickle.dumps(forest)):
        np.testing.assert_array_equal(count_draws(copy, 200), count_draws(forest, 200))


def test_estimates_are_nan_if_a_class_is_never_out_of_bag(monkeypatch):
    """The sampler of model format 1 can draw a high-weight row into every bootstrap."""
    monkeypatch.setitem(BootstrapSampler.__init__.__kwdefaults__, "excludes_heavy_rows", False)
    X, y = make_imbalanced_data(0.02, 1000, 0)
    forest = RandomForestClassifier(30, class_weight="balanced", random_state=0)
    with pytest.warns(UserWarning, match="are NaN.*Increase n_estimators"):
        forest.set_params(oob_score=True, oob_importances=True).fit(X, y)
    assert np.isnan([forest.oob_score_, *forest.oob_importances_]).all()


def make_weighted_data(criterion, row_count, seed):
    """Return X, y and weights. y follows feature 1 in high-weight rows, and 2 in the others."""
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 3))
    has_high_weight = X[:, 0] < 0.2
    y = np.where(has_high_weight, X[:, 1] + 0.3 * rng.standard_normal(row_count), X[:, 2])
    return X, y > 0.5 if criterion == "gini" else y, np.where(has_high_weight, 20.0, 1.0)


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_sample_weighted_estimates_match_held_out_scores(criterion):
    X, y, weights = make_weighted_data(criterion, 5000, 0)
    X_test, y_test, test_weights = make_weighted_data(criterion, 10_000, 1)
    forest = make_forest(criterion, 60, min_samples_leaf=5, oob_score=True, oob_importances=True)
    forest.set_params(random_state=0).fit(X, y, weights)
    # With 1,000 high-weight rows, the standard error of R² is 0.04.
    assert forest.oob_score_ == pytest.approx(forest.score(X_test, y_test, test_weights), abs=0.08)
    assert forest.oob_score_ < forest.score(X_test, y_test) - 0.1

    def compute_loss(X):
        errors = np.mean(
            [(estimator.predict(X) * 1.0 - y_test) ** 2 for estimator in forest], axis=0
        )
        return np.average(errors, weights=test_weights)

    for feature in 1, 2:
        permuted = X_test.copy()
        permuted[:, feature] = X_test[::-1, feature]
        expected = compute_loss(permuted) - compute_loss(X_test)
        assert forest.oob_importances_[feature] == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("class_weight", [None, "balanced", {True: 0}], ids=str)
@pytest.mark.parametrize("oob_score", [True, accuracy_score])
def test_classifier_score_uses_sample_weights_only(oob_score, class_weight):
    X, y, weights = make_weighted_data("gini", 300, 0)
    weights[::7] = 0
    forest = RandomForestClassifier(60, oob_score=oob_score, class_weight=class_weight)
    predicted = forest.set_params(random_state=0).fit(X, y, weights).oob_decision_function_[:, 1]
    expected = accuracy_score(y, predicted > 0.5, sample_weight=weights)
    assert forest.oob_score_ == pytest.approx(expected)


@pytest.mark.parametrize("output_count", [1, 2])
@pytest.mark.parametrize("metric", [None, mean_absolute_error])
def test_regressor_score_uses_sample_weights(metric, output_count):
    X, y, weights = make_weighted_data("squared_error", 300, 0)
    y = y if output_count == 1 else np.c_[y, X[:, 0]]
    forest = RandomForestRegressor(60, oob_score=metric or True, random_state=0).fit(X, y, weights)
    expected = (metric or r2_score)(y, forest.oob_prediction_, sample_weight=weights)
    assert forest.oob_score_ == pytest.approx(expected)


def test_metric_without_sample_weight_parameter_warns():
    X, y, weights = make_weighted_data("squared_error", 100, 0)
    forest = RandomForestRegressor(60, oob_score=lambda y_true, _: len(y_true), random_state=0)
    assert forest.fit(X, y, np.full(100, 2)).oob_score_ == 100
    with pytest.warns(UserWarning, match="no sample_weight parameter") as caught:
        assert forest.fit(X, y, weights).oob_score_ == 100
    assert caught[0].filename == __file__


@pytest.mark.parametrize("serialization", ["none", "pickle", "save"])
@pytest.mark.parametrize("option", ["oob_score", "oob_importances"])
@pytest.mark.parametrize(
    "parameters", [{}, {"max_depth": 1}, {"criterion": "absolute_error"}], ids=str
)
def test_warm_start_rejects_changed_features(parameters, option, serialization, tmp_path):
    X, _, y = continuous(200)
    forest = RandomForestRegressor(30, random_state=0, **parameters).fit(X, y)
    if serialization == "pickle":
        forest = pickle.loads(pickle.dumps(forest))
    elif serialization == "save":
        forest.save(tmp_path / "model")
        forest = fasttree.load(tmp_path / "model")
    forest.set_params(n_estimators=31, warm_start=True, **{option: True})
    one_row_changed = np.r_[-X[:1], X[1:]]
    for X_changed in X[::-1], X[:, ::-1], X + 1, one_row_changed:
        with pytest.raises(ValueError, match="X differs"):
            forest.fit(X_changed, y)
    assert len(forest) == 30
    assert hasattr(forest.fit(X, y), f"{option}_")


def test_warm_start_checks_trees_of_every_earlier_fit():
    X, _, y = continuous(100)
    forest = RandomForestRegressor(1, warm_start=True, random_state=0).fit(X[::-1], y)
    forest.set_params(n_estimators=30).fit(X, y)
    with pytest.raises(ValueError, match="X differs"):
        forest.set_params(n_estimators=31, oob_score=True).fit(X, y)


@pytest.mark.parametrize("is_extra", [False, True])
def test_warm_start_accepts_same_values_in_another_format(is_extra):
    X, y, _ = continuous(200)
    X = (X * 10).astype(np.int32)
    forest = make_forest(
        "gini", 40, is_extra=is_extra, bootstrap=True, oob_score=True, random_state=0
    )
    forest.set_params(warm_start=True).fit(X.astype(np.float32), y)
    for X_converted in (
        X.astype(float),
        csr_array(X),
        fasttree.Dataset(np.r_[X, X])[:200],
        X.tolist(),
    ):
        forest.set_params(n_estimators=len(forest) + 1).fit(X_converted, y)
    assert len(forest) == 44


def test_warm_start_accepts_same_categories_after_save(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"group": rng.choice([*"abcdefgh", None], 300), "x": rng.random(300)})
    y = rng.random(300)
    forest = RandomForestRegressor(40, max_depth=2, warm_start=True, random_state=0).fit(X, y)
    forest.save(tmp_path / "model")
    loaded = fasttree.load(tmp_path / "model")
    for model in forest, loaded:
        model.set_params(n_estimators=41, oob_score=True).fit(X, y)
    assert loaded.oob_score_ == forest.oob_score_


def test_warm_start_without_new_trees_warns_and_scores():
    X, y, _ = continuous(100)
    forest = RandomForestClassifier(40, warm_start=True, random_state=0).fit(X, y)
    with pytest.warns(UserWarning, match=NO_NEW_TREES_WARNING) as caught:
        forest.set_params(oob_score=True).fit(X, y)
    assert caught[0].filename == __file__
    assert forest.oob_score_ == clone(forest).fit(X, y).oob_score_


def test_refitted_sub_estimator_discards_its_bootstrap():
    X, _, y = continuous(100)
    forest = RandomForestRegressor(30, warm_start=True, random_state=0).fit(X, y)
    refitted = forest.estimators_[0].fit(X, y)
    expected = clone(refitted).fit(X, y)
    assert_same_fitted_tree(refitted, expected)
    assert vars(refitted).keys() == vars(expected).keys()
    assert refitted._fitted_model.training_sample is None
    with pytest.raises(AttributeError, match="has no sample"):
        _ = forest.estimators_samples_
    with pytest.raises(ValueError, match="without a bootstrap"):
        forest.set_params(n_estimators=31, oob_score=True).fit(X, y)


def test_rows_in_every_sample_are_excluded_from_oob_score():
    X, _, y = continuous(50)
    with pytest.warns(UserWarning, match="rows are in every tree's bootstrap"):
        forest = RandomForestRegressor(2, oob_score=lambda y_true, _: len(y_true)).fit(X, y)
    assert 0 < forest.oob_score_ == np.isfinite(forest.oob_prediction_).sum() < 50


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_permutation_importances_equal_increase_in_oob_loss(criterion, monkeypatch):
    monkeypatch.setattr(
        "fasttree._core.inspection.out_of_bag.sample_permutation", lambda _, n: np.arange(n)[::-1]
    )
    frame, X, _ = make_random_mixed_frame(np.random.default_rng(3), 200)
    y = make_random_targets(np.random.default_rng(0), X, criterion)
    with pytest.warns(UserWarning, match="More trees"):
        forest = make_forest(criterion, 4, oob_importances=True).fit(frame, y)
    loss_increases = np.zeros((4, 4))
    for tree_increases, estimator, counts in zip(
        loss_increases, forest.estimators_, count_draws(forest, 200), strict=True
    ):
        oob_frame, y_true = frame[counts == 0], y[counts == 0]
        frames = [oob_frame.assign(**{name: oob_frame[name].array[::-1]}) for name in frame] + [
            oob_frame
        ]
        errors = np.array([estimator.predict(permuted) - y_true for permuted in frames])
        losses = (errors != 0 if criterion == "gini" else errors**2).mean(axis=1)
        tree_increases[:] = losses[:-1] - losses[-1]
    np.testing.assert_allclose(forest.oob_importances_, loss_increases.mean(axis=0), 1e-9, 1e-12)
    np.testing.assert_allclose(forest.oob_importances_std_, loss_increases.std(axis=0), 1e-9, 1e-12)


def test_permutation_importances_are_unbiased_by_cardinality():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"signal": rng.random(2000) < 0.5, "noise": rng.random(2000)})
    y = frame["signal"] ^ (rng.random(2000) < 0.25)
    forest = RandomForestClassifier(30, oob_importances=True, random_state=0).fit(frame, y)
    assert forest.feature_importances_.argmax() == 1
    assert abs(forest.oob_importances_[1]) < 0.02 < 0.1 < forest.oob_importances_[0]


def test_oob_warm_start_rejects_reordered_rows():
    X, _, y = continuous(100)
    forest = RandomForestRegressor(30, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="bootstrapped from these rows"):
        forest.set_params(n_estimators=31, oob_score=True).fit(X[::-1], y[::-1])
