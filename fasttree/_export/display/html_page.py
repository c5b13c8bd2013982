"""Export of a tree as HTML. Nodes collapse through <details>, which works without scripts."""

from html import escape
from importlib.resources import files

from fasttree._export.display.condition_formatting import format_condition
from fasttree._export.display.display_tree import DisplayNode, DisplayTree
from fasttree._export.display.formatting import (
    format_count,
    format_count_with_noun,
    format_percentage,
    format_value,
)
from fasttree._export.display.labels import compute_bar_segments, get_bar_notes, get_class_color
from fasttree._utils.result_table import get_display_width

MAX_HTML_DEPTH = 200  # browsers flatten elements that are nested deeper than 512
MAX_EXPANDED_NODES = 40  # visible when the page opens
MAX_NOTEBOOK_NODES = 500  # since the output is saved in the notebook
MAX_LEGEND_ENTRIES = 40
BUTTON_TEMPLATE = (
    "<button onclick=\"for (const split of document.querySelectorAll('details details')) "
    'split.open = {}">{}</button>'
)


def export_html(display_tree: DisplayTree, title: str, max_depth: int) -> str:
    if (depth := min(max_depth, display_tree.tree.max_depth)) > MAX_HTML_DEPTH:
        raise ValueError(
            f"This tree is {depth:,} levels deep, but the HTML limit is {MAX_HTML_DEPTH}. "
            f"Pass max_depth={MAX_HTML_DEPTH} or less; to_text() and to_rules() have no limit."
        )
    buttons = BUTTON_TEMPLATE.format("true", "Expand all") + BUTTON_TEMPLATE.format(
        "false", "Collapse all"
    )
    return f"""\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{escape(title)}</title>
</head>
<body class="fasttree-page">
{render_tree_html(display_tree, title, depth, buttons if depth > 1 else "")}
</body>
</html>
"""


def render_notebook_html(display_tree: DisplayTree, title: str) -> str:
    return render_tree_html(
        display_tree,
        title,
        min(display_tree.find_max_depth_for_node_count(MAX_NOTEBOOK_NODES), MAX_HTML_DEPTH),
    )


def render_tree_html(display_tree: DisplayTree, title: str, depth: int, buttons: str = "") -> str:
    tree = display_tree.tree
    summary = f"{format_count_with_noun(tree.n_leaves, 'leaf', 'leaves')}, depth {tree.max_depth:,}"
    if depth < tree.max_depth:
        summary += f", shown to depth {depth:,}"
    legend_entries = [
        f"<span>{render_class_swatch(class_index)}{escape(label)}</span>"
        for class_index, label in enumerate(display_tree.class_names[:MAX_LEGEND_ENTRIES])
    ]
    if len(display_tree.class_names) > MAX_LEGEND_ENTRIES:
        legend_entries.append("<span>…</span>")
    notes = "".join(
        f"<p>{escape(note)}</p>" for note in display_tree.notes + get_bar_notes(display_tree)
    )
    qualify = display_tree.qualify_statistic
    prediction_heading, probability_heading = qualify("prediction"), ""
    if display_tree.classes is not None:
        prediction_heading, probability_heading = (
            "prediction",
            qualify("prob." if display_tree.is_clipped else "share"),
        )
    heading = render_cells(
        "test",
        prediction_heading,
        probability_heading,
        "",
        f"{display_tree.sample_noun}s",
        qualify("impurity"),
        "node",
    )
    # The two MathJax classes keep a notebook from typesetting text between dollar signs.
    column_widths = format_column_widths(display_tree, depth)
    return f"""\
<div class="fasttree tex2jax_ignore mathjax_ignore" style="{column_widths}">
<style>
{files(__package__).joinpath("html_page.css").read_text("utf-8")}</style>
<header><div><b>{escape(title)}</b><p>{summary}</p></div><nav>{buttons}</nav></header>
<div class="ft-legend">{"".join(legend_entries)}</div>
<div class="ft-scroll"><div>
<div class="ft-row ft-heading">{heading}</div>
{render_nested_rows(display_tree, depth)}
</div></div>
{notes}
</div>"""


