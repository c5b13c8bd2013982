"""scikit-learn's warnings when only one of the fit and the prediction has feature names."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.tree
from scipy import sparse
from sklearn.base import clone

from fasttree import Dataset, DecisionTreeClassifier
from tests.helpers.dask_utils import make_dask_collection, make_dask_tree
from tests.helpers.estimators import make_all_estimators

ARRAY = np.random.default_rng(0).random((60, 2))
FRAME, Y = pd.DataFrame(ARRAY, columns=["a", "b"]), (ARRAY[:, 0] > 0.5) * 1
each_name_mismatch = pytest.mark.parametrize(("X_train", "X"), [(FRAME, ARRAY), (ARRAY, FRAME)])
METHODS = (
    *("predict", "predict_proba", "predict_log_proba", "decision_function", "staged_predict"),
    *("apply", "decision_path", "shap_values"),
)


def record_warnings(method, *arguments):
    with pytest.warns(UserWarning, match="feature names") as caught:
        result = method(*arguments)
    return result, caught


@each_name_mismatch
@pytest.mark.parametrize("model", make_all_estimators(), ids=repr)
def test_every_method_warns_once_with_the_message_of_scikit_learn(model, X_train, X):
    reference = sklearn.tree.ExtraTreeClassifier().fit(X_train, Y)
    message = str(record_warnings(reference.predict, X)[1][0].message)
    expected = [(message.replace("ExtraTreeClassifier", type(model).__name__), __file__)]
    model = clone(model).fit(X_train, Y)
    calls = [(getattr(model, name), X) for name in METHODS if hasattr(model, name)]
    calls += [(model.score, X, Y)]
    calls += [(model.set_params(warm_start=True).fit, X, Y)] if hasattr(model, "warm_start") else []
    for method, *arguments in calls:
        if method.__name__ == "fit":
            model.set_params(**{"max_iter" if hasattr(model, "max_iter") else "n_estimators": 30})
        with pytest.warns(UserWarning, match="feature names") as caught:
            list(method(*arguments)) if "staged" in method.__name__ else method(*arguments)
        assert [(str(w.message), w.filename) for w in caught] == expected


@pytest.mark.parametrize(
    ("X_train", "X"),
    [
        (FRAME, ARRAY.tolist()),
        (FRAME, sparse.csr_array(ARRAY)),
        (FRAME, Dataset(ARRAY)),
        (ARRAY, pl.from_pandas(FRAME)),
        (ARRAY, FRAME.to_dict("records")),
        (ARRAY, Dataset(FRAME)),
    ],
)
def test_other_input_types_warn_and_are_matched_by_position(X_train, X):
    predicted, caught = record_warnings(DecisionTreeClassifier().fit(X_train, Y).predict, X)
    assert len(caught) == 1
    np.testing.assert_array_equal(predicted, Y)


@each_name_mismatch
def test_dask_prediction_warns_once_when_it_is_requested(X_train, X):
    model = make_dask_tree("gini").fit(X_train, Y)
    predicted, caught = record_warnings(model.predict, make_dask_collection(X, [0, 20, 60]))
    assert [warning.filename for warning in caught] == [__file__]
    np.testing.assert_array_equal(predicted.compute(scheduler="sync"), Y)


@pytest.mark.filterwarnings("error")
def test_integer_column_labels_are_not_feature_names():
    for X_train, X in (pd.DataFrame(ARRAY), ARRAY), (ARRAY, pd.DataFrame(ARRAY)):
        np.testing.assert_array_equal(DecisionTreeClassifier().fit(X_train, Y).predict(X), Y)
