"""The base class of the forests: fitting trees on samples of the rows, and `estimators_`."""

from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.training_cache import TrainingCache
from fasttree._core.builder.binary_builder import precompute_forest_caches
from fasttree._core.builder.tree_builder import LocalTreeBuilder, TreeBuilder
from fasttree._core.builder.tree_parameters import TreeParameters, adapt_parameters_to_sample
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.common.tuning import get_tuning
from fasttree._core.data.sampling import AllRowsSampler, BootstrapSampler, make_sample_targets
from fasttree._core.data.sampling_kernel import derive_seed
from fasttree._core.data.targets import Targets
from fasttree._core.pruning.cost_complexity import CostComplexityPruner
from fasttree._core.tree.node_arrays import rescale_node_weights
from fasttree._core.tree.packed_tree import pack_tree
from fasttree._estimators.base import BaseTreeEstimator
from fasttree._estimators.cart import BaseDecisionTree
from fasttree._estimators.docstrings import expand_docstrings
from fasttree._estimators.fitted_attribute import FittedAttribute
from fasttree._estimators.forest_state import ForestState, replace_sub_models
from fasttree._estimators.oob_estimates import OutOfBagEvaluator
from fasttree._estimators.pickling import get_model_parameter_defaults
from fasttree._estimators.training_data import TrainingData
from fasttree._estimators.warm_start import create_progress_bar, warn_no_new_trees
from fasttree._input.weights import compute_balanced_weights, validate_sample_weight
from fasttree._model.fitted_model import FittedModel
from fasttree._model.prediction import find_terminal_nodes
from fasttree._utils import parameter_validation
from fasttree._utils.progress import ProgressBar

# If work_size is below min_elements_per_thread / SERIAL_WORK_DIVISOR, fitting a tree is dominated
# by Python code, which holds the GIL.
SERIAL_WORK_DIVISOR = 6


