"""The algorithm names, and the command-line options for their estimators' parameters."""

import argparse
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import fasttree

ESTIMATOR_NAMES = {  # for classification, and for regression
    "cart": ("DecisionTreeClassifier", "DecisionTreeRegressor"),
    "id3": ("ID3Classifier",),
    "c45": ("C45Classifier",),
    "forest": ("RandomForestClassifier", "RandomForestRegressor"),
    "boosting": ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor"),
}
# --categorical replaces categorical_features, warm_start needs a fitted model, and progress is
# always shown.
EXCLUDED_PARAMETERS = "categorical_features", "warm_start", "verbose"
KEYWORD_VALUES = {"none": None, "true": True, "false": False}
PARAMETER_DEST_PREFIX = "parameter_"


def get_default_parameters(algorithm: str, estimator_name: str) -> dict[str, Any]:
    """Return the estimator's defaults, with a fixed seed and with pruning for CART."""
    defaults = getattr(fasttree, estimator_name)().get_params()
    overrides = {"random_state": 0} | ({"ccp_alpha": "cv"} if algorithm == "cart" else {})
    return {
        name: overrides.get(name, defaults[name])
        for name in defaults
        if name not in EXCLUDED_PARAMETERS
    }


def format_flag(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def parse_parameter_value(text: str) -> Any:
    if text.lower() in KEYWORD_VALUES:
        return KEYWORD_VALUES[text.lower()]
    for parse in (int, float, json.loads):
        with suppress(ValueError):
            return parse(text)
    if "=" in text:
        pairs = (item.rpartition("=") for item in text.split(","))
        return {key.strip(): parse_parameter_value(value) for key, _, value in pairs}
    return list(map(parse_parameter_value, text.split(","))) if "," in text else text


def add_parameter_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "estimator parameters, with the algorithms that accept them and their defaults",
        "They have scikit-learn's meaning. A VALUE is a number, a word, none, a list (1,0,-1), "
        "pairs (yes=5,no=1) or JSON. A slash separates classification and regression defaults.",
    )
    defaults_by_parameter: dict[str, dict[str, list[Any]]] = {}
    for algorithm, estimator_names in ESTIMATOR_NAMES.items():
        for estimator_name in estimator_names:
            for name, default in get_default_parameters(algorithm, estimator_name).items():
                defaults_by_parameter.setdefault(name, {}).setdefault(algorithm, []).append(default)
    for name, defaults_by_algorithm in defaults_by_parameter.items():
        algorithms_by_default: dict[str, list[str]] = {}
        for algorithm, values in defaults_by_algorithm.items():
            algorithms_by_default.setdefault("/".join(dict.fromkeys(map(str, values))), []).append(
                algorithm
            )
        help_text = "; ".join(
            f"{', '.join(items)}: {text.lower()}" for text, items in algorithms_by_default.items()
        )
        argument_options: dict[str, Any] = {"type": parse_parameter_value, "metavar": "VALUE"}
        if all(
            isinstance(value, bool) for items in defaults_by_algorithm.values() for value in items
        ):
            argument_options = {"action": argparse.BooleanOptionalAction}
        group.add_argument(
            format_flag(name),
            dest=PARAMETER_DEST_PREFIX + name,
            default=argparse.SUPPRESS,
            help=help_text,
            **argument_options,
        )


def get_explicit_parameters(
    options: argparse.Namespace, algorithms: Iterable[str]
) -> dict[str, Any]:
    """Return the parameters that were passed. One of `algorithms` must accept each of them."""
    explicit_parameters = {
        name.removeprefix(PARAMETER_DEST_PREFIX): value
        for name, value in vars(options).items()
        if name.startswith(PARAMETER_DEST_PREFIX)
    }
    for name in explicit_parameters:
        supporting_algorithms = [
            algorithm
            for algorithm, estimator_names in ESTIMATOR_NAMES.items()
            if any(
                name in get_default_parameters(algorithm, estimator_name)
                for estimator_name in estimator_names
            )
        ]
        if set(algorithms).isdisjoint(supporting_algorithms):
            raise ValueError(
                f"{format_flag(name)} is a parameter of {' and '.join(supporting_algorithms)} only."
            )
    return explicit_parameters


def make_estimator(
    algorithm: str, explicit_parameters: dict[str, Any], *, is_regression: bool
) -> Any:
    """Create the algorithm's estimator, with the `explicit_parameters` that it accepts."""
    if is_regression and len(ESTIMATOR_NAMES[algorithm]) == 1:
        raise ValueError(f"{algorithm} supports only classification. Pass --task classification.")
    estimator_name = ESTIMATOR_NAMES[algorithm][is_regression]
    defaults = get_default_parameters(algorithm, estimator_name)
    return getattr(fasttree, estimator_name)(
        **{name: explicit_parameters.get(name, defaults[name]) for name in defaults}
    )


def check_parameters_used(explicit_parameters: dict[str, Any], estimators: list[Any]) -> None:
    for name in explicit_parameters:
        if not any(name in estimator.get_params() for estimator in estimators):
            raise ValueError(f"{format_flag(name)} does not apply to this task. See --task.")


def get_required_task(algorithms: Iterable[str]) -> str | None:
    """Return "classification" if none of `algorithms` supports regression, or else None."""
    return "classification" if all(len(ESTIMATOR_NAMES[name]) == 1 for name in algorithms) else None
