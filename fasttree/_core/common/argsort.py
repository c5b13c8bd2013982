"""A stable argsort of int64 sort keys, several times as fast as numpy's."""

import numpy as np
from numpy.typing import NDArray

MIN_PACKED_SORT_SIZE = 1024  # numpy's argsort is faster on shorter arrays


def argsort_non_missing(
    sort_keys: NDArray[np.int64], is_non_missing: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """Return the positions of the non-missing keys, in ascending order of the keys."""
    if is_non_missing.all():
        return argsort_stable(sort_keys)
    positions = np.flatnonzero(is_non_missing)
    return positions[argsort_stable(sort_keys[positions])]


def argsort_stable(sort_keys: NDArray[np.int64]) -> NDArray[np.intp]:
    """Return a stable argsort, by a least-significant-digit radix sort.

    Each pass packs as many key bits as fit above a position into 64 bits, and sorts the packed
    integers with numpy's vectorized sort.
    """
    if len(sort_keys) < MIN_PACKED_SORT_SIZE:
        return sort_keys.argsort(kind="stable")
    offsets = (sort_keys - sort_keys.min()).view(np.uint64)
    used_bits = int(np.bitwise_or.reduce(offsets)) or 1
    position_bits = (len(sort_keys) - 1).bit_length()
    positions, order = np.arange(len(sort_keys), dtype=np.uint64), None
    lowest_bit = (used_bits & -used_bits).bit_length() - 1
    for shift in range(lowest_bit, used_bits.bit_length(), 64 - position_bits):
        packed = (offsets if order is None else offsets[order]) >> shift
        packed <<= position_bits
        packed |= positions
        packed.sort()
        packed &= (1 << position_bits) - 1
        order = packed.view(np.int64) if order is None else order[packed.view(np.int64)]
    return np.asarray(order, np.intp)
