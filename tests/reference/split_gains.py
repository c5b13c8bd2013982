"""The gain of every split of one feature, from the definitions of the impurities.

The sums are in extended precision, and every gain is a fraction of the node's impurity.
"""

import numpy as np


def compute_unit_deviance(deviations):
    """Return the half Poisson deviance of the targets `1 + deviations` from a mean of 1."""
    return (1 + deviations) * np.log1p(np.where(deviations > -1, deviations, 0)) - deviations


def compute_impurities(criterion, y, weights, sum_over_rows):
    """Return the total impurity, over all outputs, of each set of rows that `sum_over_rows` sums.

    `y` has one column per output.
    """
    weights = weights.astype(np.longdouble)
    totals, impurities = sum_over_rows(weights), 0
    for output in y.T:
        if criterion == "squared_error":
            output = output - np.average(output, weights=weights)
            sums = sum_over_rows(weights * output)
            impurities += sum_over_rows(weights * output * output) - sums * sums / totals
        elif criterion == "poisson":
            mean = np.average(output, weights=weights)
            deviations = (output - mean) / mean
            mean_deviations = sum_over_rows(weights * deviations) / totals
            impurities += mean * (
                sum_over_rows(weights * compute_unit_deviance(deviations))
                - totals * compute_unit_deviance(mean_deviations)
            )
        else:
            for label in np.unique(output):
                included = sum_over_rows(weights * (output == label))
                excluded = sum_over_rows(weights * (output != label))
                if criterion == "gini":
                    impurities += included * excluded / totals
                else:
                    impurities += included * np.log1p(excluded / np.where(included, included, 1))
    return impurities


def sort_rows(x, *, missing_go_to_left):
    """Return the row order in which a threshold search visits `x`."""
    return np.lexsort((x, np.isnan(x) != missing_go_to_left))


def compute_threshold_gains(criterion, x, y, weights, *, missing_go_to_left):
    """Return the gain of the split after each row in sorted order, or NaN where there is none."""
    order = sort_rows(x, missing_go_to_left=missing_go_to_left)
    x, y, weights = x[order], y.reshape(len(x), -1)[order], weights[order]
    left = compute_impurities(criterion, y, weights, np.cumsum)
    right = compute_impurities(criterion, y[::-1], weights[::-1], np.cumsum)[::-1]
    is_split = ~np.isnan(x[:-1]) & (x[:-1] != x[1:])
    return np.where(is_split, 1 - (left[:-1] + right[1:]) / left[-1], np.nan)


def compute_partition_gains(criterion, y, weights, left_masks):
    """Return the gain of the split that each row of `left_masks` describes."""
    y = y.reshape(len(weights), -1)
    left = compute_impurities(criterion, y, weights, left_masks.__matmul__)
    right = compute_impurities(criterion, y, weights, (~left_masks).__matmul__)
    return 1 - (left + right) / compute_impurities(criterion, y, weights, np.sum)
