"""`fasttree fit`: fit a model on all rows, and score copies of it on validation rows."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fasttree._estimators.base import get_fitted_model
from fasttree._export.display.display_tree import build_display_tree
from fasttree._export.display.formatting import format_count_with_noun, format_value
from fasttree.cli import algorithms
from fasttree.cli.io.output import check_output_path, is_standard_output
from fasttree.cli.options import add_training_arguments, make_integer_parser

if TYPE_CHECKING:
    from fasttree.cli.cross_validation import EvaluationResult

MAX_TREE_LINES = 60  # the default limit of the printed tree
MAX_LISTED_IMPORTANCES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA --target COLUMN [--algorithm NAME] [--output MODEL] [options]"
    add_training_arguments(parser)
    add = parser.add_argument
    add(
        "-a",
        "--algorithm",
        choices=algorithms.ESTIMATOR_NAMES,
        default="cart",
        help="the algorithm (default: cart)",
    )
    add("-o", "--output", metavar="MODEL", help="the file to save the model in")
    add(
        "--folds",
        type=make_integer_parser(0),
        metavar="K",
        help="the number of cross-validation folds; 0 skips scoring",
    )
    add(
        "--show-depth",
        type=make_integer_parser(0),
        metavar="N",
        help="the depth of the printed tree (default: at most about 60 lines)",
    )
    add(
        "--scheduler",
        metavar="ADDRESS",
        help="the address of a Dask scheduler for CART; 'local' starts a local cluster",
    )
    algorithms.add_parameter_arguments(parser)


def run_command(options: argparse.Namespace) -> None:
    from fasttree.cli import summary

    algorithm = options.algorithm
    parameters = algorithms.get_explicit_parameters(options, [algorithm])
    if options.output and is_standard_output(options.output):
        raise ValueError("--output must be a file. A model cannot be saved to standard output.")
    if options.folds == 1:
        raise ValueError("--folds must be at least 2, or 0 to skip scoring.")
    check_output_path(options.output, options.data)
    if options.scheduler is None:
        model, evaluation = fit_locally(options, parameters)
        is_cross_validated = algorithm == "cart" and parameters.get("ccp_alpha", "cv") == "cv"
        pruning_description = describe_cross_validated_pruning(model) if is_cross_validated else ""
    else:
        from fasttree.cli.cluster import fit_on_cluster

        model, evaluation = fit_on_cluster(options, parameters)
        pruning_description = describe_explicit_pruning(model.ccp_alpha_)
    if options.output:
        from fasttree.storage import save

        model.schema_ = replace(model.schema_, missing_words=tuple(options.missing))
        save(model, options.output)

    print(
        f"\n{format_truncated_tree(model, options.show_depth)}\n" if hasattr(model, "tree_") else ""
    )
    summary.print_field("Model", f"{algorithm}, {describe_model_size(model)}{pruning_description}")
    if importances := format_top_importances(model):
        is_weighted = options.weight or parameters.get("class_weight")
        summary.print_field(
            "Importance", f"{importances} (weighted)" if is_weighted else importances
        )
    if hasattr(model, "oob_score_"):
        score_name = "weighted score" if options.weight else "score"
        summary.print_field("Out of bag", f"{score_name} {model.oob_score_:.3f}")
    if options.output:
        summary.print_field("Saved", f"{format_value(options.output)}, fitted on all rows")
    if evaluation is not None:
        summary.print_evaluation(evaluation)
    elif options.scheduler is not None:
        reason = "--folds 0" if options.folds == 0 else "too few rows"
        summary.print_field("Held out", f"none, so the tree has no validation score ({reason})")


def fit_locally(
    options: argparse.Namespace, parameters: dict[str, Any]
) -> tuple[Any, "EvaluationResult | None"]:
    from fasttree.cli.cross_validation import cross_validate, fit_with_progress
    from fasttree.cli.summary import print_training_summary
    from fasttree.cli.training_table import read_training_table

    table = read_training_table(
        options, options.task or algorithms.get_required_task([options.algorithm])
    )
    parameters = table.resolve_parameter_keys(parameters)
    estimator = algorithms.make_estimator(
        options.algorithm, parameters, is_regression=table.is_regression
    )
    algorithms.check_parameters_used(parameters, [estimator])
    print_training_summary(table)

    evaluation = cross_validate(table, estimator, "Scoring", options.folds)
    # A single fold is scored only on a large table, where the last tenth of the rows barely changes
    # the selected alpha. Reusing it saves a cross-validation.
    alpha_override = (
        get_alpha_override(evaluation.last_model)
        if evaluation and evaluation.scored_fold_count == 1
        else {}
    )
    return fit_with_progress(table, estimator, "Fitting", **alpha_override), evaluation


def format_truncated_tree(model: Any, depth: int | None) -> str:
    if depth is not None:
        return str(model.to_text(depth))
    depth = max(
        build_display_tree(get_fitted_model(model)).find_max_depth_for_node_count(MAX_TREE_LINES), 1
    )
    if depth >= model.get_depth():
        return str(model.to_text(depth))
    return f"{model.to_text(depth)}\n\nShown to depth {depth}; --show-depth shows more."


def get_alpha_override(model: Any) -> dict[str, float]:
    return {"ccp_alpha": model.ccp_alpha_} if hasattr(model, "pruning_table_") else {}


def describe_model_size(model: Any) -> str:
    from fasttree.cli.cross_validation import count_leaves

    size = format_count_with_noun(count_leaves(model), "leaf", "leaves")
    if hasattr(model, "tree_"):
        return f"{size}, depth {model.get_depth()}"
    return f"{format_count_with_noun(len(get_fitted_model(model).trees), 'tree')}, {size}"


def describe_cross_validated_pruning(model: Any) -> str:
    hint = "; --ccp-alpha 0 keeps every split" if model.get_n_leaves() == 1 else ""
    return f", pruned by cross-validation (alpha {model.ccp_alpha_:.3g}){hint}"


def describe_explicit_pruning(alpha: float) -> str:
    if alpha:
        return f", pruned with the given alpha {alpha:.3g}, which was not cross-validated"
    return (
        ", not pruned, as a cluster does not cross-validate alpha; "
        "--ccp-alpha, --max-depth and --min-samples-leaf make it smaller"
    )


def format_top_importances(model: Any) -> str:
    importances = model.feature_importances_
    top_features = [
        feature
        for feature in np.argsort(-importances, kind="stable")[:MAX_LISTED_IMPORTANCES]
        if importances[feature] >= 0.005
    ]
    return ", ".join(
        f"{format_value(model.schema_.get_feature_name(feature))} {importances[feature]:.0%}"
        for feature in top_features
    )
