"""Performance parameters. They change the speed of training and prediction, never the results."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from fasttree._core.common.cpu_levels import get_default_cpu_level


class Tuning(NamedTuple):
    cpu_level: str = get_default_cpu_level()

    # Binning and split search
    max_bin_count: int = 256
    # The number of rows that choose CART's bin edges. See choose_bin_sample_size.
    bin_sample_size: int = 8192
    # Nodes up to this size use the presorted splitter. None derives the size from the data.
    max_presorted_rows: int | None = None
    # If the histogram of all features is larger, nodes build it one feature at a time.
    max_histogram_bytes: int = 32 << 20
    # The bytes of a histogram that are cleared and subtracted in the time of one bin update.
    histogram_bytes_per_update: float = 16
    # Above this total, pending nodes free their histograms and rebuild them later.
    max_pending_histogram_bytes: int = 256 << 20
    # A subtree copies its rows' bin indices if they are within this size and fraction of all rows.
    max_compacted_bytes: int = 8 << 20
    max_compacted_fraction: float = 1 / 8
    # A forest precomputes ranks if its trees are expected to sort each element this many times.
    min_sorts_for_ranking: float = 1
    # With fewer sampled features, evaluating random splits is faster than bounding their gains.
    min_row_major_features: int = 3
    # A sparse matrix with fewer elements per nonzero is converted to a dense array.
    min_elements_per_nonzero: float = 8

    # Threads
    # Less work than this does not pay for starting a thread.
    min_elements_per_thread: int = 30_000
    # The maximum size of boosting's spin pool. None means the number of available CPUs.
    max_spinning_threads: int | None = None

    # Boosting
    # With fewer rows per bin, a feature group costs more than it saves.
    min_rows_per_group_bin: int = 128
    # With fewer rows per shard, summing the shards' histograms costs more than it saves.
    min_rows_per_shard: int = 2000
    # A node with fewer rows per histogram bin divides its work by feature instead of by row.
    min_row_wise_rows_per_bin: float = 1
    # With fewer rows per bin, keeping a histogram for subtraction saves no time.
    min_cached_rows_per_bin: float = 1

    # Prediction: with fewer rows or trees, traversal is faster than the SIMD predictor.
    min_simd_predictor_rows: int = 64
    min_simd_predictor_trees: int = 4

    # Distributed training
    # The maximum size of the rows from which one task builds an entire subtree.
    max_local_subtree_bytes: int = 256 << 20
    # The maximum size of the workers' responses to the client in one round.
    max_response_bytes: int = 64 << 20
    # Up to this size, fetching the rows of a bin is faster than building a finer histogram.
    max_direct_fetch_bytes: int = 8 << 20


_current_tuning = ContextVar("tuning", default=Tuning())  # noqa: B039 (a tuple is immutable)
get_tuning = _current_tuning.get


@contextmanager
def override_tuning(**changes: Any) -> Iterator[None]:
    """Override tuning parameters in the current context, for tests and benchmarks."""
    token = _current_tuning.set(get_tuning()._replace(**changes))
    try:
        yield
    finally:
        _current_tuning.reset(token)
