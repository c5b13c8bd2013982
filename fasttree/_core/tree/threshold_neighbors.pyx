"""Replace the training values on either side of each threshold, before a tree is saved.

A split's neighbors determine three results: the threshold, the digits with which it is printed,
and whether `to_sklearn` accepts the split. The replacements are computed from these results alone
and give the same three, so they reveal nothing else about the training values.
"""

from libc.float cimport FLT_MAX, FLT_MIN
from libc.math cimport INFINITY, ceil, fabs, floor, fma, isfinite, nextafter
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from fasttree._core.common.array_pointers cimport FLOAT_KIND
from fasttree._core.data.column cimport (
    ColumnView,
    bits_to_sort_key,
    float_to_sort_key,
    sort_key_to_bits,
    sort_key_to_value,
)
from fasttree._core.data.threshold cimport compute_threshold
from fasttree._core.tree.split_types cimport LARGE_INTEGER_MAGNITUDE


cdef extern from *:
    const double FLOAT32_SUBNORMAL_STEP "0x1p-149"
    # Covers the relative error of converting a threshold and a neighbor past 2**53 to doubles.
    const double INTEGER_CONVERSION_ERROR "0x1p-51"

cdef enum:
    MIN_DIGITS = 4
    MAX_DIGITS = 16
    MAX_FAST_DIGITS = 12  # with more, round_to_digits would need integers near 2**53
    MAX_EXACT_POWER = 22  # of ten, in a double
    CANDIDATE_COUNT = 4

cdef double[MAX_EXACT_POWER + 1] POWERS_OF_TEN = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16,
    1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
]
# The distance from the threshold to the replacements, in units of the smallest possible distance.
# The first factors are irregular, because the smallest distance can end on a training value.
cdef double[CANDIDATE_COUNT] RADIUS_FACTORS = [1.0031415926535898, 1.0000027182818285, 1, 1]

# Adding and then subtracting this rounds a double to an integer, with ties to even.
cdef double ROUNDING_SHIFT = 1.5 * 2.0**52

cdef struct ThresholdRounding:
    double value  # the threshold with the fewest digits that still lies in [lower, upper)
    double[2] rejected  # the nearest values with fewer digits below and above that interval


cdef inline uint64_t double_to_bits(double value) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &value, sizeof(bits))
    return bits


cdef inline double bits_to_double(uint64_t bits) noexcept nogil:
    cdef double value
    memcpy(&value, &bits, sizeof(value))
    return value


cdef inline int find_decimal_exponent(double magnitude) noexcept nogil:
    """Return floor(log10(magnitude)), or one less where round_to_digits does not use it."""
    cdef int binary_exponent = <int>(double_to_bits(magnitude) >> 52) - 1023
    cdef int exponent = (binary_exponent * 78913) >> 18  # times log10(2), rounded down
    if 0 <= exponent + 1 <= MAX_EXACT_POWER:
        return exponent + (magnitude >= POWERS_OF_TEN[exponent + 1])
    if -MAX_EXACT_POWER <= exponent + 1 < 0:
        return exponent + (magnitude * POWERS_OF_TEN[-1 - exponent] >= 1)
    return exponent


cdef double round_with_python(double value, int digit_count) except? -1 with gil:
    return float(f"{value:.{digit_count}g}")


cdef inline double round_to_digits(double value, int digit_count, int exponent) except? -1 nogil:
    """Return float(f"{value:.{digit_count}g}"). `exponent` is floor(log10(abs(value)))."""
    cdef int shift = digit_count - 1 - exponent
    if digit_count > MAX_FAST_DIGITS or shift > MAX_EXACT_POWER or exponent >= MAX_EXACT_POWER:
        return round_with_python(value, digit_count)
    cdef double power = POWERS_OF_TEN[shift if shift >= 0 else -shift], error
    cdef double scaled = value * power if shift >= 0 else value / power
    cdef double integer = (scaled + ROUNDING_SHIFT) - ROUNDING_SHIFT
    if fabs(scaled - integer) == 0.5:  # the rounding of `scaled` may have made this tie
        error = fma(value, power, -scaled) if shift >= 0 else fma(-scaled, power, value)
        if error != 0:
            integer = scaled + (0.5 if error > 0 else -0.5)
    return integer / power if shift >= 0 else integer * power


cdef inline int find_rounding(
    double threshold, double lower, double upper, ThresholdRounding* rounding
) except -1 nogil:
    rounding.value, rounding.rejected[0], rounding.rejected[1] = threshold, -INFINITY, INFINITY
    if threshold == 0 or not isfinite(threshold):
        return 0
    cdef int exponent = find_decimal_exponent(fabs(threshold)), digit_count
    cdef double rounded
    cdef int is_above
    for digit_count in range(MIN_DIGITS, MAX_DIGITS + 1):
        rounded = round_to_digits(threshold, digit_count, exponent)
        # Which side of the interval `rounded` lies on is unpredictable, so this has no branch.
        is_above = rounded >= upper
        if not (is_above | (rounded < lower)):
            rounding.value = rounded
            break
        rounding.rejected[is_above] = rounded
    return 0


def round_threshold(double threshold, double lower, double upper):
    """Return `threshold` with the fewest digits, 4 or more, that leave it in [lower, upper)."""
    cdef ThresholdRounding rounding
    find_rounding(threshold, lower, upper, &rounding)
    return rounding.value


cdef inline bint is_exact_float32(double value) noexcept nogil:
    return <float>value == value and fabs(value) < LARGE_INTEGER_MAGNITUDE


cdef inline bint is_sklearn_convertible(
    double threshold, double lower, double upper, bint is_random
) noexcept nogil:
    """Return whether the float32 check in _export/sklearn_converter.py accepts the split."""
    if <float>lower <= threshold < <float>upper:
        return True
    return is_random and (is_exact_float32(lower) or is_exact_float32(upper))


