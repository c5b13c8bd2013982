"""`fasttree fit --scheduler`: Dask workers read the data, and this process reads only a sample."""

import argparse
import os
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from fasttree._core.criteria.registry import find_criterion_traits
from fasttree._utils.progress import ActivityIndicator
from fasttree.cli import algorithms
from fasttree.cli.cross_validation import EvaluationResult, count_leaves
from fasttree.cli.io.file_reader import infer_input_format
from fasttree.cli.io.output import print_notice
from fasttree.cli.options import FileReadOptions
from fasttree.cli.summary import print_training_summary
from fasttree.cli.training_table import TrainingTable

if TYPE_CHECKING:
    from fasttree.cli.cluster.distributed_table import DistributedTable


def fit_on_cluster(
    options: argparse.Namespace, parameters: dict[str, Any]
) -> tuple[Any, EvaluationResult | None]:
    """Return a local model fitted on all rows, and the scores of one fitted on a training split."""
    check_cluster_options(options, parameters)
    from fasttree.cli.cluster.connection import connect_to_scheduler
    from fasttree.cli.cluster.distributed_table import DistributedTable

    with connect_to_scheduler(options.scheduler) as client:
        with ActivityIndicator("Reading"):
            table = DistributedTable(client, os.path.abspath(options.data), options)
        parameters = table.sample.resolve_parameter_keys(parameters, table.statistics.classes)
        estimator = make_dask_estimator(table.sample, parameters).set_params(client=client)
        print_training_summary(table.sample, table.statistics)
        has_validation_split = (
            options.folds is None
            and table.statistics.validation_row_count
            and table.statistics.training_row_count
        )
        evaluation = evaluate_on_validation_rows(table, estimator) if has_validation_split else None
        print_notice("Fitting on all rows")
        return estimator.fit(*table.to_dask_collections()).to_local(), evaluation


def check_cluster_options(options: argparse.Namespace, parameters: dict[str, Any]) -> None:
    """Reject the options that cannot be distributed, before any connection is made."""
    from fasttree.dask._estimators import UNSUPPORTED_PARAMETER_VALUES

    is_unsupported_by_option = {
        f"--algorithm {options.algorithm}": options.algorithm != "cart",
        f"--folds {options.folds}": options.folds,
    }
    if criterion := find_criterion_traits(parameters.get("criterion")):
        is_unsupported_by_option[f"--criterion {criterion.name}"] = not criterion.has_upper_bounds
    for name, value in UNSUPPORTED_PARAMETER_VALUES.items():
        is_unsupported_by_option[f"{algorithms.format_flag(name)} {value}"] = (
            parameters.get(name) == value
        )
    if option := next(filter(is_unsupported_by_option.get, is_unsupported_by_option), None):
        raise ValueError(f"{option} cannot be distributed. Omit either it or --scheduler.")
    if not options.scheduler.strip():
        raise ValueError("--scheduler is empty. Pass an address, or 'local' for a local cluster.")
    if (
        options.data == "-"
        or infer_input_format(options.data, FileReadOptions.from_arguments(options)) != "parquet"
    ):
        raise ValueError("With --scheduler, DATA must be a Parquet file or a directory of them.")


def make_dask_estimator(sample: TrainingTable, parameters: dict[str, Any]) -> Any:
    import fasttree.dask

    local_estimator = algorithms.make_estimator(
        "cart", {"ccp_alpha": 0.0} | parameters, is_regression=sample.is_regression
    )
    algorithms.check_parameters_used(parameters, [local_estimator])
    categorical_features = [
        name for name, column_type in sample.column_types.items() if column_type == "categories"
    ]
    local_estimator.set_params(categorical_features=categorical_features or None)
    return getattr(fasttree.dask, type(local_estimator).__name__)(**local_estimator.get_params())


def evaluate_on_validation_rows(table: "DistributedTable", estimator: Any) -> EvaluationResult:
    print_notice("Fitting without the held-out rows")
    start = time.perf_counter()
    model = estimator.fit(*table.to_dask_collections(is_validation=False))
    seconds = time.perf_counter() - start
    with ActivityIndicator("Scoring"):
        y_pred, y_true, weights = table.predict_validation_rows(model.to_local())
    weights = weights if table.read_options.weight_name else None
    classes = None
    if not table.sample.is_regression:
        classes = np.union1d(model.classes_, y_true)
        y_true, y_pred = classes.searchsorted(y_true), classes.searchsorted(y_pred)
    leaf_count = count_leaves(model)
    return EvaluationResult(
        y_true,
        y_pred,
        weights,
        classes,
        table.read_options.fold_count,
        1,
        seconds,
        leaf_count,
        None,
    )
