"""Predictions follow `monotonic_cst` in every estimator."""

import numpy as np
import pandas as pd
import pytest

from fasttree.synthetic import continuous
from tests.helpers.estimators import REGRESSION_CRITERIA, make_booster, make_forest, make_tree


def make_constrained_models():
    losses = ["log_loss", "squared_error", "poisson", "quantile", "absolute_error"]
    yield from (make_booster(loss, max_iter=15, min_samples_leaf=3) for loss in losses)
    for criterion in ["entropy", *REGRESSION_CRITERIA]:
        yield make_tree(criterion)
        yield from (make_forest(criterion, 3, is_extra=is_extra) for is_extra in (False, True))


@pytest.mark.parametrize("model", list(make_constrained_models()), ids=repr)
def test_predictions_are_monotonic(model):
    X, labels, score = continuous(2500)
    X = pd.DataFrame(X[:, :4], columns=list("abcd")).assign(flag=X[:, 4] > 0)
    X["kind"], X.loc[::11, "a"] = pd.qcut(X["c"], 5, list("vwxyz")), np.nan
    directions = {"a": 1, "b": -1, "flag": 1}
    model.set_params(monotonic_cst=directions, random_state=0)
    model.fit(X, labels if hasattr(model, "predict_proba") else np.exp(score / 3))
    predict = getattr(model, "predict_proba", model.predict)
    max_steps = []
    for name, direction in directions.items():
        values = [False, True] if name == "flag" else np.linspace(-3, 6, 12)
        curves = np.array([predict(X[:300].assign(**{name: value})) for value in values])
        steps = np.diff(curves[..., -1] if curves.ndim == 3 else curves, axis=0) * direction
        assert steps.min() >= -1e-15
        max_steps.append(steps.max())
    assert max(max_steps) > 0
