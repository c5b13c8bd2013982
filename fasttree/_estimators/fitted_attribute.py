"""The descriptor that exposes a part of the FittedModel as a public attribute of an estimator."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

from fasttree._model.fitted_model import FittedModel

ValueT = TypeVar("ValueT")


class FittedAttribute(Generic[ValueT]):
    """An attribute such as `classes_`, whose value is kept in the estimator's FittedModel.

    `getter` computes the value from the model. Without it, the value is the entry of
    `model.attributes`. The attribute does not exist if the value is None.

    An assignment publishes a copy of the model. `setter` converts the value to the fields to
    replace; without it, the value goes into `model.attributes`, where it takes precedence over
    `getter`. Assignment and deletion also work before the first fit, because scikit-learn's
    `validate_data` does both in the `fit` of a subclass.
    """

    def __init__(
        self,
        docstring: str,
        getter: Callable[[FittedModel], ValueT | None] | None = None,
        setter: Callable[[ValueT], dict[str, Any]] | None = None,
    ) -> None:
        self.__doc__, self.getter, self.setter = docstring, getter, setter

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, estimator: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(self, estimator: object, owner: type | None = None) -> ValueT: ...

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        if not estimator._is_fitted and self.name in vars(estimator):
            return vars(estimator)[self.name]
        model: FittedModel = estimator._published_model
        if self.getter is None or self.name in model.attributes:
            value = model.attributes.get(self.name)
        else:
            value = self.getter(model)
        if value is None:
            raise AttributeError(f"This fitted {model.estimator_name} has no {self.name}.")
        return value

    def __set__(self, estimator: Any, value: ValueT) -> None:
        if not estimator._is_fitted:
            vars(estimator)[self.name] = value
        elif self.setter is None:
            self._store_value(estimator, value)
        else:
            model = estimator._fitted_model
            # A deletion leaves None in `attributes`, which would hide the new value.
            attributes = {key: item for key, item in model.attributes.items() if key != self.name}
            estimator._publish_model(model.replace(attributes=attributes, **self.setter(value)))

    def __delete__(self, estimator: Any) -> None:
        if estimator._is_fitted:
            self._store_value(estimator, None)
        elif vars(estimator).pop(self.name, None) is None:
            raise AttributeError(f"This {type(estimator).__name__} has no {self.name}.")

    def _store_value(self, estimator: Any, value: ValueT | None) -> None:
        model = estimator._fitted_model
        estimator._publish_model(model.replace(attributes={**model.attributes, self.name: value}))
