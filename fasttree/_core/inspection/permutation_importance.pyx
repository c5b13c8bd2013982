"""The increase in a tree's loss when the values of each feature are permuted among the rows."""

from libc.stdint cimport int32_t, uint32_t

from fasttree._core.common.arena cimport Arena, free_arena
from fasttree._core.common.array_pointers cimport (
    get_float64_data,
    get_uint32_data,
    get_writable_float64_data,
    get_writable_int32_data,
)
from fasttree._core.common.cancellation cimport (
    CancellationToken,
    make_cancellation_token,
    poll_cancellation,
)
from fasttree._core.data.column cimport ColumnView
from fasttree._core.predictor.flat_tree cimport (
    FeatureSlotMap,
    FlatNode,
    FlatTree,
    find_child_for_row,
    flatten_tree,
    get_feature_slot,
    init_feature_slot_map,
    is_leaf,
    select_slot_columns,
)
from fasttree._core.tree.node_view cimport NodeView, make_split_view

import numpy as np


cdef enum:
    NO_SLOT = -1
    WORK_PER_PATH_NODE = 64  # for poll_cancellation; each node can start another traversal


cdef inline const FlatNode* find_permuted_leaf(
    const FlatTree* tree, const FlatNode* node, const ColumnView* columns, uint32_t row,
    Py_ssize_t permuted_slot, uint32_t permuted_row,
) noexcept nogil:
    """Return the leaf of `row` below `node`, with `permuted_slot` read from `permuted_row`."""
    while not is_leaf(node):
        node = find_child_for_row(
            tree, node, columns, permuted_row if get_feature_slot(node) == permuted_slot else row
        )
    return node


cdef inline double compute_prediction_loss(
    double prediction, double target, bint is_classifier
) noexcept nogil:
    """Return the zero-one loss for a classifier, and the squared error for a regressor."""
    return prediction != target if is_classifier else (prediction - target) * (prediction - target)


def compute_loss_increases(
    tree, nodes, predictions, columns, rows, permuted_rows, y, weights, is_canceled, *,
    bint is_classifier,
):
    """Return the weighted sum over `rows` of the increase in loss, for each permuted feature.

    `predictions` is indexed by node. `permuted_rows`, `y` and `weights` are aligned with `rows`.
    Only a feature on a row's path can change its leaf, and only from the first split on it.
    """
    cdef NodeView view = make_split_view(nodes)
    cdef Py_ssize_t row_count = len(rows), feature_count = len(columns), slot, feature, i
    loss_increases = np.zeros(feature_count)
    last_rows = np.full(feature_count, -1, np.int32)  # for which each feature has been permuted
    cdef const uint32_t* row_data = get_uint32_data(rows, row_count, "rows")
    cdef const uint32_t* permuted_data = get_uint32_data(permuted_rows, row_count, "permuted_rows")
    cdef const double* node_predictions = get_float64_data(
        predictions, view.node_count, "predictions"
    )
    cdef const double* targets = get_float64_data(y, row_count, "y")
    cdef const double* weight_data = get_float64_data(weights, row_count, "weights")
    cdef double* increase_data = get_writable_float64_data(
        loss_increases, feature_count, "loss_increases"
    )
    cdef int32_t* last_row_data = get_writable_int32_data(last_rows, feature_count, "last_rows")
    cdef CancellationToken cancellation_token = make_cancellation_token(is_canceled)
    cdef Arena arena = Arena(NULL)
    cdef const ColumnView* slot_columns
    cdef const FlatNode* node
    cdef const FlatNode* leaf
    cdef double loss, permuted_loss
    cdef FeatureSlotMap slot_map
    cdef FlatTree flat_tree
    try:
        init_feature_slot_map(&slot_map, &arena, feature_count)
        flat_tree = flatten_tree(tree, &view, NULL, &slot_map, &arena)
        slot_columns = select_slot_columns(&slot_map, columns, &arena)
        with nogil:
            for i in range(row_count):
                node = flat_tree.nodes
                leaf = find_permuted_leaf(&flat_tree, node, slot_columns, row_data[i], NO_SLOT, 0)
                loss = compute_prediction_loss(
                    node_predictions[leaf - flat_tree.nodes], targets[i], is_classifier
                )
                while not is_leaf(node):
                    slot = get_feature_slot(node)
                    feature = slot_map.feature_by_slot[slot]
                    if last_row_data[feature] != i:
                        last_row_data[feature] = i
                        leaf = find_permuted_leaf(
                            &flat_tree, node, slot_columns, row_data[i], slot, permuted_data[i]
                        )
                        permuted_loss = compute_prediction_loss(
                            node_predictions[leaf - flat_tree.nodes], targets[i], is_classifier
                        )
                        increase_data[feature] += weight_data[i] * (permuted_loss - loss)
                    node = find_child_for_row(&flat_tree, node, slot_columns, row_data[i])
                    poll_cancellation(&cancellation_token, WORK_PER_PATH_NODE)
    finally:
        free_arena(&arena)
    return loss_increases
