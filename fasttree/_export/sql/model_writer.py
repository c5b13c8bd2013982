"""Writes a fitted model as one SQL expression."""

from collections.abc import Sequence

from fasttree._export.sql.condition_writer import SqlConditionWriter
from fasttree._export.sql.dialects import SqlDialect
from fasttree._export.sql.query_builder import (
    CASE_STACK_DEPTH,
    CaseBuilder,
    SqlExpression,
    SqlQueryBuilder,
)
from fasttree._export.sql.tree_writer import SqlTreeWriter
from fasttree._model.export_values import make_unique_prefix, to_export_values
from fasttree._model.fitted_model import ClassSelector, FittedModel

MAX_EXP_ARGUMENT = 700.0  # PostgreSQL's exp fails where it would overflow or underflow


class SqlModelWriter:
    """Writes the expression for one output's prediction, class label or class probability."""

    def __init__(
        self,
        model: FittedModel,
        dialect_class: type[SqlDialect],
        output_index: int,
        *,
        duration_unit: str | None = None,
        allow_jit: bool = False,
    ) -> None:
        self.fitted_model, self.output_index = model, output_index
        self.dialect = dialect_class(sum(tree.node_count for tree in model.trees))
        prefix = make_unique_prefix("ft_", model.schema.names or ())
        self.query_builder = SqlQueryBuilder(self.dialect, prefix, allow_jit=allow_jit)
        self.condition_writer = SqlConditionWriter(model.schema, self.query_builder, duration_unit)

    def write_raw_predictions(self, class_indices: Sequence[int]) -> list[SqlExpression]:
        """Return the raw predictions, before the inverse link, of `class_indices`."""
        model = self.fitted_model
        trees, trees_per_iteration = model.trees, model.trees_per_iteration
        baseline, divisor = model.baseline, model.divisor
        terms = {
            class_index: []
            if baseline is None
            else [self.query_builder.write_double(baseline[class_index])]
            for class_index in class_indices
        }
        for tree_index, tree in enumerate(trees):
            writer = SqlTreeWriter(tree, self.condition_writer)
            tree_classes = [tree_index % trees_per_iteration]
            for class_index in class_indices if trees_per_iteration == 1 else tree_classes:
                terms[class_index].append(
                    writer.write_prediction(self.output_index, class_index // trees_per_iteration)
                )
        totals = [self.query_builder.write_sum(terms[class_index]) for class_index in class_indices]
        if divisor == 1:
            return totals
        return [
            self.query_builder.format_expression(
                "({} / {})", total, self.query_builder.write_double(divisor)
            )
            for total in totals
        ]

    def write_exp(self, exponent: SqlExpression) -> SqlExpression:
        exponent = self.query_builder.write_maximum(
            [exponent, self.query_builder.write_double(-MAX_EXP_ARGUMENT)]
        )
        return self.query_builder.write_call("exp", exponent)

    def write_regression(self) -> str:
        (score,) = self.write_raw_predictions([0])
        return self.query_builder.build_query(
            self.write_exp(score) if self.fitted_model.link == "exp" else score
        )

    def write_probability(self, class_index: int) -> str:
        builder, link = self.query_builder, self.fitted_model.link
        if link == "logistic":
            (score,) = self.write_raw_predictions([0])
            exponent = builder.format_expression("(- {})" if class_index else "{}", score)
            limit = builder.write_double(MAX_EXP_ARGUMENT)
            inverse_odds = self.write_exp(
                builder.write_call(self.dialect.minimum_function, exponent, limit)
            )
            probability = builder.format_expression(
                "(1 / ({} + 1))", inverse_odds, added_stack_depth=4
            )
        elif link == "softmax":
            scores = self.write_raw_predictions(range(self.fitted_model.trees_per_iteration))
            scores = [builder.create_alias(score) for score in scores]
            max_score = builder.create_alias(builder.write_maximum(scores))
            exponentials = [
                self.write_exp(builder.format_expression("{} - {}", score, max_score))
                for score in scores
            ]
            probability = builder.format_expression(
                "{} / {}", exponentials[class_index], builder.write_sum(exponentials)
            )
        else:
            (probability,) = self.write_raw_predictions([class_index])
        return builder.build_query(probability)

    def write_class_label(self, class_selector: ClassSelector) -> str:
        values, temporal_type = to_export_values(class_selector.labels)
        labels = [SqlExpression(self.dialect.write_label(value, temporal_type)) for value in values]
        tree, *other_trees = self.fitted_model.trees
        if len(labels) == 1:
            return labels[0].text
        if not (other_trees or tree.is_multiway or self.fitted_model.baseline is not None):
            writer = SqlTreeWriter(tree, self.condition_writer)
            majority_classes = writer.tree.majority_class[:, self.output_index]
            return self.query_builder.build_query(
                writer.write_leaf_lookup(majority_classes, labels.__getitem__)
            )
        *tested_classes, default_class = class_selector.tie_order
        case_builder = CaseBuilder(labels[default_class])
        cases = list(zip(tested_classes, self.write_argmax_conditions(class_selector), strict=True))
        for class_index, is_argmax in reversed(cases):
            case_builder.prepend_when(
                self.query_builder.alias_if_too_deep(is_argmax, CASE_STACK_DEPTH),
                labels[class_index],
            )
        return self.query_builder.build_query(case_builder.build_expression())

    def write_argmax_conditions(self, class_selector: ClassSelector) -> list[SqlExpression]:
        """Return the condition that a class has the highest score, for all but the last class."""
        builder = self.query_builder
        if self.fitted_model.link == "logistic":
            return [builder.format_expression("{} <= 0", *self.write_raw_predictions([0]))]
        scores = self.write_raw_predictions(class_selector.tie_order)
        if len(scores) == 2:  # each score occurs once, so it needs no alias
            score_threshold = scores[1]
        else:
            scores = [builder.create_alias(score) for score in scores]
            score_threshold = builder.create_alias(builder.write_maximum(scores))
        if class_selector.tie_tolerance:
            score_threshold = builder.format_expression(
                "{} - {}",
                score_threshold,
                self.query_builder.write_double(class_selector.tie_tolerance),
            )
        return [
            builder.format_expression("{} >= {}", score, score_threshold) for score in scores[:-1]
        ]
