"""Run mypy.stubtest on every compiled module, to check that its .pyi stub matches it.

A module that is built once per CPU level has one stub, named without the level. Its builds come
from one source, so the build for the default level is registered under the name of the stub.
The boosting loss modules have one interface, so each is checked against the same stub.
"""

import sys
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

from mypy import stubtest

from fasttree._core.boosting.loss import LOSS_PACKAGE
from fasttree._core.common.cpu_dispatch import load_kernel_module
from fasttree._core.common.cpu_levels import get_default_cpu_level

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
LOSS_STUB_NAME = f"{LOSS_PACKAGE}.interface"
X86_64_ONLY_MODULES = {"fasttree._core.common.cpu_features"}


def main() -> int:
    module_names, loss_modules = [], []
    for path in sorted((REPOSITORY_ROOT / "fasttree").rglob("*.pyx")):
        name = ".".join(path.relative_to(REPOSITORY_ROOT).with_suffix("").parts)
        if find_spec(name) is None:
            if name in X86_64_ONLY_MODULES:
                continue
            sys.modules[name] = load_kernel_module(name, get_default_cpu_level())
        if name.startswith(f"{LOSS_PACKAGE}."):
            loss_modules.append(sys.modules[name])
        else:
            module_names.append(name)
    options = ["--mypy-config-file", str(REPOSITORY_ROOT / "pyproject.toml"), *sys.argv[1:]]
    sys.modules[LOSS_STUB_NAME] = loss_modules.pop()
    module_names.append(LOSS_STUB_NAME)
    exit_code = stubtest.test_stubs(stubtest.parse_options([*options, *module_names]))
    # stubtest keeps the stubs that it has analyzed, and analyzing them again takes ten seconds.
    with patch.object(stubtest, "build_stubs", return_value=[LOSS_STUB_NAME]):
        for module in loss_modules:
            sys.modules[LOSS_STUB_NAME] = module
            exit_code |= stubtest.test_stubs(stubtest.parse_options([*options, LOSS_STUB_NAME]))
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
