"""Schema inference and conversion of a partitioned X, with the same result as on one machine.

Each partition contributes a sample: evenly spaced rows, one row for each category, and rows with
and without a missing value in each column. The concatenated samples have the schema of the entire
dataset, and they determine its bin edges.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.bin_mapper import build_cart_bins, sample_evenly_spaced_rows
from fasttree._core.binning.binned_arrays import BinnedMatrix
from fasttree._core.common.enums import MAX_BIN_COUNT
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.feature_matrix import ColumnArray, FeatureMatrix
from fasttree._core.data.targets import Targets
from fasttree._core.distributed.partition_tasks import FeatureValues
from fasttree._input.columns import InputColumn, TemporalColumn, to_categorical_column
from fasttree._input.factorization import CategoricalColumn
from fasttree._input.schema import Schema, infer_schema, resolve_categorical_features
from fasttree._input.sources import open_input
from fasttree._input.type_inference import ColumnRowCounts, InferenceOptions, count_column_rows
from fasttree.dask._partitions import concatenate_partitions, take_partition_rows
from fasttree.exceptions import InputTypeError

# Data with many features and classes gets fewer bins, but at least MIN_BIN_COUNT.
MAX_HISTOGRAM_ELEMENTS = 2**18
MIN_BIN_COUNT = 32


class PartitionSample(NamedTuple):
    rows: Any
    has_positive_weight: NDArray[np.bool_]
    row_count: int  # of the partition's rows that have a positive weight
    non_missing_counts: dict[int, int]  # among those rows, by categorical feature


class FeatureMetadata(NamedTuple):
    schema: Schema
    meta: FeatureValues  # has no rows, and the dtypes to which every partition is converted
    binning: BinnedMatrix


def sample_partition(
    categorical_features: Any, sample_fraction: float, X: Any, targets: Targets
) -> PartitionSample:
    source = open_input(X)
    schema, row_count = Schema(source.shape[1], source.names, {}), source.row_count
    categorical_indices = resolve_categorical_features(categorical_features, schema)
    has_positive_weight = (
        np.ones(row_count, bool) if targets.weights is None else targets.weights > 0
    )
    sampled_rows = [
        sample_evenly_spaced_rows(row_count, max(round(row_count * sample_fraction), 1))
    ]
    non_missing_counts = {}
    for feature in (
        categorical_indices if source.matrix is not None else range(schema.feature_count)
    ):
        column = source.read_column(feature, schema.format_column_label(feature))
        if feature in categorical_indices:
            column = to_categorical_column(column, schema.format_column_label(feature))
        sampled_rows.append(find_representative_rows(column, has_positive_weight))
        if isinstance(column, CategoricalColumn):
            non_missing_counts[feature] = count_column_rows(
                column, targets.weights
            ).non_missing_count
    rows = np.unique(np.concatenate(sampled_rows))
    return PartitionSample(
        take_partition_rows(X, rows),
        has_positive_weight[rows],
        int(has_positive_weight.sum()),
        non_missing_counts,
    )


def find_representative_rows(
    column: InputColumn, has_positive_weight: NDArray[np.bool_]
) -> NDArray[Any]:
    """Return the indices of rows that together determine the type of `column`.

    A categorical column needs two rows per category, one with positive and one with zero weight.
    Any other column needs one missing and one non-missing row.
    """
    if isinstance(column, CategoricalColumn):
        group_indices = 2 * (column.category_indices.astype(np.intp) + 1) + has_positive_weight
        rows = np.full(2 * len(column.categories) + 2, -1)
        rows[group_indices] = np.arange(len(group_indices))
        return np.asarray(rows[rows >= 0])
    if isinstance(column, TemporalColumn):
        is_missing = np.isnat(column.values)
    elif column.is_nullable:
        is_missing = column.values == np.iinfo(column.values.dtype).max
    else:
        is_missing = column.values != column.values
    return np.array([is_missing.argmin(), is_missing.argmax()])


def sum_row_counts(samples: Sequence[PartitionSample]) -> dict[int, ColumnRowCounts]:
    """Return the row counts of each categorical feature over all partitions."""
    total = sum(partition.row_count for partition in samples)
    non_missing_counts = Counter[int]()
    for partition in samples:
        non_missing_counts.update(partition.non_missing_counts)
    return {feature: ColumnRowCounts(count, total) for feature, count in non_missing_counts.items()}


def infer_feature_metadata(
    categorical_features: Any, sum_count: int, max_bin_count: int, *samples: PartitionSample
) -> FeatureMetadata:
    """Infer the schema and the bin edges from the `samples` of all partitions."""
    rows = concatenate_partitions([sample.rows for sample in samples])
    weights = np.concatenate([sample.has_positive_weight for sample in samples]).astype(np.float64)
    options = InferenceOptions(
        use_category_order=True, ignore_identifiers=True, row_counts=sum_row_counts(samples)
    )
    schema, feature_matrix = infer_schema(
        open_input(rows), categorical_features, weights, 1, options
    )
    histogram_bin_limit = max(
        MAX_HISTOGRAM_ELEMENTS // (sum_count * feature_matrix.feature_count), MIN_BIN_COUNT
    )
    sample_rows = np.arange(feature_matrix.row_count, dtype=np.uint32)
    binned = build_cart_bins(
        feature_matrix,
        sample_rows,
        min(histogram_bin_limit, max_bin_count, MAX_BIN_COUNT),
        ThreadPool(1),
    )
    binning = binned._replace(by_row=binned.by_row[:0].copy(), by_feature=binned.by_feature[:, :0])
    return FeatureMetadata(
        schema, take_feature_rows(feature_matrix.source, np.empty(0, np.intp)), binning
    )


def take_feature_rows(feature_values: Any, rows: Any) -> FeatureValues:
    if isinstance(feature_values, list):
        return [column._replace(values=column.values[rows]) for column in feature_values]
    return np.asarray(feature_values[rows])


def concatenate_feature_values(partitions: list[Any]) -> FeatureValues:
    if not isinstance(partitions[0], list):
        return np.concatenate(partitions)
    return [
        columns[0]._replace(values=np.concatenate([column.values for column in columns]))
        for columns in zip(*partitions, strict=True)
    ]


def read_feature_values(schema: Schema, meta: FeatureValues, X: Any) -> FeatureValues:
    """Convert the partition `X` to `schema`, with the dtypes and the layout of `meta`."""
    feature_values: Any = schema.convert_input(X, "the first partition", 1).source
    if not isinstance(feature_values, list):
        if not isinstance(meta, list) and feature_values.dtype == meta.dtype:
            return np.asarray(feature_values)
        feature_values = list(map(ColumnArray, feature_values.T))
    templates = meta if isinstance(meta, list) else map(ColumnArray, meta.T)
    pairs = enumerate(zip(feature_values, templates, strict=True))
    columns = [
        cast_to_common_dtype(column, template, schema.format_column_label(feature))
        for feature, (column, template) in pairs
    ]
    return columns if isinstance(meta, list) else np.stack([column.values for column in columns], 1)


def cast_to_common_dtype(
    column: ColumnArray, template: ColumnArray, column_label: str
) -> ColumnArray:
    """Cast `column` to the dtype of `template`, which holds the values of all partitions.

    Raise TypeError if a value would change, or would equal the sentinel for missing integers.
    """
    values, dtype = column.values, template.values.dtype
    if values.dtype == dtype and template.is_nullable >= column.is_nullable:
        contains_sentinel = (
            template.is_nullable > column.is_nullable and values.max() == np.iinfo(dtype).max
        )
        if not contains_sentinel:
            return template._replace(values=values)
    is_missing = values == np.iinfo(values.dtype).max if column.is_nullable else values != values
    is_non_missing = ~is_missing
    converted = np.full(len(values), np.nan if dtype.kind == "f" else np.iinfo(dtype).max, dtype)
    missing_sentinel = converted[0]
    with np.errstate(invalid="ignore"):
        converted[is_non_missing] = values[is_non_missing]
    if (
        (converted[is_non_missing] != values[is_non_missing]).any()
        or (template.is_nullable and (converted[is_non_missing] == missing_sentinel).any())
        or (is_missing.any() and not (template.is_nullable or dtype.kind == "f"))
    ):
        raise InputTypeError(
            f"{column_label} has values that do not fit {dtype}, its type in other "
            "partitions. Convert it to one type with astype."
        )
    return template._replace(values=converted)


def compute_row_bytes(meta: FeatureValues) -> int:
    return int(FeatureMatrix(meta).column_views["item_size"].sum())
