"""Formatting of benchmark results as a Markdown table and a chart."""

import os
import platform
from collections.abc import Iterable
from pathlib import Path

from bench.measure import BenchmarkResult
from bench.peers import PEERS
from fasttree._core.common.cpu_count import get_default_thread_count
from fasttree._core.common.tuning import get_tuning

RESULT_COLUMNS = (
    "Fit",
    "Extra MB",
    "Pickle MB",
    "Leaves",
    "Test score",
    "Loss",
    "Predict",
    "One row",
)
RESULT_TABLE_HEADER = (
    f"| Workload | Library | {' | '.join(RESULT_COLUMNS)} |\n"
    f"|---|---|{'--:|' * len(RESULT_COLUMNS)}"
)


def format_markdown_row(values: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, values))} |"


def format_duration(seconds: float) -> str:
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * factor:.3g}'):g} {unit}"


def format_result_row(result: BenchmarkResult, fasttree_result: BenchmarkResult) -> str:
    def format_number(value: float | None, format_spec: str) -> str:
        return "" if value is None else format(value, format_spec)

    def format_loss() -> str:
        if result.loss and fasttree_result.loss and result is not fasttree_result:
            return f"{result.loss:.5g} ({result.loss / fasttree_result.loss - 1:+.1%})"
        return format_number(result.loss, ".5g")

    def format_time(name: str) -> str:
        seconds, fasttree_seconds = getattr(result, name), getattr(fasttree_result, name)
        if seconds and fasttree_seconds and result is not fasttree_result:
            return f"{format_duration(seconds)} ({seconds / fasttree_seconds:.1f}x)"
        return format_duration(seconds) if seconds else ""

    values = [
        result.workload_name if result is fasttree_result else "",
        result.peer_name,
        result.note or format_time("fit_seconds"),
        format_number(result.extra_megabytes, ",.0f"),
        format_number(result.pickle_megabytes, ",.1f"),
        format_number(result.leaf_count, ","),
        format_number(result.score, ".3f"),
        format_loss(),
        format_time("predict_seconds"),
        format_time("one_row_seconds"),
    ]
    return format_markdown_row(values)


def describe_environment(results: list[BenchmarkResult]) -> str:
    versions = {
        PEERS[result.peer_name].library: PEERS[result.peer_name].find_version()
        for result in results
    }
    return (
        f"{platform.system()} {platform.machine()}, "
        f"{get_default_thread_count()} of {os.cpu_count()} cores, "
        f"CPU level {get_tuning().cpu_level}, Python {platform.python_version()}; "
        + ", ".join(f"{library} {version}" for library, version in versions.items())
    )


def draw_chart(results: list[BenchmarkResult], path: Path) -> None:
    from matplotlib.figure import Figure

    timed_results = [result for result in results if result.fit_seconds]
    workload_names = list(dict.fromkeys(result.workload_name for result in timed_results))
    figure = Figure(figsize=(9, 1.6 + 0.3 * len(workload_names)), layout="constrained")
    axes = figure.subplots()
    for library_index, library in enumerate(dict.fromkeys(peer.library for peer in PEERS.values())):
        if library_results := [
            result for result in timed_results if PEERS[result.peer_name].library == library
        ]:
            axes.scatter(
                [result.fit_seconds for result in library_results],
                [workload_names.index(result.workload_name) for result in library_results],
                label=library,
                color="black" if library == "fasttree" else f"C{library_index}",
                marker="os^vDP*X"[library_index],
                zorder=2,
            )
    axes.set_yticks(range(len(workload_names)), workload_names, parse_math=False)
    axes.set(xscale="log", xlabel="Seconds from raw input to fitted model")
    axes.set_ylim(len(workload_names) - 0.5, -0.5)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)
