"""The base class of the estimators that hold one tree: its structure, and its visualizations.

The display modules are imported on use, to keep imports fast.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fasttree._core.data.feature_matrix import FeatureMatrix
from fasttree._core.data.targets import Targets
from fasttree._core.tree.node_arrays import NodeArrays, rescale_node_weights
from fasttree._core.tree.tree import Tree
from fasttree._estimators.base import BaseTreeEstimator
from fasttree._estimators.docstrings import expand_docstrings
from fasttree._model.fitted_model import FittedModel
from fasttree._model.prediction import find_terminal_nodes
from fasttree._utils import parameter_validation

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from scipy.sparse import csr_matrix

    from fasttree._export.display.display_tree import DisplayTree
    from fasttree._export.display.explanation import Explanation
    from fasttree._export.display.rules import RuleList


@expand_docstrings
class BaseSingleTree(BaseTreeEstimator):
    """Base class of CART, ID3 and C4.5."""

    @property
    def tree_(self) -> Tree:
        """The fitted tree, as read-only arrays with an element for each node in preorder.

        You can assign the tree of another model that has the same columns and classes.
        """
        return self._fitted_model.trees[0]

    @tree_.setter
    def tree_(self, tree: Tree) -> None:
        model = self._fitted_model
        model.check_tree(tree)
        if tree is not model.trees[0]:
            self._publish_model(model.replace(trees=(tree,), is_weighted=None))

    def apply(self, X: Any) -> NDArray[np.intp]:
        """Return the index of the leaf that each row reaches.

        In ID3 and C4.5, a row stops at a split if its value is missing or its branch is empty.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,)
            Indices into the arrays of `tree_`.
        """
        return find_terminal_nodes(self._fitted_model, X, self._n_jobs).ravel()

    def decision_path(self, X: Any) -> "csr_matrix":
        """Return the nodes that each row passes through. This requires SciPy.

        Parameters
        ----------
        {X}

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_samples, n_nodes)
            A 1 for each node from the root to the node that `apply` returns.
        """
        model = self._fitted_model
        nodes = find_terminal_nodes(model, X, self._n_jobs).ravel()
        return model.trees[0].build_decision_paths(nodes)

    def get_depth(self) -> int:
        """Return the depth of the tree.

        Returns
        -------
        int
            The maximum number of splits on a path from the root to a leaf.
        """
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves.

        Returns
        -------
        int
            The count, which includes the empty branches of multiway splits.
        """
        return self.tree_.n_leaves

    def to_text(self, max_depth: int | None = None) -> str:
        """Format the tree as indented text.

        Parameters
        ----------
        {display_depth}

        Returns
        -------
        str
            A line for each branch, followed by notes on weights and missing values.
        """
        from fasttree._export.display.text import export_text

        return export_text(to_display_tree(self._fitted_model), check_display_depth(max_depth))

    def to_rules(self) -> "RuleList":
        """Convert the tree to a rule for each leaf.

        Returns
        -------
        RuleList
            A sequence in the order of the leaves, which prints one rule per line and has a
            `to_frame` method. Each rule has the fields `condition`, `clauses`, `prediction`,
            `support`, `confidence`, `size` and `node`.
        """
        from fasttree._export.display.rules import export_rules

        return export_rules(to_display_tree(self._fitted_model))

    def to_dot(self, max_depth: int | None = None) -> str:
        """Format the tree for Graphviz.

        Parameters
        ----------
        {display_depth}

        Returns
        -------
        str
            The graph in the DOT language. Save it as UTF-8.
        """
        from fasttree._export.display.graphviz import export_dot

        return export_dot(to_display_tree(self._fitted_model), check_display_depth(max_depth))

    def to_html(self, max_depth: int | None = None) -> str:
        """Format the tree as a self-contained web page with collapsible nodes.

        Parameters
        ----------
        {display_depth}

        Returns
        -------
        str
            The HTML document. Save it as UTF-8.

        Raises
        ------
        ValueError
            If the page would show a depth above 200, because browsers limit nesting.
        """
        from fasttree._export.display.html_page import export_html

        model = self._fitted_model
        title = self._format_constructor_call(self._get_effective_parameters(model))
        return export_html(to_display_tree(model), title, check_display_depth(max_depth))

    def _repr_html_(self) -> str | None:
        """Return the notebook view, or None before a fit, so that notebooks show the repr."""
        from fasttree._export.display.html_page import render_notebook_html

        if not self._is_fitted:
            return None
        model = self._fitted_model
        title = self._format_constructor_call(self._get_effective_parameters(model))
        return render_notebook_html(to_display_tree(model), title)

    def plot(self, max_depth: int | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the tree. This requires matplotlib.

        Parameters
        ----------
        max_depth : int, optional
            The depth of the deepest nodes to draw; the root has depth 0. By default, it is the
            greatest depth that shows at most 32 nodes.
        ax : matplotlib.axes.Axes, optional
            The axes to fit the tree into. By default, a figure of a suitable size is created.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that contain the tree.

        Raises
        ------
        ValueError
            If `max_depth` would show more than 500 nodes.
        """
        from fasttree._export.display.plot import plot_tree

        display_tree = to_display_tree(self._fitted_model)
        depth = None if max_depth is None else check_display_depth(max_depth)
        return plot_tree(display_tree, depth, ax)

    def explain(self, row: Any) -> "Explanation":
        """Trace one row through the tree.

        Parameters
        ----------
        row : dict, list, tuple, Series, array, or table of one row
            The feature values. They are matched to the training columns as in `predict`.

        Returns
        -------
        Explanation
            An object that prints as a table, and has the attributes `prediction`, `probabilities`
            and `steps`. Each step holds a split condition that the row meets, the row's value, and
            the training statistics of the node.
        """
        from fasttree._export.display.explanation import explain_prediction

        return explain_prediction(self._fitted_model, row, self._n_jobs)


def add_tree_to_model(
    model: FittedModel,
    nodes: NodeArrays,
    feature_matrix: FeatureMatrix,
    targets: Targets,
    **fields: Any,
) -> FittedModel:
    """Return `model` with the tree that was built as `nodes`, and with `fields` replaced."""
    is_multiway = model.is_multiway
    nodes = rescale_node_weights(nodes, targets.weight_unit)
    tree = Tree.from_feature_matrix(feature_matrix, nodes, is_multiway=is_multiway)
    # Equal weights leave fractions and means unchanged, but scale a multiway tree's case counts.
    is_weighted = targets.weights is not None or (is_multiway and targets.weight_unit != 1)
    return model.replace(trees=(tree,), is_weighted=is_weighted, **fields)


def to_display_tree(model: FittedModel) -> "DisplayTree":
    from fasttree._export.display.display_tree import build_display_tree

    return build_display_tree(model)


def check_display_depth(max_depth: int | None) -> int:
    return parameter_validation.check_optional_limit("max_depth", max_depth, 0)
