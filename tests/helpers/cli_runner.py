"""Running the command line in the test process."""

import argparse
import csv
import io
import re
from contextlib import redirect_stderr, redirect_stdout

import pytest

from fasttree.cli import main
from fasttree.cli.options import add_training_arguments
from fasttree.cli.training_table import read_training_table


def run_cli(*arguments):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")) as output:
        main(list(map(str, arguments)))
    output.seek(0)
    return output.read()


def run_cli_expecting_error(*arguments):
    """Return the error message, which must be one line and come with a nonzero exit status."""
    with redirect_stderr(io.StringIO()) as stderr, pytest.raises(SystemExit) as exit_info:
        run_cli(*arguments)
    *notes, message = stderr.getvalue().splitlines()
    assert exit_info.value.code in (1, 2)
    assert message.startswith("fasttree: error: ")
    assert all(note.startswith("fasttree: ") for note in notes)
    return message


def run_predict_command(*arguments):
    return list(csv.reader(io.StringIO(run_cli("predict", *arguments), newline="")))


def load_training_file(path, *arguments, target="y"):
    parser = argparse.ArgumentParser()
    add_training_arguments(parser)
    options = parser.parse_args([str(path), "--target", target, *arguments])
    return read_training_table(options, options.task)


def write_text_file(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


def run_fit(data_path, model_path, *options):
    return run_cli("fit", data_path, "-t", "y", "-o", model_path, "--folds", 0, *options)


def parse_accuracy(output):
    return float(re.search(r"Held out: +accuracy ([\d.]+)%", output)[1])
