"""The memory that a fit takes, and what happens when it runs out."""

import tracemalloc

import numpy as np
import pytest

from fasttree import DecisionTreeClassifier
from fasttree.synthetic import continuous
from tests.helpers.markers import linux_only
from tests.helpers.subprocesses import run_python


@linux_only
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_running_out_of_memory_is_a_memory_error(n_jobs):
    # The limit rises in steps, so that allocations fail at many different points.
    output = run_python(f"""
        import concurrent.futures.thread, resource
        X, y = rng.random((60_000, 12)), rng.integers(0, 20, 60_000)
        for megabytes in range(1, 400):
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), -1))
            try:
                model = DecisionTreeClassifier(n_jobs={n_jobs}).fit(X, y)
            except MemoryError:
                print("failed")
            else:
                break
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        print(model.score(X, y) == 1)
    """)
    assert output[-1] == "True"
    assert output.count("failed") > 3


@linux_only
@pytest.mark.parametrize("class_name", ["DecisionTreeClassifier", "C45Classifier", "ID3Classifier"])
@pytest.mark.parametrize(
    ("row_count", "category_count", "missing_rate"),
    [(12_000, 5, 0.3), (20_000, 600, 0.3), (200_000, 100_000, 0)],
)
def test_memory_stays_linear(class_name, row_count, category_count, missing_rate):
    output = run_python(f"""
        from bench.measure import read_memory_megabytes
        X = rng.random(({row_count}, 6))
        X[:, 0] = rng.permutation({row_count}) % {category_count}
        y = (X[:, 0] % 2 + X[:, 1] > 1.2) ^ (rng.random({row_count}) < 0.05)
        X[rng.random(X.shape) < {missing_rate}] = np.nan
        model = {class_name}(categorical_features=[0], n_jobs=2)
        if {category_count} == 600 and "max_depth" in model.get_params():
            model.set_params(max_depth=2)
        open("/proc/self/clear_refs", "w").write("5")
        before = read_memory_megabytes("VmRSS")
        model.fit(X, y)
        print(read_memory_megabytes("VmHWM") - before, X.nbytes / 1e6)
    """)
    extra_megabytes, data_megabytes = map(float, output)
    assert extra_megabytes < 15 + 20 * data_megabytes


@pytest.mark.parametrize("order", "CF")
def test_memory_mapped_array_is_not_copied(tmp_path, order):
    X, y, _ = continuous(50_000)
    np.save(tmp_path / "X.npy", X.astype(np.float64, order))
    mapped, model = np.load(tmp_path / "X.npy", mmap_mode="r"), DecisionTreeClassifier(max_depth=3)
    tracemalloc.start()
    try:
        model.fit(mapped, y).predict(mapped)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert mapped.size < peak < mapped.nbytes / 2
