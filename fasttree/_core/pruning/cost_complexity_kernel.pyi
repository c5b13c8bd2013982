from typing import Protocol, type_check_only

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.targets import Targets

# The fields of alpha_selection.ValidationFold. Importing that class would create an import cycle.
@type_check_only
class _ValidationFold(Protocol):
    @property
    def parent_indices(self) -> NDArray[np.int32]: ...
    @property
    def first_steps(self) -> NDArray[np.int32]: ...
    @property
    def node_values(self) -> NDArray[np.float64]: ...
    @property
    def rows(self) -> NDArray[np.uint32]: ...
    @property
    def leaf_indices(self) -> NDArray[np.int32]: ...

def compute_effective_alphas(
    subtree_end: NDArray[np.int32], gains: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.int32], NDArray[np.float64]]: ...
def find_pruned_leaves(
    subtree_end: NDArray[np.int32],
    node_alphas: NDArray[np.float64],
    step_alphas: NDArray[np.float64],
    leaves: NDArray[np.intp],
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]: ...
def sum_loss_changes(
    fold: _ValidationFold,
    targets: Targets,
    criterion: int,
    loss_unit: float,
    step_count: int,
    reference_step: int,
) -> NDArray[np.float64]: ...
