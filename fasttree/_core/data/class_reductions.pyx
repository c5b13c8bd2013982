"""Per-row loops over class probabilities and class weights, where numpy is slow or inexact."""

cimport numpy as cnp
from libc.stdint cimport int32_t

from fasttree._core.common.array_pointers cimport (
    get_float64_data,
    get_int32_data,
    get_intp_data,
    get_writable_float64_data,
    get_writable_intp_data,
)

import numpy as np


def argmax_with_tolerance(cnp.ndarray probabilities, class_order, double tolerance):
    """Return each row's first class in `class_order` within `tolerance` of the row's maximum."""
    cdef Py_ssize_t row_count = probabilities.shape[0], class_count = probabilities.shape[1]
    cdef Py_ssize_t candidate_count = len(class_order), row, best, i
    classes = np.zeros(row_count, np.intp)
    cdef Py_ssize_t* class_data = get_writable_intp_data(classes, row_count, "classes")
    cdef const Py_ssize_t* order = get_intp_data(class_order, candidate_count, "class_order")
    cdef const double* row_values = get_float64_data(
        probabilities, row_count * class_count, "probabilities"
    )
    cdef double maximum
    with nogil:
        for row in range(row_count):
            maximum, best = 0, 0
            for i in range(class_count):
                maximum = max(maximum, row_values[i])
            for i in range(candidate_count - 1, -1, -1):
                best += (order[i] - best) * (row_values[order[i]] >= maximum - tolerance)
            class_data[row] = best
            row_values += class_count
    return classes


def compute_compensated_class_sums(labels, weights, Py_ssize_t class_count):
    """Return each class's weight sum and its rounding error, as an array of shape (class_count, 2).

    The two terms carry about 106 bits, so their float64 sum does not depend on the order of the
    rows or on how a cluster partitions them.
    """
    labels, weights = np.ascontiguousarray(labels, np.int32), np.ascontiguousarray(weights, float)
    result = np.zeros((class_count, 2))
    cdef Py_ssize_t row_count = len(labels), row
    cdef const int32_t* label_data = get_int32_data(labels, row_count, "labels")
    cdef const double* weight_data = get_float64_data(weights, row_count, "weights")
    cdef double* result_data = get_writable_float64_data(result, 2 * class_count, "result")
    cdef double* terms
    cdef double total, added
    with nogil:
        for row in range(row_count):
            terms = result_data + 2 * <Py_ssize_t>label_data[row]
            # Knuth's TwoSum gives the exact rounding error of one addition.
            total = terms[0] + weight_data[row]
            added = total - terms[0]
            terms[1] += (terms[0] - (total - added)) + (weight_data[row] - added)
            terms[0] = total
    return result
