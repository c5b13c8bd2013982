"""pandas, Polars and Arrow tables, and lists of rows, as input."""

import datetime as dt
import enum
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fasttree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor, ID3Classifier
from fasttree._input.feature_types import CategoricalType
from fasttree._input.sources import open_input
from tests.helpers.assertions import assert_same_fitted_tree
from tests.helpers.markers import ignore_feature_name_warnings

ESTIMATOR_CLASSES = [DecisionTreeClassifier, DecisionTreeRegressor, ID3Classifier, C45Classifier]
ROW_COUNT = 600


def convert_to_rows(table):
    return [list(row.values()) for row in table.to_pylist()]


NULLABLE_DTYPES = {
    pa.string(): pd.StringDtype("python"),
    pa.bool_(): pd.BooleanDtype(),
    pa.int8(): pd.Int8Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.float64(): pd.Float64Dtype(),
}
CONVERTERS = {
    "arrow": lambda table: table,
    "arrow in chunks": lambda table: pa.concat_tables([table[:100], table[100:]]),
    "arrow batch": lambda table: table.to_batches()[0],
    "polars": pl.from_arrow,
    "polars categorical": lambda table: pl.from_arrow(table).cast({"text": pl.Categorical}),
    "pandas": lambda table: table.to_pandas(integer_object_nulls=True),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas nullable": lambda table: table.to_pandas(types_mapper=NULLABLE_DTYPES.get),
    "pandas objects": lambda table: pd.DataFrame(
        convert_to_rows(table), None, table.column_names, object
    ),
    "rows": convert_to_rows,
    "dicts": lambda table: table.to_pylist(),
    "series": lambda table: [pd.Series(row, dtype=object) for row in table.to_pylist()],
    "object array": lambda table: np.array(convert_to_rows(table), object),
}


@pytest.fixture(scope="module")
def mixed_data():
    """Return a table with missing values in every column, and labels that depend on all."""
    rng = np.random.default_rng(0)
    indices = rng.integers(0, 4, (9, ROW_COUNT))
    columns = {
        "text": np.array(["a", "it's", '"b",\n<script>', "清晰"])[indices[0]],
        "flag": indices[1] > 1,
        "count": indices[2].astype(np.int8),
        "big": 2**62 + indices[3],
        "size": indices[4] / 4 + 0.125,
        "when": np.datetime64("2024-03-01", "us") + indices[5].astype("m8[us]"),
        "day": np.datetime64("2024-03-01") + indices[6].astype("m8[D]"),
        "wait": indices[7].astype("m8[us]"),
        "price": [Decimal(int(index)) / 10 + Decimal("0.05") for index in indices[8]],
    }
    table = pa.table(
        {name: pa.array(v, mask=rng.random(ROW_COUNT) < 0.05) for name, v in columns.items()}
    )
    return table, ((indices > 1).sum(axis=0) > 4).astype(int)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize("input_type", CONVERTERS)
@ignore_feature_name_warnings
def test_every_input_type_gives_same_tree_and_predictions(mixed_data, estimator_class, input_type):
    table, y = mixed_data
    expected = estimator_class().fit(table, y)
    model = estimator_class().fit(CONVERTERS[input_type](table), y)
    assert (expected.feature_importances_ > 0).all()
    assert_same_fitted_tree(model, expected)
    assert model.schema_.kinds == expected.schema_.kinds
    for rows in (table, table[:1], table[3:4]):
        np.testing.assert_array_equal(
            expected.apply(CONVERTERS[input_type](rows)), model.apply(rows)
        )


@pytest.mark.parametrize("input_type", CONVERTERS)
@ignore_feature_name_warnings
def test_full_tree_separates_all_training_rows(mixed_data, input_type):
    table, y = mixed_data
    assert DecisionTreeClassifier().fit(table, y).score(CONVERTERS[input_type](table), y) == 1


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_columns_are_matched_by_name(mixed_data, estimator_class):
    table, y = mixed_data
    model = estimator_class().fit(table, y)
    shuffled = pl.from_arrow(table).select(*table.column_names[::-1], extra=pl.lit([1, 2]))
    np.testing.assert_array_equal(model.predict(shuffled), model.predict(table))
    assert list(model.feature_names_in_) == table.column_names


