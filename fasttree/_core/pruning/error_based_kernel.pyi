from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.targets import Targets
from fasttree._core.tree.tree import Tree

def estimate_added_errors(
    weight: float, errors: float, confidence: float, z_score: float
) -> float: ...

@final
class ErrorBasedPruner:
    def __init__(
        self,
        tree: Tree,
        columns: NDArray[Any],
        targets: Targets,
        confidence: float,
        z_score: float,
        is_canceled: NDArray[np.intc],
        *,
        uses_subtree_raising: bool,
    ) -> None: ...
    def prune(self) -> dict[str, NDArray[Any]]: ...
