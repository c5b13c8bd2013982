"""Converts a fitted model to an ONNX graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from fasttree._export.onnx.graph_builder import (
    OnnxGraphBuilder,
    check_model_size,
    make_int64_array,
    make_unique_name,
)
from fasttree._export.onnx.leaf_values import OnnxLeafTable, count_leaf_value_bytes
from fasttree._export.onnx.tree_ensemble import (
    CATEGORY_CODE_OFFSET,
    OnnxTreeEnsemble,
    count_split_bytes,
)
from fasttree._input.category_usage import find_split_categories
from fasttree._input.feature_types import CategoricalType, TemporalType
from fasttree._input.schema import Schema
from fasttree._model.export_values import (
    EXPORT_DTYPES,
    get_category_export_values,
    get_export_type,
    make_unique_prefix,
    to_export_values,
)
from fasttree._model.fitted_model import ClassSelector, FittedModel

TREES_PER_OPERATOR = 64  # bounds the leaf indices that the runtime holds for each row
# onnxruntime calls str on each object of a string input. These are the results for missing values.
MISSING_VALUE_STRINGS = "None", "nan", "<NA>", "NaT"


def export_onnx(model: FittedModel, missing_string: str | None) -> ModelProto:
    schema, name = model.schema, model.estimator_name
    class_selectors = list(map(model.get_class_selector, range(model.output_count)))
    check_model_size(
        sum(count_split_bytes(tree) + count_leaf_value_bytes(tree) for tree in model.trees)
    )
    graph = OnnxGraphBuilder(name, make_unique_prefix("ft_", schema.names or ()))
    split_categories = find_split_categories(schema, model.trees)
    feature_matrix = add_feature_inputs(graph, schema, split_categories, missing_string)
    scores = add_raw_predictions(graph, feature_matrix, model, schema)
    if class_selectors[0] is None:
        shape = [len(class_selectors)] if len(class_selectors) > 1 else []
        values = graph.add_node("Reshape", scores, make_int64_array(-1, *shape))
        values = graph.add_node("Exp", values) if model.link == "exp" else values
        graph.add_output("prediction", values, np.float64, *shape)
    for output_index, class_selector in enumerate(class_selectors):
        if class_selector is not None:
            suffix = f"_{output_index}" if len(class_selectors) > 1 else ""
            output_scores = graph.add_node(
                "Gather", scores, np.array(output_index, np.int64), axis=1
            )
            add_classifier_outputs(graph, output_scores, class_selector, model.link, suffix)
    return graph.model


def add_feature_inputs(
    graph: OnnxGraphBuilder,
    schema: Schema,
    split_categories: dict[int, NDArray[np.bool_]],
    missing_string: str | None,
) -> str:
    """Add the graph's inputs, and return them as a float64 matrix with NaN for missing values."""
    if schema.names is None and not schema.kinds:
        return graph.add_input("X", np.float64, schema.feature_count)
    names = [str(schema.get_feature_name(feature)) for feature in range(schema.feature_count)]
    used_names, columns, column_axis = {""}, [], graph.add_constant(make_int64_array(1))
    for feature, name in enumerate(names):
        if name in used_names:  # an empty name, or a collision such as 1 and "1"
            name = make_unique_name(name or f"x{feature}", {*used_names, *names})
        used_names.add(name)
        if isinstance(feature_type := schema.kinds.get(feature), CategoricalType):
            keys, codes, temporal_type = encode_categories(feature_type, split_categories[feature])
            check_missing_strings(keys, missing_string, schema.format_column_label(feature))
            column = add_categorical_column(graph, name, keys, codes, temporal_type)
        else:
            column = add_numeric_column(graph, name, feature_type)
        columns.append(graph.add_node("Unsqueeze", column, column_axis))
    return graph.add_node("Concat", *columns, axis=1)


def add_numeric_column(
    graph: OnnxGraphBuilder, name: str, feature_type: TemporalType | None
) -> str:
    if feature_type is None:
        return graph.add_input(name, np.float64)
    ticks = graph.add_input(name, np.int64, doc_string=feature_type.dtype)
    is_missing = graph.add_node("Equal", ticks, make_int64_array(np.iinfo(np.int64).min))
    return graph.add_node(
        "Where", is_missing, np.array([np.nan]), graph.add_cast(ticks, np.float64)
    )


def add_categorical_column(
    graph: OnnxGraphBuilder,
    name: str,
    keys: NDArray[Any],
    codes: NDArray[np.float64],
    temporal_type: TemporalType | None,
) -> str:
    column = graph.add_input(
        name, keys.dtype, doc_string=temporal_type.dtype if temporal_type else ""
    )
    missing_code = np.array([np.nan])
    if not len(keys):  # LabelEncoder requires at least one key
        keys, codes = np.array(["" if keys.dtype == object else 0], keys.dtype), missing_code
    if keys.dtype == np.uint64:  # LabelEncoder does not accept uint64 keys
        column, keys = graph.add_cast(column, np.int64), keys.view(np.int64)
    # onnxruntime 1.26 cannot load a string tensor of one item as an attribute.
    key_attribute = (
        {"keys_strings": keys.tolist()} if keys.dtype == object else {"keys_tensor": keys}
    )
    return graph.add_node(
        "LabelEncoder", column, **key_attribute, values_tensor=codes, default_tensor=missing_code
    )


