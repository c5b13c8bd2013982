"""The hyperparameters of a binary tree, in the form that the builders read."""

from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.targets import Targets


class TreeParameters(TypedDict):
    """The fields of SplitterParameters (training_node.pxd), and two that BuildContext reads."""

    criterion: int
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_leaf_weight: float
    total_weight: float
    min_gain: float
    max_features: int
    uses_random_splits: bool
    min_category_rows: int
    seed: int
    monotonic_constraints: NDArray[np.int8] | None
    randomizes_ties: bool  # whether `seed` decides between features of equal gain (tie_breaker.pxd)


def adapt_parameters_to_sample(
    parameters: TreeParameters, sample: Targets, seed: int
) -> TreeParameters:
    """Return the parameters of a tree that is trained on `sample`, a resampling of the rows.

    The minimum row counts are unchanged, and `min_leaf_weight` stays the same fraction of the total
    weight.
    """
    total_weight, adapted = sample.total_weight, parameters.copy()
    adapted["min_leaf_weight"] *= total_weight / parameters["total_weight"]
    adapted["total_weight"], adapted["seed"] = total_weight, seed
    return adapted
