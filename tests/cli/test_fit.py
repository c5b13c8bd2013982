"""The fit command and its options."""

import re
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import fasttree
from fasttree._utils import progress
from fasttree.cli import algorithms, cross_validation, main
from fasttree.storage import load
from tests.helpers.cli_runner import (
    load_training_file,
    parse_accuracy,
    run_cli,
    run_cli_expecting_error,
    run_fit,
    write_text_file,
)


def test_default_fit_saves_pruned_tree_of_all_rows(frame, data_path, model_path):
    output = run_cli("fit", data_path, "--target", "y", "--output", model_path)
    X = frame[["size", "city", "day"]]
    expected = fasttree.DecisionTreeClassifier(ccp_alpha="cv").fit(X, frame.y)
    np.testing.assert_array_equal(load(model_path).predict_proba(X), expected.predict_proba(X))
    assert load(model_path).to_text() in output
    for line in ["Task: +classification of y", "Numbers: +size", "Dates: +day", r"city \(3\)"]:
        assert re.search(line, output)
    assert 75 < parse_accuracy(output) < 100 * expected.score(X, frame.y)


def test_validation_accuracy_on_random_labels_is_near_chance(tmp_path):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.random((400, 5))).assign(y=rng.integers(2, size=400))
    table.to_csv(path := tmp_path / "noise.csv", index=False)
    assert 42 < parse_accuracy(run_cli("fit", path, "-t", "y", "--ccp-alpha", 0)) < 58


def test_validation_error_equals_leave_one_out(frame, tmp_path):
    table = frame[["size", "amount"]].head(25).assign(w=np.arange(25) % 3)
    table.to_csv(path := tmp_path / "data.csv", index=False)
    training_table = load_training_file(path, "--weight", "w", target="amount")
    stump = fasttree.DecisionTreeRegressor(max_depth=1)
    errors = []
    for row in table.index:
        other_rows = table.drop(row)
        stump.fit(other_rows[["size"]], other_rows.amount, other_rows.w)
        errors.append(stump.predict(table.loc[[row], ["size"]])[0] - table.amount[row])
    expected = np.average(np.square(errors), weights=table.w) ** 0.5
    assert cross_validation.cross_validate(training_table, stump, "", 25).rmse_and_mae[
        0
    ] == pytest.approx(expected)


def test_large_table_is_validated_on_one_fold_and_fitted_on_all_rows(
    data_path, model_path, monkeypatch
):
    monkeypatch.setattr(cross_validation, "MIN_VALIDATION_ROWS", 20)
    assert "20 rows, in 1 of 10 folds" in run_cli("fit", data_path, "-t", "y", "-o", model_path)
    assert load(model_path).tree_.n_node_samples[0] == 200
    assert load(model_path).ccp_alpha_ > 0


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ([1, 2, 3] * 4, [], [1, 2, 3]),
        (["1.0", "0.0", ""] * 4, [], [0, 1]),
        (["01", "02"] * 4, [], ["01", "02"]),
        (["TRUE", "FALSE"] * 4, [], ["FALSE", "TRUE"]),
        (["0.5", "1.5"] * 4, ["--task", "classification"], ["0.5", "1.5"]),
        (range(8), ["-a", "c45"], list(range(8))),
        (["0.5", "1.5"] * 4, [], None),
        (range(8), [], None),
        ([1, 2, 3] * 4, ["--task", "regression"], None),
    ],
)
def test_task_is_inferred_from_target(tmp_path, model_path, labels, options, expected):
    text = "x,y\n" + "".join(f"{row},{label}\n" for row, label in enumerate(labels))
    output = run_fit(write_text_file(tmp_path / "data.csv", text), model_path, *options)
    if expected is None:
        assert "regression of y" in output
    else:
        assert load(model_path).classes_.tolist() == expected
    assert ("4 left out that have no y" in output) == ("" in labels)


