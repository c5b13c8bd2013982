"""The `fasttree` command.

Each subcommand is a module of `commands` with the functions `add_arguments` and `run_command`.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import NoReturn

from fasttree import __version__
from fasttree.exceptions import InputTypeError

COMMAND_SUMMARIES = {
    "fit": "Fit a model to a file, and print it with its validation scores",
    "predict": "Write a saved model's predictions for a file, as CSV",
    "export": "Write a saved model as text, rules, an image, HTML, SQL or ONNX",
    "rank": "Rank the columns by the gain of their best split",
    "compare": "Compare the algorithms' cross-validated score, model size and fit time",
    "demo": "Train a tree on generated rows, and print its top levels, accuracy and fit time",
}
USAGE_EXAMPLES = """examples:
  fasttree fit customers.csv --target churned --output churn.model
  fasttree predict churn.model new.csv --keep id --probabilities
  fasttree export churn.model --output churn.html

`fasttree COMMAND --help` lists a command's options."""
OPTIONAL_DEPENDENCIES = {  # by pip extra: the functionality that needs it, and its modules
    "cli": ("Reading files", {"pyarrow", "clevercsv", "arff"}),
    "dask": ("--scheduler", {"dask", "distributed", "pandas"}),
}


class CommandLineParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit_with_error(f"{message} (see {self.prog} --help)", 2)

    def exit_with_error(self, message: object, status: int = 1) -> NoReturn:
        self.exit(status, f"fasttree: error: {' '.join(str(message).splitlines())}\n")


def build_parser(arguments: Sequence[str]) -> CommandLineParser:
    parser = CommandLineParser(
        prog="fasttree",
        description="Exact decision trees, fast.",
        epilog=USAGE_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, summary in COMMAND_SUMMARIES.items():
        command_parser = commands.add_parser(
            name, help=summary, description=f"{summary}.", allow_abbrev=False
        )
        if name in arguments[:1]:  # importing only the selected command keeps --help fast
            module = import_module(f"{__name__}.commands.{name}")
            module.add_arguments(command_parser)
            command_parser.set_defaults(run=module.run_command)
    return parser


def is_input_error(error: Exception) -> bool:
    """Return whether `error` reports invalid data or options."""
    # pyarrow has exception classes of its own for the column types that it cannot convert.
    is_arrow_error = type(error).__module__.startswith("pyarrow")
    return isinstance(error, ValueError | InputTypeError) or is_arrow_error


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = build_parser(arguments)
    options = parser.parse_args(arguments or ["--help"])
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has exited, as `head` does. Python would raise again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        parser.exit(141)
    except OSError as error:
        parser.exit_with_error(f"{error.filename}: {error.strerror}." if error.filename else error)
    except ImportError as error:
        for extra, (functionality, modules) in OPTIONAL_DEPENDENCIES.items():
            if str(error.name).partition(".")[0] in modules:
                parser.exit_with_error(
                    f"{functionality} needs {error.name}: pip install 'fasttree[{extra}]'"
                )
        parser.exit_with_error(error)
    except MemoryError:
        parser.exit_with_error("There is not enough memory.")
    except Exception as error:
        if not is_input_error(error):
            raise  # a bug, whose traceback the user should be able to report
        parser.exit_with_error(error)
    except KeyboardInterrupt:
        parser.exit(130)
