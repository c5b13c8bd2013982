"""The entry point of the SQL export, which validates the arguments of `to_sql`."""

from typing import Any

import numpy as np

from fasttree._export.sql.dialects import DIALECTS
from fasttree._export.sql.model_writer import SqlModelWriter
from fasttree._model.fitted_model import FittedModel
from fasttree._utils import parameter_validation

DURATION_UNITS = "s", "ms", "us", "ns"


def export_sql(
    model: FittedModel,
    dialect: str,
    *,
    probability_of: Any,
    output: int | None,
    duration_unit: str | None,
    allow_jit: bool,
) -> str:
    """Return the SQL expression for a prediction. The arguments are those of `to_sql`."""
    dialect_class = parameter_validation.check_option("dialect", dialect, DIALECTS)
    output_index = 0
    if output is not None or model.output_count > 1:
        output_index = parameter_validation.check_integer(
            "output", output, 0, model.output_count - 1
        )
    if duration_unit is not None:
        parameter_validation.check_option(
            "duration_unit", duration_unit, dict.fromkeys(DURATION_UNITS)
        )
        if dialect != "sqlite":
            raise ValueError(
                f"duration_unit applies only to the sqlite dialect, but dialect is {dialect!r}."
            )
    allow_jit = parameter_validation.check_boolean("allow_jit", allow_jit)
    writer = SqlModelWriter(
        model, dialect_class, output_index, duration_unit=duration_unit, allow_jit=allow_jit
    )
    selector = model.get_class_selector(output_index)
    if selector is None:
        if probability_of is not None:
            parameter_validation.raise_invalid_parameter(
                "For a regressor, probability_of", "None", probability_of
            )
        return writer.write_regression()
    if probability_of is None:
        return writer.write_class_label(selector)
    for class_index, label in enumerate(selector.labels):
        if np.ndim(probability_of) == 0 and label == probability_of:
            return writer.write_probability(class_index)
    parameter_validation.raise_invalid_parameter(
        "probability_of", f"one of {selector.labels.tolist()}", probability_of
    )
