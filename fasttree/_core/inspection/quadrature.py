"""The quadrature rule for the integrals that define Shapley values. See shap_traversal.pxd."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

# With sqrt(POINT_COUNT_FACTOR * d) points for d features, the error is below exp(-44) times the
# range of the leaf values, which is less than the rounding error. docs/shap.md has the proof.
POINT_COUNT_FACTOR = 22


@cache
def compute_quadrature_rule(path_feature_count: int) -> NDArray[np.float64]:
    """Return the Gauss-Legendre rule on [0, 1], as three rows: t, 1 - t and the weights."""
    exact_count = path_feature_count / 2
    approximate_count = math.sqrt(POINT_COUNT_FACTOR * path_feature_count)  # smaller above 88
    point_count = max(math.ceil(min(exact_count, approximate_count)), 1)
    points, weights = np.polynomial.legendre.leggauss(point_count)
    return np.stack([1 + points, 1 - points, weights]) / 2
