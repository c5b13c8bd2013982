"""The owner of a built subtree's node records, which copies them into a tree's node arrays."""

cimport numpy as cnp
from libc.stdint cimport int32_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from fasttree._core.builder.node_records cimport NodeRecord, NodeRecordList
from fasttree._core.builder.node_serialization cimport check_buffer_size
from fasttree._core.common.arena cimport GrowableBuffer, reserve_buffer
from fasttree._core.common.enums cimport LEAF
from fasttree._core.tree.node_view cimport NodeView, make_node_view

cnp.import_array()


cdef bytes buffer_to_bytes(const GrowableBuffer* buffer, Py_ssize_t byte_count):
    return (<const char*>buffer.data)[:byte_count]


cdef int fill_buffer(
    GrowableBuffer* buffer, bytes contents, Py_ssize_t byte_count, str name
) except -1:
    check_buffer_size(len(contents), byte_count, name, "bytes")
    memcpy(reserve_buffer(buffer, byte_count), <const char*>contents, byte_count)
    return 0


cdef class SubtreeBuffer:
    """An entire subtree, or a single split whose `pending_children` are not yet built."""

    def __dealloc__(self):
        free(self.records.nodes.data)
        free(self.records.values.data)
        free(self.records.categories.data)

    def __reduce__(self):
        cdef const NodeRecordList* records = &self.records
        cdef Py_ssize_t total_value_count = records.node_count * records.value_count
        return SubtreeBuffer, (), (
            (records.node_count, records.value_count, records.category_count),
            buffer_to_bytes(&records.nodes, records.node_count * sizeof(NodeRecord)),
            buffer_to_bytes(&records.values, total_value_count * sizeof(double)),
            buffer_to_bytes(&records.categories, records.category_count * sizeof(int32_t)),
            self.pending_children,
        )

    def __setstate__(self, state):
        cdef NodeRecordList* records = &self.records
        cdef Py_ssize_t node_count, value_count, category_count
        counts, nodes, values, categories, self.pending_children = state
        node_count, value_count, category_count = counts
        fill_buffer(&records.nodes, nodes, node_count * sizeof(NodeRecord), "nodes")
        fill_buffer(&records.values, values, node_count * value_count * sizeof(double), "values")
        fill_buffer(&records.categories, categories, category_count * sizeof(int32_t), "categories")
        records.node_count, records.value_count = node_count, value_count
        records.category_count = category_count

    @property
    def node_count(self):
        return (<const NodeRecord*>self.records.nodes.data).subtree_size

    @property
    def category_count(self):
        return self.records.category_count

    def list_gains_and_sizes(self):
        """Return the gain (None at a leaf) and subtree size of each binary node, in preorder."""
        cdef const NodeRecord* record
        cdef Py_ssize_t i
        gains_and_sizes = [None] * self.records.node_count
        for i in range(self.records.node_count):
            record = <const NodeRecord*>self.records.nodes.data + i
            gain = None if record.feature == LEAF else record.gain
            gains_and_sizes[record.preorder_index] = gain, record.subtree_size
        return gains_and_sizes

    def write_nodes(self, nodes, Py_ssize_t node_offset, Py_ssize_t category_offset):
        """Copy the records into the node arrays `nodes`, in preorder from the two offsets."""
        cdef NodeView view = make_node_view(nodes, is_writable=True)
        cdef Py_ssize_t node_count = self.node_count
        if view.values_per_node != self.records.value_count:
            raise ValueError(
                f"nodes must have {self.records.value_count} values per node, "
                f"got {view.values_per_node}."
            )
        check_range(node_offset, node_count, view.node_count, "node_offset")
        check_range(
            category_offset, self.records.category_count, view.total_category_count,
            "category_offset",
        )
        with nogil:
            write_records(&self.records, view, node_offset, category_offset)


cdef int check_range(Py_ssize_t offset, Py_ssize_t count, Py_ssize_t size, str name) except -1:
    if not 0 <= offset <= size - count:
        raise ValueError(f"{name}={offset} does not fit {count} items into an array of {size}.")
    return 0


cdef void write_records(
    const NodeRecordList* records, NodeView view, Py_ssize_t node_offset, Py_ssize_t category_offset
) noexcept nogil:
    cdef const double* values = <const double*>records.values.data
    cdef const int32_t* categories = <const int32_t*>records.categories.data
    cdef Py_ssize_t value_count = records.value_count, node, i, j
    cdef NodeRecord record
    for i in range(records.node_count):
        record = (<const NodeRecord*>records.nodes.data)[i]
        if not record.is_emitted:
            continue
        node = node_offset + record.preorder_index
        view.subtree_end[node] = node + record.subtree_size
        view.feature[node] = record.feature
        view.threshold[node] = record.threshold
        view.neighbour_bits[2 * node] = record.lower_neighbor_bits
        view.neighbour_bits[2 * node + 1] = record.upper_neighbor_bits
        view.missing_go_to_left[node] = record.missing_go_to_left
        view.n_levels[node] = record.category_count
        view.gain[node] = record.gain
        view.impurity[node] = record.impurity
        view.n_node_samples[node] = record.row_count
        view.weighted_n_node_samples[node] = record.weight
        for j in range(value_count):
            view.value[node * value_count + j] = values[i * value_count + j]
        for j in range(record.category_count):
            view.levels[category_offset + record.category_offset + j] = categories[j]
        categories += record.category_count
