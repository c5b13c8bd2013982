"""Model files and exports omit the categories that prediction does not need."""

import datetime as dt
import pickle
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import fasttree
from fasttree._serialization.container import read_document, write_document
from fasttree.storage import ModelFileError
from tests.helpers.cli_runner import run_predict_command, write_text_file
from tests.helpers.model_files import save_and_load

BINARY_ESTIMATORS = {
    "tree": lambda: fasttree.DecisionTreeClassifier(max_depth=2),
    "regression tree": lambda: fasttree.DecisionTreeRegressor(max_depth=2),
    "forest": lambda: fasttree.RandomForestClassifier(
        3, max_features=None, min_samples_category=1, random_state=0
    ),
    "extra trees": lambda: fasttree.ExtraTreesRegressor(
        3, max_depth=1, max_features=None, random_state=0
    ),
    "boosting": lambda: fasttree.HistGradientBoostingClassifier(max_iter=3, max_depth=1),
}
ESTIMATORS = BINARY_ESTIMATORS | {"id3": fasttree.ID3Classifier, "c45": fasttree.C45Classifier}
EMAILS = [f"person{index:02}@example.org" for index in range(60)]


def collect_exports(model):
    """Return the bytes of every export of `model`, and of its sub-estimators' printed forms."""
    exports = [model.to_sql(dialect) for dialect in ("sqlite", "duckdb", "postgres")]
    for tree in getattr(model, "estimators_", [model] if hasattr(model, "tree_") else []):
        exports += [tree.to_text(), tree.to_dot(), tree.to_html(), str(tree.to_rules())]
        exports.append(repr([rule.clauses for rule in tree.to_rules()]))
    encoded = [text.encode() for text in exports]
    if not model._fitted_model.trees[0].is_multiway:
        encoded.append(model.to_onnx().SerializeToString())
    return encoded


def find_stored_values(values, model, path):
    """Return those of `values` that the model file or any export holds."""
    model.save(path)
    data = b"".join([path.read_bytes(), *collect_exports(model)])
    return [value for value in values if value.encode() in data]


