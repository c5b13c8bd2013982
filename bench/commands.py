"""Benchmark the commands in new processes, against a pandas and scikit-learn script."""

import argparse
import compileall
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import fasttree
from fasttree.synthetic import continuous

# The script fits and scores once. `fasttree fit` also cross-validates its pruning, and refits.
SKLEARN_SCRIPT = """
import pickle, sys
import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier, export_text

X = pd.read_parquet(sys.argv[1])
y = X.pop("y")
X, X_test, y, y_test = train_test_split(X, y, test_size=0.1, random_state=0)
model = DecisionTreeClassifier(max_depth=10).fit(X, y)
print(export_text(model, max_depth=4), model.score(X_test, y_test))
with open(sys.argv[2], "wb") as file:
    pickle.dump(model, file)
"""


def time_python_command(repeat_count: int, *arguments: object) -> float:
    """Return the minimum time of `repeat_count` runs of Python with `arguments`."""
    times = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return min(times)


def measure_commands(
    directory: Path, row_count: int, repeat_count: int, *, with_script: bool
) -> list[list[str]]:
    parquet_path, csv_path, model_path = (
        directory / "rows.parquet",
        directory / "rows.csv",
        directory / "model",
    )
    X, y, _ = continuous(row_count)
    table = pa.table({f"x{feature}": column for feature, column in enumerate(X.T)} | {"y": y})
    pyarrow.parquet.write_table(table, parquet_path)
    pyarrow.csv.write_csv(table, csv_path)

    def time_fasttree_command(*arguments: object) -> float:
        return time_python_command(repeat_count, "-m", "fasttree", *arguments)

    def format_throughput_row(label: str, seconds: float) -> list[str]:
        throughput = (
            f"{row_count / seconds:,.0f} rows/s, {csv_path.stat().st_size / 1e6 / seconds:.0f} MB/s"
        )
        return [label, f"{seconds:.2f} s", "", throughput]

    fit_arguments = "--target", "y", "--max-depth", 10, "--output", model_path
    fit_seconds = time_fasttree_command("fit", parquet_path, *fit_arguments)
    script_columns = ["", ""]
    if with_script:
        script_seconds = time_python_command(
            1, "-c", SKLEARN_SCRIPT, parquet_path, directory / "pickle"
        )
        script_columns = [
            f"{script_seconds:.2f} s",
            f"{fit_seconds / script_seconds:.3f} of the script's time",
        ]
    return [
        [
            f"`fit`, {row_count:,} x {X.shape[1]}, Parquet, depth 10",
            f"{fit_seconds:.2f} s",
            *script_columns,
        ],
        ["`--help`", f"{time_fasttree_command('--help'):.2f} s", "", ""],
        format_throughput_row(
            "`fit`, the same rows as CSV", time_fasttree_command("fit", csv_path, *fit_arguments)
        ),
        format_throughput_row(
            "`predict`, CSV to CSV",
            time_fasttree_command("predict", model_path, csv_path, "-o", directory / "out.csv"),
        ),
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.commands", description=__doc__)
    parser.add_argument(
        "--rows", type=int, default=1_000_000, help="the number of rows (default: %(default)s)"
    )
    parser.add_argument(
        "--repeats",
        type=int,
        default=3,
        help="the number of runs of each fasttree command (default: %(default)s)",
    )
    parser.add_argument("--no-script", action="store_true", help="skip scikit-learn, which is slow")
    options = parser.parse_args(arguments)
    compileall.compile_dir(Path(fasttree.__file__).parent, quiet=1)  # as pip does on installation
    with tempfile.TemporaryDirectory() as directory:
        rows = measure_commands(
            Path(directory), options.rows, options.repeats, with_script=not options.no_script
        )
    print("| Command | fasttree | pandas and scikit-learn | |\n|---|--:|--:|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
