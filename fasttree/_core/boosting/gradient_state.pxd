"""The per-row state of boosting: raw predictions, gradients, hessians and their scales.

Gradients are computed in two passes. The first stores them as doubles and sums their absolute
values, which determine the fixed-point scales. The second converts them to integers in place, so
that histogram sums are exact in any order. Throughout, a stored gradient is the negative gradient.

Floating-point sums are stored per chunk and then added in chunk order, so they do not depend on the
number of threads.
"""

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memcpy, memset

from fasttree._core.boosting.loss_kernels cimport (
    ROWS_PER_CHUNK,
    LossChunk,
    LossKernels,
    unwrap_loss_kernels,
)
from fasttree._core.boosting.row_chunks cimport (
    ChunkIterator,
    ChunkSchedule,
    advance_to_next_chunk,
    count_row_chunks,
    init_chunk_schedule,
    make_chunk_iterator,
)
from fasttree._core.boosting.row_roles cimport IN_BAG_ROW, OUT_OF_BAG_ROW, VALIDATION_ROW
from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.array_pointers cimport get_uint8_data, get_writable_float64_data
from fasttree._core.common.cancellation cimport CancellationToken, poll_cancellation
from fasttree._core.common.deterministic_math cimport double_to_int52
from fasttree._core.statistics.target_sums cimport (
    CLASSIFICATION_TARGETS,
    GradientPair,
    TargetKind,
    TargetView,
    compute_scale_factor,
    make_target_view,
)


cdef enum:
    # Fixed-point totals are scaled to below 2 ** GRADIENT_SUM_BITS. With rounding they then stay
    # below 2 ** 51, the limit of the vectorized conversions between integers and doubles.
    GRADIENT_SUM_BITS = 50
    MAX_PACKED_BITS = 62  # for the hessian sum and the row count, which occupy one int64
    SUM_LANE_COUNT = 16

cdef struct GradientState:
    LossKernels kernels
    double* loss_parameters
    TargetKind target_kind  # selects labels or target_values
    const int32_t* labels
    const double* target_values
    double target_offset
    double* raw_predictions  # [output][row]
    double* loss_scratch  # [row], or NULL
    Py_ssize_t output_count
    const uint8_t* row_roles
    const double* weights  # NULL if all weights are 1
    double weight_scale  # converts sample weights to fixed point
    GradientPair* gradients  # [row]; each holds two doubles until quantize_gradients converts it
    double* chunk_sums  # [chunk][2], written by the latest gradient or loss pass
    ChunkSchedule schedule
    # These change with each tree.
    Py_ssize_t output_index
    double mean_loss
    double gradient_scale  # converts gradients to fixed point
    double hessian_scale


cdef inline int init_gradient_state(
    GradientState* state, Arena* arena, loss_state, row_roles, Py_ssize_t shard_count
) except -1:
    """Prepare `state` for loss passes over a LossState. Gradient passes also need `gradients`."""
    cdef TargetView targets = make_target_view(loss_state.targets)
    cdef Py_ssize_t row_count = targets.matrix_row_count, i
    cdef tuple parameters = loss_state.loss.kernel_parameters
    memset(state, 0, sizeof(GradientState))
    state.kernels = unwrap_loss_kernels(loss_state.loss.kernels)
    state.loss_parameters = <double*>allocate_zeroed(arena, len(parameters) * sizeof(double))
    for i in range(len(parameters)):
        state.loss_parameters[i] = parameters[i]
    state.target_kind = targets.kind
    state.labels, state.target_values = targets.labels, targets.values
    state.weights, state.weight_scale = targets.weights, 1
    state.target_offset = loss_state.target_offset
    state.output_count = len(loss_state.raw_predictions)
    state.raw_predictions = get_writable_float64_data(
        loss_state.raw_predictions, state.output_count * row_count, "raw_predictions"
    )
    state.loss_scratch = get_writable_float64_data(
        loss_state.scratch, row_count, "scratch", allow_none=not loss_state.loss.uses_scratch
    )
    state.row_roles = get_uint8_data(row_roles, row_count, "row_roles")
    init_chunk_schedule(&state.schedule, arena, row_count, shard_count)
    state.chunk_sums = <double*>allocate_zeroed(
        arena, 2 * count_row_chunks(&state.schedule) * sizeof(double)
    )
    return 0