@expand_docstrings
class BaseForest(BaseTreeEstimator):
    """Base class of random forests and extremely randomized trees."""

    _algorithm = "forest"
    _supports_multi_output = True
    _sub_estimator_class: ClassVar[type[BaseDecisionTree]]
    _splitter: ClassVar[str]
    n_estimators: int
    bootstrap: bool
    oob_score: bool | Callable[..., float]
    oob_importances: bool
    random_state: Any
    verbose: int
    warm_start: bool
    ccp_alpha: float
    max_samples: int | float | None

    oob_score_ = FittedAttribute[float](
        "The out-of-bag estimate of `score`. It requires `oob_score`."
    )
    oob_importances_ = FittedAttribute[NDArray[np.float64]](
        "The mean out-of-bag permutation importance of each feature. It requires `oob_importances`."
    )
    oob_importances_std_ = FittedAttribute[NDArray[np.float64]](
        "The standard deviation over the trees that corresponds to `oob_importances_`."
    )

    # Fitted state

    def _publish_model(self, model: FittedModel) -> None:
        self._fitted_state = ForestState.from_model(
            model, self._sub_estimator_class, self._fitted_state
        )

    @property
    def _fitted_model(self) -> FittedModel:
        state: ForestState = self._fitted_state or self._raise_not_fitted()
        return state.synchronize_model()

    @property
    def _published_model(self) -> FittedModel:
        state: ForestState = self._fitted_state or self._raise_not_fitted()
        return state.model

    @classmethod
    def _encode_fitted_state(cls, state: ForestState) -> dict[str, Any]:
        if (model := state.get_equivalent_model()) is not None:
            return super()._encode_fitted_state(model)
        # The estimators are pickled one by one, and the model takes their trees on first use.
        model = replace_sub_models(state.model, ())
        return super()._encode_fitted_state(model) | {"estimators": state.estimators}

    @classmethod
    def _decode_fitted_state(cls, record: dict[str, Any]) -> ForestState:
        from fasttree._serialization.pickle_codec import decode_pickled_model

        defaults = map(get_model_parameter_defaults, (cls, cls._sub_estimator_class))
        model = decode_pickled_model(record, *defaults)
        return ForestState(model, cls._sub_estimator_class, record.get("estimators"))

    @property
    def estimators_(self) -> list[Any]:
        """The trees, as a list of fitted DecisionTreeClassifier or DecisionTreeRegressor objects.

        You can edit or replace the list, for example to truncate it or to add the trees of another
        forest that has the same columns and classes.
        """
        state: ForestState = self._fitted_state or self._raise_not_fitted()
        return state.estimators

    @estimators_.setter
    def estimators_(self, estimators: list[Any]) -> None:
        self._fitted_state = ForestState(
            self._published_model, self._sub_estimator_class, estimators
        )

    @property
    def estimator_(self) -> BaseDecisionTree:
        """An unfitted tree with the parameters that the forest was fitted with."""
        return self._create_sub_estimator(self._published_model)

    @property
    def estimators_samples_(self) -> list[NDArray[np.intp]]:
        """The training row indices of each tree, in ascending order, with bootstrap repeats."""
        samples = []
        for sub_model in self._fitted_model.sub_models:
            if sub_model.training_sample is None:
                raise AttributeError("A tree that was not fitted by a forest has no sample.")
            seed = sub_model.parameters["random_state"]
            samples.append(sub_model.training_sample.sample_rows(seed))
        return samples

    def __len__(self) -> int:
        return len(self.estimators_)

    def __bool__(self) -> bool:
        return True  # otherwise Python calls __len__, which raises before a fit

    def __getitem__(self, index: int | slice) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        yield from self[:]

    # Fitting

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> FittedModel:
        previous, state = None, self._fitted_state
        if parameter_validation.check_boolean("warm_start", self.warm_start) and state is not None:
            previous = state.get_warm_start_model()
        previous_count = 0 if previous is None else len(previous.trees)
        progress = create_progress_bar(
            "n_estimators", self.n_estimators, "trees", previous_count, self.verbose
        )
        data = self._prepare_training_data(X, y, sample_weight, previous)
        model, feature_matrix = data.model, data.feature_matrix
        bootstrap = self._create_bootstrap_sampler(data.targets)
        seed = parameter_validation.resolve_seed(self.random_state, is_needed=True)
        tree_seeds = derive_tree_seeds(seed, model.sub_models, progress.total_count)
        min_elements = get_tuning().min_elements_per_thread
        is_serial = feature_matrix.work_size * SERIAL_WORK_DIVISOR < min_elements
        fit_count = 1 if is_serial else progress.total_count
        with self._create_thread_pool(feature_matrix, fit_count) as thread_pool:
            with progress:
                new_sub_models = self._fit_sub_models(
                    data, bootstrap, tree_seeds, thread_pool, progress
                )
            model = replace_sub_models(model, (*model.sub_models, *new_sub_models), attributes={})
            if self.oob_score or self.oob_importances:
                if data.dataset_row_indices is not None:
                    feature_matrix = model.convert_input(X, self._n_jobs)
                evaluator = OutOfBagEvaluator(model, feature_matrix, data.targets, thread_pool)
                evaluator.check_training_data(previous_count)
                weights = validate_sample_weight(sample_weight, feature_matrix.row_count)
                attributes = evaluator.compute_attributes(
                    weights, seed, oob_score=self.oob_score, oob_importances=self.oob_importances
                )
                model = model.replace(attributes=attributes)
        if not new_sub_models:
            warn_no_new_trees("n_estimators")
        return model

    @property
    def _uses_balanced_subsample(self) -> bool:
        class_weight = super()._get_class_weight()
        return isinstance(class_weight, str) and class_weight == "balanced_subsample"

    def _get_class_weight(self) -> Any:
        if self._uses_balanced_subsample:
            return None if self.bootstrap else "balanced"
        return super()._get_class_weight()

    def _create_bootstrap_sampler(self, targets: Targets) -> BootstrapSampler | None:
        check_boolean = parameter_validation.check_boolean
        needs_score = callable(self.oob_score) or check_boolean("oob_score", self.oob_score)
        needs_importances = check_boolean("oob_importances", self.oob_importances)
        if check_boolean("bootstrap", self.bootstrap):
            sample_size = parameter_validation.resolve_max_samples(
                self.max_samples, targets.row_count
            )
            return BootstrapSampler.from_targets(targets, sample_size)
        if needs_score or needs_importances or self.max_samples is not None:
            raise ValueError("oob_score, oob_importances and max_samples need bootstrap=True.")
        return None

    def _create_sub_estimator(self, model: FittedModel) -> BaseDecisionTree:
        """Return an unfitted tree with the parameters that it has in common with `model`."""
        names = model.parameters.keys() & self._sub_estimator_class._get_parameter_defaults()
        parameters = {n: model.parameters[n] for n in names - {"class_weight", "random_state"}}
        return self._sub_estimator_class(**parameters).set_params(splitter=self._splitter)

    def _create_tree_builder(
        self,
        cache: TrainingCache,
        targets: Targets,
        parameters: TreeParameters,
        tree_count: int,
        thread_pool: ThreadPool,
    ) -> TreeBuilder:
        """Return the builder for all trees of one fit, after computing the data that they share."""
        precompute_forest_caches(cache, targets, parameters, tree_count, thread_pool)
        return LocalTreeBuilder(cache)

    def _fit_sub_models(
        self,
        data: TrainingData,
        bootstrap: BootstrapSampler | None,
        seeds: list[int],
        thread_pool: ThreadPool,
        progress: ProgressBar,
    ) -> list[FittedModel]:
        """Fit one tree for each of `seeds`."""
        model, feature_matrix, targets = data.model, data.feature_matrix, data.targets
        estimator = self._create_sub_estimator(model)
        alpha = parameter_validation.check_float("ccp_alpha", self.ccp_alpha, 0)
        estimator._check_targets(targets)
        max_leaves = estimator._resolve_max_leaves()
        parameters = estimator._build_tree_parameters(model.schema, feature_matrix, targets)
        parameters["randomizes_ties"] = True
        template = estimator._create_model(
            model.schema, model.output_count, model.classes_by_output
        ).replace(
            attributes={"max_features_": parameters["max_features"], "ccp_alpha_": alpha},
            is_weighted=bootstrap is not None or targets.weights is not None,
            training_sample=bootstrap or AllRowsSampler(targets.selected_rows, len(targets.y)),
        )
        aligned_targets = data.align_to_matrix_rows(targets)
        builder = self._create_tree_builder(
            data.cache, aligned_targets, parameters, len(seeds), thread_pool
        )
        uses_balanced_subsample = self._uses_balanced_subsample

        def fit_tree(seed: int, tree_pool: ThreadPool) -> FittedModel:
            sample_targets = aligned_targets
            if bootstrap is not None:
                counts = bootstrap.sample_counts(seed, thread_pool)
                weights = balance_classes(targets, counts) if uses_balanced_subsample else counts
                sample_targets = data.align_to_matrix_rows(make_sample_targets(targets, weights))
            tree_parameters = adapt_parameters_to_sample(parameters, sample_targets, seed)
            nodes = builder.build_tree(sample_targets, tree_parameters, max_leaves, tree_pool)
            if alpha:
                nodes = CostComplexityPruner(nodes).prune(alpha)
            nodes = rescale_node_weights(nodes, sample_targets.weight_unit)
            is_clipped = parameters["monotonic_constraints"] is not None
            tree = pack_tree(nodes, feature_matrix, parameters["criterion"], is_clipped=is_clipped)
            progress.advance()
            return template.replace(
                trees=(tree,), parameters={**template.parameters, "random_state": seed}
            )

        if len(seeds) < thread_pool.thread_count:
            return [fit_tree(seed, thread_pool) for seed in seeds]
        return thread_pool.parallel_map(
            lambda seed: fit_tree(seed, ThreadPool(1, thread_pool)), seeds
        )

    # Inspection and export

    def apply(self, X: Any) -> NDArray[np.intp]:
        """Return the index of the leaf that each row reaches in each tree.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples, n_estimators)
            Indices into the arrays of each tree's `tree_`.
        """
        return find_terminal_nodes(self._fitted_model, X, self._n_jobs)

    def decision_path(self, X: Any) -> tuple[Any, NDArray[np.intp]]:
        """Return the nodes that each row passes through in each tree. This requires SciPy.

        Parameters
        ----------
        {X}

        Returns
        -------
        indicator : scipy.sparse.csr_matrix of shape (n_samples, n_nodes)
            A 1 for each node on the row's paths. The nodes of all trees are concatenated.
        n_nodes_ptr : ndarray of shape (n_estimators + 1,)
            Tree i has the columns `n_nodes_ptr[i]:n_nodes_ptr[i + 1]`.
        """
        from scipy.sparse import hstack

        model = self._fitted_model
        leaves_by_tree = find_terminal_nodes(model, X, self._n_jobs).T
        paths = [
            tree.build_decision_paths(leaves)
            for tree, leaves in zip(model.trees, leaves_by_tree, strict=True)
        ]
        return hstack(paths, "csr"), np.cumsum([0, *(tree.node_count for tree in model.trees)])

    def to_sklearn(self) -> Any:
        """Convert the forest to a fitted scikit-learn estimator.

        Returns
        -------
        estimator
            An instance of the class of the same name in `sklearn.ensemble`.

        Raises
        ------
        {to_sklearn_error}
        """
        from fasttree._export.sklearn_converter import convert_forest

        model = self._fitted_model
        family = "RandomForest" if self._splitter == "best" else "ExtraTrees"
        class_name = family + self._estimator_type.title()
        return convert_forest(class_name, model, self._get_effective_parameters(model))


def derive_tree_seeds(
    forest_seed: int, existing_sub_models: tuple[FittedModel, ...], total_count: int
) -> list[int]:
    """Return the seeds of the trees that extend `existing_sub_models` to `total_count`."""
    # If trees were removed from `estimators_`, a remaining tree can have the seed of a later index.
    used_seeds = {sub_model.parameters["random_state"] for sub_model in existing_sub_models}
    seeds = (derive_seed(forest_seed, tree_index) for tree_index in count(len(existing_sub_models)))
    return list(
        islice((s for s in seeds if s not in used_seeds), total_count - len(existing_sub_models))
    )


def balance_classes(targets: Targets, counts: NDArray[np.uint32]) -> NDArray[np.float64]:
    """Return the bootstrap `counts`, scaled so that all classes have the same total weight."""
    weights = counts.astype(np.float64)
    for labels in targets.y_by_output.T:
        weights *= compute_balanced_weights(np.bincount(labels, counts)).take(labels)
    return weights
