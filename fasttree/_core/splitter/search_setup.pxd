"""The initialization of a SplitSearch, for the CART, boosting and distributed builders."""

from libc.stdint cimport int64_t

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.criteria.criterion cimport get_criterion_traits
from fasttree._core.criteria.criterion_types cimport OutputStatistics
from fasttree._core.splitter.split_search cimport SplitSearch
from fasttree._core.splitter.training_node cimport SplitterParameters


cdef inline int init_split_search(
    SplitSearch* search, Arena* arena, const SplitterParameters* parameters, Py_ssize_t sum_count,
    Py_ssize_t output_count,
) except -1 nogil:
    """Allocate the buffers of a zeroed `search`, which then has no best split.

    `parameters` must outlive `search`. Call `begin_split_search` for each node.
    """
    search.parameters, search.criterion = parameters, parameters.criterion
    search.traits = get_criterion_traits(parameters.criterion)
    search.outputs = <OutputStatistics*>allocate_zeroed(
        arena,
        output_count * sizeof(OutputStatistics) + sum_count * (2 * sizeof(int64_t) + sizeof(int)),
    )
    search.left.sums = <int64_t*>(search.outputs + output_count)
    search.best_split.left.sums = search.left.sums + sum_count
    search.present_sum_indices = <int*>(search.left.sums + 2 * sum_count)
    search.best_split.gain = -1
    return 0
