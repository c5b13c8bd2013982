"""Choose a feature's bin edges from a sorted sample of its non-missing sort keys.

An edge is the maximum sort key of its bin. CART's bins only bound the gain, and are refined to find
exact thresholds, so their edges are sampled values. Boosting's edges are its only thresholds, so
they are midpoints between sampled values.
"""

from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset

from fasttree._core.common.array_pointers cimport FLOAT_KIND
from fasttree._core.data.column cimport (
    ColumnView,
    category_to_sort_key,
    float_to_sort_key,
    get_max_non_missing_key,
)
from fasttree._core.data.threshold cimport compute_threshold


cdef enum:
    MAX_GUARD_EDGES = 8  # in a column of few values, a value with over 1/8 of the rows is frequent
    MAX_BIN_IMBALANCE = 4  # the weight of a bin of infrequent values, relative to the mean weight


cdef inline Py_ssize_t find_run_end(
    const int64_t* sort_keys, Py_ssize_t start, Py_ssize_t key_count
) noexcept nogil:
    """Return the first index after `start` whose key differs from sort_keys[start]."""
    cdef Py_ssize_t end = start + 1
    while end < key_count and sort_keys[end] == sort_keys[start]:
        end += 1
    return end


cdef inline Py_ssize_t choose_cart_edges(
    const ColumnView* column, const int64_t* sorted_keys, Py_ssize_t key_count,
    Py_ssize_t max_bin_count, int64_t* edges,
) noexcept nogil:
    """Write the edges of bins with about equal row counts, and return the number of edges.

    A frequent value gets a guard edge just below it, so that its bin cannot contain a value that
    the sample missed.
    """
    cdef Py_ssize_t max_edge_count = max_bin_count - 2, value_count = 0, edge_count = 0
    cdef Py_ssize_t keys_per_bin = 1, min_frequent_count = key_count // MAX_GUARD_EDGES + 1
    cdef Py_ssize_t binned_count = 0, start = 0, end, i
    cdef int64_t sort_key
    for i in range(key_count):
        value_count += i == 0 or sorted_keys[i] != sorted_keys[i - 1]
    while start < key_count:
        if start == binned_count and value_count + MAX_GUARD_EDGES > max_edge_count:
            keys_per_bin = (key_count - binned_count - 1) // (max_edge_count - edge_count) + 1
            min_frequent_count = 2 * keys_per_bin
        sort_key, end = sorted_keys[start], find_run_end(sorted_keys, start, key_count)
        if end - start >= min_frequent_count and sort_key > INT64_MIN:
            if edge_count == 0 or edges[edge_count - 1] < sort_key - 1:
                edges[edge_count] = sort_key - 1
                edge_count += 1
        if end - binned_count >= keys_per_bin:
            edges[edge_count] = sort_key
            edge_count += 1
            binned_count = end
        start = end
    if edge_count == 0 or edges[edge_count - 1] < get_max_non_missing_key(column):
        edges[edge_count] = get_max_non_missing_key(column)
        edge_count += 1
    return edge_count


cdef inline Py_ssize_t choose_category_edges(
    const ColumnView* column, Py_ssize_t max_bin_count, int64_t* edges
) noexcept nogil:
    """Write one edge per category, and return the number of edges.

    If there are too many categories, there is one bin, and nodes read the column itself.
    """
    cdef Py_ssize_t category
    cdef Py_ssize_t edge_count = (
        column.category_count if column.category_count < max_bin_count else 1
    )
    for category in range(edge_count - 1):
        edges[category] = category_to_sort_key(category)
    edges[edge_count - 1] = get_max_non_missing_key(column)
    return edge_count


cdef inline bint mark_multivalued_bins(
    const int64_t* sorted_keys, Py_ssize_t key_count, const int64_t* edges, Py_ssize_t edge_count,
    int32_t* is_multivalued,
) noexcept nogil:
    """Mark the bins with several values in the sample, and return whether any bin stays unmarked.

    If at most 1/64 of the sample is in single-value bins, all bins are marked, since checking those
    bins against every row would cost more than it saves.
    """
    cdef Py_ssize_t i, bin_index = 0, single_value_count = 0
    for i in range(key_count):
        while edges[bin_index] < sorted_keys[i]:
            bin_index += 1
        if sorted_keys[i] != edges[bin_index]:
            is_multivalued[bin_index] = -1
        single_value_count += is_multivalued[bin_index] == 0
    if single_value_count * 64 > key_count:
        return True
    memset(is_multivalued, 255, edge_count * sizeof(int32_t))
    return False


