"""The synthetic dataset of `fasttree demo` and of the main benchmarks."""

import numpy as np
from numpy.typing import NDArray

SYNTHETIC_FEATURE_COUNT = 28


def continuous(
    n_rows: int, seed: int = 0
) -> tuple[NDArray[np.float32], NDArray[np.uint8], NDArray[np.float64]]:
    """Generate a binary classification dataset with 28 continuous features.

    Every third feature is log-normal, and the others are standard normal. The label depends on all
    of them, through a linear term, several interactions and Gaussian noise.

    Parameters
    ----------
    n_rows : int
        The number of rows.
    seed : int, default=0
        The seed of the random number generator.

    Returns
    -------
    X : ndarray of shape (n_rows, 28), dtype float32
        The features.
    y : ndarray of shape (n_rows,), dtype uint8
        The labels, which are 1 where `score` is positive and 0 elsewhere.
    score : ndarray of shape (n_rows,), dtype float64
        The noisy latent score, which can serve as a regression target.
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, SYNTHETIC_FEATURE_COUNT), np.float32)
    log_normal_features = X[:, ::3]
    log_normal_features[:] = np.exp(0.7 * log_normal_features)
    bounded_features = X - np.median(X[:10_000], axis=0)
    z = np.tanh(bounded_features, out=bounded_features).T

    feature_indices = np.arange(SYNTHETIC_FEATURE_COUNT)
    score = bounded_features @ (np.cos(feature_indices) / np.sqrt(feature_indices + 1))
    score += 1.5 * z[0] * z[1]
    score += np.sin(2 * X[:, 2]) * z[4]
    score += 1.2 * np.abs(z[5])
    score += 2 * z[6] * z[7] * z[8]
    score -= np.median(score)
    score += 0.8 * rng.standard_normal(n_rows)
    return X, (score > 0).astype(np.uint8), score
