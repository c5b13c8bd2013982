"""The tasks that a Dask worker runs on one Parquet partition."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fasttree.cli.batch import ArrowValues, FileBatch, FileColumn, concatenate_batches
from fasttree.cli.io.parquet_reader import ParquetPartition, read_parquet_batches
from fasttree.cli.options import FileReadOptions
from fasttree.cli.parsing.column_parser import ColumnType
from fasttree.cli.parsing.text import is_dictionary_array
from fasttree.cli.training_table import (
    MAX_INFERRED_CLASSES,
    TableStatistics,
    parse_columns,
    parse_target,
    parse_weights,
)


class PartitionReadOptions(NamedTuple):
    """The settings with which every partition is parsed."""

    file_options: FileReadOptions
    column_types: dict[str, ColumnType]  # of the features, the target and the weight
    feature_names: list[str]
    target_name: str
    target_type: pa.DataType
    weight_name: str | None
    is_regression: bool
    fold_count: int  # one fold is the validation set


def sample_parquet_partition(
    target_name: str, sample_fraction: float, partition: ParquetPartition
) -> FileBatch:
    """Sample rows at random, plus a non-null row of each column and the first distinct targets."""
    batch = concatenate_batches(read_parquet_batches([partition]))
    rng = np.random.default_rng([0, partition.table_row_offset])
    is_selected = rng.random(len(partition.file_row_range)) < sample_fraction
    if partition.file_row_range:
        for values in batch.table.columns:
            is_selected[np.asarray(pc.is_valid(values)).argmax()] = True
        y = decode_dictionary(batch.table[target_name])
        is_selected[np.asarray(pc.index_in(pc.unique(y)[: 2 * MAX_INFERRED_CLASSES], y))] = True
    return batch.filter_rows(is_selected)


def read_partition_columns(
    read_options: PartitionReadOptions, names: list[str], partition: ParquetPartition
) -> tuple[Any, ...]:
    """Return the named columns, y, the weights, and the masks of labeled and validation rows."""
    names = [*names, read_options.target_name, *filter(None, [read_options.weight_name])]
    stored_names = [name for name in names if name not in partition.hive_keys]
    schema = pa.schema(map(partition.schema.field, stored_names))
    batch = concatenate_batches(
        read_parquet_batches([partition._replace(schema=schema, hive_keys={})])
    )
    columns, _ = parse_columns(
        batch,
        read_options.file_options,
        stored_names,
        read_options.column_types,
        read_options.target_name,
    )
    for name, value in partition.hive_keys.items():
        values = pa.chunked_array([pa.repeat(value, len(partition.file_row_range))])
        columns[name] = FileColumn(
            name, values, batch.row_numbers, batch.format_location, has_declared_type=True
        )
    task = "regression" if read_options.is_regression else "classification"
    y, _, _ = parse_target(
        columns[read_options.target_name], task, has_explicit_type=True, merge_spellings=False
    )
    y = decode_dictionary(y).cast(read_options.target_type)
    is_labeled = ~np.asarray(pc.is_null(y, nan_is_null=True))
    weights = np.ones(len(y))
    if read_options.weight_name:
        weights = parse_weights(columns[read_options.weight_name], is_labeled)
    rng = np.random.default_rng([1, partition.table_row_offset])
    is_validation_row = rng.integers(read_options.fold_count, size=len(y)) == 0
    return columns, y, weights, is_labeled, is_validation_row & (weights > 0)


def compute_partition_statistics(
    read_options: PartitionReadOptions, partition: ParquetPartition
) -> TableStatistics:
    _, y, weights, is_labeled, is_validation_row = read_partition_columns(
        read_options, [], partition
    )
    row_count, validation_count, positive_weight_count = (
        int(np.count_nonzero(is_labeled & mask)) for mask in (True, is_validation_row, weights > 0)
    )
    classes = [] if read_options.is_regression else pc.unique(y.filter(is_labeled)).to_pylist()
    return TableStatistics(
        row_count,
        len(y) - row_count,
        validation_count,
        positive_weight_count - validation_count,
        classes,
    )


def read_partition_frames(
    read_options: PartitionReadOptions, partition: ParquetPartition, *, is_validation: bool | None
) -> tuple[Any, Any, Any]:
    columns, y, weights, is_selected, is_validation_row = read_partition_columns(
        read_options, read_options.feature_names, partition
    )
    if is_validation is not None:
        is_selected &= is_validation_row == is_validation
    X = pa.table({name: columns[name].values for name in read_options.feature_names}).filter(
        is_selected
    )
    return (
        to_pandas_frame(X),
        to_pandas_series(y.filter(is_selected)),
        pd.Series(weights[is_selected]),
    )


def predict_partition_frames(
    model: Any, frames: tuple[Any, Any, Any]
) -> tuple[Any, Any, Any] | None:
    X, y, weights = frames
    return (model.predict(X), y.to_numpy(), weights.to_numpy()) if len(X) else None


def to_pandas_frame(table: pa.Table) -> pd.DataFrame:
    """Convert to dtypes that do not depend on whether the partition has missing values."""

    def map_arrow_type(arrow_type: pa.DataType) -> Any:
        uses_default_dtype = pa.types.is_floating(arrow_type) or pa.types.is_dictionary(arrow_type)
        return None if uses_default_dtype else pd.ArrowDtype(arrow_type)

    return table.to_pandas(types_mapper=map_arrow_type, use_threads=False)


def to_pandas_series(y: ArrowValues) -> pd.Series:
    """Convert y. Temporal values become objects, because numpy's datetimes have no time zone."""
    is_temporal = pa.types.is_temporal(y.type)
    return pd.Series(y.to_pylist(), dtype=object) if is_temporal else pd.Series(np.asarray(y))


def decode_dictionary(values: ArrowValues) -> ArrowValues:
    return values.cast(values.type.value_type) if is_dictionary_array(values) else values
