"""Load the build of a SIMD kernel module that matches the current CPU level.

meson.build compiles each of its `simd_modules` once per CPU level, as `<name>_<cpu_level>`. The
driver of such a module imports it like this, so that type checkers read the stub `<name>.pyi`::

    if TYPE_CHECKING:
        from package import kernel
    else:
        kernel = DispatchedModule("package.kernel")

Each access, such as `kernel.BinMapper`, reads `get_tuning().cpu_level`, so tests can
override the level. Look attributes up where they are used, not at import.
"""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from fasttree._core.common.cpu_levels import check_module_is_built
from fasttree._core.common.tuning import get_tuning


@cache
def load_kernel_module(module_name: str, cpu_level: str) -> ModuleType:
    """Import the build of `module_name` for `cpu_level`."""
    check_module_is_built(f"{module_name}_{cpu_level}")
    return import_module(f"{module_name}_{cpu_level}")


class DispatchedModule:
    """A proxy that forwards attribute access to a module's build for the current CPU level."""

    def __init__(self, module_name: str) -> None:
        self._module_name = module_name
        # Load the current build at once, so that a missing build fails the import and not a fit.
        load_kernel_module(module_name, get_tuning().cpu_level)

    # __getattr__ would first create an AttributeError, which takes longer than the lookup.
    def __getattribute__(self, name: str) -> Any:
        module_name = object.__getattribute__(self, "_module_name")
        return getattr(load_kernel_module(module_name, get_tuning().cpu_level), name)
