"""The priority queue of the leaves that have a split, for best-first growth."""

from libc.string cimport memmove

from fasttree._core.boosting.boosting_node cimport BoostingNode
from fasttree._core.boosting.histogram_pool cimport HistogramPool, release_node_histogram


cdef struct SplitQueue:
    BoostingNode** nodes  # the next node to split is last
    Py_ssize_t count


cdef inline bint has_higher_priority(
    const BoostingNode* node, const BoostingNode* other
) noexcept nogil:
    """Compare by gain. On a tie, the node that was created first has the higher priority."""
    return node.best_split.gain > other.best_split.gain or (
        node.best_split.gain == other.best_split.gain and node < other
    )


cdef inline void push_queued_node(
    SplitQueue* queue, BoostingNode* node, bint is_best_first
) noexcept nogil:
    """Insert `node` by priority, or on top as in a stack if `is_best_first` is False."""
    cdef Py_ssize_t position = queue.count
    if is_best_first:
        while position and has_higher_priority(queue.nodes[position - 1], node):
            queue.nodes[position] = queue.nodes[position - 1]
            position -= 1
    queue.nodes[position] = node
    queue.count += 1


cdef inline BoostingNode* pop_queued_node(SplitQueue* queue) noexcept nogil:
    queue.count -= 1
    return queue.nodes[queue.count]


cdef inline void trim_split_queue(
    SplitQueue* queue, Py_ssize_t max_count, HistogramPool* pool
) noexcept nogil:
    """Keep the `max_count` nodes of highest priority, and make the others final leaves."""
    cdef Py_ssize_t dropped_count = queue.count - max_count, i
    if dropped_count <= 0:
        return
    for i in range(dropped_count):
        queue.nodes[i].split_feature = -1
        release_node_histogram(pool, queue.nodes[i])
    queue.count = max_count
    memmove(queue.nodes, queue.nodes + dropped_count, max_count * sizeof(BoostingNode*))
