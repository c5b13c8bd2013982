"""Trainers that combine their sums through a reducer grow the trees of one trainer on all rows."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from fasttree import HistGradientBoostingRegressor
from fasttree._core.binning.binned_arrays import allocate_row_major_bins
from fasttree._core.binning.boosting_bins import build_boosting_bins
from fasttree._core.boosting.grower_setup import BoostingParameters
from fasttree._core.boosting.loss import create_loss
from fasttree._core.boosting.trainer import BoostingTrainer
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.common.tuning import override_tuning
from fasttree._core.data.targets import Targets
from tests.helpers.assertions import assert_same_trees

ROW_COUNT = 3000
BARRIER_TIMEOUT_SECONDS = 60
PARAMETERS = BoostingParameters(
    learning_rate=0.3,
    subsample=1.0,
    max_leaves=20,
    max_depth=100,
    min_samples_leaf=5,
    min_gain=0.0,
    min_hessian=1e-3,
    pseudo_count=1.0,
    l2_regularization=0.5,
    category_smoothing=10.0,
    min_category_rows=5,
    feature_fraction=1.0,
    max_path_features=100,
    interaction_sets=None,
    monotonic_constraints=None,
)


class ThreadReducer:
    """Sums over threads. `values` has one slot per thread, and is common to all of them."""

    def __init__(self, rank, values, barrier):
        self.rank, self.values, self.barrier = rank, values, barrier

    def all_reduce(self, values):
        self.values[self.rank] = values
        self.barrier.wait(BARRIER_TIMEOUT_SECONDS)
        total = np.sum(self.values, axis=0)
        self.barrier.wait(BARRIER_TIMEOUT_SECONDS)
        return total


class BoostingProblem:
    """Numeric, missing, indicator and categorical features, with common bins and baseline."""

    def __init__(self, loss_key, *, is_weighted=False, category_count=12):
        rng = np.random.default_rng(0)
        categories = rng.integers(0, category_count, ROW_COUNT)
        categories[:500] %= 3  # so that the first partitions lack some categories
        self.frame = pd.DataFrame(
            {
                "sorted": np.sort(rng.normal(size=ROW_COUNT)),
                "missing": np.where(rng.random(ROW_COUNT) < 0.2, np.nan, rng.random(ROW_COUNT)),
                "indicator_1": rng.integers(0, 2, ROW_COUNT).astype(float),
                "indicator_2": rng.integers(0, 2, ROW_COUNT).astype(float),
                "category": pd.Categorical(categories),
            }
        )
        signal = self.frame.iloc[:, :4].fillna(2).sum(axis=1).to_numpy() + np.sin(categories * 2)
        y = np.exp((signal + rng.normal(size=ROW_COUNT)) / 3)
        weights = rng.uniform(0.1, 3, ROW_COUNT) if is_weighted else None
        self.targets = Targets(None, y, weights, 3, ROW_COUNT)
        if class_count := {"logistic": 2, "softmax": 3}.get(loss_key):
            labels = np.quantile(y, np.arange(1, class_count) / class_count).searchsorted(y)
            self.targets = Targets(labels.astype(np.int32), None, weights, class_count, ROW_COUNT)
        self.loss = create_loss(loss_key, {})
        self.baseline = self.loss.compute_baseline(self.targets)
        self.model = HistGradientBoostingRegressor(max_iter=1).fit(self.frame, y)._fitted_model
        matrix = self.get_feature_matrix(slice(None))
        with ThreadPool(1) as thread_pool:
            self.binned = build_boosting_bins(matrix, self.targets, 255, thread_pool)

    def get_feature_matrix(self, rows):
        return self.model.convert_input(self.frame.iloc[rows], 1)

    def train(self, rows, parameters=PARAMETERS, reducer=None, thread_count=1, tuning=None):
        """Return the trees and the loss sums. Every tenth row is a validation row."""
        by_row = allocate_row_major_bins(*self.binned.by_row[rows].shape)
        by_row[:] = self.binned.by_row[rows]
        binned = self.binned._replace(by_row=by_row, by_feature=by_row.T.copy())
        targets, is_validation = self.targets.take_rows(rows), np.arange(ROW_COUNT)[rows] % 10 == 0
        training, validation = (
            targets.select_rows(np.flatnonzero(mask).astype(np.uint32))
            for mask in (~is_validation, is_validation)
        )
        matrix = self.get_feature_matrix(rows)
        state = self.loss.create_state(targets, self.baseline)
        trees, losses = [], []

        def run_iterations():
            for seed in range(4):
                trees.extend(trainer.run_iteration(seed))
                losses.extend([*trainer.compute_losses(), trainer.compute_total_loss(state)])

        with override_tuning(**tuning or {}), ThreadPool(thread_count) as thread_pool:
            trainer = BoostingTrainer(
                matrix, binned, state, training, validation, parameters, thread_pool, reducer
            )
            trainer.run_with_workers(run_iterations)
        return trees, losses


def run_distributed(train, boundaries):
    """Call `train(rows, reducer)` for each partition on a separate thread, and return futures."""
    partitions = [slice(*pair) for pair in pairwise([0, *boundaries, ROW_COUNT])]
    values, barrier = [None] * len(partitions), threading.Barrier(len(partitions))
    with ThreadPoolExecutor(len(partitions)) as executor:
        return [
            executor.submit(train, rows, ThreadReducer(rank, values, barrier))
            for rank, rows in enumerate(partitions)
        ]


def assert_distributed_matches_local(problem, boundaries, parameters=PARAMETERS, **options):
    expected_trees, expected_losses = problem.train(slice(None), parameters)
    assert any((tree.feature == 4).any() for tree in expected_trees)  # a categorical split
    for future in run_distributed(
        lambda rows, reducer: problem.train(rows, parameters, reducer, **options), boundaries
    ):
        trees, losses = future.result()
        assert_same_trees(trees, expected_trees)
        assert losses == pytest.approx(expected_losses, rel=1e-12)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("loss_key", ["squared_error", "poisson", "gamma", "logistic", "softmax"])
def test_two_trainers_match_one_trainer(loss_key, is_weighted):
    assert_distributed_matches_local(
        BoostingProblem(loss_key, is_weighted=is_weighted), [ROW_COUNT // 2]
    )


@pytest.mark.parametrize(
    "tuning",
    [
        {"max_pending_histogram_bytes": 0},
        {"min_row_wise_rows_per_bin": 0, "min_cached_rows_per_bin": 0},
        {"min_row_wise_rows_per_bin": 1000},
    ],
    ids=["no_cached_histograms", "histograms_by_shard", "histograms_by_feature"],
)
def test_uneven_multithreaded_trainers_match_one_trainer(tuning):
    """The first partition has only a validation row."""
    assert_distributed_matches_local(
        BoostingProblem("logistic", is_weighted=True),
        [1, 400],
        thread_count=2,
        tuning=tuning | {"min_rows_per_shard": 100},
    )


def test_feature_sampling_and_constraints_match_one_trainer():
    parameters = PARAMETERS._replace(
        feature_fraction=0.7,
        monotonic_constraints=np.array([1, -1, 0, 0, 0], np.int8),
        interaction_sets=np.array([[1, 1, 0, 0, 1], [0, 0, 1, 1, 1]], np.uint8),
    )
    assert_distributed_matches_local(BoostingProblem("poisson"), [ROW_COUNT // 2], parameters)


@pytest.mark.parametrize(
    ("loss_key", "category_count", "subsample", "message"),
    [
        ("absolute_error", 12, 1.0, "does not support loss='absolute_error'"),
        ("squared_error", 12, 0.5, "does not support subsample=0.5"),
        ("squared_error", 300, 1.0, "requires a bin for each category, but feature 4"),
    ],
)
def test_unsupported_options_raise_on_every_trainer(loss_key, category_count, subsample, message):
    problem = BoostingProblem(loss_key, category_count=category_count)
    parameters = PARAMETERS._replace(subsample=subsample)
    for future in run_distributed(
        lambda rows, reducer: problem.train(rows, parameters, reducer), [ROW_COUNT // 2]
    ):
        with pytest.raises(ValueError, match=message):
            future.result()


def test_trainers_with_different_parameters_raise():
    problem = BoostingProblem("squared_error")

    def train(rows, reducer):
        return problem.train(rows, PARAMETERS._replace(max_leaves=5 + reducer.rank), reducer)

    for future in run_distributed(train, [ROW_COUNT // 2]):
        with pytest.raises(ValueError, match=r"must have the same parameters\.$"):
            future.result()


def test_trainers_with_different_bin_edges_raise():
    problems = [BoostingProblem("squared_error"), BoostingProblem("squared_error")]
    problems[1].binned.edges[0, 10] += 1

    def train(rows, reducer):
        return problems[reducer.rank].train(rows, reducer=reducer)

    for future in run_distributed(train, [ROW_COUNT // 2]):
        with pytest.raises(ValueError, match=r"must have the same bins\.$"):
            future.result()


@pytest.mark.parametrize("failing_call", range(7))
def test_reducer_exception_propagates(failing_call):
    class FailingReducer:
        call_count = 0

        def all_reduce(self, values):
            if self.call_count == failing_call:
                raise ConnectionError("a trainer was lost")
            self.call_count += 1
            return values

    with pytest.raises(ConnectionError, match="a trainer was lost"):
        BoostingProblem("squared_error").train(
            slice(None), reducer=FailingReducer(), thread_count=2
        )


def test_reducer_result_of_wrong_length_raises():
    class TruncatingReducer:
        def all_reduce(self, values):
            return values[:100]

    with pytest.raises(ValueError, match="The result of all_reduce must have at least"):
        BoostingProblem("squared_error").train(slice(None), reducer=TruncatingReducer())
