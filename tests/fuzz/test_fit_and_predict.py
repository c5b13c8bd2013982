"""Fitting and predicting, with generated types, strides, shapes and parameters."""

import pickle
import warnings

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import fasttree
from fasttree._core.common.tuning import Tuning, get_tuning, override_tuning
from fasttree._utils.parameter_validation import is_integer
from tests.fuzz.assertions import (
    assert_matches_tree_traversal,
    compute_raw_prediction,
    suppress_validation_errors,
)
from tests.fuzz.inputs import (
    ESTIMATOR_FAMILIES,
    choose_edge_case_value,
    choose_option,
    corrupt_input_array,
    make_random_fit_case,
    randomize_matrix_container,
    randomize_vector_container,
)
from tests.helpers.assertions import assert_matches_brute_force, assert_same_trees
from tests.helpers.markers import ignore_feature_name_warnings
from tests.helpers.random_data import make_random_features, make_random_mixed_frame
from tests.reference.multiway import ReferenceC45, ReferenceID3

# Around the sizes of vectors, bytes, tiles and blocks.
ROW_COUNTS = [2, 7, 9, 31, 33, 63, 65, 255, 256, 257, 511, 513, 1023, 1025, 1501, 4097]
FEATURE_COUNTS = [1, 3, 4, 5, 7, 8, 9, 16, 17, 33, 65]


def assert_round_trips(model, X, model_path):
    model.save(model_path)
    for copy in fasttree.load(model_path), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(
            compute_raw_prediction(copy, X), compute_raw_prediction(model, X)
        )


@ignore_feature_name_warnings
def test_every_input_container_gives_correct_model(rng):
    family, row_count = choose_option(rng, ESTIMATOR_FAMILIES), int(rng.integers(2, 30))
    X = make_random_features(rng, row_count, choose_option(rng, [1, 2, 5])).astype(float)
    model, y, weights = make_random_fit_case(rng, X, family)
    model.fit(
        randomize_matrix_container(rng, X),
        randomize_vector_container(rng, y),
        randomize_vector_container(rng, weights),
    )
    assert_matches_tree_traversal(model, randomize_matrix_container(rng, X[::-2]), X[::-2])
    reference_model = type(model)(**model.get_params()).fit(X, y, weights)
    if family != "extra":  # a random threshold depends on whether the dtype is an integer
        np.testing.assert_allclose(
            compute_raw_prediction(model, X),
            compute_raw_prediction(reference_model, X),
            1e-9,
            1e-12,
        )
    if family == "cart":
        parameters = {
            name: value
            for name, value in model.get_params().items()
            if name[:4] in ("min_", "max_", "mono")
        }
        del parameters["max_features"], parameters["min_samples_category"]
        assert_matches_brute_force(reference_model, X, y, weights, parameters)
    if family in ("id3", "c45") and not np.isinf(X).any():
        reference = (ReferenceID3 if family == "id3" else ReferenceC45)(
            X, [0] * X.shape[1], y, np.ones(row_count) if weights is None else weights
        ).fit()
        np.testing.assert_allclose(
            model.predict_proba(X), list(map(reference.predict_probabilities, X)), 0, 1e-9
        )


