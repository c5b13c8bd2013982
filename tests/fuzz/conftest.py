"""The seeds, random tuning and timeout of the fuzz tests."""

import faulthandler
import os

import numpy as np
import pytest

from fasttree._core.common.tuning import override_tuning
from tests.helpers.random_data import make_random_tuning

FUZZ_SEEDS = range(*map(int, os.environ.get("FASTTREE_FUZZ", "12").split(":")))
TIMEOUT_SECONDS = 300  # enough for a sanitized build on a busy machine


@pytest.fixture(params=FUZZ_SEEDS)
def rng(request, capfd):
    """Yield a seeded generator, under random tuning. A test that hangs ends the run."""
    rng = np.random.default_rng([request.param, *request.function.__name__.encode()])
    with capfd.disabled():
        stderr_descriptor = os.dup(2)
    faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True, file=stderr_descriptor)
    with override_tuning(**make_random_tuning(rng), min_simd_predictor_trees=1):
        yield rng
    faulthandler.cancel_dump_traceback_later()
    os.close(stderr_descriptor)


@pytest.fixture(scope="session")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.fixture
def model_path(output_directory, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    return output_directory / "model"
