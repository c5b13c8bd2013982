"""Make the ColumnView structs of selected features of a FeatureMatrix.

Prediction needs only the features that a model splits on, and for a matrix it makes their views
without creating the array `FeatureMatrix.column_views`.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.array_pointers cimport (
    FLOAT_KIND,
    get_int32_data,
    get_int64_data,
    get_strided_data,
    get_struct_data,
)
from fasttree._core.data.column cimport ColumnView, CsrIndexView


cdef inline ColumnView make_column_view(
    values, Py_ssize_t row_count, Py_ssize_t column_count
) except *:
    """Return a view of a vector, or of the first column of a matrix, of at least this shape."""
    cdef const char* data = get_strided_data(values, row_count, column_count, "X")
    cdef char kind = (<cnp.ndarray>values).descr.kind
    return ColumnView(
        data, (<cnp.ndarray>values).strides[0], kind, cnp.PyArray_ITEMSIZE(<cnp.ndarray>values),
        kind == FLOAT_KIND, 0, NULL, 0,
    )


cdef inline int fill_matrix_column_views(
    feature_matrix, const int32_t* features, Py_ssize_t feature_count, ColumnView* columns,
    CsrIndexView* csr_index,
) except -1:
    """Write the views of `features` (NULL for all) of a dense or CSR matrix to `columns`.

    The views of a CSR matrix point to `csr_index`, which this function also fills.
    """
    cdef Py_ssize_t row_count = feature_matrix.row_count, column_stride = 0, nonzero_count, i
    cdef ColumnView first_column
    source = feature_matrix.source
    if feature_matrix.sparse is None:
        first_column = make_column_view(source, row_count, feature_matrix.feature_count)
        column_stride = (<cnp.ndarray>source).strides[1]
    else:
        csr_index.row_starts = get_int64_data(source.row_starts, row_count + 1, "row_starts")
        nonzero_count = csr_index.row_starts[row_count]
        csr_index.features = get_int32_data(source.features, nonzero_count, "features")
        first_column = make_column_view(source.values, nonzero_count, 1)
        first_column.csr_index = csr_index
    for i in range(feature_count):
        columns[i] = first_column
        columns[i].feature = i if features == NULL else features[i]
        columns[i].data += columns[i].feature * column_stride
    return 0


cdef inline ColumnView* select_column_views(
    column_views, const int32_t* features, Py_ssize_t feature_count, Arena* arena
) except NULL:
    """Return a copy of `column_views[features]`, allocated in `arena`."""
    cdef Py_ssize_t min_length = 0, i
    for i in range(feature_count):
        min_length = max(min_length, features[i] + 1)
    cdef const ColumnView* all_columns = <const ColumnView*>get_struct_data(
        column_views, min_length, sizeof(ColumnView), "column_views"
    )
    cdef ColumnView* columns = <ColumnView*>allocate_zeroed(
        arena, feature_count * sizeof(ColumnView)
    )
    for i in range(feature_count):
        columns[i] = all_columns[features[i]]
    return columns


cdef inline ColumnView* make_column_views(
    feature_matrix, const int32_t* features, Py_ssize_t feature_count, Arena* arena
) except NULL:
    """Return the views of `features`, allocated in `arena`."""
    if isinstance(feature_matrix.source, list):
        return select_column_views(feature_matrix.column_views, features, feature_count, arena)
    cdef ColumnView* columns = <ColumnView*>allocate_zeroed(
        arena, feature_count * sizeof(ColumnView) + sizeof(CsrIndexView)
    )
    fill_matrix_column_views(
        feature_matrix, features, feature_count, columns, <CsrIndexView*>(columns + feature_count)
    )
    return columns