def test_every_shape_and_tuning_gives_same_model(rng, model_path):
    family, row_count = choose_option(rng, ESTIMATOR_FAMILIES), choose_option(rng, ROW_COUNTS)
    feature_count = min(choose_option(rng, FEATURE_COUNTS), 20_000 // row_count)
    X_input = X = make_random_features(rng, row_count, feature_count).astype(float)
    if rng.random() < 0.3:
        X[rng.random(X.shape) < rng.random()] = 0
        X_input = csr_array(X)
    elif rng.random() < 0.5:
        X_input, X, _ = make_random_mixed_frame(
            rng, row_count, choose_option(rng, [3, 13, 65, 257, 700])
        )
    model, y, weights = make_random_fit_case(rng, X, family)
    if isinstance(X_input, pd.DataFrame) and "monotonic_cst" in model.get_params():
        model.set_params(monotonic_cst=None)
    if (
        family in ("id3", "c45") and np.isnan(X).mean() > 0.1
    ):  # fractional rows make large fits slow
        X_input, X, y, weights = X_input[:300], X[:300], y[:300], None
    rows = slice(-choose_option(rng, [1, 3, 9, 70]), None)
    assert_matches_tree_traversal(model.fit(X_input, y, weights), X_input[rows], X[rows])
    assert_round_trips(model, X_input, model_path)
    # A sparse matrix must stay sparse, or its rows would be summed in another order.
    with override_tuning(
        **Tuning(min_elements_per_nonzero=get_tuning().min_elements_per_nonzero)._asdict()
    ):
        reference_model = type(model)(**model.get_params() | {"n_jobs": 1}).fit(X_input, y, weights)
    assert_same_trees(model._fitted_model.trees, reference_model._fitted_model.trees)
    if model.n_outputs_ == 1:
        totals = model.shap_values(X_input[rows]).sum(axis=1) + model.expected_value_
        expected = compute_raw_prediction(model, X_input[rows])
        if not (family in ("id3", "c45") or getattr(model, "monotonic_cst", None)):
            tolerance = 1e-9 * max(abs(tree.value).max() for tree in model._fitted_model.trees)
            np.testing.assert_allclose(totals.reshape(expected.shape), expected, 1e-9, tolerance)


def assert_rejected_or_valid(model, X, y, weights):
    with suppress_validation_errors(), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        model.fit(X, y, weights)
    if hasattr(model, "schema_"):
        assert np.isfinite(compute_raw_prediction(model, X)).all()
        assert np.isfinite(model.feature_importances_).all()
        with np.errstate(over="ignore"):  # of exp, after a huge learning rate
            assert len(model.predict(X)) == len(model.apply(X))
        pickle.loads(pickle.dumps(model))
    return hasattr(model, "schema_")


def test_unusual_parameters_raise_or_give_valid_model(rng, model_path):
    X = make_random_features(rng, int(rng.integers(2, 60)), 2).astype(float)
    model, y, weights = make_random_fit_case(rng, X, choose_option(rng, ESTIMATOR_FAMILIES))
    valid_parameters = model.get_params()
    for name in sorted(valid_parameters.keys() - {"verbose", "scoring"}):
        value = choose_edge_case_value(rng)
        if name in ("n_estimators", "max_iter", "max_samples") and is_large_integer(value):
            continue  # valid, but slow
        variant = type(model)(**valid_parameters | {name: value})
        if assert_rejected_or_valid(variant, X, y, weights):
            if not variant.schema_.kinds:
                assert_matches_tree_traversal(variant, X[:5], X[:5])
            if value is not ... and not isinstance(
                value, np.longdouble
            ):  # a model file cannot store these
                assert_round_trips(variant, X, model_path)
                valid_parameters |= {name: value}


def is_large_integer(value):
    return is_integer(value) and value > 3


def test_corrupted_arguments_raise_or_give_valid_model(rng):
    X = make_random_features(rng, int(rng.integers(2, 40)), choose_option(rng, [1, 3])).astype(
        float
    )
    model, y, weights = make_random_fit_case(rng, X, choose_option(rng, ESTIMATOR_FAMILIES))
    arguments = [X, y, np.ones(len(y)) if weights is None else weights]
    for index in [0, 1, 2] * 3:
        variant = arguments.copy()
        variant[index] = corrupt_input_array(rng, variant[index])
        assert_rejected_or_valid(type(model)(**model.get_params()), *variant)
    model.fit(*arguments)
    for _ in range(3):
        variant = corrupt_input_array(rng, X)
        with suppress_validation_errors():
            assert np.isfinite(compute_raw_prediction(model, variant)).all()
