"""Continuing the fit of a forest or a boosted model."""

from typing import Any

from fasttree._input.schema import Schema
from fasttree._input.schema_extension import adapt_trees_to_schema
from fasttree._model.fitted_model import FittedModel
from fasttree._utils import parameter_validation
from fasttree._utils.progress import ProgressBar
from fasttree.exceptions import warn_caller


def adapt_model_to_schema(model: FittedModel, schema: Schema) -> FittedModel:
    """Return `model` for `schema`, which can have more categories than `model.schema`."""
    if schema is model.schema or not model.trees:
        return model.replace(schema=schema)
    trees = tuple(adapt_trees_to_schema(model.trees, schema))
    sub_models = tuple(
        sub_model.replace(schema=schema, trees=(tree,))
        for sub_model, tree in zip(model.sub_models, trees, strict=False)
    )
    return model.replace(schema=schema, trees=trees, sub_models=sub_models)


def create_progress_bar(
    parameter_name: str, value: Any, unit: str, completed_count: int, verbose: Any
) -> ProgressBar:
    """Validate `value`, the requested number of trees or iterations, and return a bar up to it."""
    total_count = parameter_validation.check_integer(parameter_name, value, 1)
    if total_count < completed_count:
        parameter_validation.raise_invalid_parameter(
            f"With warm_start, {parameter_name}", f"at least {completed_count}", total_count
        )
    is_enabled = parameter_validation.check_verbose(verbose)
    return ProgressBar(unit, total_count, is_enabled=is_enabled, initial_count=completed_count)


def warn_no_new_trees(parameter_name: str) -> None:
    """Issue the warning of scikit-learn's forests for a warm start that adds no tree."""
    warn_caller(f"Warm-start fitting without increasing {parameter_name} does not fit new trees.")
