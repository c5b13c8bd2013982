"""Entropy, Gini and feature scores match the values in textbooks."""

import numpy as np
import pandas as pd
import pytest

from fasttree import C45Classifier, entropy, gini, score_features
from tests.helpers import published_data
from tests.helpers.random_data import make_random_mixed_frame
from tests.reference.multiway import ReferenceID3


def assert_statistic(scores, attribute, expected):
    np.testing.assert_allclose([getattr(score, attribute) for score in scores], expected, atol=6e-5)


def test_scores_on_weather_dataset(data_directory):
    X, y = published_data.load_published_dataset(data_directory, "weather-nominal")
    scores = score_features(X, y)
    assert entropy(y) == pytest.approx(0.9403, abs=5e-5)
    assert gini(y) == pytest.approx(2 * 9 / 14 * 5 / 14)
    assert [(score.name, score.threshold) for score in scores] == [(name, None) for name in X]
    assert_statistic(scores, "gain", [0.2467, 0.0292, 0.1518, 0.0481])
    assert_statistic(scores, "intrinsic_value", [1.5774, 1.5567, 1, 0.9852])
    assert_statistic(scores, "gain_ratio", [0.1564, 0.0188, 0.1518, 0.0488])
    assert_statistic(scores, "gini_index", [12 / 35, 37 / 84, 18 / 49, 3 / 7])


def test_c45_threshold_is_a_training_value(data_directory):
    model = C45Classifier().fit(
        *published_data.load_published_dataset(data_directory, "weather-numeric")
    )
    assert "|   humidity <= 75: yes (100.0% of 2 cases)" in model.to_text().splitlines()


def test_scores_on_watermelon_dataset(data_directory):
    X, y = published_data.load_published_dataset(data_directory, "watermelon-2.0")
    assert entropy(y) == pytest.approx(0.9975, abs=5e-5)
    scores = score_features(X, y)
    assert_statistic(scores, "gain", [0.1081, 0.1427, 0.1408, 0.3806, 0.2892, 0.0060])
    assert_statistic(scores, "intrinsic_value", [1.5799, 1.4021, 1.3328, 1.4466, 1.5486, 0.8740])


def test_scores_on_watermelon_with_missing_values(data_directory):
    scores = score_features(
        *published_data.load_published_dataset(data_directory, "watermelon-2.0-alpha")
    )
    assert_statistic(scores, "gain", [0.2520, 0.1712, 0.1448, 0.4236, 0.2888, 0.0057])


def test_scores_on_watermelon_with_numeric_features(data_directory):
    scores = score_features(
        *published_data.load_published_dataset(data_directory, "watermelon-3.0")
    )[-2:]
    assert_statistic(scores, "gain", [0.2624, 0.3493])
    assert_statistic(scores, "threshold", [0.3815, 0.126])


def test_identifier_has_best_gain_but_not_best_gain_ratio(data_directory):
    X, y = published_data.load_published_dataset(data_directory, "watermelon-2.0")
    scores = score_features(X.assign(row=range(17)), y, categorical_features=["row"])
    row, texture = scores[6], scores[3]
    assert max(scores, key=lambda score: score.gain) == row
    assert [round(x, 3) for x in (row.gain, row.gain_ratio, texture.gain_ratio)] == [
        0.998,
        0.244,
        0.263,
    ]


@pytest.mark.parametrize("class_count", [1, 2, 3, 7, 64, 1000])
def test_entropy_and_gini_match_definitions(class_count):
    rng, labels = np.random.default_rng(class_count), np.arange(class_count)
    assert entropy([class_count] * 5) == gini([class_count] * 5) == 0
    assert entropy(labels) == pytest.approx(np.log2(class_count), rel=1e-14)
    for _ in range(20):
        probabilities = rng.dirichlet(np.ones(class_count))
        assert 0 <= entropy(labels, probabilities) <= np.log2(class_count)
        assert entropy(labels, probabilities) == pytest.approx(
            -probabilities @ np.log2(probabilities), rel=1e-12
        )
        assert gini(labels, probabilities) == pytest.approx(
            1 - probabilities @ probabilities, rel=1e-12
        )


@pytest.mark.parametrize("y", [["a", None, "b"], [0, np.nan, 1], pd.Series(["a", None, "b"])])
def test_missing_labels_are_ignored(y):
    assert (entropy(y), gini(y, [1, 5, 3])) == (1, 0.375)
    assert score_features([[0], [0], [1]], y)[0].gain == 1


@pytest.mark.parametrize("y", [[], [None], "ab", [0.5, 1]])
def test_invalid_labels_raise(y):
    with pytest.raises(ValueError, match=r"\by\b"):
        entropy(y)


@pytest.mark.parametrize("seed", range(40))
def test_scores_match_their_definitions(seed):
    rng = np.random.default_rng([12, seed])
    frame, X, category_counts = make_random_mixed_frame(rng, 50)
    y, weights = rng.integers(0, 3, 50), rng.random(50) if seed % 2 else np.ones(50)
    reference = ReferenceID3(X, category_counts, y, weights)
    for feature, score in enumerate(score_features(frame, y, weights)):
        branches = x = X[:, feature]
        if not category_counts[feature]:
            best = max(scores[0] for _, _, scores in reference.score_thresholds(weights, feature))
            assert score.gain == pytest.approx(best)
            branches = np.where(x == x, x > score.threshold, np.nan)
        gain, split_information, sizes = reference.score_split(weights, branches)
        ginis = [
            gini(y[branches == v], weights[branches == v]) for v in np.unique(branches[x == x])
        ]
        expected = (
            gain,
            split_information,
            gain / split_information if split_information else 0,
            np.average(ginis, weights=sizes),
        )
        assert score[1:5] == pytest.approx(expected, abs=1e-12)


def test_scores_print_as_a_table_and_convert():
    X = pd.DataFrame({"纹理": list("aab"), "day": np.array([0, 2, 4], "M8[s]"), "size": [1, 1, 2]})
    scores = score_features(X.assign(empty=np.nan), [0, 0, 1])
    assert str(scores).splitlines() == [
        "name       gain  intrinsic_value  gain_ratio  gini_index            threshold",
        "纹理   0.918296         0.918296           1           0",
        "day    0.918296         0.918296           1           0  1970-01-01T00:00:03",
        "size   0.918296         0.918296           1           0                  1.5",
        "empty         0                0           0    0.444444",
    ]
    for library in ("pandas", "polars", "pyarrow"):
        frame = scores.to_frame(library)
        assert type(frame).__module__.startswith(library)
        assert np.asarray(frame["gain"]).tolist() == [score.gain for score in scores]
