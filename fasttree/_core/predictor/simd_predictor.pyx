"""Prediction with many small trees, by evaluating every split for every row in SIMD byte lanes.

A row's lane holds the index of the first leaf below the node that the row has reached. Going left
does not change that index, so a split only updates the lanes that are at its node and go right.

A plane is an array with one byte for each row of a batch. Each used feature has two planes of bin
indices: missing values are the highest bin in the first and the lowest bin in the second. They are
followed by one plane for the result of each categorical split of the current tree.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memset

from fasttree._core.binning.bin_lookup cimport (
    BINNING_BATCH_ROWS,
    BinLookupTable,
    build_bin_lookup_table,
    convert_edges_to_floats,
    find_bin_indices,
    prefetch_column_batch,
)
from fasttree._core.common.arena cimport Arena, allocate_uninitialized, allocate_zeroed, free_arena
from fasttree._core.common.array_pointers cimport (
    FLOAT_KIND,
    get_float64_data,
    get_int32_data,
    get_struct_data,
    get_uint8_data,
    get_writable_float64_data,
)
from fasttree._core.common.simd cimport (
    LANES,
    ByteVector,
    IntVector,
    broadcast_byte,
    broadcast_int,
    compare_equal,
    compare_greater,
    load_bytes,
    store_ints,
)
from fasttree._core.common.struct_dtype cimport describe_field, make_struct_dtype
from fasttree._core.data.column cimport (
    ColumnView,
    float_to_sort_key,
    read_column_rows,
    read_value_range,
)
from fasttree._core.data.column_selection cimport make_column_views

cnp.import_array()

cpdef enum:
    MAX_SPLITS_PER_TREE = 255  # so that a leaf index fits in a byte
    MAX_QUANTIZED_BINS = 255  # for each feature; the next index stands for missing values
    BIN_INDEX_BIAS = 128  # subtracted from bin indices, because the lanes are signed

cdef enum:
    BYTE_LANES = 4 * LANES
    VECTORS_PER_BLOCK = 8  # a block of rows stays in registers for a complete tree

cdef struct QuantizedSplit:
    int32_t plane_index
    # Each of these is one byte repeated four times, because broadcasting 32 bits is faster.
    uint32_t bin_threshold  # the last bin that goes left
    uint32_t first_leaf_index
    uint32_t left_leaf_count

cdef struct CategoryCondition:
    int32_t plane_index
    int32_t category_start
    int32_t category_count
    int32_t missing_go_to_left

# The first index of a tree in each array. A tree has one more leaf than it has splits.
cdef struct TreeOffsets:
    Py_ssize_t split_start
    Py_ssize_t condition_start


cdef object make_split_dtype():
    cdef QuantizedSplit split
    return make_struct_dtype(&split, sizeof(split), [
        describe_field("plane_index", &split.plane_index),
        describe_field("bin_threshold", &split.bin_threshold),
        describe_field("first_leaf_index", &split.first_leaf_index),
        describe_field("left_leaf_count", &split.left_leaf_count),
    ])


cdef object make_condition_dtype():
    cdef CategoryCondition condition
    return make_struct_dtype(&condition, sizeof(condition), [
        describe_field("plane_index", &condition.plane_index),
        describe_field("category_start", &condition.category_start),
        describe_field("category_count", &condition.category_count),
        describe_field("missing_go_to_left", &condition.missing_go_to_left),
    ])


cdef object make_offsets_dtype():
    cdef TreeOffsets offsets
    return make_struct_dtype(&offsets, sizeof(offsets), [
        describe_field("split_start", &offsets.split_start),
        describe_field("condition_start", &offsets.condition_start),
    ])


QUANTIZED_SPLIT_DTYPE = make_split_dtype()
CATEGORY_CONDITION_DTYPE = make_condition_dtype()
TREE_OFFSETS_DTYPE = make_offsets_dtype()


cdef inline void evaluate_category_condition(
    const CategoryCondition* condition, const int8_t* categories, const int8_t* planes,
    int8_t* results,
) noexcept nogil:
    """Write -1 for each row of a block that goes left, and 0 for each row that goes right."""
    cdef const int8_t* plane = planes + condition.plane_index * BINNING_BATCH_ROWS
    cdef ByteVector masks[VECTORS_PER_BLOCK]
    cdef Py_ssize_t i, j
    for i in range(VECTORS_PER_BLOCK):
        masks[i] = <ByteVector>broadcast_int(-condition.missing_go_to_left)
    for j in range(condition.category_start, condition.category_start + condition.category_count):
        for i in range(VECTORS_PER_BLOCK):
            masks[i] ^= compare_equal(
                load_bytes(plane + i * BYTE_LANES), broadcast_byte(categories[j])
            )
    for i in range(VECTORS_PER_BLOCK):
        store_ints(<int32_t*>(results + i * BYTE_LANES), <IntVector>masks[i])


cdef inline void compute_leaf_indices(
    const QuantizedSplit* split, const QuantizedSplit* end, const int8_t* planes, uint8_t* leaves
) noexcept nogil:
    """Write the leaf index of each row of a block, in the tree whose splits are split:end."""
    cdef ByteVector leaf_indices[VECTORS_PER_BLOCK]
    cdef ByteVector first_leaf, left_leaf_count, bin_threshold
    cdef const int8_t* plane
    cdef Py_ssize_t i
    for i in range(VECTORS_PER_BLOCK):
        leaf_indices[i] = broadcast_byte(0)
    while split < end:
        plane = planes + split.plane_index * BINNING_BATCH_ROWS
        bin_threshold = <ByteVector>broadcast_int(split.bin_threshold)
        first_leaf = <ByteVector>broadcast_int(split.first_leaf_index)
        left_leaf_count = <ByteVector>broadcast_int(split.left_leaf_count)
        for i in range(VECTORS_PER_BLOCK):
            leaf_indices[i] += (
                left_leaf_count
                & compare_greater(load_bytes(plane + i * BYTE_LANES), bin_threshold)
                & compare_equal(leaf_indices[i], first_leaf)
            )
        split += 1
    for i in range(VECTORS_PER_BLOCK):
        store_ints(<int32_t*>(leaves + i * BYTE_LANES), <IntVector>leaf_indices[i])


@cython.final
cdef class SimdPredictor:
    """The quantized form of a sequence of trees. It is immutable, so threads may share it."""

    cdef const QuantizedSplit* splits
    cdef const CategoryCondition* conditions
    cdef const int8_t* categories
    cdef const double* leaf_values  # of all trees
    cdef const TreeOffsets* tree_offsets  # [tree_count + 1]
    cdef const int32_t* used_features
    cdef BinLookupTable* bin_lookup_tables  # [used feature]
    cdef uint8_t* missing_bins  # [used feature]
    cdef Py_ssize_t tree_count, used_feature_count
    cdef Arena arena
    cdef object buffer_owners

    def __init__(
        self, splits, conditions, categories, leaf_values, tree_offsets, used_features, bin_edges
    ):
        """`bin_edges` has each used feature's ascending thresholds, ending with infinity."""
        cdef ColumnView float_column = ColumnView(NULL, 0, FLOAT_KIND, 8, True, 0, NULL, 0)
        cdef int64_t keys[MAX_QUANTIZED_BINS + 1]
        cdef const double* edge_data
        cdef Py_ssize_t index, edge_count, i
        self.buffer_owners = (
            splits, conditions, categories, leaf_values, tree_offsets, used_features
        )
        self.tree_count, self.used_feature_count = len(tree_offsets) - 1, len(used_features)
        self.tree_offsets = <const TreeOffsets*>get_struct_data(
            tree_offsets, self.tree_count + 1, sizeof(TreeOffsets), "tree_offsets"
        )
        cdef TreeOffsets ends = self.tree_offsets[self.tree_count]
        self.splits = <const QuantizedSplit*>get_struct_data(
            splits, ends.split_start, sizeof(QuantizedSplit), "splits"
        )
        self.conditions = <const CategoryCondition*>get_struct_data(
            conditions, ends.condition_start, sizeof(CategoryCondition), "conditions"
        )
        self.categories = <const int8_t*>get_uint8_data(categories, len(categories), "categories")
        self.leaf_values = get_float64_data(
            leaf_values, ends.split_start + self.tree_count, "leaf_values"
        )
        self.used_features = get_int32_data(used_features, len(bin_edges), "used_features")
        self.bin_lookup_tables = <BinLookupTable*>allocate_zeroed(
            &self.arena, self.used_feature_count * sizeof(BinLookupTable)
        )
        self.missing_bins = <uint8_t*>allocate_zeroed(&self.arena, self.used_feature_count)
        for index, edges in enumerate(bin_edges):
            self.missing_bins[index] = len(edges)  # raises OverflowError for too many edges
            edge_count = self.missing_bins[index]
            edge_data = get_float64_data(edges, edge_count, "bin_edges")
            for i in range(edge_count):
                keys[i] = float_to_sort_key(edge_data[i])
            build_bin_lookup_table(self.bin_lookup_tables + index, &float_column, keys, edge_count)
            convert_edges_to_floats(self.bin_lookup_tables + index)

    def __dealloc__(self):
        free_arena(&self.arena)

    def add_predictions(
        self, X, cnp.ndarray raw_predictions, Py_ssize_t start, Py_ssize_t end, is_canceled
    ):
        """Add the leaf values of X[start:end] to raw_predictions[start:end], in tree order.

        Tree k adds to column k modulo the number of columns. `is_canceled` is not polled: every
        row takes the same time, so parallel_for_rows already bounds the duration of a call.
        """
        cdef Py_ssize_t raw_output_count = raw_predictions.shape[1]
        cdef double* prediction_data = get_writable_float64_data(
            raw_predictions, end * raw_output_count, "raw_predictions"
        )
        cdef Arena arena = Arena(NULL)
        try:
            self.predict_row_range(
                make_column_views(X, self.used_features, self.used_feature_count, &arena),
                prediction_data, raw_output_count, start, end, &arena,
            )
        finally:
            free_arena(&arena)

    cdef int predict_row_range(
        self, const ColumnView* columns, double* raw_predictions, Py_ssize_t raw_output_count,
        Py_ssize_t start, Py_ssize_t end, Arena* arena,
    ) except -1:
        cdef int8_t* planes = <int8_t*>allocate_uninitialized(
            arena, (2 * self.used_feature_count + MAX_SPLITS_PER_TREE) * BINNING_BATCH_ROWS
        )
        cdef double* sums = <double*>allocate_zeroed(  # [raw output][row of the batch]
            arena, raw_output_count * BINNING_BATCH_ROWS * sizeof(double)
        )
        cdef double* predictions
        cdef Py_ssize_t row_count, i, j
        # The lanes after the last row are evaluated too, so they must be initialized.
        memset(planes, 0, 2 * self.used_feature_count * BINNING_BATCH_ROWS)
        with nogil:
            while start < end:
                row_count = min(end - start, BINNING_BATCH_ROWS)
                predictions = raw_predictions + start * raw_output_count
                for i in range(self.used_feature_count):
                    if start + 2 * BINNING_BATCH_ROWS <= end:
                        prefetch_column_batch(columns + i, start + BINNING_BATCH_ROWS, i)
                    self.bin_feature(i, columns + i, start, row_count, planes)
                for j in range(raw_output_count):
                    for i in range(row_count):
                        sums[j * BINNING_BATCH_ROWS + i] = predictions[i * raw_output_count + j]
                self.accumulate_trees(planes, sums, raw_output_count)
                for j in range(raw_output_count):
                    for i in range(row_count):
                        predictions[i * raw_output_count + j] = sums[j * BINNING_BATCH_ROWS + i]
                start += row_count
        return 0

    cdef void bin_feature(
        self, Py_ssize_t index, const ColumnView* column, Py_ssize_t start, Py_ssize_t row_count,
        int8_t* planes,
    ) noexcept nogil:
        """Fill the planes of used feature `index`. A categorical feature uses only the first."""
        cdef uint32_t rows[BINNING_BATCH_ROWS]
        cdef int64_t keys[BINNING_BATCH_ROWS]
        cdef double values[BINNING_BATCH_ROWS]
        cdef uint8_t bins[BINNING_BATCH_ROWS]
        cdef uint8_t missing_bin = self.missing_bins[index]
        cdef Py_ssize_t i
        planes += 2 * index * BINNING_BATCH_ROWS
        if column.dtype_kind == FLOAT_KIND:
            read_value_range(column, start, row_count, values)
        else:
            for i in range(row_count):
                rows[i] = start + i
            read_column_rows(column, rows, row_count, keys, values)
        if column.category_count:
            for i in range(row_count):  # no split lists a category at or above the limit
                planes[i] = <int32_t>(
                    values[i] if values[i] < <int>MAX_QUANTIZED_BINS else <int>MAX_QUANTIZED_BINS
                )
            return
        # The edges were converted to floats, so the values also serve as the keys.
        find_bin_indices(self.bin_lookup_tables + index, values, values, row_count, bins)
        for i in range(row_count):
            planes[i] = bins[i] - BIN_INDEX_BIAS
            planes[BINNING_BATCH_ROWS + i] = (
                (0 if bins[i] == missing_bin else bins[i]) - BIN_INDEX_BIAS
            )

    cdef void accumulate_trees(
        self, int8_t* planes, double* sums, Py_ssize_t raw_output_count
    ) noexcept nogil:
        cdef uint8_t leaves[BINNING_BATCH_ROWS]
        cdef int8_t* condition_planes = planes + 2 * self.used_feature_count * BINNING_BATCH_ROWS
        cdef const double* leaf_values
        cdef TreeOffsets starts, ends
        cdef double* output_sums
        cdef Py_ssize_t tree_index, i, j
        for tree_index in range(self.tree_count):
            starts, ends = self.tree_offsets[tree_index], self.tree_offsets[tree_index + 1]
            for i from 0 <= i < BINNING_BATCH_ROWS by VECTORS_PER_BLOCK * BYTE_LANES:
                for j in range(ends.condition_start - starts.condition_start):
                    evaluate_category_condition(
                        self.conditions + starts.condition_start + j, self.categories, planes + i,
                        condition_planes + j * BINNING_BATCH_ROWS + i,
                    )
                compute_leaf_indices(
                    self.splits + starts.split_start, self.splits + ends.split_start, planes + i,
                    leaves + i,
                )
            leaf_values = self.leaf_values + starts.split_start + tree_index
            output_sums = sums + tree_index % raw_output_count * BINNING_BATCH_ROWS
            for i in range(BINNING_BATCH_ROWS):
                output_sums[i] += leaf_values[leaves[i]]
