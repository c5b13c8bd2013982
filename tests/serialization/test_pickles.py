"""Pickles and copies preserve all state, and a pickle refers only to public import paths."""

import copy
import enum
import pickle
from dataclasses import dataclass
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn

import fasttree
import fasttree.dask
from fasttree import storage
from tests.helpers.pickles import assert_stored_cases, find_pickled_names, round_trip
from tests.helpers.subprocesses import run_python
from tests.models import MODEL_DIRECTORY, collect_predictions, fit_fixture_models, pickle_cases
from tests.models.pickle_cases import LABELS, MATRIX, TEST_ROWS, WEIGHTS, X, Y

STORED_DIRECTORY = MODEL_DIRECTORY / "pickles-version-1"
MODELS = fit_fixture_models()
PUBLIC_MODULES = {"fasttree", "fasttree.storage", "fasttree.dask", "fasttree.exceptions"}
each_copy_method = pytest.mark.parametrize(
    "duplicate",
    [round_trip, partial(round_trip, protocol=2), partial(round_trip, protocol=5), copy.deepcopy],
    ids=["default", "protocol-2", "protocol-5", "deepcopy"],
)


@dataclass(frozen=True, order=True)
class Label:
    name: str


class Grade(enum.Enum):
    LOW = 1
    HIGH = 2


class SelfScoringForest(fasttree.RandomForestRegressor):
    def __init__(self):
        super().__init__(20, oob_score=self.compute_bias, max_depth=2, random_state=0)

    def compute_bias(self, y_true, y_pred):
        return np.mean(y_pred - y_true)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return pickle_cases.make_pickle_cases(tmp_path_factory.mktemp("pickles") / "model")


def collect_fitted_attributes(model):
    names = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    attributes = {name: getattr(model, name) for name in names if hasattr(model, name)}
    for name in "tree_", "trees_", "estimators_":
        attributes.pop(name, None)
    for name in attributes.keys() & {"estimator_", "pruning_table_"}:
        attributes[name] = str(attributes[name])
    return attributes | {"nodes": [dict(tree.nodes) for tree in model._fitted_model.trees]}


def assert_same_model(actual, expected):
    assert type(actual) is type(expected)
    assert vars(actual).keys() == vars(expected).keys()
    assert actual.get_params() == expected.get_params()
    assert actual._fitted_model.parameters == expected._fitted_model.parameters
    np.testing.assert_equal(collect_fitted_attributes(actual), collect_fitted_attributes(expected))
    assert collect_predictions(actual, TEST_ROWS) == collect_predictions(expected, TEST_ROWS)


def test_pickles_name_only_public_paths(cases):
    sub_estimators = [MODELS[name].estimators_ for name in ("forest-medians", "extra-classifier")]
    classes = [type(estimator) for estimator in cases["unfitted"]]
    global_names, strings = find_pickled_names([cases, MODELS, sub_estimators, classes])
    paths = [name.split() for name in global_names if name.startswith("fasttree")]
    assert {module for module, _ in paths} == PUBLIC_MODULES
    assert not [name for _, name in paths if name.startswith("_")]
    strings.discard("__dict__")  # in exceptions, once Dask has installed tblib's reducer for them
    assert not [string for string in strings if string.startswith(("_", "fasttree."))]
    storage_names = {name for module, name in paths if module == "fasttree.storage"}
    assert storage_names == {*storage._MODULE_BY_PICKLED_NAME, "ModelFileError", "load"}
    assert {name for module, name in paths if module == "fasttree"} >= {
        *pickle_cases.ESTIMATOR_NAMES,
        "Dataset",
    }


def test_cloudpickle_refers_to_classes_that_storage_has_not_imported():
    output = run_python(
        """
        import sys, cloudpickle, fasttree
        model = fasttree.DecisionTreeClassifier().fit([[0], [1]], [0, 1])
        for value in model.tree_, model, model.to_rules():
            sys.modules.pop("fasttree.storage", None)
            print(b"cloudpickle" in cloudpickle.dumps(value))
        """,
        prelude="",
    )
    assert output == ["False"] * 3


def test_stored_pickle_loads():
    """Never regenerate it: a failure means that the pickles which users have would not load."""
    cases = pickle.loads((STORED_DIRECTORY / "protocol-4.pickle").read_bytes())
    assert_stored_cases(cases, STORED_DIRECTORY)


