"""Factories of unfitted estimators."""

import fasttree
from fasttree import DecisionTreeClassifier, DecisionTreeRegressor

BASIC_CRITERIA = ["gini", "entropy", "squared_error"]


REGRESSION_CRITERIA = ["squared_error", "absolute_error", "poisson"]


def make_tree(criterion, **parameters):
    estimator_class = (
        DecisionTreeRegressor if criterion in REGRESSION_CRITERIA else DecisionTreeClassifier
    )
    return estimator_class(criterion=criterion, **parameters)


def make_forest(criterion, tree_count, *, is_extra=False, **parameters):
    name = "ExtraTrees" if is_extra else "RandomForest"
    name += "Regressor" if criterion in REGRESSION_CRITERIA else "Classifier"
    return getattr(fasttree, name)(tree_count, criterion=criterion, **parameters)


def make_booster(loss, /, **parameters):
    parameters = {"loss": loss} | ({"quantile": 0.3} if loss == "quantile" else {}) | parameters
    task = "Classifier" if loss == "log_loss" else "Regressor"
    return getattr(fasttree, f"HistGradientBoosting{task}")(**parameters)


def make_all_estimators():
    """Return a small, seeded estimator of each class. The multiway trees come first."""
    models = [fasttree.ID3Classifier(), fasttree.C45Classifier()]
    for criterion, loss in ("gini", "log_loss"), ("squared_error", "squared_error"):
        models += [make_tree(criterion, random_state=0), make_booster(loss, max_iter=25)]
        models += [
            make_forest(criterion, 5, is_extra=is_extra, random_state=0)
            for is_extra in (False, True)
        ]
    return models
