"""Finding the categories of a schema that the splits of a model's trees depend on."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fasttree._core.tree.tree import Tree
from fasttree._input.feature_types import CategoricalType
from fasttree._input.schema import Schema


def find_split_categories(schema: Schema, trees: Sequence[Tree]) -> dict[int, NDArray[np.bool_]]:
    """Return, by categorical feature, a mask of the categories that affect a prediction.

    Every split sends each of the other categories the same way as a missing value.
    """
    masks = {
        feature: np.zeros(len(feature_type.levels), bool)
        for feature, feature_type in schema.kinds.items()
        if isinstance(feature_type, CategoricalType)
    }
    if not masks:
        return masks
    features, categories = map(
        np.concatenate, zip(*(tree.get_split_categories() for tree in trees), strict=True)
    )
    offsets = np.append(0, trees[0].category_counts.cumsum())
    is_listed = np.zeros(offsets[-1], bool)
    is_listed[offsets.take(features) + categories] = True
    for feature, mask in masks.items():
        if trees[0].category_counts[feature]:
            mask[:] = is_listed[offsets[feature] :][: len(mask)]
            # A category that a multiway split does not list takes an empty branch.
            mask |= trees[0].is_multiway and mask.any()
    ordered_features = [feature for feature in masks if not trees[0].category_counts[feature]]
    for tree in trees if ordered_features else ():
        splits = tree.get_split_arrays()
        for feature in ordered_features:
            is_selected, indices = splits["feature"] == feature, np.arange(len(masks[feature]))
            thresholds = splits["threshold"][is_selected]
            is_missing_left = splits["missing_go_to_left"][is_selected] != 0
            masks[feature] |= indices > thresholds[is_missing_left].min(initial=np.inf)
            masks[feature] |= indices <= thresholds[~is_missing_left].max(initial=-np.inf)
    return masks


def check_split_categories(schema: Schema, trees: Sequence[Tree]) -> None:
    """Raise ValueError if `trees` depend on a category that a model file has omitted."""
    incomplete_types = {
        feature: feature_type
        for feature, feature_type in schema.kinds.items()
        if isinstance(feature_type, CategoricalType) and feature_type.stored_value_type is not None
    }
    if not (incomplete_types and trees):
        return
    split_categories = find_split_categories(schema, trees)
    for feature, feature_type in incomplete_types.items():
        is_needed = split_categories[feature] | (
            feature_type.is_ordered and split_categories[feature].any()
        )
        if any(feature_type.levels[index] is None for index in np.flatnonzero(is_needed).tolist()):
            raise ValueError(
                f"a split needs a category of {schema.get_feature_name(feature)!r} that the model "
                "file omits"
            )
