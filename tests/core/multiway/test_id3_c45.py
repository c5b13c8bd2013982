"""ID3 and C4.5 match their reference implementations, and Weka."""

import pickle
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest

from fasttree import C45Classifier, ID3Classifier
from fasttree._core.common.argsort import argsort_stable
from fasttree._core.common.tuning import override_tuning
from fasttree._core.pruning.error_based_kernel import estimate_added_errors
from fasttree._export.display.display_tree import MULTIWAY_MISSING_NOTE
from tests.helpers import published_data
from tests.helpers.assertions import assert_same_fitted_tree, assert_same_splits
from tests.helpers.random_data import make_random_features, make_random_mixed_frame
from tests.reference.multiway import ReferenceC45, ReferenceID3

ESTIMATOR_CLASSES = [ID3Classifier, C45Classifier]


def make_random_problem(seed, max_rows):
    rng = np.random.default_rng([8, seed])
    frame, X, category_counts = make_random_mixed_frame(
        rng, int(rng.integers(max_rows // 8, max_rows))
    )
    score = np.sin(np.nan_to_num(X) * rng.uniform(0, 3, 4)).sum(axis=1)
    score += rng.standard_normal(len(X)) * rng.choice([0.3, 1])
    y = np.unique(np.digitize(score, [0, 1, 2][: rng.integers(1, 4)]), return_inverse=True)[1]
    weights = rng.choice([1, 1, 1, 0, 2, 0.37], len(y)) if seed % 3 == 0 else np.ones(len(y))
    return rng, frame, X, category_counts, y, weights


def assert_matches_reference(model, expected, frame, X, rng):
    assert model.get_n_leaves() == len(expected.collect_leaves())
    # Shuffled columns also reach empty branches.
    for feature, name in enumerate(frame):
        order = np.r_[np.arange(len(X) // 2), rng.permutation(np.arange(len(X) // 2, len(X)))]
        frame[name], X[:, feature] = frame[name].array[order], X[order, feature]
    np.testing.assert_allclose(
        model.predict_proba(frame), list(map(expected.predict_probabilities, X)), atol=1e-9
    )


@pytest.mark.parametrize("seed", range(200))
def test_id3_matches_reference(seed):
    rng, frame, X, category_counts, y, weights = make_random_problem(seed, 50)
    parameters = [{}, {}, {"max_depth": 2}, {"min_gain": 0.1}][rng.integers(4)]
    model = ID3Classifier(**parameters).fit(frame, y, weights)
    assert_matches_reference(
        model, ReferenceID3(X, category_counts, y, weights).fit(**parameters), frame, X, rng
    )


@pytest.mark.parametrize("seed", range(40))
def test_id3_binary_and_multiway_builders_agree(seed):
    rng = np.random.default_rng([9, seed])
    X = make_random_features(rng, int(rng.choice([30, 400, 4000])), 4)
    X = np.nan_to_num(X, posinf=np.inf, neginf=-np.inf)
    y, weights = rng.integers(0, 2 + seed % 3, len(X)), rng.choice([0, 1, 2.5], len(X))
    weights = weights if seed % 2 else None
    model = ID3Classifier(max_depth=int(rng.choice([3, 99])))
    binary = model.fit(X, y, weights).tree_
    multiway = model.set_params(min_gain=1e-300).fit(X, y, weights).tree_
    for name, expected in multiway.nodes.items():
        np.testing.assert_allclose(binary.nodes[name], expected, 1e-12, 1e-12, err_msg=name)


@pytest.mark.parametrize("seed", range(400))
def test_c45_matches_reference(seed):
    rng, frame, X, category_counts, y, weights = make_random_problem(seed, 200)
    parameters = {"confidence": 0.5, "min_cases": 1, "prune": False, "subtree_raising": False}
    parameters |= {"min_gap": 0.15}
    parameters = {name: value for name, value in parameters.items() if rng.random() < 0.2}
    model = C45Classifier(**parameters).fit(frame, y, weights)
    assert_matches_reference(
        model, ReferenceC45(X, category_counts, y, weights).fit(**parameters), frame, X, rng
    )


@pytest.mark.parametrize("tool", ["j48-pruned", "j48-unpruned"])
@pytest.mark.parametrize("name", [*published_data.SMALL_DATASET_NAMES, "adult"])
def test_c45_matches_weka_j48(data_directory, tool, name):
    X, y = published_data.load_published_dataset(data_directory, name)
    weka_output = published_data.load_reference_output(data_directory, tool, name)
    model = C45Classifier(min_gap=1e-5, prune=tool == "j48-pruned").fit(X, y)
    assert model.get_n_leaves() == weka_output["n_leaves"]
    expected = pd.DataFrame(weka_output["probabilities"], columns=weka_output["classes"])[
        model.classes_
    ]
    np.testing.assert_allclose(model.predict_proba(X), expected, rtol=0, atol=1e-6)
    assert list(model.predict(X)) == [
        weka_output["classes"][label] for label in weka_output["predicted"]
    ]


@pytest.mark.parametrize("name", ["weather-nominal", "contact-lenses", "watermelon-2.0"])
def test_id3_matches_weka(data_directory, name):
    X, y = published_data.load_published_dataset(data_directory, name)
    weka_output = published_data.load_reference_output(data_directory, "id3", name)
    model = ID3Classifier().fit(X, y)
    assert model.get_n_leaves() == weka_output["n_leaves"]

    def parse_conditions(text):
        lines = [line for line in text.splitlines() if "=" in line]
        non_empty_branches = [line for line in lines if not line.endswith(("null", "(no cases)"))]
        return [line.split(" (")[0].replace(" ", "") for line in non_empty_branches]

    assert parse_conditions(model.to_text()) == parse_conditions(weka_output["tree_text"])


@pytest.mark.parametrize(
    ("weight", "errors", "expected"),
    [(6, 0, 1.2378), (2, 0.5, 0.8957), (16, 1, 1.4757), (14, 5, 1.7611)],
)
def test_added_error_estimates(weight, errors, expected):
    z = NormalDist().inv_cdf(0.75)
    assert estimate_added_errors(weight, errors, 0.25, z) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize("seed", range(10))
def test_thread_count_does_not_change_tree(estimator_class, seed):
    _, frame, _, _, y, weights = make_random_problem(seed, 20_000)
    expected = estimator_class(n_jobs=1).fit(frame, y, weights)
    with override_tuning(min_elements_per_thread=1):
        model = estimator_class(n_jobs=8).fit(frame, y, weights)
    assert_same_fitted_tree(pickle.loads(pickle.dumps(model)), expected)


@pytest.mark.parametrize("seed", range(30))
def test_id3_integer_weights_equal_repeated_rows(seed):
    rng, frame, _, _, y, _ = make_random_problem(seed, 200)
    weights = np.r_[1, rng.integers(0, 4, len(y) - 1)]
    rows = np.arange(len(y)).repeat(weights)
    model = ID3Classifier().fit(frame, y, weights)
    assert_same_splits(model, ID3Classifier().fit(frame.iloc[rows], y[rows]))
    assert model.tree_.weighted_n_node_samples[0] == len(rows)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize("weight", [0.222222, 1e-3, 1e-310])
def test_small_equal_weights_give_unweighted_tree(estimator_class, weight):
    _, frame, _, _, y, _ = make_random_problem(1, 1000)
    assert_same_splits(
        estimator_class().fit(frame, y, np.full(len(y), weight)), estimator_class().fit(frame, y)
    )


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 1e-7, "f4"),
        (1, np.nextafter(1, 2), "f8"),
        (2**53, 2**53 + 1, "i8"),
        (-(2**63), 2**63 - 1, "i8"),
        (2**64 - 2, 2**64 - 1, "u8"),
        (-np.inf, np.inf, "f8"),
    ],
)
def test_any_two_values_are_separated(estimator_class, low, high, dtype):
    y = np.arange(2000) % 2
    X = np.array([low, high], dtype)[y, None]
    model = estimator_class().fit(X, y)
    assert (model.get_n_leaves(), model.score(X, y)) == (2, 1)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_one_row_is_one_leaf(estimator_class):
    model = estimator_class().fit([["a", 1]], ["only"])
    assert (model.get_n_leaves(), model.predict_proba([["b", None]]).tolist()) == (1, [[1]])


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_declared_class_order_breaks_ties(estimator_class):
    y = pd.Categorical(["no", "yes"], ["unused", "yes", "no"])
    model = estimator_class().fit([[0], [0]], y)
    assert (list(model.classes_), model.predict([[0]])[0]) == (["no", "yes"], "yes")
    assert estimator_class().fit([[0], [0]], list(y)).predict([[0]])[0] == "no"


def test_id3_learns_xor():
    X, y = [list(pair) for pair in ("aa", "ab", "ba", "bb")], [0, 1, 1, 0]
    assert ID3Classifier().fit(X, y).score(X, y) == 1


def test_id3_builds_chain_of_20_000_splits():
    X, y = np.arange(20_001)[:, None], np.arange(20_001) % 2
    model = ID3Classifier().fit(X, y)
    assert (model.get_depth(), model.score(X, y)) == (20_000, 1)
    np.testing.assert_allclose(model.predict_proba([[np.nan]]), 0.5, atol=1e-4)


def test_apply_stops_at_empty_branch_or_missing_value():
    X = pd.DataFrame({"sky": pd.Categorical(list("aaabb"), list("abc"))})
    model = ID3Classifier().fit(X, [0, 0, 0, 1, 1])
    assert list(model.apply(pd.DataFrame({"sky": ["a", "b", "c", "new", None]}))) == [1, 2, 0, 0, 0]
    assert model.to_text().splitlines() == [
        "sky = a: 0 (100.0% of 3 cases)",
        "sky = b: 1 (100.0% of 2 cases)",
        "sky = c: 0 (no cases)",
        MULTIWAY_MISSING_NOTE,
    ]


@pytest.mark.parametrize(
    ("estimator_class", "name", "value"),
    [
        (ID3Classifier, "max_depth", 0),
        (ID3Classifier, "min_gain", -1),
        (C45Classifier, "confidence", 0),
        (C45Classifier, "confidence", 25),
        (C45Classifier, "min_cases", 0),
        (C45Classifier, "prune", "no"),
        (C45Classifier, "subtree_raising", None),
        (C45Classifier, "min_gap", np.nan),
    ],
)
def test_invalid_parameter_is_named(estimator_class, name, value):
    with pytest.raises(ValueError, match=name):
        estimator_class(**{name: value}).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("bits", [0, 3, 40, 53, 54, 64])
def test_argsort_is_stable(bits):
    rng = np.random.default_rng(bits)
    keys = rng.integers(0, 2**bits, 700, np.uint64).view(np.int64)[rng.integers(0, 700, 2000)]
    np.testing.assert_array_equal(argsort_stable(keys), keys.argsort(kind="stable"))


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_zero_weight_rows_do_not_change_tree(estimator_class):
    X, y = [["a", 0]] * 6 + [["b", 0]] * 6, [0] * 6 + [1] * 6
    dropped = [[f"z{index}", 0] for index in range(3)]
    model = estimator_class().fit(X + dropped, [*y, 0, 0, 0], [1] * 12 + [0] * 3)
    expected = estimator_class().fit(X, y)
    assert_same_fitted_tree(model, expected)
    assert (model.get_n_leaves(), model.schema_) == (2, expected.schema_)
