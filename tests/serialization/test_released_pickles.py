"""Pickles that release 0.1.0 wrote must load with the migration. Never regenerate them."""

import copy
import json
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

import fasttree
from fasttree.storage import enable_pickle_migration
from tests.helpers.pickles import (
    assert_recorded_predictions,
    assert_stored_cases,
    find_pickled_names,
    round_trip,
)
from tests.helpers.subprocesses import run_python
from tests.models import MODEL_DIRECTORY, make_fixture_data
from tests.models.pickle_cases import MATRIX, TEST_ROWS, X, Y

PICKLE_DIRECTORY = MODEL_DIRECTORY / "pickles-0.1.0"
OBJECT_DIRECTORY = MODEL_DIRECTORY / "pickles-0.1.0-objects"
MODEL_NAMES = sorted(file.stem for file in PICKLE_DIRECTORY.glob("*.json"))


def read_pickle(name):
    return (PICKLE_DIRECTORY / f"{name}.pickle").read_bytes()


def load_pickle(name):
    with enable_pickle_migration():
        return pickle.loads(read_pickle(name))


def load_objects(name="protocol-4"):
    with enable_pickle_migration(), (OBJECT_DIRECTORY / f"{name}.pickle").open("rb") as file:
        return pickle.load(file)


def assert_predicts_as_recorded(model, name):
    assert_recorded_predictions(model, json.loads((PICKLE_DIRECTORY / f"{name}.json").read_text()))


def test_every_released_estimator_has_a_pickle():
    assert len({type(load_pickle(name)) for name in MODEL_NAMES}) == 10


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_pickled_model_predicts_recorded_values(name):
    model = load_pickle(name)
    for duplicate in model, round_trip(model), copy.deepcopy(model):
        assert_predicts_as_recorded(duplicate, name)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_migrated_model_keeps_no_old_attribute(name):
    model = load_pickle(name)
    for estimator in model, *getattr(model, "estimators_", []):
        assert vars(estimator).keys() == {"_fitted_state", *estimator.get_params()}


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_pickled_model_can_be_saved_and_loaded(name, tmp_path):
    model = load_pickle(name)
    model.save(tmp_path / "model.fasttree")
    loaded = fasttree.load(tmp_path / "model.fasttree")
    assert_predicts_as_recorded(loaded, name)
    assert loaded.get_params() == model.get_params()
    assert loaded.to_sql("sqlite", output=0) == model.to_sql("sqlite", output=0)
    np.testing.assert_array_equal(loaded.shap_values(TEST_ROWS), model.shap_values(TEST_ROWS))


@pytest.mark.parametrize("name", [name for name in MODEL_NAMES if name.startswith("forest-")])
def test_pickled_forest_keeps_bootstrap_samples(name):
    model = load_pickle(name)
    for estimator, sample in zip(model.estimators_, model.estimators_samples_, strict=True):
        assert estimator.tree_.n_node_samples[0] == len(np.unique(sample))


@pytest.mark.parametrize(("name", "row_count"), [("dataset", 90), ("dataset-subset", 60)])
def test_pickled_dataset_gives_same_model_as_frame(name, row_count):
    X, y = (data[:row_count] for data in make_fixture_data(90))
    expected = fasttree.DecisionTreeRegressor(max_depth=4).fit(X, y)
    actual = fasttree.DecisionTreeRegressor(max_depth=4).fit(load_pickle(name), y)
    assert actual.to_text() == expected.to_text()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_objects_load_with_every_protocol(protocol):
    cases = load_objects(f"protocol-{protocol}")
    assert_stored_cases(cases, OBJECT_DIRECTORY)
    assert_stored_cases(round_trip(cases), OBJECT_DIRECTORY)
    assert not [name for name in find_pickled_names(cases)[0] if "StandIn" in name]


@pytest.mark.parametrize(
    ("name", "mmap_mode"), [("compressed", None), ("raw", None), ("raw", "r"), ("raw", "c")]
)
def test_objects_load_with_joblib(name, mmap_mode):
    with enable_pickle_migration():
        cases = joblib.load(OBJECT_DIRECTORY / f"{name}.joblib", mmap_mode=mmap_mode)
    assert_stored_cases(cases, OBJECT_DIRECTORY)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")  # from another version
