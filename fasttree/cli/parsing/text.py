"""Normalization of field text and column names, and lookup of columns by name."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from difflib import get_close_matches

import pyarrow as pa
import pyarrow.compute as pc

from fasttree.cli.batch import ArrowValues

WHITESPACE_CHARACTERS = " \t\r\n\0\xa0\u200b\u202f\u3000\ufeff"
UNNAMED_COLUMN_PATTERN = re.compile(r"\(column \d+\)|Unnamed: \d+|__index_level_\d+__")
BOOLEAN_BY_TEXT = {"true": True, "false": False}
MAX_LISTED_COLUMNS = 12


def normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip(WHITESPACE_CHARACTERS).replace("\xa0", " "))


def trim_whitespace(values: ArrowValues) -> ArrowValues:
    return pc.utf8_trim(values, WHITESPACE_CHARACTERS)


def replace_with_null(values: ArrowValues, markers: Collection[str]) -> ArrowValues:
    is_missing = pc.is_in(values, pa.array(list(markers), values.type))
    return pc.if_else(is_missing, None, values) if pc.any(is_missing).as_py() else values


def is_string_array(values: ArrowValues) -> bool:
    arrow_type = (
        getattr(values.type, "value_type", None) if is_dictionary_array(values) else values.type
    )
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def is_dictionary_array(values: ArrowValues) -> bool:
    return bool(pa.types.is_dictionary(values.type))


def normalize_column_name(name: str) -> str:
    return re.sub("[-_ ]+", " ", normalize_text(name).casefold())


def normalize_category_text(text: str) -> str:
    """Return a key that equates "Good", "good" and "good.", but not codes like "Aa" and "AA"."""
    key = unicodedata.normalize("NFKC", normalize_text(text)).casefold().removesuffix(".")
    return key if len(key) > 2 or key == "no" else normalize_text(text)


def resolve_column_name(
    name: str, names: Sequence[str], message_prefix: str, excluded_names: Collection[str] = ()
) -> str:
    """Return the column `name`, or else the only one that differs from it in case or spacing."""
    if name in names:
        return name
    candidates = [candidate for candidate in names if candidate not in excluded_names]
    matches = [
        candidate
        for candidate in candidates
        if normalize_column_name(candidate) == normalize_column_name(name)
    ]
    if len(matches) == 1:
        return matches[0]
    if suggestions := matches or get_close_matches(name, candidates, 1, 0.75):
        hint = f"Did you mean {' or '.join(map(repr, suggestions))}?"
    else:
        ending = ", ..." if len(names) > MAX_LISTED_COLUMNS else "."
        hint = f"It has {', '.join(map(repr, names[:MAX_LISTED_COLUMNS]))}{ending}"
    message = f"{message_prefix} column {name!r}, which the file lacks."
    raise ValueError(f"{message} {hint}" if names else message)


def resolve_column_names(arguments: Sequence[str], names: Sequence[str], option: str) -> list[str]:
    """Resolve the arguments of `option`, each of which is a name or a comma-separated list."""
    requested_names = [
        name for item in arguments for name in ([item] if item in names else item.split(","))
    ]
    return [resolve_column_name(name, names, f"{option} names") for name in requested_names]
