"""`load` reports every invalid field as a ModelFileError, and propagates programming errors."""

import datetime as dt
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

import fasttree
from fasttree._serialization.container import parse_document, write_document
from fasttree._serialization.value_codec import DECODER_BY_TAG, decode_value, encode_parameter
from fasttree.storage import ModelFileError
from tests.helpers.model_files import iterate_document_entries, save_and_read_document
from tests.models import MODEL_DIRECTORY

REPLACEMENTS = [None, True, -1, 2**70, 0.5, "x", [], [[]], {}, [{}], {"x": 1}, np.zeros(2)]
STORED_MODEL_NAMES = ["cart-classifier", "c45", "forest-regressor", "boosting-softmax"]


class Color(Enum):
    RED = 1


TAGGED_VALUES = [
    *[np.arange(2), np.array(["a"], object), np.int8(1), np.str_("a"), b"a", np.nan, 1j],
    *[Decimal(1), UUID(int=1), Fraction(1, 2), Color.RED, len, range(2)],
    *[dt.datetime(2024, 1, 1, tzinfo=dt.UTC), dt.time(1), dt.date(2024, 1, 1), dt.timedelta(1)],
    *[np.random.RandomState(0), np.random.Generator(np.random.Philox(0))],
    *[{1: 2}, (1,), {1}, frozenset([1]), pd.NA, pd.NaT, pd.Interval(0, 1)],
    *[pd.Timestamp("2024-01-01", tz="UTC"), pd.Timedelta(1), pd.Period("2024-01", "M")],
]


def iterate_corruptions(document):
    """Yield while each entry of `document` in turn is replaced or absent, and then restore it."""
    for container, key in list(iterate_document_entries(document)):
        original = container.copy()
        for replacement in REPLACEMENTS:
            container[key] = replacement
            yield
        del container[key]
        yield
        container.clear()
        container.update(original) if isinstance(container, dict) else container.extend(original)


@pytest.mark.parametrize("name", STORED_MODEL_NAMES)
def test_invalid_field_raises_only_model_file_error(name, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    path = tmp_path / "model"
    model = fasttree.load(MODEL_DIRECTORY / "format-2" / f"{name}.fasttree")
    document, error_count = save_and_read_document(model, path), 0
    for _ in iterate_corruptions(document):
        write_document(path, document)
        try:
            fasttree.load(path)
        except ModelFileError:
            error_count += 1
    assert error_count > 500


def test_tagged_values_cover_every_tag():
    assert {next(iter(encode_parameter(value))) for value in TAGGED_VALUES} == set(DECODER_BY_TAG)


@pytest.mark.parametrize("value", TAGGED_VALUES, ids=lambda value: type(value).__name__)
def test_invalid_tagged_value_raises_only_value_error(value):
    encoded = encode_parameter(value)
    expected = repr(encoded)
    for _ in iterate_corruptions(encoded):
        with suppress(ValueError):
            decode_value(encoded)
    assert repr(encoded) == expected
    assert decode_value(encoded) is not None


def test_deeply_nested_value_raises_value_error():
    value = []
    for _ in range(5000):
        value = {"tuple": [value]}
    with pytest.raises(ValueError, match="nested too deeply"):
        decode_value(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "not a JSON object"),
        ('{"$array": {}}', "lacks 'dtype'"),
        ('{"$array": {"dtype": 1}}', "dtype is not of type str"),
        ('{"$array": {"dtype": "<M8[x]"}}', "unknown dtype"),
        ('{"$array": {"dtype": "<f8", "shape": [null]}}', "an item of shape"),
        ('{"$array": {"dtype": "<f8", "shape": [2], "offset": 0}}', "out of bounds"),
    ],
)
def test_invalid_document_raises_value_error(text, message):
    with pytest.raises(ValueError, match=message):
        parse_document(text, np.zeros(8, np.uint8))


@pytest.mark.parametrize("error_class", [AttributeError, TypeError, KeyError])
def test_programming_error_is_not_reported_as_model_file_error(error_class, monkeypatch):
    def raise_error(*_):
        raise error_class("bug")

    monkeypatch.setattr("fasttree._serialization.schema_codec.decode_feature_type", raise_error)
    with pytest.raises(error_class, match="bug"):
        fasttree.load(MODEL_DIRECTORY / "format-2" / "c45.fasttree")
