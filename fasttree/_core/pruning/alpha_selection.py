"""Select a step of the pruning path from the validation rows of the cross-validation folds."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.criteria.registry import CRITERION_IDS, get_criterion_traits
from fasttree._core.data.targets import Targets
from fasttree._core.pruning.cost_complexity_kernel import sum_loss_changes

# A step is a plausible optimum if its loss is within this many standard errors of the minimum.
PLAUSIBLE_STANDARD_ERRORS = 2
# The selected step's mean absolute error is at most this multiple of any plausible step's.
MAX_ABSOLUTE_ERROR_RATIO = 1.5
# Losses or alphas within this relative distance are tied. It covers float64 summation error.
RELATIVE_TOLERANCE = 1e-9
ABSOLUTE_ERROR = CRITERION_IDS["absolute_error"]

FloatArray = NDArray[np.float64]


class ValidationFold(NamedTuple):
    """The nodes of a fold's tree that its validation rows end in. See `find_pruned_leaves`."""

    parent_indices: NDArray[np.int32]
    first_steps: NDArray[np.int32]
    node_values: FloatArray  # by node, output and class
    rows: NDArray[np.uint32]
    leaf_indices: NDArray[np.int32]  # aligned with `rows`


def compute_brier_scores(probabilities: FloatArray) -> FloatArray:
    """Return the Brier score by node, output and true class."""
    return np.asarray(1 - 2 * probabilities + np.square(probabilities).sum(axis=2, keepdims=True))


def compute_zero_one_losses(probabilities: FloatArray) -> FloatArray:
    """Return the misclassification loss by node, output and true class."""
    predicted = probabilities.argmax(axis=2, keepdims=True)
    return np.asarray(predicted != np.arange(probabilities.shape[2]), np.float64)


class FoldScorer(NamedTuple):
    """Score every step of the pruning path on the validation rows of all folds."""

    folds: list[ValidationFold]
    targets: Targets  # with a mean weight of 1
    loss_unit: float  # divides every loss
    step_count: int
    thread_pool: ThreadPool

    def with_class_loss(self, class_loss: Callable[[FloatArray], FloatArray]) -> "FoldScorer":
        """Return a scorer whose folds hold `class_loss` of their class probabilities."""
        folds = [fold._replace(node_values=class_loss(fold.node_values)) for fold in self.folds]
        return self._replace(folds=folds)

    def estimate_loss(
        self, criterion: int, reference_step: int = -1
    ) -> tuple[FloatArray, FloatArray]:
        """Return each step's mean loss and its standard error.

        A regressor is scored by `criterion`; a classifier needs `with_class_loss` first. Unless
        `reference_step` is -1, it must be the step of minimum loss, and each row's loss at that
        step is subtracted first.
        """

        def score_fold(fold: ValidationFold) -> FloatArray:
            return sum_loss_changes(
                fold, self.targets, criterion, self.loss_unit, self.step_count, reference_step
            )

        changes = sum(
            self.thread_pool.parallel_map(score_fold, self.folds), np.zeros((self.step_count, 2))
        )
        moments = changes.cumsum(axis=0) / self.targets.row_count
        if reference_step >= 0:  # removes the rounding error of the earlier steps
            moments = moments - moments[reference_step]
        means, squares = np.maximum(moments.T, 0)
        return means, np.sqrt(np.maximum(squares - means**2, 0) / self.targets.row_count)


def is_near_minimum(losses: FloatArray, tolerance: FloatArray) -> NDArray[np.bool_]:
    """Return whether each loss exceeds the minimum by at most `tolerance`."""
    return np.asarray(losses <= (losses.min() + tolerance) * (1 + RELATIVE_TOLERANCE))


def select_pruning_step(scorer: FoldScorer, criterion: int) -> tuple[FloatArray, FloatArray, int]:
    """Return each step's loss, the standard error of its excess loss, and the selected step.

    The one-standard-error rule is applied to paired differences, in which a row that every tree
    predicts badly cancels. A second loss then limits how far that rule may prune.
    """
    is_classifier = scorer.targets.labels is not None
    main_scorer = scorer.with_class_loss(compute_brier_scores) if is_classifier else scorer
    losses, _ = main_scorer.estimate_loss(criterion)
    _, standard_errors = main_scorer.estimate_loss(criterion, reference_step=int(losses.argmin()))
    acceptable = [is_near_minimum(losses, standard_errors)]
    if is_classifier:
        # The Brier score penalizes the overconfident probabilities of small leaves, so alone it
        # would prune splits that improve the predicted labels.
        error_rates, rate_standard_errors = scorer.with_class_loss(
            compute_zero_one_losses
        ).estimate_loss(criterion)
        acceptable.append(is_near_minimum(error_rates, rate_standard_errors[error_rates.argmin()]))
    elif not get_criterion_traits(criterion).uses_medians:
        # An outlier among a fold's training rows does not cancel: a single validation row in its
        # leaf can outweigh a split that improves all other rows. The absolute error detects this.
        absolute_scorer = scorer._replace(loss_unit=math.sqrt(scorer.loss_unit))
        absolute_errors, _ = absolute_scorer.estimate_loss(ABSOLUTE_ERROR)
        absolute_errors[~is_near_minimum(losses, PLAUSIBLE_STANDARD_ERRORS * standard_errors)] = (
            np.inf
        )
        acceptable.append(absolute_errors <= absolute_errors.min() * MAX_ABSOLUTE_ERROR_RATIO)
    return losses, standard_errors, min(int(np.flatnonzero(steps)[-1]) for steps in acceptable)
