"""Targets: the label or value and the weight of each row, in the form that kernels read."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Targets(NamedTuple):
    """Contiguous arrays with an entry for each row of the feature matrix, and the training rows.

    With several outputs, `labels` and `values` have one column per output.
    """

    labels: NDArray[np.int32] | None  # output * class_count + class index; None in regression
    values: NDArray[np.float64] | None  # None in classification
    weights: NDArray[np.float64] | None
    sum_count: int  # the number of sufficient statistics; see target_sums.pxd
    row_count: int  # the number of selected rows
    selected_rows: NDArray[np.uint32] | None = None  # ascending; None selects all rows
    weight_unit: float = 1.0  # the sample weight that an entry of 1 in `weights` represents
    bootstrap_counts: NDArray[np.uint8] | None = None  # integer weights; 0 for out-of-bag rows
    output_count: int = 1
    # The number of duplicates that each row represents; see duplicate_rows.py.
    row_multiplicities: NDArray[np.int32] | None = None

    @property
    def value_count(self) -> int:
        """The number of values that a node stores for each output."""
        return 1 if self.labels is None else self.sum_count // self.output_count

    @property
    def row_indices(self) -> NDArray[np.uint32]:
        return (
            np.arange(self.row_count, dtype=np.uint32)
            if self.selected_rows is None
            else self.selected_rows
        )

    @property
    def y(self) -> NDArray[Any]:
        """The values in regression, or the labels in classification."""
        return np.asarray(self.labels if self.values is None else self.values)

    @property
    def y_by_output(self) -> NDArray[Any]:
        """A matrix with one column of values or class indices per output."""
        columns = self.y.reshape(-1, self.output_count)
        return columns if self.labels is None else columns % self.value_count

    @property
    def selected_weights(self) -> NDArray[np.float64] | None:
        """The weights of the selected rows."""
        return (
            self.weights
            if self.weights is None or self.selected_rows is None
            else self.weights[self.selected_rows]
        )

    @property
    def total_weight(self) -> float:
        weights = self.selected_weights if self.bootstrap_counts is None else self.bootstrap_counts
        return float(self.row_count if weights is None else weights.sum())

    def normalize_weights(self) -> "Targets":
        """Scale the weights by a power of two, which is exact, to bring their mean into [1, 2)."""
        if self.weights is None:
            return self
        exponent = math.frexp(self.total_weight / self.row_count)[1] - 1
        unit = math.ldexp(self.weight_unit, exponent)
        return self._replace(weights=np.ldexp(self.weights, -exponent), weight_unit=unit)

    def take_rows(self, rows: Any) -> "Targets":
        """Return the targets of a matrix that has only `rows`, which are indices or a slice."""
        labels, values, weights = (
            None if array is None else array[rows]
            for array in (self.labels, self.values, self.weights)
        )
        taken = self._replace(labels=labels, values=values, weights=weights, selected_rows=None)
        return taken._replace(row_count=len(taken.y))

    def select_rows(self, rows: NDArray[np.uint32]) -> "Targets":
        return self._replace(selected_rows=rows, row_count=len(rows))

    def scatter_rows(self, matrix_rows: NDArray[np.intp], matrix_row_count: int) -> "Targets":
        """Return the targets of a larger matrix with these rows at the ascending `matrix_rows`."""

        def scatter_array(array: Any, fill_value: Any) -> Any:
            if array is None:
                return None
            scattered = np.empty_like(array, shape=(matrix_row_count, *array.shape[1:]))
            scattered[:] = array[0] if fill_value is None else fill_value
            scattered[matrix_rows] = array
            return scattered

        return self._replace(
            labels=scatter_array(self.labels, None),
            values=scatter_array(self.values, None),
            weights=scatter_array(self.weights, 0),
            bootstrap_counts=scatter_array(self.bootstrap_counts, 0),
            selected_rows=matrix_rows[self.row_indices].astype(np.uint32),
        )
