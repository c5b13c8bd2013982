"""Validation and encoding of class labels."""

from contextlib import suppress
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._input.array_validation import convert_to_vector, raise_on_first_invalid_row
from fasttree._input.cardinality_limits import MAX_CLASS_COUNT, make_class_limit_error
from fasttree._input.factorization import (
    CategoricalColumn,
    factorize_array,
    factorize_objects,
    has_zoned_datetimes,
    to_comparison_keys,
)

SMALL_LABEL_SAMPLE_SIZE = 1024
LARGE_LABEL_SAMPLE_SIZE = 2 * MAX_CLASS_COUNT
MAX_FIXED_WIDTH_BYTES = 1024  # longer strings become objects, which predictions need not copy


class EncodedLabels(NamedTuple):
    classes: NDArray[Any]  # the sorted distinct labels, in the dtype of y
    class_indices: NDArray[np.int32]  # each row's index in `classes`, or -1 if its label is missing
    declared_classes: list[Any] | None = None  # the categories of a categorical dtype, in its order


def encode_labels(y: Any, row_count: int) -> EncodedLabels:
    if not isinstance(y, np.ndarray | list | tuple | range | None):
        from fasttree._input import dataframes

        if (series := dataframes.wrap_series(y)) is not None and dataframes.is_categorical_series(
            series, row_count
        ):
            return encode_categorical_labels(dataframes.read_categorical_series(series, "y"))
    y = convert_to_vector(y, "y", row_count)
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold class labels.")
    if y.dtype.kind in "OT":
        return encode_categorical_labels(factorize_objects(y.tolist(), "y"))
    classes, class_indices = factorize_array(y)
    if classes.dtype.kind in "US" and classes.itemsize > MAX_FIXED_WIDTH_BYTES:
        classes = classes.astype(object)
    return EncodedLabels(classes, class_indices)


def is_long_text(classes: list[Any]) -> bool:
    """Return whether `classes`, all of one type, are numpy strings too long to pad."""
    return isinstance(classes[0], np.character) and any(
        label.nbytes > MAX_FIXED_WIDTH_BYTES for label in classes
    )


def encode_categorical_labels(column: CategoricalColumn) -> EncodedLabels:
    classes = column.get_sorted_used_categories("y")
    array = np.fromiter(classes, object, len(classes))
    has_one_type = len(set(map(type, classes))) == 1
    if (
        has_one_type
        and isinstance(classes[0], int | float | np.generic)
        and not is_long_text(classes)
    ):
        typed_array = np.array(classes)
        # numpy converts integers to floats if no single integer dtype holds them all.
        if not isinstance(classes[0], Enum) and (
            typed_array.dtype.kind != "f" or type(classes[0]) is not int
        ):
            array = typed_array
    class_indices = column.set_categories(classes).category_indices.astype(np.int32)
    return EncodedLabels(array, class_indices, column.categories if column.is_declared else None)


def get_classes_as_floats(labels: EncodedLabels) -> NDArray[np.float64]:
    """Return the value of each class that is a float, and 0 for the others."""
    if labels.classes.dtype.kind == "f":
        return labels.classes
    if labels.classes.dtype.kind != "O":
        return np.zeros(len(labels.classes))
    return np.array(
        [label if isinstance(label, float | np.floating) else 0.0 for label in labels.classes]
    )


def check_labels_not_continuous(labels: EncodedLabels) -> None:
    floats = get_classes_as_floats(labels)
    if (is_fraction := floats != np.floor(floats)).any():
        message = "Unknown label type: continuous. Use a regressor, as y has a fraction"
        raise_on_first_invalid_row(
            np.append(is_fraction, False)[labels.class_indices],
            message,
            floats[labels.class_indices],
        )


def validate_class_labels(y: Any, row_count: int) -> EncodedLabels:
    """Encode the training labels `y`, none of which may be missing, infinite or fractional."""
    if row_count > LARGE_LABEL_SAMPLE_SIZE:
        check_label_sample(y, row_count)
    labels = encode_labels(y, row_count)
    is_infinite = np.isinf(get_classes_as_floats(labels))
    if labels.class_indices.min() < 0 or is_infinite.any():
        raise_on_first_invalid_row(
            np.append(is_infinite, True)[labels.class_indices], "y is missing or infinite"
        )
    check_labels_not_continuous(labels)
    return labels


def check_label_sample(y: Any, row_count: int) -> None:
    """Reject a continuous or identifier `y` from a sample, before a slow sort of all its labels."""

    def encode_rows(rows: slice) -> EncodedLabels:
        with suppress(TypeError, ValueError, LookupError):  # encoding all rows reports these
            return encode_labels(y[rows], len(range(row_count)[rows]))
        return EncodedLabels(np.empty(0), np.empty(0, np.int32))

    if (
        len(encode_rows(slice(0, row_count, row_count // SMALL_LABEL_SAMPLE_SIZE)).classes)
        > SMALL_LABEL_SAMPLE_SIZE // 2
    ):
        check_labels_not_continuous(encode_rows(slice(0, SMALL_LABEL_SAMPLE_SIZE)))
        if (
            len(encode_rows(slice(0, row_count, row_count // LARGE_LABEL_SAMPLE_SIZE)).classes)
            > MAX_CLASS_COUNT
        ):
            raise make_class_limit_error()


def find_class_indices(labels: list[Any], classes: NDArray[Any]) -> NDArray[np.int32]:
    """Return the index in `classes` of each of `labels`, or -1 if it is not there."""
    index_by_key = {key: index for index, key in enumerate(to_comparison_keys(classes.tolist()))}
    if classes.dtype.kind in "Mm":  # numpy's time scalars are equal across units
        index_by_key |= {label: index for index, label in enumerate(classes)}
    return np.array([index_by_key.get(key, -1) for key in to_comparison_keys(labels)], np.int32)


def compare_labels(predicted: NDArray[Any], y: Any) -> NDArray[np.bool_]:
    """Return whether each row of `predicted` equals that row of `y`."""
    expected = convert_to_vector(y, "y", len(predicted))
    if {predicted.dtype.kind, expected.dtype.kind} in ({"O", "M"}, {"O", "m"}):
        # A cast to objects would turn nanosecond times into integers.
        predicted, expected = np.fromiter(predicted, object), np.fromiter(expected, object)
    if predicted.dtype == object and has_zoned_datetimes(predicted):
        predicted = np.array(to_comparison_keys(predicted.tolist()), object)
        expected = np.array(to_comparison_keys(expected.tolist()), object)
    return np.asarray(predicted == expected)


def remap_labels(labels: EncodedLabels, classes: NDArray[Any], name: str) -> EncodedLabels:
    """Return `labels` with indices into the fitted `classes`, which must contain all of them."""
    observed_classes = (
        list(labels.classes) if classes.dtype.kind in "Mm" else labels.classes.tolist()
    )
    class_indices = find_class_indices(observed_classes, classes)
    is_identity_mapping = np.array_equal(class_indices, np.arange(len(class_indices)))
    class_indices = (
        labels.class_indices if is_identity_mapping else class_indices.take(labels.class_indices)
    )
    if class_indices.min() < 0:
        message = f"{name} has a class that the model does not know"
        raise_on_first_invalid_row(
            class_indices < 0, message, labels.classes.take(labels.class_indices)
        )
    return EncodedLabels(classes, class_indices)
