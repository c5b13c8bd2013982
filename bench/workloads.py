"""The benchmark workloads: datasets, parameters and the peers to compare."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fasttree.synthetic import continuous

DATA_DIRECTORY = Path(
    os.environ.get("FASTTREE_DATA", Path(__file__).parents[2] / "shared" / "data")
)
EXACT_PEERS = ("scikit-learn", "ydf", "xgboost")
BINNED_PEERS = ("lightgbm", "onedal")
MILLION = 1_000_000
ENSEMBLE_PEERS = {
    "forest": ("scikit-learn-forest", "onedal-forest", "ydf-forest"),
    "boosting": ("xgboost-hist", "lightgbm-boosting", "lightgbm-quantised"),
}
CATEGORY_COUNTS = 100, 50, 30, 20, 12, 8, 5, 3, 2, 200


@dataclass
class BenchmarkData:
    X: Any
    y: Any
    is_regression: bool = False
    weights: Any = None
    # Without test data, the score comes from a second fit on 80% of the rows.
    test_data: "BenchmarkData | None" = None
    seed: int = 0  # the estimator's random_state

    def select_rows(self, rows: Any) -> "BenchmarkData":
        X = self.X.iloc[rows] if hasattr(self.X, "iloc") else self.X[rows]
        return BenchmarkData(X, self.y[rows], self.is_regression)


@dataclass
class Workload:
    name: str
    make_data: Callable[[], BenchmarkData]
    peer_names: tuple[str, ...] = EXACT_PEERS + BINNED_PEERS
    parameters: dict[str, Any] = field(default_factory=dict)
    fasttree_peer_name: str = "fasttree"
    measures_prediction: bool = False  # on the test data (or the training data) and on one row

    @property
    def is_ensemble(self) -> bool:
        return "tree_count" in self.parameters


def generate_with_test_data(
    make_data: Callable[..., BenchmarkData], row_count: int, test_row_count: int, **options: Any
) -> BenchmarkData:
    data = make_data(row_count, seed=0, **options)
    data.test_data = make_data(test_row_count, seed=1, **options)
    return data


def make_data_factory(
    make_data: Callable[..., BenchmarkData],
    row_count: int,
    test_row_count: int = 100_000,
    **options: Any,
) -> Callable[[], BenchmarkData]:
    return partial(generate_with_test_data, make_data, row_count, test_row_count, **options)


def make_continuous_data(row_count: int, seed: int, variant: str = "") -> BenchmarkData:
    X, labels, score = continuous(row_count, seed)
    rng = np.random.default_rng([seed, 1])
    match variant:
        case "10-classes":
            return BenchmarkData(
                X, np.searchsorted(np.quantile(score, np.arange(1, 10) / 10), score)
            )
        case "regression":
            return BenchmarkData(X, score, is_regression=True)
        case "float64":
            # Jitter fills the extra bits, so that the values are not representable in float32.
            return BenchmarkData(X * (1 + 1e-8 * rng.random(X.shape)), labels)
        case "weights":
            return BenchmarkData(X, labels, weights=rng.random(row_count))
        case "nan":
            X[rng.random(X.shape) < 0.1] = np.nan
        case "counts":
            return BenchmarkData(X, rng.poisson(np.exp(score / 2)) * 1.0, is_regression=True)
        case "3-numbers" | "3-labels":
            y = np.column_stack([score, score * np.tanh(X[:, 1]) + X[:, 2], X[:, 4] * X[:, 5]])
            return (
                BenchmarkData(X, y, is_regression=True)
                if variant == "3-numbers"
                else BenchmarkData(X, y > 0)
            )
    return BenchmarkData(X, labels)


def make_small_integer_data(row_count: int, seed: int) -> BenchmarkData:
    """Return 800 integer features from 0 to 15, whose means depend weakly on the class."""
    means = np.random.default_rng(0).uniform(0.3, 0.5, (10, 800))
    rng = np.random.default_rng([seed, 1])
    labels = rng.integers(0, 10, row_count)
    return BenchmarkData(rng.binomial(15, means[labels]).astype(np.uint8), labels)


def make_sparse_data(
    row_count: int, seed: int, feature_count: int = 1000, density: float = 0.01
) -> BenchmarkData:
    """Return a CSR matrix whose features have decreasing effects on the label."""
    from scipy.sparse import random_array

    rng = np.random.default_rng([seed, 1])
    X = random_array((row_count, feature_count), density=density, format="csr", dtype="f4", rng=rng)
    score = X @ (np.cos(np.arange(feature_count)) / np.sqrt(1 + np.arange(feature_count) / 10))
    return BenchmarkData(X, (score + 0.3 * score.std() * rng.standard_normal(row_count) > 0) * 1)


def make_random_label_data(row_count: int, seed: int) -> BenchmarkData:
    rng = np.random.default_rng(seed)
    return BenchmarkData(
        rng.standard_normal((row_count, 28), np.float32), rng.integers(0, 2, row_count)
    )


def make_mixed_type_data(row_count: int, seed: int, frame_format: str) -> BenchmarkData:
    """Return 20 features of `continuous`, every second one discretized into shuffled categories."""
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    X, labels, _ = continuous(row_count, seed)
    frame = pd.DataFrame(X[:, :20]).add_prefix("x")
    names = [] if frame_format == "numbers" else frame.columns[1::2]
    for name, category_count in zip(names, CATEGORY_COUNTS, strict=False):
        codes = np.random.default_rng(category_count).permutation(category_count)[
            pd.qcut(frame[name], category_count, labels=False)
        ]
        frame[name] = pd.Categorical.from_codes(
            codes, [f"v{index:03}" for index in range(category_count)]
        )
        if frame_format == "strings":
            frame[name] = frame[name].astype(str)
    convert = {"polars": pl.from_pandas, "arrow": pa.table}.get(frame_format, lambda frame: frame)
    return BenchmarkData(convert(frame), labels)


def load_iris_data() -> BenchmarkData:
    from sklearn.datasets import load_iris

    return BenchmarkData(*load_iris(return_X_y=True))


def load_parquet_data(path: Path, *, as_frame: bool = False) -> BenchmarkData:
    """Load a Parquet file whose last column is the target.

    The task is regression if the target is a float, or an integer with over 100 distinct values.
    """
    import pandas as pd

    frame = pd.read_parquet(path)
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
    is_regression = y.dtype.kind == "f" or (y.dtype.kind in "iu" and y.nunique() > 100)
    y = y.to_numpy(float) if is_regression else pd.factorize(y, sort=True)[0]
    if not as_frame and all(dtype.kind in "iuf" for dtype in X.dtypes):
        X = np.ascontiguousarray(X.to_numpy())
    return BenchmarkData(X, y, is_regression)


def make_ensemble_workload(
    ensemble_type: str, name: str, make_data: Callable[[], BenchmarkData], tree_count: int = 100
) -> Workload:
    peer_names, parameters = ENSEMBLE_PEERS[ensemble_type], {"tree_count": tree_count}
    return Workload(
        f"{ensemble_type}-{name}",
        make_data,
        peer_names,
        parameters,
        f"fasttree-{ensemble_type}",
        measures_prediction=True,
    )


def make_file_workload(path: Path, ensemble_type: str = "") -> Workload:
    make_data = partial(load_parquet_data, path)
    return (
        make_ensemble_workload(ensemble_type, path.stem, make_data)
        if ensemble_type
        else Workload(path.stem, make_data)
    )


@cache
def get_named_workloads() -> dict[str, Workload]:
    make_million_rows, sklearn_peers = (
        make_data_factory(make_continuous_data, MILLION, MILLION),
        ("scikit-learn",),
    )
    one_thread_peers, multiway_peers = ("fasttree-1-thread",), ("fasttree-c45", "fasttree-id3")
    pruned_peers = "fasttree-pruned", "fasttree-cv"
    workloads = [
        Workload(
            "continuous",
            make_million_rows,
            (*one_thread_peers, *pruned_peers, *EXACT_PEERS),
            measures_prediction=True,
        ),
        Workload(
            "depth-10",
            make_million_rows,
            one_thread_peers + EXACT_PEERS + BINNED_PEERS,
            {"max_depth": 10},
        ),
        Workload(
            "depth-10-10M",
            make_data_factory(make_continuous_data, 10 * MILLION),
            (),
            {"max_depth": 10},
        ),
        Workload(
            "entropy", make_million_rows, multiway_peers + sklearn_peers, {"criterion": "entropy"}
        ),
        *(
            Workload(
                variant,
                make_data_factory(make_continuous_data, MILLION, variant=variant),
                sklearn_peers,
            )
            for variant in ("10-classes", "regression", "float64", "weights", "nan")
        ),
        Workload("small-integers", make_data_factory(make_small_integer_data, 50_000), EXACT_PEERS),
        Workload("noise", make_data_factory(make_random_label_data, 200_000), EXACT_PEERS),
        Workload("iris", load_iris_data, sklearn_peers, measures_prediction=True),
    ]
    for frame_format in ("numbers", "pandas", "polars", "arrow", "strings"):
        workloads.append(
            Workload(
                f"mixed-{frame_format}",
                make_data_factory(make_mixed_type_data, MILLION, frame_format=frame_format),
                (),
            )
        )
    boosting = make_ensemble_workload("boosting", "continuous", make_million_rows)
    boosting.peer_names += "scikit-learn-boosting", "ydf-boosting", "onedal-predicting"
    workloads += [
        make_ensemble_workload(
            "forest", "continuous", make_data_factory(make_continuous_data, 200_000, MILLION), 20
        ),
        boosting,
    ]
    workloads += make_sklearn_option_workloads()
    if DATA_DIRECTORY.is_dir():
        workloads += make_public_dataset_workloads()
    return {workload.name: workload for workload in workloads}


def make_sklearn_option_workloads() -> Iterator[Workload]:
    """Yield a workload for each of scikit-learn's tree options, and for its meta-estimators."""
    # The first four features are constrained, each in the direction of its linear term.
    monotonic_parameters = {"monotonic_cst": [1, 1, -1, -1] + [0] * 24}
    options: dict[str, tuple[str, dict[str, Any]]] = {
        "absolute-error": ("regression", {"criterion": "absolute_error"}),
        "poisson": ("counts", {"criterion": "poisson"}),
        "log-loss": ("", {"criterion": "log_loss", "method": "predict_log_proba"}),
        "random": ("", {"splitter": "random"}),
        "random-regression": ("regression", {"splitter": "random"}),
        "monotonic": ("", monotonic_parameters),
        "monotonic-regression": ("regression", monotonic_parameters),
        "3-numbers": ("3-numbers", {}),
        "3-labels": ("3-labels", {}),
    }
    sklearn_peers = ("scikit-learn",)
    for size_name, row_count in ("1k", 1000), ("200k", 200_000):
        for name, (variant, parameters) in options.items():
            make_data = make_data_factory(
                make_continuous_data, row_count, row_count, variant=variant
            )
            yield Workload(
                f"{name}-{size_name}",
                make_data,
                sklearn_peers,
                parameters,
                measures_prediction="method" in parameters,
            )
        yield Workload(
            f"sparse-{size_name}",
            make_data_factory(make_sparse_data, row_count, row_count),
            sklearn_peers,
        )
        boosting = make_ensemble_workload(
            "boosting",
            f"monotonic-{size_name}",
            make_data_factory(make_continuous_data, row_count, row_count),
        )
        yield replace(
            boosting,
            peer_names=("scikit-learn-boosting",),
            parameters=boosting.parameters | monotonic_parameters,
        )
    make_wide_data = make_data_factory(
        make_sparse_data, 100_000, feature_count=50_000, density=0.001
    )
    yield Workload("sparse-wide", make_wide_data, sklearn_peers, {"max_depth": 100})
    for size_name, row_count in ("1k", 1000), ("20k", 20_000):
        make_data, search_peers = (
            make_data_factory(make_continuous_data, row_count),
            ("fasttree-dataset-search", "scikit-learn-search"),
        )
        yield Workload(
            f"search-{size_name}", make_data, search_peers, fasttree_peer_name="fasttree-search"
        )
        yield Workload(
            f"adaboost-{size_name}",
            make_data,
            ("scikit-learn-adaboost",),
            fasttree_peer_name="fasttree-adaboost",
        )


def make_public_dataset_workloads() -> Iterator[Workload]:
    def make_frame_loader(name: str) -> Callable[[], BenchmarkData]:
        return partial(
            load_parquet_data, DATA_DIRECTORY / "large" / f"{name}.parquet", as_frame=True
        )

    for name in ("california-housing", "covertype-50k", "higgs-7500", "magic", "protein-homology"):
        yield make_file_workload(DATA_DIRECTORY / "large" / f"{name}.parquet")
    for name in ("adult", "bank-marketing", "diamonds"):
        yield Workload(name, make_frame_loader(name), ("fasttree-cv", "rpart", "ydf"))
    for name in ("adult", "bank-marketing", "covertype-50k"):
        yield Workload(
            f"c45-{name}", make_frame_loader(name), ("weka",), fasttree_peer_name="fasttree-c45"
        )
    for ensemble_type in ENSEMBLE_PEERS:
        yield from (
            make_file_workload(path, ensemble_type)
            for path in sorted(DATA_DIRECTORY.glob("large/*.parquet"))
        )
