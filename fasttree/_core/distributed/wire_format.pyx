"""The binary layouts of the structs that the client and the workers exchange.

The compiler supplies every size and offset. fasttree.dask compares `describe_binary_layouts()`
between the client and each worker before it sends any of these structs.
"""

from fasttree._core.builder.node_records cimport NodeRecord
from fasttree._core.builder.node_serialization cimport SerializableNode
from fasttree._core.common.struct_dtype cimport describe_field, make_struct_dtype
from fasttree._core.splitter.histogram.bin_refinement cimport MAX_SUB_BIN_COUNT, BinEntry
from fasttree._core.splitter.histogram.deferred_refinement cimport RefinementRequest


cdef object make_request_dtype():
    cdef RefinementRequest request
    return make_struct_dtype(&request, sizeof(request), [
        describe_field("min_key", &request.min_key),
        describe_field("max_key", &request.max_key),
        describe_field("node_index", &request.node_index),
        describe_field("feature", &request.feature),
        describe_field("bin_index", &request.bin_index),
        describe_field("row_count", &request.row_count),
        describe_field("upper_bound", &request.upper_bound),
        describe_field("sub_bin_count", &request.sub_bin_count),
    ])


cdef object make_entry_dtype():
    cdef BinEntry entry
    return make_struct_dtype(&entry, sizeof(entry), [
        describe_field("sort_key", &entry.sort_key),
        describe_field("row_or_label", &entry.row_or_label),
        describe_field("bin_index", &entry.bin_index),
    ])


cdef object make_node_dtype():
    cdef SerializableNode state
    return make_struct_dtype(&state, sizeof(state), [
        describe_field("depth", &state.node.depth),
        describe_field("seed", &state.node.seed),
        describe_field("is_leaf", &state.node.is_leaf),
        describe_field("center", &state.node.scale.center),
        describe_field("weight_to_fixed", &state.node.scale.weight_to_fixed),
        describe_field("target_to_fixed", &state.node.scale.target_to_fixed),
        describe_field("uses_parent_scale", &state.node.uses_parent_scale),
        describe_field("weight", &state.node.weight),
        describe_field("impurity", &state.node.impurity),
        describe_field("min_value", &state.node.min_value),
        describe_field("max_value", &state.node.max_value),
        describe_field("total_weight", &state.scale_accumulator.total_weight),
        describe_field("first_target", &state.scale_accumulator.first_target),
        describe_field("max_deviation", &state.scale_accumulator.max_deviation),
        describe_field("mean_offset", &state.scale_accumulator.mean_offset),
    ])


cdef object make_record_dtype():
    cdef NodeRecord record
    return make_struct_dtype(&record, sizeof(record), [
        describe_field("impurity", &record.impurity),
        describe_field("weight", &record.weight),
        describe_field("gain", &record.gain),
        describe_field("threshold", &record.threshold),
        describe_field("lower_neighbor_bits", &record.lower_neighbor_bits),
        describe_field("upper_neighbor_bits", &record.upper_neighbor_bits),
        describe_field("row_count", &record.row_count),
        describe_field("feature", &record.feature),
        describe_field("category_count", &record.category_count),
        describe_field("subtree_size", &record.subtree_size),
        describe_field("preorder_index", &record.preorder_index),
        describe_field("category_offset", &record.category_offset),
    ])


REFINEMENT_REQUEST_DTYPE = make_request_dtype()
BIN_ENTRY_DTYPE = make_entry_dtype()
MAX_REQUESTED_SUB_BINS = MAX_SUB_BIN_COUNT  # the capacity of the coordinator's scratch buffers


def describe_binary_layouts():
    """Return, by struct name, its size and the name, type and offset of each listed field.

    The types include the byte order. The result contains only built-in types, so it compares equal
    across NumPy versions.
    """
    dtypes = {
        "RefinementRequest": REFINEMENT_REQUEST_DTYPE,
        "BinEntry": BIN_ENTRY_DTYPE,
        "SerializableNode": make_node_dtype(),
        "NodeRecord": make_record_dtype(),
    }
    return {name: describe_dtype(dtype) for name, dtype in dtypes.items()}


cdef tuple describe_dtype(dtype):
    fields = [(name, field[0].str, field[1]) for name, field in dtype.fields.items()]
    return dtype.itemsize, fields
