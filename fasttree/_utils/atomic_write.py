"""Atomic file writes: the path holds either its old contents or all of the new ones."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` once it has been written and flushed to disk.

    Symbolic links are followed, and the file keeps the permissions of the one that it replaces.
    """
    target_path = Path(os.path.realpath(path))
    if target_path.exists() and not (target_path.is_file() and os.access(target_path, os.W_OK)):
        raise OSError(f"{os.fspath(path)!r} is not a file that may be overwritten.")
    temporary_path = target_path.with_name(f".fasttree-{os.urandom(8).hex()}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if target_path.exists():
                shutil.copymode(target_path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    except OSError as error:
        if error.filename == str(temporary_path):  # report the path that the caller knows
            error.filename = os.fspath(path)
        raise
    finally:
        if temporary_path.exists():
            temporary_path.unlink()
