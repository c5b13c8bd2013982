"""A compact form of a forest's tree, which stores only the split conditions and the leaves.

The statistics of the internal nodes are computed from those of the leaves when they are needed.
`NodeField.packed_unit` says which arrays are stored.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.enums import LEAF
from fasttree._core.criteria.registry import PACKABLE_CRITERIA, get_criterion_traits
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.tree.node_arrays import (
    FULL_LAYOUT_UNITS,
    NODE_FIELDS,
    NODE_ITEM_DTYPES,
    PACKED_LAYOUT_UNITS,
    SPLIT_FIELD_NAMES,
    NodeArrays,
    allocate_node_arrays,
)
from fasttree._core.tree.packed_tree_kernel import (
    compact_pure_leaves,
    unpack_node_statistics,
    unpack_splits,
)
from fasttree._core.tree.tree import Tree, freeze_node_arrays
from fasttree._core.tree.tree_validation import copy_and_validate_tree
from fasttree._utils.caching import cached_property
from fasttree._utils.pickle_support import export_from_storage

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

# The arrays of a Tree that a PackedTree stores in full, for the splits, and for the leaves.
PACKED_COMPLETE_FIELDS, PACKED_SPLIT_FIELDS, PACKED_LEAF_FIELDS = (
    [name for name in FULL_LAYOUT_UNITS if PACKED_LAYOUT_UNITS.get(name) in units]
    for units in (["node", "category"], ["split"], ["leaf"])
)
MIN_LEAVES_TO_DOWNCAST = 256  # downcasting a smaller tree's arrays takes longer than growing it


@export_from_storage
class PackedTree(Tree):
    """A binary, single-output `Tree` that computes and caches its node arrays on first access.

    It has the attributes and methods of `Tree`. Prediction does not unpack it.

    Parameters
    ----------
    packed_arrays : dict of str to ndarray
        The `packed_arrays` of another instance.
    feature_kinds : ndarray of uint8, shape (n_features,)
        The `numpy.dtype.kind` of each training column, as a character code.
    category_counts : ndarray of int32, shape (n_features,)
        The number of categories of each unordered categorical feature, and 0 for other features.
    criterion : {"gini", "entropy", "squared_error"}
        The training criterion. The attribute of this name is its id.
    """

    is_multiway, n_outputs = False, 1
    criterion: int

    def __init__(
        self,
        packed_arrays: NodeArrays,
        feature_kinds: NDArray[np.uint8],
        category_counts: NDArray[np.int32],
        criterion: str,
    ) -> None:
        if criterion not in PACKABLE_CRITERIA:
            raise ValueError(f"criterion must be in {list(PACKABLE_CRITERIA)}, got {criterion!r}.")
        validated = copy_and_validate_tree(packed_arrays, "packed", feature_kinds, category_counts)
        self._set_arrays(*validated, PACKABLE_CRITERIA[criterion])

    def _set_arrays(
        self,
        nodes: NodeArrays,
        feature_kinds: NDArray[np.uint8],
        category_counts: NDArray[np.int32],
        criterion: int,
    ) -> None:
        vars(self).update(_arrays=nodes, criterion=criterion, node_count=len(nodes["feature"]))
        self._set_feature_metadata(feature_kinds, category_counts)

    def __reduce__(self) -> tuple[Any, ...]:
        arrays, criterion = dict(self.packed_arrays), get_criterion_traits(self.criterion).name
        return PackedTree, (arrays, self.feature_kinds, self.category_counts, criterion)

    @cached_property
    def packed_arrays(self) -> NodeArrays:
        """A read-only mapping from the name of each stored array to the array."""
        return freeze_node_arrays(self._arrays)

    @cached_property
    def nodes(self) -> NodeArrays:
        """A read-only mapping from the name of each node array to the array."""
        return freeze_node_arrays(self.unpack_nodes())

    @property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return self.node_count // 2 + 1

    @property
    def max_n_classes(self) -> int:
        """The number of classes. It is 1 for regression."""
        return int(self.packed_arrays["value"].shape[1])

    def get_split_arrays(self) -> NodeArrays:
        packed = self.packed_arrays
        nodes = {
            name: np.empty(self.node_count, NODE_ITEM_DTYPES[name])
            for name in (*SPLIT_FIELD_NAMES, "subtree_end")
        }
        for name in PACKED_COMPLETE_FIELDS:
            nodes[name] = packed[name].astype(NODE_FIELDS[name].dtype)
        splits = {
            name: packed[name].astype(NODE_FIELDS[name].dtype) for name in PACKED_SPLIT_FIELDS
        }
        unpack_splits(splits, self.feature_kinds, self.category_counts, nodes)
        return nodes

    def get_split_categories(self) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
        features, categories = self._arrays["feature"], self._arrays["levels"]
        if not len(categories):
            return features[:0], categories
        return features.compress(features >= 0).repeat(self._arrays["n_levels"]), categories

    def get_leaf_values(self) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        value_indices = ~self.packed_arrays["sole_class"].astype(np.int32)
        value_indices[value_indices >= 0] = np.arange(len(self.packed_arrays["value"]))
        return value_indices, self.packed_arrays["value"]

    def unpack_nodes(self) -> NodeArrays:
        value_indices, values = self.get_leaf_values()
        nodes = allocate_node_arrays(self.node_count, values.shape[1], 0) | self.get_split_arrays()
        leaves = np.flatnonzero(nodes["feature"] == LEAF)
        for name in PACKED_LEAF_FIELDS:
            nodes[name][leaves] = self.packed_arrays[name]
        unpack_node_statistics(value_indices, values, self.criterion, nodes)
        return nodes

    def build_decision_paths(self, nodes: NDArray[np.intp]) -> "csr_matrix":
        temporary_tree = Tree.from_trusted_arrays(
            self.get_split_arrays(), self.feature_kinds, self.category_counts, False
        )
        return temporary_tree.build_decision_paths(nodes)


def pack_tree(nodes: NodeArrays, X: FeatureMatrix, criterion: int, *, is_clipped: bool) -> Tree:
    """Return a PackedTree, or a Tree if the internal nodes cannot be computed from the leaves.

    `is_clipped` says whether monotonic constraints may have clipped the node values.
    """
    traits = get_criterion_traits(criterion)
    if not traits.supports_packing or nodes["value"].shape[1] > 1 or is_clipped:
        return Tree.from_feature_matrix(X, nodes)
    is_leaf = nodes["feature"] == LEAF
    (leaves,), (splits,) = is_leaf.nonzero(), (~is_leaf).nonzero()
    packed = {name: nodes[name] for name in PACKED_COMPLETE_FIELDS}
    for names, indices in (PACKED_SPLIT_FIELDS, splits), (PACKED_LEAF_FIELDS, leaves):
        for name in names:
            packed[name] = nodes[name].take(indices, 0)
    values = nodes["value"][:, 0].take(leaves, 0)
    packed["sole_class"] = np.empty(len(leaves), NODE_FIELDS["sole_class"].dtype)
    mixed_leaf_count = compact_pure_leaves(
        values, packed["sole_class"], is_classifier=traits.is_classification
    )
    if len(leaves) > MIN_LEAVES_TO_DOWNCAST:
        packed = {name: downcast_losslessly(array) for name, array in packed.items()}
    packed["value"] = values[:mixed_leaf_count].copy()
    return PackedTree.from_trusted_arrays(packed, *X.kinds_and_category_counts, criterion)


def downcast_losslessly(array: NDArray[Any]) -> NDArray[Any]:
    """Return `array` as int8 or int16 if that is exact, and otherwise unchanged.

    Float arrays often qualify, because most leaves have impurity 0 and a small integer weight.
    """
    if array.ndim > 1 or array.itemsize == 1:
        return array
    maximum = array.max(initial=0)
    if maximum >= 2**15:
        return array
    downcast = array.astype(np.int8 if maximum < 2**7 else np.int16)
    return downcast if array.dtype.kind != "f" or (downcast == array).all() else array
