"""`fasttree rank`: rank the columns by the gain of the best split of each."""

import argparse
from typing import TYPE_CHECKING, Any, NamedTuple

import fasttree
from fasttree._export.display.condition_formatting import describe_condition
from fasttree._export.display.formatting import format_value
from fasttree._model.split_conditions import get_split_conditions
from fasttree._utils.progress import ActivityIndicator
from fasttree._utils.result_table import ResultTable
from fasttree.cli.options import add_training_arguments

if TYPE_CHECKING:
    from fasttree.cli.training_table import TrainingTable

SORT_SIGN_BY_METRIC = {"gain": -1, "gain_ratio": -1, "gini_index": 1}  # the best sorts first


class VarianceScore(NamedTuple):
    name: str
    gain: float  # the reduction in variance
    r_squared: float
    split: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA --target COLUMN [options]"
    add_training_arguments(parser)
    parser.add_argument(
        "--sort",
        choices=SORT_SIGN_BY_METRIC,
        default="gain",
        help="the metric to sort by (default: gain)",
    )


def run_command(options: argparse.Namespace) -> None:
    from fasttree.cli.summary import print_field, print_training_summary
    from fasttree.cli.training_table import read_training_table

    table = read_training_table(options, options.task)
    if table.is_regression and options.sort != "gain":
        raise ValueError(f"--sort {options.sort} applies only to classification. See --task.")
    print_training_summary(table)
    scores: list[Any]
    with ActivityIndicator("Measuring"):
        if table.is_regression:
            scores = [score_variance_reduction(table, name) for name in table.column_types]
        else:
            scores = list(fasttree.score_features(table.X, table.y, table.weights))
    if not table.is_regression:
        entropy = fasttree.entropy(table.y, table.weights)
        gini = fasttree.gini(table.y, table.weights)
        text = f"entropy {entropy:.6g} bits, Gini {gini:.6g}"
        print_field("Impurity", f"{text} (weighted)" if table.weight_name else text)
    scores.sort(key=lambda score: SORT_SIGN_BY_METRIC[options.sort] * getattr(score, options.sort))
    rows = [score._replace(name=format_value(score.name)) for score in scores]
    print(f"\n{ResultTable(type(rows[0]), list(zip(*rows, strict=True)))}")


def score_variance_reduction(table: "TrainingTable", name: str) -> VarianceScore:
    single_feature_table = table._replace(X=table.X.select([name]))
    stump = single_feature_table.fit_estimator(fasttree.DecisionTreeRegressor(max_depth=1))
    tree = stump.tree_
    if tree.is_leaf[0]:
        return VarianceScore(name, 0.0, 0.0, "")
    split = describe_condition(get_split_conditions(tree, stump.schema_, 0)[0], is_multiway=False)
    return VarianceScore(name, float(tree.gain[0]), float(tree.gain[0] / tree.impurity[0]), split)
