"""The category histogram of one feature in a node, for the CART, boosting and distributed builders.

A feature with a bin per category takes it from the node's histogram. For any other feature, it is
accumulated from the node's rows. In distributed training, the workers do that for all such features
in advance, and store the results after the node's histogram (`get_category_histogram_offset`).
"""

from libc.stdint cimport int32_t, int64_t, uint32_t

from fasttree._core.binning.binned_matrix cimport has_bin_per_category
from fasttree._core.data.column cimport ColumnView
from fasttree._core.splitter.histogram.histogram_splitter cimport (
    HistogramSplitter,
    get_feature_histogram,
)
from fasttree._core.splitter.split_search cimport SplitSearch
from fasttree._core.splitter.training_data cimport (
    TrainingDataView,
    get_category_histogram_offset,
    get_category_histogram_words,
)
from fasttree._core.splitter.training_node cimport RowSpan, TrainingNode
from fasttree._core.statistics.category_histogram cimport (
    CategoryHistogram,
    accumulate_category_column,
    begin_category_histogram,
    finish_category_histogram,
    load_categories_from_bins,
    load_category_histogram,
)
from fasttree._core.statistics.histogram cimport FeatureHistogram
from fasttree._core.statistics.target_sums cimport TargetView


cdef inline void build_categories_from_rows(
    CategoryHistogram* histogram, const ColumnView* column, const TargetView* targets,
    const TrainingNode* node, const RowSpan* spans, Py_ssize_t span_count, Py_ssize_t span_stride,
) noexcept nogil:
    """Fill `histogram` from the node's rows, which are in spans[0], spans[span_stride], ..."""
    cdef const RowSpan* span
    cdef Py_ssize_t i
    begin_category_histogram(histogram, column.category_count, node.row_count)
    for i in range(span_count):
        span = spans + i * span_stride
        accumulate_category_column(
            histogram, column, span.rows, span.row_count, targets, &node.scale
        )
    finish_category_histogram(histogram)


cdef inline int load_node_categories(
    CategoryHistogram* histogram, HistogramSplitter* histogram_splitter,
    const TrainingDataView* data, const SplitSearch* search, int32_t feature,
) except -1 nogil:
    """Fill `histogram` for `feature` in the node being searched, from the cheapest source."""
    cdef const ColumnView* column = data.columns + feature
    cdef const TrainingNode* node = search.node
    cdef FeatureHistogram bins
    cdef RowSpan span
    if has_bin_per_category(&data.binned, column, feature):
        get_feature_histogram(histogram_splitter, search, &feature, 1, &bins)
        load_categories_from_bins(
            histogram, &bins, search.targets, search.present_sum_indices, search.present_sum_count
        )
    elif histogram_splitter.deferred_refinements != NULL:  # the rows are on other machines
        load_category_histogram(
            histogram,
            <const int64_t*>node.histogram + get_category_histogram_offset(data, feature),
            column.category_count,
        )
    else:
        span = RowSpan(data.rows + node.start, node.row_count)
        build_categories_from_rows(histogram, column, search.targets, node, &span, 1, 1)
    return 0


cdef inline void accumulate_category_histograms(
    int64_t* node_words, const TrainingDataView* data, const TrainingNode* node,
    const uint32_t* rows, Py_ssize_t row_count,
) noexcept nogil:
    """Add `rows` to the category histograms that follow the node's histogram in `node_words`."""
    cdef CategoryHistogram histogram
    cdef Py_ssize_t feature, word_count
    histogram.bins = node_words + get_category_histogram_offset(data, 0)
    histogram.words_per_bin = data.targets.sum_count + 1
    histogram.uses_bitmap, histogram.presence_bitmap = False, NULL
    for feature in range(data.feature_count):
        word_count = get_category_histogram_words(data, feature)
        if word_count:
            accumulate_category_column(
                &histogram, data.columns + feature, rows, row_count, &data.targets, &node.scale
            )
            histogram.bins += word_count
