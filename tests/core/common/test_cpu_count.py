"""The default thread count respects cgroup quotas, threadpoolctl and PYTHON_CPU_COUNT."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fasttree import HistGradientBoostingRegressor, RandomForestRegressor
from fasttree._core.common import cpu_count, thread_pool
from fasttree._core.common.thread_pool import choose_thread_count
from tests.helpers.subprocesses import run_python

LARGE_ELEMENT_COUNT = 10**9


@pytest.fixture
def write_cgroups(monkeypatch, tmp_path):
    """Mock a host with 64 CPUs, and return a function that writes its cgroup files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(cpu_count, "PROCESS_CGROUP_FILE", str(tmp_path / "cgroup"))
    monkeypatch.setattr(cpu_count, "CGROUP_ROOT", str(tmp_path))
    for name in "OMP_NUM_THREADS", "PYTHON_CPU_COUNT":
        monkeypatch.delenv(name, raising=False)

    def write_files(text_by_path):
        for path, text in text_by_path.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(f"{text}\n")
        cpu_count.get_cached_cpu_quota.cache_clear()

    write_files({})
    yield write_files
    cpu_count.get_cached_cpu_quota.cache_clear()


@pytest.fixture
def thread_pool_sizes(monkeypatch):
    """Return a list that records the thread count of each pool that the test enters."""
    sizes, enter = [], thread_pool.ThreadPool.__enter__
    monkeypatch.setattr(
        thread_pool.ThreadPool,
        "__enter__",
        lambda self: sizes.append(self.thread_count) or enter(self),
    )
    return sizes


