"""Gain upper bounds for a presorted node with a few outputs.

A split's gain is the sum of its gains for each output, so the sum of their bounds is a bound. Each
output is presented to presorted_bounds.pxd as if it were the only one.
"""

from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memset

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.simd cimport (
    LANES,
    FloatVector,
    broadcast_float,
    load_floats,
    max_floats,
    round_up_to_lanes,
    store_floats,
)
from fasttree._core.common.tolerances cimport FLOAT32_EPSILON
from fasttree._core.criteria.criterion cimport compute_impurity
from fasttree._core.splitter.presorted.presorted_block cimport PresortedBlock, get_block_rows
from fasttree._core.splitter.presorted.presorted_bounds cimport (
    PresortedBounds,
    compute_list_bounds,
    get_list_bounds,
)
from fasttree._core.splitter.split_search cimport SplitSearch
from fasttree._core.splitter.training_node cimport TrainingNode
from fasttree._core.statistics.target_sums cimport (
    MOMENT_COUNT,
    TARGET_SUM,
    Moments,
    TargetView,
    get_class_count,
    is_classification,
)


cdef extern from *:
    # Keeps an output's weighted bound from underflowing to 0, which would mean "no split".
    const double MIN_IMPURITY_FRACTION "1e-20"

# Copies of a search, its node and its targets that describe one output.
cdef struct SingleOutputView:
    SplitSearch search
    TrainingNode node
    TargetView targets
    int64_t sums[MOMENT_COUNT]
    int32_t* labels  # [block row]
    Moments* moments  # [block row]; only target_sum is set
    int* present_sum_indices
    float* summed_bounds  # has the layout of PresortedBounds.upper_bounds


cdef inline int init_single_output_view(
    SingleOutputView* view, Arena* arena, Py_ssize_t sum_count, Py_ssize_t row_capacity,
    Py_ssize_t max_list_count,
) except -1 nogil:
    view.labels = <int32_t*>allocate_zeroed(arena, row_capacity * sizeof(int32_t))
    view.moments = <Moments*>allocate_zeroed(arena, row_capacity * sizeof(Moments))
    view.present_sum_indices = <int*>allocate_zeroed(arena, sum_count * sizeof(int))
    view.summed_bounds = <float*>allocate_zeroed(
        arena, round_up_to_lanes(max_list_count) * row_capacity * sizeof(float)
    )
    return 0


cdef inline double select_output(
    SingleOutputView* view, const SplitSearch* search, const uint32_t* rows, Py_ssize_t output
) noexcept nogil:
    """Make `view` describe `output`, and return that output's fraction of the node's impurity."""
    cdef const TargetView* targets = search.targets
    cdef Py_ssize_t output_count = targets.output_count, class_count = get_class_count(targets), i
    cdef Py_ssize_t first_label = output * class_count, sum_index = TARGET_SUM + output
    if is_classification(targets):
        view.node.sums, view.search.present_sum_count = search.node.sums + first_label, 0
        view.node.impurity = compute_impurity(
            search.criterion, view.node.sums, class_count, view.node.weight, &view.node.scale
        )
        for i in range(class_count):
            view.present_sum_indices[view.search.present_sum_count] = i
            view.search.present_sum_count += view.node.sums[i] != 0
        for i in range(view.node.row_count):
            view.labels[rows[i]] = targets.labels[rows[i] * output_count + output] - first_label
    else:
        view.search.outputs = search.outputs + output
        view.sums[TARGET_SUM] = search.node.sums[sum_index]
        view.node.sums, view.node.impurity = view.sums, search.outputs[output].impurity
        for i in range(view.node.row_count):
            view.moments[rows[i]].target_sum = (
                targets.row_sums[rows[i] * targets.sum_count + sum_index]
            )
    return view.node.impurity / search.node.impurity


cdef inline void compute_multioutput_bounds(
    SingleOutputView* view, PresortedBounds* bounds, const SplitSearch* search,
    const PresortedBlock* block,
) noexcept nogil:
    """Fill bounds.upper_bounds and bounds.max_bounds, as compute_list_bounds does."""
    cdef Py_ssize_t list_count = search.node.list_count, row_count = search.node.row_count
    cdef Py_ssize_t output_count = search.targets.output_count, first_list, i, output
    cdef const float* output_bounds
    cdef float* totals
    cdef FloatVector factor, max_bound, total
    cdef double impurity_fraction
    view.search, view.node, view.targets = search[0], search.node[0], search.targets[0]
    view.search.node, view.search.targets = &view.node, &view.targets
    view.search.present_sum_indices = view.present_sum_indices
    view.targets.labels, view.targets.moments = view.labels, view.moments
    memset(view.summed_bounds, 0, round_up_to_lanes(list_count) * row_count * sizeof(float))
    for output in range(output_count):
        impurity_fraction = select_output(view, search, get_block_rows(block, search.node), output)
        if impurity_fraction == 0:
            continue
        compute_list_bounds(bounds, &view.search, block)
        factor = broadcast_float(max(
            impurity_fraction * (1 + (output_count + 4) * FLOAT32_EPSILON), MIN_IMPURITY_FRACTION
        ))
        for first_list from 0 <= first_list < list_count by LANES:
            output_bounds, max_bound = get_list_bounds(bounds, first_list), broadcast_float(0)
            totals = view.summed_bounds + (output_bounds - bounds.upper_bounds)
            for i from 0 <= i < (row_count - 1) * LANES by LANES:
                total = load_floats(totals + i) + factor * load_floats(output_bounds + i)
                store_floats(totals + i, total)
                max_bound = max_floats(max_bound, total)
            store_floats(bounds.max_bounds + first_list, max_bound)
    bounds.upper_bounds, view.summed_bounds = view.summed_bounds, bounds.upper_bounds
