"""Validation of regression targets, and construction of the Targets that the kernels read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.targets import Targets
from fasttree._input.array_validation import convert_to_float_vector, raise_on_first_invalid_row
from fasttree._input.labels import EncodedLabels

MAX_TARGET_MAGNITUDE = 1e150  # so that squared errors stay finite
MAX_TOTAL_CLASS_COUNT = 2**30


def validate_regression_targets(y: Any, row_count: int) -> NDArray[np.float64]:
    values = convert_to_float_vector(y, "y", row_count)
    if not max(-values.min(), values.max()) <= MAX_TARGET_MAGNITUDE:
        raise_on_first_invalid_row(~np.isfinite(values), "y is missing or infinite", values)
        raise_on_first_invalid_row(
            np.abs(values) > MAX_TARGET_MAGNITUDE, f"y is beyond ±{MAX_TARGET_MAGNITUDE}", values
        )
    return values


def validate_regression_fit_targets(y: Any, row_count: int) -> NDArray[np.float64]:
    values = validate_regression_targets(y, row_count)
    check_target_range(values)
    return values


def check_target_range(values: NDArray[np.float64]) -> None:
    if 0 < np.ptp(values) < 1 / MAX_TARGET_MAGNITUDE:
        raise ValueError(
            f"y varies by less than {1 / MAX_TARGET_MAGNITUDE}, so its squared errors underflow. "
            "Scale it up."
        )


def check_non_negative_targets(y: NDArray[np.float64], criterion_name: str) -> None:
    raise_on_first_invalid_row(
        y < 0, f"The {criterion_name} criterion needs y to be at least 0, which it is not"
    )


def check_positive_mean(targets: Targets, criterion_name: str) -> None:
    """Raise ValueError unless y is non-negative, with a positive value in every output."""
    y = targets.y_by_output
    check_non_negative_targets(y.min(axis=1), criterion_name)
    if not y[targets.row_indices].any(axis=0).all():
        raise ValueError(f"The {criterion_name} criterion needs some y above 0, in every output.")


def stack_outputs(outputs: list[Any]) -> Targets:
    """Return unweighted Targets from the EncodedLabels or the float values of each output."""
    output_count = len(outputs)
    if not isinstance(outputs[0], EncodedLabels):
        values = outputs[0] if output_count == 1 else np.stack(outputs, axis=1)
        sum_count = 3 if output_count == 1 else 1 + output_count
        return Targets(None, values, None, sum_count, len(values), output_count=output_count)
    labels, class_count = outputs[0].class_indices, max(len(output.classes) for output in outputs)
    if output_count * class_count > MAX_TOTAL_CLASS_COUNT:
        raise ValueError(
            f"y has {output_count * class_count:,} classes in all; "
            f"the limit is {MAX_TOTAL_CLASS_COUNT:,}."
        )
    if output_count > 1:
        labels = np.stack(
            [output.class_indices + index * class_count for index, output in enumerate(outputs)],
            axis=1,
        )
    return Targets(
        labels, None, None, output_count * class_count, len(labels), output_count=output_count
    )


def make_targets(outputs: list[Any], weights: NDArray[np.float64] | None) -> Targets:
    """Return the Targets for the EncodedLabels or float values of each output, with `weights`.

    Rows of weight zero are excluded. If the other weights are equal, they become `weight_unit`.
    """
    targets = stack_outputs(outputs)
    if weights is None:
        return targets
    positive_weights = weights
    if not weights.all():
        targets = targets.select_rows(np.flatnonzero(weights).astype(np.uint32))
        positive_weights = weights[targets.selected_rows]
    with np.errstate(over="ignore"):
        if positive_weights.sum() == np.inf:
            raise ValueError("The rows' weights add up to infinity. Scale them down.")
    if positive_weights.min() == positive_weights.max():
        return targets._replace(weight_unit=float(positive_weights[0]))
    return targets._replace(weights=weights)
