"""The predict command."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fasttree
from fasttree.cli import algorithms
from fasttree.cli.io import csv_reader
from fasttree.storage import load, save
from tests.helpers.cli_runner import (
    run_cli,
    run_cli_expecting_error,
    run_fit,
    run_predict_command,
    write_text_file,
)


@pytest.mark.parametrize("algorithm", algorithms.ESTIMATOR_NAMES)
def test_predict_matches_model(frame, data_path, model_path, algorithm):
    run_fit(data_path, model_path, "-a", algorithm)
    frame[frame.columns[::-1]].to_parquet(parquet_path := data_path.with_suffix(".parquet"))
    header, *rows = run_predict_command(model_path, data_path, "--probabilities", "--keep", "city")
    assert header == ["city", "prediction", "probability_no", "probability_yes"]
    assert [row[1] for row in rows] == load(model_path).predict(frame).tolist()
    probabilities = np.array([row[2:] for row in rows], float)
    np.testing.assert_array_equal(probabilities, load(model_path).predict_proba(frame))
    assert run_predict_command(model_path, parquet_path, "-p", "--keep", "city")[1:] == rows
    uppercase_path = write_text_file(
        data_path.with_name("upper.csv"), data_path.read_text().upper()
    )
    assert [row[1:] for row in rows] == run_predict_command(model_path, uppercase_path, "-p")[1:]


@pytest.mark.usefixtures("small_batches")
def test_predict_uses_schema_types_in_every_batch(tmp_path, model_path, capsys):
    X = pd.DataFrame(
        {
            "code": ["1", "x", "NA", "07", " pad "] * 8,
            "grade": pd.Categorical([1, 2] * 20),
            "ok": [True, True, False, False] * 10,
            7: np.arange(40.0) / 8,
        }
    )
    fitted = fasttree.DecisionTreeRegressor().fit(X, np.arange(40) ** 2 % 17)
    save(fitted, model_path)
    X.loc[3, 7], X.loc[10, "code"] = np.nan, "new"
    X.to_csv(path := tmp_path / "new.csv", index=False, sep=";", decimal=",")
    assert [float(row[0]) for row in run_predict_command(model_path, path)[1:]] == fitted.predict(
        X
    ).tolist()
    assert "'new' in line 12" in capsys.readouterr().err


def test_predict_on_parquet_matches_csv_for_all_types(tmp_path, model_path, capsys):
    rows = np.arange(40)
    table = pd.DataFrame(
        {
            "when": pd.to_datetime(rows % 7 * 10**15 + 1, utc=True).tz_convert("Europe/Oslo"),
            "span": pd.to_timedelta(rows % 5 * 11, "h"),
            "half": (rows % 3 / 2).astype(np.float16),
            "word": ["ab"[row % 2] for row in rows],
            "y": rows**2 % 11 > 3,
        }
    )
    table.to_csv(csv_path := tmp_path / "data.csv")
    table.assign(word=table.word.str.encode("utf-8")).to_parquet(
        parquet_path := tmp_path / "data.pq"
    )
    run_fit(
        parquet_path,
        model_path,
        "--ccp-alpha",
        0,
        "--categorical",
        "half",
        "--class-weight",
        "true=2",
    )
    expected = [["prediction"], *([str(label)] for label in table.y)]
    assert (
        run_predict_command(model_path, parquet_path)
        == run_predict_command(model_path, csv_path)
        == expected
    )
    assert not capsys.readouterr().err


def test_predict_without_feature_names_matches_by_position(tmp_path, model_path):
    save(fasttree.DecisionTreeClassifier().fit([[0, 0], [0, 1]], [5, 6]), model_path)
    assert run_predict_command(model_path, write_text_file(tmp_path / "a.csv", "b,a\n0,1\n1,0\n"))[
        1:
    ] == [["6"], ["5"]]
    assert "by position" in run_cli_expecting_error(
        "predict", model_path, write_text_file(tmp_path / "a.csv", "a\n1\n")
    )
    assert run_predict_command(model_path, write_text_file(tmp_path / "a.csv", "a,b\n")) == [
        ["prediction"]
    ]


@pytest.mark.usefixtures("small_batches")
def test_predict_failure_keeps_existing_output_file(data_path, model_path):
    run_fit(data_path, model_path)
    invalid_path = write_text_file(
        data_path.with_name("late.csv"), "size,city,day\n" + "1,Oslo,\n" * 5 + "big,Oslo,\n"
    )
    output = write_text_file(data_path.with_name("out.csv"), "earlier")
    assert "Column 'size', line 7" in run_cli_expecting_error(
        "predict", model_path, invalid_path, "-o", output
    )
    assert output.read_text() == "earlier"
    assert len(list(data_path.parent.iterdir())) == 4
    assert "needs column 'day'" in run_cli_expecting_error(
        "predict", model_path, write_text_file(invalid_path, "size,city\n1,Oslo\n")
    )


def test_predict_does_not_match_one_column_to_two_features(tmp_path, model_path):
    run_fit(write_text_file(tmp_path / "data.csv", "x,X,y\n1,2,a\n2,1,b\n"), model_path)
    message = run_cli_expecting_error(
        "predict", model_path, write_text_file(tmp_path / "new.csv", "x\n1\n")
    )
    assert "needs column 'X', which the file lacks. It has 'x'." in message


def test_predict_reads_stdin_and_appends_to_stdout(data_path, model_path):
    run_fit(data_path, model_path)
    log = write_text_file(data_path.with_name("log"), "earlier\n")
    command = [sys.executable, "-m", "fasttree", "predict", model_path, "-", "-o", log]
    with log.open("ab") as output:
        subprocess.run(command, input=data_path.read_bytes(), stdout=output, check=True)
    assert log.read_text() == "earlier\n" + run_cli("predict", model_path, data_path)


def test_predict_escapes_spreadsheet_formulas(tmp_path, model_path):
    labels = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", " =A1", "\tx", "-5", "-", 'a,"b"\r\n', "a;=1"]
    save(fasttree.DecisionTreeClassifier().fit(pd.DataFrame({"x": range(10)}), labels), model_path)
    path = write_text_file(
        tmp_path / "new.csv", "x,=id\n" + "".join(f"{x},=B{x}\n" for x in range(10))
    )
    header, *rows = run_predict_command(model_path, path, "--keep", "=id")
    assert header[0] == "'=id"
    assert rows == [[f"'=B{x}", f"'{label}" if x < 6 else label] for x, label in enumerate(labels)]


@pytest.mark.parametrize("character_count", [1, 1000])
@pytest.mark.parametrize(
    "text", ["a,b\n,\n1,1\n\n , \n,\n \n2,2\n,\n\n", 'a\n\n1\n""\n\n2\n\n', "a\n?\n1\n?\n?\n2"]
)
def test_predict_keeps_rows_of_missing_values_aligned(
    tmp_path, model_path, monkeypatch, text, character_count
):
    monkeypatch.setattr(csv_reader, "CHARACTERS_PER_BATCH", character_count)
    monkeypatch.setattr(csv_reader, "HEADER_SEARCH_LINES", 3)
    X = pd.DataFrame({"a": [1, 2, np.nan]})
    save(fasttree.DecisionTreeClassifier().fit(X, ["one", "two", "missing"]), model_path)
    rows = run_predict_command(
        model_path, write_text_file(tmp_path / "new.csv", text), "--separator", ","
    )
    assert [label for (label,) in rows[1:]] == ["missing", "one", "missing", "missing", "two"]


def test_predict_treats_ambiguous_spelling_as_unseen(tmp_path, model_path):
    X = pd.DataFrame({"rating": ["AAA", "Aaa", "Baa", None]})
    save(fasttree.DecisionTreeClassifier().fit(X, [1, 2, 3, 0]), model_path)
    path = write_text_file(tmp_path / "new.csv", "rating\nAAA\nAaa\nBAA\naaa\n")
    assert run_predict_command(model_path, path)[1:] == [["1"], ["2"], ["3"], ["0"]]


def test_predict_without_feature_names_rejects_ambiguous_header(tmp_path, model_path):
    save(fasttree.DecisionTreeClassifier().fit([[0, 0], [0, 1]], [5, 6]), model_path)
    path = tmp_path / "new.csv"
    assert "--header-line" in run_cli_expecting_error(
        "predict", model_path, write_text_file(path, "NA,1\n0,0\n")
    )
    assert "'x1' instead of 'x0'" in run_cli_expecting_error(
        "predict", model_path, write_text_file(path, "x1,x2\n1,0\n")
    )
    assert run_predict_command(
        model_path, write_text_file(path, "id,a,b\n7,0,1\n"), "--keep", "id"
    )[1] == ["7", "6"]
    headerless_arguments = write_text_file(path, "7,0,1\n"), "--header-line", 0
    assert "the file has 3" in run_cli_expecting_error("predict", model_path, *headerless_arguments)
    assert run_predict_command(model_path, *headerless_arguments, "--keep", "x0")[1] == ["7", "6"]


def test_predict_rejects_kept_column_with_result_name(tmp_path, model_path):
    run_fit(path := write_text_file(tmp_path / "data.csv", "prediction,y\n1,a\n2,b\n"), model_path)
    assert "name of an output column" in run_cli_expecting_error(
        "predict", model_path, path, "--keep", "prediction"
    )


def test_predict_applies_missing_markers_from_fit(tmp_path, model_path):
    path = write_text_file(tmp_path / "data.csv", "x,y\n1,low\n2,high\n-999,missing\n")
    run_fit(path, model_path, "--missing=-999", "--ccp-alpha", 0)
    assert run_predict_command(model_path, path)[1:] == [["low"], ["high"], ["missing"]]
    assert run_predict_command(model_path, path, "--not-missing=-999")[3] == ["low"]


@pytest.mark.parametrize("algorithm", algorithms.ESTIMATOR_NAMES)
def test_predict_with_probabilities_traverses_once_and_keeps_labels(
    algorithm, data_path, model_path, monkeypatch
):
    run_fit(data_path, model_path, "-a", algorithm)
    without_probabilities = run_predict_command(model_path, data_path)
    monkeypatch.setattr(type(load(model_path)), "predict", None)
    assert [
        row[:1] for row in run_predict_command(model_path, data_path, "-p")
    ] == without_probabilities


def test_predict_breaks_probability_ties_by_raw_prediction(tmp_path, model_path):
    booster = fasttree.HistGradientBoostingClassifier(
        max_iter=1, learning_rate=1e-20, min_samples_leaf=1
    )
    save(booster.fit([[0], [1]], ["a", "b"]), model_path)
    rows = run_predict_command(
        model_path, write_text_file(tmp_path / "new.csv", "x0\n0\n1\n"), "-p"
    )
    assert rows[1:] == [["a", "0.5", "0.5"], ["b", "0.5", "0.5"]]
