"""The hook through which several trainers, each with a subset of the rows, grow the same trees.

Every trainer runs the same algorithm. Wherever it needs a sum over all rows, it passes its local
sum to its `Reducer`: the row count and weight, the gradient magnitudes that set the fixed-point
scales, the root sums, each histogram (which contains the row counts of the children), the node
weights, and the losses. All other state follows from those sums, so all trainers stay identical.

Histograms are integers, so the trees equal those of one trainer on all rows. The sums that set the
scales are floats, and can differ from one trainer's in their last bits. That changes a scale only
if such a sum is within rounding error of a power of two, and the trainers then still agree.
"""

import zlib
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

ScalarT = TypeVar("ScalarT", np.int64, np.float64)


class Reducer(Protocol):
    def all_reduce(self, values: NDArray[ScalarT]) -> NDArray[ScalarT]:
        """Return the elementwise sum of the vector `values` over all trainers.

        All trainers make the same sequence of calls, each from the thread that runs its iterations,
        and must receive bitwise identical results. If another trainer fails, this method must raise
        an exception, which propagates to the caller of the trainer.
        """


def check_trainers_agree(reducer: Reducer, configuration: dict[str, bytes]) -> None:
    """Raise ValueError unless every trainer passes the same values in `configuration`."""
    checksums = np.array([1, *map(zlib.crc32, configuration.values())], np.int64)
    totals = reducer.all_reduce(checksums)
    is_different = (totals != totals[0] * checksums)[1:]
    if is_different.any():
        names = ", ".join(np.array(list(configuration))[is_different])
        raise ValueError(f"The trainers of a distributed fit must have the same {names}.")
