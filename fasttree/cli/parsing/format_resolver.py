"""Resolution of text that is valid in two formats, such as 1,234 and 01/02/2024."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import pyarrow.compute as pc

from fasttree.cli.batch import FileColumn

MAX_VOTE_COUNT = 50


@dataclass
class FormatResolver:
    """Chooses the format of each column, which then applies to all later batches.

    An explicit option takes precedence. Otherwise the format is the majority vote of the column's
    unambiguous values, or, if it has none, the format of the other columns.
    """

    parse_text: Callable[[str, str], Any]  # takes text and a format; returns None if it is invalid
    option_by_format: Mapping[str, str]  # the command-line option that selects each format
    format_dependent_pattern: str  # matches the text whose value can depend on the format
    explicit_format: str | None
    suggest_format: Callable[[str], str | None]  # the conventional format of an ambiguous value
    resolved_formats: dict[str, str] = field(default_factory=dict)
    ambiguous_values: dict[str, str] = field(default_factory=dict)

    def parse_in_all_formats(self, text: str) -> dict[str, Any]:
        values = {
            format_name: self.parse_text(text, format_name) for format_name in self.option_by_format
        }
        return {format_name: value for format_name, value in values.items() if value is not None}

    def observe_column(self, column: FileColumn) -> None:
        for values in (column.values[:1000], column.values):
            if self.explicit_format or column.name in self.resolved_formats:
                return
            texts = pc.unique(
                values.filter(pc.match_substring_regex(values, self.format_dependent_pattern))
            )
            votes = (self.vote_for_format(column.name, text.as_py()) for text in texts)
            for format_name, _ in Counter(islice(filter(None, votes), MAX_VOTE_COUNT)).most_common(
                1
            ):
                self.resolved_formats[column.name] = format_name

    def vote_for_format(self, name: str, text: str) -> str | None:
        values_by_format = self.parse_in_all_formats(text)
        if len(set(values_by_format.values())) > 1:
            self.ambiguous_values.setdefault(name, text)
        return next(iter(values_by_format)) if len(values_by_format) == 1 else None

    def resolve_format(self, column: FileColumn) -> str:
        """Return the column's format. Every column of the batch must have been observed."""
        if format_name := self.explicit_format or self.resolved_formats.get(column.name):
            return format_name
        if (ambiguous_text := self.ambiguous_values.get(column.name)) is None:
            return next(iter(self.option_by_format))  # all formats give the same values
        candidates = {
            *self.resolved_formats.values(),
            *filter(None, [self.suggest_format(ambiguous_text)]),
        }
        if len(candidates) != 1:
            alternatives = [
                f"{value} ({self.option_by_format[format_name]})"
                for format_name, value in self.parse_in_all_formats(ambiguous_text).items()
            ]
            column.raise_invalid_value(
                ambiguous_text, f"may be {' or '.join(alternatives)}. Pass one of those options."
            )
        return self.resolved_formats.setdefault(column.name, candidates.pop())
