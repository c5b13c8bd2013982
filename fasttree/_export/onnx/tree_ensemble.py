"""Trees as an ONNX TreeEnsemble operator, which is used only to find the leaf of each row.

Other operators sum the leaf values. The rounding of TreeEnsemble's sums depends on the number of
threads, which would break ties between classes nondeterministically.

The graph encodes a category as its index plus CATEGORY_CODE_OFFSET, and other columns as the
kernels do, so the split conditions come directly from the trees' arrays.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.tree.split_types import SplitType
from fasttree._core.tree.tree import Tree
from fasttree._export.onnx.graph_builder import OnnxGraphBuilder, make_int64_array
from fasttree._input.feature_types import CategoricalType, TemporalType
from fasttree._input.schema import Schema

BRANCH_LEQ, BRANCH_MEMBER = 0, 6
# onnxruntime loads a tree recursively, so a deeper tree is divided into subtrees of this depth.
MAX_SUBTREE_DEPTH = 256
# onnxruntime 1.21 and 1.22 turn the members from 1 to 64 of a set into a bit mask, and then
# evaluate it wrongly. Larger codes are compared one by one.
CATEGORY_CODE_OFFSET = 65
# A split and its leaf have seven integers of at least two bytes, two doubles and a mode.
MIN_SPLIT_BYTES = 31


class OnnxTreeEnsemble:
    """The nodes of several trees, with consecutive indices."""

    def __init__(self, trees: Sequence[Tree], schema: Schema) -> None:
        self.trees = [
            Tree.from_trusted_arrays(
                tree.get_split_arrays(), tree.feature_kinds, tree.category_counts, tree.is_multiway
            )
            for tree in trees
        ]
        self.categorical_features = [
            feature
            for feature, feature_type in schema.kinds.items()
            if isinstance(feature_type, CategoricalType)
        ]
        node_counts = [tree.node_count for tree in trees]
        self.root_indices = np.cumsum([0, *node_counts[:-1]])
        self.subtree_end = self.concatenate_node_field("subtree_end") + self.root_indices.repeat(
            node_counts
        )
        self.is_leaf = self.concatenate_node_field("is_leaf")
        self.depth = self.concatenate_node_field("depth")
        for tree in self.trees:
            check_float64_thresholds(tree, schema)

    def concatenate_node_field(self, name: str) -> NDArray[Any]:
        return np.concatenate([getattr(tree, name) for tree in self.trees])

    def add_leaf_search(
        self, graph: OnnxGraphBuilder, feature_matrix: str, leaf_ids: NDArray[np.intp]
    ) -> str:
        """Add the operators that output the `leaf_ids` item of each row's leaf in each tree."""
        # Deep trees are divided into layers of subtrees. The terminal nodes of a subtree are leaves
        # or the roots of subtrees in the next layer.
        layer = np.maximum(self.depth - self.is_leaf, 0) // MAX_SUBTREE_DEPTH
        is_subtree_root = self.depth == layer * MAX_SUBTREE_DEPTH
        is_terminal = self.is_leaf | (is_subtree_root & (layer > 0))
        nodes_by_layer, subtree_indices = (
            np.argsort(layer, kind="stable"),
            np.empty(len(layer), np.int64),
        )
        subtree_indices[nodes_by_layer] = is_subtree_root[nodes_by_layer].cumsum() - 1
        subtree_roots = nodes_by_layer[is_subtree_root[nodes_by_layer]]
        # With several layers, each subtree outputs the index of a terminal node. The index that is
        # reached in the last layer is then mapped to a leaf id.
        terminal_outputs = np.arange(np.count_nonzero(is_terminal)) if layer.any() else leaf_ids
        attributes = self.build_operator_attributes(
            subtree_roots, subtree_indices, is_terminal, terminal_outputs
        )
        subtree_outputs = graph.add_node("TreeEnsemble", feature_matrix, **attributes)
        terminals = subtree_outputs = graph.add_cast(subtree_outputs, np.int64)
        if layer.any():
            terminals = graph.add_node(
                "Slice",
                subtree_outputs,
                make_int64_array(0),
                make_int64_array(len(self.trees)),
                make_int64_array(1),
            )
            # A leaf maps to its own subtree, which outputs that leaf again.
            subtree_by_terminal = graph.add_constant(subtree_indices[is_terminal])
            for _ in range(layer.max()):
                next_subtrees = graph.add_node("Gather", subtree_by_terminal, terminals)
                terminals = graph.add_node("GatherElements", subtree_outputs, next_subtrees, axis=1)
            leaf_id_by_terminal = np.zeros(len(terminal_outputs), np.int64)
            leaf_id_by_terminal[self.is_leaf[is_terminal]] = leaf_ids
            terminals = graph.add_node("Gather", leaf_id_by_terminal, terminals)
        return terminals

    def build_operator_attributes(
        self,
        subtree_roots: NDArray[np.intp],
        subtree_indices: NDArray[np.int64],
        is_terminal: NDArray[np.bool_],
        terminal_outputs: NDArray[np.intp],
    ) -> dict[str, Any]:
        """Return the attributes of TreeEnsemble, in which each subtree has its own target.

        A tree that is a single leaf gets a split whose branches both lead to that leaf.
        """
        is_split = ~self.is_leaf | (self.depth == 0)
        split_nodes, is_internal = np.flatnonzero(is_split), ~self.is_leaf[is_split]
        left = split_nodes + is_internal
        right = np.where(is_internal, self.subtree_end[left], left)
        thresholds = self.concatenate_node_field("threshold")[split_nodes]
        is_categorical, missing_go_to_left = (
            self.concatenate_node_field("split_types")[split_nodes] == SplitType.CATEGORICAL_SPLIT,
            self.concatenate_node_field("missing_go_to_left")[split_nodes] != 0,
        )
        # The listed categories go to the child that missing values do not go to.
        true_children, false_children = np.where(
            is_categorical & missing_go_to_left, [right, left], [left, right]
        )
        split_ids, terminal_ids = is_split.cumsum() - 1, is_terminal.cumsum() - 1
        node_ids, targets = np.where(is_terminal, terminal_ids, split_ids), subtree_indices.copy()
        targets[left] = targets[right] = subtree_indices[split_nodes]
        roots, true_ids, false_ids = (
            split_ids[subtree_roots],
            node_ids[true_children],
            node_ids[false_children],
        )
        # onnxruntime 1.29 and earlier can mistake a root whose two children have equal ids for a
        # leaf, and then read the wrong one. Such a root gets a copy of a terminal node.
        ambiguous_roots = roots[true_ids[roots] == false_ids[roots]]
        is_true_terminal = is_terminal[true_children[ambiguous_roots]]
        terminals = np.append(np.arange(len(terminal_outputs)), true_ids[ambiguous_roots])
        copy_ids = np.arange(len(terminal_outputs), len(terminals))
        true_ids[ambiguous_roots[is_true_terminal]] = copy_ids[is_true_terminal]
        false_ids[ambiguous_roots[~is_true_terminal]] = copy_ids[~is_true_terminal]
        features = self.concatenate_node_field("feature")[split_nodes] * is_internal
        thresholds += CATEGORY_CODE_OFFSET * np.isin(features, self.categorical_features)
        attributes = {
            "n_targets": len(subtree_roots),
            "tree_roots": roots.tolist(),
            "nodes_featureids": features.tolist(),
            "nodes_modes": np.where(is_categorical, BRANCH_MEMBER, BRANCH_LEQ).astype(np.uint8),
            "nodes_splits": np.where(is_categorical, 0, thresholds),
            "nodes_missing_value_tracks_true": (missing_go_to_left & ~is_categorical)
            .astype(int)
            .tolist(),
            "leaf_targetids": targets[is_terminal][terminals].tolist(),
            "leaf_weights": terminal_outputs[terminals].astype(np.float64),
        }
        for outcome, children, ids in (
            ("true", true_children, true_ids),
            ("false", false_children, false_ids),
        ):
            attributes[f"nodes_{outcome}nodeids"] = ids.tolist()
            attributes[f"nodes_{outcome}leafs"] = is_terminal[children].astype(int).tolist()
        if is_categorical.any():
            codes = self.concatenate_node_field("levels").astype(np.float64) + CATEGORY_CODE_OFFSET
            ends = self.concatenate_node_field("n_levels")[split_nodes][is_categorical].cumsum()
            attributes["membership_values"] = np.insert(codes, ends, np.nan)
        return attributes


def count_split_bytes(tree: Tree) -> int:
    """Return a lower bound on the number of bytes that the splits of `tree` take in the graph."""
    return tree.node_count // 2 * MIN_SPLIT_BYTES + 8 * len(tree.get_split_categories()[1])


def check_float64_thresholds(tree: Tree, schema: Schema) -> None:
    is_inexact = tree.split_types == SplitType.LARGE_INTEGER_SPLIT
    if is_inexact.any():
        feature = int(tree.feature[is_inexact.argmax()])
        is_temporal = isinstance(schema.kinds.get(feature), TemporalType)
        advice = "Convert it to a coarser unit" if is_temporal else "Subtract an offset from it"
        raise ValueError(
            f"{schema.format_column_label(feature)} is split at an integer past 2**53, which "
            f"ONNX's doubles cannot hold. {advice}, and refit."
        )
