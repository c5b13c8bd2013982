"""A forest is the average of the single trees that its seeds and bootstrap samples give."""

import inspect
import pickle

import numpy as np
import pytest
from sklearn import ensemble

import fasttree
from fasttree import (
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fasttree._core.common.tuning import override_tuning
from fasttree.synthetic import continuous
from tests.helpers.assertions import (
    assert_matches_brute_force,
    assert_same_splits,
    assert_same_trees,
)
from tests.helpers.estimators import make_forest
from tests.helpers.random_data import (
    make_random_mixed_frame,
    make_random_stopping_parameters,
    make_random_targets,
    make_random_tree_problem,
    make_random_tuning,
)


def get_trees(forest):
    return [estimator.tree_ for estimator in forest.estimators_]


def get_sample_counts(forest, row_count):
    return [np.bincount(rows, minlength=row_count) for rows in forest.estimators_samples_]


def make_random_forest_problem(rng, row_count):
    criterion, X, y, weights = make_random_tree_problem(rng, row_count, int(rng.integers(1, 14)))
    if rng.random() < 0.4:
        X, X_float, _ = make_random_mixed_frame(rng, row_count, int(rng.choice([3, 9, 300])))
        y = make_random_targets(rng, X_float, criterion)
    return criterion, X, y, weights


@pytest.mark.parametrize("seed", range(300))
def test_trees_match_brute_force_on_their_bootstraps(seed):
    rng = np.random.default_rng([30, seed])
    criterion, X, y, weights = make_random_tree_problem(rng, int(rng.integers(1, 70)), 3)
    parameters = make_random_stopping_parameters(rng)
    with override_tuning(**make_random_tuning(rng)):
        forest = make_forest(criterion, 2, max_features=None, random_state=seed, **parameters)
        forest.fit(X, y, weights)
    for estimator, counts in zip(
        forest.estimators_, get_sample_counts(forest, len(y)), strict=True
    ):
        reference_parameters = parameters | {"tree_seed": estimator.random_state}
        assert_matches_brute_force(
            estimator, X, y, counts * 1.0, reference_parameters, precision=1e-7
        )


@pytest.mark.parametrize("seed", range(250))
def test_each_tree_is_the_single_tree_of_its_seed_and_sample(seed):
    rng = np.random.default_rng([31, seed])
    row_count = int(np.exp(rng.uniform(2, 8.3)))
    criterion, X, y, weights = make_random_forest_problem(rng, row_count)
    forest = make_forest(
        criterion, 2, is_extra=rng.random() < 0.3, **make_random_stopping_parameters(rng)
    )
    forest.set_params(max_features=rng.uniform(0.1, 1.3) % 1 or 1.0, bootstrap=True, n_jobs=3)
    with override_tuning(**make_random_tuning(rng)):
        forest.set_params(random_state=seed, ccp_alpha=rng.choice([0, 0, 0.003])).fit(X, y, weights)
    for estimator, counts in zip(
        forest.estimators_, get_sample_counts(forest, row_count), strict=True
    ):
        # The categories are declared, so the single tree keeps those that its sample lacks.
        single = type(estimator)(**estimator.get_params()).fit(X, y, counts)
        assert_same_splits(estimator, single)
        for name, expected in single.tree_.nodes.items():
            tolerance = 1e-9 * np.nanmax(abs(expected[np.isfinite(expected)]), initial=0)
            np.testing.assert_allclose(
                estimator.tree_.nodes[name], expected, 1e-9, tolerance, err_msg=name
            )


@pytest.mark.parametrize("seed", range(120))
def test_tuning_does_not_change_forest(seed):
    rng = np.random.default_rng([32, seed])
    criterion, X, y, weights = make_random_forest_problem(rng, int(np.exp(rng.uniform(3, 8.5))))
    forest = make_forest(criterion, 3, is_extra=rng.random() < 0.3, random_state=seed, n_jobs=1)
    forest.set_params(max_features="sqrt" if seed % 2 else None)
    expected = get_trees(forest.fit(X, y, weights))
    with override_tuning(**make_random_tuning(rng)):
        forest.set_params(n_jobs=int(rng.choice([2, 8]))).fit(X, y, weights)
    assert_same_trees(get_trees(forest), expected)


@pytest.mark.parametrize("seed", range(100))
def test_random_splits_route_rows_as_in_training(seed):
    rng = np.random.default_rng([33, seed])
    criterion, X, y, weights = make_random_forest_problem(rng, int(rng.integers(2, 300)))
    forest = make_forest(criterion, 2, is_extra=True, random_state=seed).fit(X, y, weights)
    has_weight = slice(None) if weights is None else weights > 0
    for tree, leaves in zip(get_trees(forest), forest.apply(X)[has_weight].T, strict=True):
        counts = np.bincount(leaves, minlength=tree.node_count)
        np.testing.assert_array_equal(counts[tree.is_leaf], tree.n_node_samples[tree.is_leaf])
    # A fully grown random tree separates the same rows as an exact tree.
    exact = forest._sub_estimator_class(criterion=criterion).fit(X, y, weights)
    method = "predict" if criterion == "squared_error" else "predict_proba"
    actual, expected_values = (getattr(model, method)(X)[has_weight] for model in (forest, exact))
    np.testing.assert_allclose(actual, expected_values, 1e-9, 1e-9)


@pytest.mark.parametrize("dtype", ["f4", "i8", "u2"])
def test_random_thresholds_are_uniform_over_range(dtype):
    X = np.array([[100], [101], [1100]], dtype)
    forest = ExtraTreesRegressor(2000, max_depth=1, random_state=0).fit(X, [0, 1, 2])
    thresholds = np.sort([tree.threshold[0] for tree in get_trees(forest)])
    np.testing.assert_allclose(thresholds, np.linspace(100, 1100, 2000), atol=40)


def test_rows_are_drawn_in_proportion_to_their_weights():
    weights = np.array([0, 1, 5, 0, 0.01, 3, 1, 0])
    forest = RandomForestRegressor(1, max_samples=200_000, random_state=0)
    (counts,) = get_sample_counts(forest.fit(np.eye(8), np.arange(8), weights), 8)
    np.testing.assert_allclose(counts / 200_000, weights / weights.sum(), 0.2, 0)
    assert forest.estimators_[0].tree_.weighted_n_node_samples[0] == 200_000


def test_zero_weights_drop_rows_and_equal_weights_have_no_effect():
    X, y, _ = continuous(900)
    weights = np.where(np.arange(900) % 3, 0.222222, 0)
    forest = RandomForestClassifier(30, max_samples=0.5, oob_score=True, random_state=0)
    expected = pickle.loads(pickle.dumps(forest.fit(X[weights > 0], y[weights > 0])))
    assert_same_trees(get_trees(forest.fit(X, y, weights)), get_trees(expected))
    assert forest.oob_score_ == expected.oob_score_


@pytest.mark.parametrize(
    ("class_weight", "tolerance"), [("balanced", 0.05), ("balanced_subsample", 1e-9)]
)
def test_classes_can_be_balanced(class_weight, tolerance):
    X, _, score = continuous(3000)
    forest = RandomForestClassifier(3, max_depth=1, class_weight=class_weight).fit(X, score > 2)
    np.testing.assert_allclose(
        [tree.value[0, 0] for tree in get_trees(forest)], 0.5, atol=tolerance
    )


def test_min_samples_fraction_refers_to_all_rows():
    X, _, y = continuous(1000)
    forest = RandomForestRegressor(5, min_samples_leaf=0.05, random_state=0).fit(X, y)
    assert min(tree.n_node_samples.min() for tree in get_trees(forest)) == 50


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_predictions_and_oob_predictions_are_tree_means(criterion):
    X, _, score = continuous(400)
    y, method = (score.round(), "predict_proba") if criterion == "gini" else (score, "predict")
    forest = make_forest(criterion, 40, min_samples_leaf=2, oob_score=True, random_state=0).fit(
        X, y
    )
    tree_predictions = np.array([getattr(estimator, method)(X) for estimator in forest.estimators_])
    np.testing.assert_allclose(getattr(forest, method)(X), tree_predictions.mean(axis=0))
    is_out_of_bag = np.array(get_sample_counts(forest, 400)) == 0
    expected = ((tree_predictions.T * is_out_of_bag.T).sum(axis=-1) / is_out_of_bag.sum(axis=0)).T
    if criterion == "gini":
        np.testing.assert_allclose(forest.oob_decision_function_, expected)
        votes = forest.oob_decision_function_.argmax(axis=1)
        assert forest.oob_score_ == np.mean(forest.classes_[votes] == y)
    else:
        np.testing.assert_allclose(forest.oob_prediction_, expected)
        assert forest.oob_score_ == pytest.approx(1 - np.mean((y - expected) ** 2) / y.var())
    paths, starts = forest.decision_path(X)
    assert (paths[:, starts[3] : starts[4]] != forest.estimators_[3].decision_path(X)).nnz == 0
    np.testing.assert_allclose(
        forest.feature_importances_,
        np.mean([m.feature_importances_ for m in forest.estimators_], 0),
    )


def test_targets_may_be_huge_or_constant():
    X, _, y = continuous(100)
    forest = RandomForestRegressor(40, oob_importances=True, random_state=0)
    deviations = forest.fit(X, y).oob_importances_std_
    np.testing.assert_allclose(
        forest.fit(X, y * 2.0**400).oob_importances_std_, deviations * 2.0**800
    )
    assert forest.fit(X, [0.1] * 100).score(X, [0.1] * 100) == 1


def test_warm_start_after_truncation_repeats_no_seed():
    X, _, y = continuous(50)
    forest = RandomForestRegressor(10, warm_start=True, random_state=0).fit(X, y)
    del forest.estimators_[:3]
    assert len({tree.random_state for tree in forest.fit(X, y).estimators_}) == 10


def test_warm_start_adds_the_trees_of_a_longer_fit():
    X, y, _ = continuous(500)
    forest = RandomForestClassifier(3, warm_start=True, random_state=5).fit(X, y)
    first_estimator, _ = forest.estimators_[0], forest.predict(X)
    forest.set_params(n_estimators=30, oob_score=True).fit(X, y)
    expected = RandomForestClassifier(**forest.get_params()).fit(X, y)
    assert forest.estimators_[0] is first_estimator
    assert forest.oob_score_ == expected.oob_score_
    np.testing.assert_array_equal(forest.predict_proba(X), expected.predict_proba(X))


def test_warm_start_on_other_rows_keeps_categories_and_classes():
    forest = RandomForestClassifier(1, bootstrap=False, warm_start=True)
    forest.fit([["a"], ["b"], ["c"]], [1, 2, 3]).set_params(n_estimators=2).fit(
        [["c"], ["b"]], [3, 2]
    )
    assert forest.predict_proba([["b"], ["c"]]).tolist() == [[0, 1, 0], [0, 0, 1]]
    with pytest.raises(ValueError, match="class that the model does not know in row 1: 4"):
        forest.set_params(n_estimators=3).fit([["a"], ["b"]], [1, 4])
    assert len(forest.estimators_) == 2


def test_predictions_follow_edits_to_estimators_list():
    X, _, y = continuous(200)
    forest = RandomForestRegressor(5).fit(X, y)
    forest.predict(X)
    forest.estimators_[:] = [single := DecisionTreeRegressor(max_depth=2).fit(X, y)]
    np.testing.assert_array_equal(forest.predict(X), single.predict(X))
    np.testing.assert_array_equal(single.fit(X, -y).predict(X), forest.predict(X))
    forest.estimators_.append(DecisionTreeRegressor().fit(X[:, :3], y))
    with pytest.raises(ValueError, match="this forest's columns"):
        forest.predict(X)


@pytest.mark.parametrize("min_samples_leaf", [1, 5])
@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
def test_pickle_is_under_half_the_size_of_sklearn(task, min_samples_leaf):
    X, _, y = continuous(3000)
    y = y.round() if task == "Classifier" else y
    model, sklearn_model = (
        getattr(library, f"RandomForest{task}")(
            3, min_samples_leaf=min_samples_leaf, random_state=0
        ).fit(X, y)
        for library in (fasttree, ensemble)
    )
    predicted, _ = model.predict(X), model.estimators_[0].tree_.value
    assert len(pickle.dumps(model)) < len(pickle.dumps(sklearn_model)) / 2
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), predicted)


