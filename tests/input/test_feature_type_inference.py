"""Identifier columns, decimals stored as text, and the `categorical_features` parameter."""

import pickle
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone, is_classifier

import fasttree
from fasttree import Dataset, DecisionTreeClassifier, ID3Classifier, score_features
from tests.helpers.assertions import assert_same_trees
from tests.helpers.cli_runner import run_cli, run_predict_command
from tests.helpers.dask_utils import (
    InlineCluster,
    assert_same_as_local_model,
    make_dask_collection,
    make_dask_tree,
)
from tests.helpers.estimators import make_all_estimators

IDENTIFIER_WARNING = "Column 'customer' .* identifier"


def make_customers(row_count=400, seed=0):
    """Return a frame with an identifier and a signal, and labels that are 10% noise."""
    rng = np.random.default_rng(seed)
    plan = rng.integers(0, 2, row_count)
    X = pd.DataFrame(
        {
            "customer": [f"user-{seed}-{index}" for index in rng.permutation(row_count)],
            "plan": np.array(["basic", "premium"])[plan],
        }
    )
    return X, plan ^ (rng.random(row_count) < 0.1)


def fit_ignoring_identifier(model, *arguments):
    with pytest.warns(UserWarning, match=IDENTIFIER_WARNING) as warnings:
        model.fit(*arguments)
    assert [warning.filename for warning in warnings] == [__file__]
    assert model.ignored_features_ == ["customer"]
    return model


@pytest.mark.parametrize("model", make_all_estimators(), ids=repr)
def test_identifier_is_ignored_and_feature_positions_are_unchanged(model, tmp_path):
    (X, y), (X_test, y_test) = make_customers(), make_customers(seed=1)
    model = fit_ignoring_identifier(clone(model), X, y)
    predicted = model.predict(X_test)
    assert np.mean((predicted > 0.5) == y_test) > 0.85
    assert model.feature_names_in_.tolist() == ["customer", "plan"]
    assert model.feature_importances_.tolist() == [0, 1]
    shap_values = model.shap_values(X_test)
    assert not shap_values[:, 0].any()
    assert shap_values[:, 1].all()
    assert b"user-0" not in pickle.dumps(model)
    assert "customer" not in model.to_sql("sqlite")
    np.testing.assert_array_equal(model.predict(X_test.assign(customer=1.5)), predicted)
    model.save(tmp_path / "model")
    loaded = fasttree.load(tmp_path / "model")
    assert loaded.ignored_features_ == ["customer"]
    np.testing.assert_array_equal(loaded.predict(X_test), predicted)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.table,
        Dataset,
        lambda X: X.astype(object),
        lambda X: X.astype("category"),
        lambda X: X.to_dict("records"),
        lambda X: X.assign(customer=X["customer"].str.encode("ascii")),
        lambda X: X.assign(customer=[uuid.UUID(int=index) for index in range(len(X))]),
        lambda X: X.assign(customer=[f"{index:06d}" for index in range(len(X))]),
        lambda X: X.assign(customer=X["customer"].mask(X.index % 3 == 0)),
    ],
)
def test_identifier_is_detected_in_every_input_type(convert):
    X, y = make_customers()
    assert fit_ignoring_identifier(DecisionTreeClassifier(), convert(X), y).get_n_leaves() == 2


@pytest.mark.parametrize(
    ("row_count", "non_missing_count", "distinct_count", "is_ignored"),
    [
        (100, 100, 90, True),
        (100, 100, 89, False),
        (100, 50, 45, True),
        (100, 49, 49, False),
        (50, 25, 23, True),
        (49, 49, 49, False),
    ],
)
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_identifier_limits_count_rows_of_positive_weight(
    row_count, non_missing_count, distinct_count, is_ignored, dtype
):
    values = [f"c{index % distinct_count}" for index in range(non_missing_count)]
    values += [None] * (row_count - non_missing_count)
    for extra in [], ["c0"] * 500, [f"d{index}" for index in range(500)]:
        X = pd.DataFrame({"customer": values + extra}, dtype=dtype)
        arguments = X, np.arange(len(X)) % 2, np.arange(len(X)) < row_count
        if is_ignored:
            fit_ignoring_identifier(DecisionTreeClassifier(), *arguments)
        else:
            assert DecisionTreeClassifier().fit(*arguments).ignored_features_ == []


