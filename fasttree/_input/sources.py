"""One interface, InputSource, to the arrays, sparse matrices, data frames and lists passed as X."""

from collections.abc import Callable, Hashable, Mapping
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.feature_matrix import MAX_FEATURE_COUNT, MAX_ROW_COUNT
from fasttree._core.data.sparse_matrix import CsrMatrix
from fasttree._input.array_validation import convert_to_array, get_element_types, is_row_like
from fasttree._input.columns import (
    InputColumn,
    is_kernel_readable,
    read_array_column,
    read_object_column,
    to_kernel_array,
)
from fasttree._input.sparse import densify_sparse_matrix, read_sparse_matrix

NUMERIC_SCALAR_TYPES = frozenset([int, float, *(np.dtype(code).type for code in "efdbhilqBHILQ")])


class InputSource(NamedTuple):
    shape: tuple[int, ...]
    names: list[Hashable] | None
    # Takes the column's index, and its label for error messages.
    read_column: Callable[[int, str], InputColumn]
    matrix: NDArray[Any] | CsrMatrix | None = None  # all of X, if it has one numeric dtype
    records: list[dict[Any, Any]] | None = None  # the rows, if they were passed as mappings

    @property
    def row_count(self) -> int:
        return self.shape[0]


class InputSourceProvider:
    """The base class of Dataset, which this module cannot import without a cycle."""

    def _open_source(self) -> InputSource:
        raise NotImplementedError


def open_input(X: Any, fitted_names: list[Hashable] | None = None) -> InputSource:
    """Return the InputSource of `X`, after checking its shape.

    If the columns of a data frame are exactly `fitted_names`, only their values matter and not
    their dtypes, which allows faster ways to read it.
    """
    if isinstance(X, np.ndarray):
        return open_array(X)
    if isinstance(X, InputSource):
        return X
    if isinstance(X, InputSourceProvider):
        return X._open_source()
    if isinstance(X, list | tuple):
        return open_rows(X)
    if hasattr(type(X), "tocsr"):
        check_input_shape(X.shape)
        return open_matrix(read_sparse_matrix(X))
    if isinstance(X, Mapping):
        raise TypeError("X is a dict. Pass a frame, or a list with a dict for each row.")
    from fasttree._input import dataframes

    if (
        fitted_names is not None
        and (values := dataframes.extract_pandas_values(X, fitted_names)) is not None
    ):
        return open_input(values)._replace(names=fitted_names)
    frame = dataframes.wrap_dataframe(X)
    if frame is None:
        return open_array(convert_to_array(X, "X"))
    check_input_shape(frame.shape)
    names: list[Any] = frame.columns
    if len(frame) <= dataframes.MAX_ROWWISE_ROW_COUNT and names == fitted_names:
        return open_rows(frame.rows())._replace(names=names)
    return InputSource(
        frame.shape,
        names,
        lambda column_index, column_label: dataframes.read_dataframe_column(
            frame, names[column_index], column_label
        ),
        dataframes.get_homogeneous_matrix(frame.to_native()),
    )


def has_float16_dictionary(X: Any) -> bool:
    """Return whether `X` is a pandas frame of several rows with an Arrow dictionary of float16.

    pandas merges the chunks of such a column to convert it to objects, which corrupts its values.
    """
    if not (hasattr(type(X), "iloc") and X.ndim == 2 and len(X) > 1):
        return False
    arrow_types = (getattr(dtype, "pyarrow_dtype", None) for dtype in X.dtypes.tolist())
    return any(str(getattr(dtype, "value_type", "")) == "halffloat" for dtype in arrow_types)


def is_kernel_ready_matrix(X: Any, feature_count: int) -> bool:
    """Return whether `open_input` would leave `X` unchanged.

    One-row prediction then skips that function, which takes longer than the tree traversal.
    """
    return (
        type(X) is np.ndarray
        and X.shape[1:] == (feature_count,)
        and 0 < len(X) <= MAX_ROW_COUNT
        and is_kernel_readable(X)
    )


