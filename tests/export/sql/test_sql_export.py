"""The SQL of every model agrees with `predict`, in real databases."""

import datetime as dt
import enum
import sqlite3

import numpy as np
import pandas as pd
import pytest

import fasttree
from fasttree import (
    C45Classifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ID3Classifier,
    NotFittedError,
)
from fasttree._export.sql.dialects import DIALECTS
from tests.helpers import databases, export_cases
from tests.helpers.estimators import make_booster, make_forest
from tests.helpers.export_cases import (
    ESTIMATOR_FACTORIES,
    SPECIAL_STRINGS,
    add_adjacent_floats,
    collect_thresholds,
    convert_to_utc_offset,
    fit_one_class_per_value,
)

TREE_CLASSES = [DecisionTreeClassifier, ID3Classifier]


@pytest.fixture(
    scope="module",
    params=[databases.SQLiteDatabase, databases.DuckDBDatabase, databases.PostgresDatabase],
)
def database(request):
    database = request.param()
    yield database
    database.connection.close()


def assert_same_labels(database, model, X):
    database.load_table(X)
    rows = X.to_numpy() if model.schema_.names is None else X
    assert (
        database.evaluate_expression(model.to_sql(database.dialect)) == model.predict(rows).tolist()
    )


def assert_sql_matches_predict(database, model, X):
    if not hasattr(model, "classes_"):
        database.load_table(X)
        results = database.evaluate_expression(model.to_sql(database.dialect))
        is_exact = model._fitted_model.link == "identity"
        np.testing.assert_allclose(results, model.predict(X), rtol=0 if is_exact else 1e-12)
        return
    assert_same_labels(database, model, X)
    is_exact = (
        model._fitted_model.link == "identity" and not model._fitted_model.trees[0].is_multiway
    )
    for class_index in 0, -1:
        probabilities = database.evaluate_expression(
            model.to_sql(database.dialect, probability_of=model.classes_[class_index])
        )
        expected, tolerance = model.predict_proba(X)[:, class_index], 0 if is_exact else 1e-12
        np.testing.assert_allclose(probabilities, expected, rtol=tolerance, atol=tolerance * 1e-280)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("model_name", ESTIMATOR_FACTORIES)
def test_sql_matches_predict_on_every_row(database, model_name, class_count):
    seed = 2 * list(ESTIMATOR_FACTORIES).index(model_name) + class_count
    assert_sql_matches_predict(
        database,
        *export_cases.make_mixed_dtype_case(ESTIMATOR_FACTORIES[model_name], class_count, seed),
    )


@pytest.mark.parametrize("model_name", export_cases.BINARY_ESTIMATOR_FACTORIES)
def test_ordered_categories_match_predict(database, model_name):
    assert_sql_matches_predict(
        database, *export_cases.make_ordered_category_case(ESTIMATOR_FACTORIES[model_name], 0)
    )


@pytest.mark.parametrize("model_name", ["forest", "c45"])
def test_aliasing_subexpressions_does_not_change_results(database, model_name, monkeypatch):
    monkeypatch.setattr(DIALECTS[database.dialect], "max_expression_height", 4)
    model, X = export_cases.make_mixed_dtype_case(ESTIMATOR_FACTORIES[model_name], 3, 0)
    assert "ft_step3" in model.to_sql(database.dialect)
    assert_same_labels(database, model, X)


@pytest.mark.parametrize("database", [databases.PostgresDatabase], indirect=True)
@pytest.mark.parametrize("model_name", ESTIMATOR_FACTORIES)
def test_jit_bypass_does_not_change_predictions(database, model_name, monkeypatch):
    monkeypatch.setattr(DIALECTS["postgres"], "max_jit_when_count", 0)
    monkeypatch.setattr(DIALECTS["postgres"], "max_expression_height", 6)
    model, X = export_cases.make_mixed_dtype_case(ESTIMATOR_FACTORIES[model_name], 3, 1)
    assert "VALUES" in model.to_sql("postgres")
    assert_sql_matches_predict(database, model, X)


def test_doubles_are_read_exactly(database):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 2**64, 150, np.uint64).view(float)
    values = [
        *values[np.isfinite(values)],
        *rng.standard_normal(150),
        *rng.random(50).round(4),
    ]
    values += [0.0, 5e-324, 2.2250738585072014e-308, 1.7976931348623157e308, 1e23, 1e15, -np.inf]
    values = list(map(float, values))
    literals = map(DIALECTS[database.dialect](1).write_double, values)
    rows = database.connection.execute(f"SELECT {', '.join(literals)}").fetchall()
    assert rows == [tuple(values)]


