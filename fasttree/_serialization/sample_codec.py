"""Encoding of the samplers from which a forest's `estimators_samples_` is computed."""

import numpy as np

from fasttree._core.common.array_validation import check_condition, check_value_range
from fasttree._core.data.feature_matrix import MAX_ROW_COUNT
from fasttree._core.data.sampling import AllRowsSampler, BootstrapSampler, TargetFingerprint
from fasttree._serialization.record_validation import (
    Record,
    get_array_field,
    get_field,
    get_integer_field,
    get_optional_flag,
    get_typed_field,
)
from fasttree._utils.parameter_validation import MAX_BOOTSTRAP_SIZE

TrainingSample = BootstrapSampler | AllRowsSampler
MAX_CHECKSUM = 2**32 - 1


def encode_training_sample(sample: TrainingSample) -> Record:
    record: Record = {
        "n_rows": int(sample.row_count),
        "rows": sample.selected_rows,
        "bootstrap": None,
    }
    if isinstance(sample, BootstrapSampler):
        record["bootstrap"] = {
            "n_draws": sample.sample_size,
            "n_table_rows": sample.fingerprint.matrix_row_count,
            "targets_checksum": sample.fingerprint.checksum,
            "running_shares": sample.weight_cdf,
        }
        if sample.heavy_rows is not None:
            record["bootstrap"]["excludes_heavy_rows"] = True
    return record


def decode_training_sample(record: Record) -> TrainingSample:
    row_count = get_integer_field(record, "n_rows", 1, MAX_ROW_COUNT)
    is_bootstrap = get_field(record, "bootstrap") is not None
    rows = None
    if get_field(record, "rows") is not None:
        rows = get_array_field(record, "rows", np.uint32, row_count if is_bootstrap else None)
        rows = rows.astype(np.uint32)
    if not is_bootstrap:
        return AllRowsSampler(rows, row_count)
    bootstrap = get_typed_field(record, "bootstrap", dict)
    matrix_row_count = get_integer_field(
        bootstrap, "n_table_rows", row_count, row_count if rows is None else MAX_ROW_COUNT
    )
    if rows is not None:
        check_value_range(rows, "rows", 0, matrix_row_count - 1)
    weight_cdf = None
    if get_field(bootstrap, "running_shares") is not None:
        weight_cdf = get_array_field(bootstrap, "running_shares", np.float64, row_count)
        weight_cdf = weight_cdf.astype(np.float64)
        check_value_range(weight_cdf, "running_shares", 0, 1)
        is_cdf = weight_cdf[-1] == 1 and (np.diff(weight_cdf) >= 0).all()
        check_condition(is_cdf, "running_shares is not a cumulative distribution")
    checksum = get_integer_field(bootstrap, "targets_checksum", 0, MAX_CHECKSUM)
    return BootstrapSampler(
        rows,
        row_count,
        get_integer_field(bootstrap, "n_draws", 1, MAX_BOOTSTRAP_SIZE),
        weight_cdf,
        TargetFingerprint(matrix_row_count, checksum),
        excludes_heavy_rows=get_optional_flag(bootstrap, "excludes_heavy_rows"),
    )
