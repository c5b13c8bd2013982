"""Reference boosting: the Newton formulas, applied to every split between distinct values."""

from dataclasses import dataclass

import numpy as np

from tests.reference.cart import ExtendedFloat, iterate_threshold_splits

MAX_DELTA_STEP = 20


def compute_gradients_and_hessians(loss, y, raw_predictions, weights, quantile=0.5):
    """Return the gradients and hessians, each of shape (row_count, output_count)."""
    y, ones = y[:, None], np.ones_like(raw_predictions)
    if loss == "squared_error":
        return raw_predictions - y, ones
    if loss in ("absolute_error", "quantile"):
        gradients = np.select([y > raw_predictions, y < raw_predictions], [-quantile, 1 - quantile])
        mean_loss = np.average(gradients * (raw_predictions - y), axis=0, weights=weights)
        scale = max(2 * mean_loss[0] / (quantile * (1 - quantile)), 1e-300)
        return gradients, 2 * scale / (scale + abs(y - raw_predictions)) + 2**-8
    if loss == "poisson":
        return np.exp(raw_predictions) - y, np.exp(raw_predictions)
    if loss == "gamma":
        return 1 - y * np.exp(-raw_predictions), y * np.exp(-raw_predictions)
    if raw_predictions.shape[1] == 1:
        probabilities = 1 / (1 + np.exp(-raw_predictions))
        return probabilities - y, probabilities * (1 - probabilities)
    probabilities = np.exp(raw_predictions) / np.exp(raw_predictions).sum(axis=1, keepdims=True)
    return probabilities - (y == np.arange(raw_predictions.shape[1])), probabilities * (
        1 - probabilities
    )


@dataclass
class ReferenceNewtonObjective:
    gradients: np.ndarray
    hessians: np.ndarray
    l2_regularization: float
    min_samples_leaf: int
    min_hessian: float
    max_delta_step: float = np.inf
    min_gain: float = 0

    def sum_gradients_and_hessians(self, rows):
        return self.gradients[rows].sum(dtype=ExtendedFloat), self.hessians[rows].sum(
            dtype=ExtendedFloat
        )

    def compute_newton_step(self, rows):
        gradient, hessian = self.sum_gradients_and_hessians(rows)
        return np.clip(
            -gradient / (hessian + self.l2_regularization),
            -self.max_delta_step,
            self.max_delta_step,
        )

    def compute_node_score(self, rows):
        gradient, hessian = self.sum_gradients_and_hessians(rows)
        step = self.compute_newton_step(rows)
        return -2 * gradient * step - (hessian + self.l2_regularization) * step**2

    def has_min_hessian(self, rows):
        gradient, hessian = self.sum_gradients_and_hessians(rows)
        return max(hessian, abs(gradient) / self.max_delta_step) >= self.min_hessian

    def compute_leaf_value(self, rows, loss, learning_rate, pseudo_count):
        gradient, hessian = self.sum_gradients_and_hessians(rows)
        hessian += self.l2_regularization + pseudo_count
        step = float(self.compute_newton_step(rows))
        direction = {"poisson": -1, "gamma": 1}.get(loss, 0)
        if step * direction > 0:
            distance = np.log(hessian / (hessian - abs(gradient)))
            return (
                learning_rate
                * direction
                * min(abs(step) + max(distance - 3, 0), self.max_delta_step)
            )
        if loss == "squared_error":
            return learning_rate * step
        limit = np.log1p(2 * abs(step)) / (2 if loss == "softmax" else 1)
        return np.clip(learning_rate * step, -limit, limit)

    def compute_split_gain(self, left, right):
        """Return the gain, or 0 if a child is below the minimum row count or hessian."""
        if not all(
            len(child_rows) >= self.min_samples_leaf and self.has_min_hessian(child_rows)
            for child_rows in (left, right)
        ):
            return 0
        gain = float(
            self.compute_node_score(left)
            + self.compute_node_score(right)
            - self.compute_node_score(np.append(left, right))
        )
        return gain if gain >= self.min_gain else 0

    def compute_best_gain(self, X, rows):
        left_masks = (left for x in X[rows].T for _, _, left in iterate_threshold_splits(x))
        return max(
            (self.compute_split_gain(rows[left], rows[~left]) for left in left_masks), default=0
        )
