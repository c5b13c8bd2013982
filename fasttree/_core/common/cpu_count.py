"""The number of CPUs that this process can use, and the thread count for the default `n_jobs`."""

import os
import sys
import threading
import time
from contextlib import suppress
from functools import lru_cache

PROCESS_CGROUP_FILE = "/proc/self/cgroup"
CGROUP_ROOT = "/sys/fs/cgroup"


def parse_positive_integer(text: str) -> int | None:
    return int(text) or None if text.strip().isdecimal() else None


def read_text_or_empty(path: str) -> str:
    """Return the contents of the file at `path`, or an empty string if it cannot be read."""
    with suppress(OSError), open(path, errors="surrogateescape") as file:
        return file.read()
    return ""


def list_cgroup_directories(mount_point: str, cgroup_path: str) -> list[str]:
    """Return the directories of `cgroup_path` and its ancestors, each of which can limit it.

    In a container only some of them exist, because its cgroup is mounted at `mount_point`.
    """
    names = [name for name in cgroup_path.split("/") if name]
    return [os.path.join(mount_point, *names[:depth]) for depth in range(len(names) + 1)]


def read_cgroup_cpu_quota() -> int | None:
    """Return the lowest CPU quota of this process's cgroups, rounded up, or None without one."""
    path_by_controller: dict[str, str] = {}  # cgroup v2 has the controller ""
    for line in read_text_or_empty(PROCESS_CGROUP_FILE).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        path_by_controller |= dict.fromkeys(controllers.split(","), path)
    limits = [
        read_text_or_empty(f"{directory}/cpu.max").partition(" ")[::2]
        for directory in list_cgroup_directories(CGROUP_ROOT, path_by_controller.get("", ""))
    ]
    limits += [
        (
            read_text_or_empty(f"{directory}/cpu.cfs_quota_us"),
            read_text_or_empty(f"{directory}/cpu.cfs_period_us"),
        )
        for directory in list_cgroup_directories(
            f"{CGROUP_ROOT}/cpu", path_by_controller.get("cpu", "")
        )
    ]
    # No quota is written as "max" in v2 and as -1 in v1.
    pairs = [map(parse_positive_integer, limit) for limit in limits]
    return min((-(-quota // period) for quota, period in pairs if quota and period), default=None)


@lru_cache(maxsize=1)
def get_cached_cpu_quota(current_second: int) -> int | None:
    """Read the quota at most once a second, since it can change while the process runs."""
    return read_cgroup_cpu_quota()


def count_available_cpus(assumed_count: int | None = None) -> int:
    """Return the CPUs in the affinity mask, or `assumed_count`, limited by the cgroup quota."""
    count = assumed_count or (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return min(count, get_cached_cpu_quota(int(time.monotonic())) or count)


class ThreadLimits(threading.local):
    """The limits from threadpoolctl. A thread without a limit uses that of the main thread."""

    main_limit: int | None = None  # a class attribute, so that all threads see it
    limit: int | None = None


THREAD_LIMITS = ThreadLimits()


def get_default_thread_count() -> int:
    """Return the number of threads for `n_jobs=None` or -1."""
    # Python itself reads these two settings only from version 3.13 on.
    override = str(sys._xoptions.get("cpu_count") or os.environ.get("PYTHON_CPU_COUNT", ""))
    cpu_count = count_available_cpus(parse_positive_integer(override))
    limit = (
        THREAD_LIMITS.limit
        or ThreadLimits.main_limit
        or parse_positive_integer(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0])
    )
    return min(cpu_count, limit or cpu_count)


def set_thread_limit(limit: int) -> None:
    """Limit the default thread count, overriding OMP_NUM_THREADS."""

    def store_limit(value: int | None) -> None:
        if threading.current_thread() is threading.main_thread():
            ThreadLimits.main_limit = value
        else:
            THREAD_LIMITS.limit = value

    # threadpoolctl lifts a limit by setting the previous count, which must not become a limit.
    store_limit(None)
    if limit != get_default_thread_count():
        store_limit(max(limit, 1))
