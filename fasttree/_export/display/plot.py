"""Plotting a tree with matplotlib.

Lengths are in points. The tree is centered on x = 0, and y increases downward.
"""

from dataclasses import dataclass, field
from itertools import accumulate
from os.path import isfile
from typing import Any, NamedTuple

import numpy as np

try:
    from matplotlib import font_manager, rcParams
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection, PolyCollection
    from matplotlib.patches import FancyBboxPatch
    from matplotlib.textpath import text_to_path
except ImportError as error:
    raise ImportError('plot() needs matplotlib: pip install "fasttree[plot]"') from error

from fasttree._export.display.display_tree import DisplayNode, DisplayTree
from fasttree._export.display.labels import (
    LINE_COLOR,
    MAX_LABEL_CATEGORIES,
    SECONDARY_TEXT_COLOR,
    TEXT_COLOR,
    NodeLabel,
    get_bar_notes,
    get_class_color,
    make_edge_label,
    make_node_label,
)
from fasttree._export.display.tree_layout import compute_node_positions

DEFAULT_MAX_PLOT_NODES = 32  # drawn when no max_depth is given
MAX_PLOT_NODES = 500
MAX_FIGURE_SIDE_INCHES = 200  # the limit of PDF
MAX_FIGURE_SQUARE_INCHES = 4000  # 40 million pixels at the default resolution
MAX_LEGEND_ENTRIES = 24
NODE_HEIGHT, MIN_NODE_WIDTH, LINE_HEIGHT = 42, 64, 11
NODE_PADDING, SPACING, CONNECTOR_LENGTH, FIGURE_MARGIN = 8, 10, 10, 12
# A "$" in a name must not start a formula.
LITERAL_TEXT_OPTIONS: dict[str, Any] = {"parse_math": False, "usetex": False}


class TextStyle(NamedTuple):
    font_size: float
    color: str
    font_weight: Any = "normal"


TITLE_STYLE = TextStyle(10, TEXT_COLOR, "bold")
LABEL_STYLE = TextStyle(8.5, TEXT_COLOR)
SUBTITLE_STYLE = TextStyle(7.5, SECONDARY_TEXT_COLOR)


class PlotNode(NamedTuple):
    display_node: DisplayNode
    node_label: NodeLabel
    edge_label: list[tuple[str, TextStyle]]  # the lines of text on the edge from its parent


@dataclass
class PlotCanvas:
    """The shapes to draw, collected first because the figure's size and scale depend on them."""

    font_families: list[str]
    texts: list[tuple[float, float, str, TextStyle]] = field(default_factory=list)
    node_patches: list[FancyBboxPatch] = field(default_factory=list)
    lines: list[list[tuple[float, float]]] = field(default_factory=list)
    rectangles: list[tuple[list[tuple[float, float]], str]] = field(default_factory=list)
    width: float = 0
    height: float = 0

    def get_font(self, style: TextStyle, scale: float = 1) -> font_manager.FontProperties:
        return font_manager.FontProperties(
            family=self.font_families, size=style.font_size * scale, weight=style.font_weight
        )

    def measure_text_width(self, text: str, style: TextStyle) -> float:
        return text_to_path.get_text_width_height_descent(text, self.get_font(style), ismath=False)[
            0
        ]

    def add_rectangle(self, x: float, y: float, width: float, height: float, color: str) -> None:
        corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]
        self.rectangles.append((corners, color))


def plot_tree(display_tree: DisplayTree, max_depth: int | None, ax: Axes | None) -> Axes:
    depth = choose_plot_depth(display_tree, max_depth)
    plot_nodes = [make_plot_node(display_tree, node) for node in display_tree.iterate_nodes(depth)]
    notes = display_tree.notes + get_bar_notes(display_tree)
    if depth < display_tree.tree.max_depth:
        notes.append(f"Drawn to depth {depth:,} of {display_tree.tree.max_depth:,}.")
    legend = select_legend_entries(display_tree, plot_nodes)
    texts = [
        text
        for plot_node in plot_nodes
        for text, _ in [(plot_node.node_label.title, TITLE_STYLE), *plot_node.edge_label]
    ]
    texts += [plot_node.node_label.subtitle for plot_node in plot_nodes] + [
        label for label, _ in legend
    ]
    canvas = PlotCanvas(find_font_families(set("".join(texts))))
    draw_tree(canvas, plot_nodes)
    draw_caption(canvas, legend, notes)
    return render_canvas(canvas, ax)


def choose_plot_depth(display_tree: DisplayTree, max_depth: int | None) -> int:
    depth_limit = display_tree.find_max_depth_for_node_count(MAX_PLOT_NODES)
    if max_depth is None:
        return min(
            max(display_tree.find_max_depth_for_node_count(DEFAULT_MAX_PLOT_NODES), 1), depth_limit
        )
    if min(max_depth, display_tree.tree.max_depth) > depth_limit:
        raise ValueError(
            f"A plot holds at most {MAX_PLOT_NODES:,} nodes, which is max_depth={depth_limit} for "
            "this tree. to_html() and to_text() show more."
        )
    return max_depth


