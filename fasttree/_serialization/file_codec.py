"""Encoding of a FittedModel and its estimator's parameters as the document of a model file.

Every key is a string literal, except that "parameters" and "fit_parameters" are keyed by the
public parameter names.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.array_validation import check_condition
from fasttree._core.tree.tree import Tree
from fasttree._input.schema import Schema
from fasttree._model.fitted_model import RUNTIME_PARAMETERS, Algorithm, FittedModel, PruningStep
from fasttree._serialization.category_omission import omit_unused_categories
from fasttree._serialization.container import write_document
from fasttree._serialization.model_fields import (
    decode_loss,
    decode_model_trees,
    encode_loss,
    set_boosting_trees,
    set_single_tree,
    set_sub_models,
)
from fasttree._serialization.record_validation import (
    Record,
    check_supported,
    get_array_field,
    get_field,
    get_integer_field,
    get_list_field,
    get_supported_name,
    get_typed_field,
)
from fasttree._serialization.sample_codec import decode_training_sample, encode_training_sample
from fasttree._serialization.schema_codec import decode_schema, encode_schema
from fasttree._serialization.tree_codec import encode_trees_for_file
from fasttree._serialization.value_codec import decode_value, encode_parameter, encode_value
from fasttree._utils.result_table import ResultTable
from fasttree._utils.version import __version__

# Returns the default parameters of the estimator class with the given name.
ParameterDefaultsGetter = Callable[[str], Mapping[str, Any]]

ALGORITHM_BY_ESTIMATOR_NAME: dict[str, Algorithm] = {
    "DecisionTreeClassifier": "cart",
    "DecisionTreeRegressor": "cart",
    "ID3Classifier": "id3",
    "C45Classifier": "c45",
    "RandomForestClassifier": "forest",
    "RandomForestRegressor": "forest",
    "ExtraTreesClassifier": "forest",
    "ExtraTreesRegressor": "forest",
    "HistGradientBoostingClassifier": "boosting",
    "HistGradientBoostingRegressor": "boosting",
}
# The public attribute for each key of "figures". No prediction reads these attributes.
FITTED_ATTRIBUTE_BY_KEY = {
    "max_features": "max_features_",
    "ccp_alpha": "ccp_alpha_",
    "oob_score": "oob_score_",
    "oob_prediction": "oob_prediction_",
    "oob_decision_function": "oob_decision_function_",
    "oob_importances": "oob_importances_",
    "oob_importances_std": "oob_importances_std_",
    "do_early_stopping": "do_early_stopping_",
}
SCORE_ATTRIBUTE_BY_KEY = {"train_score": "train_score_", "validation_score": "validation_score_"}
MAX_OUTPUT_COUNT = 2**31 - 1
MAX_SEED = 2**64 - 1


def write_model_file(
    path: str | os.PathLike[str],
    model: FittedModel,
    parameters: Mapping[str, Any],
    get_defaults: ParameterDefaultsGetter,
) -> None:
    """Write `model` and its estimator's current `parameters`, after checking that they load."""
    record = encode_model(model, parameters)
    try:
        decode_fit_parameters(record, decode_model(record, get_defaults).parameters)
    except ValueError as error:
        raise ValueError(f"This model cannot be saved, as it would not load: {error}.") from error
    write_document(path, record)


def encode_model(model: FittedModel, parameters: Mapping[str, Any]) -> Record:
    record = {"written_by": f"fasttree {__version__}"} | encode_common_fields(model, parameters)
    if fit_parameters := encode_fit_parameters(model, parameters):
        record["fit_parameters"] = fit_parameters
    schema = omit_unused_categories(model.schema, model.trees)
    record |= {"columns": encode_schema(schema), "n_outputs": int(model.output_count)}
    if model.is_classifier:
        record["classes"] = encode_value(list(model.classes_by_output))
    if model.algorithm == "forest":
        return record | encode_forest(model)
    if model.loss is not None:
        record |= encode_loss(model.loss) | {"seed": model.seed, "baseline": model.baseline}
        record |= {key: model.attributes[name] for key, name in SCORE_ATTRIBUTE_BY_KEY.items()}
    if model.is_multiway:
        record["tie_order"] = model.tie_order
    trees = encode_trees_for_file(model.trees, has_random_splits=model.has_random_splits)
    return record | {"trees": trees}


def encode_fit_parameters(model: FittedModel, parameters: Mapping[str, Any]) -> Record:
    """Encode the value at the time of the fit of each parameter that has been changed since."""
    record: Record = {}
    for name, value in model.parameters.items():
        current = parameters[name]
        is_equal_scalar = np.isscalar(value) and type(value) is type(current) and value == current
        if not (value is current or is_equal_scalar or name in RUNTIME_PARAMETERS):
            # A value that a file cannot hold must not prevent saving after it has been replaced.
            with suppress(TypeError):
                record[name] = encode_parameter(value)
    return record


