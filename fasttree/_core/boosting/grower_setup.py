"""The inputs of LeafwiseGrower: its parameters, its memory, and the division of its work."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.binned_arrays import BinnedMatrix
from fasttree._core.boosting.feature_groups import FeatureGroups, build_feature_groups
from fasttree._core.boosting.loss import LossState
from fasttree._core.boosting.reducer import Reducer
from fasttree._core.boosting.row_roles import EXCLUDED_ROW, IN_BAG_ROW, VALIDATION_ROW
from fasttree._core.common.huge_pages import allocate_on_huge_pages
from fasttree._core.common.tuning import get_tuning
from fasttree._core.data.targets import Targets

# Estimated costs of the split search, in units of the cost of one bin.
SEARCH_COST_PER_FEATURE = 32
SEARCH_COST_PER_CATEGORY = 8
SEARCH_COST_PER_GROUP_BIN = 0.5


class BoostingParameters(NamedTuple):
    """Gains and hessians are in the units of the normalized sample weights."""

    learning_rate: float
    subsample: float  # the fraction of the training rows that each iteration samples
    max_leaves: int
    max_depth: int
    min_samples_leaf: int
    min_gain: float
    min_hessian: float  # of a leaf
    pseudo_count: float  # the hessian of one sample; see leaf_values.pxd
    l2_regularization: float
    category_smoothing: float  # added to a category's hessian sum when categories are sorted
    min_category_rows: int  # categories with fewer rows are not separated from each other
    feature_fraction: float
    max_path_features: int  # the number of distinct features on a path from the root
    interaction_sets: NDArray[np.uint8] | None  # [set, feature]; one set must contain each path
    monotonic_constraints: NDArray[np.int8] | None  # [feature]


class GrowerSetup(NamedTuple):
    loss_state: LossState
    columns: NDArray[Any]
    binned: BinnedMatrix
    feature_groups: FeatureGroups
    row_roles: NDArray[np.uint8]
    gradients: NDArray[np.int64]  # [row, 2], uninitialized
    reducer: Reducer | None
    # With a reducer, these three are the sums over all trainers.
    training_row_count: int
    training_weight: float
    total_weight: float  # of the training and validation rows
    shard_count: int
    thread_group_offsets: NDArray[np.intp]  # [thread + 1]: the first group that each one searches
    max_feature_parallel_rows: int  # histograms of smaller nodes are built by feature, not by shard
    min_cached_histogram_rows: int
    max_cached_histogram_bytes: int


def create_grower_setup(
    columns: NDArray[Any],
    binned: BinnedMatrix,
    loss_state: LossState,
    training: Targets,
    validation: Targets | None,
    thread_count: int,
    reducer: Reducer | None,
) -> GrowerSetup:
    """Allocate the grower's memory. `training` and `validation` select rows of `loss_state`."""
    tuning, row_count = get_tuning(), len(binned.by_row)
    row_roles = np.full(row_count, EXCLUDED_ROW, np.uint8)
    training_rows = slice(None) if training.selected_rows is None else training.selected_rows
    row_roles[training_rows] = IN_BAG_ROW
    if validation is not None:
        row_roles[validation.row_indices] = VALIDATION_ROW
    totals = np.array([training.row_count, training.total_weight, loss_state.targets.total_weight])
    if reducer is not None:
        totals = reducer.all_reduce(totals)
    # Group bins are numbered from the local rows, so a reducer cannot sum their histograms.
    groups = build_feature_groups(binned, merge_features=reducer is None)
    histogram_bin_count = int(groups.histogram_offsets[-1])
    mean_group_bin_count = histogram_bin_count / groups.by_row.shape[1]
    return GrowerSetup(
        loss_state,
        columns,
        binned,
        groups,
        row_roles,
        gradients=allocate_on_huge_pages((row_count, 2), np.int64),
        reducer=reducer,
        training_row_count=int(totals[0]),
        training_weight=float(totals[1]),
        total_weight=float(totals[2]),
        shard_count=min(training.row_count // tuning.min_rows_per_shard or 1, thread_count),
        thread_group_offsets=assign_groups_to_threads(columns, binned, groups, thread_count),
        max_feature_parallel_rows=int(tuning.min_row_wise_rows_per_bin * histogram_bin_count),
        min_cached_histogram_rows=int(tuning.min_cached_rows_per_bin * mean_group_bin_count),
        max_cached_histogram_bytes=tuning.max_pending_histogram_bytes,
    )


def assign_groups_to_threads(
    columns: NDArray[Any], binned: BinnedMatrix, groups: FeatureGroups, thread_count: int
) -> NDArray[np.intp]:
    """Return the offsets of `thread_count` ranges of groups with about equal search costs."""
    group_bin_counts = np.diff(groups.histogram_offsets)
    feature_costs = (
        SEARCH_COST_PER_FEATURE
        + binned.bin_counts
        + SEARCH_COST_PER_CATEGORY * columns["category_count"]
        + SEARCH_COST_PER_GROUP_BIN * group_bin_counts[groups.group_by_feature]
    )
    costs = np.bincount(groups.group_by_feature, feature_costs)
    midpoints = (costs.cumsum() - costs / 2) / costs.sum()
    return np.searchsorted(midpoints, np.arange(thread_count + 1) / thread_count)
