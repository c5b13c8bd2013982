"""The table of a tree's node arrays, and operations on a dict of those arrays.

Allocation, the attributes of `Tree`, validation, packing and pruning are all derived from
NODE_FIELDS. Kernels read the arrays through node_view.pxd.
"""

import sys
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.enums import LEAF

NodeArrays = dict[str, NDArray[Any]]
# What an array has one item for. A "category" is one listed category of one split, and a "mixed
# leaf" is a leaf whose value is not a single class with probability 1.
ItemUnit = Literal["node", "split", "leaf", "mixed leaf", "category"]

MAX_NODE_COUNT = 2**30
MAX_FLOAT64 = sys.float_info.max


class NodeField(NamedTuple):
    """The definition of one array of a tree."""

    description: str  # the docstring of the attribute of Tree
    dtype: type[np.generic]  # a PackedTree or a model file may use a narrower type
    unit: ItemUnit | None = "node"  # in a Tree; None if only a PackedTree has the array
    packed_unit: ItemUnit | None = None  # in a PackedTree; None if unpacking computes the array
    item_shape: tuple[int, ...] | None = ()  # None stands for (outputs, values per output)
    leaf_value: int | None = None  # set for the fields that describe a split
    value_range: tuple[float, float] | None = None  # the inclusive limits that validation checks


NODE_FIELDS = {
    "feature": NodeField(
        "The index of the feature that the node splits on, or -2 at a leaf.",
        np.int32,
        packed_unit="node",
        leaf_value=LEAF,
    ),
    "subtree_end": NodeField(
        "The index of the first node after the node's subtree.", np.int32, value_range=(1, np.inf)
    ),
    "threshold": NodeField(
        "A row goes to the first child if its value is at most the threshold. It is infinity if "
        "the split separates missing values from all others, NaN for a categorical split, and -2 "
        "at a leaf.",
        np.float64,
        leaf_value=LEAF,
    ),
    "gain": NodeField(
        "The split's decrease in impurity, multiplied by the node's fraction of the total weight. "
        "In a boosted tree, the second-order gain of the split.",
        np.float64,
        leaf_value=0,
    ),
    "neighbour_bits": NodeField(
        "The training values below and above the threshold, as the bits of a float64, int64 or "
        "uint64. The method `neighbours` decodes them.",
        np.int64,
        packed_unit="split",
        item_shape=(2,),
        leaf_value=0,
    ),
    "missing_go_to_left": NodeField(
        "Whether a missing value goes to the first child. It is 0 in a multiway tree.",
        np.uint8,
        packed_unit="split",
        leaf_value=0,
        value_range=(0, 1),
    ),
    "n_levels": NodeField(
        "The number of categories that the node lists in `levels`.",
        np.int32,
        packed_unit="split",
        leaf_value=0,
        value_range=(0, MAX_NODE_COUNT),
    ),
    "levels": NodeField(
        "The category indices that the categorical splits list, concatenated in node order. The "
        "method `node_levels` returns those of one node.",
        np.int32,
        unit="category",
        packed_unit="category",
        value_range=(0, np.inf),
    ),
    "impurity": NodeField(
        "The node's impurity under the training criterion, averaged over the outputs.",
        np.float64,
        packed_unit="leaf",
    ),
    "n_node_samples": NodeField(
        "The number of training rows at the node, including those with a fractional weight.",
        np.int32,
        packed_unit="leaf",
        value_range=(0, np.inf),
    ),
    "weighted_n_node_samples": NodeField(
        "The total weight of the node's training rows. In a boosted tree, it includes the "
        "out-of-bag rows and the rows that `validation_fraction` holds out.",
        np.float64,
        packed_unit="leaf",
        value_range=(0, MAX_FLOAT64),
    ),
    "sole_class": NodeField(
        "The only class of a pure leaf, or -1 for a mixed leaf.",
        np.int32,
        unit=None,
        packed_unit="leaf",
    ),
    "value": NodeField(
        "The node's prediction, with shape (nodes, outputs, classes): class probabilities padded "
        "with zeros, the mean or median target, or a boosted tree's term of the raw prediction.",
        np.float64,
        packed_unit="mixed leaf",
        item_shape=None,
        value_range=(-MAX_FLOAT64, MAX_FLOAT64),
    ),
}
FULL_LAYOUT_UNITS = {name: field.unit for name, field in NODE_FIELDS.items() if field.unit}
PACKED_LAYOUT_UNITS = {
    name: field.packed_unit for name, field in NODE_FIELDS.items() if field.packed_unit
}
SPLIT_FIELD_NAMES = [name for name, field in NODE_FIELDS.items() if field.leaf_value is not None]
# The dtypes of the arrays with one fixed-size item per node. Subarray dtypes add the second axis.
NODE_ITEM_DTYPES = {
    name: np.dtype((field.dtype, field.item_shape))
    for name, field in NODE_FIELDS.items()
    if field.unit == "node" and field.item_shape is not None
}


def allocate_node_arrays(
    node_count: int, value_count: int, category_count: int, output_count: int = 1
) -> NodeArrays:
    """Return the uninitialized arrays of a tree that has `value_count` values per output."""
    nodes = {name: np.empty(node_count, dtype) for name, dtype in NODE_ITEM_DTYPES.items()}
    nodes["levels"] = np.empty(category_count, NODE_FIELDS["levels"].dtype)
    nodes["value"] = np.empty((node_count, output_count, value_count), NODE_FIELDS["value"].dtype)
    return nodes


def rescale_node_weights(nodes: NodeArrays, weight_unit: float) -> NodeArrays:
    if weight_unit == 1:
        return nodes
    return nodes | {"weighted_n_node_samples": nodes["weighted_n_node_samples"] * weight_unit}


def count_ancestors(
    subtree_end: NDArray[np.int32], is_counted: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """Return the number of each node's ancestors for which `is_counted` is true."""
    node_count = len(subtree_end)
    changes = -np.bincount(subtree_end[is_counted], minlength=node_count + 1)
    changes[1:] += is_counted
    return np.cumsum(changes[:node_count])


def collapse_subtrees(nodes: NodeArrays, stays_split: NDArray[np.bool_]) -> NodeArrays:
    """Return a copy in which each node where `stays_split` is false is a leaf."""
    is_kept = count_ancestors(nodes["subtree_end"], ~stays_split) == 0
    kept_indices = np.flatnonzero(is_kept)
    pruned = {
        name: array.take(kept_indices, 0)
        for name, array in nodes.items()
        if FULL_LAYOUT_UNITS[name] == "node"
    }
    pruned["levels"] = nodes["levels"][np.repeat(is_kept & stays_split, nodes["n_levels"])]
    pruned["subtree_end"] = np.cumsum(is_kept, dtype=np.int32)[pruned["subtree_end"] - 1]
    clear_split_fields(pruned, ~stays_split[kept_indices])
    return pruned


def clear_split_fields(nodes: NodeArrays, is_leaf: NDArray[np.bool_]) -> None:
    """Set the split fields to their leaf values wherever `is_leaf` is true."""
    new_leaves = np.flatnonzero(is_leaf & (nodes["feature"] != LEAF))
    for name in SPLIT_FIELD_NAMES:
        nodes[name][new_leaves] = NODE_FIELDS[name].leaf_value
