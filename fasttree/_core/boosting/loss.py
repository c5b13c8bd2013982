"""The base class of the boosting losses, and their lookup by name.

Each module in `losses/` defines one or more subclasses of `Loss` with their compiled kernels, and
lists them in `LOSS_CLASSES`. A module is registered by its entry in `_core/meson.build`: every
module that is built into `losses/` is found here.
"""

import math
from abc import ABC, abstractmethod
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasttree._core.boosting.links import Link
from fasttree._core.common.tuning import get_tuning
from fasttree._core.data.targets import Targets
from fasttree._core.tree.node_arrays import NodeArrays

LOSS_PACKAGE = "fasttree._core.boosting.losses"
# The `max_delta_step` of losses whose hessian is exponential in the raw prediction. On real data,
# a Newton step exceeds it only when it overshoots, as it does for rare classes.
EXPONENTIAL_MAX_DELTA_STEP = 20.0
MIN_LOG_LINK_MEAN = 1e-150  # the smallest result of compute_deterministic_exp


class LeafResiduals(NamedTuple):
    """The residuals `y - raw_prediction` and the sample weights of one leaf's in-bag rows."""

    node_index: int
    residuals: NDArray[np.float64]
    weights: NDArray[np.float64] | None


class LossState(NamedTuple):
    """The targets and the current raw predictions of the rows of one feature matrix."""

    loss: "Loss"
    targets: Targets
    target_offset: float  # subtracted from both the targets and the raw predictions
    raw_predictions: NDArray[np.float64]  # [output, row]; training updates them in place
    scratch: NDArray[np.float64] | None  # [row]; present if `loss.uses_scratch`


class Loss(ABC):
    """A loss function with fixed parameter values.

    A subclass must define `name`, `file_key`, `link`, `kernels` and `compute_baseline`. The other
    defaults describe a regression loss that accepts any finite target and takes plain Newton steps.
    """

    name: ClassVar[str]  # the value of the estimators' `loss` parameter
    file_key: ClassVar[str]  # identifies the class in model files and pickles
    link: ClassVar[Link]
    kernels: ClassVar[tuple[object, object]]  # from wrap_loss_kernels in loss_kernels.pxd
    # The estimator parameters that are passed to the constructor as keywords.
    parameter_names: ClassVar[tuple[str, ...]] = ()

    uses_scratch: ClassVar[bool] = False  # whether the kernels use LossChunk.scratch
    uses_mean_loss: ClassVar[bool] = False  # whether the gradient kernel reads LossChunk.mean_loss
    depends_only_on_residuals: ClassVar[bool] = False  # that is, on y - raw_prediction
    reporting_factor: ClassVar[float] = 1.0  # the reported loss divided by the kernel's value

    # The leaf update. leaf_values.pxd describes how the first three modify the Newton step.
    max_delta_step: ClassVar[float] = math.inf
    value_limit_factor: ClassVar[float] = 0.0
    saturating_direction: ClassVar[int] = 0
    refits_leaf_values: ClassVar[bool] = False  # whether refit_leaf_values replaces that step

    def __init__(self, **parameters: float) -> None:
        self.parameters = parameters

    def __eq__(self, other: object) -> bool:
        # The types are not compared, because each CPU level has a separate copy of the class.
        if not isinstance(other, Loss):
            return NotImplemented
        return (self.file_key, self.parameters) == (other.file_key, other.parameters)

    def __hash__(self) -> int:
        return hash(self.file_key)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({arguments})"

    def __reduce__(self) -> tuple[Any, ...]:
        # The name of the class's module contains a CPU level that another machine may lack.
        return create_loss, (self.file_key, self.parameters)

    @classmethod
    def supports_class_count(cls, class_count: int | None) -> bool:
        """Return whether the loss applies to `class_count` classes. None means regression."""
        return class_count is None

    @property
    def kernel_parameters(self) -> tuple[float, ...]:
        """The values that the kernels read from LossChunk.parameters."""
        return tuple(self.parameters[name] for name in self.parameter_names)

    @property
    def min_gain(self) -> float:
        """The minimum gain of a split, in units of one sample."""
        return 0.0

    def check_targets(self, targets: Targets, argument_name: str) -> None:  # noqa: B027
        """Raise ValueError if a target is outside the domain of the loss."""

    @abstractmethod
    def compute_baseline(self, targets: Targets) -> NDArray[np.float64]:
        """Return the constant raw prediction of each output that minimizes the loss."""

    def compute_hessian_unit(self, targets: Targets) -> float:
        """Return the hessian that represents one sample of weight 1."""
        return 1.0

    def refit_leaf_values(
        self,
        nodes: NodeArrays,
        leaves: list[LeafResiduals],
        learning_rate: float,
        monotonic_constraints: NDArray[np.int8] | None,
    ) -> None:
        """Overwrite the leaf values in `nodes`. This is called only if `refits_leaf_values`."""
        raise NotImplementedError

    def get_target_offset(self, baseline: NDArray[np.float64]) -> float:
        """Return the offset that training subtracts, so that a large mean costs no precision."""
        return float(baseline[0]) if self.depends_only_on_residuals else 0.0

    def create_state(self, targets: Targets, baseline: NDArray[np.float64]) -> LossState:
        """Return the state in which every row's raw prediction is `baseline`."""
        offset, row_count = self.get_target_offset(baseline), len(targets.y)
        raw_predictions = np.repeat(baseline[:, None] - offset, row_count, axis=1)
        scratch = np.zeros(row_count) if self.uses_scratch else None
        return LossState(self, targets, offset, raw_predictions, scratch)