def test_every_parameter_is_an_option(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["fit", "--help"])
    text = capsys.readouterr().out
    for name in (name for names in algorithms.ESTIMATOR_NAMES.values() for name in names):
        for parameter in set(getattr(fasttree, name)().get_params()) - set(
            algorithms.EXCLUDED_PARAMETERS
        ):
            assert f"  --{parameter.replace('_', '-')}" in text


def test_parameters_reach_the_estimator(data_path, model_path):
    run_fit(
        data_path,
        model_path,
        "--max-depth",
        2,
        "--class-weight",
        "yes=5,no=1",
        "--max-features",
        "1.0",
    )
    parameters = load(model_path).get_params()
    assert (parameters["max_depth"], parameters["class_weight"]) == (2, {"yes": 5, "no": 1})
    assert isinstance(parameters["max_features"], float)
    run_fit(data_path, model_path, "-a", "c45", "--no-prune")
    assert load(model_path).prune is False


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--max-depth", "deep"], "max_depth must be"),
        (["--learning-rate", "0.1"], "of boosting only"),
        (["-a", "boosting", "--quantile", "0.1"], "does not apply to this task"),
        (["--class-weight", "maybe=2"], "'maybe'"),
        (["--task", "regression"], "Column 'y', line 2"),
        (["--ignore", "cit"], "Did you mean 'city'?"),
        (["--weight", "size"], "Column 'size', line 2"),
        (["--numeric", "size", "--categorical", "size"], "both"),
        (["--encoding", "klingon"], "not a known text encoding"),
        (["-o", "no/such/directory/model"], "does not exist"),
    ],
)
def test_invalid_option_gives_one_line_error(data_path, options, expected):
    assert expected in run_cli_expecting_error("fit", data_path, "-t", "y", *options)


def test_output_cannot_overwrite_input(data_path, model_path):
    run_fit(data_path, model_path)
    (link := data_path.with_name("link.txt")).symlink_to(data_path)
    before = data_path.read_bytes(), model_path.read_bytes()
    for arguments in [
        ("fit", data_path, "-t", "y", "-o", link),
        ("predict", model_path, data_path, "-o", data_path),
        ("predict", model_path, data_path, "-o", model_path),
        ("export", model_path, "-f", "text", "-o", model_path),
    ]:
        assert "overwrite the input" in run_cli_expecting_error(*arguments)
    assert (data_path.read_bytes(), model_path.read_bytes()) == before


def test_help_does_not_import_readers():
    code = "from fasttree.cli import build_parser as m; import sys; m(['fit']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "fasttree.cli.commands.fit" in modules
    assert not {"pyarrow", "narwhals", "clevercsv"} & set(modules)


def test_missing_optional_dependency_error_names_extra(data_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "clevercsv", None)
    assert "fasttree[cli]" in run_cli_expecting_error("fit", data_path, "-t", "y")


def test_progress_is_shown_only_for_slow_operations(capsys, monkeypatch):
    with progress.ActivityIndicator("Short"):
        pass
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0.01)
    with progress.ActivityIndicator("Long"):
        time.sleep(0.3)
    assert re.fullmatch(r"(Long, [\d.]+ s\n)+", capsys.readouterr().err)


@pytest.mark.parametrize("target", ["rating", "x"])
def test_spelling_variants_are_merged_only_on_request(tmp_path, target):
    path = write_text_file(tmp_path / "data.csv", "rating,x\n" + "AAA,Yes\nAAA,yes\nAaa,no\n" * 3)
    assert "Column 'rating', line 4: 'Aaa'" in run_cli_expecting_error("fit", path, "-t", target)
    for option, expected in {
        "--merge-spellings": {"AAA"},
        "--categorical=rating": {"AAA", "Aaa"},
    }.items():
        training_table = load_training_file(path, option, target=target)
        columns = training_table.X.to_pydict() | {target: training_table.y.to_pylist()}
        assert (set(columns["rating"]), set(columns["x"])) == (expected, {"Yes", "no"})


def test_monotonic_constraints_match_column_names_like_other_options(data_path, model_path):
    run_fit(data_path, model_path, "--monotonic-cst", "Size=1,day=-1")
    assert load(model_path).monotonic_cst == {"size": 1, "day": -1}
