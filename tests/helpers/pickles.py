"""Assertions about pickles, and about the objects of `tests.models.pickle_cases`."""

import io
import json
import pickle
import pickletools

import numpy as np
import pytest

import fasttree
from tests.models import collect_predictions, pickle_cases
from tests.models.pickle_cases import LABELS, MATRIX, SPARSE_MATRIX, TEST_ROWS, WEIGHTS, X, Y


def round_trip(value, protocol=None):
    return pickle.loads(pickle.dumps(value, protocol))


def find_pickled_names(value):
    """Return the "module name" of each global in the pickle of `value`, and each of its strings."""
    file = io.BytesIO()
    pickle.dump(value, file, 3)  # later protocols push a global's module and name separately
    operations = list(pickletools.genops(file.getvalue()))
    global_names = {argument for opcode, argument, _ in operations if opcode.name == "GLOBAL"}
    strings = {argument for opcode, argument, _ in operations if opcode.name == "BINUNICODE"}
    return global_names, strings


def assert_recorded_predictions(model, recorded):
    actual = collect_predictions(model, TEST_ROWS)
    assert actual.keys() == recorded.keys()
    for method, expected in recorded.items():
        if np.array(expected).dtype.kind == "f":  # exp differs between processors
            np.testing.assert_allclose(actual[method], expected, rtol=1e-14)
        else:
            assert actual[method] == expected


def assert_stored_cases(cases, directory):
    """Check the unpickled result of `make_pickle_cases`, which is stored in `directory`."""
    predictions = json.loads((directory / "predictions.json").read_text())
    for name, model in cases["fitted"].items():
        assert_recorded_predictions(model, predictions[name])
    assert_fitted_cases(cases["fitted"])
    assert_result_cases(cases)
    *estimators, distributed, with_constructor = cases["unfitted"]
    assert [type(estimator).__name__ for estimator in estimators] == pickle_cases.ESTIMATOR_NAMES
    assert type(distributed) is fasttree.dask.DecisionTreeRegressor
    assert (with_constructor.depth, with_constructor.max_depth) == (5, 5)
    for estimator in cases["unfitted"]:
        assert not estimator.__sklearn_is_fitted__()
        assert estimator.get_params().keys() == type(estimator)().get_params().keys()
    for dataset, data in zip(cases["datasets"], [X[:40], MATRIX, SPARSE_MATRIX], strict=True):
        actual, expected = (
            fasttree.DecisionTreeRegressor(max_depth=4).fit(features, Y[: len(dataset)])
            for features in (dataset, data)
        )
        assert actual.to_text() == expected.to_text()
    assert type(cases["datasets"][1]) is pickle_cases.DatasetSubclass


def assert_fitted_cases(fitted):
    tree, forest, edited_forest = fitted["tree"], fitted["forest"], fitted["edited-forest"]
    assert (tree.note, tree.owner) == ("extra", tree)
    assert [step.alpha for step in tree.pruning_table_ if step.chosen] == [tree.ccp_alpha_]
    assert list(tree.feature_names_in_) == list(X.columns)
    assert forest.oob_score is pickle_cases.compute_accuracy
    assert forest.oob_decision_function_.shape == (60, 3)
    assert 0 < forest.oob_score_ < 1
    for estimator, sample in zip(forest, forest.estimators_samples_, strict=True):
        assert WEIGHTS[sample].all()
        assert estimator.tree_.n_node_samples[0] == len(np.unique(sample))
    assert len(edited_forest) == 2
    assert edited_forest[0].owner is edited_forest
    with pytest.raises(ValueError, match="lacks its function compute_accuracy"):
        fitted["loaded-forest"].oob_score(LABELS, LABELS)
    assert type(fitted["dask-classifier"]) is fasttree.dask.DecisionTreeClassifier
    assert type(fitted["with-constructor"]) is pickle_cases.TreeWithConstructor
    assert fitted["with-constructor"].get_params() == {"depth": 2}
    assert fitted["with-constructor"].row_count_ == 60
    assert fitted["with-state-hooks"].tree_count == 2
    assert fitted["with-slots"].note == "slot"


def assert_result_cases(cases):
    tree, forest = cases["fitted"]["tree"], cases["fitted"]["forest"]
    for actual, expected in zip(cases["trees"], [tree.tree_, forest[0].tree_], strict=True):
        assert type(actual) is type(expected)
        np.testing.assert_equal(dict(actual.nodes), dict(expected.nodes))
    assert cases["schema"] is tree.schema_
    assert type(cases["schema"]) is fasttree.storage.Schema
    assert cases["schema"].kinds[1].levels == ("<b>", "it's", "青绿")
    assert type(cases["rules"]) is fasttree.storage.RuleList
    assert [rule.node for rule in cases["rules"]] == [rule.node for rule in tree.to_rules()]
    assert cases["rules"][0].clauses[0].text in str(cases["rules"])
    assert cases["explanation"].prediction == tree.predict(X[:1])[0]
    assert cases["explanation"].steps[-1].node == tree.apply(X[:1])[0]
    assert cases["pruning_path"].ccp_alphas[0] == 0
    assert {score.name for score in cases["feature_scores"]} == set(X.columns)
    functions = [fasttree.entropy, fasttree.gini, fasttree.score_features, fasttree.load]
    assert cases["functions"] == functions
    not_fitted_error, model_file_error = cases["errors"]
    assert isinstance(not_fitted_error, fasttree.NotFittedError)
    assert "ID3Classifier is not fitted" in str(not_fitted_error)
    assert type(model_file_error) is fasttree.storage.ModelFileError