@cache
def load_loss_classes(cpu_level: str) -> dict[str, type[Loss]]:
    """Import the loss modules that are built for `cpu_level`, and return the classes by key."""
    from pkgutil import iter_modules

    modules = iter_modules(import_module(LOSS_PACKAGE).__path__, f"{LOSS_PACKAGE}.")
    module_names = [module.name for module in modules if module.name.endswith(f"_{cpu_level}")]
    if not module_names:
        raise ImportError(
            f"fasttree's loss kernels are not built for the CPU level {cpu_level!r}. "
            "Run `pip install .` in the checkout."
        )
    return {
        loss_class.file_key: loss_class
        for module_name in module_names
        for loss_class in import_module(module_name).LOSS_CLASSES
    }


def get_loss_classes_by_key() -> dict[str, type[Loss]]:
    """Return every loss class, by its `file_key`."""
    return load_loss_classes(get_tuning().cpu_level)


def get_loss_classes_by_name(class_count: int | None) -> dict[str, type[Loss]]:
    """Return the losses for `class_count` classes, or for regression if it is None, by `name`."""
    return {
        loss_class.name: loss_class
        for loss_class in get_loss_classes_by_key().values()
        if loss_class.supports_class_count(class_count)
    }


def create_loss(file_key: str, parameters: dict[str, float]) -> Loss:
    """Return the loss with this `file_key`. Pickles refer to this function by name."""
    return get_loss_classes_by_key()[file_key](**parameters)


def compute_target_mean(targets: Targets) -> float:
    """Return the weighted mean of the selected targets, which is exact if they are constant."""
    y = targets.y[targets.row_indices]
    return float(y[0] if y.min() == y.max() else np.average(y, weights=targets.selected_weights))


def compute_positive_target_mean(loss: Loss, targets: Targets) -> float:
    """Return the weighted mean of the targets, and check that a log link can represent it."""
    mean = compute_target_mean(targets)
    if mean < MIN_LOG_LINK_MEAN:
        raise ValueError(f"loss={loss.name!r} requires y to have a positive mean, got {mean}.")
    return mean


def check_target_domain(
    loss: Loss, y: NDArray[np.float64], is_valid: NDArray[np.bool_], requirement: str
) -> None:
    """Raise ValueError for the first row of `y` in which `is_valid` is False."""
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise ValueError(f"loss={loss.name!r} requires {requirement}, but row {row} is {y[row]}.")
