"""Reading the columns of pandas, Polars and Arrow data frames, through narwhals.

This module is imported lazily, when the first data frame or series is seen.
"""

from functools import cache
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from fasttree._input.cardinality_limits import check_category_count
from fasttree._input.columns import (
    KERNEL_DTYPES,
    InputColumn,
    TemporalColumn,
    convert_object_column,
    encode_missing_integers,
    read_array_column,
    to_kernel_array,
)
from fasttree._input.factorization import (
    CategoricalColumn,
    factorize_objects,
    get_category_index_dtype,
    has_zoned_datetimes,
    is_missing_value,
    merge_category_orders,
)

# Up to this many rows are faster to read as Python objects than column by column.
MAX_ROWWISE_ROW_COUNT = 32
CATEGORICAL_DTYPES = nw.String, nw.Categorical, nw.Enum


def wrap_dataframe(X: Any) -> "nw.DataFrame[Any] | None":
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(X, arrow.RecordBatch):
        X = arrow.Table.from_batches([X])
    try:
        frame = nw.from_native(X, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"X has a duplicated column. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def wrap_series(values: Any) -> "nw.Series[Any] | None":
    if nw.dependencies.is_pandas_index(values) or type(values).__name__ == "Categorical":
        values = nw.dependencies.get_pandas().Series(values)
    elif (arrow := nw.dependencies.get_pyarrow()) and isinstance(values, arrow.Array):
        values = arrow.chunked_array([values])
    series = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(series, nw.DataFrame) and series.shape[1] == 1:
        return series.get_column(series.columns[0])
    return series if isinstance(series, nw.Series) else None


def get_homogeneous_matrix(X: Any) -> NDArray[Any] | None:
    """Return the matrix of a pandas frame that has one numeric dtype, or else None.

    Such a frame usually stores a matrix already, so nothing is copied.
    """
    if not nw.dependencies.is_pandas_dataframe(X):
        return None
    # pandas would hash a categorical type by all of its categories.
    dtypes = {dtype if isinstance(dtype, np.dtype) else None for dtype in X.dtypes.tolist()}
    return (
        to_kernel_array(X.to_numpy(), "X") if len(dtypes) == 1 and dtypes <= KERNEL_DTYPES else None
    )


def extract_pandas_values(X: Any, names: list[Any]) -> list[Any] | NDArray[Any] | None:
    """Return the values of a pandas frame whose columns are exactly `names`, or else None.

    The result is a list of rows for a small frame, and a matrix for a frame of one numeric dtype.
    Reading such a frame directly is faster than wrapping it with narwhals.
    """
    if not (nw.dependencies.is_pandas_dataframe(X) and len(X)):
        return None
    if np.asarray(X.columns).tolist() != names:
        return None
    if len(X) > MAX_ROWWISE_ROW_COUNT:
        return get_homogeneous_matrix(X)
    try:
        rows: list[Any] = X.to_numpy(object).tolist()
    except (NotImplementedError, TypeError):  # Arrow's view types, and unsigned dictionary indices
        return None
    # pandas converts a frame's only column through float64 if it has integer categories and a NaN.
    if len(names) == 1 and any(is_missing_value(value) for (value,) in rows):
        return [[value] for value in X.iloc[:, 0].tolist()]
    return rows


def unwrap_arrow_series(series: "nw.Series[Any]") -> "nw.Series[Any]":
    """Return the Arrow array behind a pandas series of an ArrowDtype, or else `series` itself."""
    if series.implementation.is_pandas() and hasattr(series.to_native().dtype, "pyarrow_dtype"):
        series = nw.from_native(series.to_native().array.__arrow_array__(), series_only=True)
    return series


def read_times_of_day(series: "nw.Series[Any]") -> NDArray[np.timedelta64] | None:
    """Return the durations since midnight if `series` holds times of day in nanoseconds.

    All libraries convert them to `datetime.time`, which has only microseconds.
    """
    if series.dtype != nw.Time:
        return None
    if series.implementation.is_pyarrow() and series.to_native().type.unit != "ns":
        return None
    nanoseconds = series.cast(nw.Int64).fill_null(np.iinfo(np.int64).min)  # which is NaT
    return nanoseconds.to_numpy().view("m8[ns]")


def read_submicrosecond_times(series: "nw.Series[Any]") -> NDArray[np.timedelta64] | None:
    """Return the result of `read_times_of_day` only if Python's times would truncate it."""
    times = read_times_of_day(series)
    return times if times is not None and (times > times.astype("m8[us]")).any() else None


def to_lossless_array(values: Any) -> Any:
    """Convert a series that np.asarray would round, truncate or pad. Return others unchanged."""
    if (series := wrap_series(values)) is None:
        return values
    series = unwrap_arrow_series(series)
    if series.implementation.is_polars():
        series = series.alias("x")
    if (times := read_submicrosecond_times(series)) is not None:
        return times
    if series.dtype == nw.String and series.implementation.is_polars():
        return series.to_native().to_numpy()  # as objects
    if series.dtype in (nw.Int128, nw.UInt128) or (
        series.dtype.is_integer() and series.null_count()
    ):
        return np.array(series.to_list(), object)
    if series.dtype == nw.Categorical and (
        series.implementation.is_pyarrow() or series.null_count()
    ):
        column = read_categorical_series(series, "y")
        return np.fromiter([*column.categories, None], object).take(column.category_indices)
    # pandas cannot convert Arrow's view types, nor pandas 2 its extension types, but Arrow can.
    arrow_type = str(series.to_native().type) if series.implementation.is_pyarrow() else ""
    needs_arrow = arrow_type.endswith("_view") or arrow_type.startswith("extension<")
    return series.to_native() if needs_arrow else values


def read_dataframe_column(
    frame: "nw.DataFrame[Any]", column_name: Any, column_label: str
) -> InputColumn:
    if frame.implementation.is_pandas():
        native = frame.to_native()[column_name]
        if native.dtype == object:
            return convert_object_column(factorize_pandas(native, column_label), column_label)
        if isinstance(native.dtype, np.dtype) or hasattr(native.dtype, "fill_value"):
            return read_array_column(native.to_numpy(), column_label)
        if native.dtype.name in ("category", "str", "string"):
            return factorize_pandas(native, column_label)
    if frame.implementation.is_polars():
        native = frame.to_native().get_column(column_name)
        if native.dtype.is_float():  # the same check takes ten times as long in narwhals
            return read_array_column(native.to_numpy(), column_label)
    series = unwrap_arrow_series(frame.get_column(column_name))
    if series.implementation.is_polars():
        series = series.alias("x")  # Polars interprets some column names as patterns
    dtype = series.dtype
    if dtype in CATEGORICAL_DTYPES:
        return read_categorical_series(series, column_label)
    if dtype == nw.Boolean:
        return CategoricalColumn(
            series.cast(nw.Int8).fill_null(-1).to_numpy(), [False, True], is_declared=True
        )
    if dtype == nw.Duration:
        # pandas converts Arrow-backed durations in to_sql, and Polars writes through pandas.
        return TemporalColumn(
            series.to_numpy(), writes_nanoseconds=not frame.implementation.is_pyarrow()
        )
    if dtype == nw.Datetime:
        return TemporalColumn(series.to_numpy(), getattr(dtype, "time_zone", None) is not None)
    if dtype == nw.Date:
        return TemporalColumn(series.cast(nw.Datetime("ms")).to_numpy().astype("M8[D]"))
    if (times := read_times_of_day(series)) is not None:
        return TemporalColumn(times)
    if dtype.is_float():
        return read_array_column(series.to_numpy(), column_label)
    if dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128):
        if series.null_count():
            return encode_missing_integers(
                series.fill_null(0).to_numpy(), series.is_null().to_numpy(), column_label
            )
        return read_array_column(series.to_numpy(), column_label)
    return convert_object_column(factorize_objects(series.to_list(), column_label), column_label)