@ignore_feature_name_warnings
def test_reordered_columns_of_one_type_are_matched_by_name():
    X = pd.DataFrame({"a": [0.0, 1], "b": [1.0, 0]})
    model = DecisionTreeClassifier().fit(X, [0, 1])
    assert list(model.predict(X[["b", "a"]])) == list(model.predict(X.to_numpy())) == [0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.drop(columns="size"), r"\['size'\], which X lacks"),
        (lambda X: pd.concat([X, X[["size"]]], axis=1), "(?s)duplicated.*size"),
        (lambda X: X.assign(size=X["size"].astype(str)), "'size' held numbers"),
        (lambda X: X.assign(size=[1, 2, "n/a"] * 200), "'size' held numbers.*'n/a' in row 2"),
        (lambda X: X.assign(size=X["when"]), "'size' held numbers"),
        (lambda X: X.assign(text=1), "'text' held text"),
        (lambda X: X.assign(flag="True"), "'flag' held numbers.* text"),
        (lambda X: X.assign(when=1.5), "'when' held times"),
        (lambda X: X.assign(when=X["wait"]), "'when' held times.*durations"),
        (lambda X: X.assign(when=X["when"].dt.tz_localize("UTC")), "'when' held times without"),
    ],
)
def test_incompatible_prediction_column_is_named(mixed_data, change, message):
    model = DecisionTreeClassifier().fit(*mixed_data)
    with pytest.raises((ValueError, TypeError), match=message):
        model.predict(change(mixed_data[0].to_pandas()))


