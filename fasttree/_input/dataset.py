"""Dataset: a copy of X that is read and encoded once, for many fits."""

import copy
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.training_cache import MAX_CACHED_BINNINGS, TrainingCache
from fasttree._core.data.feature_matrix import ColumnArray
from fasttree._input.columns import InputColumn, convert_object_column
from fasttree._input.dataset_record import (
    DatasetValues,
    decode_dataset_values,
    encode_dataset_values,
)
from fasttree._input.factorization import CategoricalColumn
from fasttree._input.feature_types import CategoricalType, FeatureType, convert_to_feature_type
from fasttree._input.schema import Schema, build_schema, infer_schema, resolve_categorical_features
from fasttree._input.sources import (
    InputSource,
    InputSourceProvider,
    check_input_shape,
    open_input,
    open_matrix,
)
from fasttree._input.type_inference import (
    DEFAULT_INFERENCE_OPTIONS,
    InferenceOptions,
    drop_unused_categories,
    infer_feature_type,
)
from fasttree._utils.evicting_cache import EvictingCache
from fasttree._utils.pickle_support import check_pickle_version, set_module

# For a smaller subset, encoding its rows again is faster than skipping the others in every fit.
MIN_SHARED_ROW_FRACTION = 1 / 4
# The folds of a typical cross-validated search, and its refit on all rows.
ENCODING_CACHE_SIZE = MAX_CACHED_BINNINGS + 1
PICKLE_VERSION = 1


class CategoricalFeatureEncoding(NamedTuple):
    """How one subset of the rows encodes a categorical column."""

    feature_index: int
    feature_type: CategoricalType
    has_missing: bool


DatasetEncoding = tuple[CategoricalFeatureEncoding, ...]


class DatasetContents(NamedTuple):
    values: DatasetValues
    shape: tuple[int, ...]
    names: list[Hashable] | None

    def take_rows(self, rows: NDArray[np.intp]) -> "DatasetContents":
        values: DatasetValues
        if isinstance(self.values, list):
            values = [read_column_subset(column, rows) for column in self.values]
        else:
            values = self.values.take(rows, axis=0)
        return DatasetContents(values, (len(rows), self.shape[1]), self.names)

    def open_source(self) -> InputSource:
        check_input_shape(self.shape)
        if isinstance(values := self.values, list):
            return InputSource(self.shape, self.names, lambda feature, _: values[feature])
        return open_matrix(values)._replace(names=self.names)


def take_column_rows(column: InputColumn, rows: NDArray[np.intp]) -> InputColumn:
    if isinstance(column, CategoricalColumn):
        return column._replace(category_indices=column.category_indices.take(rows))
    return column._replace(values=column.values.take(rows))


def read_column_subset(column: InputColumn, rows: NDArray[np.intp]) -> InputColumn:
    """Return the column that reading only `rows` of the original data would give."""
    column = take_column_rows(column, rows)
    if not isinstance(column, CategoricalColumn) or column.is_declared:
        return column
    column = drop_unused_categories(column)
    # The remaining values of a column of Python objects may all be numbers.
    return convert_object_column(column, "A column of X") if column.categories else column


def infer_encoding(
    source: InputSource,
    rows: NDArray[np.intp] | None,
    features: list[int],
    forced_features: frozenset[int],
    weights: NDArray[np.float64] | None,
    options: InferenceOptions,
) -> DatasetEncoding | None:
    """Return how `rows` encode `features`, or None if one of them is not categorical there."""
    schema, encoding = Schema(source.shape[1], source.names, {}), []
    for feature in features:
        column_label = schema.format_column_label(feature)
        column = source.read_column(feature, column_label)
        selected = column if rows is None else read_column_subset(column, rows)
        if type(selected) is not type(column):
            return None
        feature_type, column_array = infer_feature_type(
            selected, feature, column_label, weights, options, is_forced=feature in forced_features
        )
        assert isinstance(feature_type, CategoricalType)
        encoding.append(
            CategoricalFeatureEncoding(feature, feature_type, bool(column_array.is_nullable))
        )
    return tuple(encoding)


