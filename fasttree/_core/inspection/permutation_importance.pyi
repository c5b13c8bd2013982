from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.tree.node_arrays import NodeArrays
from fasttree._core.tree.tree import Tree

def compute_loss_increases(
    tree: Tree,
    nodes: NodeArrays,
    predictions: NDArray[np.float64],
    columns: NDArray[Any],
    rows: NDArray[np.uint32],
    permuted_rows: NDArray[np.uint32],
    y: NDArray[np.float64],
    weights: NDArray[np.float64],
    is_canceled: NDArray[np.intc],
    *,
    is_classifier: bool,
) -> NDArray[np.float64]: ...
