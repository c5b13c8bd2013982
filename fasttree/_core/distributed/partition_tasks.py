"""The tasks that run on one partition in each round, and the merging of their results."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.binning.binned_arrays import BinnedMatrix, allocate_row_major_bins
from fasttree._core.common.cpu_dispatch import DispatchedModule
from fasttree._core.common.huge_pages import allocate_on_huge_pages
from fasttree._core.criteria.registry import CRITERION_IDS
from fasttree._core.data.feature_matrix import ColumnArray, FeatureMatrix
from fasttree._core.data.feature_matrix_kernel import COLUMN_VIEW_DTYPE
from fasttree._core.data.targets import Targets
from fasttree._core.distributed.data_partition import DataPartition, count_histogram_words
from fasttree._core.distributed.wire_format import BIN_ENTRY_DTYPE

if TYPE_CHECKING:
    from fasttree._core.binning import bin_mapper_kernel
else:
    bin_mapper_kernel = DispatchedModule("fasttree._core.binning.bin_mapper_kernel")

FeatureValues = NDArray[Any] | list[ColumnArray]
PADDING_ROW_COUNT = 8  # the kernels read bin indices in 8-byte words
UNUSED_CRITERION = CRITERION_IDS["gini"]  # for the tasks that only reorder rows


class NodeRowRanges(NamedTuple):
    """The rows of each node in one partition: `rows[start:end]`, with the node's range.

    Node IDs count up from 0, the root, in the order in which apply_node_splits creates the nodes.
    """

    rows: NDArray[np.uint32]
    ranges: NDArray[np.intp]  # [node]: start, end

    def get_node_rows(self, node_id: int) -> NDArray[np.uint32]:
        start, end = self.ranges[node_id]
        return self.rows[start:end]


class NodeBatch(NamedTuple):
    """The nodes that one round processes."""

    criterion: int
    node_ids: list[int]
    serialized_nodes: list[bytes]

    def select_each_node(
        self, partition: DataPartition, row_ranges: NodeRowRanges
    ) -> Iterator[int]:
        """Select each node in `partition` in turn, and yield its position in the batch."""
        for position, (node_id, serialized_node) in enumerate(
            zip(self.node_ids, self.serialized_nodes, strict=True)
        ):
            partition.select_node(row_ranges.get_node_rows(node_id), serialized_node)
            yield position


class RefinementResponse(NamedTuple):
    """The response to all requests of a round: sub-bins for some, and rows for the others."""

    histogram: NDArray[np.int64]
    min_keys: NDArray[np.int64]
    max_keys: NDArray[np.int64]
    fetched_entries: NDArray[Any]
    targets: Targets  # one row per entry; empty if each entry stores its class label


def bin_partition(binning: BinnedMatrix, feature_values: FeatureValues) -> BinnedMatrix:
    """Bin `feature_values` with the edges of `binning`.

    `by_row` of the result includes its padding columns and rows, so that pickling preserves them.
    """
    feature_matrix = FeatureMatrix(feature_values)
    stride = allocate_row_major_bins(1, feature_matrix.feature_count, may_pad=True).strides[0]
    binned = binning._replace(
        by_row=allocate_row_major_bins(feature_matrix.row_count + PADDING_ROW_COUNT, stride),
        by_feature=np.empty((feature_matrix.feature_count, feature_matrix.row_count), np.uint8),
        is_multivalued=binning.is_multivalued.copy(),
    )
    bin_mapper = bin_mapper_kernel.BinMapper(feature_matrix.column_views, strip_padding(binned))
    bin_mapper.use_existing_edges()
    bin_mapper.bin_rows(0, feature_matrix.row_count)
    return binned


def strip_padding(binned: BinnedMatrix) -> BinnedMatrix:
    feature_count, row_count = binned.by_feature.shape
    return binned._replace(by_row=binned.by_row[:row_count, :feature_count])


def get_multivalued_bins(binned: BinnedMatrix) -> NDArray[np.int32]:
    return binned.is_multivalued.copy()


def create_data_partition(
    feature_values: FeatureValues, binned: BinnedMatrix, targets: Targets, criterion: int
) -> DataPartition:
    return DataPartition(
        FeatureMatrix(feature_values).column_views, strip_padding(binned), targets, criterion
    )


def create_target_partition(targets: Targets, criterion: int) -> DataPartition:
    return DataPartition(np.empty(0, COLUMN_VIEW_DTYPE), None, targets, criterion)


def create_root_row_ranges(targets: Targets) -> NodeRowRanges:
    rows = create_target_partition(targets, UNUSED_CRITERION).sort_root_rows(
        targets.selected_rows, targets.row_count
    )
    return NodeRowRanges(rows, np.array([[0, len(rows)]]))


def apply_node_splits(
    splits: list[tuple[int, dict[str, Any]]],
    feature_values: FeatureValues,
    binned: BinnedMatrix,
    targets: Targets,
    row_ranges: NodeRowRanges,
) -> NodeRowRanges:
    """Partition the rows of each node in `splits`, and append the ranges of its two children."""
    partition = create_data_partition(feature_values, binned, targets, UNUSED_CRITERION)
    ranges = []
    rows = allocate_on_huge_pages(row_ranges.rows.shape, np.uint32)
    rows[:] = row_ranges.rows
    for node_id, partition_arguments in splits:
        start, end = row_ranges.ranges[node_id]
        partition.select_node(rows[start:end])
        middle = start + partition.partition_rows(**partition_arguments)
        ranges += [(start, middle), (middle, end)]
    return NodeRowRanges(rows, np.concatenate([row_ranges.ranges, ranges]))


def run_node_scale_pass(
    batch: NodeBatch, pass_index: int, targets: Targets, row_ranges: NodeRowRanges
) -> NDArray[np.float64]:
    partition = create_target_partition(targets, batch.criterion)
    return np.array(
        [
            partition.run_scale_pass(pass_index)
            for _ in batch.select_each_node(partition, row_ranges)
        ]
    )


def merge_scale_pass_results(*results: NDArray[np.float64]) -> NDArray[np.float64]:
    """Merge the `results` of the partitions, as ScalePassResult in fixed_point.pxd describes."""
    maxima, totals, distances, targets = np.stack(results).T
    nearest = np.arange(len(maxima)), distances.argmin(axis=1)
    return np.stack(
        [maxima.max(axis=1), totals.sum(axis=1), distances[nearest], targets[nearest]], 1
    )


def accumulate_node_sums(
    batch: NodeBatch, sums: NDArray[np.int64], targets: Targets, row_ranges: NodeRowRanges
) -> None:
    """Add the partition's target sums to `sums`, which has one row per node of `batch`."""
    partition = create_target_partition(targets, batch.criterion)
    node_sums = np.empty(targets.sum_count, np.int64)
    for position in batch.select_each_node(partition, row_ranges):
        partition.compute_target_sums(node_sums)
        sums[position] += node_sums


