"""Benchmark SHAP values, model files and exports. Run `python -m bench.export`."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sklearn.ensemble

import fasttree
from bench.measure import measure_best_time
from bench.report import format_duration, format_markdown_row
from bench.shap_peer import make_shap_explainer
from fasttree.shapley import shap_values
from fasttree.storage import load, save
from fasttree.synthetic import continuous

TableRow = list[str]
ROW_COUNT = 20_000
LEAF_COUNTS = 1000, 10_000
EXPORT_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "to_text": lambda model: model.to_text(),
    "to_rules": lambda model: str(model.to_rules()),
    "to_dot": lambda model: model.to_dot(),
    "to_html": lambda model: model.to_html(),
    'to_sql("duckdb")': lambda model: model.to_sql("duckdb"),
    "to_onnx": lambda model: model.to_onnx().SerializeToString(),
}
measure_short_time = partial(measure_best_time, budget_seconds=0.4)


def compare_times(run_fasttree: Callable[[], object], run_peer: Callable[[], object]) -> TableRow:
    fasttree_seconds, peer_seconds = measure_short_time(run_fasttree), measure_short_time(run_peer)
    return [
        format_duration(fasttree_seconds),
        f"{format_duration(peer_seconds)} ({peer_seconds / fasttree_seconds:.1f}x)",
    ]


def format_node_count(model: Any) -> str:
    return f"{sum(tree.node_count for tree in model._fitted_model.trees):,}"


def benchmark_shap_values() -> Iterator[TableRow]:
    X, labels, score = continuous(ROW_COUNT, 0)
    ten_class_labels = np.searchsorted(np.quantile(score, np.arange(1, 10) / 10), score)
    for name, model, y, row_count in [
        ("Tree, depth 6", fasttree.DecisionTreeRegressor(max_depth=6), score, 10_000),
        ("Full tree", fasttree.DecisionTreeClassifier(), labels, 512),
        ("Full tree, 10 classes", fasttree.DecisionTreeClassifier(), ten_class_labels, 128),
        ("Forest, 10 trees", fasttree.RandomForestClassifier(10), labels, 64),
        ("Boosting, 100 iterations", fasttree.HistGradientBoostingClassifier(), labels, 1024),
    ]:
        model.set_params(n_jobs=1, random_state=0).fit(X, y)
        X_explained = continuous(row_count, 1)[0].astype(np.float64)
        run_fasttree = partial(shap_values, model, X_explained)
        run_peer = partial(
            make_shap_explainer(model).shap_values, X_explained, check_additivity=False
        )
        difference = abs(run_fasttree() - run_peer()).max()
        yield [
            name,
            format_node_count(model),
            f"{row_count:,}",
            *compare_times(run_fasttree, run_peer),
            f"{difference:.0e}",
        ]


def load_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def benchmark_model_loading(directory: Path) -> Iterator[TableRow]:
    X, labels, score = continuous(ROW_COUNT // 2, 0)
    model_path, pickle_path = directory / "forest.fasttree", directory / "forest.pickle"
    for name, y in ("RandomForestClassifier", labels), ("RandomForestRegressor", score):
        parameters = {"n_estimators": 50, "max_features": "sqrt", "random_state": 0, "n_jobs": -1}
        model = getattr(fasttree, name)(**parameters).fit(X, y)
        save(model, model_path)
        pickle_path.write_bytes(
            pickle.dumps(getattr(sklearn.ensemble, name)(**parameters).fit(X, y), 5)
        )
        sizes = [f"{path.stat().st_size / 1e6:.1f}" for path in (model_path, pickle_path)]
        times = compare_times(partial(load, model_path), partial(load_pickle, pickle_path))
        yield [f"{name}, 50 trees", format_node_count(model), *times, *sizes]


def benchmark_exports(directory: Path) -> Iterator[TableRow]:
    X, _, score = continuous(ROW_COUNT, 0)
    table_rows = {name: [name] for name in ("save", "load", *EXPORT_FUNCTIONS)}
    path = directory / "tree.fasttree"
    for leaf_count in LEAF_COUNTS:
        model = fasttree.DecisionTreeRegressor(max_leaf_nodes=leaf_count).fit(X, score)
        file_calls = {"save": partial(save, model, path), "load": partial(load, path)}
        export_calls = {name: partial(export, model) for name, export in EXPORT_FUNCTIONS.items()}
        for name, call in (file_calls | export_calls).items():
            output = call()
            output = output.encode() if isinstance(output, str) else output
            byte_count = path.stat().st_size if name in file_calls else len(output)
            table_rows[name] += [
                f"{byte_count / 1e3:,.0f}",
                f"{measure_short_time(call) / byte_count * 1e9:.1f}",
            ]
    return iter(table_rows.values())


def print_table(header: TableRow, rows: Iterator[TableRow]) -> None:
    print(f"| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(format_markdown_row(row), flush=True)
    print()


def main() -> None:
    header = ["SHAP values, one thread", "Nodes", "Rows", "fasttree", "shap", "Largest difference"]
    print_table(header, benchmark_shap_values())
    with tempfile.TemporaryDirectory() as directory:
        header = ["Loading", "Nodes", "fasttree", "scikit-learn's pickle", "File MB", "Pickle MB"]
        print_table(header, benchmark_model_loading(Path(directory)))
        header = [
            text
            for leaf_count in LEAF_COUNTS
            for text in (f"kB, {leaf_count:,} leaves", "ns per byte")
        ]
        print_table(["Writing a tree", *header], benchmark_exports(Path(directory)))


if __name__ == "__main__":
    main()
