"""Histogram-based gradient boosting, with the parameters of scikit-learn."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._estimators.base_gradient_boosting import BaseHistGradientBoosting
from fasttree._estimators.docstrings import expand_docstrings
from fasttree._estimators.mixins import TreeClassifierMixin, TreeRegressorMixin
from fasttree._estimators.registry import register_estimator
from fasttree._model.fitted_model import FittedModel
from fasttree._model.prediction import (
    convert_raw_to_labels,
    iterate_raw_predictions,
    predict_raw,
)


@register_estimator
@expand_docstrings
class HistGradientBoostingClassifier(TreeClassifierMixin, BaseHistGradientBoosting):
    """Histogram-based gradient boosting for classification.

    Each iteration grows trees best first on the gradients and hessians of the loss: one tree for
    two classes, and otherwise one for each class. Numeric features are split only between bins.
    Categorical features and missing values are accepted directly.

    Parameters
    ----------
    loss : {"log_loss"}, default="log_loss"
        The loss to minimize: the logistic loss for two classes, and otherwise the cross-entropy
        of a softmax.
    {boosting_parameters}
    class_weight : dict or "balanced", default=None
        The weight of each class label, which multiplies `sample_weight`. "balanced" gives all
        classes the same total weight.
    {n_jobs}

    Attributes
    ----------
    {boosting_attributes}
    {classifier_attributes}
    {common_attributes}

    Examples
    --------
    >>> from fasttree import HistGradientBoostingClassifier
    >>> X, y = [[1.0], [8.0]] * 20, ["low", "high"] * 20
    >>> model = HistGradientBoostingClassifier().fit(X, y)
    >>> model.predict([[7.0]]).tolist()
    ['high']
    """

    class_weight: Mapping[Any, float] | str | None

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        subsample: float = 1.0,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: str | Callable[..., float] | None = "loss",
        validation_fraction: int | float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Mapping[Any, float] | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return the raw predictions, from which the class probabilities are computed.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, the log odds of the second class. Otherwise, a raw prediction for each
            class, in the order of `classes_`.
        """
        model = self._fitted_model
        return to_decision_values(model, predict_raw(model, X, self._n_jobs))

    def staged_decision_function(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Return the result of `decision_function` after each iteration.

        Parameters
        ----------
        {X}

        Returns
        -------
        iterator of ndarray of shape (n_samples,) or (n_samples, n_classes)
            The raw predictions of the first 1, 2, ..., `n_iter_` iterations.
        """
        model = self._fitted_model
        stages = iterate_raw_predictions(model, X, self._n_jobs)
        return (to_decision_values(model, raw_predictions) for raw_predictions in stages)

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """Return the result of `predict` after each iteration.

        Parameters
        ----------
        {X}

        Returns
        -------
        iterator of ndarray of shape (n_samples,)
            The class labels that the first 1, 2, ..., `n_iter_` iterations predict.
        """
        model = self._fitted_model
        stages = iterate_raw_predictions(model, X, self._n_jobs)
        return (convert_raw_to_labels(model, raw_predictions) for raw_predictions in stages)

    def staged_predict_proba(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Return the result of `predict_proba` after each iteration.

        Parameters
        ----------
        {X}

        Returns
        -------
        iterator of ndarray of shape (n_samples, n_classes)
            The class probabilities of the first 1, 2, ..., `n_iter_` iterations, with the columns
            in the order of `classes_`.
        """
        return self._iterate_inverse_link(X)


def to_decision_values(
    model: FittedModel, raw_predictions: NDArray[np.float64]
) -> NDArray[np.float64]:
    return raw_predictions[:, 0] if model.link == "logistic" else raw_predictions


@register_estimator
@expand_docstrings
class HistGradientBoostingRegressor(TreeRegressorMixin, BaseHistGradientBoosting):
    """Histogram-based gradient boosting for regression.

    Each iteration grows one tree best first on the gradients and hessians of the loss. Numeric
    features are split only between bins. Categorical features and missing values are accepted
    directly.

    Parameters
    ----------
    loss : str, default="squared_error"
        The loss to minimize. "squared_error" predicts the mean, "absolute_error" the median, and
        "quantile" the quantile that `quantile` selects. "poisson" requires y >= 0 and "gamma"
        requires y > 0. Both predict the mean as the exponential of the raw prediction. "gamma"
        measures relative errors, so it suits noise that is proportional to the target.
    quantile : float, default=None
        The quantile for loss="quantile", strictly between 0 and 1. Other losses ignore it.
    {boosting_parameters}
    {n_jobs}

    Attributes
    ----------
    {boosting_attributes}
    {common_attributes}

    Examples
    --------
    >>> from fasttree import HistGradientBoostingRegressor
    >>> X, y = [[1.0], [8.0]] * 20, [10.0, 30.0] * 20
    >>> model = HistGradientBoostingRegressor().fit(X, y)
    >>> model.predict([[7.0]]).round(2).tolist()
    [30.0]
    """

    quantile: float | None

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        subsample: float = 1.0,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: str | Callable[..., float] | None = "loss",
        validation_fraction: int | float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def staged_predict(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Return the result of `predict` after each iteration.

        Parameters
        ----------
        {X}

        Returns
        -------
        iterator of ndarray of shape (n_samples,)
            The values that the first 1, 2, ..., `n_iter_` iterations predict.
        """
        return self._iterate_inverse_link(X)