def encode_categories(
    feature_type: CategoricalType, is_in_split: NDArray[np.bool_]
) -> tuple[NDArray[Any], NDArray[np.float64], TemporalType | None]:
    """Return the input values and codes of the categories in splits, and their temporal type.

    Numbers and booleans are doubles where those are exact, so that NaN can mark a missing value.
    """
    values_by_category, temporal_type = get_category_export_values(feature_type)
    export_type = get_export_type(feature_type)
    pairs = [
        (value, index)
        for index in np.flatnonzero(is_in_split).tolist()
        for value in values_by_category[index]
    ]
    if export_type == "large integers":
        pairs = [(str(value), index) for value, index in pairs]
    elif export_type == "bytes":  # onnxruntime passes a bytes object as "b'...'"
        pairs += [(str(value), index) for value, index in pairs]
    keys: NDArray[Any] = np.array(
        [value for value, _ in pairs], EXPORT_DTYPES.get(export_type, np.int64)
    )
    return (
        keys,
        np.array([index for _, index in pairs], np.float64) + CATEGORY_CODE_OFFSET,
        temporal_type,
    )


def check_missing_strings(
    keys: NDArray[Any], missing_string: str | None, column_label: str
) -> None:
    """Raise ValueError if a missing value would reach the graph as one of the `keys`."""
    if keys.dtype != object:
        return
    key_set = set(keys)
    for text in MISSING_VALUE_STRINGS if missing_string is None else [missing_string]:
        if text in key_set or text.encode() in key_set:
            cause = (
                "onnxruntime turns a missing value into"
                if missing_string is None
                else "is the missing_string"
            )
            raise ValueError(
                f"{column_label} has the category {text!r}, which {cause}, so the ONNX graph could "
                "not distinguish them. Rename the category and refit. Or choose a string that is "
                "not a category, pass it as missing_string (--missing-string on the command line), "
                "and replace the missing values of the graph's inputs with it."
            )


def to_label_array(values: list[Any]) -> NDArray[Any]:
    """Return the class labels in `values` as an array of a dtype that ONNX supports."""
    if isinstance(values[0], str | bytes):
        return np.array(values, object)
    if all(type(value) is int for value in values):
        for dtype in np.int64, np.uint64:
            if np.iinfo(dtype).min <= min(values) and max(values) <= np.iinfo(dtype).max:
                return np.array(values, dtype)
        return np.array(list(map(str, values)), object)
    return np.array(values)


def add_raw_predictions(
    graph: OnnxGraphBuilder, feature_matrix: str, model: FittedModel, schema: Schema
) -> str:
    """Add the sum of the trees, and return it as a tensor of shape (rows, outputs, classes)."""
    trees, trees_per_iteration = model.trees, model.trees_per_iteration
    trees_per_block = trees_per_iteration * max(TREES_PER_OPERATOR // trees_per_iteration, 1)
    totals = None if model.baseline is None else graph.add_constant(model.baseline)
    for start in range(0, len(trees), trees_per_block):
        block_trees = trees[start : start + trees_per_block]
        # In both cases, the leaf values of one iteration have shape (rows, outputs, classes).
        shape = (trees[0].n_outputs, trees[0].max_n_classes) if model.baseline is None else ()
        leaf_table = OnnxLeafTable(graph, block_trees, shape)
        leaves = OnnxTreeEnsemble(block_trees, schema).add_leaf_search(
            graph, feature_matrix, leaf_table.leaf_row_indices
        )
        iteration_shape = () if model.baseline is None else (1, trees_per_iteration)
        leaves = graph.add_node(
            "Reshape",
            leaves,
            make_int64_array(-1, len(block_trees) // trees_per_iteration, *iteration_shape),
        )
        for iteration in range(len(block_trees) // trees_per_iteration):
            leaf_indices = graph.add_node("Gather", leaves, np.array(iteration, np.int64), axis=1)
            leaf_values = leaf_table.add_lookup(leaf_indices)
            totals = leaf_values if totals is None else graph.add_node("Add", totals, leaf_values)
    assert totals is not None
    if model.divisor == 1:
        return totals
    return graph.add_node("Div", totals, np.array(model.divisor, np.float64))


def add_classifier_outputs(
    graph: OnnxGraphBuilder, scores: str, class_selector: ClassSelector, link: str, suffix: str
) -> None:
    values, temporal_type = to_export_values(class_selector.labels)
    labels = to_label_array(values)
    if link == "logistic":  # the softmax of 0 and the score
        scores = graph.add_node("Pad", scores, make_int64_array(0, 1, 0, 0))
    scores = graph.add_node(
        "Slice", scores, make_int64_array(0), make_int64_array(len(labels)), make_int64_array(1)
    )
    label = graph.add_node("Gather", labels, graph.add_node("ArgMax", scores, axis=1, keepdims=0))
    doc_string = temporal_type.dtype if temporal_type else ""
    graph.add_output(f"prediction{suffix}", label, labels.dtype, doc_string=doc_string)
    probabilities = scores if link == "identity" else graph.add_node("Softmax", scores, axis=1)
    graph.add_output(f"probabilities{suffix}", probabilities, np.float64, len(labels))