def test_sqlite_doubles_are_exact_despite_its_parser():
    database, dialect = databases.SQLiteDatabase(), DIALECTS["sqlite"](1)
    rng = np.random.default_rng(0)
    for values in (rng.random((15, 1000)) * 10.0 ** rng.integers(-9, 9, (15, 1000))).tolist():
        row = database.connection.execute(f"SELECT {', '.join(map(dialect.write_double, values))}")
        assert list(row.fetchone()) == values
    database.connection.close()


@pytest.mark.parametrize("make_estimator", [*TREE_CLASSES, C45Classifier])
def test_values_adjacent_to_thresholds(database, make_estimator):
    values = [-np.inf, -1e300, 0, 5e-324, 1e-7, 0.001, 0.002, 1, 1 + 2**-52, 2.0**60, np.inf]
    model = fit_one_class_per_value(values, make_estimator)
    X = pd.DataFrame(
        {"x": [*values, *add_adjacent_floats(collect_thresholds(model, 0)), -0.0, np.nan, np.nan]}
    )
    assert_same_labels(database, model, X)


def test_adjacent_single_precision_floats(database):
    values = (np.float32(0.1).view("i4") + np.arange(6, dtype="i4")).view("f4")
    assert_same_labels(database, fit_one_class_per_value(values), pd.DataFrame({"x": values}))


def test_missingness_split(database):
    for non_missing in [1.0, np.inf], pd.to_datetime(["2020-01-01", "2021-01-01"]).tolist():
        X = pd.DataFrame({"x": [*non_missing, None, None]})
        model = DecisionTreeClassifier().fit(X, [0, 0, 1, 1])
        assert model.tree_.threshold[0] == np.inf
        assert_same_labels(database, model, X)


def test_integers_are_compared_at_full_width(database):
    values = [-(2**63), -(2**53) - 1, -(2**53), 2**53, 2**53 + 1, 2**53 + 3, 2**53 + 4, 2**63 - 2]
    model = fit_one_class_per_value(values)
    X = pd.DataFrame({"x": values})
    assert_same_labels(database, model, X)
    assert_same_labels(database, model, X.astype(float))
    floats = fit_one_class_per_value([2.0**60, 2.0**60 + 256])
    assert_same_labels(database, floats, pd.DataFrame({"x": [2**60, 2**60 + 1, 2**60 + 256]}))


def test_unsigned_integers_beyond_int64_raise_only_for_sqlite(database):
    values = np.array([1, 2**63 + 1, 2**63 + 2, 2**64 - 1], np.uint64)
    model = fit_one_class_per_value(values)
    if database.dialect == "sqlite":
        with pytest.raises(ValueError, match="SQLite does not support the integer"):
            model.to_sql("sqlite")
    else:
        assert_same_labels(database, model, pd.DataFrame({"x": values}))


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
@pytest.mark.parametrize("start", ["1969-12-31T23:59:59", "2024-02-29T23:59:58"])
def test_times_of_any_unit_and_zone(database, unit, start):
    training_times = np.datetime64(start, unit) + np.array(
        [0, 1, 2, 1000, 1001, 5000], f"m8[{unit}]"
    )
    finest_unit = "us" if database.dialect == "postgres" or unit != "ns" else "ns"
    times = (
        training_times.astype(f"M8[{finest_unit}]")[:, None]
        + np.array([-1, 0, 1], f"m8[{finest_unit}]")
    ).ravel()
    times = np.append(times, np.datetime64("NaT", finest_unit))
    assert_same_labels(
        database, fit_one_class_per_value(training_times), pd.DataFrame({"x": times})
    )
    X = pd.DataFrame({"x": convert_to_utc_offset(times, -5.5)})
    assert_same_labels(
        database, fit_one_class_per_value(convert_to_utc_offset(training_times, 9)), X
    )
    distant_times = pd.DataFrame({"x": np.array(["0001-01-01", "9999-12-31"], "M8[us]")})
    assert_same_labels(database, fit_one_class_per_value(training_times), distant_times)


