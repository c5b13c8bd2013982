"""Saving and loading preserves a model, and a failed save keeps the existing file."""

import datetime as dt
import enum
import errno
import json
import os
import pickle
import uuid
from dataclasses import fields, replace
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fasttree
from fasttree import (
    C45Classifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    HistGradientBoostingRegressor,
    ID3Classifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fasttree._core.data.sampling import BootstrapSampler
from fasttree._core.tree.tree import Tree
from fasttree._estimators.base import BaseTreeEstimator
from fasttree._estimators.registry import ESTIMATOR_CLASS_BY_NAME
from fasttree._input.feature_types import CategoricalType
from fasttree._input.schema import Schema
from fasttree._model.fitted_model import FittedModel
from fasttree._serialization.container import write_document
from fasttree._utils.result_table import ResultTable
from fasttree.storage import load, save
from tests.helpers.estimators import make_booster, make_forest, make_tree
from tests.helpers.model_files import (
    save_and_load,
    save_and_read_document,
)
from tests.helpers.random_data import (
    make_random_boosting_task,
    make_random_mixed_frame,
    make_random_stopping_parameters,
    make_random_tree_problem,
)
from tests.models import MODEL_DIRECTORY, collect_predictions, fit_fixture_models, make_fixture_data

MODELS = fit_fixture_models()
TEST_ROWS = make_fixture_data(12, seed=1)[0]


class Color(enum.Enum):
    RED = 1
    BLUE = 2


def assert_deep_equal(a, b):
    """Compare every attribute recursively, which detects any that the file format omits."""
    assert type(a) is type(b)
    if isinstance(a, Tree):
        assert a.nodes.keys() == b.nodes.keys()
        # A file omits the training values next to thresholds: see test_saved_thresholds.py.
        for name in a.nodes.keys() - {"neighbour_bits"}:
            np.testing.assert_array_equal(a.nodes[name], b.nodes[name], err_msg=name)
        assert_deep_equal(a.__reduce__()[1][1:], b.__reduce__()[1][1:])
    elif isinstance(a, Schema):
        assert_deep_equal(vars(a), vars(b))
    elif isinstance(a, CategoricalType):
        # A file omits unused categories: see test_saved_categories.py.
        assert a == replace(b, levels=a.levels)
        assert (a.unobserved_indices, a.value_type[:-1]) == (
            b.unobserved_indices,
            b.value_type[:-1],
        )
        assert all(y is None or x == y for x, y in zip(a.levels, b.levels, strict=True))
    elif isinstance(a, BaseTreeEstimator):
        assert_deep_equal(
            vars(a) | {"_fitted_state": a._fitted_model},
            vars(b) | {"_fitted_state": b._fitted_model},
        )
    elif isinstance(a, FittedModel):
        assert_deep_equal(
            *([getattr(model, field.name) for field in fields(model)] for model in (a, b))
        )
    elif isinstance(a, BootstrapSampler):
        assert_deep_equal(
            vars(a) | {"cdf_lookup_table": None}, vars(b) | {"cdf_lookup_table": None}
        )
    elif isinstance(a, dict):
        assert a.keys() == b.keys()
        assert_deep_equal(list(a.values()), [b[key] for key in a])
    elif isinstance(a, list | tuple | ResultTable):
        for item, other_item in zip(a, b, strict=True):
            assert_deep_equal(item, other_item)
    elif isinstance(a, np.ndarray):
        np.testing.assert_array_equal(a, b, strict=True)
    else:
        assert a is b or a == b or (a != a and b != b)


def test_every_estimator_is_registered_and_has_a_stored_file():
    public_names = {name for name in fasttree.__all__ if name.endswith(("Classifier", "Regressor"))}
    assert (
        public_names
        == set(ESTIMATOR_CLASS_BY_NAME)
        == {type(model).__name__ for model in MODELS.values()}
    )
    assert {file.stem for file in MODEL_DIRECTORY.glob("*/*.fasttree")} >= set(MODELS)


@pytest.mark.parametrize(
    "file", sorted(MODEL_DIRECTORY.glob("*/*.fasttree")), ids=lambda file: file.stem
)
def test_stored_file_of_every_format_gives_recorded_predictions(file):
    recorded = json.loads(file.with_suffix(".json").read_text())
    actual = collect_predictions(load(file), TEST_ROWS)
    for method, expected in recorded.items():
        if np.array(expected).dtype.kind == "f":  # exp differs between processors
            np.testing.assert_allclose(actual[method], expected, rtol=1e-14)
        else:
            assert actual[method] == expected


@pytest.mark.parametrize("name", MODELS)
def test_round_trip_preserves_model_and_file_bytes(name, path):
    model = save_and_load(MODELS[name], path)
    assert_deep_equal(MODELS[name], model)
    assert collect_predictions(model, TEST_ROWS) == collect_predictions(MODELS[name], TEST_ROWS)
    assert collect_predictions(pickle.loads(pickle.dumps(model)), TEST_ROWS) == collect_predictions(
        model, TEST_ROWS
    )
    saved_bytes = path.read_bytes()
    save(model, path)
    assert path.read_bytes() == saved_bytes


@pytest.mark.parametrize("seed", range(25))
def test_round_trip_preserves_random_models(seed, path):
    rng = np.random.default_rng(seed)
    criterion, X, y, weights = make_random_tree_problem(rng, int(rng.choice([2, 60, 900])), 4)
    loss, boosted_y, _ = make_random_boosting_task(rng, X)
    if seed % 2:
        X = make_random_mixed_frame(rng, len(X), max_categories=rng.choice([3, 300]))[0]
    for model, targets in [
        (make_tree(criterion, **make_random_stopping_parameters(rng)), y),
        (make_forest(criterion, 3, is_extra=seed % 3 == 0, random_state=seed), y),
        (make_booster(loss, max_iter=2, min_samples_leaf=2), boosted_y),
        ([ID3Classifier, C45Classifier][seed // 2 % 2](), boosted_y.astype(int)),
    ]:
        model.fit(X, targets, weights)
        assert_deep_equal(model, loaded := save_and_load(model, path))
        assert collect_predictions(loaded, X) == collect_predictions(model, X)


PARIS = ZoneInfo("Europe/Paris")
TYPED_VALUE_PAIRS = [
    ["", "a\n\"'<script>\0 西瓜 \ud800"],
    [b"\xff", b"a"],
    [False, True],
    [-(2**70), 2**70],
    [Decimal("1.10"), Decimal("2")],
    [Fraction(1, 3), Fraction(5, 2)],
    [(1, "a"), (2, "b")],
    [Color.RED, Color.BLUE],
    [uuid.UUID(int=1), uuid.UUID(int=2)],
    [dt.date(2024, 1, 1), dt.date(2024, 1, 2)],
    [
        dt.datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1),
        dt.datetime(2025, 1, 1, tzinfo=dt.UTC),
    ],
    [dt.time(1, 2, 3, 4), dt.time(5)],
    [dt.timedelta(-1, 2, 3), dt.timedelta(4)],
    list(np.array([1, 2], "M8[ns]")),
    list(np.array([1, 2], "m8[h]")),
    list(np.array([1, 2], np.uint8)),
    list(pd.date_range("2024-01-01 00:00:00.000000001", periods=2, tz=PARIS)),
    list(pd.to_timedelta([1, 2])),
    list(pd.period_range("2024-01", periods=2, freq="M")),
    list(pd.interval_range(0.5, 2.5)),
]


@pytest.mark.parametrize("values", TYPED_VALUE_PAIRS, ids=lambda values: type(values[0]).__name__)
def test_feature_names_categories_and_labels_keep_their_types(values, path):
    column = np.fromiter(values * 2, object)
    X = pd.DataFrame({0: pd.Series(column, dtype=object), 1: [0, 0, 0, 1]})
    X.columns = pd.Index(column[:2], dtype=object, tupleize_cols=False)
    model = DecisionTreeClassifier(categorical_features=[True, False]).fit(X, column)
    loaded = save_and_load(model, path)
    assert_deep_equal(model, loaded)
    assert repr(loaded.schema_) == repr(model.schema_)
    assert repr(loaded.classes_) == repr(model.classes_)
    np.testing.assert_array_equal(loaded.predict(X.iloc[:, ::-1]), model.predict(X), strict=True)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "U7", "S3", "M8[D]", "m8[ns]"])