def is_categorical_series(series: "nw.Series[Any]", row_count: int) -> bool:
    return len(series) == row_count and series.dtype in CATEGORICAL_DTYPES


def read_categorical_series(series: "nw.Series[Any]", column_label: str) -> CategoricalColumn:
    """Factorize `series` with its native library, since narwhals has no category indices."""
    series = unwrap_arrow_series(series)
    if series.implementation.is_polars():
        return factorize_polars(series.alias("x").to_native())
    if series.implementation.is_pyarrow():
        return factorize_arrow(series.to_native(), column_label)
    return factorize_pandas(series.to_pandas(), column_label)


@cache
def factorize_truncates_strings() -> bool:
    """Return whether pandas, like pandas 2, compares an array's strings only up to a NUL."""
    _, values = nw.dependencies.get_pandas().factorize(np.array(["a", "a\0b"], object))
    return len(values) == 1


def factorize_pandas(series: Any, column_label: str) -> CategoricalColumn:
    if series.dtype.name == "category":
        check_category_count(len(series.array.categories), column_label)
        values, is_ordered = series.array.categories.tolist(), bool(series.array.ordered)
        return CategoricalColumn(
            series.array.codes, values, is_declared=True, is_ordered=is_ordered
        )
    # Series.factorize returns an Index, for which pandas 2 converts objects to an inferred dtype.
    holds_objects = series.dtype == object or getattr(series.dtype, "storage", None) == "python"
    array = np.asarray(series) if holds_objects else series.array
    if holds_objects and factorize_truncates_strings():
        array = np.append(array, np.array([None]))  # which makes pandas hash them as objects
    try:
        category_indices, values = nw.dependencies.get_pandas().factorize(array)
    except TypeError:  # factorize_objects raises an error that names the column
        return factorize_objects(series.tolist(), column_label)
    column = CategoricalColumn(category_indices[: len(series)], values.tolist())
    if has_zoned_datetimes(column.categories):  # pandas has merged the instants of a repeated hour
        return factorize_objects(series.tolist(), column_label)
    return column


