"""The interface through which single trees and forests build their binary trees."""

from typing import Protocol

from fasttree._core.binning.training_cache import TrainingCache
from fasttree._core.builder.binary_builder import build_binary_tree
from fasttree._core.builder.tree_parameters import TreeParameters
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.targets import Targets
from fasttree._core.tree.node_arrays import NodeArrays


class TreeBuilder(Protocol):
    """Builds binary trees on one set of feature values, which may be on other machines.

    The estimator validates the parameters, samples the rows and prunes the result. All builders
    must return the same splits for the same arguments.
    """

    def build_tree(
        self, targets: Targets, parameters: TreeParameters, max_leaves: int, thread_pool: ThreadPool
    ) -> NodeArrays:
        """Return an unpruned tree of at most `max_leaves` leaves for the rows of `targets`.

        Cross-validation calls this once per fold and a forest once per tree, possibly from several
        threads at a time. Each call has its own `targets`, and may use all of `thread_pool`.
        """


class LocalTreeBuilder:
    """The TreeBuilder for a feature matrix in the memory of this process."""

    def __init__(self, cache: TrainingCache) -> None:
        self.cache = cache

    def build_tree(
        self, targets: Targets, parameters: TreeParameters, max_leaves: int, thread_pool: ThreadPool
    ) -> NodeArrays:
        return build_binary_tree(self.cache, targets, parameters, max_leaves, thread_pool)
