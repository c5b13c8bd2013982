"""Validation of the arguments that have one value per row, such as y and sample_weight."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._input.factorization import is_missing_value
from fasttree.exceptions import InputTypeError


def is_row_like(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def get_element_types(rows: Sequence[Any]) -> set[type]:
    """Return the types of the elements of `rows`, each of which is a list, tuple or array."""
    if set(map(type, rows)) <= {list, tuple}:
        return set(map(type, chain.from_iterable(rows)))
    types: set[type] = set()
    for row in rows:
        has_dtype = isinstance(row, np.ndarray) and row.dtype != object
        types.update([row.dtype.type] if has_dtype else map(type, row))
    return types


def contains_text(values: Sequence[Any]) -> bool:
    """Return whether `values`, or one of its rows, holds a str or bytes."""
    types = set(map(type, values))
    if any(issubclass(element_type, list | tuple | np.ndarray) for element_type in types):
        types |= get_element_types(list(filter(is_row_like, values)))
    return any(issubclass(element_type, str | bytes) for element_type in types)


def convert_to_array(values: Any, name: str, dtype: Any = None) -> NDArray[Any]:
    """Convert `values` to an array, with dtype object if they contain text.

    numpy's string dtypes pad each element to the length of the longest, and would convert the
    numbers and NaN in the same sequence to text. `name` is the argument's name in error messages.
    """
    if isinstance(values, Sequence):
        if dtype is None and not isinstance(values, range) and contains_text(values):
            dtype = object
    elif hasattr(values, "__len__") and not isinstance(getattr(values, "dtype", None), np.dtype):
        from fasttree._input import dataframes

        values = dataframes.to_lossless_array(values)
    try:
        return np.asarray(values, dtype)
    except ValueError as error:
        raise ValueError(f"The rows of {name} cannot be converted to an array: {error}") from None


def convert_to_vector(values: Any, name: str, row_count: int) -> NDArray[Any]:
    """Convert `values` to a 1-D array of `row_count` elements, without rounding integers."""
    if values is None:
        raise ValueError(
            f"This estimator requires {name} to be passed, but the target {name} is None."
        )
    vector = convert_to_array(values, name)
    dtype_kind = vector.dtype.kind
    if (dtype_kind in "US" and not isinstance(values, np.ndarray)) or (
        dtype_kind == "f" and isinstance(values, Sequence) and (abs(vector) >= 2**53).any()
    ):
        # numpy may have converted NaN and numbers to text, or rounded integers.
        vector = np.asarray(values, dtype=object)
    if vector.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(
            f"{name} must have one value for each of the {row_count:,} rows, "
            f"but its shape is {vector.shape}."
        )
    if hasattr(values, "mask") and np.ma.is_masked(values):
        raise_on_first_invalid_row(values.mask.ravel(), f"{name} is missing")
    return vector.ravel()


def raise_on_first_invalid_row(
    is_invalid: NDArray[np.bool_], message: str, values: Any = None
) -> None:
    """Raise ValueError with `message`, the first row in `is_invalid` and its entry in `values`."""
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise ValueError(
            f"{message} in row {row}" + ("." if values is None else f": {values[row]}.")
        )


def convert_to_float_vector(values: Any, name: str, row_count: int) -> NDArray[np.float64]:
    vector = convert_to_vector(values, name, row_count)
    if vector.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if vector.dtype.kind not in "biufO":
        raise InputTypeError(f"{name} must hold real numbers, but its dtype is {vector.dtype}.")
    if vector.dtype.kind == "O":
        return np.array(
            [convert_element_to_float(value, name, row) for row, value in enumerate(vector)]
        )
    with np.errstate(over="ignore"):  # the callers reject infinite values
        return np.require(vector, np.float64, ["C", "A"])


def convert_element_to_float(value: Any, name: str, row: int) -> float:
    if isinstance(value, str | bytes):
        raise ValueError(f"{name} must hold numbers, but has text in row {row}: {value!s}.")
    if not isinstance(value, complex | np.timedelta64 | np.datetime64) and not is_row_like(value):
        if is_missing_value(value):
            raise ValueError(f"{name} is missing in row {row}.")
        try:
            return float(value)
        except OverflowError:
            raise ValueError(f"{name} has a number too large for float64 in row {row}.") from None
        except TypeError:
            pass
    raise InputTypeError(f"{name} must hold real numbers, but has {value!r} in row {row}.")
