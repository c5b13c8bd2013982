"""The rules that make a node a leaf, for the CART, boosting and distributed builders.

`min_samples_leaf` and `min_leaf_weight` also restrict each split, in `evaluate_split`. The limit on
the number of leaves depends on the order of growth, so the schedulers apply it (best_first.py).
"""

from libc.float cimport DBL_EPSILON

from fasttree._core.common.tolerances cimport SUMMATION_TOLERANCE
from fasttree._core.criteria.criterion cimport convert_to_reported_units
from fasttree._core.splitter.split_search cimport SplitSearch
from fasttree._core.splitter.training_node cimport SplitterParameters, TrainingNode
from fasttree._core.statistics.target_sums cimport TargetView, fixed_to_weight, is_classification


cdef inline bint reaches_size_limit(
    const SplitterParameters* parameters, const TrainingNode* node
) noexcept nogil:
    """Return whether `node` is too deep, or has too few rows or too little weight, to be split."""
    return (
        node.depth >= parameters.max_depth
        or node.row_count < parameters.min_samples_split
        or parameters.min_leaf_weight > 0
        and fixed_to_weight(&node.scale, node.weight) < 2 * parameters.min_leaf_weight
    )


cdef inline bint is_node_pure(const TargetView* targets, const TrainingNode* node) noexcept nogil:
    return node.impurity <= (DBL_EPSILON * node.weight if is_classification(targets) else 0)


cdef inline double compute_reported_gain(
    const SplitSearch* search, const TargetView* targets, const TrainingNode* node, double gain
) noexcept nogil:
    """Convert a fixed-point `gain` to the weighted impurity decrease that scikit-learn defines."""
    return (
        convert_to_reported_units(&search.traits, &node.scale, gain, node.weight)
        * (fixed_to_weight(&node.scale, node.weight) / search.parameters.total_weight)
        / targets.output_count
    )


cdef inline bint can_split_node(
    const SplitSearch* search, const TargetView* targets, const TrainingNode* node
) noexcept nogil:
    """Return False if `node` is a leaf, or if even a split to zero impurity gains too little."""
    cdef double max_gain
    if node.is_leaf:
        return False
    if search.parameters.min_gain == 0:
        return True
    max_gain = compute_reported_gain(search, targets, node, node.impurity)
    return max_gain * (1 + SUMMATION_TOLERANCE) >= search.parameters.min_gain


cdef inline bint is_gain_too_small(
    const SplitterParameters* parameters, double reported_gain
) noexcept nogil:
    return reported_gain < parameters.min_gain
