"""Encoding of a Dataset's values for pickling. The keys belong to the pickle format."""

from typing import Any

from numpy.typing import NDArray

from fasttree._core.data.feature_matrix import ColumnArray
from fasttree._core.data.sparse_matrix import CsrMatrix
from fasttree._input.columns import InputColumn, TemporalColumn
from fasttree._input.factorization import CategoricalColumn

DatasetValues = NDArray[Any] | CsrMatrix | list[InputColumn]


def encode_dataset_values(values: DatasetValues) -> dict[str, Any]:
    if isinstance(values, list):
        return {"columns": list(map(encode_column, values))}
    if isinstance(values, CsrMatrix):
        return {"csr_matrix": (values.row_starts, values.features, values.values)}
    return {"matrix": values}


def decode_dataset_values(record: dict[str, Any]) -> DatasetValues:
    if "columns" in record:
        return list(map(decode_column, record["columns"]))
    if "csr_matrix" in record:
        row_starts, features, values = record["csr_matrix"]
        return CsrMatrix(row_starts, features, values, record["shape"])
    matrix: NDArray[Any] = record["matrix"]
    return matrix


def encode_column(column: InputColumn) -> dict[str, Any]:
    if isinstance(column, CategoricalColumn):
        return {
            "type": "categorical",
            "indices": column.category_indices,
            "categories": column.categories,
            "is_declared": column.is_declared,
            "has_zone": column.has_time_zone,
            "is_ordered": column.is_ordered,
        }
    if isinstance(column, TemporalColumn):
        return {
            "type": "temporal",
            "values": column.values,
            "has_zone": column.has_time_zone,
            "writes_nanoseconds": column.writes_nanoseconds,
        }
    return {"type": "numeric", "values": column.values, "is_nullable": column.is_nullable}


def decode_column(record: dict[str, Any]) -> InputColumn:
    if record["type"] == "categorical":
        return CategoricalColumn(
            record["indices"],
            record["categories"],
            is_declared=record["is_declared"],
            has_time_zone=record["has_zone"],
            is_ordered=record["is_ordered"],
        )
    if record["type"] == "temporal":
        return TemporalColumn(record["values"], record["has_zone"], record["writes_nanoseconds"])
    return ColumnArray(record["values"], record["is_nullable"])
