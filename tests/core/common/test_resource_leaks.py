"""Fits leak no memory and no thread, whether they succeed, fail or are interrupted."""

import ctypes
import gc
import itertools
import os
import re
import signal
import sys
import time
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from scipy.sparse import csr_array

from fasttree import C45Classifier, Dataset, ID3Classifier
from fasttree._core.common.tuning import override_tuning
from tests.helpers.estimators import make_booster, make_forest, make_tree
from tests.helpers.markers import linux_only
from tests.helpers.random_data import make_random_mixed_frame
from tests.helpers.subprocesses import run_python

LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
# Over 1,000 fits, a leak of 40 bytes in every fit, or of 1 kB in one case, exceeds this.
MAX_LEAKED_BYTES = 40_000
THREADING_FILE_PATTERN = re.compile(r"threading|concurrent|thread_pool|subtree_scheduler")


class MallocInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


def get_allocated_bytes():
    """Return malloc's count of bytes in use, which is far more precise than resident pages."""
    for size in range(1, 1024):  # numpy keeps a few freed blocks of each small size
        [np.empty(size, np.uint8) for _ in range(8)]
    gc.collect()
    sys._clear_type_cache()  # this cache holds up to 4,096 names
    if get_sanitizer_bytes := getattr(LIBC, "__sanitizer_get_current_allocated_bytes", None):
        get_sanitizer_bytes.restype = ctypes.c_size_t
        return get_sanitizer_bytes()

    LIBC.mallinfo2.restype = MallocInfo
    fields = LIBC.mallinfo2().fields
    return fields[4] + fields[7]  # hblkhd and uordblks: mapped, and on the heap


def count_threads():
    gc.collect()
    time.sleep(0.1)  # a thread that Python has joined may not have left the kernel yet
    return len(os.listdir("/proc/self/task"))


def make_cases():
    rng = np.random.default_rng(0)
    frame, X, _ = make_random_mixed_frame(rng, 150, 20)
    X[:, 0], values = rng.integers(0, 20, 150), rng.random(150)
    labels, two_outputs = (values * 3).astype(int), np.c_[values, values**2]
    sparse, categorical_features = csr_array(np.where(rng.random(X.shape) < 0.1, X, 0)), [0]
    boosting_parameters = {"max_iter": 2, "min_samples_leaf": 3}
    return [
        (make_tree("gini", categorical_features=categorical_features), X, labels),
        (make_tree("entropy", max_leaf_nodes=9), frame, labels),
        (make_tree("gini", ccp_alpha="cv", max_depth=2), X, labels),
        (make_tree("absolute_error", categorical_features=categorical_features), X, values),
        (make_tree("poisson", monotonic_cst=[1, 0, 0, -1]), Dataset(X), values),
        (make_tree("squared_error"), sparse, two_outputs),
        (make_forest("gini", 2), X, labels),
        (
            make_forest("squared_error", 3, max_samples=4, oob_importances=True, random_state=0),
            X,
            two_outputs,
        ),
        (make_forest("entropy", 2, is_extra=True), X, labels),
        (make_forest("squared_error", 2, is_extra=True), sparse, values),
        (make_booster("log_loss", early_stopping=True, **boosting_parameters), frame, labels),
        (make_booster("quantile", subsample=0.5, **boosting_parameters), X, values),
        (ID3Classifier(max_depth=4), frame, labels),
        (C45Classifier(categorical_features=categorical_features), X, labels),
    ]


def run_successful_fit(model, X, y, _):
    model.fit(X, y).predict(X)
    model.shap_values(X[:2])


def run_invalid_fit(model, X, y, _):
    """Fail on a parameter that this estimator validates late in the fit."""
    parameters = model.get_params()
    name = next(n for n in ("tol", "min_samples_leaf", "min_cases", "min_gain") if n in parameters)
    type(model)(**parameters | {name: -1}).fit(X, y)


def run_interrupted_fit(model, X, y, index):
    """Interrupt a fit on more rows with SIGALRM, after a delay that depends on `index`."""
    rows = np.arange(3000) % 150
    X_large = X.iloc[rows] if hasattr(X, "iloc") else X[rows]
    shuffled = y[np.random.default_rng(index).permutation(rows)]
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-4 * 1.1 ** (index % 41))
        model.fit(X_large, shuffled)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def run_fits(fit_count):
    outcomes = Counter()
    cases = itertools.product(
        [run_successful_fit, run_invalid_fit, run_successful_fit, run_interrupted_fit],
        [1, 3],
        make_cases(),
    )
    for index, (run_fit, n_jobs, (model, X, y)) in zip(range(fit_count), itertools.cycle(cases)):
        with override_tuning(
            min_elements_per_thread=100,
            max_presorted_rows=40,
            min_rows_per_shard=40,
            min_elements_per_nonzero=0,
        ):
            try:
                run_fit(model.set_params(n_jobs=n_jobs), X, y, index)
                outcomes["fitted"] += 1
            except (ValueError, KeyboardInterrupt) as error:
                outcomes[type(error).__name__] += 1
    return outcomes


def print_leak_statistics():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    run_fits(224)  # a warm-up, which imports modules and fills caches
    byte_count, thread_count = get_allocated_bytes(), count_threads()
    outcomes = run_fits(1000)
    print(get_allocated_bytes() - byte_count, count_threads() - thread_count)
    print(outcomes["fitted"], outcomes["ValueError"], outcomes["KeyboardInterrupt"])


@pytest.mark.skipif(not hasattr(LIBC, "mallinfo2"), reason="needs glibc's mallinfo2")
def test_thousand_fits_leak_nothing():
    code = f"from {__name__} import *; print_leak_statistics()"
    # Python's objects go to malloc too, and malloc caches no freed blocks.
    environment = {"PYTHONMALLOC": "malloc", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    byte_count, thread_count, *outcomes = map(int, run_python(code, **environment))
    assert min(outcomes) > 50
    assert thread_count == 0
    assert byte_count < MAX_LEAKED_BYTES


def interrupt_at_every_call():
    """Raise KeyboardInterrupt wherever Python can: on function entry, and after a C call."""
    X, y = np.arange(8.0)[:, None], [0, 1, 0, 0, 1, 1, 0, 1]
    thread_count = count_threads()

    def interrupt_on_last_call(frame, event, _):
        nonlocal remaining_calls
        if event in ("call", "c_return") and THREADING_FILE_PATTERN.search(
            frame.f_code.co_filename
        ):
            remaining_calls -= 1
            if remaining_calls == 0:
                time.sleep(0.003)  # lets the worker threads advance as far as they can
                raise KeyboardInterrupt

    for call_count in itertools.count(1):
        remaining_calls = call_count
        with (
            override_tuning(min_elements_per_thread=1, max_presorted_rows=2),
            suppress(KeyboardInterrupt),
        ):
            sys.setprofile(interrupt_on_last_call)
            make_tree("gini", n_jobs=3).fit(X, y)
        sys.setprofile(None)
        if remaining_calls > 0:
            break
    print(call_count, count_threads() - thread_count)


@linux_only
def test_interrupt_at_any_call_leaves_no_lock_or_thread():
    code = f"from {__name__} import *; interrupt_at_every_call()"
    call_count, thread_count = map(int, run_python(code))
    assert call_count > 100
    assert thread_count == 0