def make_plot_node(display_tree: DisplayTree, node: DisplayNode) -> PlotNode:
    edge_label = []
    if node.condition:
        lines, missing_note = make_edge_label(
            node.condition,
            is_multiway=display_tree.tree.is_multiway,
            max_categories=MAX_LABEL_CATEGORIES,
        )
        edge_label = [(line, LABEL_STYLE) for line in lines]
        if missing_note:
            edge_label.append((missing_note, SUBTITLE_STYLE))
    return PlotNode(node, make_node_label(display_tree, node), edge_label)


def select_legend_entries(
    display_tree: DisplayTree, plot_nodes: list[PlotNode]
) -> list[tuple[str, str]]:
    """Return each class's name and color. If there are too many, predicted ones have priority."""
    predicted_names = {
        plot_node.node_label.title
        for plot_node in plot_nodes
        if not plot_node.display_node.is_expanded
    }
    class_names, class_fractions = display_tree.class_names, display_tree.tree.value[0, 0]
    class_order = sorted(
        range(len(class_names)),
        key=lambda index: (class_names[index] not in predicted_names, -class_fractions[index]),
    )
    return [
        (class_names[class_index], get_class_color(class_index))
        for class_index in sorted(class_order[:MAX_LEGEND_ENTRIES])
    ]


def find_font_families(characters: set[str]) -> list[str]:
    """Return matplotlib's font families, then installed ones for the characters they lack."""

    def find_missing_characters(path: str) -> set[str]:
        face = font_manager.get_font(path)
        return {character for character in characters if not face.get_char_index(ord(character))}

    families = list(rcParams["font.family"])
    characters = find_missing_characters(
        font_manager.findfont(font_manager.FontProperties(family=families))
    )
    path_by_font_name = {
        font.name: font.fname
        for font in font_manager.fontManager.ttflist
        # Last Resort has a placeholder for every character.
        if font.style == "normal" and "Last Resort" not in font.name and isfile(font.fname)
    }
    for name in sorted(
        path_by_font_name, key=lambda name: ("Sans" not in name, "Mono" in name, name)
    ):
        if (
            characters
            and (missing_characters := find_missing_characters(path_by_font_name[name]))
            != characters
        ):
            families.append(name)
            characters = missing_characters
    return families


def draw_tree(canvas: PlotCanvas, plot_nodes: list[PlotNode]) -> None:
    depths = [plot_node.display_node.depth for plot_node in plot_nodes]
    node_widths, layout_widths, label_heights = [], [], [0.0] * (max(depths) + 1)
    for node, node_label, edge_label in plot_nodes:
        text_width = max(
            canvas.measure_text_width(node_label.title, TITLE_STYLE),
            canvas.measure_text_width(node_label.subtitle, SUBTITLE_STYLE),
        )
        node_widths.append(max(text_width + 2 * NODE_PADDING, MIN_NODE_WIDTH))
        layout_widths.append(
            max([node_widths[-1], *(canvas.measure_text_width(*line) for line in edge_label)])
            + SPACING
        )
        label_heights[node.depth] = max(label_heights[node.depth], len(edge_label) * LINE_HEIGHT)
    level_heights = [NODE_HEIGHT + 3 * CONNECTOR_LENGTH + height for height in label_heights[1:]]
    level_tops = [0.0, *accumulate(level_heights)]
    centers, canvas.width = compute_node_positions(depths, layout_widths)
    canvas.height = level_tops[-1] + NODE_HEIGHT
    if any(plot_node.node_label.footnote for plot_node in plot_nodes):
        canvas.height += LINE_HEIGHT

    # For each split on the current path, the horizontal line that connects its children.
    connectors: list[list[tuple[float, float]]] = []
    for plot_node, depth, x, width in zip(plot_nodes, depths, centers, node_widths, strict=True):
        draw_node(canvas, plot_node, x, level_tops[depth], width)
        del connectors[depth:]
        if connectors:
            start = x, level_tops[depth - 1] + NODE_HEIGHT + CONNECTOR_LENGTH
            connectors[-1].append(start)
            draw_edge(canvas, plot_node.edge_label, start, level_tops[depth])
        if plot_node.display_node.is_expanded:
            bottom = level_tops[depth] + NODE_HEIGHT
            connectors.append([])
            canvas.lines += [[(x, bottom), (x, bottom + CONNECTOR_LENGTH)], connectors[-1]]


