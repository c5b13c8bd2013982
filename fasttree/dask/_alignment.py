"""Realignment of arrays that Dask received over the network or read from disk.

Dask can leave such an array at any address, but the kernels require aligned elements.
"""

from functools import partial
from typing import Any

import numpy as np


def align_arrays(value: Any) -> Any:
    """Return `value` with each unaligned array copied, including in lists, tuples and partials."""
    if type(value) is np.ndarray:
        return value if value.flags.aligned else value.copy("K")
    if type(value) is partial:
        return partial(align_arrays(value.func), *map(align_arrays, value.args), **value.keywords)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(align_arrays, value))
    return type(value)(map(align_arrays, value)) if type(value) in (list, tuple) else value
