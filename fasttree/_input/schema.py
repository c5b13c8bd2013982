"""The schema of a model's input columns: its inference in fit, and its use on other data."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.thread_pool import ThreadPool, choose_thread_count
from fasttree._core.data.feature_matrix import ColumnArray, FeatureMatrix
from fasttree._input.columns import InputColumn, TemporalColumn
from fasttree._input.feature_types import (
    CategoricalType,
    FeatureType,
    TemporalType,
    convert_to_feature_type,
    encode_identifier_column,
)
from fasttree._input.sources import (
    InputSource,
    get_records,
    has_float16_dictionary,
    is_kernel_ready_matrix,
    open_input,
    open_records_for_prediction,
)
from fasttree._input.type_inference import (
    DEFAULT_INFERENCE_OPTIONS,
    InferenceOptions,
    infer_feature_type,
)
from fasttree._utils.pickle_support import export_from_storage
from fasttree.exceptions import warn_caller

# Converting shorter columns is dominated by Python code, which holds the GIL.
MIN_PARALLEL_ROW_COUNT = 20_000


@export_from_storage
@dataclass(frozen=True)
class Schema:
    """The names and types of the columns that a model was fitted with: its `schema_`.

    Attributes
    ----------
    feature_count : int
        The number of columns.
    names : list or None
        The column names, which need not be strings, or None if X had none.
    kinds : dict of int to CategoricalType or TemporalType
        The type of each non-numeric feature, by column index. A categorical type lists its
        categories in `levels`.
    missing_words : tuple of str
        The strings that marked a missing value in the file that the command line read. They are
        not applied to data in memory, which has its native missing values.
    nanosecond_features : frozenset of int
        The duration features that their data frame library writes to SQLite in nanoseconds,
        whatever their unit.
    """

    feature_count: int
    names: list[Hashable] | None
    kinds: dict[int, CategoricalType | TemporalType]
    missing_words: tuple[str, ...] = field(default=(), compare=False)
    nanosecond_features: frozenset[int] = field(default=frozenset(), compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "n_features": self.feature_count,
            "names": self.names,
            "kinds": self.kinds,
            "missing_words": self.missing_words,
            "nanosecond_features": self.nanosecond_features,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        keys = "n_features", "names", "kinds", "missing_words", "nanosecond_features"
        Schema.__init__(self, *(state[key] for key in keys))

    def get_feature_name(self, feature: int) -> Hashable:
        return f"x{feature}" if self.names is None else self.names[feature]

    def format_column_label(self, feature: int) -> str:
        """Return the `column_label` by which error messages refer to `feature`: "Column 'age'"."""
        return f"Column {feature if self.names is None else self.names[feature]!r}"

    @property
    def identifier_features(self) -> list[int]:
        """The indices of the features that are ignored because they identify rows."""
        return [
            feature for feature, feature_type in self.kinds.items() if feature_type.is_identifier
        ]

    def convert_input(self, X: Any, estimator_name: str, n_jobs: int | None) -> FeatureMatrix:
        """Return `X` as the kernels read it.

        Columns are matched by name if both the schema and `X` have names, and otherwise by index.
        A caller that passes an `InputSource` is responsible for calling `check_feature_names`.
        """
        if not self.kinds and is_kernel_ready_matrix(X, self.feature_count):
            if self.names is not None:
                self.check_feature_names(None, estimator_name)
            return FeatureMatrix(X)
        source = self.open_source(X)
        column_indices = self.find_column_indices(source, estimator_name)
        if (source.names is None) != (self.names is None) and not isinstance(X, InputSource):
            self.check_feature_names(source.names, estimator_name)
        if source.matrix is not None and not self.kinds and isinstance(column_indices, range):
            return FeatureMatrix(source.matrix)

        return self.convert_source(source, column_indices, n_jobs)

    def convert_source(
        self,
        source: InputSource,
        column_indices: Sequence[int],
        n_jobs: int | None,
        convert_categorical: Callable[[InputColumn, int, str], ColumnArray] | None = None,
    ) -> FeatureMatrix:
        """Convert column `column_indices[feature]` of `source` to the type of each feature.

        Identifier columns are not read. `convert_categorical(column, feature, column_label)`
        replaces the conversion of the other categorical features.
        """

        def convert(feature: int) -> ColumnArray:
            feature_type = self.kinds.get(feature)
            if feature_type is not None and feature_type.is_identifier:
                return encode_identifier_column(source.row_count)
            column_label = self.format_column_label(feature)
            column = source.read_column(column_indices[feature], column_label)
            if convert_categorical is not None and isinstance(feature_type, CategoricalType):
                return convert_categorical(column, feature, column_label)
            return convert_to_feature_type(column, feature_type, column_label)

        return convert_columns(convert, source.row_count, self.feature_count, n_jobs)

    def check_feature_names(self, names: list[Hashable] | None, estimator_name: str) -> None:
        """Issue scikit-learn's warning if only the schema, or only X, has feature names."""
        if names is None and are_feature_names(self.names):
            warn_caller(
                f"X does not have valid feature names, but {estimator_name} was fitted with "
                "feature names"
            )
        elif self.names is None and are_feature_names(names):
            warn_caller(
                f"X has feature names, but {estimator_name} was fitted without feature names"
            )

    def warn_about_identifiers(self) -> None:
        for feature in self.identifier_features:
            warn_caller(
                f"{self.format_column_label(feature)} has a different value in almost every row, "
                "so it is left out as an identifier. List it in categorical_features to use it, "
                "or drop it."
            )

    def open_source(self, X: Any) -> InputSource:
        """Open `X` for prediction."""
        if (records := get_records(X)) is not None:
            return open_records_for_prediction(records, self.names)
        # A few rows are read as Python objects, in which times would lose their nanoseconds.
        is_builtin = all(feature_type.has_builtin_values for feature_type in self.kinds.values())
        if is_builtin and any(
            feature_type.has_float_values for feature_type in self.kinds.values()
        ):
            is_builtin = not has_float16_dictionary(X)
        return open_input(X, self.names if is_builtin else None)

    def find_column_indices(self, source: InputSource, estimator_name: str) -> Sequence[int]:
        """Return the index in `source` of the column for each feature."""
        if self.names is None or source.names is None or self.names == source.names:
            if source.shape[1] != self.feature_count:
                raise ValueError(
                    f"X has {source.shape[1]} features, but {estimator_name} is expecting "
                    f"{self.feature_count} features as input."
                )
            return range(self.feature_count)
        column_indices = {name: index for index, name in enumerate(source.names)}
        if missing_names := [name for name in self.names if name not in column_indices]:
            raise ValueError(
                f"The model was fitted with columns {missing_names}, which X lacks. "
                "Add them, or refit without them."
            )
        return [column_indices[name] for name in self.names]


