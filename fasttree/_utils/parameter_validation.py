"""Validation of estimator parameters, with scikit-learn's meaning for each.

A `check_` function returns the value as a built-in type. A `resolve_` function converts a
parameter that has several forms, such as a count or a fraction, to the one that the core takes.
Both raise ValueError for an invalid value.
"""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

OptionT = TypeVar("OptionT")
UNLIMITED = 2**31 - 1  # represents None in a limit such as max_depth
MAX_BOOTSTRAP_SIZE = 2**30


def raise_invalid_parameter(name: str, expected: str, value: object) -> NoReturn:
    raise ValueError(f"{name} must be {expected}, not {value!r}.")


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64)


def is_float_fraction(value: Any) -> bool:
    return isinstance(value, float | np.floating) and 0 < float(value) <= 1


def promote_float16(fraction: Any) -> Any:
    """Convert a float16, which would overflow when multiplied by a count, to a float."""
    return float(fraction) if isinstance(fraction, np.float16) else fraction


def check_option(name: str, value: object, options: Mapping[str, OptionT]) -> OptionT:
    if not isinstance(value, str) or value not in options:
        raise_invalid_parameter(name, "one of " + ", ".join(map(repr, options)), value)
    return options[value]


def check_optional_limit(name: str, value: Any, minimum: int) -> int:
    if value is None:
        return UNLIMITED
    if not (is_integer(value) and value >= minimum):
        raise_invalid_parameter(name, f"None or an integer of at least {minimum}", value)
    return min(int(value), UNLIMITED)


def check_integer(name: str, value: Any, minimum: int, maximum: int = UNLIMITED) -> int:
    if not (is_integer(value) and minimum <= value and (value <= maximum or maximum == UNLIMITED)):
        range_text = (
            f"of at least {minimum}" if maximum == UNLIMITED else f"from {minimum} to {maximum}"
        )
        raise_invalid_parameter(name, f"an integer {range_text}", value)
    return min(int(value), maximum)


def is_real_number(value: object) -> bool:
    return is_integer(value) or isinstance(value, float | np.floating)


def to_finite_float_or_nan(value: Any) -> float:
    """Return `value` as a finite float, or else NaN, which fails every range check."""
    with suppress(OverflowError):
        if is_real_number(value) and math.isfinite(value):
            return float(value)
    return math.nan


def check_positive_float(name: str, value: Any) -> float:
    if not to_finite_float_or_nan(value) > 0:
        raise_invalid_parameter(name, "a finite number above 0", value)
    return float(value)


def check_fraction(name: str, value: Any, *, include_one: bool = True) -> float:
    """Return `value` as a float in (0, 1], or in (0, 1) if `include_one` is False."""
    fraction = to_finite_float_or_nan(value)
    if not (0 < fraction < 1 or (fraction == 1 and include_one)):
        upper_limit = "up to 1" if include_one else "below 1"
        raise_invalid_parameter(name, f"a fraction above 0 and {upper_limit}", value)
    return fraction


def check_float(name: str, value: Any, minimum: float, maximum: float = math.inf) -> float:
    if not minimum <= to_finite_float_or_nan(value) <= maximum:
        range_text = (
            f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        )
        raise_invalid_parameter(name, f"a finite number {range_text}", value)
    return float(value)


