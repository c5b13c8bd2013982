"""Reading a Parquet file, or a directory of Parquet files as one table."""

import os
import re
import sys
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from fasttree.cli.batch import ArrowValues, FileBatch, check_unique_column_names, try_cast

# The unnamed index that pandas and Dask store. It is meaningful only within one file.
INDEX_COLUMN_PATTERN = re.compile(r"__index_level_\d+__|__null_dask_index__")
HIVE_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
# Delta Lake and Hudi tables keep files that have been removed from the table.
TRANSACTION_LOG_DIRECTORIES = {"_delta_log", ".hoodie"}


class ParquetPartition(NamedTuple):
    """Consecutive row groups of one file, and the metadata that a worker needs to read them."""

    path: str
    relative_path: str  # within the directory; empty for a single file
    schema: pa.Schema  # the columns that are stored in the files
    hive_keys: dict[str, Any]  # the columns that directory names define, as in year=2024
    row_group_indices: list[int]
    file_row_range: range
    table_row_offset: int  # the number of rows in earlier partitions


def find_parquet_partitions(path: str, max_values: int = sys.maxsize) -> list[ParquetPartition]:
    """Return the partitions in row order. One exceeds `max_values` only if a row group does."""
    is_directory = os.path.isdir(path)
    relative_paths = list_parquet_files(path) if is_directory else [""]
    partitions, row_offset = [], 0
    for relative_path in relative_paths:
        with open_parquet_file(
            file_path := os.path.join(path, relative_path) if relative_path else path
        ) as file:
            check_unique_column_names(file.schema_arrow.names)
            fields = [
                field
                for field in file.schema_arrow
                if not (is_directory and INDEX_COLUMN_PATTERN.fullmatch(field.name))
            ]
            row_group_sizes = [
                file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)
            ]
        schema = pa.schema(fields)
        hive_keys = {
            key: value for key, value in parse_hive_keys(relative_path) if key not in schema.names
        }
        for row_group_indices, row_range in batch_row_groups(
            row_group_sizes, max_values // max(len(fields), 1)
        ):
            partitions.append(
                ParquetPartition(
                    file_path,
                    relative_path,
                    schema,
                    hive_keys,
                    row_group_indices,
                    row_range,
                    row_offset,
                )
            )
            row_offset += len(row_range)
    partitions = [partition for partition in partitions if partition.file_row_range] or partitions[
        :1
    ]
    schema = unify_partition_schemas(partitions)
    return [partition._replace(schema=schema) for partition in partitions]


def list_parquet_files(directory: str) -> list[str]:
    """Return the files in natural order. Names that start with . or _ are metadata."""

    def raise_error(error: OSError) -> NoReturn:
        raise error

    names = []
    for parent, subdirectories, files in os.walk(directory, onerror=raise_error, followlinks=True):
        if log_directories := TRANSACTION_LOG_DIRECTORIES.intersection(subdirectories):
            raise ValueError(
                f"{parent} has the transaction log {log_directories.pop()}, so its files may "
                "contain deleted rows. Export the table as plain Parquet."
            )
        subdirectories[:] = [
            name for name in subdirectories if name[0] != "." and (name[0] != "_" or "=" in name)
        ]
        names += [os.path.join(parent, name) for name in files if name[0] not in "._"]
    if not names:
        raise ValueError(f"The directory {directory} has no Parquet files.")
    return sorted((os.path.relpath(name, directory) for name in names), key=get_natural_sort_key)


def get_natural_sort_key(name: str) -> tuple[list[Any], str]:
    return [
        int(token) if index % 2 else token for index, token in enumerate(re.split(r"(\d+)", name))
    ], name


def parse_hive_keys(relative_path: str) -> Iterator[tuple[str, str | None]]:
    for key, has_value, value in (
        directory.partition("=") for directory in Path(relative_path).parts[:-1]
    ):
        if has_value:
            yield unquote(key), None if value == HIVE_NULL_VALUE else unquote(value)


def batch_row_groups(
    row_group_sizes: list[int], max_rows: int
) -> Iterator[tuple[list[int], range]]:
    groups: list[int] = []
    start = end = 0
    for group, size in enumerate(row_group_sizes):
        if end > start and end + size - start > max_rows:
            yield groups, range(start, end)
            groups, start = [], end
        groups.append(group)
        end += size
    yield groups, range(start, end)


def unify_partition_schemas(partitions: list[ParquetPartition]) -> pa.Schema:
    """Return the common schema. All files must have the same columns, of compatible types."""
    first, schema = partitions[0], partitions[0].schema
    for partition in partitions[1:]:
        mismatched_names = set(schema.names) ^ set(partition.schema.names)
        mismatched_names = mismatched_names or first.hive_keys.keys() ^ partition.hive_keys.keys()
        if mismatched_names:
            raise ValueError(
                f"Only one of {first.path} and {partition.path} has a column "
                f"{min(mismatched_names)!r}, so they are not one table."
            )
        try:
            schema = pa.unify_schemas([schema, partition.schema], promote_options="permissive")
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise ValueError(
                f"{partition.path} is incompatible with the earlier files: {error}"
            ) from None
    return schema


@contextmanager
def open_parquet_file(path: str) -> Iterator[ParquetFile]:
    try:
        with (
            pa.OSFile(path) as stream,
            ParquetFile(stream, pre_buffer=False, buffer_size=1 << 16) as file,
        ):
            yield file
    except (pa.ArrowInvalid, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None


def read_parquet_batches(
    partitions: Sequence[ParquetPartition], values_per_batch: int = sys.maxsize
) -> Iterator[FileBatch]:
    """Yield batches of the partitions. Hive keys are untyped text, as the fields of CSV are."""
    for partition in partitions:
        rows_per_batch = min(
            values_per_batch // max(len(partition.schema), 1), len(partition.file_row_range)
        )
        row_number = partition.table_row_offset + 1
        names = partition.schema.names
        with open_parquet_file(partition.path) as file:
            record_batches = (
                file.iter_batches(rows_per_batch + 1, partition.row_group_indices, names)
                if partition.file_row_range
                else []
            )
            for record_batch in record_batches or [partition.schema.empty_table()]:
                columns = {
                    field.name: normalize_arrow_type(record_batch[field.name].cast(field.type))
                    for field in partition.schema
                }
                for key, value in sorted(partition.hive_keys.items()):
                    columns[key] = pa.repeat(pa.scalar(value, pa.string()), len(record_batch))
                row_numbers, table = (
                    np.arange(row_number, row_number + len(record_batch)),
                    pa.table(columns),
                )
                yield FileBatch(
                    table,
                    row_numbers,
                    partial(format_row_location, partitions),
                    frozenset(partition.hive_keys),
                )
                row_number += len(record_batch)


def format_row_location(partitions: Sequence[ParquetPartition], row_number: int) -> str:
    partition = partitions[
        bisect_left(partitions, row_number, key=lambda item: item.table_row_offset) - 1
    ]
    location = f"row {partition.file_row_range.start + row_number - partition.table_row_offset}"
    return f"{location} of {partition.relative_path}" if partition.relative_path else location


def normalize_arrow_type(values: ArrowValues) -> ArrowValues:
    """Cast binary (the text of older writers) to string, and float16 to float32."""
    if values.type in (pa.binary(), pa.large_binary()):
        text = try_cast(values, pa.string())
        return values if text is None else text
    return values.cast(pa.float32()) if values.type == pa.float16() else values
