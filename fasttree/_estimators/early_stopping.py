"""Early stopping for boosting: the score of each iteration, and the stopping rule."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.bin_mapper import sample_evenly_spaced_rows
from fasttree._core.boosting.loss import LossState
from fasttree._core.boosting.trainer import BoostingTrainer
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.targets import Targets
from fasttree._core.predictor.predictor import Predictor
from fasttree._core.tree.tree import Tree

MAX_SCORED_TRAINING_ROWS = 10_000  # limits the cost of a scorer; the loss uses all rows
RELATIVE_TOLERANCE_MAX_LOSS = 0.01  # below this initial loss, `tol` shrinks in proportion
# The arguments are raw predictions [row, output], targets or class indices, and sample weights.
RawPredictionScorer = Callable[
    [NDArray[np.float64], NDArray[Any], NDArray[np.float64] | None], float
]


class EvaluationSet(NamedTuple):
    """The rows of `loss_state` that `targets` selects."""

    targets: Targets
    loss_state: LossState
    # None for rows of the training matrix, whose raw predictions the trainer updates.
    feature_matrix: FeatureMatrix | None = None


class EarlyStoppingMonitor:
    """Records the training score, and the validation score if there is a validation set.

    Higher scores are better. Index i of a history is the score after i iterations. The stopping
    rule reads the validation scores, or the training scores if there are none.
    """

    def __init__(
        self,
        trainer: BoostingTrainer,
        validation_set: EvaluationSet | None,
        scorer: RawPredictionScorer | None,
    ) -> None:
        """If `scorer` is None, the score is the negated mean loss."""
        self.trainer, self.scorer = trainer, scorer
        training_targets = trainer.training_targets
        if scorer is not None:
            sample_size = min(training_targets.row_count, MAX_SCORED_TRAINING_ROWS)
            sample = sample_evenly_spaced_rows(training_targets.row_count, sample_size)
            training_targets = training_targets.select_rows(training_targets.row_indices[sample])
        self.evaluation_sets = [EvaluationSet(training_targets, trainer.loss_state)]
        if validation_set is not None:
            self.evaluation_sets.append(validation_set)
        self.loss_factors = [
            -trainer.loss_state.loss.reporting_factor / evaluation_set.targets.total_weight
            for evaluation_set in self.evaluation_sets
        ]
        self.score_histories: list[list[float]] = [[] for _ in self.evaluation_sets]
        self.first_comparable_iteration = 0

    def initialize_histories(
        self, previous_histories: list[NDArray[np.float64]], iteration_count: int
    ) -> None:
        """Continue the histories of a fit with `iteration_count` iterations, and score its model.

        That fit may have used other data or another scorer. Unless its last score is reproduced,
        the stopping rule ignores its scores.
        """
        for history, scores in zip(self.score_histories, previous_histories, strict=False):
            history += [*scores.tolist(), *[math.nan] * iteration_count][:iteration_count]
        self.score_iteration([])
        previous_scores = previous_histories[len(self.evaluation_sets) - 1]
        if len(previous_scores) != iteration_count + 1 or not math.isclose(
            previous_scores[-1], self.latest_score
        ):
            self.first_comparable_iteration = iteration_count

    @property
    def latest_score(self) -> float:
        return self.score_histories[-1][-1]

    def score_iteration(self, new_trees: list[Tree]) -> None:
        """Append a score to each history. `new_trees` are the trees since the previous call."""
        _, loss_state, feature_matrix = self.evaluation_sets[-1]
        if feature_matrix is not None:
            for raw_predictions, tree in zip(loss_state.raw_predictions, new_trees, strict=False):
                Predictor([tree]).add_predictions(feature_matrix, raw_predictions[:, None], 1)
        if self.scorer is None:
            scores = self.compute_negated_losses()
        else:
            scores = self.compute_scores(self.scorer)
        for history, score in zip(self.score_histories, scores, strict=True):
            history.append(score)

    def compute_negated_losses(self) -> list[float]:
        losses = list(self.trainer.compute_losses())
        _, loss_state, feature_matrix = self.evaluation_sets[-1]
        if feature_matrix is not None:
            losses[1] = self.trainer.compute_total_loss(loss_state)
        return [loss * factor for loss, factor in zip(losses, self.loss_factors, strict=False)]

    def compute_scores(self, scorer: RawPredictionScorer) -> list[float]:
        scores = []
        for targets, loss_state, _ in self.evaluation_sets:
            rows = targets.row_indices
            raw_predictions = loss_state.raw_predictions.T[rows] + loss_state.target_offset
            scores.append(scorer(raw_predictions, targets.y[rows], targets.selected_weights))
        return scores

    def find_best_iteration(self, min_iteration: int) -> int:
        """Return the iteration from `min_iteration` on with the highest score. NaN is the lowest.

        Ties go to the last one, because a score such as AUC can saturate long before the loss does.
        """
        scores = np.array(self.score_histories[-1][min_iteration:])
        scores[np.isnan(scores)] = -np.inf
        return min_iteration + int(np.flatnonzero(scores == scores.max())[-1])

    def should_stop(self, n_iter_no_change: int, tolerance: float) -> bool:
        """Return whether none of the last `n_iter_no_change` scores improved by `tolerance`."""
        scores = self.score_histories[-1]
        if len(scores) - self.first_comparable_iteration <= n_iter_no_change:
            return False
        reference_score, *recent_scores = scores[-n_iter_no_change - 1 :]
        if self.scorer is None:
            initial_loss = abs(scores[self.first_comparable_iteration])
            tolerance *= min(initial_loss / RELATIVE_TOLERANCE_MAX_LOSS, 1)
        return all(score <= reference_score + tolerance for score in recent_scores)