def test_identifier_gain_is_shown_when_requested():
    X, y = make_customers()
    assert score_features(X, y)[0].gain == pytest.approx(fasttree.entropy(y))
    assert ID3Classifier(categorical_features=["customer"]).fit(X, y).tree_.feature[0] == 0
    assert ID3Classifier().fit(X[:17], y[:17]).tree_.feature[0] == 0


def test_onnx_graph_of_model_with_identifier_matches_predict():
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y = make_customers()
    model = fit_ignoring_identifier(DecisionTreeClassifier(), X, y)
    graph = model.to_onnx().SerializeToString()
    assert b"user-0" not in graph
    inputs = {name: X[name].to_numpy(object) for name in X}
    predicted = onnxruntime.InferenceSession(graph).run(["prediction"], inputs)[0]
    np.testing.assert_array_equal(predicted, model.predict(X))


@pytest.fixture
def inline_cluster(monkeypatch):
    monkeypatch.setattr(
        "fasttree.dask._executor.run_on_cluster", lambda _, fit: fit(InlineCluster())
    )


@pytest.mark.usefixtures("inline_cluster")
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_dask_infers_feature_types_from_all_partitions(dtype):
    X, y = make_customers(3000)
    # Each value of "store" occurs once in each partition, and "note" is mostly missing.
    X["store"] = [f"s{index % 1000}" for index in X.index]
    X["note"] = X["customer"].where(X.index % 5 < 2)
    X = X.astype(dtype)
    X["size"] = pd.Categorical.from_codes(np.where(y, X.index % 3, 1), list("smlx"), True)
    weights, boundaries = X.index % 7 > 0, [0, 1000, 2000, 3000]
    parameters = {"max_depth": 4, "min_samples_leaf": 100}
    expected = fit_ignoring_identifier(DecisionTreeClassifier(**parameters), X, y, weights)
    model = make_dask_tree("gini", **parameters)
    fit_ignoring_identifier(model, make_dask_collection(X, boundaries), y, weights)
    assert_same_as_local_model(model, expected)


@pytest.mark.usefixtures("inline_cluster")
def test_dask_raises_for_decimal_text():
    X, y = make_amounts()
    with pytest.raises(ValueError, match="Column 'charges' holds decimal numbers as text"):
        make_dask_tree("gini").fit(make_dask_collection(X, [0, 1, 200]), y)


@pytest.mark.parametrize("algorithm", ["cart", "id3", "boosting"])
def test_command_line_keeps_identifier_given_as_categorical(algorithm, tmp_path):
    X, y = make_customers(100)
    X.assign(y=y).to_csv(data := tmp_path / "data.csv", index=False)
    arguments = "--target", "y", "--algorithm", algorithm, "--output", tmp_path / "model"
    run_cli("fit", data, *arguments, "--categorical", "customer")
    assert fasttree.load(tmp_path / "model").ignored_features_ == []


def test_command_line_predicts_with_model_that_ignores_identifier(tmp_path, capsys):
    X, y = make_customers()
    model = fit_ignoring_identifier(DecisionTreeClassifier(), X, y)
    model.save(tmp_path / "model")
    X.to_csv(tmp_path / "data.csv", index=False)
    rows = run_predict_command(tmp_path / "model", tmp_path / "data.csv")
    assert [int(value) for (value,) in rows[1:]] == model.predict(X).tolist()
    assert not capsys.readouterr().err


def make_amounts(template="{:.1f}", marker=" "):
    amounts = np.random.default_rng(0).uniform(10, 5000, 200)
    texts = [marker if index % 40 == 0 else template.format(x) for index, x in enumerate(amounts)]
    return pd.DataFrame({"charges": texts}), amounts > 2000


