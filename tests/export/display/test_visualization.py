"""The plot, DOT and HTML outputs show the tree, and never interpret user text as markup."""

import io
import itertools
import os
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager, pyplot
from matplotlib.figure import Figure

from fasttree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor, ID3Classifier
from fasttree._export.display.display_tree import MULTIWAY_MISSING_NOTE
from fasttree._export.display.formatting import format_value
from fasttree._export.display.html_page import MAX_HTML_DEPTH
from fasttree._export.display.tree_layout import compute_node_positions
from tests.helpers import published_data
from tests.helpers.export_cases import fit_integer_chain_tree

MARKUP_STRINGS = [
    "<script>alert(1)</script>",
    '"><b>&amp;',
    "it's",
    "a,\nb",
    r"\N\n\\",
    "$x^$",
    "]]>;",
]
MARKUP_NAME = '<i title="$\\G$">'


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def require_installed(is_installed, name):
    if not is_installed:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed.")


def fit_markup_model(estimator_class, values=MARKUP_STRINGS):
    return estimator_class().fit(pd.DataFrame({MARKUP_NAME: values * 3}), values * 3)


def render_graphviz_texts(dot):
    """Return the lines of text that Graphviz draws in each node."""
    require_installed(shutil.which("dot"), "Graphviz")
    process = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    assert not process.stderr
    return {
        group.findtext("{*}title"): [text.text for text in group.findall("{*}text")]
        for group in ElementTree.fromstring(process.stdout).findall(".//{*}g[@class='node']")
    }


class ParsedPage(HTMLParser):
    """An HTML page's rows (nesting depth and cell texts), tooltips, and tag and attribute names."""

    def __init__(self, html):
        super().__init__()
        self.rows, self.names, self.tooltips, self.open_tags = [], set(), [], []
        self.feed(html)
        assert self.open_tags == []

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.names |= {tag, *attributes}
        self.tooltips += [attributes["title"]] if "title" in attributes else []
        if "ft-row" in attributes.get("class", ""):
            self.rows.append([self.open_tags.count("details") - (tag == "summary")])
        elif tag == "span" and self.rows:
            self.rows[-1].append("")
        if tag != "meta":
            self.open_tags.append(tag)

    def handle_endtag(self, tag):
        assert self.open_tags.pop() == tag

    def handle_data(self, text):
        if self.rows and "span" in self.open_tags:
            self.rows[-1][-1] += text


def get_plot_texts(ax):
    ax.figure.savefig(io.BytesIO(), dpi=20)  # a missing glyph warns, which fails a test
    return [text.get_text() for text in ax.texts]


@pytest.fixture(scope="module")
def watermelon_model(data_directory):
    return ID3Classifier().fit(
        *published_data.load_published_dataset(data_directory, "watermelon-2.0")
    )


def test_html_nesting_matches_tree(watermelon_model):
    page = ParsedPage(watermelon_model.to_html())
    assert page.rows[1:4] == [
        [0, "all cases", "否", "52.9%", "", "17", "0.998", "0"],
        [1, "纹理 = 清晰", "是", "77.8%", "", "9", "0.764", "1"],
        [2, "根蒂 = 蜷缩", "是", "100.0%", "", "5", "0", "2"],
    ]
    assert [3, "色泽 = 浅白", "是", "", "", "0", "", ""] in page.rows
    assert [row[0] for row in page.rows[1:] if row[-1]] == list(watermelon_model.tree_.depth)
    assert page.tooltips[:2] == ["否: 9 (52.9%)", "是: 8 (47.1%)"]
    assert ParsedPage(watermelon_model._repr_html_()).rows == page.rows
    assert [row[1] for row in ParsedPage(watermelon_model.to_html(0)).rows[1:]] == [
        "all cases + 12 nodes"
    ]


def test_graphviz_renders_watermelon_tree(watermelon_model):
    nodes = render_graphviz_texts(watermelon_model.to_dot())
    assert nodes["n0"] == ["纹理", "17 cases"]
    assert nodes["to_n2"] + nodes["n2"] == ["蜷缩", "是", "100.0% of 5 cases"]
    assert nodes["to_empty3"] + nodes["empty3"] == ["浅白", "是", "no cases"]
    assert render_graphviz_texts(watermelon_model.to_dot(1))["n1"] == [
        "是",
        "77.8% of 9 cases",
        "+ 7 nodes",
    ]


def test_plot_finds_font_for_chinese(watermelon_model):
    paths = [path for path in font_manager.findSystemFonts() if "NotoSansCJK" in path]
    require_installed(paths, "Noto Sans CJK")
    for path in paths:  # matplotlib's font cache may predate their installation
        font_manager.fontManager.addfont(path)
    assert {"纹理", "浅白", "no cases", MULTIWAY_MISSING_NOTE} <= set(
        get_plot_texts(watermelon_model.plot())
    )