def assert_same_behavior(model, loaded, X):
    for method in "predict", "predict_proba", "apply", "shap_values":
        if hasattr(model, method):
            np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    assert collect_exports(loaded) == collect_exports(model)
    if hasattr(model, "explain"):
        for row in range(0, len(X), len(X) // 20 + 1):
            assert loaded.explain(X.iloc[[row]]) == model.explain(X.iloc[[row]])


@pytest.mark.parametrize("dtype", [object, "category", pd.CategoricalDtype(EMAILS, ordered=True)])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_column_without_a_split_keeps_no_category(estimator, dtype, path):
    X = pd.DataFrame({"salary": np.repeat([1e4, 9e4], 300), "email": EMAILS * 10})
    X = X.astype({"email": dtype})
    training = X[~X["email"].isin(EMAILS[:9])]
    model = ESTIMATORS[estimator]().fit(training, training["salary"] > 5e4)
    assert find_stored_values(EMAILS, model, path) == []
    assert_same_behavior(model, fasttree.load(path), X)


@pytest.mark.parametrize("use_dataset", [False, True])
@pytest.mark.parametrize("observed_count", [4, 9, 50])
@pytest.mark.parametrize("estimator", BINARY_ESTIMATORS)
def test_split_column_keeps_no_unobserved_category(estimator, observed_count, use_dataset, path):
    emails = EMAILS[: observed_count + 1]
    X = pd.DataFrame({"email": pd.Categorical([*emails, None] * 40)})
    y, is_selected = X["email"].isin(emails[: observed_count * 2 // 3]), X["email"] != emails[-1]
    training = X[is_selected]
    if use_dataset:  # the Dataset's first fit, on all rows, must not affect the second
        dataset = fasttree.Dataset(X)
        BINARY_ESTIMATORS[estimator]().fit(dataset, y)
        training = dataset[is_selected.to_numpy()]
    model = BINARY_ESTIMATORS[estimator]().fit(training, y[is_selected])
    stored = find_stored_values(emails, model, path)
    assert stored
    assert emails[-1] not in stored
    assert_same_behavior(model, fasttree.load(path), X)


def test_category_of_zero_weight_rows_is_omitted(path):
    X = pd.DataFrame({"email": pd.Categorical([*EMAILS[:4], None])})
    model = fasttree.DecisionTreeClassifier().fit(X, [1, 1, 0, 0, 0], [1, 1, 1, 0, 1])
    assert find_stored_values(EMAILS, model, path) == EMAILS[:3]


@pytest.mark.parametrize("rare_count", [3, 100])
def test_rare_categories_count_as_observed(rare_count):
    codes = np.zeros(50_000, int)
    codes[1 : 2 * rare_count : 2] = np.arange(rare_count) + 2
    X = pd.DataFrame({"code": pd.Categorical(codes, range(rare_count + 3))})
    model = fasttree.DecisionTreeClassifier(max_depth=1).fit(X, codes > 0)
    assert model.schema_.kinds[0].unobserved_indices == {1, rare_count + 2}


@pytest.mark.parametrize("estimator", ["tree", "regression tree", "forest", "boosting"])
def test_high_cardinality_column_keeps_only_categories_listed_in_splits(estimator, path):
    X = pd.DataFrame({"email": EMAILS * 30})
    model = ESTIMATORS[estimator]().fit(X, X["email"].isin(EMAILS[20:23]))
    assert find_stored_values(EMAILS, model, path) == EMAILS[20:23]
    assert_same_behavior(model, fasttree.load(path), X)


def test_explain_marks_a_category_as_unseen_only_if_it_is(path):
    for count, expected in (16, "new (unseen)"), (17, "new "):
        X = pd.DataFrame({"email": EMAILS[:count] * 9})
        model = fasttree.DecisionTreeClassifier().fit(X, X["email"] == EMAILS[0])
        loaded = save_and_load(model, path)
        assert "unseen" not in loaded.explain([EMAILS[1]]).text
        assert expected in loaded.explain(["new"]).text
        assert ("unseen" in loaded.explain(["new"]).text) == (count == 16)


@pytest.mark.parametrize("estimator", ["id3", "c45"])
def test_multiway_tree_keeps_the_categories_of_empty_branches(estimator, path):
    X = pd.DataFrame({"sky": ["sun", "sun", "rain", "rain"] * 9, "wind": [1, 2] * 18})
    X["sky"] = pd.Categorical(X["sky"], ["sun", "rain", "fog"])
    model = ESTIMATORS[estimator]().fit(X, ([0, 1, 2, 2]) * 9)
    rows = pd.DataFrame({"sky": ["fog", "snow"], "wind": [1, 1]})
    assert_same_behavior(model, save_and_load(model, path), rows)
    empty_branch, unseen = model.predict_proba(rows).tolist()
    assert empty_branch != unseen


TYPED_VALUES = {
    "bytes": [email.encode() for email in EMAILS],
    "integers": list(range(60)),
    "one large integer": [*range(59), 2**60],
    "uint64": [*range(59), 2**64 - 1],
    "floats": [index / 10 for index in range(60)],
    "decimals": [Decimal(index) / 10 for index in range(60)],
    "dates": [dt.date(2024, 1, 1) + dt.timedelta(index) for index in range(60)],
    "zoned times": list(pd.date_range("2024-01-01", periods=60, tz="Europe/Paris")),
    "durations": list(np.arange(60).astype("m8[s]")),
    "uuids": [uuid.UUID(int=index) for index in range(60)],
    "mixed": [*range(59), "other"],
}


@pytest.mark.parametrize("has_split", [False, True])
@pytest.mark.parametrize("name", TYPED_VALUES)
def test_omitted_categories_keep_the_type_of_the_column(name, has_split, path):
    values = pd.Index(TYPED_VALUES[name])
    codes = np.tile(np.arange(60), 4)
    X = pd.DataFrame({"code": pd.Categorical.from_codes(codes, values), "x": np.arange(240)})
    model = fasttree.DecisionTreeClassifier().fit(X, codes == 7 if has_split else X["x"] < 120)
    loaded = save_and_load(model, path)
    assert sum(category is not None for category in loaded.schema_.kinds[0].levels) == has_split
    assert_same_behavior(model, loaded, X)
    assert_same_behavior(model, pickle.loads(pickle.dumps(save_and_load(loaded, path))), X)
    with pytest.raises(TypeError, match="Column 'code' held"):
        loaded.predict(X.assign(code=[(1, 2)] * len(X)))


def test_omitted_category_does_not_match_similar_stored_category(path, tmp_path):
    X = pd.DataFrame({"code": [0.1, float(np.float32(0.1)), *np.arange(30.0)] * 3})
    model = fasttree.DecisionTreeClassifier(categorical_features=[0]).fit(X, X["code"] == 0.1)
    assert_same_behavior(model, save_and_load(model, path), X)
    X = pd.DataFrame({"code": ["Gold", "gold", "7", "007", *EMAILS] * 3})
    y = X["code"].isin(["Gold", "7"]).astype(int)
    fasttree.DecisionTreeClassifier().fit(X, y).save(path)
    rows = write_text_file(tmp_path / "rows.csv", f"code\nGold\ngold\n7\n007\n{EMAILS[0]}\n")
    assert run_predict_command(path, rows)[1:] == [["1"], ["0"], ["1"], ["0"], ["0"]]


def make_two_targets(dtype=object):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"email": rng.choice(EMAILS[:50], 2000), "x": rng.normal(size=2000)})
    return X.astype({"email": dtype}), X["email"].isin(EMAILS[:3]), X["email"].isin(EMAILS[30:34])


@pytest.mark.parametrize(
    "dtype", [object, pd.CategoricalDtype(EMAILS[::-1]), pd.CategoricalDtype(EMAILS, ordered=True)]
)
@pytest.mark.parametrize("has_split", [False, True])
@pytest.mark.parametrize("estimator", ["forest", "extra trees", "boosting"])
def test_warm_start_after_loading_restores_omitted_categories(estimator, has_split, dtype, path):
    X, first, second = make_two_targets(dtype)
    model = ESTIMATORS[estimator]().set_params(warm_start=True)
    loaded = save_and_load(model.fit(X, first if has_split else X["x"] > 0), path)
    for continued in model, loaded:
        continued.set_params(**{"max_iter" if estimator == "boosting" else "n_estimators": 6})
        continued.fit(X, second)
    assert loaded.schema_ == model.schema_
    assert_same_behavior(model, loaded, X)


def test_warm_start_observes_declared_categories(path):
    X = pd.DataFrame({"email": pd.Categorical(EMAILS[:4] * 9, EMAILS[:5])})
    forest = ESTIMATORS["forest"]().set_params(warm_start=True)
    forest.fit(X[X["email"] != EMAILS[3]], [0, 1, 1] * 9)
    for model in save_and_load(forest, path), forest:
        model.set_params(n_estimators=6).fit(X, [0, 1, 1, 1] * 9)
        assert model.schema_.kinds[0].observed_categories == tuple(EMAILS[:4])


def test_loaded_forests_can_be_concatenated(path):
    X, *targets = make_two_targets()
    forests = [ESTIMATORS["forest"]().fit(X, y) for y in targets]
    loaded = [save_and_load(forest, path) for forest in forests]
    for first, second in forests, loaded:
        first.estimators_ += second.estimators_
    assert_same_behavior(forests[0], loaded[0], X)
    assert_same_behavior(forests[0], save_and_load(loaded[0], path), X)


def test_tree_that_needs_an_omitted_category_is_rejected(path):
    X, *targets = make_two_targets()
    first, second = (fasttree.DecisionTreeClassifier().fit(X, y) for y in targets)
    loaded = save_and_load(first, path)
    with pytest.raises(ValueError, match="a category of 'email' that the model file omits"):
        loaded.tree_ = second.tree_
    with path.open("rb") as file:
        document = read_document(file)
    document["columns"]["kinds"][0]["levels"][0] = None
    write_document(path, document)
    with pytest.raises(ModelFileError, match="a category of 'email' that the model file omits"):
        fasttree.load(path)
