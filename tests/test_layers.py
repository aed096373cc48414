"""Imports point down only."""

import ast
import functools
import graphlib
import subprocess
import sys
from pathlib import Path

import jts

PACKAGE = Path(jts.__file__).parent
LAYERS = [
    {"_core"},
    {"optimize"},
    {"kalman", "chain", "linear", "stats", "_predict"},
    {"_backtest", "_compare", "_summary", "hierarchy", "nonlinear"},
    {"sarima", "dlm", "ets", "hmm", "crf", "narx", "nn", "var"},
    {"baselines", "intermittent", "pooled", "theta", "transfer"},
    {"mstl"},
    {"conformal", "ensemble"},
    {"_storage"},
    {"frames", "plot"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
EXTRAS = {
    "holidays",
    "matplotlib",
    "narwhals",
    "pandas",
    "polars",
    "pyarrow",
    "dask",
    "distributed",
}


@functools.cache
def list_imports(path):
    return list(walk_imports(path))


def walk_imports(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    tree.body = [n for n in tree.body if getattr(getattr(n, "test", 0), "id", 0) != "TYPE_CHECKING"]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_part_imports_only_from_lower_layers_and_public_jax():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in list_imports(path):
            package, inner, *_ = [*name.split("."), None]
            assert inner != "_src", f"{path} imports {name}"
            assert package not in EXTRAS or part in LAYERS[-1], f"{path} imports {name}"
            if package == "jts" and inner not in (part, None):
                assert HEIGHT[inner] < HEIGHT[part], f"{path} imports {name}"


def test_importing_jts_loads_no_extra():
    code = f"import sys, jts; assert not {EXTRAS} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_nothing_swaps_the_warning_filters():
    """`catch_warnings` replaces the filters of the process, and is not thread-safe."""
    for path in PACKAGE.rglob("*.py"):
        assert "catch_warnings" not in path.read_text(encoding="utf-8"), path


def get_module_name(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


MODULES = {get_module_name(path): path for path in PACKAGE.rglob("*.py")}


def find_module(name):
    """The module that defines an imported name."""
    return name if name in MODULES else name.rpartition(".")[0]


def test_a_package_uses_another_only_through_its_exports_or_its_engine():
    violations = []
    for module, path in MODULES.items():
        for target in map(find_module, list_imports(path)):
            root, package, inner, *rest = [*target.split("."), None, None]
            if root != "jts" or inner in (None, "engine") or module.startswith(f"jts.{package}"):
                continue
            if package != "_core" or (inner == "execution" and rest[0]):
                violations.append(f"{module} imports {target}")
    assert violations == []


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions count, and those for type checking do not."""
    graph = {
        module: {*map(find_module, list_imports(path))} - {module, "jts"}
        for module, path in MODULES.items()
    }
    assert list(graphlib.TopologicalSorter(graph).static_order())
