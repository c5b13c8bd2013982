"""Invalid parameters and unfitted estimators raise errors that name the cause."""

import numpy as np
import pytest

from fasttree import DecisionTreeClassifier, NotFittedError

X, y = np.arange(8.0).reshape(4, 2), [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (name, value)
        for name, values in {
            "criterion": ["squared_error", None, ["gini"]],
            "max_depth": [0, -1, 2.0, "3", True],
            "min_samples_split": [1, 0.0, 1.5, None],
            "min_samples_leaf": [0, 1.0, -0.1, np.nan],
            "min_weight_fraction_leaf": [0.6, -0.1, None],
            "min_impurity_decrease": [-1, np.nan, np.inf],
            "max_leaf_nodes": [1, 2.5],
            "max_features": [0, 1.5, "auto", [1]],
            "random_state": [-1, 0.5, "seed"],
            "class_weight": ["even", [1, 2], {0: -1}, {0: np.nan}, {0: 1, "1": 2}, {0: 0, 1: 0}],
            "ccp_alpha": [-1, "auto", None],
            "n_jobs": [0, 1.5],
        }.items()
        for value in values
    ],
)
def test_invalid_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        DecisionTreeClassifier(**{name: value}).fit(X, y)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "apply", "decision_path"])
def test_unfitted_model_raises(method):
    with pytest.raises(NotFittedError, match="Call fit first"):
        getattr(DecisionTreeClassifier(), method)(X)


def test_failed_fit_keeps_previous_model():
    model = DecisionTreeClassifier().fit(X, y)
    with pytest.raises(ValueError, match="max_depth"):
        model.set_params(max_depth=0).fit(X[:, :1], list("abcd"))
    assert list(model.predict(X)) == y


def test_unknown_parameter_is_named():
    with pytest.raises(ValueError, match="no parameter 'depth'"):
        DecisionTreeClassifier().set_params(depth=3)
