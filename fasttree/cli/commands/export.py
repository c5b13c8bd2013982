"""`fasttree export`: convert a saved model to text, an image, SQL or ONNX."""

import argparse
import io
import sys
from pathlib import Path
from typing import Any

from fasttree._estimators.base import get_fitted_model
from fasttree.cli.io.output import check_output_path, open_output
from fasttree.cli.options import find_class_label, make_integer_parser

IMAGE_FORMATS = "png", "svg", "pdf"
SINGLE_TREE_FORMATS = "text", "rules", "dot", "html", *IMAGE_FORMATS
EXPORT_FORMATS = *SINGLE_TREE_FORMATS, "sql", "onnx"
FORMAT_BY_SUFFIX = {"txt": "text", "gv": "dot", "htm": "html"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file that `fasttree fit` or `model.save` wrote")
    add(
        "-f",
        "--format",
        choices=EXPORT_FORMATS,
        help="the format (default: from the extension of FILE, or text); "
        "ensembles support only sql and onnx",
    )
    add("-o", "--output", metavar="FILE", help="the output file (default: standard output)")
    add(
        "--max-depth",
        type=make_integer_parser(0),
        metavar="N",
        help="the depth shown in text, dot, html and images",
    )
    add(
        "--dialect",
        choices=["sqlite", "duckdb", "postgres"],
        help="the SQL dialect (default: sqlite)",
    )
    add("--duration-unit", choices=["s", "ms", "us", "ns"], help="the unit of durations in SQLite")
    add("--allow-jit", action="store_true", help="omit the subquery that avoids PostgreSQL's JIT")
    add("--probability-of", metavar="CLASS", help="make the SQL compute this class's probability")
    add(
        "--target",
        type=make_integer_parser(1),
        metavar="N",
        help="the output that the SQL computes, counted from 1",
    )
    add("--missing-string", metavar="TEXT", help="the value of a missing string in ONNX inputs")


def run_command(options: argparse.Namespace) -> None:
    from fasttree.storage import load

    export_format = options.format or infer_export_format(options.output, options.dialect)
    if export_format != "sql" and (
        options.dialect or options.target or options.probability_of is not None
    ):
        raise ValueError("--dialect, --target and --probability-of are for --format sql only.")
    if export_format != "sql" and (options.duration_unit or options.allow_jit):
        raise ValueError("--duration-unit and --allow-jit are for --format sql only.")
    if export_format != "onnx" and options.missing_string is not None:
        raise ValueError("--missing-string is for --format onnx only.")
    if options.max_depth is not None and export_format in ("rules", "sql", "onnx"):
        raise ValueError(
            f"--max-depth does not apply to {export_format}, which exports the entire model."
        )
    if (
        export_format in ("png", "pdf", "onnx")
        and options.output in (None, "-")
        and sys.stdout.isatty()
    ):
        raise ValueError(f"{export_format} is a binary format. Pass --output.")
    check_output_path(options.output, options.model)
    model = load(options.model)
    if export_format in SINGLE_TREE_FORMATS and not hasattr(model, "tree_"):
        raise ValueError(
            f"{export_format} shows a single tree, but the model is an ensemble. Use sql or onnx."
        )
    content = render_model(model, export_format, options)
    with open_output(options.output) as file:
        file.write(content)


def infer_export_format(path: str | None, dialect: str | None) -> str:
    if dialect or path in (None, "-"):
        return "sql" if dialect else "text"
    suffix = Path(path).suffix.lower().removeprefix(".")
    if (export_format := FORMAT_BY_SUFFIX.get(suffix, suffix)) not in EXPORT_FORMATS:
        raise ValueError(f"The name {path!r} does not determine the format. Pass --format.")
    return export_format


def render_model(model: Any, export_format: str, options: argparse.Namespace) -> bytes:
    depth_argument = {} if options.max_depth is None else {"max_depth": options.max_depth}
    if export_format == "onnx":
        return bytes(model.to_onnx(missing_string=options.missing_string).SerializeToString())
    if export_format in IMAGE_FORMATS:
        image = io.BytesIO()
        model.plot(**depth_argument).figure.savefig(
            image, format=export_format, bbox_inches="tight"
        )
        return image.getvalue()
    text = (
        render_sql(model, options)
        if export_format == "sql"
        else getattr(model, f"to_{export_format}")(**depth_argument)
    )
    return (str(text).removesuffix("\n") + "\n").encode()


def render_sql(model: Any, options: argparse.Namespace) -> Any:
    output, label = (options.target or 1) - 1, options.probability_of
    if output >= model.n_outputs_ or (model.n_outputs_ > 1 and not options.target):
        raise ValueError(f"SQL computes one output. Pass --target, from 1 to {model.n_outputs_}.")
    if label is not None and hasattr(model, "classes_"):
        label = find_class_label(
            label, get_fitted_model(model).classes_by_output[output], "--probability-of"
        )
    return model.to_sql(
        options.dialect or "sqlite",
        probability_of=label,
        output=output,
        duration_unit=options.duration_unit,
        allow_jit=options.allow_jit,
    )
