"""numpy arrays of every memory layout and integer dtype."""

import numpy as np
import pytest

from fasttree import DecisionTreeClassifier, DecisionTreeRegressor
from tests.helpers.assertions import (
    assert_same_fitted_tree,
)

pytestmark = pytest.mark.usefixtures("each_split_strategy")


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
        lambda X: X.astype(">f8"),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(np.longdouble),
        lambda X: X.astype(object),
        lambda X: X.tolist(),
        lambda X: np.frombuffer(b"." + X.tobytes(), offset=1).reshape(X.shape),
        lambda X: np.ma.masked_equal(np.nan_to_num(X, nan=-99), -99),
    ],
)
def test_any_array_layout_gives_the_same_tree(convert):
    rng = np.random.default_rng(0)
    X, y = rng.integers(-40, 40, (300, 3)) / 4, rng.integers(0, 2, 300)
    X[::9, 0] = np.nan
    before, expected = X.copy(), DecisionTreeClassifier().fit(X, y)
    model = DecisionTreeClassifier().fit(convert(X), y)
    assert_same_fitted_tree(model, expected)
    np.testing.assert_array_equal(model.apply(convert(X)), expected.apply(X))
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", ">i2"])
def test_every_integer_type_keeps_its_order(dtype, tmp_path):
    limits = np.iinfo(dtype)
    np.save(
        tmp_path / "X.npy", np.array([[limits.max], [limits.min], [1], [limits.max - 1]], dtype)
    )
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = DecisionTreeRegressor().fit(X, [3, 0, 1, 2])
    assert list(model.predict(X)) == [3, 0, 1, 2]
    assert list(model.tree_.value[model.tree_.is_leaf].ravel()) == [0, 1, 2, 3]
