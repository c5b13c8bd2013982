"""Predictions of a FittedModel, in the shapes and types that the estimators return.

In each function, `X` is the user's input, and `features` is its converted form.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.boosting.links import apply_inverse_link, prepare_probability_task
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.multiway.duplicate_rows import average_branches_deduplicated
from fasttree._core.predictor.predictor import Predictor
from fasttree._model.fitted_model import FittedModel


class PrecomputedRawPredictions(NamedTuple):
    """Replaces `X` in the calls that a scorer makes to a boosted model during early stopping."""

    raw_predictions: NDArray[np.float64]


def find_terminal_nodes(model: FittedModel, X: Any, n_jobs: int | None) -> NDArray[np.intp]:
    """Return the node at which each row stops, with a column for each tree."""
    return model.predictor.apply(model.convert_input(X, n_jobs), n_jobs)


def predict_values(model: FittedModel, X: Any, n_jobs: int | None) -> NDArray[np.float64]:
    """Return a regressor's predictions, with a column for each output if there are several."""
    if model.loss is not None:
        return apply_inverse_link(model.loss.link, predict_raw(model, X, n_jobs))
    if model.algorithm == "forest":
        return squeeze_outputs(average_leaf_values(model, X, n_jobs))
    leaves, values = find_terminal_nodes(model, X, n_jobs).ravel(), model.trees[0].value
    return values[:, :, 0].take(leaves, axis=0) if model.output_count > 1 else values.take(leaves)


def predict_labels(model: FittedModel, X: Any, n_jobs: int | None) -> NDArray[Any]:
    """Return a classifier's labels, with a column for each output if there are several."""
    if model.algorithm == "boosting":
        return convert_raw_to_labels(model, predict_raw(model, X, n_jobs))
    if model.algorithm == "forest":
        return model.decode_labels(average_leaf_values(model, X, n_jobs).argmax(axis=2))
    tree, features = model.trees[0], model.convert_input(X, n_jobs)
    nodes = model.predictor.apply(features, n_jobs).ravel()
    # A multiway tree's pure nodes have no branches to average and no ties to break.
    if not (tree.is_multiway and tree.impurity.take(nodes).any()):
        return model.decode_labels(tree.majority_class.take(nodes, axis=0))
    probabilities = average_branches_deduplicated(model.predictor, features, nodes, n_jobs)
    return model.decode_labels(select_class_indices(model, probabilities))


def predict_probabilities(model: FittedModel, X: Any, n_jobs: int | None) -> Any:
    """Return an array of shape (rows, classes), or a list of such arrays for several outputs."""
    if model.loss is not None:
        if isinstance(X, PrecomputedRawPredictions):
            return apply_inverse_link(model.link, X.raw_predictions.copy())
        features = model.convert_input(X, n_jobs)
        raw_predictions = repeat_baseline(model, features)
        probabilities, apply_link = prepare_probability_task(model.loss.link, raw_predictions)
        model.predictor.add_predictions(features, raw_predictions, n_jobs, finish=apply_link)
        return probabilities
    if model.algorithm == "forest":
        return split_by_output(model, average_leaf_values(model, X, n_jobs))
    tree, features = model.trees[0], model.convert_input(X, n_jobs)
    nodes = model.predictor.apply(features, n_jobs).ravel()
    if tree.is_multiway:
        return average_branches_deduplicated(model.predictor, features, nodes, n_jobs)
    return split_by_output(model, tree.value.take(nodes, axis=0))


