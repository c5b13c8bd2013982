"""A random forest in each library, with scikit-learn's default parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np

import fasttree
from bench.peer_model import PeerModel, UnsupportedWorkloadError
from bench.tree_peers import get_categorical_columns, prepare_ydf_learner
from bench.workloads import BenchmarkData
from fasttree._core.common.cpu_count import get_default_thread_count


def prepare_forest(
    library: Any,
    data: BenchmarkData,
    tree_count: int,
    family: str = "RandomForest",
    **parameters: Any,
) -> Callable[[], PeerModel]:
    estimator_class = getattr(
        library, family + ("Regressor" if data.is_regression else "Classifier")
    )
    categorical_columns = [] if library is fasttree else get_categorical_columns(data.X)

    def fit() -> PeerModel:
        convert = (
            make_ordinal_encoder(data, categorical_columns) if categorical_columns else lambda X: X
        )
        model = estimator_class(
            tree_count, n_jobs=get_default_thread_count(), random_state=data.seed, **parameters
        )
        model.fit(convert(data.X), data.y, data.weights)
        if library.__name__.startswith("sklearnex") and not hasattr(model, "_onedal_estimator"):
            raise UnsupportedWorkloadError("falls back to scikit-learn")
        predict = model.predict if data.is_regression else model.predict_proba
        return PeerModel(
            lambda X: predict(convert(X)),
            lambda: sum(tree.get_n_leaves() for tree in model.estimators_),
            picklable_model=None if hasattr(model, "_onedal_estimator") else model,
            get_trees=lambda: [tree.tree_ for tree in model.estimators_],
        )

    return fit


def make_ordinal_encoder(
    data: BenchmarkData, categorical_columns: list[str]
) -> Callable[[Any], Any]:
    """Return a function that encodes categories as their indices, and missing values as -1."""
    import pandas as pd

    categories = {
        name: pd.Index(sorted(data.X[name].dropna().unique())) for name in categorical_columns
    }
    return lambda X: np.column_stack(
        [categories[name].get_indexer(X[name]) if name in categories else X[name] for name in X]
    ).astype(np.float32)


def prepare_fasttree_forest(
    data: BenchmarkData, tree_count: int, **parameters: Any
) -> Callable[[], PeerModel]:
    return prepare_forest(fasttree, data, tree_count, **parameters)


def prepare_sklearn_forest(
    data: BenchmarkData, tree_count: int, **parameters: Any
) -> Callable[[], PeerModel]:
    from sklearn import ensemble

    return prepare_forest(ensemble, data, tree_count, **parameters)


def prepare_onedal_forest(
    data: BenchmarkData, tree_count: int, **parameters: Any
) -> Callable[[], PeerModel]:
    from sklearnex import ensemble

    return prepare_forest(ensemble, data, tree_count, **parameters)


def prepare_onedal_unbinned_forest(
    data: BenchmarkData, tree_count: int, **parameters: Any
) -> Callable[[], PeerModel]:
    """Use one bin for each row, so that binning loses no distinct value."""
    return prepare_onedal_forest(data, tree_count, max_bins=len(data.y), **parameters)


def prepare_ydf_forest(data: BenchmarkData, tree_count: int) -> Callable[[], PeerModel]:
    feature_count = data.X.shape[1]
    return prepare_ydf_learner(
        "RandomForestLearner",
        data,
        num_trees=tree_count,
        max_depth=-1,
        min_examples=1,
        num_candidate_attributes=feature_count if data.is_regression else int(feature_count**0.5),
        winner_take_all=False,
        compute_oob_performances=False,
    )
