"""Encoding of a model's schema as the "columns" field of a model file."""

import re

import numpy as np

from fasttree._core.common.array_validation import check_condition
from fasttree._core.data.feature_matrix import MAX_FEATURE_COUNT
from fasttree._input.feature_types import CategoricalType, CategoryValueType, TemporalType
from fasttree._input.schema import Schema
from fasttree._model.export_values import EXPORT_DTYPES
from fasttree._serialization.record_validation import (
    Record,
    check_distinct,
    check_supported,
    get_field,
    get_integer_field,
    get_list_field,
    get_optional_flag,
    get_optional_index_set,
    get_supported_name,
    get_typed_field,
)
from fasttree._serialization.value_codec import decode_value, encode_value

TEMPORAL_DTYPE_PATTERN = re.compile(r"(datetime|timedelta)64\[(D|h|m|[munpfa]?s)\]")


def encode_schema(schema: Schema) -> Record:
    record: Record = {
        "n_features": schema.feature_count,
        "names": None if schema.names is None else encode_value(list(schema.names)),
        "kinds": [encode_feature_type(*item) for item in schema.kinds.items()],
    }
    if schema.nanosecond_features:
        record["nanosecond_features"] = np.array(sorted(schema.nanosecond_features), np.int32)
    return record | {"missing_words": list(schema.missing_words)}


def encode_feature_type(feature: int, feature_type: CategoricalType | TemporalType) -> Record:
    record: Record = {"feature": feature, "has_zone": bool(feature_type.has_time_zone)}
    if isinstance(feature_type, TemporalType):
        return record | {"kind": "time", "dtype": feature_type.dtype}
    record |= {
        "kind": "categories",
        "levels": list(map(encode_value, feature_type.levels)),
        "is_ordered": feature_type.is_ordered,
        "is_identifier": feature_type.is_identifier,
    }
    if feature_type.unobserved_indices:
        record["unobserved"] = np.array(sorted(feature_type.unobserved_indices), np.int32)
    if (value_type := feature_type.stored_value_type) is not None:
        record["value_type"] = {
            "families": list(value_type.type_families),
            "is_time": value_type.is_temporal,
            "is_builtin": value_type.is_builtin,
            "is_number": value_type.is_numeric,
            "plain_type": value_type.export_type,
        }
    return record


def decode_schema(record: Record) -> Schema:
    feature_count, names = get_integer_field(record, "n_features", 1, MAX_FEATURE_COUNT), None
    if get_field(record, "names") is not None:
        names = decode_value(get_typed_field(record, "names", list))
        check_condition(len(names) == feature_count, "names does not match the columns")
        check_distinct(names, "names")
    feature_types = {
        get_integer_field(entry, "feature", 0, feature_count - 1): decode_feature_type(entry)
        for entry in get_list_field(record, "kinds", dict)
    }
    missing_markers = (
        get_list_field(record, "missing_words", str) if "missing_words" in record else []
    )
    nanosecond_features = get_optional_index_set(record, "nanosecond_features", feature_count)
    return Schema(feature_count, names, feature_types, tuple(missing_markers), nanosecond_features)


def decode_feature_type(record: Record) -> CategoricalType | TemporalType:
    type_name = get_supported_name(record, "kind", ("categories", "time"), "feature type")
    has_time_zone = get_typed_field(record, "has_zone", bool)
    if type_name == "time":
        dtype = get_typed_field(record, "dtype", str)
        check_condition(TEMPORAL_DTYPE_PATTERN.fullmatch(dtype), f"{dtype!r} is not a time dtype")
        return TemporalType(dtype, has_time_zone)
    categories = tuple(decode_value(get_typed_field(record, "levels", list)))
    stored_categories = [category for category in categories if category is not None]
    check_distinct(stored_categories, "levels")
    value_type = None
    if len(stored_categories) < len(categories):
        value_type = decode_category_value_type(get_typed_field(record, "value_type", dict))
    unobserved = get_optional_index_set(record, "unobserved", len(categories))
    is_ordered = get_optional_flag(record, "is_ordered")
    is_identifier = get_optional_flag(record, "is_identifier")
    check_condition(
        not (is_identifier and (categories or is_ordered)), "an identifier column has categories"
    )
    return CategoricalType(
        categories, has_time_zone, is_ordered, is_identifier, unobserved, value_type
    )


def decode_category_value_type(record: Record) -> CategoryValueType:
    type_families = get_list_field(record, "families", str)
    check_condition(type_families, "families is empty")
    export_type = get_typed_field(record, "plain_type", str)
    if not TEMPORAL_DTYPE_PATTERN.fullmatch(export_type):
        check_supported(export_type, EXPORT_DTYPES, "category type")
    return CategoryValueType(
        tuple(type_families),
        get_typed_field(record, "is_time", bool),
        get_typed_field(record, "is_builtin", bool),
        get_typed_field(record, "is_number", bool),
        export_type,
    )
