"""The absolute error: the weighted sum of the targets' distances from their median.

Neither the impurity nor the gain follows from sums, so the criterion has no upper bounds. Because
it sets `uses_medians`, the splitters compute both from the rows (splitter/running_median.pxd).
"""

from libc.math cimport fabs
from libc.stdint cimport int64_t

from fasttree._core.criteria.criterion_types cimport (
    ChildStatistics,
    CriterionTraits,
    NodeStatistics,
    make_criterion_traits,
)
from fasttree._core.criteria.squared_error cimport compute_squared_error_impurity
from fasttree._core.statistics.target_sums cimport REGRESSION_TARGETS


cdef inline CriterionTraits get_absolute_error_traits() noexcept nogil:
    cdef CriterionTraits traits = make_criterion_traits(
        "absolute_error", REGRESSION_TARGETS, compute_squared_error_impurity,
        get_absolute_error_gain,
    )
    traits.exists_in_sklearn = traits.uses_medians = True
    traits.target_exponent = 1
    traits.compute_loss = compute_absolute_loss
    return traits


cdef inline double get_absolute_error_gain(
    const NodeStatistics* node, const ChildStatistics* left, int64_t left_weight
) noexcept nogil:
    return node.precomputed_gains[left.row_count - 1].gain


cdef inline double compute_absolute_loss(double target, double prediction) noexcept nogil:
    return fabs(target - prediction)
