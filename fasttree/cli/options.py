"""Options that several commands share.

This module imports nothing slow, because `--help` imports it.
"""

import argparse
import codecs
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class FileReadOptions(NamedTuple):
    """The options that describe an input file. None means that the reader infers the value."""

    input_format: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    header_line: int | None = None
    last_line: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()  # additional missing value markers
    not_missing: Sequence[str] = ()  # default markers to read as values

    @classmethod
    def from_arguments(cls, options: argparse.Namespace) -> "FileReadOptions":
        return cls(*(getattr(options, name) for name in cls._fields))


def find_class_label(text: str, labels: Collection[Any], option: str) -> Any:
    """Return the label whose text is `text`, or else the only case-insensitive match."""
    exact_matches = [label for label in labels if str(label) == text]
    matches = exact_matches or [label for label in labels if str(label).lower() == text.lower()]
    if len(matches) != 1:
        raise ValueError(f"{option} names {text!r}, which is not a class.")
    return matches[0]


def make_integer_parser(minimum: int) -> Callable[[str], int]:
    # argparse prints this function's name in the error "invalid integer value".
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}, not {text}")
        return int(text)

    return integer


def parse_encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a known text encoding") from None
    return codecs.lookup(text).name


def parse_separator(text: str) -> str:
    text = SEPARATOR_ALIASES.get(text, text)
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"must be one ASCII character or 'tab', not {text!r}")
    return text


def add_repeatable_option(
    group: argparse._ActionsContainer, flag: str, metavar: str, help_text: str
) -> None:
    group.add_argument(flag, action="append", default=[], metavar=metavar, help=help_text)


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        help="a CSV, TSV, ARFF or Parquet file, or a Parquet directory; - is standard input",
    )
    group = parser.add_argument_group("format of DATA (inferred, except for the encoding)")
    add = group.add_argument
    add(
        "--input-format",
        choices=["csv", "parquet", "arff"],
        help="the file format; csv includes TSV",
    )
    add(
        "--encoding",
        type=parse_encoding,
        default="utf-8",
        help="the text encoding, such as cp1252, gbk or big5 (default: utf-8)",
    )
    add(
        "--separator",
        type=parse_separator,
        metavar="CHAR",
        help="the field separator: a character, or tab",
    )
    add(
        "--header-line",
        type=make_integer_parser(0),
        metavar="N",
        help="the line of the header; with 0, the columns are x0, x1, ...",
    )
    add(
        "--last-line",
        type=make_integer_parser(1),
        metavar="N",
        help="the last line to read, to skip totals or notes",
    )
    add(
        "--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: a point or a comma"
    )
    add("--date-order", choices=["day", "month"], help="which comes first in 01/02/2024")
    add_repeatable_option(
        group, "--missing", "WORD", "an additional marker of missing values; repeatable"
    )
    add_repeatable_option(
        group, "--not-missing", "WORD", "a default missing marker to read as a value, such as NA"
    )


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-t", "--target", required=True, metavar="COLUMN", help="the column to predict"
    )
    group = parser.add_argument_group("column types (COLUMNS is a comma-separated list of names)")
    group.add_argument(
        "--task",
        choices=["classification", "regression"],
        help="the task (default: inferred from the target)",
    )
    add_repeatable_option(group, "--numeric", "COLUMNS", "read as numbers")
    add_repeatable_option(group, "--categorical", "COLUMNS", "read as categories")
    add_repeatable_option(group, "--dates", "COLUMNS", "read as dates, times or durations")
    add_repeatable_option(group, "--ignore", "COLUMNS", "exclude from the features")
    group.add_argument(
        "--merge-spellings", action="store_true", help="merge variants such as Good and good."
    )
    group.add_argument("--weight", metavar="COLUMN", help="the column of sample weights")
    add_input_arguments(parser)
