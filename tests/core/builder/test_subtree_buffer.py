"""A subtree buffer checks the node arrays before it writes to them."""

import numpy as np
import pytest

from fasttree._core.binning.training_cache import TrainingCache
from fasttree._core.builder.binary_builder import BinaryTreeBuilder
from fasttree._core.builder.tree_parameters import TreeParameters
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.criteria.registry import CRITERION_IDS
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.targets import Targets
from fasttree._core.tree.node_arrays import allocate_node_arrays


@pytest.fixture
def stump():
    """The buffer of a tree with three nodes and two classes."""
    targets = Targets(np.array([0, 1], np.int32), None, None, 2, 2)
    parameters = TreeParameters(
        criterion=CRITERION_IDS["gini"],
        max_depth=1,
        min_samples_split=2,
        min_samples_leaf=1,
        min_leaf_weight=0,
        total_weight=2,
        min_gain=0,
        max_features=1,
        uses_random_splits=False,
        min_category_rows=1,
        seed=0,
        monotonic_constraints=None,
        randomizes_ties=False,
    )
    feature_matrix = FeatureMatrix(np.array([[0.0], [1.0]]))
    builder = BinaryTreeBuilder(
        TrainingCache(feature_matrix), targets, parameters, ThreadPool(1), node_by_node=False
    )
    builder.build_all_subtrees()
    return builder.root.subtree


def test_nodes_are_written_at_offset(stump):
    nodes = allocate_node_arrays(4, 2, 0)
    stump.write_nodes(nodes, 1, 0)
    assert nodes["subtree_end"][1:].tolist() == [4, 3, 4]
    assert nodes["value"][1:, 0].tolist() == [[0.5, 0.5], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("value_count", "node_offset", "category_offset", "message"),
    [
        (2, 2, 0, "node_offset=2"),
        (2, -1, 0, "node_offset=-1"),
        (2, 0, 1, "category_offset=1"),
        (3, 0, 0, "2 values per node, got 3"),
    ],
)
def test_mismatched_node_arrays_raise(stump, value_count, node_offset, category_offset, message):
    with pytest.raises(ValueError, match=message):
        stump.write_nodes(allocate_node_arrays(4, value_count, 0), node_offset, category_offset)
