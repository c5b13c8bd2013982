from enum import IntEnum
from typing import cast

import numpy as np
from numpy.typing import NDArray

class SplitType(IntEnum):
    NO_SPLIT = cast(int, ...)
    THRESHOLD_SPLIT = cast(int, ...)
    LARGE_INTEGER_SPLIT = cast(int, ...)
    MISSING_VALUE_SPLIT = cast(int, ...)
    CATEGORICAL_SPLIT = cast(int, ...)

def get_split_types(
    features: NDArray[np.int32], thresholds: NDArray[np.float64], feature_kinds: NDArray[np.uint8]
) -> NDArray[np.uint8]: ...
