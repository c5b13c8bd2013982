"""Every estimator at its defaults is a useful model of every public dataset.

The tests against references cannot show this, because a reference can have the same bug.
"""

import json
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble

import fasttree
from bench.workloads import DATA_DIRECTORY

MAX_ROWS = 1600
DATASET_PATHS = sorted([*DATA_DIRECTORY.glob("small/*.csv"), *DATA_DIRECTORY.glob("**/*.parquet")])
# The target and the columns to drop, for datasets whose last column is not the only target.
TARGET_OVERRIDES = {"be-mtpl": ("nclaims", ["amount"]), "ranking": ("relevance", ["query"])}
ENSEMBLES = "RandomForest", "ExtraTrees", "HistGradientBoosting"


@cache
def read_dataset(path):
    """Return X and y. A large dataset is sampled, with at least two rows of each class."""
    if path.suffix == ".csv":
        schema = json.loads((path.parent / "schema.json").read_text(encoding="utf-8"))[path.stem]
        dtypes = {c["name"]: float if c["kind"] == "numeric" else str for c in schema["columns"]}
        frame = pd.read_csv(path, dtype=dtypes, keep_default_na=False, na_values=[""])
    else:
        frame = pd.read_parquet(path)
    name = "ranking" if path.stem.startswith("ranking") else path.stem
    target, dropped = TARGET_OVERRIDES.get(name, (frame.columns[-1], []))
    frame = frame.drop(columns=dropped).sample(frac=1, random_state=0)
    is_regression = pd.api.types.is_numeric_dtype(frame[target])
    is_selected = np.arange(len(frame)) < MAX_ROWS
    if not is_regression:
        is_selected |= frame.groupby(target, observed=True).cumcount().to_numpy() < 2
    frame = frame[is_selected]
    return frame.drop(columns=target), frame[target].to_numpy(float if is_regression else str)


def fit_default(family, X, y):
    model = getattr(fasttree, family + ("Regressor" if y.dtype == float else "Classifier"))()
    if family in ("RandomForest", "ExtraTrees"):
        model.set_params(random_state=0)
    with warnings.catch_warnings():  # in a sample, a column of many categories is an identifier
        warnings.filterwarnings("ignore", ".*identifier")
        return model.fit(X, y)


def compute_errors(model, X, y):
    """Return each row's squared error, or 1 if it is misclassified."""
    return (model.predict(X) - y) ** 2 if y.dtype == float else 1.0 * (model.predict(X) != y)


def encode_for_sklearn(X):
    """One-hot encode the features with few categories, and ordinal-encode the others."""
    categorical = X.select_dtypes(exclude=["number", "bool"])
    ordinal = [name for name in categorical if X[name].nunique() > 30]
    X = X.assign(**{name: X[name].factorize(sort=True)[0] for name in ordinal})
    return pd.get_dummies(X).to_numpy(float)


def test_all_datasets_are_found(data_directory):
    assert len(DATASET_PATHS) >= 38


@pytest.mark.parametrize("path", DATASET_PATHS, ids=lambda path: path.stem)
def test_training_error_is_at_most_that_of_a_constant(path):
    X, y = read_dataset(path)
    is_regression = y.dtype == float
    fractions = np.unique(y, return_counts=True)[1] / len(y)
    constant_error = y.var() if is_regression else 1 - fractions.max()
    for family in "DecisionTree", *ENSEMBLES, *(() if is_regression else ("ID3", "C45")):
        model = fit_default(family, X, y)
        assert compute_errors(model, X, y).mean() <= constant_error * (1 + 1e-9), family
        if not is_regression:
            probabilities = model.predict_proba(X)[y[:, None] == model.classes_]
            assert -np.log(probabilities).mean() <= 1e-9 - fractions @ np.log(fractions), family


@pytest.mark.parametrize("path", DATASET_PATHS, ids=lambda path: path.stem)
def test_held_out_error_of_ensembles_is_close_to_sklearn_forest(path):
    X, y = read_dataset(path)
    is_test, encoded = np.arange(len(y)) % 3 == 2, encode_for_sklearn(X)
    forest_class = (
        ensemble.RandomForestRegressor if y.dtype == float else ensemble.RandomForestClassifier
    )

    @cache
    def compute_sklearn_errors(sklearn_class):
        sklearn_model = sklearn_class(random_state=0).fit(encoded[~is_test], y[~is_test])
        return compute_errors(sklearn_model, encoded[is_test], y[is_test])

    tolerance = 0.03 * y.var() if y.dtype == float else 0.015  # of R², or of accuracy
    for family in ENSEMBLES:
        if family == "HistGradientBoosting" and np.sum(~is_test) < 40:
            continue  # min_samples_leaf=20 allows no split
        # Hypothyroid's classes follow sharp thresholds, which scikit-learn's extra trees miss too.
        is_exception = (family, path.stem) == ("ExtraTrees", "hypothyroid")
        sklearn_errors = compute_sklearn_errors(
            ensemble.ExtraTreesClassifier if is_exception else forest_class
        )
        model = fit_default(family, X[~is_test], y[~is_test])
        differences = compute_errors(model, X[is_test], y[is_test]) - sklearn_errors
        standard_error = differences.std(ddof=1) / np.sqrt(len(differences))
        assert differences.mean() <= tolerance + 2.5 * standard_error, family