@pytest.mark.parametrize("model", make_all_estimators(), ids=repr)
def test_decimal_text_raises_unless_listed_as_categorical(model):
    X, y = make_amounts()
    y = y if is_classifier(model) else y * 1.0
    for table in X, pl.from_pandas(X), pa.table(X), Dataset(X):
        with pytest.raises(ValueError, match="Column 'charges' holds decimal numbers as text"):
            clone(model).fit(table, y)
    fitted = clone(model).set_params(categorical_features=["charges"]).fit(X, y)
    assert set(fitted.schema_.kinds[0].levels) == set(X["charges"])


@pytest.mark.parametrize("template", ["{:.2f}", " -{:.3e} ", "${:,.2f}", "{:.1f}%", "{:.0f},5"])
@pytest.mark.parametrize("marker", ["", None, "?"])
def test_decimal_text_is_detected_in_common_formats(template, marker):
    X, y = make_amounts(template, marker)
    with pytest.raises(ValueError, match="Column 0 holds decimal numbers as text"):
        DecisionTreeClassifier().fit(X.to_numpy(), y)


@pytest.mark.parametrize(
    "values",
    [
        ["\u22121.5", "\u22122.5", "3.5"],
        ["1 234,5", "2\u202f345,5", "12,5"],
        ["1'234.50", "2'345.50", "12.50"],
        ["7,25 €", "8,50 €"],
        ["7.5 %", "8.5 %"],
        ["911.", "12.", "7.5"],
        ["1e-05", "1e-06", "0.001"],
    ],
    ids=ascii,
)
def test_decimal_text_is_detected_in_regional_and_printed_formats(values):
    with pytest.raises(ValueError, match="Column 'amount' holds decimal numbers as text"):
        DecisionTreeClassifier().fit(pd.DataFrame({"amount": values}), range(len(values)))


@pytest.mark.parametrize(
    "values",
    [
        ["01", "1", "90210", ""],
        ["1Story", "1.5Fin", "2Story"],
        ["1.2.3", "1.2.4", "2.0.0"],
        ["1E5", "2E7", "n.a."],
        ["1.5", "none", "many"],
        ["250.01", *map(str, range(400, 450)), "V57", "V58", "E885", "E888"],
    ],
)
def test_codes_stay_categories(values):
    X = pd.DataFrame({"code": values * 3})
    model = DecisionTreeClassifier().fit(X, np.arange(len(X)) % 2)
    assert model.schema_.kinds[0].levels == tuple(sorted(values))


def test_decimal_text_of_category_dtype_stays_categories():
    X = pd.DataFrame({"version": ["1.0", "1.1", "2.0"]}, dtype="category")
    assert DecisionTreeClassifier().fit(X, [0, 1, 0]).predict(X).tolist() == [0, 1, 0]


@pytest.mark.parametrize("convert", [np.array, list, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("length", [1, 4, 6])
def test_boolean_mask_of_wrong_length_raises(convert, length):
    X, y = np.arange(50).reshape(10, 5), np.arange(10) % 2
    mask = convert([False] * (length - 1) + [True])
    message = f"boolean mask of length {length}, but X has 5 features"
    for table in X, Dataset(X):
        with pytest.raises(ValueError, match=message):
            DecisionTreeClassifier(categorical_features=mask).fit(table, y)
    with pytest.raises(ValueError, match=message):
        score_features(X, y, categorical_features=mask)


@pytest.mark.parametrize("entry", [np.True_, True, np.float32(1), 1.0])
def test_boolean_or_float_is_not_a_feature_index(entry):
    with pytest.raises(ValueError, match="not a column of X"):
        DecisionTreeClassifier(categorical_features=[2, entry]).fit(np.eye(3), [0, 1, 0])


def test_boolean_series_is_not_matched_against_another_column_order():
    X, y = pd.DataFrame({"a": [0, 1, 2], "b": [2, 0, 1]}), [0, 1, 0]
    mask = pd.Series({"b": True, "a": False})
    with pytest.raises(ValueError, match="not in X's order"):
        DecisionTreeClassifier(categorical_features=mask).fit(X, y)
    fitted = DecisionTreeClassifier(categorical_features=mask[["a", "b"]]).fit(X, y)
    expected = DecisionTreeClassifier(categorical_features=["b"]).fit(X, y)
    assert_same_trees([fitted.tree_], [expected.tree_])
