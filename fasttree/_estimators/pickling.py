"""Pickling of estimators as a versioned record, which names no private module or attribute.

The record has the estimator's ordinary state, which is the result of `__getstate__`, and its fitted
model, which is removed from that state and encoded. `restore_estimator` puts the model back before
it calls `__setstate__`, so a subclass that overrides those methods sees the state unchanged.
"""

import copyreg
from collections.abc import Callable
from functools import cache
from typing import Any

from fasttree._utils.pickle_support import (
    STORAGE_MODULE,
    check_pickle_version,
    import_public_module,
    set_module,
)

PICKLE_VERSION = 1
FITTED_STATE_ATTRIBUTE = "_fitted_state"


def reduce_estimator(estimator: Any) -> tuple[Any, ...]:
    """Return the result of `estimator.__reduce__()`."""
    record: dict[str, Any] = {"version": PICKLE_VERSION, "model": None}

    def extract_model(attributes: dict[str, Any]) -> dict[str, Any]:
        if (fitted_state := attributes.pop(FITTED_STATE_ATTRIBUTE, None)) is not None:
            record["model"] = estimator._encode_fitted_state(fitted_state)
        return attributes

    record["state"] = transform_attributes(estimator.__getstate__(), extract_model)
    import_public_module(restore_estimator)
    # The last item is the state setter. It runs after the estimator has been created, so the
    # record may refer to the estimator, as a bound method that is a parameter does.
    create = copyreg.__newobj__  # type: ignore[attr-defined]
    return create, (type(estimator),), record, None, None, restore_estimator


@set_module(STORAGE_MODULE)
def restore_estimator(estimator: Any, record: dict[str, Any]) -> None:
    """Initialize an estimator from the record in its pickle. Only `pickle` calls this.

    Parameters
    ----------
    estimator : estimator
        An instance whose constructor has not run.
    record : dict
        The version of the record, the estimator's attributes and its fitted model.

    Raises
    ------
    ValueError
        If the record needs a newer release, or its trees are invalid.
    """
    estimator.__setstate__(decode_state(type(estimator), record))
    # A parameter that was added after the pickle was written takes its default.
    for name, default in get_model_parameter_defaults(type(estimator)).items():
        if not hasattr(estimator, name):
            setattr(estimator, name, default)


def decode_state(estimator_class: Any, record: dict[str, Any]) -> Any:
    """Return the argument of `__setstate__` for `record`."""
    check_pickle_version(record["version"], PICKLE_VERSION)
    if record["model"] is None:
        return record["state"]
    fitted = {FITTED_STATE_ATTRIBUTE: estimator_class._decode_fitted_state(record["model"])}
    return transform_attributes(record["state"], lambda attributes: attributes | fitted)


def split_state(state: Any) -> tuple[Any, dict[str, Any] | None]:
    """Split the state of an instance into its `__dict__` and its slots, if it has any."""
    if type(state) is tuple and len(state) == 2 and type(state[1]) is dict:
        return state
    return state, None


def transform_attributes(state: Any, transform: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    """Return `state` with `transform` applied to a copy of its `__dict__`.

    A state of a form that a subclass has defined is returned unchanged.
    """
    attributes, slots = split_state(state)
    if type(attributes) is not dict:
        return state
    attributes = transform(attributes.copy())
    return attributes if slots is None else (attributes, slots)


def get_model_parameter_defaults(estimator_class: type) -> dict[str, Any]:
    """Return the defaults of `FittedModel.parameters`, which a subclass does not change."""
    return collect_parameter_defaults(
        next(base for base in estimator_class.__mro__ if "_model_parameter_names" in vars(base))
    )


@cache
def collect_parameter_defaults(estimator_class: Any) -> dict[str, Any]:
    names = estimator_class._model_parameter_names
    return {name: estimator_class._get_parameter_defaults()[name] for name in names}
