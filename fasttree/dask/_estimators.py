"""CART estimators that accept Dask collections. Dask is imported only when one is passed."""

import copy
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fasttree._core.builder.tree_builder import TreeBuilder
from fasttree._core.builder.tree_parameters import TreeParameters
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.criteria.registry import get_criterion_traits
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.targets import Targets
from fasttree._core.tree.node_arrays import NodeArrays
from fasttree._estimators import cart
from fasttree._estimators.docstrings import expand_docstrings
from fasttree._input.schema import resolve_categorical_features
from fasttree._input.weights import ClassWeight
from fasttree._model.fitted_model import FittedModel
from fasttree._utils.parameter_validation import check_verbose
from fasttree._utils.pickle_support import set_module
from fasttree._utils.progress import ActivityIndicator
from fasttree.dask._level_builder import DaskTreeBuilder
from fasttree.dask._loader import PartitionLoader
from fasttree.dask._partitions import is_dask_collection, make_placeholder_input

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

    from fasttree.dask._executor import PartitionExecutor

UNSUPPORTED_PARAMETER_VALUES = {
    "splitter": "random",
    "ccp_alpha": "cv",
}


class FixedSeedBuilder:
    """A TreeBuilder that replaces each seed with the first one that was recorded in `seeds`.

    After a worker is lost, the next attempt draws a new seed, but it must build the same tree.
    """

    def __init__(self, builder: TreeBuilder, seeds: list[int]) -> None:
        self.builder, self.seeds = builder, seeds

    def build_tree(
        self, targets: Targets, parameters: TreeParameters, max_leaves: int, thread_pool: ThreadPool
    ) -> NodeArrays:
        self.seeds.append(parameters["seed"])
        parameters = parameters.copy()
        parameters["seed"] = self.seeds[0]
        return self.builder.build_tree(targets, parameters, max_leaves, thread_pool)


