"""Reading CSV and TSV files: locating the header and the rows, and splitting them into fields."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from fasttree.cli.batch import (
    ArrowValues,
    FileBatch,
    build_table_from_rows,
    check_unique_column_names,
    concatenate_batches,
)
from fasttree.cli.io.output import print_notice
from fasttree.cli.options import FileReadOptions
from fasttree.cli.parsing.numbers import is_numeric_text
from fasttree.cli.parsing.text import (
    UNNAMED_COLUMN_PATTERN,
    normalize_column_name,
    normalize_text,
    trim_whitespace,
)

CHARACTERS_PER_BATCH = 8 << 20
HEADER_SEARCH_LINES = 100  # the separator and the header are detected in these lines
SEPARATOR_SAMPLE_CHARACTERS = 1 << 16
TOTALS_LABEL_PATTERN = re.compile(
    r"((grand )?totals?|sum|summe|gesamt|totale|合计|总计|合計|總計|итого):?", re.IGNORECASE
)
CsvRecord = tuple[int, int, list[str]]  # the first line number, the last one, and the fields


def read_csv_batches(
    file: TextIO, read_options: FileReadOptions, expected_names: Collection[str]
) -> Iterator[FileBatch]:
    """Yield batches of text columns. The header is the line with the most `expected_names`.

    A row of empty fields is kept if a non-empty row follows, so that predictions stay aligned with
    the file's rows.
    """
    line_number = max(read_options.header_line or 1, 1)
    head_lines = list(islice(file, line_number - 1, line_number - 1 + HEADER_SEARCH_LINES))
    if not any(map(normalize_text, head_lines)):
        location = f" from line {line_number} on" if line_number > 1 else ""
        raise ValueError(f"The file has no table{location}.")
    separator = read_options.separator or detect_separator("".join(head_lines))
    records = list(parse_records(head_lines, tee_lines(head_lines, file), separator, line_number))
    names, first_line = parse_header(records, read_options, expected_names)
    check_unique_column_names(names)
    schema = pa.schema((name, pa.string()) for name in names)

    text, line_number = (
        "".join(head_lines[first_line - line_number :]) + read_text_chunk(file),
        first_line,
    )
    last_nonempty_batch, skipped_count, trailing_blank_rows = None, 0, list[FileBatch]()
    while True:
        chunk_batch, line_number = parse_text_chunk(
            text, file, schema, separator, line_number, read_options.last_line
        )
        pending_batch = concatenate_batches(
            [
                *trailing_blank_rows,
                drop_repeated_headers(drop_empty_lines(chunk_batch, text, separator)),
            ]
        )
        is_before_trailing_blanks = pending_batch.row_numbers <= pending_batch.row_numbers.max(
            where=get_nonblank_row_mask(pending_batch), initial=0
        )
        batch, trailing_blank_rows = (
            pending_batch.filter_rows(is_before_trailing_blanks),
            [pending_batch.filter_rows(~is_before_trailing_blanks)],
        )
        if len(batch.row_numbers):
            last_nonempty_batch = batch
            skipped_count += np.isin(
                chunk_batch.row_numbers[chunk_batch.row_numbers < batch.row_numbers[-1]],
                batch.row_numbers,
                invert=True,
            ).sum()
        is_past_last_line = (
            read_options.last_line is not None and line_number > read_options.last_line
        )
        text = "" if is_past_last_line else read_text_chunk(file)
        if not text and last_nonempty_batch is not None and read_options.last_line is None:
            check_no_totals_row(last_nonempty_batch)
        yield batch._replace(untyped_columns=frozenset(names), separator=separator)
        if not text:
            break
    if skipped_count:
        print_notice(
            "Lines within the table that are empty or repeat the header are skipped: "
            f"{skipped_count}."
        )


def read_text_chunk(file: TextIO) -> str:
    return file.read(CHARACTERS_PER_BATCH) + file.readline()


def detect_separator(sample: str) -> str:
    import clevercsv

    end = sample.find("\n", SEPARATOR_SAMPLE_CHARACTERS) + 1 or None
    complete_lines = sample[:end].replace("\0", "")
    try:
        dialect = clevercsv.Detector().detect(complete_lines, delimiters=list(",;\t|"))
    except clevercsv.Error:
        dialect = None
    if dialect is None:
        raise ValueError("The file's separator cannot be detected. Pass --separator.")
    return str(dialect.delimiter or ",")


def tee_lines(copies: list[str], lines: Iterable[str]) -> Iterator[str]:
    for text in lines:
        copies.append(text)
        yield text


def parse_records(
    lines: list[str], later_lines: Iterable[str], separator: str, line_number: int
) -> Iterator[CsvRecord]:
    """Yield the records that start in `lines`. The last one can continue in `later_lines`."""
    end_line_number, record_lines = line_number + len(lines), list[str]()
    make_reader = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    # The extra line makes a quote that is open at the end of the file span several lines.
    records = make_reader(tee_lines(record_lines, chain(lines.copy(), later_lines, ["\n"])))
    try:
        while line_number < end_line_number:
            fields = next(records)
            if len(record_lines) > 1:
                # This raises if an unmatched quote has consumed the following rows.
                next(make_reader(record_lines, strict=True))
            yield line_number, line_number + len(record_lines) - 1, fields
            line_number += len(record_lines)
            record_lines.clear()
    except csv.Error as error:
        raise ValueError(f"Line {line_number} has a quote that is not closed ({error}).") from None


def parse_header(
    records: list[CsvRecord], read_options: FileReadOptions, expected_names: Collection[str]
) -> tuple[list[str], int]:
    """Return the column names, and the number of the line after the header."""
    records = [
        (first_line, last_line, list(map(normalize_text, fields)))
        for first_line, last_line, fields in records
    ]
    records = [record for record in records if any(record[2])]
    if not records:
        raise ValueError("The file has no table: all of its fields are empty.")
    column_count = max(
        Counter(len(fields) for *_, fields in records).items(), key=lambda item: item[::-1]
    )[0]
    if read_options.header_line == 0:
        return [f"x{index}" for index in range(column_count)], records[0][0]
    # Text that repeats within a column is a value, even if it equals an expected name.
    field_counts = Counter(
        indexed_field for *_, fields in records for indexed_field in enumerate(fields)
    )
    expected_keys = set(map(normalize_column_name, expected_names))
    max_nonempty_count = max(
        sum(map(bool, fields)) for *_, fields in records if len(fields) == column_count
    )

    def score_header(record: CsvRecord) -> tuple[bool, int]:
        fields = record[2]
        # An index column has no name.
        is_mostly_nonempty = (
            2 * (sum(map(bool, fields)) + (not fields[0] and bool(fields[-1]))) > max_nonempty_count
        )
        unique_names = {
            normalize_column_name(field)
            for index, field in enumerate(fields)
            if field_counts[index, field] == 1
        }
        return len(fields) >= max_nonempty_count and is_mostly_nonempty, len(
            expected_keys & unique_names
        )

    header = records[0] if read_options.header_line else max(records, key=score_header)
    first_line, last_line, fields = header
    if read_options.header_line is None:
        if not score_header(header)[1] and all(map(is_numeric_text, filter(None, fields))):
            raise ValueError(
                f"Line {first_line} has numbers where names should be. If the file has no header, "
                "pass --header-line 0, which calls its columns x0, x1 and so on."
            )
        if header is not records[0]:
            print_notice(f"The header is on line {first_line}; the lines above it are skipped.")
    while len(fields) > column_count and not fields[-1]:
        fields.pop()
    names = [name or f"(column {index + 1})" for index, name in enumerate(fields)]
    return names, last_line + 1


def parse_text_chunk(
    text: str,
    file: TextIO,
    schema: pa.Schema,
    separator: str,
    line_number: int,
    last_line: int | None,
) -> tuple[FileBatch, int]:
    """Return the rows that start in `text`, and the number of the line after them."""
    line_count = text.count("\n") + (text[-1:] not in "\n")
    if last_line is not None and line_number + line_count > last_line + 1:
        line_count = max(last_line + 1 - line_number, 0)
        text = "".join(islice(io.StringIO(text), line_count))
    end_line_number = line_number + line_count
    table = try_parse_with_arrow(text, schema, separator)
    if table is not None and len(table) == line_count:
        return FileBatch(table, np.arange(line_number, end_line_number)), end_line_number

    rows, line_numbers = [], []
    for record_first_line, record_last_line, fields in parse_records(
        list(io.StringIO(text)), file, separator, line_number
    ):
        line_number = record_last_line + 1
        if not any(map(normalize_text, fields)):
            fields = [""] * len(schema)
        if len(fields) < len(schema) or any(map(normalize_text, fields[len(schema) :])):
            noun = "field" if len(fields) == 1 else "fields"
            raise ValueError(
                f"Line {record_first_line} has {len(fields)} {noun}, but the header has "
                f"{len(schema)}, with {separator!r} between them. "
                "Fix it, or see --separator, --header-line and --last-line."
            )
        rows.append(fields[: len(schema)])
        line_numbers.append(record_first_line)
    return FileBatch(
        build_table_from_rows(rows, schema), np.array(line_numbers, np.int64)
    ), line_number


def try_parse_with_arrow(text: str, schema: pa.Schema, separator: str) -> pa.Table | None:
    """Parse with Arrow, which is several times faster, if each line is one complete row."""
    ends_in_quote = text.count('"', text.rfind("\n", 0, -1) + 1) % 2
    if separator == " " or ends_in_quote or ('"' in text and ' "' in text):
        return None
    data = text.encode()
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=schema.names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=schema, check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None


def get_nonblank_row_mask(batch: FileBatch) -> NDArray[np.bool_]:
    return np.asarray(
        compute_mask_union(
            pc.not_equal(trim_whitespace(column), "") for column in batch.table.columns
        ),
        bool,
    )


def drop_empty_lines(chunk_batch: FileBatch, text: str, separator: str) -> FileBatch:
    """Drop the lines without a separator. In a table of one column, they are missing values."""
    if (
        len(chunk_batch.column_names) == 1
        or (is_nonblank := get_nonblank_row_mask(chunk_batch)).all()
    ):
        return chunk_batch
    has_separator = np.array([separator in line for line in text.split("\n")])
    return chunk_batch.filter_rows(
        is_nonblank | has_separator[chunk_batch.row_numbers - chunk_batch.row_numbers[0]]
    )


def drop_repeated_headers(batch: FileBatch) -> FileBatch:
    """Drop the rows that repeat the header, as concatenated files do."""
    explicit_names = [
        name for name in batch.column_names if not UNNAMED_COLUMN_PATTERN.fullmatch(name)
    ]
    if len(explicit_names) < 2:
        return batch
    return batch.filter_rows(
        compute_mask_union(
            pc.not_equal(trim_whitespace(batch.table[name]), name) for name in explicit_names
        )
    )


def compute_mask_union(masks: Iterator[ArrowValues]) -> ArrowValues:
    """Return the logical OR of `masks`. It stops as soon as every element is True."""
    union = next(masks)
    while not pc.all(union).as_py() and (mask := next(masks, None)) is not None:
        union = pc.or_(union, mask)
    return union


def check_no_totals_row(batch: FileBatch) -> None:
    line_number = batch.row_numbers[-1]
    for column in batch.table.columns:
        label = column[-1].as_py()
        if (
            TOTALS_LABEL_PATTERN.fullmatch(normalize_text(label))
            and pc.index(column, label).as_py() == len(column) - 1
        ):
            raise ValueError(
                f"Line {line_number} looks like a row of totals ({label!r}). "
                f"Pass --last-line {line_number - 1} to exclude it, "
                f"or --last-line {line_number} to keep it."
            )
        if normalize_text(label) and not is_numeric_text(normalize_text(label)):
            return
