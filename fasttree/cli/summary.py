"""The printed summaries of the training data and of a model's validation scores."""

import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from fasttree._export.display.formatting import (
    format_count_with_noun,
    format_percentage,
    format_value,
)
from fasttree._utils.result_table import FormattedNumber, ResultTable
from fasttree.cli.cross_validation import EvaluationResult
from fasttree.cli.parsing.numbers import is_numeric_text
from fasttree.cli.parsing.text import is_string_array
from fasttree.cli.training_table import TableStatistics, TrainingTable

LINE_WIDTH = 100
HEADING_WIDTH = 12
MAX_LISTED_NAMES = 60
MAX_LISTED_CLASSES = 30


class ClassMetrics(NamedTuple):
    label: str
    rows: FormattedNumber
    recall: FormattedNumber
    precision: FormattedNumber


class WeightedClassMetrics(NamedTuple):
    label: str
    rows: FormattedNumber
    weighted_recall: FormattedNumber
    weighted_precision: FormattedNumber


def print_field(heading: str, text: str) -> None:
    initial_indent, subsequent_indent = f"{heading + ':':{HEADING_WIDTH}}", " " * HEADING_WIDTH
    wrapper = textwrap.TextWrapper(
        LINE_WIDTH, initial_indent, subsequent_indent, break_long_words=False
    )
    wrapper.break_on_hyphens = False
    print(wrapper.fill(text), flush=True)


def format_truncated_list(items: Iterable[str]) -> str:
    items = list(items)
    hidden_count = len(items) - MAX_LISTED_NAMES
    text = ", ".join(items[:MAX_LISTED_NAMES])
    return f"{text} and {hidden_count:,} more" if hidden_count > 0 else text


def print_training_summary(table: TrainingTable, statistics: TableStatistics | None = None) -> None:
    """Print the task, the row count and the column types.

    If `statistics` is not None, it describes a distributed table of which `table` is a sample.
    """
    print_field("Task", describe_task(table, statistics))
    print_field("Rows", describe_rows(table, statistics))
    for column_type in ("numbers", "dates", "categories"):
        descriptions = [
            format_value(name) if statistics else describe_column(name, table)
            for name in table.column_types
            if table.column_types[name] == column_type
        ]
        if descriptions:
            print_field(column_type.title(), format_truncated_list(descriptions))
    if table.weight_name:
        weight_name = format_value(table.weight_name)
        print_field("Weights", f"{weight_name}; scores are weighted, but row counts are not")
    if exclusions := table.excluded_columns.items():
        descriptions = [f"{format_value(name)} ({reason})" for name, reason in exclusions]
        print_field("Left out", format_truncated_list(descriptions))


def describe_task(table: TrainingTable, statistics: TableStatistics | None) -> str:
    task = "regression" if table.is_regression else "classification"
    text = f"{task} of {format_value(table.target_name)}"
    if reason := table.task_reason:
        return f"{text} (in a sample, {reason})" if statistics else f"{text} ({reason})"
    if table.is_regression:
        return text
    classes = statistics.classes if statistics else pc.unique(table.y)
    return f"{text} ({format_count_with_noun(len(classes), 'class', 'classes')})"


def describe_rows(table: TrainingTable, statistics: TableStatistics | None) -> str:
    row_count = statistics.labeled_row_count if statistics else len(table.y)
    text = f"{row_count:,}"
    if unlabeled_count := (statistics or table).unlabeled_row_count:
        text += f", and {unlabeled_count:,} left out that have no {format_value(table.target_name)}"
    if len(table.y) < row_count:
        text += f"; the column types were inferred from a sample of {len(table.y):,}"
    return text


def describe_column(name: str, table: TrainingTable) -> str:
    """Return the column's name, with its category count if it is categorical."""
    if table.column_types[name] != "categories":
        return format_value(name)
    categories = pc.unique(table.X[name]).drop_null()
    details = f"{len(categories):,}"
    texts = categories.to_pylist() if is_string_array(table.X[name]) else []
    if numeric_count := sum(map(is_numeric_text, texts)):
        details += f", {numeric_count:,} of them written as numbers"
    return f"{format_value(name)} ({details})"


def describe_scoring(evaluation: EvaluationResult) -> str:
    """Return the name of the validation method, with a suffix if the scores are weighted."""
    return (
        evaluation.method_description
        if evaluation.weights is None
        else f"{evaluation.method_description}, weighted scores"
    )


def print_evaluation(evaluation: EvaluationResult) -> None:
    if evaluation.classes is None:
        errors = "root mean squared error {:.4g}, mean absolute error {:.4g}".format(
            *evaluation.rmse_and_mae
        )
        print_field(
            "Held out", f"R² {evaluation.score:.3f}, {errors} ({describe_scoring(evaluation)})"
        )
        return
    accuracy = f"accuracy {format_percentage(evaluation.score)} ± {evaluation.standard_error:.1%}"
    print_field("Held out", f"{accuracy} ({describe_scoring(evaluation)})")
    print_baseline_accuracy(evaluation)
    true_weights = evaluation.sum_weights_by_class(evaluation.y_true)
    predicted_weights = evaluation.sum_weights_by_class(evaluation.y_pred)
    correct_weights = evaluation.sum_weights_by_class(
        evaluation.y_true, evaluation.y_true == evaluation.y_pred
    )
    listed_classes = np.sort(np.argsort(-true_weights, kind="stable")[:MAX_LISTED_CLASSES])
    row_counts = np.bincount(evaluation.y_true, minlength=len(true_weights))
    columns = [
        [format_value(label) for label in evaluation.classes[listed_classes]],
        [FormattedNumber(f"{count:,}") for count in row_counts[listed_classes]],
        list(map(format_ratio, correct_weights[listed_classes], true_weights[listed_classes])),
        list(map(format_ratio, correct_weights[listed_classes], predicted_weights[listed_classes])),
    ]
    record_type: Any = ClassMetrics if evaluation.weights is None else WeightedClassMetrics
    print(f"\n{ResultTable(record_type, columns)}")
    if len(listed_classes) < len(true_weights):
        print(f"... and {len(true_weights) - len(listed_classes):,} rarer classes")


def print_baseline_accuracy(evaluation: EvaluationResult) -> None:
    if evaluation.classes is not None:
        true_weights = evaluation.sum_weights_by_class(evaluation.y_true)
        majority_class = format_value(evaluation.classes[true_weights.argmax()])
        accuracy = format_ratio(true_weights.max(), true_weights.sum())
        text = f"accuracy {accuracy} by always predicting {majority_class}"
        print_field("Baseline", text if evaluation.weights is None else f"{text} (weighted)")


def format_ratio(numerator: float, denominator: float) -> FormattedNumber:
    return FormattedNumber(format_percentage(numerator / denominator) if denominator else "-")
