"""Encoding of a FittedModel as the model record of a pickle.

Unlike a model file, this record is lossless, and users' values are left to `pickle`. The schema and
the training sample stay objects, so that models which share them still do after unpickling. Trees
are validated as they are in a file.
"""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from fasttree._core.common.array_validation import check_condition
from fasttree._model.fitted_model import FittedModel
from fasttree._serialization.model_fields import (
    decode_loss,
    decode_model_trees,
    encode_loss,
    set_boosting_trees,
    set_single_tree,
    set_sub_models,
)
from fasttree._serialization.record_validation import Record
from fasttree._serialization.tree_codec import copy_tree_arrays, encode_trees_for_pickle


def encode_pickled_model(model: FittedModel) -> Record:
    record = encode_common_fields(model)
    record |= {"parameters": model.parameters, "attributes": model.attributes}
    if model.algorithm == "forest":
        groups = groupby(model.sub_models, get_batch_key)
        return record | {"members": [encode_batch(list(group)) for _, group in groups]}
    if model.loss is not None:
        record |= encode_loss(model.loss) | {"seed": model.seed, "baseline": model.baseline}
    return record | {"trees": encode_trees_for_pickle(model.trees)}


def get_batch_key(model: FittedModel) -> tuple[Any, ...]:
    """Return a key that is equal for sub-models that have the same common fields."""
    shared_objects = model.schema, model.training_sample, *model.classes_by_output
    return model.estimator_name, model.is_weighted, *map(id, shared_objects)


def encode_batch(sub_models: list[FittedModel]) -> Record:
    return encode_common_fields(sub_models[0]) | {
        "parameters": [sub_model.parameters for sub_model in sub_models],
        "attributes": [sub_model.attributes for sub_model in sub_models],
        "trees": encode_trees_for_pickle([sub_model.trees[0] for sub_model in sub_models]),
    }


def encode_common_fields(model: FittedModel) -> Record:
    record = {
        "algorithm": model.algorithm,
        "estimator": model.estimator_name,
        "columns": model.schema,
        "n_outputs": model.output_count,
        "classes": list(model.classes_by_output),
    }
    optional_fields = {
        "is_weighted": model.is_weighted,
        "sample": model.training_sample,
        "tie_order": model.tie_order,
    }
    return record | {key: value for key, value in optional_fields.items() if value is not None}


def decode_pickled_model(
    record: Record,
    defaults: Mapping[str, Any],
    sub_model_defaults: Mapping[str, Any] | None = None,
) -> FittedModel:
    """Return the model of `record`, or raise ValueError if its trees do not match it.

    `defaults` has the names of the model's parameters, and the value of any that `record` lacks.
    `sub_model_defaults` has the same for the trees of a forest.
    """
    model = decode_common_fields(record).replace(
        parameters=select_parameters(record["parameters"], defaults),
        attributes=record["attributes"],
    )
    if "estimators" in record:  # a forest that takes its trees from these
        return model
    if model.algorithm == "forest":
        sub_models = []
        for batch in record["members"]:
            sub_models += decode_batch(batch, model, sub_model_defaults or {})
        return set_sub_models(model, sub_models)
    trees = decode_model_trees(model, map(copy_tree_arrays, record["trees"]))
    if model.algorithm != "boosting":
        return set_single_tree(model, trees)
    loss = decode_loss(model, record)
    model = model.replace(loss=loss, seed=record["seed"], baseline=record["baseline"])
    return set_boosting_trees(model, trees)


def decode_batch(
    batch: Record, forest: FittedModel, defaults: Mapping[str, Any]
) -> list[FittedModel]:
    template = decode_common_fields(batch)
    check_condition(
        template.algorithm == "cart"
        and template.value_shape == forest.value_shape
        and template.schema.feature_count == forest.schema.feature_count,
        "a tree does not match its forest",
    )
    trees = decode_model_trees(template, map(copy_tree_arrays, batch["trees"]))
    return [
        template.replace(
            trees=(tree,), parameters=select_parameters(parameters, defaults), attributes=attributes
        )
        for tree, parameters, attributes in zip(
            trees, batch["parameters"], batch["attributes"], strict=True
        )
    ]


def select_parameters(parameters: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {name: parameters.get(name, default) for name, default in defaults.items()}


def decode_common_fields(record: Record) -> FittedModel:
    """Return the model of `record` without its parameters, attributes and trees."""
    return FittedModel(
        record["algorithm"],
        record["estimator"],
        {},
        record["columns"],
        record["n_outputs"],
        record["classes"] or (),
        is_weighted=record.get("is_weighted"),
        training_sample=record.get("sample"),
        tie_order=record.get("tie_order"),
    )
