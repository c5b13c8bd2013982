"""Bit-scan builtins of GCC and Clang. Their results are undefined for an argument of 0."""

from libc.stdint cimport uint64_t


cdef extern from *:
    int count_leading_zeros "__builtin_clzll"(uint64_t) noexcept nogil
    int count_trailing_zeros "__builtin_ctzll"(uint64_t) noexcept nogil


cdef inline int get_bit_length(uint64_t value) noexcept nogil:
    return 64 - count_leading_zeros(value)
