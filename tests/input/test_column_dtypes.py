"""Every column type is read exactly, from every library, in batches of any size."""

import datetime as dt
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fasttree
from fasttree import DecisionTreeClassifier, HistGradientBoostingClassifier, ID3Classifier

MAX_EXACT_INTEGER = 2**53  # float64 cannot represent the next integer
# Ascending instants in the hour that repeats when daylight saving time ends.
DST_FOLD_TIMES = [
    dt.datetime(2024, 10, 27, 2, minute, tzinfo=ZoneInfo("Europe/Paris"), fold=fold)
    for fold, minute in [(0, 30), (0, 45), (1, 30)]
]
INSTANTS = [int(value.timestamp()) * 10**6 for value in DST_FOLD_TIMES]
WORDS = ["", "a", "a string that is too long to be stored inline"]

# Three ascending values of each type, as close together as the type allows.
ARRAYS = {
    "int64": pa.array([MAX_EXACT_INTEGER, MAX_EXACT_INTEGER + 1, MAX_EXACT_INTEGER + 2]),
    "negative int64": pa.array(
        [-MAX_EXACT_INTEGER - 2, -MAX_EXACT_INTEGER - 1, -MAX_EXACT_INTEGER]
    ),
    "uint64": pa.array([2**63, 2**63 + 1, 2**63 + 2], pa.uint64()),
    "float16": pa.array(np.array([1, 1.001, 1.002], np.float16)),
    "float32": pa.array([0.1, 0.2, 0.3], pa.float32()),
    "decimal": pa.array([Decimal("0.1"), Decimal("0.2"), Decimal("0.3")]),
    "integer decimal": pa.array([Decimal(MAX_EXACT_INTEGER + step) for step in (1, 3, 5)]),
    "string": pa.array(WORDS),
    "large_string": pa.array(WORDS, pa.large_string()),
    "string_view": pa.array(WORDS, pa.string_view()),
    "string with NUL": pa.array(["a", "a\0b", "a\0c"]),
    "binary": pa.array([b"", b"\0", b"\0\0"]),
    "binary_view": pa.array([word.encode() for word in WORDS], pa.binary_view()),
    "uuid": pa.array([uuid.UUID(int=number).bytes for number in range(3)], pa.uuid()),
    "date32": pa.array([0, 1, 2], pa.date32()),
    "date64": pa.array([0, 86_400_000, 172_800_000], pa.date64()),
    "time32": pa.array([1, 2, 3], pa.time32("ms")),
    "time64[us]": pa.array([1, 2, 3], pa.time64("us")),
    "time64[ns]": pa.array([1001, 1002, 1003], pa.time64("ns")),
    "timestamp[ns]": pa.array([2**60, 2**60 + 1, 2**60 + 2], pa.timestamp("ns")),
    "repeated hour": pa.array(INSTANTS, pa.timestamp("us", "Europe/Paris")),
    "duration[ns]": pa.array([2**60, 2**60 + 1, 2**60 + 2], pa.duration("ns")),
}


def take_values(values, indices):
    """Return `values[indices]`, with a null for index 3. Arrow cannot `take` from every type."""
    elements = [*(values[i : i + 1] for i in range(3)), pa.nulls(1, values.type)]
    return pa.concat_arrays([elements[index] for index in indices])


def encode_dictionary(values, indices):
    return pa.DictionaryArray.from_arrays(
        pa.array(indices, pa.uint8(), mask=np.equal(indices, 3)), values
    )


