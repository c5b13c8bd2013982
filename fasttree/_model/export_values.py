"""Conversion of categories, labels and names to the value types of SQL, ONNX and model files."""

from collections.abc import Iterable
from enum import Enum
from numbers import Integral
from typing import Any

import numpy as np

from fasttree._input.columns import convert_temporal_values, is_number
from fasttree._input.feature_types import (
    CategoricalType,
    TemporalType,
    round_fraction_to_float32,
    to_fixed_length_unit,
)

# The export types other than times, and the numpy dtype of each.
# Model files store these keys in "plain_type", so they must not be reworded.
EXPORT_DTYPES: dict[str, type] = {
    "text": object,
    "bytes": object,
    "large integers": object,
    "float64": np.float64,
    "int64": np.int64,
    "uint64": np.uint64,
}
# Up to these limits, each float type represents every integer exactly.
MAX_FLOAT32_INTEGER = 2**24
MAX_FLOAT64_INTEGER = 2**53


def to_export_values(
    values: Iterable[Any], *, has_time_zone: bool = False, as_text: bool = False
) -> tuple[list[Any], TemporalType | None]:
    """Convert `values` to a list of one type: booleans, numbers, bytes or strings.

    Dates and durations become integers, and the second result is their type. Otherwise it is None.
    """
    python_values = [value.value if isinstance(value, Enum) else value for value in values]
    if (
        not as_text
        and (times := convert_temporal_values(python_values, "A list of categories")) is not None
    ):
        fixed_unit_times = to_fixed_length_unit(times)
        return fixed_unit_times.view(np.int64).tolist(), TemporalType(
            fixed_unit_times.dtype.name, has_time_zone or times.has_time_zone
        )
    python_values = [
        value.item() if isinstance(value, np.generic) else value for value in python_values
    ]
    if not as_text and all(map(is_number, python_values)):
        return [
            int(value) if isinstance(value, Integral) else float(value) for value in python_values
        ], None
    if not as_text and set(map(type, python_values)) in ({bool}, {bytes}):
        return python_values, None
    return list(map(str, python_values)), None


def get_category_export_values(
    feature_type: CategoricalType,
) -> tuple[list[list[Any]], TemporalType | None]:
    """Return the export values that match each category, and their type if they are times.

    A non-integer number has several, because a database may store it as float32 or float64.
    """
    indices = [index for index, category in enumerate(feature_type.levels) if category is not None]
    export_type = feature_type.value_type.export_type
    categories = [feature_type.levels[index] for index in indices]
    values, temporal_type = to_export_values(
        categories, has_time_zone=feature_type.has_time_zone, as_text=export_type == "text"
    )
    if export_type is not None and export_type not in EXPORT_DTYPES:
        # The omitted categories may have needed a finer unit than the others.
        ticks = np.array(values, np.int64).view(
            temporal_type.dtype if temporal_type else export_type
        )
        values = ticks.astype(export_type).view(np.int64).tolist()
        temporal_type = TemporalType(
            export_type,
            temporal_type.has_time_zone if temporal_type else feature_type.has_time_zone,
        )
    values_by_category: list[list[Any]] = [[] for _ in feature_type.levels]
    for index, value in zip(indices, values, strict=True):
        values_by_category[index].append(value)
        if isinstance(value, float) and abs(value) < MAX_FLOAT32_INTEGER:
            shortest_decimal = float(str(np.float32(value)))
            float32_values = {round_fraction_to_float32(value), shortest_decimal} - {value}
            values_by_category[index] += [
                float32_value
                for float32_value in sorted(float32_values)
                if feature_type.find_category_index(float32_value) == index
            ]
    return values_by_category, temporal_type


def get_export_type(feature_type: CategoricalType) -> str:
    """Return the type that holds all categories: a key of EXPORT_DTYPES, or a temporal dtype."""
    if feature_type.value_type.export_type is not None:
        return feature_type.value_type.export_type
    categories = [category for category in feature_type.levels if category is not None]
    if set(map(type, categories)) <= {str}:
        return "text"
    values, temporal_type = to_export_values(categories, has_time_zone=feature_type.has_time_zone)
    if temporal_type is not None:
        return temporal_type.dtype
    if isinstance(values[0], str | bytes):
        return "text" if isinstance(values[0], str) else "bytes"
    minimum, maximum = min(values), max(values)
    if (
        any(type(value) is not int for value in values)
        or max(-minimum, maximum) < MAX_FLOAT64_INTEGER
    ):
        return "float64"
    for name in "int64", "uint64":
        if np.iinfo(name).min <= minimum and maximum <= np.iinfo(name).max:
            return name
    return "large integers"


def make_unique_prefix(prefix: str, names: Iterable[object]) -> str:
    """Append underscores to `prefix` until none of `names` starts with it, ignoring case."""
    for name in names:
        while str(name).lower().startswith(prefix):
            prefix += "_"
    return prefix
