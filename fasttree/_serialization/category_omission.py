"""Omitting from a model file the categories that the model does not need."""

import unicodedata
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.tree.tree import Tree
from fasttree._input.category_usage import find_split_categories
from fasttree._input.columns import is_number
from fasttree._input.feature_types import CategoricalType, round_fraction_to_float32
from fasttree._input.schema import Schema
from fasttree._model.export_values import get_export_type

# A column with a split and at most this many observed categories keeps them all, so that `explain`
# and the command line can still report an unseen category.
MAX_COMPLETE_CATEGORY_COUNT = 16


def omit_unused_categories(schema: Schema, trees: Sequence[Tree]) -> Schema:
    """Return `schema` with None for each category that no prediction or printed tree needs."""
    feature_types = dict(schema.kinds)
    for feature, is_used in find_split_categories(schema, trees).items():
        feature_type = feature_types[feature]
        assert isinstance(feature_type, CategoricalType)
        is_kept = select_saved_categories(feature_type, is_used, feature, trees)
        if feature_type.stored_value_type is not None or not (
            feature_type.is_boolean or is_kept.all()
        ):
            pairs = zip(feature_type.levels, is_kept.tolist(), strict=True)
            feature_types[feature] = replace(
                feature_type,
                levels=tuple(
                    category if keeps_category else None for category, keeps_category in pairs
                ),
                stored_value_type=feature_type.value_type._replace(
                    export_type=get_export_type(feature_type)
                ),
            )
    return replace(schema, kinds=feature_types)


def select_saved_categories(
    feature_type: CategoricalType, is_used: NDArray[np.bool_], feature: int, trees: Sequence[Tree]
) -> NDArray[np.bool_]:
    """Return a mask of the categories of `feature` to keep, which includes `is_used`."""
    if is_used.all() or not is_used.any():
        return is_used
    if feature_type.is_ordered:  # the printed conditions name the thresholds and the order
        return np.ones_like(is_used)
    is_observed = np.ones_like(is_used)
    is_observed[list(feature_type.unobserved_indices)] = False
    if is_observed.sum() <= MAX_COMPLETE_CATEGORY_COUNT or (
        2 * is_used.sum() >= len(is_used) and may_print_complement(trees, feature)
    ):
        return is_used | is_observed
    # An omitted category with the match key of a used one would be matched to it, so it is kept.
    used_keys = set(map(to_match_key, compress(feature_type.levels, is_used)))
    return np.array([to_match_key(category) in used_keys for category in feature_type.levels])


def may_print_complement(trees: Sequence[Tree], feature: int) -> bool:
    """Return whether a condition or rule may name the categories that its splits do not list.

    The display code prints that complement once a path in one tree excludes half of the categories.
    """
    for tree in trees:
        features, categories = tree.get_split_categories()
        if 2 * len(np.unique(categories[features == feature])) >= tree.category_counts[feature]:
            return True
    return False


def to_match_key(category: Any) -> Hashable:
    """Return a key that is equal for any two categories that prediction could match inexactly.

    Fractions also match at float32 precision, and the command line also matches text that differs
    in padding, case, a final period or the notation of a number.
    """
    if isinstance(category, str):
        text = unicodedata.normalize("NFKC", category).strip().casefold().removesuffix(".")
        try:
            return float(text) if text[-1:].isdigit() else text
        except ValueError:
            return text
    is_fraction = is_number(category) and not isinstance(category, Integral)
    key: Hashable = round_fraction_to_float32(float(category)) if is_fraction else category
    return key
