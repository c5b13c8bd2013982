"""The candidate features of a boosted node: a sample of those that `interaction_cst` allows."""

from libc.math cimport ceil
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memset

from fasttree._core.boosting.boosting_node cimport BoostingNode
from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.array_pointers cimport get_uint8_data
from fasttree._core.splitter.feature_sampling cimport sample_features


cdef struct FeatureSampler:
    Py_ssize_t feature_count
    double feature_fraction  # of the allowed features
    Py_ssize_t max_path_features  # distinct features on a path from the root
    const uint8_t* interaction_sets  # [set][feature], or NULL; one set must contain the entire path
    Py_ssize_t interaction_set_count
    uint8_t* is_allowed  # [feature], scratch
    int32_t* candidate_features  # scratch


cdef inline int init_feature_sampler(
    FeatureSampler* sampler, Arena* arena, Py_ssize_t feature_count, parameters
) except -1:
    interaction_sets = parameters.interaction_sets
    sampler.feature_count = feature_count
    sampler.feature_fraction = parameters.feature_fraction
    sampler.max_path_features = parameters.max_path_features
    sampler.interaction_set_count = 0 if interaction_sets is None else len(interaction_sets)
    sampler.interaction_sets = get_uint8_data(
        interaction_sets, sampler.interaction_set_count * feature_count, "interaction_sets",
        allow_none=True,
    )
    sampler.is_allowed = <uint8_t*>allocate_zeroed(arena, feature_count)
    sampler.candidate_features = <int32_t*>allocate_zeroed(arena, feature_count * sizeof(int32_t))
    return 0


cdef inline bint contains_path_features(
    const uint8_t* interaction_set, const BoostingNode* node
) noexcept nogil:
    """Return whether `interaction_set` contains the split features of all ancestors of `node`."""
    while node.parent != NULL and interaction_set[node.parent.split_feature]:
        node = node.parent
    return node.parent == NULL


cdef inline void mark_allowed_features(
    const FeatureSampler* sampler, const BoostingNode* node
) noexcept nogil:
    cdef uint8_t* is_allowed = sampler.is_allowed
    cdef Py_ssize_t feature_count = sampler.feature_count, path_feature_count = 0, i, feature
    cdef const uint8_t* interaction_set
    memset(is_allowed, 0, feature_count)
    if sampler.interaction_sets != NULL:
        for i in range(sampler.interaction_set_count):
            interaction_set = sampler.interaction_sets + i * feature_count
            if contains_path_features(interaction_set, node):
                for feature in range(feature_count):
                    is_allowed[feature] |= interaction_set[feature]
        return
    while node.parent != NULL and sampler.max_path_features < feature_count:
        node = node.parent
        path_feature_count += not is_allowed[node.split_feature]
        is_allowed[node.split_feature] = True
    if path_feature_count < sampler.max_path_features:
        memset(is_allowed, 1, feature_count)


cdef inline void sample_allowed_features(
    const FeatureSampler* sampler, const BoostingNode* node, int32_t* candidate_indices
) noexcept nogil:
    """Write each feature's position in the sample, or -1 if it is not sampled."""
    cdef int32_t* candidates = sampler.candidate_features
    cdef Py_ssize_t allowed_count = 0, feature, candidate_index
    mark_allowed_features(sampler, node)
    for feature in range(sampler.feature_count):
        candidate_indices[feature], candidates[allowed_count] = -1, feature
        allowed_count += sampler.is_allowed[feature]
    cdef Py_ssize_t sampled_count = <Py_ssize_t>ceil(sampler.feature_fraction * allowed_count)
    if sampler.feature_fraction < 1:
        sample_features(candidates, allowed_count, node.base.seed, 0, sampled_count)
    for candidate_index in range(sampled_count):
        candidate_indices[candidates[candidate_index]] = candidate_index
