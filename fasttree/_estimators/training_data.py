"""The validated input of a fit, and the conversion of X for a first fit or a warm start."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.training_cache import TrainingCache
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.targets import Targets
from fasttree._input.dataset import Dataset
from fasttree._input.schema import Schema, infer_schema
from fasttree._input.schema_extension import extend_schema, is_covered_by_schema
from fasttree._input.sources import InputSource
from fasttree._input.type_inference import InferenceOptions
from fasttree._model.fitted_model import FittedModel


class TrainingData(NamedTuple):
    # The parameters, schema and classes of this fit. It has trees only in a warm start.
    model: FittedModel
    cache: TrainingCache
    targets: Targets  # indexed by the rows of X
    # If X is a subset of a Dataset: the index in feature_matrix of each row of X.
    dataset_row_indices: NDArray[np.intp] | None
    outputs: list[Any]  # the encoded labels or the values of each output

    @property
    def feature_matrix(self) -> FeatureMatrix:
        return self.cache.feature_matrix

    def align_to_matrix_rows(self, targets: Targets) -> Targets:
        """Return `targets` indexed by the rows of `feature_matrix` instead of those of X."""
        if self.dataset_row_indices is None:
            return targets
        return targets.scatter_rows(self.dataset_row_indices, self.feature_matrix.row_count)


def encode_features(
    X: Dataset | InputSource,
    categorical_features: Any,
    weights: NDArray[np.float64] | None,
    n_jobs: int | None,
    options: InferenceOptions,
    previous: FittedModel | None,
) -> tuple[Schema, TrainingCache, NDArray[np.intp] | None]:
    """Return the schema, the training cache and TrainingData's `dataset_row_indices`.

    In a warm start, the schema is that of `previous`, extended by any new categories.
    """
    arguments = categorical_features, weights, n_jobs, options
    if previous is None:
        if isinstance(X, Dataset):
            schema, cache, row_indices = X._encode_features(*arguments)
        else:
            schema, feature_matrix = infer_schema(X, *arguments)
            cache, row_indices = TrainingCache(feature_matrix), None
        schema.warn_about_identifiers()
        return schema, cache, row_indices
    if isinstance(X, Dataset):
        schema, cache, row_indices = X._encode_features(*arguments)
        if is_covered_by_schema(schema, previous.schema):
            return previous.schema, cache, row_indices
    source, name = previous.schema.open_source(X), previous.estimator_name
    previous.schema.check_feature_names(source.names, name)
    schema, feature_matrix = extend_schema(previous.schema, source, weights, name, n_jobs)
    return schema, TrainingCache(feature_matrix), None