@each_copy_method
@pytest.mark.parametrize("name", MODELS)
def test_copy_keeps_every_fitted_attribute(name, duplicate):
    model = MODELS[name]
    assert_same_model(result := duplicate(model), model)
    for index, estimator in enumerate(getattr(model, "estimators_", [])):
        assert_same_model(result[index], estimator)
        assert_same_model(duplicate(estimator), estimator)


@pytest.mark.parametrize("name", MODELS)
def test_unpickled_model_saves_same_model(name, tmp_path):
    MODELS[name].save(tmp_path / "expected")
    round_trip(MODELS[name]).save(tmp_path / "actual")
    assert_same_model(fasttree.load(tmp_path / "actual"), fasttree.load(tmp_path / "expected"))


@pytest.mark.parametrize("mmap_mode", ["r", "r+"])
@pytest.mark.parametrize("name", MODELS)
def test_memory_mapped_model_does_not_map_its_trees(name, mmap_mode, tmp_path):
    joblib.dump(MODELS[name], tmp_path / "model")
    model = joblib.load(tmp_path / "model", mmap_mode=mmap_mode)
    assert_same_model(model, MODELS[name])
    for tree in model._fitted_model.trees:
        for array in getattr(tree, "packed_arrays", tree.nodes).values():
            assert array.base.flags.owndata


def test_joblib_workers_receive_memory_mapped_models_and_datasets():
    forest, dataset = MODELS["forest-classifier"], fasttree.Dataset(TEST_ROWS)
    with joblib.Parallel(2, max_nbytes=0) as parallel:
        (actual,) = parallel([joblib.delayed(forest.predict_proba)(dataset)])
    np.testing.assert_array_equal(actual, forest.predict_proba(TEST_ROWS))


def test_large_trees_are_pickled_in_several_groups(monkeypatch):
    forest = fasttree.RandomForestRegressor(5, random_state=0).fit(X, Y)
    largest_count = max(estimator.tree_.node_count for estimator in forest)
    for limit in 1, 2 * largest_count:
        monkeypatch.setattr(
            "fasttree._serialization.tree_codec.MAX_PICKLED_GROUP_NODE_COUNT", limit
        )
        assert_same_model(round_trip(forest), forest)


@each_copy_method
def test_warm_start_continues_as_in_original(duplicate):
    forest = fasttree.RandomForestRegressor(25, oob_score=True, random_state=1, warm_start=True)
    booster = fasttree.HistGradientBoostingRegressor(
        "quantile", quantile=0.3, max_iter=3, subsample=0.5, min_samples_leaf=5, warm_start=True
    )
    for model, parameters in (forest, {"n_estimators": 30}), (booster, {"max_iter": 6}):
        result = duplicate(model.fit(X, Y, WEIGHTS))
        for estimator in model, result:
            estimator.set_params(**parameters).fit(X, Y, WEIGHTS)
        assert_same_model(result, model)


@each_copy_method
def test_copy_keeps_unused_categories_for_explain(duplicate):
    frame = pd.DataFrame({"code": [f"c{row % 20}" for row in range(60)]})
    model = fasttree.DecisionTreeClassifier().fit(frame, frame["code"] == "c3")
    result = duplicate(model)
    assert result.schema_.kinds[0].levels == model.schema_.kinds[0].levels
    for code in "c7", "unseen":
        assert result.explain({"code": code}) == model.explain({"code": code})


@each_copy_method
def test_copy_keeps_arbitrary_labels_and_parameters(duplicate):
    labels, grades = [Label(name) for name in LABELS], [Grade(1 + (y > 4)) for y in Y]
    frame = pd.DataFrame({Label("column"): grades})
    model = fasttree.DecisionTreeClassifier(class_weight={Label("low"): 2}).fit(frame, labels)
    result = duplicate(model.set_params(max_depth=Label("invalid")))
    assert list(result.predict(frame)) == list(model.predict(frame))
    assert result.get_params() == model.get_params()
    assert result._fitted_model.parameters["max_depth"] is None


@each_copy_method
def test_parameter_may_refer_to_its_estimator(duplicate):
    model = SelfScoringForest().fit(X, Y)
    result = duplicate(model)
    assert result.oob_score.__self__ is result
    assert result.fit(X, Y).oob_score_ == model.oob_score_


