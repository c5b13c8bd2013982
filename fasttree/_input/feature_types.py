"""Feature types, and the conversion of a column to the type that a model was fitted with."""

import math
from dataclasses import dataclass, field
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.feature_matrix import ColumnArray
from fasttree._input.columns import (
    InputColumn,
    TemporalColumn,
    convert_booleans_to_integers,
    convert_object_column,
    encode_missing_integers,
    is_boolean,
    is_number,
    to_categorical_column,
)
from fasttree._input.factorization import CategoricalColumn, get_category_index_dtype
from fasttree._utils.caching import cached_property
from fasttree._utils.pickle_support import export_from_storage
from fasttree.exceptions import InputTypeError


class CategoryValueType(NamedTuple):
    """The type of a column's categories, which a model file keeps when it omits their values."""

    type_families: tuple[str, ...]  # in order of first occurrence
    is_temporal: bool
    is_builtin: bool
    is_numeric: bool
    export_type: str | None = None  # see _model.export_values.get_export_type


@export_from_storage
@dataclass(frozen=True)
class CategoricalType:
    """The type of a categorical feature, as listed in `schema_.kinds`.

    Attributes
    ----------
    levels : tuple
        The categories, in the order of their indices in the trees. In a loaded model, None stands
        for a category that the model file omits.
    has_time_zone : bool
        Whether the categories are times with a time zone, which are stored in UTC.
    is_ordered : bool
        Whether the trees split the category indices by threshold.
    is_identifier : bool
        Whether the column is ignored as an identifier. It then has no categories, so all its rows
        are missing.
    unobserved_indices : frozenset of int
        For binary trees, the indices of the declared, unordered categories without training rows.
    stored_value_type : CategoryValueType or None
        The type of the categories, if `levels` contains None.
    """

    levels: tuple[Any, ...]
    has_time_zone: bool = False
    is_ordered: bool = False
    is_identifier: bool = False
    unobserved_indices: frozenset[int] = field(default=frozenset(), compare=False)
    stored_value_type: CategoryValueType | None = field(default=None, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "levels": self.levels,
            "has_zone": self.has_time_zone,
            "is_ordered": self.is_ordered,
            "is_identifier": self.is_identifier,
            "unobserved": self.unobserved_indices,
            "value_type": None if self.stored_value_type is None else tuple(self.stored_value_type),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        CategoricalType.__init__(
            self,
            state["levels"],
            state["has_zone"],
            state["is_ordered"],
            state["is_identifier"],
            state["unobserved"],
            None if state["value_type"] is None else CategoryValueType(*state["value_type"]),
        )

    @cached_property
    def value_type(self) -> CategoryValueType:
        if self.stored_value_type is not None:
            return self.stored_value_type
        first = next(iter(self.levels), "")
        # The family depends only on the type, so one category of each type suffices.
        category_by_type = {type(category): category for category in self.levels}
        return CategoryValueType(
            tuple(
                dict.fromkeys(
                    get_type_family(category, has_time_zone=self.has_time_zone)
                    for category in category_by_type.values()
                )
            ),
            isinstance(first, np.datetime64 | np.timedelta64),
            isinstance(first, str | int | float),
            is_number(first),
        )

    @cached_property
    def observed_categories(self) -> tuple[Any, ...]:
        """The categories that some training row had, except those that a model file omits."""
        pairs = enumerate(self.levels)
        return tuple(
            value
            for index, value in pairs
            if value is not None and index not in self.unobserved_indices
        )

    @property
    def can_detect_unseen(self) -> bool:
        """Whether a value that is not in `levels` is known to be absent from the training rows."""
        return len(self.observed_categories) + len(self.unobserved_indices) == len(self.levels)

    @property
    def kernel_category_count(self) -> int:
        """The column's category count in the kernels, which read ordered categories as integers."""
        return 0 if self.is_ordered else max(len(self.levels), 1)

    @property
    def is_temporal(self) -> bool:
        return self.value_type.is_temporal

    @property
    def has_builtin_values(self) -> bool:
        """Whether all libraries convert these categories to the same Python objects, exactly."""
        return self.value_type.is_builtin

    @cached_property
    def has_float_values(self) -> bool:
        return any(isinstance(category, float) for category in self.levels)

    @property
    def is_boolean(self) -> bool:
        return self.levels == (False, True) and isinstance(self.levels[0], bool)

    @cached_property
    def type_families(self) -> set[str]:
        return set(self.value_type.type_families)

    @cached_property
    def index_by_category(self) -> dict[Any, int]:
        """The index of each category. A non-integer is also keyed by its float32 rounding.

        X may store as float32 the values that the training data had as float64.
        """
        indices = {
            category: index for index, category in enumerate(self.levels) if category is not None
        }
        if not self.has_builtin_values:  # a column of Decimal objects is read as float64
            indices = {
                float(category): index
                for category, index in indices.items()
                if is_exact_fraction(category)
            } | indices
        return {
            round_fraction_to_float32(category): index for category, index in indices.items()
        } | indices

    def find_category_index(self, value: Any) -> int:
        """Return the index of the category that matches `value`, or -1."""
        index = self.index_by_category.get(value, -1)
        if index < 0 and is_exact_fraction(value):
            return self.find_category_index(float(value))
        if index < 0 and (rounded := round_fraction_to_float32(value)) in self.index_by_category:
            return (
                self.index_by_category[rounded]
                if self.levels[self.index_by_category[rounded]] == rounded
                else -1
            )
        return index


def is_exact_fraction(value: Any) -> bool:
    """Return whether `value` is a finite Decimal or Fraction that is not an integer."""
    if isinstance(value, str | int | float | np.generic) or not hasattr(value, "as_integer_ratio"):
        return False
    return math.isfinite(value) and value != int(value)


def round_fraction_to_float32(value: Any) -> Any:
    is_fraction = isinstance(value, float) and abs(value) < 2**24 and value % 1
    return float(np.float32(value)) if is_fraction else value


@export_from_storage
@dataclass(frozen=True)
class TemporalType:
    """The type of a datetime or duration feature, as listed in `schema_.kinds`.

    Attributes
    ----------
    dtype : str
        The numpy dtype whose unit the thresholds are in, such as "datetime64[us]".
    has_time_zone : bool
        Whether the training values had a time zone. The thresholds are then in UTC.
    """

    dtype: str
    has_time_zone: bool
    is_temporal = True
    has_builtin_values = False
    has_float_values = False
    is_identifier = False

    def __getstate__(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "has_zone": self.has_time_zone}

    def __setstate__(self, state: dict[str, Any]) -> None:
        TemporalType.__init__(self, state["dtype"], state["has_zone"])


FeatureType = CategoricalType | TemporalType | None  # None for a numeric feature
IDENTIFIER_FEATURE_TYPE = CategoricalType((), is_identifier=True)


def convert_to_feature_type(
    column: InputColumn, feature_type: FeatureType, column_label: str
) -> ColumnArray:
    """Return `column` as the kernels read a feature of `feature_type`."""
    if isinstance(feature_type, CategoricalType):
        return convert_categorical_column(
            to_categorical_column(column, column_label), feature_type, column_label
        )
    if isinstance(column, CategoricalColumn):
        if all(map(is_boolean, column.categories)):
            column = convert_booleans_to_integers(column)
        column = convert_object_column(column, column_label)
    if feature_type is None and isinstance(column, ColumnArray):
        return column
    if feature_type is not None and isinstance(column, TemporalColumn):
        return convert_temporal_column(column, feature_type, column_label)
    categorical = to_categorical_column(column, column_label)
    if (categorical.category_indices < 0).all():  # an all-missing column matches every type
        return ColumnArray(np.full(len(categorical.category_indices), np.nan))
    fitted_family = (
        "numbers"
        if feature_type is None
        else get_temporal_type_family(
            np.dtype(feature_type.dtype), has_time_zone=feature_type.has_time_zone
        )
    )
    raise make_type_mismatch_error(column_label, fitted_family, categorical)


def get_type_family(value: object, *, has_time_zone: bool) -> str:
    """Return the name of the type family of `value`. Values of different families are never equal.

    Model files store the result in "families", so these strings must not be reworded.
    """
    if isinstance(value, np.datetime64 | np.timedelta64):
        return get_temporal_type_family(value.dtype, has_time_zone=has_time_zone)
    if isinstance(value, str):
        return "text"
    return "numbers" if isinstance(value, Number | np.bool_) else type(value).__name__


def make_type_mismatch_error(
    column_label: str, fitted_family: str, column: CategoricalColumn
) -> TypeError:
    families = [
        get_type_family(value, has_time_zone=column.has_time_zone) for value in column.categories
    ]
    mismatched_indices = [index for index, family in enumerate(families) if family != fitted_family]
    row = np.isin(column.category_indices, mismatched_indices or range(len(families))).argmax()
    index = column.category_indices[row]
    return InputTypeError(
        f"{column_label} held {fitted_family} when the model was fitted, "
        f"but now has {families[index]}: {column.categories[index]!r} in row {row}."
    )


def convert_categorical_column(
    column: CategoricalColumn, feature_type: CategoricalType, column_label: str
) -> ColumnArray:
    if not feature_type.is_temporal and tuple(column.categories) == feature_type.levels:
        return encode_category_indices(column.category_indices, feature_type)
    if (
        feature_type.levels
        and not {
            get_type_family(value, has_time_zone=column.has_time_zone)
            for value in column.categories
        }
        <= feature_type.type_families
    ):
        # Any row of another family is an error, whatever the other rows of its batch hold.
        is_mismatched = [
            get_type_family(value, has_time_zone=column.has_time_zone)
            not in feature_type.type_families
            for value in column.categories
        ]
        mismatched_indices = np.where(
            np.append(is_mismatched, False)[column.category_indices], column.category_indices, -1
        )
        if (mismatched_indices >= 0).any():
            fitted_family = feature_type.value_type.type_families[0]
            raise make_type_mismatch_error(
                column_label, fitted_family, column._replace(category_indices=mismatched_indices)
            )
    category_indices = np.array(
        [*map(feature_type.find_category_index, column.categories), -1],
        get_category_index_dtype(len(feature_type.levels)),
    )
    return encode_category_indices(category_indices.take(column.category_indices), feature_type)


def encode_category_indices(
    category_indices: NDArray[Any], feature_type: CategoricalType
) -> ColumnArray:
    """Return `category_indices` as unsigned integers, in which -1 becomes the missing sentinel."""
    category_indices = np.require(
        category_indices, get_category_index_dtype(len(feature_type.levels)), "A"
    )
    return ColumnArray(
        category_indices.view(f"u{category_indices.itemsize}"),
        category_indices.min() < 0,
        feature_type.kernel_category_count,
    )


def encode_identifier_column(row_count: int) -> ColumnArray:
    return encode_category_indices(np.full(row_count, -1, np.int8), IDENTIFIER_FEATURE_TYPE)


def to_fixed_length_unit(times: TemporalColumn) -> Any:
    """Return the values of `times` in a fixed-length unit: weeks, months and years become days."""
    values, (unit, _) = times.values, np.datetime_data(times.values.dtype)
    unit = "D" if unit in ("Y", "M", "W", "generic") else unit
    return values.astype(f"{values.dtype.kind}8[{unit}]", copy=False)


def convert_temporal_column(
    times: TemporalColumn, feature_type: TemporalType, column_label: str
) -> ColumnArray:
    """Return `times` as integer counts of the unit of `feature_type`."""
    values, dtype = to_fixed_length_unit(times), np.dtype(feature_type.dtype)
    is_missing = np.isnat(values)
    if not is_missing.all() and (values.dtype.kind, times.has_time_zone) != (
        dtype.kind,
        feature_type.has_time_zone,
    ):
        fitted_family, actual_family = (
            get_temporal_type_family(dtype, has_time_zone=feature_type.has_time_zone),
            get_temporal_type_family(values.dtype, has_time_zone=times.has_time_zone),
        )
        raise InputTypeError(
            f"{column_label} held {fitted_family} when the model was fitted, "
            f"but now holds {actual_family}."
        )
    ticks = np.require(values.view(np.int64), requirements="A")
    input_unit, fitted_unit = (
        np.ones((), f"m8[{np.datetime_data(time_dtype)[0]}]")
        for time_dtype in (values.dtype, dtype)
    )
    if input_unit < fitted_unit:
        ticks = ticks // (fitted_unit // input_unit)
    elif input_unit > fitted_unit:
        # Times beyond the finer unit's range are beyond every threshold too.
        max_ticks = (np.iinfo(np.int64).max - 1) // (input_unit // fitted_unit)
        ticks = ticks.clip(-max_ticks, max_ticks) * (input_unit // fitted_unit)
    return (
        encode_missing_integers(ticks, is_missing, column_label)
        if is_missing.any()
        else ColumnArray(ticks)
    )


def get_temporal_type_family(dtype: np.dtype[Any], *, has_time_zone: bool) -> str:
    """Return the family of a time dtype. Model files store it, so it must not be reworded."""
    if dtype.kind == "m":
        return "durations"
    return f"times {'with' if has_time_zone else 'without'} a time zone"
