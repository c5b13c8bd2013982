"""Spilling of partitions to memory-mapped files when their worker is low on memory.

Dask's spilling would read and write the entire partition in every round. A mapped file is written
once, and a round reads only the pages that it needs.
"""

import mmap
import pickle
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

# A worker spills once it uses this fraction of its memory limit. The remainder is working memory.
SPILL_MEMORY_FRACTION = 0.3
MIN_SPILL_BYTES = 1 << 18
ALIGNMENT_BYTES = 64

# The spill directories of the most recently finished fits.
_removed_directories: deque[str] = deque(maxlen=1000)


class SpilledPartition:
    """A value in a file in a worker's local directory. Only that worker can load it."""

    def __init__(self, value: Any, directory: Path, worker_address: str) -> None:
        buffers: list[pickle.PickleBuffer] = []
        header = pickle.dumps(value, 5, buffer_callback=buffers.append)
        self.worker_address, self.byte_ranges = worker_address, []
        with tempfile.NamedTemporaryFile(dir=directory, delete=False) as file:
            self.path = file.name
            for buffer in memoryview(header), *map(pickle.PickleBuffer.raw, buffers):
                self.byte_ranges.append(slice(file.tell(), file.tell() + len(buffer)))
                file.write(buffer)
                file.write(bytes(ALIGNMENT_BYTES - len(buffer) % ALIGNMENT_BYTES))
        self.row_count = len(value)

    def load_mapped(self, cleanup: ExitStack) -> Any:
        with open(self.path, "rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        # A result can keep the mapping alive through a small view, and all resident pages would
        # then still count toward the worker's memory.
        cleanup.callback(mapped.madvise, mmap.MADV_DONTNEED)
        header, *buffers = (memoryview(mapped)[byte_range] for byte_range in self.byte_ranges)
        return pickle.loads(header, buffers=buffers)


def call_and_spill(directory_name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result of `function`, as a SpilledPartition if the worker is low on memory."""
    from dask.sizeof import sizeof
    from distributed import get_worker

    value, worker = function(*arguments), get_worker()
    limit = worker.memory_manager.memory_limit
    exceeds_limit = limit and worker.monitor.get_process_memory() > SPILL_MEMORY_FRACTION * limit
    if not exceeds_limit or sizeof(value) < MIN_SPILL_BYTES:
        return value
    if (arrow := sys.modules.get("pyarrow")) is not None:
        # Arrow's memory pool retains about twice the size of the last file that it read.
        arrow.default_memory_pool().release_unused()
    (directory := Path(worker.local_directory, directory_name)).mkdir(exist_ok=True)
    try:
        return SpilledPartition(value, directory, worker.address)
    finally:
        # A running task can outlive an interrupted fit, whose cleanup has then already run.
        if directory_name in _removed_directories:
            remove_spill_directory(directory_name, worker)


def call_with_unspilled(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` with each SpilledPartition among `arguments` replaced by its value."""
    with ExitStack() as cleanup:
        return function(
            *(
                argument.load_mapped(cleanup) if type(argument) is SpilledPartition else argument
                for argument in arguments
            )
        )


def remove_spill_directory(directory_name: str, dask_worker: Any) -> None:
    _removed_directories.append(directory_name)
    shutil.rmtree(Path(dask_worker.local_directory, directory_name), ignore_errors=True)
