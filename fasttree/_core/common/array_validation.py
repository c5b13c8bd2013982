"""Validation of arrays from outside the library, such as those of a model file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def check_condition(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def get_checked_array(
    record: Mapping[str, Any], name: str, dtype: Any, *shape: int | None
) -> NDArray[Any]:
    """Return `record[name]` if it has this `shape` and can be cast safely to `dtype`.

    An entry of None in `shape` accepts any length.
    """
    array: NDArray[Any] = record[name]
    if type(array) is not np.ndarray:
        raise ValueError(f"{name} must be an ndarray, got {type(array).__name__}")
    if array.dtype.kind not in "iuf" or not np.can_cast(array.dtype, dtype):
        raise ValueError(
            f"{name} has the wrong dtype: expected {np.dtype(dtype)}, got {array.dtype}"
        )
    if array.ndim != len(shape) or any(
        expected not in (None, actual) for actual, expected in zip(array.shape, shape, strict=True)
    ):
        raise ValueError(f"{name} has the wrong shape: expected {shape}, got {array.shape}")
    return array


def check_value_range(values: NDArray[Any], name: str, minimum: float, maximum: float) -> None:
    """Raise ValueError unless all `values` are in [minimum, maximum]. NaN is out of range."""
    if not values.size:
        return
    actual_minimum, actual_maximum = values.min().item(), values.max().item()
    if not (minimum <= actual_minimum and actual_maximum <= maximum):
        raise ValueError(
            f"{name} is out of range: expected values in [{minimum}, {maximum}], "
            f"got [{actual_minimum}, {actual_maximum}]"
        )
