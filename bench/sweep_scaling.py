"""How fit time per tree level and memory grow when the row count grows tenfold."""

import ctypes
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import fmean
from typing import NamedTuple

from bench.measure import measure_best_time, measure_first_fit
from bench.peers import PEERS
from bench.report import format_duration, format_markdown_row
from bench.sweep_shapes import ESTIMATOR_CONFIGS, DatasetShape, warm_up_peer
from bench.workloads import MILLION

ROW_COUNTS = 10_000, 100_000, MILLION
EXTRA_ROW_COUNTS = dict.fromkeys(["classes", "numbers", "boosting"], (10 * MILLION,))
SCALING_TABLE_HEADER = (
    "| Estimator | Rows | Fit | Mean depth | Extra MB | Time per level | Memory |\n"
    "|---|--:|--:|--:|--:|--:|--:|"
)


class FitCost(NamedTuple):
    seconds: float
    mean_path_length: float  # the mean depth of a training row's leaf
    extra_megabytes: float | None


def measure_fit_cost(estimator_name: str, row_count: int) -> FitCost:
    config = ESTIMATOR_CONFIGS[estimator_name]
    fit = PEERS[config.fasttree_peer_name].prepare_fit(
        DatasetShape(row_count).make_data(is_regression=config.is_regression), **config.parameters
    )
    warm_up_peer(estimator_name, config.fasttree_peer_name)
    # Otherwise a small fit would reuse the memory that was freed after generating its data.
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    model, seconds, megabytes = measure_first_fit(fit)
    weights = [tree.weighted_n_node_samples for tree in model.get_trees()]
    mean_path_length = fmean(node_weights[1:].sum() / node_weights[0] for node_weights in weights)
    return FitCost(measure_best_time(fit, seconds, budget_seconds=0.5), mean_path_length, megabytes)


def format_scaling_factors(cost: FitCost, previous_cost: FitCost | None) -> list[str]:
    if previous_cost is None:
        return ["", ""]
    time_factor = (
        cost.seconds
        / cost.mean_path_length
        / (previous_cost.seconds / previous_cost.mean_path_length)
    )
    memory_factor = (
        cost.extra_megabytes / previous_cost.extra_megabytes
        if cost.extra_megabytes and previous_cost.extra_megabytes
        else 0
    )
    return [f"{time_factor:.1f}x", f"{memory_factor:.1f}x" if memory_factor else ""]


def generate_scaling_table(estimator_names: list[str]) -> Iterator[str]:
    yield SCALING_TABLE_HEADER
    for estimator_name in estimator_names:
        previous_cost = None
        for row_count in ROW_COUNTS + EXTRA_ROW_COUNTS.get(estimator_name, ()):
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                cost = executor.submit(measure_fit_cost, estimator_name, row_count).result()
            values = [
                estimator_name,
                f"{row_count:,}",
                format_duration(cost.seconds),
                f"{cost.mean_path_length:.1f}",
            ]
            values += ["" if cost.extra_megabytes is None else f"{cost.extra_megabytes:,.1f}"]
            yield format_markdown_row(values + format_scaling_factors(cost, previous_cost))
            previous_cost = cost
