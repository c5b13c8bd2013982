"""Selection of training rows: bootstrap samples, stratified folds and validation splits."""

import zlib
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.data.sampling_kernel import (
    derive_seed,
    sample_bootstrap_counts,
    sample_heavy_row_counts,
    sample_permutation,
)
from fasttree._core.data.targets import Targets
from fasttree._utils.pickle_support import export_from_storage

# A row with this many expected draws is out of bag with probability exp(-1.4), which is about
# EXCLUSION_PROBABILITY. A heavier row would be out of bag too rarely for an out-of-bag estimate.
MAX_LIGHT_DRAWS = 1.4
EXCLUSION_PROBABILITY = 0.25
# Keeps the rounding error of row_count * validation_fraction from adding a row in ceil.
ROW_COUNT_TOLERANCE = 1e-9
# Each slot of the CDF lookup table starts this fraction of a slot early, to cover rounding.
LOOKUP_SLOT_TOLERANCE = 0.001
# A random stream index above those of the root node's features and of the bootstrap's draws.
FIRST_UNUSED_STREAM = 2**32


def shuffle_by_class(targets: Targets, seed: int) -> NDArray[np.int32]:
    """Return positions in `targets.row_indices`, sorted by class and shuffled within each class."""
    order = sample_permutation(seed, targets.row_count)
    if targets.labels is None or targets.output_count > 1:
        return order
    labels = targets.labels[targets.row_indices[order]]
    return order[labels.astype(np.min_scalar_type(targets.sum_count)).argsort(kind="stable")]


def assign_stratified_folds(targets: Targets, fold_count: int, seed: int) -> NDArray[Any]:
    """Return a random fold index for each selected row, with each class spread evenly."""
    folds = np.empty(targets.row_count, np.min_scalar_type(fold_count))
    folds[shuffle_by_class(targets, seed)] = np.arange(targets.row_count) % fold_count
    return folds


def split_train_validation(
    targets: Targets, validation_fraction: float, seed: int
) -> tuple[Targets, Targets]:
    """Return the training and validation targets of a stratified random split.

    Each class keeps at least one training row.
    """
    rows = targets.row_indices
    class_sizes = (
        np.array([len(rows)]) if targets.labels is None else np.bincount(targets.labels[rows])
    )
    cumulative_counts = np.ceil(class_sizes.cumsum() * validation_fraction - ROW_COUNT_TOLERANCE)
    validation_counts = np.diff(cumulative_counts, prepend=0).clip(max=class_sizes - 1)
    is_validation = np.empty(len(rows), bool)
    limits = np.repeat(class_sizes.cumsum() - class_sizes + validation_counts, class_sizes)
    is_validation[shuffle_by_class(targets, seed)] = np.arange(len(rows)) < limits
    return targets.select_rows(rows[~is_validation]), targets.select_rows(rows[is_validation])


class TargetFingerprint(NamedTuple):
    """A checksum that detects different training rows, or a different row order."""

    matrix_row_count: int
    checksum: int

    @classmethod
    def from_targets(cls, targets: Targets) -> Self:
        return cls(len(targets.y), zlib.crc32(targets.y.data))


class HeavyRows(NamedTuple):
    """The rows that a bootstrap samples separately. See `sample_heavy_row_counts`."""

    indices: NDArray[np.intp]
    fractions: NDArray[np.float64]  # of the total weight
    exclusion_probability: float
    light_fraction: float  # of the total weight, in all other rows
    light_cdf: NDArray[np.float64]  # the cumulative distribution of those other rows


def find_heavy_rows(weight_cdf: NDArray[np.float64], draw_count: int) -> HeavyRows | None:
    """Return the rows whose weight would keep them in almost every sample, if there are any."""
    fractions = np.diff(weight_cdf, prepend=0)
    # More draws than rows make every row rarely out of bag, which the caller has asked for.
    effective_draw_count = min(draw_count, len(weight_cdf))
    indices = np.flatnonzero(fractions * effective_draw_count > MAX_LIGHT_DRAWS)
    if not len(indices):
        return None
    heavy_fractions = fractions[indices]
    fractions[indices] = 0
    cumulative = fractions.cumsum()
    light_fraction = float(cumulative[-1])
    light_cdf = cumulative / light_fraction if light_fraction else weight_cdf
    probability = EXCLUSION_PROBABILITY * effective_draw_count / draw_count
    return HeavyRows(indices, heavy_fractions, probability, light_fraction, light_cdf)


