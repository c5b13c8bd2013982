"""Exact SHAP values of a sequence of trees.

This module batches the trees and distributes the rows over threads. The algorithm is in
shap_traversal.pxd.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.cpu_dispatch import DispatchedModule
from fasttree._core.common.enums import LEAF
from fasttree._core.common.thread_pool import ThreadPool, choose_thread_count
from fasttree._core.common.tuning import get_tuning
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.predictor.predictor import count_raw_predictions
from fasttree._core.tree.tree import Tree

if TYPE_CHECKING:
    from fasttree._core.inspection import tree_shap
else:
    tree_shap = DispatchedModule("fasttree._core.inspection.tree_shap")

NODES_PER_BATCH = 2**17  # bounds the memory of the trees that are unpacked at one time
SHAP_ROWS_PER_CHUNK = 2048
NODE_VISITS_PER_ELEMENT = 4  # converts visits of a row to a node to choose_thread_count's unit


class ShapExplainer:
    """Explain the raw predictions `(baseline + sum of the trees' leaf values) / divisor`.

    Construction is cheap, and threads may share an instance. For trees that fit in one batch, the
    instance caches the kernel, so keeping it speeds up repeated calls on a few rows.
    """

    def __init__(
        self,
        trees: Sequence[Tree],
        trees_per_iteration: int = 1,
        baseline: NDArray[np.float64] | None = None,
        divisor: int = 1,
    ) -> None:
        self.trees, self.trees_per_iteration = tuple(trees), trees_per_iteration
        self.baseline, self.divisor = baseline, divisor
        self._kernel_by_cpu_level: dict[str, tree_shap.TreeShapExplainer] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ShapExplainer, (self.trees, self.trees_per_iteration, self.baseline, self.divisor)

    @property
    def _is_binary_probability(self) -> bool:
        """Whether the two raw outputs sum to 1, so that their SHAP values are opposite."""
        return self.trees[0].n_outputs == 1 and self.trees[0].max_n_classes == 2

    def compute_shap_values(self, X: FeatureMatrix, n_jobs: int | None) -> NDArray[np.float64]:
        """Return an array of shape (rows, features), with a last axis for several raw outputs."""
        raw_output_count = count_raw_predictions(self.trees, self.trees_per_iteration)
        shap_values = np.zeros((X.row_count, X.feature_count, raw_output_count))
        visit_count = X.row_count * sum(tree.node_count for tree in self.trees)
        thread_count = choose_thread_count(n_jobs, visit_count // NODE_VISITS_PER_ELEMENT)
        with ThreadPool(thread_count) as thread_pool:
            for kernel in self._iterate_kernels():
                accumulate_shap_values(kernel, X, shap_values, thread_pool)
        if self._is_binary_probability:
            shap_values[..., 0] -= shap_values[..., 1]
        if self.divisor > 1:
            shap_values /= self.divisor
        return shap_values if raw_output_count > 1 else shap_values[..., 0]

    def compute_expected_value(self) -> float | NDArray[np.float64]:
        """Return the raw prediction with the leaves of each tree averaged by training weight."""
        expected = np.zeros(count_raw_predictions(self.trees, self.trees_per_iteration))
        if self.baseline is not None:
            expected += self.baseline
        for tree_index, tree in enumerate(self.trees):
            nodes = tree.unpack_nodes()
            weights, is_leaf = nodes["weighted_n_node_samples"], nodes["feature"] == LEAF
            fractions = weights[is_leaf] / weights[0] if tree.node_count > 1 else np.ones(1)
            mean = np.einsum("i,ijk->jk", fractions, nodes["value"][is_leaf]).ravel()
            expected[tree_index % self.trees_per_iteration :][: len(mean)] += mean
        expected /= self.divisor
        return expected if len(expected) > 1 else float(expected[0])

    def _iterate_kernels(self) -> Iterator["tree_shap.TreeShapExplainer"]:
        """Yield one kernel for each batch of about NODES_PER_BATCH nodes."""
        node_ends = list(accumulate(tree.node_count for tree in self.trees))
        tree_indices = range(len(self.trees))
        if node_ends[-1] >= NODES_PER_BATCH:
            for _, batch in groupby(tree_indices, lambda i: node_ends[i] // NODES_PER_BATCH):
                yield self._build_kernel(list(batch))
            return
        cpu_level = get_tuning().cpu_level
        if cpu_level not in self._kernel_by_cpu_level:
            self._kernel_by_cpu_level[cpu_level] = self._build_kernel(tree_indices)
        yield self._kernel_by_cpu_level[cpu_level]

    def _build_kernel(self, tree_indices: Sequence[int]) -> "tree_shap.TreeShapExplainer":
        kernel = tree_shap.TreeShapExplainer(self.trees[0].n_features, len(tree_indices))
        skipped_output_count = int(self._is_binary_probability)
        for tree_index in tree_indices:
            tree = self.trees[tree_index]
            nodes = tree.unpack_nodes()
            values = nodes["value"].reshape(tree.node_count, -1)[:, skipped_output_count:]
            # Subtracting a constant changes no SHAP value, and avoids cancellation when the values
            # are large. Class probabilities are not centered, because the kernel skips their zeros.
            if abs(values).max() > 1:
                values = values - np.median(values[nodes["feature"] == LEAF], axis=0)
            first_raw_output = tree_index % self.trees_per_iteration + skipped_output_count
            kernel.add_tree(tree, nodes, np.ascontiguousarray(values), first_raw_output)
        return kernel


def accumulate_shap_values(
    kernel: "tree_shap.TreeShapExplainer",
    X: FeatureMatrix,
    shap_values: NDArray[np.float64],
    thread_pool: ThreadPool,
) -> None:
    """Add the contributions of the trees in `kernel` to `shap_values`."""
    add_rows = partial(kernel.add_shap_values, X.column_views, shap_values, thread_pool.is_canceled)
    thread_pool.parallel_for_range(
        lambda _, start, end: add_rows(start, end), X.row_count, SHAP_ROWS_PER_CHUNK
    )
