"""Fitting and predicting are safe under signals, forks and concurrent threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fasttree import DecisionTreeClassifier
from fasttree.synthetic import continuous
from tests.helpers.markers import linux_only
from tests.helpers.subprocesses import run_python

BOOSTER_CALL_PREFIX = "HistGradientBoostingRegressor(early_stopping=False, "


@linux_only
@pytest.mark.parametrize("n_jobs", [1, 4])
def test_ctrl_c_stops_a_fit_and_its_threads(n_jobs):
    # Uninterrupted, this chain-shaped tree would take many minutes.
    output = run_python(f"""
        import _thread, signal, time
        X, y = np.tile(np.arange(300_000.0)[:, None], 4), np.arange(300_000) % 2
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            DecisionTreeClassifier(n_jobs={n_jobs}).fit(X, y)
        except KeyboardInterrupt:
            print("interrupted", _thread._count() + 1)
    """)
    assert output == ["interrupted", "1"]


@linux_only
@pytest.mark.parametrize("n_jobs", [1, 4])
@pytest.mark.parametrize(
    "model",
    [
        "RandomForestRegressor(10**4",
        "RandomForestRegressor(max_samples=2**30",
        "ExtraTreesRegressor(10**4",
        BOOSTER_CALL_PREFIX + "max_iter=10**6",
    ],
)
def test_ctrl_c_stops_an_ensemble_and_its_threads(model, n_jobs):
    output = run_python(f"""
        import _thread, signal
        X, y = rng.random((100_000, 10)), rng.random(100_000)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            {model}, n_jobs={n_jobs}).fit(X, y)
        except KeyboardInterrupt:
            print("interrupted", _thread._count() + 1)
    """)
    assert output == ["interrupted", "1"]


@linux_only
def test_fit_works_in_a_forked_child():
    output = run_python("""
        import os
        X, y = rng.random((30_000, 8)), rng.integers(0, 2, 30_000)
        leaf_count = DecisionTreeClassifier(n_jobs=2).fit(X, y).get_n_leaves()
        if os.fork() == 0:
            print(DecisionTreeClassifier(n_jobs=2).fit(X, y).get_n_leaves() == leaf_count)
        else:
            os.wait()
    """)
    assert output == ["True"]


def test_threads_can_share_a_model():
    X, y, _ = continuous(20_000)
    model = DecisionTreeClassifier().fit(X, y)
    with ThreadPoolExecutor(8) as pool:
        assert all(np.array_equal(labels, y) for labels in pool.map(model.predict, [X] * 16))
