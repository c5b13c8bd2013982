"""A Parquet table whose partitions are read by Dask workers.

The column types and the task are inferred once, from a sample of all partitions, so that every
worker parses its partitions in the same way.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
from distributed import Client

from fasttree.cli.batch import FileBatch, concatenate_batches
from fasttree.cli.cluster.worker_tasks import (
    PartitionReadOptions,
    compute_partition_statistics,
    decode_dictionary,
    predict_partition_frames,
    read_partition_frames,
    sample_parquet_partition,
    to_pandas_frame,
)
from fasttree.cli.cross_validation import DEFAULT_FOLD_COUNT
from fasttree.cli.io.parquet_reader import (
    ParquetPartition,
    find_parquet_partitions,
    format_row_location,
)
from fasttree.cli.options import FileReadOptions
from fasttree.cli.parsing.column_parser import get_declared_column_type
from fasttree.cli.parsing.text import resolve_column_name
from fasttree.cli.training_table import TableStatistics, TrainingTable, build_training_table

MAX_PARTITION_VALUES = 2**23
MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES = 20_000, 2**20
MAX_VALIDATION_ROWS = 1_000_000  # approximate; an accuracy's standard error is then at most 0.0005


class DistributedTable:
    def __init__(self, client: Client, path: str, options: argparse.Namespace) -> None:
        self.client = client
        partitions = find_parquet_partitions(path, MAX_PARTITION_VALUES)
        names = [*partitions[0].schema.names, *partitions[0].hive_keys]
        row_count = sum(len(partition.file_row_range) for partition in partitions)
        target_name = resolve_column_name(options.target, names, "--target names")
        sample_fraction = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES // len(names)) / max(row_count, 1)
        batch = concatenate_batches(
            self.map_partitions(
                partial(sample_parquet_partition, target_name, sample_fraction), partitions
            )
        )
        batch = batch._replace(format_location=partial(format_row_location, partitions))
        self.sample = build_training_table(batch, options, options.task)
        fold_count = max(DEFAULT_FOLD_COUNT, row_count // MAX_VALIDATION_ROWS)
        self.read_options = make_partition_read_options(
            self.sample, batch, FileReadOptions.from_arguments(options), fold_count
        )
        self.partitions = list(convert_hive_keys(partitions, self.sample))
        partition_statistics = self.map_partitions(
            partial(compute_partition_statistics, self.read_options), self.partitions
        )
        labeled_counts, _, validation_counts, training_counts, classes = zip(
            *partition_statistics, strict=True
        )
        self.statistics = TableStatistics(
            labeled_row_count=sum(labeled_counts),
            unlabeled_row_count=row_count - sum(labeled_counts),
            validation_row_count=sum(validation_counts),
            training_row_count=sum(training_counts),
            classes=sorted(set().union(*classes)),
        )

    def map_partitions(
        self, task: Callable[[ParquetPartition], Any], partitions: list[ParquetPartition]
    ) -> list[Any]:
        return list(self.client.gather(self.client.map(task, partitions, pure=False)))

    def to_dask_collections(self, *, is_validation: bool | None = None) -> list[Any]:
        """Return X, y and the weights of the validation rows, the training rows or (None) all."""
        frames = self.read_delayed_frames(is_validation=is_validation)
        X_meta = to_pandas_frame(self.sample.X[:0])
        X, y, weights = (
            dd.from_delayed(
                [partition_frames[index] for partition_frames in frames],
                meta=meta,
                verify_meta=False,
            )
            for index, meta in enumerate([X_meta, (None, object), (None, float)])
        )
        return [X, y, weights if self.read_options.weight_name else None]

    def predict_validation_rows(self, model: Any) -> list[Any]:
        """Return the validation rows' predictions, targets and weights, but not their features."""
        delayed_model = dask.delayed(model, traverse=False)
        frames = self.read_delayed_frames(is_validation=True)
        results = dask.compute(
            *(dask.delayed(predict_partition_frames)(delayed_model, item) for item in frames)
        )
        return [np.concatenate(item) for item in zip(*filter(None, results), strict=True)]

    def read_delayed_frames(self, *, is_validation: bool | None) -> list[Any]:
        delayed_read = dask.delayed(
            partial(read_partition_frames, self.read_options, is_validation=is_validation)
        )
        return [
            delayed_read(dask.delayed(partition, traverse=False)) for partition in self.partitions
        ]


def make_partition_read_options(
    sample: TrainingTable, batch: FileBatch, file_options: FileReadOptions, fold_count: int
) -> PartitionReadOptions:
    column_types = dict(sample.column_types)
    column_types[sample.target_name] = "numbers" if sample.is_regression else "categories"
    if sample.weight_name:
        column_types[sample.weight_name] = "numbers"
    for name in column_types.keys() - batch.untyped_columns:
        values = batch.table[name]
        # Partitions could resolve ambiguous text, such as 1,234 or 01/02/2024, differently.
        if (
            column_types[name] not in ("categories", get_declared_column_type(values))
            and values.type != pa.bool_()
        ):
            raise ValueError(
                f"Reading column {name!r} as {column_types[name]} cannot be distributed, as it is "
                f"stored as {values.type}. Convert it in the files, or omit --scheduler."
            )
    target_name_and_type = sample.target_name, decode_dictionary(sample.y).type
    return PartitionReadOptions(
        file_options,
        column_types,
        list(sample.column_types),
        *target_name_and_type,
        sample.weight_name,
        sample.is_regression,
        fold_count,
    )


def convert_hive_keys(
    partitions: list[ParquetPartition], sample: TrainingTable
) -> Iterator[ParquetPartition]:
    """Yield the partitions that have a labeled row, with their Hive keys parsed.

    The sample contains a labeled row of each such partition, from which the parsed keys are taken.
    """
    columns = {name: sample.X[name] for name in sample.column_types} | {
        sample.target_name: sample.y
    }
    columns |= {sample.weight_name: pa.array(sample.weights)} if sample.weight_name else {}
    for partition in partitions:
        row_range = (
            partition.table_row_offset,
            partition.table_row_offset + len(partition.file_row_range),
        )
        first_row, end_row = sample.row_numbers.searchsorted(row_range, "right")
        if first_row < end_row:
            used_keys = filter(columns.__contains__, partition.hive_keys)
            yield partition._replace(
                hive_keys={
                    key: decode_dictionary(columns[key].take([first_row]))[0] for key in used_keys
                }
            )