@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees", "HistGradientBoosting"])
def test_parameters_and_defaults_match_sklearn(family, task):
    actual, expected = (
        getattr(library, family + task)().get_params() for library in (fasttree, ensemble)
    )
    assert expected.items() <= actual.items()
    first_parameter_names = (
        next(iter(inspect.signature(getattr(library, family + task)).parameters))
        for library in (fasttree, ensemble)
    )
    assert len(set(first_parameter_names)) == 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_estimators": 0}, "n_estimators must be an integer of at least 1"),
        ({"bootstrap": False, "oob_score": True}, "need bootstrap=True"),
        ({"bootstrap": False, "max_samples": 2}, "need bootstrap=True"),
        ({"max_samples": 0.0}, "max_samples"),
        ({"max_samples": 2**40}, "max_samples"),
        ({"max_samples": 10**4, "oob_score": True}, "none is out of bag"),
        ({"ccp_alpha": "cv"}, "ccp_alpha"),
        ({"max_leaf_nodes": 1}, "max_leaf_nodes"),
        ({"class_weight": "even"}, "class_weight"),
        ({"warm_start": True, "n_estimators": 1}, "at least 2"),
    ],
    ids=str,
)
def test_invalid_parameter_is_named_and_keeps_previous_model(parameters, message):
    forest = RandomForestClassifier(2, bootstrap=False).fit([[1], [2]], [0, 1])
    with pytest.raises(ValueError, match=message):
        forest.set_params(**{"bootstrap": True} | parameters).fit([[1], [2]], [1, 0])
    assert list(forest.predict([[1], [2]])) == [0, 1]


@pytest.mark.parametrize(
    ("model", "ending"),
    [
        (RandomForestRegressor(7), "] 7/7 trees"),
        (fasttree.HistGradientBoostingRegressor(max_iter=4), "] 4/4 iterations"),
    ],
)
def test_progress_is_shown_only_if_verbose(model, ending, capsys):
    model.fit([[1], [2]], [0, 1])
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=1).fit([[1], [2]], [0, 1])
    assert "#" * 30 + ending in capsys.readouterr().err
