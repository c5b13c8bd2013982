"""Filling in the categories that a model file omits, from training data or from another model.

No tree of a loaded model depends on the index of an omitted category. So any value that is not
in its schema can take that index without changing a prediction.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._input.factorization import CategoricalColumn, find_used_categories
from fasttree._input.feature_types import CategoricalType
from fasttree._input.schema import Schema


def fill_omitted_categories(
    feature_type: CategoricalType,
    column: CategoricalColumn,
    weights: NDArray[np.float64] | None,
    column_label: str,
) -> CategoricalType:
    """Return `feature_type` with its omitted indices assigned to the new categories of `column`.

    They are assigned in order, so with the data of the original fit, every category gets its
    original index.
    """
    if feature_type.stored_value_type is None:
        return feature_type
    if feature_type.is_ordered:  # no split uses the column, or the file would omit nothing
        if not column.is_ordered:
            raise ValueError(
                f"{column_label} held ordered categories, which the model file omits because "
                "no split uses them. For warm_start, pass the column as an ordered categorical "
                "again."
            )
        return replace_categories(feature_type, column.categories)
    values = (
        column.categories
        if column.is_declared
        else column.get_sorted_used_categories(column_label, weights)
    )
    new_values = [value for value in values if feature_type.find_category_index(value) < 0]
    free_indices = [index for index, category in enumerate(feature_type.levels) if category is None]
    if column.is_declared and len(new_values) != len(free_indices):  # the dtype has changed
        used_values = compress(values, find_used_categories(column, weights))
        new_values = [value for value in used_values if feature_type.find_category_index(value) < 0]
    category_by_index = dict(zip(free_indices, new_values, strict=False))
    if not category_by_index:
        return feature_type
    return replace_categories(
        feature_type,
        [
            category_by_index.get(index, category)
            for index, category in enumerate(feature_type.levels)
        ],
    )


def replace_categories(feature_type: CategoricalType, categories: Sequence[Any]) -> CategoricalType:
    is_complete = all(category is not None for category in categories)
    # The export type depends on the values, such as the largest integer.
    stored_type = None if is_complete else feature_type.value_type._replace(export_type=None)
    return replace(feature_type, levels=tuple(categories), stored_value_type=stored_type)


def has_omitted_categories(schema: Schema) -> bool:
    return any(
        isinstance(feature_type, CategoricalType) and feature_type.stored_value_type
        for feature_type in schema.kinds.values()
    )


def merge_schemas(schema: Schema, others: Sequence[Schema]) -> Schema | None:
    """Return `schema` with the categories of `others`, or None if their columns differ.

    Schemas of the same columns can differ in the categories that their model files omit.
    """
    for other in {id(other): other for other in others if other is not schema}.values():
        if (merged := merge_schema_pair(schema, other)) is None:
            return None
        schema = merged
    return schema


def merge_schema_pair(first: Schema, second: Schema) -> Schema | None:
    first_types, second_types = dict(first.kinds), dict(second.kinds)
    for feature, feature_type in first.kinds.items():
        other = second.kinds.get(feature)
        if not (isinstance(feature_type, CategoricalType) and isinstance(other, CategoricalType)):
            continue
        if feature_type.type_families != other.type_families or len(feature_type.levels) != len(
            other.levels
        ):
            return None
        if feature_type != other:
            pairs = list(zip(feature_type.levels, other.levels, strict=True))
            feature_type = replace_categories(
                feature_type, [b if a is None else a for a, b in pairs]
            )
            other = replace_categories(other, [a if b is None else b for a, b in pairs])
            stored_categories = [
                category for category in feature_type.levels if category is not None
            ]
            if len(set(stored_categories)) < len(stored_categories):
                return None
        first_types[feature] = replace(
            feature_type,
            unobserved_indices=feature_type.unobserved_indices & other.unobserved_indices,
        )
        second_types[feature] = other
    merged = replace(first, kinds=first_types)
    return merged if merged == replace(second, kinds=second_types) else None
