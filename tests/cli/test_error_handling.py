"""The command reports invalid input in one line, and lets a bug raise with its traceback."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fasttree.cli.commands import demo
from tests.helpers.cli_runner import run_cli, run_cli_expecting_error

LABELS = ["a", "b"] * 4


def write_parquet(path, values):
    pq.write_table(pa.table({"x": values, "y": LABELS}), path)
    return path


@pytest.mark.parametrize("error_class", [TypeError, AttributeError, NotImplementedError])
def test_internal_error_is_not_reported_as_user_error(error_class, monkeypatch):
    def raise_error(_):
        raise error_class("internal")

    monkeypatch.setattr(demo, "run_command", raise_error)
    with pytest.raises(error_class, match="internal"):
        run_cli("demo")


@pytest.mark.parametrize("value", [[1, 2], {"key": 1}], ids=["list", "struct"])
def test_nested_column_is_a_user_error(value, tmp_path):
    path = write_parquet(tmp_path / "nested.parquet", [value] * len(LABELS))
    assert "'x'" in run_cli_expecting_error("fit", path, "--target", "y")


def test_changed_column_type_is_a_user_error(tmp_path):
    model_path = tmp_path / "model"
    training_path = write_parquet(tmp_path / "train.parquet", pa.array(range(8), pa.timestamp("s")))
    run_cli("fit", training_path, "--target", "y", "--output", model_path)
    path = write_parquet(tmp_path / "new.parquet", pa.array(range(8), pa.duration("s")))
    assert "'x'" in run_cli_expecting_error("predict", model_path, path)
