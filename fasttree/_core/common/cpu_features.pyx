"""Detect the instruction sets of an x86-64 processor."""

cdef extern from *:
    # The builtin takes only literals, so each call is declared as a constant.
    const bint HAS_AVX2 '__builtin_cpu_supports("avx2")'
    const bint HAS_FMA '__builtin_cpu_supports("fma")'
    const bint HAS_BMI2 '__builtin_cpu_supports("bmi2")'


def has_x86_64_v3():
    # Every processor with these three extensions has the other x86-64-v3 instructions.
    return HAS_AVX2 and HAS_FMA and HAS_BMI2
