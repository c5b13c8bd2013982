"""Seeded random datasets, estimator parameters and tuning."""

import numpy as np
import pandas as pd

from fasttree._core.common.cpu_levels import get_supported_cpu_levels
from tests.helpers.estimators import (
    BASIC_CRITERIA,
    REGRESSION_CRITERIA,
)


def make_random_column(rng, row_count):
    normal = rng.standard_normal(row_count)
    return [
        normal,
        normal.round(1),
        rng.integers(0, rng.integers(1, 8), row_count).astype(float),
        np.exp(8 * normal),
        np.where(rng.random(row_count) < 0.8, 0, normal),
        np.sort(normal),
        1e6 * rng.integers(0, 3, row_count) + 1e-6 * normal,
        np.where(rng.random(row_count) < 0.2, np.sign(normal) * np.inf, normal),
    ][rng.integers(8)]


def make_random_features(rng, row_count, feature_count):
    X = np.column_stack([make_random_column(rng, row_count) for _ in range(feature_count)])
    if rng.random() < 0.2:
        X[:, -1] = X[:, 0]
    if rng.random() < 0.2:
        X = np.clip(X * 10, -100, 100).astype(rng.choice(["i1", "i2", "i4", "i8"]))
        X = X if rng.random() < 0.5 else X.view(f"u{X.itemsize}") % 1000 if X.itemsize > 1 else X
    else:
        if rng.random() < 0.5:
            X[rng.random(X.shape) < rng.choice([0, 0.05, 0.3, 0.9], feature_count)] = np.nan
        X = X.astype(rng.choice(["f4", "f8"]))
    return np.asarray(X, order=rng.choice(["C", "F"]))


def make_random_targets(rng, X, criterion):
    ranks = np.argsort(np.argsort(X, axis=0, kind="stable"), axis=0, kind="stable") / len(X)
    score = ranks @ rng.standard_normal(X.shape[1]) * rng.choice([0, 1, 10])
    score += rng.standard_normal(len(X))
    if criterion == "poisson":
        counts = rng.poisson(np.exp(score.clip(-3, 3)))
        return [counts + 1.0, counts * 1.0, np.exp(score / 2), score + 1e3][rng.integers(4)]
    if criterion in REGRESSION_CRITERIA:
        return [score, score.round(), np.exp(score / 2), score + 1e6][rng.integers(4)]
    class_count = rng.choice([2, 2, 3, 5, 12, 30])
    quantiles = np.sort(rng.random(class_count - 1)) ** rng.choice([1, 3])
    return np.searchsorted(np.quantile(score, quantiles), score)


def make_random_weights(rng, row_count):
    weights = [
        None,
        None,
        rng.integers(0, 4, row_count).astype(float),
        rng.random(row_count),
        np.exp(2 * rng.standard_normal(row_count)) * 1e-30,
    ][rng.integers(5)]
    if weights is not None and not weights.any():
        weights[0] = 1
    return weights


def make_random_tree_problem(rng, row_count, feature_count):
    criterion = BASIC_CRITERIA[rng.integers(3)]
    X = make_random_features(rng, row_count, feature_count)
    return (
        criterion,
        X,
        make_random_targets(rng, X, criterion),
        make_random_weights(rng, row_count),
    )


def make_random_task(rng, X):
    """Return a criterion, y, weights and parameters: multi-output, constrained or neither."""
    criterion = str(rng.choice(["gini", "entropy", *REGRESSION_CRITERIA]))
    mode = rng.integers(3)
    output_count = rng.choice([2, 3, 6, 9]) if mode == 0 else 1
    y = np.column_stack([make_random_targets(rng, X, criterion) for _ in range(output_count)])
    weights, parameters = make_random_weights(rng, len(X)), {}
    if criterion == "poisson":
        y[0 if weights is None else weights.argmax()] += 1
    if mode == 1:
        parameters["monotonic_cst"] = rng.integers(-1, 2, X.shape[1]).tolist()
        y = y if criterion in REGRESSION_CRITERIA else (y > np.median(y)).astype(int)
    return criterion, y if output_count > 1 else y[:, 0], weights, parameters


def make_random_boosting_task(rng, X):
    loss = str(
        rng.choice(["log_loss", "log_loss", "squared_error", "quantile", "poisson", "gamma"])
    )
    y = make_random_targets(rng, X, "gini") % 4
    y[:2] = 0, 1
    if loss != "log_loss":
        y = y + rng.random(len(X)) + 0.1
    return loss, y, make_random_weights(rng, len(X))


def make_random_stopping_parameters(rng):
    parameters = {
        "max_depth": int(rng.integers(1, 7)),
        "min_samples_split": int(rng.integers(2, 20)),
        "min_samples_leaf": int(rng.integers(1, 10)),
        "min_weight_fraction_leaf": rng.random() ** 3 / 2,
        "min_impurity_decrease": rng.random() ** 3 / 20,
        "max_leaf_nodes": int(rng.integers(2, 20)),
    }
    return {name: value for name, value in parameters.items() if rng.random() < 0.2}


def make_random_tuning(rng):
    """Return tuning under which a small dataset can reach every code path."""
    return {
        "cpu_level": str(rng.choice(get_supported_cpu_levels())),
        "max_bin_count": int(rng.choice([3, 4, 9, 17, 40, 256])),
        "bin_sample_size": int(rng.choice([1, 10, 8192])),
        "max_presorted_rows": int(rng.choice([1, 2, 9, 40, 5000])),
        "max_histogram_bytes": int(rng.choice([0, 2**25, 2**25])),
        "max_pending_histogram_bytes": int(rng.choice([0, 2**28])),
        "min_elements_per_thread": int(rng.choice([1, 10**9])),
        "histogram_bytes_per_update": float(rng.choice([1e-3, 16, 1e9])),
        "min_sorts_for_ranking": float(rng.choice([0, 1e9])),
        "min_row_major_features": int(rng.choice([1, 10**9])),
        "min_elements_per_nonzero": float(rng.choice([0, 0, 8])),
        "min_rows_per_group_bin": int(rng.choice([1, 128])),
        "min_rows_per_shard": int(rng.choice([1, 2000])),
        "min_row_wise_rows_per_bin": float(rng.choice([0, 1, 1e6])),
        "min_simd_predictor_rows": int(rng.choice([1, 10**9])),
        "max_compacted_bytes": int(rng.choice([0, 300, 3000])),
        "max_compacted_fraction": 10.0,
        "max_spinning_threads": 8,
    }


def make_random_mixed_frame(rng, row_count, max_categories=7, missing_rates=(0, 0, 0.1, 0.3)):
    """Return a frame, its values as floats, and each column's category count (0 if numeric)."""
    category_counts = [int(rng.choice([0, rng.integers(1, max_categories + 1)])) for _ in range(4)]
    X = np.column_stack(
        [
            (count * rng.random(row_count) ** rng.choice([1, 3])).astype(int)
            if count
            else rng.standard_normal(row_count).round(rng.integers(0, 3))
            for count in category_counts
        ]
    ).astype(float)
    if rng.random() < 0.6:
        X[rng.random(X.shape) < rng.choice(missing_rates, 4)] = np.nan
    frame = pd.DataFrame(
        {
            f"x{feature}": pd.Categorical.from_codes(
                np.nan_to_num(x, nan=-1).astype(int), range(count)
            )
            if count
            else x
            for feature, (x, count) in enumerate(zip(X.T, category_counts, strict=True))
        }
    )
    return frame, X, category_counts
