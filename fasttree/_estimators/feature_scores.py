"""The impurity of a set of labels, and the split statistics of each feature."""

from typing import Any, NamedTuple

import numpy as np

from fasttree._core.binning.training_cache import TrainingCache
from fasttree._core.common.thread_pool import ThreadPool, choose_thread_count
from fasttree._core.criteria.registry import CRITERION_IDS
from fasttree._core.data.feature_matrix import ColumnArray, FeatureMatrix
from fasttree._core.data.targets import Targets
from fasttree._core.multiway.multiway_builder import MultiwayTreeBuilder
from fasttree._core.multiway.multiway_parameters import make_id3_parameters
from fasttree._estimators.docstrings import expand_docstrings
from fasttree._input.labels import check_labels_not_continuous, encode_labels
from fasttree._input.schema import infer_schema
from fasttree._input.sources import open_input
from fasttree._input.sparse import densify_sparse_matrix
from fasttree._input.targets import make_targets
from fasttree._input.weights import validate_sample_weight
from fasttree._model.split_conditions import decode_threshold
from fasttree._utils.pickle_support import export_from_storage, set_module
from fasttree._utils.result_table import ResultTable


@export_from_storage
class FeatureScore(NamedTuple):
    """The statistics of one feature's split, which `score_features` describes."""

    name: Any
    gain: float
    intrinsic_value: float
    gain_ratio: float
    gini_index: float
    threshold: Any


def make_labeled_targets(y: Any, sample_weight: Any, row_count: int) -> Targets:
    """Return the encoded labels, with weight 0 for the rows whose label is missing."""
    labels, weights = encode_labels(y, row_count), validate_sample_weight(sample_weight, row_count)
    check_labels_not_continuous(labels)
    if labels.class_indices.min() < 0:
        weights = np.where(
            labels.class_indices < 0, 0, np.ones(row_count) if weights is None else weights
        )
        if not weights.any():
            raise ValueError("y is missing in every row of positive weight.")
    return make_targets([labels], weights).normalize_weights()


def compute_label_impurity(criterion: int, y: Any, sample_weight: Any) -> float:
    if not hasattr(y, "__len__") or isinstance(y, str) or not len(y):
        raise ValueError(f"y must be a sequence of at least one label, got {y!r}.")
    targets = make_labeled_targets(y, sample_weight, len(y))
    constant_feature = FeatureMatrix([ColumnArray(np.zeros(len(y), np.uint8), category_count=1)])
    builder = MultiwayTreeBuilder(
        TrainingCache(constant_feature), targets, make_id3_parameters(targets), ThreadPool(1)
    )
    return builder.get_subtree_builder(0).compute_impurity(builder.root.pending_node, criterion)


@set_module("fasttree")
@expand_docstrings
def entropy(y: Any, sample_weight: Any = None) -> float:
    """Compute the entropy of class labels, in bits.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The class labels. Missing labels are ignored.
    {sample_weight}

    Returns
    -------
    float
        -sum(p * log2(p)), where p is each class's fraction of the total weight.
    """
    return compute_label_impurity(CRITERION_IDS["entropy"], y, sample_weight)


@set_module("fasttree")
@expand_docstrings
def gini(y: Any, sample_weight: Any = None) -> float:
    """Compute the Gini impurity of class labels: the probability that two random rows differ.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The class labels. Missing labels are ignored.
    {sample_weight}

    Returns
    -------
    float
        1 - sum(p ** 2), where p is each class's fraction of the total weight.
    """
    return compute_label_impurity(CRITERION_IDS["gini"], y, sample_weight)


@set_module("fasttree")
@expand_docstrings
def score_features(
    X: Any, y: Any, sample_weight: Any = None, *, categorical_features: Any = None
) -> ResultTable[FeatureScore]:
    """Compute the statistics of the split that ID3 would make on each feature at the root.

    A categorical feature has a branch for each category. A numeric feature is split at the
    threshold with the highest information gain.

    Parameters
    ----------
    {X_fit}
    y : array-like of shape (n_samples,)
        The class labels. Rows with a missing label are ignored.
    {sample_weight}
    {categorical_features}

    Returns
    -------
    ResultTable
        A sequence that prints as a table and has a `to_frame` method. It has a record for each
        feature, with these fields:

        - `name`: the feature's name.
        - `gain`: the information gain in bits, times the fraction of the non-missing weight.
        - `intrinsic_value`: the entropy of the branch weights, with missing values as one more.
        - `gain_ratio`: `gain / intrinsic_value`, or 0 if `intrinsic_value` is 0.
        - `gini_index`: the weighted mean Gini impurity of the branches.
        - `threshold`: the threshold, or None for a categorical or constant feature.
    """
    schema, feature_matrix = infer_schema(open_input(X), categorical_features, None, None)
    if feature_matrix.sparse is not None:
        feature_matrix = FeatureMatrix(
            densify_sparse_matrix(feature_matrix.sparse, "score_features")
        )
    targets = make_labeled_targets(y, sample_weight, feature_matrix.row_count)
    with ThreadPool(choose_thread_count(None, feature_matrix.work_size)) as thread_pool:
        builder = MultiwayTreeBuilder(
            TrainingCache(feature_matrix), targets, make_id3_parameters(targets), thread_pool
        )
    scores = []
    for feature, dtype_kind in enumerate(feature_matrix.column_views["dtype_kind"].tolist()):
        *statistics, split = builder.get_subtree_builder(0).score_feature(
            builder.root.pending_node, feature
        )
        if split is not None:
            threshold, neighbor_bits = split
            neighbor_values = np.array(neighbor_bits).view(f"{chr(dtype_kind)}8").tolist()
            split = decode_threshold(schema.kinds.get(feature), threshold, *neighbor_values)
        scores.append((schema.get_feature_name(feature), *statistics, split))
    return ResultTable(FeatureScore, list(zip(*scores, strict=True)))
