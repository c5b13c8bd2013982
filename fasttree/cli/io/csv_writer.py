"""Writing CSV in which no text is interpreted as a spreadsheet formula."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# A sign without anything after it is not a formula.
SPREADSHEET_FORMULA_PATTERN = r"^[\t\r]|^\s*(=|[-+@＝＋－＠]\s*\S)"  # noqa: RUF001
SIGNED_NUMBER_PATTERN = r"^\s*[-+][\d.,]+([eE][-+]?\d+)?\s*$"
NEEDS_QUOTES_PATTERN = '[",;\t\r\n]'


def format_csv_lines(columns: Sequence[Any]) -> bytes:
    lines = pc.binary_join_element_wise(*map(format_csv_fields, columns), ",").to_pylist()
    return "\n".join([*lines, ""]).encode()


def format_csv_fields(values: Any) -> Any:
    if pa.types.is_boolean(values.type):  # capitalized, as to_text prints them
        values = pc.if_else(values, "True", "False")
    elif pa.types.is_duration(values.type):  # Arrow would write a number without its unit
        values = pa.array(
            [duration if duration is None else str(duration) for duration in values.to_pylist()]
        )
    texts = values.cast(pa.string()).fill_null("")
    if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
        return texts
    is_formula = pc.and_not(
        pc.match_substring_regex(texts, SPREADSHEET_FORMULA_PATTERN),
        pc.match_substring_regex(texts, SIGNED_NUMBER_PATTERN),
    )
    texts = pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, NEEDS_QUOTES_PATTERN), quoted, texts)