cdef inline int64_t compute_threshold_key(
    const ColumnView* column, int64_t lower_key, int64_t upper_key
) noexcept nogil:
    """Return the maximum sort key that goes left at the threshold between two sort keys."""
    if column.dtype_kind == FLOAT_KIND:
        return float_to_sort_key(compute_threshold(column, lower_key, upper_key))
    return lower_key + <int64_t>((<uint64_t>upper_key - <uint64_t>lower_key) // 2)


cdef inline int64_t get_range_weight(
    const int64_t* cumulative_weights, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    if cumulative_weights == NULL:
        return end - start
    return cumulative_weights[end] - cumulative_weights[start]


cdef inline Py_ssize_t choose_boosting_edges(
    const ColumnView* column, const int64_t* sorted_keys, const int64_t* cumulative_weights,
    Py_ssize_t key_count, Py_ssize_t max_bins, int64_t* edges, int64_t* neighbors,
    bint* has_bin_per_value,
) noexcept nogil:
    """Write the edges and their neighbor values, and return the number of bins.

    A value with more than 1 / max_bins of the weight is frequent, and ends a bin. The other values
    are divided evenly among the remaining bins. cumulative_weights[i] is the weight of
    sorted_keys[:i], and NULL means that every weight is 1.
    """
    cdef int64_t total_weight = get_range_weight(cumulative_weights, 0, key_count)
    cdef int64_t min_frequent_weight = total_weight // max_bins + 1
    cdef int64_t infrequent_weight = 0, bin_weight = 0, weight, next_weight = 0
    cdef Py_ssize_t value_count = 0, frequent_count = 0, bin_count = 0, remaining_bin_count
    cdef Py_ssize_t start = 0, end, next_end = 0
    cdef bint can_isolate_frequent_value
    while start < key_count:
        end = find_run_end(sorted_keys, start, key_count)
        weight = get_range_weight(cumulative_weights, start, end)
        if start == 0:
            next_end, next_weight = end, weight
        value_count += 1
        frequent_count += weight >= min_frequent_weight
        infrequent_weight += weight if weight < min_frequent_weight else 0
        start = end
    has_bin_per_value[0] = value_count <= max_bins
    while value_count > 1 and bin_count < max_bins - 1:
        end, weight = next_end, next_weight
        next_end = find_run_end(sorted_keys, end, key_count)
        next_weight = get_range_weight(cumulative_weights, end, next_end)
        value_count -= 1
        frequent_count -= weight >= min_frequent_weight
        bin_weight += weight if weight < min_frequent_weight else 0
        remaining_bin_count = max_bins - bin_count - frequent_count
        # Ending a bin before each frequent value could leave too few for the values after it.
        can_isolate_frequent_value = (
            infrequent_weight - bin_weight
            <= (remaining_bin_count - 1) * MAX_BIN_IMBALANCE * min_frequent_weight
        )
        if (
            value_count < max_bins - bin_count
            or weight >= min_frequent_weight
            or next_weight >= min_frequent_weight and can_isolate_frequent_value
            or remaining_bin_count > 0 and bin_weight * remaining_bin_count >= infrequent_weight
        ):
            neighbors[2 * bin_count] = sorted_keys[end - 1]
            neighbors[2 * bin_count + 1] = sorted_keys[end]
            edges[bin_count] = compute_threshold_key(column, sorted_keys[end - 1], sorted_keys[end])
            bin_count += 1
            infrequent_weight -= bin_weight
            bin_weight = 0
    edges[bin_count] = get_max_non_missing_key(column)
    neighbors[2 * bin_count] = sorted_keys[key_count - 1] if key_count else INT64_MAX
    neighbors[2 * bin_count + 1] = INT64_MAX
    neighbors[2 * bin_count + 2] = INT64_MAX  # the key of the missing bin
    return bin_count + 1


cdef inline void mark_unsampled_values(
    const int64_t* sort_keys, const uint8_t* bin_indices, Py_ssize_t row_count,
    const int64_t* neighbors, uint8_t* is_unsampled, uint8_t* has_unsampled,
) noexcept nogil:
    """For a feature with a bin per sampled value, mark the rows that have another value."""
    cdef int64_t difference = 0
    cdef Py_ssize_t i
    for i in range(row_count):
        difference |= sort_keys[i] ^ neighbors[2 * bin_indices[i]]
    if difference:
        has_unsampled[0] = True  # a benign race: all threads write the same value
        for i in range(row_count):
            is_unsampled[i] |= sort_keys[i] != neighbors[2 * bin_indices[i]]