def factorize_polars(series: Any) -> CategoricalColumn:
    polars = nw.dependencies.get_polars()
    if isinstance(series.dtype, polars.Categorical):
        # Its physical order is that of first occurrence in the process, in any column.
        physical = series.to_physical()
        counts = np.bincount(physical.drop_nulls().to_numpy())
        # unique() is slow on a long column, whose first rows have most of its values.
        head = series.head(1 << 14).unique()
        counts[head.drop_nulls().to_physical().to_numpy()] = 0
        distinct = (series.unique() if counts.any() else head).drop_nulls()
        distinct = distinct.gather(distinct.cast(polars.String).arg_sort())
        index_by_physical = np.full(len(counts) + 1, -1, get_category_index_dtype(len(distinct)))
        index_by_physical[distinct.to_physical().to_numpy()] = np.arange(len(distinct))
        category_indices = index_by_physical.take(
            physical.cast(polars.UInt32).fill_null(len(counts)).to_numpy()
        )
        return CategoricalColumn(category_indices, distinct.to_list())
    is_declared = isinstance(series.dtype, polars.Enum)
    if not is_declared:
        series = series.cast(polars.Enum(series.unique().drop_nulls().sort()))
    category_indices = series.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
    # Polars defines every Enum as ordered: it sorts and compares by the order of its categories.
    return CategoricalColumn(
        category_indices,
        series.dtype.categories.to_list(),
        is_declared=is_declared,
        is_ordered=is_declared,
    )


def factorize_arrow(chunks: Any, column_label: str) -> CategoricalColumn:
    arrow = nw.dependencies.get_pyarrow()
    if not arrow.types.is_dictionary(chunks.type):
        if arrow.types.is_string_view(chunks.type):  # dictionary_encode mishandles its nulls
            chunks = chunks.cast(arrow.large_string())
        return read_arrow_dictionary(chunks.dictionary_encode().combine_chunks())
    dictionaries = [chunk.dictionary for chunk in chunks.chunks]
    is_ordered = chunks.type.ordered
    # Arrow merges different dictionaries by first appearance, which would lose their order.
    keeps_order = not is_ordered or all(
        dictionary.equals(dictionaries[0]) for dictionary in dictionaries
    )
    if chunks.num_chunks > 1 and keeps_order and can_merge_dictionaries(chunks):
        # The merged dictionary can exceed the index type of the chunks.
        wide_type = arrow.dictionary(arrow.int32(), chunks.type.value_type)
        chunks = arrow.chunked_array([chunks.cast(wide_type).combine_chunks()])
    # A dictionary may hold nulls, or a value twice.
    chunk_columns = [read_arrow_dictionary(chunk) for chunk in chunks.chunks]
    values = factorize_objects(
        [value for column in chunk_columns for value in column.categories], column_label
    ).categories
    if not keeps_order:
        merged = merge_category_orders(
            [
                factorize_objects(column.categories, column_label).categories
                for column in chunk_columns
            ]
        )
        values, is_ordered = merged or values, merged is not None
    category_indices = np.concatenate(
        [column.set_categories(values).category_indices for column in chunk_columns]
    )
    return CategoricalColumn(category_indices, values, is_declared=True, is_ordered=is_ordered)


def can_merge_dictionaries(chunks: Any) -> bool:
    """Return whether Arrow can merge the dictionaries of `chunks` correctly.

    It cannot merge dictionaries with nulls or extension types, and corrupts those of float16.
    """
    arrow, value_type = nw.dependencies.get_pyarrow(), chunks.type.value_type
    if value_type == arrow.float16() or isinstance(value_type, arrow.BaseExtensionType):
        return False
    return all(chunk.dictionary.null_count == 0 for chunk in chunks.chunks)


def read_arrow_dictionary(array: Any) -> CategoricalColumn:
    arrow, category_indices = nw.dependencies.get_pyarrow(), array.indices
    if category_indices.null_count or not arrow.types.is_signed_integer(category_indices.type):
        category_indices = category_indices.cast(arrow.int32()).fill_null(-1)
    if arrow.types.is_time64(array.dictionary.type):
        dictionary = nw.from_native(arrow.chunked_array([array.dictionary]), series_only=True)
        if (times := read_submicrosecond_times(dictionary)) is not None:
            return CategoricalColumn(category_indices.to_numpy(), list(times))
    return CategoricalColumn(category_indices.to_numpy(), array.dictionary.to_pylist())
