"""Detection of sample weights from the node statistics of a tree."""

import numpy as np

from fasttree._core.tree.node_arrays import count_ancestors
from fasttree._core.tree.tree import Tree

ROW_COUNT_TOLERANCE = 1e-6  # in rows; covers the rounding of a class fraction times a row count


def infer_is_weighted(tree: Tree, *, has_class_fractions: bool) -> bool:
    """Return whether the node statistics of `tree` are impossible with a weight of 1 in each row.

    It is needed for models whose `is_weighted` is None: those saved by release 0.1.0,
    and those whose `tree_` was assigned. `has_class_fractions` is True if `tree.value` holds the
    unclipped fraction of each class.
    """
    row_counts, weights = tree.n_node_samples, tree.weighted_n_node_samples
    # A multiway split sends a row with a missing value to each child with part of its weight.
    child_row_counts = np.bincount(tree.parent[1:], row_counts[1:], tree.node_count)
    has_undivided_rows = count_ancestors(tree.subtree_end, child_row_counts > row_counts) == 0
    excess = weights - row_counts
    if (np.where(has_undivided_rows, abs(excess), excess) > ROW_COUNT_TOLERANCE).any():
        return True
    if not has_class_fractions:
        return False
    class_counts = tree.value[has_undivided_rows] * row_counts[has_undivided_rows, None, None]
    return bool((abs(class_counts - class_counts.round()) > ROW_COUNT_TOLERANCE).any())
