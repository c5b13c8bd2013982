"""The interface between a split criterion and the code that uses it.

A criterion is a file that returns a CriterionTraits, and criterion.pxd registers it.

Impurities and gains are totals over a node's rows, that is, the usual value times the node's
weight. They are in the fixed-point units of the node's FixedPointScale, and logarithms are natural.
"""

from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memset

from fasttree._core.common.radix_sort cimport SortEntry
from fasttree._core.common.tolerances cimport BOUND_ABSOLUTE_ALLOWANCE, BOUND_RELATIVE_ALLOWANCE
from fasttree._core.statistics.target_sums cimport FixedPointScale, TargetKind, TargetView


cdef extern from *:
    # The bound kernels scale weights and residuals to this total, so that they fit a 32-bit lane.
    const double MAX_LANE_SUM "0x1p30"
    # The relative error that one update adds to a float64 running sum: 16 units of roundoff.
    const double RUNNING_SUM_ERROR "0x1p-49"

# The formulas that the histogram and presorted splitters use to bound a criterion's gain.
cdef enum BoundFamily:
    NO_BOUNDS  # every split is evaluated, by the sorting splitter
    GINI_BOUNDS
    ENTROPY_BOUNDS
    SQUARED_ERROR_BOUNDS
    POISSON_BOUNDS

# The rounding error of a classification criterion's float32 gain terms.
cdef struct ClassTermError:
    double per_unit_weight  # of a class's quantized weight
    double per_quantized_class  # from the quantization of one class's sample weights
    double per_unit_impurity

# One regression output of a node, in fixed-point units.
cdef struct OutputStatistics:
    double center  # the value that is subtracted from each target before it is summed
    double mean
    double squared_error
    double impurity

# The gain of a split, for a criterion that cannot compute it from the children's sums.
cdef struct PrecomputedGain:
    double gain
    double child_medians[2]  # left and right, minus the node's center, in fixed-point units

# What a criterion can read about the node that is being split.
cdef struct NodeStatistics:
    const TargetView* targets
    const FixedPointScale* scale
    const int64_t* sums  # target_sums.pxd describes the layout
    int64_t weight
    double impurity
    const int* present_sum_indices  # ascending; a child's sums are undefined at the other indices
    Py_ssize_t present_sum_count
    const OutputStatistics* outputs  # valid if needs_node_summary() is true
    const PrecomputedGain* precomputed_gains  # [left row count - 1], if the criterion uses medians
    const void* newton_state  # the NewtonGainState, in gradient boosting

# The sufficient statistics of one child of a split.
cdef struct ChildStatistics:
    Py_ssize_t row_count
    int64_t* sums

cdef enum:
    XLOGX_CACHE_SIZE = 1 << 16

# The inputs and scratch buffers of a ScanBoundsFunction.
cdef struct SortedScanState:
    NodeStatistics node
    double node_term  # the result of the criterion's ScanTermFunction
    ChildStatistics child  # in classification, its present sums are zero when a scan starts
    double* class_terms  # [sum]
    double* xlogx_cache  # [weight], with XLOGX_CACHE_SIZE entries that are 0 until computed

# Returns the impurity of one output from its sums.
ctypedef double (*ImpurityFunction)(
    const int64_t* sums, Py_ssize_t sum_count, int64_t weight, const FixedPointScale* scale
) noexcept nogil

# Returns the impurity of regression output `output` from the node's rows. `center` is that output's
# center in the unit of y, and `mean_offset` is its mean minus the center, in fixed-point units.
ctypedef double (*RowImpurityFunction)(
    const TargetView* targets, const FixedPointScale* scale, const uint32_t* rows,
    Py_ssize_t row_count, Py_ssize_t output, double center, double mean_offset,
) noexcept nogil

# Returns the decrease in impurity, summed over the outputs, or -1 if the split is not allowed. The
# gain must not exceed node.impurity, and must be the same whichever child is `left`. In regression,
# left.sums holds only the weight and the target sums.
ctypedef double (*GainFunction)(
    const NodeStatistics* node, const ChildStatistics* left, int64_t left_weight
) noexcept nogil

# Returns the loss of one prediction, in the reported unit of the impurity.
ctypedef double (*LossFunction)(double target, double prediction) noexcept nogil

# Returns the increase in a child's reported impurity if it predicts `parent` instead of `child`.
ctypedef double (*DivergenceFunction)(
    const double* child, const double* parent, Py_ssize_t value_count
) noexcept nogil

# Returns the part of the scan bounds that is the same for all of a node's features.
ctypedef double (*ScanTermFunction)(const NodeStatistics* node) noexcept nogil

# Moves entries[0], entries[step], ... to one child, where `step` is 1 or -1. Stores the gain upper
# bound of the split after each entry in upper_bounds[0], upper_bounds[step], ..., or 0 where the
# next entry has the same sort key. Returns the maximum bound.
ctypedef float (*ScanBoundsFunction)(
    SortedScanState* scan, const SortEntry* entries, Py_ssize_t entry_count, int step,
    float* upper_bounds,
) noexcept nogil

cdef struct CriterionTraits:
    # Required.
    const char* name  # the value of the estimators' `criterion` parameter
    TargetKind target_kind
    GainFunction compute_gain
    # Required in classification. In regression it only needs to be 0 for a constant target, if
    # compute_row_impurity is set or uses_medians is true.
    ImpurityFunction compute_impurity
    LossFunction compute_loss  # required in regression, where cross-validated pruning uses it

    # Optional. make_criterion_traits sets the defaults, which are 0 or NULL unless noted.
    const char* alias  # a second accepted name
    bint exists_in_sklearn  # whether scikit-learn's trees accept `name`
    int target_exponent  # the impurity has the unit of y to this power
    double unit_factor  # multiplies reported impurities and gains; 1 by default
    # Whether the best category subset of a binary or numeric target is a prefix of the categories
    # in order of their mean. That holds for every concave impurity and every Bregman divergence.
    bint orders_categories_by_mean
    bint is_quadratic  # whether it is the squared error of the targets or of the class indicators
    bint uses_medians  # whether nodes predict medians, and gains are precomputed from the rows
    bint requires_positive_mean  # whether y must be non-negative, with a positive mean in each node
    RowImpurityFunction compute_row_impurity  # if the sums do not determine the impurity
    DivergenceFunction compute_divergence  # lets a forest store only the statistics of its leaves
    BoundFamily bound_family
    ClassTermError class_term_error  # required by GINI_BOUNDS and ENTROPY_BOUNDS
    ScanTermFunction compute_scan_term
    ScanBoundsFunction compute_scan_bounds  # a faster alternative to compute_gain in sorted scans


cdef inline CriterionTraits make_criterion_traits(
    const char* name, TargetKind target_kind, ImpurityFunction compute_impurity,
    GainFunction compute_gain,
) noexcept nogil:
    """Return traits whose optional fields have their defaults."""
    cdef CriterionTraits traits
    memset(&traits, 0, sizeof(traits))
    traits.name, traits.target_kind, traits.unit_factor = name, target_kind, 1
    traits.compute_impurity, traits.compute_gain = compute_impurity, compute_gain
    return traits


cdef inline float gain_to_upper_bound(double gain, double inverse_impurity) noexcept nogil:
    """Return a float32 upper bound on `gain`, as a fraction of the node's impurity."""
    return (
        max(gain, 0.0) * inverse_impurity * (1 + BOUND_RELATIVE_ALLOWANCE)
        + BOUND_ABSOLUTE_ALLOWANCE
    )
