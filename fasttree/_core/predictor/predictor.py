"""Prediction with any sequence of trees, and the selection of the traversal.

All traversals give the same result, bit for bit. They differ in the input that they are fastest on:

- TILED copies batches of rows into a cache-friendly tile (tiled_traversal.pxd). It is the default
  for dense input. With few rows, it interleaves many trees instead of many rows.
- UNTILED interleaves rows and trees in the same way, but reads the input in place. It is selected
  if a row would use few of the values in a tile.
- PARTITION splits lists of rows, for small trees on wide float input (partition_traversal.pxd).
- SPARSE moves bitmasks of rows, for sparse input (sparse_traversal.pxd).
- SIMD evaluates every split for every row, for many small trees (simd_predictor.pyx). It gives raw
  predictions only, and no terminal nodes.
- SCALAR is a loop over trees and rows. It is the reference in tests, and is never selected.

In a multiway tree, a row stops at a split where its value is missing, and `average_over_branches`
continues from there (branch_averaging.pxd).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.cpu_dispatch import DispatchedModule
from fasttree._core.common.thread_pool import RowRangeTask, parallel_for_rows
from fasttree._core.common.tuning import get_tuning
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.predictor.split_quantization import build_simd_predictor
from fasttree._core.tree.tree import Tree
from fasttree._utils.caching import cached_property

if TYPE_CHECKING:
    from fasttree._core.predictor import traversal_predictor
    from fasttree._core.predictor.simd_predictor import SimdPredictor
else:
    traversal_predictor = DispatchedModule("fasttree._core.predictor.traversal_predictor")

Traversal = traversal_predictor.Traversal  # its members have the same values at every CPU level
SIMD_TRAVERSAL = Traversal.SIMD  # looking up an enum member is slow for one-row prediction

# Costs are in steps. A step is the move of one row from a node to a child.
TILE_LOADS_PER_STEP = 5  # values that are loaded into a tile in the time of one untiled step
SIMD_BINNING_COST_PER_ROW = 32
SIMD_COST_PER_TREE = 2
MIN_PARTITIONED_ROWS = 64  # with fewer, most of the lower nodes would receive at most one row
MIN_PARTITIONED_FEATURES = 100  # with fewer, each cache line of the input serves many splits
MAX_PARTITIONED_NODES_PER_SLOT = 8  # with more splits per feature, a tile is used often enough
FLOAT64 = np.dtype(np.float64)  # a dtype compares faster with a dtype than with a scalar type


class Predictor:
    """Predict with one tree, a forest or a boosted ensemble.

    Tree `k` adds its leaf's values to the raw predictions from column `k % trees_per_iteration` on.
    Construction is cheap: each kernel is built on first use and then cached. That takes no lock, so
    an instance can be shared by threads and inherited by a forked process.

    `traversal` overrides the automatic selection. A call raises ValueError if that traversal does
    not support the trees or the input.
    """

    def __init__(
        self,
        trees: Sequence[Tree],
        trees_per_iteration: int = 1,
        *,
        traversal: Traversal | None = None,
    ) -> None:
        self.trees, self.trees_per_iteration = tuple(trees), trees_per_iteration
        self.forced_traversal = traversal

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.trees, self.trees_per_iteration)

    @cached_property
    def raw_output_count(self) -> int:
        return count_raw_predictions(self.trees, self.trees_per_iteration)

    @property
    def wide_split_subtree_count(self) -> int:
        """The number of internal nodes that are children of a multiway tree's wide splits."""
        return self._traversal_kernel.wide_split_subtree_count

    @cached_property
    def _traversal_kernel(self) -> "traversal_predictor.TraversalPredictor":
        return traversal_predictor.TraversalPredictor(self.trees, self.trees_per_iteration)

    @cached_property
    def _simd_kernel(self) -> "SimdPredictor | None":
        return build_simd_predictor(self.trees)

    @cached_property
    def _default_dense_traversal(self) -> Traversal:
        kernel = self._traversal_kernel
        is_tile_unused = kernel.slot_count > TILE_LOADS_PER_STEP * kernel.estimated_step_count
        return Traversal.UNTILED if is_tile_unused else Traversal.TILED

    def supports_traversal(self, traversal: Traversal, X: FeatureMatrix) -> bool:
        """Return whether `traversal` can compute the raw predictions of all rows of `X`."""
        if traversal == SIMD_TRAVERSAL:
            return X.sparse is None and self._simd_kernel is not None
        return self._traversal_kernel.supports_traversal(traversal, X)

    def select_traversal(self, X: FeatureMatrix, row_count: int, *, allow_simd: bool) -> Traversal:
        """Return the traversal for `row_count` rows of `X`."""
        if (forced := self.forced_traversal) is not None:
            if not self.supports_traversal(forced, X) or (
                forced == SIMD_TRAVERSAL and not allow_simd
            ):
                raise ValueError(f"traversal={forced.name} does not support these trees and rows.")
            return forced
        if X.sparse is not None:
            is_supported = self.supports_traversal(Traversal.SPARSE, X)
            return Traversal.SPARSE if is_supported else Traversal.UNTILED
        if allow_simd:
            # With few rows or trees, binning the rows takes longer than another traversal.
            tuning = get_tuning()
            if (
                row_count >= tuning.min_simd_predictor_rows
                and len(self.trees) >= tuning.min_simd_predictor_trees
                and self.supports_traversal(SIMD_TRAVERSAL, X)
            ):
                return SIMD_TRAVERSAL
        if row_count >= MIN_PARTITIONED_ROWS and X.feature_count >= MIN_PARTITIONED_FEATURES:
            kernel = self._traversal_kernel
            are_trees_small = (
                kernel.node_count <= MAX_PARTITIONED_NODES_PER_SLOT * kernel.slot_count
            )
            if are_trees_small and self.supports_traversal(Traversal.PARTITION, X):
                return Traversal.PARTITION
        return self._default_dense_traversal

    def apply(
        self, X: FeatureMatrix, n_jobs: int | None, rows: NDArray[np.uint32] | None = None
    ) -> NDArray[np.intp]:
        """Return the terminal node of each of `rows` (default: all), with one column per tree.

        The terminal node is a leaf, or in a multiway tree, a split at which the row's value is
        missing or its branch is empty.
        """
        kernel, row_count = self._traversal_kernel, X.row_count if rows is None else len(rows)
        traversal = self.select_traversal(X, row_count, allow_simd=False)
        terminal_nodes = np.empty((row_count, len(self.trees)), np.intp)
        if row_count == 1:  # scheduling would take longer than the traversal
            kernel.apply(traversal, X, rows, terminal_nodes, 0, 1, None)
        else:
            task = partial(kernel.apply, traversal, X, rows, terminal_nodes)
            parallel_for_rows(task, row_count, kernel.cost_per_row, n_jobs)
        return terminal_nodes

    def add_predictions(
        self,
        X: FeatureMatrix,
        raw_predictions: NDArray[np.float64],
        n_jobs: int | None,
        rows: NDArray[np.uint32] | None = None,
        finish: RowRangeTask | None = None,
    ) -> NDArray[np.float64]:
        """Add the leaf values of `rows` (default: all) to `raw_predictions`, and return that array.

        Every traversal adds the trees in order, so the rounding is always the same. Each thread
        calls `finish(start, end)` for the rows that it has completed. A multiway tree adds its
        average over the branches.
        """
        shape = raw_predictions.shape
        if shape[1:] != (self.raw_output_count,) or raw_predictions.dtype != FLOAT64:
            raise ValueError(
                "The model's baseline or number of outputs does not match its trees: expected "
                f"float64 raw predictions with {self.raw_output_count} columns, got "
                f"{raw_predictions.dtype} with shape {shape}."
            )
        if self.trees[0].is_multiway:
            probabilities = self.average_over_branches(X, self.apply(X, n_jobs)[:, 0], n_jobs)
            raw_predictions += probabilities if rows is None else probabilities[rows]
            if finish is not None:
                finish(0, shape[0])
            return raw_predictions
        traversal = self.select_traversal(X, shape[0], allow_simd=rows is None)
        if traversal == SIMD_TRAVERSAL:
            assert self._simd_kernel is not None
            add_rows = partial(self._simd_kernel.add_predictions, X, raw_predictions)
            cost_per_row = SIMD_BINNING_COST_PER_ROW + SIMD_COST_PER_TREE * len(self.trees)
        else:
            kernel = self._traversal_kernel
            add_rows = partial(kernel.add_predictions, traversal, X, rows, raw_predictions)
            cost_per_row = kernel.cost_per_row

        if shape[0] == 1:  # scheduling would take longer than the traversal
            add_rows(0, 1, None)
            if finish is not None:
                finish(0, 1)
        else:
            task = add_rows if finish is None else partial(add_then_finish, add_rows, finish)
            parallel_for_rows(task, shape[0], cost_per_row, n_jobs)
        return raw_predictions

    def average_over_branches(
        self, X: FeatureMatrix, terminal_nodes: NDArray[np.intp], n_jobs: int | None
    ) -> NDArray[np.float64]:
        """Return a multiway tree's class probabilities, continuing from the result of `apply`."""
        kernel = self._traversal_kernel
        probabilities = np.empty((X.row_count, self.raw_output_count))
        task = partial(kernel.average_over_branches, X, terminal_nodes, probabilities)
        parallel_for_rows(task, X.row_count, kernel.cost_per_row, n_jobs)
        return probabilities

    def find_child(self, X: FeatureMatrix, node: int) -> int:
        """Return the child of the first tree's split `node` that row 0 goes to, or else `node`."""
        return self._traversal_kernel.find_child(X, node)


def add_then_finish(
    add_rows: Callable[[int, int, NDArray[np.intc] | None], object],
    finish: RowRangeTask,
    start: int,
    end: int,
    is_canceled: NDArray[np.intc] | None,
) -> None:
    add_rows(start, end, is_canceled)
    finish(start, end)


def count_raw_predictions(trees: Sequence[Tree], trees_per_iteration: int = 1) -> int:
    """Return the number of raw predictions of one row."""
    return trees_per_iteration * trees[0].n_outputs * trees[0].max_n_classes
