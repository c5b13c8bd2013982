"""Calls that overlap a refit on another thread, and a fork during a first prediction.

A trace function interrupts the call at one point after another, so no test depends on timing.
"""

import dis
import pickle
import re
import sys
import threading
from collections.abc import Iterator
from itertools import count

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone

from tests.helpers.estimators import make_all_estimators
from tests.helpers.markers import linux_only
from tests.helpers.paths import REPOSITORY_ROOT
from tests.helpers.subprocesses import run_python

ESTIMATORS = {type(estimator).__name__: estimator for estimator in make_all_estimators()}
PREDICTION_METHODS = [
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "staged_predict",
    "staged_predict_proba",
    "staged_decision_function",
    "apply",
    "decision_path",
    "shap_values",
]
EXPORT_METHODS = ["to_text", "to_rules", "to_dot", "to_html", "_repr_html_", "to_onnx"]
COMPUTED_ATTRIBUTES = ["expected_value_", "feature_importances_", "estimators_samples_"]
ATTRIBUTE_OPCODES = {dis.opmap.get("LOAD_ATTR"), dis.opmap.get("LOAD_METHOD")}


def make_training_data(class_count, *, has_categories):
    """Return (X, y). The size, column order, categories and labels depend on `class_count`."""
    rng = np.random.default_rng(class_count)
    row_count = 30 * class_count
    y = np.arange(row_count) % class_count
    X = pd.DataFrame({"a": y + class_count * rng.random(row_count), "b": rng.random(row_count)})
    if has_categories:
        X["c"] = [f"c{index}" for index in np.arange(row_count) % (3 * class_count)]
    return X.iloc[:, ::-1] if class_count > 2 else X, y + class_count


def read_saved_bytes(estimator, directory):
    estimator.save(directory / "model.fasttree")
    return (directory / "model.fasttree").read_bytes()


def call_member(estimator, name, X, y, directory):
    """Use the method or attribute `name`, and return its result in a form that supports ==."""
    if name in COMPUTED_ATTRIBUTES:
        result = getattr(estimator, name)
    elif name == "save":
        result = read_saved_bytes(estimator, directory)
    elif name == "__reduce__":
        result = pickle.loads(pickle.dumps(estimator)).predict(X)
    elif name == "to_sklearn":
        converted = estimator.to_sklearn()
        result = converted.predict(X[converted.feature_names_in_])
    else:
        arguments = {"score": (X, y), "explain": (X[:1],), "to_sql": ("sqlite",)}
        default_arguments = (X,) if name in PREDICTION_METHODS else ()
        result = getattr(estimator, name)(*arguments.get(name, default_arguments))
    return to_comparable(result)


def to_comparable(result):
    if isinstance(result, list | Iterator) or type(result) is tuple:
        return list(map(to_comparable, result))
    if scipy.sparse.issparse(result):
        result = result.toarray()
    return result.tolist() if isinstance(result, np.ndarray) else str(result)


def run_with_refit(estimator, call, refit, event_index):
    """Return `call()`, and whether `refit` ran on another thread at trace event `event_index`.

    The events are the bytecode instructions that load an attribute, in frames that can reach
    `estimator`. Only those can observe the refit.
    """
    event_indices, threads = count(), []

    def trace_instruction(frame, event, _):
        loads_attribute = frame.f_code.co_code[frame.f_lasti] in ATTRIBUTE_OPCODES
        if event == "opcode" and loads_attribute and next(event_indices) == event_index:
            threads.append(threading.Thread(target=refit))
            threads[0].start()
            threads[0].join()
        return trace_instruction

    def trace_call(frame, *_):
        if not any(value is estimator for value in frame.f_locals.values()):
            return None
        frame.f_trace_opcodes = True
        return trace_instruction

    previous_trace = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 needs this before settrace
    sys.settrace(trace_call)
    try:
        return call(), bool(threads)
    finally:
        sys.settrace(previous_trace)


def list_members():
    names = [*PREDICTION_METHODS, *EXPORT_METHODS, *COMPUTED_ATTRIBUTES]
    names += ["score", "explain", "to_sql", "to_sklearn", "save", "__reduce__"]
    return [
        (estimator_name, name)
        for estimator_name, estimator in ESTIMATORS.items()
        for name in names
        if hasattr(type(estimator), name)
        and not (estimator_name[:3] in ("ID3", "C45") and name in ("to_onnx", "to_sklearn"))
    ]


