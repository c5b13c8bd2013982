"""The estimators and dataset shapes of bench.sweep.

Each shape changes one property of a binary classification dataset of 10,000 rows and 20 features.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from bench.peers import PEERS
from bench.workloads import ENSEMBLE_PEERS, EXACT_PEERS, MILLION, BenchmarkData, make_sparse_data

BASE_FEATURE_COUNT = 20


class EstimatorConfig(NamedTuple):
    fasttree_peer_name: str
    peer_names: tuple[str, ...]
    parameters: dict[str, Any]
    is_regression: bool = False

    @property
    def is_ensemble(self) -> bool:
        return "tree_count" in self.parameters


ENSEMBLE_PARAMETERS = {"tree_count": 10}
BOOSTING_PEERS = *ENSEMBLE_PEERS["boosting"], "scikit-learn-boosting", "onedal-predicting"
ESTIMATOR_CONFIGS = {
    "classes": EstimatorConfig("fasttree", EXACT_PEERS, {}),
    "numbers": EstimatorConfig("fasttree", EXACT_PEERS, {}, is_regression=True),
    # On numeric features, ID3 grows the same tree as these peers do with the entropy criterion.
    "id3": EstimatorConfig("fasttree-id3", ("scikit-learn", "ydf"), {"criterion": "entropy"}),
    "c45": EstimatorConfig("fasttree-c45", ("weka",), {}),
    "forest": EstimatorConfig("fasttree-forest", ENSEMBLE_PEERS["forest"], ENSEMBLE_PARAMETERS),
    "extra-trees": EstimatorConfig(
        "fasttree-forest",
        ("scikit-learn-forest", "onedal-forest"),
        ENSEMBLE_PARAMETERS | {"family": "ExtraTrees"},
    ),
    "boosting": EstimatorConfig("fasttree-boosting", BOOSTING_PEERS, ENSEMBLE_PARAMETERS),
}


def get_estimator_names_except(*names: str) -> tuple[str, ...]:
    return tuple(name for name in ESTIMATOR_CONFIGS if name not in names)


def identity(values: Any) -> Any:
    return values


@dataclass
class DatasetShape:
    row_count: int = 10_000
    feature_count: int = BASE_FEATURE_COUNT
    transform_features: Callable[[Any], Any] = identity  # applied after computing the targets
    make_class_labels: Callable[[Any], Any] = lambda score: (score > 0) * 1
    make_regression_targets: Callable[[Any], Any] = identity
    density: float | None = None  # if it is set, X is a sparse matrix
    estimator_names: tuple[str, ...] = tuple(ESTIMATOR_CONFIGS)
    allowed_peer_names: tuple[str, ...] | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    tuning: dict[str, Any] = field(default_factory=dict)

    def make_data(self, *, is_regression: bool) -> BenchmarkData:
        rng = np.random.default_rng(0)
        if self.density:
            from scipy.sparse import csr_matrix

            sparse_data = make_sparse_data(self.row_count, 0, self.feature_count, self.density)
            X, score = csr_matrix(sparse_data.X), sparse_data.y - rng.random(self.row_count)
        else:
            X = rng.standard_normal((self.row_count, self.feature_count), np.float32)
            informative_features = X[:, :BASE_FEATURE_COUNT]
            score = (
                informative_features @ np.cos(np.arange(informative_features.shape[1]), dtype="f4")
                + 2 * X[:, 0] * X[:, 1]
            )
            score = score / score.std() + rng.standard_normal(self.row_count) / 2
        y = self.make_regression_targets(score) if is_regression else self.make_class_labels(score)
        return BenchmarkData(self.transform_features(X), y, is_regression)


@cache
def warm_up_peer(estimator_name: str, peer_name: str) -> None:
    """Run a small fit, so that lazy imports do not count in a long fit that is timed only once."""
    config = ESTIMATOR_CONFIGS[estimator_name]
    PEERS[peer_name].prepare_fit(
        DatasetShape(100).make_data(is_regression=config.is_regression), **config.parameters
    )()


def compute_quantile_indices(values: Any, quantile_count: int) -> Any:
    return values.argsort().argsort() * quantile_count // len(values)


def apply_heavy_tails(values: Any) -> Any:
    return np.sinh(4 * values)


def insert_missing_values(X: Any) -> Any:
    return np.where(np.random.default_rng(1).random(X.shape) < 0.9, np.float32("nan"), X)


def make_multioutput_targets(score: Any) -> Any:
    return score[:, None] + np.random.default_rng(1).standard_normal((len(score), 50))


def to_dataframe(X: Any, library: str = "pandas") -> Any:
    return __import__(library).DataFrame({f"x{index}": column for index, column in enumerate(X.T)})


def make_categorical_frame(X: Any, category_count: int) -> Any:
    """Return a dataframe in which five features are discretized into shuffled categories."""
    frame = to_dataframe(X)
    names = np.array(
        [f"v{index}" for index in np.random.default_rng(1).permutation(category_count)]
    )
    for name in frame.columns[:5]:
        frame[name] = names[compute_quantile_indices(frame[name].to_numpy(), category_count)]
        frame[name] = frame[name].astype("category")
    return frame


CLASSIFIER_NAMES = get_estimator_names_except("numbers")
BINARY_TREE_ESTIMATOR_NAMES = get_estimator_names_except("id3", "c45")
# The other exact peers take minutes on the largest shapes.
FASTEST_PEERS = "xgboost", "onedal-forest", "xgboost-hist", "lightgbm-quantised"
DATASET_SHAPES = {
    "base": DatasetShape(),
    "100-rows": DatasetShape(100),
    "1k-rows": DatasetShape(1000),
    "100k-rows": DatasetShape(100_000, estimator_names=get_estimator_names_except("c45")),
    "1M-rows": DatasetShape(
        MILLION, estimator_names=("classes", "forest", "boosting"), allowed_peer_names=FASTEST_PEERS
    ),
    "10M-rows": DatasetShape(
        10 * MILLION,
        5,
        estimator_names=("classes",),
        allowed_peer_names=FASTEST_PEERS,
        parameters={"max_depth": 10},
    ),
    "2-columns": DatasetShape(feature_count=2),
    "5000-columns": DatasetShape(500, 5000),
    "10-classes": DatasetShape(
        make_class_labels=partial(compute_quantile_indices, quantile_count=10),
        estimator_names=CLASSIFIER_NAMES,
    ),
    "200-classes": DatasetShape(
        4000,
        make_class_labels=partial(compute_quantile_indices, quantile_count=200),
        estimator_names=CLASSIFIER_NAMES,
    ),
    "rare-positives": DatasetShape(
        50_000,
        make_class_labels=lambda score: compute_quantile_indices(score, 1000) // 999,
        estimator_names=CLASSIFIER_NAMES,
    ),
    "heavy-tails": DatasetShape(
        transform_features=apply_heavy_tails, make_regression_targets=apply_heavy_tails
    ),
    "sorted": DatasetShape(transform_features=lambda X: np.sort(X, axis=0)),
    "duplicated": DatasetShape(transform_features=lambda X: np.tile(X[:, :2], 10)),
    "flags": DatasetShape(transform_features=lambda X: (X > 1).astype(np.float32)),
    # ID3 is excluded from these three shapes. It sends a missing value down every branch, and gives
    # each category a branch, which no peer does.
    "mostly-missing": DatasetShape(
        transform_features=insert_missing_values, estimator_names=get_estimator_names_except("id3")
    ),
    "20-levels": DatasetShape(
        transform_features=partial(make_categorical_frame, category_count=20),
        estimator_names=get_estimator_names_except("id3"),
    ),
    "1000-levels": DatasetShape(
        transform_features=partial(make_categorical_frame, category_count=1000),
        estimator_names=get_estimator_names_except("id3"),
    ),
    "fortran": DatasetShape(transform_features=np.asfortranarray),
    "pandas": DatasetShape(transform_features=to_dataframe),
    "polars": DatasetShape(
        transform_features=partial(to_dataframe, library="polars"),
        estimator_names=get_estimator_names_except("c45"),
    ),
    "baseline-cpu": DatasetShape(
        tuning={"cpu_level": "baseline"}, estimator_names=BINARY_TREE_ESTIMATOR_NAMES
    ),
    "sparse": DatasetShape(5000, 500, density=0.02, estimator_names=BINARY_TREE_ESTIMATOR_NAMES),
    "sparse-wide": DatasetShape(
        2000, 5000, density=0.002, estimator_names=BINARY_TREE_ESTIMATOR_NAMES
    ),
    "sparse-medians": DatasetShape(
        1000,
        500,
        density=0.02,
        estimator_names=("numbers",),
        allowed_peer_names=("scikit-learn",),
        parameters={"criterion": "absolute_error"},
    ),
    "random-50-outputs": DatasetShape(
        make_regression_targets=make_multioutput_targets,
        estimator_names=("numbers",),
        allowed_peer_names=("scikit-learn",),
        parameters={"splitter": "random"},
    ),
}