@pytest.mark.parametrize("is_categorical", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        [dt.date(1, 1, 1), dt.date(2020, 1, 1), dt.date(2020, 1, 2), dt.date(9999, 12, 31)],
        [dt.time(0), dt.time(9, 30), dt.time(9, 30, 0, 1), dt.time(23, 59, 59, 999999)],
        np.array([-(10**14), -1, 0, 1, 10**6, 10**15], "m8[us]"),
        convert_to_utc_offset(np.array([0, 10, 10**6, 10**7, 10**15], "M8[us]"), 2),
    ],
    ids=["dates", "times of day", "durations", "instants"],
)
def test_other_temporal_types(database, values, is_categorical, monkeypatch):
    monkeypatch.setitem(sqlite3.adapters, (dt.date, sqlite3.PrepareProtocol), dt.date.isoformat)
    X = pd.DataFrame({"x": values}).reindex(range(len(values) + 1))
    for make_estimator in TREE_CLASSES:
        model = fit_one_class_per_value(
            values, make_estimator, categorical_features=[0] if is_categorical else None
        )
        assert_same_labels(database, model, X)


@pytest.mark.parametrize("is_categorical", [False, True])
def test_durations_beyond_32_bit_seconds(database, is_categorical):
    limit = 2**31 * 10**6  # 68 years
    magnitudes = np.array([limit - 1, limit, limit + 1, 3 * limit + 500_000, 1000 * limit])
    values = np.concatenate([-magnitudes[::-1], magnitudes]).astype("m8[us]")
    model = fit_one_class_per_value(values, categorical_features=[0] if is_categorical else None)
    assert_same_labels(database, model, pd.DataFrame({"x": values}))
    if database.dialect != "sqlite":
        X = pd.DataFrame({"x": np.arange(len(values))})
        database.load_table(X)
        expression = DecisionTreeClassifier().fit(X, values).to_sql(database.dialect)
        assert database.evaluate_expression(expression) == values.tolist()


def test_times_before_the_common_era(database):
    times = np.array([("-0043-03-14",), ("-0043-03-16",)], [("x", "M8[D]")])
    model = DecisionTreeClassifier().fit(times, [0, 1])
    if database.dialect == "sqlite":
        with pytest.raises(ValueError, match="year -43"):
            model.to_sql("sqlite")
        return
    for day, label in (15, 0), (16, 1):
        row = f"(SELECT DATE '0044-03-{day} (BC)' AS x) AS t"
        result = database.connection.execute(f"SELECT {model.to_sql(database.dialect)} FROM {row}")
        assert result.fetchall() == [(label,)]


@pytest.mark.parametrize(
    ("categories", "other_values"),
    [
        ([2**53, 2**53 + 1, -4], [2**53 + 2]),
        ([0.1, 0.5, 1e300], [float(np.float32(0.1)), 0.2, np.nan, np.nan]),
        (np.array([0.1, 0.7, 3], "f4").tolist(), [0.1, 0.7]),
        ([b"a", b"\0'"], [b"b"]),
        (["", " ", "a", "A", "a ", "NULL"], ["b", None]),
    ],
)
def test_categories_are_matched_by_value(database, categories, other_values):
    for make_estimator in TREE_CLASSES:
        model = fit_one_class_per_value(categories, make_estimator, categorical_features=[0])
        assert_same_labels(database, model, pd.DataFrame({"x": categories + other_values}))


@pytest.mark.parametrize("make_estimator", TREE_CLASSES)
def test_names_and_values_are_escaped(database, make_estimator):
    strings = np.array(SPECIAL_STRINGS, object)
    X = pd.DataFrame(np.where(np.eye(len(strings)), strings, "plain"), columns=SPECIAL_STRINGS)
    X.loc[len(X)] = "plain"
    model = make_estimator().fit(X, [*SPECIAL_STRINGS, "none"])
    assert model.predict(X).tolist() == [*SPECIAL_STRINGS, "none"]
    assert_same_labels(database, model, X)


def test_nul_character_in_value(database):
    X = pd.DataFrame({"x": ["a\0'b", "a", "a"]}, dtype=object)
    model = ID3Classifier().fit(X, X["x"])
    if database.dialect == "postgres":
        with pytest.raises(ValueError, match="PostgreSQL does not support the text"):
            model.to_sql("postgres")
    else:
        assert_same_labels(database, model, X)


