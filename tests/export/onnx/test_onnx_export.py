"""The ONNX graph of every model of binary trees agrees with `predict`, in onnxruntime."""

import datetime as dt
import sys

import numpy as np
import pandas as pd
import pytest
from onnx.reference import ReferenceEvaluator

from fasttree import (
    C45Classifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ID3Classifier,
    NotFittedError,
)
from fasttree._export.onnx import tree_ensemble
from tests.helpers import export_cases
from tests.helpers.estimators import make_booster, make_forest, make_tree
from tests.helpers.export_cases import (
    BINARY_ESTIMATOR_FACTORIES,
    SPECIAL_STRINGS,
    add_adjacent_floats,
    collect_thresholds,
    fit_one_class_per_value,
)
from tests.helpers.onnx_runner import (
    assert_onnx_matches_predict,
    convert_to_onnx_input,
    run_onnx_model,
)
from tests.helpers.random_data import make_random_tree_problem


@pytest.mark.parametrize("max_depth", [2, tree_ensemble.MAX_SUBTREE_DEPTH])
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("model_name", BINARY_ESTIMATOR_FACTORIES)
def test_onnx_matches_predict_on_every_row(model_name, class_count, max_depth, monkeypatch):
    monkeypatch.setattr(tree_ensemble, "MAX_SUBTREE_DEPTH", max_depth)
    assert_onnx_matches_predict(
        *export_cases.make_mixed_dtype_case(
            BINARY_ESTIMATOR_FACTORIES[model_name], class_count, max_depth + class_count
        )
    )


