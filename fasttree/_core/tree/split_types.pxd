"""The type of a node's split condition, which the node arrays encode in `threshold`."""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, uint8_t

from fasttree._core.common.array_pointers cimport FLOAT_KIND


cdef extern from *:
    const double LARGE_INTEGER_MAGNITUDE "0x1p53"  # from here on, float64 skips some integers

cpdef enum SplitType:
    NO_SPLIT  # a leaf
    THRESHOLD_SPLIT
    LARGE_INTEGER_SPLIT  # the stored threshold is rounded; neighbour_bits gives the exact one
    MISSING_VALUE_SPLIT  # all non-missing values go to the first child
    CATEGORICAL_SPLIT

cdef enum:
    # A multiway split is wide if it has this many branches, and this many samples in which its
    # feature is missing. The builder and the pruner give each of its leaves the class totals of
    # those samples instead of the samples.
    MIN_WIDE_SPLIT_SIZE = 64


cdef inline SplitType classify_split(
    int32_t feature, double threshold, const uint8_t* feature_kinds
) noexcept nogil:
    # NaN is tested first, so that validation also detects a NaN threshold at a leaf.
    if threshold != threshold:
        return CATEGORICAL_SPLIT
    if feature < 0:
        return NO_SPLIT
    if threshold == INFINITY:
        return MISSING_VALUE_SPLIT
    if LARGE_INTEGER_MAGNITUDE <= fabs(threshold) < INFINITY:
        return THRESHOLD_SPLIT if feature_kinds[feature] == FLOAT_KIND else LARGE_INTEGER_SPLIT
    return THRESHOLD_SPLIT
