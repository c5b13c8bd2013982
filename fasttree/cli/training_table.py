"""Conversion of a file's columns to features, a target and weights, and inference of the task."""

import argparse
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fasttree._input.type_inference import ColumnRowCounts, is_identifier_text
from fasttree._utils.progress import ActivityIndicator
from fasttree.cli.batch import ArrowValues, FileBatch, FileColumn
from fasttree.cli.io.file_reader import read_entire_file
from fasttree.cli.options import FileReadOptions, find_class_label
from fasttree.cli.parsing.column_parser import ColumnParser, ColumnType
from fasttree.cli.parsing.text import (
    UNNAMED_COLUMN_PATTERN,
    is_dictionary_array,
    is_string_array,
    resolve_column_name,
    resolve_column_names,
)
from fasttree.cli.parsing.type_inference import (
    convert_to_categorical,
    has_integer_categories,
    has_leading_zeros,
    infer_column_type,
    is_row_identifier,
)

MAX_INFERRED_CLASSES = 20  # an integer target with more distinct values means regression
MIN_ROWS_PER_INFERRED_CLASS = 3
TRAINING_ERROR_HINT = (
    "Fix it, pass it to --missing, or pass the column to --categorical or --ignore."
)
COLUMN_TYPE_BY_OPTION: dict[str, ColumnType] = {
    "numeric": "numbers",
    "categorical": "categories",
    "dates": "dates",
}


class TrainingTable(NamedTuple):
    X: pa.Table
    y: ArrowValues
    weights: NDArray[np.float64] | None
    target_name: str
    weight_name: str | None
    is_regression: bool
    task_reason: str  # why the task was chosen, if the target's type does not determine it
    column_types: dict[str, ColumnType]
    excluded_columns: dict[str, str]  # the reason for each
    unlabeled_row_count: int
    row_numbers: NDArray[np.int64]  # the line or row number of each row in the file

    def filter_rows(self, mask: NDArray[np.bool_]) -> "TrainingTable":
        weights = None if self.weights is None else self.weights[mask]
        X, y = self.X.filter(mask), self.y.filter(mask)
        return self._replace(X=X, y=y, weights=weights, row_numbers=self.row_numbers[mask])

    def fit_estimator(self, estimator: Any) -> Any:
        """Fit `estimator` on all features, including any that it would ignore as identifiers."""
        # --categorical can keep such a column, and a column can be nearly unique in one fold only.
        X = (
            self.X
            if self.weights is None or self.weights.all()
            else self.X.filter(self.weights > 0)
        )
        if identifier_names := [name for name in X.column_names if may_be_identifier(X[name])]:
            estimator.set_params(categorical_features=identifier_names)
        return estimator.fit(self.X, self.y, self.weights)

    def resolve_parameter_keys(
        self, parameters: dict[str, Any], classes: list[Any] | None = None
    ) -> dict[str, Any]:
        """Replace the text keys of class_weight and monotonic_cst with classes and columns."""
        parameters = dict(parameters)
        if isinstance(mapping := parameters.get("class_weight"), dict) and not self.is_regression:
            labels = classes or pc.unique(self.y).to_pylist()
            parameters["class_weight"] = {
                find_class_label(key, labels, "--class-weight"): mapping[key] for key in mapping
            }
        if isinstance(mapping := parameters.get("monotonic_cst"), dict):
            names = [*self.column_types, *self.excluded_columns]
            parameters["monotonic_cst"] = {
                resolve_column_name(key, names, "--monotonic-cst names"): mapping[key]
                for key in mapping
            }
        return parameters


def may_be_identifier(column: ArrowValues) -> bool:
    """Return whether `column` has enough categories to be ignored as an identifier."""
    if not is_dictionary_array(column):
        return False
    category_count = sum(len(chunk.dictionary) for chunk in column.chunks)
    return is_identifier_text(
        category_count, ColumnRowCounts(len(column) - column.null_count, len(column))
    )


class TableStatistics(NamedTuple):
    """The row counts and classes of a table whose partitions stay on the workers."""

    labeled_row_count: int
    unlabeled_row_count: int
    validation_row_count: int  # of positive weight
    training_row_count: int  # of positive weight
    classes: list[Any]


