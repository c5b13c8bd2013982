"""Public datasets and the reference outputs of other programs, which are not in the repository."""

import json

import pandas as pd

SMALL_DATASET_NAMES = [
    *("weather-nominal", "weather-numeric", "contact-lenses", "iris", "labor", "vote", "soybean"),
    *("credit-g", "breast-cancer", "hypothyroid", "segment", "mushroom"),
    *("watermelon-2.0", "watermelon-2.0-alpha", "watermelon-3.0"),
]


def load_published_dataset(data_directory, name):
    """Return X and y, with each categorical column's categories in their declared order."""
    for directory in (data_directory / "small", data_directory / "large"):
        if schema := json.loads((directory / "schema.json").read_text(encoding="utf-8")).get(name):
            break
    path = directory / schema["file"]
    if path.suffix == ".csv":
        frame = pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""])
    else:
        frame = pd.read_parquet(path)
    for column in schema["columns"]:
        is_numeric = column["kind"] == "numeric"
        dtype = float if is_numeric else pd.CategoricalDtype(column["values"])
        frame[column["name"]] = frame[column["name"]].astype(dtype)
    return frame.iloc[:, :-1], frame.iloc[:, -1]


def load_reference_output(data_directory, tool, name):
    path = data_directory / "reference" / tool / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8"))
