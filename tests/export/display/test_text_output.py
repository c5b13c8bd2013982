"""Text, rules and explanations agree with `predict`."""

import re
import sys
from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from fasttree import (
    C45Classifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ID3Classifier,
    NotFittedError,
)
from fasttree._export.display.display_tree import MULTIWAY_MISSING_NOTE, UNSEEN_CATEGORY_NOTE
from fasttree._export.display.formatting import format_percentage
from tests.helpers import published_data
from tests.helpers.estimators import make_forest, make_tree
from tests.helpers.export_cases import fit_integer_chain_tree
from tests.helpers.random_data import make_random_mixed_frame, make_random_tree_problem

ESTIMATOR_FACTORIES = {
    "cart": DecisionTreeClassifier,
    "random splits": lambda: DecisionTreeClassifier(splitter="random", random_state=0),
    "regression": DecisionTreeRegressor,
    "id3": lambda: ID3Classifier(max_depth=4),
    "c45": lambda: C45Classifier(confidence=0.5),
}


def fit_random_model(model_name, seed):
    """Return a fitted model, and new rows with missing values and unseen categories."""
    rng = np.random.default_rng(seed)
    frame, X, category_counts = make_random_mixed_frame(rng, 100, max_categories=9)
    y = (np.nan_to_num(X) @ rng.standard_normal(4) + rng.random(100)).astype(int) % 3
    model = ESTIMATOR_FACTORIES[model_name]().fit(frame, y, rng.integers(1, 3, 100))
    rows = pd.DataFrame({name: rng.choice(x, 30) for name, x in zip(frame, X.T, strict=True)})
    rows = rows.mask(rng.random(rows.shape) < 0.1)
    return model, rows.mask((rng.random(rows.shape) < 0.1) & (np.array(category_counts) > 0), 99)


def evaluate_clause(clause, value, categories):
    if value != value or (categories is not None and value not in categories):
        return clause.takes_missing
    return (
        (clause.above is None or value > clause.above)
        and (clause.at_most is None or value <= clause.at_most)
        and (clause.one_of is None or value in clause.one_of)
        and (clause.none_of is None or value not in clause.none_of)
    )


def evaluate_clause_text(text, value, categories):
    """Evaluate a clause from its printed text alone."""
    if value != value or (categories is not None and value not in categories):
        return text.endswith("missing")
    text = text.removesuffix(" or missing").replace(" = ", " == ")
    text = text.replace("is known", "is not None").replace("is missing", "is None")
    return eval(re.sub(r"x\d", "x", text), {"x": value})


@pytest.mark.parametrize("model_name", ESTIMATOR_FACTORIES)
@pytest.mark.parametrize("seed", range(8))
def test_row_satisfies_only_the_rule_of_its_leaf(model_name, seed):
    model, rows = fit_random_model(model_name, seed)
    rules, tree = model.to_rules(), model.tree_
    categories = {
        f"x{feature}": feature_type.levels for feature, feature_type in model.schema_.kinds.items()
    }
    assert sum(rule.support for rule in rules) == pytest.approx(1)
    assert all(
        len({clause.feature for clause in rule.clauses}) == len(rule.clauses) for rule in rules
    )
    final_nodes, predictions = model.apply(rows), model.predict(rows)
    for row, final_node, prediction in zip(
        rows.to_dict("records"), final_nodes, predictions, strict=True
    ):
        satisfied = [
            (rule.node, rule.prediction)
            for rule in rules
            if all(
                evaluate_clause(clause, row[clause.feature], categories.get(clause.feature))
                for clause in rule.clauses
            )
        ]
        value = row.get(f"x{tree.feature[final_node]}", 0)
        assert satisfied == ([] if value != value or value == 99 else [(final_node, prediction)])


@pytest.mark.parametrize("model_name", ESTIMATOR_FACTORIES)
@pytest.mark.parametrize("seed", range(4))
def test_clause_text_matches_its_bounds(model_name, seed):
    model, _ = fit_random_model(model_name, seed)
    for clause in {clause for rule in model.to_rules() for clause in rule.clauses}:
        categories = getattr(model.schema_.kinds.get(int(clause.feature[1])), "levels", None)
        for value in [np.nan, *(range(10) if categories else np.arange(-3, 3, 0.3) + 0.00123)]:
            assert evaluate_clause_text(clause.text, value, categories) == evaluate_clause(
                clause, value, categories
            ), clause


