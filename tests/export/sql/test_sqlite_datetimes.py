"""SQL for SQLite agrees with `predict` on times as pandas, Polars, Arrow and DuckDB write them."""

import datetime as dt
import sqlite3
import warnings
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fasttree
from tests.helpers.cli_runner import run_cli

# Offsets of full, half and quarter hours on both sides of UTC, with and without summer time.
ZONES = ["UTC", "Europe/Berlin", "America/St_Johns", "Asia/Kathmandu", "Pacific/Kiritimati"]
UNITS = ["s", "ms", "us", "ns"]


def format_with_duckdb(table):
    with duckdb.connect() as connection:
        connection.execute(f"SET TimeZone = '{getattr(table['x'].type, 'tz', None) or 'UTC'}'")
        connection.register("source", table)
        return [text for (text,) in connection.execute("SELECT x::VARCHAR FROM source").fetchall()]


TEXT_WRITERS = {
    "polars csv": lambda table: pl.from_arrow(table).write_csv().splitlines()[1:],
    "pandas csv": lambda table: table.to_pandas().to_csv(index=False).splitlines()[1:],
    "arrow cast": lambda table: table["x"].cast(pa.string()).to_pylist(),
    "duckdb cast": format_with_duckdb,
}


def evaluate_on_values(expression, values):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE t (x)")
        connection.executemany("INSERT INTO t VALUES (?)", [(value,) for value in values])
        return [result for (result,) in connection.execute(f"SELECT {expression} FROM t")]


def evaluate_on_frame(expression, frame):
    with closing(sqlite3.connect(":memory:")) as connection, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the 'timedelta' type is not supported")
        frame.to_sql("t", connection)
        return [result for (result,) in connection.execute(f"SELECT {expression} FROM t")]


def fit_models(X):
    """Return models that give each row of `X` its own class, by threshold and by category."""
    y = np.arange(len(X))
    return [
        estimator(categorical_features=categorical_features).fit(X, y)
        for estimator in (fasttree.DecisionTreeClassifier, fasttree.ID3Classifier)
        for categorical_features in (None, [0])
    ]


def make_table(centers, arrow_type):
    """Return a column of the `centers`, their adjacent ticks and a null."""
    ticks = (np.array(centers)[:, None] + np.arange(-1, 2)).ravel().tolist()
    integer_type = pa.int32() if arrow_type.bit_width == 32 else pa.int64()
    return pa.table({"x": pa.array([*ticks, None], integer_type).cast(arrow_type)})


def assert_agrees_on_text(table, texts):
    for model in fit_models(table):
        assert evaluate_on_values(model.to_sql("sqlite"), texts) == model.predict(table).tolist()


def test_timestamp_that_ends_in_utc_agrees_with_predict():
    table = make_table([1_700_000_000_000_000], pa.timestamp("us", "UTC"))
    texts = [text and text.replace("Z", " UTC") for text in TEXT_WRITERS["arrow cast"](table)]
    assert texts[0].endswith(".999999 UTC")
    assert_agrees_on_text(table, texts)


@pytest.mark.parametrize("zone", [None, *ZONES])
@pytest.mark.parametrize("writer", TEXT_WRITERS)
def test_timestamp_text_agrees_with_predict(writer, zone):
    instants = ["1969-12-31T23:00", "2024-01-01", "2024-10-27T00:30:00.5", "2024-10-27T01:30:00.5"]
    if zone in ("Pacific/Kiritimati", "Asia/Kathmandu"):
        instants = instants[1:]
    for unit in UNITS[:-1] if writer == "duckdb cast" and zone else UNITS:
        centers = np.array(instants, "M8[ms]").astype(f"M8[{unit}]").view("i8")
        table = make_table(centers, pa.timestamp(unit, zone))
        assert_agrees_on_text(table, TEXT_WRITERS[writer](table))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/Dublin", "America/St_Johns"])
def test_utc_offset_with_seconds_agrees_with_predict(zone):
    table = make_table(np.array(["1880-07-01"], "M8[s]").view("i8"), pa.timestamp("s", zone))
    texts = format_with_duckdb(table)
    assert texts[0].count(":") == 4
    assert_agrees_on_text(table, texts)


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-01",
        "2024-03-01T00:00Z",
        "2024-03-01 00:00:00.000000000z",
        "2024-03-01T01:00+01",
        "2024-03-01T05:45+0545",
        "2024-03-01T05:45+05:45",
        "2024-03-01 01:00:00 +0100",
        "2024-02-29T23:30:00.0-0030",
        "2024-02-29 08:03:52-15:56:08",
    ],
)
def test_iso_8601_spellings_give_same_instant(text):
    center = np.array(["2024-03-01"], "M8[ns]").view("i8")
    table = make_table(center, pa.timestamp("ns", "UTC"))
    for model in fit_models(table):
        assert evaluate_on_values(model.to_sql("sqlite"), [text]) == [1]


@pytest.mark.parametrize("arrow_type", [pa.timestamp("s", "UTC"), pa.duration("s")])
def test_text_that_is_not_a_time_is_missing(arrow_type):
    table = make_table([0], arrow_type)
    for model in fit_models(table):
        expected = [model.predict(table)[-1]] * 2
        assert evaluate_on_values(model.to_sql("sqlite"), ["", "NaT"]) == expected


