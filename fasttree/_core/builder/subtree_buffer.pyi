from typing import Any

from typing_extensions import disjoint_base

from fasttree._core.tree.node_arrays import NodeArrays

@disjoint_base
class SubtreeBuffer:
    node_count: int
    category_count: int
    pending_children: tuple[Any, ...]
    def list_gains_and_sizes(self) -> list[tuple[float | None, int]]: ...
    def write_nodes(self, nodes: NodeArrays, node_offset: int, category_offset: int) -> None: ...
