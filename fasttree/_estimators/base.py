"""The base class of all estimators: parameters, fitting, SHAP values, saving and export.

An estimator holds its parameters and one reference to an immutable FittedModel. `fit` builds a new
model without modifying the estimator, and publishes it with a single assignment. Every other
method reads the reference once, so a call that overlaps a refit uses either the old model or the
new one, and a fit that fails changes nothing.
"""

import copy
import os
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.training_cache import TrainingCache
from fasttree._core.common.thread_pool import ThreadPool, choose_thread_count
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._estimators import pickling, registry, sklearn_compat
from fasttree._estimators.docstrings import expand_docstrings
from fasttree._estimators.fitted_attribute import FittedAttribute
from fasttree._estimators.training_data import TrainingData, encode_features
from fasttree._estimators.warm_start import adapt_model_to_schema
from fasttree._input.dataset import Dataset
from fasttree._input.multi_output import split_output_columns
from fasttree._input.schema import Schema
from fasttree._input.sources import open_input
from fasttree._input.sparse import densify_sparse_matrix
from fasttree._input.targets import make_targets
from fasttree._input.type_inference import InferenceOptions
from fasttree._input.weights import validate_sample_weight
from fasttree._model.fitted_model import RUNTIME_PARAMETERS, Algorithm, FittedModel
from fasttree._utils import parameter_validation
from fasttree.exceptions import DataConversionWarning, NotFittedError, make_sklearn_compatible_error

if TYPE_CHECKING:
    from onnx import ModelProto

# Parameters that can be functions. A model does not keep them, so it can always be pickled.
CALLBACK_PARAMETERS = "oob_score", "scoring"
BINARY_TREE_OPTIONS = InferenceOptions(use_category_order=True, ignore_identifiers=True)

EncodedOutputs = tuple[list[Any], Sequence[NDArray[Any]], NDArray[np.float64] | None]


