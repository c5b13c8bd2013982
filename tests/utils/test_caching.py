"""Tests of the lock-free cached property."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from fasttree._utils.caching import cached_property


class LazyValue:
    def __init__(self, thread_count: int) -> None:
        self.barrier = Barrier(thread_count, timeout=30)
        self.call_count = 0

    @cached_property
    def value(self) -> object:
        """Return a new object once `thread_count` threads are inside this function."""
        self.call_count += 1
        self.barrier.wait()
        return object()


def test_value_is_computed_once() -> None:
    instance = LazyValue(thread_count=1)
    first_value = instance.value
    assert instance.value is first_value
    assert instance.call_count == 1


def test_concurrent_threads_do_not_block_and_receive_the_same_value() -> None:
    instance = LazyValue(thread_count=2)
    with ThreadPoolExecutor(2) as executor:
        first_value, second_value = executor.map(lambda _: instance.value, range(2))
    assert first_value is second_value is instance.value
