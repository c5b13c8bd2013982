"""The import paths that the manual of release 0.1.0 documents, each in a fresh interpreter."""

import pytest

from tests.helpers.subprocesses import run_python

RELEASED_NAMES_BY_MODULE = {
    "fasttree": [
        "C45Classifier",
        "Dataset",
        "DecisionTreeClassifier",
        "DecisionTreeRegressor",
        "ExtraTreesClassifier",
        "ExtraTreesRegressor",
        "HistGradientBoostingClassifier",
        "HistGradientBoostingRegressor",
        "ID3Classifier",
        "NotFittedError",
        "RandomForestClassifier",
        "RandomForestRegressor",
        "entropy",
        "gini",
        "load",
        "score_features",
    ],
    "fasttree.dask": ["DecisionTreeClassifier", "DecisionTreeRegressor"],
    "fasttree.shapley": ["expected_value", "shap_values"],
    "fasttree.storage": ["ModelFileError", "load", "save"],
    "fasttree.synthetic": ["continuous"],
}


@pytest.mark.parametrize(("module_name", "names"), RELEASED_NAMES_BY_MODULE.items())
def test_released_names_can_be_imported(module_name, names):
    code = f"""
        from {module_name} import {", ".join(names)}
        print(*(globals()[name].__name__ for name in {names!r}))
    """
    assert run_python(code, prelude="") == names


def test_storage_is_an_attribute_of_the_package():
    code = "import fasttree; print(fasttree.storage.ModelFileError.__base__.__name__)"
    assert run_python(code, prelude="") == ["ValueError"]
