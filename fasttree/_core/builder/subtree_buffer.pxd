"""The C interface of SubtreeBuffer, to which the builders append their records."""

from fasttree._core.builder.node_records cimport NodeRecordList


cdef class SubtreeBuffer:
    cdef NodeRecordList records
    cdef readonly tuple pending_children
