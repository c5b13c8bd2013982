"""Peers that run as external programs: Weka and rpart, from Debian's `weka` and `r-cran-rpart`.

Each reports its own training time, which excludes starting the program and reading the data.
"""

import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bench.peer_model import PeerModel
from bench.workloads import BenchmarkData

WEKA_JAR_PATH = Path(os.environ.get("WEKA_JAR", "/usr/share/java/weka.jar"))
J48_COMMAND = "java", "-Xmx8g", "-cp", str(WEKA_JAR_PATH), "weka.classifiers.trees.J48"

R_READ_SCRIPT = """
library(rpart)
table <- read.csv("table.csv", header = FALSE, na.strings = "?", stringsAsFactors = TRUE)
names(table)[ncol(table)] <- "y"
"""
R_FIT_SCRIPT = """
control <- rpart.control(minsplit = 2, minbucket = 1, cp = 0, xval = 0, maxcompete = 0,
                         maxsurrogate = 0)
seconds <- system.time(model <- rpart(y ~ ., table, control = control))[["elapsed"]]
saveRDS(model, "model")
cat(seconds, sum(model$frame$var == "<leaf>"))
"""
R_PREDICT_SCRIPT = """
model <- readRDS("model")
for (name in names(attr(model, "xlevels")))
  table[[name]] <- factor(table[[name]], attr(model, "xlevels")[[name]])
cat(sub("v", "", predict(model, table, type = ifelse(model$method == "class", "class", "vector"))))
"""


class ExternalProgramRunner:
    """Runs a program in a temporary directory, on data whose categories are renamed v0, v1, ..."""

    def __init__(self, data: BenchmarkData) -> None:
        import pandas as pd

        self.working_directory, self.data = TemporaryDirectory(), data
        X = pd.DataFrame(data.X)
        self.categories = {
            name: X[name].dropna().unique().tolist()
            for name in X
            if X[name].dtype.kind not in "iuf"
        }

    def format_csv(self, X: Any, y: Any) -> str:
        import pandas as pd

        frame = pd.DataFrame(X).copy()
        for name, categories in self.categories.items():
            code_by_category = {category: f"v{index}" for index, category in enumerate(categories)}
            frame[name] = frame[name].astype(object).map(code_by_category)
        frame.insert(
            frame.shape[1], "target", y if self.data.is_regression else [f"v{index}" for index in y]
        )
        return frame.to_csv(header=False, index=False, na_rep="?")

    def run_program(self, command: tuple[str, ...], file_name: str, text: str) -> str:
        Path(self.working_directory.name, file_name).write_text(text)
        return subprocess.check_output(command, cwd=self.working_directory.name, text=True)


def prepare_weka_tree(data: BenchmarkData, **_: Any) -> Callable[[], PeerModel]:
    runner = ExternalProgramRunner(data)
    names = getattr(data.X, "columns", range(data.X.shape[1]))
    category_counts = [len(runner.categories.get(name, ())) for name in names]
    attribute_types = [
        "{" + ",".join(f"v{index}" for index in range(count)) + "}" if count else "numeric"
        for count in [*category_counts, data.y.max() + 1]
    ]
    header = "".join(
        f"@attribute x{index} {attribute_type}\n"
        for index, attribute_type in enumerate(attribute_types)
    )

    def run_weka(X: Any, y: Any, *options: str) -> str:
        text = f"@relation table\n{header}@data\n{runner.format_csv(X, y)}"
        return runner.run_program((*J48_COMMAND, *options), "table.arff", text)

    def predict(X: Any) -> Any:
        output = run_weka(X, np.zeros(len(X), int), "-l", "model", "-T", "table.arff", "-p", "0")
        return np.array(re.findall(r":v0 +\d+:v(\d+)", output), int)

    def fit() -> PeerModel:
        output = run_weka(data.X, data.y, "-t", "table.arff", "-no-cv", "-d", "model")
        leaf_count = int(re.findall(r"Number of Leaves\s*:\s*(\d+)", output)[0])
        seconds = float(re.findall(r"to build model: ([\d.]+)", output)[0])
        return PeerModel(predict, lambda: leaf_count, seconds)

    return fit


def prepare_rpart_tree(data: BenchmarkData, **_: Any) -> Callable[[], PeerModel]:
    runner = ExternalProgramRunner(data)

    def run_r_script(X: Any, y: Any, script: str) -> list[str]:
        command = "Rscript", "-e", R_READ_SCRIPT + script
        return runner.run_program(command, "table.csv", runner.format_csv(X, y)).split()

    def fit() -> PeerModel:
        seconds, leaf_count = run_r_script(data.X, data.y, R_FIT_SCRIPT)
        return PeerModel(
            lambda X: np.array(run_r_script(X, np.zeros(len(X), int), R_PREDICT_SCRIPT), float),
            lambda: int(leaf_count),
            float(seconds),
        )

    return fit
