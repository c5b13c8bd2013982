"""Single trees and forests build every tree through a TreeBuilder."""

from typing import NamedTuple
from unittest.mock import Mock

import numpy as np
import pytest

import fasttree
from fasttree._core.builder.tree_builder import LocalTreeBuilder
from fasttree._core.pruning.cost_complexity import PRUNING_FOLD_COUNT
from fasttree.dask._level_builder import DaskTreeBuilder
from fasttree.synthetic import continuous
from tests.helpers.dask_utils import InlineCluster, make_dask_collection, make_dask_tree

ROW_COUNT = 300
X, LABELS, _ = continuous(ROW_COUNT)
FOREST_NAMES = [
    "RandomForestClassifier",
    "RandomForestRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
]


class BuildCall(NamedTuple):
    row_count: int
    seed: int
    max_leaves: int


class RecordingBuilder:
    """Records each call, and limits the depth to 1 so that its trees can be recognized."""

    def __init__(self, builder, calls):
        self.builder, self.calls = builder, calls

    def build_tree(self, targets, parameters, max_leaves, thread_pool):
        self.calls.append(BuildCall(targets.row_count, parameters["seed"], max_leaves))
        stump_parameters = parameters | {"max_depth": 1}
        return self.builder.build_tree(targets, stump_parameters, max_leaves, thread_pool)


def record_calls(monkeypatch, module, builder_class):
    """Wrap each `builder_class` that `module` creates, and return the list of recorded calls."""
    calls = []
    monkeypatch.setattr(
        f"{module}.{builder_class.__name__}",
        lambda *arguments: RecordingBuilder(builder_class(*arguments), calls),
    )
    return calls


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "DecisionTreeRegressor"])
def test_single_tree_uses_tree_from_builder(monkeypatch, name):
    calls = record_calls(monkeypatch, "fasttree._estimators.cart", LocalTreeBuilder)
    model = getattr(fasttree, name)(max_leaf_nodes=9, random_state=5).fit(X, LABELS)
    assert calls == [BuildCall(ROW_COUNT, 5, 9)]
    assert model.get_depth() == 1


def test_cross_validation_builds_each_fold_through_builder(monkeypatch):
    calls = record_calls(monkeypatch, "fasttree._estimators.cart", LocalTreeBuilder)
    fasttree.DecisionTreeClassifier(ccp_alpha="cv").fit(X, LABELS)
    full_call, *fold_calls = calls
    assert full_call.row_count == ROW_COUNT
    assert len(fold_calls) == PRUNING_FOLD_COUNT
    assert sum(ROW_COUNT - call.row_count for call in fold_calls) == ROW_COUNT


@pytest.mark.parametrize("name", FOREST_NAMES)
def test_forest_builds_each_tree_through_one_overridable_builder(name):
    calls, builders = [], []

    class RecordingForest(getattr(fasttree, name)):
        def _create_tree_builder(self, *arguments):
            builders.append(RecordingBuilder(super()._create_tree_builder(*arguments), calls))
            return builders[-1]

    model = RecordingForest(6, bootstrap=True, max_leaf_nodes=9, random_state=0).fit(X, LABELS)
    expected = [
        BuildCall(len(np.unique(rows)), tree.random_state, 9)
        for tree, rows in zip(model.estimators_, model.estimators_samples_, strict=True)
    ]
    assert len(builders) == 1
    assert sorted(calls) == sorted(expected)
    assert [tree.get_depth() for tree in model.estimators_] == [1] * 6


def test_dask_tree_uses_tree_from_builder(monkeypatch):
    monkeypatch.setattr(
        "fasttree.dask._executor.run_on_cluster", lambda _, fit: fit(InlineCluster())
    )
    calls = record_calls(monkeypatch, "fasttree.dask._estimators", DaskTreeBuilder)
    model = make_dask_tree("gini", max_leaf_nodes=9, random_state=5)
    model.fit(make_dask_collection(X, [0, 100, ROW_COUNT]), LABELS)
    assert calls == [BuildCall(ROW_COUNT, 5, 9)]
    assert model.get_depth() == 1


def test_repeated_dask_attempt_uses_seed_of_first_attempt(monkeypatch):
    def run_two_attempts(client, fit):
        fit(InlineCluster())
        return fit(InlineCluster())

    monkeypatch.setattr("fasttree.dask._executor.run_on_cluster", run_two_attempts)
    calls = record_calls(monkeypatch, "fasttree.dask._estimators", DaskTreeBuilder)
    model = make_dask_tree("gini", max_features=2, random_state=np.random.default_rng(0))
    model.fit(make_dask_collection(X, [0, ROW_COUNT]), LABELS)
    expected_seed = int.from_bytes(np.random.default_rng(0).bytes(8))
    assert [call.seed for call in calls] == [expected_seed] * 2


def test_dask_builder_rejects_targets_of_a_sample():
    builder = DaskTreeBuilder(executor=Mock(), dataset=Mock(), report_progress=Mock())
    with pytest.raises(ValueError, match="cannot build a tree on a sample of the rows"):
        builder.build_tree(Mock(), {}, 2, Mock())
