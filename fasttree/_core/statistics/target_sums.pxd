"""The sufficient statistics of a set of rows, as 64-bit fixed-point sums.

Integer sums are exact in any order and under subtraction, so a split's sums do not depend on how
the search reached it. A node's FixedPointScale converts its weights and targets to integers. A
child keeps its parent's scale until too few significant bits remain, and then fits a new one.

The layout of the sums depends on the targets:

- Classification: the weight of each class, for one output after another.
- Regression with one output: WEIGHT_SUM, TARGET_SUM and SQUARED_SUM.
- Regression with several outputs: WEIGHT_SUM, and then the target sum of each output.
- Gradient boosting: the hessian at WEIGHT_SUM, and the negative gradient at TARGET_SUM.

A sum is *present* in a node unless it belongs to a class that has no rows there. Loops over the
sums visit only `present_sum_indices`, so their cost does not depend on the absent classes.
"""

from libc.math cimport copysign, frexp, ldexp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memset

from fasttree._core.common.array_pointers cimport get_float64_data, get_int32_data, get_uint8_data


cdef extern from *:
    # A new scale brings each sum close to 2^61. Below these limits, the rounding of the rows' terms
    # could approach the tie tolerance, so the node needs a new scale.
    const double MIN_PRECISE_WEIGHT "0x1p51"
    const double MIN_PRECISE_SCALED_ERROR "0x1p102"  # weight times squared error, or (target sum)^2
    const double MIN_PRECISE_SQUARED_SUM "0x1p44"
    # The squared error is a difference, which loses 12 bits at this fraction of the squared sum.
    const double MIN_PRECISE_ERROR_FRACTION "0x1p-12"

cdef enum:
    WEIGHT_SUM
    TARGET_SUM
    SQUARED_SUM
    MOMENT_COUNT

# Selects which of a TargetView's arrays hold the targets.
cdef enum TargetKind:
    CLASSIFICATION_TARGETS  # labels
    REGRESSION_TARGETS  # values
    GRADIENT_TARGETS  # gradients, which include the weights

# The weighted sums of a row or a bin for one regression output, with the node's center subtracted.
cdef struct Moments:
    int64_t row_count
    int64_t weight_sum
    int64_t target_sum
    int64_t squared_sum

# The sums of a row or a bin in gradient boosting. The row count shares a word with the hessian, so
# that one 16-byte addition accumulates all three.
cdef struct GradientPair:
    int64_t gradient  # negated
    int64_t hessian_and_count  # hessian << row_count_bits | row count

# The kernels' view of the targets and weights, with arrays that are indexed by matrix row.
cdef struct TargetView:
    TargetKind kind
    Py_ssize_t sum_count
    Py_ssize_t output_count
    Py_ssize_t matrix_row_count
    # At most one of these two is set. If both are NULL, every row has a weight of 1.
    const double* weights
    const uint8_t* bootstrap_counts  # integer weights, which are summed without scaling
    # CLASSIFICATION_TARGETS
    const int32_t* labels  # [row][output]: the index of the class's sum
    # REGRESSION_TARGETS
    const double* values  # [row][output]
    Moments* moments  # [row]: an optional cache for one output, in the scale of the row's node
    int64_t* row_sums  # [row][sum]: each row's sums for several outputs, in that same scale
    bint centers_on_minimum  # subtract the minimum target, which keeps a sum of zeros exactly 0
    # GRADIENT_TARGETS
    const GradientPair* gradients  # [row]
    int row_count_bits

# All factors are powers of two, so integers stay exact. Each conversion has two factors, because
# their product could overflow: the normalizer first brings the node's largest value close to 1.
cdef struct FixedPointScale:
    double weight_normalizer
    double weight_to_fixed
    double center  # one of the targets, usually within a standard deviation of their mean
    double target_normalizer
    double target_to_fixed
    double squares_to_fixed
    double weight_from_fixed
    double target_from_fixed


cdef inline TargetView make_target_view(targets) except *:
    """Return a view of the arrays of a `Targets` tuple."""
    cdef Py_ssize_t row_count = len(targets.y), output_count = targets.output_count
    cdef TargetView view
    memset(&view, 0, sizeof(view))
    view.sum_count, view.output_count = targets.sum_count, output_count
    view.matrix_row_count = row_count
    view.weights = get_float64_data(targets.weights, row_count, "weights", allow_none=True)
    view.bootstrap_counts = get_uint8_data(
        targets.bootstrap_counts, row_count, "bootstrap_counts", allow_none=True
    )
    view.kind = REGRESSION_TARGETS if targets.labels is None else CLASSIFICATION_TARGETS
    view.labels = get_int32_data(
        targets.labels, row_count * output_count, "labels", allow_none=True
    )
    view.values = get_float64_data(
        targets.values, row_count * output_count, "values", allow_none=True
    )
    return view


