"""Conversion of a fasttree model to a TreeExplainer of the shap package."""

from typing import Any

import numpy as np


def make_shap_explainer(model: Any) -> Any:
    """Return an explainer for a model of binary trees with threshold splits only."""
    import shap

    fitted_model, trees = model._fitted_model, []
    for tree_index, tree in enumerate(fitted_model.trees):
        values = tree.value.reshape(tree.node_count, -1) / fitted_model.divisor
        if fitted_model.trees_per_iteration > 1:
            values = values * (
                np.arange(fitted_model.trees_per_iteration)
                == tree_index % fitted_model.trees_per_iteration
            )
        left, right = tree.children_left, tree.children_right
        trees.append(
            {
                "children_left": left,
                "children_right": right,
                "children_default": np.where(tree.missing_go_to_left, left, right),
                "features": tree.feature,
                "thresholds": tree.threshold.copy(),
                "values": values,
                "node_sample_weight": tree.weighted_n_node_samples.copy(),
            }
        )
    offset = 0 if fitted_model.baseline is None else fitted_model.baseline.copy()
    return shap.TreeExplainer({"trees": trees, "base_offset": offset, "input_dtype": np.float64})
