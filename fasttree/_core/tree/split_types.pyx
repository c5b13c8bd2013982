"""Export SplitType to Python, with the vectorized form of `classify_split`."""

from libc.stdint cimport int32_t, uint8_t

from fasttree._core.common.array_pointers cimport (
    get_float64_data,
    get_int32_data,
    get_uint8_data,
    get_writable_uint8_data,
)

import numpy as np


def get_split_types(features, thresholds, feature_kinds):
    """Return the SplitType of each node as a uint8 array."""
    cdef Py_ssize_t node_count = len(features), feature_count = len(feature_kinds), node
    split_types = np.empty(node_count, np.uint8)
    cdef const int32_t* feature_data = get_int32_data(features, node_count, "features")
    cdef const double* threshold_data = get_float64_data(thresholds, node_count, "thresholds")
    cdef const uint8_t* kind_data = get_uint8_data(feature_kinds, feature_count, "feature_kinds")
    cdef uint8_t* type_data = get_writable_uint8_data(split_types, node_count, "split_types")
    for node in range(node_count):
        if feature_data[node] >= feature_count:
            raise ValueError(
                f"features must be less than {feature_count}, got {feature_data[node]}."
            )
        type_data[node] = classify_split(feature_data[node], threshold_data[node], kind_data)
    return split_types
