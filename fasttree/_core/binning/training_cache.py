"""TrainingCache: the data that fits derive from a feature matrix, computed once on demand."""

from functools import partial
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.bin_mapper import (
    build_cart_bins,
    choose_bin_sample_size,
    sample_evenly_spaced_rows,
)
from fasttree._core.binning.binned_arrays import BinnedMatrix
from fasttree._core.binning.boosting_bins import build_boosting_bins, get_binning_cache_key
from fasttree._core.common.argsort import argsort_non_missing
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.common.tuning import get_tuning
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.feature_ranks import FeatureRanks, compute_feature_ranks
from fasttree._core.data.feature_ranks_kernel import read_sort_keys
from fasttree._core.data.sparse_matrix import SortedColumns, build_sorted_columns
from fasttree._core.data.targets import Targets
from fasttree._utils.evicting_cache import EvictingCache

MAX_CACHED_BINNINGS = 5  # one for each fold of a typical cross-validated search


class TrainingCache:
    """A feature matrix with its bins, ranks, sort orders, row-major copy and sorted sparse columns.

    All trees of one fit use one cache. A Dataset keeps its cache for later fits and sets
    `is_reused`, which also retains the data that a single fit needs only once: boosting's bins and
    the multiway builder's sort orders.

    Threads can use a cache concurrently, although two of them may then compute the same entry.
    """

    def __init__(self, feature_matrix: FeatureMatrix, *, is_reused: bool = False) -> None:
        self.feature_matrix: Final = feature_matrix
        self._is_reused = is_reused
        self._cart_bins: BinnedMatrix | None = None
        self._boosting_bins: EvictingCache[BinnedMatrix] = EvictingCache(MAX_CACHED_BINNINGS)
        self._ranks: FeatureRanks | None = None
        self._row_major_copy: NDArray[Any] | None = None
        self._sorted_columns: SortedColumns | None = None
        self._sorted_rows_by_feature: dict[int, NDArray[np.int32]] = {}

    def get_cart_bins(self, thread_pool: ThreadPool) -> BinnedMatrix:
        """Return the bins of the histogram splitter, which do not depend on the targets."""
        if self._cart_bins is None:
            row_count = self.feature_matrix.row_count
            sample_rows = sample_evenly_spaced_rows(row_count, choose_bin_sample_size(row_count))
            self._cart_bins = build_cart_bins(
                self.feature_matrix, sample_rows, get_tuning().max_bin_count, thread_pool
            )
        return self._cart_bins

    def get_boosting_bins(
        self, thread_pool: ThreadPool, max_bins: int, targets: Targets
    ) -> BinnedMatrix:
        """Return boosting's bins, whose edges depend on the rows and weights of `targets`."""
        build = partial(build_boosting_bins, self.feature_matrix, targets, max_bins, thread_pool)
        if not self._is_reused:
            return build()
        return self._boosting_bins.get_or_compute((max_bins, get_binning_cache_key(targets)), build)

    @property
    def ranks(self) -> FeatureRanks | None:
        """The feature ranks, or None until `precompute_ranks` is called."""
        return self._ranks

    def precompute_ranks(self, thread_pool: ThreadPool) -> None:
        if self._ranks is None:
            self._ranks = compute_feature_ranks(self.feature_matrix, thread_pool)

    def get_row_major_copy(self) -> NDArray[Any]:
        """Return the result of `FeatureMatrix.to_row_major`. The matrix must be dense."""
        if self._row_major_copy is None:
            self._row_major_copy = self.feature_matrix.to_row_major()
        return self._row_major_copy

    def get_sorted_columns(self, thread_pool: ThreadPool) -> SortedColumns | None:
        """Return the sorted nonzeros of each column, or None for a dense matrix."""
        matrix = self.feature_matrix
        if self._sorted_columns is None and matrix.sparse is not None:
            self._sorted_columns = build_sorted_columns(
                matrix.sparse, matrix.column_views, thread_pool
            )
        return self._sorted_columns

    def sort_feature(
        self, feature: int, rows: NDArray[np.uint32]
    ) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """Sort the non-missing values of `feature` in the ascending `rows`, stably.

        Return their positions in `rows` and their sort keys, both in the order of the values.
        """
        sort_keys, is_non_missing = read_sort_keys(self.feature_matrix.column_views, feature, rows)
        if self._is_reused:
            order = self._filter_sorted_rows(feature, rows)
        else:
            order = argsort_non_missing(sort_keys, is_non_missing)
        return order, sort_keys[order]

    def _filter_sorted_rows(self, feature: int, rows: NDArray[np.uint32]) -> NDArray[np.intp]:
        """Derive the sort order of `rows` from the cached sort order of all rows."""
        row_count, columns = self.feature_matrix.row_count, self.feature_matrix.column_views
        if feature not in self._sorted_rows_by_feature:
            all_rows = np.arange(row_count, dtype=np.uint32)
            order = argsort_non_missing(*read_sort_keys(columns, feature, all_rows))
            self._sorted_rows_by_feature[feature] = order.astype(np.int32)
        sorted_rows = self._sorted_rows_by_feature[feature]
        if len(rows) == row_count:
            return sorted_rows.astype(np.intp)
        positions = np.full(row_count, -1, np.int32)
        positions[rows] = np.arange(len(rows))
        positions = positions.take(sorted_rows)
        return positions[positions >= 0].astype(np.intp)