@pytest.mark.parametrize(("estimator_name", "name"), list_members())
def test_call_during_refit_uses_old_or_new_model(estimator_name, name, tmp_path):
    estimator = clone(ESTIMATORS[estimator_name])
    sizes = {"n_estimators": 2, "max_iter": 2, "min_samples_leaf": 5}
    estimator.set_params(**{key: sizes[key] for key in sizes.keys() & estimator.get_params()})
    old_data, new_data = (
        make_training_data(class_count, has_categories=name != "to_sklearn")
        for class_count in (2, 4)
    )
    X, y = (pd.concat([old_data[0], new_data[0]]), np.append(old_data[1], new_data[1]))

    def call():
        return call_member(estimator, name, X, y, tmp_path)

    expected = []
    for data in old_data, new_data:
        estimator.fit(*data)
        expected.append(call())
    assert expected[0] != expected[1]

    observed = set()
    for event_index in count():
        estimator.fit(*old_data)
        if event_index % 2:  # once this list exists, a forest compares it with its model
            getattr(estimator, "estimators_", None)
        result, was_refitted = run_with_refit(
            estimator, call, lambda: estimator.fit(*new_data), event_index
        )
        assert result in expected
        observed.add(expected.index(result))
        if not was_refitted:
            break
    assert observed == {0, 1}


def test_prediction_with_edited_estimators_does_not_undo_refit():
    forest = clone(ESTIMATORS["RandomForestClassifier"])
    old_data, new_data = (make_training_data(n, has_categories=True) for n in (2, 4))
    expected = clone(forest).fit(*new_data).predict_proba(new_data[0])
    for event_index in count():
        del forest.fit(*old_data).estimators_[0]
        _, was_refitted = run_with_refit(
            forest, lambda: forest.predict(old_data[0]), lambda: forest.fit(*new_data), event_index
        )
        if not was_refitted:
            break
        np.testing.assert_array_equal(forest.predict_proba(new_data[0]), expected)
    assert event_index > 0


@pytest.mark.parametrize("method", [name for name in PREDICTION_METHODS if "staged" in name])
def test_staged_iterator_keeps_model_of_its_call(method):
    estimator = clone(ESTIMATORS["HistGradientBoostingClassifier"]).set_params(max_iter=3)
    old_data, new_data = (make_training_data(n, has_categories=True) for n in (2, 4))
    predict_stages = getattr(estimator.fit(*old_data), method)
    expected = to_comparable(predict_stages(old_data[0]))
    unstarted, started = predict_stages(old_data[0]), predict_stages(old_data[0])
    first_stage = next(started)
    estimator.fit(*new_data)
    assert to_comparable(unstarted) == expected
    assert to_comparable([first_stage, *started]) == expected


@linux_only
@pytest.mark.parametrize(
    "constructor",
    [
        "DecisionTreeClassifier()",
        "C45Classifier()",
        "RandomForestClassifier(3)",
        "HistGradientBoostingClassifier(max_iter=3)",
    ],
)
def test_fork_during_first_prediction_does_not_deadlock_child(constructor, tmp_path):
    """The thread pauses at each function call in the package, and a child then predicts."""
    path = str(tmp_path / "model.fasttree")
    expected = run_python(f"""
        X = [[float(index), "abc"[index % 3]] for index in range(60)]
        model = {constructor}.fit(X, np.arange(60) % 3)
        model.save({path!r})
        print(model.predict([[1.0, "b"]])[0])
    """)
    fork_count, *exit_codes = run_python(f"""
        import os, queue, signal, sys, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        model, X = load({path!r}), [[1.0, "b"]]
        pauses, resumptions = queue.SimpleQueue(), queue.SimpleQueue()

        def pause(frame, *_):
            if frame.f_globals.get("__name__", "").startswith("fasttree."):
                pauses.put(True)
                resumptions.get()

        def predict():
            sys.settrace(pause)
            try:
                model.predict(X)
            finally:
                pauses.put(False)

        threading.Thread(target=predict, daemon=True).start()
        exit_codes = []
        while pauses.get() and not any(exit_codes):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(int(model.predict(X)[0] != {expected[0]}))
            exit_codes.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            resumptions.put(None)
        print(len(exit_codes), *set(exit_codes))
    """)
    assert exit_codes == ["0"]
    assert int(fork_count) > 10


def test_package_does_not_use_functools_cached_property():
    """In Python 3.11 it holds a lock, which a forked child can inherit in the locked state."""
    pattern = re.compile(r"from functools import [^\n]*cached_property|@functools\.cached_property")
    paths = (REPOSITORY_ROOT / "fasttree").rglob("*.py*")
    sources = [path for path in paths if path.suffix in (".py", ".pyx")]
    assert sources
    assert not [path for path in sources if pattern.search(path.read_text(encoding="utf-8"))]
