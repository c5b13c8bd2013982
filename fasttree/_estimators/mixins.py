"""Target encoding, prediction and scoring for classifiers and for regressors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._estimators.base import BaseTreeEstimator, EncodedOutputs
from fasttree._estimators.docstrings import expand_docstrings
from fasttree._estimators.fitted_attribute import FittedAttribute
from fasttree._input.cardinality_limits import check_classes
from fasttree._input.labels import compare_labels, remap_labels, validate_class_labels
from fasttree._input.multi_output import map_outputs
from fasttree._input.targets import validate_regression_fit_targets, validate_regression_targets
from fasttree._input.weights import apply_class_weight, validate_sample_weight
from fasttree._model.fitted_model import FittedModel
from fasttree._model.prediction import predict_labels, predict_probabilities, predict_values

# The relative rounding error up to which predictions of a constant target count as exact.
CONSTANT_TARGET_TOLERANCE = 1e-12


@expand_docstrings
class TreeClassifierMixin(BaseTreeEstimator):
    """Methods and attributes of all classifiers."""

    _estimator_type = "classifier"

    classes_ = FittedAttribute[Any](
        "The sorted class labels, or a list of such arrays for several outputs.",
        lambda model: model.classes,
        lambda classes: {"classes_by_output": classes if isinstance(classes, list) else [classes]},
    )
    n_classes_ = FittedAttribute[Any](
        "The number of classes, or a list of such numbers for several outputs.",
        lambda model: model.class_counts,
    )

    def _encode_outputs(
        self,
        columns: list[Any],
        row_count: int,
        weights: NDArray[np.float64] | None,
        previous: FittedModel | None,
    ) -> EncodedOutputs:
        outputs = map_outputs(columns, lambda y: validate_class_labels(y, row_count))
        if previous is None:
            map_outputs(
                outputs,
                lambda y: check_classes(y.classes, row_count, is_declared=bool(y.declared_classes)),
            )
        else:
            pairs = zip(outputs, previous.classes_by_output, strict=True)
            outputs = [remap_labels(labels, classes, "y") for labels, classes in pairs]
        weights = apply_class_weight(self._get_class_weight(), outputs, weights)
        return outputs, [labels.classes for labels in outputs], weights

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the most probable class of each row.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The labels, with the type that they had in `y`.
        """
        return predict_labels(self._fitted_model, X, self._n_jobs)

    def predict_proba(self, X: Any) -> Any:
        """Predict the class probabilities of each row.

        A tree returns the weighted class fractions of the row's leaf, and a forest averages those
        of its trees. At a split on a missing value, ID3 and C4.5 average over the branches. A
        boosted model applies the logistic or softmax function to `decision_function`.

        Parameters
        ----------
        {X}

        Returns
        -------
        {probabilities}
        """
        return predict_probabilities(self._fitted_model, X, self._n_jobs)

    def predict_log_proba(self, X: Any) -> Any:
        """Predict the natural logarithm of the class probabilities, which is -inf for 0.

        Parameters
        ----------
        {X}

        Returns
        -------
        {probabilities}
        """
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            if isinstance(probabilities, list):
                return list(map(np.log, probabilities))
            return np.log(probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of the predictions for `X`.

        Parameters
        ----------
        {X}
        {y_true}
        {sample_weight}

        Returns
        -------
        float
            The weighted fraction of the rows whose prediction is correct in every output.
        """
        return self._score_predictions(self.predict(X), y, sample_weight)

    def _score_predictions(self, y_pred: NDArray[Any], y: Any, sample_weight: Any) -> float:
        predicted_columns = y_pred.reshape(len(y_pred), -1).T
        true_columns = self._validate_output_columns(y, len(predicted_columns))
        is_correct = np.all(list(map(compare_labels, predicted_columns, true_columns)), axis=0)
        weights = validate_sample_weight(sample_weight, len(y_pred))
        return float(np.average(is_correct, weights=weights))


@expand_docstrings
class TreeRegressorMixin(BaseTreeEstimator):
    """Methods of all regressors."""

    _estimator_type = "regressor"

    def _encode_outputs(
        self,
        columns: list[Any],
        row_count: int,
        weights: NDArray[np.float64] | None,
        previous: FittedModel | None,
    ) -> EncodedOutputs:
        outputs = map_outputs(columns, lambda y: validate_regression_fit_targets(y, row_count))
        return outputs, (), weights

    def predict(self, X: Any) -> NDArray[np.float64]:
        """Predict the target of each row.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The predicted values.
        """
        return predict_values(self._fitted_model, X, self._n_jobs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the coefficient of determination (R²) of the predictions for `X`.

        Parameters
        ----------
        {X}
        {y_true}
        {sample_weight}

        Returns
        -------
        float
            The weighted R², averaged over the outputs. For a constant target, it is 1 if the
            predictions equal the target, and otherwise 0.
        """
        return self._score_predictions(self.predict(X), y, sample_weight)

    def _score_predictions(self, y_pred: NDArray[Any], y: Any, sample_weight: Any) -> float:
        row_count = len(y_pred)
        columns = self._validate_output_columns(y, y_pred.shape[1] if y_pred.ndim == 2 else 1)
        columns = map_outputs(columns, lambda y: validate_regression_targets(y, row_count))
        weights = validate_sample_weight(sample_weight, row_count)
        return compute_r2_score(np.stack(columns, axis=1), y_pred, weights)


def compute_r2_score(
    y_true: NDArray[np.float64],
    y_pred: NDArray[np.float64],
    weights: NDArray[np.float64] | None = None,
) -> float:
    """Return the weighted R², averaged over the columns if `y_true` has two dimensions."""
    if y_true.ndim == 2:
        pairs = zip(y_true.T, y_pred.reshape(y_true.shape).T, strict=True)
        return float(np.mean([compute_r2_score(*pair, weights) for pair in pairs]))
    y_with_weight = y_true if weights is None else y_true[weights > 0]
    if (
        y_with_weight.min() == y_with_weight.max()
    ):  # the computed variance would be only rounding error
        absolute_error = np.average(abs(y_true - y_pred), weights=weights)
        return float(absolute_error <= CONSTANT_TARGET_TOLERANCE * abs(y_with_weight[0]))
    squared_error = np.average((y_true - y_pred) ** 2, weights=weights)
    variance = np.average((y_true - np.average(y_true, weights=weights)) ** 2, weights=weights)
    return float(1 - squared_error / variance if variance else squared_error == 0)
