"""Half the Poisson deviance, up to a constant: exp(raw_prediction) - y * raw_prediction."""

from fasttree._core.boosting.loss_kernels cimport LossChunk, wrap_loss_kernels
from fasttree._core.common.deterministic_math cimport (
    compute_deterministic_exp,
    compute_deterministic_log,
)

import numpy as np

from fasttree._core.boosting.loss import (
    EXPONENTIAL_MAX_DELTA_STEP,
    Loss,
    check_target_domain,
    compute_positive_target_mean,
)


cdef void compute_gradients(
    LossChunk chunk, Py_ssize_t output, double* negative_gradients, double* hessians
) noexcept nogil:
    cdef double mean
    cdef Py_ssize_t i
    for i in range(chunk.row_count):
        mean = compute_deterministic_exp(chunk.raw_predictions[i])
        negative_gradients[i], hessians[i] = chunk.y[i] - mean, mean


cdef void compute_losses(LossChunk chunk, double* losses) noexcept nogil:
    cdef double log_mean
    cdef Py_ssize_t i
    for i in range(chunk.row_count):
        log_mean = chunk.raw_predictions[i]
        losses[i] = compute_deterministic_exp(log_mean) - chunk.y[i] * log_mean


class PoissonLoss(Loss):
    name = file_key = "poisson"
    link = "exp"
    kernels = wrap_loss_kernels(compute_gradients, compute_losses)
    max_delta_step = EXPONENTIAL_MAX_DELTA_STEP
    value_limit_factor = 1.0
    saturating_direction = -1  # the Newton step y / mean - 1 is at least -1

    def check_targets(self, targets, argument_name):
        check_target_domain(self, targets.y, targets.y >= 0, f"{argument_name} to be at least 0")

    def compute_baseline(self, targets):
        return np.array([compute_deterministic_log(compute_positive_target_mean(self, targets))])

    def compute_hessian_unit(self, targets):
        """Return the smallest positive y, which represents one event.

        The hessian of this loss has the unit of y.
        """
        y = targets.y if targets.selected_rows is None else targets.y[targets.selected_rows]
        return float(np.where(y > 0, y, y.max() or 1).min())


LOSS_CLASSES = [PoissonLoss]
__all__ = ["LOSS_CLASSES"]
