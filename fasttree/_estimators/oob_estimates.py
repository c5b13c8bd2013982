"""A forest's `oob_*_` attributes, and the checks that make them valid."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.sampling import BootstrapSampler, TargetFingerprint
from fasttree._core.data.targets import Targets
from fasttree._core.inspection import out_of_bag
from fasttree._estimators.mixins import compute_r2_score
from fasttree._model.fitted_model import FittedModel
from fasttree._model.prediction import squeeze_outputs
from fasttree.exceptions import warn_caller

# The estimates are NaN if the rows that are never out of bag have a fraction of the weight that
# exceeds their fraction of the rows by more than this.
MAX_UNCOVERED_WEIGHT_EXCESS = 0.1


class OutOfBagEvaluator:
    """Evaluates a forest on its training rows. `feature_matrix` has exactly the rows of X."""

    def __init__(
        self,
        model: FittedModel,
        feature_matrix: FeatureMatrix,
        targets: Targets,
        thread_pool: ThreadPool,
    ) -> None:
        self.model, self.feature_matrix = model, feature_matrix
        self.targets, self.thread_pool = targets, thread_pool

    def get_sampler(self, tree_index: int) -> BootstrapSampler:
        sampler = self.model.sub_models[tree_index].training_sample
        if not isinstance(sampler, BootstrapSampler):
            raise make_training_data_error("a tree in estimators_ was fitted without a bootstrap")
        return sampler

    def compute_bootstrap_counts(self, tree_index: int) -> NDArray[np.uint32]:
        seed = self.model.sub_models[tree_index].parameters["random_state"]
        return self.get_sampler(tree_index).sample_counts(seed, self.thread_pool)

    def find_oob_rows(self, tree_index: int) -> NDArray[np.uint32]:
        return np.flatnonzero(self.compute_bootstrap_counts(tree_index) == 0).astype(np.uint32)

    def check_training_data(self, tree_count: int) -> None:
        """Raise unless the first `tree_count` trees were bootstrapped from the same X and y.

        X is compared with the leaf sizes of the trees. A checksum of X would cost time in every
        fit, would depend on the dtypes and category codes, and is absent from files of format 1.
        """
        fingerprint = TargetFingerprint.from_targets(self.targets)

        def check_tree(tree_index: int) -> None:
            if self.get_sampler(tree_index).fingerprint != fingerprint:
                raise make_training_data_error("y differs from the y of an earlier fit")
            rows = np.flatnonzero(self.compute_bootstrap_counts(tree_index)).astype(np.uint32)
            tree = self.model.trees[tree_index]
            if not out_of_bag.matches_training_sample(tree, self.feature_matrix, rows):
                raise make_training_data_error(
                    "X differs from the X of an earlier fit, in its values or its row order"
                )

        self.thread_pool.parallel_map(check_tree, range(tree_count))

    def compute_attributes(
        self,
        sample_weight: NDArray[np.float64] | None,
        seed: int,
        *,
        oob_score: bool | Callable[..., float],
        oob_importances: bool,
    ) -> dict[str, Any]:
        """Return the `oob_*_` attributes. As in `score`, class weights do not weight the rows."""
        trees, feature_matrix, targets = self.model.trees, self.feature_matrix, self.targets
        # A weighted bootstrap omits rows of low weight more often. The per-tree importances would
        # overrepresent them, unless each row's weight is divided among its out-of-bag trees.
        divides_weights = oob_importances and any(
            self.get_sampler(index).weight_cdf is not None for index in range(len(trees))
        )
        tree_counts = out_of_bag.count_oob_trees(
            len(trees),
            self.find_oob_rows,
            feature_matrix.row_count,
            stop_when_covered=not divides_weights,
        )
        is_representative = check_oob_coverage(
            tree_counts[targets.row_indices] > 0, targets.selected_weights
        )
        weights = np.where(tree_counts > 0, 1.0 if sample_weight is None else sample_weight, 0.0)
        attributes = {}
        if oob_score:
            metric = oob_score if callable(oob_score) else None
            rows = np.flatnonzero(weights)
            # Without a metric, equal weights must give exactly the unweighted score.
            is_weighted = sample_weight is not None and (metric or np.ptp(weights[rows]))
            attributes = self.score_predictions(
                metric, rows, weights[rows] if is_weighted else None
            )
            if not is_representative:
                attributes["oob_score_"] = np.nan
        if oob_importances:
            if divides_weights:
                weights /= np.maximum(tree_counts, 1)
            importances_by_tree = out_of_bag.compute_oob_importances(
                trees, self.find_oob_rows, feature_matrix, targets, weights, seed, self.thread_pool
            )
            # Without scaling, the squares in the standard deviation could overflow.
            scale = (np.abs(importances_by_tree).max() or 1) if is_representative else np.nan
            attributes["oob_importances_"] = (importances_by_tree / scale).mean(axis=0) * scale
            attributes["oob_importances_std_"] = (importances_by_tree / scale).std(axis=0) * scale
        return attributes

    def score_predictions(
        self,
        metric: Callable[..., float] | None,
        rows: NDArray[np.intp],
        weights: NDArray[np.float64] | None,
    ) -> dict[str, Any]:
        """Return the predictions of all rows and the score of `rows`, by attribute name."""
        model, targets = self.model, self.targets
        values = out_of_bag.compute_oob_predictions(
            model.trees, self.find_oob_rows, self.feature_matrix, self.thread_pool
        ).reshape(self.feature_matrix.row_count, model.output_count, -1)
        if not model.is_classifier:
            predictions = squeeze_outputs(values)
            if metric is None:
                score = compute_r2_score(targets.y[rows], predictions[rows], weights)
            else:
                score = call_oob_metric(metric, targets.y[rows], predictions[rows], weights)
            return {"oob_score_": score, "oob_prediction_": predictions}
        true_indices, predicted_indices = targets.y_by_output[rows], values[rows].argmax(axis=2)
        if metric is None:
            is_correct = (true_indices == predicted_indices).all(axis=1)
            score = float(np.average(is_correct, weights=weights))
        else:
            y_true, y_pred = map(model.decode_labels, (true_indices, predicted_indices))
            score = call_oob_metric(metric, y_true, y_pred, weights)
        probabilities = values.swapaxes(1, 2) if model.output_count > 1 else values[:, 0]
        return {"oob_score_": score, "oob_decision_function_": probabilities}


def make_training_data_error(reason: str) -> ValueError:
    return ValueError(
        "oob_score and oob_importances need every tree to be bootstrapped from these rows, "
        f"but {reason}. Fit with warm_start=False, or without out-of-bag estimates."
    )


def call_oob_metric(
    metric: Callable[..., float], y_true: Any, y_pred: Any, weights: NDArray[np.float64] | None
) -> float:
    """Call a user's `oob_score` function, with `weights` as its `sample_weight` if it has one."""
    if weights is None:
        return metric(y_true, y_pred)
    try:
        inspect.signature(metric).bind(y_true, y_pred, sample_weight=weights)
    except (TypeError, ValueError):  # ValueError: a compiled function without a signature
        if np.ptp(weights):
            warn_caller(
                "The oob_score function has no sample_weight parameter, so it does not receive "
                "the sample weights. Define it as metric(y_true, y_pred, sample_weight=None)."
            )
        return metric(y_true, y_pred)
    return metric(y_true, y_pred, sample_weight=weights)


def check_oob_coverage(is_covered: NDArray[np.bool_], weights: NDArray[np.float64] | None) -> bool:
    """Warn about rows that are never out of bag, and return whether the rest are representative."""
    if not is_covered.any():
        raise ValueError("Every row is in every tree's bootstrap, so none is out of bag.")
    weight_excess = np.average(~is_covered, weights=weights) - np.mean(~is_covered)
    is_representative = bool(weight_excess <= MAX_UNCOVERED_WEIGHT_EXCESS)
    if not is_covered.all():
        consequence = (
            "leave them out. More trees would cover them."
            if is_representative
            else "are NaN, because these rows hold too much of the weight. Increase n_estimators."
        )
        warn_caller(
            f"{np.count_nonzero(~is_covered):,} rows are in every tree's bootstrap, so the "
            f"out-of-bag estimates {consequence}"
        )
    return is_representative
