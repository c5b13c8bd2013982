"""A warm start learns the categories that the first fit did not have."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import fasttree
from fasttree import Dataset
from tests.helpers.estimators import make_all_estimators

ENSEMBLES = [model for model in make_all_estimators() if hasattr(model, "warm_start")]


def make_cities(cities, positive, dtype="str"):
    X = pd.DataFrame({"city": pd.Series(cities * 60, dtype=dtype)})
    return X, X["city"].isin(positive).to_numpy(int)


def continue_fit(model, *arguments):
    parameter = "max_iter" if hasattr(model, "max_iter") else "n_estimators"
    model.set_params(warm_start=True, **{parameter: 5 * getattr(model, parameter)})
    return model.fit(*arguments)


@pytest.mark.parametrize("convert", [pd.DataFrame, Dataset, pl.from_pandas])
@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize("model", ENSEMBLES, ids=repr)
def test_new_categories_are_learned(model, dtype, convert, tmp_path):
    X, y = make_cities(["lima", "oslo"], ["lima"], dtype)
    model = clone(model).fit(convert(X), y)
    X, y = make_cities(["bern", "lima", "oslo", "rome", None], ["bern", "lima"], dtype)
    continue_fit(model, convert(X), y).save(tmp_path / "model")
    for fitted in model, fasttree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(fitted.predict(X).round(), y)


@pytest.mark.parametrize("new_count", [1, 70, 300])
@pytest.mark.parametrize("model", ENSEMBLES, ids=repr)
def test_earlier_trees_and_copies_predict_as_before(model, new_count):
    model = clone(model).fit(*make_cities(["lima", "oslo", "rome", None], ["lima", None]))
    cities = ["lima", "oslo", None, *(f"city{index}" for index in range(new_count))]
    X, y = make_cities(cities, cities[::2])
    original, leaves, predicted = copy.copy(model), model.apply(X), model.predict(X)
    continue_fit(model, X, y)
    assert len(model.schema_.kinds[0].levels) == 3 + new_count
    np.testing.assert_array_equal(model.apply(X)[:, : leaves.shape[1]], leaves)
    np.testing.assert_array_equal(original.predict(X), predicted)
    for estimator in getattr(original, "estimators_", []):
        assert estimator.schema_ is original.schema_


@pytest.mark.parametrize("model", ENSEMBLES, ids=repr)
def test_zero_weight_rows_add_no_category(model):
    model = clone(model).fit(*make_cities(["lima", "oslo"], ["lima"]))
    X, y = make_cities(["bern", "lima", "oslo"], ["lima"])
    continue_fit(model, X, y, X["city"] != "bern")
    assert model.schema_.kinds[0].levels == ("lima", "oslo")


@pytest.mark.parametrize("model", ENSEMBLES, ids=repr)
def test_new_ordered_category_raises(model):
    dtype = pd.CategoricalDtype(["s", "l"], ordered=True)
    model = clone(model).fit(*make_cities(["s", "l"], ["l"], dtype))
    dtype = pd.CategoricalDtype(["s", "m", "l"], ordered=True)
    with pytest.raises(ValueError, match="Column 'city' has the new category 'm'"):
        continue_fit(model, *make_cities(["s", "m", "l"], ["l"], dtype))
    X, y = make_cities(["s", "l"], ["l"], dtype)
    np.testing.assert_array_equal(continue_fit(model, X, y).predict(X).round(), y)


@pytest.mark.parametrize("model", ENSEMBLES, ids=repr)
def test_identifier_stays_ignored(model):
    X, y = make_cities(["lima", "oslo"], ["lima"])
    with pytest.warns(UserWarning, match="'visit' .* identifier"):
        model = clone(model).fit(X.assign(visit=[f"a{index}" for index in X.index]), y)
    continue_fit(model, X.assign(visit=[f"b{index}" for index in X.index]), y)
    assert model.ignored_features_ == ["visit"]
    assert model.schema_.kinds[1].levels == ()


@pytest.mark.parametrize("model", ENSEMBLES, ids=repr)
def test_loaded_model_continues_like_the_original(model, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(400), "city": rng.integers(0, 40, 400).astype(str)})
    y = (X["x"] + rng.normal(0, 0.2, len(X)) > 0.5) * 1
    model = clone(model).set_params(max_depth=1).fit(X, y)
    model.save(tmp_path / "model")
    loaded = continue_fit(fasttree.load(tmp_path / "model").set_params(max_depth=4), X, y)
    continue_fit(model.set_params(max_depth=4), X, y)
    np.testing.assert_array_equal(loaded.apply(X), model.apply(X))


@pytest.mark.parametrize("convert", [pd.DataFrame, Dataset])
@pytest.mark.parametrize("model", ENSEMBLES, ids=repr)
def test_declared_category_is_observed_once_a_warm_start_has_rows_of_it(model, convert):
    dtype = pd.CategoricalDtype(["bern", "lima", "oslo", "rome"])
    X, y = make_cities(["lima", "oslo"], ["lima"], dtype)
    model = clone(model).fit(convert(X), y)
    X, y = make_cities(["bern", "oslo"], ["bern"], dtype)
    continue_fit(model, convert(X), y)
    assert model.schema_.kinds[0].observed_categories == ("bern", "lima", "oslo")


@pytest.mark.parametrize("model", ENSEMBLES, ids=repr)
def test_warm_start_warns_if_it_adds_no_tree(model):
    X, y = make_cities(["Oslo", "Rome"], ["Rome"])
    model = clone(model).set_params(warm_start=True).fit(X, y)
    parameter = "max_iter" if hasattr(model, "max_iter") else "n_estimators"
    with pytest.warns(UserWarning, match=f"without increasing {parameter} does not fit") as caught:
        model.fit(*make_cities(["Oslo", "Lima"], ["Lima"]))
    assert [warning.filename for warning in caught] == [__file__]
