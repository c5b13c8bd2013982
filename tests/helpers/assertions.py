"""Assertions about fitted trees."""

import numpy as np

from tests.reference.cart import build_reference_tree, compute_node_value


def assert_same_trees(trees, expected_trees):
    for tree, expected in zip(trees, expected_trees, strict=True):
        assert tree.nodes.keys() == expected.nodes.keys()
        for name, array in tree.nodes.items():
            np.testing.assert_array_equal(array, expected.nodes[name], err_msg=name)


def assert_same_fitted_tree(model, expected):
    assert_same_trees([model.tree_], [expected.tree_])


def assert_same_splits(model, expected):
    for name in ("feature", "threshold", "missing_go_to_left"):
        np.testing.assert_array_equal(
            model.tree_.nodes[name], expected.tree_.nodes[name], err_msg=name
        )


def assert_matches_brute_force(model, X, y, weights, parameters, precision=1e-9):
    expected = build_reference_tree(X, y, weights, criterion=model.criterion, **parameters)
    tree = model.tree_
    assert list(zip(tree.feature, tree.threshold, tree.missing_go_to_left, strict=True)) == [
        (node.feature, node.threshold, node.missing_go_to_left) for node in expected
    ]
    assert list(tree.n_node_samples) == [len(node.row_indices) for node in expected]
    impurities = [float(node.impurity) for node in expected]
    np.testing.assert_allclose(tree.impurity, impurities, rtol=precision, atol=1e-24)

    weights = np.ones(len(y)) if weights is None else weights
    for output, output_targets in enumerate(y.reshape(len(y), -1).T):
        value_columns = (
            output_targets == np.unique(output_targets)[:, None]
            if hasattr(model, "classes_")
            else [output_targets]
        )
        values = np.zeros(tree.value.shape[::2])
        for row, node in zip(values, expected, strict=True):
            row[: len(value_columns)] = [
                compute_node_value(
                    model.criterion, value_column[node.row_indices], weights[node.row_indices]
                )
                for value_column in value_columns
            ]
            if not node.value_bounds[0] <= row[-1] <= node.value_bounds[1]:
                row[:] = [
                    1 - np.clip(row[-1], *node.value_bounds),
                    np.clip(row[-1], *node.value_bounds),
                ][-len(row) :]
        np.testing.assert_allclose(tree.value[:, output], values, rtol=1e-11, atol=1e-12)
    node_weights = [weights[node.row_indices].sum() for node in expected]
    np.testing.assert_allclose(tree.weighted_n_node_samples, node_weights, rtol=1e-12)
    leaves = model.apply(X)
    for node_index, node in enumerate(expected):
        assert node.children or (leaves[node.row_indices] == node_index).all()


def assert_valid_tree_structure(tree, schema):
    """Check the preorder layout, features and categories of `tree`, one node at a time."""
    stack, visited_count = [(0, tree.node_count)], 0
    while stack:
        node, end = stack.pop()
        visited_count += 1
        assert tree.subtree_end[node] == end
        children, categories = list(tree.children(node)), tree.node_levels(node).tolist()
        if tree.feature[node] == -2:
            assert (children, categories) == ([], [])
            continue
        assert 0 <= tree.feature[node] < schema.feature_count
        assert len(children) == (len(categories) if tree.is_multiway and categories else 2)
        declared_categories = getattr(schema.kinds.get(tree.feature[node]), "levels", ())
        assert categories == sorted(set(categories) & set(range(len(declared_categories))))
        stack += zip(children, [*children[1:], end], strict=True)
    assert visited_count == tree.node_count