def encode_chunks(values, indices):
    """Return a chunk for each row, each with a separate dictionary."""
    return pa.chunked_array(
        [encode_dictionary(values[index % 3 :][:1], [index // 3 * 3]) for index in indices]
    )


def to_pandas_series(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


SERIES_BUILDERS = {
    "arrow": take_values,
    "arrow dictionary": encode_dictionary,
    "arrow dictionary chunks": encode_chunks,
    "pandas on arrow": lambda *arguments: to_pandas_series(take_values(*arguments)),
    "pandas on dictionary": lambda *arguments: to_pandas_series(encode_chunks(*arguments)),
    "pandas objects": lambda *arguments: pd.Series(
        take_values(*arguments).to_pylist(), dtype=object
    ),
    "pandas category": lambda values, indices: pd.Series(
        pd.Categorical.from_codes(np.where(np.equal(indices, 3), -1, indices), values.to_pylist())
    ),
    "polars": lambda *arguments: pl.Series(take_values(*arguments)),
    "list": lambda *arguments: take_values(*arguments).to_pylist(),
}
PYTHON_OBJECT_CONTAINERS = "pandas objects", "pandas category", "list"
CASES = [
    (type_name, container)
    for type_name in ARRAYS
    for container in SERIES_BUILDERS
    # Python has no times of day with nanoseconds, and pandas has no float16 index.
    if not (type_name in ("time64[ns]", "float16") and container in PYTHON_OBJECT_CONTAINERS)
    # Older versions of Polars cannot hold Arrow's extension types.
    and ((type_name, container) != ("uuid", "polars") or hasattr(pl, "Extension"))
]


def to_table(series):
    if isinstance(series, list):
        return [{"x": value} for value in series]
    return series.to_frame("x") if hasattr(series, "to_frame") else pa.table({"x": series})


@pytest.mark.parametrize("categorical_features", [None, ["x"]])
@pytest.mark.parametrize(("type_name", "container"), CASES)
def test_feature_values_stay_distinct(type_name, container, categorical_features):
    def make_table(indices):
        return to_table(SERIES_BUILDERS[container](ARRAYS[type_name], indices))

    indices = [2, 0, 3, 1] * 10
    model = DecisionTreeClassifier(categorical_features=categorical_features)
    model.fit(make_table(indices), indices)
    for batch in indices, [0, 1, 2], [3, 2, 1, 0], [0], [1], [2], [3]:
        assert model.predict(make_table(batch)).tolist() == batch


@pytest.mark.parametrize("type_name", ARRAYS)
@pytest.mark.parametrize("training_container", ["arrow", "arrow dictionary"])
def test_feature_values_match_across_libraries(type_name, training_container):
    values, indices = ARRAYS[type_name], [2, 0, 3, 1]
    model = DecisionTreeClassifier(categorical_features=["x"])
    model.fit(to_table(SERIES_BUILDERS[training_container](values, indices)), indices)
    for container in [container for name, container in CASES if name == type_name]:
        if (type_name, container) != ("uuid", "polars"):  # Polars returns a UUID as bytes
            for batch in indices, indices * 10:
                X = to_table(SERIES_BUILDERS[container](values, batch))
                assert model.predict(X).tolist() == batch, container


@pytest.mark.parametrize(
    ("type_name", "container"), [case for case in CASES if "float" not in case[0]]
)
def test_labels_stay_distinct(type_name, container):
    def make_labels(indices):
        return SERIES_BUILDERS[container](ARRAYS[type_name], indices)

    X = [[0], [1], [2]]
    model = ID3Classifier().fit(X, make_labels([0, 1, 2]))
    assert model.predict_proba(X).tolist() == np.eye(3).tolist()
    assert model.tie_order_.tolist() == [0, 1, 2]
    assert model.score(X, make_labels([0, 1, 2])) == 1
    assert model.score(X, make_labels([2, 1, 0])) == 1 / 3
    assert fasttree.entropy(make_labels([0, 1, 2, 3])) == pytest.approx(np.log2(3))
    with pytest.raises(ValueError, match=r"missing.* row 1"):
        model.fit(X, make_labels([0, 3, 2]))


def test_dst_fold_labels_in_validation_set_and_model_file(tmp_path):
    X, y = [[0], [1], [2]] * 30, DST_FOLD_TIMES * 30
    model = HistGradientBoostingClassifier(max_iter=5, early_stopping=True)
    model.fit(X, y, X_val=X[2:], y_val=y[2:]).save(tmp_path / "model")
    predicted = fasttree.load(tmp_path / "model").predict(X[:3])
    assert [value.isoformat() for value in predicted] == [v.isoformat() for v in DST_FOLD_TIMES]


def test_one_instant_in_two_time_zones_is_one_category():
    X = [[DST_FOLD_TIMES[2]], [DST_FOLD_TIMES[2].astimezone(dt.UTC)], [DST_FOLD_TIMES[0]]]
    model = ID3Classifier(categorical_features=[0]).fit(X, [0, 0, 1])
    assert len(model.schema_.kinds[0].levels) == 2


@pytest.mark.parametrize("convert", [lambda array: array, to_pandas_series])
@pytest.mark.parametrize("index_type", [pa.int8(), pa.uint8()])
def test_chunk_dictionaries_exceed_their_index_type(convert, index_type):
    words = [f"word {number:03}" for number in range(300)]
    indices = pa.array(range(100), index_type)
    chunks = [pa.DictionaryArray.from_arrays(indices, words[i : i + 100]) for i in (0, 100, 200)]
    column = convert(pa.chunked_array(chunks))
    model = ID3Classifier(categorical_features=[0]).fit(to_table(column), column)
    assert model.predict(to_table(column)).tolist() == words
    assert model.predict(to_table(column[90:110])).tolist() == words[90:110]
    assert model.score(to_table(column), column) == 1


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
def test_polars_128_bit_integers(dtype):
    column = pl.Series(
        "x", [MAX_EXACT_INTEGER, MAX_EXACT_INTEGER + 1, MAX_EXACT_INTEGER + 2], dtype
    )
    model = DecisionTreeClassifier().fit(column.to_frame(), column)
    assert model.predict(column.to_frame()).tolist() == column.to_list()


def test_run_end_encoded_column():
    X = pa.table(
        {
            "x": pa.RunEndEncodedArray.from_arrays(
                [20, 40, 60], [MAX_EXACT_INTEGER, None, MAX_EXACT_INTEGER + 1]
            )
        }
    )
    y = np.repeat([0, 1, 2], 20)
    assert DecisionTreeClassifier().fit(X, y).score(X, y) == 1


def test_large_negative_integer_labels_mixed_with_a_float():
    y = [-MAX_EXACT_INTEGER - 1, -MAX_EXACT_INTEGER, 1.0]
    assert DecisionTreeClassifier().fit([[0], [1], [2]], y).predict([[0], [1], [2]]).tolist() == y


def test_time_of_day_with_a_zone_is_an_error():
    X = pd.DataFrame({"opens": [dt.time(9, tzinfo=dt.UTC), dt.time(10, tzinfo=dt.UTC)]})
    with pytest.raises(ValueError, match="'opens' has times of day with a time zone"):
        DecisionTreeClassifier().fit(X, [0, 1])
