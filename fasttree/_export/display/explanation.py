"""The explanation of one prediction: the decision path of a row through a tree."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.predictor.predictor import Predictor
from fasttree._export.display.condition_formatting import describe_condition
from fasttree._export.display.display_tree import (
    MULTIWAY_MISSING_NOTE,
    DisplayNode,
    DisplayTree,
    build_display_tree,
    to_python_value,
)
from fasttree._export.display.formatting import (
    format_count,
    format_number,
    format_percentage,
    format_value,
    wrap_comma_separated,
)
from fasttree._export.display.text import format_indent
from fasttree._input.columns import to_categorical_column
from fasttree._input.feature_types import CategoricalType, TemporalType, convert_to_feature_type
from fasttree._input.schema import Schema
from fasttree._input.sources import InputSource, open_input
from fasttree._model.fitted_model import FittedModel
from fasttree._model.prediction import predict_labels, predict_probabilities, predict_values
from fasttree._model.split_conditions import SplitCondition
from fasttree._utils.pickle_support import export_from_storage
from fasttree._utils.result_table import pad_to_common_width

MAX_CLASS_COLUMNS = 6
CONDITION_COLUMN_WIDTH = 56  # longer sets of categories are wrapped


@export_from_storage
class ExplanationStep(NamedTuple):
    """A node on a row's decision path. The first step is the root, which has no condition.

    Attributes
    ----------
    node : int
        The index of the node in `tree_`.
    feature : hashable or None
        The name of the feature that the parent splits on.
    test : str or None
        The split condition that leads to the node.
    value : object
        The row's value of `feature`, or None if it is missing.
    fraction : float
        The fraction of the row that reaches the node. It is below 1 after a multiway split on a
        missing value.
    size : float
        The number of training rows, or in a multiway tree their total weight.
    counts : dict
        The training weight of each class that occurs in the node.
    prediction : object
        What the node would predict if it were a leaf.
    """

    node: int
    feature: Hashable | None
    test: str | None
    value: Any
    fraction: float
    size: float
    counts: dict[Any, float]
    prediction: Any


@export_from_storage
@dataclass(frozen=True, repr=False)
class Explanation:
    """The decision path of one row, which prints as a table.

    Attributes
    ----------
    steps : tuple of ExplanationStep
        The nodes that the row reaches, in preorder.
    prediction : object
        The prediction for the row.
    probabilities : dict or None
        The probability of each class, for a classifier with one output.
    text : str
        The printed table.
    """

    steps: tuple[ExplanationStep, ...]
    prediction: Any
    probabilities: dict[Any, float] | None
    text: str

    def __repr__(self) -> str:
        return self.text


class RowValue(NamedTuple):
    input_value: Any  # None if missing
    # The number, time (in the fitted unit) or category that splits read; None if missing or unseen.
    converted_value: Any
    text: str


class NodeVisit(NamedTuple):
    display_node: DisplayNode
    row_value: RowValue = RowValue(None, None, "")
    fraction: float = 1.0
    fractional_split_count: int = 0  # the splits on the path at which the row took every branch


def open_single_row(row: Any, schema: Schema) -> InputSource:
    """Return the InputSource of `row`, which is a single row or a table of one row."""
    if hasattr(type(row), "toarray") and (row.ndim == 1 or row.shape[0] == 1):
        row = row.toarray()
    if hasattr(row, "_asdict") and set(schema.names or [None]) <= set(row._fields):
        row = row._asdict()
    if isinstance(row, np.void | np.ndarray):
        row = np.asanyarray(row)
        is_single_row = row.ndim == (0 if row.dtype.names else 1)
        row = row[np.newaxis] if is_single_row else row
    elif isinstance(row, list | tuple):
        is_table = row and all(np.ndim(item) or hasattr(item, "keys") for item in row)
        row = row if is_table else [row]
    elif hasattr(row, "keys") and getattr(row, "ndim", 1) == 1:
        row = [row]
    elif len(getattr(row, "shape", ())) == 1:
        row = [list(row)]
    elif row is None or np.isscalar(row):
        raise TypeError(f"explain takes a row, such as a dict, a list or a Series, not {row!r}.")
    source = open_input(row)
    if source.row_count != 1:
        raise ValueError(f"explain takes one row, but was given {source.row_count:,}.")
    return source


def read_row_value(
    source: InputSource, column_index: int, schema: Schema, feature: int
) -> RowValue:
    feature_type, column_label = schema.kinds.get(feature), schema.format_column_label(feature)
    column = source.read_column(column_index, column_label)
    categorical = to_categorical_column(column, column_label)
    if categorical.category_indices[0] < 0:
        return RowValue(None, None, "missing")
    input_value = categorical.categories[categorical.category_indices[0]]
    converted_value = convert_to_feature_type(column, feature_type, column_label).values.item(0)
    text = (
        format_number(float(input_value))
        if isinstance(input_value, float)
        else format_value(input_value, feature_type)
    )
    if isinstance(feature_type, TemporalType):
        converted_value = np.array(converted_value).astype(feature_type.dtype)[()]
    elif isinstance(feature_type, CategoricalType):
        if (
            converted_value >= len(feature_type.levels)
            or converted_value in feature_type.unobserved_indices
        ):
            return RowValue(
                input_value, None, f"{text} (unseen)" if feature_type.can_detect_unseen else text
            )
        converted_value = feature_type.levels[converted_value]
    return RowValue(input_value, converted_value, text)


def trace_decision_path(
    display_tree: DisplayTree, predictor: Predictor, source: InputSource, model_name: str
) -> Iterator[NodeVisit]:
    """Yield the nodes that the row reaches, in preorder.

    At a multiway split, a missing value takes every branch with a fraction of the row's weight.
    """
    source = display_tree.schema.open_source(source)
    feature_matrix = display_tree.schema.convert_input(source, model_name, 1)
    tree, column_indices = (
        display_tree.tree,
        display_tree.schema.find_column_indices(source, model_name),
    )
    get_row_value = cache(
        lambda feature: read_row_value(
            source, column_indices[feature], display_tree.schema, feature
        )
    )
    stack = [NodeVisit(DisplayNode(0))]
    while stack:
        yield (visit := stack.pop())
        if visit.display_node.is_empty or tree.is_leaf[visit.display_node.node_index]:
            continue
        row_value = get_row_value(int(tree.feature[visit.display_node.node_index]))
        child = predictor.find_child(feature_matrix, visit.display_node.node_index)
        for display_node in reversed(display_tree.get_children(visit.display_node)):
            if display_node.node_index == child and not (
                display_node.is_empty and row_value.converted_value is None
            ):
                stack.append(visit._replace(display_node=display_node, row_value=row_value))
            elif (
                tree.is_multiway and row_value.converted_value is None and not display_node.is_empty
            ):
                fraction = (
                    visit.fraction
                    * display_tree.get_node_weight(display_node)
                    / display_tree.get_node_weight(visit.display_node)
                )
                stack.append(
                    NodeVisit(display_node, row_value, fraction, visit.fractional_split_count + 1)
                )


def describe_condition_for_value(
    condition: SplitCondition, value: Any, *, is_multiway: bool
) -> str:
    """Format the condition with enough digits that `value` is on the correct side of it."""
    if condition.neighbor_values and condition.feature_type is None and value is not None:
        lower, upper = condition.neighbor_values
        if isinstance(lower, int) and lower < upper:  # it is printed as the lower of these integers
            lower, upper = (lower + upper) // 2, (lower + upper) // 2 + 1
        if lower < value < upper:
            neighbor_values = (value, upper) if condition.operator == "<=" else (lower, value)
            condition = condition._replace(
                neighbor_values=(float(neighbor_values[0]), float(neighbor_values[1]))
            )
    return describe_condition(condition, is_multiway=is_multiway)


def make_explanation_step(
    display_tree: DisplayTree, visit: NodeVisit, class_labels: list[Any]
) -> ExplanationStep:
    display_node, condition = visit.display_node, visit.display_node.condition
    return ExplanationStep(
        node=display_node.node_index,
        feature=condition.feature_name if condition else None,
        test=describe_condition_for_value(
            condition, visit.row_value.converted_value, is_multiway=display_tree.tree.is_multiway
        )
        if condition
        else None,
        value=visit.row_value.input_value,
        fraction=visit.fraction,
        size=display_tree.get_sample_count(display_node),
        counts={
            class_labels[class_index]: count
            for class_index, count in display_tree.get_class_weights(display_node).items()
        },
        prediction=to_python_value(display_tree.predict_node(display_node.node_index)[0]),
    )


def explain_prediction(model: FittedModel, row: Any, n_jobs: int | None) -> Explanation:
    """Return the result of `explain` for a model that has a single tree."""
    display_tree, source = build_display_tree(model), open_single_row(row, model.schema)
    probabilities = None
    if model.is_classifier and model.output_count == 1:
        probabilities = predict_probabilities(model, source, n_jobs)[0]
    predict = predict_labels if model.is_classifier else predict_values
    prediction = predict(model, source, n_jobs)[0]
    return explain_row(
        display_tree, model.predictor, source, model.estimator_name, prediction, probabilities
    )


def explain_row(
    display_tree: DisplayTree,
    predictor: Predictor,
    source: InputSource,
    model_name: str,
    model_prediction: Any,
    class_probabilities: NDArray[np.float64] | None,
) -> Explanation:
    class_labels = (
        []
        if display_tree.classes is None
        else [to_python_value(label) for label in display_tree.classes]
    )
    visits = list(trace_decision_path(display_tree, predictor, source, model_name))
    steps = tuple(make_explanation_step(display_tree, visit, class_labels) for visit in visits)
    prediction = to_python_value(
        tuple(model_prediction) if isinstance(model_prediction, np.ndarray) else model_prediction
    )
    has_fractional_path = any(visit.fractional_split_count for visit in visits)

    conditions = [
        ["test"],
        [f"all {display_tree.sample_noun}s"],
        *map(wrap_step_condition, visits[1:], steps[1:]),
    ]
    columns = [["value", *(visit.row_value.text for visit in visits)]]
    if has_fractional_path:
        columns.append(["fraction", *(format_percentage(step.fraction) for step in steps)])
    columns += [[f"{display_tree.sample_noun}s", *(format_count(step.size) for step in steps)]]
    if class_probabilities is None or display_tree.is_clipped:
        heading = display_tree.qualify_statistic("prediction")
        columns += [[heading, *(display_tree.format_prediction(step.prediction) for step in steps)]]
    else:
        columns += format_class_columns(display_tree, steps, class_labels, class_probabilities)
    conclusion, probabilities = f"Prediction: {display_tree.format_prediction(prediction)}", None
    if class_probabilities is not None:
        probabilities = dict(zip(class_labels, class_probabilities.tolist(), strict=True))
        conclusion += f" ({display_tree.format_fraction(probabilities[prediction])})"
    has_fractional_rows = not display_tree.is_weighted and any(step.size % 1 for step in steps)
    notes = [MULTIWAY_MISSING_NOTE] if has_fractional_path or has_fractional_rows else []
    lines = [
        *format_table_lines(conditions, columns),
        *notes,
        *display_tree.statistics_notes,
        conclusion,
    ]
    return Explanation(steps, prediction, probabilities, "\n".join(lines))


def format_class_columns(
    display_tree: DisplayTree,
    steps: tuple[ExplanationStep, ...],
    class_labels: list[Any],
    probabilities: NDArray[np.float64],
) -> list[list[str]]:
    """Return a column of counts for each of the most probable classes, and one for the rest."""
    class_order = np.lexsort((-display_tree.tree.value[0, 0], -probabilities)).tolist()
    listed_count = (
        MAX_CLASS_COLUMNS - 1 if len(class_order) > MAX_CLASS_COLUMNS else MAX_CLASS_COLUMNS
    )
    listed_names = {
        class_labels[class_index]: display_tree.class_names[class_index]
        for class_index in sorted(class_order[:listed_count])
    }
    prefix = "weight of " if display_tree.is_weighted else ""
    format_class_count = display_tree.format_class_count
    columns = [
        [prefix + heading, *(format_class_count(step.counts.get(label, 0)) for step in steps)]
        for label, heading in listed_names.items()
    ]
    if len(listed_names) < len(class_labels):
        other_counts = (
            sum(count for label, count in step.counts.items() if label not in listed_names)
            for step in steps
        )
        columns.append([f"{prefix}(others)", *map(format_class_count, other_counts)])
    return columns


def wrap_step_condition(visit: NodeVisit, step: ExplanationStep) -> list[str]:
    """Return the lines of a step's condition, indented below the fractional splits above it."""
    indent = format_indent(visit.fractional_split_count - (visit.row_value.converted_value is None))
    condition = step.test or ""
    # A comma within quotes must not break the line.
    has_quotes = "'" in condition or '"' in condition
    first_line, *continuation_lines = (
        [condition]
        if has_quotes
        else wrap_comma_separated(condition.split(", "), CONDITION_COLUMN_WIDTH)
    )
    return [indent + first_line, *(f"{indent}  {line}" for line in continuation_lines)]


def format_table_lines(conditions: list[list[str]], columns: list[list[str]]) -> Iterator[str]:
    """Yield the table's lines. A step's values are on the first line of its condition."""
    padded_columns = [
        pad_to_common_width([condition[0] for condition in conditions], is_text=True),
        pad_to_common_width(columns[0], is_text=True),
    ]
    padded_columns += [pad_to_common_width(texts, is_text=False) for texts in columns[1:]]
    for condition, texts in zip(conditions, zip(*padded_columns, strict=True), strict=True):
        yield from ("  ".join(texts), *condition[1:])
