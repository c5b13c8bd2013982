"""Validation of sample_weight and class_weight, and their combination into one weight per row."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.class_reductions import compute_compensated_class_sums
from fasttree._input.array_validation import (
    convert_to_array,
    convert_to_float_vector,
    raise_on_first_invalid_row,
)
from fasttree._input.labels import EncodedLabels

ClassWeight = Mapping[Any, float] | Sequence[Mapping[Any, float]] | str | None
# Above this, a ratio of two weights is too often an integer merely because of rounding.
MAX_INTEGER_WEIGHT_RATIO = 2**24
MAX_MIN_WEIGHT_DIVISOR = 10  # the smallest weight may be up to this multiple of the unit weight
# Covers the rounding error in the ratio of two weights that were scaled by the same factor.
INTEGER_RATIO_TOLERANCE = 1e-6


def validate_sample_weight(sample_weight: Any, row_count: int) -> NDArray[np.float64] | None:
    if sample_weight is None:
        return None
    weights = convert_sample_weight(sample_weight, row_count)
    if not weights.any():
        raise ValueError("sample_weight is zero in every row.")
    return weights


def convert_sample_weight(sample_weight: Any, row_count: int) -> NDArray[np.float64]:
    if convert_to_array(sample_weight, "sample_weight").ndim == 0:
        sample_weight = np.full(row_count, sample_weight)
    weights = convert_to_float_vector(sample_weight, "sample_weight", row_count)
    if not (weights.min() >= 0 and weights.max() < np.inf):
        is_invalid = ~(np.isfinite(weights) & (weights >= 0))
        raise_on_first_invalid_row(
            is_invalid, "sample_weight is negative, missing or infinite", weights
        )
    return weights


def compute_unit_sample_weight(weights: NDArray[np.float64]) -> float:
    """Return the weight of one sample: the common divisor of positive `weights`, or their median.

    Integer weights then act as repeated rows do, and the scale of the weights does not matter.
    """
    min_weight = float(weights.min())
    if weights.max() <= min_weight * MAX_INTEGER_WEIGHT_RATIO:
        for unit in min_weight / np.arange(1, MAX_MIN_WEIGHT_DIVISOR + 1):
            # The first rows reject most candidates without a pass over all of them.
            ratios = (subset / unit for subset in (weights[:32], weights))
            if all(
                np.abs(ratio - ratio.round()).max() < INTEGER_RATIO_TOLERANCE for ratio in ratios
            ):
                return float(unit)
    middle = (len(weights) - 1) // 2
    return float(np.partition(weights, middle)[middle])


def apply_class_weight(
    class_weight: Any, outputs: list[EncodedLabels], weights: NDArray[np.float64] | None
) -> NDArray[np.float64] | None:
    """Multiply the rows' weights by those of their classes, in each output."""
    if class_weight is None:
        return weights
    is_shared = isinstance(class_weight, str) or len(outputs) == 1
    class_weight_by_output = [class_weight] * len(outputs) if is_shared else class_weight
    if not isinstance(class_weight_by_output, list | tuple) or len(class_weight_by_output) != len(
        outputs
    ):
        raise ValueError(
            f"With {len(outputs)} outputs, class_weight must be None, 'balanced' or a list with a "
            f"dict for each, not {class_weight!r}."
        )
    row_weights = np.ones(len(outputs[0].class_indices)) if weights is None else weights
    for output_class_weight, labels in zip(class_weight_by_output, outputs, strict=True):
        class_totals = sum_weights_by_class(labels, weights)
        factors = compute_class_weights(output_class_weight, labels.classes, class_totals)[
            labels.class_indices
        ]
        with np.errstate(over="ignore"):
            row_weights = row_weights * factors
        raise_on_first_invalid_row(
            row_weights == np.inf, "With class_weight, the weight is infinite"
        )
    if not row_weights.any():
        raise ValueError("With class_weight, the weight is zero in every row.")
    return row_weights


def sum_weights_by_class(
    labels: EncodedLabels, weights: NDArray[np.float64] | None
) -> NDArray[np.float64]:
    """Return each class's total sample weight as a row of compensated summation terms."""
    if weights is None:
        return np.bincount(labels.class_indices, minlength=len(labels.classes))[:, None].astype(
            np.float64
        )
    return compute_compensated_class_sums(labels.class_indices, weights, len(labels.classes))


def compute_class_weights(
    class_weight: Any, classes: NDArray[Any], class_sums: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the weight of each class. `class_sums` is the result of `sum_weights_by_class`."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        with np.errstate(over="ignore", invalid="ignore"):
            totals = class_sums.sum(axis=1)
            if not np.isfinite(total := totals.sum()):
                raise ValueError("The rows' weights add up to infinity. Scale them down.")
            # An exact rescaling, so that the number of classes times a total cannot overflow.
            return compute_balanced_weights(np.ldexp(totals, -math.frexp(total)[1]))
    if isinstance(class_weight, Mapping):
        return resolve_class_weight_dict(class_weight, classes.tolist())
    raise ValueError(
        f"class_weight must be None, 'balanced' or a dict of labels' weights, not {class_weight!r}."
    )


def compute_balanced_weights(totals: NDArray[Any]) -> NDArray[np.float64]:
    """Return the factors that equalize the classes' positive `totals` and preserve their sum."""
    present_count = max(np.count_nonzero(totals), 1)
    return np.asarray(totals.sum() / (present_count * np.where(totals > 0, totals, 1)))


def resolve_class_weight_dict(
    weight_by_label: Mapping[Any, Any], classes: list[Any]
) -> NDArray[np.float64]:
    # A fold may lack a listed class. But if y also has an unlisted class, a typo is likely.
    unlisted_labels = [label for label in classes if label not in weight_by_label]
    if unlisted_labels and len(classes) - len(unlisted_labels) < len(weight_by_label):
        unknown_labels = [label for label in weight_by_label if label not in classes]
        raise ValueError(
            f"class_weight names {unknown_labels}, which y lacks, but not {unlisted_labels}."
        )
    for label, weight in weight_by_label.items():
        python_weight = weight.item() if isinstance(weight, np.integer | np.floating) else weight
        if not (
            isinstance(python_weight, int | float) and 0 <= python_weight <= sys.float_info.max
        ):
            raise ValueError(
                f"class_weight[{label!r}] must be a finite number of at least 0, not {weight!r}."
            )
    return np.array([weight_by_label.get(label, 1) for label in classes], np.float64)
