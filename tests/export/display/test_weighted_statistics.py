"""Every printed statistic either counts training rows or is labeled as weighted."""

import re
from html import unescape
from pathlib import Path

import numpy as np
import pytest

import fasttree
from fasttree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor, ID3Classifier
from fasttree._export.display.display_tree import (
    BOOTSTRAP_NOTE,
    CLIPPED_NOTE,
    MULTIWAY_MISSING_NOTE,
    WEIGHTED_ROWS_NOTE,
)
from fasttree._export.display.formatting import format_percentage
from fasttree._export.display.weight_detection import infer_is_weighted
from tests.helpers.export_cases import make_weighted_data
from tests.helpers.random_data import make_random_mixed_frame

ESTIMATORS = {
    "cart": lambda: DecisionTreeClassifier(max_depth=2),
    "mean": lambda: DecisionTreeRegressor(max_depth=2),
    "median": lambda: DecisionTreeRegressor(max_depth=2, criterion="absolute_error"),
    "monotonic classifier": lambda: DecisionTreeClassifier(max_depth=2, monotonic_cst=[1, 0]),
    "monotonic regressor": lambda: DecisionTreeRegressor(max_depth=2, monotonic_cst=[1, 0]),
    "id3": lambda: ID3Classifier(max_depth=2),
    "c45": lambda: C45Classifier(),
}


def render_outputs(model):
    """Return the text of each output format, by name."""
    from matplotlib.figure import Figure

    axes = model.plot(ax=Figure().add_subplot())
    return {
        "text": model.to_text(),
        "rules": str(model.to_rules()),
        "explain": str(model.explain([3, 0])),
        "dot": model.to_dot(),
        "html": unescape(
            re.sub(r"<style>.*</style>|<header>.*</header>", "", model.to_html(), flags=re.S)
        ),
        "plot": "\n".join(text.get_text() for text in axes.texts),
    }


def assert_marked_as_weighted(model):
    for name, output in render_outputs(model).items():
        assert "are weighted" in output, name
        assert not re.search(r"% of [\d,.]+ (row|case)", output), name
    for line in [*model.to_text().splitlines(), *map(str, model.to_rules())]:
        assert "weight" in line or not line.endswith(")") or line.endswith("(no cases)")


def test_balanced_class_weight_prints_fraction_by_weight_and_true_row_count():
    X, y, _ = make_weighted_data()
    model = DecisionTreeClassifier(max_depth=1, class_weight="balanced").fit(X, y)
    labels = y[model.apply(X) == 2]
    weights = (len(y) / 2 / np.bincount(y))[labels]
    class_weights, fraction = np.bincount(labels, weights), np.average(labels, weights=weights)
    assert labels.mean() < 0.5 < fraction
    outputs, printed = render_outputs(model), f"{format_percentage(fraction)} by weight"
    for name in "text", "dot", "plot":
        assert f"{printed}, {len(labels)} rows" in outputs[name]
    assert (
        f"({len(labels)} rows, weighted support {format_percentage(weights.sum() / len(y))}, "
        f"weighted confidence {format_percentage(fraction)})"
    ) in outputs["rules"]
    assert f'title="1: weight {round(class_weights[1], 2)} ({printed})"' in outputs["html"]
    assert "<span>weighted share</span>" in outputs["html"]
    heading, _, leaf, note, conclusion = outputs["explain"].splitlines()
    assert re.split(r"  +", heading)[2:] == ["rows", "weight of 0", "weight of 1"]
    assert list(map(float, leaf.split()[-3:])) == [len(labels), *class_weights.round(2)]
    assert (note, conclusion) == (WEIGHTED_ROWS_NOTE, f"Prediction: 1 ({printed})")


@pytest.mark.parametrize("name", ESTIMATORS)
def test_sample_weight_is_stated_in_every_output(name):
    assert_marked_as_weighted(ESTIMATORS[name]().fit(*make_weighted_data()))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_unweighted_fit_does_not_mention_weight(name):
    X, y, weights = make_weighted_data()
    model = ESTIMATORS[name]().fit(X, y, weights).fit(X, y)
    for output in render_outputs(model).values():
        assert not re.search(r"weight(?!=100)", output)  # that is an edge attribute of DOT


@pytest.mark.parametrize("weight", [0.222222, 3])
@pytest.mark.parametrize("name", ["cart", "mean", "monotonic classifier"])
def test_uniform_weights_print_row_statistics(name, weight):
    X, y, _ = make_weighted_data()
    expected = render_outputs(ESTIMATORS[name]().fit(X, y))
    assert render_outputs(ESTIMATORS[name]().fit(X, y, np.full(len(y), weight))) == expected


