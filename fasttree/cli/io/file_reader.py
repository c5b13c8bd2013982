"""Reading a data file of any supported format, entirely or in batches."""

import io
import os
import sys
from collections.abc import Collection, Generator, Iterator
from pathlib import Path
from stat import S_ISDIR
from typing import Any

import pyarrow as pa

from fasttree.cli.batch import VALUES_PER_BATCH, FileBatch, concatenate_batches
from fasttree.cli.io.csv_reader import get_nonblank_row_mask, read_csv_batches
from fasttree.cli.options import FileReadOptions

FORMAT_BY_SUFFIX = {".parquet": "parquet", ".parq": "parquet", ".pq": "parquet", ".arff": "arff"}
SPREADSHEET_SUFFIXES = ".xlsx", ".xlsm", ".xls", ".ods", ".numbers"


def read_entire_file(
    path: str, read_options: FileReadOptions, expected_names: Collection[str]
) -> FileBatch:
    """Read all rows for training, without the blank ones."""
    batch = concatenate_batches(read_batches(path, read_options, expected_names, sys.maxsize))
    return batch.filter_rows(get_nonblank_row_mask(batch)) if batch.separator else batch


def read_batches(
    path: str,
    read_options: FileReadOptions,
    expected_names: Collection[str],
    values_per_batch: int = VALUES_PER_BATCH,
) -> Generator[FileBatch, None, None]:
    """Yield at least one batch, which can be empty. The path "-" is standard input."""
    if (file_format := infer_input_format(path, read_options)) == "parquet":
        from fasttree.cli.io.parquet_reader import find_parquet_partitions, read_parquet_batches

        yield from read_parquet_batches(find_parquet_partitions(path), values_per_batch)
        return
    with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
        stream = pa.input_stream(file, "gzip") if path.lower().endswith(".gz") else file
        yield from read_text_batches(stream, file_format, read_options, expected_names)


def infer_input_format(path: str, read_options: FileReadOptions) -> str:
    suffix = Path(path.lower().removesuffix(".gz")).suffix
    if suffix in SPREADSHEET_SUFFIXES:
        raise ValueError(f"{path} is a spreadsheet file. Export it as CSV.")
    is_directory = path != "-" and S_ISDIR(os.stat(path).st_mode)
    return read_options.input_format or (
        "parquet" if is_directory else FORMAT_BY_SUFFIX.get(suffix, "csv")
    )


def read_text_batches(
    stream: Any, file_format: str, read_options: FileReadOptions, expected_names: Collection[str]
) -> Iterator[FileBatch]:
    encoding = "utf-8-sig" if read_options.encoding == "utf-8" else read_options.encoding
    with io.TextIOWrapper(stream, encoding) as file:
        try:
            if file_format == "arff":
                from fasttree.cli.io.arff_reader import read_arff_batches

                yield from read_arff_batches(file)
            else:
                yield from read_csv_batches(file, read_options, expected_names)
        except UnicodeError:
            raise ValueError(
                f"The file is not {read_options.encoding} text. Pass its --encoding, "
                "such as cp1252, gbk, big5 or utf-16, or its --input-format."
            ) from None
