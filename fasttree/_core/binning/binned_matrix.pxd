"""The kernels' view of a `BinnedMatrix`, which stores each element's bin index in one byte."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from fasttree._core.common.array_pointers cimport (
    UNSIGNED_KIND,
    get_int32_data,
    get_int64_data,
    get_matrix_data,
    get_uint8_data,
)
from fasttree._core.common.enums cimport MAX_BIN_COUNT
from fasttree._core.data.column cimport ColumnView


# The BinnedMatrix owns the memory. Only BinMapper writes through these pointers.
cdef struct BinnedMatrixView:
    Py_ssize_t row_count
    Py_ssize_t feature_count
    Py_ssize_t row_stride
    uint8_t* by_row  # [row][feature], for building the histograms of all features at once
    uint8_t* by_feature  # [feature][row], for passes over one feature
    int64_t* edges  # [feature][MAX_BIN_COUNT]: the maximum sort key of each bin
    int32_t* is_multivalued  # [feature][MAX_BIN_COUNT]: -1 if a bin holds several values, else 0
    int32_t* bin_counts  # [feature], including the missing bin
    int64_t* edge_neighbors  # [feature][MAX_BIN_COUNT][2]: the sort keys below and above each edge
    bint is_read_breadth_first  # whether all nodes at one depth read a feature in succession

cdef struct BinnedColumnView:
    const uint8_t* data  # the bin index of row 0
    Py_ssize_t stride


cdef inline BinnedColumnView get_binned_column(
    const BinnedMatrixView* binned, Py_ssize_t feature, Py_ssize_t node_row_count
) noexcept nogil:
    """Return the layout of `feature` that is faster for a node of `node_row_count` rows.

    The row-major layout is faster if the rows are far apart, and few enough to stay in the cache.
    """
    if (
        node_row_count * 32 < binned.row_count
        and node_row_count < 1 << 14
        and not binned.is_read_breadth_first
    ):
        return BinnedColumnView(binned.by_row + feature, binned.row_stride)
    return BinnedColumnView(binned.by_feature + feature * binned.row_count, 1)


cdef inline uint8_t get_bin_index(BinnedColumnView column, uint32_t row) noexcept nogil:
    return column.data[row * column.stride]


cdef inline bint has_bin_per_category(
    const BinnedMatrixView* binned, const ColumnView* column, Py_ssize_t feature
) noexcept nogil:
    """Return whether the bin indices of a categorical feature equal its category indices."""
    return binned.bin_counts != NULL and binned.bin_counts[feature] == column.category_count + 1


cdef inline BinnedMatrixView make_binned_matrix_view(binned) except *:
    cdef BinnedMatrixView view
    view.row_count, view.feature_count = binned.by_row.shape
    cdef Py_ssize_t edge_count = view.feature_count * MAX_BIN_COUNT
    view.row_stride = binned.by_row.strides[0]
    view.by_row = <uint8_t*>get_matrix_data(
        binned.by_row, view.row_count, view.feature_count, UNSIGNED_KIND, 1, "by_row"
    )
    view.by_feature = <uint8_t*>get_uint8_data(
        binned.by_feature, view.feature_count * view.row_count, "by_feature"
    )
    view.edges = <int64_t*>get_int64_data(binned.edges, edge_count, "edges")
    view.is_multivalued = <int32_t*>get_int32_data(
        binned.is_multivalued, edge_count, "is_multivalued"
    )
    view.bin_counts = <int32_t*>get_int32_data(binned.bin_counts, view.feature_count, "bin_counts")
    view.edge_neighbors = <int64_t*>get_int64_data(
        binned.edge_neighbors, 2 * edge_count, "edge_neighbors", allow_none=True
    )
    view.is_read_breadth_first = False
    return view
