"""The fitted state of the estimators: one immutable model behind the public attributes."""

import copy
import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.utils.validation import validate_data

import fasttree
from fasttree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier
from fasttree._estimators.base import get_fitted_model
from tests.helpers.estimators import make_all_estimators

X = pd.DataFrame(np.random.default_rng(0).random((80, 2)).round(3), columns=["a", "b"])
y = (X["a"] + X["b"] > 1).astype(int)
CHANGED_PARAMETERS = {
    "criterion": "absolute_error",
    "splitter": "random",
    "monotonic_cst": [1, 0],
    "class_weight": "balanced",
    "max_depth": 1,
    "n_estimators": 1,
    "bootstrap": False,
    "ccp_alpha": 0.5,
    "loss": "poisson",
    "learning_rate": 1.0,
    "max_iter": 1,
    "confidence": 0.01,
    "categorical_features": ["a"],
}
each_estimator = pytest.mark.parametrize(
    "estimator", make_all_estimators(), ids=lambda estimator: type(estimator).__name__
)


def collect_outputs(estimator):
    outputs = [estimator.predict(X).tolist(), estimator.shap_values(X).tolist()]
    outputs.append(estimator.to_sql("sqlite"))
    if hasattr(estimator, "tree_"):
        outputs += [estimator.to_text(), estimator.to_html(), str(estimator.explain(X[:1]))]
    if hasattr(estimator, "max_features") and not hasattr(estimator, "trees_"):
        outputs += [repr(estimator.to_sklearn()), repr(getattr(estimator, "estimator_", None))]
    return outputs


def change_parameters(estimator):
    names = CHANGED_PARAMETERS.keys() & estimator.get_params()
    return estimator.set_params(**{name: CHANGED_PARAMETERS[name] for name in names})


@each_estimator
def test_set_params_does_not_change_fitted_model(estimator):
    estimator = clone(estimator).fit(X, y)
    expected = collect_outputs(estimator)
    assert collect_outputs(change_parameters(estimator)) == expected


@each_estimator
@pytest.mark.parametrize("method", ["copy", "deepcopy", "pickle", "file"])
def test_copy_keeps_fitted_and_current_parameters(estimator, method, tmp_path):
    def save_and_load(original):
        original.save(tmp_path / "model.fasttree")
        return fasttree.load(tmp_path / "model.fasttree")

    make_copy = {
        "copy": copy.copy,
        "deepcopy": copy.deepcopy,
        "pickle": lambda original: pickle.loads(pickle.dumps(original)),
        "file": save_and_load,
    }[method]
    estimator = clone(estimator).fit(X, y)
    expected = collect_outputs(make_copy(estimator))
    duplicate = make_copy(change_parameters(estimator))
    assert duplicate.get_params() == estimator.get_params()
    assert collect_outputs(duplicate) == expected


@each_estimator
def test_refit_of_copy_does_not_change_original(estimator):
    estimator = clone(estimator).fit(X, y)
    expected = collect_outputs(estimator)
    copy.copy(estimator).fit(X, 1 - y)
    assert collect_outputs(estimator) == expected


@each_estimator
def test_failed_fit_keeps_same_model(estimator):
    estimator = clone(estimator).fit(X, y)
    model = get_fitted_model(estimator)
    with pytest.raises(ValueError, match="n_jobs"):
        estimator.set_params(n_jobs=0).fit(X, y + 5)
    assert get_fitted_model(estimator) is model


def test_fitted_model_is_immutable():
    model = get_fitted_model(DecisionTreeClassifier().fit(X, y))
    with pytest.raises(FrozenInstanceError):
        model.trees = ()
    assert model.predictor.trees == model.trees
    assert model.replace(trees=()).predictor.trees == ()


def test_assigned_classes_are_predicted():
    estimator = DecisionTreeClassifier().fit(X, y)
    original = copy.copy(estimator)
    estimator.classes_ = np.array(["no", "yes"])
    np.testing.assert_array_equal(estimator.predict(X), np.where(y, "yes", "no"))
    np.testing.assert_array_equal(original.predict(X), y)


def test_optional_attributes_disappear_in_refit():
    estimator = DecisionTreeRegressor(ccp_alpha="cv").fit(X, y)
    names = ["pruning_table_", "feature_names_in_"]
    assert all(hasattr(estimator, name) for name in names)
    estimator.set_params(ccp_alpha=0).fit(X.to_numpy(), y)
    assert not any(hasattr(estimator, name) for name in names)


def test_subclass_can_call_validate_data():
    class ValidatingTree(DecisionTreeClassifier):
        def fit(self, X, y):
            validate_data(self, X, skip_check_array=True)
            return super().fit(X, y)

    estimator = ValidatingTree().fit(X, y)
    assert estimator.feature_names_in_.tolist() == ["a", "b"]
    estimator.fit(X.to_numpy()[:, :1], y)
    assert estimator.n_features_in_ == 1
    assert not hasattr(estimator, "feature_names_in_")


def test_warm_start_keeps_sub_estimator_objects():
    forest = RandomForestClassifier(2, warm_start=True).fit(X, y)
    first, second = forest.estimators_
    assert forest.set_params(n_estimators=3).fit(X, y).estimators_[:2] == [first, second]
    forest.estimators_ = []
    assert len(forest.fit(X, y)) == 3


def test_forest_can_be_pickled_after_removing_metric():
    forest = RandomForestClassifier(40, oob_score=lambda *_: 0.25, random_state=0).fit(X, y)
    assert pickle.loads(pickle.dumps(forest.set_params(oob_score=False))).oob_score_ == 0.25
