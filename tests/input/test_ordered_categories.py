"""Binary trees split ordered categoricals by threshold."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.base import clone, is_classifier

import fasttree
from fasttree import Dataset, DecisionTreeClassifier, DecisionTreeRegressor
from fasttree._core.common.tuning import override_tuning
from tests.helpers.assertions import assert_same_trees
from tests.helpers.cli_runner import run_cli, run_predict_command
from tests.helpers.dask_utils import (
    InlineCluster,
    assert_same_as_local_model,
    make_dask_collection,
    make_dask_tree,
)
from tests.helpers.estimators import make_all_estimators, make_tree
from tests.helpers.export_cases import BINARY_ESTIMATOR_FACTORIES, make_ordered_category_case

SIZES = ["xs", "s", "m", "l", "xl"]
MULTIWAY_ESTIMATORS, BINARY_ESTIMATORS = make_all_estimators()[:2], make_all_estimators()[2:]


def make_frame(values, categories=SIZES):
    return pd.DataFrame({"size": pd.Categorical(values, categories, ordered=True)})


def make_sizes():
    """Return training data in which only "l" is positive and "xl" is absent."""
    X = make_frame(SIZES[:4] * 50)
    return X, (X["size"] == "l").to_numpy(int)


def read_through_parquet(X):
    pq.write_table(pa.table(X), buffer := io.BytesIO(), row_group_size=30)
    return pq.read_table(buffer)


@pytest.mark.parametrize("model", BINARY_ESTIMATORS, ids=repr)
def test_absent_category_follows_its_side_of_the_order(model, tmp_path):
    model = clone(model).fit(*make_sizes())
    model.save(tmp_path / "model")
    for fitted in model, fasttree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        for X in make_frame(SIZES), make_frame(SIZES, SIZES[::-1]), pl.DataFrame({"size": SIZES}):
            assert fitted.predict(X).round().tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    "convert",
    [
        Dataset,
        pa.table,
        read_through_parquet,
        lambda X: pa.table(X).to_pandas(types_mapper=pd.ArrowDtype),
        lambda X: pl.DataFrame({"size": list(X["size"])}, {"size": pl.Enum(SIZES)}),
        lambda X: pa.concat_tables([pa.table(make_frame(["s", "l"], ["s", "l"]))[:0], pa.table(X)]),
    ],
)
def test_ordered_types_of_every_library_give_the_same_tree(convert):
    X, y = make_sizes()
    model, expected = (DecisionTreeClassifier().fit(table, y) for table in (convert(X), X))
    assert model.schema_ == expected.schema_
    assert_same_trees([model.tree_], [expected.tree_])


@pytest.mark.parametrize(
    ("dictionaries", "expected"),
    [
        ([["s", "l"], ["s", "m", "l"]], ("s", "m", "l")),
        ([["m", "l"], ["s", "m"]], ("s", "m", "l")),
        ([["s", "l"], ["l", "s"]], None),
        ([["s", "l"], ["m", "l"]], None),
    ],
)
def test_arrow_chunks_are_ordered_if_their_dictionaries_determine_one_order(dictionaries, expected):
    chunks = [pa.DictionaryArray.from_arrays([0, 1], item, ordered=True) for item in dictionaries]
    model = DecisionTreeClassifier().fit(pa.table({"size": pa.chunked_array(chunks)}), [0, 1] * 2)
    feature_type = model.schema_.kinds[0]
    assert (feature_type.levels if feature_type.is_ordered else None) == expected


@pytest.mark.parametrize("category_count", [2, 127, 128, 300, 40_000])
@pytest.mark.parametrize("model", BINARY_ESTIMATORS, ids=repr)
def test_model_equals_model_of_category_indices(model, category_count):
    rng = np.random.default_rng(category_count)
    codes = rng.integers(-1, category_count, 3000)
    codes[rng.random(len(codes)) < 0.1] = -1
    categories = [f"c{index}" for index in rng.permutation(category_count)]
    X = pd.DataFrame({"x": pd.Categorical.from_codes(codes, categories, True)})
    X["noise"] = rng.random(len(X))
    indices = X.assign(x=pd.Series(codes, dtype="Int64").mask(codes < 0))
    y = (np.sin(7 * codes / category_count) + rng.normal(0, 0.3, len(X)) > 0).astype(int)
    training = slice(600)
    fitted = clone(model).fit(X[training], y[training])
    expected = clone(model).fit(indices[training], y[training])
    for rows in slice(None), slice(700, 703):  # large and small batches take different kernels
        for method in "predict_proba" if is_classifier(model) else "predict", "shap_values":
            np.testing.assert_array_equal(
                getattr(fitted, method)(X[rows]), getattr(expected, method)(indices[rows])
            )


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("model", BINARY_ESTIMATORS, ids=repr)
def test_monotonic_constraint_follows_the_category_order(model, direction):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 5, 1000)
    y = rng.random(len(codes)) < np.array([0.1, 0.6, 0.3, 0.9, 0.7])[::direction][codes]
    model = clone(model).set_params(monotonic_cst={"size": direction})
    model.fit(make_frame(np.array(SIZES)[codes]), y * 1)
    X = make_frame(SIZES)
    steps = np.diff(model.predict_proba(X)[:, 1] if is_classifier(model) else model.predict(X))
    assert (direction * steps).min() >= 0
    assert (direction * steps).max() > 0.1


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_dask_tree_equals_local_tree(criterion, monkeypatch):
    monkeypatch.setattr(
        "fasttree.dask._executor.run_on_cluster", lambda _, fit: fit(InlineCluster())
    )
    rng = np.random.default_rng(0)
    codes = np.append(rng.integers(0, 3, 500), rng.integers(-1, 4, 500))
    X = pd.DataFrame({"size": pd.Categorical.from_codes(codes, SIZES, True)})
    y = (rng.random(len(X)) < np.array([0.1, 0.6, 0.3, 0.9, 0.5])[codes]) * 1
    for constraint in None, {"size": 1}:
        model = make_dask_tree(criterion, monotonic_cst=constraint)
        with override_tuning(
            max_local_subtree_bytes=0
        ):  # so that the splits are searched across partitions
            model.fit(make_dask_collection(X, [0, 300, 500, 1000]), y)
        assert model.schema_.kinds[0].is_ordered
        assert_same_as_local_model(model, make_tree(criterion, monotonic_cst=constraint).fit(X, y))


def test_command_line_uses_the_order_in_a_parquet_file(tmp_path):
    X, y = make_sizes()
    X.assign(y=y).to_parquet(tmp_path / "train.parquet", row_group_size=30)
    make_frame(SIZES).to_csv(tmp_path / "test.csv", index=False)
    options = "--target", "y", "--monotonic-cst", "size=1", "--output", tmp_path / "model"
    run_cli("fit", tmp_path / "train.parquet", *options)
    rows = run_predict_command(tmp_path / "model", tmp_path / "test.csv")
    assert [value for (value,) in rows[1:]] == list("00011")


@pytest.mark.parametrize("model", MULTIWAY_ESTIMATORS, ids=repr)
def test_multiway_trees_ignore_the_order(model):
    X, y = make_sizes()
    unordered = X.assign(size=X["size"].cat.as_unordered())
    assert clone(model).fit(X, y).to_text() == clone(model).fit(unordered, y).to_text()
    assert fasttree.score_features(X, y)[0] == fasttree.score_features(unordered, y)[0]


def test_printed_conditions_name_categories(tmp_path):
    model = DecisionTreeClassifier().fit(*make_sizes())
    model.save(tmp_path / "model")
    for text in model.to_text(), str(model.to_rules()), fasttree.load(tmp_path / "model").to_text():
        assert "size <= m or missing" in text
        assert "size > m" in text
        assert "The order of size is xs < s < m < l < xl." in text
        assert "An unseen category counts as missing." in text
    assert "≤ m" in model.to_html()
    assert "&gt; m" in model.to_dot()
    assert any("> m" in text.get_text() for text in model.plot().texts)
    assert model.explain({"size": "xl"}).steps[1][1:4] == ("size", "size > m", "xl")
    assert "xxl (unseen)" in model.explain({"size": "xxl"}).text


def test_numbers_in_descending_order_are_printed_as_sets():
    X = make_frame([1, 2, 3, 4] * 2, [4, 3, 2, 1])
    model = DecisionTreeClassifier().fit(X, X["size"].astype(int) > 2)
    assert [rule.condition.removesuffix(" or missing") for rule in model.to_rules()] == [
        "size in {4, 3}",
        "size in {2, 1}",
    ]
    assert "size in {4, 3}" in model.to_text()


@pytest.mark.parametrize("seed", range(5))
def test_each_row_satisfies_exactly_the_rule_of_its_leaf(seed):
    model, X = make_ordered_category_case(BINARY_ESTIMATOR_FACTORIES["tree"], seed)
    rules = model.to_rules()

    def evaluate_clause(clause, value):
        if value not in model.schema_.kinds[X.columns.get_loc(clause.feature)].levels:
            return clause.takes_missing
        assert (clause.above, clause.at_most, clause.none_of) == (
            None,
            None,
            None,
        )
        return value in clause.one_of

    for row, leaf in zip(X.to_dict("records"), model.apply(X), strict=True):
        satisfied = [
            r.node for r in rules if all(evaluate_clause(c, row[c.feature]) for c in r.clauses)
        ]
        assert satisfied == [leaf]


def test_rule_joins_two_thresholds_into_a_range():
    X = make_frame(SIZES)
    rules = DecisionTreeRegressor().fit(X, [0, 5, 5, 1, 1]).to_rules()
    assert rules[1].condition.removesuffix(" or missing") == "xs < size <= m"
    assert rules[1].clauses[0].one_of == ("s", "m")


def test_to_sklearn_raises_for_a_split_on_ordered_categories():
    with pytest.raises(ValueError, match=r"tests ordered categories\. Column 'size'"):
        DecisionTreeClassifier().fit(*make_sizes()).to_sklearn()
