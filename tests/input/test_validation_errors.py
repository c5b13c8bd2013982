"""Invalid input raises an error that names the cause."""

import numpy as np
import pytest
from scipy import sparse

from fasttree import DecisionTreeClassifier, DecisionTreeRegressor

X, y = np.arange(8.0).reshape(4, 2), [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("X", "y", "error", "message"),
    [
        (X[:, 0], y, ValueError, "two-dimensional"),
        (X[None], y, ValueError, "two-dimensional"),
        (None, y, ValueError, "two-dimensional"),
        (X[:0], [], ValueError, "0 row"),
        (X[:, :0], y, ValueError, "0 feature"),
        ([[1, 2], [3]], [0, 1], ValueError, "same length"),
        ([[1, 2], [3, [4]]], [0, 1], TypeError, "Column 1 has an unhashable"),
        ({"a": [1, 2]}, [0, 1], TypeError, "X is a dict"),
        (X * 1j, y, ValueError, "complex"),
        (X, sparse.csr_matrix(X), TypeError, "y is sparse"),
        (np.broadcast_to(X[:1], (2**30 + 1, 2)), y, ValueError, "limit"),
        (X, y[:3], ValueError, "each of the 4 rows"),
        (X, X[..., None], ValueError, r"shape is \(4, 2, 1\)"),
        (X, None, ValueError, "requires y"),
        (X, [0, 1, 0.5, 1], ValueError, "continuous.* row 2"),
        (X, [0, "a", 0, 1], TypeError, "one type"),
    ],
)
def test_invalid_input_raises_with_cause(X, y, error, message):
    with pytest.raises(error, match=message):
        DecisionTreeClassifier().fit(X, y)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, "2", 3], "text in row 2"),
        ([0, 1e200, 0, 0], "beyond.* row 1"),
        ([0, 1e-200, 0, 0], "Scale it up"),
    ],
)
def test_invalid_regression_target_raises_with_cause(y, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeRegressor().fit(X, y)


def test_weights_must_match_the_rows():
    with pytest.raises(ValueError, match="sample_weight must have one value"):
        DecisionTreeRegressor().fit(X, y, [1, 2])


def test_prediction_needs_the_fitted_features():
    with pytest.raises(ValueError, match=r"X has 1 features, but .* expecting 2"):
        DecisionTreeClassifier().fit(X, y).predict(X[:, :1])
