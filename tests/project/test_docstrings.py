"""Every public callable has a numpydoc docstring that matches its signature."""

import ast
import doctest
import inspect
import re
from importlib import import_module

import pytest

from tests.helpers.subprocesses import run_python

MODULE_NAMES = ["fasttree", *(f"fasttree.{m}" for m in ("dask", "storage", "shapley", "synthetic"))]


def collect_public_objects():
    """Return the public functions and classes, and the public members of the classes, by name."""
    objects = {}
    for module in map(import_module, MODULE_NAMES):
        names = getattr(module, "__all__", None) or [
            name
            for name, value in vars(module).items()
            if name[0] != "_" and getattr(value, "__module__", None) == module.__name__
        ]
        assert names
        for name in names:
            if callable(value := getattr(module, name)):
                objects[f"{module.__name__}.{name}"] = value
    for name, value in list(objects.items()):
        if inspect.isclass(value) and not issubclass(value, Exception | tuple):
            for member_name, member in inspect.getmembers(value):
                is_member = callable(member) or inspect.isdatadescriptor(member)
                if is_member and member_name[0] != "_" and member not in objects.values():
                    objects[f"{name}.{member_name}"] = member
    return objects


def get_section_names(docstring, heading):
    """Return the names that start the entries of one section of a numpydoc docstring."""
    section = re.search(rf"^{heading}\n-+\n(.*?)(?=^\w[\w ]*\n---|\Z)", docstring, re.M | re.S)
    entries = re.findall(r"^([*\w, ]+) : .+\n +\S", section[1] if section else "", re.M)
    return [name.strip("* ") for entry in entries if entry[0] != " " for name in entry.split(",")]


PUBLIC_OBJECTS = collect_public_objects()
ESTIMATOR_NAMES = [name for name, value in PUBLIC_OBJECTS.items() if hasattr(value, "fit")]


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_describes_each_parameter(name):
    value = PUBLIC_OBJECTS[name]
    docstring = inspect.getdoc(value)
    assert docstring
    assert not re.search(r"^ *\{\w+\}$|docs/|\.md\b", docstring, re.M)
    if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception)):
        expected = set(inspect.signature(value).parameters) - {"self"}
        heading = "Attributes" if hasattr(value, "_fields") else "Parameters"
        assert sorted(get_section_names(docstring, heading)) == sorted(expected)


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_estimator_docstring_states_defaults_and_attributes(name):
    estimator_class = PUBLIC_OBJECTS[name]
    docstring = inspect.getdoc(estimator_class)
    documented_defaults = dict(re.findall(r"^(\w+) : .*default=(.+)$", docstring, re.M))
    for parameter, default in estimator_class().get_params().items():
        assert ast.literal_eval(documented_defaults[parameter]) == default, parameter
    attributes = {name for name in dir(estimator_class) if re.fullmatch("[a-z].*_", name)}
    assert set(get_section_names(docstring, "Attributes")) == attributes


def test_docstring_examples_give_their_output():
    parser, runner = doctest.DocTestParser(), doctest.DocTestRunner()
    for name, value in PUBLIC_OBJECTS.items():
        if not name.startswith("fasttree.dask"):  # these examples need a cluster
            runner.run(parser.get_doctest(inspect.getdoc(value) or "", {}, name, None, 0))
    assert runner.tries > 0
    assert runner.failures == 0


def test_package_works_without_docstrings():
    code = "print(ID3Classifier.__doc__, ID3Classifier().fit([[0]], [7]).classes_)"
    assert run_python(code, PYTHONOPTIMIZE="2") == ["None", "[7]"]
