"""Encoding of users' values as JSON: parameters, column names, categories and class labels.

A value of a type that JSON lacks is encoded as `{tag: [arguments]}`. The tag selects the decoder
that rebuilds the value from the arguments, which are encoded values themselves.
"""

import datetime as dt
import math
import re
import sys
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from importlib import import_module
from numbers import Integral, Real
from typing import Any, NamedTuple, NoReturn
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from fasttree._core.common.array_validation import check_condition
from fasttree._serialization.container import ARRAY_DTYPE_PATTERN
from fasttree._serialization.record_validation import (
    UnsupportedRecordError,
    check_supported,
    get_integer_field,
    get_supported_name,
    get_typed_field,
)
from fasttree._utils.pickle_support import export_from_storage

BIT_GENERATOR_NAMES = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"
MT19937_BUFFER_SIZE = 624
PHILOX_BUFFER_SIZE = 4
MAX_NESTING_DEPTH = 200  # keeps decode_value below Python's recursion limit
SCALAR_DTYPE_PATTERN = re.compile(r"bool|(u?int|float)\d+|(datetime|timedelta)64(\[\w+\])?")


@export_from_storage
class FunctionPlaceholder(NamedTuple):
    """The placeholder, in a loaded model, for a callable parameter. Only another fit calls it."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"A model file holds no code, so this model lacks its function {self.name}. "
            "Set it again with set_params."
        )


def encode_value(value: Any) -> Any:
    value_type = type(value)
    if (
        value is None
        or value_type in (bool, int, str)
        or (value_type is float and math.isfinite(value))
    ):
        return value
    if value_type is list:
        return [encode_value(item) for item in value]
    tag, arguments = decompose_value(value)
    return {
        tag: [
            argument if is_storable_array(argument) else encode_value(argument)
            for argument in arguments
        ]
    }


def is_storable_array(value: Any) -> bool:
    return type(value) is np.ndarray and bool(
        ARRAY_DTYPE_PATTERN.fullmatch(value.dtype.newbyteorder("<").str)
    )


def decompose_value(value: Any) -> tuple[str, Collection[Any]]:
    """Return the tag of `value` and its decoder's arguments. Subclasses precede their bases."""
    value_type = type(value)
    is_from_pandas = value_type.__module__.partition(".")[0] == "pandas"
    if is_from_pandas and (tag_and_arguments := decompose_pandas_value(value)):
        return tag_and_arguments
    match value:
        case Enum():
            if find_imported_enum(value_type.__module__, value_type.__qualname__) is not value_type:
                raise TypeError(
                    f"To be saved, {value_type} must be defined at the top of a module."
                )
            return "enum", [value_type.__module__, value_type.__qualname__, value.value]
        case np.ndarray() if is_storable_array(np.asarray(value)):
            return "array", [np.asarray(value)]
        case np.ndarray() if value.dtype.kind in "OT":
            return "objects", value.tolist()
        case np.datetime64() | np.timedelta64():
            return "scalar", [value.dtype.name, int(value.astype(np.int64))]
        case str():
            return "text", [str.__str__(value)]
        case bytes():
            return "bytes", [value.hex()]
        case np.generic() if is_storable_array(np.asarray(value)):
            return "scalar", [value.dtype.name, value.item()]
        case float():
            return "float", [repr(float(value))]
        case complex():
            return "complex", [float(value.real), float(value.imag)]
        case Decimal() | UUID():
            return "decimal" if isinstance(value, Decimal) else "uuid", [str(value)]
        case Fraction():
            return "fraction", value.as_integer_ratio()
        case dt.datetime() | dt.time():
            tag = "datetime" if isinstance(value, dt.datetime) else "time"
            return tag, [
                value.replace(tzinfo=None).isoformat(),
                encode_time_zone(value),
                value.fold,
            ]
        case dt.date():
            return "date", [value.isoformat()]
        case dt.timedelta():
            return "timedelta", [value.days, value.seconds, value.microseconds]
        case np.random.RandomState():
            return "random_state", [value.get_state(legacy=False)]
        case np.random.Generator():
            return "generator", [value.bit_generator.state]
        case FunctionPlaceholder():
            return "function", [value.name]
        case Mapping():
            return "dict", [list(item) for item in value.items()]
        case tuple():
            return "tuple", value
        case set():
            return "set", value
        case frozenset():
            return "frozenset", value
        case Collection() if not isinstance(value, np.ndarray | np.generic):
            return "list", value
    raise TypeError(f"A model file cannot hold {value!r}, which is a {value_type.__name__}.")


