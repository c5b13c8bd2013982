"""Listing, assigning, deleting and memory-mapping the fitted attributes."""

from unittest import mock

import joblib
import numpy as np
import pytest
from sklearn.base import clone

import fasttree
from fasttree import DecisionTreeClassifier, RandomForestClassifier
from tests.helpers.estimators import make_all_estimators

X = np.random.default_rng(0).random((80, 2))
y = (X.sum(axis=1) > 1).astype(int)
all_estimators = pytest.mark.parametrize(
    "estimator", make_all_estimators(), ids=lambda estimator: type(estimator).__name__
)


@all_estimators
def test_dir_lists_only_existing_attributes(estimator):
    estimator = clone(estimator)
    assert "n_features_in_" not in dir(estimator)
    names = dir(estimator.fit(X, y))
    assert "n_features_in_" in names
    assert [name for name in names if not hasattr(estimator, name)] == []


def test_attribute_can_be_assigned_after_deletion():
    estimator = DecisionTreeClassifier().fit(X, y)
    # On exit, `patch.object` deletes the attribute and then assigns its original value.
    with mock.patch.object(estimator, "classes_", np.array([3, 4])):
        np.testing.assert_array_equal(estimator.predict(X), y + 3)
    assert estimator.classes_.tolist() == [0, 1]
    np.testing.assert_array_equal(estimator.predict(X), y)


def test_warm_start_accepts_array_of_sub_estimators():
    forest = RandomForestClassifier(4, warm_start=True).fit(X, y)
    selected = np.array(forest.estimators_, object)[[0, 2]]
    forest.estimators_ = selected
    assert len(forest.fit(X, y)) == 4
    assert forest.estimators_[:2] == selected.tolist()


@all_estimators
def test_memory_mapped_model_can_be_saved(estimator, tmp_path):
    estimator = clone(estimator).fit(X, y, sample_weight=np.arange(len(y)) % 3)
    joblib.dump(estimator, tmp_path / "model.joblib")
    joblib.load(tmp_path / "model.joblib", mmap_mode="r").save(tmp_path / "model.fasttree")
    loaded = fasttree.load(tmp_path / "model.fasttree")
    np.testing.assert_array_equal(loaded.predict(X), estimator.predict(X))
