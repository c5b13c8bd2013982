"""Vectors of 8-, 32- or 64-bit lanes, as wide as the CPU level allows.

The types are the vector extensions of GCC and Clang. Cython treats them as scalars and passes the
operators through, so arithmetic is per lane, a comparison gives a mask of 0 or -1 per lane, and a
cast between the types reinterprets the bits.
"""

from libc.stdint cimport int8_t, int32_t, int64_t, uint64_t
from libc.string cimport memcpy


cdef extern from *:
    enum:
        LANES "FASTTREE_LANES"
        LANES_64 "(FASTTREE_LANES / 2)"  # the number of 64-bit lanes
    ctypedef double DoubleVector \
        "__typeof__(double __attribute__((vector_size(4 * FASTTREE_LANES))))"
    ctypedef long LongVector "__typeof__(int64_t __attribute__((vector_size(4 * FASTTREE_LANES))))"
    ctypedef float FloatVector "__typeof__(float __attribute__((vector_size(4 * FASTTREE_LANES))))"
    ctypedef int IntVector "__typeof__(int __attribute__((vector_size(4 * FASTTREE_LANES))))"
    ctypedef int ByteVector \
        "__typeof__(signed char __attribute__((vector_size(4 * FASTTREE_LANES))))"
    const int FLOAT_VECTOR_TYPE "float __attribute__((vector_size(4 * FASTTREE_LANES)))"
    const FloatVector ZERO_FLOATS "(float __attribute__((vector_size(4 * FASTTREE_LANES)))){0}"
    const IntVector ZERO_INTS "(int __attribute__((vector_size(4 * FASTTREE_LANES)))){0}"
    FloatVector convert_vector "__builtin_convertvector"(IntVector, int) noexcept nogil
    void prefetch "__builtin_prefetch"(const void*) noexcept nogil

ctypedef fused real_t:
    float
    double


cdef inline IntVector broadcast_int(int32_t value) noexcept nogil:
    return value - ZERO_INTS


cdef inline FloatVector broadcast_float(float value) noexcept nogil:
    return value - ZERO_FLOATS


cdef inline FloatVector convert_to_floats(IntVector lanes) noexcept nogil:
    return convert_vector(lanes, FLOAT_VECTOR_TYPE)


cdef inline IntVector load_ints(const int32_t* source) noexcept nogil:
    cdef IntVector lanes
    memcpy(&lanes, source, sizeof(lanes))
    return lanes


cdef inline FloatVector load_floats(const float* source) noexcept nogil:
    return <FloatVector>load_ints(<const int32_t*>source)


cdef inline void store_ints(int32_t* destination, IntVector lanes) noexcept nogil:
    memcpy(destination, &lanes, sizeof(lanes))


cdef inline void store_floats(float* destination, FloatVector lanes) noexcept nogil:
    store_ints(<int32_t*>destination, <IntVector>lanes)


cdef inline IntVector compare_less(IntVector a, IntVector b) noexcept nogil:
    return a < b


cdef inline FloatVector mask_floats(IntVector mask, FloatVector lanes) noexcept nogil:
    return <FloatVector>(mask & <IntVector>lanes)


cdef inline FloatVector abs_floats(FloatVector lanes) noexcept nogil:
    return mask_floats(broadcast_int(0x7FFFFFFF), lanes)


cdef inline IntVector min_ints(IntVector a, IntVector b) noexcept nogil:
    cdef int lane
    cdef IntVector result
    for lane in range(LANES):
        (<int32_t*>&result)[lane] = min((<int32_t*>&a)[lane], (<int32_t*>&b)[lane])
    return result


cdef inline IntVector max_ints(IntVector a, IntVector b) noexcept nogil:
    cdef int lane
    cdef IntVector result
    for lane in range(LANES):
        (<int32_t*>&result)[lane] = max((<int32_t*>&a)[lane], (<int32_t*>&b)[lane])
    return result


cdef inline FloatVector max_floats(FloatVector a, FloatVector b) noexcept nogil:
    # Floats have the order of their bits unless both are negative, and integer lanes are faster.
    return <FloatVector>max_ints(<IntVector>a, <IntVector>b)