def test_labels_keep_their_dtype(dtype, path):
    X, y = [[0], [1]], np.array([0, 1]).astype(dtype)
    np.testing.assert_array_equal(
        save_and_load(ID3Classifier().fit(X, y), path).predict(X), y, strict=True
    )


def test_round_trip_preserves_category_order_time_zones_and_all_missing_columns(path):
    X = pl.DataFrame(
        {
            "grade": pl.Series(["b", "a"] * 4, dtype=pl.Enum(["z", "b", "a"])),
            "timestamp": [dt.datetime(2024, 1, day, tzinfo=PARIS) for day in range(1, 9)],
            "duration": [dt.timedelta(hours=hours) for hours in range(8)],
            "all_missing": pl.Series([None] * 8, dtype=pl.String),
        }
    )
    y = pd.Series(pd.Categorical(list("yxyxxxyy"), ["y", "unused", "x"]))
    model = ID3Classifier().fit(X, y)
    assert_deep_equal(model, loaded := save_and_load(model, path))
    assert loaded.to_text() == model.to_text()


@pytest.mark.parametrize(
    "value",
    [
        {"a": 1.5, 2: np.float32(0.1), (1, 2): -np.inf, None: np.nan},
        [{0, 1}, frozenset([2]), (3, [4])],
        np.array([[True], [False]]),
        np.array(["a", None], object),
        [1j, pd.NA, pd.NaT],
    ],
)
def test_parameters_keep_their_types(value, path):
    model = DecisionTreeClassifier().fit([[0], [1]], [0, 1]).set_params(class_weight=value)
    assert_deep_equal(save_and_load(model, path).class_weight, value)