@pytest.mark.parametrize("database", [databases.PostgresDatabase], indirect=True)
def test_postgres_with_enums_and_escaping_backslashes(database):
    model = fit_one_class_per_value(["a\\", "b", "c"], ID3Classifier)
    database.load_table(pd.DataFrame({"x": ["a\\", "b"]}))
    with database.connection.transaction(force_rollback=True):
        database.connection.execute(
            "CREATE TYPE pg_temp.few AS ENUM ('a\\', 'b');"
            "ALTER TABLE t ALTER x TYPE pg_temp.few USING x::pg_temp.few;"
            "SET LOCAL standard_conforming_strings = off"
        )
        assert database.evaluate_expression(model.to_sql("postgres")) == [0, 1]


def test_missing_column_raises_database_error(database):
    database.load_table(pd.DataFrame({"y": [1.0]}))
    with pytest.raises(Exception, match=r"(?i)column.*\bx\b"):
        database.evaluate_expression(fit_one_class_per_value([1.0, 2.0]).to_sql(database.dialect))


@pytest.mark.parametrize(
    ("dialect", "names"),
    [("sqlite", ["a", "A"]), ("duckdb", ["a", "A"]), ("postgres", ["瓜" * 21 + "a", "瓜" * 22])],
)
def test_colliding_column_names_raise(dialect, names):
    model = DecisionTreeClassifier().fit(pd.DataFrame([[0, 0], [0, 1]], columns=names), [0, 1])
    with pytest.raises(ValueError, match="cannot distinguish the column names"):
        model.to_sql(dialect)


def test_labels_keep_their_type(database):
    X, color = pd.DataFrame({"x": [0, 1]}), enum.Enum("Color", {"RED": "r", "BLUE": "b"})
    times = [dt.datetime(2020, 1, 1), dt.datetime(2021, 1, 1, 0, 0, 0, 5)]
    days = [time.date() for time in times]
    database.load_table(X)
    for labels, expected in [
        ([False, True], [False, True]),
        ([-(2**62), 2**62 + 1], [-(2**62), 2**62 + 1]),
        ([1.0, 1e22], [1.0, 1e22]),
        (list(color), ["r", "b"]),
        (times, list(map(str, times)) if database.dialect == "sqlite" else times),
        (days, list(map(str, days)) if database.dialect == "sqlite" else days),
    ]:
        model = DecisionTreeClassifier().fit(X, labels)
        assert database.evaluate_expression(model.to_sql(database.dialect)) == expected
        assert database.evaluate_expression(
            model.to_sql(database.dialect, probability_of=labels[0])
        ) == [1, 0]


@pytest.mark.parametrize("model_name", ESTIMATOR_FACTORIES)
def test_models_without_a_split(database, model_name):
    X = pd.DataFrame({"x": [1.0] * 6})
    for y in [1] * 6, [1, 2] * 3, [1, 2, 3] * 2:
        assert_sql_matches_predict(database, ESTIMATOR_FACTORIES[model_name]().fit(X, y), X)


@pytest.mark.parametrize("make_estimator", [ID3Classifier, C45Classifier])
@pytest.mark.parametrize("order", ["cab", "ba"])
def test_empty_branches_and_ties_in_declared_order(database, make_estimator, order):
    X = pd.DataFrame({"x": pd.Categorical(list(order) * 7, list("abcd"))})
    model = make_estimator().fit(X, pd.Categorical(list(order) * 7, list(order)))
    rows = pd.DataFrame({"x": ["a", "b", "d", "unseen", None]})
    assert model.predict(rows).tolist() == ["a", "b", *order[0] * 3]
    assert_sql_matches_predict(database, model, rows)


def test_long_sum_is_rounded_like_predict(database):
    tree_count = 201 if database.dialect == "duckdb" else 1002  # DuckDB has a lower height limit
    assert_same_labels(database, *export_cases.make_tied_forest_case(tree_count))


def test_extreme_raw_predictions_give_valid_probabilities(database):
    X = pd.DataFrame({"x": np.arange(12.0)})
    for class_count in 2, 3:
        model = make_booster("log_loss", max_iter=1, min_samples_leaf=1, learning_rate=1000)
        assert_sql_matches_predict(database, model.fit(X, np.arange(12) % class_count), X)


def test_class_count_above_function_argument_limit(database):
    values = [f"category {index}" for index in range(130)]
    model = fit_one_class_per_value(
        values, lambda: make_forest("gini", 2, max_depth=2, random_state=0)
    )
    assert_same_labels(database, model, pd.DataFrame({"x": values}))


