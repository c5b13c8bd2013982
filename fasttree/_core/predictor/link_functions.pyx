"""Convert raw predictions to class probabilities, with the same result on every machine."""

from fasttree._core.common.array_pointers cimport get_float64_data, get_writable_float64_data
from fasttree._core.common.deterministic_math cimport compute_clipped_exp


cdef enum:
    MAX_EXPONENT = 700  # exp overflows a float64 above 709.78


def apply_logistic(raw_predictions, probabilities, Py_ssize_t start, Py_ssize_t end):
    """Fill both columns of probabilities[start:end] from the log odds of the second class."""
    cdef const double* log_odds = get_float64_data(raw_predictions, end, "raw_predictions")
    cdef double* pairs = get_writable_float64_data(probabilities, 2 * end, "probabilities")
    cdef Py_ssize_t row
    cdef double odds
    with nogil:
        for row in range(start, end):
            odds = compute_clipped_exp(log_odds[row], MAX_EXPONENT)
            pairs[2 * row] = 1 / (odds + 1)
            pairs[2 * row + 1] = odds * pairs[2 * row]


def apply_softmax(raw_predictions, Py_ssize_t start, Py_ssize_t end):
    """Replace raw_predictions[start:end] by class probabilities."""
    cdef Py_ssize_t class_count = raw_predictions.shape[1], row, i
    cdef double* values = get_writable_float64_data(
        raw_predictions, end * class_count, "raw_predictions"
    )
    cdef double row_maximum, row_sum
    with nogil:
        for row in range(start, end):
            row_maximum = values[row * class_count]
            for i in range(row * class_count, (row + 1) * class_count):
                row_maximum = max(row_maximum, values[i])
            for i in range(row * class_count, (row + 1) * class_count):
                values[i] -= row_maximum
        for i in range(start * class_count, end * class_count):  # one loop, so that it vectorizes
            values[i] = compute_clipped_exp(values[i], MAX_EXPONENT)
        for row in range(start, end):
            row_sum = 0
            for i in range(row * class_count, (row + 1) * class_count):
                row_sum += values[i]
            for i in range(row * class_count, (row + 1) * class_count):
                values[i] /= row_sum
