"""Formatting of values, counts and percentages as short text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fasttree._input.feature_types import FeatureType
from fasttree._utils.result_table import get_display_width

OTHER_CATEGORIES_LABEL = "any other"


def format_number(number: float) -> str:
    return repr(number).removesuffix(".0")


def format_timedelta(duration: Any) -> str:
    for unit in ("D", "h", "m", "s", "ms", "us"):
        if (converted := duration.astype(f"m8[{unit}]")) == duration:
            return str(converted)
    return str(duration)


def format_value(value: object, feature_type: FeatureType = None) -> str:
    """Format a name or value, quoted if it could be mistaken for part of a split condition."""
    if isinstance(value, np.datetime64):
        has_time_zone = feature_type is not None and feature_type.has_time_zone
        return str(np.datetime_as_string(value, "auto", "UTC" if has_time_zone else "naive"))
    if isinstance(value, np.timedelta64):
        return format_timedelta(value)
    text = str(value)
    is_printable = text and text.isprintable() and text == text.strip() and text[0] not in "'\""
    is_reserved = text in (OTHER_CATEGORIES_LABEL, "known", "missing") or text.endswith(
        " or missing"
    )
    return text if is_printable and not is_reserved and set(",{}").isdisjoint(text) else repr(text)


def format_percentage(fraction: float) -> str:
    """Format with one decimal, or with more if that would round a fraction to 0% or 100%."""
    for digits in range(1, 8 if 0 < fraction < 1 else 1):
        if 0 < round(100 * fraction, digits) < 100:
            return f"{fraction:.{digits}%}"
    return f"{fraction:.1%}"


def format_count(count: float) -> str:
    """Format a row count, or a sum of weights of any magnitude."""
    uses_fixed_notation = 0.01 <= count < 1e15
    return f"{round(count, 2):,}".removesuffix(".0") if uses_fixed_notation else f"{count:.2g}"


def format_count_with_noun(count: float, noun: str, plural: str | None = None) -> str:
    text = format_count(count)
    return f"{text} {noun if text == '1' else plural or noun + 's'}"


def wrap_comma_separated(items: Sequence[str], width: int) -> list[str]:
    """Join `items` with commas, into lines that break only between items."""
    lines = list(items[:1])
    for item in items[1:]:
        if get_display_width(f"{lines[-1]}, {item}") > width:
            lines[-1:] = [f"{lines[-1]},", item]
        else:
            lines[-1] += f", {item}"
    return lines
