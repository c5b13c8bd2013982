"""Benchmark every estimator on many dataset shapes, ranked by speedup over the fastest peer."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import closing
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import product
from multiprocessing import get_context
from operator import attrgetter
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from bench.measure import BenchmarkResult, measure_best_time, time_call
from bench.peers import PEERS
from bench.report import describe_environment, format_duration, format_markdown_row
from bench.sweep_scaling import generate_scaling_table
from bench.sweep_shapes import DATASET_SHAPES, ESTIMATOR_CONFIGS, warm_up_peer
from fasttree._core.common.tuning import override_tuning

TIME_FIELD_BY_OPERATION = {
    "fit": "fit_seconds",
    "predict": "predict_seconds",
    "one row": "one_row_seconds",
}
RERUN_SPEEDUP_THRESHOLD, RERUN_COUNT = 1.2, 3
UNBINNED_PEER_NAMES = {"onedal-forest": "onedal-forest-unbinned"}
SPEEDUP_TABLE_HEADER = (
    "| Speedup | Estimator | Shape | Operation | fasttree | Peer | Peer time | Peer leaves |\n"
    "|--:|---|---|---|--:|---|--:|--:|"
)


class Speedup(NamedTuple):
    ratio: float
    estimator_name: str
    shape_name: str
    operation: str
    fasttree_seconds: float
    peer_name: str
    leaf_ratio: float  # far from 1 if binning makes the peer grow different trees
    is_comparable: bool  # False if has_much_smaller_trees is true for the peer

    def __str__(self) -> str:
        values = [
            f"{self.ratio:.2f}x",
            self.estimator_name,
            self.shape_name,
            self.operation,
            format_duration(self.fasttree_seconds),
            self.peer_name,
            format_duration(self.fasttree_seconds * self.ratio),
            f"{self.leaf_ratio:.0%}",
        ]
        return format_markdown_row(values)


def time_case(estimator_name: str, shape_name: str, peer_name: str) -> BenchmarkResult:
    config, shape = ESTIMATOR_CONFIGS[estimator_name], DATASET_SHAPES[shape_name]
    data = shape.make_data(is_regression=config.is_regression)
    result = BenchmarkResult(f"{estimator_name}:{shape_name}", peer_name)
    with override_tuning(**shape.tuning):
        fit = PEERS[peer_name].prepare_fit(data, **config.parameters | shape.parameters)
        warm_up_peer(estimator_name, peer_name)
        model, seconds = time_call(fit)
        result.leaf_count = int(model.count_leaves())
        if config.fasttree_peer_name == "fasttree-forest":
            result.max_depth = max(
                (int(tree.max_depth) for tree in model.get_trees()), default=None
            )
        if model.reported_fit_seconds is not None:  # external programs report only the fit time
            result.fit_seconds = model.reported_fit_seconds or None
            return result
        result.fit_seconds = measure_best_time(fit, seconds, budget_seconds=0.1)
        result.predict_seconds = measure_best_time(
            partial(model.predict, data.X), budget_seconds=0.03
        )
        result.one_row_seconds = measure_best_time(
            partial(model.predict, data.X[:1]), budget_seconds=0.01
        )
    return result


def has_much_smaller_trees(peer_result: BenchmarkResult, fasttree_result: BenchmarkResult) -> bool:
    """Return whether a binned forest has under half of fasttree's leaf count or depth."""
    sizes = (
        (peer_result.leaf_count, fasttree_result.leaf_count),
        (peer_result.max_depth, fasttree_result.max_depth),
    )
    return peer_result.peer_name in (*UNBINNED_PEER_NAMES, *UNBINNED_PEER_NAMES.values()) and any(
        peer_size and fasttree_size and 2 * peer_size < fasttree_size
        for peer_size, fasttree_size in sizes
    )


