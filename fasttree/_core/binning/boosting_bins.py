"""Build boosting's bins from a weighted sample, and add bins for rare values that it missed."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.bin_mapper import (
    build_binned_matrix,
    sample_evenly_spaced_positions,
    sample_evenly_spaced_rows,
)
from fasttree._core.binning.binned_arrays import BinnedMatrix, UnsampledValues
from fasttree._core.common.enums import MAX_BIN_COUNT
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.targets import Targets

MAX_BIN_SAMPLE_SIZE = 200_000
REBINNING_SAMPLE_STRIDE = 16  # a feature is binned again from every 16th row of the sample
WEIGHT_BITS = 53  # of the total weight, which choose_boosting_edges multiplies by up to 255


class BinSample(NamedTuple):
    """The rows that choose the bin edges."""

    rows: NDArray[np.uint32]  # a heavy row may be listed several times
    weights: NDArray[np.int64] | None  # None if they are equal


def select_bin_sample(targets: Targets) -> BinSample:
    """Return all training rows with their weights, or a sample in proportion to the weights."""
    weights = targets.selected_weights
    if targets.row_count <= MAX_BIN_SAMPLE_SIZE:
        if weights is None:
            return BinSample(targets.row_indices, None)
        exponent = WEIGHT_BITS - math.frexp(weights.sum())[1]
        return BinSample(targets.row_indices, np.ldexp(weights, exponent).astype(np.int64))
    if weights is None:
        indices = sample_evenly_spaced_rows(targets.row_count, MAX_BIN_SAMPLE_SIZE)
    else:
        cumulative_weights = weights.cumsum()
        positions = sample_evenly_spaced_positions(cumulative_weights[-1], MAX_BIN_SAMPLE_SIZE)
        indices = cumulative_weights[:-1].searchsorted(positions, "right").astype(np.uint32)
    return BinSample(
        indices if targets.selected_rows is None else targets.selected_rows[indices], None
    )


def get_binning_cache_key(targets: Targets) -> tuple[bytes, ...]:
    """Return the data that the bins depend on, other than the feature matrix and max_bins."""
    return tuple(
        b"" if array is None else array.tobytes()
        for array in (targets.selected_rows, targets.selected_weights)
    )


def build_boosting_bins(
    feature_matrix: FeatureMatrix, targets: Targets, max_bins: int, thread_pool: ThreadPool
) -> BinnedMatrix:
    """Choose each feature's bins from the rows of `targets`, and bin all rows of the matrix."""
    columns, row_count = feature_matrix.column_views, feature_matrix.row_count
    sample, unsampled = select_bin_sample(targets), None
    if targets.row_count > MAX_BIN_SAMPLE_SIZE:
        unsampled = UnsampledValues(np.zeros(row_count, np.bool_), np.zeros(len(columns), np.bool_))
    binned = build_binned_matrix(
        columns,
        row_count,
        sample.rows,
        max_bins + 1,
        thread_pool,
        for_boosting=True,
        sample_weights=sample.weights,
        unsampled=unsampled,
    )
    if unsampled is not None and unsampled.by_feature.any():
        rebin_unsampled_values(binned, columns, targets, sample, unsampled, max_bins, thread_pool)
    return binned


def rebin_unsampled_values(
    binned: BinnedMatrix,
    columns: NDArray[Any],
    targets: Targets,
    sample: BinSample,
    unsampled: UnsampledValues,
    max_bins: int,
    thread_pool: ThreadPool,
) -> None:
    """Update `binned` with new bins for the features whose training values `sample` missed.

    Apart from the unsampled rows, each old bin holds one value, so one row gives its new index.
    """
    unsampled_rows = np.flatnonzero(unsampled.by_row).astype(np.uint32)
    unsampled_training_rows = targets.row_indices[unsampled.by_row[targets.row_indices]]
    if not len(unsampled_training_rows):
        return
    features = np.flatnonzero(unsampled.by_feature)
    rows_by_bin = np.full((len(features), MAX_BIN_COUNT), sample.rows[0])
    for bin_rows, feature in zip(rows_by_bin, features, strict=True):
        bin_rows[binned.by_feature[feature].take(sample.rows)] = sample.rows
    # The representative rows contain every value. With weight 0, they do not move the quantiles of
    # the subsample, which matter only if a feature turns out to have more than max_bins values.
    subsample_rows = sample.rows[::REBINNING_SAMPLE_STRIDE]
    representative_rows = np.union1d(rows_by_bin, unsampled_training_rows)
    weights = np.repeat(np.array([1, 0], np.int64), [len(subsample_rows), len(representative_rows)])
    selected_rows = np.union1d(rows_by_bin, unsampled_rows)
    updated = build_binned_matrix(
        columns[features],
        len(selected_rows),
        np.concatenate([subsample_rows, representative_rows]),
        max_bins + 1,
        thread_pool,
        for_boosting=True,
        sample_weights=weights,
        selected_rows=selected_rows,
    )
    for index, feature in enumerate(features):
        bin_count, new_indices = binned.bin_counts[feature], updated.by_feature[index]
        index_map = new_indices[selected_rows.searchsorted(rows_by_bin[index, :bin_count])]
        index_map[-1] = updated.bin_counts[index] - 1  # the missing bin, which may have no row
        # Rare values usually lie in the upper tail, so most rows keep their index.
        first_changed = np.append(index_map != np.arange(bin_count), True).argmax()
        rows = np.flatnonzero(binned.by_feature[feature] >= int(first_changed))
        for bin_indices in binned.by_row[:, feature], binned.by_feature[feature]:
            bin_indices[rows] = index_map[binned.by_feature[feature, rows]]
            bin_indices[selected_rows] = new_indices
    assert binned.edge_neighbors is not None
    assert updated.edge_neighbors is not None
    binned.edges[features], binned.bin_counts[features] = updated.edges, updated.bin_counts
    binned.edge_neighbors[features] = updated.edge_neighbors