@pytest.mark.parametrize("input_type", CONVERTERS)
@ignore_feature_name_warnings
def test_all_missing_column_can_have_any_type(mixed_data, input_type):
    table, y = mixed_data
    model = C45Classifier().fit(table, y)
    nulls = pa.table({name: pa.nulls(1) for name in table.column_names})
    np.testing.assert_allclose(model.predict_proba(CONVERTERS[input_type](nulls))[0, 1], y.mean())


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1, 2, "?"], "'x' must hold values of one type.*'\\?' in row 2"),
        ([[1], [2], [3]], "'x' has an unhashable"),
        ([1j, 2j, 3j], "'x' has the dtype complex"),
        ([2**70, 2**70 + 1, 0], "'x' has numbers that neither"),
        (pd.Series([10**400, 0.5, 1], dtype=object), "'x' has a number too large"),
        (pd.array([2**63 - 1, None, 0]), "'x' has missing values"),
    ],
)
def test_unsupported_training_column_is_named(column, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DecisionTreeClassifier().fit(pd.DataFrame({"x": column}), [0, 1, 0])


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize("input_type", ["arrow", "polars", "pandas", "pandas on arrow", "rows"])
@ignore_feature_name_warnings
def test_time_zone_and_unit_do_not_change_predictions(estimator_class, input_type):
    ticks = np.arange(200).repeat(3)
    instants = pa.array(1_700_000_000 * 10**6 + ticks, pa.timestamp("us", "Europe/Paris"))
    y = ticks // 25 % 2
    model = estimator_class().fit(pa.table({"when": instants}), y)
    tokyo_table = pa.table({"when": instants.cast(pa.timestamp("ns", "Asia/Tokyo"))})
    assert model.score(CONVERTERS[input_type](tokyo_table), y) == 1
    assert (
        estimator_class()
        .fit(CONVERTERS[input_type](tokyo_table), y)
        .score(pa.table({"when": instants}), y)
        == 1
    )


def test_times_outside_range_of_fitted_unit():
    model = DecisionTreeClassifier().fit(np.array([[10**18], [10**18 + 1]], "M8[ns]"), [0, 1])
    assert list(model.predict([[dt.date(1, 1, 1)], [dt.date(9999, 1, 1)]])) == [0, 1]


@pytest.mark.parametrize(
    ("X", "categories"),
    [
        (pd.DataFrame({"x": pd.Categorical(list("bca"), list("cdab"))}), "cdab"),
        (pl.DataFrame({"x": list("bca")}, {"x": pl.Enum(list("cdab"))}), "cdab"),
        (pa.table({"x": pa.DictionaryArray.from_arrays([3, 0, 2], list("cdab"))}), "cdab"),
        (pa.table({"x": pa.DictionaryArray.from_arrays([3, 0, 2], ["c", None, "a", "b"])}), "cab"),
        (pl.DataFrame({"x": list("bca")}, {"x": pl.Categorical}), "abc"),
        (pa.table({"x": pa.array(list("bca"), pa.string_view())}), "abc"),
        (pd.DataFrame({"x": list("bca")}), "abc"),
        (np.array([list("bca")]).T, "abc"),
        (np.array([("b",), ("c",), ("a",)], [("x", "U1")]), "abc"),
    ],
)
@ignore_feature_name_warnings
def test_declared_order_is_kept_and_categories_are_matched_by_value(X, categories):
    model = ID3Classifier().fit(X, [1, 2, 0])
    assert model.schema_.kinds == {0: CategoricalType(tuple(categories))}
    assert list(model.predict(pd.DataFrame({"x": pd.Categorical(list("abc"), list("zcba"))}))) == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_unseen_category_is_treated_as_missing(mixed_data, estimator_class):
    table, y = mixed_data
    model, X = estimator_class().fit(table, y), table.to_pandas()
    np.testing.assert_array_equal(
        model.predict(X.assign(text="new")), model.predict(X.assign(text=None))
    )


@pytest.mark.parametrize("categorical_features", [["code"], [1], [False, True], np.array([1])])
@ignore_feature_name_warnings
def test_numeric_column_can_be_declared_categorical(categorical_features):
    X = pd.DataFrame({"other": 0.0, "code": pd.array([10, 20, 30, None], "Int64")})
    model = DecisionTreeClassifier(categorical_features=categorical_features).fit(X, [0, 1, 0, 1])
    assert (model.get_n_leaves(), model.schema_.kinds) == (2, {1: CategoricalType((10, 20, 30))})
    assert list(model.predict(np.array([[0, 30.0], [0, 11], [0, np.nan]]))) == [0, 1, 1]


@pytest.mark.parametrize("categorical_features", ["code", ["cod"], [2], [True], [0.0], 1])
def test_invalid_categorical_features_raise(categorical_features):
    with pytest.raises(ValueError, match="categorical_features"):
        ID3Classifier(categorical_features=categorical_features).fit(
            pd.DataFrame({"a": [0], "code": [0]}), [0]
        )


@pytest.mark.parametrize(
    "container",
    [pd.Series, pd.Categorical, pd.Index, pd.DataFrame, pl.Series, pa.array, tuple],
    ids=lambda container: container.__name__,
)
@pytest.mark.parametrize("labels", [["b", "a", "b"], [7, 3, 7], [True, False, True]])
def test_labels_from_any_library(container, labels):
    model = DecisionTreeClassifier().fit([[0], [1], [2]], container(labels))
    assert [(type(v), v) for v in model.predict([[0], [1], [2]]).tolist()] == [
        (type(v), v) for v in labels
    ]
    assert model.score([[0], [1], [2]], container(labels)) == 1
    with pytest.raises(ValueError, match=r"missing.* row 1"):
        model.fit([[0], [1], [2]], container([labels[0], None, labels[1]]))


def test_to_text_preserves_names_and_values(mixed_data):
    table, y = mixed_data
    model = ID3Classifier().fit(table, y)
    text = model.to_text()
    for condition in (
        "text = 清晰",
        "text = it's",
        r"""text = '"b",\n<script>'""",
        "day <= 2024-03-02",
    ):
        assert condition in text
    assert f"big <= {2**62 + 1}" in text
    assert "when <= 2024-03-01T00:00:00.000001" in text
    assert "wait <= 1 microseconds" in text


def test_integer_in_categorical_features_matches_column_name_first():
    X = pd.DataFrame({1: [1, 2], 2: [5, 6]})
    model = DecisionTreeClassifier(categorical_features=[1]).fit(X, [0, 1])
    assert model.schema_.kinds == {0: CategoricalType((1, 2))}


DAYS = pd.Series(pd.to_datetime(["2020-01-01", "2021-01-01", "2022-01-01"]))
FRACTIONS = pd.Series([0.1, 0.2, 0.3])


@pytest.mark.parametrize(
    "pair",
    [
        (
            DAYS.dt.tz_localize("UTC").astype("category"),
            DAYS.dt.tz_localize("UTC").dt.tz_convert("CET"),
        ),
        (DAYS.dt.date.astype("category"), DAYS.dt.as_unit("ns")),
        (FRACTIONS.astype("f4"), FRACTIONS),
    ],
)
def test_categories_match_across_their_types(pair):
    for training_column, test_column in (pair, pair[::-1]):
        model = ID3Classifier(categorical_features=[0]).fit(training_column.to_frame(), [0, 1, 2])
        assert list(model.predict(test_column.to_frame())) == [0, 1, 2]


@pytest.mark.parametrize("test_column", [DAYS, FRACTIONS, DAYS.astype(str)])
def test_categories_of_incompatible_type_raise(test_column):
    zoned_frame = DAYS.dt.tz_localize("UTC").to_frame()
    model = ID3Classifier(categorical_features=[0]).fit(zoned_frame, [0, 1, 2])
    with pytest.raises(TypeError, match="held times with a time zone"):
        model.predict(test_column.to_frame())


def test_distant_dates_keep_their_order_when_mixed_with_nanoseconds():
    model = DecisionTreeClassifier().fit([[dt.date(2020, 1, 1)], [dt.date(2021, 1, 1)]], [0, 1])
    distant, recent = dt.date(9999, 12, 31), pd.Timestamp("2020").as_unit("ns")
    assert list(model.predict([[distant], [recent]])) == [1, 0]
    with pytest.raises(ValueError, match="too far apart"):
        model.predict([[distant], [recent + pd.Timedelta(1)]])


def test_periods_are_times():
    months = pd.period_range("2020-01", periods=6, freq="M").to_frame()
    model = DecisionTreeClassifier().fit(months[:4], [0, 0, 0, 1])
    assert list(model.predict(months[4:])) == [1, 1]


@pytest.mark.parametrize("container", [list, lambda y: pd.Categorical(np.array(y, "u8"))])
def test_large_integer_labels_stay_distinct(container):
    y = [1, 2**63 + 1, 2**63 + 2]
    assert (
        DecisionTreeClassifier()
        .fit([[0], [1], [2]], container(y))
        .predict([[0], [1], [2]])
        .tolist()
        == y
    )


def test_enum_members_keep_their_order():
    size = enum.Enum("Size", ["SMALL", "LARGE"])
    X, y = [[size.LARGE], [size.SMALL]], [size.LARGE, size.SMALL]
    model = ID3Classifier().fit(X, y)
    assert (list(model.classes_), list(model.predict(X))) == (list(size), y)


def test_polars_names_that_look_like_patterns():
    X = pl.DataFrame({"^a.*$": ["u", "v"], "^b$": [True, None], "*": [None, 1]})
    assert DecisionTreeClassifier().fit(X, [0, 1]).score(X, [0, 1]) == 1


@ignore_feature_name_warnings
def test_arrow_chunks_with_different_dictionaries():
    for first in (["b", None], ["b", "c"]):
        chunks = [pa.DictionaryArray.from_arrays([0, 1], words) for words in (first, ["a", "b"])]
        model = DecisionTreeClassifier().fit(
            pa.table({"x": pa.chunked_array(chunks)}), [0, 1, 2, 0]
        )
        assert list(model.predict([["b"], [first[1]], ["a"]])) == [0, 1, 2]


@pytest.mark.parametrize("input_type", CONVERTERS)
@ignore_feature_name_warnings
def test_small_batch_matches_large_batch(mixed_data, input_type):
    table = mixed_data[0].drop_columns(["when", "day", "wait"])
    model = DecisionTreeClassifier().fit(table, mixed_data[1])
    for start in range(0, 100, 5):
        batch_leaves = model.apply(CONVERTERS[input_type](table[start : start + 5]))
        np.testing.assert_array_equal(batch_leaves, model.apply(table)[start : start + 5])


def test_small_batch_keeps_large_integers_when_mixed_with_floats():
    X = pd.DataFrame({"id": [2**60, 2**60 + 1], "size": 0.5})
    assert DecisionTreeClassifier().fit(X, [0, 1]).score(X, [0, 1]) == 1


@pytest.mark.parametrize("row_count", [2, 20_000])
def test_polars_custom_categories_with_late_value(row_count):
    dtype = pl.Categorical(pl.Categories("sizes", physical=pl.UInt8))
    X = pl.DataFrame({"x": ["z"] * row_count + ["a", None]}, {"x": dtype})
    model = DecisionTreeClassifier().fit(X, [0] * row_count + [1, 2])
    assert model.schema_.kinds == {0: CategoricalType(("a", "z"))}
    assert list(model.predict(X)[-3:]) == [0, 1, 2]


def test_parallel_column_reading_gives_same_model():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({n: rng.integers(0, n, 21_000).astype(str) for n in (3000, 3, 999, 2)})
    serial, parallel = (
        DecisionTreeRegressor(max_depth=2, n_jobs=n).fit(frame, range(21_000)) for n in (1, 4)
    )
    assert list(serial.schema_.kinds.items()) == list(parallel.schema_.kinds.items())
    np.testing.assert_array_equal(serial.predict(frame), parallel.predict(frame))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_misaligned_frame_is_copied(dtype):
    values = np.arange(200, dtype=dtype).reshape(100, 2)
    misaligned = np.ndarray(values.shape, dtype, bytearray(1) + values.tobytes(), 1)
    frame = pd.DataFrame(misaligned, copy=False)
    assert not frame.to_numpy().flags.aligned
    for feature_names in None, [0, 1]:
        matrix = open_input(frame, feature_names).matrix
        assert matrix.flags.aligned
        np.testing.assert_array_equal(matrix, values)
