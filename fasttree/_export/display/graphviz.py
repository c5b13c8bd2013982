"""Export of a tree in Graphviz's DOT language."""

from html import escape
from itertools import accumulate

from fasttree._export.display.display_tree import DisplayTree
from fasttree._export.display.labels import (
    LINE_COLOR,
    SECONDARY_TEXT_COLOR,
    TEXT_COLOR,
    NodeLabel,
    get_bar_notes,
    get_class_color,
    make_edge_label,
    make_node_label,
)

BAR_WIDTH_POINTS = 96
LEGEND_ENTRIES_PER_LINE = 6
TABLE_TEMPLATE = '<table border="0" cellborder="0" cellspacing="0" cellpadding="{}">{}</table>'
BAR_TEMPLATE = (
    f'<table border="0" cellspacing="0" cellpadding="0" width="{BAR_WIDTH_POINTS}" height="5" '
    'fixedsize="true"><tr>{}</tr></table>'
)
FONT_ATTRIBUTES = f'fontname="Helvetica", fontcolor="{TEXT_COLOR}"'
DEFAULT_ATTRIBUTES = f"""\
  graph [{FONT_ATTRIBUTES}, fontsize=10, ordering=out, splines=line, \
nodesep=0.2, ranksep=0.14, pad=0.2];
  node [{FONT_ATTRIBUTES}, fontsize=12, shape=box, style="rounded,filled", margin="0.1,0.08"];
  edge [color="{LINE_COLOR}", arrowhead=none];"""


def export_dot(display_tree: DisplayTree, max_depth: int) -> str:
    lines = ["digraph tree {", DEFAULT_ATTRIBUTES]
    path_node_ids: list[str] = []
    for node in display_tree.iterate_nodes(max_depth):
        node_id = f"{'empty' if node.is_empty else 'n'}{node.node_index}"
        node_label = make_node_label(display_tree, node)
        is_dashed = node.hidden_node_count or node.is_empty
        style = ', style="rounded,filled,dashed"' if is_dashed else ""
        colors = f'fillcolor="{node_label.fill_color}", color="{node_label.border_color}"'
        lines.append(f"  {node_id} [label=<{format_node_label(node_label)}>, {colors}{style}];")
        path_node_ids[node.depth :] = [node_id]
        if node.condition:
            # The label is an intermediate node, because Graphviz can put an edge's label closer
            # to another edge.
            edge_lines, missing_note = make_edge_label(
                node.condition, is_multiway=display_tree.tree.is_multiway
            )
            edge_label = TABLE_TEMPLATE.format(
                1,
                format_table_rows(
                    [*map(escape_label_text, edge_lines), *format_secondary_texts(missing_note)]
                ),
            )
            lines.append(
                f'  to_{node_id} [label=<{edge_label}>, shape=plain, style="", fontsize=10];'
            )
            lines.append(f"  {path_node_ids[-2]}:s -> to_{node_id}:n [minlen=2];")
            lines.append(f"  to_{node_id} -> {node_id} [weight=100];")
    if caption := format_legend_lines(display_tree) + format_secondary_texts(
        *display_tree.notes, *get_bar_notes(display_tree)
    ):
        lines.append(f"  label=<{TABLE_TEMPLATE.format(3, format_table_rows([' ', *caption]))}>;")
    return "\n".join([*lines, "}", ""])


def escape_label_text(text: str) -> str:
    """Graphviz expands backslash escapes such as \\N even in its HTML-like labels."""
    return escape(text, quote=False).replace("\\", "\\\\")


def format_secondary_texts(*texts: str) -> list[str]:
    """Format each non-empty text in the small, gray font."""
    return [
        f'<font point-size="9" color="{SECONDARY_TEXT_COLOR}">{escape_label_text(text)}</font>'
        for text in texts
        if text
    ]


def format_table_rows(cells: list[str]) -> str:
    return "".join(f"<tr><td>{cell}</td></tr>" for cell in cells)


def format_bar_segment(color: str, width: int, height: int) -> str:
    return f'<td bgcolor="{color}" width="{width}" height="{height}" fixedsize="true"></td>'


def format_node_label(node_label: NodeLabel) -> str:
    cells = [
        f"<b>{escape_label_text(node_label.title)}</b>",
        *format_secondary_texts(node_label.subtitle),
    ]
    segment_ends = [
        round(end * BAR_WIDTH_POINTS)
        for end in accumulate(fraction for _, fraction in node_label.bar_segments)
    ]
    segments = zip(node_label.bar_segments, [0, *segment_ends], segment_ends, strict=False)
    if bar := "".join(
        format_bar_segment(segment[0], end - start, 5)
        for segment, start, end in segments
        if end > start
    ):
        cells.append(BAR_TEMPLATE.format(bar))
    return TABLE_TEMPLATE.format(
        1, format_table_rows(cells + format_secondary_texts(node_label.footnote))
    )


def format_legend_lines(display_tree: DisplayTree) -> list[str]:
    entries = [
        f'<font color="{get_class_color(class_index)}">■</font> {escape_label_text(class_name)}'
        for class_index, class_name in enumerate(display_tree.class_names)
    ]
    return [
        "    ".join(entries[i : i + LEGEND_ENTRIES_PER_LINE])
        for i in range(0, len(entries), LEGEND_ENTRIES_PER_LINE)
    ]
