"""The estimator classes that model files can hold, by the name that a file stores.

A class is registered when its module is imported, so this module imports no estimator.
"""

from typing import Any, TypeVar

ClassT = TypeVar("ClassT", bound=type)

ESTIMATOR_CLASS_BY_NAME: dict[str, Any] = {}


def register_estimator(estimator_class: ClassT) -> ClassT:
    """Register a class under its name, which is a key of the file format and of pickles."""
    estimator_class.__module__ = "fasttree"  # the path by which a pickle refers to it
    ESTIMATOR_CLASS_BY_NAME[estimator_class.__name__] = estimator_class
    return estimator_class


def is_registered(estimator_class: type) -> bool:
    return ESTIMATOR_CLASS_BY_NAME.get(estimator_class.__name__) is estimator_class


def get_parameter_defaults(name: str) -> dict[str, Any]:
    """Return the default parameters of the registered class `name`."""
    defaults: dict[str, Any] = ESTIMATOR_CLASS_BY_NAME[name]._get_parameter_defaults()
    return defaults
