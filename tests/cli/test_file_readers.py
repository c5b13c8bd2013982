"""Every common way to save a file reads like the clean file, or gives an error with a location."""

import csv
import datetime as dt
import gzip
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fasttree.cli.io import csv_reader
from fasttree.cli.io.file_reader import read_entire_file
from fasttree.cli.options import FileReadOptions
from tests.helpers.cli_runner import load_training_file, run_cli_expecting_error, write_text_file

CLEAN_CSV = """size,price,day,city,ok,y
1200,3.5,2024-01-25,San José,true,a
30000,-1234.25,2024-02-03,Oslo,false,b
,0.125,2024-03-14,,true,a
7,,,Oslo,,b
"""
EXPECTED_COLUMNS = {
    "size": [1200, 30000, None, 7],
    "price": [3.5, -1234.25, 0.125, None],
    "day": [dt.date(2024, 1, 25), dt.date(2024, 2, 3), dt.date(2024, 3, 14), None],
    "city": ["San José", "Oslo", None, "Oslo"],
    "ok": [True, False, True, None],
}
EUROPEAN_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")
FILE_VARIANTS = {
    "clean": CLEAN_CSV,
    "byte order mark": "\ufeff" + CLEAN_CSV,
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "no last line end": CLEAN_CSV.strip(),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "decimal commas": EUROPEAN_CSV,
    "thousands points": EUROPEAN_CSV.replace("1200", "1.200").replace("1234", "1.234"),
    "thousands spaces": EUROPEAN_CSV.replace("30000", "30\u202f000"),
    "thousands commas": CLEAN_CSV.replace("1200", '"1,200"').replace("-1234.25", '"-1,234.25"'),
    "accounting format": CLEAN_CSV.replace("-1234.25", "($1234.25)").replace("3.5", "$3.50"),
    "percentages": CLEAN_CSV.replace("0.125", "12.5%"),
    "typeset minus": CLEAN_CSV.replace("-1234", "\u22121234"),
    "integer-valued floats": CLEAN_CSV.replace("1200", "1200.0"),
    "blank rows": "\n" + CLEAN_CSV.replace("a\n", "a\n\n  \n") + ",,,,,\n",
    "spaces": CLEAN_CSV.replace(",", " , "),
    "spaces before quotes": CLEAN_CSV.replace(",Oslo", ', "Oslo"'),
    "title": "Sales, by city\n\n" + CLEAN_CSV,
    "title padded by a spreadsheet": "y;;;;;\nExported;2024-05-01;;;;\n;;;;;\n" + EUROPEAN_CSV,
    "separator line": "sep=;\n" + EUROPEAN_CSV,
    "last column empty": CLEAN_CSV.replace("\n", ",\n"),
    "separator after the header": CLEAN_CSV.replace("y\n", "y,\n"),
    "repeated header": CLEAN_CSV.replace("b\n,", "b\nsize,price,day,city,ok,y\n,"),
    "missing value markers": CLEAN_CSV.replace("\n,", "\n?,").replace(
        "7,,,Oslo,", "7,NA,n/a,Oslo,?"
    ),
    "upper case": CLEAN_CSV.replace("true", "TRUE").replace(",y\n", ",Y\n"),
    "combining accents": CLEAN_CSV.replace("é", "e\u0301").replace("n J", "n\xa0J"),
    "day first": CLEAN_CSV.replace("2024-01-25", "25/01/2024").replace("2024-02-03", "03/02/2024"),
    "month first": CLEAN_CSV.replace("2024-01-25", "1/25/24").replace("2024-02-03", "2/3/24"),
    "month names": CLEAN_CSV.replace("2024-01-25", "25-Jan-24").replace("2024-02-03", "Feb 3 2024"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.csv"


def write_single_column(path, values, separator=";"):
    rows = [f"{value}{separator}{'ab'[row % 2]}\n" for row, value in enumerate(values)]
    return write_text_file(path, "".join([f"x{separator}y\n", *rows]))


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_variant_reads_like_clean_file(path, name):
    table = load_training_file(write_text_file(path, FILE_VARIANTS[name]))
    assert table.X.to_pydict() == EXPECTED_COLUMNS
    assert table.X["size"].type == pa.int64()
    assert (table.y.to_pylist(), table.excluded_columns) == (list("abab"), {})


@pytest.mark.parametrize(
    ("encoding", "word"), [("big5", "烏黑"), ("gbk", "乌黑"), ("cp1252", "café"), ("utf-16", "é")]
)
def test_other_encodings_need_the_option(path, encoding, word):
    write_text_file(path, f"x,y\n{word},a\n{word},b\n", encoding)
    assert "--encoding" in run_cli_expecting_error("fit", path, "-t", "y")
    assert load_training_file(path, "--encoding", encoding).X["x"].to_pylist() == [word, word]


def test_compressed_file(tmp_path):
    (path := tmp_path / "data.CSV.gz").write_bytes(gzip.compress(CLEAN_CSV.encode()))
    assert load_training_file(path).X.to_pydict() == EXPECTED_COLUMNS


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["1,234", "2,500"], ["--decimal", ","], [1.234, 2.5]),
        (["1,234", "2,500"], ["--decimal", "."], [1234, 2500]),
        (["1,234", "0,500"], [], [1.234, 0.5]),
        (["1,234"] * 1500 + ["2,5"], [], [1.234] * 1500 + [2.5]),
        ([2**53 + 1, 2**53, "?"], [], [2**53 + 1, 2**53, None]),
        (["1", "-999.0", "none"], ["--missing=-999", "--missing", "none"], [1, None, None]),
        (["inf", "-Infinity", "1e3"], [], [float("inf"), -float("inf"), 1000]),
        (["NA", "None", "?"], ["--not-missing", "NA"], ["NA", "None", None]),
        (["1", "2", "3+"], ["--categorical", "x"], ["1", "2", "3+"]),
        (["Good", "good", "good.", "good"], ["--merge-spellings"], ["good"] * 4),
        (["Good", "good"], ["--categorical", "x"], ["Good", "good"]),
        (["Aa", "AA", "aa"], [], ["Aa", "AA", "aa"]),
        (["01", "1"], ["--categorical", "x"], ["01", "1"]),
        (["1.0", "1"], ["--categorical", "x"], [1, 1]),
        (["1.10", "1.1"], ["--categorical", "x"], ["1.10", "1.1"]),
        (["36 months", "60 months"], [], ["36 months", "60 months"]),
        (["01/02/2024"], ["--date-order", "month"], [dt.date(2024, 1, 2)]),
        (["01.02.2024"], [], [dt.date(2024, 2, 1)]),
        (["20240201"], ["--dates", "x"], [dt.date(2024, 2, 1)]),
        (["1/13/2024 12:05 AM"], [], [dt.datetime(2024, 1, 13, 0, 5)]),
        (["2024-01-13T02:00+02:00"], [], [dt.datetime(2024, 1, 13, tzinfo=dt.UTC)]),
        (["1:30", "2 days 00:00:01"], [], [dt.timedelta(minutes=90), dt.timedelta(2, 1)]),
    ],
)
def test_values_are_parsed(path, values, options, expected):
    assert (
        load_training_file(write_single_column(path, values), *options).X["x"].to_pylist()
        == expected
    )


