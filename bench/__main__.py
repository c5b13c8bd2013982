"""Benchmark fasttree and its peers (the other installed tree libraries), each in a new process."""

import argparse
import json
import pickle
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.measure import BenchmarkResult, run_benchmark
from bench.peers import PEERS
from bench.report import RESULT_TABLE_HEADER, describe_environment, draw_chart, format_result_row
from bench.workloads import ENSEMBLE_PEERS, Workload, get_named_workloads, make_file_workload


def find_workload(name: str) -> Workload:
    if name in get_named_workloads():
        return get_named_workloads()[name]
    ensemble_type, _, path = name.rpartition(":")
    if ensemble_type in ("", *ENSEMBLE_PEERS) and Path(path).is_file():
        return make_file_workload(Path(path), ensemble_type)
    raise argparse.ArgumentTypeError(f"{name!r} is neither a workload nor a file")


def run_workload(
    workload: Workload, peer_names: list[str], seed_count: int
) -> Iterator[BenchmarkResult]:
    with TemporaryDirectory() as directory:
        path = Path(directory, "data.pickle")
        with path.open("wb") as file:
            pickle.dump(workload.make_data(), file, protocol=5)
        for peer_name in dict.fromkeys([workload.fasttree_peer_name, *peer_names]):
            if PEERS[peer_name].find_version() is None:
                continue
            result = BenchmarkResult(workload.name, peer_name)
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                future = executor.submit(run_benchmark, result, path, workload, seed_count)
                if error := future.exception():
                    result.note = f"failed: {error!r}"
                yield result if error else future.result()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        type=find_workload,
        help="Parquet files whose last column is the target (as FILE, forest:FILE or "
        "boosting:FILE), or any of: "
        f"{', '.join(get_named_workloads())} (default: all of these)",
    )
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, help="the peers to run (default: each workload's)"
    )
    parser.add_argument(
        "--seeds",
        type=int,
        default=0,
        metavar="N",
        help="skip the timings, and average the test scores of N seeds",
    )
    parser.add_argument(
        "--output", type=Path, default=Path("bench/results"), help="the output directory"
    )
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    results, lines = [], [RESULT_TABLE_HEADER]
    print(RESULT_TABLE_HEADER, flush=True)
    for workload in options.workloads or get_named_workloads().values():
        fasttree_index = len(results)
        peer_names = workload.peer_names if options.peers is None else options.peers
        for result in run_workload(workload, peer_names, options.seeds):
            results.append(result)
            lines.append(format_result_row(result, results[fasttree_index]))
            print(lines[-1], flush=True)
    lines += ["", describe_environment(results)]
    (options.output / "results.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (options.output / "results.json").write_text(json.dumps(list(map(asdict, results)), indent=1))
    if not options.seeds:
        draw_chart(results, options.output / "results.png")
    print(f"\n{lines[-1]}\nThe results are in {options.output}.")
    if any(result.note.startswith("failed") for result in results):
        parser.exit(1)


if __name__ == "__main__":
    main()
