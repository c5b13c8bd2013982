"""The fitted tree: read-only node arrays and the structure that is derived from them."""

from collections.abc import Iterator
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.enums import LEAF
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.tree.node_arrays import (
    FULL_LAYOUT_UNITS,
    NODE_FIELDS,
    NodeArrays,
    count_ancestors,
)
from fasttree._core.tree.split_types import SplitType, get_split_types
from fasttree._core.tree.tree_validation import copy_and_validate_tree
from fasttree._utils.caching import cached_property
from fasttree._utils.pickle_support import export_from_storage

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

NO_NODE = -1  # a leaf's child, and the root's parent

# A lookup is several times faster than calling the enum, and exports do it for each node.
SPLIT_TYPE_BY_VALUE = {split_type.value: split_type for split_type in SplitType}


@export_from_storage
class Tree:
    """A fitted decision tree, stored as read-only arrays with one item per node.

    The nodes are in preorder: node 0 is the root, the first child of a split is the next node, and
    the next sibling of a child is at the child's `subtree_end`. An array has the same name as in
    scikit-learn if scikit-learn has it. A tree is immutable.

    Estimators create trees, and expose them as `tree_` or `trees_`. The constructor copies and
    validates its arguments, because the compiled code does not check the indices in them.

    Parameters
    ----------
    nodes : dict of str to ndarray
        The arrays from `feature` to `value` that are listed below, by name.
    feature_kinds : ndarray of uint8, shape (n_features,)
        The `numpy.dtype.kind` of each training column, as a character code.
    category_counts : ndarray of int32, shape (n_features,)
        The number of categories of each unordered categorical feature, and 0 for other features.
    is_multiway : bool
        Whether a categorical split has one child per listed category, as in ID3 and C4.5.

    Attributes
    ----------
    feature : ndarray of int32, shape (node_count,)
        The feature that each node splits on, or -2 at a leaf.
    subtree_end : ndarray of int32, shape (node_count,)
        The first node after each node's subtree.
    threshold : ndarray of float64, shape (node_count,)
        The largest value that goes to the first child. See `get_split_type` for the other cases.
    gain : ndarray of float64, shape (node_count,)
        The decrease in impurity, multiplied by the node's fraction of the total weight. In a
        boosted tree, the second-order gain of the split.
    neighbour_bits : ndarray of int64, shape (node_count, 2)
        The training values next to each threshold, which `neighbours` decodes.
    missing_go_to_left : ndarray of uint8, shape (node_count,)
        In a binary tree, whether a missing value goes to the first child.
    n_levels : ndarray of int32, shape (node_count,)
        The number of categories that each node lists in `levels`.
    levels : ndarray of int32, shape (n_levels.sum(),)
        The listed category indices of all nodes, which `node_levels` slices.
    impurity : ndarray of float64, shape (node_count,)
        The impurity under the training criterion, averaged over the outputs.
    n_node_samples : ndarray of int32, shape (node_count,)
        The number of training rows at each node.
    weighted_n_node_samples : ndarray of float64, shape (node_count,)
        The total weight of those rows. In a boosted tree, it includes the out-of-bag rows and the
        rows that `validation_fraction` holds out.
    value : ndarray of float64, shape (node_count, n_outputs, max_n_classes)
        The class probabilities, the predicted target, or a term of boosting's raw prediction.
    node_count : int
        The number of stored nodes.
    n_features : int
        The number of features in the training data.
    feature_kinds, category_counts, is_multiway
        The parameters of the same names.

    Raises
    ------
    ValueError
        If the arrays do not describe a valid tree.
    """

    _arrays: NodeArrays
    node_count: int
    n_features: int
    is_multiway: bool
    feature_kinds: NDArray[np.uint8]
    category_counts: NDArray[np.int32]

    # These annotations are for type checkers. The descriptors are created from NODE_FIELDS.
    feature: NDArray[np.int32]
    subtree_end: NDArray[np.int32]
    threshold: NDArray[np.float64]
    gain: NDArray[np.float64]
    neighbour_bits: NDArray[np.int64]
    missing_go_to_left: NDArray[np.uint8]
    n_levels: NDArray[np.int32]
    levels: NDArray[np.int32]
    impurity: NDArray[np.float64]
    n_node_samples: NDArray[np.int32]
    weighted_n_node_samples: NDArray[np.float64]
    value: NDArray[np.float64]

    def __init__(
        self,
        nodes: NodeArrays,
        feature_kinds: NDArray[np.uint8],
        category_counts: NDArray[np.int32],
        is_multiway: bool,  # positional, because pickles pass it that way
    ) -> None:
        layout = "multiway" if is_multiway else "binary"
        validated = copy_and_validate_tree(nodes, layout, feature_kinds, category_counts)
        self._set_arrays(*validated, bool(is_multiway))

    @classmethod
    def from_trusted_arrays(cls, *arguments: Any) -> Self:
        """Create a tree from the constructor's arguments, without copying or validating them."""
        tree = object.__new__(cls)
        tree._set_arrays(*arguments)
        return tree

    @classmethod
    def from_feature_matrix(
        cls, X: FeatureMatrix, nodes: NodeArrays, *, is_multiway: bool = False
    ) -> "Tree":
        """Create a tree from the `nodes` that a builder grew on `X`, without validating them."""
        return cls.from_trusted_arrays(nodes, *X.kinds_and_category_counts, is_multiway)

    def _set_arrays(
        self,
        nodes: NodeArrays,
        feature_kinds: NDArray[np.uint8],
        category_counts: NDArray[np.int32],
        is_multiway: bool,
    ) -> None:
        vars(self).update(_arrays=nodes, is_multiway=is_multiway, node_count=len(nodes["feature"]))
        self._set_feature_metadata(feature_kinds, category_counts)

    def _set_feature_metadata(
        self, feature_kinds: NDArray[np.uint8], category_counts: NDArray[np.int32]
    ) -> None:
        # These are not replaced by views, so that a pickle of many trees stores them once.
        feature_kinds.setflags(write=False)
        category_counts.setflags(write=False)
        vars(self).update(
            n_features=len(feature_kinds),
            feature_kinds=feature_kinds,
            category_counts=category_counts,
        )

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Cannot set the attribute {name!r}, because a Tree is read-only.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Tree, (dict(self.nodes), self.feature_kinds, self.category_counts, self.is_multiway)

    @cached_property
    def nodes(self) -> NodeArrays:
        """A read-only mapping from the name of each node array to the array."""
        return freeze_node_arrays(self._arrays)

    @cached_property
    def is_leaf(self) -> NDArray[np.bool_]:
        """Whether each node is a leaf, as an array of shape (node_count,)."""
        return make_read_only(self.feature == LEAF)

    @cached_property
    def split_types(self) -> NDArray[np.uint8]:
        """The result of `get_split_type` for each node, as an array of shape (node_count,)."""
        return make_read_only(get_split_types(self.feature, self.threshold, self.feature_kinds))

    @cached_property
    def children_left(self) -> NDArray[np.intp]:
        """The first child of each node, or -1 at a leaf. Only binary trees have this attribute."""
        if self.is_multiway:
            raise AttributeError(
                "A multiway tree has no children_left or children_right. Use children(node)."
            )
        return make_read_only(np.where(self.is_leaf, NO_NODE, np.arange(1, self.node_count + 1)))

    @cached_property
    def children_right(self) -> NDArray[np.intp]:
        """The second child of each node, or -1 at a leaf. Only binary trees have this attribute."""
        left_subtree_ends = self.subtree_end[self.children_left].astype(np.intp)
        return make_read_only(np.where(self.is_leaf, NO_NODE, left_subtree_ends))

    @cached_property
    def depth(self) -> NDArray[np.intp]:
        """The depth of each node. The root has depth 0."""
        return make_read_only(count_ancestors(self.subtree_end, ~self.is_leaf))

    @cached_property
    def parent(self) -> NDArray[np.intp]:
        """The parent of each node, or -1 for the root."""
        # In preorder, the parent is the last earlier node whose depth is smaller by one.
        keys = self.depth * self.node_count + np.arange(self.node_count)
        sorted_keys = np.sort(keys)
        parent_keys = sorted_keys[np.searchsorted(sorted_keys, keys - self.node_count) - 1]
        parent = parent_keys % self.node_count
        parent[0] = NO_NODE
        return make_read_only(parent)

    @cached_property
    def majority_class(self) -> NDArray[np.intp]:
        """The index of the most probable class by node and output. Ties go to the lowest index."""
        return make_read_only(self.value.argmax(axis=2))

    @cached_property
    def log_value(self) -> NDArray[np.float64]:
        """The natural logarithm of a classifier's `value`."""
        # This is cached because np.log is slow at 0, which most leaves contain.
        with np.errstate(divide="ignore"):
            return make_read_only(np.log(self.value))

    @property
    def max_depth(self) -> int:
        """The depth of the deepest leaf."""
        return int(self.depth.max())

    @property
    def n_leaves(self) -> int:
        """The number of leaves, including a multiway tree's empty branches, which have no node."""
        leaf_count = np.count_nonzero(self.is_leaf)
        if self.is_multiway:
            branch_count = self.category_counts[self.feature[self.n_levels > 0]].sum()
            leaf_count += branch_count - len(self.levels)
        return int(leaf_count)

    @property
    def n_outputs(self) -> int:
        """The number of target columns."""
        return int(self.value.shape[1])

    @property
    def max_n_classes(self) -> int:
        """The largest number of classes in any output. It is 1 for regression and boosting."""
        return int(self.value.shape[2])

    @property
    def n_classes(self) -> NDArray[np.intp]:
        """An array of shape (n_outputs,) that is filled with `max_n_classes`."""
        return np.full(self.n_outputs, self.max_n_classes)

    @cached_property
    def category_starts(self) -> NDArray[np.intp]:
        """The offset of each node's categories in `levels`, followed by the length of `levels`."""
        return make_read_only(np.concatenate([[0], np.cumsum(self.n_levels)]))

    def get_split_type(self, node: int) -> SplitType:
        """Return the type of a node's split condition.

        Parameters
        ----------
        node : int
            The index of the node.

        Returns
        -------
        SplitType
            `NO_SPLIT` at a leaf. `CATEGORICAL_SPLIT` if the node lists categories, in which case
            its threshold is NaN. `MISSING_VALUE_SPLIT` if it separates missing values from all
            others, in which case its threshold is infinity. `LARGE_INTEGER_SPLIT` if it compares
            integers of magnitude 2**53 or more, whose exact threshold is the floor of the mean of
            `neighbours(node)`. Otherwise `THRESHOLD_SPLIT`.
        """
        return SPLIT_TYPE_BY_VALUE[self.split_types.item(node)]

    def node_levels(self, node: int) -> NDArray[np.int32]:
        """Return the categories that a node's split lists.

        In a binary tree, these categories go to the child that missing values do not go to. In a
        multiway tree, each of them has one child.

        Parameters
        ----------
        node : int
            The index of the node.

        Returns
        -------
        ndarray of int32
            Ascending indices into `model.schema_.kinds[feature].levels`. The array is empty unless
            the split is categorical.
        """
        return self.levels[self.category_starts[node] : self.category_starts[node + 1]]

    def children(self, node: int) -> Iterator[int]:
        """Iterate over the children of a node.

        Parameters
        ----------
        node : int
            The index of the node.

        Yields
        ------
        int
            The index of each child, in ascending order.
        """
        child = node + 1
        while child < self.subtree_end[node]:
            yield child
            child = int(self.subtree_end[child])

    def neighbours(self, node: int) -> tuple[float, float]:
        """Return the training values on either side of a node's threshold.

        Parameters
        ----------
        node : int
            The index of a node that has a finite threshold.

        Returns
        -------
        lower, upper : float or int
            The exact values. They are integers if the feature holds integers, dates or durations.
        """
        dtype_kind = chr(self.feature_kinds[self.feature[node]])
        lower, upper = self.neighbour_bits[node].view(f"{dtype_kind}8").tolist()
        return lower, upper

    def build_decision_paths(self, nodes: NDArray[np.intp]) -> "csr_matrix":
        """Build the indicator matrix of the paths from the root to some nodes. Requires SciPy.

        Parameters
        ----------
        nodes : ndarray of int, shape (n_paths,)
            The last node of each path.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_paths, node_count)
            Each row has a 1 for its node and for each ancestor of that node.
        """
        from scipy.sparse import csr_matrix

        row_starts = np.concatenate([[0], np.cumsum(self.depth[nodes] + 1)])
        indices, positions = np.empty(row_starts[-1], np.intp), row_starts[1:] - 1
        while len(nodes):
            indices[positions] = nodes
            nodes, positions = self.parent[nodes[nodes > 0]], positions[nodes > 0] - 1
        shape = len(row_starts) - 1, self.node_count
        return csr_matrix((np.ones_like(indices), indices, row_starts), shape)

    def compute_feature_gains(self) -> NDArray[np.float64]:
        """Sum the gains of the splits by feature.

        Returns
        -------
        ndarray of float64, shape (n_features,)
            The feature importances before normalization.
        """
        nodes = self.unpack_nodes()
        gains = np.bincount(nodes["feature"] - LEAF, nodes["gain"], self.n_features - LEAF)
        return np.asarray(gains[-LEAF:], np.float64)

    def unpack_nodes(self) -> NodeArrays:
        """Return all node arrays by name, without caching those that a packed tree computes."""
        return self.nodes

    def with_category_counts(self, category_counts: NDArray[np.int32]) -> Self:
        """Return the same tree for features that have gained categories after their existing ones.

        No split lists the new categories, so a binary tree sends them with the missing values.
        """
        tree = object.__new__(type(self))
        vars(tree).update(vars(self))
        tree._set_feature_metadata(self.feature_kinds, category_counts)
        return tree

    def make_temporary_copy(self) -> "Tree":
        """Return an unpacked copy, whose cached arrays do not add to the memory of this tree."""
        return Tree.from_trusted_arrays(
            self.unpack_nodes(), self.feature_kinds, self.category_counts, self.is_multiway
        )

    def get_split_arrays(self) -> NodeArrays:
        """Return at least the node arrays that determine the path of a row."""
        return self.nodes

    def get_split_categories(self) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
        """Return the feature and the category index of each item of `levels`."""
        return self._arrays["feature"].repeat(self._arrays["n_levels"]), self._arrays["levels"]

    def get_leaf_values(self) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        """Return each leaf's row index in a matrix of values, and that matrix.

        A negative index `~k` stands for probability 1 of class `k`, and has no row.
        """
        leaves = np.flatnonzero(self.feature < 0).astype(np.int32)
        return leaves, self.value.reshape(self.node_count, -1)


def add_node_array_attribute(name: str) -> None:
    """Expose `tree.nodes[name]` as an attribute. It is lazy, so a PackedTree can stay packed."""
    attribute = cached_property(lambda tree: tree.nodes[name])
    attribute.__set_name__(Tree, name)
    attribute.__doc__ = NODE_FIELDS[name].description
    setattr(Tree, name, attribute)


for field_name in FULL_LAYOUT_UNITS:
    add_node_array_attribute(field_name)


def make_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view. Unlike an array that owns its data, it cannot be made writable."""
    array.setflags(write=False)
    if type(base := array.base) is not np.ndarray:
        return array.view()
    base.setflags(write=False)
    return array


def freeze_node_arrays(nodes: NodeArrays) -> NodeArrays:
    read_only_arrays = {name: make_read_only(array) for name, array in nodes.items()}
    return cast(NodeArrays, MappingProxyType(read_only_arrays))
