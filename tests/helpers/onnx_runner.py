"""Running exported models in onnxruntime."""

import numpy as np
import onnx
import pytest


def convert_to_onnx_input(column, graph_input):
    """Convert a column to the declared ONNX input, as docs/sql-and-onnx.md describes."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(graph_input.type.tensor_type.elem_type)
    if graph_input.doc_string:
        return column.to_numpy(graph_input.doc_string).view(np.int64)
    if dtype.kind == "O":
        return column.to_numpy(object)
    return column.to_numpy(dtype, na_value=np.nan) if dtype.kind == "f" else column.to_numpy(dtype)


def create_onnx_session(exported, thread_count=1):
    """Check the graph and load it. On a Python that has no onnxruntime, only check it."""
    onnx.checker.check_model(exported, full_check=True)
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


def run_onnx_model(model, X, thread_count=1):
    exported = model.to_onnx()
    session = create_onnx_session(exported, thread_count)
    if isinstance(X, np.ndarray):
        return session.run(None, {"X": X.astype(float)})
    inputs = zip(exported.graph.input, X.items(), strict=True)
    return session.run(
        None,
        {
            graph_input.name: convert_to_onnx_input(column, graph_input)
            for graph_input, (_, column) in inputs
        },
    )


def assert_onnx_matches_predict(model, X, thread_count=1):
    outputs = run_onnx_model(model, X, thread_count)
    if hasattr(model, "classes_"):
        assert outputs[0].tolist() == model.predict(X).tolist()
    expected = getattr(model, "predict_proba", model.predict)(X)
    tolerance = 0 if model._fitted_model.link == "identity" else 1e-12
    np.testing.assert_allclose(outputs[-1], expected, tolerance, tolerance * 1e-280, strict=True)
