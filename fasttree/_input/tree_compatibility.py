"""Checking that a structurally valid tree is compatible with the model that it is assigned to."""

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.array_validation import check_condition
from fasttree._core.tree.tree import Tree
from fasttree._input.category_usage import check_split_categories
from fasttree._input.feature_types import CategoricalType
from fasttree._input.schema import Schema


def get_kernel_category_counts(
    schema: Schema, feature_kinds: NDArray[np.uint8]
) -> NDArray[np.int32]:
    """Return the `category_counts` of a tree over `schema`, after checking its `feature_kinds`."""
    check_condition(
        len(feature_kinds) == schema.feature_count, "feature_kinds does not match the columns"
    )
    counts = np.zeros(schema.feature_count, np.int32)
    for feature, feature_type in schema.kinds.items():
        dtype_kind = "u" if isinstance(feature_type, CategoricalType) else "i"
        check_condition(
            feature_kinds[feature] == ord(dtype_kind), "feature_kinds does not match the columns"
        )
        if isinstance(feature_type, CategoricalType):
            counts[feature] = feature_type.kernel_category_count
    return counts


def check_tree_compatibility(
    tree: Tree, schema: Schema, value_shape: tuple[int, int], *, is_multiway: bool
) -> None:
    """Raise unless `tree` matches `schema` and `value_shape`: (outputs, values per output)."""
    if not isinstance(tree, Tree):
        tree_class = type(tree)
        raise TypeError(
            "A model needs one of fasttree's trees, "
            f"not {tree_class.__module__}.{tree_class.__name__}."
        )
    try:
        check_condition(
            tree.is_multiway == is_multiway,
            "ID3 and C4.5 require multiway trees, and the other models binary trees",
        )
        category_counts = get_kernel_category_counts(schema, tree.feature_kinds)
        check_condition(
            np.array_equal(tree.category_counts, category_counts),
            "its columns have other categories",
        )
        check_split_categories(schema, [tree])
        check_condition(
            (tree.n_outputs, tree.max_n_classes) == value_shape,
            "it has different outputs or classes",
        )
    except ValueError as error:
        raise ValueError(f"This tree is not compatible with the model: {error}.") from None
