"""FeatureMatrix describes the caller's memory to the kernels without copying it."""

import numpy as np
import pytest
from scipy import sparse

from fasttree._core.data.feature_matrix import ColumnArray, FeatureMatrix
from fasttree._core.data.feature_ranks_kernel import read_sort_keys
from fasttree._core.data.sparse_matrix import CsrMatrix

X = np.array([[3, 0, -1], [0, 5, 0], [-2, 4, 7], [1, 0, 0]], np.int64)


def make_csr_matrix(dense):
    matrix = sparse.csr_array(dense)
    row_starts, features = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    return CsrMatrix(row_starts, features, matrix.data, dense.shape)


@pytest.mark.parametrize(
    "source",
    [
        X,
        np.asfortranarray(X),
        X[::-1, ::-1].copy()[::-1, ::-1],
        X.astype(np.int8),
        [ColumnArray(column) for column in X.T],
        make_csr_matrix(X),
    ],
    ids=["c_order", "fortran_order", "negative_strides", "int8", "columns", "csr"],
)
def test_kernels_read_every_layout(source):
    feature_matrix, rows = FeatureMatrix(source), np.arange(len(X), dtype=np.uint32)
    for feature, expected in enumerate(X.T):
        # The sort key of a signed integer is its value.
        sort_keys, _ = read_sort_keys(feature_matrix.column_views, feature, rows)
        np.testing.assert_array_equal(sort_keys, expected)


def test_derived_dtype_exposes_struct_fields():
    floats, categories = np.zeros(8, np.float32)[::2], np.zeros(4, np.uint16)
    columns = FeatureMatrix([ColumnArray(floats), ColumnArray(categories, False, 7)]).column_views
    assert columns["data"].tolist() == [floats.ctypes.data, categories.ctypes.data]
    assert columns["stride"].tolist() == [8, 2]
    assert columns["dtype_kind"].tolist() == [ord("f"), ord("u")]
    assert columns["item_size"].tolist() == [4, 2]
    assert columns["is_nullable"].tolist() == [1, 0]
    assert columns["category_count"].tolist() == [0, 7]


def test_column_views_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        FeatureMatrix(X).column_views["stride"] = 0


def test_row_major_copy_replaces_missing_and_huge_integers_with_nan():
    nullable = ColumnArray(np.array([1, 255], np.uint8), is_nullable=True)
    result = FeatureMatrix([nullable, ColumnArray(np.array([2**60, 2]))]).to_row_major()
    np.testing.assert_array_equal(result, [[1, np.nan], [np.nan, 2]])
    assert result.flags.c_contiguous