def apply_encoding(
    contents: DatasetContents, encoding: DatasetEncoding, n_jobs: int | None
) -> tuple[Schema, TrainingCache]:
    """Convert all rows of `contents`, with the categories that `encoding` lists."""
    categorical = {entry.feature_index: entry for entry in encoding}

    def encode_column(
        column: InputColumn, feature: int, column_label: str
    ) -> tuple[FeatureType, ColumnArray]:
        if feature not in categorical:
            return infer_feature_type(
                column, feature, column_label, None, DEFAULT_INFERENCE_OPTIONS, is_forced=False
            )
        _, feature_type, has_missing = categorical[feature]
        column_array = convert_to_feature_type(column, feature_type, column_label)
        if column_array.is_nullable and not has_missing:
            # The choice of splitter depends on is_nullable, and these rows are never trained on.
            category_indices = np.where(
                column_array.values < len(feature_type.levels), column_array.values, 0
            )
            column_array = column_array._replace(values=category_indices, is_nullable=False)
        return feature_type, column_array

    if encoding:
        schema, feature_matrix = build_schema(contents.open_source(), encode_column, n_jobs)
    else:
        schema, feature_matrix = infer_schema(contents.open_source(), None, None, n_jobs)
    return schema, TrainingCache(feature_matrix, is_reused=True)


def copy_contents(source: InputSource) -> DatasetContents:
    values: DatasetValues
    if source.matrix is not None:
        values = source.matrix.copy()
    else:
        untyped_schema = Schema(source.shape[1], source.names, {})
        rows = np.arange(source.row_count)
        values = [
            take_column_rows(
                source.read_column(feature, untyped_schema.format_column_label(feature)), rows
            )
            for feature in range(source.shape[1])
        ]
    return DatasetContents(values, source.shape, copy.copy(source.names))


