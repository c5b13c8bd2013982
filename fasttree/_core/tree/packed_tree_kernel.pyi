import numpy as np
from numpy.typing import NDArray

from fasttree._core.tree.node_arrays import NodeArrays

def compact_pure_leaves(
    leaf_values: NDArray[np.float64], sole_classes: NDArray[np.int32], *, is_classifier: bool
) -> int: ...
def unpack_splits(
    splits: NodeArrays,
    feature_kinds: NDArray[np.uint8],
    category_counts: NDArray[np.int32],
    nodes: NodeArrays,
) -> None: ...
def unpack_node_statistics(
    value_indices: NDArray[np.int32],
    leaf_values: NDArray[np.float64],
    criterion: int,
    nodes: NodeArrays,
) -> None: ...
