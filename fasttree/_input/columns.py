"""Reading one column of X as a numeric, temporal or categorical column."""

import datetime as dt
from itertools import compress
from numbers import Integral, Number
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.feature_matrix import ColumnArray
from fasttree._input.factorization import CategoricalColumn, factorize_array, factorize_objects
from fasttree.exceptions import InputTypeError

KERNEL_DTYPES = frozenset(np.dtype(code) for code in "fdbhilqBHILQ")


class TemporalColumn(NamedTuple):
    values: NDArray[Any]  # datetime64 (in UTC, if they have a time zone) or timedelta64
    has_time_zone: bool = False
    # Whether `values` are durations that their library writes to a database in nanoseconds.
    writes_nanoseconds: bool = False


InputColumn = ColumnArray | TemporalColumn | CategoricalColumn


def is_kernel_readable(array: NDArray[Any]) -> bool:
    """Return whether the kernels can read `array` in place."""
    return array.dtype in KERNEL_DTYPES and array.flags.aligned


def to_kernel_array(array: NDArray[Any], column_label: str) -> NDArray[Any]:
    """Return `array` itself if the kernels can read it, or else a lossless copy that they can."""
    if is_kernel_readable(array):
        return array
    dtype_kind, item_size = array.dtype.kind, array.dtype.itemsize
    if dtype_kind == "c":
        raise ValueError(f"Complex data not supported: {column_label} has the dtype {array.dtype}.")
    if dtype_kind not in "iuf":
        raise InputTypeError(
            f"{column_label} has the dtype {array.dtype}, which a tree cannot split."
        )
    with np.errstate(over="ignore"):
        kernel_array = array.astype(
            f"f{min(max(item_size, 4), 8)}" if dtype_kind == "f" else f"{dtype_kind}{item_size}"
        )
    if item_size > 8 and ((kernel_array != array) & (kernel_array == kernel_array)).any():
        raise ValueError(f"{column_label} has values that float64 cannot hold. Cast it to float64.")
    return kernel_array


def encode_missing_integers(
    integers: NDArray[Any], is_missing: NDArray[np.bool_], column_label: str
) -> ColumnArray:
    """Return `integers` with the maximum of their dtype as a sentinel where `is_missing`.

    Unlike a conversion to floats with NaN, this keeps their precision. Dtypes of under 8 bytes are
    widened first, so that the sentinel cannot be one of their values.
    """
    if integers.dtype.itemsize < 8:
        integers = integers.astype(np.int32 if integers.dtype.itemsize < 4 else np.int64)
    sentinel = integers.dtype.type(np.iinfo(integers.dtype).max)
    if ((integers == sentinel) & ~is_missing).any():
        raise ValueError(
            f"{column_label} has missing values, so its numbers must be below {sentinel}."
        )
    return ColumnArray(np.where(is_missing, sentinel, integers), is_nullable=True)


def read_array_column(array: NDArray[Any], column_label: str) -> InputColumn:
    dtype_kind = array.dtype.kind
    if hasattr(array, "mask"):
        return read_masked_column(array, column_label)
    if dtype_kind == "b":
        return CategoricalColumn(array.view(np.int8), [False, True], is_declared=True)
    if dtype_kind in "Mm":
        return TemporalColumn(array)
    if dtype_kind in "US":
        values, category_indices = factorize_array(array)
        return CategoricalColumn(category_indices, values.tolist())
    if dtype_kind in "OT":
        return read_object_column(array.tolist(), column_label)
    return ColumnArray(to_kernel_array(array, column_label))


def read_masked_column(array: Any, column_label: str) -> InputColumn:
    column, is_missing = (
        read_array_column(np.asarray(array), column_label),
        np.ma.getmaskarray(array),
    )
    if isinstance(column, CategoricalColumn):
        return column._replace(category_indices=np.where(is_missing, -1, column.category_indices))
    if column.values.dtype.kind in "iu":
        return encode_missing_integers(column.values, is_missing, column_label)
    missing_value = np.array(
        "NaT" if isinstance(column, TemporalColumn) else np.nan, column.values.dtype
    )
    return column._replace(values=np.where(is_missing, missing_value, column.values))


def is_number(value: object) -> bool:
    return isinstance(value, Number) and not isinstance(value, bool | complex | np.timedelta64)


def is_boolean(value: object) -> bool:
    return isinstance(value, bool | np.bool_)


def is_mix_of_numbers_and_booleans(values: list[Any]) -> bool:
    return all(is_boolean(value) or is_number(value) for value in values) and not all(
        map(is_boolean, values)
    )


def convert_booleans_to_integers(column: CategoricalColumn) -> CategoricalColumn:
    """Return `column` with 0 and 1 in place of False and True."""
    return column._replace(
        categories=[int(value) if is_boolean(value) else value for value in column.categories]
    )


def is_datetime_like(value: object) -> bool:
    return isinstance(value, dt.date | np.datetime64) or hasattr(value, "start_time")


def is_timedelta_like(value: object) -> bool:
    return isinstance(value, dt.timedelta | np.timedelta64 | dt.time)


def convert_object_column(column: CategoricalColumn, column_label: str) -> InputColumn:
    """Convert a factorized object column whose values are all numbers, or all times, to that type.

    Any other column stays categorical.
    """
    if all(map(is_number, column.categories)):
        return decode_numeric_categories(column, column_label)
    if is_mix_of_numbers_and_booleans(column.categories):
        return decode_numeric_categories(convert_booleans_to_integers(column), column_label)
    if (times := convert_temporal_values(column.categories, column_label)) is not None:
        missing_value = np.array("NaT", times.values.dtype)
        return times._replace(
            values=np.append(times.values, missing_value).take(column.category_indices)
        )
    return column


