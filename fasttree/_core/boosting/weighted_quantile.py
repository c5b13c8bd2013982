"""The weighted quantile that minimizes the pinball loss."""

import math

import numpy as np
from numpy.typing import NDArray

MAX_FULL_SORT_ROWS = 512
# The relative rounding error of quantile * total weight. Within it, a quantile counts as falling
# exactly between two values.
QUANTILE_TOLERANCE = 1e-12
TOTAL_WEIGHT_BITS = 61  # the fixed-point weights sum to less than 2 ** 61


def compute_weighted_quantile(
    values: NDArray[np.float64], weights: NDArray[np.float64] | None, quantile: float
) -> float:
    """Return the minimizer of the pinball loss, or the midpoint of an interval of minimizers."""
    quantiles = quantile * (1 - QUANTILE_TOLERANCE), quantile * (1 + QUANTILE_TOLERANCE)
    if weights is None:
        ranks = [min(int(fraction * len(values)), len(values) - 1) for fraction in quantiles]
        lower, upper = np.partition(values, ranks)[ranks]
    else:
        # The order of the rows depends on the threads, and only integer sums do not depend on it.
        exponent = TOTAL_WEIGHT_BITS - math.frexp(weights.max() * len(weights))[1]
        fixed_weights = np.ldexp(weights, exponent).astype(np.int64)
        lower, upper = select_weighted_quantiles(values, fixed_weights, quantiles)
    return float(lower / 2 + upper / 2)


def select_weighted_quantiles(
    values: NDArray[np.float64], weights: NDArray[np.int64], quantiles: tuple[float, float]
) -> NDArray[np.float64]:
    """Return the values at which the cumulative weight exceeds two nearly equal quantiles.

    Like quickselect, this takes linear time: it halves `values` while one half contains both.
    """
    total = int(weights.sum())
    ranks = np.array([min(int(fraction * total), total - 1) for fraction in quantiles])
    while len(values) > MAX_FULL_SORT_ROWS:
        lower, upper = np.array_split(values.argpartition((len(values) + 1) // 2), 2)
        lower_weight = weights.take(lower).sum()
        if ranks[0] < lower_weight <= ranks[1]:
            break
        half, ranks = (lower, ranks) if ranks[1] < lower_weight else (upper, ranks - lower_weight)
        values, weights = values.take(half), weights.take(half)
    order = values.argsort()
    return np.asarray(values[order[weights[order].cumsum().searchsorted(ranks, "right")]])