@pytest.mark.parametrize("model_name", BINARY_ESTIMATOR_FACTORIES)
def test_reference_evaluator_equals_predict(model_name):
    """Unlike onnxruntime, the reference evaluator is available on every version of Python."""
    model, X = export_cases.make_mixed_dtype_case(BINARY_ESTIMATOR_FACTORIES[model_name], 3, 0)
    exported, X = model.to_onnx(), X[:40]
    inputs = {
        value.name: convert_to_onnx_input(X[value.name], value) for value in exported.graph.input
    }
    outputs = ReferenceEvaluator(exported).run(None, inputs)
    np.testing.assert_allclose(outputs[-1], getattr(model, "predict_proba", model.predict)(X), 1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_model_fitted_on_array_has_one_matrix_input(seed):
    criterion, X, y, weights = make_random_tree_problem(np.random.default_rng(seed), 100, 3)
    assert_onnx_matches_predict(make_tree(criterion).fit(X, y, weights), X)


def test_values_adjacent_to_thresholds():
    values = [-np.inf, -1e300, 0, 5e-324, 1e-7, 1, 1 + 2**-52, 2**24, 2**24 + 1, 2.0**60, np.inf]
    model = fit_one_class_per_value(values)
    assert_onnx_matches_predict(
        model,
        pd.DataFrame({"x": [*values, *add_adjacent_floats(collect_thresholds(model, 0)), np.nan]}),
    )
    X = np.array([[1], [np.inf], [np.nan]])
    assert_onnx_matches_predict(DecisionTreeClassifier().fit(X, [0, 0, 1]), X)


def test_integer_thresholds_are_exact_up_to_2_to_the_53_and_raise_beyond():
    values = [-(2**53) + 1, -(2**53) + 2, 2**52, 2**52 + 1, 2**53 - 2, 2**53 - 1, 2**53]
    assert_onnx_matches_predict(
        fit_one_class_per_value(values), pd.DataFrame({"x": [*values, 2**53 + 1, -(2**63)]})
    )
    for large_values in (
        [2**53, 2**53 + 1],
        [-(2**53) - 2, -(2**53) - 1],
        np.array([2**60, 2**61], "M8[ns]"),
    ):
        with pytest.raises(ValueError, match=r"Column 'x' is split at an integer past 2\*\*53"):
            fit_one_class_per_value(large_values).to_onnx()


@pytest.mark.parametrize("is_categorical", [False, True])
@pytest.mark.parametrize("dtype", ["M8[s]", "M8[us]", "m8[ns]"])
def test_times_are_counts_of_the_fitted_unit(dtype, is_categorical):
    times = np.array([-5, 0, 1, 2, 10**9, 10**9 + 1]).astype(dtype)
    model = fit_one_class_per_value(times, categorical_features=[0] if is_categorical else None)
    next_times = (times.view(np.int64) + 1).view(dtype)
    assert_onnx_matches_predict(
        model, pd.DataFrame({"x": [*times, *next_times, None]}, dtype=dtype)
    )


@pytest.mark.parametrize(
    ("categories", "other_values"),
    [
        ([2**53, 2**53 + 1, -4], [2**53 + 2]),
        ([2**64 - 1, 2**64 - 2, 1], [2**63]),
        ([0.1, 0.0, 1e300], [float(np.float32(0.1)), -0.0, 0.2, np.nan]),
        (["", " ", "a", "A", "a\0b"], ["b", None]),
        ([b"a", b"b", b"\xff"], [b"c", None]),
        ([f"category {index}" for index in range(300)], ["b", None]),
    ],
)
def test_categories_are_matched_by_value(categories, other_values):
    X = pd.DataFrame({"x": categories})
    model = DecisionTreeRegressor(categorical_features=[0]).fit(X, np.arange(len(X)) ** 2 % 101)
    assert_onnx_matches_predict(model, pd.DataFrame({"x": categories + other_values}))


def test_names_and_values_are_kept():
    X = pd.DataFrame(
        np.where(np.eye(len(SPECIAL_STRINGS)), SPECIAL_STRINGS, "plain"), columns=SPECIAL_STRINGS
    )
    model = DecisionTreeClassifier().fit(X, SPECIAL_STRINGS)
    graph = model.to_onnx().graph
    assert [item.name for item in graph.input] == SPECIAL_STRINGS
    assert [item.name for item in graph.output] == ["prediction_", "probabilities"]
    assert_onnx_matches_predict(model, X)


def test_invalid_and_duplicate_input_names_are_made_unique():
    X = pd.DataFrame(np.eye(4), columns=["", "x0", 1, "1"])
    model = DecisionTreeClassifier().fit(X, range(4))
    assert [item.name for item in model.to_onnx().graph.input] == ["x0_", "x0", "1", "1_"]
    assert_onnx_matches_predict(model, X)


def test_labels_keep_their_type():
    X = np.array([[0], [1]])
    for labels in [False, True], [-(2**62), 2**62 + 1], [1, 2**64 - 1], [1.0, 1e22], ["是", "否"]:
        results = run_onnx_model(DecisionTreeClassifier().fit(X, np.array(labels, object)), X)[
            0
        ].tolist()
        assert [(result, type(result)) for result in results] == [(x, type(x)) for x in labels]
    days = [dt.date(1970, 1, 2), dt.date(1970, 2, 1)]
    assert run_onnx_model(DecisionTreeClassifier().fit(X, days), X)[0].tolist() == [1, 31]


@pytest.mark.parametrize("model_name", BINARY_ESTIMATOR_FACTORIES)
def test_models_without_a_split(model_name):
    X = np.ones((6, 1))
    for y in [1] * 6, [1, 2] * 3, [1, 2, 3] * 2:
        assert_onnx_matches_predict(BINARY_ESTIMATOR_FACTORIES[model_name]().fit(X, y), X)


def test_empty_input_gives_empty_outputs():
    X = np.eye(3)
    labels, probabilities = run_onnx_model(
        BINARY_ESTIMATOR_FACTORIES["boosting"]().fit(X, range(3)), X[:0]
    )
    assert (labels.shape, probabilities.shape) == ((0,), (0, 3))


@pytest.mark.parametrize("row_count", [1, 200])
def test_threads_do_not_change_how_a_tie_is_rounded(row_count):
    model, X = export_cases.make_tied_forest_case(201)
    assert_onnx_matches_predict(
        model, X.sample(row_count, replace=True, random_state=0), thread_count=2
    )


def test_many_iterations_and_extreme_raw_predictions():
    X = np.arange(12.0)[:, None]
    for class_count in 2, 3:
        for parameters in {"max_iter": 70}, {"max_iter": 1, "learning_rate": 1000}:
            model = make_booster("log_loss", min_samples_leaf=1, **parameters)
            assert_onnx_matches_predict(model.fit(X, np.arange(12) % class_count), X)


@pytest.mark.parametrize("model_name", ["tree", "regression tree", "forest", "extra trees"])
def test_several_outputs(model_name):
    model, X, predictions, probabilities = export_cases.make_two_output_case(
        BINARY_ESTIMATOR_FACTORIES[model_name]
    )
    outputs = run_onnx_model(model, X)
    if probabilities is None:
        assert outputs[0].T.tolist() == predictions
    else:
        assert [labels.tolist() for labels in outputs[::2]] == predictions
        assert [item.tolist() for item in outputs[1::2]] == [
            item.tolist() for item in probabilities
        ]


def test_chain_of_20000_splits():
    assert_onnx_matches_predict(
        export_cases.fit_chain_tree(20_000), np.append(np.arange(0, 20_001, 125), np.nan)[:, None]
    )


def test_export_does_not_unpack_forest():
    model = make_forest("gini", 2).fit(np.eye(4), [0, 1, 0, 1])
    model.to_onnx()
    assert not any("nodes" in vars(estimator.tree_) for estimator in model.estimators_)


def test_unsupported_exports_raise_with_reason(monkeypatch):
    for estimator_class in ID3Classifier, C45Classifier:
        with pytest.raises(
            ValueError, match=f"cannot average .* as {estimator_class.__name__} does"
        ):
            fit_one_class_per_value([1, 2], estimator_class).to_onnx()
    with pytest.raises(NotFittedError):
        DecisionTreeClassifier().to_onnx()
    monkeypatch.delitem(sys.modules, "fasttree._export.onnx.converter", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        fit_one_class_per_value([1, 2]).to_onnx()


@pytest.mark.parametrize("model_name", BINARY_ESTIMATOR_FACTORIES)
def test_ordered_categories_match_predict(model_name):
    assert_onnx_matches_predict(
        *export_cases.make_ordered_category_case(BINARY_ESTIMATOR_FACTORIES[model_name], 0)
    )
