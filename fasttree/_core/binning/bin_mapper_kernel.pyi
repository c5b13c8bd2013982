from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from fasttree._core.binning.binned_arrays import BinnedMatrix, UnsampledValues

@disjoint_base
class BinMapper:
    def __init__(
        self,
        columns: NDArray[Any],
        binned: BinnedMatrix,
        sample_weights: NDArray[np.int64] | None = None,
        unsampled: UnsampledValues | None = None,
    ) -> None: ...
    def count_scratch_rows(self, feature_count: int) -> int: ...
    def fit_edges(
        self,
        sample_rows: NDArray[np.uint32],
        scratch: NDArray[np.int64],
        max_bin_count: int,
        start: int,
        end: int,
    ) -> None: ...
    def use_existing_edges(self) -> None: ...
    def bin_rows(
        self, start: int, end: int, selected_rows: NDArray[np.uint32] | None = None
    ) -> None: ...

def merge_bin_indices(
    first_bins: NDArray[np.uint8], second_bins: NDArray[np.uint8], max_bin_count: int
) -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.uint8]] | None: ...