def decode_fit_parameters(record: Record, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters at the time of the fit, given the current `parameters`."""
    fit_parameters = dict(parameters)
    if "fit_parameters" in record:
        for name, value in get_typed_field(record, "fit_parameters", dict).items():
            check_supported(name, parameters, "parameter")
            fit_parameters[name] = decode_value(value)
    return fit_parameters


def decode_model(record: Record, get_defaults: ParameterDefaultsGetter) -> FittedModel:
    """Return the model, whose `parameters` are all those of the estimator's constructor.

    Raise ValueError if `record` is invalid.
    """
    columns = get_typed_field(record, "columns", dict)
    encoded_attributes = get_typed_field(record, "figures", dict)
    if "missing_words" in encoded_attributes:  # the format allows them in either field
        columns["missing_words"] = encoded_attributes.pop("missing_words")
    model = decode_common_fields(record, decode_schema(columns), get_defaults)
    max_output_count = MAX_OUTPUT_COUNT if model.algorithm in ("cart", "forest") else 1
    output_count = get_integer_field(record, "n_outputs", 1, max_output_count)
    is_classifier = model.estimator_name.endswith("Classifier")
    classes = decode_classes(record, output_count) if is_classifier else ()
    model = model.replace(output_count=output_count, classes_by_output=classes)
    if model.algorithm == "forest":
        return decode_forest(model, record, get_defaults)
    if model.algorithm == "boosting":
        return decode_boosted_model(model, record)
    if model.is_multiway:
        order = get_array_field(record, "tie_order", np.int64, model.class_counts).astype(np.intp)
        is_permutation = (np.sort(order) == np.arange(len(order))).all()
        check_condition(is_permutation, "tie_order is not a permutation of the classes")
        model = model.replace(tie_order=order)
    return set_single_tree(model, decode_trees_field(model, record))


def encode_common_fields(model: FittedModel, parameters: Mapping[str, Any]) -> Record:
    """Encode the fields that both the document and each batch of a forest's trees have."""
    if model.estimator_name not in ALGORITHM_BY_ESTIMATOR_NAME:
        raise TypeError(
            f"A model file holds only fasttree's estimators, not a {model.estimator_name}."
        )
    record: Record = {
        "estimator": model.estimator_name,
        "parameters": {name: encode_parameter(value) for name, value in parameters.items()},
        "figures": {
            key: encode_value(model.attributes[name])
            for key, name in FITTED_ATTRIBUTE_BY_KEY.items()
            if model.attributes.get(name) is not None
        },
    }
    if model.is_weighted is not None:
        record["is_weighted"] = model.is_weighted
    if (pruning_table := model.attributes.get("pruning_table_")) is not None:
        record["pruning_table"] = encode_pruning_table(pruning_table)
    return record


def decode_common_fields(
    record: Record, schema: Schema, get_defaults: ParameterDefaultsGetter
) -> FittedModel:
    """Return a model without trees. A parameter that the file lacks takes its default."""
    name = get_supported_name(record, "estimator", ALGORITHM_BY_ESTIMATOR_NAME, "estimator")
    parameters, attributes, is_weighted = dict(get_defaults(name)), {}, None
    for key, value in get_typed_field(record, "parameters", dict).items():
        check_supported(key, parameters, "parameter")
        parameters[key] = decode_value(value)
    for key, value in get_typed_field(record, "figures", dict).items():
        check_supported(key, FITTED_ATTRIBUTE_BY_KEY, "fitted attribute")
        attributes[FITTED_ATTRIBUTE_BY_KEY[key]] = decode_value(value)
    if "is_weighted" in record:
        is_weighted = get_typed_field(record, "is_weighted", bool)
    if "pruning_table" in record:
        pruning_record = get_typed_field(record, "pruning_table", dict)
        attributes["pruning_table_"] = decode_pruning_table(pruning_record)
    algorithm = ALGORITHM_BY_ESTIMATOR_NAME[name]
    return FittedModel(
        algorithm, name, parameters, schema, attributes=attributes, is_weighted=is_weighted
    )


def decode_classes(record: Record, output_count: int) -> list[NDArray[Any]]:
    """Return the array of class labels of each output."""
    classes_by_output: list[Any] = decode_value(get_typed_field(record, "classes", list))
    is_valid = len(classes_by_output) == output_count and all(
        type(classes) is np.ndarray and classes.ndim == 1 and len(classes)
        for classes in classes_by_output
    )
    check_condition(is_valid, "classes does not match the outputs")
    return classes_by_output


def encode_pruning_table(table: ResultTable[PruningStep]) -> Record:
    steps = list(table)
    return {
        "alpha": np.array([step.alpha for step in steps]),
        "n_leaves": np.array([step.n_leaves for step in steps]),
        "loss": np.array([step.loss for step in steps]),
        "standard_error": np.array([step.standard_error for step in steps]),
        "chosen": np.array([step.chosen for step in steps], np.uint8),
    }


def decode_pruning_table(record: Record) -> ResultTable[PruningStep]:
    step_count = len(get_array_field(record, "alpha", np.float64, None))
    *columns, chosen = (
        get_array_field(record, key, np.float64, step_count).copy()
        for key in ("alpha", "n_leaves", "loss", "standard_error", "chosen")
    )
    return ResultTable(PruningStep, [*columns, chosen != 0])


def decode_trees_field(model: FittedModel, record: Record) -> tuple[Tree, ...]:
    return decode_model_trees(model, get_list_field(record, "trees", dict))


def get_batch_key(model: FittedModel) -> tuple[Any, ...]:
    """Return a key that is equal for sub-models that differ only in random_state and the tree."""
    values = [value for name, value in model.parameters.items() if name != "random_state"]
    values += [*model.attributes.values(), model.schema, *model.classes_by_output]
    # Numbers are compared by value, because pickle does not preserve their identity.
    keys = [(type(value), value) if type(value) in (int, float) else id(value) for value in values]
    return model.estimator_name, model.is_weighted, id(model.training_sample), *keys


def encode_forest(forest: FittedModel) -> Record:
    """Encode the batches of sub-models, and each training sample that they refer to once."""
    batches: list[Record] = []
    samples: list[Record] = []
    index_by_sample_id: dict[int, int] = {}
    for _, group in groupby(forest.sub_models, get_batch_key):
        sub_models = list(group)
        first, sample = sub_models[0], sub_models[0].training_sample
        if sample is not None and id(sample) not in index_by_sample_id:
            index_by_sample_id[id(sample)] = len(samples)
            samples.append(encode_training_sample(sample))
        batch = encode_common_fields(first, first.parameters)
        del batch["parameters"]["random_state"]
        batch["random_states"] = [
            encode_value(sub_model.parameters["random_state"]) for sub_model in sub_models
        ]
        batch["sample"] = index_by_sample_id.get(id(sample))
        trees = [sub_model.trees[0] for sub_model in sub_models]
        batch["trees"] = encode_trees_for_file(trees, has_random_splits=first.has_random_splits)
        batches.append(batch)
    return {"samples": samples, "members": batches}


def decode_forest(
    forest: FittedModel, record: Record, get_defaults: ParameterDefaultsGetter
) -> FittedModel:
    samples = list(map(decode_training_sample, get_list_field(record, "samples", dict)))
    expected_name = "DecisionTreeClassifier" if forest.is_classifier else "DecisionTreeRegressor"
    sub_models: list[FittedModel] = []
    for batch in get_list_field(record, "members", dict):
        template = decode_common_fields(batch, forest.schema, get_defaults).replace(
            output_count=forest.output_count, classes_by_output=forest.classes_by_output
        )
        check_condition(
            template.estimator_name == expected_name, f"a sub-estimator is not a {expected_name}"
        )
        if get_field(batch, "sample") is not None:
            sample_index = get_integer_field(batch, "sample", 0, len(samples) - 1)
            template = template.replace(training_sample=samples[sample_index])
        seeds = decode_value(get_typed_field(batch, "random_states", list))
        trees = decode_trees_field(template, batch)
        check_condition(0 < len(trees) == len(seeds), "random_states does not match the trees")
        parameters = template.parameters
        sub_models += [
            template.replace(trees=(tree,), parameters={**parameters, "random_state": seed})
            for tree, seed in zip(trees, seeds, strict=True)
        ]
    return set_sub_models(forest, sub_models)


def decode_boosted_model(model: FittedModel, record: Record) -> FittedModel:
    model = model.replace(loss=decode_loss(model, record))
    model = set_boosting_trees(model, decode_trees_field(model, record))
    baseline = get_array_field(record, "baseline", np.float64, model.trees_per_iteration)
    check_condition(np.isfinite(baseline).all(), "baseline is out of range")
    scores = {
        name: get_array_field(record, key, np.float64, None).astype(np.float64)
        for key, name in SCORE_ATTRIBUTE_BY_KEY.items()
    }
    return model.replace(
        baseline=baseline.astype(np.float64),
        seed=get_integer_field(record, "seed", 0, MAX_SEED),
        attributes={**model.attributes, **scores},
    )
