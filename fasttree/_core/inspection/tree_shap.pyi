from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from fasttree._core.tree.node_arrays import NodeArrays
from fasttree._core.tree.tree import Tree

@final
class TreeShapExplainer:
    def __init__(self, feature_count: int, max_tree_count: int) -> None: ...
    def add_tree(
        self, tree: Tree, nodes: NodeArrays, values: NDArray[np.float64], first_raw_output: int
    ) -> None: ...
    def add_shap_values(
        self,
        columns: NDArray[Any],
        shap_values: NDArray[np.float64],
        is_canceled: NDArray[np.intc],
        start: int,
        end: int,
    ) -> None: ...
