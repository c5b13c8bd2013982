"""Allocation on transparent huge pages, for arrays dominated by TLB misses or page faults."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

HUGE_PAGE_BYTES = 2 << 20


def allocate_on_huge_pages(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Return an uninitialized array that Linux can back with huge pages.

    numpy requests huge pages for allocations of at least 4 MB, and gets those that lie entirely
    inside the allocation. A medium-sized array is therefore padded and aligned, which saves 3% on
    the `boosting-monotonic-200k` benchmark. Larger arrays get huge pages without padding.
    """
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    if not HUGE_PAGE_BYTES // 4 <= byte_count <= 4 * HUGE_PAGE_BYTES:
        return np.empty(shape, dtype)
    memory = np.empty(byte_count + 2 * HUGE_PAGE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % HUGE_PAGE_BYTES)