def accumulate_node_histograms(
    batch: NodeBatch,
    histograms: NDArray[np.int64],
    feature_values: FeatureValues,
    binned: BinnedMatrix,
    targets: Targets,
    row_ranges: NodeRowRanges,
) -> None:
    """Add the partition's rows to `histograms`, which has one row per node of `batch`."""
    partition = create_data_partition(feature_values, binned, targets, batch.criterion)
    for position in batch.select_each_node(partition, row_ranges):
        partition.accumulate_histogram(histograms[position])


def sum_arrays(first: NDArray[np.int64], *others: NDArray[np.int64]) -> NDArray[np.int64]:
    result = first + others[0] if others else first
    for other in others[1:]:
        result += other
    return result


def compute_sub_bin_offsets(requests: NDArray[Any]) -> NDArray[np.int64]:
    """Return the offset of each request's first sub-bin, followed by the total count."""
    return np.concatenate([[0], np.cumsum(requests["sub_bin_count"], dtype=np.int64)])


def is_unweighted_classification(targets: Targets) -> bool:
    return targets.labels is not None and targets.weights is None


def process_refinement_requests(
    batch: NodeBatch,
    requests: NDArray[Any],
    feature_values: FeatureValues,
    binned: BinnedMatrix,
    targets: Targets,
    row_ranges: NodeRowRanges,
) -> RefinementResponse:
    """Return one partition's response to `requests`, sorted by node, feature and key range."""
    partition = create_data_partition(feature_values, binned, targets, batch.criterion)
    sub_bin_offsets = compute_sub_bin_offsets(requests)
    sub_bins = np.zeros(count_histogram_words(targets, sub_bin_offsets[-1]), np.int64)
    min_keys, max_keys = (np.full(sub_bin_offsets[-1], key) for key in (2**63 - 1, -(2**63)))
    request_keys = requests["node_index"].astype(np.int64) << 32 | requests["feature"]
    run_offsets = np.flatnonzero(np.diff(request_keys, prepend=-1, append=-1))
    # Process one feature at a time, so that its bin indices stay in the cache between nodes.
    for run_index in requests["feature"][run_offsets[:-1]].argsort(kind="stable").tolist():
        start, end = run_offsets[run_index], run_offsets[run_index + 1]
        node_index = requests["node_index"][start]
        partition.select_node(
            row_ranges.get_node_rows(batch.node_ids[node_index]), batch.serialized_nodes[node_index]
        )
        partition.process_requests(
            requests, sub_bin_offsets, start, end, sub_bins, min_keys, max_keys
        )
    entries = partition.take_fetched_entries()
    rows = entries["row_or_label"][: 0 if is_unweighted_classification(targets) else None]
    return RefinementResponse(sub_bins, min_keys, max_keys, entries, targets.take_rows(rows))


def merge_refinement_responses(*responses: RefinementResponse) -> RefinementResponse:
    histograms, min_keys, max_keys, entries, targets = zip(*responses, strict=True)
    # The int64 view is faster, because NumPy copies a structured array field by field.
    all_entries = np.concatenate([array.view(np.int64) for array in entries]).view(BIN_ENTRY_DTYPE)
    if not is_unweighted_classification(targets[0]):
        all_entries["row_or_label"] = np.arange(len(all_entries))
    return RefinementResponse(
        sum_arrays(*histograms),
        np.min(min_keys, axis=0),
        np.max(max_keys, axis=0),
        all_entries,
        concatenate_targets(targets),
    )


def concatenate_targets(partitions: Sequence[Targets]) -> Targets:
    """Concatenate the targets of `partitions`, none of which may have selected_rows."""
    labels, values, weights = (
        None if arrays[0] is None else np.concatenate(arrays)
        for arrays in zip(
            *((item.labels, item.values, item.weights) for item in partitions), strict=True
        )
    )
    row_count = sum(partition.row_count for partition in partitions)
    return partitions[0]._replace(
        labels=labels, values=values, weights=weights, row_count=row_count
    )
