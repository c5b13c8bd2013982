"""The pinball loss, and the absolute error, which is twice the pinball loss at the median.

The true hessian is 0. A surrogate hessian guides the choice of splits, and each leaf value is then
replaced with the exact quantile of the leaf's residuals.
"""

from libc.math cimport fabs

from fasttree._core.boosting.loss_kernels cimport LossChunk, wrap_loss_kernels

import numpy as np

from fasttree._core.boosting.loss import Loss
from fasttree._core.boosting.quantile_leaf_values import set_quantile_leaf_values
from fasttree._core.boosting.weighted_quantile import compute_weighted_quantile
from fasttree._utils.parameter_validation import check_fraction


cdef void compute_gradients(
    LossChunk chunk, Py_ssize_t output, double* negative_gradients, double* hessians
) noexcept nogil:
    cdef const double* y = chunk.y
    cdef const double* predictions = chunk.raw_predictions
    cdef double quantile = chunk.parameters[0]
    cdef double min_hessian = 1. / 256  # lets a split separate even the largest residuals
    # The |residual| that halves the hessian: at the median, four times the mean |residual|.
    cdef double scale = 2 * chunk.mean_loss / (quantile * (1 - quantile))
    cdef Py_ssize_t i
    scale = min(max(scale, 1e-300), 1e300)
    for i in range(chunk.row_count):
        # A residual of 0 has no gradient. Otherwise, many equal targets would dominate the sums.
        negative_gradients[i] = (
            quantile if y[i] > predictions[i] else quantile - 1 if y[i] < predictions[i] else 0
        )
        # The hessian decreases with |residual|, so a split can separate residuals of the same sign.
        hessians[i] = 2 * scale / (scale + fabs(y[i] - predictions[i])) + min_hessian


cdef void compute_losses(LossChunk chunk, double* losses) noexcept nogil:
    cdef const double* y = chunk.y
    cdef const double* predictions = chunk.raw_predictions
    cdef double quantile = chunk.parameters[0]
    cdef Py_ssize_t i
    for i in range(chunk.row_count):
        losses[i] = (y[i] - predictions[i]) * (quantile if y[i] >= predictions[i] else quantile - 1)


class PinballLoss(Loss):
    """The common base of both losses. A subclass defines the attribute `quantile`."""

    link = "identity"
    kernels = wrap_loss_kernels(compute_gradients, compute_losses)
    uses_mean_loss = True
    depends_only_on_residuals = True
    refits_leaf_values = True

    @property
    def kernel_parameters(self):
        return (self.quantile,)

    @property
    def min_gain(self):
        """A split with a smaller gain only fits noise in the magnitudes of the residuals."""
        return min(self.quantile, 1 - self.quantile) ** 2 / 2

    def compute_baseline(self, targets):
        y = targets.y[targets.row_indices]
        return np.array([compute_weighted_quantile(y, targets.selected_weights, self.quantile)])

    def refit_leaf_values(self, nodes, leaves, learning_rate, monotonic_constraints):
        set_quantile_leaf_values(nodes, leaves, self.quantile, learning_rate, monotonic_constraints)


class QuantileLoss(PinballLoss):
    name = file_key = "quantile"
    parameter_names = ("quantile",)

    def __init__(self, quantile):
        self.quantile = check_fraction("quantile", quantile, include_one=False)
        super().__init__(quantile=self.quantile)


class AbsoluteErrorLoss(PinballLoss):
    name = file_key = "absolute_error"
    reporting_factor = 2.0
    quantile = 0.5


LOSS_CLASSES = [AbsoluteErrorLoss, QuantileLoss]
__all__ = ["LOSS_CLASSES"]
