"""The training loop and the fitted attributes of the gradient boosting estimators."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.training_cache import TrainingCache
from fasttree._core.boosting.grower_setup import BoostingParameters
from fasttree._core.boosting.links import apply_inverse_link
from fasttree._core.boosting.loss import Loss, LossState, get_loss_classes_by_name
from fasttree._core.boosting.trainer import BoostingTrainer
from fasttree._core.common.thread_pool import ThreadPool, limit_spinning_threads
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.sampling import split_train_validation
from fasttree._core.data.sampling_kernel import derive_seed
from fasttree._core.data.targets import Targets
from fasttree._core.tree.tree import Tree
from fasttree._estimators.base import BaseTreeEstimator
from fasttree._estimators.docstrings import expand_docstrings
from fasttree._estimators.early_stopping import (
    EarlyStoppingMonitor,
    EvaluationSet,
    RawPredictionScorer,
)
from fasttree._estimators.fitted_attribute import FittedAttribute
from fasttree._estimators.sparse_feature_selection import SparseFeatureSelection
from fasttree._estimators.warm_start import create_progress_bar, warn_no_new_trees
from fasttree._input.feature_types import CategoricalType
from fasttree._input.labels import remap_labels, validate_class_labels
from fasttree._input.monotonic_constraints import resolve_monotonic_constraints
from fasttree._input.targets import make_targets, validate_regression_targets
from fasttree._input.weights import compute_unit_sample_weight, validate_sample_weight
from fasttree._model.fitted_model import FittedModel
from fasttree._model.prediction import (
    PrecomputedRawPredictions,
    find_terminal_nodes,
    iterate_raw_predictions,
    predict_raw,
)
from fasttree._utils.parameter_validation import (
    check_boolean,
    check_float,
    check_fraction,
    check_integer,
    check_option,
    check_optional_limit,
    check_positive_float,
    raise_invalid_parameter,
    resolve_interaction_constraints,
    resolve_seed,
    resolve_validation_fraction,
)
from fasttree._utils.progress import ProgressBar

MIN_LEAF_HESSIAN = 1e-3  # as a multiple of the hessian of the sample with the smallest weight
CATEGORY_SMOOTHING = 10  # as a multiple of the hessian of one sample
MIN_CATEGORY_ROW_COUNT = 10
AUTO_EARLY_STOPPING_ROW_COUNT = 10_000
MAX_L2_REGULARIZATION = 1e300  # keeps the penalty finite after it is divided by a tiny weight unit


@expand_docstrings
class BaseHistGradientBoosting(BaseTreeEstimator):
    """Base class of the gradient boosting estimators."""

    _algorithm = "boosting"
    _fit_metadata_names = "sample_weight", "X_val", "y_val", "sample_weight_val"
    loss: str
    learning_rate: float
    max_iter: int
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: int
    l2_regularization: float
    max_features: float
    max_bins: int
    subsample: float
    monotonic_cst: Any
    interaction_cst: Any
    early_stopping: bool | str
    scoring: str | Callable[..., float] | None
    validation_fraction: int | float | None
    n_iter_no_change: int
    tol: float
    warm_start: bool
    verbose: int
    random_state: Any
    score: Callable[..., float]  # from the classifier or regressor mixin

    baseline_ = FittedAttribute[NDArray[np.float64]](
        "The raw predictions before any tree is added.",
        lambda model: model.baseline,
        lambda baseline: {"baseline": baseline},
    )
    train_score_ = FittedAttribute[NDArray[np.float64]](
        "With early stopping, the training score before the first iteration and after each one."
    )
    validation_score_ = FittedAttribute[NDArray[np.float64]](
        "With early stopping, the validation score before the first iteration and after each one."
    )
    do_early_stopping_ = FittedAttribute[bool]("Whether the last fit used early stopping.")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the model. If the fit fails or is interrupted, the previous model is kept.

        Parameters
        ----------
        {X_fit}
        y : array-like of shape (n_samples,)
            The class labels or target values, none of which may be missing.
        {sample_weight}
        X_val : array-like, DataFrame, sparse matrix or Dataset, optional
            A validation set for early stopping, with the columns of `X`. If it is passed, no rows
            of `X` are held out. It requires `y_val`, and `early_stopping` must not be False.
        y_val : array-like of shape (n_validation_samples,), optional
            The class labels or target values for `X_val`.
        sample_weight_val : array-like of shape (n_validation_samples,), optional
            The weights of the rows of `X_val`.

        Returns
        -------
        self
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("A validation set requires both X_val and y_val.")
        model = self._fit_with_validation(X, y, sample_weight, (X_val, y_val, sample_weight_val))
        self._publish_model(model)
        return self

    def _fit_with_validation(
        self, X: Any, y: Any, sample_weight: Any, validation_data: tuple[Any, Any, Any]
    ) -> FittedModel:
        previous = self._fitted_state if check_boolean("warm_start", self.warm_start) else None
        has_validation_set = validation_data[0] is not None
        previous_count = 0 if previous is None else count_iterations(previous)
        progress = create_progress_bar(
            "max_iter", self.max_iter, "iterations", previous_count, self.verbose
        )
        data = self._prepare_training_data(X, y, sample_weight, previous)
        model, matrix = data.model, data.feature_matrix
        targets = data.align_to_matrix_rows(data.targets).normalize_weights()
        loss = self._create_loss(model)
        if previous is not None and loss != previous.loss:
            raise ValueError(
                f"With warm_start, the loss must stay the same, but it was {previous.loss!r} and "
                f"is {loss!r}."
            )
        loss.check_targets(data.targets, "y")
        seed = self._resolve_seed() if previous is None else previous.seed
        uses_early_stopping = self._should_use_early_stopping(
            targets.row_count, has_validation_set=has_validation_set
        )
        training_targets, validation_targets = targets, None
        if uses_early_stopping and not has_validation_set:
            training_targets, validation_targets = self._split_validation_set(targets, seed)
        if previous is None:
            baseline = loss.compute_baseline(training_targets)
            model = model.replace(
                loss=loss,
                seed=seed,
                baseline=baseline,
                trees_per_iteration=len(baseline),
                attributes={"train_score_": np.empty(0), "validation_score_": np.empty(0)},
            )
        model = model.replace(
            attributes={**model.attributes, "do_early_stopping_": uses_early_stopping}
        )
        loss_state = self._create_loss_state(model, matrix, targets)
        validation_set = (
            None if validation_targets is None else EvaluationSet(validation_targets, loss_state)
        )
        if has_validation_set:
            validation_set = self._prepare_validation_set(model, *validation_data)

        selection = SparseFeatureSelection(
            matrix,
            self._build_boosting_parameters(model, matrix, training_targets),
            model.estimator_name,
        )
        matrix, parameters = selection.selected_matrix, selection.boosting_parameters
        cache = data.cache if matrix is data.feature_matrix else TrainingCache(matrix)
        max_bins = check_integer("max_bins", self.max_bins, 2, 255)
        thread_count = limit_spinning_threads(self._create_thread_pool(matrix).thread_count)
        with ThreadPool(thread_count) as thread_pool, progress:
            binned = cache.get_boosting_bins(thread_pool, max_bins, training_targets)
            trainer = BoostingTrainer(
                matrix,
                binned,
                loss_state,
                training_targets,
                validation_targets,
                parameters,
                thread_pool,
            )

            def run_iterations() -> None:
                nonlocal model
                model = self._run_iterations(model, trainer, selection, validation_set, progress)

            trainer.run_with_workers(run_iterations)
        if progress.initial_count == progress.total_count:
            warn_no_new_trees("max_iter")
        return model

    def _create_loss(self, model: FittedModel) -> Loss:
        loss_classes = get_loss_classes_by_name(model.class_counts if model.is_classifier else None)
        loss_class = check_option("loss", self.loss, loss_classes)
        return loss_class(**{name: getattr(self, name) for name in loss_class.parameter_names})

    def _resolve_seed(self) -> int:
        """Return the seed. Unless the fit samples rows or features, None gives a fixed seed."""
        subsample = check_fraction("subsample", self.subsample)
        max_features = check_fraction("max_features", self.max_features)
        needs_seed = min(subsample, max_features) < 1 or self.random_state is not None
        return resolve_seed(self.random_state, is_needed=needs_seed)

    def _should_use_early_stopping(self, row_count: int, *, has_validation_set: bool) -> bool:
        if isinstance(self.early_stopping, str) and self.early_stopping == "auto":
            return has_validation_set or row_count > AUTO_EARLY_STOPPING_ROW_COUNT
        uses_early_stopping = check_boolean('early_stopping, unless "auto",', self.early_stopping)
        if has_validation_set and not uses_early_stopping:
            raise ValueError("X_val and y_val are for early stopping, but early_stopping is False.")
        return uses_early_stopping

    def _split_validation_set(self, targets: Targets, seed: int) -> tuple[Targets, Targets | None]:
        """Return the training rows, and the rows that `validation_fraction` holds out, if any."""
        fraction = resolve_validation_fraction(self.validation_fraction, targets.row_count)
        if not fraction:
            return targets, None
        training_targets, validation_targets = split_train_validation(targets, fraction, seed)
        if not validation_targets.row_count:
            raise ValueError(
                f"There are too few rows ({targets.row_count}) to hold out "
                f"validation_fraction={self.validation_fraction} for early stopping."
            )
        return training_targets, validation_targets

    def _prepare_validation_set(
        self, model: FittedModel, X: Any, y: Any, sample_weight: Any
    ) -> EvaluationSet:
        matrix = model.convert_input(X, self._n_jobs)
        weights = validate_sample_weight(sample_weight, matrix.row_count)
        if model.is_classifier:
            y = remap_labels(validate_class_labels(y, matrix.row_count), model.classes, "y_val")
        else:
            y = validate_regression_targets(y, matrix.row_count)
        targets = make_targets([y], weights).normalize_weights()
        get_loss(model).check_targets(targets, "y_val")
        return EvaluationSet(targets, self._create_loss_state(model, matrix, targets), matrix)

    def _build_boosting_parameters(
        self, model: FittedModel, matrix: FeatureMatrix, training_targets: Targets
    ) -> BoostingParameters:
        """Validate the parameters, and convert them to the unit of the normalized weights."""
        max_path_features, interaction_sets = resolve_interaction_constraints(
            self.interaction_cst, matrix.feature_count
        )
        loss, weights = get_loss(model), training_targets.selected_weights
        hessian_unit = loss.compute_hessian_unit(training_targets)
        unit_sample_weight = 1.0 if weights is None else compute_unit_sample_weight(weights)
        min_weight = (
            unit_sample_weight if weights is None else min(unit_sample_weight, weights.min())
        )
        min_samples_leaf = check_integer("min_samples_leaf", self.min_samples_leaf, 1)
        l2_regularization = check_float("l2_regularization", self.l2_regularization, 0)
        return BoostingParameters(
            learning_rate=check_positive_float("learning_rate", self.learning_rate),
            subsample=check_fraction("subsample", self.subsample),
            max_leaves=check_optional_limit("max_leaf_nodes", self.max_leaf_nodes, 2),
            max_depth=check_optional_limit("max_depth", self.max_depth, 1),
            min_samples_leaf=min_samples_leaf,
            min_gain=loss.min_gain * unit_sample_weight,
            min_hessian=MIN_LEAF_HESSIAN * hessian_unit * min_weight,
            pseudo_count=hessian_unit * unit_sample_weight,
            l2_regularization=min(
                l2_regularization / training_targets.weight_unit, MAX_L2_REGULARIZATION
            ),
            category_smoothing=CATEGORY_SMOOTHING * hessian_unit * unit_sample_weight,
            min_category_rows=min(MIN_CATEGORY_ROW_COUNT, min_samples_leaf),
            feature_fraction=check_fraction("max_features", self.max_features),
            max_path_features=max_path_features,
            interaction_sets=interaction_sets,
            monotonic_constraints=resolve_monotonic_constraints(
                self.monotonic_cst, model.schema, matrix, training_targets
            ),
        )

    def _create_loss_state(
        self, model: FittedModel, matrix: FeatureMatrix, targets: Targets
    ) -> LossState:
        """Return a loss state that has the raw predictions of `model`."""
        assert model.baseline is not None
        loss_state = get_loss(model).create_state(targets, model.baseline)
        if model.trees:
            predictions_by_row = loss_state.raw_predictions.T.copy()
            predictions_by_row = model.predictor.add_predictions(
                matrix, predictions_by_row, self._n_jobs
            )
            loss_state.raw_predictions[:] = predictions_by_row.T
        return loss_state

    def _run_iterations(
        self,
        model: FittedModel,
        trainer: BoostingTrainer,
        selection: SparseFeatureSelection,
        validation_set: EvaluationSet | None,
        progress: ProgressBar,
    ) -> FittedModel:
        """Return `model` with the trees and scores of the remaining iterations."""
        n_iter_no_change = check_integer("n_iter_no_change", self.n_iter_no_change, 1)
        tolerance = check_float("tol", self.tol, 0)
        monitor, trees, first_iteration = None, list(model.trees), count_iterations(model)
        attributes = dict(model.attributes)
        if attributes["do_early_stopping_"]:
            scored_estimator = self._from_model(model, vars(self))  # holds the unfinished model
            monitor = EarlyStoppingMonitor(
                trainer, validation_set, scored_estimator._create_scorer()
            )
            monitor.initialize_histories(
                [attributes["train_score_"], attributes["validation_score_"]], first_iteration
            )
        for iteration in range(first_iteration, progress.total_count):
            new_trees = trainer.run_iteration(derive_seed(model.seed, iteration))
            new_trees = [selection.restore_feature_indices(tree) for tree in new_trees]
            trees += new_trees
            if monitor is None:
                progress.advance()
                continue
            if monitor.scorer is not None:  # a scorer may also predict on other rows
                scored_estimator._publish_model(model.replace(trees=tuple(trees)))
            monitor.score_iteration(new_trees)
            progress.advance(f"score {monitor.latest_score:.5g}")
            if monitor.should_stop(n_iter_no_change, tolerance):
                break
        trainer.check_convergence()
        if monitor is not None:
            best_iteration = monitor.find_best_iteration(max(first_iteration, 1))
            del trees[best_iteration * model.trees_per_iteration :]
            scores = [
                np.array(history[: best_iteration + 1]) for history in monitor.score_histories
            ]
            attributes["train_score_"] = scores[0]
            attributes["validation_score_"] = np.empty(0) if validation_set is None else scores[1]
        return model.replace(trees=tuple(trees), attributes=attributes)

    def _create_scorer(self) -> RawPredictionScorer | None:
        """Return a function that applies `scoring` to this estimator, or None for the loss."""
        scorer = self.scoring
        if isinstance(scorer, str):
            if scorer == "loss":
                return None
            from sklearn.metrics import get_scorer

            scorer = get_scorer(scorer)
        elif scorer is None:
            scorer = type(self).score
        elif not callable(scorer):
            raise_invalid_parameter(
                "scoring", "None, 'loss', the name of a scorer or a callable", scorer
            )
        model = self._fitted_model

        def compute_score(
            raw_predictions: NDArray[np.float64], y: NDArray[Any], weights: Any
        ) -> float:
            y = model.classes[y] if model.is_classifier else y
            keywords = {} if weights is None else {"sample_weight": weights}
            return float(scorer(self, PrecomputedRawPredictions(raw_predictions), y, **keywords))

        return compute_score

    @property
    def trees_(self) -> tuple[Tree, ...]:
        """The trees in order of iteration, and within an iteration in order of class."""
        return self._fitted_model.trees

    @property
    def n_trees_per_iteration_(self) -> int:
        """The number of trees in each iteration: one per class above two classes, otherwise 1."""
        return self._fitted_model.trees_per_iteration

    @property
    def n_iter_(self) -> int:
        """The number of iterations in the model."""
        return count_iterations(self._fitted_model)

    @property
    def best_iteration_(self) -> int:
        """The number of iterations in the model, which early stopping selects by their score.

        Later iterations are discarded, so this equals `n_iter_`.
        """
        return self.n_iter_

    @property
    def is_categorical_(self) -> NDArray[np.bool_] | None:
        """A mask of the categorical features, or None if there are none."""
        schema = self._fitted_model.schema
        types = map(schema.kinds.get, range(schema.feature_count))
        mask = np.array([isinstance(feature_type, CategoricalType) for feature_type in types])
        return mask if mask.any() else None

    def apply(self, X: Any) -> NDArray[np.intp]:
        """Return the leaf that each row reaches in each tree.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples, n_iter_ * n_trees_per_iteration_)
            The node index of the leaf, with a column for each element of `trees_`.
        """
        return find_terminal_nodes(self._fitted_model, X, self._n_jobs)

    def _raw_predict(self, X: Any) -> NDArray[np.float64]:
        return predict_raw(self._fitted_model, X, self._n_jobs)

    def _iterate_inverse_link(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """Return an iterator over the probabilities or predicted values after each iteration."""
        model = self._fitted_model
        stages = iterate_raw_predictions(model, X, self._n_jobs)
        return (apply_inverse_link(model.link, raw_predictions) for raw_predictions in stages)


def get_loss(model: FittedModel) -> Loss:
    assert model.loss is not None
    return model.loss


def count_iterations(model: FittedModel) -> int:
    return len(model.trees) // model.trees_per_iteration