@pytest.mark.parametrize("model_name", ESTIMATOR_FACTORIES)
@pytest.mark.parametrize("seed", range(8))
def test_explanation_follows_decision_path(model_name, seed):
    model, rows = fit_random_model(model_name, seed)
    tree, paths = model.tree_, model.decision_path(rows).tolil().rows
    expected = model.predict(rows) if model_name == "regression" else model.predict_proba(rows)
    for row, path, expected_values in zip(rows.to_dict("records"), paths, expected, strict=True):
        steps = model.explain(row).steps
        assert [step.node for step in steps[: len(path)]] == path
        np.testing.assert_array_equal(
            [np.nan if step.value is None else step.value for step in steps[1:]],
            [row[step.feature] for step in steps[1:]],
        )
        final_steps = [step for step in steps if tree.is_leaf[step.node] or step.size == 0]
        weighted_average = sum(step.fraction * tree.value[step.node, 0] for step in final_steps)
        np.testing.assert_allclose(weighted_average, expected_values, atol=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_explanation_ends_in_leaf_for_extreme_values(seed):
    criterion, X, y, weights = make_random_tree_problem(np.random.default_rng(seed), 60, 3)
    model = make_tree(criterion).fit(X, y, weights)
    assert [model.explain(row).steps[-1].node for row in X] == list(model.apply(X))


@pytest.mark.parametrize(
    ("training_values", "test_values"),
    [
        ([2**62, 2**62 + 2], [2**62 + 1, 2**62 + 2, 2.0**62]),
        ([2.0**53, 2.0**53 + 2], [2**53, 2**53 + 1, 2**53 + 2]),
        (
            np.array(["2024-03-01", "2024-03-03"], "M8[D]"),
            np.array(["2024-03-02T23:59", "2024-03-03", "NaT"], "M8[ns]"),
        ),
        (np.array([1, 3], "m8[s]"), np.array([2999, 3000], "m8[ms]")),
    ],
)
def test_explanation_compares_values_like_predict(training_values, test_values):
    model = DecisionTreeClassifier().fit(np.array(training_values)[:, None], [0, 1])
    nodes = [model.explain([value]).steps[-1].node for value in test_values]
    assert nodes == [model.apply([[value]])[0] for value in test_values]
    assert set(nodes) == {1, 2}


@pytest.mark.parametrize(
    ("training_values", "value", "expected"),
    [
        ([0.0, 0.246912], 0.01, "x0 <= 0.1235"),
        ([0.0, 0.246912], 0.12347, "x0 > 0.12346 or missing"),
        ([2, 5], 3, "x0 <= 3"),
        ([2, 5], 3.3, "x0 <= 3.5"),
    ],
)
def test_explanation_prints_enough_threshold_digits(training_values, value, expected):
    model = DecisionTreeClassifier().fit(np.array(training_values)[:, None], [0, 1])
    assert model.explain([value]).steps[1].test == expected


@pytest.fixture(scope="module")
def weather(data_directory):
    return C45Classifier().fit(
        *published_data.load_published_dataset(data_directory, "weather-numeric")
    )


def test_to_rules_on_weather_dataset(weather):
    rules = weather.to_rules()
    assert str(rules[1:3]).splitlines() == [
        "if outlook = sunny and humidity > 75 then no (3 cases, support 21.4%, confidence 100.0%)",
        "if outlook = overcast then yes (4 cases, support 28.6%, confidence 100.0%)",
        MULTIWAY_MISSING_NOTE,
    ]
    for library in ("pandas", "polars", "pyarrow"):
        assert np.asarray(rules.to_frame(library)["size"]).tolist() == [2, 3, 4, 2, 3]


def test_explanation_of_unseen_category_on_weather_dataset(weather):
    day = {"outlook": "fog", "temperature": 70, "humidity": 85.0, "windy": "FALSE"}
    explanation = weather.explain(day)
    assert str(explanation).splitlines() == [
        "test                value         fraction  cases  no  yes",
        "all cases                           100.0%     14   5    9",
        "outlook = sunny     fog (unseen)     35.7%      5   3    2",
        "|   humidity > 75   85               35.7%      3   3    0",
        "outlook = overcast  fog (unseen)     28.6%      4   0    4",
        "outlook = rainy     fog (unseen)     35.7%      5   2    3",
        "|   windy = FALSE   FALSE            35.7%      3   0    3",
        MULTIWAY_MISSING_NOTE,
        "Prediction: yes (64.3%)",
    ]
    assert explanation.steps[1].counts == {"no": 3, "yes": 2}
    assert explanation.probabilities == pytest.approx({"no": 5 / 14, "yes": 9 / 14})


def test_rules_merge_conditions_on_one_feature():
    model = DecisionTreeRegressor().fit([[1.0], [2], [3], [4], [np.nan]], [1, 2, 4, 8, 99])
    assert [rule.condition for rule in model.to_rules()] == [
        "x0 <= 1.5",
        "1.5 < x0 <= 2.5",
        "2.5 < x0 <= 3.5",
        "x0 > 3.5",
        "x0 is missing",
    ]
    assert str(model.to_rules()[0]) == "if x0 <= 1.5 then 1 (1 row, support 20.0%)"


def test_rule_support_and_confidence_are_weighted():
    model = DecisionTreeClassifier().fit([[0], [0], [1]], list("abb"), [3, 1, 4])
    assert [(r.prediction, r.support, r.confidence, r.size) for r in model.to_rules()] == [
        ("a", 0.5, 0.75, 2),
        ("b", 0.5, 1, 1),
    ]


@pytest.mark.parametrize("labels", [[False, True], [3, 7], ["a", "b"]])
def test_rules_frame_keeps_label_type(labels):
    table = DecisionTreeClassifier().fit([[0], [1]], labels).to_rules().to_frame("polars")
    assert table["prediction"].to_list() == labels


def test_times_are_printed_in_utc():
    X = pd.DataFrame({"at": pd.date_range("2024-03-01", periods=3, tz="Asia/Tokyo")})
    model = DecisionTreeClassifier().fit(X, [0, 1, 2])
    assert model.to_rules()[1].condition == "2024-03-01T03:00Z < at <= 2024-03-02T03:00Z"
    assert "at <= 2024-03-01T03:00Z  2024-02-29T15:00Z" in str(model.explain(X.iloc[0]))


def test_empty_branches_are_listed_unless_they_outnumber_the_others():
    def get_last_condition(categories):
        X = pd.DataFrame({"sky": pd.Categorical(list("aaabb"), list(categories))})
        *_, line, note = ID3Classifier().fit(X, [0, 0, 0, 1, 1]).to_text().splitlines()
        assert note == MULTIWAY_MISSING_NOTE
        return line.removesuffix(": 0 (no cases)")

    conditions = [get_last_condition(categories) for categories in ("abc", "abcd", "abcde")]
    assert conditions == ["sky = c", "sky in {c, d}", "sky = any other"]


def test_ambiguous_values_are_quoted():
    values = ["a, b", "any other", "missing", "x or missing", "{", "'q'", " ", ""]
    model = ID3Classifier().fit([[value] for value in values], range(len(values)))
    assert {rule.condition for rule in model.to_rules()} == {f"x0 = {v!r}" for v in values}


def test_dates_as_categories_and_labels_print_as_dates():
    days = np.array(["2024-03-01", "2024-03-02"], "M8[ns]")
    model = DecisionTreeClassifier(categorical_features=[0]).fit(days[:, None], days)
    assert model.to_text().splitlines() == [
        "x0 in {2024-03-01}: 2024-03-01 (100.0% of 1 row)",
        "x0 in {2024-03-02} or missing: 2024-03-02 (100.0% of 1 row)",
        UNSEEN_CATEGORY_NOTE,
    ]
    assert model.explain([days[1]]).prediction == days[1]


def test_percentages_and_predictions_keep_distinguishing_digits():
    percentages = [format_percentage(fraction) for fraction in (0, 2e-5, 0.5, 0.99996, 1)]
    assert percentages == ["0.0%", "0.002%", "50.0%", "99.996%", "100.0%"]
    model = DecisionTreeRegressor().fit([[0], [1]], [2**30, 2**30 + 0.5])
    assert re.findall(r": (\S+)", model.to_text()) == ["1073741824", "1073741824.5"]


def test_explain_accepts_every_row_type():
    frame = pd.DataFrame({"columns": [1.0, 2, 3], "b": [0.0, 1, 0]})
    model, row = DecisionTreeClassifier().fit(frame, [0, 1, 2]), {"columns": 2.0, "b": 1.0}
    row_variants = [
        *([2.0, 1.0], (2, 1), [[2, 1]], [row], {"b": 1, "extra": "x", "columns": 2}),
        *(frame.iloc[1], frame.iloc[[1]], frame.to_numpy()[1], frame.to_numpy()[1:2]),
        *(frame.to_records()[1], namedtuple("Row", ["Index", "b", "columns"])(7, 1, 2)),
        *(pl.DataFrame([row]), pl.Series([2, 1]), pa.Table.from_pylist([row])),
        sparse.csr_matrix([[2, 1]]),
    ]
    assert {str(model.explain(variant)) for variant in row_variants} == {str(model.explain(row))}
    with pytest.raises(ValueError, match="one row, but was given 3"):
        model.explain(frame)
    with pytest.raises(ValueError, match=r"\['b'\], which X lacks"):
        model.explain(pd.DataFrame({"columns": [2]}))
    with pytest.raises(TypeError, match="takes a row"):
        model.explain(2)


def test_explanation_groups_least_probable_classes():
    model = DecisionTreeClassifier().fit(np.arange(30)[:, None], np.arange(30))
    heading, root, *_, leaf, _ = (line.split() for line in str(model.explain([29])).splitlines())
    assert (heading[-2:], root[-2:], leaf[-2:]) == (["29", "(others)"], ["1", "25"], ["1", "0"])


def test_single_leaf_and_forest_tree_are_printed():
    leaf = C45Classifier().fit([[0], [1]], ["a", "a"])
    assert leaf.to_text() == "a (100.0% of 2 cases)"
    assert str(leaf.to_rules()) == "always a (2 cases, support 100.0%, confidence 100.0%)"
    assert [step.counts for step in leaf.explain([5]).steps] == [{"a": 2}]
    X = np.arange(40)[:, None]
    tree = make_forest("gini", 1, random_state=0).fit(X, X[:, 0] // 20).estimators_[0]
    assert [rule.prediction for rule in tree.to_rules()] == [0, 1]
    assert tree.explain([39]).prediction == 1


def test_output_of_chain_of_20_000_is_linear_in_size():
    rules = fit_integer_chain_tree().to_rules()
    explanation = fit_integer_chain_tree().explain([20_000])
    assert (len(rules), rules[7].condition) == (20_001, "6 < x0 <= 7")
    assert repr(rules).splitlines()[-1] == "... and 19,941 more"
    assert len(explanation.steps) == 20_001
    for text in (str(rules), str(explanation)):
        assert len(text) < 100 * 20_001


@pytest.mark.parametrize("method", ["to_text", "to_dot", "to_html", "plot"])
def test_unfitted_model_and_invalid_depth_raise(method):
    with pytest.raises(NotFittedError):
        getattr(ID3Classifier(), method)()
    with pytest.raises(ValueError, match="max_depth must be"):
        getattr(ID3Classifier().fit([[0]], [0]), method)(-1)


def test_plot_without_matplotlib_names_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "fasttree._export.display.plot", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"fasttree\[plot\]"):
        ID3Classifier().fit([[0]], [0]).plot()


def test_multi_output_digits_are_per_output_and_labels_are_exact():
    X = [[0], [1]]
    numbers = DecisionTreeRegressor().fit(X, [[1e9 + 1, 1 / 3], [1e9 + 2, 2 / 3]])
    assert "[1000000001, 0.333333]" in numbers.to_text()
    labels = DecisionTreeClassifier().fit(X, [[1234567.0, 1], [1234568.0, 2]])
    for text in labels.to_text(), labels.to_rules(), labels.explain([1]), labels.to_html():
        assert "[1234568.0, 2]" in str(text)


@pytest.mark.parametrize("zeros", [[0, 0], np.zeros(2), {0: 0}, {}, pd.Series([0, 0])])
def test_zero_monotonic_constraints_print_as_unconstrained(zeros):
    X, y = [[0, 1], [0, 1], [0, 1], [1, 1]], [0, 0, 1, 1]
    unconstrained, model = (
        DecisionTreeClassifier(monotonic_cst=constraints).fit(X, y) for constraints in (None, zeros)
    )
    assert model.to_text() == unconstrained.to_text()
    assert list(model.to_rules()) == list(unconstrained.to_rules())


def test_clipped_probability_is_not_printed_as_row_fraction():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 4, (60, 2))
    y = rng.random(60) < 0.2 + 0.15 * X[:, 0]
    model = DecisionTreeClassifier(monotonic_cst=[1, 0]).fit(X, y)
    leaves, probabilities = model.apply(X), model.predict_proba(X)
    fractions = np.array([y[leaves == leaf].mean() for leaf in leaves])
    row = abs(fractions - probabilities[:, 1]).argmax()
    assert abs(fractions[row] - probabilities[row, 1]) > 0.05
    explanation, percentage = model.explain(X[row]), format_percentage(probabilities[row].max())
    assert not any(step.counts for step in explanation.steps)
    assert explanation.text.endswith(f"({percentage})")
    assert {rule.confidence for rule in model.to_rules()} == {None}
    for text in model.to_text(), model.to_dot():
        assert f"probability {percentage}, {(leaves == leaves[row]).sum()} row" in text
        assert "% of" not in text
    assert f'title="{explanation.prediction}: {percentage}"' in model.to_html()
