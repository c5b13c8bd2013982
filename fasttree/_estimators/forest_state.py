"""A forest's fitted state, which keeps its immutable model consistent with `estimators_`."""

from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from fasttree._estimators.cart import BaseDecisionTree
from fasttree._input.omitted_categories import merge_schemas
from fasttree._model.fitted_model import FittedModel
from fasttree._utils.caching import cached_property


class ForestState:
    """The model of one fit, and the list of estimators through which users can edit its trees.

    The list is created on first access. From then on, `synchronize_model` compares it with the
    model. It caches the result here and not in the forest, where it could overwrite a refit that
    another thread has just published.
    """

    def __init__(
        self,
        model: FittedModel,
        estimator_class: type[BaseDecisionTree],
        estimators: list[Any] | None = None,
    ) -> None:
        self.model, self.estimator_class = model, estimator_class
        if estimators is not None:
            vars(self)["estimators"] = estimators

    @classmethod
    def from_model(
        cls, model: FittedModel, estimator_class: type[BaseDecisionTree], previous: Self | None
    ) -> Self:
        """Return a state that reuses the estimators of `previous` whose trees `model` keeps."""
        state = cls(model, estimator_class)
        reused_estimators = [] if previous is None else list(vars(previous).get("estimators", ()))
        if (
            reused_estimators
            and get_sub_models(reused_estimators) == model.sub_models[: len(reused_estimators)]
        ):
            new_estimators = state._create_estimators(model.sub_models[len(reused_estimators) :])
            vars(state)["estimators"] = reused_estimators + new_estimators
        return state

    @cached_property
    def estimators(self) -> list[Any]:
        return self._create_estimators(self.model.sub_models)

    def _create_estimators(self, sub_models: Sequence[FittedModel]) -> list[Any]:
        return [self.estimator_class._from_model(model, model.parameters) for model in sub_models]

    def synchronize_model(self) -> FittedModel:
        """Return the model of the trees that are in `estimators`, or raise if they are invalid."""
        model, estimators = self.model, self.__dict__.get("estimators")
        if estimators is None:
            return model
        sub_models = get_sub_models(estimators)
        if sub_models and sub_models == model.sub_models:  # models compare by identity
            return model
        if not sub_models or not all(
            is_compatible_sub_model(model, sub_model) for sub_model in sub_models
        ):
            raise_incompatible_estimators()
        # A loaded forest can gain the categories that its file omitted from the added trees.
        schema = merge_schemas(model.schema, [sub_model.schema for sub_model in sub_models])
        if schema is None:
            raise_incompatible_estimators()
        self.model = model = replace_sub_models(model, sub_models, schema=schema)
        return model

    def get_equivalent_model(self) -> FittedModel | None:
        """Return a model from which `estimators` can be created again, or None if there is none.

        There is none if the list is invalid, or if one of its estimators has a subclass, a changed
        parameter or an extra attribute.
        """
        try:
            model = self.synchronize_model()
        except ValueError:
            return None
        estimators = self.__dict__.get("estimators", [])
        is_unedited = type(estimators) is list and all(map(self._is_unedited, estimators))
        return model if is_unedited else None

    def _is_unedited(self, estimator: Any) -> bool:
        attributes, parameters = vars(estimator), estimator._fitted_state.parameters
        return (
            type(estimator) is self.estimator_class
            and attributes.keys() - parameters.keys() == {"_fitted_state"}
            and all(attributes.get(name) is value for name, value in parameters.items())
        )

    def get_warm_start_model(self) -> FittedModel:
        """Return the result of `synchronize_model`, but allow an empty list of estimators."""
        if "estimators" in vars(self) and len(self.estimators) == 0:
            return replace_sub_models(self.model, ())
        return self.synchronize_model()


def replace_sub_models(
    model: FittedModel, sub_models: tuple[FittedModel, ...], **fields: Any
) -> FittedModel:
    trees = tuple([sub_model.trees[0] for sub_model in sub_models])
    return model.replace(trees=trees, sub_models=sub_models, **fields)


def get_sub_models(estimators: list[Any]) -> tuple[Any, ...]:
    """Return the fitted state of each estimator, or () if one is not a fasttree estimator."""
    try:
        # For a large forest, a property call per tree would cost more than predicting one row.
        return tuple([estimator._fitted_state for estimator in estimators])
    except AttributeError:
        return ()


def is_compatible_sub_model(model: FittedModel, sub_model: object) -> bool:
    """Return whether `sub_model` is a CART model with the outputs and classes of `model`."""
    if not (isinstance(sub_model, FittedModel) and sub_model.algorithm == "cart"):
        return False
    pairs = zip(model.classes_by_output, sub_model.classes_by_output, strict=True)
    return (
        sub_model.output_count == model.output_count
        and sub_model.is_classifier == model.is_classifier
        and all(first is second or np.array_equal(first, second) for first, second in pairs)
    )


def raise_incompatible_estimators() -> NoReturn:
    raise ValueError("estimators_ must hold trees with this forest's columns and classes.")
