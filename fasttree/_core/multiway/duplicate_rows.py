"""Deduplication of rows, so that ID3 and C4.5 send only one copy down every branch.

A row whose value in an identifier column is missing goes to every branch of a split on that column,
which takes quadratic time. Without their identifiers, many such rows are often identical.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.feature_ranks_kernel import read_sort_keys
from fasttree._core.data.targets import Targets
from fasttree._core.predictor.predictor import Predictor

# Rows are compared only if that can save at least this many branch visits per row.
MIN_BRANCH_VISITS_PER_ROW = 256
# Comparing fewer rows costs more than traversing the tree for each of them.
MIN_DEDUPLICATED_ROWS = 64


def group_identical_rows(
    feature_matrix: FeatureMatrix,
    rows: NDArray[np.uint32],
    features: Iterable[int],
    labels: NDArray[np.int32] | None,
    max_group_count: int,
) -> tuple[NDArray[np.uint32], NDArray[np.intp]] | None:
    """Group `rows` by their values of `features` and by `labels`.

    `labels` is indexed by row of `feature_matrix`. Return the first row of each group and the group
    of each row, or None if there are more than `max_group_count` groups.
    """
    groups = np.zeros(len(rows), np.intp) if labels is None else labels[rows].astype(np.intp)
    for feature in features:
        sort_keys, _ = read_sort_keys(feature_matrix.column_views, feature, rows)
        distinct_keys, ranks = np.unique(sort_keys, return_inverse=True)
        distinct_pairs, groups = np.unique(groups * len(distinct_keys) + ranks, return_inverse=True)
        if len(distinct_pairs) > max_group_count:
            return None
    return rows[np.unique(groups, return_index=True)[1]], groups


def merge_identical_rows(feature_matrix: FeatureMatrix, targets: Targets) -> Targets:
    """Merge identical rows in which a high-cardinality feature is missing.

    One row of each group remains, with the total weight of the group. `row_multiplicities` in the
    result is the number of training rows that each remaining row represents.
    """
    columns, rows = feature_matrix.column_views, targets.row_indices
    category_counts = columns["category_count"] * columns["is_nullable"]
    is_candidate = np.zeros(len(rows), bool)
    for feature in np.flatnonzero(category_counts > MIN_BRANCH_VISITS_PER_ROW).tolist():
        is_missing = ~read_sort_keys(columns, feature, rows)[1]
        if is_missing.mean() * category_counts[feature] >= MIN_BRANCH_VISITS_PER_ROW:
            is_candidate |= is_missing
    if not is_candidate.any():
        return targets
    # ID3's stopping rule depends on the minimum row weight, so that row is not merged.
    if targets.weights is not None:
        is_candidate[targets.weights[rows].argmin()] = False
    candidates = rows[is_candidate]
    grouping = group_identical_rows(
        feature_matrix,
        candidates,
        range(feature_matrix.feature_count),
        targets.labels,
        len(candidates) // 2,
    )
    if grouping is None:
        return targets
    first_rows, groups = grouping
    weights = (
        np.ones(feature_matrix.row_count) if targets.weights is None else targets.weights.copy()
    )
    weights[first_rows] = np.bincount(groups, weights[candidates])
    row_multiplicities = np.ones(feature_matrix.row_count, np.int32)
    row_multiplicities[candidates] = 0
    row_multiplicities[first_rows] = np.bincount(groups)
    return targets.select_rows(rows[row_multiplicities[rows] > 0])._replace(
        weights=weights, row_multiplicities=row_multiplicities
    )


def average_branches_deduplicated(
    predictor: Predictor,
    feature_matrix: FeatureMatrix,
    terminal_nodes: NDArray[np.intp],
    n_jobs: int | None,
) -> NDArray[np.float64]:
    """Return the weighted average over branches, computed once per group of identical rows."""
    if (
        feature_matrix.row_count < MIN_DEDUPLICATED_ROWS
        or predictor.wide_split_subtree_count < MIN_BRANCH_VISITS_PER_ROW
    ):
        return predictor.average_over_branches(feature_matrix, terminal_nodes, n_jobs)
    (tree,) = predictor.trees
    rows = np.flatnonzero(
        tree.subtree_end[terminal_nodes] - terminal_nodes > MIN_BRANCH_VISITS_PER_ROW
    ).astype(np.uint32)
    features = np.flatnonzero(np.bincount(tree.feature[~tree.is_leaf])).tolist()
    grouping = group_identical_rows(feature_matrix, rows, features, None, len(rows) - 1)
    if grouping is None:
        return predictor.average_over_branches(feature_matrix, terminal_nodes, n_jobs)
    first_rows, groups = grouping
    # The other rows of each group start at the last node, a leaf, so they need no traversal.
    start_nodes = terminal_nodes.copy()
    start_nodes[rows] = tree.node_count - 1
    start_nodes[first_rows] = terminal_nodes[first_rows]
    probabilities = predictor.average_over_branches(feature_matrix, start_nodes, n_jobs)
    probabilities[rows] = probabilities[first_rows[groups]]
    return probabilities
