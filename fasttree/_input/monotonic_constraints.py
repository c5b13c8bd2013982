"""Validation of `monotonic_cst` against a model's features and targets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.targets import Targets
from fasttree._input.feature_types import CategoricalType
from fasttree._input.schema import Schema, is_misordered_series
from fasttree._utils.parameter_validation import is_real_number, raise_invalid_parameter


def resolve_monotonic_constraints(
    value: Any, schema: Schema, feature_matrix: FeatureMatrix, targets: Targets
) -> NDArray[np.int8] | None:
    """Return each feature's constraint (1 increasing, -1 decreasing, 0), or None if all are 0."""
    if value is None:
        return None
    if is_misordered_series(value, schema):
        raise ValueError("monotonic_cst is a Series that is not in X's order. Pass its to_dict().")
    constraints = (
        order_constraints_by_feature(value, schema) if isinstance(value, Mapping) else value
    )
    if np.array(constraints, object).shape != (schema.feature_count,) or not all(
        is_real_number(constraint) and constraint in (-1, 0, 1) for constraint in constraints
    ):
        expected = f"-1, 0 or 1 for each of the {schema.feature_count} features, or a dict by name"
        raise_invalid_parameter("monotonic_cst", expected, value)
    constraint_array = np.array(constraints, np.int8)
    if not constraint_array.any():
        return None
    if targets.output_count > 1 or (targets.labels is not None and targets.sum_count > 2):
        raise ValueError("monotonic_cst needs one output: a number, or one of two classes.")
    for feature, feature_type in schema.kinds.items():
        if (
            not constraint_array[feature]
            or not isinstance(feature_type, CategoricalType)
            or feature_type.is_ordered
        ):
            continue
        if not feature_type.is_boolean or feature_matrix.column_views["is_nullable"][feature]:
            raise ValueError(
                f"{schema.format_column_label(feature)} has categories, which monotonic_cst cannot "
                "order. Pass it as numbers or as an ordered categorical."
            )
    return constraint_array


def has_monotonic_constraints(value: Any) -> bool:
    """Return whether the `monotonic_cst` in `value` constrains any feature."""
    return value is not None and any(value.values() if isinstance(value, Mapping) else value)


def order_constraints_by_feature(
    constraint_by_name: Mapping[Any, Any], schema: Schema
) -> list[Any]:
    names = range(schema.feature_count) if schema.names is None else schema.names
    if unknown_names := constraint_by_name.keys() - set(names):
        raise ValueError(f"monotonic_cst names {sorted(unknown_names, key=str)}, which X lacks.")
    return [constraint_by_name.get(name, 0) for name in names]