def are_feature_names(names: list[Hashable] | None) -> bool:
    """Return whether scikit-learn would treat the column names `names` as feature names."""
    return names is not None and all(isinstance(name, str) for name in names)


def infer_schema(
    source: InputSource,
    categorical_features: Any,
    weights: NDArray[np.float64] | None,
    n_jobs: int | None,
    options: InferenceOptions = DEFAULT_INFERENCE_OPTIONS,
) -> tuple[Schema, FeatureMatrix]:
    """Return the schema of the training data `source`, and its values as the kernels read them."""
    weights = None if weights is None or weights.all() else weights
    schema = Schema(source.shape[1], source.names, {})
    forced_features = resolve_categorical_features(categorical_features, schema)
    if source.matrix is not None and not forced_features:
        return schema, FeatureMatrix(source.matrix)

    def encode_column(
        column: InputColumn, feature: int, column_label: str
    ) -> tuple[FeatureType, ColumnArray]:
        return infer_feature_type(
            column, feature, column_label, weights, options, is_forced=feature in forced_features
        )

    return build_schema(source, encode_column, n_jobs)


def build_schema(
    source: InputSource,
    encode_column: Callable[[InputColumn, int, str], tuple[FeatureType, ColumnArray]],
    n_jobs: int | None,
) -> tuple[Schema, FeatureMatrix]:
    """Return the schema and the feature matrix that result from `encode_column`.

    It is called as `encode_column(column, feature, column_label)` for each column of `source`.
    """
    schema = Schema(source.shape[1], source.names, {})
    feature_types: list[FeatureType] = [None] * schema.feature_count
    nanosecond_features = []

    def convert(feature: int) -> ColumnArray:
        column_label = schema.format_column_label(feature)
        column = source.read_column(feature, column_label)
        if isinstance(column, TemporalColumn) and column.writes_nanoseconds:
            nanosecond_features.append(feature)
        feature_types[feature], column_array = encode_column(column, feature, column_label)
        return column_array

    feature_matrix = convert_columns(convert, source.row_count, schema.feature_count, n_jobs)
    schema.kinds.update(
        (feature, feature_type)
        for feature, feature_type in enumerate(feature_types)
        if feature_type is not None
    )
    return replace(schema, nanosecond_features=frozenset(nanosecond_features)), feature_matrix


def convert_columns(
    convert: Callable[[int], ColumnArray], row_count: int, feature_count: int, n_jobs: int | None
) -> FeatureMatrix:
    if row_count < MIN_PARALLEL_ROW_COUNT:
        return FeatureMatrix([convert(feature) for feature in range(feature_count)])
    with ThreadPool(
        min(choose_thread_count(n_jobs, row_count * feature_count), feature_count)
    ) as thread_pool:
        return FeatureMatrix(thread_pool.parallel_map(convert, range(feature_count)))


def resolve_categorical_features(categorical_features: Any, schema: Schema) -> set[int]:
    """Return the indices of the features that `categorical_features` selects."""
    if categorical_features is None or (
        isinstance(categorical_features, str) and categorical_features == "from_dtype"
    ):
        return set()
    if isinstance(categorical_features, str) or not np.iterable(categorical_features):
        raise ValueError(
            "categorical_features must be a list of names, indices or booleans, "
            f"not {categorical_features!r}."
        )
    entries = (
        categorical_features.to_pylist()
        if hasattr(categorical_features, "to_pylist")
        else list(categorical_features)
    )
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != schema.feature_count:
            raise ValueError(
                f"categorical_features is a boolean mask of length {len(entries)}, but X has "
                f"{schema.feature_count} features."
            )
        if is_misordered_series(categorical_features, schema):
            raise ValueError(
                "categorical_features is a Series that is not in X's order. Pass the column names."
            )
        return set(np.flatnonzero(entries).tolist())
    # An integer that is a column's name means that column.
    index_by_name: dict[Any, int] = {index: index for index in range(schema.feature_count)}
    index_by_name |= {name: index for index, name in enumerate(schema.names or ())}
    for feature in entries:
        # These would compare equal to an index.
        is_bool_or_float = isinstance(feature, bool | np.bool_ | float | np.floating)
        if is_bool_or_float or not isinstance(feature, Hashable) or feature not in index_by_name:
            raise ValueError(f"categorical_features lists {feature!r}, which is not a column of X.")
    return {index_by_name[feature] for feature in entries}


def is_misordered_series(value: Any, schema: Schema) -> bool:
    """Return whether `value` is a pandas Series whose index differs from the columns of X."""
    valid_indexes = schema.names, list(range(schema.feature_count))
    return hasattr(value, "iloc") and list(value.index) not in valid_indexes
