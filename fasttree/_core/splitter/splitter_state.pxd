"""The state of one thread's split search in a binary tree."""

from libc.stdint cimport int32_t, uint32_t

from fasttree._core.common.arena cimport Arena
from fasttree._core.common.cancellation cimport CancellationToken, poll_cancellation
from fasttree._core.splitter.categorical_median cimport CategoryMedianState
from fasttree._core.splitter.categorical_splitter cimport CategoricalSplitter
from fasttree._core.splitter.histogram.histogram_splitter cimport HistogramSplitter
from fasttree._core.splitter.node_summary cimport NodeSummary
from fasttree._core.splitter.presorted.multioutput_bounds cimport SingleOutputView
from fasttree._core.splitter.presorted.presorted_block cimport PresortedBlock
from fasttree._core.splitter.presorted.presorted_bounds cimport PresortedBounds
from fasttree._core.splitter.random_split_bounds cimport RandomSplitBounds
from fasttree._core.splitter.random_splitter cimport RandomSplitter
from fasttree._core.splitter.running_median cimport MedianState
from fasttree._core.splitter.sorting_splitter cimport SortingSplitter
from fasttree._core.splitter.sparse_partitioner cimport NodeNonzeros
from fasttree._core.splitter.split_search cimport SplitSearch
from fasttree._core.splitter.strategies.split_strategy cimport SplitStrategy
from fasttree._core.splitter.training_data cimport TrainingDataView
from fasttree._core.splitter.training_node cimport SplitterParameters, TrainingNode


cdef enum:
    PRESORT_AMORTIZATION_DEPTH = 6  # the subtree depth over which a block recovers its sorting cost
    WORK_PER_SCANNED_ROW = 4  # the work units of poll_cancellation per row and output

# Only the components that the tree's strategy needs are initialized. The others are zeroed.
cdef struct Splitter:
    TrainingDataView* data
    SplitterParameters parameters
    SplitStrategy strategy  # of the nodes outside the presorted block
    Py_ssize_t max_presorted_rows  # the capacity of the block; 0 if there is none
    Py_ssize_t min_full_histogram_rows  # a node of at least this size accumulates all features
    Py_ssize_t max_list_count  # sorted lists per node
    Py_ssize_t max_categorical_count  # sampled features per node that need a subset search
    bint uses_scalar_block_bounds  # whether the sorting splitter scans the block's lists
    bint uses_random_split_bounds
    bint children_reuse_block  # whether children stay in their parent's block
    bint defers_large_histograms  # whether the caller builds a large child's histogram in parallel
    CancellationToken cancellation_token
    SplitSearch search
    HistogramSplitter histogram_splitter
    PresortedBlock block
    PresortedBounds presorted_bounds
    CategoricalSplitter categorical_splitter
    RandomSplitter random_splitter
    SortingSplitter sorting_splitter
    MedianState median_state
    CategoryMedianState category_medians
    SingleOutputView single_output
    NodeNonzeros node_nonzeros
    NodeSummary summary
    RandomSplitBounds random_bounds
    int32_t* sampled_features  # [candidate index]; see feature_sampling.pxd
    Arena histogram_pool  # the unused full histograms


cdef inline const uint32_t* get_node_rows(const Splitter* splitter) noexcept nogil:
    """Return the rows of the node being searched, which must be outside the presorted block."""
    return splitter.data.rows + splitter.search.node.start


cdef inline int poll_after_feature_scan(Splitter* splitter) except -1 nogil:
    cdef const SplitSearch* search = &splitter.search
    return poll_cancellation(
        &splitter.cancellation_token,
        WORK_PER_SCANNED_ROW * search.node.row_count * search.targets.output_count,
    )


cdef inline bint should_presort(const Splitter* splitter, const TrainingNode* node) noexcept nogil:
    """Return whether `node` is small enough to move to the presorted block.

    Close to max_depth, fewer descendants reuse the sort, so histograms stay cheaper for longer.
    """
    cdef Py_ssize_t subtree_depth = min(
        splitter.parameters.max_depth - node.depth, PRESORT_AMORTIZATION_DEPTH
    )
    if splitter.strategy != SplitStrategy.HISTOGRAM_STRATEGY:
        return node.row_count <= splitter.max_presorted_rows
    return (
        node.row_count * PRESORT_AMORTIZATION_DEPTH <= splitter.max_presorted_rows * subtree_depth
    )
