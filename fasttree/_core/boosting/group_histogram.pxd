"""Histograms over feature groups, which feature_groups.py describes."""

from libc.stdint cimport int32_t, uint8_t

from fasttree._core.common.array_pointers cimport (
    UNSIGNED_KIND,
    get_int32_data,
    get_intp_data,
    get_matrix_data,
    get_uint8_data,
)
from fasttree._core.common.enums cimport MAX_BIN_COUNT
from fasttree._core.statistics.histogram cimport HistogramLayout, accumulate_bin
from fasttree._core.statistics.target_sums cimport GradientPair


# The arrays of FeatureGroups.
cdef struct FeatureGroupsView:
    HistogramLayout layout  # each of its features is a group
    const Py_ssize_t* member_offsets
    const int32_t* member_features
    const int32_t* group_by_feature
    const uint8_t* sorted_group_bins
    const int32_t* feature_bin_ends


cdef inline FeatureGroupsView make_feature_groups_view(groups, Py_ssize_t row_count) except *:
    cdef Py_ssize_t group_count = groups.by_row.shape[1]
    cdef Py_ssize_t feature_count = len(groups.member_features)
    cdef Py_ssize_t table_size = feature_count * MAX_BIN_COUNT
    cdef const uint8_t* by_row = <const uint8_t*>get_matrix_data(
        groups.by_row, row_count, group_count, UNSIGNED_KIND, 1, "by_row"
    )
    return FeatureGroupsView(
        HistogramLayout(
            by_row, groups.by_row.strides[0], group_count,
            get_intp_data(groups.histogram_offsets, group_count + 1, "histogram_offsets"), NULL,
        ),
        get_intp_data(groups.member_offsets, group_count + 1, "member_offsets"),
        get_int32_data(groups.member_features, feature_count, "member_features"),
        get_int32_data(groups.group_by_feature, feature_count, "group_by_feature"),
        get_uint8_data(groups.sorted_group_bins, table_size, "sorted_group_bins"),
        get_int32_data(groups.feature_bin_ends, table_size, "feature_bin_ends"),
    )


cdef inline const GradientPair* extract_feature_histogram(
    const FeatureGroupsView* groups, const GradientPair* histogram, Py_ssize_t feature,
    Py_ssize_t bin_count, GradientPair* scratch,
) noexcept nogil:
    """Return the bins of `feature`. If its group has other members, they are built in `scratch`."""
    cdef Py_ssize_t group = groups.group_by_feature[feature], start = 0, bin_index, i
    cdef const GradientPair* group_bins = histogram + groups.layout.bin_offsets[group]
    cdef const uint8_t* order = groups.sorted_group_bins + feature * MAX_BIN_COUNT
    cdef const int32_t* ends = groups.feature_bin_ends + feature * MAX_BIN_COUNT
    cdef GradientPair total
    if groups.member_offsets[group + 1] - groups.member_offsets[group] == 1:
        return group_bins
    for bin_index in range(bin_count):
        total = GradientPair(0, 0)
        for i in range(start, ends[bin_index]):
            accumulate_bin(&total, group_bins + order[i])
        scratch[bin_index], start = total, ends[bin_index]
    return scratch
