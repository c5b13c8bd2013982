"""A row's prediction does not depend on the other rows of its batch."""

import datetime as dt
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from fasttree import (
    C45Classifier,
    DecisionTreeClassifier,
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    ID3Classifier,
    RandomForestClassifier,
)

ESTIMATORS = [
    DecisionTreeClassifier(),
    ID3Classifier(),
    C45Classifier(),
    RandomForestClassifier(n_estimators=3, random_state=0),
    ExtraTreesClassifier(n_estimators=3, random_state=0),
    HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=2),
]
RECORDS = [
    {"size": size, "color": color, "day": dt.date(2024, 1, day)}
    for size in (1.0, 2.0, None)
    for color in ("red", "blue", None)
    for day in (1, 2, 3)
]
LABELS = [
    (row["size"] is None) + (row["color"] == "red") + (row["day"].day == 2) for row in RECORDS
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
@pytest.mark.parametrize("absent_keys", [["size"], ["color"], ["day"], ["size", "color", "day"]])
def test_absent_key_is_a_missing_value(estimator, absent_keys):
    model, complete = estimator.fit(pd.DataFrame(RECORDS), LABELS), RECORDS[1]
    partial = {key: value for key, value in complete.items() if key not in absent_keys}
    expected = model.predict_proba([complete | dict.fromkeys(absent_keys)])[0]
    np.testing.assert_array_equal(model.predict_proba([partial])[0], expected)
    np.testing.assert_array_equal(model.predict_proba([partial, complete])[0], expected)
    np.testing.assert_array_equal(model.predict_proba([complete, partial])[1], expected)


def test_explain_takes_an_absent_key_as_missing():
    model = C45Classifier().fit(RECORDS, LABELS)
    row = {"color": "red", "day": dt.date(2024, 1, 1)}
    assert str(model.explain(row)) == str(model.explain(row | {"size": None}))


@pytest.mark.parametrize("other_rows", [[], RECORDS])
def test_row_with_only_unknown_keys_raises(other_rows):
    model = DecisionTreeClassifier().fit(RECORDS, LABELS)
    with pytest.raises(ValueError, match=rf"Row {len(other_rows)} of X has the keys \['Size'\]"):
        model.predict([*other_rows, {"Size": 1.0}])


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_dicts_read_by_position_must_have_the_same_keys():
    model = DecisionTreeClassifier().fit([[0, 1], [1, 0]], [0, 1])
    assert model.predict([{"a": 0, "b": 1}, {"a": 1, "b": 0}]).tolist() == [0, 1]
    with pytest.raises(ValueError, match="expecting 2 features"):
        model.predict([{"a": 0}])
    for row in {"a": 0}, {"b": 1, "a": 0}:
        with pytest.raises(ValueError, match="same keys in the same order, but row 1"):
            model.predict([{"a": 0, "b": 1}, row])


@pytest.mark.parametrize("categorical_features", [None, [0]])
@pytest.mark.parametrize(
    ("training_values", "values"),
    [
        ([0, 1, 2.5], [True, False, np.True_, 2.5, 1, np.float32(2.5), None]),
        ([0, 2**53, 2**53 + 1], [2**53, 2**53 + 1, np.int64(2**53 + 1), 0.0, -1, np.nan, None]),
    ],
)
def test_numbers_of_mixed_types(training_values, values, categorical_features):
    model = DecisionTreeClassifier(categorical_features=categorical_features)
    model.fit([[value] for value in training_values], [0, 1, 2])
    for first, second in permutations(values, 2):
        expected = [*model.apply([[first]]), *model.apply([[second]])]
        assert model.apply([[first], [second]]).tolist() == expected


@pytest.mark.parametrize("other_value", [0.5, np.inf, 2**70])
@pytest.mark.parametrize("integer", [2**53 + 1, np.int64(2**53 + 1)])
def test_large_integer_is_not_rounded_for_another_row(integer, other_value):
    model = DecisionTreeClassifier().fit([[2**53], [2**53 + 1]], [0, 1])
    assert model.predict([[2**53 + 2], [other_value]])[0] == 1  # which float64 holds exactly
    rows = [[integer], [other_value]]
    for call in lambda: model.predict(rows), lambda: model.fit(rows, [0, 1]):
        with pytest.raises(ValueError, match=f"integer {integer}, which float64 would round"):
            call()


@pytest.mark.parametrize("other_rows", [[], [["a"]], [[None]]])
def test_number_in_text_column_raises_in_any_batch(other_rows):
    model = DecisionTreeClassifier().fit([["a"], ["1"]], [0, 1])
    with pytest.raises(TypeError, match=f"held text.* numbers: 1 in row {len(other_rows)}"):
        model.predict([*other_rows, [1]])
