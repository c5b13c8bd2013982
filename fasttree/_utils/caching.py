"""A cached property that is safe to use across `fork`."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

ValueT = TypeVar("ValueT")


class cached_property(Generic[ValueT]):
    """Compute an attribute on first access and store it in the instance's `__dict__`.

    In Python 3.11, `functools.cached_property` holds one lock for all instances of a class. A
    process that is forked while another thread holds that lock deadlocks on its first access.
    This descriptor takes no lock. Concurrent threads may each call the function, so it must have
    no side effects; all of them receive the first value that was stored.
    """

    def __init__(self, function: Callable[[Any], ValueT]) -> None:
        self.function = function
        self.__doc__ = function.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> ValueT: ...

    def __get__(self, instance: object, owner: type | None = None) -> ValueT | Self:
        if instance is None:
            return self
        value: ValueT = instance.__dict__.setdefault(self.name, self.function(instance))
        return value
