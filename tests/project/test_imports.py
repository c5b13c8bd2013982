"""The package's structure: import layers, import cycles and directory sizes.

docs/architecture.md describes the layers.
"""

import re
from collections import Counter
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.helpers.paths import REPOSITORY_ROOT

PACKAGE_DIRECTORY = REPOSITORY_ROOT / "fasttree"
MAX_FILES_PER_DIRECTORY = 25
# From the top down. A package can import from any later layer, but not from its own layer.
LAYERS = [
    ["__main__"],
    ["cli"],
    ["__init__", "dask"],
    ["storage", "shapley", "synthetic"],
    ["_estimators"],
    ["_export", "_serialization"],
    ["_model"],
    ["_input"],
    ["_core.multiway", "_core.boosting", "_core.pruning", "_core.inspection", "_core.distributed"],
    ["_core.builder", "_core.predictor"],
    ["_core.splitter"],
    ["_core.tree"],
    ["_core.criteria"],
    ["_core.statistics"],
    ["_core.binning"],
    ["_core.data"],
    ["_core.common"],
    ["_utils"],
    ["exceptions"],
]
LAYER_BY_PACKAGE = {package: index for index, layer in enumerate(LAYERS) for package in layer}
# Regular expressions, because the ast module cannot parse Cython.
FROM_IMPORT = re.compile(r"^ *from fasttree\b\.?(\S*) c?import (\([^)]*|[^#\n]*)", re.MULTILINE)
MODULE_IMPORT = re.compile(
    r"(?:^ *c?import |import_module\(f?\")fasttree\b\.?([\w.]*)", re.MULTILINE
)
RELATIVE_IMPORT = re.compile(r"^ *from \.\S* c?import ", re.MULTILINE)


def read_sources():
    """Return the text of each module, by its name within fasttree. A .pxd joins its .pyx."""
    sources = {}
    for path in sorted(PACKAGE_DIRECTORY.rglob("*")):
        if path.suffix in (".py", ".pyi", ".pyx", ".pxd"):
            module = ".".join(path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts)
            module = module.removesuffix(".__init__")
            sources[module] = sources.get(module, "") + path.read_text(encoding="utf-8")
    return sources


def find_imports(sources):
    """Return each (importer, imported) pair, including imports in functions and for types."""
    imports = set()
    for importer, text in sources.items():
        imported = MODULE_IMPORT.findall(text)
        for parent, names in FROM_IMPORT.findall(text):
            names = re.findall(r"(\w+)(?: as \w+)?", names)
            submodules = (f"{parent}.{name}".lstrip(".") for name in names)
            imported += [module if module in sources else parent for module in submodules]
        imports |= {(importer, module or "__init__") for module in imported}
    # A name that ends in a dot is the constant prefix of a dynamic import.
    return {pair for pair in imports if pair[0] != pair[1] and not pair[1].endswith(".")}


def get_package(module):
    return re.match(r"(_core\.)?\w+", module)[0]


def find_layer_violations(imports):
    return sorted(
        f"{importer} -> {imported}"
        for importer, imported in imports
        if get_package(importer) != get_package(imported)
        and LAYER_BY_PACKAGE[get_package(importer)] >= LAYER_BY_PACKAGE[get_package(imported)]
    )


def find_cycle(imports):
    graph = TopologicalSorter()
    for importer, imported in imports:
        graph.add(importer, imported)
    try:
        graph.prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_every_module_belongs_to_a_layer():
    assert set(map(get_package, read_sources())) == set(LAYER_BY_PACKAGE)


def test_imports_point_to_lower_layers():
    violations = find_layer_violations(find_imports(read_sources()))
    assert not violations, "\n".join(violations)


def test_imports_have_no_cycle():
    assert find_cycle(find_imports(read_sources())) is None


def test_imports_are_absolute():
    assert not [name for name, text in read_sources().items() if RELATIVE_IMPORT.search(text)]


@pytest.mark.parametrize(
    "statement",
    [
        "from fasttree._core.builder.kernel cimport build",
        "def load():\n    from fasttree._core.builder import (\n        kernel,\n    )",
        "import fasttree._core.builder.kernel",
        'import_module("fasttree._core.builder.kernel")',
    ],
)
def test_checks_detect_upward_import_and_cycle(statement):
    imports = find_imports(
        {
            "_core.tree.tree": statement,
            "_core.builder.kernel": "from fasttree._core.tree.tree import Tree",
        }
    )
    assert find_layer_violations(imports) == ["_core.tree.tree -> _core.builder.kernel"]
    assert find_cycle(imports)


def test_no_directory_has_too_many_files():
    file_counts = Counter(
        path.parent
        for directory in ("fasttree", "tests", "bench")
        for path in (REPOSITORY_ROOT / directory).rglob("*")
        if path.suffix in (".py", ".pyx", ".pxd")
    )
    assert max(file_counts.values()) <= MAX_FILES_PER_DIRECTORY, file_counts.most_common(1)


def test_no_python_module_has_the_name_of_a_cython_file():
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*") if path.suffix in (".pyx", ".pxd")]
    assert not [path for path in paths if path.with_suffix(".py").exists()]
