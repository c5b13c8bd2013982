"""Leaf-wise gradient boosting in each library, with equal tree size, learning rate and penalty."""

from collections.abc import Callable
from typing import Any

import fasttree
from bench.peer_model import PeerModel
from bench.tree_peers import prepare_ydf_learner, wrap_lightgbm_booster, wrap_xgboost_booster
from bench.workloads import BenchmarkData
from fasttree._core.common.cpu_count import get_default_thread_count

MAX_LEAF_COUNT, LEARNING_RATE, L2_PENALTY, MIN_LEAF_ROWS = 63, 0.1, 1.0, 20


def convert_strings_to_categories(X: Any, training_frame: Any = None) -> Any:
    """Convert string columns to categoricals, with the dtypes of `training_frame`, if any."""
    if not hasattr(X, "select_dtypes"):
        return X
    string_columns = X.select_dtypes(exclude=["number", "category"])
    if string_columns.empty:
        return X
    return X.astype(
        {
            name: "category" if training_frame is None else training_frame[name].dtype
            for name in string_columns
        }
    )


def with_category_conversion(
    data: BenchmarkData, training_frame: Any, model: PeerModel
) -> PeerModel:
    if training_frame is data.X:
        return model
    return model._replace(
        predict=lambda X: model.predict(convert_strings_to_categories(X, training_frame))
    )


def get_objective_parameters(
    data: BenchmarkData, regression: str, binary: str, multiclass: str
) -> dict[str, Any]:
    if data.is_regression or data.y.max() < 2:
        return {"objective": regression if data.is_regression else binary}
    return {"objective": multiclass, "num_class": int(data.y.max()) + 1}


def prepare_hist_gradient_boosting(
    library: Any,
    data: BenchmarkData,
    tree_count: int,
    count_leaves: Callable[[Any], int],
    **parameters: Any,
) -> Callable[[], PeerModel]:
    task = "Regressor" if data.is_regression else "Classifier"
    estimator_class = getattr(library, f"HistGradientBoosting{task}")
    if not parameters:  # a workload with its own parameters uses each library's defaults
        parameters = {
            "max_leaf_nodes": MAX_LEAF_COUNT,
            "learning_rate": LEARNING_RATE,
            "l2_regularization": L2_PENALTY,
            "min_samples_leaf": MIN_LEAF_ROWS,
            "early_stopping": False,
        }

    def fit() -> PeerModel:
        model = estimator_class(max_iter=tree_count, random_state=data.seed, **parameters)
        model.fit(data.X, data.y, data.weights)
        predict = model.predict if data.is_regression else model.predict_proba
        return PeerModel(predict, lambda: count_leaves(model), get_trees=lambda: model.trees_)

    return fit


def prepare_fasttree_boosting(
    data: BenchmarkData, tree_count: int, **parameters: Any
) -> Callable[[], PeerModel]:
    return prepare_hist_gradient_boosting(
        fasttree,
        data,
        tree_count,
        lambda model: sum(tree.n_leaves for tree in model.trees_),
        **parameters,
    )


def prepare_sklearn_boosting(
    data: BenchmarkData, tree_count: int, **parameters: Any
) -> Callable[[], PeerModel]:
    from sklearn import ensemble

    def count_leaves(model: Any) -> int:
        return sum(tree.get_n_leaf_nodes() for iteration in model._predictors for tree in iteration)

    return prepare_hist_gradient_boosting(ensemble, data, tree_count, count_leaves, **parameters)


def make_xgboost_trainer(data: BenchmarkData, tree_count: int) -> Callable[[Any], Any]:
    import xgboost

    parameters = get_objective_parameters(
        data, "reg:squarederror", "binary:logistic", "multi:softprob"
    ) | {
        "tree_method": "hist",
        "grow_policy": "lossguide",
        "max_leaves": MAX_LEAF_COUNT,
        "max_depth": 0,
        "eta": LEARNING_RATE,
        "lambda": L2_PENALTY,
        # XGBoost has no minimum row count. With squared error, the hessian sum equals it.
        "min_child_weight": MIN_LEAF_ROWS if data.is_regression else 1,
        "nthread": get_default_thread_count(),
        "seed": data.seed,
    }
    return lambda X: xgboost.train(
        parameters,
        xgboost.QuantileDMatrix(X, data.y, weight=data.weights, enable_categorical=True),
        tree_count,
    )


def prepare_xgboost_boosting(data: BenchmarkData, tree_count: int) -> Callable[[], PeerModel]:
    train = make_xgboost_trainer(data, tree_count)
    return lambda: with_category_conversion(
        data, X := convert_strings_to_categories(data.X), wrap_xgboost_booster(train(X))
    )


def prepare_onedal_predictor(data: BenchmarkData, tree_count: int) -> Callable[[], PeerModel]:
    """Fit with XGBoost, and predict with oneDAL's conversion of that model."""
    from daal4py.mb import convert_model

    train = make_xgboost_trainer(data, tree_count)

    def fit() -> PeerModel:
        model = convert_model(booster := train(data.X))
        predict = model.predict if data.is_regression else model.predict_proba
        return wrap_xgboost_booster(booster)._replace(predict=predict)

    return fit


def prepare_lightgbm_boosting(
    data: BenchmarkData, tree_count: int, **extra_parameters: Any
) -> Callable[[], PeerModel]:
    import lightgbm

    parameters = get_objective_parameters(data, "regression", "binary", "multiclass") | {
        "num_leaves": MAX_LEAF_COUNT,
        "learning_rate": LEARNING_RATE,
        "lambda_l2": L2_PENALTY,
        "min_data_in_leaf": MIN_LEAF_ROWS,
        "num_threads": get_default_thread_count(),
        "seed": data.seed,
        "verbose": -1,
        **extra_parameters,
    }

    def fit() -> PeerModel:
        dataset = lightgbm.Dataset(
            X := convert_strings_to_categories(data.X), data.y, weight=data.weights
        )
        return with_category_conversion(
            data,
            X,
            wrap_lightgbm_booster(lightgbm.train(parameters, dataset, tree_count)),
        )

    return fit


def prepare_ydf_boosting(data: BenchmarkData, tree_count: int) -> Callable[[], PeerModel]:
    return prepare_ydf_learner(
        "GradientBoostedTreesLearner",
        data,
        num_trees=tree_count,
        growing_strategy="BEST_FIRST_GLOBAL",
        max_num_nodes=MAX_LEAF_COUNT,  # YDF counts only leaves here
        max_depth=-1,
        shrinkage=LEARNING_RATE,
        l2_regularization=L2_PENALTY,
        min_examples=MIN_LEAF_ROWS,
        use_hessian_gain=True,
        discretize_numerical_columns=True,
        validation_ratio=0.0,
        early_stopping="NONE",
    )
