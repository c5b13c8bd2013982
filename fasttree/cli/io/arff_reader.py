"""Reading ARFF files, whose header declares each column's type and the order of its categories."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, TextIO

import arff
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fasttree.cli.batch import VALUES_PER_BATCH, FileBatch, build_table_from_rows

# liac-arff does not support dates, and truncates the values of integer attributes. These attributes
# are therefore declared to it as strings and floats.
RETYPED_ATTRIBUTE_PATTERN = re.compile(
    r"""\s*@attribute\s+('.*?'|".*?"|\S+)\s+(?:(date)\b.*|integer)\s*""", re.IGNORECASE
)


class ArffLineReader:
    """An iterator over a file's lines for liac-arff, which tracks the current line number."""

    def __init__(self, file: TextIO) -> None:
        self.file, self.line_number = file, 0

    def __iter__(self) -> Iterator[str]:
        for text in self.file:
            self.line_number += 1
            if attribute_match := RETYPED_ATTRIBUTE_PATTERN.fullmatch(text):
                name, is_date = attribute_match.groups()
                text = f"@attribute {name} {'string' if is_date else 'numeric'}"
            yield re.sub(r"^(@\w+)\s+", r"\1 ", text.strip())


def read_arff_batches(file: TextIO) -> Iterator[FileBatch]:
    lines = ArffLineReader(file)
    try:
        content = arff.load(lines, return_type=arff.DENSE_GEN)
        yield from batch_arff_rows(content["data"], dict(content["attributes"]), lines)
    except arff.ArffException as error:
        raise ValueError(
            f"Line {lines.line_number or 1} is not valid ARFF: {format_arff_error(error)}"
        ) from None


def format_arff_error(error: Any) -> str:
    return re.sub(r",? (at|in) line %d", "", str(error.message)).replace("%%", "%")


def batch_arff_rows(
    rows: Iterator[list[Any]], attribute_types: dict[str, Any], lines: ArffLineReader
) -> Iterator[FileBatch]:
    schema = pa.schema(
        (name, pa.float64() if attribute_type in ("NUMERIC", "REAL") else pa.string())
        for name, attribute_type in attribute_types.items()
    )
    untyped_columns = frozenset(
        name for name, attribute_type in attribute_types.items() if attribute_type == "STRING"
    )
    rows_per_batch = VALUES_PER_BATCH // len(schema) + 1
    while True:
        numbered_rows = [(lines.line_number, row) for row in islice(rows, rows_per_batch)]
        table = build_table_from_rows([row for _, row in numbered_rows], schema)
        for column_index, (name, declared_categories) in enumerate(attribute_types.items()):
            if isinstance(declared_categories, list):
                categories = pc.unique(pa.array(declared_categories, pa.string())).drop_null()
                indices = pc.index_in(table[name].combine_chunks(), categories)
                table = table.set_column(
                    column_index, name, pa.DictionaryArray.from_arrays(indices, categories)
                )
        yield FileBatch(
            table,
            np.array([line for line, _ in numbered_rows], np.int64),
            untyped_columns=untyped_columns,
        )
        if len(numbered_rows) < rows_per_batch:
            return
