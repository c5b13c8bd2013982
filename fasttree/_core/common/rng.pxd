"""Counter-based random numbers.

Each node has a seed that is derived from its parent's seed, and each random number is a hash of a
seed and an index. The results therefore do not depend on the order in which nodes are built.
"""

from libc.stdint cimport int32_t, int64_t, uint64_t


cdef inline uint64_t splitmix64(uint64_t state, uint64_t index) noexcept nogil:
    """Return output `index` of the SplitMix64 generator whose initial state is `state`."""
    state += (index + 1) * 0x9E3779B97F4A7C15ULL
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9ULL
    state = (state ^ (state >> 27)) * 0x94D049BB133111EBULL
    return state ^ (state >> 31)


cdef inline Py_ssize_t bits_to_index(uint64_t bits, uint64_t size) noexcept nogil:
    """Convert random bits to an integer in range(size), for size < 2 ** 32."""
    return ((bits >> 32) * size + ((bits & 0xFFFFFFFFU) * size >> 32)) >> 32


cdef inline double bits_to_uniform(uint64_t bits) noexcept nogil:
    """Convert the upper 53 random bits to a float in [0, 1)."""
    return <int64_t>(bits >> 11) / 2.0 ** 53


cdef inline uint64_t derive_child_seed(uint64_t node_seed, bint is_right_child) noexcept nogil:
    return splitmix64(~node_seed, is_right_child)


cdef inline uint64_t derive_split_bits(uint64_t node_seed, int32_t candidate_index) noexcept nogil:
    """Return the random bits that select the random split of a sampled feature."""
    return splitmix64(~node_seed, 2 + candidate_index)


cdef inline void apply_shuffle_step(
    int32_t* features, Py_ssize_t feature_count, uint64_t node_seed, Py_ssize_t candidate_index
) noexcept nogil:
    """Apply one swap of a Fisher-Yates shuffle. Repeating the swaps in reverse undoes them."""
    cdef Py_ssize_t swap_index = candidate_index + bits_to_index(
        splitmix64(node_seed, candidate_index), feature_count - candidate_index
    )
    cdef int32_t feature = features[swap_index]
    features[swap_index] = features[candidate_index]
    features[candidate_index] = feature
