"""Formatting of split conditions, which all displays of a tree share."""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from fasttree._core.tree.threshold_neighbors import round_threshold
from fasttree._export.display.formatting import OTHER_CATEGORIES_LABEL, format_number, format_value
from fasttree._input.feature_types import CategoricalType
from fasttree._model.split_conditions import SplitCondition, get_category_range

MAX_ORDER_NOTE_CATEGORIES = 12  # the limit for describe_category_order


class FormattedCondition(NamedTuple):
    """The text of a split condition, without the feature's name."""

    operator: str  # "<=", ">", "=", "in", "not in" or "is"
    operands: list[str]
    takes_missing: bool = False

    def __str__(self) -> str:
        operand = ", ".join(self.operands)
        operand = f"{{{operand}}}" if self.operator in ("in", "not in") else operand
        text = f"{self.operator} {operand}"
        return f"{text} or missing" if self.takes_missing else text


def describe_condition(condition: SplitCondition, *, is_multiway: bool) -> str:
    formatted = format_condition(condition, is_multiway=is_multiway)
    return f"{format_value(condition.feature_name)} {formatted}"


def format_condition(condition: SplitCondition, *, is_multiway: bool) -> FormattedCondition:
    operator, feature_type, takes_missing = (
        condition.operator,
        condition.feature_type,
        condition.takes_missing,
    )
    if operator in ("known", "missing"):
        return FormattedCondition("is", [operator])
    if not isinstance(feature_type, CategoricalType):
        return FormattedCondition(operator, [format_threshold(condition)], takes_missing)
    categories: Sequence[Any]
    if feature_type.is_ordered:
        if not contradicts_value_order(feature_type):
            return FormattedCondition(operator, [format_threshold(condition)], takes_missing)
        categories, are_excluded = get_matching_categories(condition), False
    else:
        categories, are_excluded = choose_shorter_category_list(
            feature_type, condition.operand, are_excluded=operator == "not in"
        )
    if is_multiway and are_excluded:
        return FormattedCondition("=", [OTHER_CATEGORIES_LABEL])
    return format_category_condition(
        feature_type,
        categories,
        are_excluded=are_excluded,
        takes_missing=takes_missing,
        is_multiway=is_multiway,
    )


def get_matching_categories(*bounds: SplitCondition) -> tuple[Any, ...]:
    """Return the categories that satisfy all `bounds` on one ordered feature."""
    feature_type, indices = bounds[0].feature_type, get_category_range(*bounds)
    assert isinstance(feature_type, CategoricalType)
    return feature_type.levels[indices.start : indices.stop]


def has_value_order(feature_type: CategoricalType) -> bool:
    """Return whether the categories are numbers or times, which have a natural order."""
    return feature_type.is_temporal or feature_type.type_families == {"numbers"}


def contradicts_value_order(feature_type: CategoricalType) -> bool:
    """Return whether ordered categories are numbers or times that do not ascend.

    A threshold such as "grade <= 3" would then be misread, so conditions list the categories.
    """
    return has_value_order(feature_type) and any(a > b for a, b in pairwise(feature_type.levels))


def describe_category_order(name: Hashable, feature_type: CategoricalType) -> str:
    """Return a sentence that lists the ordered categories of the feature `name`."""
    texts = [format_value(category, feature_type) for category in feature_type.levels]
    if len(texts) > MAX_ORDER_NOTE_CATEGORIES:
        texts[MAX_ORDER_NOTE_CATEGORIES - 2 : -1] = ["..."]
    return f"The order of {format_value(name)} is {' < '.join(texts)}."


def choose_shorter_category_list(
    feature_type: CategoricalType, categories: Sequence[Any], *, are_excluded: bool
) -> tuple[Sequence[Any], bool]:
    """Replace a list of excluded categories with its complement, unless that is longer.

    The complement omits declared categories without training rows, which count as unseen.
    """
    if are_excluded and 2 * len(categories) >= len(feature_type.levels):
        return exclude_categories(feature_type.observed_categories, categories), False
    return categories, are_excluded


def exclude_categories(categories: Sequence[Any], excluded: Sequence[Any]) -> tuple[Any, ...]:
    excluded_set = set(excluded)
    return tuple(category for category in categories if category not in excluded_set)


def format_category_condition(
    feature_type: CategoricalType,
    categories: Sequence[Any],
    *,
    takes_missing: bool,
    are_excluded: bool = False,
    is_multiway: bool = False,
) -> FormattedCondition:
    if not categories:
        return FormattedCondition("is", ["missing"])
    if len(categories) == len(feature_type.levels) and not is_multiway:
        return FormattedCondition("is", ["known"])
    operator = "not in" if are_excluded else "=" if is_multiway and len(categories) == 1 else "in"
    return FormattedCondition(
        operator, [format_value(category, feature_type) for category in categories], takes_missing
    )


def format_threshold(condition: SplitCondition) -> str:
    """Format the threshold with the fewest digits that separate the adjacent training values."""
    assert condition.neighbor_values is not None
    threshold, (lower, upper) = condition.operand, condition.neighbor_values
    if condition.feature_type is not None:  # a time or an ordered category
        return format_value(threshold, condition.feature_type)
    if isinstance(lower, int):
        return str((lower + upper) // 2)
    return format_number(round_threshold(threshold, lower, upper))
