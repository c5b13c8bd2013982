"""Every criterion with categories, random splits and pruning, and invalid constraints."""

import itertools

import numpy as np
import pandas as pd
import pytest

import fasttree
from fasttree._core.common.tuning import override_tuning
from fasttree.synthetic import continuous
from tests.helpers.estimators import REGRESSION_CRITERIA, make_booster, make_forest, make_tree
from tests.helpers.random_data import make_random_features, make_random_task, make_random_tuning
from tests.reference import cart
from tests.reference.traversal import group_rows_by_node


def compute_gains(criterion, y, weights, left_masks):
    weights = np.ones(len(y)) if weights is None else weights
    return cart.compute_split_gains(criterion, y, weights, np.array(left_masks))


@pytest.mark.parametrize("seed", range(200))
def test_category_subset_matches_exhaustive_search(seed):
    rng = np.random.default_rng([6, seed])
    codes = rng.integers(-1, rng.integers(2, 7), rng.integers(4, 90))
    codes[:2] = 0, 1
    criterion, y, weights, _ = make_random_task(rng, codes[:, None] % 3)
    weights = None if weights is None else weights + weights.max() / 9
    X = pd.DataFrame({"x": pd.Categorical.from_codes(codes, range(7))})
    with override_tuning(**make_random_tuning(rng)):
        model = make_tree(criterion, max_depth=1).fit(X, y, weights)
    first_category, *categories = np.unique(codes)
    subsets = (
        subset
        for size in range(len(categories))
        for subset in itertools.combinations(categories, size)
    )
    gains, impurity = compute_gains(
        criterion, y, weights, [np.isin(codes, [first_category, *subset]) for subset in subsets]
    )
    if model.get_n_leaves() == 1:
        assert impurity < 1e-25 or gains.max() == -np.inf
    else:
        chosen, _ = compute_gains(criterion, y, weights, [model.apply(X) == 1])
        assert chosen[0] >= gains.max() - 1e-11 * impurity


@pytest.mark.parametrize("seed", range(150))
def test_gains_match_rows_with_random_splits_and_many_categories(seed):
    rng = np.random.default_rng([7, seed])
    X = make_random_features(rng, 80, 4).astype(float)
    X[:, 0] = rng.integers(0, 30, len(X))
    criterion, y, weights, _ = make_random_task(rng, X)
    parameters = {"splitter": ["best", "random"][seed % 2], "categorical_features": [0]}
    weights = np.ones(len(y)) if weights is None else weights + weights.max() / 9
    with override_tuning(**make_random_tuning(rng)):
        model = make_tree(criterion, max_depth=4, random_state=seed, **parameters).fit(
            X, y, weights
        )
    tree = model.tree_
    rows = group_rows_by_node(tree, model.apply(X))
    assert list(map(len, rows)) == list(tree.n_node_samples)
    for node in np.flatnonzero(~tree.is_leaf):
        node_rows = rows[node]
        gains, impurity = compute_gains(
            criterion, y[node_rows], weights[node_rows], [np.isin(node_rows, rows[node + 1])]
        )
        assert abs(tree.gain[node] * weights.sum() - gains[0]) <= 1e-9 * impurity


@pytest.mark.usefixtures("each_split_strategy")
@pytest.mark.parametrize("criterion", REGRESSION_CRITERIA)
@pytest.mark.parametrize("output_count", [1, 2, 8])
def test_outlier_is_isolated_and_other_rows_are_fitted(criterion, output_count):
    X, _, score = continuous(300)
    y = np.exp(np.outer(score / 9, np.arange(1, output_count + 1))).squeeze()
    y[7] = 1e15
    np.testing.assert_allclose(make_tree(criterion).fit(X, y).predict(X), y, 1e-12)


@pytest.mark.parametrize("criterion", ["gini", *REGRESSION_CRITERIA])
def test_cross_validation_prunes_with_any_criterion_and_outputs(criterion):
    rng = np.random.default_rng(0)
    X = rng.random((600, 2))
    y = 1 + 3 * (X > 0.5) + rng.random(X.shape)
    y = y if criterion in REGRESSION_CRITERIA else (X > 0.5) ^ (rng.random(X.shape) < 0.1)
    model = make_tree(criterion, ccp_alpha="cv").fit(X, y)
    assert model.get_n_leaves() == 4
    root_loss = model.pruning_table_[-1].loss
    assert root_loss == pytest.approx(
        0.5 if criterion == "gini" else model.tree_.impurity[0], rel=0.1
    )


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (make_tree("gini", monotonic_cst=[1]), [0, 1, 1], "each of the 2 features"),
        (make_tree("gini", monotonic_cst=[2, 0]), [0, 1, 1], "-1, 0 or 1"),
        (make_tree("gini", monotonic_cst=pd.Series({"k": 0, "x": 1})), [0, 1, 1], "to_dict"),
        (make_tree("gini", monotonic_cst={"z": 1}), [0, 1, 1], r"names \['z'\]"),
        (make_tree("gini", monotonic_cst={"k": 1}), [0, 1, 1], "'k' has categories"),
        (make_booster("log_loss", monotonic_cst=[1, 0]), [0, 1, 2], "one of two classes"),
        (make_tree("poisson", monotonic_cst=[1, 0]), np.ones((3, 2)), "one output"),
        (make_tree("poisson"), [1, -1, 1], "at least 0, which it is not in row 1"),
        (make_forest("poisson", 2), [[1, 0]] * 3, "above 0, in every output"),
        (make_tree("gini"), [[0, 1], [0, None], [1, 1]], "In output 1: y is missing.* row 1"),
        (make_tree("gini", class_weight={0: 1}), np.eye(3), "a dict for each"),
        (fasttree.C45Classifier(), np.eye(3), "takes one target"),
    ],
)
def test_invalid_parameter_or_target_raises(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(pd.DataFrame({"x": [1, 2, 3], "k": list("abc")}), y)