def read_object_column(objects: list[Any], column_label: str) -> InputColumn:
    types = set(map(type, objects))
    if types == {float} or (types == {int} and max(map(abs, objects)) < 2**63):
        return ColumnArray(np.array(objects))
    return convert_object_column(factorize_objects(objects, column_label), column_label)


def convert_temporal_values(values: list[Any], column_label: str) -> TemporalColumn | None:
    """Return `values` as a TemporalColumn if all are datetimes or all durations, or else None."""
    if not (values and (all(map(is_datetime_like, values)) or all(map(is_timedelta_like, values)))):
        return None
    if any(isinstance(value, dt.time) and value.tzinfo is not None for value in values):
        raise ValueError(
            f"{column_label} has times of day with a time zone, which have no order without a "
            "date. Convert them to one zone and remove tzinfo."
        )
    zone_flags = {
        is_datetime_like(value) and getattr(value, "tzinfo", None) is not None for value in values
    }
    if len(zone_flags) > 1:
        raise ValueError(f"{column_label} has times both with and without a time zone.")
    times = [
        to_datetime64(value) if is_datetime_like(value) else to_timedelta64(value)
        for value in values
    ]
    # numpy chooses the finest unit, even if distant dates overflow it.
    array = np.array(times)
    for candidate in (array, np.array(times, f"{array.dtype.kind}8[us]")):
        if all(
            converted.astype(time.dtype) == time
            for converted, time in zip(candidate, times, strict=True)
        ):
            return TemporalColumn(candidate, zone_flags.pop())
    raise ValueError(
        f"{column_label} has times too far apart for the nanoseconds that some of them need."
    )


def needs_integer_type(values: list[Any], floats: NDArray[np.float64]) -> bool:
    """Return whether `values` are all integers, by type or by a value that `floats` has rounded."""
    if all(isinstance(value, Integral) for value in values):
        return True
    if not 2**53 <= abs(floats).max() < np.inf:
        return False
    integers = list(map(int, values))
    return integers == values and integers != floats.tolist()


def check_integer_rounding(
    values: list[Any], floats: NDArray[np.float64], column_label: str
) -> None:
    """Raise ValueError if `floats` has rounded an integer that is read exactly in other batches."""
    for value in compress(values, (abs(floats) >= 2**53).tolist()):
        is_64_bit_integer = isinstance(value, Integral) and -(2**63) <= int(value) < 2**64
        if is_64_bit_integer and int(value) != float(value):
            raise ValueError(
                f"{column_label} has the integer {value}, which float64 would round, and no 64-bit "
                "integer type can represent all of its values. Convert the column to one type."
            )


def decode_numeric_categories(column: CategoricalColumn, column_label: str) -> ColumnArray:
    """Return the numeric value of each row, in a dtype that keeps the categories distinct."""
    values, is_missing = column.categories, column.category_indices < 0
    try:
        with np.errstate(over="raise"):
            floats = np.array([*values, np.nan], np.float64)
    except (OverflowError, FloatingPointError):
        raise ValueError(f"{column_label} has a number too large for float64.") from None
    if values and needs_integer_type(values, floats[:-1]):
        values = list(map(int, values))
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(values) and max(values) <= np.iinfo(dtype).max:
                integers = np.array(values, dtype).take(column.category_indices)
                return (
                    encode_missing_integers(integers, is_missing, column_label)
                    if is_missing.any()
                    else ColumnArray(integers)
                )
    if len(np.unique(floats)) < len(floats):
        raise ValueError(
            f"{column_label} has numbers that neither float64 nor int64 can distinguish."
        )
    check_integer_rounding(values, floats[:-1], column_label)
    return ColumnArray(floats.take(column.category_indices))


def to_datetime64(value: Any) -> np.datetime64:
    value = getattr(value, "start_time", value)  # of pandas' Period
    if hasattr(value, "to_datetime64"):  # pandas' Timestamp, which has nanoseconds
        return np.datetime64(value.to_datetime64())
    if getattr(value, "tzinfo", None) is not None:
        value = value.astimezone(dt.UTC).replace(tzinfo=None)
    return np.datetime64(value)


def to_timedelta64(value: Any) -> np.timedelta64:
    if isinstance(value, dt.time):
        value = dt.datetime.combine(dt.date.min, value, None) - dt.datetime.min
    return np.timedelta64(value.to_timedelta64() if hasattr(value, "to_timedelta64") else value)


def to_categorical_column(column: InputColumn, column_label: str) -> CategoricalColumn:
    """Return any column as categories. Times become numpy scalars, so that equal times match."""
    if isinstance(column, CategoricalColumn):
        if (times := convert_temporal_values(column.categories, column_label)) is None:
            return column
        return column._replace(categories=list(times.values), has_time_zone=times.has_time_zone)
    values, category_indices = factorize_array(column.values)
    if isinstance(column, TemporalColumn):
        return CategoricalColumn(category_indices, list(values), has_time_zone=column.has_time_zone)
    categorical = CategoricalColumn(category_indices, values.tolist())
    if column.is_nullable and values[-1] == np.iinfo(values.dtype).max:
        return categorical.set_categories(categorical.categories[:-1])
    return categorical
