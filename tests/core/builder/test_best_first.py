"""The stopping rule that predicts which splits best-first growth can select."""

import numpy as np
import pytest

from fasttree import DecisionTreeRegressor
from fasttree._core.builder.best_first import BestFirstGainLimit


def list_path_gains(tree):
    """Return the minimum gain on the path to each split of `tree`."""
    path_gains, stack = [], [(0, np.inf)]
    while stack:
        node, parent_gain = stack.pop()
        if tree.feature[node] >= 0:
            path_gains.append(min(parent_gain, tree.gain[node]))
            stack += [(child, path_gains[-1]) for child in tree.children(node)]
    return path_gains


def test_gain_limit_is_zero_until_enough_splits_are_known():
    limit = BestFirstGainLimit(max_leaves=3)
    limit.add_split(5.0)
    assert limit.get_min_gain() == 0
    limit.add_split(2.0)
    assert 2.0 * (1 - 1e-8) < limit.get_min_gain() < 2.0


@pytest.mark.parametrize("max_leaves", [2, 7, 40])
def test_gain_limit_equals_lowest_selected_path_gain(max_leaves):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 3)), rng.normal(size=300)
    limit = BestFirstGainLimit(max_leaves)
    for path_gain in list_path_gains(DecisionTreeRegressor().fit(X, y).tree_):
        limit.add_split(path_gain)
    selected_gains = list_path_gains(
        DecisionTreeRegressor(max_leaf_nodes=max_leaves).fit(X, y).tree_
    )
    assert limit.get_min_gain() <= min(selected_gains)
    assert limit.get_min_gain() == pytest.approx(min(selected_gains), rel=1e-8)
