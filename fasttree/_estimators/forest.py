"""Random forests and extremely randomized trees."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._estimators.base_forest import BaseForest
from fasttree._estimators.cart import DecisionTreeClassifier, DecisionTreeRegressor
from fasttree._estimators.docstrings import expand_docstrings
from fasttree._estimators.fitted_attribute import FittedAttribute
from fasttree._estimators.mixins import TreeClassifierMixin, TreeRegressorMixin
from fasttree._estimators.registry import register_estimator
from fasttree._input.weights import ClassWeight

OOB_DECISION_FUNCTION = FittedAttribute[NDArray[np.float64]](
    "The out-of-bag class probabilities of each training row, or NaN. It requires `oob_score`."
)
OOB_PREDICTION = FittedAttribute[NDArray[np.float64]](
    "The out-of-bag prediction of each training row, or NaN. It requires `oob_score`."
)


@register_estimator
@expand_docstrings
class RandomForestClassifier(TreeClassifierMixin, BaseForest):
    """A random forest for classification.

    Each tree is a CART tree with exact splits, by default on a bootstrap sample of the rows.
    The forest averages the class probabilities of its trees.

    Parameters
    ----------
    {n_estimators}
    {classification_criterion}
    {tree_size_parameters}
    max_features : int, float, {"sqrt", "log2"} or None, default="sqrt"
        {max_features_description}
    bootstrap : bool, default=True
        Whether each tree is fitted on rows that are sampled with replacement, or on all rows.
    {forest_parameters}
    {class_weight}
        "balanced_subsample" balances the classes of each bootstrap sample instead.
    min_samples_category : int, default=30
        {min_samples_category_description}

    Attributes
    ----------
    {forest_attributes}
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        Each training row's mean probabilities in the trees that did not sample it, or NaN.
        Several outputs add a last axis. It requires `oob_score`.
    {classifier_attributes}
    {common_attributes}

    Examples
    --------
    >>> from fasttree import RandomForestClassifier
    >>> X, y = [[1.0], [8.0]] * 10, ["low", "high"] * 10
    >>> model = RandomForestClassifier(random_state=0).fit(X, y)
    >>> model.predict([[8.0]]).tolist()
    ['high']
    """

    _sub_estimator_class = DecisionTreeClassifier
    _splitter = "best"
    oob_decision_function_ = OOB_DECISION_FUNCTION

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        oob_importances: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: ClassWeight = None,
        ccp_alpha: float = 0.0,
        max_samples: int | float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        min_samples_category: int = 30,
    ) -> None:
        self._store_parameters(locals())


@register_estimator
@expand_docstrings
class RandomForestRegressor(TreeRegressorMixin, BaseForest):
    """A random forest for regression.

    Each tree is a CART tree with exact splits, by default on a bootstrap sample of the rows.
    The forest averages the predictions of its trees.

    Parameters
    ----------
    {n_estimators}
    {regression_criterion}
    {tree_size_parameters}
    max_features : int, float, {"sqrt", "log2"} or None, default=1.0
        {max_features_description}
    bootstrap : bool, default=True
        Whether each tree is fitted on rows that are sampled with replacement, or on all rows.
    {forest_parameters}
    min_samples_category : int, default=30
        {min_samples_category_description}

    Attributes
    ----------
    {forest_attributes}
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        Each training row's mean prediction in the trees that did not sample it, or NaN.
        It requires `oob_score`.
    {common_attributes}

    Examples
    --------
    >>> from fasttree import RandomForestRegressor
    >>> X, y = [[1.0], [8.0]] * 10, [10.0, 50.0] * 10
    >>> model = RandomForestRegressor(random_state=0).fit(X, y)
    >>> model.predict([[8.0]]).tolist()
    [50.0]
    """

    _sub_estimator_class = DecisionTreeRegressor
    _splitter = "best"
    oob_prediction_ = OOB_PREDICTION

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        oob_importances: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: int | float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        min_samples_category: int = 30,
    ) -> None:
        self._store_parameters(locals())


@register_estimator
@expand_docstrings
class ExtraTreesClassifier(TreeClassifierMixin, BaseForest):
    """An ensemble of extremely randomized trees for classification.

    Each node takes the best of one random split per sampled feature.
    The forest averages the class probabilities of its trees.

    Parameters
    ----------
    {n_estimators}
    {classification_criterion}
    {tree_size_parameters}
    max_features : int, float, {"sqrt", "log2"} or None, default="sqrt"
        {max_features_description}
    bootstrap : bool, default=False
        Whether each tree is fitted on rows that are sampled with replacement, or on all rows.
    {forest_parameters}
    {class_weight}
        "balanced_subsample" balances the classes of each bootstrap sample instead.

    Attributes
    ----------
    {forest_attributes}
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        Each training row's mean probabilities in the trees that did not sample it, or NaN.
        Several outputs add a last axis. It requires `oob_score`.
    {classifier_attributes}
    {common_attributes}

    Examples
    --------
    >>> from fasttree import ExtraTreesClassifier
    >>> X, y = [[1.0], [8.0]] * 10, ["low", "high"] * 10
    >>> model = ExtraTreesClassifier(random_state=0).fit(X, y)
    >>> model.predict([[8.0]]).tolist()
    ['high']
    """

    _sub_estimator_class = DecisionTreeClassifier
    _splitter = "random"
    oob_decision_function_ = OOB_DECISION_FUNCTION

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Callable[..., float] = False,
        oob_importances: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: ClassWeight = None,
        ccp_alpha: float = 0.0,
        max_samples: int | float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
    ) -> None:
        self._store_parameters(locals())


@register_estimator
@expand_docstrings
class ExtraTreesRegressor(TreeRegressorMixin, BaseForest):
    """An ensemble of extremely randomized trees for regression.

    Each node takes the best of one random split per sampled feature.
    The forest averages the predictions of its trees.

    Parameters
    ----------
    {n_estimators}
    {regression_criterion}
    {tree_size_parameters}
    max_features : int, float, {"sqrt", "log2"} or None, default=1.0
        {max_features_description}
    bootstrap : bool, default=False
        Whether each tree is fitted on rows that are sampled with replacement, or on all rows.
    {forest_parameters}

    Attributes
    ----------
    {forest_attributes}
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        Each training row's mean prediction in the trees that did not sample it, or NaN.
        It requires `oob_score`.
    {common_attributes}

    Examples
    --------
    >>> from fasttree import ExtraTreesRegressor
    >>> X, y = [[1.0], [8.0]] * 10, [10.0, 50.0] * 10
    >>> model = ExtraTreesRegressor(random_state=0).fit(X, y)
    >>> model.predict([[8.0]]).tolist()
    [50.0]
    """

    _sub_estimator_class = DecisionTreeRegressor
    _splitter = "random"
    oob_prediction_ = OOB_PREDICTION

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Callable[..., float] = False,
        oob_importances: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: int | float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
    ) -> None:
        self._store_parameters(locals())
