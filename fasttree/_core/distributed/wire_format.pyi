from typing import Final

import numpy as np

REFINEMENT_REQUEST_DTYPE: Final[np.dtype[np.void]]
BIN_ENTRY_DTYPE: Final[np.dtype[np.void]]
MAX_REQUESTED_SUB_BINS: Final[int]

def describe_binary_layouts() -> dict[str, tuple[int, list[tuple[str, str, int]]]]: ...
