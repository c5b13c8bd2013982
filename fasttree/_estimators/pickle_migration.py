"""Loading the pickles of release 0.1.0, which name its private modules and attributes.

While the migration is enabled, `sys.modules` has a stub for each of those modules. A stub resolves
an old name to the current public class, or to a stand-in that translates the old state to the
current pickle record. The old names and keys are literals here, and the current classes are found
by their public paths, so renaming private code does not affect the translation.

An estimator may be of a user's subclass, which the pickle names directly and which may have its
own `__setstate__`. Its state is therefore translated by intercepting the lookup of that method.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from fasttree._estimators.base import BaseTreeEstimator
from fasttree._estimators.pickling import decode_state, transform_attributes
from fasttree._serialization.tree_codec import encode_trees_for_pickle

State = dict[str, Any]
Resolver = Callable[[], Any]

# Both are indexed by the integer ids that 0.1.0 stored.
PACKED_CRITERIA = "gini", "entropy", "squared_error"
LOSS_KEYS = "squared_error", "quantile", "poisson", "gamma", "logistic", "softmax"

# The parameters that 0.1.0 lacked, with the values that reproduce its behavior.
ADDED_PARAMETERS = {"min_samples_category": 1}
# The public fitted attributes that the record stores by name.
FITTED_ATTRIBUTES = (
    "max_features_",
    "ccp_alpha_",
    "pruning_table_",
    "oob_score_",
    "oob_prediction_",
    "oob_decision_function_",
    "oob_importances_",
    "oob_importances_std_",
    "do_early_stopping_",
    "train_score_",
    "validation_score_",
)


# Estimators


def translate_estimator_state(estimator_class: type[BaseTreeEstimator], state: Any) -> Any:
    """Return the current form of the `state` of an estimator, which may be current already."""
    record: State = {"version": 1, "model": None}

    def extract_model(attributes: State) -> State:
        for name, value in ADDED_PARAMETERS.items():
            if name in estimator_class._model_parameter_names:
                attributes.setdefault(name, value)
        if "schema_" in attributes and not {"tree_", "_ensemble_"}.isdisjoint(attributes):
            record["model"] = pop_model_record(estimator_class, attributes)
        return attributes

    record["state"] = transform_attributes(state, extract_model)
    return decode_state(estimator_class, record)


def pop_model_record(estimator_class: type[BaseTreeEstimator], attributes: State) -> State:
    """Remove the fitted attributes of 0.1.0 from `attributes`, and return their model record."""
    schema, classes = attributes.pop("schema_"), attributes.pop("classes_", [])
    fitted_attributes = {
        name: attributes.pop(name)
        for name in FITTED_ATTRIBUTES
        if name in attributes and hasattr(estimator_class, name)
    }
    # These follow from the schema and the classes, unless the user has assigned other names.
    attributes.pop("n_features_in_", None)
    attributes.pop("n_classes_", None)
    feature_names = attributes.pop("feature_names_in_", None)
    if feature_names is not None and list(feature_names) != schema.names:
        fitted_attributes["feature_names_in_"] = feature_names
    record = {
        "algorithm": estimator_class._algorithm,
        "estimator": estimator_class.__name__,
        "parameters": attributes,  # of which the decoder selects the model's parameters
        "attributes": fitted_attributes,
        "columns": schema,
        "n_outputs": attributes.pop("n_outputs_"),
        "classes": classes if isinstance(classes, list) else [classes],
    }
    if record["algorithm"] == "forest":
        del attributes["_ensemble_"]  # a cache of the trees in estimators_
        return record | {"members": [], "estimators": attributes.pop("estimators_")}
    if record["algorithm"] == "boosting":
        loss: State = attributes.pop("_loss_")
        return loss | {
            **record,
            "seed": attributes.pop("_seed_"),
            "baseline": attributes.pop("baseline_"),
            "trees": encode_trees_for_pickle(attributes.pop("_ensemble_")),
        }
    return record | {
        "sample": attributes.pop("_sample_", None),
        "tie_order": attributes.pop("tie_order_", None),
        "trees": encode_trees_for_pickle([attributes.pop("tree_")]),
    }


def set_estimator_state(estimator: Any, set_state: Callable[[Any], None], state: Any) -> None:
    set_state(translate_estimator_state(type(estimator), state))
    # A subclass may have wrapped its attributes in a state of another form.
    attributes = translate_estimator_state(type(estimator), vars(estimator))
    vars(estimator).clear()
    vars(estimator).update(attributes)


def get_estimator_attribute(estimator: Any, name: str) -> Any:
    """Replace `BaseTreeEstimator.__getattribute__` while the migration is enabled."""
    value = super(BaseTreeEstimator, estimator).__getattribute__(name)
    return partial(set_estimator_state, estimator, value) if name == "__setstate__" else value


# Other objects


def translate_packed_tree(
    arrays: State, feature_kinds: Any, category_counts: Any, criterion: int
) -> Any:
    packed_tree_class = resolve_name("fasttree.storage:PackedTree")
    return packed_tree_class(arrays, feature_kinds, category_counts, PACKED_CRITERIA[criterion])


def translate_loss(loss_id: int, quantile: float, factor: float) -> State:
    # The absolute error was the quantile loss of 0.5, with a factor of 2.
    key = "absolute_error" if factor == 2 else LOSS_KEYS[loss_id]
    return {"loss": key, "quantile": float(quantile)}


def translate_bootstrap(state: State) -> State:
    matrix_row_count, checksum = state["fingerprint"]
    return {
        "rows": state["rows"],
        "n_rows": state["n_rows"],
        "n_draws": state["n_draws"],
        "running_shares": state["shares"],
        "n_table_rows": matrix_row_count,
        "targets_checksum": checksum,
        "excludes_heavy_rows": False,
    }


def translate_schema(state: State) -> State:
    keys = "n_features", "names", "kinds", "missing_words"
    return {key: state[key] for key in keys} | {"nanosecond_features": frozenset()}


def translate_categorical_type(state: State) -> State:
    return {
        "levels": state["levels"],
        "has_zone": state["has_zone"],
        "is_ordered": False,
        "is_identifier": False,
        "unobserved": frozenset(),
        "value_type": None,
    }


def translate_result_table(state: State) -> State:
    return {"record_type": state["_record"], "columns": list(state["_columns"].values())}


def translate_dataset_contents(values: Any, shape: tuple[int, int], names: Any) -> State:
    key_by_type: dict[type, str] = {list: "columns", tuple: "csr_matrix"}
    key = key_by_type.get(type(values), "matrix")
    return {"version": 1, "shape": shape, "names": names, key: values}


def translate_categorical_column(
    category_indices: Any, categories: list[Any], *flags: bool
) -> State:
    is_declared, has_time_zone = flags
    return {
        "type": "categorical",
        "indices": category_indices,
        "categories": categories,
        "is_declared": is_declared,
        "has_zone": has_time_zone,
        "is_ordered": False,
    }


def translate_temporal_column(values: Any, has_time_zone: bool) -> State:
    record = {"type": "temporal", "values": values, "has_zone": has_time_zone}
    return record | {"writes_nanoseconds": False}


def translate_numeric_column(values: Any, is_nullable: bool, _category_count: int) -> State:
    return {"type": "numeric", "values": values, "is_nullable": is_nullable}


# Stub modules


def resolve_as(public_path: str) -> Resolver:
    """Resolve an old name to a current definition that accepts the same arguments and state."""
    return partial(resolve_name, public_path)


def translate_arguments(translate: Callable[..., Any]) -> Resolver:
    """Resolve an old class to a stand-in whose instances are `translate(*arguments)`."""
    return lambda: type("StandIn", (), {"__new__": lambda _, *arguments: translate(*arguments)})


def translate_state(public_path: str, translate: Callable[[State], State]) -> Resolver:
    """Resolve an old class to a stand-in whose instances become those of `public_path`."""

    def set_state(instance: Any, state: State) -> None:
        # The unpickler already holds references to `instance`, so it is converted in place.
        object.__setattr__(instance, "__class__", resolve_name(public_path))
        instance.__setstate__(translate(state))

    return lambda: type("StandIn", (resolve_name(public_path),), {"__setstate__": set_state})


def resolve_all_in(module_name: str, *names: str) -> dict[str, Resolver]:
    return {name: resolve_as(f"{module_name}:{name}") for name in names}


def pack_arguments(*arguments: Any) -> tuple[Any, ...]:
    return arguments


CART_NAMES = "DecisionTreeClassifier", "DecisionTreeRegressor"
RESOLVERS_BY_OLD_MODULE: dict[str, dict[str, Resolver]] = {
    "fasttree.cart": resolve_all_in("fasttree", *CART_NAMES)
    | resolve_all_in("fasttree.storage", "PruningStep", "PruningPath"),
    "fasttree.id3": resolve_all_in("fasttree", "ID3Classifier"),
    "fasttree.c45": resolve_all_in("fasttree", "C45Classifier"),
    "fasttree.forest": resolve_all_in(
        "fasttree",
        "RandomForestClassifier",
        "RandomForestRegressor",
        "ExtraTreesClassifier",
        "ExtraTreesRegressor",
    ),
    "fasttree.boosting": resolve_all_in(
        "fasttree", "HistGradientBoostingClassifier", "HistGradientBoostingRegressor"
    ),
    "fasttree.dask.estimators": resolve_all_in("fasttree.dask", *CART_NAMES),
    "fasttree.losses": {"Loss": translate_arguments(translate_loss)},
    "fasttree.measures": resolve_all_in("fasttree", "entropy", "gini", "score_features")
    | resolve_all_in("fasttree.storage", "FeatureScore"),
    "fasttree.report": {
        "Report": translate_state("fasttree.storage:ResultTable", translate_result_table)
    },
    "fasttree._core.tree": resolve_all_in("fasttree.storage", "Tree"),
    "fasttree._core.packed": {"PackedTree": translate_arguments(translate_packed_tree)},
    "fasttree._core.ensemble": {"Ensemble": translate_arguments(lambda trees, _: trees)},
    "fasttree._core.sampling": {
        "Bootstrap": translate_state("fasttree.storage:BootstrapSampler", translate_bootstrap),
        "Fingerprint": translate_arguments(pack_arguments),
        "WholeTable": resolve_as("fasttree.storage:AllRowsSampler"),
    },
    "fasttree._core.sparse": {"SparseRows": translate_arguments(lambda *fields: fields[:3])},
    "fasttree._core.table": {"Vector": translate_arguments(translate_numeric_column)},
    "fasttree.data.columns": {"Times": translate_arguments(translate_temporal_column)},
    "fasttree.data.levels": {"Levels": translate_arguments(translate_categorical_column)},
    "fasttree.data.dataset": {
        "Dataset": resolve_as("fasttree:Dataset"),
        "Contents": translate_arguments(translate_dataset_contents),
    },
    "fasttree.data.schema": {
        "Schema": translate_state("fasttree.storage:Schema", translate_schema)
    },
    "fasttree.data.kinds": {
        "Categories": translate_state(
            "fasttree.storage:CategoricalType", translate_categorical_type
        ),
        "Time": resolve_as("fasttree.storage:TemporalType"),
    },
    "fasttree.data.exceptions": {
        **resolve_all_in("fasttree.exceptions", "NotFittedError", "DataConversionWarning"),
        "recognisable": resolve_as("fasttree.exceptions:make_sklearn_compatible_error"),
    },
    "fasttree.export.rules": {
        **resolve_all_in("fasttree.storage", "Clause", "Rule"),
        "Rules": translate_state(
            "fasttree.storage:RuleList",
            lambda state: {"rules": state["_rules"], "notes": state["_notes"]},
        ),
    },
    "fasttree.export.explain": {
        "Explanation": resolve_as("fasttree.storage:Explanation"),
        "Step": resolve_as("fasttree.storage:ExplanationStep"),
    },
    "fasttree.storage.checks": resolve_all_in("fasttree.storage", "ModelFileError"),
    "fasttree.storage.values": {
        "UnsavedFunction": resolve_as("fasttree.storage:FunctionPlaceholder")
    },
}


def resolve_old_name(module_name: str, name: str) -> Any:
    if name not in RESOLVERS_BY_OLD_MODULE[module_name]:
        raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
    return RESOLVERS_BY_OLD_MODULE[module_name][name]()


def install_hooks(undo_stack: ExitStack) -> None:
    """Install the stub modules and the interception, and push their removal on `undo_stack`."""
    for module_name in RESOLVERS_BY_OLD_MODULE:
        # fasttree._core.tree is the only one that exists. The imports above have loaded it.
        if module_name not in sys.modules:
            sys.modules[module_name] = ModuleType(module_name)
            undo_stack.callback(sys.modules.pop, module_name, None)
        namespace = vars(sys.modules[module_name])
        namespace["__getattr__"] = partial(resolve_old_name, module_name)
        undo_stack.callback(namespace.pop, "__getattr__")
    BaseTreeEstimator.__getattribute__ = get_estimator_attribute  # type: ignore[method-assign]
    undo_stack.callback(delattr, BaseTreeEstimator, "__getattribute__")


HOOK_LOCK = threading.Lock()  # guards the two variables below
HOOK_UNDO_STACK = ExitStack()
active_block_count = 0


@contextmanager
def enable_migration() -> Iterator[None]:
    """Keep the hooks installed while any thread is inside a block."""
    global active_block_count
    with HOOK_LOCK:
        if active_block_count == 0:
            install_hooks(HOOK_UNDO_STACK)
        active_block_count += 1
    try:
        yield
    finally:
        with HOOK_LOCK:
            active_block_count -= 1
            if active_block_count == 0:
                HOOK_UNDO_STACK.close()