cdef inline float reduce_max(FloatVector lanes) noexcept nogil:
    """Return the maximum of 0 and all lanes."""
    cdef int lane
    cdef float maximum = 0
    for lane in range(LANES):
        maximum = max(maximum, (<float*>&lanes)[lane])
    return maximum


cdef inline float reduce_sum(FloatVector lanes) noexcept nogil:
    cdef float[4] partial_sums = [0, 0, 0, 0]
    cdef int lane
    for lane in range(LANES):
        partial_sums[lane % 4] += (<float*>&lanes)[lane]
    return (partial_sums[0] + partial_sums[2]) + (partial_sums[1] + partial_sums[3])


cdef inline FloatVector approximate_log_ratio(FloatVector a, FloatVector b) noexcept nogil:
    """Return log(a / b) for positive lanes, with an error below 2 ** -22 * (1 + abs(result))."""
    cdef IntVector exponent = (<IntVector>a - <IntVector>b + broadcast_int(1 << 22)) >> 23
    cdef FloatVector scaled_b = <FloatVector>(<IntVector>b + (exponent << 23))
    cdef FloatVector s = (a - scaled_b) / (a + scaled_b)
    cdef FloatVector s2 = s * s
    cdef FloatVector series = broadcast_float(2.0 / 5) + s2 * broadcast_float(0.293)
    series = broadcast_float(2) + s2 * (broadcast_float(2.0 / 3) + s2 * series)
    return convert_to_floats(exponent) * broadcast_float(0.6931471805599453) + s * series


cdef inline LongVector broadcast_long(int64_t value) noexcept nogil:
    return value - <LongVector>ZERO_INTS


cdef inline DoubleVector broadcast_double(double value) noexcept nogil:
    return value - <DoubleVector>ZERO_INTS


cdef inline LongVector load_longs(const int64_t* source) noexcept nogil:
    return <LongVector>load_ints(<const int32_t*>source)


cdef inline DoubleVector load_doubles(const double* source) noexcept nogil:
    cdef DoubleVector lanes
    memcpy(&lanes, source, sizeof(lanes))
    return lanes


cdef inline void store_longs(int64_t* destination, LongVector lanes) noexcept nogil:
    store_ints(<int32_t*>destination, <IntVector>lanes)


cdef inline void store_doubles(double* destination, DoubleVector lanes) noexcept nogil:
    store_ints(<int32_t*>destination, <IntVector>lanes)


cdef inline LongVector compare_less_equal(DoubleVector a, DoubleVector b) noexcept nogil:
    return <LongVector>(a <= b)


cdef inline DoubleVector min_doubles(DoubleVector a, DoubleVector b) noexcept nogil:
    cdef int lane
    cdef DoubleVector result
    for lane in range(LANES_64):
        (<double*>&result)[lane] = min((<double*>&a)[lane], (<double*>&b)[lane])
    return result


cdef inline DoubleVector max_doubles(DoubleVector a, DoubleVector b) noexcept nogil:
    cdef int lane
    cdef DoubleVector result
    for lane in range(LANES_64):
        (<double*>&result)[lane] = max((<double*>&a)[lane], (<double*>&b)[lane])
    return result


cdef inline ByteVector broadcast_byte(int8_t value) noexcept nogil:
    return value - <ByteVector>ZERO_INTS


cdef inline ByteVector load_bytes(const int8_t* source) noexcept nogil:
    return <ByteVector>load_ints(<const int32_t*>source)


cdef inline ByteVector compare_equal(ByteVector a, ByteVector b) noexcept nogil:
    return <ByteVector>(a == b)


cdef inline ByteVector compare_greater(ByteVector a, ByteVector b) noexcept nogil:
    return <ByteVector>(a > b)


cdef inline bint is_any_lane_set(ByteVector mask) noexcept nogil:
    cdef uint64_t words[LANES_64]
    cdef uint64_t any_word = 0
    cdef int i
    memcpy(words, &mask, sizeof(mask))
    for i in range(LANES_64):
        any_word |= words[i]
    return any_word != 0


cdef inline Py_ssize_t round_up_to_lanes(Py_ssize_t count) noexcept nogil:
    return (count + LANES - 1) // LANES * LANES