def predict_labels_and_probabilities(
    model: FittedModel, X: Any, n_jobs: int | None
) -> tuple[NDArray[Any], list[NDArray[np.float64]]]:
    """Return the labels, and the probabilities of each output, from one traversal."""
    if model.loss is not None:
        # The link can round different raw predictions to equal probabilities.
        raw_predictions = predict_raw(model, X, n_jobs)
        labels = convert_raw_to_labels(model, raw_predictions)
        return labels, [apply_inverse_link(model.link, raw_predictions)]
    probabilities = predict_probabilities(model, X, n_jobs)
    by_output = probabilities if model.output_count > 1 else [probabilities]
    class_indices = [
        select_class_indices(model, output_probabilities, output_index)
        for output_index, output_probabilities in enumerate(by_output)
    ]
    return model.decode_labels(np.stack(class_indices, axis=1)), by_output


def predict_node(model: FittedModel, node: int) -> tuple[Any, float | None]:
    """Return a single tree's prediction at `node`, and the probability of a single label."""
    tree = model.trees[0]
    if not model.is_classifier:
        values = tree.value[node, :, 0]
        return tuple(values) if model.output_count > 1 else values[0], None
    if model.output_count > 1:
        return tuple(model.decode_labels(tree.majority_class[node : node + 1])[0]), None
    class_index = select_class_indices(model, tree.value[node])[0]
    return model.classes_by_output[0][class_index], tree.value[node, 0, class_index]


def select_class_indices(
    model: FittedModel, probabilities: NDArray[np.float64], output_index: int = 0
) -> NDArray[np.intp]:
    selector = model.get_class_selector(output_index)
    assert selector is not None
    return selector.select_class_indices(probabilities)


def split_by_output(model: FittedModel, probabilities: NDArray[np.float64]) -> Any:
    """Convert an array of shape (rows, outputs, classes) to the form of `predict_proba`."""
    if model.output_count == 1:
        return probabilities[:, 0]
    return [
        probabilities[:, output_index, : len(classes)].copy()
        for output_index, classes in enumerate(model.classes_by_output)
    ]


def squeeze_outputs(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert an array of shape (rows, outputs, 1) to the form of a regressor's `predict`."""
    return values[:, :, 0] if values.shape[1] > 1 else values[:, 0, 0]


def average_leaf_values(model: FittedModel, X: Any, n_jobs: int | None) -> NDArray[np.float64]:
    """Return a forest's mean leaf values, with shape (rows, outputs, classes or 1)."""
    features, predictor = model.convert_input(X, n_jobs), model.predictor
    totals = np.zeros((features.row_count, predictor.raw_output_count))
    predictor.add_predictions(features, totals, n_jobs)
    totals /= len(model.trees)
    return totals.reshape(features.row_count, model.output_count, -1)


def repeat_baseline(model: FittedModel, features: FeatureMatrix) -> NDArray[np.float64]:
    assert model.baseline is not None
    return model.baseline[None].repeat(features.row_count, axis=0)


def predict_raw(model: FittedModel, X: Any, n_jobs: int | None) -> NDArray[np.float64]:
    """Return a boosted model's raw predictions, with shape (rows, trees per iteration)."""
    if isinstance(X, PrecomputedRawPredictions):
        return X.raw_predictions.copy()
    features = model.convert_input(X, n_jobs)
    return model.predictor.add_predictions(features, repeat_baseline(model, features), n_jobs)


def iterate_raw_predictions(
    model: FittedModel, X: Any, n_jobs: int | None
) -> Iterator[NDArray[np.float64]]:
    """Yield the result of `predict_raw` after each boosting iteration."""
    features, tree_count = model.convert_input(X, n_jobs), model.trees_per_iteration
    raw_predictions = repeat_baseline(model, features)
    for start in range(0, len(model.trees), tree_count):
        predictor = Predictor(model.trees[start : start + tree_count], tree_count)
        yield predictor.add_predictions(features, raw_predictions, n_jobs).copy()


def convert_raw_to_labels(model: FittedModel, raw_predictions: NDArray[np.float64]) -> NDArray[Any]:
    is_binary = len(model.classes_by_output[0]) == 2
    return model.decode_labels(
        raw_predictions[:, 0] > 0 if is_binary else raw_predictions.argmax(1)
    )
