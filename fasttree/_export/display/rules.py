"""Export of a tree as rules: one for each leaf, with one clause for each feature on its path."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, overload

import numpy as np

from fasttree._export.display.condition_formatting import (
    FormattedCondition,
    choose_shorter_category_list,
    contradicts_value_order,
    exclude_categories,
    format_category_condition,
    format_threshold,
    get_matching_categories,
)
from fasttree._export.display.display_tree import DisplayNode, DisplayTree, to_python_value
from fasttree._export.display.formatting import format_percentage, format_value
from fasttree._input.feature_types import CategoricalType
from fasttree._model.split_conditions import SplitCondition
from fasttree._utils.caching import cached_property
from fasttree._utils.pickle_support import export_from_storage
from fasttree._utils.result_table import MAX_REPR_LINES, ResultTable


@export_from_storage
class Clause(NamedTuple):
    """The combined conditions of a rule on one feature.

    A non-missing value satisfies the clause if it satisfies each field that is not None.

    Attributes
    ----------
    feature : hashable
        The name of the feature.
    text : str
        The clause as it is printed.
    takes_missing : bool
        Whether a missing value satisfies the clause.
    above, at_most : object or None
        The exclusive lower bound and the inclusive upper bound.
    one_of, none_of : tuple or None
        The allowed and the excluded categories. `one_of` is empty if the value must be missing.
    """

    feature: Hashable
    text: str
    takes_missing: bool
    above: Any = None
    at_most: Any = None
    one_of: tuple[Any, ...] | None = None
    none_of: tuple[Any, ...] | None = None

    def __str__(self) -> str:
        return self.text


@export_from_storage
class Rule(NamedTuple):
    """The path to one leaf, and its prediction.

    Attributes
    ----------
    clauses : tuple of Clause
        One clause for each feature on the path.
    prediction : object
        The leaf's prediction, or a tuple of them for several outputs.
    support : float
        The leaf's fraction of the training weight.
    confidence : float or None
        The predicted class's fraction of the leaf's weight. It is None for a regressor, for several
        outputs, for an empty branch and under monotonic constraints.
    size : float
        The number of training rows, or in a multiway tree their total weight.
    node : int
        The index of the leaf in `tree_`.
    text : str
        The rule as it is printed.
    """

    clauses: tuple[Clause, ...]
    prediction: Any
    support: float
    confidence: float | None
    size: float
    node: int
    text: str

    @property
    def condition(self) -> str:
        """The text of the clauses, joined by "and"."""
        return join_clauses(self.clauses)

    def __str__(self) -> str:
        return self.text


class RuleRecord(NamedTuple):
    condition: str
    prediction: Any
    support: float
    confidence: float | None
    size: float
    node: int


@export_from_storage
class RuleList(Sequence[Rule]):
    """A read-only sequence of rules in leaf order, which prints one rule on each line."""

    def __init__(self, rules: list[Rule], notes: list[str]) -> None:
        self._rules, self._notes = rules, notes

    def __getstate__(self) -> dict[str, Any]:
        return {"rules": self._rules, "notes": self._notes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._rules, self._notes = state["rules"], state["notes"]

    def __len__(self) -> int:
        return len(self._rules)

    @overload
    def __getitem__(self, index: int) -> Rule: ...
    @overload
    def __getitem__(self, index: slice) -> "RuleList": ...
    def __getitem__(self, index: int | slice) -> "Rule | RuleList":
        if isinstance(index, slice):
            return RuleList(self._rules[index], self._notes)
        return self._rules[index]

    def to_frame(self, library: Any = "pandas") -> Any:
        """Convert the rules to a dataframe.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, default="pandas"
            The library whose dataframe or table is returned.

        Returns
        -------
        dataframe
            The condition, prediction, support, confidence, size and node of each rule.
        """
        columns: dict[str, Any] = {
            name: [getattr(rule, name) for rule in self._rules] for name in RuleRecord._fields
        }
        if not any(isinstance(prediction, tuple | str) for prediction in columns["prediction"]):
            columns["prediction"] = np.array(columns["prediction"])  # preserves the dtype
        return ResultTable(RuleRecord, list(columns.values())).to_frame(library)

    def __str__(self) -> str:
        return "\n".join([*map(str, self._rules), *self._notes])

    def __repr__(self) -> str:
        truncation_note = (
            [f"... and {len(self) - MAX_REPR_LINES:,} more"] if len(self) > MAX_REPR_LINES else []
        )
        return str(RuleList(self._rules[:MAX_REPR_LINES], truncation_note + self._notes))


@dataclass(frozen=True, eq=False)
class PathConstraints:
    """The conditions on one feature along the path to a node.

    A split divides the values that reach it, so its condition is tighter than any earlier one with
    the same operator, and replaces it. Only "not in" conditions accumulate.
    """

    is_multiway: bool
    tightest_conditions: dict[str, SplitCondition] = field(default_factory=dict)
    # A linked list of (categories, rest) pairs, so that adding a condition copies nothing.
    excluded_categories: Any = None
    takes_missing: bool = True

    def with_condition(self, condition: SplitCondition) -> "PathConstraints":
        return replace(
            self,
            tightest_conditions=self.tightest_conditions | {condition.operator: condition},
            excluded_categories=(condition.operand, self.excluded_categories)
            if condition.operator == "not in"
            else None,
            takes_missing=self.takes_missing and condition.takes_missing,
        )

    @cached_property
    def clause(self) -> Clause:
        condition = next(iter(self.tightest_conditions.values()))
        name = format_value(condition.feature_name)
        if (
            isinstance(condition.feature_type, CategoricalType)
            and not condition.feature_type.is_ordered
        ):
            listed_categories, are_excluded = self.get_listed_categories(condition.feature_type)
            formatted = format_category_condition(
                condition.feature_type,
                listed_categories,
                takes_missing=self.takes_missing,
                are_excluded=are_excluded,
                is_multiway=self.is_multiway,
            )
            category_lists = (
                (None, tuple(listed_categories))
                if are_excluded
                else (tuple(listed_categories), None)
            )
            return Clause(
                condition.feature_name,
                f"{name} {formatted}",
                self.takes_missing,
                None,
                None,
                *category_lists,
            )
        if "missing" in self.tightest_conditions:
            return Clause(
                condition.feature_name, f"{name} is missing", takes_missing=True, one_of=()
            )
        lower, upper = self.tightest_conditions.get(">"), self.tightest_conditions.get("<=")
        categories = None
        if isinstance(condition.feature_type, CategoricalType):
            # Category bounds would compare as text in user code, so `one_of` is set instead.
            categories = get_matching_categories(*self.tightest_conditions.values())
            if contradicts_value_order(condition.feature_type):
                formatted = format_category_condition(
                    condition.feature_type, categories, takes_missing=self.takes_missing
                )
                return Clause(
                    condition.feature_name,
                    f"{name} {formatted}",
                    self.takes_missing,
                    one_of=categories,
                )
        if lower and upper:
            name = f"{format_threshold(lower)} < {name}"
        formatted = FormattedCondition("is", ["known"])
        if bound := upper or lower:
            formatted = FormattedCondition(
                bound.operator, [format_threshold(bound)], self.takes_missing
            )
        if categories is not None:
            return Clause(
                condition.feature_name, f"{name} {formatted}", self.takes_missing, one_of=categories
            )
        bound_values = (lower and lower.operand, upper and upper.operand)
        return Clause(
            condition.feature_name, f"{name} {formatted}", self.takes_missing, *bound_values
        )

    def get_listed_categories(self, feature_type: CategoricalType) -> tuple[Sequence[Any], bool]:
        """Return the categories that the clause lists, and whether they are the excluded ones."""
        excluded, link = [], self.excluded_categories
        while link:
            excluded += link[0]
            link = link[1]
        if allowed := self.tightest_conditions.get("in"):
            return exclude_categories(allowed.operand, excluded), False
        return choose_shorter_category_list(
            feature_type,
            sorted(excluded, key=feature_type.index_by_category.__getitem__),
            are_excluded=True,
        )


def export_rules(display_tree: DisplayTree) -> RuleList:
    rules, unconstrained = [], PathConstraints(display_tree.tree.is_multiway)
    constraints_by_feature: dict[int, PathConstraints] = {}
    # For each split on the current path, the constraints to restore when the traversal leaves it.
    undo_stack: list[tuple[int, PathConstraints]] = []
    for node in display_tree.iterate_nodes(display_tree.tree.max_depth):
        if condition := node.condition:
            while len(undo_stack) >= node.depth:
                feature, previous = undo_stack.pop()
                constraints_by_feature[feature] = previous
                if previous is unconstrained:
                    del constraints_by_feature[feature]
            previous = constraints_by_feature.get(condition.feature_index, unconstrained)
            undo_stack.append((condition.feature_index, previous))
            constraints_by_feature[condition.feature_index] = previous.with_condition(condition)
        if not node.is_expanded:
            clauses = tuple(constraints.clause for constraints in constraints_by_feature.values())
            rules.append(make_rule(display_tree, node, clauses))
    return RuleList(rules, display_tree.notes)


def make_rule(display_tree: DisplayTree, leaf: DisplayNode, clauses: tuple[Clause, ...]) -> Rule:
    prediction, probability = display_tree.predict_node(leaf.node_index)
    size = display_tree.get_sample_count(leaf)
    support = display_tree.get_node_weight(leaf) / display_tree.get_node_weight(DisplayNode(0))
    confidence = (
        None
        if probability is None or leaf.is_empty or display_tree.is_clipped
        else float(probability)
    )
    statistics = [
        display_tree.describe_sample_count(leaf),
        display_tree.qualify_statistic(f"support {format_percentage(support)}"),
    ]
    if confidence is not None:
        statistics.append(
            display_tree.qualify_statistic(f"confidence {format_percentage(confidence)}")
        )
    premise = f"if {join_clauses(clauses)} then" if clauses else "always"
    text = f"{premise} {display_tree.format_prediction(prediction)} ({', '.join(statistics)})"
    return Rule(
        clauses, to_python_value(prediction), support, confidence, size, leaf.node_index, text
    )


def join_clauses(clauses: tuple[Clause, ...]) -> str:
    return " and ".join(
        f"({clause})" if len(clauses) > 1 and clause.text.endswith(" or missing") else clause.text
        for clause in clauses
    )
