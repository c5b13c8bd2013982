"""The sampling of a node's candidate features, for the CART, boosting and distributed builders.

A sample is a prefix of an array of features, which a partial Fisher-Yates shuffle reorders. A
feature's position in that prefix is its candidate index. The shuffle depends only on the node's
seed, so the sample does not depend on the order in which the nodes are built.
"""

from libc.stdint cimport int32_t, uint64_t

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.rng cimport apply_shuffle_step
from fasttree._core.splitter.split_search cimport SplitSearch


cdef inline int32_t* allocate_feature_order(
    Arena* arena, Py_ssize_t feature_count
) except NULL nogil:
    """Return the array 0, 1, ..., feature_count - 1."""
    cdef int32_t* features = <int32_t*>allocate_zeroed(arena, feature_count * sizeof(int32_t))
    cdef Py_ssize_t feature
    for feature in range(feature_count):
        features[feature] = feature
    return features


cdef inline void sample_features(
    int32_t* features, Py_ssize_t feature_count, uint64_t seed, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    """Extend the sample `features[:start]` to `features[:end]`, without replacement."""
    cdef Py_ssize_t candidate_index
    for candidate_index in range(start, end):
        apply_shuffle_step(features, feature_count, seed, candidate_index)


cdef inline bint needs_more_features(
    const SplitSearch* search, int32_t sampled_count, int32_t feature_count
) noexcept nogil:
    """Return whether to sample again. Sampling goes past max_features until a split is valid."""
    return search.best_split.gain < 0 and sampled_count < feature_count


cdef inline int32_t extend_feature_sample(
    const SplitSearch* search, int32_t* features, int32_t sampled_count, int32_t feature_count
) noexcept nogil:
    """Sample the next features of the node being searched, and return the new sample size.

    The first call samples max_features features, and each later call one. If max_features includes
    all features, they keep their order.
    """
    cdef int32_t max_features = search.parameters.max_features
    cdef int32_t end = max(sampled_count + 1, max_features)
    if max_features < feature_count:
        sample_features(features, feature_count, search.node.seed, sampled_count, end)
    return end


cdef inline void restore_feature_order(
    int32_t* features, Py_ssize_t feature_count, uint64_t seed, Py_ssize_t sampled_count
) noexcept nogil:
    """Undo `sample_features` in time proportional to `sampled_count`."""
    cdef Py_ssize_t candidate_index
    for candidate_index in range(sampled_count - 1, -1, -1):
        apply_shuffle_step(features, feature_count, seed, candidate_index)
