"""ID3 and C4.5 on identifier columns with missing values, which use specialized fast paths."""

import numpy as np
import pandas as pd
import pytest

from fasttree import C45Classifier, ID3Classifier
from fasttree._core.common.tuning import override_tuning
from fasttree._core.multiway import duplicate_rows
from tests.helpers.assertions import assert_same_fitted_tree
from tests.helpers.subprocesses import run_python
from tests.reference.multiway import ReferenceC45, ReferenceID3


def make_problem(seed, identifier_count=80):
    """Return X, each column's category count (0 if numeric), y and weights."""
    rng = np.random.default_rng([14, seed])
    row_count = identifier_count * int(rng.integers(4, 7))
    identifiers = rng.integers(identifier_count, size=row_count)
    class_count = int(rng.integers(2, 4))
    y = rng.integers(class_count, size=identifier_count)[identifiers]
    columns, category_counts = [identifiers], [identifier_count]
    for column_type in rng.choice(["continuous", "integer", "category"], rng.integers(3)):
        is_continuous = column_type == "continuous"
        columns.append(rng.random(row_count) if is_continuous else rng.integers(3, size=len(y)))
        category_counts.append(3 * (column_type == "category"))
        y = np.where((identifiers % 3 == 0) & (columns[-1] > 0.6), 0, y)
    y = np.where(rng.random(row_count) < 0.05, rng.integers(class_count, size=row_count), y)
    X = np.column_stack(columns).astype(float)
    X[rng.random(X.shape) < [0.3, *rng.choice([0, 0.1], X.shape[1] - 1)]] = np.nan
    weights = rng.choice([0, 0.37, 1, 1, 1, 1, 2], row_count) if seed % 2 else np.ones(row_count)
    return X, category_counts, y, weights


def to_frame(X, category_counts):
    return pd.DataFrame(
        {
            index: pd.Categorical.from_codes(np.nan_to_num(x, nan=-1).astype(int), range(count))
            if count
            else x
            for index, (x, count) in enumerate(zip(X.T, category_counts, strict=True))
        }
    )


def count_rows_by_node(tree, X):
    """Return the number of rows of X of which any fraction reaches each node."""
    masks = {0: np.ones(len(X), bool)}
    for node in np.flatnonzero(~tree.is_leaf):
        x, categories = X[:, tree.feature[node]], tree.node_levels(node)
        threshold = tree.threshold[node]
        conditions = [x == value for value in categories] or [x <= threshold, x > threshold]
        for child, condition in zip(tree.children(node), conditions, strict=True):
            masks[child] = masks[node] & (condition | np.isnan(x))
    return [masks[node].sum() for node in range(tree.node_count)]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("estimator_class", "reference_class", "options"),
    [
        (C45Classifier, ReferenceC45, {"prune": False}),
        (C45Classifier, ReferenceC45, {"confidence": 0.5}),
        (ID3Classifier, ReferenceID3, {"max_depth": 3}),
    ],
)
def test_tree_matches_reference(monkeypatch, estimator_class, reference_class, options, seed):
    if seed % 4 < 2:
        monkeypatch.setattr(duplicate_rows, "MIN_BRANCH_VISITS_PER_ROW", 1)
    X, category_counts, y, weights = make_problem(seed)
    frame = to_frame(X, category_counts)
    model = estimator_class(categorical_features=[0], **options).fit(frame, y, weights)
    expected = reference_class(X, category_counts, y, weights).fit(**options)
    assert model.get_n_leaves() == len(expected.collect_leaves())
    assert model.tree_.n_node_samples.tolist() == count_rows_by_node(model.tree_, X[weights > 0])
    probabilities = list(map(expected.predict_probabilities, X[::4]))
    np.testing.assert_allclose(model.predict_proba(frame)[::4], probabilities, atol=1e-9)


@pytest.mark.parametrize("estimator_class", [ID3Classifier, C45Classifier])
@pytest.mark.parametrize("seed", range(6))
def test_result_is_independent_of_threads_and_batch(estimator_class, seed):
    X, category_counts, y, weights = make_problem(seed, identifier_count=1200)
    frame = to_frame(X, category_counts)
    expected = estimator_class(categorical_features=[0], n_jobs=1).fit(frame, y, weights)
    with override_tuning(min_elements_per_thread=1):
        model = estimator_class(categorical_features=[0], n_jobs=4).fit(frame, y, weights)
    assert_same_fitted_tree(model, expected)
    np.testing.assert_array_equal(model.predict_proba(frame)[:40], model.predict_proba(frame[:40]))


@pytest.mark.parametrize(
    ("estimator", "rows_per_identifier", "other_column", "categorical_features"),
    [
        ("C45Classifier", 2, "rng.integers(3, size=n)", [0, 1]),
        ("C45Classifier", 5, "rng.random(n)", [0]),
        ("C45Classifier", 5, "rng.integers(3, size=n)", [0, 1]),
        ("ID3Classifier", 1, "rng.random(n)", [0]),
        ("ID3Classifier", 2, "rng.integers(3, size=n)", [0, 1]),
    ],
)
def test_large_dataset_is_fitted_in_subquadratic_time(
    estimator, rows_per_identifier, other_column, categorical_features
):
    # In quadratic time this takes many minutes, which exceeds the timeout of run_python.
    output = run_python(f"""
        n = 600_000
        identifiers = np.arange(n) // {rows_per_identifier}
        y = rng.integers(2, size=n)[identifiers] ^ (rng.random(n) < 0.05)
        X = np.column_stack([np.where(rng.random(n) < 0.3, np.nan, identifiers), {other_column}])
        model = {estimator}(categorical_features={categorical_features}, n_jobs=1)
        print(model.fit(X, y).score(X, y))
    """)
    assert 0.49 < float(output[0]) < 0.9
