"""Serialization of a training node without its rows, for transfer to another process."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.fixed_point cimport ScaleAccumulator


# In serialized form, the node's target sums follow this struct.
cdef struct SerializableNode:
    TrainingNode node
    ScaleAccumulator scale_accumulator


cdef inline int check_buffer_size(
    Py_ssize_t size, Py_ssize_t expected_size, str name, str unit
) except -1:
    """Raise ValueError unless a buffer from another process has exactly `expected_size`."""
    if size != expected_size:
        raise ValueError(
            f"{name} must have {expected_size} {unit}, got {size}. The process that sent it may "
            "run a different build of fasttree."
        )
    return 0


cdef inline bytes serialize_node(const SerializableNode* state, Py_ssize_t sum_count):
    cdef const char* sums = <const char*>state.node.sums
    return (<const char*>state)[:sizeof(SerializableNode)] + sums[:sum_count * sizeof(int64_t)]


cdef inline SerializableNode deserialize_node(
    bytes serialized_node, int64_t* sums, Py_ssize_t sum_count
) except *:
    """Return the node, with its target sums copied to `sums` and its other pointers cleared."""
    cdef const char* source = serialized_node
    cdef Py_ssize_t sum_bytes = sum_count * sizeof(int64_t)
    cdef SerializableNode state
    check_buffer_size(
        len(serialized_node), sizeof(SerializableNode) + sum_bytes, "serialized_node", "bytes"
    )
    memcpy(&state, source, sizeof(SerializableNode))
    memcpy(sums, source + sizeof(SerializableNode), sum_bytes)
    state.node.start, state.node.sums = 0, sums
    state.node.histogram, state.node.list_ids = NULL, NULL
    return state
