"""Validation and encoding of partitioned y and sample_weight, as on one machine."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.criteria.registry import CriterionTraits
from fasttree._core.data.class_reductions import compute_compensated_class_sums
from fasttree._core.data.targets import Targets
from fasttree._input.cardinality_limits import check_classes
from fasttree._input.labels import EncodedLabels, remap_labels, validate_class_labels
from fasttree._input.targets import (
    check_non_negative_targets,
    check_target_range,
    stack_outputs,
    validate_regression_targets,
)
from fasttree._input.weights import convert_sample_weight, sum_weights_by_class


class PartitionTargets(NamedTuple):
    """The validated y and weights of one partition."""

    y: EncodedLabels | NDArray[np.float64]
    weights: NDArray[np.float64] | None


class TargetSummary(NamedTuple):
    """The statistics of one partition that the checks of the entire y need."""

    values: NDArray[Any]  # its classes, or its minimum and maximum target
    # For classes, the result of sum_weights_by_class. For regression, the numbers of rows of
    # positive weight whose target is at most 0 and above 0.
    totals: NDArray[Any]
    is_declared: bool = False


class WeightStatistics(NamedTuple):
    """Statistics of the rows of one partition that have a positive weight."""

    row_count: int
    min_weight: float
    max_weight: float
    total_weight: float


def read_partition_targets(
    row_count: int, y: Any, sample_weight: Any, criterion: CriterionTraits
) -> PartitionTargets:
    output = (
        validate_class_labels(y, row_count)
        if criterion.is_classification
        else validate_regression_targets(y, row_count)
    )
    if criterion.requires_positive_mean:
        check_non_negative_targets(np.asarray(output), criterion.name)
    return PartitionTargets(
        output, None if sample_weight is None else convert_sample_weight(sample_weight, row_count)
    )


def summarize_targets(partition: PartitionTargets) -> TargetSummary:
    output, weights = partition
    if isinstance(output, EncodedLabels):
        class_sums = sum_weights_by_class(output, weights)
        return TargetSummary(output.classes, class_sums, output.declared_classes is not None)
    positive_weight_rows = slice(None) if weights is None else weights > 0
    extremes = np.array([output.min(), output.max()])
    return TargetSummary(extremes, np.bincount(output[positive_weight_rows] > 0, minlength=2))


def merge_classes(
    summaries: list[TargetSummary], row_count: int
) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Return the classes of all partitions and their sums, as sum_weights_by_class does."""
    values, class_sums, are_declared = zip(*summaries, strict=True)
    # NumPy would convert numbers to strings if it concatenated them with strings.
    has_one_type = len({array.dtype.kind in "biuf" for array in values}) == 1
    all_classes = np.concatenate(values, dtype=None if has_one_type else object)
    classes, class_indices, _ = validate_class_labels(all_classes, len(all_classes))
    check_classes(classes, row_count, is_declared=all(are_declared))
    terms = np.concatenate(class_sums)
    return classes, compute_compensated_class_sums(
        class_indices.repeat(terms.shape[1]), terms.ravel(), len(classes)
    )


def check_regression_summaries(summaries: list[TargetSummary], criterion: CriterionTraits) -> None:
    check_target_range(np.concatenate([summary.values for summary in summaries]))
    if criterion.requires_positive_mean and not any(summary.totals[1] for summary in summaries):
        raise ValueError(f"The {criterion.name} criterion needs some y above 0.")


def build_weighted_targets(
    classes: NDArray[Any] | None,
    class_weights: NDArray[np.float64] | None,
    partition: PartitionTargets,
) -> Targets:
    """Return the targets of `partition`, encoded by `classes` and scaled by `class_weights`."""
    output, weights = partition
    if classes is not None and isinstance(output, EncodedLabels):
        output = remap_labels(output, classes, "y")
        if class_weights is not None:
            with np.errstate(over="ignore"):  # build_global_targets reports an overflow
                weights = class_weights[output.class_indices] * (1 if weights is None else weights)
    targets = stack_outputs([output])._replace(weights=weights)
    if weights is None or weights.all():
        return targets
    return targets.select_rows(np.flatnonzero(weights).astype(np.uint32))


def compute_weight_statistics(targets: Targets) -> WeightStatistics:
    if (weights := targets.selected_weights) is None:
        return WeightStatistics(targets.row_count, 1, 1, targets.row_count)
    with np.errstate(over="ignore"):
        return WeightStatistics(
            len(weights), weights.min(initial=np.inf), weights.max(initial=0), weights.sum()
        )


def build_global_targets(
    statistics: list[WeightStatistics], classes: NDArray[Any] | None
) -> Targets:
    """Return the client's placeholder for the targets of all partitions.

    Its arrays have one row, but its row_count and total_weight are those of the entire dataset.
    Uniform weights are represented by weight_unit alone.
    """
    row_counts, min_weights, max_weights, total_weights = zip(*statistics, strict=True)
    if not sum(row_counts):
        raise ValueError("The weight is zero in every row.")
    if (total_weight := sum(map(float, total_weights))) == np.inf:
        raise ValueError("The rows' weights add up to infinity. Scale them down.")
    output = np.zeros(1) if classes is None else EncodedLabels(classes, np.zeros(1, np.int32))
    targets = stack_outputs([output])._replace(row_count=sum(row_counts))
    if min(min_weights) == max(max_weights):
        return targets._replace(weight_unit=float(max(max_weights)))
    return targets._replace(weights=np.array([total_weight]))


def drop_weights(targets: Targets) -> Targets:
    return targets._replace(weights=None)