@expand_docstrings
class BaseTreeEstimator:
    """Base class of fasttree's estimators, which follow scikit-learn's API.

    The constructor stores its arguments unchanged, and `fit` validates them.
    """

    _algorithm: ClassVar[Algorithm]
    _estimator_type: ClassVar[str]
    _supports_multi_output: ClassVar[bool] = False
    _supports_sparse_training: ClassVar[bool] = True
    _inference_options: ClassVar[InferenceOptions] = BINARY_TREE_OPTIONS
    _fit_metadata_names: ClassVar[tuple[str, ...]] = ("sample_weight",)
    _model_parameter_names: ClassVar[tuple[str, ...]] = ()  # the keys of FittedModel.parameters

    categorical_features: Any
    n_jobs: int | None
    _fitted_state: Any = None  # what `_publish_model` stores; None until the first fit

    schema_ = FittedAttribute[Schema](
        "The names and types of the training columns, and the categories of each.",
        lambda model: model.schema,
        lambda schema: {"schema": schema},
    )
    n_features_in_ = FittedAttribute[int](
        "The number of features in the training data.", lambda model: model.schema.feature_count
    )
    feature_names_in_ = FittedAttribute[NDArray[np.object_]](
        "The names of the training columns. It exists only if they are all strings.",
        lambda model: model.feature_names,
    )
    n_outputs_ = FittedAttribute[int](
        "The number of outputs, which are the columns of `y`.",
        lambda model: model.output_count,
        lambda output_count: {"output_count": output_count},
    )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A subclass of a concrete estimator inherits the names, whatever its constructor takes.
        if not cls._model_parameter_names and "__init__" in vars(cls):
            names = cls._get_parameter_defaults()
            cls._model_parameter_names = tuple(n for n in names if n not in CALLBACK_PARAMETERS)

    # Parameters

    @classmethod
    def _get_parameter_defaults(cls) -> dict[str, Any]:
        constructor = cls.__init__
        positional_names = constructor.__code__.co_varnames[1 : constructor.__code__.co_argcount]
        defaults = constructor.__defaults__ or ()
        defaults = (None,) * (len(positional_names) - len(defaults)) + defaults
        return dict(zip(positional_names, defaults, strict=True)) | (
            constructor.__kwdefaults__ or {}
        )

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        del arguments["self"]
        vars(self).update(arguments)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters of this estimator.

        Parameters
        ----------
        deep : bool, default=True
            Accepted for compatibility with scikit-learn. No parameter is an estimator.

        Returns
        -------
        dict
            The value of each constructor parameter, by name.
        """
        return {name: getattr(self, name) for name in self._get_parameter_defaults()}

    def set_params(self, **params: Any) -> Self:
        """Set parameters for the next fit, which validates their values.

        The predictions and exports of a fitted model do not change. `n_jobs` applies at once.

        Parameters
        ----------
        **params : dict
            New values of constructor parameters, by name.

        Returns
        -------
        self
        """
        defaults = self._get_parameter_defaults()
        if unknown_names := [name for name in params if name not in defaults]:
            raise ValueError(
                f"{type(self).__name__} has no parameter {unknown_names[0]!r}. "
                f"It has {list(defaults)}."
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        return self._format_constructor_call({})

    def _format_constructor_call(self, overrides: Mapping[str, Any]) -> str:
        arguments = (
            f"{name}={text}"
            for name, default in self._get_parameter_defaults().items()
            if (text := repr(overrides.get(name, getattr(self, name)))) != repr(default)
        )
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _get_effective_parameters(self, model: FittedModel) -> dict[str, Any]:
        """Return the parameters that `model` was fitted with, and the current runtime ones."""
        names = [name for name in RUNTIME_PARAMETERS + CALLBACK_PARAMETERS if name in vars(self)]
        return {**model.parameters, **{name: getattr(self, name) for name in names}}

    @property
    def _n_jobs(self) -> int | None:
        return parameter_validation.check_n_jobs(self.n_jobs)

    # Fitted state

    @property
    def _is_fitted(self) -> bool:
        return self._fitted_state is not None

    def __sklearn_is_fitted__(self) -> bool:
        return self._is_fitted

    def __dir__(self) -> list[str]:
        """List the attributes, except for fitted attributes that this estimator does not have."""
        return [
            name
            for name in super().__dir__()
            if not isinstance(getattr(type(self), name, None), FittedAttribute)
            or hasattr(self, name)
        ]

    def _raise_not_fitted(self) -> NoReturn:
        message = f"This {type(self).__name__} is not fitted yet. Call fit first."
        raise make_sklearn_compatible_error(NotFittedError, message)

    def _publish_model(self, model: FittedModel) -> None:
        """Make `model` the fitted state, with one atomic assignment."""
        self._fitted_state = model

    @property
    def _fitted_model(self) -> FittedModel:
        """The current model. A method must read it only once."""
        model: FittedModel = self._fitted_state or self._raise_not_fitted()
        return model

    @property
    def _published_model(self) -> FittedModel:
        """The same as `_fitted_model`, except that a forest does not check `estimators_`."""
        return self._fitted_model

    @classmethod
    def _from_model(cls, model: FittedModel, parameters: Mapping[str, Any]) -> Self:
        """Return a fitted estimator. `parameters` must have all of the constructor's names."""
        estimator = object.__new__(cls)
        vars(estimator).update(parameters)
        estimator._publish_model(model)
        return estimator

    @property
    def ignored_features_(self) -> list[Hashable]:
        """The identifier columns that the fit ignored: their names, or else their indices."""
        schema = self._published_model.schema
        features = schema.identifier_features
        return [feature if schema.names is None else schema.names[feature] for feature in features]

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """The fraction of the total split gain that each feature contributes.

        A forest averages the fractions of its trees. All are 0 if the model has no split.
        """
        model = self._fitted_model
        gains = [tree.compute_feature_gains() for tree in model.trees]
        if model.algorithm == "forest":
            gains = list(map(normalize_importances, gains))
        return normalize_importances(np.sum(gains, axis=0))

    # Pickling and copying

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduce_estimator(self)

    def __setstate__(self, state: Any) -> None:
        attributes, slots = pickling.split_state(state)
        vars(self).update(attributes or {})
        for name, value in (slots or {}).items():
            setattr(self, name, value)

    # The copy module does not support the state setter that `__reduce__` returns.
    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        duplicate.__setstate__(copy.copy(self.__getstate__()))
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = object.__new__(type(self))
        duplicate.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return duplicate

    @classmethod
    def _encode_fitted_state(cls, state: Any) -> dict[str, Any]:
        """Return the model record of a pickle for `state`, a value of `_fitted_state`."""
        from fasttree._serialization.pickle_codec import encode_pickled_model

        return encode_pickled_model(state)

    @classmethod
    def _decode_fitted_state(cls, record: dict[str, Any]) -> Any:
        from fasttree._serialization.pickle_codec import decode_pickled_model

        return decode_pickled_model(record, pickling.get_model_parameter_defaults(cls))

    # Fitting

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If the fit fails or is interrupted, the previous model is kept.

        Parameters
        ----------
        {X_fit}
        {y_fit}
        {sample_weight}

        Returns
        -------
        self
        """
        self._publish_model(self._fit(X, y, sample_weight))
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> FittedModel:
        """Return the new model, without modifying this estimator."""
        raise NotImplementedError

    def _create_model(
        self, schema: Schema, output_count: int, classes_by_output: Sequence[NDArray[Any]]
    ) -> FittedModel:
        """Return a model that has the current parameters and no trees."""
        parameters = {name: getattr(self, name) for name in self._model_parameter_names}
        name = type(self).__name__
        return FittedModel(
            self._algorithm, name, parameters, schema, output_count, classes_by_output
        )

    def _prepare_training_data(
        self, X: Any, y: Any, sample_weight: Any, previous: FittedModel | None = None
    ) -> TrainingData:
        """Validate and encode the input of a fit.

        In a warm start, the feature types, classes and trees of the `previous` model are kept.
        """
        X = X if isinstance(X, Dataset) else open_input(X)
        weights = validate_sample_weight(sample_weight, X.shape[0])
        output_count = None if previous is None else previous.output_count
        columns = self._validate_output_columns(y, output_count)
        outputs, classes_by_output, weights = self._encode_outputs(
            columns, X.shape[0], weights, previous
        )
        schema, cache, row_indices = encode_features(
            X, self.categorical_features, weights, self._n_jobs, self._inference_options, previous
        )
        model = self._create_model(schema, len(outputs), classes_by_output)
        if previous is not None:
            model = adapt_model_to_schema(previous, schema).replace(parameters=model.parameters)
        sparse = cache.feature_matrix.sparse
        if sparse is not None and not self._supports_sparse_training:
            dense = densify_sparse_matrix(sparse, model.estimator_name)
            cache = TrainingCache(FeatureMatrix(dense))
        targets = make_targets(outputs, weights)
        return TrainingData(model, cache, targets, row_indices, outputs)

    def _validate_output_columns(self, y: Any, expected_count: int | None) -> list[Any]:
        """Split `y` into its columns, of which there must be `expected_count` unless it is None."""
        columns = split_output_columns(y)
        if len(columns) > 1 and not self._supports_multi_output:
            raise ValueError(
                f"{type(self).__name__} takes one target, but y has {len(columns)} columns. "
                "CART and forests take several."
            )
        if expected_count is not None and len(columns) != expected_count:
            raise ValueError(f"The model has {expected_count} outputs, but y has {len(columns)}.")
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,) and not self._supports_multi_output:
            message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
            warnings.warn(
                make_sklearn_compatible_error(DataConversionWarning, message), stacklevel=5
            )
        return columns

    def _encode_outputs(
        self,
        columns: list[Any],
        row_count: int,
        weights: NDArray[np.float64] | None,
        previous: FittedModel | None,
    ) -> EncodedOutputs:
        """Return each output's labels or values, each output's classes, and the final weights."""
        raise NotImplementedError

    def _get_class_weight(self) -> Any:
        """Return the class weights that apply to the entire training set."""
        return getattr(self, "class_weight", None)

    def _create_thread_pool(self, feature_matrix: FeatureMatrix, fit_count: int = 1) -> ThreadPool:
        return ThreadPool(choose_thread_count(self._n_jobs, feature_matrix.work_size * fit_count))

    # SHAP values, saving and export. Their modules are imported on use, to keep imports fast.

    def shap_values(self, X: Any) -> NDArray[np.float64]:
        """Compute exact path-dependent TreeSHAP values.

        Parameters
        ----------
        {X}

        Returns
        -------
        {shap_values}
        """
        model, n_jobs = self._fitted_model, self._n_jobs
        return model.shap_explainer.compute_shap_values(model.convert_input(X, n_jobs), n_jobs)

    @property
    def expected_value_(self) -> Any:
        """The raw prediction that `shap_values` are relative to.

        It is the mean of the leaf values, weighted by their training weight: a float, or an array
        with an element for each class or output.
        """
        return self._fitted_model.shap_explainer.compute_expected_value()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `fasttree.load` reads. The file contains no pickle.

        Parameters
        ----------
        path : str or path-like
            The destination. An existing file is replaced only when the new one is complete.

        Raises
        ------
        TypeError
            If the estimator is of a subclass, or has a parameter or label that a file cannot hold.
        """
        from fasttree._serialization.file_codec import write_model_file

        if not registry.is_registered(type(self)):
            raise TypeError(
                f"A model file holds only fasttree's estimators, not a {type(self).__name__}."
            )
        model = self._fitted_model.replace(estimator_name=type(self).__name__)
        write_model_file(path, model, self.get_params(), registry.get_parameter_defaults)

    def to_sql(
        self,
        dialect: str,
        *,
        probability_of: Any = None,
        output: int | None = None,
        duration_unit: str | None = None,
        allow_jit: bool = False,
    ) -> str:
        """Convert the model to one SQL expression that computes its prediction.

        The expression refers to the training columns by name, or as x0, x1, ... if they had no
        names. NULL is a missing value.

        Parameters
        ----------
        dialect : {"sqlite", "duckdb", "postgres"}
            The database that will evaluate the expression.
        probability_of : class label, optional
            Compute the probability of this class instead of the predicted label.
        output : int, optional
            The index of the output to compute. It is required if there are several outputs.
        duration_unit : {"s", "ms", "us", "ns"}, optional
            For SQLite only: the unit of the integers in columns of durations. By default, it is
            the unit that the library of the training data writes.
        allow_jit : bool, default=False
            For PostgreSQL, a large model is evaluated in a subquery that the JIT does not compile.
            True omits that subquery, as a generated column or an index requires.

        Returns
        -------
        str
            The expression, for use in a SELECT list.
        """
        from fasttree._export.sql.exporter import export_sql

        return export_sql(
            self._fitted_model,
            dialect,
            probability_of=probability_of,
            output=output,
            duration_unit=duration_unit,
            allow_jit=allow_jit,
        )

    def to_onnx(self, *, missing_string: str | None = None) -> "ModelProto":
        """Convert the model to an ONNX graph. This requires the onnx package.

        Parameters
        ----------
        missing_string : str, optional
            The string that you will pass to the graph for a missing value of a text column. By
            default, the inputs may hold None, NaN or pandas' NA, and a model that splits on a
            category such as "None" raises ValueError.

        Returns
        -------
        onnx.ModelProto
            The graph. Its `graph.input` and `graph.output` list the names and types of its tensors.

        Raises
        ------
        ValueError
            If the model is an ID3 or C4.5 tree, or is too large for an ONNX file.
        """
        if not isinstance(missing_string, str | None):
            raise TypeError(f"missing_string must be a str or None, got {missing_string!r}.")
        model = self._fitted_model
        if model.is_multiway:
            raise ValueError(
                "ONNX's trees cannot average over branches for a missing value, as "
                f"{type(self).__name__} does. Use to_sql, or fit a DecisionTreeClassifier."
            )
        try:
            from fasttree._export.onnx.converter import export_onnx
        except ModuleNotFoundError as error:
            raise ImportError("to_onnx needs onnx. Install it with `pip install onnx`.") from error
        return export_onnx(model, missing_string)

    # scikit-learn's tags and metadata routing

    def __sklearn_tags__(self) -> Any:
        return sklearn_compat.make_tags(
            self._estimator_type, supports_multi_output=self._supports_multi_output
        )

    def get_metadata_routing(self) -> Any:
        """Return the metadata that `fit` and `score` request from scikit-learn's meta-estimators.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRequest
        """
        # scikit-learn's `clone` copies the attribute that is named _metadata_request.
        return sklearn_compat.make_metadata_request(
            type(self).__name__, self._fit_metadata_names, getattr(self, "_metadata_request", None)
        )

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        """Configure which metadata scikit-learn's meta-estimators pass to `fit`.

        Parameters
        ----------
        {aliases}

        Returns
        -------
        self
        """
        return self._set_metadata_request("fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        """Configure which metadata scikit-learn's meta-estimators pass to `score`.

        Parameters
        ----------
        {aliases}

        Returns
        -------
        self
        """
        return self._set_metadata_request("score", aliases)

    def _set_metadata_request(self, method: str, aliases: dict[str, bool | str | None]) -> Self:
        request = self.get_metadata_routing()
        sklearn_compat.set_request_aliases(request, method, aliases)
        self._metadata_request = request
        return self


def get_fitted_model(estimator: BaseTreeEstimator) -> FittedModel:
    """Return the current model of `estimator`, or raise NotFittedError."""
    return estimator._fitted_model


def normalize_importances(gains: NDArray[np.float64]) -> NDArray[np.float64]:
    return gains / (gains.sum() or 1)
