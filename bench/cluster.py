"""Benchmark a tree on Dask worker processes: fit time, network transfer and out-of-core data."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, wait

import fasttree.dask
from bench.measure import measure_best_time, read_memory_megabytes, time_call
from bench.report import format_markdown_row
from fasttree.dask._executor import start_local_cluster
from fasttree.dask._level_builder import LevelwiseBuilder
from fasttree.synthetic import continuous

MAX_DEPTH = 10


@contextmanager
def start_local_client(worker_count: int, **parameters: Any) -> Iterator[Client]:
    with (
        start_local_cluster(n_workers=worker_count, threads_per_worker=1, **parameters) as cluster,
        Client(cluster) as client,
    ):
        yield client


def persist_on_workers(client: Client, X: Any, y: Any) -> list[Any]:
    """Scatter X and y evenly over the workers, in chunks of at most Dask's default 128 MiB."""
    worker_count, arrays = len(client.nthreads()), []
    chunk_count = -(-X.nbytes // (2**27 * worker_count)) * worker_count
    for array in X, y:
        chunks = []
        for index, chunk in enumerate(np.array_split(array, chunk_count)):
            worker_address = sorted(client.nthreads())[index % worker_count]
            future = client.scatter(chunk, [worker_address], direct=True, hash=False)
            chunks.append(da.from_delayed(future, chunk.shape, chunk.dtype))
        arrays.append(da.concatenate(chunks).persist())
    wait(arrays)
    return arrays


def fit_fasttree_dask(X: Any, y: Any, max_depth: int | None = MAX_DEPTH) -> Any:
    return fasttree.dask.DecisionTreeClassifier(max_depth=max_depth, verbose=False).fit(X, y)


def fit_xgboost_dask(client: Client, X: Any, y: Any) -> Any:
    """Fit one unregularized tree on squared error, as tree_peers.py does, but with histograms."""
    from xgboost import dask as xgboost_dask

    parameters = {"tree_method": "hist", "max_depth": MAX_DEPTH, "eta": 1, "lambda": 0}
    return xgboost_dask.train(client, parameters, xgboost_dask.DaskQuantileDMatrix(client, X, y), 1)


def print_fit_times(X: Any, y: Any) -> None:
    seconds_by_case, measure_time = {}, partial(measure_best_time, budget_seconds=8)
    for name, depth in (f"depth {MAX_DEPTH}", MAX_DEPTH), ("fully grown", None):
        local_model = fasttree.DecisionTreeClassifier(max_depth=depth)
        seconds_by_case[name, "fasttree, in memory"] = measure_time(partial(local_model.fit, X, y))
        with start_local_client(2) as client:
            collections = persist_on_workers(client, X, y)
            model, seconds = time_call(partial(fit_fasttree_dask, *collections, depth))
            np.testing.assert_array_equal(model.tree_.threshold, local_model.tree_.threshold)
            seconds_by_case[name, "fasttree.dask"] = measure_time(
                partial(fit_fasttree_dask, *collections, depth), seconds
            )
            if depth and find_spec("xgboost"):
                seconds_by_case[name, "xgboost.dask"] = measure_time(
                    partial(fit_xgboost_dask, client, *collections)
                )
    print(f"| {len(X):,} x {X.shape[1]} | Library | Fit |\n|---|---|--:|")
    for (name, library), seconds in seconds_by_case.items():
        ratio = seconds / seconds_by_case[name, "fasttree, in memory"]
        print(f"| {name} | {library} | {seconds:.2f} s ({ratio:.1f}x) |")


def measure_transfer_by_depth(client: Client, X: Any, y: Any, max_depth: int | None) -> list[float]:
    """Return the megabytes that the workers send at each depth, and then for deferred subtrees."""
    total_megabytes, build_level = [], LevelwiseBuilder.build_level

    def record_transfer_total() -> None:
        bytes_by_worker = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        total_megabytes.append(sum(bytes_by_worker.values()) / 1e6)

    def build_level_and_record(builder: LevelwiseBuilder, nodes: Any) -> Any:
        if not total_megabytes:
            record_transfer_total()
        children = build_level(builder, nodes)
        record_transfer_total()
        return children

    with patch.object(LevelwiseBuilder, "build_level", build_level_and_record):
        fit_fasttree_dask(X, y, max_depth)
    record_transfer_total()
    return np.diff(total_megabytes).tolist()


def print_transfer_sizes(X: Any, y: Any) -> None:
    depth_headings = " | ".join(map(str, range(MAX_DEPTH)))
    print(f"\n| Rows | Workers | Max depth | MB at depth {depth_headings} | Subtrees |")
    print("|--:" * (MAX_DEPTH + 4) + "|")
    for worker_count in 2, 4:
        with start_local_client(worker_count) as client:
            for row_count, depth in (len(X) // 4, MAX_DEPTH), (len(X), MAX_DEPTH), (len(X), None):
                collections = persist_on_workers(client, X[:row_count], y[:row_count])
                *depth_megabytes, subtree_megabytes = measure_transfer_by_depth(
                    client, *collections, depth
                )
                values = [
                    f"{megabytes:.1f}" if megabytes else ""
                    for megabytes in [*depth_megabytes, *[0] * MAX_DEPTH][:MAX_DEPTH]
                ]
                row = (
                    f"{row_count:,}",
                    worker_count,
                    depth or "any",
                    *values,
                    f"{subtree_megabytes:.0f}",
                )
                print(format_markdown_row(row))


def print_out_of_core_results(memory_limit_bytes: int, rows_per_file: int) -> None:
    file_count = -(-4 * memory_limit_bytes // (rows_per_file * 28 * 4))
    with tempfile.TemporaryDirectory() as directory:
        for index in range(file_count):
            X, y, _ = continuous(rows_per_file, seed=index)
            frame = pd.DataFrame(X).rename(columns=str).assign(y=y)
            frame.to_parquet(Path(directory, f"{index:04}.parquet"), use_dictionary=False)
        print(
            f"\n| {file_count * X.nbytes / 1e6:,.0f} MB of Parquet | Fit | Workers lost | Peak MB |"
        )
        print("|---|--:|--:|--:|")
        for depth in MAX_DEPTH, None:
            with start_local_client(2, memory_limit=memory_limit_bytes) as client:
                frame, worker_addresses = dd.read_parquet(directory), set(client.nthreads())
                _, seconds = time_call(
                    partial(fit_fasttree_dask, frame.drop(columns="y"), frame["y"], depth)
                )
                lost_worker_count = len(worker_addresses - set(client.nthreads()))
                peak_megabytes = max(client.run(read_memory_megabytes, "VmHWM").values())
            name = f"depth {depth}" if depth else "fully grown"
            memory_text = f"{peak_megabytes:.0f} of {memory_limit_bytes / 1e6:.0f}"
            print(f"| {name} | {seconds:.0f} s | {lost_worker_count} | {memory_text} |")


def main(arguments: Sequence[str] | None = None) -> None:
    part_names = ["times", "traffic", "memory"]
    parser = argparse.ArgumentParser(prog="python -m bench.cluster", description=__doc__)
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=part_names,
        default=part_names,
        help="the measurements to run (default: all)",
    )
    parser.add_argument(
        "--rows", type=int, default=10_000_000, help="the number of rows (default: %(default)s)"
    )
    parser.add_argument(
        "--limit",
        type=int,
        default=800,
        help="the memory limit of each worker in MB (default: %(default)s)",
    )
    options = parser.parse_args(arguments)
    if {"times", "traffic"} & set(options.parts):
        X, y, _ = continuous(options.rows)
        if "times" in options.parts:
            print_fit_times(X, y)
        if "traffic" in options.parts:
            print_transfer_sizes(X, y)
    if "memory" in options.parts:
        print_out_of_core_results(options.limit * 10**6, 500_000)


if __name__ == "__main__":
    main()
