"""Every gain upper bound is at least the brute-force gain, and tight enough to exclude splits."""

import numpy as np
import pandas as pd
import pytest

from fasttree._core.builder import binary_builder
from fasttree._core.common.cpu_levels import get_supported_cpu_levels
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.common.tuning import override_tuning
from fasttree._core.splitter.strategies.split_strategy import SplitStrategy
from fasttree.synthetic import continuous
from tests.helpers.estimators import REGRESSION_CRITERIA, make_tree
from tests.helpers.random_data import make_random_features, make_random_targets, make_random_weights
from tests.reference.cart import compute_split_gains
from tests.reference.split_gains import compute_partition_gains, compute_threshold_gains, sort_rows

BOUNDED_CRITERIA = ["gini", "entropy", "squared_error", "poisson"]
# The max_presorted_rows that selects each splitter. sorted_scan also needs `force_sorting`.
MAX_PRESORTED_ROWS = {"histogram": 1, "presorted": 30_000, "sorted_scan": 1}


@pytest.fixture
def force_sorting(monkeypatch):
    """Use the sorting splitter for dense data, which otherwise gets a histogram."""
    monkeypatch.setattr(
        binary_builder, "select_split_strategy", lambda *_: SplitStrategy.SORTING_STRATEGY
    )


def list_root_bounds(model, X, y, weights, *, feature=0, bootstrap_counts=None, **options):
    """Return what bound_test_hook.pxd reports for the root of `model`'s tree."""
    data = model._prepare_training_data(X, y, weights)
    targets = data.targets._replace(bootstrap_counts=bootstrap_counts)
    parameters = model._build_tree_parameters(data.model.schema, data.feature_matrix, targets)
    builder = binary_builder.BinaryTreeBuilder(
        data.cache, targets, parameters, ThreadPool(1), node_by_node=False
    )
    options.setdefault("missing_go_to_left", False)
    return np.array(
        builder.get_subtree_builder(0).list_upper_bounds(
            builder.root.pending_node, feature, **options
        )
    )


def make_problem(rng, criterion, max_row_count, *, output_count=1, feature_count=1):
    """Return X, y and positive weights or None. No feature and no output is constant."""
    row_count = int(np.exp(rng.uniform(2, np.log(max_row_count))))
    X = make_random_features(rng, row_count, feature_count)
    y = np.column_stack([make_random_targets(rng, X, criterion) for _ in range(output_count)])
    weights = make_random_weights(rng, row_count)
    if weights is not None:
        weights = (weights + weights.max() / 9) ** rng.choice([1, 1, 8])
    if criterion not in REGRESSION_CRITERIA and rng.random() < 0.2:
        y[rng.random(row_count) > 3 / row_count] = 0
    y[0], y[1] = 0, 1
    X[0], X[1] = 1, 2
    return X, y if output_count > 1 else y[:, 0], weights


def get_weights_or_ones(weights, y):
    return np.ones(len(y)) if weights is None else weights


def override_random_tuning(rng, splitter):
    return override_tuning(
        max_presorted_rows=MAX_PRESORTED_ROWS[splitter],
        max_bin_count=int(rng.choice([4, 30, 256])),
        cpu_level=str(rng.choice(get_supported_cpu_levels())),
        min_row_major_features=1,
    )


def find_zero_sum_splits(criterion, x, y, *, missing_go_to_left):
    """Return which splits the criterion forbids, because a child's targets are all 0."""
    if criterion != "poisson":
        return False
    y = y.reshape(len(x), -1)[sort_rows(x, missing_go_to_left=missing_go_to_left)]
    left_counts = np.cumsum(y > 0, axis=0)
    return ((left_counts == 0) | (left_counts == left_counts[-1])).any(axis=1)[:-1]


def assert_threshold_bounds_hold(criterion, X, y, weights, *, bootstrap_counts=None):
    x = X[:, 0]
    row_weights = get_weights_or_ones(weights if bootstrap_counts is None else bootstrap_counts, y)
    for missing_go_to_left in [False, True] if np.isnan(x).any() else [False]:
        missing_option = {"missing_go_to_left": missing_go_to_left}
        bounds = list_root_bounds(
            make_tree(criterion), X, y, weights, bootstrap_counts=bootstrap_counts, **missing_option
        )
        gains = compute_threshold_gains(criterion, x, y, row_weights, **missing_option)
        splits = np.flatnonzero(~np.isnan(gains))
        is_forbidden = find_zero_sum_splits(criterion, x, y, **missing_option)
        allowed = np.flatnonzero(~(np.isnan(gains) | is_forbidden))
        assert len(splits)
        assert (bounds[splits] > 0).all()
        assert (bounds[allowed] >= gains[allowed]).all()


