"""The conversion of a binary node's best split into the split condition of its record."""

from libc.stdint cimport int32_t

from fasttree._core.builder.node_records cimport (
    NodeRecordList,
    record_category,
    record_split,
    record_threshold,
)
from fasttree._core.data.column cimport ColumnView, needs_subset_search
from fasttree._core.splitter.categorical_splitter cimport CategoricalSplitter
from fasttree._core.splitter.split_search cimport Split
from fasttree._core.statistics.category_histogram cimport CategoryHistogram


cdef inline bint record_best_split(
    NodeRecordList* records, const ColumnView* columns, int32_t feature, const Split* split,
    const CategoricalSplitter* categorical_splitter, double gain, bint is_left_larger,
) except -1 nogil:
    """Make the last record a split node, and return whether missing values go left.

    If the node has no missing value, missing values go to the larger child.
    """
    cdef const ColumnView* column = columns + feature
    cdef bint missing_go_to_left = (
        split.scan_order.missing_go_to_left if split.scan_order.missing_count else is_left_larger
    )
    cdef const CategoryHistogram* histogram = &categorical_splitter.histogram
    cdef Py_ssize_t i
    record_split(records, feature, gain, missing_go_to_left)
    # Only the categories that go to the opposite child from missing values are stored.
    if needs_subset_search(column):
        for i in range(histogram.present_count):
            if categorical_splitter.goes_left[
                histogram.present_categories[i]
            ] != missing_go_to_left:
                record_category(records, histogram.present_categories[i])
    elif column.category_count:
        record_category(records, missing_go_to_left)
    else:
        record_threshold(records, column, split.lower_neighbor, split.upper_neighbor)
    return missing_go_to_left
