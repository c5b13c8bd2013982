"""The export command."""

import sqlite3
from contextlib import closing

import fasttree
from fasttree.storage import load, save
from tests.helpers.cli_runner import (
    run_cli,
    run_cli_expecting_error,
    run_fit,
    run_predict_command,
)


def test_export_matches_model_methods(frame, data_path, model_path):
    run_fit(data_path, model_path)
    fitted = load(model_path)
    for export_format in ("text", "dot", "html"):
        expected = getattr(fitted, f"to_{export_format}")(max_depth=1)
        assert (
            run_cli("export", model_path, "-f", export_format, "--max-depth", 1).strip()
            == expected.strip()
        )
    assert run_cli("export", model_path, "-f", "rules").strip() == str(fitted.to_rules())
    assert run_cli("export", model_path, "--dialect", "duckdb").strip() == fitted.to_sql("duckdb")
    probability_sql = run_cli("export", model_path, "-f", "sql", "--probability-of", "no")
    assert probability_sql.strip() == fitted.to_sql("sqlite", probability_of="no")
    run_cli("export", model_path, "-o", image_path := model_path.with_suffix(".png"))
    assert image_path.read_bytes().startswith(b"\x89PNG")

    run_fit(data_path, model_path, "-a", "forest", "--n-estimators", 3, "--ignore", "day")
    run_cli("export", model_path, "-o", onnx_path := model_path.with_suffix(".onnx"))
    assert onnx_path.read_bytes() == load(model_path).to_onnx().SerializeToString()
    with closing(sqlite3.connect(":memory:")) as database:
        frame[["size", "city"]].to_sql("t", database)
        rows = database.execute(
            f"SELECT {run_cli('export', model_path, '-f', 'sql')} FROM t"
        ).fetchall()
    assert [[label] for (label,) in rows] == run_predict_command(model_path, data_path)[1:]
    assert "single tree" in run_cli_expecting_error("export", model_path)
    assert "not a fasttree model" in run_cli_expecting_error("export", data_path)


def test_export_sql_selects_one_output(model_path):
    fitted = fasttree.DecisionTreeClassifier().fit([[0], [1]], [[True, False], [False, True]])
    save(fitted, model_path)
    assert "--target, from 1 to 2" in run_cli_expecting_error("export", model_path, "-f", "sql")
    text = run_cli("export", model_path, "-f", "sql", "--target", 2, "--probability-of", "true")
    assert text.strip() == fitted.to_sql("sqlite", probability_of=True, output=1)
