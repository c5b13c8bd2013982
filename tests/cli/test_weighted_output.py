"""The command line marks every weighted statistic."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers.cli_runner import run_cli
from tests.helpers.export_cases import make_weighted_data


@pytest.fixture
def data_path(tmp_path):
    X, y, weights = make_weighted_data()
    frame = pd.DataFrame({"a": X[:, 0], "label": np.where(y, "bad", "good"), "w": weights})
    frame.assign(amount=y + X[:, 1] / 7).to_csv(tmp_path / "data.csv", index=False)
    return str(tmp_path / "data.csv")


def run_cli_collapsing_whitespace(*arguments):
    return " ".join(run_cli(*arguments).split())


def test_command_line_states_row_weights(data_path):
    classification_arguments = data_path, "--target=label", "--ignore=amount", "--weight=w"
    output = run_cli_collapsing_whitespace("fit", *classification_arguments)
    for text in (
        "by weight",
        "cross-validation, weighted scores)",
        "always predicting good (weighted)",
    ):
        assert text in output
    assert "rows weighted_recall weighted_precision" in output
    output = run_cli_collapsing_whitespace("fit", data_path, "--target=amount", "--weight=w")
    for text in "weighted mean of", "cross-validation, weighted scores)":
        assert text in output
    assert "weighted scores" in run_cli_collapsing_whitespace(
        "compare", *classification_arguments, "--algorithms=id3"
    )
    assert "(weighted)" in run_cli_collapsing_whitespace("rank", *classification_arguments)


def test_command_line_states_class_weight_but_scores_by_row(data_path, tmp_path):
    model_path = str(tmp_path / "model.fasttree")
    options = "--target=label", "--ignore=amount", "--class-weight=balanced", "--ccp-alpha=0"
    output = run_cli_collapsing_whitespace("fit", data_path, *options, "--output", model_path)
    assert "% by weight" in output
    assert "weighted scores" not in output
    assert "weighted confidence" in run_cli_collapsing_whitespace(
        "export", model_path, "--format=rules"
    )
