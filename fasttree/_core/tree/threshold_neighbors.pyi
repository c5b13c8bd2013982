import numpy as np
from numpy.typing import NDArray

def round_threshold(threshold: float, lower: float, upper: float) -> float: ...
def replace_neighbors(
    neighbor_bits: NDArray[np.int64],
    features: NDArray[np.int32],
    feature_kinds: NDArray[np.uint8],
    category_counts: NDArray[np.int32],
    is_multiway: bool,
    is_random: bool,
) -> None: ...
