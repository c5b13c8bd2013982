from typing import Any

import numpy as np
from numpy.typing import NDArray

def has_valid_csr_indices(
    row_starts: NDArray[np.int64], features: NDArray[np.int32], feature_count: int
) -> bool: ...
def scatter_rows_to_columns(
    columns: NDArray[Any],
    csr_sort_keys: NDArray[np.int64],
    column_ends: NDArray[np.int64],
    rows: NDArray[np.uint32],
    sort_keys: NDArray[np.int64],
    start: int,
    end: int,
) -> None: ...
def sort_column_nonzeros(
    column_starts: NDArray[np.int64],
    rows: NDArray[np.uint32],
    sort_keys: NDArray[np.int64],
    start: int,
    end: int,
) -> None: ...
