"""The hyperparameters of the multiway builder, and their values for ID3."""

from typing import TypedDict

import numpy as np

from fasttree._core.data.targets import Targets

# Covers the relative rounding error of fractional weights, so that a node whose minority weight is
# exactly half a row is always impure.
PURITY_TOLERANCE = 1e-9


class MultiwayParameters(TypedDict):
    """The hyperparameters. The keys are the fields of MultiwayParameterStruct."""

    is_c45: bool
    max_depth: int
    min_gain: float
    min_minority_weight: float
    min_cases: float
    min_gap: float
    high_cardinality_threshold: float
    total_weight: float
    declared_class_count: int


def make_id3_parameters(
    targets: Targets, max_depth: int = 0, min_gain: float = 0
) -> MultiwayParameters:
    weights = targets.selected_weights
    return MultiwayParameters(
        is_c45=False,
        max_depth=max_depth,
        min_gain=min_gain,
        # A node is pure if its minority weight is below half of the minimum row weight.
        min_minority_weight=(1 if weights is None else weights.min()) / 2 * (1 - PURITY_TOLERANCE),
        min_cases=0,
        min_gap=0,
        high_cardinality_threshold=np.inf,
        total_weight=targets.total_weight,
        declared_class_count=targets.sum_count,
    )
