from collections.abc import Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.binned_arrays import BinnedMatrix
from fasttree._core.builder.subtree_buffer import SubtreeBuffer
from fasttree._core.builder.tree_parameters import TreeParameters
from fasttree._core.data.targets import Targets
from fasttree._core.distributed.partition_tasks import RefinementResponse

@final
class SplitCoordinator:
    histogram_word_count: int
    scale_passes: Sequence[int]
    impurity_passes: Sequence[int]
    def __init__(
        self,
        columns: NDArray[Any],
        binned: BinnedMatrix,
        targets: Targets,
        parameters: TreeParameters,
    ) -> None: ...
    def create_root(self, row_count: int) -> NodeSearchState: ...
    def take_deferred_refinements(self) -> NDArray[np.int64]: ...
    def apply_response(
        self,
        search_states: list[NodeSearchState],
        refinements: NDArray[np.int64],
        request_indices: NDArray[np.int64],
        requests: NDArray[Any],
        sub_bin_offsets: NDArray[np.int64],
        response: RefinementResponse,
    ) -> None: ...

@final
class NodeSearchState:
    row_count: int
    depth: int
    has_scale: bool
    is_leaf: bool
    min_candidate_gain: float
    histogram: NDArray[np.int64] | None
    partition_arguments: dict[str, Any] | None
    def __init__(self, coordinator: SplitCoordinator) -> None: ...
    def serialize_state(self) -> bytes: ...
    def apply_pass_result(self, pass_index: int, merged: Sequence[float]) -> None: ...
    def set_rescaled_sums(self, sums: NDArray[np.int64]) -> None: ...
    def start_search(self, histogram: NDArray[np.int64]) -> None: ...
    def continue_search(self, node_index: int) -> bool: ...
    def finalize_node(self) -> SubtreeBuffer: ...
