"""Construction of ID3 and C4.5 trees: presorting of the numeric features, and scheduling."""

import numpy as np

from fasttree._core.binning.training_cache import TrainingCache
from fasttree._core.builder.binary_builder import build_binary_tree
from fasttree._core.builder.subtree_scheduler import ParallelTreeBuilder, SubtreeTask
from fasttree._core.builder.tree_parameters import TreeParameters
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.criteria.registry import CRITERION_IDS
from fasttree._core.data.targets import Targets
from fasttree._core.multiway.multiway_builder_kernel import (
    MultiwayBuildContext,
    MultiwaySubtreeBuilder,
)
from fasttree._core.multiway.multiway_parameters import MultiwayParameters, make_id3_parameters
from fasttree._core.tree.node_arrays import NodeArrays


class MultiwayTreeBuilder(ParallelTreeBuilder[MultiwaySubtreeBuilder]):
    """Sorts each numeric feature once, and builds the subtrees on `thread_pool`."""

    max_serial_rows = 256

    def __init__(
        self,
        cache: TrainingCache,
        targets: Targets,
        parameters: MultiwayParameters,
        thread_pool: ThreadPool,
    ) -> None:
        self.thread_pool, self.value_count = thread_pool, targets.sum_count
        columns, rows = cache.feature_matrix.column_views, targets.row_indices
        self.context = MultiwayBuildContext(columns, targets, rows, parameters)

        def sort_feature(_: int, indexed_feature: tuple[int, int]) -> None:
            numeric_index, feature = indexed_feature
            order, sort_keys = cache.sort_feature(feature, rows)
            self.context.set_sorted_samples(feature, numeric_index, order, sort_keys)

        thread_pool.parallel_for(
            sort_feature, enumerate(np.flatnonzero(columns["category_count"] == 0).tolist())
        )
        self.root = SubtreeTask(self.context.take_root_node())

    def create_subtree_builder(self) -> MultiwaySubtreeBuilder:
        return MultiwaySubtreeBuilder(self.context, self.thread_pool.is_canceled)

    def run_subtree_task(
        self, thread_index: int, task: SubtreeTask, *, single_step: bool, pending_count: int
    ) -> None:
        task.set_subtree(
            self.get_subtree_builder(thread_index).build_subtree(
                task.pending_node, single_step=single_step
            )
        )


def build_multiway_tree(
    cache: TrainingCache,
    targets: Targets,
    parameters: MultiwayParameters,
    thread_pool: ThreadPool,
) -> NodeArrays:
    builder = MultiwayTreeBuilder(cache, targets, parameters, thread_pool)
    builder.build_all_subtrees()
    return builder.assemble_nodes()


def build_id3_tree(
    cache: TrainingCache,
    targets: Targets,
    max_depth: int,
    min_gain: float,
    thread_pool: ThreadPool,
) -> NodeArrays:
    """Build an ID3 tree.

    On numeric features without missing values, ID3 gives the same tree as CART with the entropy
    criterion, so the faster binary builder is used.
    """
    feature_matrix = cache.feature_matrix
    if (
        min_gain
        or feature_matrix.column_views["category_count"].any()
        or feature_matrix.has_missing_values()
    ):
        return build_multiway_tree(
            cache, targets, make_id3_parameters(targets, max_depth, min_gain), thread_pool
        )
    parameters = TreeParameters(
        criterion=CRITERION_IDS["entropy"],
        max_depth=max_depth,
        min_samples_split=2,
        min_samples_leaf=1,
        min_leaf_weight=0,
        total_weight=targets.total_weight,
        min_gain=0,
        max_features=feature_matrix.feature_count,
        uses_random_splits=False,
        min_category_rows=1,
        seed=0,
        monotonic_constraints=None,
        randomizes_ties=False,
    )
    nodes = build_binary_tree(cache, targets, parameters, targets.row_count, thread_pool)
    nodes["missing_go_to_left"][:] = 0  # a missing value goes to both branches
    return nodes
