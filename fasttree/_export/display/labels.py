"""The colors, node labels and edge labels that the visualizations of a tree share."""

import colorsys
from typing import NamedTuple

from fasttree._export.display.condition_formatting import format_condition
from fasttree._export.display.display_tree import DisplayNode, DisplayTree
from fasttree._export.display.formatting import (
    OTHER_CATEGORIES_LABEL,
    format_count_with_noun,
    format_value,
    wrap_comma_separated,
)
from fasttree._model.split_conditions import SplitCondition

# The first seven are Okabe and Ito's palette, which color-blind readers can distinguish.
CLASS_PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7"),
    *("#56b4e9", "#d55e00", "#f0e442", "#7a5fc0"),
)
TEXT_COLOR = "#1f2933"
SECONDARY_TEXT_COLOR = "#5f6b7a"
LINE_COLOR = "#aab3bf"
BACKGROUND_COLOR = "#ffffff"
BAR_BACKGROUND_COLOR = "#e3e7ec"
EDGE_LABEL_WIDTH = 24  # characters
MAX_LABEL_CATEGORIES = 12  # a longer list is unreadable in one label


class NodeLabel(NamedTuple):
    title: str  # the feature of a split, or the prediction of a leaf
    subtitle: str
    footnote: str
    bar_segments: list[tuple[str, float]]  # the color of each, and its fraction of the length
    fill_color: str
    border_color: str


def get_class_color(class_index: int) -> str:
    if class_index < len(CLASS_PALETTE):
        return CLASS_PALETTE[class_index]
    # Multiples of the golden ratio spread the hues evenly.
    hue, lightness = class_index * 0.618034 % 1, 0.38 + 0.13 * (class_index % 3)
    return format_hex_color(
        [255 * channel for channel in colorsys.hls_to_rgb(hue, lightness, 0.55)]
    )


def format_hex_color(channels: list[float]) -> str:
    return "#" + bytes(map(round, channels)).hex()


def lighten_color(color: str, opacity: float) -> str:
    return format_hex_color(
        [255 - (255 - channel) * opacity for channel in bytes.fromhex(color[1:])]
    )


def compute_bar_segments(display_tree: DisplayTree, node: DisplayNode) -> list[tuple[str, float]]:
    """Return the class fractions, or the prediction's position within the tree's value range."""
    if display_tree.classes is not None:
        return [
            (get_class_color(class_index), fraction)
            for class_index, fraction in display_tree.get_class_fractions(node)
        ]
    prediction, (minimum, maximum) = (
        display_tree.predict_node(node.node_index)[0],
        display_tree.value_range,
    )
    if isinstance(prediction, tuple) or minimum == maximum:
        return []
    fraction = float((prediction - minimum) / (maximum - minimum))
    return [(CLASS_PALETTE[0], fraction), (BAR_BACKGROUND_COLOR, 1 - fraction)]


def get_bar_notes(display_tree: DisplayTree) -> list[str]:
    if display_tree.classes is not None and display_tree.is_weighted:
        return [
            f"Bars show weighted {'probabilities' if display_tree.is_clipped else 'class shares'}."
        ]
    if display_tree.classes is not None or not compute_bar_segments(display_tree, DisplayNode(0)):
        return []
    minimum, maximum = map(display_tree.format_prediction, display_tree.value_range)
    return [f"Bars run from {minimum} to {maximum}."]


def make_node_label(display_tree: DisplayTree, node: DisplayNode) -> NodeLabel:
    prediction, statistics = display_tree.describe_prediction(node)
    bar_segments = compute_bar_segments(display_tree, node)
    if node.is_expanded:
        feature_name = format_value(
            display_tree.schema.get_feature_name(int(display_tree.tree.feature[node.node_index]))
        )
        sample_count = display_tree.describe_sample_count(node)
        subtitle = (
            f"{prediction} · {sample_count}" if display_tree.classes is None else sample_count
        )
        return NodeLabel(feature_name, subtitle, "", bar_segments, BACKGROUND_COLOR, LINE_COLOR)
    color, opacity = CLASS_PALETTE[0], 0.04 + 0.26 * (bar_segments[0][1] if bar_segments else 0)
    if display_tree.classes is not None:
        color = get_class_color(display_tree.class_index_by_name[prediction])
        opacity = 0.16 if bar_segments else 0
    footnote = (
        f"+ {format_count_with_noun(node.hidden_node_count, 'node')}"
        if node.hidden_node_count
        else ""
    )
    return NodeLabel(
        prediction, statistics, footnote, bar_segments, lighten_color(color, opacity), color
    )


def make_edge_label(
    condition: SplitCondition, *, is_multiway: bool, max_categories: int | None = None
) -> tuple[list[str], str]:
    """Return the lines of an edge's label, and its note on missing values, which can be empty."""
    operator, operands, takes_missing = format_condition(condition, is_multiway=is_multiway)
    is_short_complement = (
        condition.operator == "not in" and len(condition.operand) <= MAX_LABEL_CATEGORIES
    )
    if operator in ("<=", ">"):
        operands = [f"{operator.replace('<=', '≤')} {operands[0]}"]
    elif operator == "not in" or (is_short_complement and len(operands) > 2):
        operands = [OTHER_CATEGORIES_LABEL]  # the sibling edges list the excluded categories
    elif max_categories is not None and len(operands) > max_categories:
        operands = [
            *operands[: max_categories - 1],
            f"… {len(operands) - max_categories + 1:,} more",
        ]
    return wrap_comma_separated(operands, EDGE_LABEL_WIDTH), "or missing" if takes_missing else ""
