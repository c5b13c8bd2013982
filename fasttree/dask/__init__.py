"""Decision trees that are trained on a Dask cluster.

They have the same splits as the trees of the local estimators, for any partitioning of the data.
Install the dependencies with ``pip install fasttree[dask]``.
"""

from fasttree.dask._estimators import DecisionTreeClassifier, DecisionTreeRegressor

__all__ = ["DecisionTreeClassifier", "DecisionTreeRegressor"]
