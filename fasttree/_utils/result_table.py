"""Small result tables, which print in aligned columns and convert to a dataframe."""

import unicodedata
from collections import UserString
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from fasttree._utils.pickle_support import export_from_storage

RecordT = TypeVar("RecordT", bound=NamedTuple)
MAX_REPR_LINES = 60  # `str` shows all records


class FormattedNumber(UserString):
    """A preformatted value that is right-aligned, as a number is."""


@export_from_storage
class ResultTable(Sequence[RecordT]):
    """A read-only sequence of named tuples that prints as a table.

    Parameters
    ----------
    record_type : type
        The named tuple class of a record. Its field names are the column headings.
    columns : sequence of sequences
        The values of each field.
    """

    def __init__(self, record_type: type[RecordT], columns: Sequence[Any]) -> None:
        self._record_type: Any = record_type
        self._columns = dict(zip(record_type._fields, columns, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        return {"record_type": self._record_type, "columns": list(self._columns.values())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        ResultTable.__init__(self, state["record_type"], state["columns"])

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    @overload
    def __getitem__(self, index: int) -> RecordT: ...
    @overload
    def __getitem__(self, index: slice) -> "ResultTable[RecordT]": ...
    def __getitem__(self, index: int | slice) -> Any:
        values = [column[index] for column in self._columns.values()]
        if isinstance(index, slice):
            return ResultTable(self._record_type, values)
        return self._record_type(
            *(value.item() if is_numpy_number(value) else value for value in values)
        )

    def to_frame(self, library: Any = "pandas") -> Any:
        """Convert the records to a dataframe.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, default="pandas"
            The library whose dataframe or table is returned.

        Returns
        -------
        dataframe
            One row for each record, and one column for each field.
        """
        import narwhals

        columns = {
            name: to_homogeneous_column(column, library) for name, column in self._columns.items()
        }
        return narwhals.from_dict(columns, backend=library).to_native()

    def __str__(self) -> str:
        columns = [
            pad_to_common_width(
                [name, *map(format_table_value, values)],
                is_text=any(isinstance(value, str) for value in values),
            )
            for name, values in self._columns.items()
        ]
        return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))

    def __repr__(self) -> str:
        hidden_count = len(self) - MAX_REPR_LINES
        return str(self[:MAX_REPR_LINES]) + (
            f"\n... and {hidden_count:,} more" if hidden_count > 0 else ""
        )


def is_numpy_number(value: object) -> bool:
    return isinstance(value, np.generic) and value.dtype.kind in "biuf"


def to_homogeneous_column(column: Any, library: Any) -> Any:
    """Convert a column of mixed types to strings, unless the library is pandas, which allows it."""
    if isinstance(column, np.ndarray):
        return column
    types = {type(value) for value in column if value is not None}
    if library == "pandas" or (len(types) < 2 and types <= {int, float, str}):
        return list(column)
    return [None if value is None else str(value) for value in column]


def format_table_value(value: object) -> str:
    if value is None or isinstance(value, bool | np.bool_):
        return "*" if value else ""
    return f"{value:.6g}" if isinstance(value, float) else " ".join(str(value).splitlines())


def pad_to_common_width(values: list[str], *, is_text: bool) -> list[str]:
    """Pad the values to one display width. Text is left-aligned, and numbers right-aligned."""
    widths = list(map(get_display_width, values))
    max_width = max(widths)
    return [
        value + " " * (max_width - width) if is_text else " " * (max_width - width) + value
        for value, width in zip(values, widths, strict=True)
    ]


def get_display_width(text: str) -> int:
    """Return the number of terminal columns, of which an East Asian wide character takes two."""
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)
