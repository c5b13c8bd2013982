from typing import Any, final

from numpy.typing import NDArray

from fasttree._core.binning.binned_arrays import BinnedMatrix
from fasttree._core.builder.subtree_buffer import SubtreeBuffer
from fasttree._core.builder.tree_parameters import TreeParameters
from fasttree._core.common.tuning import Tuning
from fasttree._core.data.feature_ranks import FeatureRanks
from fasttree._core.data.sparse_matrix import SortedColumns
from fasttree._core.data.targets import Targets

@final
class BuildContext:
    max_presorted_rows: int
    histogram_bytes: int
    def __init__(
        self,
        columns: NDArray[Any],
        targets: Targets,
        parameters: TreeParameters,
        strategy: int,
        max_presorted_rows: int,
        tuning: Tuning,
        *,
        binned: BinnedMatrix | None,
        ranks: FeatureRanks | None,
        sorted_columns: SortedColumns | None,
        row_major_copy: NDArray[Any] | None,
    ) -> None: ...
    def create_root(self, serialized_node: bytes | None = None) -> PendingNode: ...

@final
class PendingNode:
    row_count: int
    needs_sibling_subtraction: bool
    def __init__(self, context: BuildContext) -> None: ...
    def subtract_sibling_histogram(self, sibling: PendingNode, byte_count: int) -> None: ...
    def free_histogram(self) -> None: ...

@final
class BinarySubtreeBuilder:
    def __init__(self, context: BuildContext, is_canceled: NDArray[Any]) -> None: ...
    def accumulate_histogram(self, pending_node: PendingNode, start: int, end: int) -> None: ...
    def build_subtree(
        self,
        pending_node: PendingNode,
        min_gain: float,
        *,
        single_step: bool,
        defers_large_histograms: bool = False,
    ) -> SubtreeBuffer: ...
    def list_upper_bounds(
        self,
        pending_node: PendingNode,
        feature: int,
        *,
        missing_go_to_left: bool,
        value_limits: tuple[float, float] | None = None,
    ) -> list[float]: ...
