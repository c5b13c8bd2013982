"""Random estimators, the same data in many containers and layouts, and invalid values."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse

import fasttree
from tests.helpers.estimators import make_booster, make_forest, make_tree
from tests.helpers.random_data import (
    make_random_boosting_task,
    make_random_stopping_parameters,
    make_random_targets,
    make_random_task,
)

ESTIMATOR_FAMILIES = ["cart", "forest", "extra", "boosting", "id3", "c45"]
NUMERIC_DTYPES = ["f2", "f4", "f8", "g", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
EDGE_CASE_NUMBERS = [
    *[0, 1, 2, 3, -1, 255, 256, 2**15, 2**31 - 1, 2**31, 2**63, 2**64, -(2**63), 10**400],
    *[0.0, -0.0, 0.5, 1.0, 1 - 2**-53, 5e-324, 1e-300, 1e-30, 1e30, 1e150, 1.7e308, -1e308],
    *[np.nan, np.inf, -np.inf, np.int8(100), np.uint8(200), np.uint64(2**63), np.float16(0.3)],
    *[np.float32(1e38), np.longdouble("1e-4000"), np.longdouble("1e4000"), True, False],
]
EDGE_CASE_OBJECTS = [
    *[None, "", "auto", "sqrt", "cv", "balanced", "random", "poisson", "pairwise", b"gini", 1j],
    *[[], [0], [[0]], [[]], [0, [1]], [None], (1, -1), {}, {0: 1}, {0: 1e308, 1: 5e-324}, {1, 2}],
    *[{0: 10**400}, np.array(1), np.array([0, 1]), np.zeros((2, 2)), range(2), Decimal(1), pd.NA],
    *[np.datetime64("2020-01-01"), np.timedelta64(1, "s"), ...],
]


def choose_option(rng, options):
    return options[rng.integers(len(options))]


def choose_edge_case_value(rng):
    return choose_option(rng, EDGE_CASE_NUMBERS if rng.random() < 0.7 else EDGE_CASE_OBJECTS)


def make_random_fit_case(rng, X, family):
    """Return an estimator, and targets and weights that it must accept."""
    common_parameters = {
        "random_state": int(rng.integers(99)),
        "n_jobs": choose_option(rng, [1, 3]),
    }
    if family == "boosting":
        loss, y, weights = make_random_boosting_task(rng, X)
        parameters = {
            "max_iter": choose_option(rng, [1, 4]),
            "min_samples_leaf": choose_option(rng, [1, 5]),
        }
        parameters |= {
            "max_bins": choose_option(rng, [2, 17, 255]),
            "subsample": choose_option(rng, [1, 0.5]),
        }
        return make_booster(loss, **parameters, **common_parameters), y, weights
    if family in ("id3", "c45"):
        estimator_class = fasttree.ID3Classifier if family == "id3" else fasttree.C45Classifier
        y = np.unique(make_random_targets(rng, X, "gini"), return_inverse=True)[1]
        weights = choose_option(rng, [None, rng.integers(1, 4, len(y)) * 1.0])
        return estimator_class(n_jobs=common_parameters["n_jobs"]), y, weights
    criterion, y, weights, options = make_random_task(rng, X)
    parameters = make_random_stopping_parameters(rng) | options | common_parameters
    if family == "cart":
        return make_tree(criterion, **parameters), y, weights
    return make_forest(criterion, 2, is_extra=family == "extra", **parameters), y, weights


def randomize_memory_layout(rng, array):
    """Return the same values with a random byte order, alignment and strides."""
    dtype = array.dtype.newbyteorder(choose_option(rng, "==<>"))
    steps = [choose_option(rng, [1, 1, 2, -1, -3]) for _ in array.shape]
    shape = [size * abs(step) for size, step in zip(array.shape, steps, strict=True)]
    offset = choose_option(rng, [0, 0, 0, 1, 4])
    memory = rng.integers(256, size=offset + np.prod(shape) * dtype.itemsize, dtype=np.uint8)
    view = np.ndarray(shape, dtype, memory, offset, order=choose_option(rng, "CF"))
    view = view[tuple(slice(None, None, step) for step in steps)]
    view[...] = array
    if (array == array[:1]).all():
        return np.broadcast_to(view[:1], array.shape)
    view.flags.writeable = rng.random() < 0.5
    return view


def randomize_dtype(rng, array):
    """Cast to a random dtype that represents the values exactly."""
    with np.errstate(all="ignore"):
        casts = (array.astype(dtype) for dtype in rng.permutation(NUMERIC_DTYPES))
        return next(
            candidate for candidate in casts if np.array_equal(candidate, array, equal_nan=True)
        )


def randomize_vector_container(rng, values):
    if values is None:
        return None
    array = randomize_dtype(rng, values)
    convert = choose_option(
        rng, [np.ndarray.tolist, lambda candidate: candidate.astype(object), None, None]
    )
    return randomize_memory_layout(rng, array) if convert is None else convert(array)


def randomize_matrix_container(rng, X):
    """Return the values of a float matrix in a random supported container."""
    X_cast, converter_index = randomize_dtype(rng, X), rng.integers(14)
    columns = {f"x{feature}": randomize_dtype(rng, x) for feature, x in enumerate(X.T)}
    arrow_columns = {
        name: x.astype(float) if x.dtype.char in "eg" else x for name, x in columns.items()
    }
    converters = [
        X.tolist,
        lambda: X.astype(object),
        lambda: np.ma.array(randomize_dtype(rng, np.where(X == X, X, 0)), mask=X != X),
        lambda: np.rec.fromarrays(list(columns.values()), names=list(columns)),
        lambda: pd.DataFrame(columns),
        lambda: pl.DataFrame(arrow_columns),
        lambda: pa.table(arrow_columns),
        lambda: fasttree.Dataset(X_cast),
        lambda: sparse.coo_array(X).asformat(
            choose_option(rng, ["csr", "csc", "coo", "lil", "bsr"])
        ),
    ]
    return (
        converters[converter_index]()
        if converter_index < len(converters)
        else randomize_memory_layout(rng, X_cast)
    )


def corrupt_input_array(rng, array):
    """Change an element, the dtype, the scale or the shape, or return another object."""
    mode, index = rng.integers(8), tuple(rng.integers(array.shape))
    with np.errstate(all="ignore"):
        if mode < 2:
            array = array.astype(object)
            array[index] = choose_edge_case_value(rng)
            return array if mode else array.tolist()
        if mode == 2:
            array = array.astype(float)
            array[index] = choose_option(
                rng, [np.nan, np.inf, -1, 0, 5e-324, 1e-150, 1e150, 1.7e308]
            )
            return array
        if mode == 3:
            return array * choose_option(rng, [0, -1, 5e-324, 1e-300, 1e-149, 1e30, 1e140, 1e300])
        if mode == 4:
            return array.astype(
                choose_option(rng, ["?", "c16", "U9", "S9", "T", "M8[s]", "m8[ns]", "V8"])
            )
    shapes = [array[1:], array[:0], array[None], array[..., None], array.T, array[..., :0]]
    return choose_option(rng, shapes) if mode < 7 else choose_edge_case_value(rng)