cdef inline LossChunk load_loss_chunk(
    const GradientState* state, Py_ssize_t start, Py_ssize_t row_count, double* y
) noexcept nogil:
    """Return the input of a loss kernel. Its targets are written to the buffer `y`."""
    cdef Py_ssize_t i
    if state.target_kind == CLASSIFICATION_TARGETS:
        for i in range(row_count):
            y[i] = state.labels[start + i]
    else:
        for i in range(row_count):
            y[i] = state.target_values[start + i] - state.target_offset
    cdef double* scratch = state.loss_scratch + start if state.loss_scratch != NULL else NULL
    return LossChunk(
        row_count=row_count,
        y=y,
        raw_predictions=state.raw_predictions + start,
        output_count=state.output_count,
        output_stride=state.schedule.row_count,
        parameters=state.loss_parameters,
        scratch=scratch,
        mean_loss=state.mean_loss,
    )


cdef inline void compute_role_weights(
    const GradientState* state, Py_ssize_t start, Py_ssize_t row_count, uint8_t first_role,
    uint8_t last_role, double* weights,
) noexcept nogil:
    """Write each row's sample weight, or 0 if its role is outside [first_role, last_role]."""
    cdef const uint8_t* roles = state.row_roles + start
    cdef Py_ssize_t i
    for i in range(row_count):
        weights[i] = <int>((first_role <= roles[i]) & (roles[i] <= last_role))
    if state.weights != NULL:
        for i in range(row_count):
            weights[i] *= state.weights[start + i]


cdef inline double sum_in_fixed_order(
    const double* values, Py_ssize_t count, bint is_absolute
) noexcept nogil:
    """Sum the values, or their absolute values, in an order that suits every SIMD width."""
    cdef double lanes[SUM_LANE_COUNT]
    cdef double total = 0
    cdef Py_ssize_t full_count = count // SUM_LANE_COUNT * SUM_LANE_COUNT, i, j
    memset(lanes, 0, sizeof(lanes))
    for i from 0 <= i < full_count by SUM_LANE_COUNT:
        for j in range(SUM_LANE_COUNT):
            lanes[j] += fabs(values[i + j]) if is_absolute else values[i + j]
    for i in range(full_count, count):
        lanes[i - full_count] += fabs(values[i]) if is_absolute else values[i]
    for j in range(SUM_LANE_COUNT):
        total += lanes[j]
    return total


cdef inline int compute_shard_gradients(
    const GradientState* state, Py_ssize_t shard_index, CancellationToken* cancellation_token
) except -1 nogil:
    """Store the weighted gradients and hessians, and their absolute sums in state.chunk_sums."""
    cdef double y[ROWS_PER_CHUNK]
    cdef double gradients[ROWS_PER_CHUNK]
    cdef double hessians[ROWS_PER_CHUNK]
    cdef double weights[ROWS_PER_CHUNK]
    cdef Py_ssize_t output = state.output_index, start, row_count, i
    cdef double* pairs
    cdef double* sums
    cdef ChunkIterator iterator = make_chunk_iterator(shard_index)
    while advance_to_next_chunk(&iterator, &state.schedule):
        start, row_count = iterator.start, iterator.row_count
        state.kernels.compute_gradients(
            load_loss_chunk(state, start, row_count, y), output, gradients, hessians
        )
        compute_role_weights(state, start, row_count, IN_BAG_ROW, IN_BAG_ROW, weights)
        pairs = <double*>(state.gradients + start)
        for i in range(row_count):
            pairs[2 * i] = gradients[i] = gradients[i] * weights[i]
            pairs[2 * i + 1] = hessians[i] = hessians[i] * weights[i]
        sums = state.chunk_sums + start // ROWS_PER_CHUNK * 2
        sums[0] = sum_in_fixed_order(gradients, row_count, True)
        sums[1] = sum_in_fixed_order(hessians, row_count, True)
        # For the first output, a kernel may read the raw predictions of all outputs.
        poll_cancellation(
            cancellation_token, row_count * (state.output_count if output == 0 else 1)
        )
    return 0


