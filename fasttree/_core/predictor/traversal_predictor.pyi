from collections.abc import Sequence
from enum import IntEnum
from typing import cast, final

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.tree.tree import Tree

class Traversal(IntEnum):
    SCALAR = cast(int, ...)
    TILED = cast(int, ...)
    UNTILED = cast(int, ...)
    PARTITION = cast(int, ...)
    SPARSE = cast(int, ...)
    SIMD = cast(int, ...)

@final
class TraversalPredictor:
    def __init__(self, trees: Sequence[Tree], trees_per_iteration: int = 1) -> None: ...
    @property
    def node_count(self) -> int: ...
    @property
    def estimated_step_count(self) -> int: ...
    @property
    def cost_per_row(self) -> int: ...
    @property
    def slot_count(self) -> int: ...
    @property
    def wide_split_subtree_count(self) -> int: ...
    def supports_traversal(self, traversal: Traversal, X: FeatureMatrix) -> bool: ...
    def apply(
        self,
        traversal: Traversal,
        X: FeatureMatrix,
        rows: NDArray[np.uint32] | None,
        terminal_nodes: NDArray[np.intp],
        start: int,
        end: int,
        is_canceled: NDArray[np.intc] | None,
    ) -> None: ...
    def add_predictions(
        self,
        traversal: Traversal,
        X: FeatureMatrix,
        rows: NDArray[np.uint32] | None,
        raw_predictions: NDArray[np.float64],
        start: int,
        end: int,
        is_canceled: NDArray[np.intc] | None,
    ) -> None: ...
    def find_child(self, X: FeatureMatrix, node: int) -> int: ...
    def average_over_branches(
        self,
        X: FeatureMatrix,
        terminal_nodes: NDArray[np.intp],
        probabilities: NDArray[np.float64],
        start: int,
        end: int,
        is_canceled: NDArray[np.intc] | None,
    ) -> None: ...
