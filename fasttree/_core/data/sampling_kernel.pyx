"""Random samples of rows. They depend only on the seed, not on the version of numpy."""

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from fasttree._core.common.array_pointers cimport (
    get_float64_data,
    get_int32_data,
    get_writable_int32_data,
    get_writable_uint32_data,
    get_writable_uint8_data,
)
from fasttree._core.common.cancellation cimport (
    CancellationToken,
    make_cancellation_token,
    poll_cancellation,
)
from fasttree._core.common.rng cimport (
    apply_shuffle_step,
    bits_to_index,
    bits_to_uniform,
    splitmix64,
)

import numpy as np


cdef enum:
    DRAWS_PER_POLL = 2048
    WORK_PER_DRAW = 2  # the cost of one draw, for poll_cancellation


def derive_seed(uint64_t seed, uint64_t index):
    return splitmix64(seed, index)


def sample_bootstrap_counts(
    uint64_t seed, Py_ssize_t draw_count, Py_ssize_t row_count, weight_cdf, cdf_lookup_table,
    is_canceled,
):
    """Return how often each row occurs in `draw_count` draws with replacement.

    `weight_cdf` is None for equal weights. Otherwise it ends in 1, and each draw inverts it by a
    linear search from cdf_lookup_table[i], which is at most the first row whose cumulative
    probability exceeds i / row_count.
    """
    result = np.zeros(row_count, np.uint32)
    cdef uint32_t* counts = get_writable_uint32_data(result, row_count, "result")
    cdef const double* cdf = get_float64_data(weight_cdf, row_count, "weight_cdf", allow_none=True)
    cdef const int32_t* lookup_table = get_int32_data(
        cdf_lookup_table, row_count, "cdf_lookup_table", allow_none=cdf == NULL
    )
    cdef Py_ssize_t draw, row
    cdef CancellationToken cancellation_token = make_cancellation_token(is_canceled)
    cdef double point
    with nogil:
        for draw in range(draw_count):
            row = bits_to_index(splitmix64(seed, draw), row_count)
            if cdf != NULL:
                point, row = bits_to_uniform(splitmix64(seed, draw)), lookup_table[row]
                while cdf[row] <= point:
                    row += 1
            counts[row] += 1
            if draw % DRAWS_PER_POLL == 0:
                poll_cancellation(&cancellation_token, DRAWS_PER_POLL * WORK_PER_DRAW)
    return result


def sample_heavy_row_counts(
    uint64_t seed, Py_ssize_t draw_count, heavy_fractions, double light_fraction,
    double exclusion_probability,
):
    """Return how many of `draw_count` draws go to each heavy row. Light rows get the remainder.

    `heavy_fractions` are the heavy rows' fractions of the total weight, and `light_fraction` is
    that of all other rows. Each heavy row is excluded with `exclusion_probability`, and otherwise
    its weight is raised to compensate. The draws are then allocated by systematic sampling.
    """
    cdef Py_ssize_t row_count = len(heavy_fractions), allocated_count = 0, row
    result = np.empty(row_count, np.uint32)
    cdef uint32_t* counts = get_writable_uint32_data(result, row_count, "result")
    cdef const double* fractions = get_float64_data(heavy_fractions, row_count, "heavy_fractions")
    cdef double total = light_fraction * (1 - exclusion_probability), cumulative = 0
    cdef double offset = bits_to_uniform(splitmix64(seed, row_count))
    with nogil:
        for row in range(row_count):
            counts[row] = bits_to_uniform(splitmix64(seed, row)) >= exclusion_probability
            total += counts[row] * fractions[row]
        if total == 0:  # every row of measurable weight was excluded
            for row in range(row_count):
                counts[row] = 1
                total += fractions[row]
        for row in range(row_count):
            cumulative += counts[row] * fractions[row]
            counts[row] = min(
                <Py_ssize_t>(cumulative / total * draw_count + offset), draw_count
            ) - allocated_count
            allocated_count += counts[row]
    return result


def sample_without_replacement(
    uint64_t seed, Py_ssize_t draw_count, roles, uint8_t sampled_role, uint8_t unsampled_role
):
    """Sample `draw_count` of the rows that have either role, and update `roles` in place.

    This is selection sampling (Knuth's Algorithm S).
    """
    cdef Py_ssize_t row_count = len(roles), remaining_count = 0, row
    cdef uint8_t* role_data = get_writable_uint8_data(roles, row_count, "roles")
    cdef bint is_sampled
    with nogil:
        for row in range(row_count):
            remaining_count += (role_data[row] == sampled_role) | (role_data[row] == unsampled_role)
        for row in range(row_count):
            if (role_data[row] == sampled_role) | (role_data[row] == unsampled_role):
                is_sampled = (
                    bits_to_index(splitmix64(seed, remaining_count), remaining_count) < draw_count
                )
                role_data[row] = unsampled_role + is_sampled * (sampled_role - unsampled_role)
                draw_count -= is_sampled
                remaining_count -= 1


def sample_permutation(uint64_t seed, Py_ssize_t size):
    """Return a random permutation of range(size)."""
    permutation = np.arange(size, dtype=np.int32)
    cdef int32_t* order = get_writable_int32_data(permutation, size, "permutation")
    cdef Py_ssize_t draw
    with nogil:
        for draw in range(size):
            apply_shuffle_step(order, size, seed, draw)
    return permutation
