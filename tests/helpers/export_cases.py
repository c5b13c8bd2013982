"""Models and rows that are difficult to export, for the tests of SQL, ONNX and display."""

import copy
import datetime as dt
from functools import cache

import numpy as np
import pandas as pd

import fasttree
from fasttree import (
    DecisionTreeClassifier,
)
from fasttree._core.tree.tree import Tree
from tests.helpers.estimators import make_booster, make_forest, make_tree

SPECIAL_STRINGS = [
    'say "hi"',
    "it's",
    "a,b",
    "two\nlines",
    "<script>alert(1)</script>",
    "西瓜",
    "back\\",
    "`tick`",
    "'); DROP TABLE t; --",
    "{0} %s ? $1 :x",
    " /* ",
    "select",
    "true",
    "ft_1",
    "FT_step1",
    "prediction",
]
BINARY_ESTIMATOR_FACTORIES = {
    "tree": lambda: make_tree("gini"),
    "regression tree": lambda: make_tree("squared_error"),
    "forest": lambda: make_forest("gini", 4, min_samples_leaf=3, random_state=0),
    "extra trees": lambda: make_forest(
        "squared_error", 3, is_extra=True, max_depth=5, random_state=0
    ),
    "median tree": lambda: fasttree.DecisionTreeRegressor(criterion="absolute_error", max_depth=4),
    "poisson forest": lambda: fasttree.RandomForestRegressor(
        3, criterion="poisson", max_depth=4, random_state=0
    ),
    "boosting": lambda: make_booster("log_loss", max_iter=3, min_samples_leaf=4, max_depth=4),
    "poisson": lambda: make_booster("poisson", max_iter=3, min_samples_leaf=4, max_depth=4),
}
ESTIMATOR_FACTORIES = BINARY_ESTIMATOR_FACTORIES | {
    "id3": fasttree.ID3Classifier,
    "c45": fasttree.C45Classifier,
}


def make_mixed_dtype_frame(rng, row_count, word_count):
    """Return a frame with every column type. A larger `word_count` adds unseen categories."""
    X = pd.DataFrame(
        {
            "real": rng.standard_normal(row_count) * 10.0 ** rng.integers(-3, 4, row_count),
            "extremes": rng.choice([-np.inf, -1.5, -0.0, 0.0, 0.0015, np.inf], row_count),
            "float32": rng.standard_normal(row_count).round(1).astype("f4"),
            "count": pd.array(rng.integers(-5, 5, row_count), "Int64"),
            "word": rng.choice(SPECIAL_STRINGS[:word_count], row_count),
            "flag": pd.array(rng.random(row_count) < 0.5, "boolean"),
            "when": (1_700_000_000_000_000 + rng.integers(0, 10**13, row_count)).astype("M8[us]"),
            "duration": rng.integers(-(10**11), 10**11, row_count).astype("m8[us]"),
        }
    )
    return X.mask(rng.random(X.shape) < rng.choice([0, 0.15], X.shape[1]))


def make_mixed_dtype_case(make_estimator, class_count, seed):
    """Return a fitted model, and its training rows, new rows and rows adjacent to thresholds."""
    rng = np.random.default_rng(seed)
    X, new_rows = make_mixed_dtype_frame(rng, 90, 6), make_mixed_dtype_frame(rng, 90, 8)
    y = (rng.integers(0, class_count, len(X)) + (X["word"] == "it's")) % class_count
    model = make_estimator().fit(X, y)
    new_rows = new_rows.mask(rng.random(new_rows.shape) < 0.2)
    boundary_rows = pd.concat([X] * 3, ignore_index=True)
    for name in "real", "extremes":
        thresholds = collect_thresholds(model, X.columns.get_loc(name))
        if len(thresholds):
            boundary_rows[name] = rng.choice(add_adjacent_floats(thresholds), len(boundary_rows))
    return model, pd.concat([X, new_rows, boundary_rows], ignore_index=True)