@pytest.mark.parametrize(
    ("values", "expected_text"),
    [
        (["1", "2", "two", "4"], ["line 4", "'two' is not a number", "--missing"]),
        ([*range(3000), "oops"], ["line 3002", "'oops'"]),
        (["1", "2", "3", *["unknown"] * 20], ["line 5", "'unknown'"]),
        (["7", "1,234"], ["line 3", "1234 (--decimal .)", "1.234 (--decimal ,)"]),
        (["1.234"], ["line 2", "--decimal"]),
        (["1,5", "2,5", "3.5"], ["line 4", "decimal mark"]),
        (["$1", "€2"], ["line 3", "currency"]),
        (["1.5 kg", "2 kg"], ["line 2", "unit"]),
        (["01/02/2024"], ["line 2", "2024-02-01 (--date-order day)"]),
        (["2024-01-01", "2024-02-30"], ["line 3", "not a date"]),
        (["13/01/2024", "14/01/2024", "01/15/2024"], ["line 4", "day first"]),
        (["2024-01-01 10:00", "2024-01-01 10:00Z"], ["line 3", "time zone"]),
    ],
)
def test_invalid_or_ambiguous_value_error_names_column_and_line(path, values, expected_text):
    message = run_cli_expecting_error("fit", write_single_column(path, values), "-t", "y")
    assert all(fragment in message for fragment in ["Column 'x'", *expected_text]), message


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ('Title\n\nx,t,y\n1,"p\nq",a\n\n2,p,b\nten,p,a\n', "line 8: 'ten'"),
        ("x,y\n1,a\n2,b,c\n3,a\n", "Line 3 has 3 fields"),
        ("x,y\n1,a\n3,a\n2\n", "Line 4 has 1 field"),
        ('x,y\n1,a\n2,"b\n3,a\n', "Line 3 has a quote"),
        ('x,y\n1,"a\n2,"b\n3,a\n', "Line 2 has a quote"),
        ("x,x,y\n1,2,a\n", "more than one column named 'x'"),
        ("t,x,y\np,1,1\np,2,2\nTotal,3,3\n", "--last-line 3"),
        ("1,2\n3,4\n", "--header-line 0"),
        ("x,z\n1,a\n2,y\n3,y\n", "column 'y', which the file lacks. It has 'x', 'z'."),
        ("x,y\n", "no rows"),
        ("x,y\n1,?\n", "missing in every row"),
        ("y\na\nb\n", "no usable feature column"),
        ("", "no table"),
    ],
)
def test_malformed_table_is_rejected(path, text, expected_text):
    assert expected_text in run_cli_expecting_error("fit", write_text_file(path, text), "-t", "y")


def test_options_override_separator_and_line_range(path):
    write_text_file(path, "y,y\nx:y\n1:a\n2:b\nTotal:\n")
    options = ["--separator", ":", "--header-line", "2", "--last-line", "4"]
    assert load_training_file(path, *options).X.to_pydict() == {"x": [1, 2]}
    table = load_training_file(
        write_text_file(path, "1,a\n2,b\n"), "--header-line", "0", target="x1"
    )
    assert table.X.to_pydict() == {"x0": [1, 2]}


