"""Feature groups, which let one histogram update serve several features with few bins.

Indicator features and small categorical features often occur in few combinations. A group has one
bin for each combination of its features' bins that occurs. A row is added to one bin of the group,
and the histogram of each member is then an exact sum of the group's bins.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.binned_arrays import BinnedMatrix, allocate_row_major_bins
from fasttree._core.common.cpu_dispatch import DispatchedModule
from fasttree._core.common.enums import MAX_BIN_COUNT
from fasttree._core.common.tuning import get_tuning

if TYPE_CHECKING:
    from fasttree._core.binning import bin_mapper_kernel
else:
    bin_mapper_kernel = DispatchedModule("fasttree._core.binning.bin_mapper_kernel")

MAX_GROUPED_FEATURE_BINS = 40
MAX_OPEN_GROUPS = 4  # the number of recent groups that a feature tries to join


class FeatureGroups(NamedTuple):
    """All groups, as arrays for group_histogram.pxd. Every feature is in exactly one group."""

    by_row: NDArray[np.uint8]  # [row, group]: the group's bin index
    histogram_offsets: NDArray[np.intp]  # [group + 1]: the group's first bin in a histogram
    member_offsets: NDArray[np.intp]  # [group + 1]: the group's range of member_features
    member_features: NDArray[np.int32]
    group_by_feature: NDArray[np.int32]
    # These two have the shape [feature, MAX_BIN_COUNT], and are unused for a group of one feature.
    sorted_group_bins: NDArray[np.uint8]  # the group's bins, sorted by the feature's bin
    feature_bin_ends: NDArray[np.int32]  # the end of each feature bin in sorted_group_bins


class FeatureGroup:
    def __init__(self, binned: BinnedMatrix, feature: int) -> None:
        self.member_features = [feature]
        self.row_bins = binned.by_feature[feature]  # [row]: the group's bin index
        self.bin_count = int(binned.bin_counts[feature])
        self.member_bins = np.arange(self.bin_count, dtype=np.uint8)[None]  # [member, group bin]

    def try_add_feature(self, binned: BinnedMatrix, feature: int, max_bin_count: int) -> bool:
        """Add `feature`, or return False if the group would exceed `max_bin_count` bins."""
        merged = bin_mapper_kernel.merge_bin_indices(
            self.row_bins, binned.by_feature[feature], max_bin_count
        )
        if merged is None:
            return False
        self.row_bins, previous_group_bins, feature_bins = merged
        self.member_bins = np.vstack([self.member_bins[:, previous_group_bins], feature_bins])
        self.member_features.append(feature)
        self.bin_count = len(feature_bins)
        return True


def find_feature_groups(binned: BinnedMatrix, max_bin_count: int) -> list[FeatureGroup]:
    """Assign the features to groups greedily, in order."""
    groups: list[FeatureGroup] = []
    open_groups: list[FeatureGroup] = []
    for feature, bin_count in enumerate(binned.bin_counts.tolist()):
        if bin_count > min(MAX_GROUPED_FEATURE_BINS, max_bin_count):
            groups.append(FeatureGroup(binned, feature))
        elif not any(
            group.try_add_feature(binned, feature, max_bin_count) for group in open_groups
        ):
            groups.append(FeatureGroup(binned, feature))
            open_groups = [groups[-1], *open_groups][:MAX_OPEN_GROUPS]
    return groups


def build_feature_groups(binned: BinnedMatrix, *, merge_features: bool) -> FeatureGroups:
    """Group the features of `binned`. Without `merge_features`, each group has one feature."""
    row_count, feature_count = binned.by_row.shape
    max_bin_count = min(row_count // get_tuning().min_rows_per_group_bin, MAX_BIN_COUNT)
    groups = find_feature_groups(binned, max_bin_count if merge_features else 0)
    by_row = binned.by_row
    if len(groups) < feature_count:
        by_row = allocate_row_major_bins(row_count, len(groups))
        np.stack([group.row_bins for group in groups], axis=1, out=by_row)
    sorted_group_bins = np.zeros((feature_count, MAX_BIN_COUNT), np.uint8)
    feature_bin_ends = np.zeros((feature_count, MAX_BIN_COUNT), np.int32)
    for group in groups:
        if len(group.member_features) == 1:
            continue
        sorted_group_bins[group.member_features, : group.bin_count] = group.member_bins.argsort()
        for feature, bins in zip(group.member_features, group.member_bins, strict=True):
            feature_bin_ends[feature] = np.bincount(bins, minlength=MAX_BIN_COUNT).cumsum()
    member_counts = [len(group.member_features) for group in groups]
    members = np.array([feature for group in groups for feature in group.member_features], np.int32)
    group_by_member = np.repeat(np.arange(len(groups), dtype=np.int32), member_counts)
    return FeatureGroups(
        by_row,
        histogram_offsets=np.cumsum([0, *(group.bin_count for group in groups)], dtype=np.intp),
        member_offsets=np.cumsum([0, *member_counts], dtype=np.intp),
        member_features=members,
        group_by_feature=group_by_member[members.argsort()],
        sorted_group_bins=sorted_group_bins,
        feature_bin_ends=feature_bin_ends,
    )
