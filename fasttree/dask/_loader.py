"""Loading of the user's Dask collections into validated partitions on the workers."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.bin_mapper import choose_bin_sample_size
from fasttree._core.common.tuning import get_tuning
from fasttree._core.criteria.registry import CriterionTraits
from fasttree._core.data.targets import Targets
from fasttree._input.array_validation import convert_to_vector
from fasttree._input.sources import check_input_shape
from fasttree._input.weights import compute_class_weights
from fasttree.dask._features import (
    FeatureMetadata,
    infer_feature_metadata,
    read_feature_values,
    sample_partition,
)
from fasttree.dask._partition_groups import copy_function_name
from fasttree.dask._partitions import (
    concatenate_row_range,
    is_pandas_object,
    measure_partition,
    take_partition_rows,
)
from fasttree.dask._targets import (
    build_global_targets,
    build_weighted_targets,
    check_regression_summaries,
    compute_weight_statistics,
    drop_weights,
    merge_classes,
    read_partition_targets,
    summarize_targets,
)
from fasttree.exceptions import InputTypeError

if TYPE_CHECKING:
    from fasttree.dask._executor import PartitionExecutor

MAX_SAMPLED_ELEMENTS = 2**22
MIN_SAMPLED_ROWS = 1024


class DistributedDataset(NamedTuple):
    feature_metadata: FeatureMetadata
    classes: NDArray[Any] | None
    global_targets: Targets  # see build_global_targets
    feature_values: list[Any]  # futures, one per partition group
    targets: list[Any]


class PartitionLoader:
    """Computes X, y and sample_weight, and aligns their partitions. Empty ones are dropped."""

    def __init__(self, executor: "PartitionExecutor", X: Any, y: Any, sample_weight: Any) -> None:
        from dask import delayed

        from fasttree.dask._task_graphs import to_delayed_partitions

        self.executor = executor
        inputs = {"X": X, "y": y, "sample_weight": sample_weight}
        delayed_partitions = to_delayed_partitions(inputs, fuse=True)
        # y and sample_weight are copied, since a view could keep its entire frame in memory.
        wrappers = dict.fromkeys(delayed_partitions, deepcopy) | {
            "X": executor.wrap_with_spilling(return_unchanged)
        }
        tasks = [
            delayed(wrappers[name])(partition)
            for name in delayed_partitions
            for partition in delayed_partitions[name]
        ]
        submitted = iter(executor.submit_graph(tasks))
        futures = {
            name: [next(submitted) for _ in items] for name, items in delayed_partitions.items()
        }
        measurement_futures = {
            name: executor.map_futures(measure_partition, items) for name, items in futures.items()
        }
        measurements = {
            name: executor.gather_results(items) for name, items in measurement_futures.items()
        }
        lengths = {name: [length for length, *_ in items] for name, items in measurements.items()}

        self.partition_indices = [index for index, length in enumerate(lengths["X"]) if length]
        self.partition_lengths = [lengths["X"][index] for index in self.partition_indices]
        check_input_shape((sum(self.partition_lengths), *X.shape[1:]))
        self.feature_count = X.shape[1]
        X_futures = [futures["X"][index] for index in self.partition_indices]
        _, sizes, spill_workers = zip(
            *(measurements["X"][index] for index in self.partition_indices), strict=True
        )
        locations = zip(spill_workers, executor.locate_futures(X_futures), strict=True)
        self.partition_workers = [
            spill_worker or next(iter(holders), "lost") for spill_worker, holders in locations
        ]
        executor.assign_partition_groups(self.partition_workers, list(sizes))
        self.X = executor.group_argument(X_futures)
        self.y, self.weights = (
            executor.group_argument(
                self.align_partitions(name, futures[name], lengths[name])
                if name in futures
                else self.split_local_vector(name, inputs[name])
            )
            for name in ("y", "sample_weight")
        )

    def align_partitions(self, name: str, futures: list[Any], lengths: list[int]) -> list[Any]:
        """Repartition `futures` to the row ranges of X. Rows match by position."""
        if sum(lengths) != sum(self.partition_lengths):
            raise ValueError(
                f"{name} must have one value for each of the {sum(self.partition_lengths):,} rows, "
                f"but has {sum(lengths):,}."
            )
        futures = [future for future, length in zip(futures, lengths, strict=True) if length]
        starts, aligned = np.unique([0, *accumulate(lengths)]), []
        for (start, end), worker_address in zip(
            self.get_row_ranges(), self.partition_workers, strict=True
        ):
            first, last = np.searchsorted(starts, start, "right") - 1, np.searchsorted(starts, end)
            if (start, end) == (starts[first], starts[first + 1]):
                aligned.append(futures[first])
            else:
                concatenate_range = partial(
                    concatenate_row_range, start - starts[first], end - starts[first]
                )
                aligned.append(
                    self.executor.submit_task(
                        concatenate_range, *futures[first:last], worker_address=worker_address
                    )
                )
        return aligned

    def split_local_vector(self, name: str, vector: Any) -> list[Any]:
        """Split a `vector` that is not a Dask collection into the row ranges of X."""
        if name == "sample_weight" and np.ndim(vector) == 0:
            return [vector] * len(self.partition_lengths)
        validated_vector = convert_to_vector(vector, name, sum(self.partition_lengths))
        vector = vector if is_pandas_object(vector) else validated_vector
        return [take_partition_rows(vector, slice(*bounds)) for bounds in self.get_row_ranges()]

    def get_row_ranges(self) -> list[tuple[int, int]]:
        return list(pairwise([0, *accumulate(self.partition_lengths)]))

    def map_partitions(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Call `function` on every partition, and add the partition index to its errors.

        The row index in an error message is relative to the start of the partition.
        """
        task = copy_function_name(function, partial(call_with_partition_context, function))
        return self.executor.map_partitions(
            task, self.executor.group_argument(self.partition_indices), *arguments
        )

    def read_targets(
        self, class_weight: Any, criterion: CriterionTraits
    ) -> tuple[NDArray[Any] | None, list[Any]]:
        """Return the classes (None for regression) and the futures of the weighted targets."""
        executor, classes, class_weights = self.executor, None, None
        read_partition = partial(read_partition_targets, criterion=criterion)
        partition_targets = self.map_partitions(
            read_partition, executor.group_argument(self.partition_lengths), self.y, self.weights
        )
        summaries = executor.collect_partitions(summarize_targets, partition_targets)
        if criterion.is_classification:
            classes, class_sums = merge_classes(summaries, sum(self.partition_lengths))
            if class_weight is not None:
                class_weights = compute_class_weights(class_weight, classes, class_sums)
        else:
            check_regression_summaries(summaries, criterion)
        return classes, executor.map_partitions(
            partial(build_weighted_targets, classes, class_weights), partition_targets
        )

    def load_dataset(
        self, categorical_features: Any, classes: NDArray[Any] | None, weighted_targets: list[Any]
    ) -> DistributedDataset:
        executor, row_count = self.executor, sum(self.partition_lengths)
        sample_size = min(
            choose_bin_sample_size(row_count),
            max(MAX_SAMPLED_ELEMENTS // self.feature_count, MIN_SAMPLED_ROWS),
        )
        take_sample = partial(sample_partition, categorical_features, sample_size / row_count)
        samples = self.map_partitions(take_sample, self.X, weighted_targets)
        global_targets = build_global_targets(
            executor.collect_partitions(compute_weight_statistics, weighted_targets), classes
        )
        max_bin_count = get_tuning().max_bin_count
        infer_metadata = partial(
            infer_feature_metadata, categorical_features, global_targets.sum_count, max_bin_count
        )
        [metadata] = executor.gather_results(
            [executor.combine_partitions(infer_metadata, samples, None)]
        )
        if global_targets.weights is None:
            weighted_targets = executor.map_partitions(drop_weights, weighted_targets)
        feature_values = self.map_partitions(
            executor.wrap_with_spilling(
                partial(read_feature_values, metadata.schema, metadata.meta)
            ),
            self.X,
        )
        return DistributedDataset(
            metadata, classes, global_targets, feature_values, weighted_targets
        )


def return_unchanged(partition: Any) -> Any:
    return partition


def call_with_partition_context(
    function: Callable[..., Any], partition_index: int, *arguments: Any
) -> Any:
    try:
        return function(*arguments)
    except (InputTypeError, ValueError) as error:
        error_type = InputTypeError if isinstance(error, InputTypeError) else ValueError
        raise error_type(f"In partition {partition_index}: {error}") from None