def draw_edge(
    canvas: PlotCanvas,
    edge_label: list[tuple[str, TextStyle]],
    start: tuple[float, float],
    end_y: float,
) -> None:
    """Draw an edge, with its label close to the parent."""
    x, y = start[0], start[1] + CONNECTOR_LENGTH - 2
    canvas.lines.append([start, (x, y)])
    for line in edge_label:
        y += LINE_HEIGHT
        canvas.texts.append((x, y - 1, *line))
    canvas.lines.append([(x, y + 3), (x, end_y)])


def draw_node(canvas: PlotCanvas, plot_node: PlotNode, x: float, top: float, width: float) -> None:
    node, node_label, _ = plot_node
    canvas.node_patches.append(
        FancyBboxPatch(
            (x - width / 2, top),
            width,
            NODE_HEIGHT,
            "round,pad=0,rounding_size=5",
            facecolor=node_label.fill_color,
            edgecolor=node_label.border_color,
            linestyle=(0, (4, 2)) if node.hidden_node_count or node.is_empty else "solid",
        )
    )
    text_offset = 0 if node_label.bar_segments else 4
    canvas.texts.append((x, top + 15 + text_offset, node_label.title, TITLE_STYLE))
    canvas.texts.append((x, top + 26.5 + text_offset, node_label.subtitle, SUBTITLE_STYLE))
    if node_label.footnote:
        canvas.texts.append((x, top + NODE_HEIGHT + 10, node_label.footnote, SUBTITLE_STYLE))
    left, bar_length = x - width / 2 + NODE_PADDING, width - 2 * NODE_PADDING
    for color, fraction in node_label.bar_segments:
        canvas.add_rectangle(left, top + 31.5, fraction * bar_length, 4.5, color)
        left += fraction * bar_length


def draw_caption(canvas: PlotCanvas, legend: list[tuple[str, str]], notes: list[str]) -> None:
    """Draw the legend and the notes, centered below the tree. They can widen the canvas."""
    max_width = max(canvas.width, 300)
    legend_lines: list[list[tuple[str, str, float]]] = []
    for label, color in legend:
        width = canvas.measure_text_width(label, LABEL_STYLE) + 24
        if not legend_lines or sum(entry[2] for entry in legend_lines[-1]) + width > max_width:
            legend_lines.append([])
        legend_lines[-1].append((label, color, width))
    if legend or notes:
        canvas.height += SPACING
    for line in legend_lines:
        line_width = sum(entry[2] for entry in line)
        left, canvas.width = -line_width / 2, max(canvas.width, line_width)
        canvas.height += LINE_HEIGHT + 3
        for label, color, width in line:
            canvas.add_rectangle(left + 6, canvas.height - 7, 8, 8, color)
            canvas.texts.append((left + 6 + width / 2, canvas.height, label, LABEL_STYLE))
            left += width
    for note in notes:
        canvas.height += LINE_HEIGHT + 3
        canvas.width = max(canvas.width, canvas.measure_text_width(note, SUBTITLE_STYLE))
        canvas.texts.append((0, canvas.height, note, SUBTITLE_STYLE))


def render_canvas(canvas: PlotCanvas, ax: Axes | None) -> Axes:
    width, height = canvas.width + 2 * FIGURE_MARGIN, canvas.height + 2 * FIGURE_MARGIN
    if ax is None:
        from matplotlib import pyplot

        points_per_inch = max(
            72,
            max(width, height) / MAX_FIGURE_SIDE_INCHES,
            (width * height / MAX_FIGURE_SQUARE_INCHES) ** 0.5,
        )
        figure = pyplot.figure(
            figsize=(width / points_per_inch, height / points_per_inch), layout="none"
        )
        ax = figure.add_axes((0, 0, 1, 1))
    axes_size = np.array(ax.get_window_extent().size) * 72 / ax.figure.dpi
    scale = min(axes_size[0] / width, axes_size[1] / height, 1.5)
    # One point of the canvas is `scale` points of the figure, on both axes.
    half_width, half_height = axes_size / scale / 2
    ax.set(
        xlim=(-half_width, half_width),
        ylim=(canvas.height / 2 + half_height, canvas.height / 2 - half_height),
    )
    ax.set_axis_off()
    ax.add_collection(LineCollection(canvas.lines, colors=LINE_COLOR, linewidths=0.9 * scale))
    for patch in canvas.node_patches:
        ax.add_artist(patch).set(linewidth=0.9 * scale)
    shapes = [corners for corners, _ in canvas.rectangles]
    colors = [color for _, color in canvas.rectangles]
    ax.add_collection(PolyCollection(shapes, facecolors=colors, linewidths=0, zorder=2))
    for x, y, text, style in canvas.texts:
        font = canvas.get_font(style, scale)
        ax.text(x, y, text, font=font, color=style.color, ha="center", **LITERAL_TEXT_OPTIONS)
    return ax
