"""The allocation and reuse of the node histograms of boosting.

A node keeps its histogram while it waits in the split queue, so that the histogram of its larger
child can be computed by subtraction. Released histograms are kept in a free list.
"""

from libc.stdlib cimport free

from fasttree._core.boosting.boosting_node cimport BoostingNode
from fasttree._core.common.arena cimport Arena, acquire_chunk, free_arena, push_chunk


cdef struct HistogramPool:
    Arena free_list
    size_t histogram_bytes
    Py_ssize_t acquired_count
    Py_ssize_t max_cached_count
    Py_ssize_t min_cached_rows  # with fewer rows, building a histogram is faster than subtracting


cdef inline HistogramPool make_histogram_pool(
    size_t histogram_bytes, size_t max_cached_bytes, Py_ssize_t min_cached_rows
) noexcept nogil:
    return HistogramPool(
        Arena(NULL), histogram_bytes, 0, max_cached_bytes // histogram_bytes, min_cached_rows
    )


cdef inline int acquire_node_histogram(HistogramPool* pool, BoostingNode* node) except -1 nogil:
    """Give `node` an uninitialized histogram."""
    node.base.histogram = acquire_chunk(&pool.free_list, pool.histogram_bytes)
    pool.acquired_count += 1
    return 0


cdef inline void release_node_histogram(HistogramPool* pool, BoostingNode* node) noexcept nogil:
    if node.base.histogram != NULL:
        push_chunk(&pool.free_list, node.base.histogram)
        node.base.histogram = NULL
        pool.acquired_count -= 1


cdef inline bint should_cache_histogram(
    const HistogramPool* pool, const BoostingNode* node
) noexcept nogil:
    return (
        node.base.row_count >= pool.min_cached_rows and pool.acquired_count <= pool.max_cached_count
    )


cdef inline void free_histogram_pool(
    HistogramPool* pool, BoostingNode* nodes, Py_ssize_t node_count
) noexcept nogil:
    """Free all histograms, including those that `nodes` still hold after an exception."""
    cdef Py_ssize_t i
    for i in range(node_count):
        free(nodes[i].base.histogram)
    free_arena(&pool.free_list)
