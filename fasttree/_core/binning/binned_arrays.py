"""The arrays of a binned feature matrix. Kernels read them through binned_matrix.pxd."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CACHE_LINE_BYTES = 64


class BinnedMatrix(NamedTuple):
    """The bin index of each element in two layouts, and the bins of each feature.

    `BinnedMatrixView` in binned_matrix.pxd documents the fields.
    """

    by_row: NDArray[np.uint8]
    by_feature: NDArray[np.uint8]
    edges: NDArray[np.int64]
    is_multivalued: NDArray[np.int32]
    bin_counts: NDArray[np.int32]
    edge_neighbors: NDArray[np.int64] | None  # None, except in boosting

    @property
    def bin_offsets(self) -> NDArray[np.intp]:
        """The offset of each feature's first bin in a histogram, followed by the total count."""
        return np.concatenate([[0], np.cumsum(self.bin_counts, dtype=np.intp)])


class UnsampledValues(NamedTuple):
    """Marks the values that the sample missed, in features that have one bin per sampled value."""

    by_row: NDArray[np.bool_]
    by_feature: NDArray[np.bool_]


def allocate_row_major_bins(
    row_count: int, feature_count: int, *, may_pad: bool = False
) -> NDArray[np.uint8]:
    """Return an uninitialized, cache-aligned matrix of bin indices.

    Kernels read it a word at a time, so at least one cache line of memory follows it. With
    `may_pad`, rows are padded by up to a third if that keeps each row within one cache line.
    """
    stride = 1 << (feature_count - 1).bit_length()
    if not may_pad or stride > min(CACHE_LINE_BYTES, feature_count * 4 // 3):
        stride = feature_count
    memory = np.empty(row_count * stride + 2 * CACHE_LINE_BYTES, np.uint8)
    aligned = memory[-memory.ctypes.data % CACHE_LINE_BYTES :][: row_count * stride]
    return aligned.reshape(row_count, stride)[:, :feature_count]
