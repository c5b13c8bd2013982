"""The objects in the stored pickles, and the subclasses that those pickles name.

This module uses only the public API, so it also runs with release 0.1.0, which wrote the files
in `pickles-0.1.0-objects`. The stored pickles depend on its path and on the names of its classes.
"""

import json
import pickle

import joblib
import numpy as np
from scipy.sparse import csr_array
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fasttree
import fasttree.dask
from tests.models import collect_predictions, make_fixture_data

X, Y = make_fixture_data(60)
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, [3, 4.5])]
WEIGHTS = np.arange(60) % 3
MATRIX = np.c_[np.arange(60) % 7, np.arange(60) % 5].astype(float)
SPARSE_MATRIX = csr_array(np.eye(60, 40))
TEST_ROWS = make_fixture_data(12, seed=1)[0]
ESTIMATOR_NAMES = [name for name in fasttree.__all__ if name.endswith(("Classifier", "Regressor"))]


def compute_accuracy(y_true, y_pred, sample_weight=None):
    return float(np.average(y_true == y_pred, weights=sample_weight))


class TreeWithConstructor(fasttree.DecisionTreeClassifier):
    def __init__(self, depth=2):
        super().__init__(max_depth=depth)
        self.depth = depth

    def fit(self, X, y):
        self.row_count_ = len(y)
        return super().fit(X, y)


class ForestWithStateHooks(fasttree.RandomForestRegressor):
    """Replaces its `__dict__` without calling the base class, and then uses the fitted model."""

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "tree_count"}

    def __setstate__(self, state):
        self.__dict__ = state
        self.tree_count = len(self.estimators_)


class BoosterWithWrappedState(fasttree.HistGradientBoostingRegressor):
    def __getstate__(self):
        return ["wrapped", vars(self)]

    def __setstate__(self, state):
        super().__setstate__(state[1])


class ForestWithSlots(fasttree.ExtraTreesClassifier):
    __slots__ = ("note",)


class DatasetSubclass(fasttree.Dataset):
    pass


def make_pickle_cases(path):
    """Return objects of every class that users pickle, by name. `path` is a temporary file."""
    forest_parameters = {"max_depth": 2, "random_state": 0}
    tree = fasttree.DecisionTreeClassifier(ccp_alpha="cv", max_depth=2).fit(X, LABELS)
    tree.note, tree.owner = "extra", tree
    forest = fasttree.RandomForestClassifier(
        4, oob_score=compute_accuracy, max_samples=8, **forest_parameters
    ).fit(X, LABELS, WEIGHTS)
    edited_forest = fasttree.ExtraTreesRegressor(3, **forest_parameters).fit(X, Y)
    del edited_forest.estimators_[0]
    edited_forest.estimators_[0].owner = edited_forest
    with_slots = ForestWithSlots(1, **forest_parameters).fit(X, LABELS)
    with_slots.note = "slot"
    forest.save(path)
    booster_class = fasttree.HistGradientBoostingRegressor
    fitted = {
        "tree": tree,
        "c45": fasttree.C45Classifier().fit(X, LABELS),
        "forest": forest,
        "edited-forest": edited_forest,
        "loaded-forest": fasttree.load(path),
        "absolute-error": booster_class("absolute_error", max_iter=1).fit(X, Y),
        "gamma": booster_class("gamma", max_iter=1).fit(X, abs(Y)),
        "dask-classifier": fasttree.dask.DecisionTreeClassifier(max_depth=1).fit(X, LABELS),
        "dask-regressor": fasttree.dask.DecisionTreeRegressor(max_depth=1).fit(X, Y),
        "with-constructor": TreeWithConstructor().fit(X, LABELS),
        "with-state-hooks": ForestWithStateHooks(2, **forest_parameters).fit(X, Y),
        "with-slots": with_slots,
    }
    unfitted = [getattr(fasttree, name)() for name in ESTIMATOR_NAMES]
    return {
        "fitted": fitted,
        "unfitted": [*unfitted, fasttree.dask.DecisionTreeRegressor(), TreeWithConstructor(5)],
        "trees": [tree.tree_, forest[0].tree_],
        "schema": tree.schema_,
        "rules": tree.to_rules(),
        "explanation": tree.explain(X[:1]),
        "pruning_path": tree.cost_complexity_pruning_path(X, LABELS),
        "feature_scores": fasttree.score_features(X, LABELS),
        "functions": [fasttree.entropy, fasttree.gini, fasttree.score_features, fasttree.load],
        "datasets": [
            fasttree.Dataset(X)[:40],
            DatasetSubclass(MATRIX),
            fasttree.Dataset(SPARSE_MATRIX),
        ],
        "errors": [get_not_fitted_error(), fasttree.storage.ModelFileError("damaged")],
    }


def get_not_fitted_error():
    try:
        fasttree.ID3Classifier().predict(MATRIX)
    except fasttree.NotFittedError as error:
        return error
    raise AssertionError("predict did not raise")


def make_meta_estimators():
    pipeline = make_pipeline(StandardScaler(), fasttree.RandomForestRegressor(2, max_depth=2))
    grid = {"max_iter": [1, 2]}
    search = GridSearchCV(fasttree.HistGradientBoostingRegressor(), grid, cv=2)
    return {"pipeline": pipeline.fit(MATRIX, Y), "search": search.fit(MATRIX, Y)}


def write_pickle_cases(directory, protocols):
    """Write the stored pickles and their predictions. Never overwrite existing ones."""
    cases = make_pickle_cases(model_path := directory / "temporary.fasttree")
    model_path.unlink()
    for protocol in protocols:
        (directory / f"protocol-{protocol}.pickle").write_bytes(pickle.dumps(cases, protocol))
    predictions = {
        name: collect_predictions(model, TEST_ROWS) for name, model in cases["fitted"].items()
    }
    if len(protocols) > 1:  # only for release 0.1.0, whose pickles need the migration
        joblib.dump(cases, directory / "raw.joblib")
        joblib.dump(cases, directory / "compressed.joblib", compress=9)
        meta_estimators = make_meta_estimators()
        meta_estimators["wrapped"] = BoosterWithWrappedState(max_iter=1).fit(MATRIX, Y)
        (directory / "meta.pickle").write_bytes(pickle.dumps(meta_estimators))
        predictions |= {
            name: model.predict(MATRIX[:12]).tolist() for name, model in meta_estimators.items()
        }
    (directory / "predictions.json").write_text(json.dumps(predictions) + "\n")
