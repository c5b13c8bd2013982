"""Input beyond a limit is rejected quickly and in little memory, and input within it is fitted."""

import os
import resource
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array

import fasttree
from fasttree import DecisionTreeClassifier, HistGradientBoostingClassifier
from fasttree._input.cardinality_limits import (
    MAX_CATEGORY_COUNT,
    MAX_CLASS_COUNT,
    check_class_count,
)
from tests.helpers.estimators import make_all_estimators
from tests.helpers.markers import linux_only
from tests.helpers.subprocesses import run_python

CLASSIFIERS = [model for model in make_all_estimators() if hasattr(model, "predict_proba")]


def make_zero_view(*shape):
    """Return a broadcast array of zeros, which takes no memory."""
    return np.broadcast_to(0.0, shape)


def iterate_oversized_cases():
    """Yield the estimators, X, y, and the expected error message."""
    many_categories = pd.Categorical.from_codes([0, 1], pd.RangeIndex(MAX_CATEGORY_COUNT + 1))
    for X, message in [
        (make_zero_view(2**30 + 1, 2), "rows; the limit is 1,073,741,824"),
        (
            np.ma.array(make_zero_view(2**40, 2), mask=np.broadcast_to(False, (2**40, 2))),
            "rows; the limit",
        ),
        (coo_array((2**30 + 1, 2)), "rows; the limit"),
        (make_zero_view(2, 2**24), "features; the limit is 16,777,215"),
        (coo_array((2, 2**24)), "features; the limit"),
        (pd.DataFrame({"user": many_categories}), "'user' has 16,777,217 categories; the limit"),
    ]:
        yield make_all_estimators(), X, make_zero_view(X.shape[0]), message
    rng = np.random.default_rng(0)
    prices = np.exp(rng.normal(12, 0.5, 20_000)).round(-2)
    for y, message in [
        (rng.random(5_000_000), "continuous. Use a regressor, as y has a fraction in row 0"),
        (np.arange(10_000_000), "more than 65,536 classes, which is the limit"),
        (pd.Series(np.arange(5_000_000.0) // 2), "more than 65,536 classes"),
        (np.arange(1_000_000).astype("S6"), "more than 65,536 classes"),
        (np.arange(1000), "1,000 classes in 1,000 rows, so it looks like an identifier"),
        ([f"user {n // 5}" for n in range(60_000)], "12,000 classes in 60,000 rows"),
        (np.c_[np.arange(2000) % 2, np.arange(2000)], "In output 1: y has 2,000 cl|one target"),
        (prices, r"different numbers from .* continuous target"),
        (prices[:1500].round(-3).astype(int), "continuous target"),
    ]:
        yield CLASSIFIERS, make_zero_view(len(y), 2), y, message


@contextmanager
def limit_memory(byte_count):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + byte_count, -1))
    yield
    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))


def print_rejection_times():
    for models, X, y, message in iterate_oversized_cases():
        for model in models:
            start = time.process_time()
            with limit_memory(150 << 20), pytest.raises(ValueError, match=message):
                model.fit(X, y)
            print(time.process_time() - start)


@linux_only
@pytest.mark.skipif("libasan" in os.environ.get("LD_PRELOAD", ""), reason="it caps memory")
def test_every_estimator_rejects_quickly_under_memory_limit():
    seconds = run_python("from tests.input.test_size_limits import *; print_rejection_times()")
    assert len(seconds) == 6 * 10 + 9 * 6
    assert max(map(float, seconds)) < 1


def test_every_entry_point_checks_limits():
    fitted = DecisionTreeClassifier().fit(make_zero_view(2, 2), [0, 1])
    for entry_point in fitted.predict, fitted.shap_values, fasttree.Dataset:
        with pytest.raises(ValueError, match="the limit is"):
            entry_point(make_zero_view(2**30 + 1, 2))


@pytest.mark.parametrize(
    ("class_count", "rejected_row_count", "accepted_row_count"),
    [
        (1000, 1999, 2000),
        (5000, 9999, 10_000),
        (5000, 999_999, 10**6),
        (MAX_CLASS_COUNT, 10**7, 2**24),
    ],
)
def test_many_classes_need_enough_rows(class_count, rejected_row_count, accepted_row_count):
    check_class_count(class_count, accepted_row_count)
    with pytest.raises(ValueError, match="identifier"):
        check_class_count(class_count, rejected_row_count)


def test_class_limit_applies_at_any_row_count():
    with pytest.raises(ValueError, match="the limit"):
        check_class_count(MAX_CLASS_COUNT + 1, 2**30)


@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda model: type(model).__name__)
def test_small_dataset_can_have_one_class_per_row(model):
    y = np.arange(40) * 1000.0
    assert list(model.fit(y[:, None], y).classes_) == list(y)


@pytest.mark.parametrize(
    "make_labels",
    [lambda y: y + 1, lambda y: (y * 99).astype(str), lambda y: pd.Categorical(y * 99)],
)
def test_many_classes_with_few_rows_each_are_fitted(make_labels):
    X = np.arange(1100).repeat(2)[:, None]
    assert DecisionTreeClassifier(max_depth=3).fit(X, make_labels(X[:, 0])).n_classes_ == 1100


def test_large_dataset_with_many_classes_is_fitted():
    y = np.random.default_rng(0).integers(0, 1000, 300_000) * 99
    assert DecisionTreeClassifier(max_depth=1).fit(y[:, None] % 2, y).n_classes_ == 1000


def test_validation_set_and_warm_start_can_have_one_row_per_class():
    y = np.arange(2000) % 1000
    X, model = y[:, None], HistGradientBoostingClassifier(max_iter=1, max_depth=1, warm_start=True)
    model.fit(X, y, X_val=X[:1000], y_val=y[:1000])
    assert model.set_params(max_iter=2).fit(X[:1000], y[:1000]).n_iter_ == 2


def test_entropy_accepts_identifier():
    assert fasttree.entropy(np.arange(2**17)) == pytest.approx(17)