def check_input_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must be two-dimensional (rows by features), but its shape is {shape}. "
            "Reshape your data: X.reshape(-1, 1) for one feature, X.reshape(1, -1) for one row."
        )
    if 0 in shape:
        noun = "feature" if shape[0] else "row"
        raise ValueError(f"X has 0 {noun}(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[0] > MAX_ROW_COUNT:
        raise ValueError(f"X has {shape[0]:,} rows; the limit is {MAX_ROW_COUNT:,}.")
    if shape[1] > MAX_FEATURE_COUNT:
        raise ValueError(f"X has {shape[1]:,} features; the limit is {MAX_FEATURE_COUNT:,}.")


def open_matrix(matrix: NDArray[Any] | CsrMatrix) -> InputSource:
    if not isinstance(matrix, CsrMatrix):
        return open_array(matrix)
    dense_cache: list[NDArray[Any]] = []

    def read_column(column: int, column_label: str) -> InputColumn:
        if not dense_cache:
            dense_cache.append(
                densify_sparse_matrix(matrix, "Reading its columns as non-numeric features")
            )
        return read_array_column(dense_cache[0][:, column], column_label)

    return InputSource(matrix.shape, None, read_column, matrix)


def open_array(X: NDArray[Any]) -> InputSource:
    fields = X.dtype.names if X.ndim == 1 else None
    shape = (len(X), len(fields)) if fields else X.shape
    check_input_shape(shape)  # before a mask is read
    if type(X) is not np.ndarray and not (hasattr(X, "mask") and X.mask.any()):
        X = np.asarray(X)
    if fields:
        return InputSource(
            shape,
            list(fields),
            lambda column, column_label: read_array_column(X[fields[column]], column_label),
        )
    is_numeric_matrix = X.dtype.kind in "iufc" and type(X) is np.ndarray
    if is_numeric_matrix:
        X = to_kernel_array(X, "X")
    return InputSource(
        shape,
        None,
        lambda column, column_label: read_array_column(X[:, column], column_label),
        X if is_numeric_matrix else None,
    )


def get_records(X: Any) -> list[dict[Any, Any]] | None:
    """Return the rows of `X` as dicts if each of them is a mapping, or else None."""
    if isinstance(X, InputSource):
        return X.records
    if isinstance(X, list | tuple) and X and all(hasattr(row, "keys") for row in X):
        return list(map(dict, X))
    return None


def open_records(records: list[dict[Any, Any]], names: list[Hashable]) -> InputSource:
    """Open the columns `names`, in which a row that lacks the key has a missing value."""
    source = open_rows([list(map(record.get, names)) for record in records])
    return InputSource(source.shape, names, source.read_column, source.matrix, records)


def open_records_for_prediction(
    records: list[dict[Any, Any]], names: list[Hashable] | None
) -> InputSource:
    """Open `records` for a model fitted on the columns `names`, matching each row by key."""
    if names is None:
        names = list(records[0])
        for index, record in enumerate(records):
            if list(record) != names:
                raise ValueError(
                    "The model was fitted without column names, so the rows of X are read by "
                    f"position and must have the same keys in the same order, but row {index} "
                    "differs from row 0."
                )
        return open_records(records, names)
    for index, record in enumerate(records):
        if record and record.keys().isdisjoint(names):
            raise ValueError(
                f"Row {index} of X has the keys {list(record)}, none of which is among the "
                f"columns that the model was fitted with: {names}."
            )
    return open_records(records, names)


def open_rows(rows: Any) -> InputSource:
    if not len(rows) or not all(map(is_row_like, rows)):
        if (records := get_records(rows)) is not None:
            return open_records(records, list(dict.fromkeys(chain.from_iterable(records))))
        return open_array(convert_to_array(rows, "X", object))
    if len(set(map(len, rows))) > 1:
        mismatched_row = next(index for index, row in enumerate(rows) if len(row) != len(rows[0]))
        raise ValueError(
            f"The rows of X must have the same length, but row {mismatched_row} differs from row 0."
        )
    shape = len(rows), len(rows[0])
    if (matrix := to_numeric_matrix(rows, shape)) is not None:
        return open_array(matrix)
    check_input_shape(shape)
    return InputSource(
        shape,
        None,
        lambda column, column_label: read_object_column(
            [row[column] for row in rows], column_label
        ),
    )


def to_numeric_matrix(rows: Any, shape: tuple[int, int]) -> NDArray[Any] | None:
    """Return `rows` as a matrix if one numeric type holds each of their elements exactly."""
    # Types are checked first, since numpy would pad every element to the length of one string.
    if not NUMERIC_SCALAR_TYPES.issuperset(map(type, rows[0])) and not isinstance(
        rows[0], np.ndarray
    ):
        return None
    types = get_element_types(rows)
    if not types <= NUMERIC_SCALAR_TYPES:
        return None
    try:
        if float in types and types <= {float, int}:  # asarray would search for the type again
            matrix = np.fromiter(chain.from_iterable(rows), float, prod(shape)).reshape(shape)
        else:
            matrix = np.asarray(rows)
    except (OverflowError, ValueError):  # read_object_column reports a huge integer or a nested row
        return None
    dtype_kind = matrix.dtype.kind
    is_exact = (
        dtype_kind in "iu"
        or types == {float}
        or (dtype_kind == "f" and not (abs(matrix) >= np.float64(2**53)).any())
    )
    return matrix if is_exact else None
