"""Minimal cost-complexity pruning of a binary tree, with a fixed or a cross-validated alpha."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.builder.tree_parameters import TreeParameters
from fasttree._core.common.enums import LEAF
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.sampling import assign_stratified_folds
from fasttree._core.data.targets import Targets
from fasttree._core.predictor.predictor import Predictor
from fasttree._core.pruning.alpha_selection import (
    RELATIVE_TOLERANCE,
    FoldScorer,
    ValidationFold,
    select_pruning_step,
)
from fasttree._core.pruning.cost_complexity_kernel import (
    compute_effective_alphas,
    find_pruned_leaves,
)
from fasttree._core.tree.node_arrays import NodeArrays, collapse_subtrees
from fasttree._core.tree.tree import Tree

PRUNING_FOLD_COUNT = 10
# Up to this size, fitting one fold per thread is faster than fitting each fold with all threads.
MAX_FOLD_PARALLEL_ELEMENTS = 2**22


class CostComplexityPruner:
    """The order in which a tree's splits are removed as alpha, the penalty per leaf, increases."""

    def __init__(self, nodes: NodeArrays) -> None:
        self.nodes = nodes
        self.effective_alphas, self.removed_split_counts, self.removed_gains = (
            compute_effective_alphas(nodes["subtree_end"], nodes["gain"])
        )

    def prune(self, alpha: float) -> NodeArrays:
        """Return the tree that is optimal for `alpha`. An alpha of 0 removes no split."""
        if alpha > 0:
            return collapse_subtrees(self.nodes, self.effective_alphas > alpha)
        return self.nodes

    def compute_pruning_path(
        self,
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.intp]]:
        """Return alpha, the total leaf impurity and the leaf count after each pruning step.

        The first item of each array describes the unpruned tree.
        """
        step_nodes = np.flatnonzero(self.removed_split_counts)
        step_nodes = step_nodes[np.argsort(self.effective_alphas[step_nodes], kind="stable")]
        weights, is_leaf = self.nodes["weighted_n_node_samples"], self.nodes["feature"] == LEAF
        impurity = np.sum((self.nodes["impurity"] * (weights / weights[0]))[is_leaf])
        leaf_count = np.count_nonzero(is_leaf)
        return (
            np.concatenate([[0], self.effective_alphas[step_nodes]]),
            np.cumsum(np.concatenate([[impurity], self.removed_gains[step_nodes]])),
            np.cumsum(np.concatenate([[leaf_count], -self.removed_split_counts[step_nodes]])),
        )


class CrossValidatedPath(NamedTuple):
    """The pruning path with its validation losses. The arrays have an item per distinct alpha."""

    alphas: NDArray[np.float64]  # ascending
    leaf_counts: NDArray[np.intp]
    losses: NDArray[np.float64]
    standard_errors: NDArray[np.float64]  # of the paired difference from the minimum loss
    selected_index: int


def cross_validate_pruning_path(
    pruner: CostComplexityPruner,
    build_tree: Callable[[Targets, ThreadPool], NodeArrays],
    X: FeatureMatrix,
    targets: Targets,
    parameters: TreeParameters,
    thread_pool: ThreadPool,
) -> CrossValidatedPath:
    """Estimate the loss at each alpha of `pruner` by cross-validation, and select one alpha.

    `build_tree` fits an unpruned tree to the training rows of one fold.
    """
    alphas, _, leaf_counts = pruner.compute_pruning_path()
    # An alpha of 0 prunes nothing, so splits with no gain are removed at the next larger alpha.
    alphas[1:] = np.maximum(alphas[1:], np.finfo(float).tiny)
    is_last_tie = np.append(alphas[1:] > alphas[:-1] * (1 + RELATIVE_TOLERANCE), True)
    alphas, leaf_counts = alphas[is_last_tie], leaf_counts[is_last_tie]
    # Each step is evaluated at the geometric mean of the interval of alphas that give its tree.
    step_alphas = np.append(np.sqrt(alphas[:-1]) * np.sqrt(alphas[1:]), np.inf)

    rows, weights = targets.row_indices, targets.weights
    fold_indices = assign_stratified_folds(targets, PRUNING_FOLD_COUNT, parameters["seed"])
    fold_count = min(PRUNING_FOLD_COUNT, len(rows)) if len(rows) > 1 else 0
    normalized_targets = targets._replace(
        weights=None if weights is None else weights / targets.total_weight * len(rows)
    )
    # The squares of squared errors could overflow or underflow, so losses are relative to the root.
    loss_unit = 1.0 if targets.labels is not None else float(pruner.nodes["impurity"][0]) or 1.0

    def fit_fold(fold_index: int, fold_pool: ThreadPool) -> ValidationFold:
        training_targets = targets.select_rows(rows[fold_indices != fold_index])
        tree = Tree.from_feature_matrix(X, build_tree(training_targets, fold_pool))
        validation_rows = rows[fold_indices == fold_index]
        leaves = Predictor([tree]).apply(X, fold_pool.thread_count, validation_rows)[:, 0]
        leaves, sorted_rows = np.divmod(np.sort(leaves << 32 | validation_rows), 2**32)
        nodes, parents, first_steps, leaf_indices = find_pruned_leaves(
            tree.subtree_end, CostComplexityPruner(tree.nodes).effective_alphas, step_alphas, leaves
        )
        node_values = tree.value.take(nodes, axis=0)
        return ValidationFold(
            parents, first_steps, node_values, sorted_rows.astype(np.uint32), leaf_indices
        )

    if X.work_size <= MAX_FOLD_PARALLEL_ELEMENTS:
        folds = thread_pool.parallel_map(
            lambda fold_index: fit_fold(fold_index, ThreadPool(1, thread_pool)), range(fold_count)
        )
    else:
        folds = [fit_fold(fold_index, thread_pool) for fold_index in range(fold_count)]

    scorer = FoldScorer(folds, normalized_targets, loss_unit, len(alphas), thread_pool)
    losses, standard_errors, selected_index = select_pruning_step(scorer, parameters["criterion"])
    return CrossValidatedPath(
        alphas, leaf_counts, losses * loss_unit, standard_errors * loss_unit, selected_index
    )
