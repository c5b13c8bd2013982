"""Logarithms and exponentials that give the same bits on every machine.

The C library's results vary between platforms, which would change models. These functions use only
IEEE 754 arithmetic and bit operations: they reduce the argument by a power of two and evaluate a
polynomial. They have no branches or table lookups, so loops that call them vectorize.
"""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy


cdef extern from *:
    const double LN_2 "0.6931471805599453"
    const double LOG2_E "1.4426950408889634"
    # log(2) in two terms. The first has so few bits that its product with an exponent is exact.
    const double LN_2_HIGH "0.693145751953125"
    const double LN_2_LOW "1.4286068203094173e-06"
    # Adding 1.5 * 2 ** 52 rounds a value within ±2 ** 51 to an integer, held in the low bits.
    const double ROUNDING_OFFSET "0x1.8p52"
    const int64_t ROUNDING_OFFSET_BITS "0x4338000000000000LL"
    # Below this value, x * log(x) is negligible and x may be subnormal.
    const double MIN_XLOGX_ARGUMENT "1e-300"


cdef inline int64_t double_to_int52(double value) noexcept nogil:
    """Round a `value` within ±2 ** 51 to an integer. Unlike a cast, this vectorizes."""
    cdef int64_t bits
    value += ROUNDING_OFFSET
    memcpy(&bits, &value, sizeof(bits))
    return bits - ROUNDING_OFFSET_BITS


cdef inline double int52_to_double(int64_t integer) noexcept nogil:
    """Convert an `integer` within ±2 ** 51 to a double. Unlike a cast, this vectorizes."""
    cdef double value
    integer += ROUNDING_OFFSET_BITS
    memcpy(&value, &integer, sizeof(value))
    return value - ROUNDING_OFFSET


cdef inline double clip_value(double value, double lower, double upper) noexcept nogil:
    value = value if value > lower else lower
    return value if value < upper else upper


cdef inline double compute_atanh_remainder(double s) noexcept nogil:
    """Return atanh(s) / s - 1 for abs(s) <= 0.2, from two interleaved Taylor series."""
    cdef double s2 = s * s, s4 = s2 * s2
    return (
        s4 * (1 / 5. + s4 * (1 / 9. + s4 * (1 / 13. + s4 * (1 / 17. + s4 * (1 / 21.)))))
        + s2 * (1 / 3. + s4 * (1 / 7. + s4 * (1 / 11. + s4 * (1 / 15. + s4 * (1 / 19.)))))
    )


cdef inline double compute_log_ratio(double a, double b, double difference) noexcept nogil:
    """Return log(a / b). A result near 0 is as precise as `difference`, which is a - b."""
    cdef double s, exponent
    cdef int64_t a_bits, b_bits, shift
    memcpy(&a_bits, &a, sizeof(a))
    memcpy(&b_bits, &b, sizeof(b))
    # Multiply b by 2 ** exponent to bring it near a. Then log(a / b) is 2 * atanh(s).
    shift = (a_bits - b_bits + (<int64_t>1 << 51)) & -(<int64_t>1 << 52)
    exponent = int52_to_double((<uint64_t>shift >> 52) ^ 2048) - 2048  # AVX2 has no signed shift
    b_bits += shift
    memcpy(&b, &b_bits, sizeof(b))
    s = (a - b if exponent != 0 else difference) / (a + b)
    return exponent * LN_2 + 2 * s * (1 + compute_atanh_remainder(s))


cdef inline double compute_deterministic_log(double x) noexcept nogil:
    return compute_log_ratio(x, 1, x - 1)


cdef inline double compute_xlogx(double x) noexcept nogil:
    return x * compute_deterministic_log(x) if x > MIN_XLOGX_ARGUMENT else 0


cdef inline double nats_to_bits(double nats) noexcept nogil:
    return nats * LOG2_E


cdef inline double compute_clipped_exp(double x, double limit) noexcept nogil:
    """Return the exponential of `x` clipped to ±`limit`, within a few ulps, for `limit` <= 700."""
    cdef double shifted, exponent, r, r2, power
    cdef int64_t bits
    x = clip_value(x, -limit, limit)
    # Write x as exponent * log(2) + r. Then exp(x) is 2 ** exponent * exp(r).
    shifted = x * LOG2_E + ROUNDING_OFFSET
    exponent = shifted - ROUNDING_OFFSET
    r = x - exponent * LN_2_HIGH - exponent * LN_2_LOW
    memcpy(&bits, &shifted, sizeof(bits))
    bits = (bits + 1023) << 52
    memcpy(&power, &bits, sizeof(bits))
    r2 = r * r
    return power * (1 + (r + r2 * (
        1 / 2. + r2 * (1 / 24. + r2 * (1 / 720. + r2 * (
            1 / 40320. + r2 * (1 / 3628800. + r2 * (1 / 479001600.))
        )))
        + r * (1 / 6. + r2 * (1 / 120. + r2 * (1 / 5040. + r2 * (1 / 362880. + r2 / 39916800.))))
    )))


cdef inline double compute_deterministic_exp(double x) noexcept nogil:
    """Return exp(x), clipped to about [1e-150, 1e150] so that its square is finite."""
    return compute_clipped_exp(x, 346)
