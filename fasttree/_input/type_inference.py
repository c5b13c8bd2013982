"""Inferring a column's feature type from its training rows."""

import re
from collections.abc import Mapping
from itertools import compress, islice
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.feature_matrix import ColumnArray
from fasttree._input.cardinality_limits import check_category_count
from fasttree._input.columns import InputColumn, TemporalColumn, to_categorical_column
from fasttree._input.factorization import CategoricalColumn, find_used_categories
from fasttree._input.feature_types import (
    IDENTIFIER_FEATURE_TYPE,
    CategoricalType,
    FeatureType,
    TemporalType,
    convert_temporal_column,
    encode_category_indices,
    encode_identifier_column,
    to_fixed_length_unit,
)

MIN_DISTINCT_FRACTION = 0.9  # of an identifier column's non-missing values
# Textbook examples have fewer rows, and include an identifier to show the bias of information gain.
MIN_IDENTIFIER_ROWS = 50
MAX_MISSING_MARKERS = 3  # distinct words such as "?" and "n/a" in a text column of decimals
CATEGORY_SAMPLE_ROW_COUNT = 4096
MAX_SEARCHED_CATEGORIES = 32  # one pass that counts all categories costs about this many searches
# U+2212 is the typographic minus sign. Thousands may be separated by spaces or apostrophes too.
NUMBER_TEMPLATE = r"[-+\u2212]?[$€£]?({})\s?[%$€£]?"
# The patterns are compiled on first use, because compiling them would slow down the import.
INTEGER_PATTERN = NUMBER_TEMPLATE.format(r"\d+\.?|\d{1,3}([,'\s]\d{3})+")
DECIMAL_PATTERN = NUMBER_TEMPLATE.format(
    r"((\d*|\d{1,3}([,'\s]\d{3})+)\.|(\d+|\d{1,3}([.\s]\d{3})+),)\d+([eE][-+]?\d+)?"
    r"|\d[eE]-\d+"  # as Python prints 0.00001, whereas "1E5" may be a code
)


class ColumnRowCounts(NamedTuple):
    """The numbers of a column's rows that have a positive weight."""

    non_missing_count: int
    total_count: int


class InferenceOptions(NamedTuple):
    """How an estimator treats categorical columns. The defaults are those of `score_features`."""

    # The trees are binary, and split ordered categories by threshold.
    use_category_order: bool = False
    ignore_identifiers: bool = False
    # By feature, the counts of the full data, if the input rows are only a sample of it.
    row_counts: Mapping[int, ColumnRowCounts] | None = None


DEFAULT_INFERENCE_OPTIONS = InferenceOptions()


def infer_feature_type(
    column: InputColumn,
    feature: int,
    column_label: str,
    weights: NDArray[np.float64] | None,
    options: InferenceOptions,
    *,
    is_forced: bool,
) -> tuple[FeatureType, ColumnArray]:
    """Return the feature type of `column`, and its values as the kernels read them.

    `is_forced` is True if `categorical_features` lists the column. Rows of weight zero add no
    categories.
    """
    if not (is_forced or isinstance(column, CategoricalColumn)):
        if isinstance(column, TemporalColumn):
            temporal_type = TemporalType(
                to_fixed_length_unit(column).dtype.name, column.has_time_zone
            )
            return temporal_type, convert_temporal_column(column, temporal_type, column_label)
        return None, column
    categorical = to_categorical_column(column, column_label)
    is_ordered = (
        options.use_category_order and categorical.is_ordered and bool(categorical.categories)
    )
    if weights is not None and not categorical.is_declared:
        categorical = drop_unused_categories(categorical, weights)
    if not (is_forced or categorical.is_declared):
        check_not_decimal_text(categorical.categories, column_label)
    if options.ignore_identifiers and not (is_forced or is_ordered):
        counts = None if options.row_counts is None else options.row_counts.get(feature)
        if is_identifier_column(categorical, weights, counts):
            return IDENTIFIER_FEATURE_TYPE, encode_identifier_column(
                len(categorical.category_indices)
            )
    check_category_count(len(categorical.categories), column_label)
    if not categorical.is_declared:
        categorical = categorical.set_categories(
            categorical.get_sorted_used_categories(column_label)
        )
    # A multiway tree has an empty branch for each declared category, with or without rows.
    can_be_unobserved = options.use_category_order and categorical.is_declared and not is_ordered
    unobserved = (
        find_unobserved_categories(categorical, weights) if can_be_unobserved else frozenset()
    )
    feature_type = CategoricalType(
        tuple(categorical.categories),
        categorical.has_time_zone,
        is_ordered,
        unobserved_indices=unobserved,
    )
    return feature_type, encode_category_indices(categorical.category_indices, feature_type)


