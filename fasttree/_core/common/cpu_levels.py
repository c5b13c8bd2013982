"""Find the CPU levels (instruction sets) for which kernels are built and can run."""

import os
from importlib.util import find_spec


def check_module_is_built(module_name: str) -> None:
    if find_spec(module_name) is None:
        raise ImportError(
            f"fasttree's kernels are not built: {module_name} is missing. "
            "Run `pip install .` in the checkout."
        )


def get_supported_cpu_levels() -> list[str]:
    """Return the CPU levels that are built and that this processor can run, the fastest last."""
    check_module_is_built("fasttree._core.common.enums")
    if find_spec("fasttree._core.common.cpu_features") is None:  # it is built only on x86-64
        return ["baseline"]
    from fasttree._core.common.cpu_features import has_x86_64_v3

    return ["baseline", "x86_64_v3"] if has_x86_64_v3() else ["baseline"]


def get_default_cpu_level() -> str:
    """Return the level that FASTTREE_CPU_LEVEL selects, or else the fastest one."""
    cpu_levels = get_supported_cpu_levels()
    cpu_level = os.environ.get("FASTTREE_CPU_LEVEL") or cpu_levels[-1]
    if cpu_level not in cpu_levels:
        raise ImportError(
            f"FASTTREE_CPU_LEVEL is {cpu_level!r}, but this machine supports only {cpu_levels}."
        )
    return cpu_level
