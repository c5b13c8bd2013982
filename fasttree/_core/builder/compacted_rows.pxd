"""A contiguous copy of the bin indices and targets of one subtree's rows.

Deep in a tree on a large matrix, each bin index that a node reads is a cache miss, at every depth
and for every refined feature. Compacting the rows costs one miss per row, after which the subtree
fits in the cache (`depth-10-10M` in bench/).
"""

from libc.stdint cimport int32_t, uint8_t, uint32_t
from libc.string cimport memcpy

from fasttree._core.binning.binned_matrix cimport BinnedMatrixView
from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.simd cimport prefetch
from fasttree._core.splitter.training_data cimport TrainingDataView
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.histogram cimport count_class_run
from fasttree._core.statistics.target_sums cimport (
    CLASSIFICATION_TARGETS,
    TargetView,
    is_classification,
)


cdef enum:
    COMPACTION_BATCH_ROWS = 64  # rows that are copied and then transposed together

cdef struct CompactedRows:
    # Its rows are numbered from 0, and data.original_rows maps them to rows of the feature matrix.
    TrainingDataView data
    Py_ssize_t capacity  # in rows; 0 disables compaction


cdef inline int init_compacted_rows(
    CompactedRows* compacted, Arena* arena, const TrainingDataView* source, Py_ssize_t capacity
) except -1 nogil:
    cdef TrainingDataView* data = &compacted.data
    compacted.capacity, data[0] = capacity, source[0]
    data.binned.by_row = <uint8_t*>allocate_zeroed(arena, capacity * source.binned.row_stride)
    data.binned.by_feature = <uint8_t*>allocate_zeroed(arena, capacity * source.feature_count)
    data.histogram_layout.bin_indices = data.binned.by_row
    data.original_rows = <const uint32_t*>allocate_zeroed(arena, capacity * sizeof(uint32_t))
    if is_classification(&source.targets):
        data.targets.labels = <const int32_t*>allocate_zeroed(arena, capacity * sizeof(int32_t))
    else:
        data.targets.values = <const double*>allocate_zeroed(arena, capacity * sizeof(double))
    if source.targets.weights != NULL:
        data.targets.weights = <const double*>allocate_zeroed(arena, capacity * sizeof(double))
    if source.targets.bootstrap_counts != NULL:
        data.targets.bootstrap_counts = <const uint8_t*>allocate_zeroed(arena, capacity)
    return 0


cdef inline void copy_targets(
    const TargetView* destination, const TargetView* source, const uint32_t* rows,
    Py_ssize_t row_count,
) noexcept nogil:
    cdef Py_ssize_t start = 0, end, i
    if source.kind == CLASSIFICATION_TARGETS:
        while start < row_count:
            end = start + count_class_run(source.labels, rows + start, row_count - start)
            for i in range(start, end):
                (<int32_t*>destination.labels)[i] = source.labels[rows[start]]
            start = end
    else:
        for i in range(row_count):
            (<double*>destination.values)[i] = source.values[rows[i]]
    if source.weights != NULL:
        for i in range(row_count):
            (<double*>destination.weights)[i] = source.weights[rows[i]]
    if source.bootstrap_counts != NULL:
        for i in range(row_count):
            (<uint8_t*>destination.bootstrap_counts)[i] = source.bootstrap_counts[rows[i]]


cdef inline void copy_binned_rows(
    const BinnedMatrixView* destination, const BinnedMatrixView* source, const uint32_t* rows
) noexcept nogil:
    """Copy the bin indices of `rows` to both the row-major and the column-major layout."""
    cdef Py_ssize_t stride = source.row_stride, row_count = destination.row_count, start, end
    cdef Py_ssize_t next_end, feature, i, j
    cdef const uint8_t* source_bins = source.by_row
    cdef uint8_t* by_row = destination.by_row
    cdef uint8_t* by_feature
    for start from 0 <= start < row_count by COMPACTION_BATCH_ROWS:
        end = min(start + COMPACTION_BATCH_ROWS, row_count)
        next_end = min(end + COMPACTION_BATCH_ROWS, row_count)
        for i in range(start, end):
            for j from 0 <= j < stride by 32:
                memcpy(by_row + i * stride + j, source_bins + rows[i] * stride + j, 32)
        for feature in range(source.feature_count):
            # The prefetches of the next batch are spread over the transposition of this one.
            for i from end + feature <= i < next_end by source.feature_count:
                prefetch(source_bins + rows[i] * stride)
            by_feature = destination.by_feature + feature * row_count
            for i in range(start, end):
                by_feature[i] = by_row[i * stride + feature]


cdef inline void compact_node_rows(
    CompactedRows* compacted, const TrainingDataView* source, const TrainingNode* node
) noexcept nogil:
    """Copy the node's rows into `compacted`, and renumber its range of `source.rows` from 0."""
    cdef uint32_t* rows = source.rows + node.start
    cdef Py_ssize_t i
    compacted.data.binned.row_count = node.row_count
    copy_binned_rows(&compacted.data.binned, &source.binned, rows)
    copy_targets(&compacted.data.targets, &source.targets, rows, node.row_count)
    memcpy(<uint32_t*>compacted.data.original_rows, rows, node.row_count * sizeof(uint32_t))
    for i in range(node.row_count):
        rows[i] = i
