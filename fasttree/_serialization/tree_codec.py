"""Encoding of trees. Consecutive trees of one layout are concatenated into one record.

Concatenated trees are validated together, which is much faster for many small trees.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from fasttree._core.common.array_validation import check_condition
from fasttree._core.criteria.registry import PACKABLE_CRITERIA, get_criterion_traits
from fasttree._core.tree.packed_tree import MIN_LEAVES_TO_DOWNCAST, PackedTree, downcast_losslessly
from fasttree._core.tree.threshold_neighbors import replace_neighbors
from fasttree._core.tree.tree import Tree
from fasttree._core.tree.tree_validation import ConcatenatedTrees, copy_to_native_array
from fasttree._input.category_usage import check_split_categories
from fasttree._input.feature_types import CategoricalType
from fasttree._input.schema import Schema
from fasttree._input.tree_compatibility import get_kernel_category_counts
from fasttree._serialization.record_validation import (
    Record,
    get_array_field,
    get_field,
    get_supported_name,
)

# In a pickle, larger trees gain nothing from concatenation, which copies their arrays.
MAX_PICKLED_GROUP_NODE_COUNT = 2**17
# The file's key for each array, in the file's order, and the name of that array in memory.
# The keys belong to the file format and must not change when an array is renamed.
FULL_ARRAY_NAME_BY_KEY = {
    "feature": "feature",
    "subtree_end": "subtree_end",
    "threshold": "threshold",
    "gain": "gain",
    "neighbour_bits": "neighbour_bits",
    "missing_go_to_left": "missing_go_to_left",
    "n_levels": "n_levels",
    "levels": "levels",
    "impurity": "impurity",
    "n_node_samples": "n_node_samples",
    "weighted_n_node_samples": "weighted_n_node_samples",
    "value": "value",
}
PACKED_ARRAY_NAME_BY_KEY = {
    "feature": "feature",
    "neighbour_bits": "neighbour_bits",
    "missing_go_to_left": "missing_go_to_left",
    "n_levels": "n_levels",
    "levels": "levels",
    "impurity": "impurity",
    "n_node_samples": "n_node_samples",
    "weighted_n_node_samples": "weighted_n_node_samples",
    "sole_class": "sole_class",
    "value": "value",
}


def encode_trees_for_file(trees: Sequence[Tree], *, has_random_splits: bool) -> list[Record]:
    """Encode `trees` with substitutes for the training values on either side of each threshold."""
    records = []
    for group in group_trees_by_layout(trees):
        record, first = concatenate_trees(group, downcast=True), group[0]
        features = record["feature"]
        if isinstance(first, PackedTree):  # whose neighbour_bits has a row per split, not per node
            features = features.compress(features >= 0)
        replace_neighbors(
            record["neighbour_bits"],
            features.astype(np.int32, copy=False),
            first.feature_kinds,
            first.category_counts,
            first.is_multiway,
            has_random_splits,
        )
        records.append(record)
    return records


def encode_trees_for_pickle(trees: Sequence[Tree]) -> list[Record]:
    """Encode `trees` losslessly. The records may refer to their arrays."""
    records = []
    for group in group_trees_by_layout(trees):
        step = MAX_PICKLED_GROUP_NODE_COUNT // max(tree.node_count for tree in group) or 1
        for start in range(0, len(group), step):
            chunk = group[start : start + step]
            if len(chunk) == 1:
                records.append(encode_layout(chunk) | get_arrays_by_key(chunk[0]))
            else:
                # pack_tree has already downcast the arrays of the larger trees.
                has_small_tree = min(tree.node_count for tree in chunk) < 2 * MIN_LEAVES_TO_DOWNCAST
                records.append(concatenate_trees(chunk, downcast=has_small_tree))
    return records


def group_trees_by_layout(trees: Sequence[Tree]) -> Iterator[list[Tree]]:
    def get_layout_key(tree: Tree) -> tuple[Any, ...]:
        criterion = tree.criterion if isinstance(tree, PackedTree) else None
        return criterion, tree.feature_kinds.tobytes()

    return (list(group) for _, group in groupby(trees, get_layout_key))


def encode_layout(trees: list[Tree]) -> Record:
    first = trees[0]
    record: Record = {
        "layout": "multiway" if first.is_multiway else "binary",
        "feature_kinds": first.feature_kinds,
        "node_counts": np.array([tree.node_count for tree in trees], np.int32),
    }
    if isinstance(first, PackedTree):
        record |= {"layout": "packed", "criterion": get_criterion_traits(first.criterion).name}
    return record


def get_arrays_by_key(tree: Tree) -> Record:
    if isinstance(tree, PackedTree):
        arrays, name_by_key = tree.packed_arrays, PACKED_ARRAY_NAME_BY_KEY
    else:
        arrays, name_by_key = tree.nodes, FULL_ARRAY_NAME_BY_KEY
    return {key: arrays[name] for key, name in name_by_key.items()}


def concatenate_trees(trees: list[Tree], *, downcast: bool) -> Record:
    """Return the record of `trees`, which have one layout, in newly allocated arrays.

    With `downcast`, each array of the packed layout gets the smallest dtype that holds it exactly.
    """
    record, arrays_by_tree = encode_layout(trees), list(map(get_arrays_by_key, trees))
    for key in arrays_by_tree[0]:
        array = np.concatenate([arrays[key] for arrays in arrays_by_tree])
        is_downcast = downcast and record["layout"] == "packed"
        record[key] = downcast_losslessly(array) if is_downcast else array
    return record


def copy_tree_arrays(record: Record) -> Record:
    """Return `record` with aligned copies of its arrays, in native byte order.

    An unpickled array can be a memory map or an out-of-band buffer, which may change after it has
    been validated.
    """
    return {
        key: copy_to_native_array(value) if isinstance(value, np.ndarray) else value
        for key, value in record.items()
    }


def decode_trees(
    records: Iterable[Record], schema: Schema, value_shape: tuple[int, int], *, is_multiway: bool
) -> list[Tree]:
    """Validate and decode the trees of `records`. `value_shape` is (outputs, values per output)."""
    trees = [
        tree
        for record in records
        for tree in decode_concatenated_trees(record, schema, value_shape, is_multiway=is_multiway)
    ]
    check_split_categories(schema, trees)
    return trees


def decode_concatenated_trees(
    record: Record, schema: Schema, value_shape: tuple[int, int], *, is_multiway: bool
) -> list[Tree]:
    layout = get_supported_name(record, "layout", ("binary", "multiway", "packed"), "layout")
    check_condition(
        is_multiway == (layout == "multiway"), f"the layout {layout!r} does not match the estimator"
    )
    feature_kinds = get_array_field(record, "feature_kinds", np.uint8, schema.feature_count)
    category_counts = get_kernel_category_counts(schema, feature_kinds)
    name_by_key = PACKED_ARRAY_NAME_BY_KEY if layout == "packed" else FULL_ARRAY_NAME_BY_KEY
    arrays = {name: get_field(record, key) for key, name in name_by_key.items()}
    arrays |= {"feature_kinds": feature_kinds, "node_counts": get_field(record, "node_counts")}
    concatenated = ConcatenatedTrees(arrays, layout, category_counts, value_shape)
    empty_features = [
        feature
        for feature, feature_type in schema.kinds.items()
        if isinstance(feature_type, CategoricalType) and not feature_type.levels
    ]
    if empty_features:
        has_split = np.isin(record["feature"], empty_features).any()
        check_condition(not has_split, "levels does not match the columns")
    if layout != "packed":
        return [
            Tree.from_trusted_arrays(nodes, feature_kinds, category_counts, is_multiway)
            for nodes in concatenated
        ]
    criterion_key = get_supported_name(record, "criterion", PACKABLE_CRITERIA, "criterion")
    criterion = PACKABLE_CRITERIA[criterion_key]
    return [
        PackedTree.from_trusted_arrays(nodes, feature_kinds, category_counts, criterion)
        for nodes in concatenated
    ]
