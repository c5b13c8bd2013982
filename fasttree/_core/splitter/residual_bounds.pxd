"""Gain upper bounds for a quadratic criterion with many outputs, with one output in each lane.

A row's *residual* for an output or a class indicator is its weight times its difference from the
node's mean. A split's gain is proportional to the squared norm of one child's residual sums.
"""

from libc.math cimport sqrt, sqrtf
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memset

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.radix_sort cimport SortEntry
from fasttree._core.common.simd cimport (
    LANES,
    FloatVector,
    IntVector,
    broadcast_float,
    convert_to_floats,
    load_ints,
    reduce_sum,
    round_up_to_lanes,
    store_ints,
)
from fasttree._core.common.tolerances cimport FLOAT32_EPSILON
from fasttree._core.criteria.criterion_types cimport MAX_LANE_SUM, CriterionTraits
from fasttree._core.splitter.split_search cimport SplitSearch
from fasttree._core.statistics.target_sums cimport (
    TARGET_SUM,
    WEIGHT_SUM,
    TargetView,
    get_class_count,
    get_fixed_weight,
    is_classification,
)


cdef enum:
    MAX_RESIDUAL_CLASSES = 16  # per output; with more, updating only each row's class is faster

cdef struct ResidualMatrix:
    Py_ssize_t row_stride  # 0 if the matrix is not used
    int32_t* by_row  # [row][row_stride], scaled so that no sum exceeds MAX_LANE_SUM
    int32_t* running_sums
    double* means  # [sum]


cdef inline int init_residual_matrix(
    ResidualMatrix* residuals, Arena* arena, const CriterionTraits* traits,
    const TargetView* targets,
) except -1 nogil:
    """Allocate the matrix, or leave its row_stride at 0 if these bounds do not apply."""
    if not traits.is_quadratic:
        return 0
    if not is_classification(targets):
        residuals.row_stride = round_up_to_lanes(targets.output_count)
    elif get_class_count(targets) <= MAX_RESIDUAL_CLASSES:
        residuals.row_stride = round_up_to_lanes(targets.sum_count)
    cdef size_t row_bytes = residuals.row_stride * sizeof(int32_t)
    residuals.by_row = <int32_t*>allocate_zeroed(arena, targets.matrix_row_count * row_bytes)
    residuals.running_sums = <int32_t*>allocate_zeroed(arena, row_bytes)
    residuals.means = <double*>allocate_zeroed(arena, targets.sum_count * sizeof(double))
    return 0


cdef inline void compute_row_residuals(
    ResidualMatrix* residuals, const SplitSearch* search, const uint32_t* rows
) noexcept nogil:
    """Fill residuals.by_row for the node's `rows`."""
    cdef TargetView targets = search.targets[0]
    cdef Py_ssize_t sum_count = targets.sum_count, i, k
    cdef double factor = MAX_LANE_SUM / sqrt(search.node.weight * search.node.impurity), weight
    cdef double* means = residuals.means
    cdef const int64_t* row_sums
    cdef int32_t* row_residuals
    for k in range(sum_count):
        means[k] = <double>search.node.sums[k] / search.node.weight
    for i in range(search.node.row_count):
        row_residuals = residuals.by_row + rows[i] * residuals.row_stride
        if not is_classification(&targets):
            row_sums = targets.row_sums + rows[i] * sum_count
            weight = row_sums[WEIGHT_SUM]
            for k in range(TARGET_SUM, sum_count):
                row_residuals[k - TARGET_SUM] = <int32_t>(
                    (row_sums[k] - means[k] * weight) * factor
                )
            continue
        weight = get_fixed_weight(&targets, &search.node.scale, rows[i]) * factor
        for k in range(sum_count):  # only the entries of the row's classes can overflow
            row_residuals[k] = <int32_t>-min(means[k] * weight, MAX_LANE_SUM)
        for k in range(rows[i] * targets.output_count, (rows[i] + 1) * targets.output_count):
            row_residuals[targets.labels[k]] = <int32_t>(
                weight * (search.node.weight - search.node.sums[targets.labels[k]])
                / search.node.weight
            )


cdef inline float compute_residual_bounds(
    const ResidualMatrix* residuals_pointer, const SplitSearch* search, const SortEntry* entries,
    Py_ssize_t entry_count, int step, float* upper_bounds,
) noexcept nogil:
    """Fill `upper_bounds` and return their maximum, as a ScanBoundsFunction does."""
    cdef ResidualMatrix residuals = residuals_pointer[0]
    cdef TargetView targets = search.targets[0]
    cdef int64_t node_weight = search.node.weight, child_weight = 0
    cdef double factor = (node_weight / MAX_LANE_SUM) ** 2 * (
        1 + (residuals.row_stride + 32) * 2 * FLOAT32_EPSILON
    )
    # Truncating one row's residuals to integers changes the norm of the sums by less than this.
    cdef float error_per_row = 2 * sqrtf(residuals.row_stride), max_bound = 0, norm
    cdef const int32_t* row_residuals
    cdef FloatVector squares
    cdef Py_ssize_t i, k
    cdef IntVector sums
    memset(residuals.running_sums, 0, residuals.row_stride * sizeof(int32_t))
    for i in range(entry_count):
        row_residuals = residuals.by_row + entries.row * residuals.row_stride
        squares = broadcast_float(0)
        child_weight += get_fixed_weight(&targets, &search.node.scale, entries.row)
        for k from 0 <= k < residuals.row_stride by LANES:
            sums = load_ints(residuals.running_sums + k) + load_ints(row_residuals + k)
            store_ints(residuals.running_sums + k, sums)
            squares += convert_to_floats(sums) * convert_to_floats(sums)
        upper_bounds[0] = 0
        if entries[0].sort_key != entries[step].sort_key:
            norm = sqrtf(reduce_sum(squares)) + error_per_row * (i + 1)
            upper_bounds[0] = (
                norm * norm * factor / (<double>child_weight * (node_weight - child_weight))
            )
            max_bound = max(max_bound, upper_bounds[0])
        entries, upper_bounds = entries + step, upper_bounds + step
    return max_bound
