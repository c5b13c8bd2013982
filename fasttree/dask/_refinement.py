"""Resolution of the deferred bin refinements of all nodes of a tree level, in a few rounds.

A refinement is deferred for each bin whose gain upper bound reaches the best gain of its node. Each
round sends one request per distinct bin. For a bin with few rows, the workers return the rows. For
a bin with many rows, they return a histogram of sub-bins, which can lead to further refinements.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.tuning import get_tuning
from fasttree._core.data.targets import Targets
from fasttree._core.distributed.coordinator import NodeSearchState, SplitCoordinator
from fasttree._core.distributed.data_partition import count_histogram_words
from fasttree._core.distributed.partition_tasks import (
    RefinementResponse,
    compute_sub_bin_offsets,
    is_unweighted_classification,
)
from fasttree._core.distributed.wire_format import (
    BIN_ENTRY_DTYPE,
    MAX_REQUESTED_SUB_BINS,
    REFINEMENT_REQUEST_DTYPE,
)

MIN_REQUESTED_SUB_BINS = 8  # fewer sub-bins do not justify an extra round
KEY_RANGE_BYTES = 16  # the minimum and maximum sort key of a sub-bin


class TransferCostModel(NamedTuple):
    """The sizes of the possible responses to a request, in bytes."""

    entry_bytes: int
    sub_bin_bytes: int
    partition_count: int
    max_response_bytes: int  # the limit for the response of one round

    @classmethod
    def from_targets(
        cls, targets: Targets, partition_count: int, max_task_bytes: int
    ) -> "TransferCostModel":
        target_bytes = sum(array.itemsize for array in targets[:3] if isinstance(array, np.ndarray))
        if is_unweighted_classification(targets):
            target_bytes = 0  # the entry stores the label
        # A bin can occupy a fractional number of words, so two bins are measured.
        bin_bytes = 8 * count_histogram_words(targets, 2) // 2
        return cls(
            entry_bytes=BIN_ENTRY_DTYPE.itemsize + target_bytes,
            sub_bin_bytes=bin_bytes + KEY_RANGE_BYTES,
            partition_count=partition_count,
            max_response_bytes=min(max_task_bytes, get_tuning().max_response_bytes),
        )

    def choose_sub_bin_counts(self, row_counts: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the sub-bin count for bins of `row_counts` rows, or 0 to fetch the rows.

        Sub-bins cost an extra round, so they are used only if the histograms of all partitions are
        smaller than the rows.
        """
        byte_counts = row_counts * self.entry_bytes
        sub_bin_counts = np.minimum(
            byte_counts // (2 * self.partition_count * self.sub_bin_bytes), MAX_REQUESTED_SUB_BINS
        )
        is_worthwhile = (sub_bin_counts >= MIN_REQUESTED_SUB_BINS) & (
            byte_counts.sum() > get_tuning().max_direct_fetch_bytes
        )
        return np.where(
            byte_counts > self.max_response_bytes,
            MAX_REQUESTED_SUB_BINS,
            sub_bin_counts * is_worthwhile,
        )


def view_requests(refinements: NDArray[np.int64]) -> NDArray[Any]:
    """Return the RefinementRequest at the start of each row of `refinements`, as a view."""
    request_words = refinements[:, : REFINEMENT_REQUEST_DTYPE.itemsize // 8]
    return request_words.view(REFINEMENT_REQUEST_DTYPE)[:, 0]


def search_level_splits(
    coordinator: SplitCoordinator,
    search_states: list[NodeSearchState],
    cost_model: TransferCostModel,
    send_requests: Callable[[NDArray[Any]], RefinementResponse],
) -> None:
    """Exchange requests and responses until each of `search_states` has its best split."""
    refinements = coordinator.take_deferred_refinements()
    active_nodes = set(range(len(search_states)))
    while active_nodes:
        refinements = np.concatenate([refinements, coordinator.take_deferred_refinements()])
        candidates = view_requests(refinements)
        min_gains = np.array([state.min_candidate_gain for state in search_states])
        refinements = refinements[candidates["upper_bound"] >= min_gains[candidates["node_index"]]]
        refinement_counts = np.bincount(view_requests(refinements)["node_index"])
        if idle_nodes := active_nodes - set(refinement_counts.nonzero()[0].tolist()):
            active_nodes -= {
                node_index
                for node_index in idle_nodes
                if not search_states[node_index].continue_search(node_index)
            }
            continue
        # The refinement with the highest bound goes first, because it usually raises the node's
        # min_candidate_gain above most other bounds.
        candidates = view_requests(refinements)
        refinements = refinements[
            np.lexsort((-candidates["upper_bound"], candidates["node_index"]))
        ]
        requests, request_indices = select_requests(view_requests(refinements), cost_model)
        response = send_requests(requests)
        is_sent = request_indices >= 0
        sub_bin_offsets = compute_sub_bin_offsets(requests)
        coordinator.apply_response(
            search_states,
            refinements[is_sent],
            request_indices[is_sent],
            requests,
            sub_bin_offsets,
            response,
        )
        refinements = refinements[~is_sent]


def select_requests(
    candidates: NDArray[Any], cost_model: TransferCostModel
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return the distinct requests with the highest bounds that fit in one response.

    The requests are sorted by node, feature and key range. The second result has the index of each
    candidate among them, or -1 if the candidate must wait for a later round.
    """
    order = np.lexsort((candidates["min_key"], candidates["feature"], candidates["node_index"]))
    request_keys = candidates[["node_index", "feature", "min_key"]][order]
    is_distinct = np.append(True, request_keys[1:] != request_keys[:-1])
    requests = candidates[order[is_distinct]]
    row_counts = requests["row_count"].astype(np.int64)
    requests["sub_bin_count"] = sub_bin_counts = cost_model.choose_sub_bin_counts(row_counts)

    costs = np.where(
        sub_bin_counts,
        sub_bin_counts * cost_model.sub_bin_bytes,
        row_counts * cost_model.entry_bytes,
    )
    by_bound, is_selected = np.argsort(-requests["upper_bound"]), np.empty(len(requests), bool)
    is_selected[by_bound] = (
        np.cumsum(costs[by_bound]) - costs[by_bound] < cost_model.max_response_bytes
    )
    request_indices = np.empty(len(candidates), np.int64)
    selected_indices = np.where(is_selected, np.cumsum(is_selected) - 1, -1)
    request_indices[order] = selected_indices[np.cumsum(is_distinct) - 1]
    return requests[is_selected], request_indices