def read_training_table(options: argparse.Namespace, task: str | None) -> TrainingTable:
    with ActivityIndicator("Reading"):
        read_options = FileReadOptions.from_arguments(options)
        batch = read_entire_file(options.data, read_options, [options.target])
        return build_training_table(batch, options, task)


def build_training_table(
    batch: FileBatch, options: argparse.Namespace, task: str | None
) -> TrainingTable:
    target_name = resolve_column_name(options.target, batch.column_names, "--target names")
    weight_name = options.weight and resolve_column_name(
        options.weight, batch.column_names, "--weight names"
    )
    ignored_names = resolve_column_names(options.ignore, batch.column_names, "--ignore")
    explicit_types = get_explicit_column_types(options, batch.column_names)
    if target_name in (weight_name, *ignored_names):
        raise ValueError(
            f"Column {target_name!r} is the target, so it cannot be ignored or a weight."
        )
    if not len(batch.row_numbers):
        raise ValueError("The file has a header, but no rows.")
    if task is None and target_name in explicit_types:
        task = "regression" if explicit_types[target_name] == "numbers" else "classification"

    forced_types: dict[str, ColumnType] = explicit_types | (
        {weight_name: "numbers"} if weight_name else {}
    )
    if task is not None:
        forced_types[target_name] = "numbers" if task == "regression" else "categories"
    names = [
        name for name in batch.column_names if name not in ignored_names or name == weight_name
    ]
    columns, column_types = parse_columns(
        batch, FileReadOptions.from_arguments(options), names, forced_types, target_name
    )

    if column_types[target_name] == "dates":
        raise ValueError(f"The target {target_name!r} contains dates. Pass --task classification.")
    y, is_regression, task_reason = parse_target(
        columns.pop(target_name),
        task,
        has_explicit_type=target_name in explicit_types,
        merge_spellings=options.merge_spellings,
    )
    is_labeled = pc.invert(pc.is_null(y, nan_is_null=True))
    if not pc.any(is_labeled).as_py():
        raise ValueError(f"The target {target_name!r} is missing in every row.")
    weights = (
        parse_weights(columns.pop(weight_name), np.asarray(is_labeled)) if weight_name else None
    )

    features, excluded_columns = {}, dict.fromkeys(ignored_names, "--ignore")
    for name, column in columns.items():
        if column.values.null_count == len(column.values):
            excluded_columns |= {} if UNNAMED_COLUMN_PATTERN.fullmatch(name) else {name: "empty"}
        elif name not in explicit_types and is_row_identifier(name, column.values):
            excluded_columns[name] = "row identifier"
        elif column_types[name] == "categories":
            features[name] = convert_to_categorical(
                column,
                has_explicit_type=name in explicit_types,
                merge_spellings=options.merge_spellings,
            )
        else:
            features[name] = column.values
    if not features:
        hint = " Pass --categorical or --numeric to keep one." if excluded_columns else ""
        reasons = "".join(
            f" {name!r} is left out ({reason})." for name, reason in excluded_columns.items()
        )
        raise ValueError(f"The file has no usable feature column.{reasons}{hint}")

    unlabeled_row_count = len(y) - pc.sum(is_labeled).as_py()
    X, column_types = (
        pa.table(features).combine_chunks(),
        {name: column_types[name] for name in features},
    )
    table = TrainingTable(
        X,
        y,
        weights,
        target_name,
        weight_name or None,
        is_regression,
        task_reason,
        column_types,
        excluded_columns,
        unlabeled_row_count,
        batch.row_numbers,
    )
    return table.filter_rows(np.asarray(is_labeled)) if unlabeled_row_count else table


