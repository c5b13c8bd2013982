"""The examples in the README and the manual run, and print what the text shows."""

import re
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from fasttree.cli import USAGE_EXAMPLES
from tests.helpers.paths import REPOSITORY_ROOT
from tests.helpers.published_data import load_published_dataset

PAGE_PATHS = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")])
PAGES = {page.name: page.read_text(encoding="utf-8") for page in PAGE_PATHS}
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
OUTPUT_LANGUAGES = {"sql", "text"}  # blocks with the output of the preceding Python block
# .ci/run covers installation, tests and linters, and test_benchmarks.py covers the benchmarks.
SKIPPED_COMMANDS = re.compile(
    r"-m venv|bin/activate|pip install|pytest|ruff|mypy|cython-lint|\.ci/|-m bench"
)
SHELL_PRELUDE = 'python() { "$0" "$@"; }; fasttree() { python -m fasttree "$@"; }'


def collect_python_examples():
    for name, page in PAGES.items():
        blocks = [*CODE_BLOCK.findall(page), ("", "")]
        for (language, code), (next_language, output) in pairwise(blocks):
            if language == "python":
                yield pytest.param(
                    code, output if next_language in OUTPUT_LANGUAGES else "", id=name
                )


def collect_shell_examples():
    """Yield each page's shell commands in order, including complete ones in its prose."""
    for name, page in PAGES.items():
        lines = [code for language, code in CODE_BLOCK.findall(page) if language == "sh"]
        lines += re.findall(r"`(\.venv/bin/fasttree .*?)`", page)
        commands = re.split(r"\n| && ", "\n".join(lines).replace("\\\n", ""))
        if selected := [
            command for command in commands if command and not SKIPPED_COMMANDS.search(command)
        ]:
            yield pytest.param(
                [command.removeprefix(".venv/bin/") for command in selected], id=name
            )


@pytest.fixture
def example_directory(tmp_path):
    """Return a directory with the data files that the documented commands read."""
    rng = np.random.default_rng(0)
    months, plan = rng.integers(1, 60, 200), rng.choice(["basic", "plus"], 200)
    table = pd.DataFrame({"id": range(200), "months": months, "plan": plan})
    table.to_csv(tmp_path / "new.csv", index=False)
    table["churned"] = np.where((months < 20) & (plan == "basic"), "yes", "no")
    table.to_csv(tmp_path / "customers.csv", index=False)
    table.to_parquet(tmp_path / "customers", partition_cols=["plan"])
    return tmp_path


def test_every_code_block_is_an_example_or_its_output():
    for name, page in PAGES.items():
        languages = ["", *(language for language, _ in CODE_BLOCK.findall(page))]
        assert page.count("```") == 2 * len(languages[1:]), name
        for previous_language, language in pairwise(languages):
            assert language in ("python", "sh") or (
                language in OUTPUT_LANGUAGES and previous_language == "python"
            ), name


@pytest.mark.parametrize(("code", "output"), list(collect_python_examples()))
def test_python_example_prints_documented_output(code, output, capsys, monkeypatch, request):
    if "fetch_openml" in code:
        # The local copy of the dataset replaces the download, with OpenML's categorical dtypes.
        X, y = load_published_dataset(request.getfixturevalue("data_directory"), "adult")
        monkeypatch.setattr("sklearn.datasets.fetch_openml", lambda *_, **__: (X, y))
    exec(code, {})
    printed = capsys.readouterr().out
    assert printed.strip()
    assert output in printed


@pytest.mark.parametrize("commands", list(collect_shell_examples()))
def test_shell_commands_succeed(commands, example_directory, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY_ROOT))
    script = "\n".join([SHELL_PRELUDE, *commands])
    shell = ["bash", "-euo", "pipefail", "-c", script, sys.executable]
    process = subprocess.run(
        shell, cwd=example_directory, capture_output=True, text=True, timeout=300
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout


def get_anchors(path):
    """Return the anchors that GitHub generates for the headings of a page."""
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", PAGES[path.name]), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_links_have_targets(page_path):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page_path.name]):
        target = page_path.parent / link if link else page_path
        assert target.exists(), link
        assert not anchor or anchor in get_anchors(target), f"{link}#{anchor}"


@pytest.mark.parametrize("name", PAGES)
def test_named_source_files_exist(name):
    paths = [
        path.as_posix()
        for directory in ("fasttree", "tests", "bench")
        for path in (REPOSITORY_ROOT / directory).rglob("*.p*")
    ]
    for suffix in re.findall(r"`([\w/]+\.(?:py|pyx|pxd))`", PAGES[name]):
        assert any(path.endswith(f"/{suffix}") for path in paths), suffix


def test_help_examples_are_in_the_manual():
    commands = re.findall(r"^  (fasttree .*)", USAGE_EXAMPLES, re.MULTILINE)
    assert commands
    assert all(command in PAGES["command-line.md"] for command in commands)
