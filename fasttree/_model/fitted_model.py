"""The immutable result of a fit, which prediction, SHAP, export and serialization read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fasttree._core.boosting.links import Link
from fasttree._core.data.class_reductions import argmax_with_tolerance
from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.predictor.predictor import Predictor
from fasttree._core.tree.tree import Tree
from fasttree._input.schema import Schema, are_feature_names
from fasttree._input.tree_compatibility import check_tree_compatibility
from fasttree._utils.caching import cached_property
from fasttree._utils.fork_safety import register_fork_handler
from fasttree._utils.pickle_support import export_from_storage

if TYPE_CHECKING:
    from fasttree._core.boosting.loss import Loss
    from fasttree._core.data.sampling import AllRowsSampler, BootstrapSampler
    from fasttree._core.inspection.shap_explainer import ShapExplainer

Algorithm = Literal["cart", "id3", "c45", "forest", "boosting"]

# Class probabilities within this of the highest are tied. ID3's value covers the rounding of
# fractional weights, and C4.5's is Weka's. The other algorithms compare probabilities exactly.
TIE_TOLERANCE_BY_ALGORITHM = {"id3": 1e-12, "c45": 1e-6}
# Parameters that control how a call runs. Their current values apply to a fitted model.
RUNTIME_PARAMETERS = "n_jobs", "verbose", "warm_start"
CACHED_ATTRIBUTE_NAMES = "predictor", "shap_explainer"

# Every prediction needs this module, and `import fasttree` does not.
register_fork_handler()


@export_from_storage
class PruningStep(NamedTuple):
    """One row of `pruning_table_`: a tree on the cost-complexity pruning path.

    Attributes
    ----------
    alpha : float
        The value of `ccp_alpha` that gives this tree.
    n_leaves : int
        The number of leaves.
    loss : float
        The cross-validated Brier score of a classifier, or mean criterion error of a regressor.
    standard_error : float
        The standard error of the paired difference between `loss` and the minimum loss.
    chosen : bool
        Whether cross-validation selected this tree.
    """

    alpha: float
    n_leaves: int
    loss: float
    standard_error: float
    chosen: bool


class ClassSelector(NamedTuple):
    """Selects the first class in `tie_order` whose score is within `tie_tolerance` of the best."""

    labels: NDArray[Any]
    tie_order: Sequence[int]
    tie_tolerance: float

    def select_class_indices(self, scores: NDArray[np.float64]) -> NDArray[np.intp]:
        """Return the index in `labels` of the selected class for each row of `scores`."""
        tie_order = np.ascontiguousarray(self.tie_order, np.intp)
        return argmax_with_tolerance(
            np.ascontiguousarray(scores, np.float64), tie_order, self.tie_tolerance
        )


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """Everything that a fit produces.

    A prediction is the inverse of `link` applied to `(baseline + sum of leaf values) / divisor`,
    where the leaf values are added in the order of `trees`. Instances compare by identity, and
    threads may share them. During a fit, a model without trees describes the training data.
    """

    algorithm: Algorithm
    estimator_name: str  # the estimator's class name, for messages and exports
    # The estimator's parameters at the time of the fit, which `set_params` does not affect.
    parameters: Mapping[str, Any]
    schema: Schema
    output_count: int = 1
    classes_by_output: Sequence[NDArray[Any]] = ()  # empty for a regressor
    trees: tuple[Tree, ...] = ()
    # Public fitted attributes that no prediction reads, such as "oob_score_", by name.
    attributes: Mapping[str, Any] = field(default_factory=dict)

    # Single trees only.
    # Whether the node statistics depend on row weights; None if the fit did not record it.
    is_weighted: bool | None = None
    training_sample: "BootstrapSampler | AllRowsSampler | None" = None  # of a forest's tree
    tie_order: NDArray[np.intp] | None = None  # of a multiway tree: class indices by priority

    # Forests only: a CART model for each of `trees`.
    sub_models: tuple["FittedModel", ...] = ()

    # Boosting only.
    baseline: NDArray[np.float64] | None = None
    trees_per_iteration: int = 1  # tree k adds to raw prediction k % trees_per_iteration
    loss: "Loss | None" = None
    seed: int = 0  # a warm start continues with it

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes` replaced."""
        # This is several times faster than dataclasses.replace, and forests call it for each tree.
        model, fields = object.__new__(type(self)), self.__getstate__()
        fields.update(changes)
        object.__setattr__(model, "__dict__", fields)
        return model

    def __getstate__(self) -> dict[str, Any]:
        fields = self.__dict__.copy()
        for name in CACHED_ATTRIBUTE_NAMES:
            fields.pop(name, None)
        return fields

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self.__dict__.update(fields)
        if not self.sub_models:  # a sub-model checks its tree when it is unpickled
            for tree in self.trees:
                self.check_tree(tree)

    def check_tree(self, tree: Tree) -> None:
        """Raise unless `tree` has this model's features, outputs and classes."""
        check_tree_compatibility(tree, self.schema, self.value_shape, is_multiway=self.is_multiway)

    @property
    def is_classifier(self) -> bool:
        return bool(self.classes_by_output)

    @property
    def is_multiway(self) -> bool:
        return self.algorithm in ("id3", "c45")

    @property
    def has_random_splits(self) -> bool:
        return self.parameters.get("splitter") == "random"

    @property
    def value_shape(self) -> tuple[int, int]:
        """The shape of one node's `value`: (outputs, classes), or (outputs, 1)."""
        if self.algorithm == "boosting" or not self.is_classifier:
            return self.output_count, 1
        return self.output_count, max(map(len, self.classes_by_output))

    @property
    def divisor(self) -> int:
        return len(self.trees) if self.algorithm == "forest" else 1

    @property
    def link(self) -> Link:
        return "identity" if self.loss is None else self.loss.link

    @property
    def classes(self) -> Any:
        """The value of `classes_`: an array, or a list of arrays for several outputs."""
        classes = self.classes_by_output
        return classes[0] if len(classes) == 1 else list(classes)

    @property
    def class_counts(self) -> Any:
        """The value of `n_classes_`: an integer, or a list of integers for several outputs."""
        counts = list(map(len, self.classes_by_output))
        return counts[0] if len(counts) == 1 else counts

    @property
    def feature_names(self) -> NDArray[np.object_] | None:
        """The value of `feature_names_in_`, or None unless all column names are strings."""
        names = self.schema.names
        return np.array(names, object) if are_feature_names(names) else None

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.trees, self.trees_per_iteration)

    @cached_property
    def shap_explainer(self) -> "ShapExplainer":
        from fasttree._core.inspection.shap_explainer import ShapExplainer

        return ShapExplainer(self.trees, self.trees_per_iteration, self.baseline, self.divisor)

    def convert_input(self, X: Any, n_jobs: int | None) -> FeatureMatrix:
        """Check `X` against the schema and return it in the form that the kernels read."""
        return self.schema.convert_input(X, self.estimator_name, n_jobs)

    def get_class_selector(self, output_index: int) -> ClassSelector | None:
        """Return the rule that turns one output's scores into a class, or None for a regressor."""
        if not self.classes_by_output:
            return None
        labels = self.classes_by_output[output_index]
        return ClassSelector(
            labels,
            range(len(labels)) if self.tie_order is None else self.tie_order.tolist(),
            TIE_TOLERANCE_BY_ALGORITHM.get(self.algorithm, 0.0),
        )

    def decode_labels(self, class_indices: NDArray[Any]) -> NDArray[Any]:
        """Return the labels for `class_indices`, which has a column for each output."""
        if self.output_count == 1:
            return np.asarray(self.classes_by_output[0].take(class_indices.reshape(-1)))
        columns = [
            classes.take(class_indices[:, output_index])
            for output_index, classes in enumerate(self.classes_by_output)
        ]
        if len({column.dtype.kind for column in columns}) == 1:
            return np.stack(columns, axis=1)
        # A cast to object would turn nanosecond times into integers.
        columns = [np.fromiter(c, object) if c.dtype.kind in "Mm" else c for c in columns]
        return np.stack(columns, axis=1, dtype=object)
