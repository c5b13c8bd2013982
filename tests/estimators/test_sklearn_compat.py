"""The estimators follow scikit-learn's API, and work in its meta-estimators and tools."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import sklearn
import sklearn.ensemble
import sklearn.tree
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fasttree
from fasttree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier
from tests.helpers.estimators import (
    make_all_estimators,
)
from tests.helpers.sklearn_data import make_data

BOOTSTRAP_REASON = (
    "A bootstrap draws as often as there are rows, so repeating a row is not weighting it."
)
EXPECTED_FAILURES = {
    name: {
        "check_sample_weight_equivalence_on_dense_data": BOOTSTRAP_REASON,
        "check_sample_weight_equivalence_on_sparse_data": BOOTSTRAP_REASON,
    }
    for name in ("RandomForestClassifier", "RandomForestRegressor")
}
each_estimator = pytest.mark.parametrize("model", make_all_estimators(), ids=repr)


@pytest.fixture(scope="module")
def data():
    return make_data()


def select_training_data(model, data):
    X, labels, score = data
    return X[:400], (labels if is_classifier(model) else score)[:400]


@each_estimator
@pytest.mark.filterwarnings("ignore")
def test_passes_the_estimator_checks(model):
    expected = EXPECTED_FAILURES.get(type(model).__name__, {})
    results = check_estimator(model, expected_failed_checks=expected, on_skip=None)
    assert len(results) > 50
    assert {
        result["check_name"] for result in results if result["status"] == "xfail"
    } == expected.keys()


@each_estimator
def test_works_in_sklearn_meta_estimators_and_inspection(model, data):
    X, y = select_training_data(model, data)
    fitted = clone(model).fit(X, y)
    pipeline = make_pipeline(StandardScaler(), clone(model))
    assert pipeline.fit(X, y).score(X, y) == pytest.approx(fitted.score(X, y))
    search = GridSearchCV(model, {"n_jobs": [1, 2]}, cv=3).fit(X, y)
    assert search.cv_results_["mean_test_score"] == pytest.approx(
        cross_val_score(model, X, y, cv=3).mean()
    )
    task = "Classifier" if is_classifier(model) else "Regressor"
    for name in ("AdaBoost", "Bagging"):
        meta = getattr(sklearn.ensemble, name + task)(model, n_estimators=3, random_state=0)
        assert meta.fit(X, y).score(X, y) > (0.6 if is_classifier(model) else 0.1)
    if is_classifier(model):
        assert CalibratedClassifierCV(model, cv=2).fit(X, y).score(X, y) > 0.55
    assert permutation_importance(fitted, X, y, n_repeats=2).importances_mean[0] > 0
    curve = partial_dependence(fitted, X, [0], grid_resolution=4)["average"][0]
    assert curve[-1] > curve[0]


@each_estimator
def test_weights_are_routed_to_fit_and_score(model, data):
    X, y = select_training_data(model, data)
    weights, folds = np.random.default_rng(0).random(len(y)) ** 3, KFold(2)
    expected = [
        clone(model).fit(X[train], y[train], weights[train]).score(X[test], y[test], weights[test])
        for train, test in folds.split(X)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        with pytest.raises(ValueError, match="not explicitly set as requested"):
            cross_val_score(model, X, y, params={"sample_weight": weights})
        requesting = (
            clone(model).set_fit_request(sample_weight="w").set_score_request(sample_weight="w")
        )
        assert list(cross_val_score(requesting, X, y, cv=folds, params={"w": weights})) == expected
        with pytest.raises(TypeError, match="not 'weights'"):
            requesting.set_fit_request(weights=True)


def test_joblib_workers_give_same_scores(data):
    for model in make_all_estimators():
        X, y = select_training_data(model, data)
        expected = list(cross_val_score(model, X, y, cv=2))
        assert list(cross_val_score(model, X, y, cv=2, n_jobs=2)) == expected
        assert list(cross_val_score(model, fasttree.Dataset(X), y, cv=2, n_jobs=2)) == expected


@pytest.mark.parametrize("estimator_class", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_tree_has_all_sklearn_parameters_and_defaults(estimator_class):
    assert (
        getattr(sklearn.tree, estimator_class.__name__)().get_params().items()
        <= estimator_class().get_params().items()
    )


def test_subclass_keeps_its_parameters_and_attributes(data):
    class CenteredForest(RandomForestClassifier):
        def __init__(self, n_estimators=3):
            super().__init__(n_estimators, max_depth=2, criterion="entropy")

        def fit(self, X, y):
            self.mean_ = X.mean(axis=0)
            return super().fit(X - self.mean_, y)

    model = clone(CenteredForest()).fit(*data[:2])
    assert model.mean_.shape == (6,)
    assert [tree.get_depth() for tree in model] == [2, 2, 2]
    assert model.to_sklearn().criterion == "entropy"


def test_not_fitted_error_is_also_sklearn_error():
    with pytest.raises(sklearn.exceptions.NotFittedError) as raised:
        DecisionTreeClassifier().predict([[0]])
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), fasttree.NotFittedError)


def test_import_and_fit_need_no_other_library():
    code = (
        "import sys, fasttree; fasttree.RandomForestClassifier(2).fit([[0], [1]], [0, 1]);"
        "print(*{'sklearn', 'scipy', 'pandas', 'narwhals', 'matplotlib'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
