import numpy as np
from numpy.typing import NDArray

def apply_logistic(
    raw_predictions: NDArray[np.float64], probabilities: NDArray[np.float64], start: int, end: int
) -> None: ...
def apply_softmax(raw_predictions: NDArray[np.float64], start: int, end: int) -> None: ...
