"""The typed accessors reject arrays that a kernel cannot access safely.

They are inline Cython functions, so each test calls a kernel that uses them.
"""

import numpy as np
import pytest

from fasttree._core.binning.bin_mapper import bin_mapper_kernel, build_cart_bins
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.class_reductions import argmax_with_tolerance
from fasttree._core.data.feature_matrix import ColumnArray, FeatureMatrix
from fasttree._core.data.feature_ranks_kernel import read_sort_keys
from fasttree._core.data.sampling_kernel import (
    sample_bootstrap_counts,
    sample_without_replacement,
)
from fasttree._core.data.sparse_matrix_kernel import has_valid_csr_indices

CDF = np.array([0.25, 0.5, 0.75, 1.0])
LOOKUP_TABLE = np.zeros(4, np.int32)
IS_CANCELED = np.zeros(1, np.intc)
X = np.arange(12.0).reshape(4, 3)
ROWS = np.arange(4, dtype=np.uint32)


def sample_counts(cdf=CDF, lookup_table=LOOKUP_TABLE, is_canceled=IS_CANCELED):
    return sample_bootstrap_counts(0, 100, 4, cdf, lookup_table, is_canceled)


def copy_misaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def copy_read_only(array):
    copy = array.copy()
    copy.flags.writeable = False
    return copy


@pytest.mark.parametrize(
    ("cdf", "error_type", "message"),
    [
        (CDF.tolist(), TypeError, "must be an array of float64, got list"),
        (CDF.astype(np.float32), TypeError, "must be an array of float64, got dtype float32"),
        (CDF.astype(np.int64), TypeError, "must be an array of float64, got dtype int64"),
        (CDF.astype(CDF.dtype.newbyteorder()), TypeError, "must be an array of float64, got dtype"),
        (CDF.repeat(2)[::2], ValueError, "must be C-contiguous"),
        (copy_misaligned(CDF), ValueError, "must be aligned"),
        (CDF[1:], ValueError, "must have at least 4 elements, got 3"),
    ],
)
def test_invalid_array_is_rejected_by_name(cdf, error_type, message):
    with pytest.raises(error_type, match=f"^weight_cdf {message}"):
        sample_counts(cdf)


@pytest.mark.parametrize("cdf", [copy_read_only(CDF), CDF.reshape(2, 2), np.append(CDF, 1)])
def test_const_accessor_accepts_read_only_multidimensional_and_longer_arrays(cdf):
    np.testing.assert_array_equal(sample_counts(cdf), sample_counts())


def test_signed_accessor_rejects_unsigned_dtype():
    with pytest.raises(TypeError, match="must be an array of int32, got dtype uint32"):
        sample_counts(lookup_table=LOOKUP_TABLE.astype(np.uint32))


@pytest.mark.parametrize("dtype", [np.int64, np.longlong])
def test_equivalent_c_types_are_accepted(dtype):
    assert has_valid_csr_indices(np.array([0, 1], dtype), np.zeros(1, np.int32), 1)


def test_none_is_accepted_only_where_allowed():
    assert sample_counts(None, None).sum() == 100
    with pytest.raises(TypeError, match=r"cdf_lookup_table must be .* got NoneType"):
        sample_counts(CDF, None)
    with pytest.raises(TypeError, match=r"is_canceled must be .* got NoneType"):
        sample_counts(is_canceled=None)


def test_fortran_order_is_rejected():
    with pytest.raises(ValueError, match="probabilities must be C-contiguous"):
        argmax_with_tolerance(np.asfortranarray(X), np.arange(3), 0)


def test_writable_accessor_rejects_read_only_array():
    roles = copy_read_only(np.zeros(4, np.uint8))
    with pytest.raises(ValueError, match="roles must be writable"):
        sample_without_replacement(0, 2, roles, 1, 0)
    assert not roles.any()


def test_uint8_accessor_accepts_bool_array():
    roles = np.zeros(4, bool)
    sample_without_replacement(0, 2, roles, 1, 0)
    assert roles.sum() == 2


@pytest.mark.parametrize("columns", [np.zeros(30), np.zeros(3, [("data", np.uintp)])])
def test_struct_accessor_rejects_other_dtypes(columns):
    with pytest.raises(TypeError, match=r"columns must be an array of \d+-byte structs"):
        read_sort_keys(columns, 0, ROWS)


def test_struct_accessor_checks_length():
    with pytest.raises(ValueError, match="columns must have at least 4 elements, got 3"):
        read_sort_keys(FeatureMatrix(X).column_views, 3, ROWS)


@pytest.mark.parametrize(
    ("source", "error_type", "message"),
    [
        (X.astype(np.float16), TypeError, "float32, float64 or integers, got dtype float16"),
        (X.astype(object), TypeError, "got dtype object"),
        (X.astype(X.dtype.newbyteorder()), TypeError, "got dtype [<>]f8"),
        (copy_misaligned(X), ValueError, "must be aligned"),
        ([ColumnArray(X[:, 0]), ColumnArray(X[1:, 1])], ValueError, "at least 4 rows, got 3"),
        ([ColumnArray(X[:, :, None])], ValueError, "must have 1 or 2 dimensions, got 3"),
    ],
)
def test_strided_accessor_rejects_unreadable_columns(source, error_type, message):
    with pytest.raises(error_type, match=message):
        _ = FeatureMatrix(source).column_views


@pytest.mark.parametrize(
    ("by_row", "message"),
    [
        (np.zeros((4, 3), np.uint8, order="F"), "by_row must have contiguous rows"),
        (copy_read_only(np.zeros((4, 3), np.uint8)), "by_row must be writable"),
    ],
)
def test_matrix_accessor_rejects_invalid_output(by_row, message):
    feature_matrix = FeatureMatrix(X)
    binned = build_cart_bins(feature_matrix, ROWS, 256, ThreadPool(1))
    with pytest.raises(ValueError, match=message):
        bin_mapper_kernel.BinMapper(feature_matrix.column_views, binned._replace(by_row=by_row))
