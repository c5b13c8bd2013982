"""Print the declared versions from pyproject.toml, for .ci/dependencies.

Usage: requirements.py packages | python | gcc | clang
"""

import sys
import tomllib
from pathlib import Path

DEVELOPMENT_EXTRAS = {"bench", "peers", "test"}


def list_requirements(pyproject: dict) -> list[str]:
    """Return the build, runtime and user-facing requirements, each of which has a minimum."""
    requirements = [*pyproject["build-system"]["requires"], *pyproject["project"]["dependencies"]]
    for extra, extra_requirements in pyproject["project"]["optional-dependencies"].items():
        if extra not in DEVELOPMENT_EXTRAS:
            requirements += extra_requirements
    for requirement in requirements:
        if ">=" not in requirement.partition(";")[0]:
            sys.exit(f"pyproject.toml declares no minimum version for {requirement!r}.")
    return requirements


if __name__ == "__main__":
    pyproject = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    outputs = {
        "packages": "\n".join(list_requirements(pyproject)),
        "python": pyproject["project"]["requires-python"].removeprefix(">="),
        **pyproject["tool"]["fasttree"]["minimum-compilers"],
    }
    print(outputs[sys.argv[1]])