cdef inline int compute_shard_losses(
    const GradientState* state, Py_ssize_t shard_index, CancellationToken* cancellation_token
) except -1 nogil:
    """Store the weighted training loss and validation loss of each chunk in state.chunk_sums."""
    cdef double y[ROWS_PER_CHUNK]
    cdef double losses[ROWS_PER_CHUNK]
    cdef double training[ROWS_PER_CHUNK]
    cdef double validation[ROWS_PER_CHUNK]
    cdef Py_ssize_t start, row_count, i
    cdef double* sums
    cdef ChunkIterator iterator = make_chunk_iterator(shard_index)
    while advance_to_next_chunk(&iterator, &state.schedule):
        start, row_count = iterator.start, iterator.row_count
        state.kernels.compute_losses(load_loss_chunk(state, start, row_count, y), losses)
        compute_role_weights(state, start, row_count, IN_BAG_ROW, OUT_OF_BAG_ROW, training)
        compute_role_weights(state, start, row_count, VALIDATION_ROW, VALIDATION_ROW, validation)
        for i in range(row_count):
            training[i] *= losses[i]
            validation[i] *= losses[i]
        sums = state.chunk_sums + start // ROWS_PER_CHUNK * 2
        sums[0] = sum_in_fixed_order(training, row_count, False)
        sums[1] = sum_in_fixed_order(validation, row_count, False)
        poll_cancellation(cancellation_token, row_count * state.output_count)
    return 0


cdef inline void sum_over_chunks(const GradientState* state, double* totals) noexcept nogil:
    """Write the two totals of the latest pass to `totals`."""
    cdef double first = 0, second = 0
    cdef Py_ssize_t chunk
    for chunk in range(count_row_chunks(&state.schedule)):
        first += state.chunk_sums[2 * chunk]
        second += state.chunk_sums[2 * chunk + 1]
    totals[0], totals[1] = first, second


cdef inline void set_fixed_point_scales(
    GradientState* state, double max_gradient_sum, double max_hessian_sum, int row_count_bits
) noexcept nogil:
    state.gradient_scale = compute_scale_factor(max_gradient_sum, GRADIENT_SUM_BITS)
    state.hessian_scale = compute_scale_factor(
        max_hessian_sum, min(<int>GRADIENT_SUM_BITS, MAX_PACKED_BITS - row_count_bits)
    )


cdef inline double step_to_fixed(const GradientState* state, double step) noexcept nogil:
    """Convert a Newton step to the unit of a fixed-point gradient sum over a hessian sum."""
    return step * state.gradient_scale / state.hessian_scale


cdef inline double fixed_to_step(const GradientState* state, double step) noexcept nogil:
    return step / state.gradient_scale * state.hessian_scale


cdef inline double fixed_to_gain(const GradientState* state, double gain) noexcept nogil:
    return fixed_to_step(state, gain) / state.gradient_scale


cdef inline void quantize_gradients(
    const GradientState* state, Py_ssize_t start, Py_ssize_t row_count, int row_count_bits
) noexcept nogil:
    """Convert the gradients and hessians of a range of rows to fixed point, in place."""
    cdef GradientPair* pairs = state.gradients + start
    cdef double gradient_scale = state.gradient_scale, hessian_scale = state.hessian_scale
    cdef double gradient, hessian
    cdef Py_ssize_t i
    for i in range(row_count):
        memcpy(&gradient, &pairs[i].gradient, sizeof(gradient))
        memcpy(&hessian, &pairs[i].hessian_and_count, sizeof(hessian))
        pairs[i].gradient = double_to_int52(gradient * gradient_scale)
        # If a hessian rounded to 0, the step of rows with very small weights would overshoot.
        hessian = max(hessian * hessian_scale, 1.0)
        pairs[i].hessian_and_count = double_to_int52(hessian) << row_count_bits | 1


cdef inline int64_t add_to_raw_predictions(
    const GradientState* state, const uint32_t* rows, Py_ssize_t row_count, double value
) noexcept nogil:
    """Add `value` to the current output of `rows`, and return their fixed-point sample weight."""
    cdef double* raw_predictions = (
        state.raw_predictions + state.output_index * state.schedule.row_count
    )
    cdef const double* weights = state.weights
    cdef double weight_scale = state.weight_scale
    cdef int64_t total_weight = 0
    cdef Py_ssize_t i
    if weights == NULL:
        for i in range(row_count):
            raw_predictions[rows[i]] += value
        return row_count
    for i in range(row_count):
        raw_predictions[rows[i]] += value
        # SHAP divides by node weights, so no weight may round to 0.
        total_weight += max(double_to_int52(weights[rows[i]] * weight_scale), 1)
    return total_weight
