"""A node of the boosted tree that is being grown."""

from libc.stdint cimport int32_t, int64_t

from fasttree._core.splitter.split_search cimport Split
from fasttree._core.splitter.training_node cimport RowSpan, TrainingNode


# The rows of one node in one shard.
cdef struct ShardRows:
    RowSpan in_bag
    # Out-of-bag and validation rows enter no histogram. They are partitioned only so that their raw
    # predictions can be updated.
    RowSpan unsampled

cdef struct BoostingNode:
    TrainingNode base  # row_count counts in-bag rows, and weight is the fixed-point hessian sum
    int64_t sums[2]  # the hessian sum at WEIGHT_SUM, and the gradient sum at TARGET_SUM
    ShardRows* shard_rows  # [shard]
    Split best_split
    int64_t left_sums[2]  # of the left child of best_split
    int32_t split_feature  # -1 if the node has no split
    int32_t record_index  # in the NodeRecordList; -1 until the node is recorded
    BoostingNode* parent


cdef inline bint needs_split_search(const BoostingNode* node) noexcept nogil:
    return node != NULL and not node.base.is_leaf
