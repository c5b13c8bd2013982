"""The inverse link functions, which convert a boosted model's raw predictions to predictions."""

from functools import partial
from typing import TYPE_CHECKING, Literal, assert_never

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.cpu_dispatch import DispatchedModule
from fasttree._core.common.thread_pool import RowRangeTask

if TYPE_CHECKING:
    from fasttree._core.predictor import link_functions
else:
    link_functions = DispatchedModule("fasttree._core.predictor.link_functions")

# Each link is named after its inverse. The SQL and ONNX exports implement the same four.
Link = Literal["identity", "exp", "logistic", "softmax"]


def apply_inverse_link(link: Link, raw_predictions: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the predicted targets or class probabilities for `raw_predictions[row, output]`.

    `raw_predictions` may be overwritten, and the result may share its memory.
    """
    if link == "identity":
        return raw_predictions[:, 0]
    if link == "exp":
        return np.exp(raw_predictions[:, 0])
    if link == "logistic" or link == "softmax":
        probabilities, task = prepare_probability_task(link, np.ascontiguousarray(raw_predictions))
        task(0, len(raw_predictions))
        return probabilities
    assert_never(link)


def prepare_probability_task(
    link: Link, raw_predictions: NDArray[np.float64]
) -> tuple[NDArray[np.float64], RowRangeTask]:
    """Return an array for the class probabilities, and a task that fills a range of its rows.

    The task must run after the raw predictions of its rows are complete.
    """
    if link == "softmax":
        return raw_predictions, partial(link_functions.apply_softmax, raw_predictions)
    if link == "logistic":
        probabilities = np.empty((len(raw_predictions), 2))
        return probabilities, partial(link_functions.apply_logistic, raw_predictions, probabilities)
    raise ValueError(f"link must be 'logistic' or 'softmax' for probabilities, got {link!r}.")