@pytest.mark.parametrize("seed", range(25))
def test_fields_and_line_numbers_do_not_depend_on_batch_size(path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(csv_reader, "CHARACTERS_PER_BATCH", rng.choice([1, 30, 200]))
    monkeypatch.setattr(csv_reader, "HEADER_SEARCH_LINES", rng.choice([1, 3]))
    tokens = ["p", "é", "1"] * 6 + [",", '"', "\n", "'", ";", "p q"]
    rows = [["".join(rng.choices(tokens, k=2)) + "z" for _ in "abc"] for _ in range(40)]
    text, lines = io.StringIO(), []
    text.write("a,b,c\n")
    for row in rows:
        text.write("\n" * (rng.random() < 0.1))
        lines.append(text.getvalue().count("\n") + 1)
        csv.writer(text).writerow(row)
    batch = read_entire_file(
        str(write_text_file(path, text.getvalue())), FileReadOptions(separator=","), ["a"]
    )
    assert [list(row.values()) for row in batch.table.to_pylist()] == rows
    assert batch.row_numbers.tolist() == lines


def test_identifiers_are_excluded_unless_type_is_given(path):
    rows = [f"{row},{row + 1},N{row},{2000 + row},{'ab'[row // 5]}\n" for row in range(10)]
    write_text_file(path, "".join([",PassengerId,name,year,y\n", *rows]))
    table = load_training_file(path)
    assert table.X.column_names == ["year"]
    assert table.excluded_columns == dict.fromkeys(
        ["(column 1)", "PassengerId", "name"], "row identifier"
    )
    table = load_training_file(path, "--categorical", "name", "--ignore", "year")
    assert table.X.column_names == ["name"]


def test_parquet_keeps_declared_types_unless_overridden(tmp_path):
    columns = {"code": ["1", "NA", "1"], "grade": [1, 2, 1], "y": ["0", "1", "0"]}
    pq.write_table(pa.table(columns), path := tmp_path / "data.parquet")
    table = load_training_file(path)
    assert table.X["code"].to_pylist() == columns["code"]
    assert table.y.to_pylist() == columns["y"]
    table = load_training_file(path, "--numeric", "code", "--categorical", "grade")
    assert table.X["code"].to_pylist() == [1, None, 1]
    assert table.column_types == {"code": "numbers", "grade": "categories"}
    assert "as Parquet" in run_cli_expecting_error(
        "fit", write_text_file(path, CLEAN_CSV), "-t", "y"
    )


def test_arff_declares_types_and_category_order(tmp_path):
    header = """% A comment\r
@RELATION\tr
@attribute 'the day' date "yyyy-MM-dd"
@attribute n integer
@attribute grade {3, 1, 2}
@attribute y {'é, f', b}
@data
"""
    path = write_text_file(tmp_path / "data.arff", header + "2024-01-02,1.5,1,'é, f'\n{0 ?, 3 b}\n")
    table = load_training_file(path)
    days = [dt.date(2024, 1, 2), None]
    assert table.X.to_pydict() == {"the day": days, "n": [1.5, 0], "grade": ["1", "3"]}
    assert table.X["grade"].chunk(0).dictionary.to_pylist() == ["3", "1", "2"]
    assert table.y.to_pylist() == ["é, f", "b"]
    for row in ("?,1,4,b", "?,one,1,b", "?,1"):
        assert "Line 9 " in run_cli_expecting_error(
            "fit", write_text_file(path, f"{header}?,1,1,b\n{row}\n"), "-t", "y"
        )


@pytest.mark.parametrize("name", ["weather.numeric", "labor", "soybean"])
def test_public_arff_files_match_their_csv(data_directory, name):
    target = "play" if name.startswith("weather") else "class"
    arff_table = load_training_file(data_directory / f"small/arff/{name}.arff", target=target)
    csv_table = load_training_file(
        data_directory / f"small/{name.replace('.', '-')}.csv", target=target
    )
    for column, column_type in arff_table.column_types.items():
        if column_type == "numbers" or csv_table.X[column].type != pa.bool_():
            assert arff_table.X[column].to_pylist() == csv_table.X[column].to_pylist()
    assert arff_table.y.to_pylist() == csv_table.y.to_pylist()


def test_public_files_get_their_documented_types(data_directory):
    datasets = json.loads((data_directory / "small/schema.json").read_text(encoding="utf-8"))
    for dataset in datasets.values():
        table = load_training_file(
            data_directory / "small" / dataset["file"], target=dataset["target"]
        )
        assert table.is_regression == (dataset["task"] == "regression")
        documented_numeric = {
            column["name"] for column in dataset["columns"] if column["kind"] == "numeric"
        }
        inferred_numeric = {
            name for name, column_type in table.column_types.items() if column_type == "numbers"
        }
        assert inferred_numeric ^ documented_numeric <= {dataset["target"], "deg-malig", "TBG"}
        assert set(table.excluded_columns) <= {"TBG"}