cdef inline double compute_float32_radius(double threshold) noexcept nogil:
    """Return the distance to the value at which rounding to float32 crosses `threshold`."""
    cdef double magnitude = fabs(threshold), step = FLOAT32_SUBNORMAL_STEP
    if magnitude >= FLT_MAX:
        return magnitude - FLT_MAX
    if magnitude < FLT_MIN:
        return fabs((floor(magnitude / step) + 0.5) * step - magnitude)
    # A double has 29 more bits than a float32, and the highest of them is half a float32 step.
    return fabs(bits_to_double(double_to_bits(magnitude) >> 29 << 29 | 1 << 28) - magnitude)


cdef inline int replace_float_neighbors(
    const ColumnView* column, int64_t* keys, bint is_random
) except -1 nogil:
    cdef double lower = sort_key_to_value(column, keys[0])
    cdef double upper = sort_key_to_value(column, keys[1])
    cdef double threshold = compute_threshold(column, keys[0], keys[1])
    if upper == INFINITY:  # the threshold is the lower neighbor
        return 0
    cdef bint is_convertible = is_sklearn_convertible(threshold, lower, upper, is_random)
    if threshold == -INFINITY:
        keys[1] = float_to_sort_key(0 if is_convertible else nextafter(-INFINITY, 0))
        return 0
    cdef ThresholdRounding rounding
    find_rounding(threshold, lower, upper, &rounding)
    cdef double magnitude = fabs(threshold), min_radius = fabs(rounding.value - threshold)
    cdef double outer_magnitude, radius
    cdef int candidate
    if is_convertible:
        min_radius = max(min_radius, compute_float32_radius(threshold))
    for candidate in range(CANDIDATE_COUNT):
        outer_magnitude = magnitude + min_radius * RADIUS_FACTORS[candidate]
        if candidate < CANDIDATE_COUNT - 1:
            outer_magnitude = bits_to_double(double_to_bits(outer_magnitude) + 1)  # the next double
        radius = outer_magnitude - magnitude  # exact, so that the threshold stays the midpoint
        lower, upper = threshold - radius, threshold + radius
        if (
            rounding.rejected[0] < lower <= rounding.value < upper <= rounding.rejected[1]
            and lower / 2 + upper / 2 == threshold < upper
            and is_sklearn_convertible(threshold, lower, upper, is_random) == is_convertible
        ):
            keys[0], keys[1] = float_to_sort_key(lower), float_to_sort_key(upper)
            break
    return 0


cdef inline void replace_integer_neighbors(
    const ColumnView* column, int64_t* keys, bint is_random
) noexcept nogil:
    """Replace `keys`. An integer threshold is printed as (lower + upper) // 2 at any distance."""
    cdef double threshold = compute_threshold(column, keys[0], keys[1])
    cdef bint is_convertible = is_sklearn_convertible(
        threshold, sort_key_to_value(column, keys[0]), sort_key_to_value(column, keys[1]), is_random
    )
    cdef int64_t middle = keys[0] + <int64_t>((<uint64_t>keys[1] - <uint64_t>keys[0]) // 2)
    cdef int64_t is_half_integer = threshold != floor(threshold), radius, lower, upper
    cdef int candidate
    for candidate in range(CANDIDATE_COUNT):
        radius = 1 - is_half_integer + candidate
        if is_convertible and candidate:
            radius += <int64_t>ceil(
                compute_float32_radius(threshold) + fabs(threshold) * INTEGER_CONVERSION_ERROR
            )
        lower, upper = middle - radius, middle + radius + is_half_integer
        if (
            lower <= middle < upper
            and compute_threshold(column, lower, upper) == threshold
            and is_convertible == is_sklearn_convertible(
                threshold, sort_key_to_value(column, lower), sort_key_to_value(column, upper),
                is_random,
            )
        ):
            keys[0], keys[1] = lower, upper
            break


def replace_neighbors(
    int64_t[:, ::1] neighbor_bits, const int32_t[::1] features, const uint8_t[:] feature_kinds,
    const int32_t[:] category_counts, bint is_multiway, bint is_random,
):
    """Overwrite `neighbor_bits`, which has a row for each item of `features`.

    A pair is kept only if no other pair gives the same results, as for two adjacent doubles.
    `is_random` is whether the trees were grown with random splits.
    """
    cdef ColumnView column = ColumnView(NULL, 0, FLOAT_KIND, 8, True, 0, NULL, 0)
    cdef int64_t[2] keys
    cdef int64_t* bits
    cdef Py_ssize_t index
    with nogil:
        for index in range(features.shape[0]):
            bits = &neighbor_bits[index, 0]
            if features[index] < 0 or category_counts[features[index]]:
                bits[0] = bits[1] = 0
                continue
            if is_multiway and bits[0] == bits[1]:  # C4.5's threshold is this value
                continue
            column.dtype_kind = feature_kinds[features[index]]
            column.is_nullable = column.dtype_kind == FLOAT_KIND
            keys[0] = bits_to_sort_key(&column, bits[0])
            keys[1] = bits_to_sort_key(&column, bits[1])
            if bits[0] == bits[1] or compute_threshold(&column, keys[0], keys[1]) == INFINITY:
                bits[0] = bits[1] = 0  # the split separates missing values from all others
                continue
            if column.dtype_kind == FLOAT_KIND:
                replace_float_neighbors(&column, keys, is_random)
            else:
                replace_integer_neighbors(&column, keys, is_random)
            bits[0] = sort_key_to_bits(&column, keys[0])
            bits[1] = sort_key_to_bits(&column, keys[1])
