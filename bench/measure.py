"""Measurement of one peer on one workload: time, memory and test score."""

import pickle
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from bench.peer_model import PeerModel, UnsupportedWorkloadError
from bench.peers import PEERS, Peer
from bench.workloads import BenchmarkData, Workload

MIN_PROBABILITY = 1e-3  # otherwise a few rows with probability 0 dominate a forest's log loss
PROC_STATUS_PATH = Path("/proc/self/status")


@dataclass
class BenchmarkResult:
    workload_name: str
    peer_name: str
    fit_seconds: float | None = None
    predict_seconds: float | None = None
    extra_megabytes: float | None = None
    leaf_count: int | None = None
    max_depth: int | None = None  # of a forest's deepest tree; only bench.sweep sets it
    score: float | None = None  # test accuracy or R²
    loss: float | None = None  # an ensemble's test log loss or root mean squared error
    pickle_megabytes: float | None = None
    one_row_seconds: float | None = None
    note: str = ""


def time_call(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    return result, getattr(result, "reported_fit_seconds", None) or seconds


def measure_best_time(
    call: Callable[[], object], *earlier_times: float, budget_seconds: float = 3
) -> float:
    """Return the minimum time of repeated calls, including `earlier_times`.

    The calls continue for `budget_seconds`, and for up to three times that to reach five calls.
    """
    times, total_seconds = list(earlier_times), sum(earlier_times)
    while total_seconds < budget_seconds or (len(times) < 5 and total_seconds < 3 * budget_seconds):
        times.append(time_call(call)[1])
        total_seconds += times[-1]
    return min(times)


def read_memory_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", PROC_STATUS_PATH.read_text())[0]) * 1024 / 1e6


def measure_first_fit(fit: Callable[[], PeerModel]) -> tuple[PeerModel, float, float | None]:
    """Return the model, the fit time and, on Linux, the increase in peak resident megabytes."""
    if has_proc_status := PROC_STATUS_PATH.exists():
        PROC_STATUS_PATH.with_name("clear_refs").write_text("5")  # resets the peak
        initial_megabytes = read_memory_megabytes("VmRSS")
    model, seconds = time_call(fit)
    is_measured = has_proc_status and model.reported_fit_seconds is None
    return (
        model,
        seconds,
        read_memory_megabytes("VmHWM") - initial_megabytes if is_measured else None,
    )


def evaluate_model(model: PeerModel, data: BenchmarkData) -> tuple[float, float | None]:
    """Return R² and RMSE, or accuracy and log loss (None if the model predicts only labels)."""
    predicted = np.asarray(model.predict(data.X))
    if data.is_regression:
        mean_squared_error = np.mean((predicted - data.y) ** 2)
        return float(1 - mean_squared_error / np.var(data.y)), float(np.sqrt(mean_squared_error))
    if predicted.dtype.kind != "f":
        return float(np.mean(predicted == data.y)), None
    probabilities = (
        predicted if predicted.ndim == 2 else np.column_stack([1 - predicted, predicted])
    )
    true_class_probabilities = probabilities[np.arange(len(probabilities)), data.y].clip(
        MIN_PROBABILITY
    )
    return float(np.mean(probabilities.argmax(axis=1) == data.y)), float(
        -np.log(true_class_probabilities).mean()
    )


def fit_with_test_split(
    peer: Peer, data: BenchmarkData, parameters: dict[str, Any], seed: int
) -> tuple[PeerModel, BenchmarkData]:
    if (test_data := data.test_data) is None:
        is_test_row = np.random.default_rng(seed).random(len(data.y)) < 0.2
        data, test_data = data.select_rows(~is_test_row), data.select_rows(is_test_row)
    return peer.prepare_fit(replace(data, seed=seed), **parameters)(), test_data


def time_peer(
    result: BenchmarkResult, peer: Peer, data: BenchmarkData, workload: Workload
) -> PeerModel:
    fit = peer.prepare_fit(data, **workload.parameters)
    model, seconds, result.extra_megabytes = measure_first_fit(fit)
    result.fit_seconds = measure_best_time(fit, seconds)
    result.leaf_count = int(model.count_leaves())
    if model.picklable_model is not None:
        result.pickle_megabytes = len(pickle.dumps(model.picklable_model, protocol=5)) / 1e6
    if workload.measures_prediction:
        X_predict = data.X if data.test_data is None else data.test_data.X
        result.predict_seconds = measure_best_time(
            partial(model.predict, X_predict), budget_seconds=1
        )
        result.one_row_seconds = measure_best_time(
            partial(model.predict, X_predict[:1]), budget_seconds=0.2
        )
    return model


def run_benchmark(
    result: BenchmarkResult, path: Path, workload: Workload, seed_count: int
) -> BenchmarkResult:
    """Fill in `result` for the pickled data at `path`.

    If `seed_count` is positive, only the test scores are measured. Otherwise the peer is timed,
    and a single tree whose workload has no test data is refitted once on a split to score it.
    """
    with path.open("rb") as file:
        data = pickle.load(file)
    np.seterr(divide="ignore")  # keeps warnings out of the time of predict_log_proba
    peer, evaluations = PEERS[result.peer_name], []
    try:
        if not seed_count:
            model = time_peer(result, peer, data, workload)
            if data.test_data is not None:
                evaluations.append(evaluate_model(model, data.test_data))
            seed_count = 0 if evaluations or workload.is_ensemble else 1
        for seed in range(seed_count):
            evaluations.append(
                evaluate_model(*fit_with_test_split(peer, data, workload.parameters, seed))
            )
    except UnsupportedWorkloadError as error:
        result.note = str(error)
    if evaluations:
        test_scores, losses = zip(*evaluations, strict=True)
        result.score = fmean(test_scores)
        result.loss = fmean(losses) if workload.is_ensemble else None
    return result