def make_v1_files(directory, quota):
    return {f"{directory}/cpu.cfs_quota_us": quota, f"{directory}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"cgroup": "0::/", "cpu.max": "200000 100000"}, 2),
        ({"cgroup": "0::/", "cpu.max": "max 100000"}, 64),
        ({"cgroup": "0::/", "cpu.max": "125000 50000"}, 3),
        ({"cgroup": "0::/", "cpu.max": "10000 100000"}, 1),
        ({"cgroup": "0::/", "cpu.max": "12800000 100000"}, 64),
        ({"cgroup": "0::/a/b:c", "a/cpu.max": "max 100000", "a/b:c/cpu.max": "400000 100000"}, 4),
        ({"cgroup": "0::/a/b", "a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ({"cgroup": "0::/a", "other/cpu.max": "200000 100000"}, 64),
        ({"cgroup": "malformed", "cpu.max": "200000 0"}, 64),
        ({"cgroup": "3:cpu,cpuacct:/docker/id\n0::/"} | make_v1_files("cpu", 200_000), 2),
        ({"cgroup": "3:cpu:/"} | make_v1_files("cpu", -1), 64),
        ({"cgroup": "3:cpu,cpuacct:/a/b\n2:cpuset:/c"} | make_v1_files("cpu/a", 300_000), 3),
    ],
)
def test_cgroup_quota(write_cgroups, files, expected):
    write_cgroups(files)
    assert thread_pool.choose_thread_count(None, LARGE_ELEMENT_COUNT) == expected
    assert thread_pool.choose_thread_count(-1, LARGE_ELEMENT_COUNT) == expected
    assert thread_pool.choose_thread_count(-2, LARGE_ELEMENT_COUNT) == max(expected - 1, 1)
    assert thread_pool.choose_thread_count(5, LARGE_ELEMENT_COUNT) == 5


@pytest.mark.parametrize(("value", "expected"), [("3", 3), ("16", 8), ("default", 8), ("0", 8)])
def test_python_cpu_count(write_cgroups, monkeypatch, value, expected):
    write_cgroups({"cpu.max": "800000 100000"})
    monkeypatch.setenv("PYTHON_CPU_COUNT", value)
    assert thread_pool.choose_thread_count(None, LARGE_ELEMENT_COUNT) == expected
    monkeypatch.setitem(sys._xoptions, "cpu_count", "2")
    assert thread_pool.choose_thread_count(None, LARGE_ELEMENT_COUNT) == 2


@pytest.mark.usefixtures("write_cgroups")
@pytest.mark.parametrize("user_api", [None, "openmp"])
def test_threadpool_limits_nest_and_are_restored(monkeypatch, user_api):
    with threadpool_limits(4, user_api):
        with threadpool_limits(1, user_api):
            assert thread_pool.choose_thread_count(None, LARGE_ELEMENT_COUNT) == 1
            assert thread_pool.choose_thread_count(3, LARGE_ELEMENT_COUNT) == 3
        assert thread_pool.choose_thread_count(-2, LARGE_ELEMENT_COUNT) == 3
        infos = [info for info in threadpool_info() if info["internal_api"] == "fasttree"]
        assert [info["num_threads"] for info in infos] == [4]
    assert thread_pool.choose_thread_count(None, LARGE_ELEMENT_COUNT) == 64
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert thread_pool.choose_thread_count(None, LARGE_ELEMENT_COUNT) == 5


@pytest.mark.usefixtures("write_cgroups")
def test_blas_limit_does_not_apply():
    with threadpool_limits(1, "blas"):
        assert thread_pool.choose_thread_count(None, LARGE_ELEMENT_COUNT) == 64


@pytest.mark.usefixtures("write_cgroups")
def test_only_the_main_thread_limits_other_threads():
    with ThreadPoolExecutor(1) as pool:
        with threadpool_limits(2, "openmp"):
            assert (
                pool.submit(thread_pool.choose_thread_count, None, LARGE_ELEMENT_COUNT).result()
                == 2
            )
        pool.submit(threadpool_limits, 1, "openmp").result()
        assert pool.submit(thread_pool.choose_thread_count, None, LARGE_ELEMENT_COUNT).result() == 1
        assert thread_pool.choose_thread_count(None, LARGE_ELEMENT_COUNT) == 64


@pytest.mark.usefixtures("write_cgroups")
def test_fit_and_predict_under_threadpool_limits(thread_pool_sizes):
    X = np.random.default_rng(0).random((30_000, 8))
    with threadpool_limits(1):
        RandomForestRegressor(4, max_depth=4).fit(X, X[:, 0]).predict(X)
    assert set(thread_pool_sizes) == {1}


@pytest.mark.parametrize("imports", ["fasttree, threadpoolctl", "threadpoolctl, fasttree"])
def test_threadpool_limits_in_either_import_order(imports):
    # The kernels are first imported inside the limit, as with any lazily imported estimator.
    code = f"""
        import {imports}
        with threadpoolctl.threadpool_limits(1):
            from fasttree._core.common.thread_pool import choose_thread_count
            print(choose_thread_count(None, {LARGE_ELEMENT_COUNT}))
        default_count = choose_thread_count(None, {LARGE_ELEMENT_COUNT})
        print(default_count == choose_thread_count(-1, {LARGE_ELEMENT_COUNT}) > 1)
    """
    expected = ["1", str((cpu_count.read_cgroup_cpu_quota() or 2) > 1)]
    assert run_python(code, prelude="", PYTHON_CPU_COUNT="2", OMP_NUM_THREADS="") == expected


def test_import_does_not_load_threadpoolctl():
    assert run_python("import sys; print('threadpoolctl' in sys.modules)") == ["False"]


def test_boosting_uses_no_more_threads_than_cpus(write_cgroups, thread_pool_sizes):
    write_cgroups({"cpu.max": "200000 100000"})
    X = np.random.default_rng(0).random((30_000, 8))
    HistGradientBoostingRegressor(max_iter=2, early_stopping=False, n_jobs=64).fit(X, X[:, 0])
    assert max(thread_pool_sizes) == 2


@pytest.mark.parametrize(
    ("thread_limit", "n_jobs", "expected"),
    [("", None, 8), ("3", None, 3), ("2,1", -1, 2), ("x", -2, 7), ("", -99, 1), ("1", 5, 5)],
)
def test_thread_count_follows_the_environment(monkeypatch, thread_limit, n_jobs, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(cpu_count, "get_cached_cpu_quota", lambda _: None)
    monkeypatch.setenv("OMP_NUM_THREADS", thread_limit)
    assert choose_thread_count(n_jobs, 10**9) == expected
    assert choose_thread_count(n_jobs, 100) == 1
