"""Half the squared error: (y - raw_prediction)^2 / 2."""

from fasttree._core.boosting.loss_kernels cimport LossChunk, wrap_loss_kernels

import numpy as np

from fasttree._core.boosting.loss import Loss, compute_target_mean


cdef void compute_gradients(
    LossChunk chunk, Py_ssize_t output, double* negative_gradients, double* hessians
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(chunk.row_count):
        negative_gradients[i], hessians[i] = chunk.y[i] - chunk.raw_predictions[i], 1


cdef void compute_losses(LossChunk chunk, double* losses) noexcept nogil:
    cdef double residual
    cdef Py_ssize_t i
    for i in range(chunk.row_count):
        residual = chunk.y[i] - chunk.raw_predictions[i]
        losses[i] = residual * residual / 2


class SquaredErrorLoss(Loss):
    name = file_key = "squared_error"
    link = "identity"
    kernels = wrap_loss_kernels(compute_gradients, compute_losses)
    depends_only_on_residuals = True

    def compute_baseline(self, targets):
        return np.array([compute_target_mean(targets)])


LOSS_CLASSES = [SquaredErrorLoss]
__all__ = ["LOSS_CLASSES"]
