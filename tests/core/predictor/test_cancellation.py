"""Prediction polls for signals by the amount of work done, not by the number of rows."""

import pytest

from tests.helpers.markers import linux_only
from tests.helpers.subprocesses import run_python

# Each row visits every node.
MISSING_VALUES_SETUP = """
    model = ID3Classifier().fit(rng.random((30_000, 4)), rng.integers(3, size=30_000))
    X = np.full((30_000, 4), np.nan)
"""
# Each row descends a chain of 4,000 nodes in every tree.
DEEP_CHAINS_SETUP = """
    model = RandomForestClassifier(1, bootstrap=False)
    model.fit(np.arange(4000.0)[:, None], np.arange(4000) % 2)
    model.estimators_ = model.estimators_ * 300
    X = np.tile([[10.0], [3990.0]], (2000, 1))
"""


@linux_only
@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize(
    ("setup", "methods"),
    [
        (MISSING_VALUES_SETUP, ["predict", "predict_proba", "shap_values"]),
        (DEEP_CHAINS_SETUP, ["predict", "apply"]),
    ],
    ids=["missing values", "chains"],
)
def test_signal_handler_runs_during_prediction(setup, methods, n_jobs):
    # Signals that arrive between two polls merge into one, so a call that polls only between
    # batches of rows finishes before the handler has run 20 times.
    output = run_python(f"""{setup}
    import _thread, signal

    def interrupt_on_last_call(*_):
        global remaining_calls
        remaining_calls -= 1
        if remaining_calls == 0:
            raise KeyboardInterrupt

    model.set_params(n_jobs={n_jobs})
    signal.signal(signal.SIGALRM, interrupt_on_last_call)
    for method in {methods}:
        getattr(model, method)(X[:1])
        remaining_calls = 20
        signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
        try:
            getattr(model, method)(X)
        except KeyboardInterrupt:
            print("interrupted", _thread._count())
        signal.setitimer(signal.ITIMER_REAL, 0)
    """)
    assert output == ["interrupted", "0"] * len(methods)
