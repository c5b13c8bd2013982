"""The conditions of a split in terms of column names and category values, for the exports."""

from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import numpy as np

from fasttree._core.tree.split_types import SplitType
from fasttree._core.tree.tree import Tree
from fasttree._input.feature_types import CategoricalType, FeatureType, TemporalType
from fasttree._input.schema import Schema

# "known" and "missing" are the words that the text exports print for a split on missing values.
SplitOperator = Literal["<=", ">", "in", "not in", "known", "missing"]
MAX_EXACT_MIDPOINT = 2**52  # above this, a float64 cannot lie between two consecutive integers


class SplitCondition(NamedTuple):
    """The condition of one branch. A category that is not in the schema counts as missing."""

    feature_index: int
    feature_name: Hashable
    feature_type: FeatureType
    operator: SplitOperator
    # The exact threshold, or a tuple of categories; None for "known" and "missing". The threshold
    # of ordered categories is the last category that takes the "<=" branch.
    operand: Any
    # The training values on either side of a threshold. Times are in the column's unit.
    neighbor_values: tuple[float, float] | None
    takes_missing: bool
    child_index: int | None  # None represents all the empty branches of a multiway split


def decode_threshold(
    feature_type: FeatureType, threshold: float, lower: float, upper: float
) -> Any:
    """Return a threshold as a category, a time, an integer too large for a float, or a float.

    `lower` and `upper` are the adjacent training values.
    """
    if isinstance(feature_type, CategoricalType):
        return feature_type.levels[int(np.clip(threshold, 0, len(feature_type.levels) - 1))]
    if isinstance(feature_type, TemporalType):
        return np.array((lower + upper) // 2).astype(feature_type.dtype)[()]
    if isinstance(lower, int) and abs(threshold) > MAX_EXACT_MIDPOINT:
        return (lower + upper) // 2
    return threshold


def get_category_range(*bounds: SplitCondition) -> range:
    """Return the indices of the categories that satisfy all `bounds` on one ordered feature."""
    feature_type = bounds[0].feature_type
    assert isinstance(feature_type, CategoricalType)
    start, stop = 0, len(feature_type.levels)
    for bound in bounds:
        if bound.operator == "<=":
            stop = min(stop, feature_type.find_category_index(bound.operand) + 1)
        elif bound.operator == ">":
            start = max(start, feature_type.find_category_index(bound.operand) + 1)
        elif bound.operator == "missing":
            stop = 0
    return range(start, stop)


def get_split_conditions(tree: Tree, schema: Schema, node: int) -> list[SplitCondition]:
    """Return the condition of each branch of `node`, in order.

    In a multiway tree, no branch takes missing values, because predictions average the branches.
    """
    feature, children = int(tree.feature[node]), list(tree.children(node))
    feature_type, threshold = schema.kinds.get(feature), float(tree.threshold[node])
    missing_branch = None if tree.is_multiway else int(not tree.missing_go_to_left[node])
    conditions: list[tuple[SplitOperator, Any]]
    neighbor_values = None
    split_type = tree.get_split_type(node)
    if split_type == SplitType.CATEGORICAL_SPLIT:
        assert isinstance(feature_type, CategoricalType)
        categories = tuple(feature_type.levels[index] for index in tree.node_levels(node))
        if tree.is_multiway:
            conditions = [("in", (category,)) for category in categories]
            if len(categories) < len(feature_type.levels):
                conditions.append(("not in", categories))
        else:
            conditions = [("in", categories), ("not in", categories)]
            conditions = conditions if missing_branch else conditions[::-1]
    elif split_type == SplitType.MISSING_VALUE_SPLIT:
        conditions = [("known", None), ("missing", None)]
    else:
        neighbor_values = tree.neighbours(node)
        operand = decode_threshold(feature_type, threshold, *neighbor_values)
        conditions = [("<=", operand), (">", operand)]
    feature_name = schema.get_feature_name(feature)
    return [
        SplitCondition(
            feature,
            feature_name,
            feature_type,
            *condition,
            neighbor_values,
            branch_index == missing_branch,
            child,
        )
        for branch_index, (condition, child) in enumerate(
            zip(conditions, [*children, None], strict=False)
        )
    ]