def check_boolean(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise_invalid_parameter(name, "True or False", value)
    return bool(value)


def resolve_row_count(name: str, value: Any, minimum: int, row_count: int) -> int:
    """Return the number of rows that `value` specifies, as a count or a fraction of `row_count`."""
    if is_integer(value) and value >= minimum:
        return min(int(value), row_count + 1)
    if not is_float_fraction(value) or (minimum == 1 and value == 1):
        raise_invalid_parameter(
            name, f"an integer of at least {minimum} or a fraction of the rows", value
        )
    return max(math.ceil(promote_float16(value) * row_count), minimum)


def resolve_max_features(value: Any, feature_count: int) -> int:
    if value is None:
        return feature_count
    if is_integer(value) and value >= 1:
        return min(int(value), feature_count)
    if is_float_fraction(value):
        return max(int(promote_float16(value) * feature_count), 1)
    if not isinstance(value, str) or value not in ("sqrt", "log2"):
        raise_invalid_parameter(
            "max_features", "None, 'sqrt', 'log2', a positive integer or a fraction", value
        )
    return max(int(math.sqrt(feature_count) if value == "sqrt" else math.log2(feature_count)), 1)


def resolve_max_samples(max_samples: Any, row_count: int) -> int:
    if max_samples is None:
        return row_count
    if is_integer(max_samples):
        return check_integer("max_samples", max_samples, 1, MAX_BOOTSTRAP_SIZE)
    # The limit keeps the product finite. A fraction that reaches it fails the check below.
    fraction = min(check_positive_float("max_samples", max_samples), 2 * MAX_BOOTSTRAP_SIZE)
    sample_count = max(int(fraction * row_count), 1)
    return check_integer(
        "max_samples, times the number of rows,", sample_count, 1, MAX_BOOTSTRAP_SIZE
    )


def resolve_validation_fraction(value: Any, row_count: int) -> float:
    if value is None:
        return 0
    if is_integer(value):
        name = "validation_fraction, as a number of rows,"
        return check_integer(name, value, 1, row_count - 1) / row_count
    return check_fraction("validation_fraction", value, include_one=False)


def is_collection(value: object) -> bool:
    return isinstance(value, Collection) and getattr(value, "ndim", 1) > 0


def resolve_interaction_constraints(
    value: Any, feature_count: int
) -> tuple[int, NDArray[np.uint8] | None]:
    """Return the maximum number of distinct features on a path, and the interaction sets.

    The sets are a mask of shape (set_count, feature_count), or None if there are none. All the
    features on a path from the root to a leaf must belong to one set.
    """
    if value is None or isinstance(value, str):
        presets = {"no_interactions": 1, "pairwise": 2}
        return UNLIMITED if value is None else check_option("interaction_cst", value, presets), None
    expected = f"lists of feature indices from 0 to {feature_count - 1}"
    if not (is_collection(value) and all(map(is_collection, value))):
        raise_invalid_parameter("interaction_cst", expected, value)
    interaction_sets = np.zeros((len(value) + 1, feature_count), np.uint8)
    for mask, features in zip(interaction_sets, value, strict=False):
        if not all(is_integer(feature) and 0 <= feature < feature_count for feature in features):
            raise_invalid_parameter("interaction_cst", expected, value)
        mask[list(features)] = True
    interaction_sets[-1] = ~interaction_sets.any(axis=0)  # the unlisted features form the last set
    return UNLIMITED, interaction_sets


def check_verbose(value: Any) -> bool:
    return bool(value if isinstance(value, bool | np.bool_) else check_integer("verbose", value, 0))


def resolve_seed(random_state: Any, *, is_needed: bool) -> int:
    """Return a 64-bit seed. A generator is advanced only if `is_needed` is True."""
    if is_integer(random_state) and 0 <= random_state < 2**64:
        return int(random_state)
    if random_state is None:
        return int.from_bytes(np.random.bytes(8)) if is_needed else 0  # noqa: NPY002
    if not isinstance(random_state, np.random.RandomState | np.random.Generator):
        raise_invalid_parameter(
            "random_state", "None, a non-negative integer or a numpy generator", random_state
        )
    return int.from_bytes(random_state.bytes(8)) if is_needed else 0


def check_n_jobs(n_jobs: Any) -> int | None:
    if n_jobs is None:
        return None
    if not is_integer(n_jobs) or n_jobs == 0:
        raise_invalid_parameter("n_jobs", "None or an integer other than 0", n_jobs)
    return int(n_jobs)
