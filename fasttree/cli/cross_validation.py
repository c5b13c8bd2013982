"""Cross-validation of an estimator. Each fold repeats the entire fit, including its pruning."""

import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.sampling import assign_stratified_folds
from fasttree._estimators.base import get_fitted_model
from fasttree._estimators.mixins import compute_r2_score
from fasttree._input.labels import validate_class_labels
from fasttree._input.targets import make_targets
from fasttree._utils.progress import ActivityIndicator
from fasttree.cli.io.output import print_notice
from fasttree.cli.training_table import TrainingTable

DEFAULT_FOLD_COUNT = 10
MIN_VALIDATION_ROWS = 10_000  # the standard error of an accuracy is then at most 0.005
PROGRESS_BAR_MIN_ELEMENTS = 1_000_000


class EvaluationResult(NamedTuple):
    """Validation predictions and fit statistics. Labels are indices into `classes`."""

    y_true: NDArray[Any]
    y_pred: NDArray[Any]
    weights: NDArray[np.float64] | None
    classes: NDArray[Any] | None
    fold_count: int
    scored_fold_count: int
    mean_fit_seconds: float
    mean_leaf_count: float
    last_model: Any

    @property
    def score(self) -> float:
        """The accuracy of a classifier, or the R² of a regressor."""
        if self.classes is None:
            return compute_r2_score(self.y_true, self.y_pred, self.weights)
        return self.compute_weighted_mean(self.y_true == self.y_pred)

    @property
    def standard_error(self) -> float:
        """The standard error of the accuracy."""
        weights = np.ones(len(self.y_true)) if self.weights is None else self.weights
        deviations = ((self.y_true == self.y_pred) - self.score) * (weights / weights.sum())
        return float(np.sqrt(np.sum(deviations**2)))

    @property
    def rmse_and_mae(self) -> tuple[float, float]:
        """The root mean squared error, and the mean absolute error."""
        errors = self.y_true - self.y_pred
        return self.compute_weighted_mean(errors**2) ** 0.5, self.compute_weighted_mean(abs(errors))

    def compute_weighted_mean(self, values: NDArray[Any]) -> float:
        return float(np.average(values, weights=self.weights))

    def sum_weights_by_class(
        self, class_indices: NDArray[Any], rows: Any = slice(None)
    ) -> NDArray[Any]:
        weights = None if self.weights is None else self.weights[rows]
        return np.bincount(
            class_indices[rows], weights, len(() if self.classes is None else self.classes)
        )

    @property
    def method_description(self) -> str:
        if self.scored_fold_count == self.fold_count:
            return f"{self.fold_count}-fold cross-validation"
        return f"{len(self.y_true):,} rows, in {self.scored_fold_count} of {self.fold_count} folds"


def count_leaves(model: Any) -> int:
    return sum(tree.n_leaves for tree in get_fitted_model(model).trees)


def fit_with_progress(table: TrainingTable, estimator: Any, label: str, **overrides: Any) -> Any:
    """Fit a copy of `estimator`, and show progress. A large ensemble shows a progress bar."""
    parameters = estimator.get_params() | overrides
    model = type(estimator)(**parameters)
    if "verbose" in parameters and len(table.X) * table.X.num_columns > PROGRESS_BAR_MIN_ELEMENTS:
        print_notice(label)
        return table.fit_estimator(model.set_params(verbose=1)).set_params(verbose=0)
    with ActivityIndicator(label):
        return table.fit_estimator(model)


def cross_validate(
    table: TrainingTable, estimator: Any, label: str, fold_count: int | None
) -> EvaluationResult | None:
    """Cross-validate `estimator`, or return None if there are fewer than two folds.

    If `fold_count` is None, only enough of the default folds are scored to cover
    MIN_VALIDATION_ROWS rows.
    """
    row_count = len(table.y)
    labels = None if table.is_regression else validate_class_labels(table.y, row_count)
    y_true: NDArray[Any] = np.asarray(table.y) if labels is None else labels.class_indices
    targets = make_targets([y_true if labels is None else labels], table.weights)
    scored_fold_count = fold_count or -(
        -MIN_VALIDATION_ROWS * DEFAULT_FOLD_COUNT // targets.row_count
    )
    fold_count = min(DEFAULT_FOLD_COUNT if fold_count is None else fold_count, targets.row_count)
    scored_fold_count = min(scored_fold_count, fold_count)
    if fold_count < 2:
        return None
    folds = np.full(row_count, fold_count)  # rows of zero weight are never scored
    folds[targets.row_indices] = assign_stratified_folds(targets, fold_count, 1)

    y_pred, seconds, leaf_count = np.empty_like(y_true), 0.0, 0
    for fold in range(scored_fold_count):
        is_validation = folds == fold
        training_table, start = table.filter_rows(~is_validation), time.perf_counter()
        model = fit_with_progress(
            training_table, estimator, f"{label}: fold {fold + 1} of {scored_fold_count}"
        )
        seconds += time.perf_counter() - start
        leaf_count += count_leaves(model)
        predictions = model.predict(table.X.filter(is_validation))
        y_pred[is_validation] = (
            predictions if labels is None else np.searchsorted(labels.classes, predictions)
        )
    is_scored = folds < scored_fold_count
    return EvaluationResult(
        y_true[is_scored],
        y_pred[is_scored],
        None if table.weights is None else table.weights[is_scored],
        None if labels is None else labels.classes,
        fold_count,
        scored_fold_count,
        seconds / scored_fold_count,
        leaf_count / scored_fold_count,
        model,
    )