class LibraryProcessPool:
    """One persistent process for each library, since startup takes longer than most fits."""

    def __init__(self) -> None:
        create_executor = partial(ProcessPoolExecutor, 1, get_context("spawn"))
        self.executors: dict[str, ProcessPoolExecutor] = defaultdict(create_executor)
        self.is_installed = cache(lambda peer_name: PEERS[peer_name].find_version() is not None)

    def time_peers(self, estimator_name: str, shape_name: str) -> list[BenchmarkResult]:
        """Time fasttree, then each peer. A peer with much smaller trees is also timed unbinned."""
        config, shape = ESTIMATOR_CONFIGS[estimator_name], DATASET_SHAPES[shape_name]
        peer_names = [
            peer_name
            for peer_name in config.peer_names
            if peer_name in (shape.allowed_peer_names or config.peer_names)
        ]
        time_peer = partial(self.time_peer, estimator_name, shape_name)
        fasttree_result, *peer_results = map(
            time_peer, filter(self.is_installed, [config.fasttree_peer_name, *peer_names])
        )
        unbinned_results = [
            time_peer(UNBINNED_PEER_NAMES[result.peer_name])
            for result in peer_results
            if has_much_smaller_trees(result, fasttree_result)
        ]
        return [fasttree_result, *peer_results, *unbinned_results]

    def time_peer(self, estimator_name: str, shape_name: str, peer_name: str) -> BenchmarkResult:
        """Time one peer. If it raises an exception, its result has a note and no times."""
        library = PEERS[peer_name].library
        future = self.executors[library].submit(time_case, estimator_name, shape_name, peer_name)
        error = future.exception()
        if error is None or peer_name == ESTIMATOR_CONFIGS[estimator_name].fasttree_peer_name:
            return future.result()
        if isinstance(error, BrokenExecutor):
            del self.executors[library]
        return BenchmarkResult(f"{estimator_name}:{shape_name}", peer_name, note=repr(error))

    def close(self) -> None:
        for executor in self.executors.values():
            executor.shutdown()


def compute_speedups(
    estimator_name: str,
    shape_name: str,
    fasttree_result: BenchmarkResult,
    *peer_results: BenchmarkResult,
) -> Iterator[Speedup]:
    """Yield the speedups over the fastest comparable peer and the fastest with smaller trees."""
    for (operation, field), is_comparable in product(
        TIME_FIELD_BY_OPERATION.items(), [True, False]
    ):
        candidates = [
            result
            for result in peer_results
            if getattr(result, field)
            and has_much_smaller_trees(result, fasttree_result) != is_comparable
        ]
        if candidates:
            fastest_result, seconds = (
                min(candidates, key=attrgetter(field)),
                getattr(fasttree_result, field),
            )
            ratio, leaf_ratio = (
                getattr(fastest_result, field) / seconds,
                fastest_result.leaf_count / fasttree_result.leaf_count,
            )
            yield Speedup(
                ratio,
                estimator_name,
                shape_name,
                operation,
                seconds,
                fastest_result.peer_name,
                leaf_ratio,
                is_comparable,
            )


def merge_fastest_times(*runs: BenchmarkResult) -> BenchmarkResult:
    times = {
        field: [getattr(run, field) for run in runs] for field in TIME_FIELD_BY_OPERATION.values()
    }
    return replace(
        runs[0], **{field: min(values) for field, values in times.items() if all(values)}
    )


def compare_with_peers(
    process_pool: LibraryProcessPool, estimator_name: str, shape_name: str
) -> list[BenchmarkResult]:
    """Time all peers, and repeat that if a speedup is small, since short timings are noisy."""
    runs = [process_pool.time_peers(estimator_name, shape_name)]
    if any(
        speedup.ratio < RERUN_SPEEDUP_THRESHOLD
        for speedup in compute_speedups(estimator_name, shape_name, *runs[0])
    ):
        runs += [process_pool.time_peers(estimator_name, shape_name) for _ in range(RERUN_COUNT)]
    return list(map(merge_fastest_times, *runs))


