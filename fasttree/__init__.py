"""Fast, exact decision trees, forests and gradient boosting, with scikit-learn's API.

Single trees
    DecisionTreeClassifier, DecisionTreeRegressor, ID3Classifier, C45Classifier
Ensembles
    RandomForestClassifier, RandomForestRegressor, ExtraTreesClassifier, ExtraTreesRegressor,
    HistGradientBoostingClassifier, HistGradientBoostingRegressor
Data, files and impurity measures
    Dataset, load, entropy, gini, score_features
Submodules
    dask (distributed training), shapley, storage, synthetic
"""

import sys
from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING

# A checkout shadows the installed copy, which has the compiled modules. `_core` and its subpackages
# are namespace packages (they have no __init__.py), so their paths follow from this one.
__path__ = extend_path(__path__, __name__)

from fasttree._utils.version import __version__ as __version__

import_module("fasttree._core.common.threadpoolctl_hook").register_with_threadpoolctl(__version__)


class _OldPickleHintFinder:
    """Explains the failed import that a pickle of release 0.1.0 causes. It finds no module."""

    OLD_MODULE_NAMES = (
        "boosting",
        "c45",
        "cart",
        "dask.estimators",
        "data",
        "export",
        "forest",
        "id3",
    )

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("fasttree.") and name.removeprefix("fasttree.") in cls.OLD_MODULE_NAMES:
            raise ModuleNotFoundError(
                f"No module named {name!r}. To load a pickle that fasttree 0.1.0 wrote, do so "
                "inside `with fasttree.storage.enable_pickle_migration():`.",
                name=name,
            )


sys.meta_path.append(_OldPickleHintFinder)  # last, so it sees only the imports that have failed

# Each name's module is imported when the name is first used.
_MODULES = {
    "C45Classifier": "_estimators.multiway",
    "Dataset": "_input.dataset",
    "DecisionTreeClassifier": "_estimators.cart",
    "DecisionTreeRegressor": "_estimators.cart",
    "ExtraTreesClassifier": "_estimators.forest",
    "ExtraTreesRegressor": "_estimators.forest",
    "HistGradientBoostingClassifier": "_estimators.gradient_boosting",
    "HistGradientBoostingRegressor": "_estimators.gradient_boosting",
    "ID3Classifier": "_estimators.multiway",
    "NotFittedError": "exceptions",
    "RandomForestClassifier": "_estimators.forest",
    "RandomForestRegressor": "_estimators.forest",
    "entropy": "_estimators.feature_scores",
    "gini": "_estimators.feature_scores",
    "load": "storage",
    "score_features": "_estimators.feature_scores",
}

if TYPE_CHECKING:
    from fasttree import storage as storage
    from fasttree._estimators.cart import DecisionTreeClassifier as DecisionTreeClassifier
    from fasttree._estimators.cart import DecisionTreeRegressor as DecisionTreeRegressor
    from fasttree._estimators.feature_scores import entropy as entropy
    from fasttree._estimators.feature_scores import gini as gini
    from fasttree._estimators.feature_scores import score_features as score_features
    from fasttree._estimators.forest import ExtraTreesClassifier as ExtraTreesClassifier
    from fasttree._estimators.forest import ExtraTreesRegressor as ExtraTreesRegressor
    from fasttree._estimators.forest import RandomForestClassifier as RandomForestClassifier
    from fasttree._estimators.forest import RandomForestRegressor as RandomForestRegressor
    from fasttree._estimators.gradient_boosting import (
        HistGradientBoostingClassifier as HistGradientBoostingClassifier,
    )
    from fasttree._estimators.gradient_boosting import (
        HistGradientBoostingRegressor as HistGradientBoostingRegressor,
    )
    from fasttree._estimators.multiway import C45Classifier as C45Classifier
    from fasttree._estimators.multiway import ID3Classifier as ID3Classifier
    from fasttree._input.dataset import Dataset as Dataset
    from fasttree.exceptions import NotFittedError as NotFittedError
    from fasttree.storage import load as load
else:
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name == "storage":
            return import_module("fasttree.storage")
        if name not in _MODULES:
            raise AttributeError(f"module 'fasttree' has no attribute {name!r}")
        # Report a missing build with advice, before the import of some kernel fails without any.
        import_module("fasttree._core.common.tuning")
        value = globals()[name] = getattr(import_module(f"fasttree.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
