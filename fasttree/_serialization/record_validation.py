"""Checked access to the fields of a record, which comes from a file and is not trusted.

Every function raises ValueError for a field that is absent or invalid, so the decoders need not
catch the errors of Python's and numpy's operations on it.
"""

from collections.abc import Collection, Container
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.array_validation import (
    check_condition,
    check_value_range,
    get_checked_array,
)

Record = dict[str, Any]  # in a file, its values are JSON values and numpy arrays
FieldT = TypeVar("FieldT")


class UnsupportedRecordError(ValueError):
    """The record may be valid, but needs a newer release or a module that is not available."""


def check_supported(name: str, supported_names: Container[str], description: str) -> None:
    if name not in supported_names:
        raise UnsupportedRecordError(
            f"it has the {description} {name!r}, which needs a newer fasttree"
        )


def get_field(record: Record, key: str) -> Any:
    if key not in record:
        raise ValueError(f"it lacks {key!r}")
    return record[key]


def get_typed_field(record: Record, key: str, field_type: type[FieldT]) -> FieldT:
    value: FieldT = get_field(record, key)
    if type(value) is not field_type:
        raise ValueError(f"{key} is not of type {field_type.__name__}")
    return value


def get_optional_flag(record: Record, key: str) -> bool:
    """Return a boolean field that defaults to False."""
    return key in record and get_typed_field(record, key, bool)


def get_integer_field(record: Record, key: str, minimum: int, maximum: int) -> int:
    value = get_typed_field(record, key, int)
    check_condition(minimum <= value <= maximum, f"{key} is out of range")
    return value


def get_list_field(record: Record, key: str, item_type: type[FieldT]) -> list[FieldT]:
    items: list[FieldT] = get_typed_field(record, key, list)
    if not all(type(item) is item_type for item in items):
        raise ValueError(f"an item of {key} is not of type {item_type.__name__}")
    return items


def get_supported_name(
    record: Record, key: str, supported_names: Container[str], description: str
) -> str:
    name = get_typed_field(record, key, str)
    check_supported(name, supported_names, description)
    return name


def get_array_field(record: Record, key: str, dtype: Any, *shape: int | None) -> NDArray[Any]:
    """Return an array that casts safely to `dtype`. None in `shape` matches any length."""
    # `save` validates the arrays of the model, which joblib.load may have memory-mapped.
    if isinstance(array := get_field(record, key), np.memmap):
        record = {key: np.asarray(array)}
    return get_checked_array(record, key, dtype, *shape)


def get_optional_index_set(record: Record, key: str, index_count: int) -> frozenset[int]:
    """Return the indices, each below `index_count`, in an array field that defaults to empty."""
    if key not in record:
        return frozenset()
    indices = get_array_field(record, key, np.int32, None)
    check_value_range(indices, key, 0, index_count - 1)
    return frozenset(indices.tolist())


def check_distinct(values: Collection[Any], key: str) -> None:
    try:
        distinct_count = len(set(values))
    except TypeError:
        raise ValueError(f"{key} has an unhashable value") from None
    check_condition(distinct_count == len(values), f"{key} has a duplicate value")