@pytest.mark.parametrize("name", ["id3", "c45"])
def test_uniform_weights_make_cases_weighted(name):
    X, y, _ = make_weighted_data()
    model = ESTIMATORS[name]().fit(X, y, np.full(len(y), 3))
    assert "of 900 weighted cases" in model.to_text(0)
    assert_marked_as_weighted(model)


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (DecisionTreeRegressor(), "7.5 (weighted mean of 4 rows)"),
        (DecisionTreeRegressor(criterion="absolute_error"), "10 (weighted median of 4 rows)"),
        (DecisionTreeClassifier(), "10 (75.0% by weight, 4 rows)"),
        (ID3Classifier(), "10 (75.0% of 4 weighted cases)"),
        (C45Classifier(), "10 (75.0% of 4 weighted cases)"),
    ],
)
def test_weights_that_sum_to_row_count_are_stated_after_reload(estimator, expected, tmp_path):
    model = estimator.fit([[0]] * 4, [0, 0, 10, 10], [0.5, 0.5, 1.5, 1.5])
    model.save(tmp_path / "model.fasttree")
    for fitted in model, fasttree.load(tmp_path / "model.fasttree"):
        assert fitted.to_text().splitlines()[0] == expected


def test_several_outputs_state_weights():
    X, y, weights = make_weighted_data()
    for estimator, statistic in (DecisionTreeRegressor, "mean"), (DecisionTreeClassifier, "mode"):
        model = estimator(max_depth=1).fit(X, np.c_[y, 1 - y], weights)
        assert f"(weighted {statistic} of 300 rows)" in model.to_text(0)
        assert_marked_as_weighted(model)


@pytest.mark.parametrize("name", ["RandomForestClassifier", "RandomForestRegressor"])
def test_bootstrapped_tree_counts_distinct_rows_and_states_weights(name):
    X, y, _ = make_weighted_data()
    forest = getattr(fasttree, name)(1, max_depth=2, random_state=0).fit(X, y)
    assert f"{len(set(forest.estimators_samples_[0]))} rows)" in forest[0].to_text(0)
    assert_marked_as_weighted(forest[0])
    assert all(BOOTSTRAP_NOTE in output for output in render_outputs(forest[0]).values())


def test_forest_without_bootstrap_states_only_real_weights(tmp_path):
    X, y = [[0]] * 4, [0, 0, 1, 1]
    for weights, expected in [
        (None, "0 (50.0% of 4 rows)"),
        ([2, 2, 2, 2], "0 (50.0% of 4 rows)"),
        ([0.5, 0.5, 1.5, 1.5], "1 (75.0% by weight, 4 rows)"),
    ]:
        forest = fasttree.ExtraTreesClassifier(2).fit(X, y, weights)
        forest.save(tmp_path / "model.fasttree")
        for fitted in forest, fasttree.load(tmp_path / "model.fasttree"):
            assert fitted[1].to_text().splitlines()[0] == expected


@pytest.mark.parametrize("name", ["monotonic classifier", "monotonic regressor"])
def test_monotonic_clipping_is_stated_in_every_output(name):
    X, y, _ = make_weighted_data()
    for output in render_outputs(ESTIMATORS[name]().fit(X, y)).values():
        assert CLIPPED_NOTE in output


def test_explanation_accounts_for_fractional_cases():
    X = [[0.0]] * 5 + [[1.0]] * 4 + [[np.nan]]
    lines = str(C45Classifier().fit(X, [0] * 5 + [1] * 5).explain([0])).splitlines()
    assert lines[2].split()[-3:] == ["5.56", "5", "0.56"]
    assert lines[3] == MULTIWAY_MISSING_NOTE


def test_assigned_tree_is_described_by_its_own_statistics():
    X, y, weights = make_weighted_data()
    for source_weights, target_weights in (weights, None), (None, weights):
        source = DecisionTreeClassifier(max_depth=2).fit(X, y, source_weights)
        target = DecisionTreeClassifier(max_depth=2).fit(X, y, target_weights)
        target.tree_ = source.tree_
        assert target.to_text() == source.to_text()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, ID3Classifier, C45Classifier])
def test_weights_are_inferred_from_trees_with_missing_values(estimator, seed):
    rng = np.random.default_rng(seed)
    X, values, _ = make_random_mixed_frame(rng, 200, max_categories=5)
    X = X.mask(rng.random(X.shape) < 0.1)
    y = (np.nan_to_num(values).sum(axis=1) + 2 * rng.random(len(X))).astype(int) % 3
    weights = rng.random(len(X))
    for sample_weight in None, weights / weights.mean():
        tree = estimator().fit(X, y, sample_weight).tree_
        assert infer_is_weighted(tree, has_class_fractions=True) == (sample_weight is not None)


def test_model_without_recorded_weighting_uses_class_weight():
    """Release 0.1.0 did not record it, and these weights give integer class counts."""
    model = DecisionTreeClassifier(class_weight="balanced").fit([[0]] * 4, [0, 1, 1, 1])
    model._publish_model(model._fitted_model.replace(is_weighted=None))
    assert model.to_text().splitlines()[0] == "0 (50.0% by weight, 4 rows)"


@pytest.mark.parametrize(
    ("name", "is_weighted"),
    [
        ("cart-regressor", False),
        ("c45", False),
        ("id3", False),
        ("extra-regressor", False),
        ("extra-classifier", True),
        ("forest-classifier", True),
    ],
)
def test_format_1_files_state_weights(name, is_weighted):
    model = fasttree.load(Path(__file__).parents[2] / "models" / "format-1" / f"{name}.fasttree")
    for tree in getattr(model, "estimators_", [model]):
        assert ("weight" in tree.to_text()) == is_weighted
