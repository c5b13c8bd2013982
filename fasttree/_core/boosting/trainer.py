"""The iterations of gradient boosting: each grows one tree per output of the loss."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from fasttree._core.binning.binned_arrays import BinnedMatrix
from fasttree._core.boosting.grower_setup import BoostingParameters, create_grower_setup
from fasttree._core.boosting.loss import LeafResiduals, LossState
from fasttree._core.boosting.reducer import Reducer, check_trainers_agree
from fasttree._core.boosting.row_roles import IN_BAG_ROW, OUT_OF_BAG_ROW
from fasttree._core.builder.subtree_scheduler import subtree_to_node_arrays
from fasttree._core.common.cpu_dispatch import DispatchedModule
from fasttree._core.common.thread_pool import ThreadPool
from fasttree._core.common.tuning import get_tuning
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.sampling_kernel import derive_seed, sample_without_replacement
from fasttree._core.data.targets import Targets
from fasttree._core.tree.node_arrays import rescale_node_weights
from fasttree._core.tree.tree import Tree

if TYPE_CHECKING:
    from fasttree._core.boosting import leafwise_grower
else:
    leafwise_grower = DispatchedModule("fasttree._core.boosting.leafwise_grower")

LOSS_SUM_TOLERANCE = 1e-9  # the relative rounding error of a loss that is summed over the rows


class BoostingTrainer:
    """Fits trees one iteration at a time, and updates `loss_state.raw_predictions` after each.

    `training` and `validation` select disjoint rows of `loss_state.targets`.

    With a `reducer`, this is one of several trainers that each hold a subset of the rows and return
    the same trees. They must have the same bin edges, baseline, parameters and seeds, and must call
    the same methods in the same order.
    """

    def __init__(
        self,
        feature_matrix: FeatureMatrix,
        binned: BinnedMatrix,
        loss_state: LossState,
        training: Targets,
        validation: Targets | None,
        parameters: BoostingParameters,
        thread_pool: ThreadPool,
        reducer: Reducer | None = None,
    ) -> None:
        self.feature_matrix = feature_matrix
        self.loss_state = loss_state
        self.training_targets = training
        self.parameters = parameters
        self.thread_pool = thread_pool
        if reducer is not None:
            self._check_distributed_support()
            check_trainers_agree(reducer, self._describe_configuration(binned))
        self.setup = create_grower_setup(
            feature_matrix.column_views,
            binned,
            loss_state,
            training,
            validation,
            thread_pool.thread_count,
            reducer,
        )
        self.grower = leafwise_grower.LeafwiseGrower(
            self.setup, parameters, thread_pool.is_canceled
        )
        self.initial_loss: float | None = None

    def _check_distributed_support(self) -> None:
        loss = self.loss_state.loss
        if loss.refits_leaf_values:
            raise ValueError(
                f"Distributed boosting does not support loss={loss.name!r}, whose leaf values "
                "need the residuals of all rows in one process."
            )
        if self.parameters.subsample < 1:
            raise ValueError(
                f"Distributed boosting does not support subsample={self.parameters.subsample}, "
                "because the sample would depend on the partitioning. Use subsample=1."
            )

    def _describe_configuration(self, binned: BinnedMatrix) -> dict[str, bytes]:
        """Serialize the inputs that determine which sums are exchanged, and their units."""
        state, training, tuning = self.loss_state, self.training_targets, get_tuning()
        columns = self.feature_matrix.column_views
        numeric_features = np.flatnonzero(columns["category_count"] == 0)
        edges = [binned.edges[i, : binned.bin_counts[i] - 1] for i in numeric_features]
        parameters = [np.asarray(value).tolist() for value in self.parameters]
        return {
            # Bin edges are sort keys, whose meaning depends on the dtype.
            "feature types": repr(columns[["dtype_kind", "category_count"]].tolist()).encode(),
            "bins": np.concatenate([binned.bin_counts, *edges]).tobytes(),
            "loss": repr((state.loss, state.target_offset, len(state.raw_predictions))).encode(),
            "parameters": repr(parameters).encode(),
            "weight unit": repr((training.weights is None, training.weight_unit)).encode(),
            "histogram cache limits": repr(
                (tuning.min_cached_rows_per_bin, tuning.max_pending_histogram_bytes)
            ).encode(),
        }

    def run_with_workers(self, main_function: Callable[[], object]) -> None:
        """Call `main_function` while the other threads of the pool run the grower's tasks."""

        def run_thread(thread_index: int) -> None:
            if thread_index:
                self.grower.run_worker_loop(thread_index)
            else:
                main_function()
                self.grower.stop_workers()

        self.thread_pool.run_on_all_threads(run_thread, self.grower.stop_workers)

    def run_iteration(self, seed: int) -> list[Tree]:
        """Sample the in-bag rows, and return a new tree for each output."""
        output_count = len(self.loss_state.raw_predictions)
        if self.parameters.learning_rate > 1 and self.initial_loss is None:
            self.initial_loss = self.compute_losses()[0]
        row_count = self.training_targets.row_count
        in_bag_count = max(int(self.parameters.subsample * row_count), 1)
        if in_bag_count < row_count:
            sample_without_replacement(
                derive_seed(seed, output_count),
                in_bag_count,
                self.setup.row_roles,
                IN_BAG_ROW,
                OUT_OF_BAG_ROW,
            )
        return [self._fit_tree(output, derive_seed(seed, output)) for output in range(output_count)]

    def compute_losses(self) -> tuple[float, float]:
        """Return the weighted loss sums of the training rows and of the validation rows."""
        return self.grower.compute_losses()

    def compute_total_loss(self, loss_state: LossState) -> float:
        """Return the weighted loss sum of a separate data set."""
        total = leafwise_grower.compute_total_loss(loss_state, self.thread_pool.is_canceled)
        if self.setup.reducer is None:
            return total
        return float(self.setup.reducer.all_reduce(np.array([total]))[0])

    def check_convergence(self) -> None:
        """Raise ValueError if a learning rate above 1 has increased the training loss."""
        if self.initial_loss is None:
            return
        max_loss = self.initial_loss + LOSS_SUM_TOLERANCE * abs(self.initial_loss)
        if not self.compute_losses()[0] <= max_loss:
            raise self._make_divergence_error()

    def _make_divergence_error(self) -> ValueError:
        return ValueError(
            f"Boosting has diverged with learning_rate={self.parameters.learning_rate}. "
            "Lower learning_rate to at most 1."
        )

    def _fit_tree(self, output_index: int, seed: int) -> Tree:
        nodes = subtree_to_node_arrays(self.grower.grow_tree(output_index, seed), 1)
        loss, targets = self.loss_state.loss, self.loss_state.targets
        if loss.refits_leaf_values:
            leaves = [
                LeafResiduals(node_index, residuals, targets.select_rows(rows).selected_weights)
                for node_index, rows, residuals in self.grower.compute_leaf_residuals()
            ]
            loss.refit_leaf_values(
                nodes, leaves, self.parameters.learning_rate, self.parameters.monotonic_constraints
            )
        if not math.isfinite(np.vdot(nodes["value"], nodes["value"])):
            raise self._make_divergence_error()
        node_weights = nodes["weighted_n_node_samples"]
        self.grower.update_raw_predictions(nodes["value"], node_weights)
        unit = self.training_targets.weight_unit
        if unit > 1 and float(max(nodes["gain"].sum(), node_weights[0])) * unit == math.inf:
            raise ValueError(
                "The values of sample_weight are so large that the gains or node weights overflow. "
                "Scale them down."
            )
        nodes["gain"] *= unit
        return Tree.from_feature_matrix(self.feature_matrix, rescale_node_weights(nodes, unit))
