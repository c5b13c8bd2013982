"""A fork while another thread's first call is importing a module."""

import pandas as pd
import pytest

from fasttree import DecisionTreeClassifier
from tests.helpers.markers import linux_only
from tests.helpers.subprocesses import run_python

pytestmark = linux_only

# `fork_during_import` runs `call` on a thread, and forks when the thread starts to execute the
# module. The thread stays there for `pause_seconds`, or until the fork has happened.
PRELUDE = """
import os, signal, sys, threading, time, warnings
import pandas as pd
import fasttree
warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
X = pd.DataFrame({"a": range(50), "b": ["x", "y"] * 25})

def fork_during_import(call, module_name, pause_seconds, child_call):
    is_importing, has_forked = threading.Event(), threading.Event()

    def pause(frame, *_):
        if frame.f_globals.get("__name__") == module_name and not is_importing.is_set():
            is_importing.set()
            has_forked.wait(pause_seconds)

    def run():
        sys.settrace(pause)
        call()

    assert module_name not in sys.modules
    threading.Thread(target=run).start()
    assert is_importing.wait(60)
    start_time = time.monotonic()
    if (child := os.fork()) == 0:
        signal.alarm(20)
        child_call()
        os._exit(0)
    has_forked.set()
    print(time.monotonic() - start_time, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.fixture
def model_path(tmp_path):
    X = pd.DataFrame({"a": range(50), "b": ["x", "y"] * 25})
    DecisionTreeClassifier().fit(X, X["a"] % 3).save(tmp_path / "model.fasttree")
    return str(tmp_path / "model.fasttree")


@pytest.mark.parametrize(
    ("method", "module_name"),
    [
        ("predict", "fasttree._input.dataframes"),
        ("predict", "narwhals._pandas_like.dataframe"),
        ("shap_values", "fasttree._core.inspection.shap_explainer"),
        ("decision_path", "scipy.sparse"),
    ],
)
def test_fork_during_lazy_import_does_not_deadlock_child(method, module_name, model_path):
    code = f"""
        model = fasttree.load({model_path!r})
        call = lambda: model.{method}(X)
        fork_during_import(call, {module_name!r}, 0.3, call)
    """
    assert run_python(code, PRELUDE)[1] == "0"


def test_fork_does_not_wait_for_import_of_other_code(model_path):
    code = f"""
        fasttree.load({model_path!r})
        fork_during_import(lambda: __import__("colorsys"), "colorsys", 60, lambda: None)
    """
    assert float(run_python(code, PRELUDE)[0]) < 5


def test_fork_proceeds_after_timeout(model_path):
    code = f"""
        model = fasttree.load({model_path!r})
        sys.modules["fasttree._utils.fork_safety"].IMPORT_TIMEOUT_SECONDS = 0.2
        fork_during_import(lambda: model.predict(X), "narwhals", 60, lambda: None)
    """
    assert 0.2 <= float(run_python(code, PRELUDE)[0]) < 5
