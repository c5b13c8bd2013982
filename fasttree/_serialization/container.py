"""The byte layout of a model file: a header, a JSON document, its arrays and a checksum."""

import json
import math
import os
import re
import struct
import sys
import zlib
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.array_validation import check_condition, check_value_range
from fasttree._serialization.record_validation import (
    Record,
    UnsupportedRecordError,
    get_integer_field,
    get_list_field,
    get_typed_field,
)
from fasttree._utils.atomic_write import open_atomic_write

FILE_MAGIC = b"FASTTREE"
FORMAT_VERSION = 2
HEADER_STRUCT = struct.Struct("<8sQQQ")  # magic, version, document size, total size of the arrays
CHECKSUM_STRUCT = struct.Struct("<I")
ARRAY_ALIGNMENT_BYTES = 8
MAX_DIMENSION_COUNT = 32
MAX_AXIS_LENGTH = 2**31 - 1
ARRAY_DTYPE_PATTERN = re.compile(
    r"[<|](b1|[iu][1248]|f[248]|[SU][1-9]\d{0,7}"
    r"|[Mm]8(\[([1-9]\d{0,8})?([YMWDhm]|[munpfa]?s)\])?)",
    re.ASCII,
)


def write_document(path: str | os.PathLike[str], document: Record) -> None:
    """Write `document` atomically. Each array in it is replaced by a reference to its bytes."""
    buffers: list[Any] = []
    arrays_size = 0

    def append_array(array: NDArray[Any]) -> Record:
        nonlocal arrays_size
        array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        reference = {"dtype": array.dtype.str, "shape": array.shape, "offset": arrays_size}
        padding = bytes(-array.nbytes % ARRAY_ALIGNMENT_BYTES)
        buffers.extend([array.reshape(-1).view(np.uint8), padding])
        arrays_size += array.nbytes + len(padding)
        return {"$array": reference}

    text = json.dumps(
        document, default=append_array, allow_nan=False, separators=(",", ":")
    ).encode()
    text += b" " * (-len(text) % ARRAY_ALIGNMENT_BYTES)
    header = HEADER_STRUCT.pack(FILE_MAGIC, FORMAT_VERSION, len(text), arrays_size)
    checksum = 0
    with open_atomic_write(path) as file:
        for buffer in header, text, *buffers:
            file.write(buffer)
            checksum = zlib.crc32(buffer, checksum)
        file.write(CHECKSUM_STRUCT.pack(checksum))


def read_document(file: BinaryIO) -> Record:
    """Return the document of a model file. Its arrays are read-only views of one buffer."""
    header = file.read(HEADER_STRUCT.size)
    if not header.startswith(FILE_MAGIC):
        raise UnsupportedRecordError("it is not a fasttree model file")
    check_condition(len(header) == HEADER_STRUCT.size, "it is truncated")
    _, version, text_size, arrays_size = HEADER_STRUCT.unpack(header)
    if version > FORMAT_VERSION:
        raise UnsupportedRecordError(f"it is in format {version}, which needs a newer fasttree")
    check_condition(version > 0 and text_size % ARRAY_ALIGNMENT_BYTES == 0, "its header is invalid")
    body_size = text_size + arrays_size
    expected_size = HEADER_STRUCT.size + body_size + CHECKSUM_STRUCT.size
    file_size = os.fstat(file.fileno()).st_size
    check_condition(file_size >= expected_size, "it is truncated")
    check_condition(file_size == expected_size, "it has extra bytes after its end")
    # numpy allocates huge pages, which are faster to fill than a bytes object.
    body = np.fromfile(file, np.uint8, body_size)
    checksum = zlib.crc32(body.data, zlib.crc32(header))
    check_condition(file.read() == CHECKSUM_STRUCT.pack(checksum), "its checksum does not match")
    body.setflags(write=False)
    return parse_document(body[:text_size].tobytes().decode(), body[text_size:])


def parse_document(text: str, array_bytes: NDArray[np.uint8]) -> Record:
    """Parse the JSON `text`, and replace each array reference by a view of `array_bytes`.

    Arrays may not overlap, so the size of a model is bounded by the size of its file.
    """
    end = 0

    def resolve_array(record: Record) -> Any:
        nonlocal end
        if "$array" not in record:
            return record
        reference = get_typed_field(record, "$array", dict)
        dtype_name = get_typed_field(reference, "dtype", str)
        check_condition(ARRAY_DTYPE_PATTERN.fullmatch(dtype_name), "an array has an unknown dtype")
        dtype, shape = np.dtype(dtype_name), get_list_field(reference, "shape", int)
        check_condition(
            len(shape) <= MAX_DIMENSION_COUNT
            and all(0 <= length <= MAX_AXIS_LENGTH for length in shape),
            "an array has an invalid shape",
        )
        start = get_integer_field(reference, "offset", end, len(array_bytes))
        end = start + math.prod(shape) * dtype.itemsize
        check_condition(
            start % ARRAY_ALIGNMENT_BYTES == 0 and end <= len(array_bytes),
            "an array is misaligned or out of bounds",
        )
        if dtype.kind == "U":
            code_points = array_bytes[start:end].view("<u4")
            check_value_range(code_points, "a code point", 0, sys.maxunicode)
        array = array_bytes[start:end].view(dtype).reshape(shape)
        return array.astype(dtype.newbyteorder("="), copy=False)

    try:
        document: Record = json.loads(text, object_hook=resolve_array)
    except RecursionError:
        raise ValueError("its document is nested too deeply") from None
    check_condition(type(document) is dict, "its document is not a JSON object")
    return document