def parse_columns(
    batch: FileBatch,
    read_options: FileReadOptions,
    names: list[str],
    forced_types: dict[str, ColumnType],
    target_name: str,
) -> tuple[dict[str, FileColumn], dict[str, ColumnType]]:
    """Return the parsed columns and their types, which are inferred unless they are forced."""
    column_parser = ColumnParser(read_options, batch, TRAINING_ERROR_HINT)
    column_types: dict[str, ColumnType] = {}
    parse_types: list[ColumnType] = []
    with column_parser.thread_pool as thread_pool:
        columns = thread_pool.parallel_map(
            lambda name: column_parser.mask_missing_values(batch.get_column(name)), names
        )
        for column in columns:
            column_type, is_untyped = forced_types.get(column.name), not column.has_declared_type
            if (
                column_type is None
                and column.name == target_name
                and is_untyped
                and has_leading_zeros(column)
            ):
                column_type = "categories"  # otherwise the predictions would lose the leading zeros
            column_types[column.name] = column_type = column_type or infer_column_type(column)
            is_integer_coded = (
                column_type == "categories" and is_untyped and has_integer_categories(column)
            )
            parse_types.append("numbers" if is_integer_coded else column_type)
        converted = column_parser.convert_columns(columns, parse_types)
    pairs = zip(columns, converted, strict=True)
    return {
        column.name: column._replace(values=arrow_values) for column, arrow_values in pairs
    }, column_types


def get_explicit_column_types(
    options: argparse.Namespace, names: list[str]
) -> dict[str, ColumnType]:
    explicit_types: dict[str, ColumnType] = {}
    for option, column_type in COLUMN_TYPE_BY_OPTION.items():
        for name in resolve_column_names(getattr(options, option), names, f"--{option}"):
            if explicit_types.setdefault(name, column_type) != column_type:
                raise ValueError(
                    f"Column {name!r} cannot be both {explicit_types[name]} and {column_type}."
                )
    return explicit_types


def parse_target(
    column: FileColumn, task: str | None, *, has_explicit_type: bool, merge_spellings: bool
) -> tuple[ArrowValues, bool, str]:
    """Return y, whether the task is regression, and the reason if the task was inferred."""
    arrow_values = column.values
    if (
        is_string_array(arrow_values)
        or is_dictionary_array(arrow_values)
        or pa.types.is_temporal(arrow_values.type)
    ):
        if task is None and is_row_identifier(column.name, arrow_values):
            raise ValueError(
                f"The target {column.name!r} has a different value in nearly every row. "
                "Pass --task classification if those are classes."
            )
        if task != "regression":
            y = convert_to_categorical(
                column,
                has_explicit_type=has_explicit_type,
                merge_spellings=merge_spellings,
                is_target=True,
            )
            return y, False, ""
    if arrow_values.type == pa.bool_() and task != "regression":
        return arrow_values, False, ""

    values = arrow_values.cast(pa.float64(), safe=False).to_numpy()
    non_missing = values[~np.isnan(values)]
    if np.isinf(non_missing).any():
        raise ValueError(
            f"The target is infinite in {column.get_location(np.isinf(values).argmax())}."
        )
    is_integer, reason = bool((non_missing == np.floor(non_missing)).all()), ""
    if task is None and is_integer:
        distinct_count = len(pc.unique(pa.array(non_missing)))
        has_few_values = distinct_count <= max(
            2, min(MAX_INFERRED_CLASSES, len(non_missing) / MIN_ROWS_PER_INFERRED_CLASS)
        )
        task = "classification" if has_few_values else "regression"
        reason = f"it has {distinct_count:,} distinct integers; --task overrides"
    if task != "classification":
        return pa.chunked_array([values]), True, reason
    arrow_values = pc.if_else(np.isnan(values), None, arrow_values)
    if pa.types.is_integer(arrow_values.type):
        return arrow_values, False, reason
    # Classifiers reject non-integer floats as continuous targets, so these classes become text.
    return arrow_values.cast(pa.int64() if is_integer else pa.string()), False, reason


def parse_weights(column: FileColumn, is_labeled: NDArray[np.bool_]) -> NDArray[np.float64]:
    weights = np.asarray(column.values.cast(pa.float64(), safe=False))
    if (is_invalid := is_labeled & ~((weights >= 0) & (weights < np.inf))).any():
        location = column.get_location(int(is_invalid.argmax()))
        raise ValueError(
            f"Column {column.name!r}, {location}: a weight must be finite and at least 0."
        )
    return weights
