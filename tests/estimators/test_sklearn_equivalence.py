"""Fitted models match scikit-learn's on the same data and parameters."""

import numpy as np
import pytest
import sklearn
import sklearn.ensemble
import sklearn.tree

from tests.helpers.estimators import (
    REGRESSION_CRITERIA,
    make_booster,
    make_forest,
    make_tree,
)
from tests.helpers.sklearn_data import make_data, make_targets


@pytest.fixture(scope="module")
def data():
    return make_data()


@pytest.mark.usefixtures("each_split_strategy")
@pytest.mark.parametrize("criterion", ["gini", "log_loss", *REGRESSION_CRITERIA])
@pytest.mark.parametrize("option", ["default", "outputs", "monotonic", "class_weight", "pruned"])
def test_tree_matches_sklearn_without_ties(data, criterion, option):
    if criterion == "absolute_error":  # With weights, scikit-learn 1.6 chooses other splits.
        pytest.importorskip("sklearn", minversion="1.9")
    X, y = data[0], make_targets(criterion, data, 1 if option in ("default", "monotonic") else 3)
    parameters = {"criterion": criterion, "min_samples_leaf": 40, "max_depth": 5}
    if option == "monotonic":
        parameters["monotonic_cst"] = [1, 1, -1, 0, 0, -1]
    if option == "class_weight" and criterion not in REGRESSION_CRITERIA:
        parameters["class_weight"] = (
            "balanced" if criterion == "gini" else [{0: 2}, {1: 3}, {1: 0.5}]
        )
    if option == "pruned":
        parameters["ccp_alpha"] = 20 if criterion == "squared_error" else 0.005
    weights = np.random.default_rng(0).random(len(y))
    fasttree_model = make_tree(**parameters).fit(X, y, weights)
    for class_weight, output_labels in zip(parameters.get("class_weight", []), y.T, strict=False):
        if isinstance(class_weight, dict):  # scikit-learn requires every class
            class_weight |= dict.fromkeys(set(output_labels) - class_weight.keys(), 1)
    if (
        parameters.get("class_weight") == "balanced"
    ):  # scikit-learn's trees ignore sample_weight here
        totals = [np.bincount(labels.astype(int), weights) for labels in y.T]
        parameters["class_weight"] = [dict(enumerate(total.mean() / total)) for total in totals]
    sklearn_model = getattr(sklearn.tree, type(fasttree_model).__name__)(**parameters).fit(
        X, y, weights
    )
    assert fasttree_model.get_n_leaves() > 4
    for name in ("feature", "threshold", "value", "impurity", "weighted_n_node_samples"):
        np.testing.assert_allclose(
            getattr(fasttree_model.tree_, name), getattr(sklearn_model.tree_, name), 1e-9, 1e-12
        )
    np.testing.assert_allclose(
        fasttree_model.feature_importances_, sklearn_model.feature_importances_, atol=1e-9
    )
    np.testing.assert_allclose(fasttree_model.predict(X), sklearn_model.predict(X))
    assert fasttree_model.score(X, y.copy()) == pytest.approx(
        sklearn_model.score(X, y) if y.ndim == 1 or criterion in REGRESSION_CRITERIA
        else (sklearn_model.predict(X) == y).all(axis=1).mean()
    )  # fmt: skip
    if criterion not in REGRESSION_CRITERIA:
        with np.errstate(divide="ignore"):
            log_probabilities = (
                fasttree_model.predict_log_proba(X),
                sklearn_model.predict_log_proba(X),
            )
        for actual, expected in (
            zip(*log_probabilities, strict=True) if y.ndim > 1 else [log_probabilities]
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("criterion", ["gini", *REGRESSION_CRITERIA])
def test_random_splits_have_same_mean_gain_as_sklearn(data, criterion):
    X, y = data[0], make_targets(criterion, data, 1)
    fasttree_model = make_tree(criterion, splitter="random", max_depth=3)
    sklearn_model = getattr(sklearn.tree, type(fasttree_model).__name__)(
        criterion=criterion, splitter="random"
    )
    gains = [
        [
            1 - tree.impurity[is_leaf] @ tree.n_node_samples[is_leaf] / (tree.impurity[0] * 300)
            for seed in range(100)
            for tree in [
                model.set_params(max_depth=3, random_state=seed).fit(X[:300], y[:300]).tree_
            ]
            for is_leaf in [tree.feature < 0]
        ]
        for model in (fasttree_model, sklearn_model)
    ]
    assert abs(np.subtract(*np.mean(gains, axis=1))) < 4 * np.std(gains) * (2 / 100) ** 0.5


@pytest.mark.parametrize("loss", ["log_loss", "squared_error", "poisson"])
def test_monotonic_boosting_matches_sklearn_without_ties(data, loss):
    X = (data[0] * 4).round()  # so that both have a bin for each value
    y = make_targets({"log_loss": "gini"}.get(loss, loss), data, 1)
    parameters = {"monotonic_cst": [1, 1, -1, 0, 0, -1], "max_iter": 8, "max_leaf_nodes": 8}
    weights = np.random.default_rng(0).random(len(y)) + 0.5
    fasttree_model = make_booster(loss, **parameters).fit(X, y, weights)
    sklearn_model = getattr(sklearn.ensemble, type(fasttree_model).__name__)(
        loss, **parameters
    ).fit(X, y, weights)
    method = "predict_proba" if loss == "log_loss" else "predict"
    np.testing.assert_allclose(
        getattr(fasttree_model, method)(X), getattr(sklearn_model, method)(X), atol=1e-5
    )


def test_multi_output_forest_has_sklearn_shapes(data):
    for criterion in ("gini", "squared_error"):
        X, y = data[0], (data[0][:, :3] > 0.8) * 1.0
        fasttree_model = make_forest(
            criterion, 25, oob_score=True, oob_importances=True, random_state=0
        )
        sklearn_model = getattr(sklearn.ensemble, type(fasttree_model).__name__)(
            25, oob_score=True, random_state=0
        )
        sklearn_model.fit(X, y)
        fasttree_model.fit(X, y)
        name = "oob_decision_function_" if criterion == "gini" else "oob_prediction_"
        np.testing.assert_allclose(
            getattr(fasttree_model, name).mean(0), getattr(sklearn_model, name).mean(0), 0.05
        )
        assert fasttree_model.oob_score_ == pytest.approx(sklearn_model.oob_score_, abs=0.02)
        assert (
            fasttree_model.oob_importances_[:3].min()
            > 5 * abs(fasttree_model.oob_importances_[3:]).max()
        )
        assert len(fasttree_model) == 25
        assert list(fasttree_model)[3] is fasttree_model[3] is fasttree_model.estimators_[3]
        assert (fasttree_model.predict(X).round() == y).mean() > 0.99
