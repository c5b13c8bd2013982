from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from fasttree._core.binning.binned_arrays import BinnedMatrix
from fasttree._core.data.targets import Targets
from fasttree._core.distributed.wire_format import BIN_ENTRY_DTYPE as BIN_ENTRY_DTYPE

@disjoint_base
class DataPartition:
    def __init__(
        self, columns: NDArray[Any], binned: BinnedMatrix | None, targets: Targets, criterion: int
    ) -> None: ...
    def sort_root_rows(
        self, selected_rows: NDArray[np.uint32] | None, row_count: int
    ) -> NDArray[np.uint32]: ...
    def select_node(
        self, rows: NDArray[np.uint32], serialized_node: bytes | None = None
    ) -> None: ...
    def run_scale_pass(self, pass_index: int) -> tuple[float, float, float, float]: ...
    def compute_target_sums(self, sums: NDArray[np.int64]) -> None: ...
    def accumulate_histogram(self, histogram: NDArray[np.int64]) -> None: ...
    def partition_rows(
        self,
        feature: int,
        lower_neighbor: int,
        *,
        missing_go_to_left: bool,
        is_at_bin_edge: bool,
        category_goes_left: NDArray[np.uint8] | None,
    ) -> int: ...
    def process_requests(
        self,
        requests: NDArray[Any],
        sub_bin_offsets: NDArray[np.int64],
        start: int,
        end: int,
        histogram: NDArray[np.int64],
        min_keys: NDArray[np.int64],
        max_keys: NDArray[np.int64],
    ) -> None: ...
    def take_fetched_entries(self) -> NDArray[Any]: ...

def count_histogram_words(targets: Targets, bin_count: int) -> int: ...
