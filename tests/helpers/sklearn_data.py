"""Continuous data without tied splits, for comparisons with scikit-learn."""

import numpy as np

from fasttree.synthetic import continuous
from tests.helpers.estimators import (
    REGRESSION_CRITERIA,
)


def make_data():
    """Return X, binary labels and a continuous score."""
    X, labels, score = continuous(1500)
    return X[:, :6], labels, score


def make_targets(criterion, data, output_count):
    X, labels, score = data
    columns = [score, X[:, 1] * X[:, 2], 100 * X[:, 3] + 50 * score][:output_count]
    if criterion not in REGRESSION_CRITERIA:
        columns = [labels, np.digitize(X[:, 1] + score, [-1, 0, 1]), X[:, 3] > score][:output_count]
    y = np.column_stack(columns).astype(float).squeeze()
    return abs(y) + 0.1 if criterion == "poisson" else y