@pytest.mark.parametrize("splitter", ["histogram", "presorted"])
@pytest.mark.parametrize("criterion", BOUNDED_CRITERIA)
@pytest.mark.parametrize("seed", range(125))
def test_single_output_bounds_are_at_least_gains(splitter, criterion, seed):
    rng = np.random.default_rng([3, seed])
    X, y, weights = make_problem(rng, criterion, 22_000)
    with override_random_tuning(rng, splitter):
        assert_threshold_bounds_hold(criterion, X, y, weights)


@pytest.mark.parametrize("splitter", ["histogram", "presorted"])
@pytest.mark.parametrize("criterion", BOUNDED_CRITERIA)
@pytest.mark.parametrize("seed", range(30))
def test_bootstrap_bounds_are_at_least_gains(splitter, criterion, seed):
    rng = np.random.default_rng([4, seed])
    X, y, _ = make_problem(rng, criterion, 22_000)
    bootstrap_counts = rng.integers(1, 5, len(y), np.uint8)
    with override_random_tuning(rng, splitter):
        assert_threshold_bounds_hold(criterion, X, y, None, bootstrap_counts=bootstrap_counts)


@pytest.mark.parametrize("criterion", BOUNDED_CRITERIA)
@pytest.mark.parametrize("seed", range(40))
def test_presorted_multioutput_bounds_are_at_least_gains(criterion, seed):
    rng = np.random.default_rng([5, seed])
    X, y, weights = make_problem(rng, criterion, 3000, output_count=rng.integers(2, 6))
    with override_random_tuning(rng, "presorted"):
        assert_threshold_bounds_hold(criterion, X, y, weights)


@pytest.mark.usefixtures("force_sorting")
@pytest.mark.parametrize("criterion", BOUNDED_CRITERIA)
@pytest.mark.parametrize("output_count", [1, 3])
@pytest.mark.parametrize("seed", range(40))
def test_sorted_scan_bounds_are_at_least_gains(criterion, output_count, seed):
    rng = np.random.default_rng([6, seed])
    X, y, weights = make_problem(rng, criterion, 3000, output_count=output_count)
    with override_random_tuning(rng, "sorted_scan"):
        assert_threshold_bounds_hold(criterion, X, y, weights)


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
@pytest.mark.parametrize("seed", range(40))
def test_residual_bounds_are_at_least_gains(criterion, seed):
    rng = np.random.default_rng([7, seed])
    X, y, weights = make_problem(rng, criterion, 3000, output_count=rng.integers(2, 20))
    if criterion == "gini":
        y %= 16  # with more classes, the residual bounds are not used
    with override_random_tuning(rng, "sorted_scan"):
        assert_threshold_bounds_hold(criterion, X, y, weights)


@pytest.mark.parametrize("seed", range(40))
def test_absolute_error_scan_bounds_equal_gains(seed):
    rng = np.random.default_rng([8, seed])
    x, y = rng.permutation(60).astype(float), rng.standard_normal(60).round(seed % 3)
    weights = np.exp(seed % 4 * rng.standard_normal(60))
    with override_random_tuning(rng, "sorted_scan"):
        bounds = list_root_bounds(make_tree("absolute_error"), x[:, None], y, weights)
    left_masks = x <= np.arange(59)[:, None]
    gains = np.divide(*compute_split_gains("absolute_error", y, weights, left_masks)).astype(float)
    assert (bounds >= gains).all()
    np.testing.assert_allclose(bounds, gains, rtol=1e-5, atol=1e-11)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
