from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

COLUMN_VIEW_DTYPE: Final[np.dtype[np.void]]

def build_column_views(feature_matrix: Any) -> NDArray[Any]: ...
