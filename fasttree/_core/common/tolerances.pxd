"""Floating-point tolerances that several kernels share, each with the error that it covers.

A .pxd file cannot initialize a variable, so each constant is declared with its C literal as its C
name. `0x1p-20` is 2 ** -20. A tolerance that only one file uses is declared the same way there.
"""

cdef extern from *:
    # The spacing of floating-point numbers at 1, which is twice the error of one rounding.
    const double FLOAT32_EPSILON "0x1p-23"
    const double FLOAT64_EPSILON "0x1p-52"

    # A gain upper bound is multiplied by 1 plus this value. It covers up to 16 float32 roundings,
    # including the one that stores the bound.
    const double BOUND_RELATIVE_ALLOWANCE "0x1p-20"

    # This value is added to a gain upper bound, in units of the node's impurity. It covers the
    # float64 cancellation error of the exact gain, which does not shrink with the gain.
    const double BOUND_ABSOLUTE_ALLOWANCE "0x1p-40"

    # Scores within this relative distance are tied. It covers the error of evaluating one formula
    # in float64 from equivalent inputs.
    const double TIE_TOLERANCE "1e-12"

    # The relative error allowed for a float64 sum over many rows or nodes, in any order.
    const double SUMMATION_TOLERANCE "1e-9"