def summarize_speedups(speedups: list[Speedup]) -> Iterator[str]:
    """Yield a table of the geometric mean of the speedups, with their minimum in parentheses."""
    groups = {name: [name] for name in ESTIMATOR_CONFIGS}
    groups["CART"] = ["classes", "numbers"]
    groups["single trees"] = [
        name for name, config in ESTIMATOR_CONFIGS.items() if not config.is_ensemble
    ]
    yield format_markdown_row(["Estimator", *map(str.capitalize, TIME_FIELD_BY_OPERATION)])
    yield f"|---|{'--:|' * len(TIME_FIELD_BY_OPERATION)}"
    for name, estimator_names in groups.items():
        ratios_by_operation = [
            [
                speedup.ratio
                for speedup in speedups
                if speedup.estimator_name in estimator_names and speedup.operation == operation
            ]
            for operation in TIME_FIELD_BY_OPERATION
        ]
        if any(ratios_by_operation):
            values = [
                f"{geometric_mean(ratios):.1f}x ({min(ratios):.2f}x)" if ratios else ""
                for ratios in ratios_by_operation
            ]
            yield format_markdown_row([name, *values])


def run_sweep(
    estimator_names: list[str], shape_names: list[str]
) -> tuple[list[BenchmarkResult], list[Speedup]]:
    results, speedups = [], []
    with closing(LibraryProcessPool()) as process_pool:
        for shape_name, estimator_name in product(shape_names, estimator_names):
            if estimator_name in DATASET_SHAPES[shape_name].estimator_names:
                case_results = compare_with_peers(process_pool, estimator_name, shape_name)
                results += case_results
                speedups += (
                    case_speedups := list(
                        compute_speedups(estimator_name, shape_name, *case_results)
                    )
                )
                print(*case_speedups, sep="\n", flush=True)
    return results, sorted(speedups)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help=f"estimators ({', '.join(ESTIMATOR_CONFIGS)}) and shapes "
        f"({', '.join(DATASET_SHAPES)}, scaling); each defaults to all",
    )
    parser.add_argument(
        "--output", type=Path, default=Path("bench/results"), help="the output directory"
    )
    options = parser.parse_args()
    shape_names = [*DATASET_SHAPES, "scaling"]
    if unknown_names := [
        name for name in options.names if name not in [*ESTIMATOR_CONFIGS, *shape_names]
    ]:
        parser.error(f"neither an estimator nor a shape: {', '.join(unknown_names)}")
    estimator_names = [name for name in ESTIMATOR_CONFIGS if name in options.names] or list(
        ESTIMATOR_CONFIGS
    )
    shape_names = [name for name in shape_names if name in options.names] or shape_names
    options.output.mkdir(parents=True, exist_ok=True)

    results, speedups = run_sweep(
        estimator_names, [name for name in shape_names if name in DATASET_SHAPES]
    )
    (options.output / "sweep.json").write_text(json.dumps(list(map(asdict, results)), indent=1))
    comparable_speedups = [speedup for speedup in speedups if speedup.is_comparable]
    sections = (
        [
            [*summarize_speedups(comparable_speedups)],
            [SPEEDUP_TABLE_HEADER, *map(str, comparable_speedups)],
        ]
        if comparable_speedups
        else []
    )
    if incomparable_rows := [str(speedup) for speedup in speedups if not speedup.is_comparable]:
        sections.append(
            ["Against peers with much smaller trees:", "", SPEEDUP_TABLE_HEADER, *incomparable_rows]
        )
    if "scaling" in shape_names:
        sections.append(list(generate_scaling_table(estimator_names)))
    if failures := [
        f"- {result.workload_name}, {result.peer_name}: {result.note:.100}"
        for result in results
        if result.note
    ]:
        sections.append(["Peers that failed:", "", *failures])
    text = "\n\n".join(map("\n".join, [*sections, [describe_environment(results)]])) + "\n"
    (options.output / "sweep.md").write_text(text, encoding="utf-8")
    print(f"\n{text}The results are in {options.output}.")


if __name__ == "__main__":
    main()
