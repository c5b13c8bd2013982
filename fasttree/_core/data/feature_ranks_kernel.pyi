from typing import Any

import numpy as np
from numpy.typing import NDArray

def read_sort_keys(
    columns: NDArray[Any], feature: int, rows: NDArray[np.uint32]
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]: ...
def fill_feature_ranks(
    columns: NDArray[Any],
    feature: int,
    sort_keys: NDArray[np.int64],
    order: NDArray[np.intp] | None,
    packed_ranks: NDArray[np.int32],
    row_bits: int,
) -> None: ...
