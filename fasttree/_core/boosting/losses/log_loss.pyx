"""The log loss: logistic with one output for two classes, and otherwise softmax."""

from fasttree._core.boosting.loss_kernels cimport ROWS_PER_CHUNK, LossChunk, wrap_loss_kernels
from fasttree._core.common.deterministic_math cimport (
    compute_deterministic_exp,
    compute_deterministic_log,
)

import numpy as np

from fasttree._core.boosting.loss import EXPONENTIAL_MAX_DELTA_STEP, Loss

MIN_CLASS_PRIOR = 2.0 ** -52  # keeps the baseline finite for a class whose total weight is 0


cdef compute_log_class_priors(targets):
    labels = targets.labels[targets.row_indices]
    class_weights = np.bincount(labels, targets.selected_weights, targets.sum_count)
    priors = np.maximum(class_weights / class_weights.sum(), MIN_CLASS_PRIOR)
    return np.array([compute_deterministic_log(prior) for prior in priors])


cdef void compute_logistic_gradients(
    LossChunk chunk, Py_ssize_t output, double* negative_gradients, double* hessians
) noexcept nogil:
    cdef double inverse_odds, probability
    cdef Py_ssize_t i
    for i in range(chunk.row_count):
        inverse_odds = compute_deterministic_exp(-chunk.raw_predictions[i])
        probability = 1 / (1 + inverse_odds)
        negative_gradients[i] = chunk.y[i] - probability
        hessians[i] = probability * probability * inverse_odds


cdef void compute_logistic_losses(LossChunk chunk, double* losses) noexcept nogil:
    """Use log(1 + exp(x)) = log(1 + exp(-|x|)) + max(x, 0), which cannot overflow."""
    cdef const double* log_odds = chunk.raw_predictions
    cdef Py_ssize_t i
    for i in range(chunk.row_count):
        losses[i] = 1 + compute_deterministic_exp(min(log_odds[i], -log_odds[i]))
    for i in range(chunk.row_count):
        losses[i] = compute_deterministic_log(losses[i]) + (
            max(log_odds[i], 0.) - chunk.y[i] * log_odds[i]
        )


class LogisticLoss(Loss):
    name = "log_loss"
    file_key = link = "logistic"
    kernels = wrap_loss_kernels(compute_logistic_gradients, compute_logistic_losses)
    max_delta_step = EXPONENTIAL_MAX_DELTA_STEP
    value_limit_factor = 1.0

    @classmethod
    def supports_class_count(cls, class_count):
        return class_count == 2

    def compute_baseline(self, targets):
        return np.diff(compute_log_class_priors(targets))


cdef void store_log_sum_exp(LossChunk chunk) noexcept nogil:
    """Write log(sum(exp(raw_prediction))) over the outputs of each row to chunk.scratch."""
    cdef double maxima[ROWS_PER_CHUNK]
    cdef double sums[ROWS_PER_CHUNK]
    cdef const double* raw_predictions
    cdef Py_ssize_t output, i
    for i in range(chunk.row_count):
        maxima[i], sums[i] = chunk.raw_predictions[i], 0
    for output in range(1, chunk.output_count):
        raw_predictions = chunk.raw_predictions + output * chunk.output_stride
        for i in range(chunk.row_count):
            maxima[i] = max(maxima[i], raw_predictions[i])
    for output in range(chunk.output_count):
        raw_predictions = chunk.raw_predictions + output * chunk.output_stride
        for i in range(chunk.row_count):
            sums[i] += compute_deterministic_exp(raw_predictions[i] - maxima[i])
    for i in range(chunk.row_count):
        chunk.scratch[i] = maxima[i] + compute_deterministic_log(sums[i])


cdef void compute_softmax_gradients(
    LossChunk chunk, Py_ssize_t output, double* negative_gradients, double* hessians
) noexcept nogil:
    cdef const double* raw_predictions = chunk.raw_predictions + output * chunk.output_stride
    cdef double label = output, probability
    cdef Py_ssize_t i
    # All trees of an iteration use the probabilities from before its first tree.
    if output == 0:
        store_log_sum_exp(chunk)
    for i in range(chunk.row_count):
        probability = compute_deterministic_exp(raw_predictions[i] - chunk.scratch[i])
        negative_gradients[i] = (1. if chunk.y[i] == label else 0.) - probability
        hessians[i] = probability * (1 - probability)


cdef void compute_softmax_losses(LossChunk chunk, double* losses) noexcept nogil:
    cdef Py_ssize_t label, i
    store_log_sum_exp(chunk)
    for i in range(chunk.row_count):
        label = <Py_ssize_t>chunk.y[i]
        losses[i] = chunk.scratch[i] - chunk.raw_predictions[label * chunk.output_stride + i]


class SoftmaxLoss(Loss):
    name = "log_loss"
    file_key = link = "softmax"
    kernels = wrap_loss_kernels(compute_softmax_gradients, compute_softmax_losses)
    uses_scratch = True
    max_delta_step = EXPONENTIAL_MAX_DELTA_STEP
    value_limit_factor = 0.5  # the trees of the other classes change the same probabilities

    @classmethod
    def supports_class_count(cls, class_count):
        return class_count not in (None, 2)

    def compute_baseline(self, targets):
        log_priors = compute_log_class_priors(targets)
        return log_priors - log_priors.mean()


LOSS_CLASSES = [LogisticLoss, SoftmaxLoss]
__all__ = ["LOSS_CLASSES"]
