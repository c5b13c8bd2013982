"""`fasttree predict`: predict in batches, so that memory does not grow with the file."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from fasttree._estimators.base import get_fitted_model
from fasttree._model.prediction import predict_labels_and_probabilities
from fasttree._utils.progress import ActivityIndicator
from fasttree.cli.io.output import check_output_path, open_output, print_notice
from fasttree.cli.options import FileReadOptions, add_input_arguments, add_repeatable_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL DATA [--output FILE] [options]"
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file that `fasttree fit` or `model.save` wrote")
    add_input_arguments(parser)
    add("-o", "--output", metavar="FILE", help="the output file (default: standard output)")
    add(
        "-p", "--probabilities", action="store_true", help="add a probability column for each class"
    )
    add_repeatable_option(parser, "--keep", "COLUMNS", "columns of DATA to copy, such as an ID")


def run_command(options: argparse.Namespace) -> None:
    import pyarrow as pa

    from fasttree.cli.io.csv_writer import format_csv_lines
    from fasttree.cli.io.file_reader import read_batches
    from fasttree.cli.parsing.schema_converter import SchemaConverter, get_feature_names
    from fasttree.cli.parsing.text import resolve_column_names
    from fasttree.storage import load

    check_output_path(options.output, options.model, options.data)
    model: Any = load(options.model)
    if options.probabilities and not hasattr(model, "predict_proba"):
        raise ValueError("--probabilities requires a classifier, but the model is a regressor.")
    missing_markers = set(model.schema_.missing_words).difference(options.not_missing)
    read_options = FileReadOptions.from_arguments(options)._replace(
        missing=[*missing_markers, *options.missing]
    )
    row_count = 0
    with (
        closing(
            read_batches(options.data, read_options, get_feature_names(model.schema_))
        ) as batches,
        open_output(options.output) as file,
        ActivityIndicator(
            "Predicting", is_enabled=bool(options.output) or not sys.stdout.isatty()
        ) as activity,
    ):
        first_batch = next(batches)
        copied_names = resolve_column_names(options.keep, first_batch.column_names, "--keep")
        converter = SchemaConverter(model.schema_, read_options, first_batch, copied_names)
        output_names = [
            *copied_names,
            *get_output_column_names(model, with_probabilities=options.probabilities),
        ]
        if conflicts := set(copied_names) & set(output_names[len(copied_names) :]):
            raise ValueError(
                f"--keep names {min(conflicts)!r}, which is also the name of an output column."
            )
        header = format_csv_lines([pa.array([name]) for name in output_names])
        for batch in chain([first_batch], batches):
            if len(batch.row_numbers):
                predicted_columns = predict_output_columns(
                    model, converter.convert_batch(batch), with_probabilities=options.probabilities
                )
                copied_columns = [batch.table[name] for name in copied_names]
                file.write(
                    header + format_csv_lines([*copied_columns, *map(pa.array, predicted_columns)])
                )
                header, row_count = b"", row_count + len(batch.row_numbers)
                activity.label = f"Predicting: {row_count:,} rows"
        file.write(header)
    for notice in converter.describe_unseen_categories():
        print_notice(notice)


def get_output_column_names(model: Any, *, with_probabilities: bool) -> list[str]:
    output_count = model.n_outputs_
    suffixes = [f"_{output + 1}" for output in range(output_count)] if output_count > 1 else [""]
    names = [f"prediction{suffix}" for suffix in suffixes]
    if with_probabilities:
        for suffix, classes in zip(
            suffixes, get_fitted_model(model).classes_by_output, strict=True
        ):
            names += [f"probability{suffix}_{label}" for label in classes]
    return names


def predict_output_columns(model: Any, X: Any, *, with_probabilities: bool) -> Iterator[Any]:
    """Yield the values of each column that `get_output_column_names` lists."""
    predicted, probabilities = (
        predict_labels_and_probabilities(get_fitted_model(model), X, model.n_jobs)
        if with_probabilities
        else (model.predict(X), [])
    )
    for results in (predicted.reshape(X.row_count, -1), *probabilities):
        yield from results.T
