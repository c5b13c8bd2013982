"""One long string takes memory for its own length, not for that length in every row."""

import tracemalloc
from collections import deque
from contextlib import contextmanager

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fasttree
from fasttree import (
    C45Classifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)

ROW_COUNT = 2000
LONG_STRING = "x" * 20_000  # 160 MB if every row is padded to it
MAX_BYTES = 20_000_000
LABELS = ["a", "b"] * (ROW_COUNT // 2 - 1) + [LONG_STRING] * 2
X = np.array([[len(label) + (label == "b")] for label in LABELS], float)

CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "deque": deque,
    "bytes": lambda labels: [label.encode() for label in labels],
    "numpy scalars": lambda labels: list(map(np.str_, labels)),
    "rows": lambda labels: [[label] for label in labels],
    "array rows": lambda labels: [np.array([label]) for label in labels],
    "pandas": pd.Series,
    "polars": pl.Series,
    "polars categorical": lambda labels: pl.Series(labels, dtype=pl.Categorical),
    "polars frame": lambda labels: pl.DataFrame({"y": labels}),
    "arrow": pa.array,
}


@contextmanager
def assert_small_peak_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MAX_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("container", CONTAINERS)
def test_long_label(container, tmp_path):
    y = CONTAINERS[container](LABELS)
    with assert_small_peak_memory():
        DecisionTreeClassifier().fit(X, y).save(tmp_path / "model")
        model = fasttree.load(tmp_path / "model")
        assert len(model.predict(X)[-1]) == len(LONG_STRING)
        assert model.score(X, y) == 1
        assert fasttree.gini(y) > 0.5


@pytest.mark.parametrize(
    "model", [C45Classifier(), RandomForestClassifier(n_estimators=5, bootstrap=False)]
)
def test_long_label_in_other_estimators(model):
    with assert_small_peak_memory():
        assert model.fit(X, LABELS).score(X, LABELS) > 0.99


def test_long_label_in_validation_set():
    model = HistGradientBoostingClassifier(max_iter=2, early_stopping=True, scoring="accuracy")
    model.fit(X, X[:, 0] > 1)  # so that importing the scorer is not measured
    with assert_small_peak_memory():
        assert model.fit(X, LABELS, X_val=X, y_val=LABELS).score(X, LABELS) > 0.99


@pytest.mark.parametrize("container", [np.array, lambda labels: list(np.array(labels))])
def test_short_numpy_labels_keep_their_dtype(container):
    assert DecisionTreeClassifier().fit(X[:2], container(["a", "b"])).classes_.dtype == "U1"


def test_predictions_share_a_long_label_from_a_fixed_width_array():
    model = DecisionTreeClassifier().fit(X[-4:], np.array(LABELS[-4:]))
    with assert_small_peak_memory():
        assert model.predict(X).tolist() == LABELS


@pytest.mark.parametrize("container", [list, lambda y: pl.DataFrame(y, orient="row")])
def test_long_label_with_several_outputs(container):
    y = container([[label, len(label)] for label in LABELS])
    with assert_small_peak_memory():
        model = DecisionTreeClassifier().fit(X, y)
        assert model.predict(X)[-1].tolist() == [LONG_STRING, len(LONG_STRING)]
        assert model.score(X, y) == 1


@pytest.mark.parametrize("container", [list, deque])
def test_long_string_in_rows_of_x(container):
    rows = container([[0.5, label] for label in LABELS])
    with assert_small_peak_memory():
        assert DecisionTreeClassifier().fit(rows, LABELS).score(rows, LABELS) == 1


@pytest.mark.parametrize("make_row", [list, np.array, lambda row: dict(enumerate(row))])
def test_long_string_after_rows_of_numbers_raises(make_row):
    rows = [make_row([value]) for value in [*X[1:, 0].tolist(), LONG_STRING]]
    with assert_small_peak_memory(), pytest.raises(TypeError, match="values of one type"):
        DecisionTreeClassifier().fit(rows, LABELS)


def test_long_string_among_targets_or_weights_raises():
    values = [*X[1:, 0].tolist(), LONG_STRING]
    for arguments in (values,), (X[:, 0], values):
        with assert_small_peak_memory(), pytest.raises(ValueError, match="has text in row 1999"):
            DecisionTreeRegressor().fit(X, *arguments)
