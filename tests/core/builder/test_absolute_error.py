"""The absolute_error criterion with many categories and with extreme weights."""

import time

import numpy as np

from tests.helpers.estimators import make_tree
from tests.reference import cart


def test_absolute_error_orders_many_categories_by_median():
    categories = np.arange(40).repeat(5)
    y = categories % 2 + 1e3 * (np.arange(200) % 15 == 0)
    model = make_tree("absolute_error", max_depth=1, categorical_features=[0])
    assert list(model.fit(categories[:, None], y).predict(categories[:, None])) == list(
        categories % 2
    )


def test_absolute_error_is_exact_and_subquadratic_if_median_alternates():
    # Rows of large weight alternate between the extremes, so each one moves the median past all
    # rows of small weight.
    def make_data(row_count):
        row_indices, rng = np.arange(row_count), np.random.default_rng(0)
        has_high_weight = (row_indices < row_count // 4) | (row_indices >= row_count * 3 // 4)
        y = np.where(has_high_weight, row_indices % 2 * 20 - 10, 0) + rng.random(row_count)
        return row_indices[:, None], y, np.where(has_high_weight, 1e9, 1.0)

    X, y, weights = make_data(300)
    for parameters in ({}, {"monotonic_cst": [-1]}):
        tree = make_tree("absolute_error", max_depth=2, **parameters).fit(X, y, weights).tree_
        nodes = cart.build_reference_tree(
            X, y, weights, criterion="absolute_error", max_depth=2, **parameters
        )
        assert list(tree.threshold) == [node.threshold for node in nodes]
    start = time.process_time()
    make_tree("absolute_error", max_depth=1).fit(*make_data(400_000))
    assert time.process_time() - start < 10  # quadratic time would take minutes
