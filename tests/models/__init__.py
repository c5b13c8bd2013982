"""A small model of each estimator class, fitted on data with every feature type."""

from pathlib import Path

import numpy as np
import pandas as pd

import fasttree

MODEL_DIRECTORY = Path(__file__).parent


def make_fixture_data(row_count, seed=0):
    """Return X and a numeric target. RandomState gives the same values in every numpy version."""
    rng = np.random.RandomState(seed)
    size, color, day = rng.randn(row_count), rng.randint(4, size=row_count), rng.rand(row_count)
    count, is_new = rng.randint(9, size=row_count), rng.rand(row_count) < 0.5
    X = pd.DataFrame(
        {
            "size": np.where(rng.rand(row_count) < 0.15, np.nan, size),
            "色泽": np.array(["青绿", "it's", "<b>", None], object)[color],
            "day": np.datetime64("2024-01-01", "s") + (day * 1e7).astype(np.int64).view("m8[s]"),
            "serial": 2**60 + count,
            "is new": is_new,
        }
    )
    return X, size + 2 * (color == 1) + 3 * day + count / 3 + is_new


def fit_fixture_models():
    """Return the fitted models, by the stem of their stored files."""
    X, score = make_fixture_data(90)
    labels = np.array(["low", "mid", "high"])[np.digitize(score, [3, 4.5])]
    weights = np.arange(90) % 4
    forest_parameters = {"max_depth": 3, "random_state": 0}
    boosting_parameters = {"max_iter": 3, "min_samples_leaf": 9}
    oob_parameters = {"oob_score": True, "oob_importances": True, "max_samples": 20}
    fit_cases = {
        "cart-classifier": (fasttree.DecisionTreeClassifier(ccp_alpha="cv"), labels),
        "cart-regressor": (fasttree.DecisionTreeRegressor(max_depth=4), score),
        "id3": (fasttree.ID3Classifier(), labels),
        "c45": (fasttree.C45Classifier(), labels),
        "forest-classifier": (
            fasttree.RandomForestClassifier(6, **forest_parameters, **oob_parameters),
            labels,
        ),
        "forest-regressor": (
            fasttree.RandomForestRegressor(3, **forest_parameters),
            score,
            weights,
        ),
        "extra-classifier": (
            fasttree.ExtraTreesClassifier(3, **forest_parameters),
            score > 4,
            weights,
        ),
        "extra-regressor": (fasttree.ExtraTreesRegressor(3, **forest_parameters), score),
        "cart-outputs": (fasttree.DecisionTreeClassifier(max_depth=3), np.c_[labels, score > 4]),
        "forest-medians": (
            fasttree.RandomForestRegressor(
                6, criterion="absolute_error", **forest_parameters, **oob_parameters
            ),
            np.c_[score, X["serial"] % 9],
        ),
        "forest-monotonic": (
            fasttree.RandomForestClassifier(2, monotonic_cst={"size": 1}, **forest_parameters),
            score > 4,
        ),
        "boosting-binary": (
            fasttree.HistGradientBoostingClassifier(**boosting_parameters),
            score > 4,
        ),
        "boosting-softmax": (
            fasttree.HistGradientBoostingClassifier(**boosting_parameters),
            labels,
        ),
        "boosting-poisson": (
            fasttree.HistGradientBoostingRegressor(
                "poisson", early_stopping=True, **boosting_parameters
            ),
            abs(score),
        ),
    }
    return {
        name: model.fit(X, *fit_arguments) for name, (model, *fit_arguments) in fit_cases.items()
    }


def collect_predictions(model, X):
    methods = [name for name in ("predict", "predict_proba", "apply") if hasattr(model, name)]
    return {name: convert_to_lists(getattr(model, name)(X)) for name in methods}


def convert_to_lists(predictions):
    return (np.hstack(predictions) if isinstance(predictions, list) else predictions).tolist()
