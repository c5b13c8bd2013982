"""The priority that decides between features whose best splits have the same gain.

The lowest priority wins. By default it is the index of the feature among those sampled at the
node, which is random under `max_features`. A forest's tree that searches every feature keeps them
in column order, so that children can reuse their parent's sorted lists, and randomizes only the
priorities: the tree permutes the features once, and each node reads that permutation cyclically
from a random offset in a random direction. This costs O(1) per node, and of any two features each
has the lower priority with probability 1/2.
"""

from libc.stdint cimport UINT32_MAX, UINT64_MAX, int32_t, uint32_t, uint64_t

from fasttree._core.common.arena cimport Arena, allocate_zeroed
from fasttree._core.common.rng cimport (
    apply_shuffle_step,
    bits_to_index,
    derive_split_bits,
    splitmix64,
)
from fasttree._core.common.tolerances cimport BOUND_RELATIVE_ALLOWANCE


cdef enum:
    # A node up to this size first searches the lowest-priority feature that can tie. In a larger
    # node, too few features tie for that order to save time.
    MAX_PRIORITY_ORDER_ROWS = 5

# Zero-initialized, it gives the default priorities.
cdef struct TieBreaker:
    uint32_t* ranks  # [feature]: its index in `permutation`. NULL unless ties are randomized
    int32_t* permutation  # two consecutive copies, so that a cyclic read needs no modulo
    int32_t feature_count
    uint32_t offset  # of the current node
    uint32_t reversal_mask  # all bits set if the current node reads the permutation backward


cdef inline int init_random_tie_breaker(
    TieBreaker* tie_breaker, Arena* arena, int32_t feature_count, uint64_t tree_seed
) except -1 nogil:
    # The root uses the streams below 2^32 of tree_seed, and the bootstrap uses stream 2^32.
    cdef uint64_t seed = splitmix64(tree_seed, 0x100000001ULL)
    cdef int32_t rank
    tie_breaker.feature_count = feature_count
    tie_breaker.ranks = <uint32_t*>allocate_zeroed(arena, 3 * sizeof(uint32_t) * feature_count)
    tie_breaker.permutation = <int32_t*>tie_breaker.ranks + feature_count
    for rank in range(feature_count):
        tie_breaker.permutation[rank] = rank
    for rank in range(feature_count):
        apply_shuffle_step(tie_breaker.permutation, feature_count, seed, rank)
        tie_breaker.permutation[feature_count + rank] = tie_breaker.permutation[rank]
        tie_breaker.ranks[tie_breaker.permutation[rank]] = rank
    return 0


cdef inline void sample_node_priorities(TieBreaker* tie_breaker, uint64_t node_seed) noexcept nogil:
    # The streams below feature_count belong to the random thresholds of the features.
    cdef uint64_t bits = derive_split_bits(node_seed, tie_breaker.feature_count)
    tie_breaker.offset = bits_to_index(bits, tie_breaker.feature_count)
    tie_breaker.reversal_mask = UINT32_MAX * (bits & 1)


cdef inline uint32_t get_priority(
    const TieBreaker* tie_breaker, int32_t candidate_index
) noexcept nogil:
    if tie_breaker.ranks == NULL:
        return candidate_index
    # Unsigned wraparound sorts the ranks below `offset` after all the others.
    return (tie_breaker.ranks[candidate_index] - tie_breaker.offset) ^ tie_breaker.reversal_mask


cdef inline int32_t get_candidate_at(
    const TieBreaker* tie_breaker, int32_t position
) noexcept nogil:
    """Return the candidate index at `position` in ascending order of priority."""
    if tie_breaker.ranks == NULL:
        return position
    if tie_breaker.reversal_mask:
        position = tie_breaker.feature_count - 1 - position
    return tie_breaker.permutation[tie_breaker.offset + position]


cdef inline Py_ssize_t find_lowest_priority(
    const TieBreaker* tie_breaker, const int32_t* keys, int key_shift, Py_ssize_t key_count,
    const float* upper_bounds, float minimum_bound,
) noexcept nogil:
    """Return the first i that minimizes the priority of candidate `keys[i] >> key_shift`.

    Unless `upper_bounds` is NULL, only the i with upper_bounds[i] >= minimum_bound are compared.
    The keys must ascend. Searching this candidate first lets a zero-impurity split exclude all the
    others.
    """
    cdef uint64_t minimum = UINT64_MAX, packed
    cdef Py_ssize_t i
    if tie_breaker.ranks == NULL and upper_bounds == NULL:
        return 0
    for i in range(key_count):
        # Branch-free, because comparisons of random priorities cannot be predicted.
        packed = <uint64_t>get_priority(tie_breaker, keys[i] >> key_shift) << 32 | i
        if upper_bounds != NULL:
            packed |= -<uint64_t>(upper_bounds[i] < minimum_bound)
        minimum = min(minimum, packed)
    return <uint32_t>minimum if minimum != UINT64_MAX else 0


cdef inline Py_ssize_t get_move_to_front_index(
    Py_ssize_t position, Py_ssize_t index
) noexcept nogil:
    """Return the item at `position` of 0, 1, 2, ... with `index` moved to position 0."""
    return index if position == 0 else position - (position <= index)


cdef inline float get_min_tied_bound(float maximum_bound) noexcept nogil:
    """Return the upper bound from which a feature probably ties with one of `maximum_bound`.

    Bounds are fractions of the node's impurity. If `maximum_bound` is at least 1, the result is
    below the bound of every feature that has a zero-impurity split.
    """
    return min(maximum_bound, <float>1) * <float>(1 - BOUND_RELATIVE_ALLOWANCE)
