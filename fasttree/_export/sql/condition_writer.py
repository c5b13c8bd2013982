"""Split conditions as SQL predicates."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from fasttree._export.sql.dialects import SqliteDurationType, is_duration
from fasttree._export.sql.query_builder import SqlExpression, SqlQueryBuilder
from fasttree._input.feature_types import CategoricalType, TemporalType
from fasttree._input.schema import Schema
from fasttree._model.export_values import get_category_export_values
from fasttree._model.split_conditions import SplitCondition, get_category_range

# The maximum number of entries that a predicate puts on SQLite's parser stack.
CONDITION_STACK_DEPTH, NAIVE_TIMESTAMP_STACK_DEPTH, TIME_STACK_DEPTH = 9, 22, 34


class SqlConditionWriter:
    """Writes predicates that are true where a condition holds, and false or NULL elsewhere."""

    def __init__(
        self, schema: Schema, query_builder: SqlQueryBuilder, duration_unit: str | None = None
    ) -> None:
        self.schema, self.query_builder, self.dialect = schema, query_builder, query_builder.dialect
        self.column_names = [
            str(schema.get_feature_name(feature)) for feature in range(schema.feature_count)
        ]
        self.names_by_normalized_name = defaultdict(list)
        for name in self.column_names:
            self.names_by_normalized_name[self.dialect.normalize_identifier(name)].append(name)
        self.category_values = {
            feature: get_category_export_values(feature_type)
            for feature, feature_type in schema.kinds.items()
            if isinstance(feature_type, CategoricalType)
        }
        self.temporal_types: dict[int, TemporalType] = {}
        for feature, feature_type in schema.kinds.items():
            if (
                temporal_type := feature_type
                if isinstance(feature_type, TemporalType)
                else self.category_values[feature][1]
            ):
                unit = duration_unit or ("ns" if feature in schema.nanosecond_features else None)
                if unit and is_duration(temporal_type):
                    temporal_type = SqliteDurationType(
                        temporal_type.dtype, has_time_zone=False, integer_unit=unit
                    )
                self.temporal_types[feature] = temporal_type
        self.not_missing_aliases: dict[int, SqlExpression] = {}

    def write_column(self, feature: int) -> str:
        name = self.column_names[feature]
        conflicts = self.names_by_normalized_name[self.dialect.normalize_identifier(name)]
        if len(conflicts) > 1:
            raise ValueError(
                f"{self.dialect.name} cannot distinguish the column names {conflicts}. "
                "Rename them, and refit."
            )
        return self.dialect.quote_identifier(name)

    def make_predicate(self, text: str, feature: int) -> SqlExpression:
        temporal_type = self.temporal_types.get(feature)
        if temporal_type is None:
            return SqlExpression(text, CONDITION_STACK_DEPTH)
        is_naive_timestamp = not (temporal_type.has_time_zone or is_duration(temporal_type))
        return SqlExpression(
            text, NAIVE_TIMESTAMP_STACK_DEPTH if is_naive_timestamp else TIME_STACK_DEPTH
        )

    def write_in_categories(self, feature: int, category_indices: Iterable[int]) -> SqlExpression:
        values_by_category, temporal_type = (
            self.category_values[feature][0],
            self.temporal_types.get(feature),
        )
        values = [value for index in category_indices for value in values_by_category[index]]
        return self.make_predicate(
            self.dialect.write_in_list(self.write_column(feature), values, temporal_type), feature
        )

    def write_not_missing(self, feature: int) -> SqlExpression:
        feature_type = self.schema.kinds.get(feature)
        if isinstance(feature_type, CategoricalType):
            return self.write_in_categories(feature, range(len(feature_type.levels)))
        return self.make_predicate(
            self.dialect.write_not_missing(self.write_column(feature), feature_type), feature
        )

    def get_not_missing_alias(self, feature: int) -> SqlExpression:
        """Return an alias for the `write_not_missing` predicate, which can list all categories."""
        if feature not in self.not_missing_aliases:
            self.not_missing_aliases[feature] = self.query_builder.create_alias(
                self.write_not_missing(feature)
            )
        return self.not_missing_aliases[feature]

    def negate_predicate(self, predicate: SqlExpression) -> SqlExpression:
        return predicate._replace(text=f"({predicate.text}) IS NOT {self.dialect.true_literal}")

    def write_condition(self, condition: SplitCondition) -> SqlExpression:
        """Write the predicate of a branch, ignoring whether it takes missing values."""
        feature, feature_type, operand = (
            condition.feature_index,
            condition.feature_type,
            condition.operand,
        )
        if isinstance(feature_type, CategoricalType) and condition.operator in ("<=", ">"):
            return self.write_in_categories(feature, get_category_range(condition))
        if isinstance(feature_type, CategoricalType) and condition.operator in ("in", "not in"):
            is_listed = self.write_in_categories(
                feature, map(feature_type.find_category_index, operand)
            )
            if condition.operator == "in":
                return is_listed
            is_not_missing = self.get_not_missing_alias(feature)
            return self.query_builder.format_expression(
                "{} AND NOT ({})", is_not_missing, is_listed
            )
        if condition.operator == "known":
            return self.write_not_missing(feature)
        if condition.operator == "missing":  # no non-missing value takes this branch
            return SqlExpression("1 = 0")
        assert not isinstance(feature_type, CategoricalType)
        return self.make_predicate(self.write_comparison(condition, feature_type, operand), feature)

    def write_comparison(
        self, condition: SplitCondition, feature_type: TemporalType | None, threshold: Any
    ) -> str:
        column, is_less_equal = (
            self.write_column(condition.feature_index),
            condition.operator == "<=",
        )
        if feature_type is None:
            write = (
                self.dialect.write_less_equal if is_less_equal else self.dialect.write_greater_than
            )
            return write(column, threshold)
        # Finer times are rounded down, so every time before the next tick equals the threshold.
        next_tick = int(threshold.astype(np.int64)) + 1
        is_before = self.dialect.write_time_less_than(
            column, next_tick, self.temporal_types[condition.feature_index]
        )
        return is_before if is_less_equal else f"NOT ({is_before})"
