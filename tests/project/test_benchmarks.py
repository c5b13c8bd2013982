"""The benchmark commands run, and report consistent results."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from fasttree.synthetic import continuous
from tests.helpers.paths import REPOSITORY_ROOT


def test_commands_benchmark_reports_times(capsys):
    from bench import commands

    commands.main(["--rows", "2000", "--repeats", "1"])
    rows = [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines()[2:]]
    assert len(rows) == 4
    assert all(float(row[1].split()[0]) > 0 for row in rows)
    assert float(rows[0][2].split()[0]) > 0


def test_synthetic_data_matches_reference_generator(data_directory):
    reference_generator = runpy.run_path(str(data_directory.parent / "yardstick" / "run.py"))[
        "continuous"
    ]
    for actual, expected in zip(continuous(20_000, 3), reference_generator(20_000, 3), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_bench_compares_trees_on_parquet_file(tmp_path):
    X, y, _ = continuous(2000)
    pd.DataFrame(X[:, :3], columns=list("abc")).assign(y=y).to_parquet(tmp_path / "custom.parquet")
    arguments = [tmp_path / "custom.parquet", "--peers", "scikit-learn", "--output", tmp_path]
    subprocess.run([sys.executable, "-m", "bench", *arguments], cwd=REPOSITORY_ROOT, check=True)
    fasttree_result, peer_result = json.loads((tmp_path / "results.json").read_text())
    assert (
        fasttree_result["workload_name"],
        fasttree_result["peer_name"],
        peer_result["peer_name"],
    ) == (
        "custom",
        "fasttree",
        "scikit-learn",
    )
    assert fasttree_result["leaf_count"] == pytest.approx(peer_result["leaf_count"], rel=0.05)
    assert fasttree_result["score"] == pytest.approx(peer_result["score"], abs=0.05)
    assert "| custom | fasttree |" in (tmp_path / "results.md").read_text(encoding="utf-8")
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


def test_bench_scores_ensembles_on_parquet_file(tmp_path):
    X, y, _ = continuous(600)
    path = tmp_path / "custom.parquet"
    pd.DataFrame(X[:, :3], columns=list("abc")).assign(y=y).to_parquet(path)
    arguments = [f"forest:{path}", f"boosting:{path}", "--seeds", "2", "--output", tmp_path]
    command = [sys.executable, "-m", "bench", *arguments, "--peers"]
    subprocess.run(command, cwd=REPOSITORY_ROOT, check=True)
    results = json.loads((tmp_path / "results.json").read_text())
    assert [result["peer_name"] for result in results] == ["fasttree-forest", "fasttree-boosting"]
    assert all(result["loss"] > 0 and result["fit_seconds"] is None for result in results)


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize(
    ("peer_name", "module", "parameters"),
    [
        ("xgboost", "xgboost", {}),
        ("xgboost-hist", "xgboost", {"tree_count": 20}),
        ("scikit-learn-boosting", "sklearn", {"tree_count": 20}),
        ("scikit-learn-forest", "sklearn", {"tree_count": 5}),
    ],
)
def test_peer_fits_and_predicts(peer_name, module, parameters, is_regression):
    from bench.measure import evaluate_model
    from bench.peers import PEERS
    from bench.workloads import BenchmarkData

    pytest.importorskip(module)
    X, labels, score = continuous(500)
    data = BenchmarkData(X, score if is_regression else labels, is_regression)
    model = PEERS[peer_name].prepare_fit(data, **parameters)()
    assert model.count_leaves() > 10
    assert evaluate_model(model, data)[0] > (0.5 if is_regression else 0.8)


def test_sweep_reports_selected_estimator_and_shape(tmp_path):
    arguments = ["numbers", "random-50-outputs", "--output", tmp_path]
    command = [sys.executable, "-m", "bench.sweep", *arguments]
    subprocess.run(command, cwd=REPOSITORY_ROOT, check=True)
    fasttree_result, peer_result = json.loads((tmp_path / "sweep.json").read_text())
    assert (fasttree_result["peer_name"], peer_result["peer_name"]) == ("fasttree", "scikit-learn")
    assert fasttree_result["leaf_count"] == peer_result["leaf_count"] == 10_000
    speedup = peer_result["fit_seconds"] / fasttree_result["fit_seconds"]
    text = (tmp_path / "sweep.md").read_text(encoding="utf-8")
    assert f"| {speedup:.2f}x | numbers | random-50-outputs | fit |" in text
    assert f"| single trees | {speedup:.1f}x ({speedup:.2f}x) |" in text


def test_sweep_separates_only_binned_forests_with_much_smaller_trees():
    from bench.measure import BenchmarkResult
    from bench.sweep import compute_speedups

    def get_speedups(peer, leaf_count, depth):
        fasttree_result = BenchmarkResult("", "fasttree-forest", 2.0, leaf_count=100, max_depth=20)
        fast_result = BenchmarkResult("", peer, 1.0, leaf_count=leaf_count, max_depth=depth)
        slow_result = BenchmarkResult("", "scikit-learn-forest", 8.0, leaf_count=100, max_depth=20)
        return [
            (speedup.ratio, speedup.is_comparable)
            for speedup in compute_speedups("", "", fasttree_result, fast_result, slow_result)
        ]

    assert get_speedups("onedal-forest", 49, 20) == [(4, True), (0.5, False)]
    assert get_speedups("onedal-forest", 100, 9) == [(4, True), (0.5, False)]
    assert (
        get_speedups("onedal-forest", 50, 10)
        == get_speedups("ydf-forest", 1, None)
        == [(0.5, True)]
    )


def parse_markdown_rows(output):
    lines = (line for line in output.splitlines() if line.startswith("| "))
    return {values[1].strip(): values[2:-1] for values in (line.split("|") for line in lines)}


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")  # from importing shap
def test_export_benchmark_reports_shap_files_and_exports(capsys, monkeypatch):
    from bench import export as export_benchmark

    monkeypatch.setattr(export_benchmark, "ROW_COUNT", 400)
    monkeypatch.setattr(export_benchmark, "LEAF_COUNTS", (10, 20))
    monkeypatch.setattr(
        export_benchmark,
        "measure_short_time",
        lambda call: export_benchmark.measure_best_time(call, budget_seconds=1e-9),
    )
    export_benchmark.main()
    rows = parse_markdown_rows(capsys.readouterr().out)
    assert float(rows["Forest, 10 trees"][-1]) < 1e-9
    file_megabytes, pickle_megabytes = map(float, rows["RandomForestRegressor, 50 trees"][-2:])
    assert 0 < file_megabytes < pickle_megabytes
    assert float(rows["to_dot"][0]) < float(rows["to_dot"][2])


def test_cluster_benchmark_measures_transfer_by_depth():
    from bench import cluster
    from fasttree._core.common.tuning import override_tuning

    X, y, _ = continuous(20_000)
    with (
        cluster.start_local_client(2) as client,
        override_tuning(max_local_subtree_bytes=len(X) * 32),
    ):
        *depth_megabytes, subtree_megabytes = cluster.measure_transfer_by_depth(
            client, *cluster.persist_on_workers(client, X, y), None
        )
    assert len(depth_megabytes) > 2
    assert 0 < subtree_megabytes < 2 * X.nbytes / 1e6
