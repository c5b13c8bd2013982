"""The check that Dask workers can exchange binary buffers with the client.

Nodes, refinement requests and subtrees are sent as raw C structs, so every process must run the
same version of fasttree with the same struct layouts.
"""

from collections.abc import Callable
from typing import Any

BuildInfo = dict[str, Any]


def make_build_info_reader() -> Callable[[], BuildInfo]:
    """Return a function that reports the fasttree version and binary layouts of its process.

    A nested function is pickled by value, so it also runs on a worker whose fasttree lacks this
    module. It must therefore use no global variable.
    """

    def read_build_info() -> dict[str, Any]:
        from importlib import import_module

        info: dict[str, Any] = {"version": None, "layouts": {}, "import_error": None}
        try:
            info["version"] = import_module("fasttree._utils.version").__version__
            wire_format = import_module("fasttree._core.distributed.wire_format")
            info["layouts"] = wire_format.describe_binary_layouts()
        except ImportError as error:
            info["import_error"] = str(error)
        return info

    return read_build_info


def describe_mismatch(actual: BuildInfo, expected: BuildInfo) -> str | None:
    """Return how a worker's build differs from the client's, or None if they are compatible."""
    if actual["version"] not in (None, expected["version"]):
        return f"has fasttree {actual['version']}"
    if actual["import_error"] is not None:
        return f"cannot import the client's fasttree modules ({actual['import_error']})"
    names = sorted(
        name
        for name in actual["layouts"] | expected["layouts"]
        if actual["layouts"].get(name) != expected["layouts"].get(name)
    )
    return f"has a different binary layout of {', '.join(names)}" if names else None


def check_worker_compatibility(client: Any, addresses: list[str] | None = None) -> None:
    """Raise RuntimeError unless the workers at `addresses` (default: all) match the client."""
    read_build_info = make_build_info_reader()
    expected, problems = read_build_info(), []
    replies = client.run(read_build_info, workers=addresses, on_error="return")
    for address, reply in sorted(replies.items()):
        if isinstance(reply, OSError):
            continue  # The worker is unreachable, which the executor treats as a lost worker.
        if isinstance(reply, Exception):
            problems.append(f"Worker {address} cannot report its version ({reply!r}).")
        elif mismatch := describe_mismatch(reply, expected):
            problems.append(f"Worker {address} {mismatch}.")
    if problems:
        raise RuntimeError(
            f"{len(problems)} of {len(replies)} checked Dask workers do not match the client, "
            f"which has fasttree {expected['version']}. {problems[0]} Install the same build of "
            "fasttree on the client and on every worker, and restart the workers."
        )
