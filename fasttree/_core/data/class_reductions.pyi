import numpy as np
from numpy.typing import NDArray

def argmax_with_tolerance(
    probabilities: NDArray[np.float64], class_order: NDArray[np.intp], tolerance: float
) -> NDArray[np.intp]: ...
def compute_compensated_class_sums(
    labels: NDArray[np.int32], weights: NDArray[np.float64], class_count: int
) -> NDArray[np.float64]: ...
