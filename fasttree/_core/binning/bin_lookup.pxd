"""Find the bin indices of values, given a feature's bin edges.

The range of the edges is divided into slots of equal width. A lookup table gives the first bin that
overlaps a value's slot, and a short branchless binary search among the slot's edges finds the bin.
"""

from libc.math cimport isfinite
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from fasttree._core.common.enums cimport MAX_BIN_COUNT
from fasttree._core.data.column cimport (
    ColumnView,
    flip_negative_bits,
    prefetch_element,
    sort_key_to_value,
)


cdef enum:
    BINNING_BATCH_ROWS = 256
    LOOKUP_SLOT_COUNT = 4096

cdef struct BinLookupTable:
    double origin
    double slots_per_unit
    int initial_search_step  # a power of two; 1 if no slot has more than one edge
    bint has_single_value_bins
    uint8_t first_bin_by_slot[LOOKUP_SLOT_COUNT + 1]  # the extra slot is for missing values
    int64_t edges[2 * MAX_BIN_COUNT]  # see edge_t; padded, so the search needs no range check

# The search compares sort keys, or float64 values after `convert_edges_to_floats`.
ctypedef fused edge_t:
    int64_t
    double


cdef inline int32_t compute_lookup_slot(
    double value, double origin, double slots_per_unit
) noexcept nogil:
    """Return the slot of `value`, or LOOKUP_SLOT_COUNT if it is NaN."""
    cdef float slot = (value - origin) * slots_per_unit, last_slot = LOOKUP_SLOT_COUNT - 1
    cdef bint is_non_missing = slot == slot
    cdef int32_t bits, last_bits
    memcpy(&bits, &slot, sizeof(bits))
    memcpy(&last_bits, &last_slot, sizeof(bits))
    # Positive floats have the order of their bits, and an integer clamp takes fewer instructions.
    bits = min(max(bits, 0), last_bits)
    memcpy(&slot, &bits, sizeof(bits))
    return <int32_t>slot if is_non_missing else LOOKUP_SLOT_COUNT


cdef inline void build_bin_lookup_table(
    BinLookupTable* lookup, const ColumnView* column, const int64_t* edges, Py_ssize_t edge_count
) noexcept nogil:
    cdef Py_ssize_t inner_count = edge_count - 1, low = 0, high = inner_count - 2, i
    cdef Py_ssize_t filled_count = 0, slot, slot_edge_count = 0, max_slot_edge_count = 0
    cdef double value
    for i in range(2 * MAX_BIN_COUNT):
        lookup.edges[i] = edges[i] if i < edge_count else INT64_MAX
    while low < high and not isfinite(sort_key_to_value(column, edges[low])):
        low += 1
    # With many edges, the last inner one is excluded: the sample's maximum would widen the slots.
    if high - low < 16:
        high += 1
    lookup.origin, lookup.slots_per_unit = 0, 1
    if low < high and isfinite(sort_key_to_value(column, edges[low])):
        # The last slot is reserved for larger values, since two edges in it cost a search step.
        lookup.origin = sort_key_to_value(column, edges[low])
        value = (LOOKUP_SLOT_COUNT - 2) / (sort_key_to_value(column, edges[high]) - lookup.origin)
        lookup.slots_per_unit = value if isfinite(value) and value > 0 else 1
    for i in range(inner_count):
        value = sort_key_to_value(column, edges[i])
        slot = 0
        if value == value:  # the guard edge below -infinity converts to NaN
            slot = compute_lookup_slot(value, lookup.origin, lookup.slots_per_unit)
        slot_edge_count = slot_edge_count + 1 if slot < filled_count else 1
        max_slot_edge_count = max(max_slot_edge_count, slot_edge_count)
        memset(lookup.first_bin_by_slot + filled_count, i, slot + 1 - filled_count)
        filled_count = slot + 1
    memset(lookup.first_bin_by_slot + filled_count, inner_count, LOOKUP_SLOT_COUNT - filled_count)
    lookup.first_bin_by_slot[LOOKUP_SLOT_COUNT] = edge_count
    lookup.initial_search_step = 1
    while 2 * lookup.initial_search_step <= max_slot_edge_count:
        lookup.initial_search_step *= 2


cdef inline void convert_edges_to_floats(BinLookupTable* lookup) noexcept nogil:
    """Convert the edges to float64, so that a float column can be binned without sort keys.

    The padding becomes NaN, which no value exceeds.
    """
    cdef Py_ssize_t i
    for i in range(2 * MAX_BIN_COUNT):
        lookup.edges[i] = flip_negative_bits(lookup.edges[i])


cdef inline void prefetch_column_batch(
    const ColumnView* column, Py_ssize_t start, size_t feature
) noexcept nogil:
    """Prefetch every eighth row of a batch, starting at an offset that depends on `feature`.

    Eight adjacent features cover all rows of a row-major matrix, which spreads out the prefetches.
    """
    cdef Py_ssize_t i = feature % 8
    while i < BINNING_BATCH_ROWS:
        prefetch_element(column, start + i)
        i += 8


cdef inline void find_bin_indices(
    const BinLookupTable* lookup, const edge_t* sort_keys, const double* values,
    Py_ssize_t row_count, uint8_t* bin_indices,
) noexcept nogil:
    """Write the bin indices of at most BINNING_BATCH_ROWS values."""
    cdef int32_t slots[BINNING_BATCH_ROWS]
    cdef const edge_t* edges = <const edge_t*>&lookup.edges[0]
    cdef double origin = lookup.origin, slots_per_unit = lookup.slots_per_unit
    cdef Py_ssize_t i, bin_index, step = lookup.initial_search_step
    for i in range(row_count):
        slots[i] = compute_lookup_slot(values[i], origin, slots_per_unit)
    if step == 1:  # the usual case, in which a constant step saves a third of the time
        for i in range(row_count):
            bin_index = lookup.first_bin_by_slot[slots[i]]
            bin_indices[i] = bin_index + (edges[bin_index] < sort_keys[i])
        return
    for i in range(row_count):
        bin_index = lookup.first_bin_by_slot[slots[i]]
        bin_indices[i] = bin_index + step * (edges[bin_index + step - 1] < sort_keys[i])
    while step > 1:
        step //= 2
        for i in range(row_count):
            bin_index = bin_indices[i]
            bin_indices[i] = bin_index + step * (edges[bin_index + step - 1] < sort_keys[i])
