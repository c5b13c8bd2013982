"""The loops that pack and unpack a PackedTree.

Unpacking visits the nodes in reverse preorder, so both children are complete before their parent.
"""

from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from fasttree._core.common.array_pointers cimport (
    get_float64_data,
    get_int32_data,
    get_int64_data,
    get_uint8_data,
    get_writable_float64_data,
    get_writable_int32_data,
)
from fasttree._core.common.enums cimport LEAF
from fasttree._core.criteria.criterion cimport Criterion, get_criterion_traits
from fasttree._core.criteria.criterion_types cimport DivergenceFunction
from fasttree._core.data.threshold cimport threshold_from_neighbor_bits
from fasttree._core.tree.node_view cimport NodeView, make_node_view, make_split_view


def compact_pure_leaves(leaf_values, sole_classes, *, bint is_classifier):
    """Move the mixed leaves' rows to the front of `leaf_values`, and return their number.

    `sole_classes` receives the only class of each pure leaf, and -1 for each mixed leaf.
    """
    cdef Py_ssize_t leaf_count = len(leaf_values), value_count = leaf_values.shape[1]
    cdef double* values = get_writable_float64_data(
        leaf_values, leaf_count * value_count, "leaf_values"
    )
    cdef int32_t* classes = get_writable_int32_data(sole_classes, leaf_count, "sole_classes")
    cdef Py_ssize_t mixed_count = 0, leaf, nonzero_count, label, i
    with nogil:
        for leaf in range(leaf_count):
            nonzero_count = label = 0
            if is_classifier:
                for i in range(value_count):
                    nonzero_count += values[leaf * value_count + i] != 0
                    label += i * (values[leaf * value_count + i] != 0)
            classes[leaf] = label if nonzero_count == 1 else -1
            if nonzero_count != 1:
                for i in range(value_count):
                    values[mixed_count * value_count + i] = values[leaf * value_count + i]
                mixed_count += 1
    return mixed_count


def unpack_splits(splits, feature_kinds, category_counts, nodes):
    """Fill the split arrays in `nodes`, except "gain", from nodes["feature"] and `splits`.

    Each array in `splits` has one item per split, in preorder.
    """
    cdef NodeView view = make_split_view(nodes, is_writable=True)
    cdef Py_ssize_t split = view.node_count // 2, feature_count = len(feature_kinds), node
    cdef const uint8_t* missing_go_to_left = get_uint8_data(
        splits["missing_go_to_left"], split, "missing_go_to_left"
    )
    cdef const int32_t* listed_counts = get_int32_data(splits["n_levels"], split, "n_levels")
    cdef const int64_t* split_bits = get_int64_data(
        splits["neighbour_bits"], 2 * split, "neighbour_bits"
    )
    cdef const uint8_t* kinds = get_uint8_data(feature_kinds, feature_count, "feature_kinds")
    cdef const int32_t* counts = get_int32_data(category_counts, feature_count, "category_counts")
    cdef int64_t* node_bits
    cdef int32_t feature
    with nogil:
        for node in range(view.node_count - 1, -1, -1):
            feature, node_bits = view.feature[node], view.neighbour_bits + 2 * node
            if feature == LEAF:
                view.subtree_end[node], view.threshold[node] = node + 1, LEAF
                view.missing_go_to_left[node] = view.n_levels[node] = 0
                node_bits[0] = node_bits[1] = 0
                continue
            split -= 1
            view.subtree_end[node] = view.subtree_end[view.subtree_end[node + 1]]
            view.missing_go_to_left[node] = missing_go_to_left[split]
            view.n_levels[node] = listed_counts[split]
            memcpy(node_bits, split_bits + 2 * split, 2 * sizeof(int64_t))
            if counts[feature]:
                view.threshold[node] = NAN
            else:
                view.threshold[node] = threshold_from_neighbor_bits(kinds[feature], node_bits)


def unpack_node_statistics(value_indices, leaf_values, Criterion criterion, nodes):
    """Fill "value" and "gain" in `nodes`, and the other statistics of the internal nodes.

    `nodes` must hold the splits, and the leaves' row counts, weights and impurities.
    `value_indices` and `leaf_values` are the result of `get_leaf_values`.
    """
    cdef NodeView view = make_node_view(nodes, is_writable=True)
    cdef Py_ssize_t value_count = view.values_per_node, leaf = view.node_count // 2 + 1
    cdef const int32_t* indices = get_int32_data(value_indices, leaf, "value_indices")
    cdef const double* mixed_values = get_float64_data(
        leaf_values, len(leaf_values) * value_count, "leaf_values"
    )
    cdef DivergenceFunction compute_divergence = get_criterion_traits(criterion).compute_divergence
    if compute_divergence == NULL:
        raise ValueError(f"criterion {<int>criterion} does not support packed trees.")
    cdef double* weights = view.weighted_n_node_samples
    cdef Py_ssize_t node, heavy, light, i  # `heavy` is the child with the larger weight
    cdef double light_fraction
    cdef double* values
    cdef const double* heavy_values
    cdef const double* light_values
    with nogil:
        for node in range(view.node_count - 1, -1, -1):
            values, view.gain[node] = view.value + node * value_count, 0
            if view.subtree_end[node] == node + 1:
                leaf -= 1
                if indices[leaf] >= 0:
                    memcpy(
                        values, mixed_values + indices[leaf] * value_count,
                        value_count * sizeof(double),
                    )
                else:
                    memset(values, 0, value_count * sizeof(double))
                    values[~indices[leaf]] = 1
                continue
            heavy, light = node + 1, view.subtree_end[node + 1]
            if weights[heavy] < weights[light]:
                heavy, light = light, heavy
            heavy_values = view.value + heavy * value_count
            light_values = view.value + light * value_count
            view.n_node_samples[node] = view.n_node_samples[heavy] + view.n_node_samples[light]
            weights[node] = weights[heavy] + weights[light]
            light_fraction = weights[light] / weights[node]
            for i in range(value_count):
                values[i] = heavy_values[i] + light_fraction * (light_values[i] - heavy_values[i])
            view.gain[node] = (
                (1 - light_fraction) * compute_divergence(heavy_values, values, value_count)
                + light_fraction * compute_divergence(light_values, values, value_count)
            )
            view.impurity[node] = (
                (1 - light_fraction) * view.impurity[heavy]
                + light_fraction * view.impurity[light]
                + view.gain[node]
            )
        for node in range(view.node_count):
            view.gain[node] *= weights[node] / weights[0]
