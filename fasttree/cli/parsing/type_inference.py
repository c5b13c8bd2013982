"""Inference of a column's type, for columns whose type no model or option specifies."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fasttree._input.type_inference import (
    ColumnRowCounts,
    is_identifier_text,
    is_mostly_non_missing,
)
from fasttree.cli.batch import ArrowValues, FileColumn, format_truncated_value
from fasttree.cli.parsing.column_parser import ColumnType, get_declared_column_type
from fasttree.cli.parsing.dates import is_temporal_text
from fasttree.cli.parsing.numbers import NUMBER_WITH_UNIT_PATTERN, is_numeric_text
from fasttree.cli.parsing.text import (
    BOOLEAN_BY_TEXT,
    UNNAMED_COLUMN_PATTERN,
    is_dictionary_array,
    is_string_array,
    normalize_category_text,
    normalize_text,
)

INFERENCE_SAMPLE_SIZE = 500
MAX_CATEGORIES_WITH_UNITS = 12  # such as "36 months" and "60 months", which are valid categories
BOOLEAN_WORDS = "yes", "no", *BOOLEAN_BY_TEXT  # their spelling variants are always merged
IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?i:(.*[\W_])?id|index|idx|row.?(names?|number)?|no\.?|nr\.?|#|编号|序号|編號|序號)|.*[a-z]I[dD]"
)


def sample_value_counts(values: ArrowValues) -> Counter[str]:
    non_missing = values.drop_null()
    if len(non_missing) > INFERENCE_SAMPLE_SIZE:
        non_missing = non_missing.take(
            np.random.default_rng(0).choice(len(non_missing), INFERENCE_SAMPLE_SIZE, replace=False)
        )
    return Counter(non_missing.to_pylist())


def majority_matches(predicate: Callable[[str], bool], counts: Counter[str]) -> bool:
    """Return whether half of the rows, or most distinct values, satisfy `predicate`.

    Distinct values count because a word such as "unknown" can fill most rows of a numeric column.
    """
    matching_counts = [count for text, count in counts.items() if predicate(text)]
    return 2 * sum(matching_counts) >= max(counts.total(), 1) or 2 * len(matching_counts) > len(
        counts
    )


def infer_column_type(column: FileColumn) -> ColumnType:
    """Return the type of most values. Values of another type are errors when they are parsed."""
    if column.has_declared_type:
        return get_declared_column_type(column.values)
    counts = sample_value_counts(column.values)
    if majority_matches(is_numeric_text, counts):
        return "numbers"
    if majority_matches(is_temporal_text, counts):
        return "dates"
    check_no_unit_suffixes(column, counts)
    return "categories"


def check_no_unit_suffixes(column: FileColumn, counts: Counter[str]) -> None:
    matches = [match for text in counts if (match := NUMBER_WITH_UNIT_PATTERN.fullmatch(text))]
    magnitudes, units = {match[1] for match in matches}, {match[2] for match in matches}
    is_continuous = len(magnitudes) > MAX_CATEGORIES_WITH_UNITS or any(
        re.search("[.,]", magnitude) for magnitude in magnitudes
    )
    if (
        is_continuous
        and len(units) <= 4
        and majority_matches(lambda text: is_numeric_text(text) or has_unit_suffix(text), counts)
    ):
        column.raise_invalid_value(
            next(filter(has_unit_suffix, column.get_unique_values())),
            "is a number with a unit. Remove the units, or pass --categorical or --ignore.",
        )


def has_unit_suffix(text: str) -> bool:
    return NUMBER_WITH_UNIT_PATTERN.fullmatch(text) is not None


def has_integer_categories(column: FileColumn) -> bool:
    """Return whether all categories are integers without leading zeros, so that 1.0 equals 1."""
    is_integer = pc.match_substring_regex(column.values, r"^[-+]?(0|[1-9]\d{0,17})(\.0)?$")
    return bool(pc.all(is_integer).as_py())


def has_leading_zeros(column: FileColumn) -> bool:
    return bool(pc.any(pc.match_substring_regex(column.values, r"^0\d+$")).as_py())


def merge_spelling_variants(column: FileColumn, *, merge_spellings: bool) -> FileColumn:
    """Replace each spelling variant with the most frequent one, or raise an error.

    Merging needs `merge_spellings`, because variants such as Aaa and AAA can be different ratings.
    """
    counts = pc.value_counts(column.values.drop_null())
    texts = counts.field("values").to_pylist()
    keys, spelling_by_key = list(map(normalize_category_text, texts)), dict[str, str]()
    for index in np.argsort(-counts.field("counts").to_numpy(), kind="stable"):
        spelling_by_key.setdefault(keys[index], texts[index])
    merged_texts = [spelling_by_key[key] for key in keys]
    if merged_texts == texts:
        return column
    for text, key, merged_text in zip(texts, keys, merged_texts, strict=True):
        if text != merged_text and not merge_spellings and key not in BOOLEAN_WORDS:
            column.raise_invalid_value(
                text,
                f"may be another spelling of {format_truncated_value(merged_text)}. Pass "
                "--merge-spellings if it is, or pass the column to --categorical to keep both.",
            )
    return column._replace(values=column.map_values(texts, pa.array(merged_texts)))


def convert_to_categorical(
    column: FileColumn, *, has_explicit_type: bool, merge_spellings: bool, is_target: bool = False
) -> ArrowValues:
    """Dictionary-encode a column, with sorted categories unless the file declares their order.

    The text true and false becomes booleans in a feature, and stays text in the target.
    """
    if is_dictionary_array(column.values) or column.values.type == pa.bool_():
        return column.values
    if is_string_array(column.values) and not column.has_declared_type:
        texts = column.get_unique_values()
        booleans = [BOOLEAN_BY_TEXT.get(text.lower()) for text in texts]
        if None not in booleans and not is_target:
            return column.map_values(texts, pa.array(booleans, pa.bool_()))
        if (normalized := list(map(normalize_text, texts))) != texts:
            column = column._replace(values=column.map_values(texts, pa.array(normalized)))
        column = (
            column
            if has_explicit_type
            else merge_spelling_variants(column, merge_spellings=merge_spellings)
        )
    values = column.values.cast(pa.string()) if is_string_array(column.values) else column.values
    categories = pc.unique(values.filter(pc.invert(pc.is_null(values, nan_is_null=True)))).sort()
    return pa.DictionaryArray.from_arrays(
        pc.index_in(values, categories).combine_chunks(), categories
    )


def is_row_identifier(name: str, values: ArrowValues) -> bool:
    """Return whether a column is nearly unique text, or unique integers with a name like `id`."""
    counts = ColumnRowCounts(len(values) - values.null_count, len(values))
    if not is_mostly_non_missing(counts):
        return False
    if is_string_array(values):
        return is_identifier_text(len(pc.unique(values).drop_null()), counts)
    has_identifier_name = IDENTIFIER_NAME_PATTERN.fullmatch(
        name
    ) or UNNAMED_COLUMN_PATTERN.fullmatch(name)
    if not has_identifier_name or not (
        pa.types.is_integer(values.type) or values.type == pa.float64()
    ):
        return False
    is_integer = (
        pa.types.is_integer(values.type) or pc.all(pc.equal(pc.floor(values), values)).as_py()
    )
    return bool(is_integer and pc.count_distinct(values).as_py() == counts.non_missing_count)
