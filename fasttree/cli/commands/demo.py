"""`fasttree demo`: fit a tree on synthetic data, and print it with its accuracy and fit time."""

import argparse
import time

from fasttree import DecisionTreeClassifier
from fasttree.cli.options import make_integer_parser
from fasttree.synthetic import SYNTHETIC_FEATURE_COUNT, continuous


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rows",
        type=make_integer_parser(1),
        default=1_000_000,
        help="the number of training rows (default: %(default)s)",
    )
    parser.add_argument(
        "--max-depth",
        type=make_integer_parser(1),
        default=12,
        help="the maximum depth of the tree (default: %(default)s)",
    )


def run_command(options: argparse.Namespace) -> None:
    row_count, test_row_count = options.rows, max(options.rows // 10, 1)
    print(f"Generating {row_count:,} rows of {SYNTHETIC_FEATURE_COUNT} features ...", flush=True)
    X, y, _ = continuous(row_count + test_row_count)

    start = time.perf_counter()
    model = DecisionTreeClassifier(max_depth=options.max_depth).fit(X[:row_count], y[:row_count])
    seconds = time.perf_counter() - start

    print(f"\n{model.to_text(max_depth=3)}\n")
    print(f"Tree:              {model.get_n_leaves():,} leaves, depth {model.get_depth()}")
    accuracy = model.score(X[row_count:], y[row_count:])
    print(f"Held-out accuracy: {accuracy:.1%} of {test_row_count:,} rows")
    print(f"Training time:     {seconds:.2f} s")
