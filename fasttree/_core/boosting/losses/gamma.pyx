"""Half the gamma deviance, up to a constant: raw_prediction + y * exp(-raw_prediction)."""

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
    cdef double y_over_mean
    cdef Py_ssize_t i
    for i in range(chunk.row_count):
        y_over_mean = chunk.y[i] * compute_deterministic_exp(-chunk.raw_predictions[i])
        negative_gradients[i], hessians[i] = y_over_mean - 1, y_over_mean


cdef void compute_losses(LossChunk chunk, double* losses) noexcept nogil:
    cdef double log_mean
    cdef Py_ssize_t i
    for i in range(chunk.row_count):
        log_mean = chunk.raw_predictions[i]
        losses[i] = log_mean + chunk.y[i] * compute_deterministic_exp(-log_mean)


class GammaLoss(Loss):
    name = file_key = "gamma"
    link = "exp"
    kernels = wrap_loss_kernels(compute_gradients, compute_losses)
    max_delta_step = EXPONENTIAL_MAX_DELTA_STEP
    value_limit_factor = 1.0
    saturating_direction = 1  # the Newton step 1 - mean / y is at most 1

    def check_targets(self, targets, argument_name):
        check_target_domain(self, targets.y, targets.y > 0, f"{argument_name} to be above 0")

    def compute_baseline(self, targets):
        return np.array([compute_deterministic_log(compute_positive_target_mean(self, targets))])


LOSS_CLASSES = [GammaLoss]
__all__ = ["LOSS_CLASSES"]
