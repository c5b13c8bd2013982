"""A directory of Parquet files is read as one table, both locally and on a cluster."""

import re
import socket
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fasttree.cli.cluster import connection, distributed_table
from fasttree.storage import load
from tests.helpers.cli_runner import (
    load_training_file,
    run_cli,
    run_cli_expecting_error,
    run_predict_command,
    write_text_file,
)


@pytest.fixture(scope="module")
def frame():
    """Return a dataframe whose rows are in the order of the partition directories."""
    rng = np.random.default_rng(0)
    size, grade = rng.normal(size=900).round(2), rng.integers(4, size=900)
    city, is_new = rng.choice(["Oslo", "Lima", "a/b=c"], 900), rng.random(900) < 0.5
    day = np.datetime64("2024-01-01") + (np.arange(900) // 300).astype("m8[D]")
    amount = size + (city == "Lima") + grade % 2 + is_new + (day > day[0]) + rng.normal(size=900)
    columns = {
        "id": np.arange(900),
        "size": np.where(rng.random(900) < 0.1, np.nan, size),
        "city": np.where(np.arange(900) > 880, "Kobe", city),
        "grade": np.where(rng.random(900) < 0.1, -999, grade),
        "serial": pd.array([None, *(2**60 + rng.integers(3, size=899))], "Int64"),
        "is_new": pd.array([*is_new[:-1], None], "boolean"),
        "seen": np.datetime64("2024-01-01", "us") + rng.integers(9, size=900).astype("m8[us]"),
        "late": [None] * 899 + ["only"],
        "weight": rng.integers(3, size=900),
        "amount": amount.round(1),
        "y": np.where(np.arange(900) % 50, np.where(amount > 2, "yes", "no"), None),
    }
    return pd.DataFrame(columns).assign(day=day.astype(str))


@pytest.fixture
def directory(frame, tmp_path):
    frame.to_parquet(tmp_path / "table", partition_cols=["day"], row_group_size=100)
    (tmp_path / "table" / "_SUCCESS").touch()
    return tmp_path / "table"


@pytest.fixture(scope="module")
def scheduler_address():
    with connection.start_local_cluster(processes=False, protocol="tcp", n_workers=2) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(distributed_table, "MAX_PARTITION_VALUES", 2500)
    monkeypatch.setattr(distributed_table, "MAX_SAMPLE_ROWS", 50)


def write_parquet_files(directory, **tables):
    for name, columns in tables.items():
        pq.write_table(pa.table(columns), directory / f"{name}.parquet")
    return directory


def fit_and_load(data, *options):
    output = run_cli("fit", data, "-o", path := data.parent / "saved.model", *options)
    return load(path), " ".join(output.split())


def test_directory_fits_and_predicts_like_one_file(frame, directory):
    frame.assign(day=pd.to_datetime(frame.day).dt.date).to_parquet(
        file := directory.with_suffix(".pq")
    )
    options = "-t", "y", "--ignore", "amount", "--folds", 2, "--ccp-alpha", 0
    (file_model, expected_output), (model, output) = (
        fit_and_load(file, *options),
        fit_and_load(directory, *options),
    )
    assert model.to_text() == file_model.to_text()
    assert output == expected_output
    assert "day <= 2024-01-01" in model.to_text()
    model_path, options = directory.parent / "saved.model", ("--keep", "id", "-p")
    assert run_predict_command(model_path, directory, *options) == run_predict_command(
        model_path, file, *options
    )


def test_files_are_concatenated_in_order_with_common_types(tmp_path):
    def make_columns(x, arrow_type, word):
        words = pa.array([word], pa.string()).dictionary_encode()
        return {"x": pa.array([x], arrow_type), "word": words, "y": words}

    write_parquet_files(
        tmp_path, part10=make_columns(2**40, pa.int64(), "a"), part2=make_columns(7, pa.int8(), "b")
    )
    write_parquet_files(
        tmp_path, part1=dict(reversed(make_columns(None, pa.null(), "c").items())), part0={"z": []}
    )
    write_parquet_files(
        tmp_path, part3=make_columns(1, pa.int8(), "b") | {"__null_dask_index__": [0]}
    )
    table = load_training_file(tmp_path)
    assert table.X.to_pydict() == {"x": [None, 7, 1, 2**40], "word": list("cbba")}
    assert "3 classes" in run_cli("fit", tmp_path, "-t", "y")


def test_hive_directory_names_become_columns(tmp_path):
    for name in "n=2/y=a%2Fb", "n=10/y=c", "n=__HIVE_DEFAULT_PARTITION__/y=c", "_temporary/0":
        (tmp_path / name).mkdir(parents=True)
        write_parquet_files(tmp_path / name, part0={"x": [1]})
    table = load_training_file(tmp_path)
    assert table.X["n"].to_pylist() == [2, 10, None]
    assert table.y.to_pylist() == ["a/b", "c", "c"]


@pytest.mark.parametrize(
    ("second_file_columns", "expected"),
    [
        ({"x": [1], "y": [1.5], "z": [1]}, "b.parquet has a column 'z'"),
        ({"x": ["one"], "y": [1.5]}, "b.parquet is incompatible"),
        ({"x": [1, 2], "y": [1.5, np.inf]}, "row 2 of b.parquet"),
    ],
)
def test_error_names_the_file(tmp_path, second_file_columns, expected):
    write_parquet_files(tmp_path, a={"x": [1, 2, 3], "y": [0.5, 1, 2]}, b=second_file_columns)
    assert expected in run_cli_expecting_error("fit", tmp_path, "-t", "y")


def test_invalid_directories_are_rejected(tmp_path):
    assert "no Parquet files" in run_cli_expecting_error("fit", tmp_path, "-t", "y")
    write_parquet_files(tmp_path, a={"x": [1, 2], "y": [0, 1]})
    assert "inside the input directory" in run_cli_expecting_error(
        "fit", tmp_path, "-t", "y", "-o", tmp_path / "a.parquet"
    )
    write_text_file(tmp_path / "more.csv", "x,y\n3,1\n")
    assert "more.csv cannot be read as Parquet" in run_cli_expecting_error(
        "fit", tmp_path, "-t", "y"
    )
    (tmp_path / "_delta_log").mkdir()
    assert "may contain deleted rows" in run_cli_expecting_error("fit", tmp_path, "-t", "y")


@pytest.mark.parametrize(
    "options",
    [
        "-t y --ignore amount --categorical grade --missing=-999 --class-weight yes=2",
        "-t amount --ignore y --weight weight",
        "-t day --task classification",
        "-t seen --task classification",
        "-t grade --missing=-999 --ccp-alpha 0.004",
    ],
)
def test_distributed_fit_equals_local_fit(directory, scheduler_address, options):
    options = "--max-depth", 4, "--folds", 0, *options.split()
    local, expected_output = fit_and_load(directory, "--ccp-alpha", 0, *options)
    model, output = fit_and_load(directory, "--scheduler", scheduler_address, *options)
    assert type(model) is type(local)
    assert model.schema_ == local.schema_
    assert model.to_text() == local.to_text()
    assert (
        re.search(r"Rows: [\w ,]+?(?=;| Numbers)", expected_output)[0]
        + "; the column types were inferred"
        in output
    )
    assert ("not cross-validated" if "--ccp-alpha" in options else "not pruned") in output
    assert "no validation score" in output


@pytest.mark.parametrize("target", ["y", "amount"])
def test_distributed_fit_validates_on_unseen_rows(frame, directory, scheduler_address, target):
    other_target = "amount" if target == "y" else "y"
    model, output = fit_and_load(
        directory, "-t", target, "--ignore", other_target, "--scheduler", scheduler_address
    )
    row_count = frame[target].count()
    assert model.tree_.n_node_samples[0] == row_count
    validation_row_count = int(re.search(r"\((\d+) rows, in 1 of 10 folds\)", output)[1])
    assert 0.07 < validation_row_count / row_count < 0.13
    # The targets are noisy, so a leak of validation rows into the unpruned tree would score higher.
    score = float(re.search(r"Held out: (accuracy|R²) (-?[\d.]+)", output)[2])
    assert 55 < score < 85 if target == "y" else -0.3 < score < 0.7
    assert len(run_predict_command(directory.parent / "saved.model", directory)) == 1 + len(frame)


def test_worker_error_names_the_row(tmp_path, scheduler_address):
    weights = np.where(np.arange(5000) == 4321, -1, 1)
    columns = {"x": np.arange(5000) % 7, "y": np.arange(5000) % 2, "w": weights, "t": ["1"] * 5000}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=1000)
    command = "fit", tmp_path, "-t", "y", "--scheduler", scheduler_address
    assert "row 4322 of a.parquet" in run_cli_expecting_error(*command, "--weight", "w")
    assert "'t' as numbers cannot be distributed" in run_cli_expecting_error(
        *command, "--numeric", "t"
    )


@pytest.fixture
def closed_address():
    """Yield a local address that this test has bound, and on which nothing listens."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.mark.parametrize(
    "option",
    [
        "--algorithm c45",
        "--folds 5",
        "--ccp-alpha cv",
        "--splitter random",
        "--criterion absolute_error",
    ],
)
def test_unsupported_option_is_rejected_before_connecting(directory, closed_address, option):
    message = run_cli_expecting_error(
        "fit", directory, "-t", "y", "--scheduler", closed_address, *option.split()
    )
    assert f"{option} cannot be distributed" in message


def test_unusable_cluster_raises_without_waiting(directory, closed_address, monkeypatch):
    options = "-t", "y", "--scheduler", closed_address
    assert "must be a Parquet" in run_cli_expecting_error(
        "fit", write_text_file(directory.parent / "a.csv", "x,y\n"), *options
    )
    assert "is empty" in run_cli_expecting_error("fit", directory, "-t", "y", "--scheduler", "")
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 0.1)
    assert f"No Dask scheduler answers at {closed_address!r}" in run_cli_expecting_error(
        "fit", directory, *options
    )
    monkeypatch.delitem(sys.modules, connection.__name__)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "fasttree[dask]" in run_cli_expecting_error("fit", directory, *options)