@expand_docstrings
class BaseDaskDecisionTree(cart.BaseDecisionTree):
    """Base class of the distributed CART estimators."""

    _local_class: ClassVar[type[cart.BaseDecisionTree]]
    client: Any
    verbose: bool | int
    _score_predictions: Callable[..., float]  # from the classifier or regressor mixin

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the tree. If the fit fails or is interrupted, the previous model is kept.

        `X`, `y` and `sample_weight` are computed in one task graph, so the columns of one frame
        have matching rows even after a shuffle. Frames are not optimized, so pass `columns` to
        `read_parquet` to avoid reading the other columns.

        Parameters
        ----------
        X : Dask array, Dask DataFrame or local input of shape (n_samples, n_features)
            The training data. Columns can hold numbers, booleans, strings, categories, dates or
            durations, and can have missing values. Categories need not be known in advance, and
            partitions can be empty. An input that is not a Dask collection is fitted on this
            machine.
        y : Dask collection or array-like of shape (n_samples,)
            The class labels or target values. They match the rows of `X` by position, and can be
            partitioned differently.
        {dask_sample_weight}

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a parameter value cannot be distributed, or if the data is invalid. A row index in
            the message is relative to the start of the partition that the message names.
        RuntimeError
            If a worker runs a different build of fasttree, or if every attempt loses a worker.
        """
        return super().fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> FittedModel:
        if not is_dask_collection(X):
            return super()._fit(X, y, sample_weight)
        self._check_distributed_parameters(X, y)
        try:
            from fasttree.dask._executor import run_on_cluster
        except ModuleNotFoundError as error:
            raise ImportError("Install Dask's scheduler: `pip install fasttree[dask]`.") from error

        with ActivityIndicator(
            "Starting a cluster", is_enabled=check_verbose(self.verbose)
        ) as progress:
            run_attempt = partial(
                self._fit_on_cluster,
                inputs=(X, y, sample_weight),
                seeds=[],
                report_progress=partial(setattr, progress, "label"),
            )
            model = run_on_cluster(self.client, run_attempt)
        model.schema.warn_about_identifiers()
        return model

    def _fit_on_cluster(
        self,
        executor: "PartitionExecutor",
        inputs: tuple[Any, Any, Any],
        seeds: list[int],
        report_progress: Callable[[str], None],
    ) -> FittedModel:
        """Run one attempt at the fit. All attempts share the list `seeds`."""
        report_progress("Waiting for a worker")
        executor.get_worker_resources()  # also checks that the workers match the client
        report_progress("Reading the data")
        loader = PartitionLoader(executor, *inputs)
        classes, targets = loader.read_targets(
            getattr(self, "class_weight", None), get_criterion_traits(self._resolve_criterion())
        )
        dataset = loader.load_dataset(self.categorical_features, classes, targets)
        del loader, targets  # frees the unconverted partitions on the workers

        metadata = dataset.feature_metadata
        model = self._create_model(metadata.schema, 1, () if classes is None else [classes])
        builder = FixedSeedBuilder(DaskTreeBuilder(executor, dataset, report_progress), seeds)
        return self._fit_tree(model, FeatureMatrix(metadata.meta), dataset.global_targets, builder)

    def _check_distributed_parameters(self, X: Any, y: Any) -> None:
        """Raise for unsupported or invalid parameters, without computing any partition."""
        if not get_criterion_traits(self._resolve_criterion()).has_upper_bounds:
            raise ValueError(
                f'criterion="{self.criterion}" cannot be distributed, because its splits cannot be '
                "found from histograms. To use it, fit on one machine."
            )
        unsupported = [
            f'{name}="{value}"'
            for name, value in UNSUPPORTED_PARAMETER_VALUES.items()
            if str(getattr(self, name)) == value
        ]
        if getattr(y, "ndim", 1) == 2 and y.shape[1] != 1:
            unsupported.append("A y with several outputs")
        if unsupported:
            raise ValueError(
                f"{unsupported[0]} cannot be distributed. To use it, fit on one machine."
            )
        # A local fit on two placeholder rows validates the parameters, except for the two that
        # depend on the data. The deep copy keeps that fit from advancing a random_state generator.
        parameters = {
            name: getattr(self, name) for name in self._local_class._get_parameter_defaults()
        }
        for name in parameters.keys() & {"class_weight", "categorical_features"}:
            parameters[name] = None
        trial_estimator = copy.deepcopy(self._local_class(**parameters))
        trial_estimator.fit(make_placeholder_input(X, 2, 0.0), [0, 1])
        resolve_categorical_features(self.categorical_features, trial_estimator.schema_)

    def to_local(self) -> Any:
        """Return the same model as a local estimator, which has no `client` or `verbose`.

        Returns
        -------
        fasttree.DecisionTreeClassifier or fasttree.DecisionTreeRegressor
        """
        estimator = object.__new__(self._local_class)
        vars(estimator).update(vars(self))
        del vars(estimator)["client"], vars(estimator)["verbose"]
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"client": None}

    def __sklearn_clone__(self) -> Self:
        """Return an unfitted copy that shares the client, since a client cannot be copied."""
        from sklearn.base import clone

        cloned = type(self)(client=self.client, verbose=self.verbose)  # type: ignore[call-arg]
        vars(cloned).update(vars(clone(self.to_local())))
        return cloned

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `fasttree.load` reads as a local estimator.

        Parameters
        ----------
        path : str or path-like
            The destination. An existing file is replaced only when the new one is complete.
        """
        self.to_local().save(path)

    def to_sklearn(self) -> Any:
        """Convert the tree to a fitted scikit-learn estimator.

        Returns
        -------
        sklearn.tree.DecisionTreeClassifier or sklearn.tree.DecisionTreeRegressor

        Raises
        ------
        {to_sklearn_error}
        """
        return self.to_local().to_sklearn()

    def decision_path(self, X: Any) -> "csr_matrix":
        """Return the nodes that each row passes through. This requires SciPy.

        Parameters
        ----------
        {dask_X}

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_samples, n_nodes)
            A 1 for each node from the root to the row's leaf. It is computed immediately and held
            on the client.
        """
        local_estimator = self.to_local()  # a snapshot, which a concurrent refit does not change
        if not is_dask_collection(X):
            return local_estimator.decision_path(X)
        from fasttree.dask._prediction import predict_lazily

        return local_estimator.tree_.build_decision_paths(
            np.asarray(predict_lazily(local_estimator, "apply", X))
        )

    def _dispatch_method(self, X: Any, method: str) -> Any:
        """Call the local class's `method`, lazily if `X` is a Dask collection."""
        if not is_dask_collection(X):
            return getattr(self._local_class, method)(self, X)
        from fasttree.dask._prediction import predict_lazily

        return predict_lazily(self.to_local(), method, X)

    def apply(self, X: Any) -> Any:
        """Return the index of the leaf that each row reaches.

        Parameters
        ----------
        {dask_X}

        Returns
        -------
        Dask array or ndarray of shape (n_samples,)
            Indices into the arrays of `tree_`. The result is lazy if `X` is a Dask collection.
        """
        return self._dispatch_method(X, "apply")

    def predict(self, X: Any) -> Any:
        """Predict the class label or target value of each row.

        Parameters
        ----------
        {dask_X}

        Returns
        -------
        Dask array or ndarray of shape (n_samples,)
            The result is lazy if `X` is a Dask collection. The columns of `X` are then validated
            immediately, and its values when the result is computed.
        """
        return self._dispatch_method(X, "predict")

    def shap_values(self, X: Any) -> Any:
        """Compute the SHAP values of each row.

        Parameters
        ----------
        {dask_X}

        Returns
        -------
        Dask array or ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_classes)
            The contribution of each feature. For each row, the contributions and `expected_value_`
            sum to `predict` for a regressor and to `predict_proba` for a classifier. The result is
            lazy if `X` is a Dask collection.
        """
        return self._dispatch_method(X, "shap_values")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of a classifier, or the R² of a regressor.

        The predictions, `y` and `sample_weight` are transferred to the client, but `X` is not.

        Parameters
        ----------
        {dask_X}
        y : Dask collection or array-like of shape (n_samples,)
            The true labels or target values, which match the rows of `X` by position.
        {dask_sample_weight}

        Returns
        -------
        float
        """
        predicted = self.predict(X)
        if any(map(is_dask_collection, (predicted, y, sample_weight))):
            from fasttree.dask._prediction import compute_score_inputs

            predicted, y, sample_weight = compute_score_inputs(
                self.client, predicted, y, sample_weight
            )
        return self._score_predictions(predicted, y, sample_weight)


@set_module("fasttree.dask")
@expand_docstrings
class DecisionTreeClassifier(BaseDaskDecisionTree, cart.DecisionTreeClassifier):
    """A CART classification tree with exact splits, trained on a Dask cluster.

    Parameters
    ----------
    {classification_criterion}
    {cart_parameters}
    {class_weight}
    {dask_parameters}

    Attributes
    ----------
    {cart_attributes}
    {classifier_attributes}
    {common_attributes}

    See Also
    --------
    fasttree.DecisionTreeClassifier : The same tree for data on one machine.

    Notes
    -----
    {dask_notes}

    Examples
    --------
    >>> import dask.array as da
    >>> from fasttree.dask import DecisionTreeClassifier
    >>> X = da.arange(8.0, chunks=4)[:, None]
    >>> model = DecisionTreeClassifier(verbose=False).fit(X, X[:, 0] >= 4)
    >>> model.predict(X).compute().tolist()
    [False, False, False, False, True, True, True, True]
    """

    _local_class = cart.DecisionTreeClassifier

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
        client: Any = None,
        verbose: bool | int = True,
    ) -> None:
        self._store_parameters(locals())

    def predict_proba(self, X: Any) -> Any:
        """Predict the class probabilities of each row.

        Parameters
        ----------
        {dask_X}

        Returns
        -------
        {dask_probabilities}
        """
        return self._dispatch_method(X, "predict_proba")

    def predict_log_proba(self, X: Any) -> Any:
        """Predict the natural logarithm of the class probabilities, which is -inf for 0.

        Parameters
        ----------
        {dask_X}

        Returns
        -------
        {dask_probabilities}
        """
        return self._dispatch_method(X, "predict_log_proba")


@set_module("fasttree.dask")
@expand_docstrings
class DecisionTreeRegressor(BaseDaskDecisionTree, cart.DecisionTreeRegressor):
    """A CART regression tree with exact splits, trained on a Dask cluster.

    Parameters
    ----------
    {regression_criterion}
    {cart_parameters}
    {dask_parameters}

    Attributes
    ----------
    {cart_attributes}
    {common_attributes}

    See Also
    --------
    fasttree.DecisionTreeRegressor : The same tree for data on one machine.

    Notes
    -----
    {dask_notes}

    Examples
    --------
    >>> import dask.array as da
    >>> from fasttree.dask import DecisionTreeRegressor
    >>> X = da.arange(8.0, chunks=4)[:, None]
    >>> model = DecisionTreeRegressor(verbose=False).fit(X, 10.0 * (X[:, 0] >= 4))
    >>> model.predict(X).compute().tolist()
    [0.0, 0.0, 0.0, 0.0, 10.0, 10.0, 10.0, 10.0]
    """

    _local_class = cart.DecisionTreeRegressor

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
        client: Any = None,
        verbose: bool | int = True,
    ) -> None:
        self._store_parameters(locals())
