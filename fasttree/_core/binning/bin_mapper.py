"""Convert a feature matrix to one-byte bin indices, with bin edges from a sample of the rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.binned_arrays import (
    BinnedMatrix,
    UnsampledValues,
    allocate_row_major_bins,
)
from fasttree._core.common.cpu_dispatch import DispatchedModule
from fasttree._core.common.enums import MAX_BIN_COUNT
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.common.tuning import get_tuning
from fasttree._core.data.feature_matrix import FeatureMatrix

if TYPE_CHECKING:
    from fasttree._core.binning import bin_mapper_kernel
else:
    bin_mapper_kernel = DispatchedModule("fasttree._core.binning.bin_mapper_kernel")

MAX_PADDED_BOOSTING_ROWS = 2**19  # above this, the bin indices dominate boosting's peak memory
ELEMENTS_PER_CHUNK = 2**21  # signal handlers run between chunks


def build_cart_bins(
    feature_matrix: FeatureMatrix,
    sample_rows: NDArray[np.uint32],
    max_bin_count: int,
    thread_pool: ThreadPool,
) -> BinnedMatrix:
    """Bin all rows for the histogram splitter, with edges from `sample_rows`."""
    columns, row_count = feature_matrix.column_views, feature_matrix.row_count
    return build_binned_matrix(
        columns, row_count, sample_rows, max_bin_count, thread_pool, for_boosting=False
    )


def build_binned_matrix(
    columns: NDArray[Any],
    row_count: int,
    sample_rows: NDArray[np.uint32],
    max_bin_count: int,
    thread_pool: ThreadPool,
    *,
    for_boosting: bool,
    sample_weights: NDArray[np.int64] | None = None,
    unsampled: UnsampledValues | None = None,
    selected_rows: NDArray[np.uint32] | None = None,
) -> BinnedMatrix:
    """Bin the first `row_count` rows, or the `row_count` rows that `selected_rows` lists.

    `max_bin_count` includes the missing bin. Only boosting uses `sample_weights`, and `unsampled`,
    which is an output.
    """
    feature_count, sample_size = len(columns), len(sample_rows)
    may_pad = not for_boosting or row_count <= MAX_PADDED_BOOSTING_ROWS
    edge_shape = feature_count, MAX_BIN_COUNT
    binned = BinnedMatrix(
        by_row=allocate_row_major_bins(row_count, feature_count, may_pad=may_pad),
        by_feature=np.empty((feature_count, row_count), np.uint8),
        edges=np.empty(edge_shape, np.int64),
        is_multivalued=np.zeros(edge_shape, np.int32),
        bin_counts=np.empty(feature_count, np.int32),
        edge_neighbors=np.empty((*edge_shape, 2), np.int64) if for_boosting else None,
    )
    mapper = bin_mapper_kernel.BinMapper(columns, binned, sample_weights, unsampled)
    # Adjacent features are on the same cache lines, so even a large sample reads a few at once.
    features_per_task = min(
        max(2**16 // sample_size, min(feature_count // 7, 4), 1), 32, feature_count
    )
    # The calling thread allocates the scratch memory, so that the rest of the fit can reuse it.
    # Memory that a worker frees would stay in that worker's malloc arena.
    scratch_row_count = mapper.count_scratch_rows(features_per_task)
    scratch = np.empty((thread_pool.thread_count, scratch_row_count, sample_size), np.int64)
    thread_pool.parallel_for_range(
        lambda thread_index, start, end: mapper.fit_edges(
            sample_rows, scratch[thread_index], max_bin_count, start, end
        ),
        feature_count,
        features_per_task,
    )
    thread_pool.parallel_for_range(
        lambda _, start, end: mapper.bin_rows(start, end, selected_rows),
        row_count,
        max_chunk_size=max(ELEMENTS_PER_CHUNK // feature_count, 512),
    )
    return binned


def choose_bin_sample_size(row_count: int) -> int:
    """Return the number of rows from which CART chooses its bin edges."""
    sample_size = min(max(row_count // 16, 1024), get_tuning().bin_sample_size, row_count)
    return max(sample_size, row_count // 256)


def sample_evenly_spaced_rows(row_count: int, sample_size: int) -> NDArray[np.uint32]:
    """Return one row from each of `sample_size` equal ranges of the rows."""
    return sample_evenly_spaced_positions(row_count, sample_size).astype(np.uint32)


def sample_evenly_spaced_positions(length: float, position_count: int) -> NDArray[np.float64]:
    """Return one position in each of `position_count` equal intervals of [0, length).

    The offsets within the intervals are multiples of the golden ratio (40503 / 2 ** 16), so the
    sample does not alias with periodic data.
    """
    intervals = np.arange(position_count)
    offsets = (intervals * 40503 & 0xFFFF) / 0x10000
    return np.asarray((intervals + offsets) * (length / position_count))
