"""Building SQL expressions within the limits of a database's parser.

A subexpression that is nested too deeply, or is used twice, gets an alias: it becomes a column of
an earlier common table expression (CTE) of a scalar subquery.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fasttree._export.sql.dialects import SqlDialect

MAX_FUNCTION_ARGUMENTS = 100  # SQLite allows 127
# The entries on SQLite's parser stack while it parses an operand of each of these constructs.
CASE_STACK_DEPTH, CALL_STACK_DEPTH, OPERATOR_STACK_DEPTH = 6, 5, 3


class SqlExpression(NamedTuple):
    text: str
    stack_depth: int = 0  # the maximum number of entries that it puts on SQLite's parser stack
    height: int = 0  # of its syntax tree, in which predicates and constants count as leaves
    cte_index: int = 0  # the first CTE in which all the aliases that it uses are defined


@dataclass
class CaseBuilder:
    """A CASE expression that is built from its last WHEN, and joined into text only once."""

    else_expression: SqlExpression
    when_clauses: list[str] = field(default_factory=list)
    stack_depth: int = 0
    height: int = 0
    cte_index: int = 0

    def prepend_when(self, predicate: SqlExpression, then_expression: SqlExpression) -> None:
        self.when_clauses.append(f"WHEN {predicate.text} THEN {then_expression.text}")
        self.stack_depth = max(self.stack_depth, predicate.stack_depth, then_expression.stack_depth)
        self.height = max(self.height, predicate.height, then_expression.height)
        self.cte_index = max(self.cte_index, predicate.cte_index, then_expression.cte_index)

    def build_expression(self) -> SqlExpression:
        else_branch = self.else_expression
        if not self.when_clauses:
            return else_branch
        return SqlExpression(
            f"CASE {' '.join(reversed(self.when_clauses))} ELSE {else_branch.text} END",
            max(self.stack_depth, else_branch.stack_depth) + CASE_STACK_DEPTH,
            max(self.height, else_branch.height) + 1,
            max(self.cte_index, else_branch.cte_index),
        )


class SqlQueryBuilder:
    def __init__(self, dialect: SqlDialect, prefix: str, *, allow_jit: bool = False) -> None:
        self.dialect, self.alias_prefix, self.allow_jit = dialect, prefix, allow_jit
        self.cte_columns: list[dict[str, str]] = []
        self.alias_count = 0

    def write_double(self, value: float) -> SqlExpression:
        return SqlExpression(self.dialect.write_double(float(value)))

    def create_alias(self, expression: SqlExpression) -> SqlExpression:
        self.alias_count += 1
        if expression.cte_index == len(self.cte_columns):
            self.cte_columns.append({})
        name = f"{self.alias_prefix}{self.alias_count}"
        self.cte_columns[expression.cte_index][name] = expression.text
        return SqlExpression(name, cte_index=expression.cte_index + 1)

    def alias_if_too_deep(self, expression: SqlExpression, added_stack_depth: int) -> SqlExpression:
        """Return `expression`, or an alias if it exceeds a limit with `added_stack_depth`."""
        fits_stack = expression.stack_depth + added_stack_depth <= self.dialect.max_stack_depth
        return (
            expression
            if fits_stack and expression.height < self.dialect.max_expression_height
            else self.create_alias(expression)
        )

    def format_expression(
        self, template: str, *operands: SqlExpression, added_stack_depth: int = OPERATOR_STACK_DEPTH
    ) -> SqlExpression:
        texts, stack_depths, heights, cte_indices = zip(
            *(self.alias_if_too_deep(expression, added_stack_depth) for expression in operands),
            strict=True,
        )
        return SqlExpression(
            template.format(*texts),
            max(stack_depths) + added_stack_depth,
            max(heights) + 1,
            max(cte_indices),
        )

    def write_call(self, function: str, *operands: SqlExpression) -> SqlExpression:
        template = f"{function}({', '.join(['{}'] * len(operands))})"
        return self.format_expression(template, *operands, added_stack_depth=CALL_STACK_DEPTH)

    def write_maximum(self, operands: Sequence[SqlExpression]) -> SqlExpression:
        maximum = operands[0]
        for start in range(1, len(operands), MAX_FUNCTION_ARGUMENTS):
            maximum = self.write_call(
                self.dialect.maximum_function,
                maximum,
                *operands[start : start + MAX_FUNCTION_ARGUMENTS],
            )
        return maximum

    def write_sum(self, terms: Iterable[SqlExpression]) -> SqlExpression:
        """Add `terms` from left to right, even across aliases, to round as `predict` does."""
        first, *others = terms
        if not others:
            return first
        text, stack_depth, height, cte_index = self.alias_if_too_deep(first, 1)
        texts, stack_depth = [text], stack_depth + 1
        for term in others:
            if height >= self.dialect.max_expression_height:
                text, stack_depth, height, cte_index = self.create_alias(
                    SqlExpression(" + ".join(texts), cte_index=cte_index)
                )
                texts = [text]
            term = self.alias_if_too_deep(term, OPERATOR_STACK_DEPTH)
            texts.append(term.text)
            stack_depth = max(stack_depth, term.stack_depth + OPERATOR_STACK_DEPTH)
            height, cte_index = max(height, term.height) + 1, max(cte_index, term.cte_index)
        return SqlExpression(f"({' + '.join(texts)})", stack_depth, height, cte_index)

    def build_query(self, result: SqlExpression) -> str:
        """Return the final SQL. Each CTE forwards only the aliases that later ones use."""
        texts = [result.text, *(text for columns in self.cte_columns for text in columns.values())]
        when_count = sum(text.count(" WHEN ") for text in texts)
        bypass_jit = not self.allow_jit and when_count > self.dialect.max_jit_when_count
        if bypass_jit:
            result = self.create_alias(result)
        if not result.cte_index:
            return result.text
        find_aliases = re.compile(rf"\b{self.alias_prefix}\d+\b").findall
        ctes, required_aliases = [], set(find_aliases(result.text))
        cte_index_by_alias = {
            name: index for index, columns in enumerate(self.cte_columns) for name in columns
        }
        for index in reversed(range(result.cte_index)):
            expressions = self.cte_columns[index]
            forwarded_aliases = sorted(
                name for name in required_aliases if cte_index_by_alias.get(name, index) < index
            )
            write_select = self.write_values_select if bypass_jit else self.write_plain_select
            select = write_select(
                forwarded_aliases, expressions, f"{self.alias_prefix}step{index}" if index else None
            )
            ctes.append(f"{self.alias_prefix}step{index + 1} AS ({select})")
            required_aliases = set(find_aliases(select))
        final_select = f"SELECT {result.text} FROM {self.alias_prefix}step{result.cte_index}"
        return f"(WITH {', '.join(reversed(ctes))} {final_select})"

    def check_column_count(self, column_count: int) -> None:
        if column_count > self.dialect.max_column_count:
            limit = f"{self.dialect.max_column_count:,} values at once"
            self.dialect.raise_unsupported(
                f"more than {limit}, and this model needs {column_count:,}"
            )

    def write_plain_select(
        self, forwarded_aliases: Sequence[str], expressions: Mapping[str, str], source: str | None
    ) -> str:
        """Return a one-row SELECT of `expressions` and of the `forwarded_aliases` of `source`."""
        columns = [*forwarded_aliases, *(f"{text} AS {name}" for name, text in expressions.items())]
        self.check_column_count(len(columns))
        from_clause = f" FROM {source}" if source else ""
        return f"SELECT {', '.join(columns)}{from_clause}{self.dialect.optimization_barrier}"

    def write_values_select(
        self, forwarded_aliases: Sequence[str], expressions: Mapping[str, str], source: str | None
    ) -> str:
        """Return the same row as `write_plain_select`, in a form that PostgreSQL does not compile.

        Its JIT takes about 5 ms for each WHEN, but skips VALUES lists: see ExecInitValuesScan in
        nodeValuesscan.c. A VALUES row is initialized once per query, and not once per scan, only
        if it contains a subplan, which IN (SELECT ...) provides. The padding row is never
        returned, but without it the planner would inline the list.
        """
        self.check_column_count(len(forwarded_aliases) + len(expressions) + 1)
        names, is_result = ", ".join(expressions), f"{self.alias_prefix}is_result"
        result_row = f"(TRUE IN (SELECT TRUE), {', '.join(expressions.values())})"
        padding_row = f"(FALSE{', NULL' * len(expressions)})"
        alias = f"{self.alias_prefix}values ({is_result}, {names})"
        values = f"(VALUES {result_row}, {padding_row}) AS {alias}"
        from_list = f"{source}, LATERAL {values}" if source else values
        select_list = ", ".join([*forwarded_aliases, names])
        return f"SELECT {select_list} FROM {from_list} WHERE {is_result} LIMIT 1"
