"""A forest's out-of-bag predictions and permutation importances."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.enums import LEAF
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.sampling_kernel import derive_seed, sample_permutation
from fasttree._core.data.targets import Targets
from fasttree._core.inspection.permutation_importance import compute_loss_increases
from fasttree._core.predictor.predictor import Predictor, count_raw_predictions
from fasttree._core.tree.packed_tree import PackedTree
from fasttree._core.tree.tree import Tree

OutOfBagRowGetter = Callable[[int], NDArray[np.uint32]]  # takes the index of a tree
TREES_PER_COVERAGE_CHECK = 8


def matches_training_sample(tree: Tree, X: FeatureMatrix, rows: NDArray[np.uint32]) -> bool:
    """Return whether each leaf of `tree` receives as many of `rows` as it was fitted on."""
    if isinstance(tree, PackedTree):  # reading its node arrays would keep them in memory
        is_leaf = tree.packed_arrays["feature"] == LEAF
        expected_counts = tree.packed_arrays["n_node_samples"]
    else:
        is_leaf, expected_counts = tree.is_leaf, tree.n_node_samples[tree.is_leaf]
    leaves = Predictor([tree]).apply(X, 1, rows)[:, 0]
    return np.array_equal(np.bincount(leaves, minlength=tree.node_count)[is_leaf], expected_counts)


def count_oob_trees(
    tree_count: int, get_oob_rows: OutOfBagRowGetter, row_count: int, *, stop_when_covered: bool
) -> NDArray[np.int32]:
    """Return the number of trees for which each row is out of bag.

    With `stop_when_covered`, counting may end as soon as every count is positive.
    """
    tree_counts = np.zeros(row_count, np.int32)
    for tree_index in range(tree_count):
        tree_counts[get_oob_rows(tree_index)] += 1
        is_check_due = (tree_index + 1) % TREES_PER_COVERAGE_CHECK == 0
        if stop_when_covered and is_check_due and tree_counts.all():
            break
    return tree_counts


def compute_oob_predictions(
    trees: Sequence[Tree],
    get_oob_rows: OutOfBagRowGetter,
    X: FeatureMatrix,
    thread_pool: ThreadPool,
) -> NDArray[np.float64]:
    """Return each row's mean leaf values over its out-of-bag trees, or NaN if it has none."""
    raw_output_count = count_raw_predictions(trees)
    sums, tree_counts = np.zeros((X.row_count, raw_output_count)), np.zeros(X.row_count)

    def predict_oob_rows(tree_index: int) -> tuple[NDArray[np.uint32], NDArray[np.float64]]:
        rows = get_oob_rows(tree_index)
        values = np.zeros((len(rows), raw_output_count))
        return rows, Predictor([trees[tree_index]]).add_predictions(X, values, 1, rows)

    # The trees are added in order, so that the rounding does not depend on the thread count.
    for start in range(0, len(trees), thread_pool.thread_count):
        tree_indices = range(start, min(start + thread_pool.thread_count, len(trees)))
        for rows, values in thread_pool.parallel_map(predict_oob_rows, tree_indices):
            sums[rows] += values
            tree_counts[rows] += 1
    return sums / np.where(tree_counts, tree_counts, np.nan)[:, None]


def compute_oob_importances(
    trees: Sequence[Tree],
    get_oob_rows: OutOfBagRowGetter,
    X: FeatureMatrix,
    targets: Targets,
    weights: NDArray[np.float64],
    seed: int,
    thread_pool: ThreadPool,
) -> NDArray[np.float64]:
    """Return the increase in weighted mean loss by tree and permuted feature.

    Rows whose entry in `weights` is 0 are ignored, and so are trees with no other out-of-bag row.
    """
    is_classifier, y = targets.labels is not None, targets.y_by_output
    has_weight = weights > 0

    def compute_tree_importances(tree_index: int) -> NDArray[np.float64] | None:
        rows = get_oob_rows(tree_index)
        rows = rows[has_weight[rows]]
        if not len(rows):
            return None
        nodes = trees[tree_index].unpack_nodes()
        permutation_seed = derive_seed(~seed % 2**64, tree_index)
        permuted_rows = rows[sample_permutation(permutation_seed, len(rows))]
        row_weights = weights[rows] / weights[rows].max()  # so that weighted losses stay finite
        predictions = nodes["value"].argmax(axis=2) if is_classifier else nodes["value"][:, :, 0]
        increases_by_output = [
            compute_loss_increases(
                trees[tree_index],
                nodes,
                np.array(output_predictions, np.float64),
                X.column_views,
                rows,
                permuted_rows,
                np.array(output_y, np.float64),
                row_weights,
                thread_pool.is_canceled,
                is_classifier=is_classifier,
            )
            for output_predictions, output_y in zip(predictions.T, y[rows].T, strict=True)
        ]
        return np.asarray(np.mean(increases_by_output, axis=0) / row_weights.sum())

    results = thread_pool.parallel_map(compute_tree_importances, range(len(trees)))
    importances = [result for result in results if result is not None]
    return np.array(importances).reshape(-1, X.feature_count)
