"""The fields of a model record that model files and pickles encode in the same way."""

from collections.abc import Iterable

import numpy as np

from fasttree._core.boosting.loss import Loss, get_loss_classes_by_key
from fasttree._core.common.array_validation import check_condition
from fasttree._core.tree.tree import Tree
from fasttree._model.fitted_model import FittedModel
from fasttree._serialization.record_validation import Record, get_supported_name, get_typed_field
from fasttree._serialization.tree_codec import decode_trees

DEFAULT_QUANTILE = 0.5  # the format requires "quantile" for every loss


def decode_model_trees(model: FittedModel, records: Iterable[Record]) -> tuple[Tree, ...]:
    """Decode trees, and check them against the schema, outputs and classes of `model`."""
    trees = decode_trees(records, model.schema, model.value_shape, is_multiway=model.is_multiway)
    if len(model.classes_by_output) > 1:
        # An output with fewer classes than the others is padded with probabilities of 0.
        is_class = np.arange(model.value_shape[1]) < np.array(model.class_counts)[:, None]
        is_valid = all(((tree.value == 0) | ((tree.value > 0) & is_class)).all() for tree in trees)
        check_condition(is_valid, "value does not match the classes")
    return tuple(trees)


def set_single_tree(model: FittedModel, trees: tuple[Tree, ...]) -> FittedModel:
    check_condition(len(trees) == 1, "it does not hold exactly one tree")
    return model.replace(trees=trees)


def set_sub_models(forest: FittedModel, sub_models: list[FittedModel]) -> FittedModel:
    check_condition(sub_models, "a forest has no trees")
    trees = tuple([sub_model.trees[0] for sub_model in sub_models])
    return forest.replace(trees=trees, sub_models=tuple(sub_models))


def encode_loss(loss: Loss) -> Record:
    return {"loss": loss.file_key, "quantile": DEFAULT_QUANTILE, **loss.parameters}


def decode_loss(model: FittedModel, record: Record) -> Loss:
    loss_classes = get_loss_classes_by_key()
    key = get_supported_name(record, "loss", loss_classes, "loss")
    loss_class = loss_classes[key]
    check_condition(0 < get_typed_field(record, "quantile", float) < 1, "quantile is out of range")
    class_count = model.class_counts if model.is_classifier else None
    check_condition(
        loss_class.supports_class_count(class_count), f"the loss {key!r} does not match the classes"
    )
    return loss_class(
        **{name: get_typed_field(record, name, float) for name in loss_class.parameter_names}
    )


def set_boosting_trees(model: FittedModel, trees: tuple[Tree, ...]) -> FittedModel:
    """Return `model`, which has its loss, with `trees`."""
    trees_per_iteration = model.class_counts if model.link == "softmax" else 1
    check_condition(
        trees and len(trees) % trees_per_iteration == 0, "the last iteration is incomplete"
    )
    return model.replace(trees=trees, trees_per_iteration=trees_per_iteration)
