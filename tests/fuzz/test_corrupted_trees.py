"""Trees whose arrays were corrupted in memory, in a pickle or in a model file."""

import io
import pickle

import numpy as np
import pytest

import fasttree
from fasttree._serialization.container import write_document
from tests.fuzz.assertions import assert_matches_tree_traversal, suppress_validation_errors
from tests.fuzz.inputs import (
    ESTIMATOR_FAMILIES,
    choose_option,
    make_random_fit_case,
    randomize_memory_layout,
)
from tests.helpers.assertions import assert_valid_tree_structure
from tests.helpers.model_files import (
    corrupt_stored_array,
    iterate_document_entries,
    save_and_read_document,
)
from tests.helpers.random_data import make_random_mixed_frame

CORRUPTION_COUNT = 8


def fit_random_model(rng, families=ESTIMATOR_FAMILIES):
    frame, X, _ = make_random_mixed_frame(rng, 70, choose_option(rng, [3, 9, 70]))
    model, y, weights = make_random_fit_case(rng, X, choose_option(rng, families))
    if "monotonic_cst" in model.get_params():
        model.set_params(monotonic_cst=None)
    return model.fit(frame, y, weights), frame[:9], X[:9]


def corrupt_array(rng, array):
    mode = rng.integers(8)
    if mode == 0:
        return randomize_memory_layout(rng, array) if array.size else array
    if mode == 1:
        return choose_option(
            rng, [array[..., 1:], array.repeat(2, -1), array.T, array.astype(object)]
        )
    with np.errstate(invalid="ignore"):
        return corrupt_stored_array(rng, np.array(array))


def assert_model_is_usable(model, frame, X):
    for tree in model._fitted_model.trees:
        assert_valid_tree_structure(tree, model.schema_)
    with np.errstate(all="ignore"):
        assert_matches_tree_traversal(model, frame, X)
        assert model.shap_values(frame).shape[:2] == X.shape
        assert len(model.feature_importances_) == X.shape[1]
        assert len(model.apply(frame)) == len(X)


def test_tree_corrupted_in_memory_is_rejected_or_valid(rng):
    model, frame, X = fit_random_model(rng, ["cart", "forest", "id3", "c45"])
    tree_estimator = model[-1] if hasattr(model, "estimators_") else model
    constructor, (arrays, *rest) = tree_estimator.tree_.__reduce__()
    for _ in range(CORRUPTION_COUNT):
        name = choose_option(rng, sorted(arrays))
        corrupted_arrays = arrays | {name: corrupt_array(rng, arrays[name])}
        with suppress_validation_errors():
            tree_estimator.tree_ = constructor(corrupted_arrays, *rest)
        if corrupted_arrays[name].flags.writeable:
            corrupted_arrays[name][...] = 99  # the tree must have copied the array
        assert_model_is_usable(model, frame, X)


def test_tree_of_another_model_is_rejected_or_valid(rng):
    model, frame, X = fit_random_model(rng, ["cart", "forest", "id3"])
    tree_estimator = model[-1] if hasattr(model, "estimators_") else model
    for family in ESTIMATOR_FAMILIES:
        columns = frame if rng.random() < 0.7 else np.tile(X, 50)
        other, y, _ = make_random_fit_case(rng, X, family)
        if "monotonic_cst" in other.get_params():
            other.set_params(monotonic_cst=None)
        tree = other.fit(columns, y)._fitted_model.trees[0]
        with suppress_validation_errors():
            tree_estimator.tree_ = tree
        assert_model_is_usable(model, frame, X)


def test_tree_is_immutable(rng):
    model, *_ = fit_random_model(rng)
    tree = choose_option(
        rng,
        choose_option(rng, [model, pickle.loads(pickle.dumps(model))])._fitted_model.trees,
    )
    for arrays in tree.nodes, getattr(tree, "packed_arrays", {}):
        for name, array in arrays.items():
            with pytest.raises(ValueError, match="WRITEABLE"):
                array.setflags(write=True)
            with pytest.raises(AttributeError, match="read-only"):
                setattr(tree, name, array)
            with pytest.raises(TypeError, match="assignment"):
                arrays[name] = array


class CorruptingPickler(pickle.Pickler):
    """A pickler that corrupts one array of the trees of `model`."""

    def __init__(self, file, rng, model):
        super().__init__(file, choose_option(rng, [2, 4, 5]))
        self.rng, self.model = rng, model

    def reducer_override(self, item):
        if item is not self.model:
            return NotImplemented
        create, arguments, record, *rest = item.__reduce__()
        model_record = choose_option(self.rng, record["model"].get("members", [record["model"]]))
        trees = choose_option(self.rng, model_record["trees"])
        key = choose_option(self.rng, [key for key in trees if isinstance(trees[key], np.ndarray)])
        trees[key] = corrupt_array(self.rng, trees[key])
        if self.rng.random() < 0.1:
            trees["layout"] = choose_option(self.rng, ["binary", "multiway", "packed"])
        return create, arguments, record, *rest


def test_tree_corrupted_in_pickle_is_rejected_or_valid(rng):
    model, frame, X = fit_random_model(rng)
    for _ in range(CORRUPTION_COUNT):
        CorruptingPickler(file := io.BytesIO(), rng, model).dump(model)
        copy = model
        with suppress_validation_errors():
            copy = pickle.loads(file.getvalue())
        if copy is not model:
            assert_model_is_usable(copy, frame, X)


def test_tree_corrupted_in_file_is_rejected_or_valid(rng, model_path):
    model, frame, X = fit_random_model(rng)
    document = save_and_read_document(model, model_path)
    arrays = [
        (container, key)
        for container, key in iterate_document_entries(document)
        if isinstance(container[key], np.ndarray)
    ]
    for _ in range(CORRUPTION_COUNT):
        container, key = choose_option(rng, arrays)
        original, container[key] = container[key], corrupt_array(rng, container[key])
        if container[key].dtype != object:
            write_document(model_path, document)
        container[key] = original
        try:
            copy = fasttree.load(model_path)
        except fasttree.storage.ModelFileError:
            continue
        assert_model_is_usable(copy, frame, X)
