"""`fasttree compare`: cross-validate several algorithms on the same folds."""

import argparse
from typing import Any, NamedTuple

from fasttree._export.display.formatting import format_percentage
from fasttree._utils.result_table import FormattedNumber, ResultTable
from fasttree.cli import algorithms
from fasttree.cli.options import add_training_arguments, make_integer_parser


class ClassifierComparisonRow(NamedTuple):
    algorithm: str
    accuracy: Any
    standard_error: Any
    leaves: Any
    seconds: Any


class RegressorComparisonRow(NamedTuple):
    algorithm: str
    r_squared: Any
    rmse: Any
    leaves: Any
    seconds: Any


def parse_algorithm_names(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    if unknown_names := [name for name in names if name not in algorithms.ESTIMATOR_NAMES]:
        valid_names = ", ".join(algorithms.ESTIMATOR_NAMES)
        raise argparse.ArgumentTypeError(f"{unknown_names[0]!r} is not one of {valid_names}")
    return names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA --target COLUMN [options]"
    add_training_arguments(parser)
    add = parser.add_argument
    add(
        "--algorithms",
        type=parse_algorithm_names,
        metavar="NAMES",
        help="the algorithms to compare, such as cart,forest (default: all)",
    )
    add(
        "--folds",
        type=make_integer_parser(2),
        default=10,
        metavar="K",
        help="the number of cross-validation folds (default: 10)",
    )
    algorithms.add_parameter_arguments(parser)


def run_command(options: argparse.Namespace) -> None:
    from fasttree.cli.cross_validation import cross_validate
    from fasttree.cli.summary import (
        describe_scoring,
        print_baseline_accuracy,
        print_field,
        print_training_summary,
    )
    from fasttree.cli.training_table import read_training_table

    names = options.algorithms or list(algorithms.ESTIMATOR_NAMES)
    parameters = algorithms.get_explicit_parameters(options, names)
    table = read_training_table(options, options.task or algorithms.get_required_task(names))
    if table.is_regression and not options.algorithms:
        names = [name for name in names if not algorithms.get_required_task([name])]
    parameters = table.resolve_parameter_keys(parameters)
    estimators = [
        algorithms.make_estimator(name, parameters, is_regression=table.is_regression)
        for name in names
    ]
    algorithms.check_parameters_used(parameters, estimators)
    print_training_summary(table)

    rows = []
    for name, estimator in zip(names, estimators, strict=True):
        if (evaluation := cross_validate(table, estimator, name, options.folds)) is None:
            raise ValueError("Cross-validation needs at least two rows.")
        if table.is_regression:
            statistics = [f"{evaluation.score:.3f}", f"{evaluation.rmse_and_mae[0]:.4g}"]
        else:
            statistics = [format_percentage(evaluation.score), f"{evaluation.standard_error:.1%}"]
        statistics += [f"{evaluation.mean_leaf_count:,.0f}", f"{evaluation.mean_fit_seconds:.3f}"]
        rows.append((name, *map(FormattedNumber, statistics)))
    assert evaluation is not None
    print_field(
        "Held out", f"{describe_scoring(evaluation)}; leaves and seconds are those of one fit"
    )
    print_baseline_accuracy(evaluation)
    record_type: Any = RegressorComparisonRow if table.is_regression else ClassifierComparisonRow
    print(f"\n{ResultTable(record_type, list(zip(*rows, strict=True)))}")
