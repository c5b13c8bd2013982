"""Exact SHAP values of any fitted model, as functions. Each estimator also has them as members."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._estimators.base import BaseTreeEstimator
from fasttree._estimators.docstrings import expand_docstrings

__all__ = ["expected_value", "shap_values"]


@expand_docstrings
def shap_values(model: BaseTreeEstimator, X: Any) -> NDArray[np.float64]:
    """Compute exact path-dependent TreeSHAP values, which need no background data.

    Parameters
    ----------
    model : estimator
        A fitted fasttree estimator.
    {X}

    Returns
    -------
    {shap_values}
    """
    return BaseTreeEstimator.shap_values(model, X)


def expected_value(model: BaseTreeEstimator) -> float | NDArray[np.float64]:
    """Compute the raw prediction that SHAP values are relative to.

    Parameters
    ----------
    model : estimator
        A fitted fasttree estimator.

    Returns
    -------
    float or ndarray of shape (n_raw_predictions,)
        The mean of the leaf values, weighted by their training weight. It is an array if the SHAP
        values have a last axis for classes or outputs.
    """
    expected: float | NDArray[np.float64] = model.expected_value_
    return expected
