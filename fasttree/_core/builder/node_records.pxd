"""The records of built nodes, in the order of their construction.

`assign_preorder_indices` computes the final order, and subtree_buffer.pyx copies the records to a
tree's node arrays.
"""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fasttree._core.common.arena cimport GrowableBuffer, reserve_buffer
from fasttree._core.common.array_pointers cimport FLOAT_KIND
from fasttree._core.common.enums cimport LEAF
from fasttree._core.criteria.criterion cimport convert_to_reported_units
from fasttree._core.criteria.criterion_types cimport CriterionTraits
from fasttree._core.data.column cimport ColumnView, is_missing, sort_key_to_bits
from fasttree._core.data.threshold cimport compute_threshold
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.target_sums cimport TargetView, fixed_to_weight


cdef struct NodeRecord:
    double impurity
    double weight
    double gain
    double threshold
    int64_t lower_neighbor_bits
    int64_t upper_neighbor_bits
    int32_t row_count
    int32_t feature
    int32_t parent_index
    int32_t category_count
    int32_t subtree_size  # in emitted nodes, including this one
    int32_t preorder_index  # within the subtree buffer
    int32_t subtree_category_count  # the analog of subtree_size for categories
    int32_t category_offset  # the analog of preorder_index for categories
    char is_right_child
    char missing_go_to_left
    # A multiway split is recorded as a chain of binary steps, of which only the first is emitted.
    char is_emitted

# A parent's record precedes those of its children.
cdef struct NodeRecordList:
    GrowableBuffer nodes
    GrowableBuffer values
    GrowableBuffer categories
    Py_ssize_t node_count
    Py_ssize_t value_count  # per node
    Py_ssize_t category_count


cdef inline NodeRecord* get_last_record(const NodeRecordList* records) noexcept nogil:
    return <NodeRecord*>records.nodes.data + (records.node_count - 1)


cdef inline int append_placeholder_record(
    NodeRecordList* records, int32_t parent_index, bint is_right
) except -1 nogil:
    """Append a record that is not emitted as a node."""
    records.node_count += 1
    reserve_buffer(&records.nodes, records.node_count * sizeof(NodeRecord))
    reserve_buffer(&records.values, records.node_count * records.value_count * sizeof(double))
    cdef NodeRecord* record = get_last_record(records)
    memset(record, 0, sizeof(NodeRecord))
    record.parent_index, record.is_right_child = parent_index, is_right
    return 0


cdef inline double* append_leaf_record(
    NodeRecordList* records, const TrainingNode* node
) except NULL nogil:
    """Append `node` as a leaf, and return a pointer to its uninitialized values."""
    append_placeholder_record(records, node.parent_index, node.is_right_child)
    cdef NodeRecord* record = get_last_record(records)
    record.is_emitted = record.subtree_size = 1
    record.threshold = record.feature = LEAF
    record.row_count, record.weight = node.row_count, fixed_to_weight(&node.scale, node.weight)
    return <double*>records.values.data + (records.node_count - 1) * records.value_count


cdef inline double* append_node_record(
    NodeRecordList* records, const TrainingNode* node, const TargetView* targets,
    const CriterionTraits* traits,
) except NULL nogil:
    """Call `append_leaf_record`, and also record the impurity, averaged over the outputs."""
    cdef double* values = append_leaf_record(records, node)
    cdef NodeRecord* record = get_last_record(records)
    record.impurity = convert_to_reported_units(traits, &node.scale, node.impurity, node.weight)
    if targets.output_count > 1:
        record.impurity /= targets.output_count
    return values


cdef inline void record_split(
    NodeRecordList* records, int32_t feature, double gain, bint missing_go_to_left
) noexcept nogil:
    """Make the last record a split. Call `record_threshold` or `record_category` next."""
    cdef NodeRecord* record = get_last_record(records)
    record.feature, record.gain, record.missing_go_to_left = feature, gain, missing_go_to_left
    record.threshold = NAN


cdef inline int record_category(NodeRecordList* records, int32_t category) except -1 nogil:
    records.category_count += 1
    reserve_buffer(&records.categories, records.category_count * sizeof(int32_t))
    (<int32_t*>records.categories.data)[records.category_count - 1] = category
    get_last_record(records).category_count += 1
    get_last_record(records).subtree_category_count += 1
    return 0


cdef inline void record_threshold(
    NodeRecordList* records, const ColumnView* column, int64_t lower_neighbor,
    int64_t upper_neighbor,
) noexcept nogil:
    cdef NodeRecord* record = get_last_record(records)
    if is_missing(column, upper_neighbor) and column.dtype_kind != FLOAT_KIND:
        upper_neighbor = lower_neighbor  # an integer column has no NaN to store as the neighbor
        record.threshold = INFINITY
    else:
        record.threshold = compute_threshold(column, lower_neighbor, upper_neighbor)
    record.lower_neighbor_bits = sort_key_to_bits(column, lower_neighbor)
    record.upper_neighbor_bits = sort_key_to_bits(column, upper_neighbor)


cdef inline void assign_preorder_indices(NodeRecordList* records) noexcept nogil:
    """Compute each record's subtree size, preorder index and category offset."""
    cdef NodeRecord* nodes = <NodeRecord*>records.nodes.data
    cdef NodeRecord* parent
    cdef NodeRecord* node
    cdef Py_ssize_t i
    for i in range(records.node_count - 1, 0, -1):
        parent = nodes + nodes[i].parent_index
        parent.subtree_size += nodes[i].subtree_size
        parent.subtree_category_count += nodes[i].subtree_category_count
    for i in range(1, records.node_count):
        node = nodes + i
        parent = nodes + node.parent_index
        if node.is_right_child:
            node.preorder_index = parent.preorder_index + parent.subtree_size - node.subtree_size
            node.category_offset = (
                parent.category_offset + parent.subtree_category_count - node.subtree_category_count
            )
        else:
            node.preorder_index = parent.preorder_index + parent.is_emitted
            node.category_offset = parent.category_offset + parent.category_count
