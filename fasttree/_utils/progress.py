"""Progress reports on standard error."""

import sys
import threading
import time
from typing import Self

PROGRESS_BAR_WIDTH = 30
# The minimum time between two updates of a terminal's line, and between two lines of a log.
TERMINAL_INTERVAL_SECONDS = 0.1
LOG_INTERVAL_SECONDS = 5
ERASE_TO_END_OF_LINE = "\x1b[K"


def get_update_interval(*, is_terminal: bool) -> float:
    return TERMINAL_INTERVAL_SECONDS if is_terminal else LOG_INTERVAL_SECONDS


class ProgressBar:
    """A thread-safe progress bar for a known number of steps.

    On a terminal it redraws one line. Otherwise it prints a new line every few seconds.
    """

    def __init__(
        self, unit_name: str, total_count: int, *, is_enabled: bool, initial_count: int = 0
    ) -> None:
        self.unit_name = unit_name
        self.total_count = total_count
        self.is_enabled = is_enabled
        self.initial_count = self.completed_count = initial_count
        self.status_text = ""
        self.lock = threading.Lock()

    def __enter__(self) -> Self:
        self.is_terminal = self.is_enabled and sys.stderr.isatty()
        self.start_time = self.last_render_time = time.monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_enabled:
            self.render(is_final=True)

    def advance(self, status_text: str = "") -> None:
        with self.lock:
            self.completed_count += 1
            self.status_text = status_text
            if not self.is_enabled:
                return
            interval = get_update_interval(is_terminal=self.is_terminal)
            if time.monotonic() - self.last_render_time > interval:
                self.render(is_final=False)

    def render(self, *, is_final: bool) -> None:
        self.last_render_time = time.monotonic()
        elapsed_seconds = self.last_render_time - self.start_time
        time_text = f"{elapsed_seconds:.1f} s"
        if not is_final:
            seconds_per_step = elapsed_seconds / (self.completed_count - self.initial_count)
            remaining_seconds = seconds_per_step * (self.total_count - self.completed_count)
            time_text += f", {remaining_seconds:.0f} s left"
        count_text = f"{self.completed_count}/{self.total_count} {self.unit_name}"
        details = ", ".join(filter(None, [count_text, time_text, self.status_text]))
        bar = "#" * (PROGRESS_BAR_WIDTH * self.completed_count // self.total_count)
        line = f"[{bar:{PROGRESS_BAR_WIDTH}}] {details}"
        if self.is_terminal:
            line = f"\r{line}{ERASE_TO_END_OF_LINE}"
        end = "" if self.is_terminal and not is_final else "\n"
        print(line, end=end, file=sys.stderr, flush=True)


class ActivityIndicator:
    """A label and the elapsed time of one long operation, printed from a background thread.

    An operation that ends within one update interval prints nothing. The caller can change `label`
    while it runs. On a terminal, the line is erased at the end.
    """

    def __init__(self, label: str, *, is_enabled: bool = True) -> None:
        self.label = label
        self.is_enabled = is_enabled
        self.stop_event = threading.Event()
        # A daemon thread, because KeyboardInterrupt can prevent __exit__ from running.
        self.render_thread = threading.Thread(target=self.run_render_loop, daemon=True)

    def __enter__(self) -> Self:
        self.render_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_event.set()
        self.render_thread.join()

    def run_render_loop(self) -> None:
        is_terminal = sys.stderr.isatty()
        interval = get_update_interval(is_terminal=is_terminal)
        # The carriage return lets any other output overwrite the line.
        end = f"{ERASE_TO_END_OF_LINE}\r" if is_terminal else "\n"
        start_time = time.monotonic()
        has_rendered = False
        while self.is_enabled and not self.stop_event.wait(interval):
            elapsed_seconds = time.monotonic() - start_time
            print(f"{self.label}, {elapsed_seconds:.1f} s", end=end, file=sys.stderr, flush=True)
            has_rendered = True
        if is_terminal and has_rendered:
            print(end=ERASE_TO_END_OF_LINE, file=sys.stderr, flush=True)
