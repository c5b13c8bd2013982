"""Conversion of a file's batches to the feature types in a fitted model's schema."""

import re
from collections import Counter
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fasttree._input.feature_types import CategoricalType, FeatureType
from fasttree._input.schema import Schema
from fasttree._input.sources import InputSource, open_input
from fasttree.cli.batch import ArrowValues, FileBatch, FileColumn, format_truncated_value
from fasttree.cli.options import FileReadOptions
from fasttree.cli.parsing.column_parser import ColumnParser, ColumnType
from fasttree.cli.parsing.numbers import is_numeric_text
from fasttree.cli.parsing.text import (
    is_dictionary_array,
    is_string_array,
    normalize_category_text,
    normalize_text,
    resolve_column_name,
)

DECIMAL_PATTERN = re.compile(r"-?\d{1,14}(\.\d{1,14})?")
PREDICTION_ERROR_HINT = "The model requires that type. Fix it, or pass it to --missing."


def get_feature_names(schema: Schema) -> list[str]:
    return [str(schema.get_feature_name(feature)) for feature in range(schema.feature_count)]


def normalize_category(value: Any) -> str:
    """Return a key that is equal for all spellings of a category."""
    text = normalize_text(
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    )
    if DECIMAL_PATTERN.fullmatch(text):
        return str(Decimal(text).normalize())
    return normalize_category_text(text)


def get_column_type(feature_type: FeatureType) -> ColumnType:
    if feature_type is not None and feature_type.is_temporal:
        return "dates"
    if isinstance(feature_type, CategoricalType) and not feature_type.value_type.is_numeric:
        return "categories"
    return "numbers"


class SchemaConverter:
    """The converter of one file, which also counts the categories that are not in the schema."""

    def __init__(
        self,
        schema: Schema,
        read_options: FileReadOptions,
        first_batch: FileBatch,
        copied_names: list[str],
    ) -> None:
        self.schema, self.column_parser = (
            schema,
            ColumnParser(read_options, first_batch, PREDICTION_ERROR_HINT),
        )
        self.feature_types = [schema.kinds.get(feature) for feature in range(schema.feature_count)]
        self.category_lookups = list(map(build_category_lookup, self.feature_types))
        self.column_names = self.match_column_names(
            first_batch.column_names, copied_names, read_options
        )
        self.unseen_counts: Counter[str] = Counter()
        self.first_unseen_examples: dict[str, str] = {}

    def match_column_names(
        self, names: list[str], copied_names: list[str], read_options: FileReadOptions
    ) -> list[str]:
        expected_names = get_feature_names(self.schema)
        exact_matches = set(expected_names) & set(names)
        has_header = read_options.header_line != 0
        if self.schema.names is not None or (
            has_header and len(exact_matches) == len(expected_names)
        ):
            # A column with the exact name of one feature is never an inexact match for another.
            return [
                name
                if name in exact_matches
                else resolve_column_name(name, names, "The model needs", exact_matches)
                for name in expected_names
            ]
        if len(names) > len(expected_names):
            names = [name for name in names if name not in copied_names]
        message_prefix = f"The model matches its {len(expected_names)} columns by position, but"
        if len(names) != len(expected_names):
            raise ValueError(f"{message_prefix} the file has {len(names)}.")
        for name, expected_name, lookup in zip(
            names, expected_names, self.category_lookups, strict=True
        ):
            if has_header and name != expected_name and name in expected_names:
                raise ValueError(
                    f"{message_prefix} the file has {name!r} instead of {expected_name!r}. "
                    f"Name them {expected_names[0]} to {expected_names[-1]}, in any order."
                )
            is_data_value = is_numeric_text(name) or normalize_category(name) in lookup
            if is_data_value and read_options.header_line is None:
                raise ValueError(
                    f"{message_prefix} the header has {name!r}, which may be a value. "
                    "Pass --header-line, with 0 if there is no header."
                )
        return names

    def convert_batch(self, batch: FileBatch) -> InputSource:
        with self.column_parser.thread_pool as thread_pool:
            columns = thread_pool.parallel_map(
                lambda pair: self.column_parser.mask_missing_values(
                    batch.get_column(pair[0]), getattr(pair[1], "levels", ())
                ),
                zip(self.column_names, self.feature_types, strict=True),
            )
            converted = self.column_parser.convert_columns(
                columns, list(map(get_column_type, self.feature_types))
            )
        features = [
            self.match_categories(column._replace(values=values), feature_type, lookup)
            for column, values, feature_type, lookup in zip(
                columns, converted, self.feature_types, self.category_lookups, strict=True
            )
        ]
        # The columns are in the model's order, so they are matched by position. The model's column
        # names need not be strings, which Arrow requires.
        table = pa.table(features, list(map(str, range(len(features)))))
        return open_input(table)._replace(names=None)

    def match_categories(
        self, column: FileColumn, feature_type: FeatureType, lookup: dict[str, Any]
    ) -> ArrowValues:
        if (
            not isinstance(feature_type, CategoricalType)
            or feature_type.is_temporal
            or feature_type.is_identifier
        ):
            return column.values
        if is_dictionary_array(column.values) or is_string_array(column.values):
            value_type = (
                pa.string() if is_string_array(column.values) else column.values.type.value_type
            )
            column = column._replace(values=column.values.cast(value_type))
        if (
            column.has_declared_type
            and is_string_array(column.values)
            and "text" in feature_type.type_families
        ):
            lookup = {}  # typed strings must match exactly, as they do in a dataframe
        values = [value for value in column.get_unique_values() if value == value]
        matches = [
            value
            if feature_type.find_category_index(value) >= 0
            else lookup.get(normalize_category(value))
            for value in values
        ]
        unseen_values = [
            value for value, category in zip(values, matches, strict=True) if category is None
        ]
        if unseen_values and feature_type.can_detect_unseen:
            is_unseen = pc.is_in(column.values, pa.array(unseen_values, column.values.type))
            self.unseen_counts[column.name] += pc.sum(is_unseen).as_py()
            location = column.get_location(pc.index(is_unseen, True).as_py())
            self.first_unseen_examples.setdefault(
                column.name, f"{format_truncated_value(unseen_values[0])} in {location}"
            )
        return column.map_values(values, pa.array(matches))

    def describe_unseen_categories(self) -> list[str]:
        return [
            f"Column {name!r} has categories that the model has not seen, such as "
            f"{self.first_unseen_examples[name]}. They count as missing ({count:,} in all)."
            for name, count in self.unseen_counts.items()
        ]


def build_category_lookup(feature_type: FeatureType) -> dict[str, Any]:
    if (
        not isinstance(feature_type, CategoricalType)
        or get_column_type(feature_type) != "categories"
    ):
        return {}
    categories = [category for category in feature_type.levels if category is not None]
    keys = list(map(normalize_category, categories))
    counts = Counter(keys)  # a key that two categories share matches neither
    lookup = {
        key: category for key, category in zip(keys, categories, strict=True) if counts[key] == 1
    }
    if feature_type.levels and isinstance(feature_type.levels[0], bool | np.bool_):
        lookup |= {"0": False, "1": True}
    return lookup
