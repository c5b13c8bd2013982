"""Export of a tree as indented text."""

from fasttree._export.display.condition_formatting import describe_condition
from fasttree._export.display.display_tree import DisplayTree

MAX_INDENT_DEPTH = 64  # deeper lines state their depth, so the text stays linear in the tree's size


def export_text(display_tree: DisplayTree, max_depth: int) -> str:
    lines = []
    for node in display_tree.iterate_nodes(max_depth):
        parts = []
        if node.condition:
            parts.append(
                describe_condition(node.condition, is_multiway=display_tree.tree.is_multiway)
            )
        if not node.is_expanded:
            prediction, statistics = display_tree.describe_prediction(node)
            ellipsis = " ..." if node.hidden_node_count else ""
            parts.append(f"{prediction} ({statistics}){ellipsis}")
        if parts:
            lines.append(format_indent(node.depth - 1) + ": ".join(parts))
    return "\n".join(lines + display_tree.notes)


def format_indent(depth: int) -> str:
    return "|   " * depth if depth < MAX_INDENT_DEPTH else f"[depth {depth + 1}] "
