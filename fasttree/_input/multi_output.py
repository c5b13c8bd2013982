"""Splitting a multi-output y into its columns."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fasttree._input.array_validation import convert_to_array, is_row_like

OutputT = TypeVar("OutputT")


def split_output_columns(y: Any) -> list[Any]:
    """Return the columns of `y`, or `[y]` if it has only one."""
    if isinstance(y, list | tuple) and y and is_row_like(y[0]):
        y = y if len(y[0]) == 1 else convert_to_array(y, "y", object)
    if hasattr(y, "tocsr"):
        raise TypeError("y is sparse, which is not supported. Pass y.toarray().")
    shape: tuple[int, ...] = getattr(y, "shape", ())
    if len(shape) != 2 or shape[1] < 2:
        return [y]
    if not isinstance(y, np.ndarray):
        from fasttree._input import dataframes

        if (frame := dataframes.wrap_dataframe(y)) is not None:
            return [column.to_native() for column in frame.iter_columns()]
    return list(np.asanyarray(y).T if not isinstance(y, np.matrix) else np.asarray(y).T)


def map_outputs(columns: list[Any], convert: Callable[[Any], OutputT]) -> list[OutputT]:
    """Apply `convert` to each column. With several columns, errors name the output's index."""
    outputs: list[OutputT] = []
    try:
        for column in columns:
            outputs.append(convert(column))
    except (TypeError, ValueError) as error:
        if len(columns) == 1:
            raise
        raise type(error)(f"In output {len(outputs)}: {error}") from None
    return outputs
