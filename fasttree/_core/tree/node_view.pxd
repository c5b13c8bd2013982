"""The kernels' view of a tree's node arrays.

The fields have the names and meanings of NODE_FIELDS in node_arrays.py. Creating a view checks
each array's dtype and length, so a difference between the struct and that table raises TypeError.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t

from fasttree._core.common.array_pointers cimport (
    FLOAT_KIND,
    READABLE,
    SIGNED_KIND,
    UNSIGNED_KIND,
    WRITABLE,
    DtypeKind,
    get_checked_data,
)
from fasttree._core.tree.split_types cimport SplitType, classify_split


# The pointers may be written through only if the view was created with is_writable=True.
cdef struct NodeView:
    Py_ssize_t node_count
    Py_ssize_t total_category_count  # the length of `levels`
    int32_t* feature
    int32_t* subtree_end
    double* threshold
    int64_t* neighbour_bits  # [node][2]
    uint8_t* missing_go_to_left
    int32_t* n_levels
    int32_t* levels
    # make_split_view leaves the rest 0 or NULL.
    Py_ssize_t values_per_node
    double* gain
    double* impurity
    int32_t* n_node_samples
    double* weighted_n_node_samples
    double* value  # [node][values_per_node]


cdef inline void* get_field_data(
    nodes, const char* name, Py_ssize_t count, DtypeKind kind, Py_ssize_t item_size, int flags
) except? NULL:
    return get_checked_data(nodes[name.decode("ascii")], count, name, False, kind, item_size, flags)


cdef inline NodeView make_split_view(nodes, bint is_writable=False) except *:
    """Return a view of the arrays that determine a row's path. The caller keeps them alive."""
    cdef Py_ssize_t count = len(nodes["feature"]), category_count = len(nodes["levels"])
    cdef int flags = WRITABLE if is_writable else READABLE
    return NodeView(
        count,
        category_count,
        <int32_t*>get_field_data(nodes, "feature", count, SIGNED_KIND, 4, flags),
        <int32_t*>get_field_data(nodes, "subtree_end", count, SIGNED_KIND, 4, flags),
        <double*>get_field_data(nodes, "threshold", count, FLOAT_KIND, 8, flags),
        <int64_t*>get_field_data(nodes, "neighbour_bits", 2 * count, SIGNED_KIND, 8, flags),
        <uint8_t*>get_field_data(nodes, "missing_go_to_left", count, UNSIGNED_KIND, 1, flags),
        <int32_t*>get_field_data(nodes, "n_levels", count, SIGNED_KIND, 4, flags),
        <int32_t*>get_field_data(nodes, "levels", category_count, SIGNED_KIND, 4, flags),
        0, NULL, NULL, NULL, NULL, NULL,
    )


cdef inline NodeView make_node_view(nodes, bint is_writable=False) except *:
    """Return a view of all arrays. The caller keeps them alive."""
    cdef NodeView view = make_split_view(nodes, is_writable)
    cdef Py_ssize_t count = view.node_count
    cdef int flags = WRITABLE if is_writable else READABLE
    _, output_count, value_count = nodes["value"].shape
    view.values_per_node = output_count * value_count
    view.gain = <double*>get_field_data(nodes, "gain", count, FLOAT_KIND, 8, flags)
    view.impurity = <double*>get_field_data(nodes, "impurity", count, FLOAT_KIND, 8, flags)
    view.n_node_samples = <int32_t*>get_field_data(
        nodes, "n_node_samples", count, SIGNED_KIND, 4, flags
    )
    view.weighted_n_node_samples = <double*>get_field_data(
        nodes, "weighted_n_node_samples", count, FLOAT_KIND, 8, flags
    )
    view.value = <double*>get_field_data(
        nodes, "value", count * view.values_per_node, FLOAT_KIND, 8, flags
    )
    return view


cdef inline SplitType get_split_type(
    const NodeView* view, Py_ssize_t node, const uint8_t* feature_kinds
) noexcept nogil:
    return classify_split(view.feature[node], view.threshold[node], feature_kinds)
