"""Adding the categories of a warm start's data to a fitted schema."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.feature_matrix import ColumnArray, FeatureMatrix
from fasttree._core.tree.tree import Tree
from fasttree._input.cardinality_limits import check_category_count
from fasttree._input.columns import InputColumn, to_categorical_column
from fasttree._input.factorization import CategoricalColumn, find_used_categories
from fasttree._input.feature_types import (
    CategoricalType,
    convert_categorical_column,
)
from fasttree._input.omitted_categories import fill_omitted_categories
from fasttree._input.schema import Schema
from fasttree._input.sources import InputSource
from fasttree._input.tree_compatibility import get_kernel_category_counts


def extend_schema(
    schema: Schema,
    source: InputSource,
    weights: NDArray[np.float64] | None,
    estimator_name: str,
    n_jobs: int | None,
) -> tuple[Schema, FeatureMatrix]:
    """Return `schema` with the new categories of `source`, and `source` converted to the result.

    `schema` itself is returned if there are none.
    """
    if not any(isinstance(feature_type, CategoricalType) for feature_type in schema.kinds.values()):
        return schema, schema.convert_input(source, estimator_name, n_jobs)
    feature_types = dict(schema.kinds)

    def extend_and_convert(column: InputColumn, feature: int, column_label: str) -> ColumnArray:
        fitted_type = schema.kinds[feature]
        assert isinstance(fitted_type, CategoricalType)
        categorical = to_categorical_column(column, column_label)
        # This raises if the type of the values has changed.
        column_array = convert_categorical_column(categorical, fitted_type, column_label)
        filled_type = fill_omitted_categories(fitted_type, categorical, weights, column_label)
        extended_type = extend_categories(filled_type, categorical, weights, column_label)
        if extended_type is fitted_type:
            return column_array
        feature_types[feature] = extended_type
        return convert_categorical_column(categorical, extended_type, column_label)

    column_indices = schema.find_column_indices(source, estimator_name)
    feature_matrix = schema.convert_source(source, column_indices, n_jobs, extend_and_convert)
    is_unchanged = all(
        feature_types[feature] is feature_type for feature, feature_type in schema.kinds.items()
    )
    return (schema if is_unchanged else replace(schema, kinds=feature_types)), feature_matrix


def is_covered_by_schema(inferred: Schema, fitted: Schema) -> bool:
    """Return whether data with the schema `inferred` would leave `fitted` unchanged."""
    return inferred == fitted and all(
        feature_type.unobserved_indices <= other.unobserved_indices
        for feature, feature_type in fitted.kinds.items()
        if isinstance(feature_type, CategoricalType)
        and isinstance(other := inferred.kinds[feature], CategoricalType)
    )


def adapt_trees_to_schema(trees: Sequence[Tree], schema: Schema) -> list[Tree]:
    """Return copies of `trees` that accept `schema`, an extension of the one they were grown on."""
    if not trees:
        return []
    category_counts = get_kernel_category_counts(schema, trees[0].feature_kinds)
    return [tree.with_category_counts(category_counts) for tree in trees]


def extend_categories(
    feature_type: CategoricalType,
    column: CategoricalColumn,
    weights: NDArray[np.float64] | None,
    column_label: str,
) -> CategoricalType:
    """Return `feature_type` with the new categories of `column` appended, or itself if unchanged.

    The existing indices do not change. A split of an earlier tree sends the categories that it does
    not list with the missing values, so its predictions do not change either.
    """
    indices = np.array(list(map(feature_type.find_category_index, column.categories)), np.intp)
    if indices.min(initial=0) >= 0 and not feature_type.unobserved_indices:
        return feature_type
    is_used = find_used_categories(column, weights)
    if (
        unobserved := feature_type.unobserved_indices.difference(indices[is_used].tolist())
    ) != feature_type.unobserved_indices:
        feature_type = replace(feature_type, unobserved_indices=unobserved)
    if not (is_new := is_used & (indices < 0)).any():
        return feature_type
    new_values = list(compress(column.categories, is_new))
    if feature_type.is_ordered:
        raise ValueError(
            f"{column_label} has the new category {new_values[0]!r}, which warm_start cannot add "
            "to ordered categories. Declare it in the first fit, or set warm_start=False."
        )
    if not column.is_declared:
        new_values = column.set_categories(new_values).get_sorted_used_categories(column_label)
    check_category_count(len(feature_type.levels) + len(new_values), column_label)
    return replace(
        feature_type, levels=(*feature_type.levels, *new_values), has_time_zone=column.has_time_zone
    )
