"""Registration with threadpoolctl, so that `threadpool_limits` applies to fasttree's threads.

threadpoolctl limits only the libraries that are registered and loaded when it is called. It is not
a dependency and is slow to import, so fasttree registers when the program itself imports it.
"""

import sys
from types import ModuleType
from typing import Any

MODULE_NAME = "threadpoolctl"


def register_controller(threadpoolctl: ModuleType, version: str) -> None:
    if not hasattr(threadpoolctl, "register"):  # before threadpoolctl 3.2
        return
    from fasttree._core.common import fasttree_threads  # noqa: F401 (loads the shared library)
    from fasttree._core.common.cpu_count import get_default_thread_count, set_thread_limit

    class FasttreeController(threadpoolctl.LibController):  # type: ignore[name-defined, misc]
        # fasttree has no OpenMP runtime, but programs limit scikit-learn's trees by this name.
        user_api = "openmp"
        internal_api = "fasttree"
        filename_prefixes = ("fasttree_threads",)

        def get_num_threads(self) -> int:
            return get_default_thread_count()

        def set_num_threads(self, num_threads: int) -> None:
            set_thread_limit(num_threads)

        def get_version(self) -> str:
            return version

        def set_additional_attributes(self) -> None:
            """Do nothing. The method is abstract in older versions of threadpoolctl."""

    threadpoolctl.register(FasttreeController)


class RegisteringFinder:
    """An import finder that delegates to the other finders, and registers after the import."""

    def __init__(self, version: str) -> None:
        self.version = version

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != MODULE_NAME:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later_finders)
        spec: Any = next(filter(None, specs), None)
        if spec is not None:
            execute_module = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute_module(module)
                if module.__name__ == MODULE_NAME:  # a loader can serve several modules
                    register_controller(module, self.version)

            spec.loader.exec_module = execute_and_register
        return spec


def register_with_threadpoolctl(version: str) -> None:
    """Register immediately if threadpoolctl is imported, or else as soon as it is."""
    if (threadpoolctl := sys.modules.get(MODULE_NAME)) is not None:
        register_controller(threadpoolctl, version)
    else:
        sys.meta_path.insert(0, RegisteringFinder(version))
