"""Cooperative cancellation of kernels, after Ctrl-C or an error on another thread."""

from cpython.exc cimport PyErr_CheckSignals

from fasttree._core.common.array_pointers cimport get_int32_data


cdef enum:
    WORK_PER_CANCELLATION_CHECK = 1 << 22  # about ten milliseconds of work

cdef struct CancellationToken:
    const bint* is_canceled
    Py_ssize_t work_since_check  # one work unit is about the time to process one matrix element


cdef inline CancellationToken make_cancellation_token(is_canceled) except *:
    """Return a token that polls `ThreadPool.is_canceled`. The caller must keep that array alive."""
    return CancellationToken(<const bint*>get_int32_data(is_canceled, 1, "is_canceled"), 0)


cdef inline int check_cancellation(CancellationToken* token) except -1 nogil:
    """Run pending signal handlers, and raise InterruptedError if another thread has canceled."""
    token.work_since_check = 0
    with gil:
        PyErr_CheckSignals()
        if token.is_canceled[0]:
            raise InterruptedError("The operation was canceled by an error on another thread.")
    return 0


cdef inline int poll_cancellation(
    CancellationToken* token, Py_ssize_t work_units
) except -1 nogil:
    """Add `work_units` to the work since the last check, and check if enough has accumulated."""
    token.work_since_check += work_units
    if token.work_since_check >= WORK_PER_CANCELLATION_CHECK:
        check_cancellation(token)
    return 0
