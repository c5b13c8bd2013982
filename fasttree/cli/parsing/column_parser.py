"""Parsing the columns of a batch as numbers, dates or categories."""

from collections.abc import Collection, Sequence
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from fasttree._core.common.thread_pool import ThreadPool, choose_thread_count
from fasttree.cli.batch import ArrowValues, FileBatch, FileColumn
from fasttree.cli.options import FileReadOptions
from fasttree.cli.parsing.dates import make_date_order_resolver, parse_temporal_column
from fasttree.cli.parsing.numbers import (
    is_numeric_text,
    make_decimal_mark_resolver,
    parse_number,
    parse_numeric_column,
)
from fasttree.cli.parsing.text import (
    is_dictionary_array,
    is_string_array,
    replace_with_null,
    trim_whitespace,
)

ColumnType = Literal["numbers", "dates", "categories"]
DEFAULT_MISSING_MARKERS = "? NA N/A n/a #N/A <NA> NaN nan NaT NULL null \\N".split()  # noqa: SIM905


def get_declared_column_type(values: ArrowValues) -> ColumnType:
    if pa.types.is_temporal(values.type):
        return "dates"
    is_categorical = (
        is_string_array(values) or is_dictionary_array(values) or values.type == pa.bool_()
    )
    return "categories" if is_categorical or "binary" in str(values.type) else "numbers"


class ColumnParser:
    """The parser of one file, which applies the same formats to all of its batches."""

    def __init__(
        self, read_options: FileReadOptions, first_batch: FileBatch, error_hint: str
    ) -> None:
        self.explicit_missing_markers, self.error_hint = read_options.missing, error_hint
        self.missing_markers = {"", *DEFAULT_MISSING_MARKERS}.difference(
            read_options.not_missing
        ).union(read_options.missing)
        self.decimal_mark_resolver = make_decimal_mark_resolver(
            read_options.decimal, first_batch.separator
        )
        self.date_order_resolver = make_date_order_resolver(read_options.date_order)
        self.thread_pool = ThreadPool(
            choose_thread_count(None, len(first_batch.row_numbers) * len(first_batch.column_names))
        )

    def mask_missing_values(
        self, column: FileColumn, categories: Collection[str] = ()
    ) -> FileColumn:
        """Replace the missing value markers with nulls.

        The default markers apply only to untyped text, and only if they are not in `categories`.
        A typed file has native nulls, so only the explicit markers apply to it.
        """
        if not is_string_array(column.values):
            return column
        if column.has_declared_type:
            values = replace_with_null(
                column.values.cast(pa.string()), self.explicit_missing_markers
            )
            has_new_nulls = values.null_count > column.values.null_count
            return column._replace(values=values) if has_new_nulls else column
        markers = self.missing_markers.difference(categories).union(
            self.explicit_missing_markers, [""]
        )
        return column._replace(values=replace_with_null(trim_whitespace(column.values), markers))

    def convert_columns(
        self, columns: Sequence[FileColumn], column_types: Sequence[ColumnType]
    ) -> list[ArrowValues]:
        """Parse trimmed and masked text as numbers or dates. Categories are left unchanged."""
        columns_with_types = [
            (self.cast_to_text_if_needed(column, column_type), column_type)
            for column, column_type in zip(columns, column_types, strict=True)
        ]
        resolvers = {"numbers": self.decimal_mark_resolver, "dates": self.date_order_resolver}
        text_columns = [
            (column, resolvers[column_type])
            for column, column_type in columns_with_types
            if column_type in resolvers and is_string_array(column.values)
        ]
        self.thread_pool.parallel_map(lambda pair: pair[1].observe_column(pair[0]), text_columns)
        formats = {
            column.name: resolver.resolve_format(column) for column, resolver in text_columns
        }
        return self.thread_pool.parallel_map(
            lambda pair: self.convert_column(*pair, formats.get(pair[0].name)), columns_with_types
        )

    def cast_to_text_if_needed(self, column: FileColumn, column_type: ColumnType) -> FileColumn:
        """Cast a typed column to text if it has to be parsed as a different type."""
        values = column.values
        if not column.has_declared_type or column_type in (
            "categories",
            get_declared_column_type(values),
        ):
            return column
        values = values.cast(pa.int8()) if values.type == pa.bool_() else values
        return self.mask_missing_values(
            column._replace(values=values.cast(pa.string()), has_declared_type=False)
        )

    def convert_column(
        self, column: FileColumn, column_type: ColumnType, format_name: str | None
    ) -> ArrowValues:
        values = column.values
        if format_name is not None:
            parse_column = (
                parse_numeric_column if column_type == "numbers" else parse_temporal_column
            )
            values = parse_column(column, format_name, self.error_hint)
        is_numeric = pa.types.is_floating(values.type) or pa.types.is_integer(values.type)
        for marker in filter(is_numeric_text, self.explicit_missing_markers if is_numeric else ()):
            marker_value = float(parse_number(marker, ".") or parse_number(marker, ",") or 0)
            values = pc.if_else(
                pc.equal(values.cast(pa.float64(), safe=False), marker_value), None, values
            )
        return values
