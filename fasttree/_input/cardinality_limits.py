"""Limits on the numbers of classes and categories. docs/limits.md gives the reasons."""

from typing import Any

from numpy.typing import NDArray

MAX_CLASS_COUNT = 2**16
MAX_CATEGORY_COUNT = 2**24
MIN_CHECKED_CLASS_COUNT = 1000  # fewer classes are cheap to fit, even with one row each
# The range of the limit on the number of classes, for numeric labels that are far apart.
MIN_NUMERIC_CLASS_LIMIT = 256
MAX_NUMERIC_CLASS_LIMIT = 1024
# Every node stores a probability per class, so a fully grown tree takes up to 16 bytes times this.
MAX_ROWS_TIMES_CLASSES = 2**28
# The minimum above MAX_ROWS_TIMES_CLASSES. Identifiers and continuous targets have fewer rows.
LARGE_DATA_MIN_ROWS_PER_CLASS = 200
CLASS_COUNT_ERROR_HINT = (
    "Use a regressor for a continuous target, or choose another target, or merge its rare classes."
)


def check_classes(classes: NDArray[Any], row_count: int, *, is_declared: bool) -> None:
    """Raise ValueError if the sorted `classes` of the full training data are implausible.

    `is_declared` is True if y has a categorical dtype, whose values are classes by definition.
    """
    check_class_count(len(classes), row_count)
    if not is_declared:
        check_classes_not_continuous(classes, row_count)


def check_class_count(class_count: int, row_count: int) -> None:
    """Raise ValueError if y has too many classes, or too few rows per class."""
    if class_count > MAX_CLASS_COUNT:
        raise make_class_limit_error()
    min_rows_per_class = (
        LARGE_DATA_MIN_ROWS_PER_CLASS if class_count * row_count > MAX_ROWS_TIMES_CLASSES else 2
    )
    if class_count >= MIN_CHECKED_CLASS_COUNT and row_count < min_rows_per_class * class_count:
        raise ValueError(
            f"y has {class_count:,} classes in {row_count:,} rows, so it looks like an identifier "
            f"or a continuous target. Data of this size needs {min_rows_per_class} rows per class. "
            f"{CLASS_COUNT_ERROR_HINT}"
        )


def make_class_limit_error() -> ValueError:
    return ValueError(
        f"y has more than {MAX_CLASS_COUNT:,} classes, which is the limit. It looks like an "
        f"identifier or a continuous target. {CLASS_COUNT_ERROR_HINT}"
    )


def check_classes_not_continuous(classes: NDArray[Any], row_count: int) -> None:
    """Raise ValueError if the sorted `classes` are many numbers that are far from consecutive.

    Class numbers are nearly consecutive, unlike a continuous target such as a price.
    """
    class_count = len(classes)
    max_class_count = min(max(row_count // 10, MIN_NUMERIC_CLASS_LIMIT), MAX_NUMERIC_CLASS_LIMIT)
    if classes.dtype.kind in "iuf" and class_count > max_class_count:
        low, high = int(classes[0]), int(classes[-1])
        if high - low > 2 * class_count:
            raise ValueError(
                f"y has {class_count:,} different numbers from {low:,} to {high:,}, so it looks "
                "like a continuous target or an identifier. Use a regressor for a continuous "
                "target. If they are classes, pass them as text or as a categorical column."
            )


def check_category_count(category_count: int, name: str) -> None:
    if category_count > MAX_CATEGORY_COUNT:
        raise ValueError(
            f"{name} has {category_count:,} categories; the limit is {MAX_CATEGORY_COUNT:,}."
        )
