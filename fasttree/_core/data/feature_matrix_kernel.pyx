"""Build the array of ColumnView structs through which Python passes a feature matrix to kernels."""

from fasttree._core.common.array_pointers cimport get_writable_struct_data
from fasttree._core.common.struct_dtype cimport (
    describe_field,
    describe_pointer_field,
    make_struct_dtype,
)
from fasttree._core.data.column cimport ColumnView, CsrIndexView
from fasttree._core.data.column_selection cimport fill_matrix_column_views, make_column_view

import numpy as np


cdef ColumnView layout
COLUMN_VIEW_DTYPE = make_struct_dtype(
    &layout, sizeof(layout),
    [
        describe_pointer_field("data", &layout.data),
        describe_field("stride", &layout.stride),
        describe_field("dtype_kind", &layout.dtype_kind),
        describe_field("item_size", &layout.item_size),
        describe_field("is_nullable", &layout.is_nullable),
        describe_field("category_count", &layout.category_count),
        describe_pointer_field("csr_index", &layout.csr_index),
        describe_field("feature", &layout.feature),
    ],
)


def build_column_views(feature_matrix):
    """Return a read-only array with the ColumnView of each feature."""
    cdef Py_ssize_t row_count = feature_matrix.row_count, feature
    cdef Py_ssize_t feature_count = feature_matrix.feature_count
    # The extra element holds the CsrIndexView, which therefore lives as long as the views.
    memory = np.empty(feature_count + 1, COLUMN_VIEW_DTYPE)
    cdef ColumnView* columns = <ColumnView*>get_writable_struct_data(
        memory, feature_count + 1, sizeof(ColumnView), "memory"
    )
    source = feature_matrix.source
    if isinstance(source, list):
        for feature in range(feature_count):
            values, is_nullable, category_count = source[feature]
            columns[feature] = make_column_view(values, row_count, 1)
            columns[feature].is_nullable |= <bint>is_nullable
            columns[feature].category_count = category_count
    else:
        fill_matrix_column_views(
            feature_matrix, NULL, feature_count, columns, <CsrIndexView*>(columns + feature_count)
        )
    memory.setflags(False)
    return memory[:feature_count]
