"""Converts a fitted tree or forest to the corresponding scikit-learn estimator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sklearn.ensemble
import sklearn.tree
from numpy.typing import NDArray
from sklearn.tree import _tree

from fasttree._core.criteria.registry import find_criterion_traits
from fasttree._core.tree.split_types import SplitType
from fasttree._core.tree.tree import Tree
from fasttree._input.feature_types import CategoricalType
from fasttree._input.schema import Schema
from fasttree._model.fitted_model import FittedModel

DEPRECATED_CRITERION_NAMES = {"friedman_mse": "squared_error"}  # in scikit-learn
COPIED_ATTRIBUTE_NAMES = "max_features_", "oob_score_", "oob_prediction_", "oob_decision_function_"


def convert_criterion(name: str) -> str:
    """Return scikit-learn's name for a criterion, or raise ValueError if it has none."""
    traits = find_criterion_traits(name)
    if traits is None or not traits.exists_in_sklearn:
        raise ValueError(
            f"criterion={name!r} cannot be converted, because scikit-learn has no such criterion."
        )
    return DEPRECATED_CRITERION_NAMES.get(name, name)


def create_sklearn_estimator(
    estimator_class: Any, model: FittedModel, parameters: Mapping[str, Any]
) -> Any:
    """Return an `estimator_class` with `parameters` and fitted attributes, but no trees."""
    estimator = estimator_class()
    parameter_names = estimator.get_params().keys() & parameters.keys()
    if "categorical_features" in parameter_names:  # scikit-learn 1.10 and later
        # Every converted split is numeric, so scikit-learn must not encode any column.
        parameter_names.remove("categorical_features")
        estimator.is_categorical_ = None
    estimator.set_params(**{name: parameters[name] for name in parameter_names})
    if not isinstance(estimator.random_state, np.random.RandomState):
        is_seed = isinstance(estimator.random_state, int | np.integer)
        estimator.random_state = int(estimator.random_state) % 2**32 if is_seed else None
    estimator.criterion = convert_criterion(estimator.criterion)
    if isinstance(constraints_by_name := estimator.monotonic_cst, dict):
        names = model.schema.names or range(model.schema.feature_count)
        estimator.monotonic_cst = [constraints_by_name.get(name, 0) for name in names]
    estimator.ccp_alpha = model.attributes.get("ccp_alpha_", estimator.ccp_alpha)
    attributes = {name: model.attributes.get(name) for name in COPIED_ATTRIBUTE_NAMES} | {
        "n_features_in_": model.schema.feature_count,
        "feature_names_in_": model.attributes.get("feature_names_in_", model.feature_names),
        "n_outputs_": model.output_count,
    }
    if model.is_classifier:
        attributes |= {"classes_": model.classes, "n_classes_": model.class_counts}
    vars(estimator).update({name: value for name, value in attributes.items() if value is not None})
    return estimator


def convert_tree(model: FittedModel, parameters: Mapping[str, Any]) -> Any:
    class_name = "DecisionTreeClassifier" if model.is_classifier else "DecisionTreeRegressor"
    estimator = create_sklearn_estimator(getattr(sklearn.tree, class_name), model, parameters)
    tree = model.trees[0].make_temporary_copy()
    nodes = np.zeros(tree.node_count, _tree.NODE_DTYPE)
    nodes["left_child"], nodes["right_child"] = tree.children_left, tree.children_right
    for name in set(nodes.dtype.names) & tree.nodes.keys():
        nodes[name] = tree.nodes[name]
    nodes["threshold"] = compute_numeric_thresholds(tree, model.schema)
    check_float32_thresholds(tree, model.schema, has_random_splits=model.has_random_splits)
    class_counts = np.array(model.class_counts or [1] * model.output_count, np.intp, ndmin=1)
    tree_arguments = [tree.n_features, class_counts, model.output_count]
    if "split_kind" in nodes.dtype.names:  # scikit-learn 1.10 and later
        from sklearn.tree._utils import SPLIT_LEAF, SPLIT_NUMERIC

        nodes["split_kind"] = np.where(tree.is_leaf, SPLIT_LEAF, SPLIT_NUMERIC)
        tree_arguments.append(np.full(tree.n_features, -1, np.intp))  # n_categories: all numeric
    estimator.tree_ = _tree.Tree(*tree_arguments)
    estimator.tree_.__setstate__(
        {
            "max_depth": tree.max_depth,
            "node_count": tree.node_count,
            "nodes": nodes,
            "values": tree.value,
        }
    )
    return estimator


