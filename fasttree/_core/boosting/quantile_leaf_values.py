"""The leaf values of the pinball loss, which has a hessian of 0 and therefore no Newton step."""

import numpy as np
from numpy.typing import NDArray

from fasttree._core.boosting.loss import LeafResiduals
from fasttree._core.boosting.weighted_quantile import compute_weighted_quantile
from fasttree._core.common.enums import LEAF
from fasttree._core.tree.node_arrays import NodeArrays

MIN_RELATIVE_LOSS_DECREASE = 1e-10  # a smaller decrease may be the rounding error of the sums


def set_quantile_leaf_values(
    nodes: NodeArrays,
    leaves: list[LeafResiduals],
    quantile: float,
    learning_rate: float,
    monotonic_constraints: NDArray[np.int8] | None,
) -> None:
    """Set each leaf's value to `learning_rate` times the quantile of its residuals."""
    values = nodes["value"][:, 0, 0]
    for node, residuals, weights in leaves:
        values[node] = learning_rate * compute_weighted_quantile(residuals, weights, quantile)
    if monotonic_constraints is None:
        return
    clipped = enforce_monotonic_constraints(
        values, nodes, monotonic_constraints, only_toward_zero=False
    )
    # Clipping toward 0 cannot increase the loss, but converges more slowly, so it is the fallback.
    if not np.array_equal(clipped, values):
        initial_loss = compute_pinball_loss(np.zeros_like(values), leaves, quantile)
        max_loss = initial_loss * (1 - MIN_RELATIVE_LOSS_DECREASE)
        if compute_pinball_loss(clipped, leaves, quantile) > max_loss:
            clipped = enforce_monotonic_constraints(
                values, nodes, monotonic_constraints, only_toward_zero=True
            )
    values[:] = clipped


def compute_pinball_loss(
    values: NDArray[np.float64], leaves: list[LeafResiduals], quantile: float
) -> float:
    """Return the weighted pinball loss after adding `values`, which are indexed by node."""
    total = 0.0
    for node, residuals, weights in leaves:
        errors = residuals - values[node]
        losses = np.maximum(quantile * errors, (quantile - 1) * errors)
        total += float((losses if weights is None else losses * weights).sum())
    return total


def enforce_monotonic_constraints(
    values: NDArray[np.float64],
    nodes: NodeArrays,
    monotonic_constraints: NDArray[np.int8],
    *,
    only_toward_zero: bool,
) -> NDArray[np.float64]:
    """Return the leaf values, clipped so that each constrained split's subtrees are in order."""
    values, ends = values.copy(), nodes["subtree_end"].tolist()
    is_leaf, weights = nodes["feature"] == LEAF, nodes["weighted_n_node_samples"]
    for node, feature in enumerate(nodes["feature"].tolist()):
        if feature == LEAF or not monotonic_constraints[feature]:
            continue
        children = [node + 1, ends[node + 1]][:: monotonic_constraints[feature]]
        # The leaves of the subtree that must have the lower values, and those of the other.
        lower, upper = (child + np.flatnonzero(is_leaf[child : ends[child]]) for child in children)
        means = [np.average(values[leaves], weights=weights[leaves]) for leaves in (lower, upper)]
        limit = sum(means) / 2
        if only_toward_zero:
            limit = min(max(limit, min(values[lower].max(), 0)), max(values[upper].min(), 0))
        values[lower], values[upper] = values[lower].clip(max=limit), values[upper].clip(min=limit)
    return values