@export_from_storage
class BootstrapSampler:
    """Draws rows with replacement, each in proportion to its weight."""

    heavy_rows: HeavyRows | None = None

    def __init__(
        self,
        rows: NDArray[np.uint32] | None,
        row_count: int,
        draw_count: int,
        weight_cdf: NDArray[np.float64] | None,
        fingerprint: TargetFingerprint,
        *,
        excludes_heavy_rows: bool = True,
    ) -> None:
        """`weight_cdf` is the cumulative distribution of the weights, or None for equal weights."""
        self.selected_rows, self.row_count, self.sample_size = rows, row_count, draw_count
        self.weight_cdf, self.fingerprint = weight_cdf, fingerprint
        self.cdf_lookup_table: NDArray[np.int32] | None = None
        if weight_cdf is not None:
            if excludes_heavy_rows and (heavy_rows := find_heavy_rows(weight_cdf, draw_count)):
                self.heavy_rows, weight_cdf = heavy_rows, heavy_rows.light_cdf
            starts = (np.arange(row_count) - LOOKUP_SLOT_TOLERANCE) / row_count
            self.cdf_lookup_table = weight_cdf.searchsorted(starts, "right").astype(np.int32)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "rows": self.selected_rows,
            "n_rows": self.row_count,
            "n_draws": self.sample_size,
            "running_shares": self.weight_cdf,
            "n_table_rows": self.fingerprint.matrix_row_count,
            "targets_checksum": self.fingerprint.checksum,
            "excludes_heavy_rows": self.heavy_rows is not None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        BootstrapSampler.__init__(
            self,
            state["rows"],
            state["n_rows"],
            state["n_draws"],
            state["running_shares"],
            TargetFingerprint(state["n_table_rows"], state["targets_checksum"]),
            excludes_heavy_rows=state["excludes_heavy_rows"],
        )

    @classmethod
    def from_targets(cls, targets: Targets, draw_count: int) -> Self:
        weight_cdf = None
        if (weights := targets.selected_weights) is not None:
            weight_cdf = (cumulative_weights := weights.cumsum()) / cumulative_weights[-1]
        return cls(
            targets.selected_rows,
            targets.row_count,
            draw_count,
            weight_cdf,
            TargetFingerprint.from_targets(targets),
        )

    def sample_counts(self, tree_seed: int, thread_pool: ThreadPool) -> NDArray[np.uint32]:
        """Return how often each row of the feature matrix occurs in the tree's sample."""
        seed = derive_seed(tree_seed, FIRST_UNUSED_STREAM)
        draw_count, weight_cdf, heavy_rows = self.sample_size, self.weight_cdf, self.heavy_rows
        if heavy_rows is not None:
            heavy_counts = sample_heavy_row_counts(
                derive_seed(seed, FIRST_UNUSED_STREAM),
                draw_count,
                heavy_rows.fractions,
                heavy_rows.light_fraction,
                heavy_rows.exclusion_probability,
            )
            draw_count, weight_cdf = draw_count - int(heavy_counts.sum()), heavy_rows.light_cdf
        counts = sample_bootstrap_counts(
            seed,
            draw_count,
            self.row_count,
            weight_cdf,
            self.cdf_lookup_table,
            thread_pool.is_canceled,
        )
        if heavy_rows is not None:
            counts[heavy_rows.indices] += heavy_counts
        if self.selected_rows is None:
            return counts
        matrix_counts = np.zeros(self.fingerprint.matrix_row_count, np.uint32)
        matrix_counts[self.selected_rows] = counts
        return matrix_counts

    def sample_rows(self, tree_seed: int) -> NDArray[np.intp]:
        counts = self.sample_counts(tree_seed, ThreadPool(1))
        return np.arange(len(counts)).repeat(counts)


@export_from_storage
class AllRowsSampler(NamedTuple):
    """The sampler for `bootstrap=False`, which gives every tree all selected rows."""

    selected_rows: NDArray[np.uint32] | None
    row_count: int

    def sample_rows(self, tree_seed: int) -> NDArray[np.intp]:
        return (
            np.arange(self.row_count)
            if self.selected_rows is None
            else self.selected_rows.astype(np.intp)
        )


def make_sample_targets(targets: Targets, weights: NDArray[Any]) -> Targets:
    """Return `targets` with `weights` instead of its weights, selecting the rows of nonzero weight.

    Counts below 256 are stored as `bootstrap_counts`, which kernels sum faster than float weights.
    """
    rows = (weights != 0).nonzero()[0].astype(np.uint32)
    bootstrap_counts = narrow_counts_to_uint8(weights) if weights.dtype.kind == "u" else None
    float_weights = weights.astype(np.float64) if bootstrap_counts is None else None
    return Targets(
        labels=targets.labels,
        values=targets.values,
        weights=float_weights,
        sum_count=targets.sum_count,
        row_count=len(rows),
        selected_rows=rows,
        bootstrap_counts=bootstrap_counts,
        output_count=targets.output_count,
    )


def narrow_counts_to_uint8(counts: NDArray[np.uint32]) -> NDArray[np.uint8] | None:
    return counts.astype(np.uint8) if counts[counts.argmax()] < 256 else None