@set_module("fasttree")
class Dataset(InputSourceProvider):
    """A copy of X that caches the preprocessing of each fit, for use in many fits.

    Every estimator accepts a Dataset instead of X, with any target and weights, and gives the same
    model. The Dataset caches the feature types and categories, the bin indices and sort orders of
    the columns, and boosting's bins for the last five combinations of rows, weights and `max_bins`.

    Parameters
    ----------
    X : array-like, data frame, sparse matrix or list of dicts
        The features, of shape (n_samples, n_features). They are copied, so later changes to `X`
        have no effect.

    Attributes
    ----------
    shape : tuple of int
        The numbers of rows and features.

    Notes
    -----
    `dataset[rows]` selects rows by a slice, a boolean mask or indices, and returns a Dataset. If
    the indices ascend and cover at least a quarter of the rows, as those of a cross-validation
    fold do, the result shares the cache. Any other subset is a copy with an empty cache.

    A pickled Dataset contains all its rows, but not the cache.

    Examples
    --------
    >>> from fasttree import Dataset, DecisionTreeClassifier
    >>> dataset = Dataset([[0.0], [1.0], [2.0], [3.0]])
    >>> models = [DecisionTreeClassifier(max_depth=d).fit(dataset, [0, 1, 1, 0]) for d in (1, 2)]
    """

    def __init__(self, X: Any) -> None:
        self._initialize(copy_contents(open_input(X)), None)

    def _initialize(self, contents: DatasetContents, rows: NDArray[np.intp] | None) -> None:
        self._contents, self._row_indices = contents, rows
        self._encoding_cache: EvictingCache[DatasetEncoding | None] = EvictingCache(
            ENCODING_CACHE_SIZE
        )
        self._training_caches: EvictingCache[tuple[Schema, TrainingCache]] = EvictingCache(
            ENCODING_CACHE_SIZE
        )

    def __getstate__(self) -> tuple[Any, ...]:
        """Return a record of the contents, the row indices, and any user-defined attributes.

        The caches are omitted, because they contain memory addresses.
        """
        values, shape, names = self._contents
        record = {"version": PICKLE_VERSION, "shape": shape, "names": names}
        state = record | encode_dataset_values(values), self._row_indices
        base_instance = object.__new__(Dataset)  # to list the attributes that Dataset defines
        base_instance._initialize(self._contents, None)
        user_attributes = {
            name: item for name, item in vars(self).items() if name not in vars(base_instance)
        }
        return (*state, user_attributes) if user_attributes else state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        record, rows, *user_attributes = state
        check_pickle_version(record["version"], PICKLE_VERSION)
        values = decode_dataset_values(record)
        self._initialize(DatasetContents(values, record["shape"], record["names"]), rows)
        vars(self).update(*user_attributes)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and the number of features."""
        row_count, feature_count = self._contents.shape
        return row_count if self._row_indices is None else len(self._row_indices), feature_count

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return "<Dataset of {:,} rows and {:,} features>".format(*self.shape)

    def __getitem__(self, key: Any) -> "Dataset":
        """Return the Dataset of the rows that a slice, a boolean mask or an index array selects."""
        if isinstance(key, tuple) and len(key) == 2 and (key[1] is ... or is_full_slice(key[1])):
            key = key[0]
        rows = np.arange(len(self)) if self._row_indices is None else self._row_indices
        if isinstance(key, tuple) or (rows := rows[key]).ndim != 1:
            raise TypeError("A Dataset is indexed by rows alone: a slice, a mask or indices.")
        subset = object.__new__(Dataset)
        if (
            len(rows) >= MIN_SHARED_ROW_FRACTION * self._contents.shape[0]
            and (rows[1:] > rows[:-1]).all()
        ):
            subset._initialize(self._contents, rows)
            subset._encoding_cache, subset._training_caches = (
                self._encoding_cache,
                self._training_caches,
            )
        else:
            subset._initialize(self._contents.take_rows(rows), None)
        return subset

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        matrix = self._open_source().matrix
        if not isinstance(matrix, np.ndarray) or copy is False:
            raise TypeError(
                "Only a dense Dataset of one numeric dtype converts to an array, by copy."
            )
        return np.array(matrix, dtype)

    def _open_source(self) -> InputSource:
        return (
            self._contents
            if self._row_indices is None
            else self._contents.take_rows(self._row_indices)
        ).open_source()

    def _encode_features(
        self,
        categorical_features: Any,
        weights: NDArray[np.float64] | None,
        n_jobs: int | None,
        options: InferenceOptions,
    ) -> tuple[Schema, TrainingCache, NDArray[np.intp] | None]:
        """Return the schema of the selected rows, a training cache, and their indices in it.

        Row subsets that have the same categories use the same training cache of all rows.
        """
        contents, rows = self._contents, self._row_indices
        weights = None if weights is None or weights.all() else weights
        untyped_schema = Schema(self.shape[1], contents.names, {})
        forced_features = frozenset(
            resolve_categorical_features(categorical_features, untyped_schema)
        )
        columns = contents.values if isinstance(contents.values, list) else []
        features = sorted(
            forced_features.union(
                feature
                for feature, column in enumerate(columns)
                if isinstance(column, CategoricalColumn)
            )
        )
        encoding: DatasetEncoding | None = ()
        if features:
            rows_key = None if rows is None else rows.tobytes()
            weights_key = None if weights is None else np.packbits(weights > 0).tobytes()
            encoding = self._encoding_cache.get_or_compute(
                (forced_features, options, rows_key, weights_key),
                lambda: infer_encoding(
                    contents.open_source(), rows, features, forced_features, weights, options
                ),
            )
        if encoding is None:
            schema, feature_matrix = infer_schema(
                self._open_source(), categorical_features, weights, n_jobs, options
            )
            return schema, TrainingCache(feature_matrix), None
        convert = partial(apply_encoding, contents, encoding, n_jobs)
        schema, cache = self._training_caches.get_or_compute(encoding, convert)
        # Subsets that share a feature matrix can differ in their unobserved categories.
        kinds = schema.kinds | {entry.feature_index: entry.feature_type for entry in encoding}
        return replace(schema, kinds=kinds), cache, rows


def is_full_slice(key: object) -> bool:
    return isinstance(key, slice) and key == slice(None)
