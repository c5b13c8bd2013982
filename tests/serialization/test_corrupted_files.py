"""`load` rejects an invalid or corrupted file, unless the file still describes a valid model."""

import pickle
import sys
import tracemalloc
import zlib

import numpy as np
import pytest

from fasttree._core.common.tuning import override_tuning
from fasttree._serialization.container import HEADER_STRUCT, write_document
from fasttree.storage import ModelFileError, load, save
from tests.helpers.assertions import assert_valid_tree_structure
from tests.helpers.markers import ignore_feature_name_warnings
from tests.helpers.model_files import (
    corrupt_stored_array,
    iterate_document_entries,
    save_and_read_document,
)
from tests.models import fit_fixture_models

MODELS = fit_fixture_models()


def update_checksum(data):
    """Return `data` with its last four bytes set to the CRC-32 of the preceding ones."""
    return data[:-4] + zlib.crc32(data[:-4]).to_bytes(4, "little")


def test_invalid_file_raises_with_cause(path):
    save(MODELS["id3"], path)
    valid_bytes = path.read_bytes()
    for data, message in [
        (b"", "not a fasttree model"),
        (pickle.dumps(MODELS["id3"]), "not a fasttree model"),
        (valid_bytes[:20], "truncated"),
        (valid_bytes[:-1], "truncated"),
        (valid_bytes + b"\n", "after its end"),
        (valid_bytes[:-9] + b"?" + valid_bytes[-8:], "checksum"),
        (valid_bytes[:8] + b"\x03" + valid_bytes[9:], "format 3, which needs a newer fasttree"),
        (valid_bytes[:24] + (2**60).to_bytes(8, "little") + valid_bytes[32:], "truncated"),
        (update_checksum(HEADER_STRUCT.pack(b"FASTTREE", 1, 80000, 0) + b"[" * 80004), "damaged"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ModelFileError, match=message):
            load(path)


def test_load_does_not_import_or_call_names_from_file(path):
    document = save_and_read_document(MODELS["id3"], path)
    for overrides, message in [
        ({"estimator": "entropy"}, "estimator 'entropy'"),
        ({"parameters": {"fit": 1}}, "parameter 'fit'"),
        ({"parameters": {"n_jobs": {"eval": ["1"]}}}, "value tag 'eval'"),
        ({"parameters": {"n_jobs": {"enum": ["this", "s", 1]}}}, "import 'this' first"),
        ({"parameters": {"n_jobs": {"enum": ["builtins", "int", 1]}}}, "enum 'int'"),
        ({"parameters": {"n_jobs": {"time": ["12:00", "Europe", 0]}}}, "time zone 'Europe'"),
    ]:
        write_document(path, document | overrides)
        with pytest.raises(ModelFileError, match=message):
            load(path)
    assert "this" not in sys.modules


def is_rejected_on_load(path):
    """Return whether `load` rejects the file. If it loads, assert that the model is usable."""
    try:
        model = load(path)
    except ModelFileError:
        return True
    for tree in model._fitted_model.trees:
        assert_valid_tree_structure(tree, model.schema_)
    X = np.arange(3.0 * model.n_features_in_).reshape(3, -1) % 4 - 1
    for feature in model.schema_.kinds:
        X[:, feature] = np.nan
    with (
        np.errstate(all="ignore"),
        override_tuning(min_simd_predictor_rows=1, min_simd_predictor_trees=1),
    ):
        assert len(model.set_params(n_jobs=1).predict(X)) == 3
        assert len(model.feature_importances_) == model.n_features_in_
    return False


@pytest.mark.parametrize("name", MODELS)
@ignore_feature_name_warnings
def test_corrupted_bytes_are_rejected_or_give_valid_model(name, path):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    save(MODELS[name], path)
    valid_bytes, outcomes = path.read_bytes(), []
    for _ in range(100):
        data = bytearray(valid_bytes)
        for offset in rng.choice(len(data) - 4, rng.integers(1, 3), replace=False):
            data[offset] ^= rng.choice([1, 2, 128, rng.integers(1, 256)])
        path.write_bytes(data)
        assert is_rejected_on_load(path)
        path.write_bytes(update_checksum(data))
        outcomes.append(is_rejected_on_load(path))
    assert set(outcomes) == {True, False}


REPLACEMENT_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    2**24 - 1,
    2**31,
    2**70,
    0.5,
    "",
    "packed",
    [],
    [[]],
    {},
]


@pytest.mark.parametrize("name", MODELS)
@ignore_feature_name_warnings
def test_corrupted_fields_are_rejected_or_give_valid_model(name, path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    document, outcomes = save_and_read_document(MODELS[name], path), []
    entries = list(iterate_document_entries(document))
    array_entries = [
        (container, key) for container, key in entries if isinstance(container[key], np.ndarray)
    ]
    for trial in range(200):
        candidates = array_entries if trial % 3 else entries
        container, key = candidates[rng.integers(len(candidates))]
        original = container[key]
        container[key] = (
            corrupt_stored_array(rng, original)
            if trial % 3
            else REPLACEMENT_VALUES[rng.integers(len(REPLACEMENT_VALUES))]
        )
        write_document(path, document)
        container[key] = original
        outcomes.append(is_rejected_on_load(path))
    assert set(outcomes) == {True, False}


@pytest.mark.parametrize("name", ["c45", "forest-regressor", "boosting-softmax"])
@ignore_feature_name_warnings
def test_huge_count_does_not_cause_large_allocation(name, path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    document = save_and_read_document(MODELS[name], path)
    for container, key in iterate_document_entries(document):
        original = container[key]
        if type(original) is int:
            container[key] = 2**24 - 1
        elif isinstance(original, np.ndarray) and original.dtype.kind == "i":
            container[key] = np.full(original.shape, 2**24 - 1, np.int32)
        else:
            continue
        write_document(path, document)
        container[key] = original
        tracemalloc.start()
        try:
            is_rejected_on_load(path)
            assert tracemalloc.get_traced_memory()[1] < 2**20, key
        finally:
            tracemalloc.stop()
