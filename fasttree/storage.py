"""Saving and loading models without pickle, and opening the pickles of release 0.1.0.

This module also exports the classes that pickles refer to, such as `Tree`, `Schema` and `Rule`, and
the function `restore_estimator`. Their names are stable across releases.
"""

import os
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fasttree._estimators.base import BaseTreeEstimator

__all__ = ["ModelFileError", "enable_pickle_migration", "load", "save"]

# The defining module of each name that pickles refer to. Every pickle imports this module, so all
# of its imports are lazy.
_MODULE_BY_PICKLED_NAME = {
    "AllRowsSampler": "fasttree._core.data.sampling",
    "BootstrapSampler": "fasttree._core.data.sampling",
    "CategoricalType": "fasttree._input.feature_types",
    "Clause": "fasttree._export.display.rules",
    "Explanation": "fasttree._export.display.explanation",
    "ExplanationStep": "fasttree._export.display.explanation",
    "FeatureScore": "fasttree._estimators.feature_scores",
    "FunctionPlaceholder": "fasttree._serialization.value_codec",
    "PackedTree": "fasttree._core.tree.packed_tree",
    "PruningPath": "fasttree._estimators.cart",
    "PruningStep": "fasttree._model.fitted_model",
    "ResultTable": "fasttree._utils.result_table",
    "Rule": "fasttree._export.display.rules",
    "RuleList": "fasttree._export.display.rules",
    "Schema": "fasttree._input.schema",
    "TemporalType": "fasttree._input.feature_types",
    "Tree": "fasttree._core.tree.tree",
    "restore_estimator": "fasttree._estimators.pickling",
}
_MODULE_BY_ALGORITHM = {
    "cart": "fasttree._estimators.cart",
    "id3": "fasttree._estimators.multiway",
    "c45": "fasttree._estimators.multiway",
    "forest": "fasttree._estimators.forest",
    "boosting": "fasttree._estimators.gradient_boosting",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_PICKLED_NAME:
            raise AttributeError(f"module 'fasttree.storage' has no attribute {name!r}")
        module = import_module(_MODULE_BY_PICKLED_NAME[name])
        definition = globals()[name] = getattr(module, name)
        return definition


class ModelFileError(ValueError):
    """Raised by `load` for a file that is not a model, is damaged, or needs a newer release."""


def save(model: "BaseTreeEstimator", path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file that `load` reads. The file contains no pickle.

    Parameters
    ----------
    model : estimator
        A fitted estimator of one of fasttree's classes.
    path : str or path-like
        The destination. An existing file is replaced only when the new one is complete.

    Raises
    ------
    NotFittedError
        If `model` is not fitted.
    TypeError
        If `model` is of a subclass, or has a parameter or label that a file cannot hold.
    """
    from fasttree._estimators.base import BaseTreeEstimator

    BaseTreeEstimator.save(model, path)


@cache
def _import_estimator_class(name: str) -> "type[BaseTreeEstimator]":
    """Return the estimator class `name`, without importing the modules of other algorithms."""
    from fasttree._serialization.file_codec import ALGORITHM_BY_ESTIMATOR_NAME

    module_name = _MODULE_BY_ALGORITHM[ALGORITHM_BY_ESTIMATOR_NAME[name]]
    estimator_class: type[BaseTreeEstimator] = getattr(import_module(module_name), name)
    return estimator_class


def load(path: str | os.PathLike[str]) -> "BaseTreeEstimator":
    """Read a model that `save` wrote. The file is validated, and no code in it is run.

    Parameters
    ----------
    path : str or path-like
        The model file, from this release or an earlier one.

    Returns
    -------
    estimator
        A fitted estimator with the class and parameters of the saved one. Categories that no
        split uses may be None in its `schema_`, and a callable parameter must be set again
        before the next fit.

    Raises
    ------
    ModelFileError
        If the file is not a model file, is damaged, or needs a newer release or a module that
        is not available.
    OSError
        If the file cannot be read.
    """
    from fasttree._serialization.container import read_document
    from fasttree._serialization.file_codec import decode_fit_parameters, decode_model
    from fasttree._serialization.record_validation import UnsupportedRecordError

    file_name = repr(os.fspath(path))
    with open(path, "rb") as file:
        try:
            record = read_document(file)
            model = decode_model(
                record, lambda name: _import_estimator_class(name)._get_parameter_defaults()
            )
            fit_parameters = decode_fit_parameters(record, model.parameters)
        except UnsupportedRecordError as error:
            raise ModelFileError(f"Cannot load {file_name}: {error}.") from None
        except ValueError as error:
            raise ModelFileError(f"The model file {file_name} is damaged: {error}.") from error
    estimator_class = _import_estimator_class(model.estimator_name)
    fit_parameters = {name: fit_parameters[name] for name in estimator_class._model_parameter_names}
    estimator: BaseTreeEstimator = estimator_class._from_model(
        model.replace(parameters=fit_parameters), model.parameters
    )
    return estimator


def enable_pickle_migration() -> AbstractContextManager[None]:
    """Return a context manager inside which pickles written by fasttree 0.1.0 can be loaded.

    Those pickles refer to private modules that later releases do not have. Inside the `with`
    block, `pickle` and `joblib` convert their estimators, trees, schemas, rules and Datasets to
    the current classes, also within a Pipeline or any other object. Pickle the result again to
    get a file that loads without the block.

    Returns
    -------
    context manager
        Blocks may be nested, and several threads may enter them. The migration is enabled for
        the entire process until the last block ends. Other pickles load as usual meanwhile.

    Examples
    --------
    >>> with fasttree.storage.enable_pickle_migration():  # doctest: +SKIP
    ...     model = joblib.load("model.joblib")
    >>> joblib.dump(model, "model.joblib")  # doctest: +SKIP
    """
    from fasttree._estimators.pickle_migration import enable_migration

    return enable_migration()
