"""Parsing numbers in the formats that people and spreadsheets write."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fasttree.cli.batch import ArrowValues, FileColumn, try_cast
from fasttree.cli.parsing.format_resolver import FormatResolver

DECIMAL_MARK_OPTIONS = {".": "--decimal .", ",": "--decimal ,"}
ASCII_TRANSLATION_TABLE = str.maketrans(
    "\u2212\u2013\uff0d\uff0e\uff0c\xa0\u202f\u2009\u2019", "---.,   '"
)
CURRENCY_PATTERN = re.compile(" ?([$€£¥₹₩]) ?")
NUMBER_WITH_UNIT_PATTERN = re.compile(r"([-+]?\d[\d.,]*) ?([^\d\s.,][^\d\s]{0,7}\d?)")
NUMBER_PATTERN_BY_MARK = {
    mark: re.compile(
        rf"(?P<sign>[-+]?)(?=[{mark}]?\d)"
        rf"(?P<integer>\d*|[1-9]\d{{0,2}}(?P<group>[{other_mark} '])"
        rf"(?:\d{{2,3}}(?P=group))*\d{{3}})"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)?(?P<percent> ?%)?"
    )
    for mark, other_mark in (".,", ",.")
}
INFINITY_PATTERN = re.compile("[-+]?inf(inity)?", re.IGNORECASE)


def parse_number(text: str, decimal_mark: str) -> int | float | None:
    text = CURRENCY_PATTERN.sub("", text.translate(ASCII_TRANSLATION_TABLE), 1)
    if text.endswith("-") or (text.startswith("(") and text.endswith(")")):
        text = "-" + text[:-1].removeprefix("(")
    if not (match := NUMBER_PATTERN_BY_MARK[decimal_mark].fullmatch(text)):
        return float(text) if INFINITY_PATTERN.fullmatch(text) else None
    integer_part = match["sign"] + match["integer"].replace(match["group"] or " ", "")
    if not any(match.group("fraction", "exponent", "percent")) and len(integer_part) <= 20:
        return int(integer_part)
    exponent = int((match["exponent"] or "e0")[1:]) - (2 if match["percent"] else 0)
    return float(f"{integer_part}.{match['fraction'] or 0}e{exponent}")


def is_numeric_text(text: str) -> bool:
    return any(parse_number(text, mark) is not None for mark in DECIMAL_MARK_OPTIONS)


def make_decimal_mark_resolver(explicit_mark: str | None, separator: str) -> FormatResolver:
    # Semicolon separators suggest a locale in which the point in 1.234 groups thousands.
    return FormatResolver(
        parse_number,
        DECIMAL_MARK_OPTIONS,
        "[.,\uff0e\uff0c]",
        explicit_mark,
        lambda text: "." if "." in text and separator != ";" else None,
    )


def parse_numeric_column(column: FileColumn, decimal_mark: str, error_hint: str) -> ArrowValues:
    """Parse text that uses `decimal_mark`. Integer columns are not rounded to floats."""
    normalized = column.values
    if decimal_mark == ",":
        normalized = pc.replace_substring(pc.replace_substring(normalized, ".", "_"), ",", ".")
    if (floats := try_cast(normalized, pa.float64())) is not None:
        integers = try_cast(normalized, pa.int64(), pa.uint64())
        return cast_to_integers_if_exact(floats) if integers is None else integers

    texts, numbers, currencies = column.get_unique_values(), [], set()
    for text in texts:
        if (number := parse_number(text, decimal_mark)) is None:
            format_note = (
                f" with {decimal_mark!r} as the decimal mark" if is_numeric_text(text) else ""
            )
            column.raise_invalid_value(text, f"is not a number{format_note}. {error_hint}")
        currencies.update(CURRENCY_PATTERN.findall(text))
        if len(currencies) > 1:
            column.raise_invalid_value(text, "has a different currency from earlier rows.")
        numbers.append(number)
    is_integer = all(isinstance(number, int) and abs(number) < 2**63 for number in numbers)
    parsed = pa.array(np.array(numbers, "i8" if is_integer else "f8"))
    return column.map_values(texts, cast_to_integers_if_exact(parsed))


def cast_to_integers_if_exact(numbers: ArrowValues) -> ArrowValues:
    """Cast to int64 if no value changes, since some programs write 12 as 12.0."""
    integers = try_cast(numbers, pa.int64())
    return numbers if integers is None else integers
