"""A small cache that evicts its oldest entries."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

ValueT = TypeVar("ValueT")


class EvictingCache(Generic[ValueT]):
    """Keeps the `capacity` values that were computed last.

    Threads can use it concurrently. It has no lock, which a fork or Ctrl-C could leave held, so two
    threads can compute the same value at once.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: dict[Hashable, ValueT] = {}

    def get_or_compute(self, key: Hashable, compute: Callable[[], ValueT]) -> ValueT:
        """Return the cached value of `key`, or call `compute` and cache its result."""
        try:
            return self._values[key]
        except KeyError:
            pass  # compute outside the handler, so that its errors are not chained to the KeyError
        value = self._values[key] = compute()
        for stale_key in list(self._values)[: -self._capacity]:
            self._values.pop(stale_key, None)  # another thread may have removed it
        return value
