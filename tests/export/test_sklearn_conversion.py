"""`to_sklearn` returns a scikit-learn estimator with the same predictions, or raises."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
import sklearn.ensemble
import sklearn.tree
from sklearn.base import clone

import fasttree
from fasttree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier
from tests.helpers.estimators import (
    make_forest,
    make_tree,
)
from tests.helpers.sklearn_data import make_data, make_targets


@pytest.fixture(scope="module")
def data():
    return make_data()


@pytest.mark.parametrize("output_count", [1, 3])
@pytest.mark.parametrize("criterion", ["gini", "poisson", "squared_error"])
@pytest.mark.parametrize("model_type", ["tree", "forest", "extra"])
def test_converted_model_predicts_the_same(data, model_type, criterion, output_count):
    X, y = data[0].copy(), make_targets(criterion, data, output_count)
    X[::9, 0] = np.nan
    fasttree_model = (
        make_tree(criterion)
        if model_type == "tree"
        else make_forest(criterion, 3, is_extra=model_type == "extra")
    )
    sklearn_model = pickle.loads(pickle.dumps(fasttree_model.fit(X[:500], y[:500]).to_sklearn()))
    assert type(sklearn_model).__module__.startswith("sklearn.")
    assert type(sklearn_model).__name__ == type(fasttree_model).__name__
    X[::7, 1] = np.nan
    np.testing.assert_array_equal(sklearn_model.apply(X), fasttree_model.apply(X))
    np.testing.assert_allclose(sklearn_model.predict(X), fasttree_model.predict(X), 1e-13)
    np.testing.assert_allclose(
        sklearn_model.feature_importances_, fasttree_model.feature_importances_, atol=1e-9
    )
    assert clone(sklearn_model).fit(X, y).n_outputs_ == output_count


@pytest.mark.parametrize("model", [DecisionTreeClassifier(), RandomForestClassifier(3)], ids=repr)
def test_converted_model_does_not_encode_categorical_features(data, model):
    X, y = pd.DataFrame({"flag": data[0][:, 0] > 0, "x": data[0][:, 1]}), data[1]
    fasttree_model = clone(model).set_params(categorical_features=["flag"], max_depth=3).fit(X, y)
    sklearn_model = fasttree_model.to_sklearn()
    assert sklearn_model.get_params().get("categorical_features") is None
    np.testing.assert_allclose(
        sklearn_model.predict_proba(X), fasttree_model.predict_proba(X), 1e-13
    )


@pytest.mark.filterwarnings("ignore")
def test_converted_model_works_with_plot_tree_shap_and_dtreeviz(data):
    import dtreeviz
    import shap
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    X = pd.DataFrame(data[0], columns=list("abcdef")).assign(flag=data[0][:, 0] > 1)
    X, y = X.drop(columns="a"), data[1]
    fasttree_model = DecisionTreeClassifier(max_depth=3, ccp_alpha="cv").fit(X, y)
    sklearn_model = fasttree_model.to_sklearn()
    np.testing.assert_array_equal(sklearn_model.predict_proba(X), fasttree_model.predict_proba(X))
    assert "flag <= 0.50" in sklearn.tree.export_text(sklearn_model, feature_names=list(X))
    assert (
        len(sklearn.tree.plot_tree(sklearn_model, ax=FigureCanvasAgg(Figure()).figure.subplots()))
        >= fasttree_model.tree_.node_count
    )
    visualization = dtreeviz.model(sklearn_model, X * 1, y, feature_names=list(X), target_name="y")
    assert "flag" in visualization.explain_prediction_path((X * 1).to_numpy()[0])
    for model in (fasttree_model, RandomForestClassifier(3, max_depth=4).fit(X, y)):
        values = shap.TreeExplainer(model.to_sklearn()).shap_values(X[:20])
        np.testing.assert_allclose(values, model.shap_values(X[:20]), atol=1e-12)


@pytest.mark.parametrize(
    ("model", "column", "reason"),
    [
        (fasttree.ID3Classifier(), [0.0, 1.0], "multiway"),
        (fasttree.C45Classifier(), [0.0, 1.0], "multiway"),
        (DecisionTreeClassifier(), ["a", "b"], "set of categories.*'x'"),
        (DecisionTreeClassifier(), pd.to_datetime(["2020", "2021"]), "date"),
        (DecisionTreeRegressor(), [1, 1 + 1e-12], "could not tell 1.0 from 1.000000000001"),
        (DecisionTreeRegressor(), [2**24, 2**24 + 1], "could not tell 16777216 from 16777217"),
        (RandomForestClassifier(2, bootstrap=False), [1e300, 2e300], "float32"),
    ],
)
def test_conversion_of_unsupported_split_raises(model, column, reason):
    with pytest.raises(ValueError, match=reason):
        model.fit(pd.DataFrame({"x": column}), [0, 1]).to_sklearn()
