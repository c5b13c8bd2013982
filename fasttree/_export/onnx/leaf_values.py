"""The values of the trees' leaves in an ONNX graph, without a dense row for each pure leaf."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fasttree._core.tree.tree import Tree
from fasttree._export.onnx.graph_builder import OnnxGraphBuilder, make_int64_array

# Up to this many values per leaf, a stored identity matrix is small and is the fastest lookup.
MAX_IDENTITY_MATRIX_SIZE = 64


def encode_leaf_values(tree: Tree) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Return a row index for each leaf, and the table of values that the indices refer to.

    The index is ~k for a one-hot leaf, which has 1 at index k and 0 at all other indices.
    """
    rows, table = tree.get_leaf_values()
    if table.shape[1] > 1:
        is_one_hot = (np.count_nonzero(table, axis=1) == 1) & (table.max(axis=1) == 1)
        row_codes = np.arange(len(table), dtype=np.int32)
        # argmax would copy a read-only table, so it is applied to a boolean array.
        row_codes[is_one_hot] = ~(table == 1).argmax(axis=1)[is_one_hot]
        rows = rows.copy()
        rows[rows >= 0] = row_codes[rows[rows >= 0]]
    return rows, table


def count_leaf_value_bytes(tree: Tree) -> int:
    """Return the number of bytes of leaf values that the graph must store for `tree`."""
    rows, table = encode_leaf_values(tree)
    return int(np.count_nonzero(rows >= 0)) * int(table.shape[1]) * table.itemsize


class OnnxLeafTable:
    """A lookup table for the leaves of some trees: the stored rows, then the one-hot rows.

    `leaf_row_indices` holds the row of each leaf, in preorder and tree by tree. `shape` is the
    shape of one leaf's values.
    """

    def __init__(
        self, graph: OnnxGraphBuilder, trees: Sequence[Tree], shape: tuple[int, ...]
    ) -> None:
        encoded_leaves = list(map(encode_leaf_values, trees))
        table_blocks = [table[rows[rows >= 0]] for rows, table in encoded_leaves]
        row_codes = np.concatenate([rows for rows, _ in encoded_leaves])
        is_stored, value_count = row_codes >= 0, table_blocks[0].shape[1]
        self.dense_row_count = int(np.count_nonzero(is_stored))
        self.leaf_row_indices = np.where(
            is_stored, is_stored.cumsum() - 1, self.dense_row_count + ~row_codes
        )
        self.graph, self.one_hot_indices_name = graph, None
        if not is_stored.all():
            table_blocks.append(
                np.eye(value_count)
                if value_count <= MAX_IDENTITY_MATRIX_SIZE
                else np.zeros((1, value_count))
            )
            if value_count > MAX_IDENTITY_MATRIX_SIZE:
                rows = self.dense_row_count + np.arange(value_count, dtype=np.int64)
                self.one_hot_indices_name = graph.add_constant(rows.reshape(shape))
        self.table_name = graph.add_constant(np.concatenate(table_blocks).reshape(-1, *shape))

    def add_lookup(self, rows: str) -> str:
        """Add the operators that give the values of the table's `rows`, and return their result."""
        graph = self.graph
        if self.one_hot_indices_name is None:
            return graph.add_node("Gather", self.table_name, rows)
        stored_rows = graph.add_node("Min", rows, make_int64_array(self.dense_row_count))
        is_hot_element = graph.add_node(
            "Equal",
            graph.add_node("Unsqueeze", rows, make_int64_array(1, 2)),
            self.one_hot_indices_name,
        )
        return graph.add_node(
            "Where",
            is_hot_element,
            np.ones(1),
            graph.add_node("Gather", self.table_name, stored_rows),
        )