def decompose_pandas_value(value: Any) -> tuple[str, list[Any]] | None:
    match type(value).__name__:
        case "Timestamp":
            return "pandas.Timestamp", [value.to_datetime64(), encode_time_zone(value)]
        case "Timedelta":
            return "pandas.Timedelta", [value.to_timedelta64()]
        case "Period":
            return "pandas.Period", [value.ordinal, value.freqstr]
        case "Interval":
            return "pandas.Interval", [value.left, value.right, value.closed]
        case "NaTType" | "NAType":
            return "pandas.NA" if type(value).__name__ == "NAType" else "pandas.NaT", []
    return None


def encode_time_zone(time: dt.datetime | dt.time) -> str | float | None:
    """Return the name of the zone of `time`, or else its offset in seconds east of UTC, or None."""
    if isinstance(time.tzinfo, ZoneInfo) and time.tzinfo.key:
        return time.tzinfo.key
    offset = time.utcoffset()
    return None if offset is None else offset.total_seconds()


def decode_time_zone(zone: str | float | None) -> dt.tzinfo | None:
    if not isinstance(zone, str):
        return None if zone is None else dt.timezone(dt.timedelta(seconds=zone))
    try:
        return ZoneInfo(zone)
    except (KeyError, OSError):
        raise UnsupportedRecordError(
            f"it has the time zone {zone!r}, which is not installed"
        ) from None


def find_imported_enum(module: str, name: str) -> type[Enum] | None:
    """Look up an enum class in the modules that are already imported. An import would run code."""
    candidate: Any = sys.modules.get(module)
    for attribute in name.split("."):
        candidate = getattr(candidate, "__dict__", {}).get(attribute)
    return candidate if isinstance(candidate, type) and issubclass(candidate, Enum) else None


def decode_enum(module: str, name: str, value: Any) -> Enum:
    if (enum_class := find_imported_enum(module, name)) is None:
        raise UnsupportedRecordError(
            f"it holds members of the enum {name!r}, so import {module!r} first"
        )
    return enum_class(value)


def decode_numpy_scalar(dtype_name: str, item: float) -> Any:
    check_condition(SCALAR_DTYPE_PATTERN.fullmatch(dtype_name), f"{dtype_name!r} is not a dtype")
    with np.errstate(all="raise", under="ignore"):
        return np.array(item, dtype_name)[()]


def decode_random_generator(generator_class: Any, state: dict[str, Any]) -> Any:
    name = get_supported_name(state, "bit_generator", BIT_GENERATOR_NAMES, "random generator")
    bit_generator = getattr(np.random, name)(0)
    # numpy indexes its buffers with these positions without checking them.
    if "pos" in (inner_state := get_typed_field(state, "state", dict)):
        get_integer_field(inner_state, "pos", 0, MT19937_BUFFER_SIZE)
    if "buffer_pos" in state:
        get_integer_field(state, "buffer_pos", 0, PHILOX_BUFFER_SIZE)
    generator = generator_class(bit_generator)
    if generator_class is np.random.RandomState:
        generator.set_state(state)
    else:
        bit_generator.state = state
    return generator


def import_pandas() -> Any:
    try:
        return import_module("pandas")
    except ImportError:
        raise UnsupportedRecordError(
            "it holds values of pandas' types, so install pandas"
        ) from None


def decode_pandas_timestamp(instant: np.datetime64, zone: str | float | None) -> Any:
    time = import_pandas().Timestamp(instant)
    return time if zone is None else time.tz_localize(dt.UTC).tz_convert(decode_time_zone(zone))


def make_zoned_time_decoder(time_class: Any) -> Callable[..., Any]:
    return lambda text, zone, fold: time_class.fromisoformat(text).replace(
        tzinfo=decode_time_zone(zone), fold=fold
    )


class ValueDecoder(NamedTuple):
    decode: Callable[..., Any]
    argument_types: tuple[Any, ...] | None = None  # None accepts any number of any values


