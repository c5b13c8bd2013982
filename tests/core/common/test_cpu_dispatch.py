"""Kernel modules are loaded for the CPU level of the current tuning."""

import pytest

from fasttree._core.common.cpu_dispatch import DispatchedModule
from fasttree._core.common.cpu_levels import get_default_cpu_level, get_supported_cpu_levels
from fasttree._core.common.tuning import override_tuning
from tests.helpers.subprocesses import run_python

MODULE_NAME = "fasttree._core.binning.bin_mapper_kernel"


@pytest.mark.parametrize("cpu_level", get_supported_cpu_levels())
def test_attribute_comes_from_build_of_overridden_level(cpu_level):
    module = DispatchedModule(MODULE_NAME)
    with override_tuning(cpu_level=cpu_level):
        assert module.BinMapper.__module__ == f"{MODULE_NAME}_{cpu_level}"
    assert module.BinMapper.__module__ == f"{MODULE_NAME}_{get_default_cpu_level()}"


def test_missing_build_raises_import_error_with_advice():
    with pytest.raises(ImportError, match=r"unbuilt_kernel.* is missing.*pip install"):
        DispatchedModule("fasttree._core.binning.unbuilt_kernel")


def test_unsupported_level_in_environment_is_rejected(monkeypatch):
    monkeypatch.setenv("FASTTREE_CPU_LEVEL", "avx9000")
    with pytest.raises(ImportError, match="FASTTREE_CPU_LEVEL is 'avx9000'"):
        get_default_cpu_level()


def test_cpu_level_can_be_forced():
    code = "import sys; print(*(name for name in sys.modules if 'bin_mapper_kernel' in name))"
    assert run_python(code, FASTTREE_CPU_LEVEL="baseline") == [
        "fasttree._core.binning.bin_mapper_kernel_baseline"
    ]