def make_ordered_category_case(make_estimator, seed):
    """Return a model fitted on ordered categoricals, and rows with absent and unseen categories."""
    rng = np.random.default_rng(seed)
    orders = {"word": SPECIAL_STRINGS[:9], "grade": [5, 4, 3, 2, 1], "flag": [False, True]}
    codes = {name: rng.integers(-1, len(order), 300) for name, order in orders.items()}
    X = pd.DataFrame(
        {name: pd.Categorical.from_codes(codes[name], orders[name], True) for name in orders}
    )
    y = (codes["word"] // 2 + (codes["grade"] < 0) + (codes["grade"] > 2) + codes["flag"]) % 3
    is_training = ~np.isin(codes["word"], [0, 4, 8])
    model = make_estimator().fit(X[is_training], y[is_training])
    X = X.astype({"word": "str", "grade": "Int64", "flag": "boolean"})
    X.loc[::10, "word"], X.loc[::7, "grade"] = "unseen", 0
    return model, X


def collect_thresholds(model, feature):
    return np.concatenate(
        [tree.threshold[tree.feature == feature] for tree in model._fitted_model.trees]
    )


def add_adjacent_floats(values):
    with np.errstate(over="ignore"):
        return np.concatenate([values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)])


def fit_one_class_per_value(values, make_estimator=fasttree.DecisionTreeClassifier, **parameters):
    """Fit a model of one column in which each value has a different class."""
    X = pd.DataFrame({"x": values})
    return make_estimator(**parameters).fit(pd.concat([X] * 3), list(range(len(X))) * 3)


def convert_to_utc_offset(times, offset_hours):
    return (
        pd.Series(times)
        .dt.tz_localize("UTC")
        .dt.tz_convert(dt.timezone(dt.timedelta(hours=offset_hours)))
    )


@cache
def fit_chain_tree(depth, make_estimator=fasttree.DecisionTreeClassifier):
    X = np.arange(depth + 1.0)[:, None]
    model = make_estimator().fit(X, np.arange(depth + 1) % 2)
    assert model.get_depth() == depth
    return model


@cache
def make_tied_forest_case(tree_count):
    """Return a forest whose class sums differ only by rounding, which decides its predictions."""
    rng, X = np.random.default_rng(0), pd.DataFrame({"x": np.arange(8.0)})
    model = make_forest("gini", tree_count, max_depth=1, random_state=0).fit(X, np.arange(8) % 3)
    model.estimators_ = [copy.copy(estimator) for estimator in model.estimators_]
    tree = fasttree.DecisionTreeRegressor().fit(X, np.arange(8) // 2).tree_
    probabilities = rng.dirichlet([1, 1, 1], (tree_count // 3, tree.node_count, 1))
    probabilities = np.concatenate([np.roll(probabilities, shift, axis=-1) for shift in range(3)])
    for estimator, value in zip(model.estimators_, probabilities, strict=True):
        estimator.tree_ = replace_node_values(tree, value)
    assert len(set(model.predict(X))) > 1
    return model, X


def make_two_output_case(make_estimator):
    """Return a two-output model, its rows, its predictions by output and its probabilities."""
    model, X = make_mixed_dtype_case(make_estimator, 3, 0)
    first, second = model.predict(X), np.arange(len(X)) % 3 == 0
    if not hasattr(model, "classes_"):
        return model, X, model.fit(X, np.c_[first, second]).predict(X).T.tolist(), None
    model.fit(X, pd.DataFrame({"first": first, "second": np.where(second, "yes", "no")}))
    return model, X, model.predict(X).T.tolist(), model.predict_proba(X)


def replace_node_values(tree, value):
    nodes = tree.nodes | {"value": np.ascontiguousarray(value)}
    return Tree(nodes, tree.feature_kinds, tree.category_counts, False)


@cache
def fit_integer_chain_tree():
    return DecisionTreeClassifier().fit(np.arange(20_001)[:, None], np.arange(20_001) % 2)


@cache
def make_weighted_data():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 4, (300, 2)).astype(float)
    y = (rng.random(len(X)) < 0.02 + 0.05 * X[:, 0] ** 2).astype(int)
    return X, y, rng.uniform(0.5, 3, len(X))
