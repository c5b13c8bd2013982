"""A sparse matrix in two layouts: CSR as the caller passes it, and sorted columns for training."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.sparse_matrix_kernel import scatter_rows_to_columns, sort_column_nonzeros

MAX_NONZERO_COUNT = 2**31 - 1
NONZEROS_PER_CHUNK = 2**21  # signal handlers run between chunks


class CsrMatrix(NamedTuple):
    """The arrays of a SciPy CSR matrix. The features of each row ascend, and no value is zero.

    `copy` and `take` match the methods of ndarray, so that callers can use either type.
    """

    row_starts: NDArray[np.int64]
    features: NDArray[np.int32]
    values: NDArray[Any]
    shape: tuple[int, int]

    def to_dense(self) -> NDArray[Any]:
        from scipy.sparse import csr_array

        matrix = csr_array((self.values, self.features, self.row_starts), self.shape)
        return np.asarray(matrix.toarray())

    def copy(self) -> "CsrMatrix":
        return CsrMatrix(
            self.row_starts.copy(), self.features.copy(), self.values.copy(), self.shape
        )

    def take(self, rows: NDArray[np.intp], axis: int = 0) -> "CsrMatrix":
        lengths = np.diff(self.row_starts)[rows]
        starts = np.concatenate([[0], lengths.cumsum()])
        positions = np.repeat(self.row_starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])
        shape = len(rows), self.shape[1]
        return CsrMatrix(starts, self.features[positions], self.values[positions], shape)

    def select_features(self, is_selected: NDArray[np.bool_]) -> "CsrMatrix":
        positions = np.flatnonzero(is_selected[self.features])
        features = (is_selected.cumsum(dtype=np.int32) - 1)[self.features[positions]]
        starts = positions.searchsorted(self.row_starts)
        shape = self.shape[0], int(is_selected.sum())
        return CsrMatrix(starts, features, self.values[positions], shape)


class SortedColumns(NamedTuple):
    """The nonzeros in CSC layout, with each column in ascending order of value."""

    csr_sort_keys: NDArray[np.int64]  # the sort keys in the original CSR order
    column_starts: NDArray[np.int64]  # offsets into rows and sort_keys
    rows: NDArray[np.uint32]
    sort_keys: NDArray[np.int64]


def build_sorted_columns(
    matrix: CsrMatrix, columns: NDArray[Any], thread_pool: ThreadPool
) -> SortedColumns:
    """Transpose `matrix`, whose column views are `columns`, and sort each column."""
    (row_count, feature_count), nonzero_count = matrix.shape, len(matrix.values)
    column_lengths = np.bincount(matrix.features, minlength=feature_count)
    column_starts = np.concatenate([[0], column_lengths.cumsum()])
    csr_sort_keys, sort_keys = np.empty(nonzero_count, np.int64), np.empty(nonzero_count, np.int64)
    rows = np.empty(nonzero_count, np.uint32)
    column_ends, chunk_count = column_starts.copy(), nonzero_count // NONZEROS_PER_CHUNK + 1
    # The chunks append to the same columns, so they run serially.
    ThreadPool(1).parallel_for_range(
        lambda _, start, end: scatter_rows_to_columns(
            columns, csr_sort_keys, column_ends, rows, sort_keys, start, end
        ),
        row_count,
        row_count // chunk_count,
    )
    thread_pool.parallel_for_range(
        lambda _, start, end: sort_column_nonzeros(column_starts, rows, sort_keys, start, end),
        feature_count,
        feature_count // chunk_count,
    )
    return SortedColumns(csr_sort_keys, column_starts, rows, sort_keys)
