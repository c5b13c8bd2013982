import os

import pytest

from bench.workloads import DATA_DIRECTORY
from fasttree._core.common.tuning import override_tuning

# By default the idle OpenMP threads of other libraries busy-wait, which can make a test 100 times
# slower on a loaded machine.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

DEFAULT_MAX_SEEDS = 10

pytest.register_assert_rewrite("tests.helpers", "tests.fuzz.assertions")


def pytest_addoption(parser):
    parser.addoption(
        "--max-seeds",
        type=int,
        default=0 if os.environ.get("CI") else DEFAULT_MAX_SEEDS,
        metavar="N",
        help="run the first N values of each test's `seed` parameter, or all of them if N is 0 "
        f"(default: {DEFAULT_MAX_SEEDS}, or 0 if the environment variable CI is set)",
    )


def pytest_collection_modifyitems(config, items):
    if not (max_seeds := config.getoption("max_seeds")):
        return
    seeds_by_test, selected, deselected = {}, [], []
    for item in items:
        seed = item.callspec.params.get("seed") if hasattr(item, "callspec") else None
        seeds = seeds_by_test.setdefault((item.path, item.originalname), [])
        if seed not in seeds and len(seeds) < max_seeds:
            seeds.append(seed)
        (selected if seed in seeds else deselected).append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = selected


@pytest.fixture(scope="session")
def data_directory():
    """Return the directory of public datasets, which is outside the repository."""
    if not DATA_DIRECTORY.is_dir():
        fail_or_skip = pytest.fail if os.environ.get("CI") else pytest.skip
        fail_or_skip(f"There is no data in {DATA_DIRECTORY}.")
    return DATA_DIRECTORY


@pytest.fixture(params=[1, None], ids=["histogram", "default"])
def each_split_strategy(request):
    """Run a test with the default tuning, and again with the histogram splitter at every node."""
    with override_tuning(max_presorted_rows=request.param):
        yield
