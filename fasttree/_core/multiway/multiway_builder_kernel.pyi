from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from fasttree._core.builder.subtree_buffer import SubtreeBuffer
from fasttree._core.data.targets import Targets
from fasttree._core.multiway.multiway_parameters import MultiwayParameters

@final
class PendingMultiwayNode:
    row_count: int

@final
class MultiwayBuildContext:
    def __init__(
        self,
        columns: NDArray[Any],
        targets: Targets,
        rows: NDArray[np.uint32],
        parameters: MultiwayParameters,
    ) -> None: ...
    def set_sorted_samples(
        self,
        feature: int,
        numeric_index: int,
        order: NDArray[np.intp],
        sorted_keys: NDArray[np.int64],
    ) -> None: ...
    def take_root_node(self) -> PendingMultiwayNode: ...

@final
class MultiwaySubtreeBuilder:
    def __init__(self, context: MultiwayBuildContext, is_canceled: NDArray[Any]) -> None: ...
    def build_subtree(
        self, pending_node: PendingMultiwayNode, *, single_step: bool
    ) -> SubtreeBuffer: ...
    def compute_impurity(self, pending_node: PendingMultiwayNode, criterion: int) -> float: ...
    def score_feature(
        self, pending_node: PendingMultiwayNode, feature: int
    ) -> tuple[float, float, float, float, tuple[float, tuple[int, int]] | None]: ...