cdef inline bint is_classification(const TargetView* targets) noexcept nogil:
    return targets.kind == CLASSIFICATION_TARGETS


cdef inline bint is_weighted(const TargetView* targets) noexcept nogil:
    return targets.weights != NULL or targets.bootstrap_counts != NULL


cdef inline int64_t round_to_int64(double value) noexcept nogil:
    return <int64_t>(value + copysign(0.5, value))


cdef inline double get_unrounded_weight(
    const TargetView* targets, const FixedPointScale* scale, uint32_t row
) noexcept nogil:
    """Return the weight of `row` in fixed-point units, before rounding."""
    if targets.weights == NULL:
        return targets.bootstrap_counts[row] if targets.bootstrap_counts != NULL else 1
    return targets.weights[row] * scale.weight_normalizer * scale.weight_to_fixed


cdef inline int64_t get_fixed_weight(
    const TargetView* targets, const FixedPointScale* scale, uint32_t row
) noexcept nogil:
    """Return the weight of `row` in fixed-point units. A tiny weight is rounded up to 1."""
    if targets.weights == NULL:
        return targets.bootstrap_counts[row] if targets.bootstrap_counts != NULL else 1
    return max(round_to_int64(get_unrounded_weight(targets, scale, row)), 1)


cdef inline Moments compute_row_moments(
    const TargetView* targets, const FixedPointScale* scale, uint32_t row
) noexcept nogil:
    cdef Moments moments
    cdef double offset = (targets.values[row] - scale.center) * scale.target_normalizer
    cdef double squares
    cdef int64_t fixed_offset
    moments.row_count = 1
    moments.weight_sum = get_fixed_weight(targets, scale, row)
    # The square is computed from the rounded weight and target, so that the three sums are
    # consistent and the gain upper bounds hold for them.
    if targets.weights == NULL:
        fixed_offset = round_to_int64(offset * scale.target_to_fixed)
        moments.target_sum = fixed_offset * moments.weight_sum
        squares = <double>fixed_offset * moments.target_sum * scale.squares_to_fixed
    else:
        moments.target_sum = round_to_int64(
            get_unrounded_weight(targets, scale, row) * offset * scale.target_to_fixed
        )
        squares = (
            <double>moments.target_sum * moments.target_sum * scale.squares_to_fixed
            / moments.weight_sum
        )
    moments.squared_sum = <int64_t>(squares + 0.5)
    return moments


cdef inline void add_moments(int64_t* sums, const Moments* moments) noexcept nogil:
    sums[WEIGHT_SUM] += moments.weight_sum
    sums[TARGET_SUM] += moments.target_sum
    sums[SQUARED_SUM] += moments.squared_sum


cdef inline Py_ssize_t add_gradient_pair(
    int64_t* sums, const TargetView* targets, const GradientPair* pair
) noexcept nogil:
    """Add `pair` to `sums`, unless `sums` is NULL, and return the pair's row count."""
    if sums != NULL:
        sums[WEIGHT_SUM] += pair.hessian_and_count >> targets.row_count_bits
        sums[TARGET_SUM] += pair.gradient
    return pair.hessian_and_count & ((<int64_t>1 << targets.row_count_bits) - 1)


cdef inline void add_multioutput_row(
    int64_t* sums, const TargetView* targets, const FixedPointScale* scale, uint32_t row
) noexcept nogil:
    cdef Py_ssize_t output_count = targets.output_count, i
    cdef int64_t weight
    if is_classification(targets):
        weight = get_fixed_weight(targets, scale, row)
        for i in range(output_count):
            sums[targets.labels[row * output_count + i]] += weight
    else:
        for i in range(output_count + 1):
            sums[i] += targets.row_sums[row * (output_count + 1) + i]


cdef inline bint has_single_label(const TargetView* targets) noexcept nogil:
    return targets.kind == CLASSIFICATION_TARGETS and targets.output_count <= 1


cdef inline bint has_cached_moments(const TargetView* targets) noexcept nogil:
    """Return whether add_row_to_sums only adds targets.moments[row]."""
    return targets.moments != NULL and targets.output_count == 1


