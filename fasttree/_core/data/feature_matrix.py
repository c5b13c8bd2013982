"""FeatureMatrix: an immutable view of the caller's feature values for the kernels."""

from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.feature_matrix_kernel import build_column_views
from fasttree._core.data.sparse_matrix import CsrMatrix
from fasttree._utils.caching import cached_property

MAX_ROW_COUNT = 2**30
MAX_FEATURE_COUNT = 2**24 - 1  # a FlatNode stores its feature slot in 24 bits
NONZERO_COST = 8  # the cost of one nonzero of a sparse matrix, in elements of a dense matrix
MAX_EXACT_MIDPOINT_INTEGER = 2**51  # below it, float64 holds the midpoint of two integers


class ColumnArray(NamedTuple):
    """One column. In a nullable integer column, the maximum of the dtype means missing."""

    values: NDArray[Any]
    is_nullable: bool = False
    category_count: int = 0  # if positive, the values are unsigned category indices


class FeatureMatrix:
    """A view of a dense matrix, a CSR matrix or a list of columns.

    The arrays must be aligned, in native byte order, and of dtype float32, float64 or an integer.
    They can have any strides. Data that fits derive from them belongs in a `TrainingCache`.
    """

    def __init__(self, source: NDArray[Any] | CsrMatrix | list[ColumnArray]) -> None:
        shape = (len(source[0].values), len(source)) if isinstance(source, list) else source.shape
        self.source: Final = source
        self.sparse: Final = source if isinstance(source, CsrMatrix) else None
        self.row_count: Final[int] = shape[0]
        self.feature_count: Final[int] = shape[1]

    @property
    def work_size(self) -> int:
        """The cost of one pass over the matrix, in dense elements."""
        if self.sparse is None:
            return self.row_count * self.feature_count
        return NONZERO_COST * len(self.sparse.values) + self.row_count

    @cached_property
    def column_views(self) -> NDArray[Any]:
        """The ColumnView struct (column.pxd) of each feature. They point into `source`."""
        return build_column_views(self)

    @cached_property
    def kinds_and_category_counts(self) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
        """The `dtype.kind` code and the category count of each feature, which a tree stores."""
        columns = self.column_views
        return columns["dtype_kind"].astype(np.uint8), columns["category_count"].copy()

    def has_missing_values(self) -> bool:
        columns = self.source
        if not isinstance(columns, list):
            columns = [ColumnArray(columns.values if isinstance(columns, CsrMatrix) else columns)]
        return any(
            column.is_nullable or np.isnan(column.values.min(initial=0)) for column in columns
        )

    def to_row_major(self) -> NDArray[Any]:
        """Return a dense matrix as C-contiguous floats, with NaN for missing and huge integers."""
        columns = self.source
        if not isinstance(columns, list):
            if (matrix := np.asarray(columns)).dtype.kind == "f":
                return np.ascontiguousarray(matrix)
            columns = [ColumnArray(values) for values in matrix.T]
        dtype = np.result_type(np.float32, *{column.values.dtype for column in columns})
        result = np.empty((self.row_count, self.feature_count), dtype)
        for floats, (values, is_nullable, _) in zip(result.T, columns, strict=True):
            floats[:] = values
            if values.dtype.kind != "f" and (is_nullable or values.itemsize == 8):
                is_inexact = abs(floats) >= MAX_EXACT_MIDPOINT_INTEGER
                floats[is_inexact | (values == np.iinfo(values.dtype).max)] = np.nan
        return result
