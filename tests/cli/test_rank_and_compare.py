"""The rank and compare commands."""

import pytest

from fasttree.cli import algorithms
from tests.helpers.cli_runner import (
    parse_accuracy,
    run_cli,
    write_text_file,
)


def test_rank_matches_textbook_gains(data_directory):
    output = run_cli("rank", data_directory / "small/watermelon-2.0.csv", "-t", "好瓜")
    rows = [line.split() for line in output.split("\n\n")[1].splitlines()[1:]]
    assert [row[0] for row in rows] == ["纹理", "脐部", "根蒂", "敲声", "色泽", "触感"]
    gains = [0.381, 0.289, 0.143, 0.141, 0.109, 0.006]
    assert [float(row[1]) for row in rows] == pytest.approx(gains, abs=1e-3)


def test_rank_with_regression_target(tmp_path):
    path = write_text_file(tmp_path / "data.csv", "a,b,y\n0,1,0.5\n1,1,0.5\n0,2,4.5\n1,2,4.5\n")
    best, worst = (line.split()[:3] for line in run_cli("rank", path, "-t", "y").splitlines()[-2:])
    assert (best, worst) == (["b", "4", "1"], ["a", "0", "0"])


def test_compare_reports_same_score_as_fit(data_path):
    output = run_cli(
        "compare", data_path, "-t", "y", "--folds", 3, "--n-estimators", 5, "--max-iter", 5
    )
    rows = {row[0]: row[1:] for row in map(str.split, output.splitlines()[-5:])}
    assert list(rows) == list(algorithms.ESTIMATOR_NAMES)
    assert (
        rows["c45"][0]
        == f"{parse_accuracy(run_cli('fit', data_path, '-t', 'y', '-a', 'c45', '--folds', 3))}%"
    )
    output = run_cli("compare", data_path, "-t", "size", "--folds", 2, "--n-estimators", 5)
    assert [line.split()[0] for line in output.splitlines()[-3:]] == ["cart", "forest", "boosting"]
