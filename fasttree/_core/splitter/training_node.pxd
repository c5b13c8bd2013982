"""A node of a binary tree during training, and the parameters that apply to all nodes."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from fasttree._core.common.rng cimport derive_child_seed
from fasttree._core.criteria.criterion cimport Criterion
from fasttree._core.statistics.target_sums cimport FixedPointScale


# Cython fills this struct by field name from the TreeParameters dict of tree_parameters.py.
cdef struct SplitterParameters:
    Criterion criterion
    Py_ssize_t max_depth
    Py_ssize_t min_samples_split
    Py_ssize_t min_samples_leaf
    double min_leaf_weight
    double total_weight
    double min_gain  # the minimum impurity decrease, as scikit-learn defines it
    Py_ssize_t max_features
    bint uses_random_splits
    # With fewer rows per category on average, a feature's many categories are ordered at random.
    Py_ssize_t min_category_rows
    uint64_t seed

# A contiguous range of a row array.
cdef struct RowSpan:
    uint32_t* rows
    Py_ssize_t row_count

cdef struct TrainingNode:
    # Its rows are rows[start:start + row_count], sorted by class and then by row. Only the sparse
    # partition does not keep that order.
    Py_ssize_t start
    Py_ssize_t row_count
    Py_ssize_t depth
    uint64_t seed  # a hash of the tree's seed and the path from the root
    int32_t parent_index  # among the records of the subtree being built
    bint is_right_child
    bint is_leaf  # whether a stopping rule applies before any search
    FixedPointScale scale
    bint uses_parent_scale
    int64_t* sums
    int64_t weight  # in fixed-point units
    double impurity
    double min_value  # the limits that monotonic constraints put on the node's value
    double max_value
    void* histogram  # owned by the node, and in its scale; NULL until it is built
    bint needs_sibling_subtraction  # whether `histogram` is still that of the parent
    int32_t* list_ids  # the identifiers of its sorted lists, while it is in the presorted block
    Py_ssize_t list_count  # -1 outside the block. With feature sampling, each node builds its lists


cdef inline void init_root_node(
    TrainingNode* root, uint64_t seed, Py_ssize_t row_count
) noexcept nogil:
    """Initialize a zeroed `root`, except for its scale and sums."""
    root.row_count, root.seed = row_count, seed
    root.min_value, root.max_value = -INFINITY, INFINITY


cdef inline void init_child_node(
    TrainingNode* child, const TrainingNode* parent, Py_ssize_t left_row_count, bint is_right
) noexcept nogil:
    """Set the fields of `child` that follow from its position in the tree."""
    child.start = parent.start + left_row_count if is_right else parent.start
    child.row_count = parent.row_count - left_row_count if is_right else left_row_count
    child.depth, child.seed = parent.depth + 1, derive_child_seed(parent.seed, is_right)
    child.is_right_child, child.scale = is_right, parent.scale
    child.list_count, child.needs_sibling_subtraction = -1, False


cdef inline void propagate_value_limits(
    const TrainingNode* node, TrainingNode* left, TrainingNode* right, int monotonic_constraint,
    double value_midpoint,
) noexcept nogil:
    """Set the children's value limits, which meet at `value_midpoint` under a constraint."""
    left.min_value = value_midpoint if monotonic_constraint < 0 else node.min_value
    left.max_value = value_midpoint if monotonic_constraint > 0 else node.max_value
    right.min_value = value_midpoint if monotonic_constraint > 0 else node.min_value
    right.max_value = value_midpoint if monotonic_constraint < 0 else node.max_value