cdef inline void add_labeled_row(
    int64_t* sums, const TargetView* targets, const FixedPointScale* scale, uint32_t row
) noexcept nogil:
    """Do the work of add_row_to_sums if has_single_label() is true.

    Unlike add_row_to_sums, this is small enough that the compiler always inlines it into a loop.
    """
    sums[targets.labels[row]] += get_fixed_weight(targets, scale, row)


cdef inline void add_row_to_sums(
    int64_t* sums, const TargetView* targets, const FixedPointScale* scale, uint32_t row
) noexcept nogil:
    cdef Moments moments
    if targets.output_count > 1:
        add_multioutput_row(sums, targets, scale, row)
    elif targets.kind == CLASSIFICATION_TARGETS:
        add_labeled_row(sums, targets, scale, row)
    elif targets.moments != NULL:
        add_moments(sums, targets.moments + row)
    elif targets.kind == GRADIENT_TARGETS:
        add_gradient_pair(sums, targets, targets.gradients + row)
    else:
        moments = compute_row_moments(targets, scale, row)
        add_moments(sums, &moments)


cdef inline Py_ssize_t get_class_count(const TargetView* targets) noexcept nogil:
    """Return the number of sums of each classification output."""
    if targets.output_count > 1:
        return targets.sum_count // targets.output_count
    return targets.sum_count


cdef inline bint needs_scale_per_node(const TargetView* targets) noexcept nogil:
    """Return whether each output has a separate center, which a child cannot inherit."""
    return targets.output_count > 1 and targets.kind == REGRESSION_TARGETS


cdef inline int64_t get_total_weight(const TargetView* targets, const int64_t* sums) noexcept nogil:
    cdef int64_t total = 0
    cdef Py_ssize_t label
    if not is_classification(targets):
        return sums[WEIGHT_SUM]
    for label in range(get_class_count(targets)):
        total += sums[label]
    return total


cdef inline double compute_total_squared_error(
    const int64_t* sums, const FixedPointScale* scale
) noexcept nogil:
    """Return the squared error around the mean, from the sums of one regression output."""
    cdef double target_sum = sums[TARGET_SUM]
    cdef double squared_sum = sums[SQUARED_SUM] / scale.squares_to_fixed
    return max(squared_sum - target_sum * target_sum / sums[WEIGHT_SUM], 0.0)


cdef inline bint has_lost_precision(
    const TargetView* targets, const FixedPointScale* scale, const int64_t* sums
) noexcept nogil:
    """Return whether the rounding error of `sums` could approach the tie tolerance."""
    cdef double weight = get_total_weight(targets, sums)
    cdef double squared_error
    if needs_scale_per_node(targets):
        return False
    if targets.weights != NULL and weight < MIN_PRECISE_WEIGHT:
        return True
    if is_classification(targets):
        return False
    squared_error = compute_total_squared_error(sums, scale)
    return (
        squared_error * weight < MIN_PRECISE_SCALED_ERROR
        or squared_error * scale.squares_to_fixed
        < max(MIN_PRECISE_SQUARED_SUM, sums[SQUARED_SUM] * MIN_PRECISE_ERROR_FRACTION)
    )


cdef inline double compute_scale_factor(double magnitude, int exponent) noexcept nogil:
    """Return the power of two, at most 2^1000, that brings `magnitude` just below 2^exponent."""
    cdef int magnitude_exponent
    frexp(magnitude, &magnitude_exponent)
    return ldexp(1, min(exponent - magnitude_exponent, 1000))


cdef inline void cache_row_moments(
    const TargetView* targets_pointer, const FixedPointScale* scale_pointer, const uint32_t* rows,
    Py_ssize_t row_count,
) noexcept nogil:
    """Store the moments of `rows` in targets.moments, if that cache is allocated."""
    # Local copies cannot alias the stores, so the compiler keeps their fields in registers.
    cdef TargetView targets = targets_pointer[0]
    cdef FixedPointScale scale = scale_pointer[0]
    cdef Py_ssize_t i
    if targets.moments == NULL:
        return
    for i in range(row_count):
        targets.moments[rows[i]] = compute_row_moments(&targets, &scale, rows[i])


cdef inline double fixed_to_weight(const FixedPointScale* scale, double fixed) noexcept nogil:
    return fixed * scale.weight_from_fixed / scale.weight_normalizer


cdef inline double offset_to_fixed(const FixedPointScale* scale, double offset) noexcept nogil:
    """Convert a difference of targets to fixed-point units."""
    return offset * scale.target_normalizer * scale.target_to_fixed


cdef inline double fixed_to_offset(const FixedPointScale* scale, double fixed) noexcept nogil:
    return fixed * scale.target_from_fixed / scale.target_normalizer
