"""A single decision tree in each library, with parameters that are as equivalent as possible."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import fasttree
from bench.peer_model import PeerModel, UnsupportedWorkloadError
from bench.workloads import BenchmarkData
from fasttree._core.common.cpu_count import get_default_thread_count


def get_categorical_columns(X: Any) -> list[str]:
    """Return the names of a dataframe's categorical and string columns."""
    names = getattr(X, "column_names", getattr(X, "columns", ()))
    return [name for name in names if np.asarray(X[name][:1]).dtype.kind not in "iuf"]


def require_numeric_features(data: BenchmarkData) -> None:
    if get_categorical_columns(data.X):
        raise UnsupportedWorkloadError("is benchmarked on numeric features only")


def prepare_tree_estimator(
    make_estimator: Callable[[], Any], data: BenchmarkData, method: str = "predict"
) -> Callable[[], PeerModel]:
    def fit() -> PeerModel:
        model = make_estimator().fit(data.X, data.y, data.weights)
        return PeerModel(
            getattr(model, method), model.get_n_leaves, get_trees=lambda: [model.tree_]
        )

    return fit


def prepare_cart(
    library: Any, data: BenchmarkData, method: str = "predict", **parameters: Any
) -> Callable[[], PeerModel]:
    estimator_class = (
        library.DecisionTreeRegressor if data.is_regression else library.DecisionTreeClassifier
    )
    return prepare_tree_estimator(
        partial(estimator_class, random_state=data.seed, **parameters), data, method
    )


def prepare_fasttree_cart(data: BenchmarkData, **parameters: Any) -> Callable[[], PeerModel]:
    return prepare_cart(fasttree, data, **parameters)


def prepare_fasttree_multiway(
    estimator_class: Callable[[], Any], data: BenchmarkData, **_: Any
) -> Callable[[], PeerModel]:
    return prepare_tree_estimator(estimator_class, data)


def prepare_sklearn_tree(data: BenchmarkData, **parameters: Any) -> Callable[[], PeerModel]:
    import sklearn.tree

    require_numeric_features(data)
    return prepare_cart(sklearn.tree, data, **parameters)


def prepare_ydf_tree(
    data: BenchmarkData, max_depth: int | None = None, **_: Any
) -> Callable[[], PeerModel]:
    return prepare_ydf_learner(
        "CartLearner",
        data,
        max_depth=-1 if max_depth is None else max_depth + 1,  # YDF counts the root
        min_examples=1,
        validation_ratio=0.0,  # no pruning
    )


def prepare_ydf_learner(
    learner_name: str, data: BenchmarkData, **parameters: Any
) -> Callable[[], PeerModel]:
    import ydf

    if hasattr(data.X, "tocsr"):
        raise UnsupportedWorkloadError("does not accept sparse matrices")
    ydf.verbose(0)
    learner = getattr(ydf, learner_name)(
        label="target",
        task=ydf.Task.REGRESSION if data.is_regression else ydf.Task.CLASSIFICATION,
        weights=None if data.weights is None else "weight",
        min_vocab_frequency=1,
        num_threads=get_default_thread_count(),
        random_seed=data.seed,
        **parameters,
    )

    def to_column_dict(X: Any) -> dict[str, Any]:
        if not isinstance(X, np.ndarray):
            return {name: X[name].to_numpy() for name in X.columns}
        return {f"x{index}": column for index, column in enumerate(X.T)}

    def fit() -> PeerModel:
        target_columns = {"target": data.y if data.is_regression else data.y.astype(np.int32)}
        if data.weights is not None:
            target_columns["weight"] = data.weights
        model = learner.train(to_column_dict(data.X) | target_columns)

        def predict(X: Any) -> Any:
            predicted = model.predict(to_column_dict(X))
            if predicted.ndim == 2:
                return predicted[:, np.argsort(np.array(model.label_classes(), int))]
            return predicted

        return PeerModel(predict, lambda: (model.num_nodes() + model.num_trees()) // 2)

    return fit


def require_single_tree_task(data: BenchmarkData) -> None:
    """Raise unless a boosting library can grow the same single tree as CART on `data`.

    They fit squared error, which on 0/1 labels selects the same splits as Gini.
    """
    require_numeric_features(data)
    if not data.is_regression and data.y.max() > 1:
        raise UnsupportedWorkloadError("grows a tree for each class")


def wrap_xgboost_booster(booster: Any) -> PeerModel:
    return PeerModel(booster.inplace_predict, lambda: "".join(booster.get_dump()).count("leaf="))


def wrap_lightgbm_booster(booster: Any) -> PeerModel:
    return PeerModel(
        booster.predict,
        lambda: sum(map(int, re.findall(r"\nnum_leaves=(\d+)", booster.model_to_string()))),
    )


def prepare_xgboost_tree(
    data: BenchmarkData, max_depth: int | None = None, **_: Any
) -> Callable[[], PeerModel]:
    import xgboost

    require_single_tree_task(data)
    parameters = {
        "objective": "reg:squarederror",
        "tree_method": "exact",
        "max_depth": max_depth or 1000,
        "eta": 1,
        "lambda": 0,
        "min_child_weight": 0,
        "nthread": get_default_thread_count(),
    }

    def fit() -> PeerModel:
        model = xgboost.train(parameters, xgboost.DMatrix(data.X, data.y, weight=data.weights), 1)
        return wrap_xgboost_booster(model)

    return fit


def prepare_lightgbm_tree(
    data: BenchmarkData, max_depth: int | None = None, **_: Any
) -> Callable[[], PeerModel]:
    import lightgbm

    require_single_tree_task(data)
    parameters = {
        "objective": "regression",
        "max_depth": max_depth or -1,
        "num_leaves": min(2 ** (max_depth or 17), len(data.y)),
        "histogram_pool_size": 4096,  # in MB; without a limit, a full tree exhausts the memory
        "learning_rate": 1,
        "min_data_in_leaf": 1,
        "num_threads": get_default_thread_count(),
        "verbose": -1,
    }

    def fit() -> PeerModel:
        model = lightgbm.train(parameters, lightgbm.Dataset(data.X, data.y, weight=data.weights), 1)
        return wrap_lightgbm_booster(model)

    return fit


def prepare_onedal_tree(data: BenchmarkData, **parameters: Any) -> Callable[[], PeerModel]:
    from sklearnex import ensemble

    require_numeric_features(data)
    estimator_class = (
        ensemble.RandomForestRegressor if data.is_regression else ensemble.RandomForestClassifier
    )

    def fit() -> PeerModel:
        model = estimator_class(
            1, bootstrap=False, max_features=None, n_jobs=get_default_thread_count(), **parameters
        )
        model.fit(data.X, data.y, data.weights)
        if not hasattr(model, "_onedal_estimator"):
            raise UnsupportedWorkloadError("falls back to scikit-learn")
        return PeerModel(model.predict, lambda: model.estimators_[0].get_n_leaves())

    return fit
