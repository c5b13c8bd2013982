from typing import Final, final

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.feature_matrix import FeatureMatrix

MAX_SPLITS_PER_TREE: Final[int]
MAX_QUANTIZED_BINS: Final[int]
BIN_INDEX_BIAS: Final[int]
QUANTIZED_SPLIT_DTYPE: Final[np.dtype[np.void]]
CATEGORY_CONDITION_DTYPE: Final[np.dtype[np.void]]
TREE_OFFSETS_DTYPE: Final[np.dtype[np.void]]

@final
class SimdPredictor:
    def __init__(
        self,
        splits: NDArray[np.void],
        conditions: NDArray[np.void],
        categories: NDArray[np.uint8],
        leaf_values: NDArray[np.float64],
        tree_offsets: NDArray[np.void],
        used_features: NDArray[np.int32],
        bin_edges: list[NDArray[np.float64]],
    ) -> None: ...
    def add_predictions(
        self,
        X: FeatureMatrix,
        raw_predictions: NDArray[np.float64],
        start: int,
        end: int,
        is_canceled: NDArray[np.intc] | None,
    ) -> None: ...
