"""The API of the boosting estimators: warm starts, stages and invalid input."""

import numpy as np
import pytest

from fasttree import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from fasttree.synthetic import continuous
from tests.helpers.assertions import assert_same_trees


@pytest.mark.parametrize(
    "estimator_class", [HistGradientBoostingClassifier, HistGradientBoostingRegressor]
)
def test_warm_start_and_stages_match_longer_and_shorter_fits(estimator_class):
    X, _, score = continuous(2000)
    y = score.round().clip(-1, 1)
    model = estimator_class(
        max_iter=3, subsample=0.8, max_features=0.5, early_stopping=True, random_state=3
    )
    short_predictions = model.fit(X, y).predict(X)
    model.set_params(warm_start=True, max_iter=6).fit(X, y)
    expected = estimator_class(**model.get_params()).fit(X, y)
    assert_same_trees(model.trees_, expected.trees_)
    np.testing.assert_array_equal(model.validation_score_, expected.validation_score_)
    stages = list(model.staged_predict(X))
    np.testing.assert_array_equal([stages[2], stages[5]], [short_predictions, model.predict(X)])


def test_one_class_or_one_row_is_one_leaf():
    model = HistGradientBoostingClassifier(max_iter=2).fit([[1], [2]], ["a", "a"])
    assert model.predict_proba([[0]]).tolist() == [[1]]
    assert list(model.predict([[0]] * 100)) == ["a"] * 100
    assert HistGradientBoostingRegressor().fit([[1]], [0.1]).predict([[5]] * 100)[0] == 0.1


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"loss": "huber"}, {}, "loss must be one of"),
        ({"loss": "quantile"}, {}, "quantile must be"),
        ({"loss": "poisson"}, {"y": [1, -1, 2]}, "at least 0.* row 1"),
        ({"loss": "poisson"}, {"y": [0, 0, 0]}, "positive mean"),
        ({"loss": "gamma"}, {"y": [1, 2, 0]}, "above 0.* row 2"),
        ({"max_bins": 256}, {}, "from 2 to 255"),
        ({"learning_rate": 0}, {}, "above 0"),
        ({"subsample": 1.5}, {}, "subsample"),
        ({"interaction_cst": [[0, 1]]}, {}, "from 0 to 0"),
        ({"early_stopping": False}, {"X_val": [[1]], "y_val": [1]}, "early_stopping is False"),
        ({}, {"X_val": [[1]]}, "both X_val and y_val"),
        ({"learning_rate": 1e200, "min_samples_leaf": 1}, {}, "diverged"),
        ({"learning_rate": 2.5, "min_samples_leaf": 1}, {}, "diverged with learning_rate=2.5"),
        ({"warm_start": True, "max_iter": 1}, {}, "at least 2"),
        ({"warm_start": True, "loss": "poisson"}, {}, "loss must stay"),
    ],
    ids=str,
)
def test_invalid_input_is_named_and_keeps_previous_model(parameters, arguments, message):
    X = [[1], [2], [3]]
    model = HistGradientBoostingRegressor(max_iter=2).fit(X, [1, 2, 6])
    with pytest.raises(ValueError, match=message):
        model.set_params(**{"max_iter": 9} | parameters).fit(X, **{"y": [1, 2, 3]} | arguments)
    assert list(model.predict(X)) == [3, 3, 3]
