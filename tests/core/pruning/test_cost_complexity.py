"""Cost-complexity pruning, at a given alpha and by cross-validation."""

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from sklearn.metrics import roc_auc_score

from fasttree import DecisionTreeClassifier, DecisionTreeRegressor
from fasttree._core.common.tuning import override_tuning
from fasttree._core.data.sampling import assign_stratified_folds
from fasttree._input.labels import validate_class_labels
from fasttree._input.targets import make_targets
from fasttree.synthetic import continuous
from tests.helpers.assertions import assert_same_fitted_tree
from tests.helpers.estimators import BASIC_CRITERIA, make_tree
from tests.helpers.random_data import make_random_mixed_frame


def make_problem(criterion, row_count, seed):
    X, labels, score = continuous(row_count, seed)
    y = score if criterion == "squared_error" else labels + (score > 1)
    return X[:, :6], y, np.random.default_rng(seed).random(row_count) + 0.1


@pytest.mark.parametrize("criterion", BASIC_CRITERIA)
@pytest.mark.parametrize("seed", range(5))
def test_path_and_pruned_trees_match_sklearn(criterion, seed):
    X, y, weights = make_problem(criterion, 2000, seed)
    fasttree_model = make_tree(criterion, min_samples_leaf=30)
    sklearn_model = getattr(sklearn.tree, type(fasttree_model).__name__)(
        criterion=criterion, min_samples_leaf=30
    )
    path, expected = (
        model.cost_complexity_pruning_path(X, y, weights)
        for model in (fasttree_model, sklearn_model)
    )
    np.testing.assert_allclose(path.ccp_alphas, expected.ccp_alphas, atol=1e-12)
    np.testing.assert_allclose(path["impurities"], expected.impurities)
    for alpha in path.ccp_alphas[::4]:
        fasttree_model.set_params(ccp_alpha=alpha).fit(X, y, weights)
        sklearn_model.set_params(ccp_alpha=alpha * (1 + 1e-8)).fit(X, y, weights)
        np.testing.assert_array_equal(
            fasttree_model.tree_.children_right, sklearn_model.tree_.children_right
        )
        np.testing.assert_allclose(fasttree_model.predict(X), sklearn_model.predict(X))


def compute_minimum_cost(tree, node, alpha):
    leaf_cost = tree.impurity[node] * tree.n_node_samples[node] / tree.n_node_samples[0] + alpha
    subtree_cost = sum(compute_minimum_cost(tree, child, alpha) for child in tree.children(node))
    return leaf_cost if tree.is_leaf[node] else min(leaf_cost, subtree_cost)


@pytest.mark.parametrize("seed", range(30))
def test_pruned_tree_has_minimum_cost(seed):
    rng = np.random.default_rng([11, seed])
    X, y = make_random_mixed_frame(rng, 300)[0], rng.integers(0, 3, 300)
    unpruned, alpha = DecisionTreeClassifier().fit(X, y).tree_, rng.random() ** 2 / 100
    model = DecisionTreeClassifier(ccp_alpha=alpha).fit(X, y)
    impurity = np.mean(model.tree_.impurity[model.apply(X)])
    assert impurity + alpha * model.get_n_leaves() == pytest.approx(
        compute_minimum_cost(unpruned, 0, alpha)
    )


@pytest.mark.parametrize("criterion", BASIC_CRITERIA)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_cross_validation_matches_refitting_every_fold(criterion, is_weighted):
    X, y, weights = make_problem(criterion, 150, 0)
    weights = weights if is_weighted else np.ones(150)
    model = make_tree(criterion, ccp_alpha="cv", random_state=7).fit(X, y, weights)
    table = model.pruning_table_.to_frame()
    is_regression = criterion == "squared_error"
    folds = assign_stratified_folds(
        make_targets([y if is_regression else validate_class_labels(y, 150)], None), 10, 7
    )
    assert list(np.bincount(folds)) == [15] * 10

    alphas = [*np.sqrt(table.alpha * table.alpha.shift(-1))[:-1], 1e9]
    y_true = y[:, None] if is_regression else y[:, None] == model.classes_
    predicted = np.empty((len(alphas), *y_true.shape))
    for step, alpha, step_predicted in zip(model.pruning_table_, alphas, predicted, strict=True):
        for fold in range(10):
            is_training = folds != fold
            refitted = make_tree(criterion, ccp_alpha=alpha).fit(
                X[is_training], y[is_training], weights[is_training]
            )
            step_predicted[~is_training] = refitted.tree_.value[refitted.apply(X[~is_training]), 0]
        assert (
            step.n_leaves == make_tree(criterion, ccp_alpha=alpha).fit(X, y, weights).get_n_leaves()
        )

    def estimate_mean(row_losses):
        means = np.average(row_losses, axis=1, weights=weights)
        variances = np.average((row_losses - means[:, None]) ** 2, axis=1, weights=weights)
        return means, np.sqrt(variances / 150)

    row_losses = ((predicted - y_true) ** 2).sum(axis=2)
    losses, _ = estimate_mean(row_losses)
    loss_differences, errors = estimate_mean(row_losses - row_losses[losses.argmin()])
    np.testing.assert_allclose(table.loss, losses)
    np.testing.assert_allclose(table.standard_error, errors, atol=1e-7)
    if is_regression:
        absolute_errors, _ = estimate_mean(abs(predicted - y_true)[:, :, 0])
        is_plausible = loss_differences <= 2 * errors
        is_allowed = is_plausible & (absolute_errors <= 1.5 * absolute_errors[is_plausible].min())
    else:
        rates, rate_errors = estimate_mean(predicted.argmax(axis=2) != y_true.argmax(axis=1))
        is_allowed = rates <= rates.min() + rate_errors[rates.argmin()]
    selected_step = table.iloc[
        min(table.index[loss_differences <= errors][-1], table.index[is_allowed][-1])
    ]
    assert list(table.index[table.chosen]) == [selected_step.name]
    assert (model.ccp_alpha_, model.get_n_leaves()) == (selected_step.alpha, selected_step.n_leaves)
    assert_same_fitted_tree(
        model, make_tree(criterion, ccp_alpha=model.ccp_alpha_).fit(X, y, weights)
    )


