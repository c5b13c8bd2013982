"""Factorization of categorical features and class labels into categories and their indices."""

import datetime as dt
from collections.abc import Iterable, Sequence
from enum import Enum
from graphlib import CycleError, TopologicalSorter
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree.exceptions import InputTypeError


def is_missing_value(value: object) -> bool:
    """Return whether `value` is None, NaN, NaT or pandas' NA (whose comparisons return NA)."""
    is_equal_to_itself = value == value
    return value is None or not (
        isinstance(is_equal_to_itself, bool | np.bool_) and is_equal_to_itself
    )


def has_zoned_datetimes(values: Iterable[Any]) -> bool:
    """Return whether the first non-missing value is a datetime with a time zone."""
    for value in values:
        if not is_missing_value(value):
            return isinstance(value, dt.datetime) and value.tzinfo is not None
    return False


def to_comparison_keys(values: list[Any]) -> list[Any]:
    """Return a key for each of `values` in which datetimes compare by their UTC instant.

    Python compares datetimes of one time zone by their local time, which merges the two instants
    of a repeated daylight saving hour. Their keys are in UTC. Other values are unchanged.
    """
    if not has_zoned_datetimes(values):
        return values
    return [
        value.astimezone(dt.UTC) if isinstance(value, dt.datetime) and value.tzinfo else value
        for value in values
    ]


def get_category_index_dtype(category_count: int) -> np.dtype[Any]:
    return np.min_scalar_type(-category_count - 1)


class CategoricalColumn(NamedTuple):
    category_indices: NDArray[Any]  # signed; -1 is missing
    categories: list[Any]
    # Whether a categorical dtype lists the categories, in a fixed order and possibly unused.
    is_declared: bool = False
    has_time_zone: bool = False  # if the categories are times
    is_ordered: bool = False  # the dtype declares that the categories ascend, like sizes or grades

    def set_categories(self, values: Sequence[Any]) -> "CategoricalColumn":
        """Return this column with the categories `values`. Other categories become missing."""
        values = list(values)
        new_keys, old_keys = to_comparison_keys(values), to_comparison_keys(self.categories)
        if new_keys == old_keys:
            return self
        index_by_key = {key: index for index, key in enumerate(new_keys)}
        lookup = [index_by_key.get(key, -1) for key in old_keys]
        dtype = get_category_index_dtype(len(values))
        return self._replace(
            category_indices=np.array([*lookup, -1], dtype).take(self.category_indices),
            categories=values,
        )

    def get_sorted_used_categories(
        self, column_label: str, weights: NDArray[np.float64] | None = None
    ) -> list[Any]:
        """Return the sorted categories that occur in a row of positive weight."""
        values = self.categories
        if self.is_declared or weights is not None:
            values = list(compress(values, find_used_categories(self, weights)))
        if len(set(map(type, values))) == 1 and isinstance(values[0], Enum):
            return [member for member in type(values[0]) if member in set(values)]
        try:
            if has_zoned_datetimes(values):
                pairs = sorted(zip(to_comparison_keys(values), values, strict=True))
                return [value for _, value in pairs]
            return sorted(values)
        except TypeError:
            first = self.categories[self.category_indices[self.category_indices >= 0][0]]
            mismatched_indices = [
                index
                for index, value in enumerate(self.categories)
                if type(value) is not type(first)
            ]
            message = (
                f"{column_label} must hold values of one type that can be sorted, but has {first!r}"
            )
            if mismatched_indices:
                row = np.isin(self.category_indices, mismatched_indices).argmax()
                message += f", and {self.categories[self.category_indices[row]]!r} in row {row}"
            raise InputTypeError(f"{message}.") from None


def find_used_categories(
    column: CategoricalColumn, weights: NDArray[np.float64] | None
) -> NDArray[np.bool_]:
    """Return a mask of the categories of `column` that occur in a row of positive weight."""
    return (
        np.bincount(
            column.category_indices.astype(np.intp) + 1, weights, len(column.categories) + 1
        )[1:]
        > 0
    )


def merge_category_orders(orders: list[list[Any]]) -> list[Any] | None:
    """Return the only order of all values that agrees with each of `orders`, or else None."""
    if all(order == orders[0] for order in orders):
        return orders[0]
    predecessors: dict[Any, set[Any]] = {value: set() for order in orders for value in order}
    for order in orders:
        for lower, higher in pairwise(order):
            predecessors[higher].add(lower)
    try:
        merged = list(TopologicalSorter(predecessors).static_order())
    except CycleError:
        return None
    is_unique = all(lower in predecessors[higher] for lower, higher in pairwise(merged))
    return merged if is_unique else None


def factorize_objects(objects: list[Any], column_label: str) -> CategoricalColumn:
    """Factorize `objects` in order of first occurrence, by hashing, since sorting them is slow."""
    try:
        index_by_key = dict.fromkeys(objects, -1)
    except TypeError as error:
        raise InputTypeError(
            f"{column_label} has an unhashable value ({error}). Each element of this "
            "argument must be a single string, number or time."
        ) from None
    keys = objects
    if has_zoned_datetimes(index_by_key):
        keys = to_comparison_keys(objects)
        index_by_key = dict.fromkeys(keys, -1)
    values = [key for key in index_by_key if not is_missing_value(key)]
    index_by_key.update((key, index) for index, key in enumerate(values))
    if keys is not objects:
        object_by_key = dict(zip(keys, objects, strict=True))
        values = [object_by_key[key] for key in values]
    return CategoricalColumn(
        np.fromiter(map(index_by_key.__getitem__, keys), np.int32, len(keys)), values
    )


def factorize_array(array: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Return the sorted distinct values of `array`, and each row's index in them or -1."""
    if array.dtype.kind in "biu" and max(-int(array.min()), int(array.max())) < 2**20:
        return factorize_small_integers(array)
    values = np.unique(array)
    indices = np.searchsorted(values, array).astype(np.int32)
    if values[-1] != values[-1]:
        values = values[:-1]
        indices[indices == len(values)] = -1
    return values, indices


def factorize_small_integers(array: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Factorize `array` by counting, since sorting takes longer than fitting a shallow tree."""
    indices = array.astype(np.int32)
    low, high = int(indices.min()), int(indices.max())
    if low:
        indices -= low
    is_present = (
        np.ones(high - low + 1, bool) if high - low < 2 else np.bincount(indices).astype(bool)
    )
    values = (is_present.nonzero()[0] + low).astype(array.dtype)
    if len(values) < len(is_present):
        indices = (is_present.cumsum(dtype=np.int32) - 1).take(indices)
    return values, indices