ZONED_TIME_ARGUMENT_TYPES = str, str | Real | None, int
DECODER_BY_TAG = {
    "array": ValueDecoder(np.ndarray.copy, (np.ndarray,)),
    "objects": ValueDecoder(lambda *items: np.fromiter(items, object, len(items))),
    "scalar": ValueDecoder(decode_numpy_scalar, (str, int | float)),
    "text": ValueDecoder(str, (str,)),
    "bytes": ValueDecoder(bytes.fromhex, (str,)),
    "float": ValueDecoder(float, (str,)),
    "complex": ValueDecoder(complex, (Real, Real)),
    "decimal": ValueDecoder(Decimal, (str,)),
    "uuid": ValueDecoder(UUID, (str,)),
    "fraction": ValueDecoder(Fraction, (Integral, Integral)),
    "datetime": ValueDecoder(make_zoned_time_decoder(dt.datetime), ZONED_TIME_ARGUMENT_TYPES),
    "time": ValueDecoder(make_zoned_time_decoder(dt.time), ZONED_TIME_ARGUMENT_TYPES),
    "date": ValueDecoder(dt.date.fromisoformat, (str,)),
    "timedelta": ValueDecoder(dt.timedelta, (int, int, int)),
    "random_state": ValueDecoder(partial(decode_random_generator, np.random.RandomState), (dict,)),
    "generator": ValueDecoder(partial(decode_random_generator, np.random.Generator), (dict,)),
    "function": ValueDecoder(FunctionPlaceholder, (str,)),
    "enum": ValueDecoder(decode_enum, (str, str, object)),
    "dict": ValueDecoder(lambda *items: dict(items)),
    "tuple": ValueDecoder(lambda *items: items),
    "set": ValueDecoder(lambda *items: set(items)),
    "frozenset": ValueDecoder(lambda *items: frozenset(items)),
    "list": ValueDecoder(lambda *items: list(items)),
    "pandas.Timestamp": ValueDecoder(decode_pandas_timestamp, (np.datetime64, str | Real | None)),
    "pandas.Timedelta": ValueDecoder(
        lambda duration: import_pandas().Timedelta(duration), (np.timedelta64,)
    ),
    "pandas.Period": ValueDecoder(
        lambda ordinal, freq: import_pandas().Period(ordinal=ordinal, freq=freq), (Integral, str)
    ),
    "pandas.Interval": ValueDecoder(
        lambda *arguments: import_pandas().Interval(*arguments), (object, object, str)
    ),
    "pandas.NA": ValueDecoder(lambda: import_pandas().NA, ()),
    "pandas.NaT": ValueDecoder(lambda: import_pandas().NaT, ()),
}


def decode_value(value: Any, depth: int = 0) -> Any:
    """Invert `encode_value`. Raise ValueError if `value` is not a valid encoding."""
    if type(value) not in (list, dict):
        return value
    check_condition(depth < MAX_NESTING_DEPTH, "a value is nested too deeply")
    if type(value) is list:
        return [decode_value(item, depth + 1) for item in value]
    check_condition(len(value) == 1, "a value does not have exactly one tag")
    (tag,) = value
    check_supported(tag, DECODER_BY_TAG, "value tag")
    decode, argument_types = DECODER_BY_TAG[tag]
    arguments = decode_value(get_typed_field(value, tag, list), depth)
    if argument_types is not None and not (
        len(arguments) == len(argument_types) and all(map(isinstance, arguments, argument_types))
    ):
        raise ValueError(f"a value with the tag {tag!r} has invalid arguments")
    try:
        return decode(*arguments)
    except (ArithmeticError, LookupError, TypeError) as error:
        # The constructors of Python, numpy and pandas raise these for a number that is out of
        # range, an incomplete generator state, and an unhashable key or incomparable interval.
        raise ValueError(f"a value with the tag {tag!r} is invalid: {error!r}") from error


def encode_parameter(value: Any) -> Any:
    """Encode the value of a parameter, of which a callable keeps only its name."""
    if callable(value) and not isinstance(value, FunctionPlaceholder):
        value = FunctionPlaceholder(getattr(value, "__name__", type(value).__name__))
    return encode_value(value)