@pytest.mark.parametrize("outliers", [[300], [-300], [1000], [300, 300, -400]], ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_cross_validation_fits_step_function_despite_outliers(outliers, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((2000, 1 + seed % 3))
    signal = 10.0 * (X[:, 0] > 0.5)
    y = signal + rng.standard_normal(2000)
    y[: len(outliers)] = outliers
    model = DecisionTreeRegressor(ccp_alpha="cv").fit(X, y)
    assert np.quantile(abs(model.predict(X) - signal), 0.95) < 1
    assert model.get_n_leaves() <= 2 + 4 * len(outliers)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
@pytest.mark.parametrize("seed", range(4))
def test_cross_validation_keeps_split_that_changes_only_probabilities(criterion, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((2000, 4))
    rates = np.where(X[:, 0] > 0.5, 0.35, 0.01)
    model = make_tree(criterion, ccp_alpha="cv").fit(X, rng.random(2000) < rates)
    assert np.mean(abs(model.predict_proba(X)[:, 1] - rates)) < 0.03


def test_cross_validation_keeps_split_on_lending_club(data_directory):
    frame = pd.read_parquet(data_directory / "benchmark" / "lending-club.parquet")
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1] == "bad"
    is_test = np.arange(len(y)) % 4 == 0
    model = DecisionTreeClassifier(ccp_alpha="cv").fit(X[~is_test], y[~is_test])
    assert roc_auc_score(y[is_test], model.predict_proba(X[is_test])[:, 1]) > 0.6


@pytest.mark.parametrize("criterion", BASIC_CRITERIA)
def test_cross_validation_prunes_noise_to_one_leaf(criterion):
    rng = np.random.default_rng(0)
    X, y = rng.random((1000, 4)), rng.integers(0, 3, 1000)
    assert make_tree(criterion, ccp_alpha="cv").fit(X, y).get_n_leaves() == 1


@pytest.mark.parametrize("scale", [2.0**-500, 2.0**490])
@pytest.mark.parametrize("criterion", ["squared_error", "poisson", "absolute_error"])
def test_cross_validation_does_not_depend_on_target_scale(criterion, scale):
    X, _, score = continuous(300)
    y = np.exp(score / 2)
    scaled, expected = (make_tree(criterion, ccp_alpha="cv").fit(X, y * s) for s in (scale, 1))
    assert scaled.get_n_leaves() == expected.get_n_leaves() > 1


def test_cross_validation_is_deterministic_and_improves_accuracy(monkeypatch):
    X, y, _ = continuous(30_000)
    model = DecisionTreeClassifier(ccp_alpha="cv", n_jobs=1).fit(X[:20_000], y[:20_000])
    unpruned = DecisionTreeClassifier().fit(X[:20_000], y[:20_000])
    assert model.score(X[20_000:], y[20_000:]) > unpruned.score(X[20_000:], y[20_000:]) + 0.03
    for element_limit in (0, 10**9):
        monkeypatch.setattr(
            "fasttree._core.pruning.cost_complexity.MAX_FOLD_PARALLEL_ELEMENTS", element_limit
        )
        with override_tuning(max_bin_count=64):
            repeated = DecisionTreeClassifier(ccp_alpha="cv", n_jobs=3).fit(X[:20_000], y[:20_000])
        assert list(repeated.pruning_table_) == list(model.pruning_table_)


@pytest.mark.parametrize("criterion", BASIC_CRITERIA)
@pytest.mark.parametrize("row_count", [1, 2, 5])
def test_cross_validation_with_fewer_rows_than_folds(criterion, row_count):
    X, y = np.arange(row_count)[:, None], np.arange(row_count) % 2
    assert make_tree(criterion, ccp_alpha="cv").fit(X, y).get_n_leaves() == 1


def test_refit_without_cv_removes_pruning_table():
    model = DecisionTreeClassifier(ccp_alpha="cv").fit([[0], [1]], [0, 1])
    assert not hasattr(model.set_params(ccp_alpha=0).fit([[0], [1]], [0, 1]), "pruning_table_")