@pytest.mark.parametrize("writer", TEXT_WRITERS)
def test_date_and_time_of_day_text_agrees_with_predict(writer):
    for table in (
        make_table([-40_000, 0, 19_782], pa.date32()),
        make_table([1, 34_200_000_000, 34_200_500_000, 86_399_999_998], pa.time64("us")),
    ):
        assert_agrees_on_text(table, TEXT_WRITERS[writer](table))


@pytest.mark.parametrize("writer", ["pandas csv", "arrow cast", "duckdb cast"])
@pytest.mark.parametrize("unit", UNITS[:-1])
def test_duration_text_agrees_with_predict(writer, unit):
    seconds = np.array([-(10**9), -90_000, -60, 0, 3600, 86_400, 400 * 86_400], "m8[s]")
    table = make_table(seconds.astype(f"m8[{unit}]").view("i8"), pa.duration(unit))
    assert_agrees_on_text(table, TEXT_WRITERS[writer](table))


def test_duckdb_interval_with_months_agrees_with_predict():
    """DuckDB divides a pandas duration into years, months, days and a time."""
    days = np.array([-761, -360, -31, -1, 1, 30, 59, 360, 362, 390, 4000], "m8[D]")
    X = pd.DataFrame({"x": (days[:, None] + np.arange(-1, 2).astype("m8[us]")).ravel()})
    with duckdb.connect() as connection:
        texts = [text for (text,) in connection.execute("SELECT x::VARCHAR FROM X").fetchall()]
    assert {"1 year 2 days", "1 year 1 month", "1 month 29 days 00:00:00.000001"} <= set(texts)
    assert_agrees_on_text(X, texts)


def make_duration_table(unit):
    seconds = np.array([-90_000, 0, 3600, 10**8], "m8[s]")
    return make_table(seconds.astype(f"m8[{unit}]").view("i8"), pa.duration(unit))


@pytest.mark.parametrize("types_mapper", [None, pd.ArrowDtype])
@pytest.mark.parametrize("unit", UNITS)
def test_durations_written_by_pandas_agree_with_predict(unit, types_mapper, tmp_path):
    X = make_duration_table(unit).to_pandas(types_mapper=types_mapper)
    for model in [*fit_models(X), *fit_models(fasttree.Dataset(X))]:
        model.save(tmp_path / "model.fasttree")
        expression = model.to_sql("sqlite")
        assert evaluate_on_frame(expression, X) == model.predict(X).tolist()
        assert fasttree.load(tmp_path / "model.fasttree").to_sql("sqlite") == expression


@pytest.mark.parametrize("unit", UNITS[1:])
def test_durations_written_by_polars_agree_with_predict(unit):
    X = pl.from_arrow(make_duration_table(unit))
    written = X.to_pandas(use_pyarrow_extension_array=True)  # as X.write_database does
    for model in fit_models(X):
        assert evaluate_on_frame(model.to_sql("sqlite"), written) == model.predict(X).tolist()


def test_other_arrow_backed_times_written_by_pandas_agree_with_predict():
    for table in (
        make_table([0, 1_700_000_000_000], pa.timestamp("ms", "America/St_Johns")),
        make_table([0, 1_700_000_000], pa.timestamp("s")),
        make_table([1, 34_200_000], pa.time32("ms")),
    ):
        X = table.to_pandas(types_mapper=pd.ArrowDtype)
        for model in fit_models(X):
            assert evaluate_on_frame(model.to_sql("sqlite"), X) == model.predict(X).tolist()


@pytest.mark.parametrize("fitted_unit", UNITS)
@pytest.mark.parametrize("stored_unit", UNITS)
def test_duration_unit_overrides_fitted_unit(fitted_unit, stored_unit):
    stored = make_duration_table(stored_unit).to_pandas()
    for model in fit_models(make_duration_table(fitted_unit)):
        expression = model.to_sql("sqlite", duration_unit=stored_unit)
        assert evaluate_on_frame(expression, stored) == model.predict(stored).tolist()


def test_export_command_passes_duration_unit(tmp_path):
    model = fit_models(make_duration_table("s"))[0]
    model.save(tmp_path / "model.fasttree")
    output = run_cli("export", tmp_path / "model.fasttree", "--format=sql", "--duration-unit=ms")
    assert output.strip() == model.to_sql("sqlite", duration_unit="ms") != model.to_sql("sqlite")


def test_invalid_duration_unit_raises():
    model = fasttree.DecisionTreeClassifier().fit([[dt.timedelta(0)], [dt.timedelta(1)]], [0, 1])
    with pytest.raises(ValueError, match="duration_unit must be one of"):
        model.to_sql("sqlite", duration_unit="weeks")
    with pytest.raises(ValueError, match="duration_unit applies only to the sqlite dialect"):
        model.to_sql("postgres", duration_unit="ns")


@pytest.mark.parametrize("arrow_type", [pa.timestamp("us", "UTC"), pa.duration("us")])
def test_deep_tree_on_times_fits_parser_stack(arrow_type):
    table = pa.table({"x": pa.array(range(2**11)).cast(arrow_type)})
    model = fasttree.DecisionTreeRegressor().fit(table, np.arange(len(table)) / 3)
    sample = table.take(np.arange(0, len(table), 97))
    expression = f"(SELECT (SELECT {model.to_sql('sqlite')}))"
    assert evaluate_on_values(expression, format_with_duckdb(sample)) == list(model.predict(sample))
