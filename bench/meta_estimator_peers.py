"""scikit-learn's GridSearchCV and AdaBoost, with fasttree's or scikit-learn's tree inside."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import fasttree
from bench.peer_model import PeerModel
from bench.workloads import BenchmarkData

PARAMETER_GRID = {"max_depth": [4, 8, None], "min_samples_leaf": [1, 20]}


def prepare_grid_search(
    module_name: str, data: BenchmarkData, convert: Any = lambda X: X
) -> Callable[[], PeerModel]:
    from sklearn.model_selection import GridSearchCV

    tree = import_module(module_name).DecisionTreeClassifier(random_state=data.seed)

    def fit() -> PeerModel:
        search = GridSearchCV(tree, PARAMETER_GRID).fit(convert(data.X), data.y)
        return PeerModel(search.predict, search.best_estimator_.get_n_leaves)

    return fit


def prepare_dataset_grid_search(data: BenchmarkData) -> Callable[[], PeerModel]:
    return prepare_grid_search("fasttree", data, fasttree.Dataset)


def prepare_adaboost(module_name: str, data: BenchmarkData) -> Callable[[], PeerModel]:
    from sklearn.ensemble import AdaBoostClassifier

    tree = import_module(module_name).DecisionTreeClassifier(max_depth=3)

    def fit() -> PeerModel:
        model = AdaBoostClassifier(tree, random_state=data.seed).fit(data.X, data.y)
        return PeerModel(
            model.predict, lambda: sum(estimator.get_n_leaves() for estimator in model.estimators_)
        )

    return fit
