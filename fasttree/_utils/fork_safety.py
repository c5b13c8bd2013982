"""Delaying `fork` until the lazy imports that other threads run for fasttree have finished.

Python locks a module while it is imported. A child that is forked meanwhile inherits the lock but
not the thread that holds it, so its own import of that module deadlocks or finds it half
initialized. A first prediction can import many modules, some of them from inside narwhals, pandas
or numpy, so a lock around fasttree's import statements would not cover them. The fork handler
inspects the stacks of the threads instead, which adds nothing to the time of a prediction.
"""

import _thread
import gc
import os
import sys
import time
from types import FrameType

# The importing thread may be waiting for the forking thread, so the delay must be bounded.
IMPORT_TIMEOUT_SECONDS = 10.0
POLL_INTERVAL_SECONDS = 0.001


def is_importing_for_package(frame: FrameType | None) -> bool:
    """Return whether the stack that ends at `frame` has an import inside a call to fasttree."""
    is_importing = False
    while frame is not None:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            is_importing = True
        elif is_importing and str(frame.f_globals.get("__name__")).partition(".")[0] == "fasttree":
            return True
        frame = frame.f_back
    return False


def has_concurrent_import() -> bool:
    """Return whether another thread is importing a module inside a call to fasttree."""
    # Before Python 3.11.9, a garbage collection inside sys._current_frames can deadlock.
    was_gc_enabled = gc.isenabled()
    gc.disable()
    try:
        frame_by_thread = sys._current_frames()
    finally:
        if was_gc_enabled:
            gc.enable()
    del frame_by_thread[_thread.get_ident()]
    return any(map(is_importing_for_package, frame_by_thread.values()))


def wait_for_concurrent_imports() -> None:
    deadline = time.monotonic() + IMPORT_TIMEOUT_SECONDS
    while has_concurrent_import() and time.monotonic() < deadline:
        time.sleep(POLL_INTERVAL_SECONDS)


def register_fork_handler() -> None:
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(before=wait_for_concurrent_imports)
