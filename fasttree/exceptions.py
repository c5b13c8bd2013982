"""Exceptions and warnings.

If scikit-learn has been imported, an exception that it also defines is raised as a subclass of both
classes, so that either can be caught. fasttree never imports scikit-learn for this.
"""

import sys
import warnings
from functools import cache
from types import FrameType
from typing import Any, TypeVar

ExceptionT = TypeVar("ExceptionT", bound=Exception)


class NotFittedError(ValueError, AttributeError):
    """Raised when an estimator is used before it has been fitted."""


class InputTypeError(TypeError):
    """Raised when the data holds values of a type that cannot be used."""


class DataConversionWarning(UserWarning):
    """Issued when input is converted to another shape, such as a column vector `y` to 1-D."""


def warn_caller(message: str) -> None:
    """Issue a UserWarning that is attributed to the first stack frame outside this package."""
    frame: FrameType | None = sys._getframe()
    stack_level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("fasttree."):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, UserWarning, stack_level)


def make_sklearn_compatible_error(error_class: type[ExceptionT], message: str) -> ExceptionT:
    if "sklearn.exceptions" in sys.modules:
        error_class = get_sklearn_compatible_class(error_class.__name__)
    return error_class(message)


@cache
def get_sklearn_compatible_class(name: str) -> Any:
    """Return a subclass of this module's class `name` and of scikit-learn's class of that name."""
    error_class = globals()[name]

    def reduce_error(error: Exception) -> tuple[Any, ...]:
        return make_sklearn_compatible_error, (error_class, *error.args)

    bases = error_class, getattr(sys.modules["sklearn.exceptions"], name)
    return type(name, bases, {"__reduce__": reduce_error, "__module__": error_class.__module__})