@pytest.mark.parametrize("collection", [range(1), pd.Index([0]), {0: 1}.keys(), pl.Series([0])])
def test_other_collection_types_are_loaded_as_lists(collection, path):
    model = DecisionTreeClassifier(categorical_features=collection).fit([[0], [1]], [0, 1])
    assert save_and_load(model, path).categorical_features == [0]


def test_numpy_string_feature_names_are_loaded_as_str(path):
    X = pd.DataFrame([[0], [1]], columns=pd.Index([np.str_("a")], dtype=object))
    assert repr(save_and_load(ID3Classifier().fit(X, [0, 1]), path).schema_.names) == "['a']"


@pytest.mark.parametrize("generator_class", [np.random.RandomState, np.random.Generator])
@pytest.mark.parametrize("bit_generator_name", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_round_trip_preserves_random_generator_state(generator_class, bit_generator_name, path):
    model = RandomForestRegressor(
        1, random_state=generator_class(getattr(np.random, bit_generator_name)(1))
    )
    loaded = save_and_load(model.fit([[0], [1]], [0, 1]), path)
    assert loaded.random_state.bytes(40) == model.random_state.bytes(40)


def test_callable_oob_score_is_not_saved_and_must_be_set_before_refit(path):
    def compute_accuracy(y_true, y_pred):
        return np.mean(y_true == y_pred)

    X, score = make_fixture_data(60)
    model = RandomForestClassifier(20, oob_score=compute_accuracy, random_state=0).fit(X, score > 4)
    loaded = save_and_load(save_and_load(model, path), path)
    assert loaded.oob_score_ == model.oob_score_
    with pytest.raises(ValueError, match="lacks its function compute_accuracy"):
        loaded.fit(X, score > 4)
    assert (
        loaded.set_params(oob_score=compute_accuracy).fit(X, score > 4).oob_score_
        == model.oob_score_
    )


def test_warm_start_of_loaded_model_matches_original(path):
    X, y = make_fixture_data(200)
    weights = np.arange(200) % 3 + 0.7 * (np.arange(200) % 7 > 0)
    forest = RandomForestRegressor(25, oob_score=True, random_state=1, warm_start=True)
    booster = HistGradientBoostingRegressor(
        "quantile", quantile=0.3, max_iter=4, subsample=0.5, early_stopping=True, warm_start=True
    )
    for model, parameters in (forest, {"n_estimators": 30}), (booster, {"max_iter": 9}):
        loaded = save_and_load(model.fit(X, y, weights), path)
        for estimator in model, loaded:
            estimator.set_params(**parameters).fit(X, y, weights)
        assert_deep_equal(model, loaded)
    assert_deep_equal(save_and_load(forest, path).estimators_samples_, forest.estimators_samples_)


def test_round_trip_preserves_edited_sub_estimators(path):
    X, y = make_fixture_data(60)
    forest = RandomForestRegressor(3, max_depth=2).fit(X, y)
    other_forest = RandomForestRegressor(2, bootstrap=False).fit(X.astype({"serial": float}), y)
    single_tree = DecisionTreeRegressor(ccp_alpha="cv").fit(X, y)
    forest.estimators_[1:1] = [*other_forest.estimators_, single_tree]
    assert_deep_equal(forest, save_and_load(forest, path))


@pytest.mark.parametrize("estimator_class", [DecisionTreeClassifier, ID3Classifier])
def test_round_trip_preserves_chain_of_20_000_splits(estimator_class, path):
    model = estimator_class().fit([[0], [1]], [0, 1])
    model.tree_ = make_chain_tree(20_000, model.tree_)
    loaded = save_and_load(model, path)
    assert loaded.get_depth() == 20_000
    assert_deep_equal(model, loaded)


def make_chain_tree(depth, stump):
    """Return `depth` copies of `stump`'s split, each the right child of the previous one."""
    stump_indices = np.append(np.tile([0, 1], depth), 2)
    nodes = {
        name: array.take(stump_indices, 0)
        for name, array in stump.nodes.items()
        if name != "levels"
    }
    subtree_ends = np.where(
        stump_indices == 0, len(stump_indices), np.arange(len(stump_indices)) + 1
    ).astype(np.int32)
    nodes |= {"subtree_end": subtree_ends, "levels": stump.levels}
    return Tree(nodes, stump.feature_kinds, stump.category_counts, stump.is_multiway)


def test_parameter_absent_from_file_takes_its_default(path):
    document = save_and_read_document(MODELS["cart-regressor"], path)
    del document["parameters"]["max_depth"]
    write_document(path, document)
    assert load(path).get_params() == DecisionTreeRegressor().get_params()


@pytest.mark.parametrize("section", ["columns", "figures"])
def test_missing_value_markers_load_into_schema_and_are_reset_by_refit(section, path):
    document = save_and_read_document(MODELS["cart-regressor"], path)
    document[section]["missing_words"] = ["-999"]
    write_document(path, document)
    model = save_and_load(load(path), path)
    assert model.schema_.missing_words == ("-999",)
    assert model.fit(*make_fixture_data(9)).schema_.missing_words == ()


def test_unsupported_model_raises_and_keeps_existing_file(path):
    class CustomTree(DecisionTreeClassifier):
        pass

    X, local_enum = [[0], [1]], enum.Enum("Local", "a b")
    inconsistent_model = DecisionTreeClassifier().fit(X, [0, 1])
    inconsistent_model.classes_ = inconsistent_model.classes_[:1]
    path.write_text("existing content")
    for model, error_class, message in [
        (DecisionTreeClassifier(), fasttree.NotFittedError, "not fitted"),
        (CustomTree().fit(X, [0, 1]), TypeError, "not a CustomTree"),
        (DecisionTreeClassifier().fit(X, list(local_enum)), TypeError, "top of a module"),
        (ID3Classifier().fit(X, [0, 1]).set_params(n_jobs=object()), TypeError, "cannot hold"),
        (inconsistent_model, ValueError, "would not load"),
    ]:
        with pytest.raises(error_class, match=message):
            save(model, path)
    assert path.read_text() == "existing content"


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "The disk is full")])
@pytest.mark.parametrize("failing_function", ["zlib.crc32", "os.fsync"])
def test_failed_write_keeps_existing_file_and_leaves_no_temporary_file(
    error, failing_function, path, monkeypatch
):
    def raise_error(*_):
        raise error

    path.write_text("existing content")
    monkeypatch.setattr(failing_function, raise_error)
    with pytest.raises(type(error)):
        save(MODELS["id3"], path)
    assert path.read_text() == "existing content"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs symlinks, file permissions and FIFOs")
def test_save_keeps_symlinks_and_permissions_and_replaces_only_regular_files(path):
    link, pipe = path.with_name("link"), path.with_name("pipe")
    path.touch(0o600)
    link.symlink_to(path)
    save(MODELS["id3"], link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert_deep_equal(load(path), MODELS["id3"])
    os.mkfifo(pipe)
    for non_regular_path in pipe, path.parent:
        with pytest.raises(OSError, match="not a file"):
            save(MODELS["id3"], non_regular_path)
    with pytest.raises(FileNotFoundError, match="absent/model"):
        save(MODELS["id3"], path.parent / "absent" / "model")
