"""Convert the splits of small trees to the one-byte comparisons that simd_predictor.pyx evaluates.

The distinct thresholds of a feature become its bin edges, so comparing bin indices is exact.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.cpu_dispatch import DispatchedModule
from fasttree._core.tree.node_arrays import NodeArrays
from fasttree._core.tree.packed_tree import PackedTree
from fasttree._core.tree.split_types import SplitType, get_split_types
from fasttree._core.tree.tree import Tree
from fasttree._core.tree.tree_validation import counts_to_offsets

if TYPE_CHECKING:
    from fasttree._core.predictor import simd_predictor
else:
    simd_predictor = DispatchedModule("fasttree._core.predictor.simd_predictor")

# On average, with each listed category counted. With more, the tiled traversal is faster.
MAX_COMPARISONS_PER_TREE = 500
BINNED_VALUES_PER_STEP = 2  # values that are binned in the time of one step of a traversal
USED_FIELD_NAMES = (
    "feature",
    "threshold",
    "missing_go_to_left",
    "n_levels",
    "levels",
    "subtree_end",
    "value",
)


def build_simd_predictor(trees: Sequence[Tree]) -> "simd_predictor.SimdPredictor | None":
    """Return a SimdPredictor, or None if it does not support `trees` or would be slow for them.

    The trees must be small and binary, have one value per leaf, and use few distinct features.
    """
    node_counts = [tree.node_count for tree in trees]
    if (
        max(node_counts) // 2 > simd_predictor.MAX_SPLITS_PER_TREE
        or any(isinstance(tree, PackedTree) or tree.is_multiway for tree in trees)
        or trees[0].value[0].size > 1
    ):
        return None
    nodes = {name: np.concatenate([t.nodes[name] for t in trees]) for name in USED_FIELD_NAMES}
    split_types = np.concatenate(
        [get_split_types(tree.feature, tree.threshold, tree.feature_kinds) for tree in trees]
    )
    is_leaf = split_types == SplitType.NO_SPLIT.value
    splits, categories = np.flatnonzero(~is_leaf), nodes["levels"]
    used_features, feature_indices = np.unique(nodes["feature"][splits], return_inverse=True)
    estimated_step_count = sum(count.bit_length() for count in node_counts)
    if (
        len(splits) + len(categories) > MAX_COMPARISONS_PER_TREE * len(trees)
        or len(used_features) > BINNED_VALUES_PER_STEP * estimated_step_count
        or (categories >= simd_predictor.MAX_QUANTIZED_BINS).any()
        or (split_types == SplitType.LARGE_INTEGER_SPLIT.value).any()
    ):
        return None
    is_categorical = split_types[splits] == SplitType.CATEGORICAL_SPLIT.value
    bin_edges, bin_indices = bin_thresholds(
        nodes["threshold"][splits], feature_indices, is_categorical
    )
    if max(map(len, bin_edges), default=0) > simd_predictor.MAX_QUANTIZED_BINS:
        return None

    split_counts = np.array(node_counts) // 2
    condition_offsets = counts_to_offsets(is_categorical)
    tree_offsets = np.empty(len(trees) + 1, simd_predictor.TREE_OFFSETS_DTYPE)
    tree_offsets["split_start"] = counts_to_offsets(split_counts)
    tree_offsets["condition_start"] = condition_offsets[tree_offsets["split_start"]]
    first_conditions = tree_offsets["condition_start"][:-1].repeat(split_counts)
    condition_planes = 2 * len(used_features) + condition_offsets[:-1] - first_conditions
    missing_go_to_left = nodes["missing_go_to_left"][splits]

    quantized = np.empty(len(splits), simd_predictor.QUANTIZED_SPLIT_DTYPE)
    feature_planes = 2 * feature_indices + missing_go_to_left
    quantized["plane_index"] = np.where(is_categorical, condition_planes, feature_planes)
    signed_bins = bin_indices - simd_predictor.BIN_INDEX_BIAS
    quantized["bin_threshold"] = repeat_low_byte(np.where(is_categorical, -1, signed_bins))
    first_leaves, left_leaf_counts = compute_leaf_ranges(nodes, is_leaf, node_counts)
    quantized["first_leaf_index"] = repeat_low_byte(first_leaves)
    quantized["left_leaf_count"] = repeat_low_byte(left_leaf_counts)

    conditions = np.empty(condition_offsets[-1], simd_predictor.CATEGORY_CONDITION_DTYPE)
    conditions["plane_index"] = 2 * feature_indices[is_categorical]
    conditions["missing_go_to_left"] = missing_go_to_left[is_categorical]
    conditions["category_count"] = nodes["n_levels"][splits[is_categorical]]
    conditions["category_start"] = counts_to_offsets(conditions["category_count"])[:-1]
    return simd_predictor.SimdPredictor(
        quantized,
        conditions,
        categories.astype(np.uint8),
        nodes["value"].ravel()[is_leaf],
        tree_offsets,
        used_features,
        bin_edges,
    )


def bin_thresholds(
    thresholds: NDArray[np.float64],
    feature_indices: NDArray[np.intp],
    is_categorical: NDArray[np.bool_],
) -> tuple[list[NDArray[np.float64]], NDArray[np.intp]]:
    """Return each used feature's distinct thresholds and infinity, and each split's index there."""
    bin_edges, bin_indices = [], np.empty(len(thresholds), np.intp)
    group_ends = np.bincount(feature_indices).cumsum()
    for splits in np.split(feature_indices.argsort(), group_ends)[:-1]:
        edges = np.unique(np.append(thresholds[splits][~is_categorical[splits]], np.inf))
        bin_indices[splits] = edges.searchsorted(thresholds[splits])
        bin_edges.append(edges)
    return bin_edges, bin_indices


def compute_leaf_ranges(
    nodes: NodeArrays, is_leaf: NDArray[np.bool_], node_counts: list[int]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return each split's first leaf, counted within its tree, and its left child's leaf count."""
    splits = np.flatnonzero(~is_leaf)
    roots = np.repeat(np.cumsum([0, *node_counts[:-1]]), node_counts)[splits]
    right_children = roots + nodes["subtree_end"][splits + 1]
    earlier_leaf_counts = is_leaf.cumsum() - is_leaf
    return (
        earlier_leaf_counts[splits] - earlier_leaf_counts[roots],
        earlier_leaf_counts[right_children] - earlier_leaf_counts[splits],
    )


def repeat_low_byte(values: NDArray[Any]) -> NDArray[np.uint32]:
    """Return the lowest byte of each value in all four bytes of a uint32."""
    return values.astype(np.uint8).repeat(4).view(np.uint32)