def convert_forest(class_name: str, model: FittedModel, parameters: Mapping[str, Any]) -> Any:
    estimator = create_sklearn_estimator(getattr(sklearn.ensemble, class_name), model, parameters)
    estimator.estimator_ = estimator.estimator
    estimator.estimators_ = [
        convert_tree(sub_model, sub_model.parameters) for sub_model in model.sub_models
    ]
    estimator.n_estimators = len(estimator.estimators_)
    return estimator


def compute_numeric_thresholds(tree: Tree, schema: Schema) -> NDArray[np.float64]:
    """Return each node's threshold, with splits on booleans converted to thresholds on 0 and 1."""
    thresholds = tree.threshold.copy()
    for node in np.flatnonzero(np.isin(tree.feature, list(schema.kinds))).tolist():
        feature = int(tree.feature[node])
        feature_type, listed_categories = schema.kinds[feature], tree.node_levels(node).tolist()
        if (
            not isinstance(feature_type, CategoricalType)
            or feature_type.is_ordered
            or not feature_type.is_boolean
        ):
            description = "a date or duration"
            if isinstance(feature_type, CategoricalType):
                description = (
                    "ordered categories" if feature_type.is_ordered else "a set of categories"
                )
            raise ValueError(
                f"scikit-learn splits only numeric features, but node {node} tests {description}. "
                f"{schema.format_column_label(feature)} would have to be encoded as numbers."
            )
        goes_left = [
            (category in listed_categories) != tree.missing_go_to_left[node] for category in (0, 1)
        ]
        thresholds[node] = [-0.5, 0.5, np.nan, 1.5][goes_left[0] + 2 * goes_left[1]]
        if np.isnan(thresholds[node]):
            raise ValueError(
                f"scikit-learn splits only numeric features, but node {node} tests a set of "
                f"categories. {schema.format_column_label(feature)} has missing values, so it "
                "would have to be encoded as numbers."
            )
    return thresholds


def check_float32_thresholds(tree: Tree, schema: Schema, *, has_random_splits: bool) -> None:
    """Raise ValueError if rounding X to float32 would move a value across a threshold."""
    split_nodes = np.flatnonzero(
        np.isin(tree.split_types, [SplitType.THRESHOLD_SPLIT, SplitType.LARGE_INTEGER_SPLIT])
    )
    neighbor_bits, dtype_kinds = (
        tree.neighbour_bits[split_nodes],
        tree.feature_kinds[tree.feature[split_nodes], None],
    )
    typed_views = [neighbor_bits.view(np.float64), neighbor_bits.view(np.uint64)]
    neighbors = np.select(
        [dtype_kinds == ord("f"), dtype_kinds == ord("u")], typed_views, neighbor_bits
    )
    with np.errstate(over="ignore"):
        rounded = neighbors.astype(np.float32)
    thresholds = tree.threshold[split_nodes]
    crosses_threshold = (rounded[:, 0] > thresholds) | (rounded[:, 1] <= thresholds)
    if has_random_splits:  # only one neighbor of a random threshold is a training value
        crosses_threshold &= ~((rounded == neighbors) & (abs(neighbors) < 2**53)).any(axis=1)
    if crosses_threshold.any():
        node = int(split_nodes[crosses_threshold.argmax()])
        lower, upper = tree.neighbours(node)
        column_label = schema.format_column_label(int(tree.feature[node]))
        raise ValueError(
            f"scikit-learn rounds X to float32, where node {node} could not tell {lower!r} from "
            f"{upper!r}. {column_label} must be fitted as float32."
        )