def find_unobserved_categories(
    column: CategoricalColumn, weights: NDArray[np.float64] | None
) -> frozenset[int]:
    """Return the indices of the categories of `column` that occur in no row of positive weight.

    A sample of the rows usually has all categories, or all but a few that are quick to search for.
    """
    indices = column.category_indices if weights is None else column.category_indices[weights > 0]
    sample = column._replace(
        category_indices=indices[
            :: len(indices) // (CATEGORY_SAMPLE_ROW_COUNT + 8 * len(column.categories)) + 1
        ]
    )
    candidates = np.flatnonzero(~find_used_categories(sample, None)).tolist()
    if len(candidates) <= MAX_SEARCHED_CATEGORIES:
        return frozenset(index for index in candidates if not (indices == index).any())
    return frozenset(np.flatnonzero(~find_used_categories(column, weights)).tolist())


def drop_unused_categories(
    column: CategoricalColumn, weights: NDArray[np.float64] | None = None
) -> CategoricalColumn:
    return column.set_categories(
        list(compress(column.categories, find_used_categories(column, weights)))
    )


def count_column_rows(column: CategoricalColumn, weights: NDArray[Any] | None) -> ColumnRowCounts:
    indices = column.category_indices if weights is None else column.category_indices[weights > 0]
    return ColumnRowCounts(int(np.count_nonzero(indices >= 0)), len(indices))


def is_mostly_non_missing(counts: ColumnRowCounts) -> bool:
    """Return whether a column has enough non-missing values to be an identifier."""
    return counts.non_missing_count >= max(4, counts.total_count / 2)


def is_identifier_text(distinct_count: int, counts: ColumnRowCounts) -> bool:
    """Return whether a text column with `distinct_count` different values identifies its rows.

    The estimators and the command line share this rule.
    """
    return (
        is_mostly_non_missing(counts)
        and distinct_count >= MIN_DISTINCT_FRACTION * counts.non_missing_count
    )


def is_identifier_column(
    column: CategoricalColumn, weights: NDArray[np.float64] | None, counts: ColumnRowCounts | None
) -> bool:
    # Most columns have too few categories for any row counts, and need no pass over their rows.
    if len(column.categories) < MIN_DISTINCT_FRACTION * MIN_IDENTIFIER_ROWS / 2:
        return False
    counts = counts or count_column_rows(column, weights)
    return (
        counts.total_count >= MIN_IDENTIFIER_ROWS
        # The number of categories is an upper bound that needs no pass over the rows.
        and is_identifier_text(len(column.categories), counts)
        and is_identifier_text(int(find_used_categories(column, weights).sum()), counts)
        and all(isinstance(value, str | bytes | UUID) for value in column.categories)
    )


def check_not_decimal_text(values: list[Any], column_label: str) -> None:
    """Raise ValueError if the distinct `values` of a column are decimal numbers stored as text.

    As categories, every number that is not in the training data would count as missing. Text that
    has only integers may be codes, so it passes.
    """
    try:
        joined_text = "".join(values)
    except TypeError:  # not a text column
        return
    if "." not in joined_text and "," not in joined_text:
        return
    texts = [text for text in map(str.strip, values) if text]
    is_decimal = re.compile(DECIMAL_PATTERN).fullmatch
    is_integer = re.compile(INTEGER_PATTERN).fullmatch
    non_numeric = (text for text in texts if not (is_decimal(text) or is_integer(text)))
    marker_texts = list(islice(non_numeric, MAX_MISSING_MARKERS + len(texts) // 10 + 1))
    if (
        2 * len(marker_texts) >= len(texts)
        or len(marker_texts) > MAX_MISSING_MARKERS + len(texts) // 10
    ):
        return
    decimals = list(filter(is_decimal, texts))
    # Codes such as "250.01", "428" and "V57" have many words and few decimals.
    if decimals and len(marker_texts) <= max(MAX_MISSING_MARKERS, len(decimals) // 10):
        raise ValueError(
            f"{column_label} holds decimal numbers as text, such as {min(decimals)!r}. Convert it "
            "to numbers, or list it in categorical_features if its values are categories. "
            "pandas.to_numeric(column, errors='coerce') converts it once it has decimal points "
            "and no symbols or thousands separators."
        )