@pytest.mark.parametrize("estimator_class", [DecisionTreeClassifier, C45Classifier])
def test_user_text_is_escaped(estimator_class):
    model = fit_markup_model(estimator_class)
    texts = {format_value(text) for text in [MARKUP_NAME, *MARKUP_STRINGS]}
    assert texts <= {
        line for lines in render_graphviz_texts(model.to_dot()).values() for line in lines
    }
    assert texts <= set(get_plot_texts(model.plot(9)))
    page = ParsedPage(model.to_html())
    plain_page = ParsedPage(fit_markup_model(estimator_class, list("abcdefg")).to_html())
    assert page.names == plain_page.names
    assert page.names.isdisjoint({"script", "src", "href"})
    assert {row[2] for row in page.rows[1:]} == texts - {MARKUP_NAME}
    assert all(row[1].startswith(MARKUP_NAME) for row in page.rows[2:])
    assert {tooltip.rsplit(": ", 1)[0] for tooltip in page.tooltips} == texts - {MARKUP_NAME}


def test_every_view_shows_branch_of_missing_values():
    model = DecisionTreeRegressor().fit([[1.0], [2], [np.nan]], [5, 7, 5])
    nodes = render_graphviz_texts(model.to_dot())
    assert (nodes["to_n1"], nodes["to_n2"]) == (["≤ 1.5", "or missing"], ["> 1.5"])
    assert "≤ 1.5|or missing|7|1 row|> 1.5" in "|".join(get_plot_texts(model.plot()))
    conditions = [row[1] for row in ParsedPage(model.to_html()).rows[2:]]
    assert conditions == ["x0 ≤ 1.5 or missing", "x0 > 1.5"]


@pytest.mark.parametrize("estimator_class", [DecisionTreeRegressor, ID3Classifier])
def test_single_leaf_is_drawn(estimator_class):
    model = estimator_class().fit([[0]], [4])
    assert get_plot_texts(model.plot())[0] == render_graphviz_texts(model.to_dot())["n0"][0] == "4"
    assert ParsedPage(model.to_html()).rows[1][2] == "4"


def test_chain_of_20_000_is_truncated_or_rejected():
    model = fit_integer_chain_tree()
    dot = model.to_dot()
    assert (dot.count(" -> n"), len(dot) < 1000 * 40_001) == (40_000, True)
    with pytest.raises(ValueError, match=f"20,000 levels deep.*max_depth={MAX_HTML_DEPTH}"):
        model.to_html()
    for html in (model.to_html(MAX_HTML_DEPTH), model._repr_html_()):
        assert ParsedPage(html).rows[-1][0] == MAX_HTML_DEPTH
        assert f"depth 20,000, shown to depth {MAX_HTML_DEPTH}" in html
    assert "Drawn to depth 15 of 20,000." in get_plot_texts(model.plot())
    with pytest.raises(ValueError, match="max_depth=249"):
        model.plot(250)


def test_long_category_lists_are_truncated_only_in_plot():
    names = [f"category {index}" for index in range(3000)]
    model = DecisionTreeClassifier(categorical_features=[0])
    model.fit([[name] for name in names], np.arange(3000) % 2)
    lines = [line for lines in render_graphviz_texts(model.to_dot()).values() for line in lines]
    assert set(names) <= {name for line in lines for name in line.rstrip(",").split(", ")}
    assert sum(text.endswith("… 1,489 more") for text in get_plot_texts(model.plot())) == 2


def test_unfitted_model_has_no_html_repr():
    assert DecisionTreeClassifier()._repr_html_() is None


@pytest.mark.parametrize("size", [None, (5, 5)])
def test_plot_texts_do_not_overlap_or_leave_axes(data_directory, size):
    model = C45Classifier().fit(*published_data.load_published_dataset(data_directory, "credit-g"))
    existing_axes = size and Figure(size, dpi=600).subplots()
    ax = model.plot(2, ax=existing_axes)
    assert existing_axes in (ax, None)
    axes_box, boxes = ax.get_window_extent(), [text.get_window_extent() for text in ax.texts]
    assert all(axes_box.contains(*box.p0) and axes_box.contains(*box.p1) for box in boxes)
    assert not any(a.padded(-1).overlaps(b) for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("seed", range(20))
def test_layout_keeps_nodes_ordered_without_overlap(seed):
    rng, depths = np.random.default_rng(seed), [0]
    for _ in range(40):
        depths.append(int(rng.integers(max(depths[-1] - 2, 1), depths[-1] + 2)))
    widths = rng.uniform(1, 9, len(depths))
    centers, width = compute_node_positions(depths, list(widths))
    lefts, rights = centers - widths / 2, centers + widths / 2
    assert (lefts.min(), rights.max()) == pytest.approx((-width / 2, width / 2))
    for depth_mask in np.arange(max(depths) + 1)[:, None] == depths:
        assert (lefts[depth_mask][1:] >= rights[depth_mask][:-1] - 1e-9).all()
