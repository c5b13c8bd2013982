"""The definitions of a correct result and of a clear error."""

import traceback
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import fasttree
from tests.reference.traversal import traverse_to_leaf

PACKAGE_DIRECTORY = Path(fasttree.__file__).parent


@contextmanager
def suppress_validation_errors():
    """Suppress the errors of fasttree's own `raise` statements, but not those from numpy."""
    try:
        yield
    except (ValueError, TypeError) as error:
        last_frame = traceback.extract_tb(error.__traceback__)[-1]
        if not (
            Path(last_frame.filename).is_relative_to(PACKAGE_DIRECTORY)
            and last_frame.line.startswith("raise ")
        ):
            raise


def predict_reference_value(tree, row, node=0):
    if not tree.is_multiway:
        return tree.value[traverse_to_leaf(tree, row)]
    if tree.is_leaf[node]:
        return tree.value[node]
    x, children = row[tree.feature[node]], list(tree.children(node))
    if x != x:
        weights = tree.weighted_n_node_samples
        return sum(
            weights[child] / weights[node] * predict_reference_value(tree, row, child)
            for child in children
        )
    if not tree.n_levels[node]:
        return predict_reference_value(tree, row, children[int(x > tree.threshold[node])])
    child_by_category = dict(zip(tree.node_levels(node).tolist(), children, strict=True))
    return (
        predict_reference_value(tree, row, child_by_category[x])
        if x in child_by_category
        else tree.value[node]
    )


def compute_raw_prediction(model, X):
    """Return each row's raw predictions, probabilities or values, with outputs side by side."""
    if hasattr(model, "baseline_"):
        return model._raw_predict(X)
    if not hasattr(model, "classes_"):
        return np.column_stack([model.predict(X)])
    probabilities = model.predict_proba(X)
    return np.hstack(probabilities) if isinstance(probabilities, list) else probabilities


def assert_matches_tree_traversal(model, X, X_float):
    """Compare with the reference traversal of `X_float`, in which categories are indices."""
    fitted = model._fitted_model
    trees, trees_per_iteration = fitted.trees, fitted.trees_per_iteration
    baseline, divisor = fitted.baseline, fitted.divisor
    values = np.array(
        [[predict_reference_value(tree, row) for tree in trees] for row in X_float.tolist()]
    )
    if baseline is None:
        class_counts = np.broadcast_to(getattr(model, "n_classes_", 1), model.n_outputs_)
        expected = (
            values[..., np.arange(values.shape[-1]) < class_counts[:, None]].sum(axis=1) / divisor
        )
    else:
        expected = baseline + values.reshape(len(X_float), -1, trees_per_iteration).sum(axis=1)
    tolerance = 1e-12 * abs(values[np.isfinite(values)]).max(initial=0)
    np.testing.assert_allclose(
        compute_raw_prediction(model, X), expected, rtol=1e-12, atol=tolerance
    )