@pytest.mark.parametrize("model_name", ["tree", "regression tree", "forest", "extra trees"])
def test_each_output_has_a_separate_expression(database, model_name):
    model, X, predictions, probabilities = export_cases.make_two_output_case(
        ESTIMATOR_FACTORIES[model_name]
    )
    database.load_table(X)
    for output in range(2):
        assert (
            database.evaluate_expression(model.to_sql(database.dialect, output=output))
            == predictions[output]
        )
    if probabilities:
        expression = model.to_sql(database.dialect, output=1, probability_of="yes")
        assert database.evaluate_expression(expression) == probabilities[1][:, 1].tolist()
    with pytest.raises(ValueError, match="output must be an integer from 0 to 1, not None"):
        model.to_sql(database.dialect)


def test_chain_of_20000_is_one_flat_case(database):
    model = export_cases.fit_chain_tree(20_000)
    assert model.to_sql(database.dialect).count("CASE") == 1
    assert_same_labels(database, model, pd.DataFrame({"x0": [0, 1, 9999, 19999, 20000, np.nan]}))


def test_deep_multiway_tree(database):
    depth = 150 if database.dialect == "duckdb" else 500
    X = pd.DataFrame({"x0": [0, 1, 99, depth - 1, depth, np.nan]})
    assert_same_labels(database, export_cases.fit_chain_tree(depth, ID3Classifier), X)


@pytest.mark.parametrize("database", [databases.SQLiteDatabase], indirect=True)
@pytest.mark.parametrize("dtype", ["f8", "M8[s]"])
def test_balanced_tree_fits_parser_stack_inside_a_view(database, dtype):
    X = pd.DataFrame({"x": np.arange(2**12).astype(dtype)})
    model = DecisionTreeRegressor().fit(X, np.arange(len(X)) / 3)
    database.load_table(X[::97])
    view = f"SELECT row_number, {model.to_sql('sqlite')} AS result FROM t"
    database.connection.execute(f"CREATE TEMP VIEW v AS {view}")
    results = database.connection.execute("SELECT result FROM v ORDER BY row_number").fetchall()
    database.connection.execute("DROP VIEW v")
    assert [result for (result,) in results] == model.predict(X[::97]).tolist()


@pytest.mark.parametrize("make_estimator", TREE_CLASSES)
def test_sql_length_is_linear_in_category_count(make_estimator):
    def get_sql_length(category_count):
        X = pd.DataFrame({"x": [f"{index:05}" for index in range(category_count)]})
        model = make_estimator(categorical_features=["x"]).fit(X, np.arange(category_count) % 2)
        return len(model.to_sql("duckdb"))

    assert get_sql_length(2000) < 11 * get_sql_length(200)


def test_too_many_aliases_raise():
    model = fit_one_class_per_value(
        np.arange(1700), lambda: make_forest("gini", 2, max_depth=1, random_state=0)
    )
    with pytest.raises(ValueError, match="PostgreSQL does not support more than 1,664 values"):
        model.to_sql("postgres")


def test_small_tree_gives_readable_sql():
    X = pd.DataFrame({"sky": ["sun", "sun", "sun", "rain", "rain"], "wind": [1, 2, 9, 1, 2]})
    model = DecisionTreeClassifier().fit(X, ["play", "play", "stay", "stay", "stay"])
    assert model.to_sql("sqlite") == (
        "CASE WHEN `sky` IN ('rain') THEN 'stay' WHEN `wind` > 5.5 THEN 'stay' ELSE 'play' END"
    )


def test_export_does_not_unpack_forest():
    model = make_forest("gini", 2).fit(np.eye(4), [0, 1, 0, 1])
    model.to_sql("sqlite")
    assert not any("nodes" in vars(estimator.tree_) for estimator in model.estimators_)


def test_invalid_arguments_raise():
    with pytest.raises(NotFittedError):
        fasttree.HistGradientBoostingRegressor().to_sql("sqlite")
    model = fit_one_class_per_value([1, 2])
    with pytest.raises(ValueError, match="dialect must be one of 'sqlite', 'duckdb', 'postgres'"):
        model.to_sql("mysql")
    with pytest.raises(ValueError, match=r"probability_of must be one of \[0, 1\], not 'a'"):
        model.to_sql("sqlite", probability_of="a")
    with pytest.raises(ValueError, match="output must be an integer from 0 to 0"):
        model.to_sql("sqlite", output=1)
    with pytest.raises(ValueError, match="For a regressor, probability_of"):
        fit_one_class_per_value([1, 2], DecisionTreeRegressor).to_sql("sqlite", probability_of=1)
