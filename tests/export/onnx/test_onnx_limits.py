"""ONNX export at the limits of the format and of onnxruntime's releases."""

import tracemalloc

import numpy as np
import onnx
import pandas as pd
import pytest

from fasttree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from fasttree._export.onnx import graph_builder, leaf_values, tree_ensemble
from tests.helpers.cli_runner import run_cli, run_cli_expecting_error
from tests.helpers.export_cases import fit_one_class_per_value
from tests.helpers.onnx_runner import assert_onnx_matches_predict, create_onnx_session


def get_ensemble_attributes(model):
    (node,) = (node for node in model.to_onnx().graph.node if node.op_type == "TreeEnsemble")
    return {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}


@pytest.mark.parametrize("category_count", [3, 40, 100])
@pytest.mark.parametrize("estimator", [DecisionTreeRegressor, HistGradientBoostingRegressor])
def test_category_codes_avoid_the_bit_mask_of_old_runtimes(estimator, category_count):
    rng = np.random.default_rng(0)
    codes = rng.integers(category_count, size=2000)
    X = pd.DataFrame({"city": [f"city {code}" for code in codes]})
    model = estimator(max_depth=2)
    model.set_params(**{"max_iter": 3} if hasattr(model, "max_iter") else {})
    model.fit(X, rng.normal(size=category_count)[codes])
    assert_onnx_matches_predict(model, X.mask(rng.random(X.shape) < 0.1))
    members = onnx.numpy_helper.to_array(get_ensemble_attributes(model)["membership_values"])
    assert np.nanmin(members) > 64


@pytest.mark.parametrize("max_depth", [1, tree_ensemble.MAX_SUBTREE_DEPTH])
@pytest.mark.parametrize("seed", range(8))
def test_children_of_a_root_have_different_ids(seed, max_depth, monkeypatch):
    """Bootstraps of a few rows give trees of one leaf, and roots with one leaf child."""
    monkeypatch.setattr(tree_ensemble, "MAX_SUBTREE_DEPTH", max_depth)
    X = np.random.default_rng(seed).normal(size=(12, 2))
    model = RandomForestClassifier(12, random_state=seed).fit(X, np.arange(12) < 2)
    assert_onnx_matches_predict(model, X)
    attributes = get_ensemble_attributes(model)
    for root in attributes["tree_roots"]:
        assert attributes["nodes_truenodeids"][root] != attributes["nodes_falsenodeids"][root]


@pytest.mark.parametrize("category", ["None", "nan", "<NA>", "NaT", b"None"])
def test_category_that_equals_a_missing_value_string_raises(category):
    other = b"Brick" if isinstance(category, bytes) else "Brick"
    X = pd.DataFrame({"veneer": [category, other, None]}, dtype=object)
    model = DecisionTreeClassifier().fit(X, [1, 0, 0])
    with pytest.raises(ValueError, match=r"Column 'veneer' has the category .* missing_string"):
        model.to_onnx()
    session = create_onnx_session(model.to_onnx(missing_string="?"))
    inputs = {"veneer": np.array([category, other, "?"], object)}
    assert session.run(["prediction"], inputs)[0].tolist() == [1, 0, 0]


@pytest.mark.parametrize("missing", [None, np.nan, np.float32("nan"), pd.NA, pd.NaT])
@pytest.mark.parametrize("category", ["", "None", "nan", "<NA>", "NaT", "NA", "null"])
def test_category_that_goes_with_missing_values_is_exported(category, missing):
    X = pd.DataFrame({"veneer": [category, "Brick", missing]}, dtype=object)
    assert_onnx_matches_predict(DecisionTreeClassifier().fit(X, [0, 1, 0]), X)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_empty_string_differs_from_a_missing_value(missing):
    X = pd.DataFrame({"veneer": ["", "Brick", missing]}, dtype=object)
    assert_onnx_matches_predict(DecisionTreeClassifier().fit(X, [1, 0, 0]), X)


def test_command_line_passes_missing_string(tmp_path):
    model = DecisionTreeClassifier().fit(pd.DataFrame({"veneer": ["None", None, "a"]}), [1, 0, 0])
    model.save(model_path := tmp_path / "model.fasttree")
    arguments = "export", model_path, "--output", (graph_path := tmp_path / "model.onnx")
    assert "--missing-string" in run_cli_expecting_error(*arguments)
    run_cli(*arguments, "--missing-string=?")
    session = create_onnx_session(onnx.load(graph_path))
    predictions = session.run(None, {"veneer": np.array(["None", "?", "a"], object)})[0]
    assert predictions.tolist() == [1, 0, 0]
    assert "onnx only" in run_cli_expecting_error(
        "export", model_path, "--format=sql", "--missing-string=?"
    )


def test_invalid_missing_string_raises():
    model = fit_one_class_per_value(["a", "b", None])
    with pytest.raises(ValueError, match="category 'a', which is the missing_string"):
        model.to_onnx(missing_string="a")
    with pytest.raises(TypeError, match="missing_string must be a str or None, got 1"):
        model.to_onnx(missing_string=1)


def make_many_classes(class_count):
    X = np.random.default_rng(0).normal(size=(4 * class_count, 2))
    return X, X[:, 0].argsort().argsort() // 4


@pytest.mark.parametrize("min_samples_leaf", [1, 3])
@pytest.mark.parametrize("extra_classes", [0, 1])
@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, RandomForestClassifier])
def test_many_classes_equal_predict(estimator, extra_classes, min_samples_leaf):
    X, y = make_many_classes(leaf_values.MAX_IDENTITY_MATRIX_SIZE + extra_classes)
    model = estimator(min_samples_leaf=min_samples_leaf, random_state=0)
    assert_onnx_matches_predict(model.fit(X, y), X + 0.01)


def test_memory_is_proportional_to_the_model(tmp_path):
    model = ExtraTreesClassifier(5, random_state=0).fit(*make_many_classes(1000))
    model.save(tmp_path / "model.fasttree")
    file_size = (tmp_path / "model.fasttree").stat().st_size
    fit_one_class_per_value([1, 2]).to_onnx()  # so that no import is traced
    tracemalloc.start()
    try:
        exported = model.to_onnx()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert exported.ByteSize() < 3 * file_size
    assert peak_bytes < 30 * file_size


def test_graph_over_the_size_limit_raises(monkeypatch):
    model = RandomForestClassifier(3, min_samples_leaf=3).fit(*make_many_classes(100))
    size = model.to_onnx().ByteSize()
    monkeypatch.setattr(graph_builder, "MAX_MODEL_BYTES", size + 1000)
    assert model.to_onnx().ByteSize() == size
    monkeypatch.setattr(graph_builder, "MAX_MODEL_BYTES", size - 1)
    with pytest.raises(ValueError, match="limit of 2 GB"):
        model.to_onnx()
    # Far over the limit, the error comes before any part of the graph is built.
    monkeypatch.setattr(graph_builder, "MAX_MODEL_BYTES", size // 2)
    monkeypatch.delattr(graph_builder.OnnxGraphBuilder, "append_message")
    with pytest.raises(ValueError, match="limit of 2 GB"):
        model.to_onnx()