def test_pipeline_search_and_wrapped_state_load():
    models = load_objects("meta")
    predictions = json.loads((OBJECT_DIRECTORY / "predictions.json").read_text())
    for name in "pipeline", "search", "wrapped":
        for model in models[name], round_trip(models[name]):
            np.testing.assert_array_equal(model.predict(MATRIX[:12]), predictions[name])
    refitted = models["search"].fit(MATRIX, Y)
    np.testing.assert_allclose(refitted.predict(MATRIX[:12]), predictions["search"])


def test_added_parameter_takes_value_of_released_behavior():
    cases = load_objects()
    forests = [model for model in cases["unfitted"] if "RandomForest" in type(model).__name__]
    forests += [cases["fitted"]["forest"], cases["fitted"]["with-state-hooks"]]
    assert [forest.min_samples_category for forest in forests] == [1] * 4


@pytest.mark.parametrize(
    ("name", "parameter"),
    [("edited-forest", "n_estimators"), ("absolute-error", "max_iter"), ("gamma", "max_iter")],
)
def test_migrated_ensemble_continues_with_warm_start(name, parameter):
    model = load_objects()["fitted"][name]
    previous_trees = model._fitted_model.trees
    model.set_params(warm_start=True, **{parameter: 4}).fit(X, abs(Y))
    assert len(model._fitted_model.trees) == 4
    assert model._fitted_model.trees[: len(previous_trees)] == previous_trees


def test_current_pickles_load_inside_migration_context():
    cases = load_objects()
    with enable_pickle_migration():
        duplicates = round_trip(cases), copy.deepcopy(cases)
    for duplicate in duplicates:
        assert_stored_cases(duplicate, OBJECT_DIRECTORY)


@pytest.mark.parametrize("name", ["c45", "cart-regressor", "forest-regressor", "dataset"])
def test_error_outside_migration_context_names_it(name):
    with pytest.raises(ModuleNotFoundError, match=r"fasttree\.storage\.enable_pickle_migration"):
        pickle.loads(read_pickle(name))


def get_namespaces():
    """Return the attribute names of fasttree's modules and of its estimators' classes."""
    modules = {name: module for name, module in sys.modules.items() if name.startswith("fasttree")}
    classes = {base: base for base in fasttree.RandomForestClassifier.__mro__}
    return {key: set(vars(item)) for key, item in (modules | classes).items()}


def test_migration_context_restores_namespaces_after_error():
    load_objects()  # imports the current modules before the snapshot
    expected = get_namespaces()
    with pytest.raises(pickle.UnpicklingError), enable_pickle_migration():
        pickle.loads(read_pickle("forest-classifier")[:-50])
    assert get_namespaces() == expected


def test_nested_context_keeps_migration_enabled():
    with enable_pickle_migration():
        load_pickle("id3")
        assert_predicts_as_recorded(pickle.loads(read_pickle("id3")), "id3")
    assert "fasttree.id3" not in sys.modules


def test_migration_stays_enabled_after_another_thread_exits_its_context():
    has_entered, may_load = threading.Event(), threading.Event()

    def load_later():
        with enable_pickle_migration():
            has_entered.set()
            assert may_load.wait(60)
            return pickle.loads(read_pickle("c45"))

    with ThreadPoolExecutor(1) as executor:
        with enable_pickle_migration():
            future = executor.submit(load_later)
            assert has_entered.wait(60)
        may_load.set()
    assert_predicts_as_recorded(future.result(), "c45")
    assert "fasttree.c45" not in sys.modules


def test_concurrent_contexts_load_every_model():
    names = MODEL_NAMES * 3
    with ThreadPoolExecutor(4) as executor:
        for name, model in zip(names, executor.map(load_pickle, names), strict=True):
            assert_predicts_as_recorded(model, name)
    assert "fasttree.cart" not in sys.modules


def test_migration_works_before_any_estimator_is_imported():
    output = run_python(
        f"""
        import pickle, fasttree
        with fasttree.storage.enable_pickle_migration():
            with open({str(PICKLE_DIRECTORY / "forest-regressor.pickle")!r}, "rb") as file:
                model = pickle.load(file)
        print(len(model), model[0].get_depth())
        """,
        prelude="",
    )
    assert output == ["3", "3"]
