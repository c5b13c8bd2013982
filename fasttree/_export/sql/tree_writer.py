"""One tree as an SQL expression."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.tree.tree import Tree
from fasttree._export.sql.condition_writer import SqlConditionWriter
from fasttree._export.sql.query_builder import CASE_STACK_DEPTH, CaseBuilder, SqlExpression
from fasttree._model.split_conditions import get_split_conditions


class SqlTreeWriter:
    """Writes the nodes in reverse preorder, so that children are written before their parent."""

    def __init__(self, tree: Tree, condition_writer: SqlConditionWriter) -> None:
        self.tree = tree.make_temporary_copy()
        self.condition_writer = condition_writer
        self.query_builder = condition_writer.query_builder
        self.write_double = self.query_builder.write_double
        self.split_cache: dict[int, tuple[SqlExpression, int, int]] = {}
        self.branch_fraction_cache: dict[int, list[tuple[SqlExpression, int | None]]] = {}

    def write_prediction(self, output_index: int, value_index: int) -> SqlExpression:
        """Write the prediction of `tree.value[:, output_index, value_index]` for a row."""
        values = self.tree.value[:, output_index, value_index]
        return (
            self.write_weighted_average(values)
            if self.tree.is_multiway
            else self.write_leaf_lookup(values, self.write_double)
        )

    def write_split(self, node: int) -> tuple[SqlExpression, int, int]:
        """Return a binary split's predicate, its true child, and the child for missing values."""
        if node not in self.split_cache:
            branches = get_split_conditions(self.tree, self.condition_writer.schema, node)
            true_branch, missing_branch = sorted(branches, key=lambda branch: branch.takes_missing)
            assert true_branch.child_index is not None
            assert missing_branch.child_index is not None
            self.split_cache[node] = (
                self.condition_writer.write_condition(true_branch),
                true_branch.child_index,
                missing_branch.child_index,
            )
        return self.split_cache[node]

    def write_leaf_lookup(
        self, values: NDArray[Any], write_value: Callable[[Any], SqlExpression]
    ) -> SqlExpression:
        """Write the value of the row's leaf. A subtree of equal leaves is written as one leaf.

        Only the shallower child is nested, so n leaves need at most log2(n) levels.
        """
        tree = self.tree
        leaf_values, leaves_before = values[tree.is_leaf], np.append(0, tree.is_leaf.cumsum())
        first_leaves, last_leaves = leaves_before[:-1], leaves_before[tree.subtree_end] - 1
        change_counts = np.append(0, (leaf_values[1:] != leaf_values[:-1]).cumsum())
        cases: dict[int, CaseBuilder] = {}

        def pop_case(node: int) -> CaseBuilder:
            return (
                cases.pop(node)
                if node in cases
                else CaseBuilder(write_value(leaf_values[first_leaves[node]]))
            )

        for node in np.flatnonzero(change_counts[first_leaves] != change_counts[last_leaves])[
            ::-1
        ].tolist():
            predicate, true_child, missing_child = self.write_split(node)
            then_case, else_case = pop_case(true_child), pop_case(missing_child)
            if then_case.stack_depth > else_case.stack_depth:
                then_case, else_case = else_case, then_case
                predicate = self.condition_writer.negate_predicate(predicate)
            else_case.prepend_when(
                predicate,
                self.query_builder.alias_if_too_deep(
                    then_case.build_expression(), CASE_STACK_DEPTH
                ),
            )
            cases[node] = else_case
        return pop_case(0).build_expression()

    def write_branch_fractions(self, node: int) -> list[tuple[SqlExpression, int | None]]:
        """Return each branch of a multiway split: the fraction of a row in it, and its child."""
        if node not in self.branch_fraction_cache:
            weights, self.branch_fraction_cache[node] = self.tree.weighted_n_node_samples, []
            for branch in get_split_conditions(self.tree, self.condition_writer.schema, node):
                fraction = CaseBuilder(self.write_double(0))
                if branch.child_index is not None:
                    fraction = CaseBuilder(
                        self.write_double(weights[branch.child_index] / weights[node])
                    )
                    fraction.prepend_when(
                        self.condition_writer.get_not_missing_alias(branch.feature_index),
                        self.write_double(0),
                    )
                fraction.prepend_when(
                    self.condition_writer.write_condition(branch), self.write_double(1)
                )
                # format_expression adds the stack depth of the second factor of a product.
                self.branch_fraction_cache[node].append(
                    (
                        self.query_builder.format_expression("{}", fraction.build_expression()),
                        branch.child_index,
                    )
                )
        return self.branch_fraction_cache[node]

    def write_weighted_average(self, values: NDArray[np.float64]) -> SqlExpression:
        """Write the sum of each branch's fraction times its subtree, omitting all-zero subtrees."""
        nonzero_counts = np.append(0, (values != 0).cumsum())
        has_nonzero = nonzero_counts[self.tree.subtree_end] > nonzero_counts[:-1]
        subtree_sums: dict[int, SqlExpression] = {}
        for node in np.flatnonzero(has_nonzero)[::-1].tolist():
            node_value, terms = self.write_double(values[node]), []
            for fraction, child in (
                [] if self.tree.is_leaf[node] else self.write_branch_fractions(node)
            ):
                if child in subtree_sums or (child is None and values[node]):
                    subtree = node_value if child is None else subtree_sums.pop(child)
                    terms.append(
                        self.query_builder.format_expression(
                            "{} * {}", subtree, fraction, added_stack_depth=0
                        )
                    )
            # The first term of a sum adds the least stack depth, so the deepest goes first.
            terms.sort(key=lambda term: -term.stack_depth)
            subtree_sums[node] = self.query_builder.write_sum(terms) if terms else node_value
        return subtree_sums.get(0, self.write_double(0))
