"""The conversion of a sparse matrix to a dense one for boosting, without its unusable features."""

import numpy as np

from fasttree._core.boosting.grower_setup import BoostingParameters
from fasttree._core.common.enums import LEAF
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.tree.tree import Tree
from fasttree._input.sparse import densify_sparse_matrix


class SparseFeatureSelection:
    """The features of `matrix` that can be split, and the parameters restricted to them.

    All zeros of a feature go to one child, so a split requires at least `min_samples_leaf`
    nonzeros. A dense matrix is used unchanged.
    """

    def __init__(
        self, matrix: FeatureMatrix, parameters: BoostingParameters, estimator_name: str
    ) -> None:
        self.original_matrix = self.selected_matrix = matrix
        self.boosting_parameters = parameters
        if (sparse := matrix.sparse) is None:
            return
        # Feature sampling depends on the feature indices, so it requires all features.
        min_nonzeros = parameters.min_samples_leaf if parameters.feature_fraction == 1 else 0
        is_selected = np.bincount(sparse.features, minlength=matrix.feature_count) >= min_nonzeros
        is_selected[0] = True  # a matrix needs at least one feature
        self.selected_features = features = np.flatnonzero(is_selected).astype(np.int32)
        self.selected_matrix = FeatureMatrix(
            densify_sparse_matrix(sparse.select_features(is_selected), estimator_name)
        )
        sets, constraints = parameters.interaction_sets, parameters.monotonic_constraints
        self.boosting_parameters = parameters._replace(
            interaction_sets=None if sets is None else sets.take(features, axis=1),
            monotonic_constraints=None if constraints is None else constraints[features],
        )

    def restore_feature_indices(self, tree: Tree) -> Tree:
        """Return `tree` with the feature indices of the original matrix."""
        if self.selected_matrix is self.original_matrix:
            return tree
        features = np.where(
            tree.is_leaf, np.int32(LEAF), self.selected_features.take(tree.feature, mode="clip")
        )
        return Tree.from_feature_matrix(self.original_matrix, tree.nodes | {"feature": features})
