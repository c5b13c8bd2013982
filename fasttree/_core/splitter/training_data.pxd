"""The view of the features, targets and row arrays that the split search of a binary tree reads."""

from libc.stdint cimport uint32_t

from fasttree._core.binning.binned_matrix cimport (
    BinnedMatrixView,
    has_bin_per_category,
    make_binned_matrix_view,
)
from fasttree._core.common.array_pointers cimport get_intp_data, get_struct_data
from fasttree._core.criteria.criterion cimport Criterion, get_criterion_traits
from fasttree._core.data.column cimport ColumnView, needs_subset_search
from fasttree._core.splitter.presorted.rank_lists cimport FeatureRanksView
from fasttree._core.splitter.random_split_bounds cimport RowMajorView
from fasttree._core.splitter.sparse_partitioner cimport SparseMatrixView
from fasttree._core.statistics.histogram cimport HistogramLayout, get_histogram_bytes
from fasttree._core.statistics.target_sums cimport TargetView, make_target_view


# All threads that build a tree use one view. Their nodes own disjoint ranges of `rows` and
# `scratch_rows`. The components that the tree's SplitStrategy does not use are zeroed.
cdef struct TrainingDataView:
    const ColumnView* columns
    # Like `columns`, but categories are read from the ranks or the bin indices where possible.
    const ColumnView* block_columns
    Py_ssize_t feature_count
    BinnedMatrixView binned
    FeatureRanksView ranks
    SparseMatrixView sparse
    RowMajorView row_major
    HistogramLayout histogram_layout  # of a node's histogram
    TargetView targets
    uint32_t* rows
    uint32_t* scratch_rows
    const uint32_t* original_rows  # maps compacted rows to the rows of `columns`, or NULL


cdef inline object init_training_data_view(
    TrainingDataView* data, columns, binned, targets, Criterion criterion
):
    """Initialize a zeroed `data`, and return the objects that the caller must keep alive."""
    bin_offsets = None
    data.feature_count = len(columns)
    data.columns = <const ColumnView*>get_struct_data(
        columns, data.feature_count, sizeof(ColumnView), "columns"
    )
    data.targets = make_target_view(targets)
    data.targets.centers_on_minimum = get_criterion_traits(criterion).requires_positive_mean
    if binned is not None:
        bin_offsets = binned.bin_offsets
        data.binned = make_binned_matrix_view(binned)
        data.histogram_layout = HistogramLayout(
            data.binned.by_row, data.binned.row_stride, data.feature_count,
            get_intp_data(bin_offsets, data.feature_count + 1, "bin_offsets"), NULL,
        )
    return columns, binned, targets, bin_offsets


cdef inline size_t get_node_histogram_bytes(const TrainingDataView* data) noexcept nogil:
    return get_histogram_bytes(&data.targets, data.histogram_layout.bin_offsets[data.feature_count])


cdef inline Py_ssize_t get_category_histogram_words(
    const TrainingDataView* data, Py_ssize_t feature
) noexcept nogil:
    """Return the int64 words of the feature's category histogram, or 0 if its bins suffice."""
    cdef const ColumnView* column = data.columns + feature
    if not needs_subset_search(column) or has_bin_per_category(&data.binned, column, feature):
        return 0
    return (column.category_count + 1) * (data.targets.sum_count + 1)


cdef inline Py_ssize_t get_category_histogram_offset(
    const TrainingDataView* data, Py_ssize_t feature
) noexcept nogil:
    """Return the word offset of the feature's category histogram in a distributed node's buffer.

    The buffer holds the node's histogram, followed by the category histograms in feature order.
    """
    cdef Py_ssize_t offset = get_node_histogram_bytes(data) // 8, previous_feature
    for previous_feature in range(feature):
        offset += get_category_histogram_words(data, previous_feature)
    return offset