@each_copy_method
def test_copy_keeps_subclasses_and_extra_attributes(cases, duplicate):
    assert_stored_cases(duplicate(cases), STORED_DIRECTORY)
    wrapped = pickle_cases.BoosterWithWrappedState(max_iter=2).fit(X, Y)
    assert_same_model(duplicate(wrapped), wrapped)
    dataset = fasttree.Dataset(MATRIX)
    dataset.note = "extra"
    assert duplicate(dataset).note == "extra"


@each_copy_method
def test_copy_keeps_assigned_fitted_attributes(duplicate):
    model = fasttree.HistGradientBoostingClassifier(max_iter=2).fit(X, LABELS)
    model.classes_, model.train_score_ = np.array([7, 8, 9]), "assigned"
    del model.validation_score_
    assert_same_model(duplicate(model), model)


@each_copy_method
def test_copy_keeps_metadata_requests(duplicate):
    with sklearn.config_context(enable_metadata_routing=True):
        model = fasttree.C45Classifier().set_fit_request(sample_weight="weight")
        for estimator in duplicate(model), duplicate(model.fit(X, LABELS)):
            assert estimator.get_metadata_routing().fit.requests == {"sample_weight": "weight"}


@each_copy_method
def test_copy_keeps_edited_sub_estimators(duplicate):
    forest = fasttree.RandomForestClassifier(3, max_depth=2).fit(X, LABELS)
    forest[0].set_params(max_depth=9)
    forest.estimators_ += [pickle_cases.TreeWithConstructor().fit(X, LABELS), forest[1]]
    result = duplicate(forest)
    assert_same_model(result, forest)
    assert (result[0].max_depth, result[3].row_count_) == (9, 60)
    assert result[4] is result[1]


@pytest.mark.parametrize("estimators", [[], ["not a tree"]])
def test_invalid_sub_estimators_raise_on_use_after_unpickling(estimators):
    forest = fasttree.RandomForestRegressor(2, max_depth=1).fit(X, Y)
    forest.estimators_ = estimators
    result = round_trip(forest)
    assert result.estimators_ == estimators
    with pytest.raises(ValueError, match="estimators_ must hold trees"):
        result.predict(X)


def test_sub_estimators_in_list_share_schema_and_sample():
    first, second, *_ = (tree._fitted_model for tree in round_trip(MODELS["forest-regressor"][:]))
    assert first.schema is second.schema
    assert first.training_sample is second.training_sample


def test_shallow_copy_shares_trees_but_not_parameters():
    model = MODELS["cart-regressor"]
    result = copy.copy(model).set_params(max_depth=9)
    assert result.tree_ is model.tree_
    assert model.max_depth == 4


def restore_edited_record(model, edit):
    create, arguments, record, *_, restore = model.__reduce__()
    edit(record)
    restore(result := create(*arguments), record)
    return result


def test_parameter_that_pickle_lacks_takes_its_default():
    def remove_parameter(record):
        del record["state"]["max_depth"], record["model"]["parameters"]["max_depth"]

    model = restore_edited_record(MODELS["cart-regressor"], remove_parameter)
    assert model.get_params() == fasttree.DecisionTreeRegressor().get_params()
    assert model._fitted_model.parameters["max_depth"] is None


def test_newer_record_raises_value_error():
    with pytest.raises(ValueError, match="version 2, which needs a newer fasttree"):
        restore_edited_record(MODELS["id3"], lambda record: record.update(version=2))
    record, rows = fasttree.Dataset(MATRIX).__getstate__()
    with pytest.raises(ValueError, match="version 2, which needs a newer fasttree"):
        fasttree.Dataset(MATRIX).__setstate__((record | {"version": 2}, rows))


def test_unpickled_forest_saves_its_trees_in_one_batch(tmp_path):
    forest = fasttree.RandomForestRegressor(5, max_depth=1000, random_state=0).fit(X, Y)
    forest.save(tmp_path / "expected")
    round_trip(forest).save(tmp_path / "actual")
    assert (tmp_path / "actual").read_bytes().count(b'"random_states"') == 1
    assert (tmp_path / "actual").read_bytes() == (tmp_path / "expected").read_bytes()
