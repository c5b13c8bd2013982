"""Helpers that keep pickles independent of private modules.

A pickle refers to a class or function by its `__module__` and name. With a public `__module__`,
pickles keep loading when the definition moves.
"""

import sys
from collections.abc import Callable
from typing import Any, SupportsIndex, TypeVar

DefinitionT = TypeVar("DefinitionT", bound=Callable[..., Any])

STORAGE_MODULE = "fasttree.storage"


def set_module(module_name: str) -> Callable[[DefinitionT], DefinitionT]:
    """Return a decorator that sets `__module__` to a public module which exports the definition."""

    def decorate(definition: DefinitionT) -> DefinitionT:
        definition.__module__ = module_name
        return definition

    return decorate


def import_public_module(definition: Any) -> None:
    """Import the module that `definition` names, as `pickle` does before it writes a reference.

    cloudpickle, which joblib and Dask use, does not import it. If the module is absent from
    `sys.modules`, it writes the code of the definition instead of a reference.
    """
    if definition.__module__ not in sys.modules:
        __import__(definition.__module__)


def export_from_storage(exported_class: DefinitionT) -> DefinitionT:
    """Pickle a class as `fasttree.storage.<name>`. Its _MODULE_BY_PICKLED_NAME must list it."""
    decorated: Any = exported_class

    def reduce_instance(instance: object, protocol: SupportsIndex) -> Any:
        import_public_module(decorated)
        return object.__reduce_ex__(instance, protocol)

    decorated.__module__, decorated.__reduce_ex__ = STORAGE_MODULE, reduce_instance
    return exported_class


def check_pickle_version(version: int, supported_version: int) -> None:
    if version > supported_version:
        raise ValueError(
            f"This pickle has a record of version {version}, which needs a newer fasttree."
        )
