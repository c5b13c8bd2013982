"""A single tree in the form that the text, HTML, Graphviz and rule exports display."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.criteria.registry import find_criterion_traits
from fasttree._core.data.sampling import BootstrapSampler
from fasttree._core.tree.tree import Tree
from fasttree._export.display.condition_formatting import describe_category_order, has_value_order
from fasttree._export.display.formatting import (
    format_count,
    format_count_with_noun,
    format_number,
    format_percentage,
    format_value,
)
from fasttree._export.display.weight_detection import infer_is_weighted
from fasttree._input.feature_types import CategoricalType
from fasttree._input.monotonic_constraints import has_monotonic_constraints
from fasttree._input.schema import Schema
from fasttree._model.fitted_model import FittedModel
from fasttree._model.prediction import predict_node
from fasttree._model.split_conditions import SplitCondition, get_split_conditions
from fasttree._utils.caching import cached_property

MULTIWAY_MISSING_NOTE = (
    "A missing or unseen value is shared among the branches, in proportion to their cases."
)
UNSEEN_CATEGORY_NOTE = "An unseen category counts as missing."
WEIGHTED_ROWS_NOTE = "Predictions and statistics are weighted, but row counts are not."
WEIGHTED_CASES_NOTE = "Predictions and statistics are weighted: cases are sums of row weights."
BOOTSTRAP_NOTE = "Rows are the distinct rows of a bootstrap sample. Weights include their repeats."
CLIPPED_NOTE = "Predictions are clipped where monotonic_cst requires it."


class DisplayNode(NamedTuple):
    """A node and the condition that leads to it.

    The empty branches of a multiway split are merged into one, with the prediction of the split.
    """

    node_index: int  # the parent's index if `is_empty`
    depth: int = 0
    condition: SplitCondition | None = None  # None for the root
    is_empty: bool = False
    is_expanded: bool = False  # its children are displayed
    hidden_node_count: int = 0  # descendants that max_depth hides


@dataclass(frozen=True)
class DisplayTree:
    """Formats the predictions and statistics of a tree's nodes."""

    tree: Tree
    schema: Schema
    # Returns a node's prediction and, for a single-output classifier, its probability.
    predict_node: Callable[[int], tuple[Any, float | None]]
    classes_by_output: list[NDArray[Any]]  # empty for a regressor
    is_clipped: bool  # by monotonic constraints, so `value` is not the class fractions
    is_weighted: bool  # the node statistics are by weight, and differ from those by row count
    is_bootstrapped: bool
    predicts_median: bool

    @property
    def classes(self) -> NDArray[Any] | None:
        """The class labels of a single-output classifier, or None."""
        return self.classes_by_output[0] if len(self.classes_by_output) == 1 else None

    def iterate_nodes(self, max_depth: int) -> Iterator[DisplayNode]:
        """Yield the nodes down to `max_depth` in preorder."""
        stack = [DisplayNode(0)]
        while stack:
            node = stack.pop()
            if node.is_empty or self.tree.is_leaf[node.node_index]:
                yield node
            elif node.depth == max_depth:
                descendant_count = int(self.tree.subtree_end[node.node_index]) - node.node_index - 1
                yield node._replace(hidden_node_count=descendant_count)
            else:
                yield node._replace(is_expanded=True)
                stack += reversed(self.get_children(node))

    def get_children(self, parent: DisplayNode) -> list[DisplayNode]:
        return [
            DisplayNode(
                condition.child_index or parent.node_index,
                parent.depth + 1,
                condition,
                condition.child_index is None,
            )
            for condition in get_split_conditions(self.tree, self.schema, parent.node_index)
        ]

    def find_max_depth_for_node_count(self, node_count: int) -> int:
        """Return the largest `max_depth` that displays at most `node_count` nodes."""
        cumulative_counts = np.bincount(self.tree.depth).cumsum()
        return int(np.searchsorted(cumulative_counts, node_count, "right")) - 1

    @property
    def notes(self) -> list[str]:
        """The notes on categories and missing values, followed by `statistics_notes`."""
        if self.tree.is_multiway:
            has_splits = self.tree.node_count > 1
            return ([MULTIWAY_MISSING_NOTE] if has_splits else []) + self.statistics_notes
        categorical_types = {
            feature: feature_type
            for feature in np.unique(self.tree.feature).tolist()
            if isinstance(feature_type := self.schema.kinds.get(feature), CategoricalType)
        }
        order_notes = [
            describe_category_order(self.schema.get_feature_name(feature), feature_type)
            for feature, feature_type in categorical_types.items()
            if feature_type.is_ordered and not has_value_order(feature_type)
        ]
        return (
            order_notes
            + ([UNSEEN_CATEGORY_NOTE] if categorical_types else [])
            + self.statistics_notes
        )

    @property
    def statistics_notes(self) -> list[str]:
        """The notes on how weights, bootstrapping and clipping affect the printed statistics."""
        notes = []
        if self.is_weighted:
            notes.append(WEIGHTED_CASES_NOTE if self.tree.is_multiway else WEIGHTED_ROWS_NOTE)
        if self.is_bootstrapped:
            notes.append(BOOTSTRAP_NOTE)
        if self.is_clipped:
            notes.append(CLIPPED_NOTE)
        return notes

    def qualify_statistic(self, name: str) -> str:
        """Return the `name` of a statistic, prefixed with "weighted" if `is_weighted`."""
        return f"weighted {name}" if self.is_weighted else name

    def format_fraction(self, fraction: float) -> str:
        """Format `fraction` as a percentage, followed by "by weight" if `is_weighted`."""
        return (
            f"{format_percentage(fraction)} by weight"
            if self.is_weighted
            else format_percentage(fraction)
        )

    def format_class_count(self, class_weight: float) -> str:
        """Format `class_weight` as a weight if `is_weighted`, or else as a sample count."""
        root = DisplayNode(0)
        row_weight = 1.0
        if not self.is_weighted:
            row_weight = self.get_node_weight(root) / self.get_sample_count(root)
        return format_count(float(f"{class_weight / row_weight:.12g}"))

    @property
    def sample_noun(self) -> str:
        """The unit of sample counts. A multiway tree counts cases, which can be fractional rows."""
        return self.qualify_statistic("case") if self.tree.is_multiway else "row"

    def get_sample_count(self, node: DisplayNode) -> float:
        tree = self.tree
        sample_counts = tree.weighted_n_node_samples if tree.is_multiway else tree.n_node_samples
        return 0.0 if node.is_empty else sample_counts.item(node.node_index)

    def get_node_weight(self, node: DisplayNode) -> float:
        return 0.0 if node.is_empty else float(self.tree.weighted_n_node_samples[node.node_index])

    def get_class_fractions(self, node: DisplayNode) -> list[tuple[int, float]]:
        """Return (class index, fraction) for each class that occurs in `node`."""
        if self.classes is None or node.is_empty:
            return []
        fractions = self.tree.value[node.node_index, 0]
        return [
            (class_index, fractions.item(class_index))
            for class_index in fractions.nonzero()[0].tolist()
        ]

    def get_class_weights(self, node: DisplayNode) -> dict[int, float]:
        """Return the weight of each class index, rounded so that integer counts are exact."""
        if self.is_clipped:
            return {}
        node_weight = self.get_node_weight(node)
        return {
            class_index: float(f"{fraction * node_weight:.14g}")
            for class_index, fraction in self.get_class_fractions(node)
        }

    @cached_property
    def class_names(self) -> list[str]:
        return [] if self.classes is None else [format_value(label) for label in self.classes]

    @cached_property
    def class_index_by_name(self) -> dict[str, int]:
        return {class_name: class_index for class_index, class_name in enumerate(self.class_names)}

    @cached_property
    def value_range(self) -> tuple[float, float]:
        return float(self.tree.value.min()), float(self.tree.value.max())

    @cached_property
    def significant_digits(self) -> list[int]:
        """The precision of each output: 6 digits, or more if its range is relatively small."""
        values = self.tree.value[:, :, 0]
        ranges = np.ptp(values, axis=0)
        magnitude_to_range_ratios = abs(values).max(axis=0) / np.where(ranges, ranges, np.inf)
        return [
            min(max(6, 4 + int(math.log10(ratio or 1))), 17) for ratio in magnitude_to_range_ratios
        ]

    def format_prediction(self, prediction: Any) -> str:
        if self.tree.n_outputs == 1:
            return self.format_output_value(0, prediction)
        return f"[{', '.join(starmap(self.format_output_value, enumerate(prediction)))}]"

    def format_output_value(self, output_index: int, value: Any) -> str:
        if self.classes_by_output:
            return format_value(value)
        return format_number(float(f"{value:.{self.significant_digits[output_index]}g}"))

    def describe_prediction(self, node: DisplayNode) -> tuple[str, str]:
        """Return the formatted prediction of `node`, and the text of its statistics."""
        prediction, probability = self.predict_node(node.node_index)
        if node.is_empty:
            statistics = "no cases"
        elif probability is None:
            statistics = self.describe_sample_count(node)
        else:
            sample_count = format_count_with_noun(self.get_sample_count(node), self.sample_noun)
            if self.is_clipped:
                name = self.qualify_statistic("probability")
                statistics = f"{name} {format_percentage(probability)}, {sample_count}"
            elif self.is_weighted and not self.tree.is_multiway:
                statistics = f"{self.format_fraction(probability)}, {sample_count}"
            else:
                statistics = f"{format_percentage(probability)} of {sample_count}"
        return self.format_prediction(prediction), statistics

    def describe_sample_count(self, node: DisplayNode) -> str:
        """Format the sample count of `node`, as in "40 rows" or "weighted mean of 40 rows"."""
        sample_count = format_count_with_noun(self.get_sample_count(node), self.sample_noun)
        if not self.is_weighted or self.classes is not None:
            return sample_count
        if self.is_clipped:
            return f"weighted, {sample_count}"
        statistic = "median" if self.predicts_median else "mean"
        return f"weighted {'mode' if self.classes_by_output else statistic} of {sample_count}"


def to_python_value(value: Any) -> Any:
    """Convert a NumPy scalar to a Python value, except for times, which would lose nanoseconds."""
    if isinstance(value, tuple):
        return tuple(map(to_python_value, value))
    return value.item() if isinstance(value, np.generic) and value.dtype.kind not in "Mm" else value


def build_display_tree(model: FittedModel) -> DisplayTree:
    """Return the display form of a model that has a single tree."""
    tree, parameters = model.trees[0], model.parameters
    is_clipped = has_monotonic_constraints(parameters.get("monotonic_cst"))
    is_bootstrapped = isinstance(model.training_sample, BootstrapSampler)
    is_weighted = is_bootstrapped or model.is_weighted
    if is_weighted is None:
        is_weighted = parameters.get("class_weight") is not None or infer_is_weighted(
            tree, has_class_fractions=model.is_classifier and not is_clipped
        )
    criterion = find_criterion_traits(parameters.get("criterion"))
    return DisplayTree(
        tree,
        model.schema,
        partial(predict_node, model),
        list(model.classes_by_output),
        is_clipped=is_clipped,
        is_weighted=is_weighted,
        is_bootstrapped=is_bootstrapped,
        predicts_median=criterion is not None and criterion.uses_medians,
    )
