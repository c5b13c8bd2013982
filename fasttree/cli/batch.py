"""Batches of rows from a file, with the row numbers that error messages report."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

ArrowValues = Any  # a pyarrow Array or ChunkedArray
VALUES_PER_BATCH = 1 << 20


class FileColumn(NamedTuple):
    name: str
    values: ArrowValues
    row_numbers: NDArray[np.int64]
    format_location: Callable[[int], str]
    has_declared_type: bool  # if False, the values are text whose type must be inferred

    def get_location(self, row: int) -> str:
        return self.format_location(self.row_numbers[row])

    def raise_invalid_value(self, value: Any, description: str) -> NoReturn:
        location = self.get_location(pc.index(self.values, value).as_py())
        raise ValueError(
            f"Column {self.name!r}, {location}: {format_truncated_value(value)} {description}"
        )

    def get_unique_values(self) -> list[Any]:
        """Return the distinct non-null values, in order of first occurrence."""
        return list(pc.unique(self.values).drop_null().to_pylist())

    def map_values(self, unique_values: list[Any], replacements: ArrowValues) -> ArrowValues:
        return replacements.take(
            pc.index_in(self.values, pa.array(unique_values, self.values.type))
        )


class FileBatch(NamedTuple):
    table: pa.Table
    row_numbers: NDArray[np.int64]  # each row's line or row number, from 1
    format_location: Callable[[int], str] = "line {}".format
    untyped_columns: frozenset[str] = frozenset()
    separator: str = ""  # empty unless the file is CSV

    @property
    def column_names(self) -> list[str]:
        return list(self.table.column_names)

    def get_column(self, name: str) -> FileColumn:
        values, has_declared_type = self.table[name], name not in self.untyped_columns
        return FileColumn(name, values, self.row_numbers, self.format_location, has_declared_type)

    def filter_rows(self, mask: ArrowValues) -> "FileBatch":
        if (mask := np.asarray(mask, bool)).all():
            return self
        return self._replace(table=self.table.filter(mask), row_numbers=self.row_numbers[mask])


def concatenate_batches(batches: Iterable[FileBatch]) -> FileBatch:
    batch_list = list(batches)
    table = pa.concat_tables([batch.table for batch in batch_list]).unify_dictionaries()
    return batch_list[0]._replace(
        table=table, row_numbers=np.concatenate([batch.row_numbers for batch in batch_list])
    )


def check_unique_column_names(names: Iterable[str]) -> None:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The file has more than one column named {duplicates[0]!r}.")


def build_table_from_rows(rows: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [[]] * len(schema)
    return pa.table(list(map(pa.array, columns, schema.types)), schema=schema)


def try_cast(values: ArrowValues, *types: pa.DataType) -> ArrowValues | None:
    """Cast to the first of `types` that can represent every value, or else return None."""
    for arrow_type in types:
        try:
            values[:64].cast(arrow_type)  # a failing cast is slow, so try a short prefix first
            return values.cast(arrow_type)
        except pa.ArrowInvalid:
            continue
    return None


def format_truncated_value(value: Any) -> str:
    return repr(value if len(str(value)) <= 40 else f"{str(value)[:37]}...")
