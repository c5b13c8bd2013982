"""The criterion registry, and the features that every registered criterion gets from it.

The tests are parametrized by the registry, so they also cover a criterion that is added to it.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fasttree
from fasttree._core.common.tuning import override_tuning
from fasttree._core.criteria.registry import (
    CLASSIFICATION_CRITERIA,
    CRITERIA,
    CRITERION_IDS,
    REGRESSION_CRITERIA,
    find_criterion_traits,
    get_criterion_traits,
)
from tests.helpers.assertions import assert_same_fitted_tree

PACKAGE_DIRECTORY = Path(fasttree.__file__).parent

for_each_criterion = pytest.mark.parametrize(
    "traits",
    [traits for traits in CRITERIA if traits.name in CRITERION_IDS],
    ids=lambda traits: traits.name,
)


def make_estimator(traits, family="DecisionTree", **parameters):
    name = family + ("Classifier" if traits.is_classification else "Regressor")
    return getattr(fasttree, name)(criterion=traits.name, random_state=0, **parameters)


def make_dataset(traits):
    """Return X with a categorical feature and missing values, y and sample weights."""
    rng = np.random.default_rng(0)
    x, categories = rng.random(400), rng.integers(6, size=400)
    y = 1 + (x > 0.5) + 2 * (categories % 2) + 0.1 * rng.random(400)
    X = pd.DataFrame({"x": np.where(x < 0.1, np.nan, x), "category": pd.Categorical(categories)})
    return X, y.astype(int) if traits.is_classification else y, 0.5 + rng.random(400)


def test_ids_index_the_registry():
    assert [get_criterion_traits(index).id for index in range(len(CRITERIA))] == [
        *range(len(CRITERIA))
    ]


def test_names_and_aliases_are_unique():
    names = [name for traits in CRITERIA for name in (traits.name, traits.alias) if name]
    assert len(names) == len(set(names))


def test_ids_in_released_pickles_are_unchanged():
    assert [traits.name for traits in CRITERIA[:3]] == ["gini", "entropy", "squared_error"]


def test_aliases_resolve_to_their_criteria():
    assert CLASSIFICATION_CRITERIA["log_loss"] == CLASSIFICATION_CRITERIA["entropy"]
    assert REGRESSION_CRITERIA["friedman_mse"] == REGRESSION_CRITERIA["squared_error"]


@pytest.mark.parametrize("name", ["newton", "unknown", None, ["gini"]])
def test_find_criterion_traits_returns_none_for_other_values(name):
    assert find_criterion_traits(name) is None


def test_only_the_registry_compares_criteria():
    comparison = re.compile(r"""criterion["\]]* *([=!<>]=|[<>] |(not )?in \() *["A-Z]""")
    paths = [
        path
        for path in PACKAGE_DIRECTORY.rglob("*.p*")
        if path.suffix in (".py", ".pyx", ".pxd") and comparison.search(path.read_text("utf-8"))
    ]
    assert {path.name for path in paths} <= {"criterion.pxd"}


@for_each_criterion
@pytest.mark.parametrize(
    ("family", "parameters"),
    [
        ("DecisionTree", {}),
        ("DecisionTree", {"ccp_alpha": "cv"}),
        ("RandomForest", {"n_estimators": 5}),
        ("ExtraTrees", {"n_estimators": 5}),
    ],
)
def test_criterion_fits_saves_and_loads(traits, family, parameters, tmp_path):
    X, y, weights = make_dataset(traits)
    model = make_estimator(traits, family, **parameters).fit(X, y, weights)
    assert model.score(X, y) > 0.98
    model.save(tmp_path / "model")
    loaded = fasttree.load(tmp_path / "model")
    assert loaded.criterion == traits.name
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)


@for_each_criterion
def test_tree_does_not_depend_on_the_splitter(traits):
    X, y, weights = make_dataset(traits)
    expected = make_estimator(traits).fit(X, y, weights)
    with override_tuning(max_presorted_rows=1):
        assert_same_fitted_tree(make_estimator(traits).fit(X, y, weights), expected)


@for_each_criterion
def test_display_names_the_predicted_statistic(traits):
    X, y, weights = make_dataset(traits)
    model = make_estimator(traits, max_depth=2).fit(X, y, weights)
    assert "category" in model.to_text()
    assert ("median" in model.to_text()) == traits.uses_medians


@for_each_criterion
def test_to_sklearn_requires_a_criterion_of_sklearn(traits):
    pytest.importorskip("sklearn")
    X, y, _ = make_dataset(traits)
    X = X[["x"]].fillna(0)
    model = make_estimator(traits, max_depth=2).fit(X, y)
    if traits.exists_in_sklearn:
        assert model.to_sklearn().criterion == traits.name
    else:
        with pytest.raises(ValueError, match="scikit-learn has no such criterion"):
            model.to_sklearn()
