"""Reading SciPy's sparse matrices and arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.tuning import get_tuning
from fasttree._core.data.sparse_matrix import MAX_NONZERO_COUNT, CsrMatrix
from fasttree._core.data.sparse_matrix_kernel import has_valid_csr_indices
from fasttree._input.columns import to_kernel_array

MAX_DENSIFIED_ELEMENT_COUNT = 2**28


def read_sparse_matrix(X: Any) -> CsrMatrix | NDArray[Any]:
    """Return `X` in canonical CSR format, or dense if its many nonzeros make that faster."""
    if X.nnz > MAX_NONZERO_COUNT:
        raise ValueError(f"X has {X.nnz:,} stored values; the limit is {MAX_NONZERO_COUNT:,}.")
    matrix = view_csr_matrix(X) if X.format == "csr" and X.indices.dtype == np.int32 else None
    if matrix is None or not is_canonical_csr(matrix):
        matrix = view_csr_matrix(to_canonical_csr(X))
    is_sparse = len(matrix.values) * get_tuning().min_elements_per_nonzero < X.shape[0] * X.shape[1]
    return matrix if is_sparse else matrix.to_dense()


def view_csr_matrix(X: Any) -> CsrMatrix:
    values = X.data.view(np.uint8) if X.dtype == bool else to_kernel_array(X.data, "X")
    return CsrMatrix(
        np.array(X.indptr, np.int64), np.require(X.indices, np.int32, ["C", "A"]), values, X.shape
    )


def is_canonical_csr(matrix: CsrMatrix) -> bool:
    """Return whether `matrix` has valid, sorted and distinct indices, and no explicit zeros.

    SciPy's checks take longer than predicting a row.
    """
    row_starts, features, values, (row_count, feature_count) = matrix
    return (
        row_starts.shape == (row_count + 1,)
        and features.shape == values.shape == (len(values),)
        and has_valid_csr_indices(row_starts, features, feature_count)
        and bool(values.all())
    )


def to_canonical_csr(X: Any) -> Any:
    """Return a CSR copy of `X` without duplicate entries or explicit zeros."""
    # SciPy's conversions do not check indices. check_format may modify its matrix, so it gets a new
    # one.
    if X.format in ("csr", "csc", "bsr"):
        X = type(X)((X.data, X.indices, X.indptr), X.shape)
        X.check_format()
    elif X.format == "coo":
        X = type(X)((X.data, (X.row, X.col)), X.shape)
    X = X.tocsr(copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    return X


def densify_sparse_matrix(matrix: CsrMatrix, reason: str) -> NDArray[Any]:
    if (element_count := matrix.shape[0] * matrix.shape[1]) > MAX_DENSIFIED_ELEMENT_COUNT:
        raise ValueError(
            f"{reason} expands a sparse X to a dense array, which may have "
            f"{MAX_DENSIFIED_ELEMENT_COUNT:,} elements, but X has {element_count:,}. CART and "
            "forests keep numeric features sparse; or pass X.toarray()."
        )
    return matrix.to_dense()
