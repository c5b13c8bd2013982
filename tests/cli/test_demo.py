"""The demo command."""

import re

import pytest

from fasttree.cli import main


def test_demo_prints_tree_accuracy_and_time(capsys):
    main(["demo", "--rows", "30000", "--max-depth", "8"])
    output = capsys.readouterr().out
    assert "\nx0 <= " in output
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) > 65
    assert re.search(r"time: +[\d.]+ s", output)


def test_demo_rejects_invalid_row_count(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["demo", "--rows", "0"])
    assert "--rows: must be at least 1" in capsys.readouterr().err