def format_column_widths(display_tree: DisplayTree, depth: int) -> str:
    """Return the CSS variables for the widths of the indentation, conditions and class labels."""
    tree, output_count = display_tree.tree, display_tree.tree.value.shape[1]
    names = (
        display_tree.schema.get_feature_name(feature)
        for feature in set(tree.feature[~tree.is_leaf].tolist())
    )
    condition_width = max((get_display_width(format_value(name)) for name in names), default=0)
    condition_width += 24 + 12 * int(0 if tree.is_multiway else tree.n_levels.max() // 2)
    label_width = max(map(get_display_width, display_tree.class_names), default=10 * output_count)
    em_widths = {
        "indent": 1.33 * depth,
        "condition-width": min(0.55 * condition_width, 36),
        "label": min(0.65 * label_width, 16),
    }
    return ";".join(f"--{name}:{width:.1f}em" for name, width in em_widths.items())


def render_nested_rows(display_tree: DisplayTree, max_depth: int) -> str:
    lines, open_element_count = [], 0
    expanded_depth = max(display_tree.find_max_depth_for_node_count(MAX_EXPANDED_NODES), 1)
    for node in display_tree.iterate_nodes(max_depth):
        closing_tags = "</details>" * (open_element_count - node.depth)
        row = render_node_cells(display_tree, node)
        open_element_count = node.depth + node.is_expanded
        if node.is_expanded:
            open_attribute = " open" if node.depth < expanded_depth else ""
            lines.append(
                f'{closing_tags}<details{open_attribute}><summary class="ft-row">{row}</summary>'
            )
        else:
            css_class = "ft-truncated" if node.hidden_node_count else "ft-leaf"
            lines.append(f'{closing_tags}<div class="ft-row {css_class}">{row}</div>')
    return "\n".join(lines) + "</details>" * open_element_count


def render_node_cells(display_tree: DisplayTree, node: DisplayNode) -> str:
    condition_html = f"all {display_tree.sample_noun}s"
    if node.condition:
        condition = format_condition(node.condition, is_multiway=display_tree.tree.is_multiway)
        comparison = condition._replace(
            operator=condition.operator.replace("<=", "≤"), takes_missing=False
        )
        name = format_value(node.condition.feature_name)
        condition_html = f"<b>{escape(name)}</b> {escape(str(comparison))}"
        if condition.takes_missing:
            condition_html += " <small>or missing</small>"
    if node.hidden_node_count:
        condition_html += (
            f" <small>+ {format_count_with_noun(node.hidden_node_count, 'node')}</small>"
        )
    prediction, probability = display_tree.predict_node(node.node_index)
    prediction_text = display_tree.format_prediction(prediction)
    swatch = (
        ""
        if display_tree.classes is None
        else render_class_swatch(display_tree.class_index_by_name[prediction_text])
    )
    if node.is_empty:
        return render_cells(condition_html, swatch + escape(prediction_text), "", "", "0", "", "")
    return render_cells(
        condition_html,
        swatch + escape(prediction_text),
        "" if probability is None else format_percentage(probability),
        render_bar_segments(display_tree, node),
        format_count(display_tree.get_sample_count(node)),
        f"{display_tree.tree.impurity[node.node_index]:.3g}",
        str(node.node_index),
    )


def render_bar_segments(display_tree: DisplayTree, node: DisplayNode) -> str:
    """Render the bar of a node. Each class's segment has its count as a tooltip."""
    segments, class_weights = (
        compute_bar_segments(display_tree, node),
        display_tree.get_class_weights(node),
    )
    tooltips = []
    for class_index, fraction in display_tree.get_class_fractions(node):
        text = display_tree.format_fraction(fraction)
        if class_weights:
            count = display_tree.format_class_count(class_weights[class_index])
            text = f"{'weight ' if display_tree.is_weighted else ''}{count} ({text})"
        tooltips.append(f' title="{escape(display_tree.class_names[class_index])}: {text}"')
    # A regressor's second segment is the background, which the style sheet draws.
    return "".join(
        f'<i style="width:{fraction:.2%};background:{color}"{tooltip}></i>'
        for (color, fraction), tooltip in zip(segments, tooltips or [""], strict=False)
    )


def render_class_swatch(class_index: int) -> str:
    return f'<i style="background:{get_class_color(class_index)}"></i>'


def render_cells(*contents: str) -> str:
    return "".join(f"<span>{content}</span>" for content in contents)
