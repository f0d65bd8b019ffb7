"""Imports point downwards, as docs/architecture.md draws them."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / "src/halftile", ROOT / "benchmarks/halftile_bench"]

# From the top. A module may import its own layer and those below. What is not named is the base.
LAYERS = [
    {"halftile_bench"},
    {"__main__", "cli"},
    {"server"},
    {"neighbors", "cluster", "torch", "dask", "_integrations"},
    {"io"},
    {"models"},
    {"__init__"},
    {"search", "gemm"},
]
DEFERRED = re.compile(r"(halftile[\w.]*):\w+|(halftile_bench[\w.]*)")


def part_of(module):
    package, part, *_ = [*module.split("."), "__init__"]
    return part if package == "halftile" else package


def depth(part):
    return next((at for at, layer in enumerate(LAYERS) if part in layer), len(LAYERS))


def imports_of(source):
    """Also those inside functions, and those that a string names to be imported later."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and (named := DEFERRED.fullmatch(str(node.value))):
            yield named[1] or named[2]


def faults(module, source):
    own = part_of(module)
    parts = {part_of(name) for name in imports_of(source) if name.startswith("halftile")}
    upwards = {part for part in parts if depth(part) < depth(own)}
    return upwards | (parts & {"cli"} if own == "halftile_bench" else set())


def test_imports_point_downwards():
    found = {
        module: upwards
        for package in PACKAGES
        for path in package.rglob("*.py")
        for module in [".".join(path.relative_to(package.parent).with_suffix("").parts)]
        if (upwards := faults(module, path.read_text()))
    }
    assert not found


@pytest.mark.parametrize(
    ("module", "source", "part"),
    [
        ("halftile.io.writers", "def f():\n    from halftile import cli", "cli"),
        ("halftile.search.knn", "import halftile.models.embedder", "models"),
        ("halftile.system", "from halftile.gemm.linear import linear", "gemm"),
        ("halftile.cli.__init__", "BENCH = 'halftile_bench'", "halftile_bench"),
        ("halftile_bench.run", "run = deferred('halftile.cli.tune:run')", "cli"),
    ],
)
def test_an_import_upwards_is_seen(module, source, part):
    assert faults(module, source) == {part}
