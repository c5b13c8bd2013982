"""ID3 and C4.5: multiway trees that distribute a row with a missing value over all branches."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.training_cache import TrainingCache
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.targets import Targets
from fasttree._core.multiway.duplicate_rows import merge_identical_rows
from fasttree._core.multiway.multiway_builder import build_id3_tree, build_multiway_tree
from fasttree._core.multiway.multiway_parameters import MultiwayParameters
from fasttree._core.pruning.error_based import (
    collapse_non_improving_splits,
    prune_by_estimated_error,
)
from fasttree._core.tree.node_arrays import NodeArrays
from fasttree._estimators.docstrings import expand_docstrings
from fasttree._estimators.fitted_attribute import FittedAttribute
from fasttree._estimators.mixins import TreeClassifierMixin
from fasttree._estimators.registry import register_estimator
from fasttree._estimators.single_tree import BaseSingleTree, add_tree_to_model
from fasttree._input.labels import find_class_indices
from fasttree._input.type_inference import InferenceOptions
from fasttree._model.fitted_model import FittedModel
from fasttree._utils import parameter_validation

MAX_TOTAL_WEIGHT = 1e100  # keeps products of weights finite
WEKA_TOLERANCE = 1e-6  # Weka's J48 treats numbers that are this close as equal
# C4.5 excludes a feature from the average gain if it has this many categories per row.
HIGH_CARDINALITY_FRACTION = 0.3


class BaseMultiwayTree(BaseSingleTree):
    """Base class of ID3 and C4.5."""

    _supports_sparse_training = False
    _inference_options = InferenceOptions(use_category_order=False, ignore_identifiers=True)

    tie_order_ = FittedAttribute[NDArray[np.intp]](
        "Indices into `classes_`, in the order in which they win a tie of probabilities.",
        lambda model: model.tie_order,
        lambda tie_order: {"tie_order": tie_order},
    )

    def _rescale_weights(self, targets: Targets, row_count: int) -> Targets:
        """Return `targets` with the weights on the scale that the algorithm uses."""
        raise NotImplementedError

    def _build_tree(
        self,
        cache: TrainingCache,
        targets: Targets,
        declared_class_count: int,
        thread_pool: ThreadPool,
    ) -> NodeArrays:
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> FittedModel:
        data = self._prepare_training_data(X, y, sample_weight)
        feature_matrix, labels = data.feature_matrix, data.outputs[0]
        targets = self._rescale_weights(
            data.align_to_matrix_rows(data.targets), feature_matrix.row_count
        )
        declared_classes = labels.declared_classes or labels.classes.tolist()
        class_count = len(declared_classes)
        if targets.selected_rows is not None and not labels.declared_classes:
            class_count = int(np.count_nonzero(np.bincount(targets.y[targets.selected_rows])))
        with self._create_thread_pool(feature_matrix) as thread_pool:
            nodes = self._build_tree(data.cache, targets, class_count, thread_pool)
        class_indices = find_class_indices(declared_classes, labels.classes)
        tie_order = class_indices[class_indices >= 0].astype(np.intp)
        return add_tree_to_model(data.model, nodes, feature_matrix, targets, tie_order=tie_order)

    def to_sklearn(self) -> NoReturn:
        """Raise an error, because scikit-learn has no multiway trees.

        Raises
        ------
        ValueError
            Always.
        """
        raise ValueError(
            "scikit-learn's trees are binary and send a missing value one way, so they cannot hold "
            f"the multiway nodes of {type(self).__name__}."
        )


@register_estimator
@expand_docstrings
class ID3Classifier(TreeClassifierMixin, BaseMultiwayTree):
    """Quinlan's ID3 decision tree, which splits by information gain and is not pruned.

    A categorical split has a branch for each category, and a numeric split has two branches. A row
    whose value is missing is distributed over all branches, in proportion to their weight.

    Parameters
    ----------
    {max_depth}
    min_gain : float, default=0.0
        The minimum information gain of a split, in bits.
    {categorical_features}
    {n_jobs}

    Attributes
    ----------
    {tree_}
    tie_order_ : ndarray of shape (n_classes,)
        Indices into `classes_`, in the order in which they win a tie of probabilities.
    {classifier_attributes}
    {common_attributes}

    Examples
    --------
    >>> from fasttree import ID3Classifier
    >>> model = ID3Classifier().fit([["sun"], ["rain"], ["sun"]], ["play", "stay", "play"])
    >>> model.predict([["rain"]]).tolist()
    ['stay']
    """

    _algorithm = "id3"
    max_depth: int | None
    min_gain: float

    def __init__(
        self,
        *,
        max_depth: int | None = None,
        min_gain: float = 0.0,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _rescale_weights(self, targets: Targets, row_count: int) -> Targets:
        return targets.normalize_weights()

    def _build_tree(
        self,
        cache: TrainingCache,
        targets: Targets,
        declared_class_count: int,
        thread_pool: ThreadPool,
    ) -> NodeArrays:
        max_depth = parameter_validation.check_optional_limit("max_depth", self.max_depth, 1)
        min_gain = parameter_validation.check_float("min_gain", self.min_gain, 0)
        targets = merge_identical_rows(cache.feature_matrix, targets)
        return build_id3_tree(cache, targets, max_depth, min_gain, thread_pool)


@register_estimator
@expand_docstrings
class C45Classifier(TreeClassifierMixin, BaseMultiwayTree):
    """Quinlan's C4.5 decision tree (release 8), with gain ratio and error-based pruning.

    A categorical split has a branch for each category, and a numeric split has two branches. A row
    whose value is missing is distributed over all branches, in proportion to their weight. Sample
    weights are case counts, so weights whose mean is below 1 are scaled to a mean of 1.

    Parameters
    ----------
    confidence : float, default=0.25
        The confidence level of the error estimates, between 0 and 1. A lower value prunes more.
        Above 0.5, the estimate is the training error.
    min_cases : float, default=2
        The minimum weight of non-missing values that at least two branches of a split must have.
    prune : bool, default=True
        Whether to prune by estimated error. Subtrees that do not reduce the training error are
        collapsed in either case.
    subtree_raising : bool, default=True
        Whether pruning may replace a node with the subtree of its child of greatest weight.
    min_gap : float, default=0.0
        No threshold separates two numbers that are this close. With 1e-5, the tree equals that of
        Weka's J48.
    {categorical_features}
    {n_jobs}

    Attributes
    ----------
    {tree_}
    tie_order_ : ndarray of shape (n_classes,)
        Indices into `classes_`, in the order in which they win a tie of probabilities.
    {classifier_attributes}
    {common_attributes}

    Examples
    --------
    >>> from fasttree import C45Classifier
    >>> model = C45Classifier().fit([["sun"], ["rain"]] * 3, ["play", "stay"] * 3)
    >>> model.predict_proba([["rain"], [None]]).tolist()
    [[0.0, 1.0], [0.5, 0.5]]
    """

    _algorithm = "c45"
    confidence: float
    min_cases: float
    prune: bool
    subtree_raising: bool
    min_gap: float

    def __init__(
        self,
        *,
        confidence: float = 0.25,
        min_cases: float = 2,
        prune: bool = True,
        subtree_raising: bool = True,
        min_gap: float = 0.0,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _rescale_weights(self, targets: Targets, row_count: int) -> Targets:
        """Treat the weights as case counts, and scale a mean weight below 1 up to 1."""
        total_weight = targets.total_weight * targets.weight_unit
        if total_weight > MAX_TOTAL_WEIGHT:
            raise ValueError(
                f"C4.5 counts weights as cases, so sample_weight must sum to at most "
                f"{MAX_TOTAL_WEIGHT}, got {total_weight:g}."
            )
        weights = targets.weights
        if weights is not None and total_weight < targets.row_count:
            weights = weights / total_weight * targets.row_count
        elif weights is None and targets.weight_unit > 1:
            weights = np.full(row_count, targets.weight_unit)
        return targets._replace(weights=weights, weight_unit=1.0)

    def _build_tree(
        self,
        cache: TrainingCache,
        targets: Targets,
        declared_class_count: int,
        thread_pool: ThreadPool,
    ) -> NodeArrays:
        confidence = parameter_validation.check_float("confidence", self.confidence, 0, 1)
        if confidence in (0, 1):
            parameter_validation.raise_invalid_parameter(
                "confidence", "above 0 and below 1", self.confidence
            )
        prune = parameter_validation.check_boolean("prune", self.prune)
        subtree_raising = parameter_validation.check_boolean(
            "subtree_raising", self.subtree_raising
        )
        cardinality_threshold = HIGH_CARDINALITY_FRACTION * targets.row_count - WEKA_TOLERANCE
        if cache.feature_matrix.kinds_and_category_counts[1].min() >= cardinality_threshold:
            cardinality_threshold = np.inf  # no feature is excluded if all of them would be
        parameters = MultiwayParameters(
            is_c45=True,
            max_depth=parameter_validation.UNLIMITED,
            min_gain=0,
            min_minority_weight=WEKA_TOLERANCE,
            min_cases=parameter_validation.check_float("min_cases", self.min_cases, 1),
            min_gap=parameter_validation.check_float("min_gap", self.min_gap, 0),
            high_cardinality_threshold=cardinality_threshold,
            total_weight=targets.total_weight,
            declared_class_count=declared_class_count,
        )
        targets = merge_identical_rows(cache.feature_matrix, targets)
        nodes = build_multiway_tree(cache, targets, parameters, thread_pool)
        nodes = collapse_non_improving_splits(nodes)
        if not prune:
            return nodes
        return prune_by_estimated_error(
            nodes,
            cache.feature_matrix,
            targets,
            confidence,
            thread_pool,
            uses_subtree_raising=subtree_raising,
        )
