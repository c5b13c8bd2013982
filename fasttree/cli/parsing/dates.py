"""Parsing dates, times and durations in the formats that people and spreadsheets write."""

import datetime as dt
import re
from contextlib import suppress
from functools import lru_cache

import pyarrow as pa

from fasttree.cli.batch import ArrowValues, FileColumn, try_cast
from fasttree.cli.parsing.format_resolver import FormatResolver

DATE_ORDER_OPTIONS = {"day": "--date-order day", "month": "--date-order month"}
ISO_8601_ARROW_TYPES = [
    pa.date32(),
    *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")),
]
DATE_PATTERN = re.compile(
    r"(?P<date>\d{4}(?P<a>[-/.])\d\d?(?P=a)\d\d?|\d{8}|\d{4}年\d\d?月\d\d?日"
    r"|\d\d?(?P<b>[-/])\d\d?(?P=b)(?:\d\d){1,2}|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ](?:\d\d){1,2}|[A-Za-z]{3,9}\.? \d\d?,? \d{4})"
    r"(?:(?:T|,? +)(?P<time>\d.*))?"
)
TIME_OF_DAY_PATTERN = re.compile(
    r"(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<am_pm>[AaPp][Mm])?"
    r"\s?(?P<zone>Z|UTC|[-+]\d\d(?::?\d\d)?)?"
)
DAY_DURATION_PATTERN = re.compile(r"(-?\d+) days?,?(?: \+?(.+))?")
TemporalValue = dt.date | dt.timedelta


@lru_cache(1 << 16)
def parse_date(text: str, date_order: str) -> dt.date | None:
    numeric_prefix = "%d %m" if date_order == "day" else "%m %d"
    prefixes = [numeric_prefix, "%d %b", "%d %B", "%b %d", "%B %d"]
    formats = [f"{prefix} {year}" for prefix in prefixes for year in ("%Y", "%y")]
    for date_format in ["%Y %m %d", "%Y%m%d", *formats]:
        with suppress(ValueError):
            return dt.datetime.strptime(
                " ".join(re.findall(r"[0-9A-Za-z]+", text)), date_format
            ).date()
    return None


def parse_time_of_day(text: str) -> dt.time | None:
    if not (match := TIME_OF_DAY_PATTERN.fullmatch(text)):
        return None
    hour, zone = int(match["hour"]), (match["zone"] or "").replace("UTC", "Z")
    if match["am_pm"] and hour <= 12:
        hour = hour % 12 + 12 * (match["am_pm"].lower() == "pm")
    with suppress(ValueError):
        return dt.time.fromisoformat(f"{hour:02}{match['rest']}{zone}")
    return None


def parse_temporal_value(text: str, date_order: str) -> TemporalValue | None:
    """Parse a date, datetime or duration. A time of day is the duration since midnight."""
    if match := DATE_PATTERN.fullmatch(text):
        date = parse_date(match["date"], date_order)
        if date is None or match["time"] is None:
            return date
        time_of_day = parse_time_of_day(match["time"])
        return None if time_of_day is None else dt.datetime.combine(date, time_of_day)
    days, time_text = (
        match.groups("0:00") if (match := DAY_DURATION_PATTERN.fullmatch(text)) else (0, text)
    )
    if (time_of_day := parse_time_of_day(time_text)) is None or time_of_day.tzinfo:
        return None
    return dt.timedelta(int(days)) + (
        dt.datetime.combine(dt.date.min, time_of_day) - dt.datetime.min
    )


def is_temporal_text(text: str) -> bool:
    # "30 days" alone is more often the name of a category.
    is_day_count = text.endswith(("day", "days"))
    return not is_day_count and any(
        parse_temporal_value(text, date_order) is not None for date_order in DATE_ORDER_OPTIONS
    )


def make_date_order_resolver(explicit_order: str | None) -> FormatResolver:
    # Dates that are separated by periods have the day first.
    has_period_separator = re.compile(r"\d+\.").match
    pattern = r"^\d\d?[-/.]\d\d?[-/.]"
    return FormatResolver(
        parse_temporal_value,
        DATE_ORDER_OPTIONS,
        pattern,
        explicit_order,
        lambda text: "day" if has_period_separator(text) else None,
    )


def describe_temporal_type(time: TemporalValue) -> str:
    if isinstance(time, dt.timedelta):
        return "a time without a date"
    return f"a date {'with' if getattr(time, 'tzinfo', None) else 'without'} a time zone"


def parse_temporal_column(column: FileColumn, date_order: str, error_hint: str) -> ArrowValues:
    if (iso_values := try_cast(column.values, *ISO_8601_ARROW_TYPES)) is not None:
        return iso_values
    texts, times = column.get_unique_values(), list[TemporalValue]()
    for text in texts:
        if (time := parse_temporal_value(text, date_order)) is None:
            format_note = f" with the {date_order} first" if is_temporal_text(text) else ""
            column.raise_invalid_value(text, f"is not a date{format_note}. {error_hint}")
        if times and describe_temporal_type(time) != describe_temporal_type(times[0]):
            actual, expected = describe_temporal_type(time), describe_temporal_type(times[0])
            column.raise_invalid_value(text, f"is {actual}, but {texts[0]!r} is {expected}.")
        times.append(time)
    if any(isinstance(time, dt.datetime) for time in times):
        times = [dt.datetime.combine(t, dt.time.min) if type(t) is dt.date else t for t in times]
    arrow_type = pa.timestamp("us", "UTC") if getattr(times[0], "tzinfo", None) else None
    return column.map_values(texts, pa.array(times, arrow_type))
