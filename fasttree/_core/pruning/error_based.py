"""C4.5's two steps that shrink a grown tree: collapsing, and error-based pruning."""

import numpy as np

from fasttree._core.common.enums import LEAF
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.targets import Targets
from fasttree._core.pruning.error_based_kernel import ErrorBasedPruner
from fasttree._core.tree.node_arrays import (
    SPLIT_FIELD_NAMES,
    NodeArrays,
    clear_split_fields,
    collapse_subtrees,
)
from fasttree._core.tree.tree import Tree

# A subtree must reduce the weight of the training errors by more than this, as in C4.5.
MIN_ERROR_REDUCTION = 1e-3


def collapse_non_improving_splits(nodes: NodeArrays) -> NodeArrays:
    """Replace each subtree whose leaves make as many training errors as its root by a leaf."""
    errors = nodes["weighted_n_node_samples"] * (1 - nodes["value"][:, 0].max(axis=1))
    leaf_error_sums = np.concatenate([[0], np.cumsum(errors * (nodes["feature"] == LEAF))])
    subtree_errors = leaf_error_sums[nodes["subtree_end"]] - leaf_error_sums[:-1]
    return collapse_subtrees(nodes, subtree_errors < errors - MIN_ERROR_REDUCTION)


def prune_by_estimated_error(
    nodes: NodeArrays,
    X: FeatureMatrix,
    targets: Targets,
    confidence: float,
    thread_pool: ThreadPool,
    *,
    uses_subtree_raising: bool,
) -> NodeArrays:
    """Prune a multiway tree by the upper confidence limits of its error rates."""
    from statistics import NormalDist

    remaining = ErrorBasedPruner(
        Tree.from_feature_matrix(X, nodes, is_multiway=True),
        X.column_views,
        targets,
        confidence,
        -NormalDist().inv_cdf(confidence),
        thread_pool.is_canceled,
        uses_subtree_raising=uses_subtree_raising,
    ).prune()

    is_leaf, class_weights = remaining["split_node_index"] < 0, remaining["class_weights"]
    pruned = {name: nodes[name][remaining["split_node_index"]] for name in SPLIT_FIELD_NAMES}
    clear_split_fields(pruned, is_leaf)
    weights, node_count = class_weights.sum(axis=1), len(is_leaf)
    parents, branches = remaining["parent"][1:], remaining["branch"][1:]  # without the root
    # The categories are listed again, because subtree raising can fill branches that were empty.
    has_category = pruned["n_levels"][parents] > 0
    categorical_parents = parents[has_category]
    pruned["levels"] = branches[has_category][np.argsort(categorical_parents, kind="stable")]
    pruned["n_levels"] = np.bincount(categorical_parents, minlength=node_count).astype(np.int32)
    weighted_entropies = remaining["entropy"] * (weights / weights[0])
    child_entropy_sums = np.bincount(parents, weighted_entropies[1:], node_count)
    return pruned | {
        "gain": np.where(is_leaf, 0, np.maximum(weighted_entropies - child_entropy_sums, 0)),
        "subtree_end": remaining["subtree_end"].copy(),
        "impurity": remaining["entropy"].copy(),
        "n_node_samples": remaining["row_count"].copy(),
        "weighted_n_node_samples": weights,
        "value": (class_weights / weights[:, None])[:, None],
    }
