"""CART: binary decision trees with scikit-learn's parameters."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fasttree._core.builder.tree_builder import LocalTreeBuilder, TreeBuilder
from fasttree._core.builder.tree_parameters import TreeParameters
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.criteria.registry import (
    CLASSIFICATION_CRITERIA,
    REGRESSION_CRITERIA,
    get_criterion_traits,
)
from fasttree._core.data.feature_matrix import MAX_ROW_COUNT, FeatureMatrix
from fasttree._core.data.targets import Targets
from fasttree._core.pruning.cost_complexity import (
    PRUNING_FOLD_COUNT,
    CostComplexityPruner,
    cross_validate_pruning_path,
)
from fasttree._core.tree.node_arrays import NodeArrays
from fasttree._estimators.docstrings import expand_docstrings
from fasttree._estimators.fitted_attribute import FittedAttribute
from fasttree._estimators.mixins import TreeClassifierMixin, TreeRegressorMixin
from fasttree._estimators.registry import register_estimator
from fasttree._estimators.single_tree import BaseSingleTree, add_tree_to_model
from fasttree._input.monotonic_constraints import resolve_monotonic_constraints
from fasttree._input.schema import Schema
from fasttree._input.targets import check_positive_mean
from fasttree._input.weights import ClassWeight
from fasttree._model.fitted_model import FittedModel, PruningStep
from fasttree._model.prediction import find_terminal_nodes, split_by_output
from fasttree._utils import parameter_validation
from fasttree._utils.pickle_support import export_from_storage
from fasttree._utils.result_table import ResultTable

# The relative rounding error by which a leaf weight or impurity decrease may be below its limit.
LOWER_LIMIT_TOLERANCE = 1e-12


@export_from_storage
class PruningPath(dict[str, NDArray[np.float64]]):
    """The result of `cost_complexity_pruning_path`. Its arrays are both attributes and items."""

    @property
    def ccp_alphas(self) -> NDArray[np.float64]:
        """The effective alpha of each pruning step, in ascending order."""
        return self["ccp_alphas"]

    @property
    def impurities(self) -> NDArray[np.float64]:
        """The total weighted impurity of the leaves after each pruning step."""
        return self["impurities"]


@expand_docstrings
class BaseDecisionTree(BaseSingleTree):
    """Base class of the CART estimators."""

    _algorithm = "cart"
    _supports_multi_output = True
    _supported_criteria: ClassVar[Mapping[str, int]]
    criterion: str
    splitter: str
    max_depth: int | None
    min_samples_split: int | float
    min_samples_leaf: int | float
    min_weight_fraction_leaf: float
    max_features: int | float | str | None
    random_state: Any
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    ccp_alpha: float | str
    monotonic_cst: Any
    min_samples_category: int

    max_features_ = FittedAttribute[int]("The number of features that were sampled at each node.")
    ccp_alpha_ = FittedAttribute[float]("The alpha that the tree was pruned with.")
    pruning_table_ = FittedAttribute[ResultTable[PruningStep]](
        'The cross-validated loss of each tree on the pruning path. It requires ccp_alpha="cv".'
    )

    def _resolve_criterion(self) -> int:
        return parameter_validation.check_option(
            "criterion", self.criterion, self._supported_criteria
        )

    def _resolve_max_leaves(self) -> int:
        return parameter_validation.check_optional_limit("max_leaf_nodes", self.max_leaf_nodes, 2)

    def _build_tree_parameters(
        self, schema: Schema, feature_matrix: FeatureMatrix, targets: Targets
    ) -> TreeParameters:
        """Validate the parameters and resolve them for `targets`. The seed is left at 0."""
        row_count, total_weight = targets.row_count, targets.total_weight
        min_leaf_rows = parameter_validation.resolve_row_count(
            "min_samples_leaf", self.min_samples_leaf, 1, row_count
        )
        min_split_rows = parameter_validation.resolve_row_count(
            "min_samples_split", self.min_samples_split, 2, row_count
        )
        min_weight_fraction = parameter_validation.check_float(
            "min_weight_fraction_leaf", self.min_weight_fraction_leaf, 0, 0.5
        )
        min_decrease = parameter_validation.check_float(
            "min_impurity_decrease", self.min_impurity_decrease, 0
        )
        return TreeParameters(
            criterion=self._resolve_criterion(),
            max_depth=parameter_validation.check_optional_limit("max_depth", self.max_depth, 1),
            min_samples_split=max(min_split_rows, 2 * min_leaf_rows),
            min_samples_leaf=min_leaf_rows,
            total_weight=total_weight,
            min_leaf_weight=min_weight_fraction * total_weight * (1 - LOWER_LIMIT_TOLERANCE),
            min_gain=min_decrease * (1 - LOWER_LIMIT_TOLERANCE),
            max_features=parameter_validation.resolve_max_features(
                self.max_features, feature_matrix.feature_count
            ),
            uses_random_splits=parameter_validation.check_option(
                "splitter", self.splitter, {"best": False, "random": True}
            ),
            min_category_rows=parameter_validation.check_integer(
                "min_samples_category", self.min_samples_category, 1, MAX_ROW_COUNT
            ),
            seed=0,
            monotonic_constraints=resolve_monotonic_constraints(
                self.monotonic_cst, schema, feature_matrix, targets
            ),
            randomizes_ties=False,
        )

    def _check_targets(self, targets: Targets) -> None:
        traits = get_criterion_traits(self._resolve_criterion())
        if traits.requires_positive_mean:
            check_positive_mean(targets, traits.name)

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> FittedModel:
        data = self._prepare_training_data(X, y, sample_weight)
        self._check_targets(data.targets)
        targets = data.align_to_matrix_rows(data.targets)
        builder = LocalTreeBuilder(data.cache)
        return self._fit_tree(data.model, data.feature_matrix, targets, builder)

    def _fit_tree(
        self,
        model: FittedModel,
        feature_matrix: FeatureMatrix,
        targets: Targets,
        builder: TreeBuilder,
    ) -> FittedModel:
        """Build a tree with `builder`, prune it, and return `model` with that tree.

        Only cross-validation reads the rows of `feature_matrix`. Otherwise, it can have no rows.
        """
        uses_cross_validation = isinstance(self.ccp_alpha, str) and self.ccp_alpha == "cv"
        alpha = 0.0
        if not uses_cross_validation:
            alpha = parameter_validation.check_float('ccp_alpha, unless "cv",', self.ccp_alpha, 0)
        max_leaves = self._resolve_max_leaves()
        parameters = self._build_tree_parameters(model.schema, feature_matrix, targets)
        # With random_state=None, cross-validation uses a fixed seed, so its folds are reproducible.
        needs_seed = (
            parameters["max_features"] < feature_matrix.feature_count
            or parameters["uses_random_splits"]
            or parameters["min_category_rows"] > 1
            or (uses_cross_validation and self.random_state is not None)
        )
        seed = parameters["seed"] = parameter_validation.resolve_seed(
            self.random_state, is_needed=needs_seed
        )
        attributes: dict[str, Any] = {"max_features_": parameters["max_features"]}

        def build_fold_tree(fold: Targets, thread_pool: ThreadPool) -> NodeArrays:
            fold_parameters = self._build_tree_parameters(model.schema, feature_matrix, fold)
            fold_parameters["seed"] = seed
            return builder.build_tree(fold, fold_parameters, max_leaves, thread_pool)

        fit_count = 1 + PRUNING_FOLD_COUNT if uses_cross_validation else 1
        with self._create_thread_pool(feature_matrix, fit_count) as thread_pool:
            nodes = builder.build_tree(targets, parameters, max_leaves, thread_pool)
            if uses_cross_validation:
                pruner = CostComplexityPruner(nodes)
                results = cross_validate_pruning_path(
                    pruner, build_fold_tree, feature_matrix, targets, parameters, thread_pool
                )
                *columns, selected_index = results
                is_selected = np.arange(len(results.alphas)) == selected_index
                attributes["pruning_table_"] = ResultTable(PruningStep, [*columns, is_selected])
                alpha = float(results.alphas[selected_index])
                nodes = pruner.prune(alpha)
            elif alpha:
                nodes = CostComplexityPruner(nodes).prune(alpha)
        attributes["ccp_alpha_"] = alpha
        return add_tree_to_model(model, nodes, feature_matrix, targets, attributes=attributes)

    def cost_complexity_pruning_path(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> PruningPath:
        """Fit an unpruned tree and compute its minimal cost-complexity pruning path.

        This estimator is not modified.

        Parameters
        ----------
        {X_fit}
        {y_fit}
        {sample_weight}

        Returns
        -------
        PruningPath
            `ccp_alphas` holds the effective alpha of each pruning step, and `impurities` holds the
            total impurity of the leaves after it. Both are attributes and dictionary items.
        """
        unpruned = type(self)(**self.get_params() | {"ccp_alpha": 0}).fit(X, y, sample_weight)
        alphas, impurities, _ = CostComplexityPruner(unpruned.tree_.nodes).compute_pruning_path()
        return PruningPath(ccp_alphas=alphas, impurities=impurities)

    def to_sklearn(self) -> Any:
        """Convert the tree to a fitted scikit-learn estimator.

        Returns
        -------
        sklearn.tree.DecisionTreeClassifier or sklearn.tree.DecisionTreeRegressor

        Raises
        ------
        {to_sklearn_error}
        """
        from fasttree._export.sklearn_converter import convert_tree

        model = self._fitted_model
        return convert_tree(model, self._get_effective_parameters(model))


@register_estimator
@expand_docstrings
class DecisionTreeClassifier(TreeClassifierMixin, BaseDecisionTree):
    """A CART classification tree with exact splits.

    It accepts categorical features and missing values directly.

    Parameters
    ----------
    {classification_criterion}
    {cart_parameters}
    {class_weight}
    {n_jobs}

    Attributes
    ----------
    {cart_attributes}
    {classifier_attributes}
    {common_attributes}

    Examples
    --------
    >>> from fasttree import DecisionTreeClassifier
    >>> model = DecisionTreeClassifier().fit([[1.0], [2.0], [8.0]], ["low", "low", "high"])
    >>> model.predict([[7.0]]).tolist()
    ['high']
    """

    _supported_criteria: ClassVar[Mapping[str, int]] = CLASSIFICATION_CRITERIA
    class_weight: ClassWeight

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: ClassWeight = None,
        ccp_alpha: float | str = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        min_samples_category: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def predict_log_proba(self, X: Any) -> Any:
        """Predict the natural logarithm of the class probabilities, which is -inf for 0.

        Parameters
        ----------
        {X}

        Returns
        -------
        {probabilities}
        """
        model = self._fitted_model
        leaves = find_terminal_nodes(model, X, self._n_jobs).ravel()
        return split_by_output(model, model.trees[0].log_value.take(leaves, axis=0))


@register_estimator
@expand_docstrings
class DecisionTreeRegressor(TreeRegressorMixin, BaseDecisionTree):
    """A CART regression tree with exact splits.

    It accepts categorical features and missing values directly.

    Parameters
    ----------
    {regression_criterion}
    {cart_parameters}
    {n_jobs}

    Attributes
    ----------
    {cart_attributes}
    {common_attributes}

    Examples
    --------
    >>> from fasttree import DecisionTreeRegressor
    >>> model = DecisionTreeRegressor(max_depth=1).fit([[1], [2], [8]], [10.0, 12.0, 50.0])
    >>> model.predict([[0], [9]]).tolist()
    [11.0, 50.0]
    """

    _supported_criteria: ClassVar[Mapping[str, int]] = REGRESSION_CRITERIA

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float | str = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        min_samples_category: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())
