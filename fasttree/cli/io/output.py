"""Output files, standard output, and notices on standard error."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def print_notice(text: str) -> None:
    print(f"fasttree: {text}", file=sys.stderr, flush=True)


def check_output_path(path: str | None, *input_paths: str) -> None:
    """Check before any work starts that `path` can be written, and is not one of the inputs."""
    if path is None:
        return
    output_path = Path(path)
    if output_path.is_dir():
        raise ValueError(f"--output must name a file, but {path!r} is a directory.")
    if not output_path.parent.is_dir():
        raise ValueError(f"--output is in {str(output_path.parent)!r}, which does not exist.")
    if any(
        Path(input_path).resolve() in output_path.resolve().parents for input_path in input_paths
    ):
        raise ValueError(f"--output {path!r} is inside the input directory. Choose another path.")
    for input_path in input_paths if output_path.exists() else ():
        input_stat = os.fstat(sys.stdin.fileno()) if input_path == "-" else os.stat(input_path)
        if os.path.samestat(input_stat, output_path.stat()):
            raise ValueError(f"--output would overwrite the input {path!r}. Choose another path.")


def is_standard_output(path: str) -> bool:
    """Return whether `path` is standard output, which must be written to and never replaced."""
    with suppress(OSError):
        return path == "-" or os.path.samestat(os.stat(path), os.fstat(sys.stdout.fileno()))
    return False


@contextmanager
def open_output(path: str | None) -> Iterator[BinaryIO]:
    """Open `path` for writing, atomically if it is a regular file. None is standard output."""
    if path is None or is_standard_output(path):
        yield sys.stdout.buffer
    elif os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        with open(path, "wb") as stream:
            yield stream
    else:
        from fasttree._utils.atomic_write import open_atomic_write

        with open_atomic_write(path) as file:
            yield file
