"""The common interface to the fitted models of all peers."""

from collections.abc import Callable
from typing import Any, NamedTuple


class PeerModel(NamedTuple):
    # Returns targets, labels, class probabilities, or the probability of the positive class.
    predict: Callable[[Any], Any]
    count_leaves: Callable[[], int]
    reported_fit_seconds: float | None = None  # set by external programs, which time themselves
    picklable_model: Any = None  # set if the size of the model's pickle is reported
    get_trees: Callable[[], Any] = tuple  # set for libraries with scikit-learn's interface


class UnsupportedWorkloadError(Exception):
    """Raised when a peer cannot run a workload. The message is shown in the results."""
