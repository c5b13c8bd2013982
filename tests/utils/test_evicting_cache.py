"""EvictingCache keeps the values that were computed last."""

import pytest

from fasttree._utils.evicting_cache import EvictingCache


def test_values_are_evicted_in_order_of_computation():
    cache, computed_keys = EvictingCache(2), []
    for key in "abacba":
        assert cache.get_or_compute(key, lambda key=key: computed_keys.append(key) or key) == key
    assert computed_keys == ["a", "b", "c", "a"]


def test_none_is_cached():
    cache = EvictingCache(1)
    cache.get_or_compute("key", lambda: None)
    assert cache.get_or_compute("key", lambda: 1) is None


def test_failed_computation_is_not_cached():
    cache = EvictingCache(1)
    with pytest.raises(ZeroDivisionError) as error:
        cache.get_or_compute("key", lambda: 1 / 0)
    assert error.value.__context__ is None
    assert cache.get_or_compute("key", lambda: 1) == 1