@pytest.mark.parametrize("seed", range(40))
def test_category_subset_bounds_are_at_least_gains(criterion, seed):
    rng = np.random.default_rng([9, seed])
    X, y, weights = make_problem(rng, criterion, 400)
    ranks = np.argsort(np.argsort(X[:, 0]))
    category_count = min(rng.integers(3, 13), len(y))
    categories = rng.permutation(category_count)[ranks * category_count // len(y)]
    frame = pd.DataFrame({"category": pd.Categorical(categories)})
    with override_random_tuning(rng, "histogram"):
        bounds = list_root_bounds(make_tree(criterion), frame, y, weights)[1:]
    subsets = np.arange(1, 2 ** (category_count - 1))
    left_masks = (subsets[:, None] >> categories & 1).astype(bool)
    gains = compute_partition_gains(criterion, y, get_weights_or_ones(weights, y), left_masks)
    assert (bounds >= gains).all()
    assert (bounds > 0).all()
    if weights is None:
        np.testing.assert_allclose(bounds, gains, atol=1e-3)


@pytest.mark.parametrize("criterion", BOUNDED_CRITERIA)
@pytest.mark.parametrize("output_count", [1, 3])
@pytest.mark.parametrize("seed", range(20))
def test_random_split_bounds_equal_best_gain_of_threshold(criterion, output_count, seed):
    rng = np.random.default_rng([10, seed])
    X, y, weights = make_problem(rng, criterion, 3000, output_count=output_count, feature_count=5)
    X[np.isinf(X)] = 0  # a feature with an infinity has no bound
    y = y + 1 if criterion == "poisson" else y  # positive targets make every split admissible
    model = make_tree(criterion, splitter="random")
    for feature, x in enumerate(X.T):
        with override_random_tuning(rng, "histogram"):
            bound, threshold = list_root_bounds(model, X, y, weights, feature=feature)
        left_masks = [x <= threshold]
        if np.isnan(x).any():
            left_masks += [(x <= threshold) | np.isnan(x), ~np.isnan(x)]
        gains = compute_partition_gains(
            criterion, y, get_weights_or_ones(weights, y), np.array(left_masks)
        )
        assert gains.max() <= bound <= gains.max() + 1e-5


@pytest.mark.parametrize("criterion", BOUNDED_CRITERIA)
@pytest.mark.parametrize("constraint", [-1, 1])
@pytest.mark.parametrize("seed", range(30))
def test_monotonic_mask_keeps_every_admissible_split(criterion, constraint, seed):
    rng = np.random.default_rng([11, seed])
    X, y, weights = make_problem(rng, criterion, 3000)
    if criterion not in REGRESSION_CRITERIA:
        y = np.minimum(y, 1)
    x, row_weights = X[:, 0], get_weights_or_ones(weights, y).astype(np.longdouble)
    mean = np.average(y, weights=row_weights)
    distances = np.sqrt(np.average((y - mean) ** 2, weights=row_weights)) * rng.random(2)
    limits = (-np.inf, np.inf) if seed % 2 else (mean - distances[0], mean + distances[1])
    limits = tuple(map(float, limits))
    model = make_tree(criterion, monotonic_cst=[constraint])
    for missing_go_to_left in [False, True] if np.isnan(x).any() else [False]:
        missing_option = {"missing_go_to_left": missing_go_to_left}
        with override_random_tuning(rng, "histogram"):
            bounds = list_root_bounds(model, X, y, weights, value_limits=limits, **missing_option)
        order = sort_rows(x, **missing_option)
        terms = np.array([row_weights * y, row_weights])[:, order]
        left = np.divide(*terms.cumsum(axis=1))[:-1]
        right = np.divide(*terms[:, ::-1].cumsum(axis=1))[-2::-1]
        gains = compute_threshold_gains(criterion, x, y, row_weights, **missing_option)
        admissible = np.flatnonzero(
            ~np.isnan(gains)
            & (constraint * (right - left) >= 0)
            & (np.minimum(left, right) >= limits[0])
            & (np.maximum(left, right) <= limits[1])
        )
        assert (bounds[admissible] >= gains[admissible]).all()
        assert (bounds[admissible] > 0).all()


@pytest.mark.parametrize("criterion", BOUNDED_CRITERIA)
def test_monotonic_mask_excludes_opposite_trend(criterion):
    x = np.random.default_rng(0).random(20_000)
    y = x + 1 if criterion in REGRESSION_CRITERIA else (x > 0.5).astype(int)
    with override_tuning(max_presorted_rows=1):
        increasing, decreasing = (
            list_root_bounds(make_tree(criterion, monotonic_cst=[sign]), x[:, None], y, None)
            for sign in (1, -1)
        )
    assert (increasing[: len(x) - 1] > 0).all()
    assert np.mean(decreasing > 0) < 0.03


@pytest.mark.parametrize(
    ("splitter", "output_count"),
    [("histogram", 1), ("presorted", 1), ("presorted", 2), ("sorted_scan", 1), ("sorted_scan", 2)],
)
@pytest.mark.parametrize("criterion", BOUNDED_CRITERIA)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_bounds_exclude_most_splits(request, splitter, output_count, criterion, is_weighted):
    if splitter == "sorted_scan":
        request.getfixturevalue("force_sorting")
    X, labels, score = continuous(20_000 if splitter == "histogram" else 1000)
    y = {"squared_error": score, "poisson": np.exp(score / 2)}.get(criterion, labels)
    y = np.column_stack([y, y[::-1]]) if output_count == 2 else y
    weights = np.random.default_rng(0).random(len(y)) if is_weighted else None
    with override_tuning(max_presorted_rows=MAX_PRESORTED_ROWS[splitter]):
        bounds = list_root_bounds(make_tree(criterion), X[:, :1], y, weights)
    gains = compute_threshold_gains(
        criterion, X[:, 0], y, get_weights_or_ones(weights, y), missing_go_to_left=False
    )
    assert np.mean(bounds >= np.nanmax(gains)) < (0.3 if splitter == "histogram" else 0.03)
