"""Rank each column once, so that a forest's small nodes sort integers (see rank_lists.pxd)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.argsort import argsort_non_missing
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.feature_ranks_kernel import fill_feature_ranks, read_sort_keys

MAX_RANKED_ROWS = 2**22 - 2  # leaves ten bits of an int32 for the row index in a presorted block


class FeatureRanks(NamedTuple):
    """The rank of each value within its column."""

    packed_ranks: NDArray[np.int32]  # [row][feature]: INT32_MIN + (rank << row_bits)
    has_missing: NDArray[np.bool_]  # [feature]
    row_bits: int  # the number of low bits that are free for a row index


def compute_feature_ranks(feature_matrix: FeatureMatrix, thread_pool: ThreadPool) -> FeatureRanks:
    row_count, feature_count = feature_matrix.row_count, feature_matrix.feature_count
    columns, rows = feature_matrix.column_views, np.arange(row_count, dtype=np.uint32)
    ranks = FeatureRanks(
        np.empty((row_count, feature_count), np.int32),
        np.zeros(feature_count, bool),
        row_bits=min(32 - (row_count + 1).bit_length(), 16),
    )

    def rank_feature(_: int, feature: int) -> None:
        sort_keys, is_non_missing = read_sort_keys(columns, feature, rows)
        ranks.has_missing[feature] = not is_non_missing.all()
        is_categorical = columns["category_count"][feature] > 0
        order = None if is_categorical else argsort_non_missing(sort_keys, is_non_missing)
        fill_feature_ranks(columns, feature, sort_keys, order, ranks.packed_ranks, ranks.row_bits)

    thread_pool.parallel_for(rank_feature, range(feature_count))
    return ranks
