"""Early stopping, validation sets and scorers in boosting."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from fasttree import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from fasttree.synthetic import continuous
from tests.helpers.assertions import assert_same_trees


def test_early_stopping_returns_the_model_of_the_best_iteration():
    X, y, _ = continuous(12_000)
    scores = []

    def record_score(model, X, y):
        scores.append(-log_loss(y, model.predict_proba(X)))
        return scores[-1]

    model = HistGradientBoostingClassifier(learning_rate=0.6, n_iter_no_change=4)
    assert model.set_params(scoring=record_score).fit(X, y).do_early_stopping_
    validation_scores = scores[1::2]
    assert model.best_iteration_ == model.n_iter_ == np.argmax(validation_scores)
    assert len(validation_scores) == model.n_iter_ + 1 + 4
    assert list(model.validation_score_) == validation_scores[:-4]
    assert len(model.train_score_) == model.n_iter_ + 1
    trees = model.trees_
    assert_same_trees(model.set_params(scoring="loss").fit(X, y).trees_, trees)
    assert_same_trees(model.set_params(max_iter=len(trees) + 2).fit(X, y).trees_, trees)
    assert_same_trees(model.set_params(max_iter=len(trees)).fit(X, y).trees_, trees)
    assert model.trees_[0].n_node_samples[0] == 10_800
    assert not model.fit(X[:10_000], y[:10_000]).do_early_stopping_


def test_early_stopping_does_not_end_where_a_score_saturates():
    X = np.random.default_rng(0).standard_normal((12_000, 2)).round(1)
    model = HistGradientBoostingClassifier(scoring="roc_auc").fit(X, X[:, 0] > 0.8)
    assert model.validation_score_[1] == 1
    assert model.score(X, X[:, 0] > 0.8) == 1


def test_early_stopping_keeps_the_trees_of_an_earlier_fit():
    X, y, _ = continuous(2000)
    model = HistGradientBoostingClassifier(learning_rate=1, max_iter=30, warm_start=True).fit(X, y)
    trees, (X_val, y_val, _) = model.trees_, continuous(3000)
    model.set_params(max_iter=60).fit(X, y, X_val=X_val, y_val=1 - y_val)
    assert_same_trees(model.trees_, trees)
    assert len(model.validation_score_) == 31


@pytest.mark.parametrize("scoring", ["loss", "neg_log_loss", None, lambda m, X, y, **_: len(y)])
def test_validation_set_is_scored_after_each_iteration(scoring):
    X, y, _ = continuous(1500)
    labels, weights = np.array(["no", "yes"])[y], np.arange(500) % 3
    model = HistGradientBoostingClassifier(max_iter=5, scoring=scoring)
    model.fit(X[500:], labels[500:], X_val=X[:500], y_val=labels[:500], sample_weight_val=weights)
    true_class_probabilities = np.array(
        [p[np.arange(500), y[:500]] for p in model.staged_predict_proba(X[:500])]
    )
    expected = np.average(
        true_class_probabilities > 0.5 if scoring is None else np.log(true_class_probabilities),
        1,
        weights,
    )
    expected = np.count_nonzero(weights) if callable(scoring) else expected
    np.testing.assert_allclose(model.validation_score_[1:], expected)
    *_, last = model.staged_decision_function(X)
    np.testing.assert_array_equal(last, model.decision_function(X))
    assert model.is_categorical_ is None


def test_small_targets_do_not_stop_a_fit_early():
    X, _, y = continuous(3000)
    model = HistGradientBoostingRegressor(max_iter=30, early_stopping=True)
    assert model.fit(X, y * 2**-30).n_iter_ == 30


def test_warm_start_on_new_targets_ignores_old_scores():
    X, _, y = continuous(2000)
    model = HistGradientBoostingRegressor(max_iter=4, warm_start=True).fit(X, y)
    model.set_params(max_iter=8, early_stopping=True, n_iter_no_change=3).fit(X, y)
    model.set_params(max_iter=20).fit(X, y + 9 * X[:, 1])
    assert len(model.validation_score_) == len(model.train_score_) == model.n_iter_ + 1 == 21
    assert np.isnan(model.validation_score_).tolist() == [True] * 4 + [False] * 17


def test_scorer_receives_current_trees():
    model = HistGradientBoostingRegressor(max_iter=3, early_stopping=True)
    model.set_params(scoring=lambda model, X, y: model.n_iter_).fit(np.eye(30), range(30))
    assert list(model.validation_score_) == [0, 1, 2, 3]


def test_validation_split_keeps_a_row_of_each_class():
    X, y = np.arange(40.0)[:, None], [0] * 20 + [1] * 19 + [2]
    model = HistGradientBoostingClassifier(early_stopping=True, validation_fraction=0.9).fit(X, y)
    assert np.ptp(model.baseline_) < 1
