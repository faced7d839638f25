"""Each package imports only from those before it."""

import ast
import graphlib
import re

import pytest

from fastem import families
from tests.support import ROOT, run_python

PACKAGE = ROOT / "fastem"
ORDER = ["_types", "_trees", "_checks", "reference", "_kernels", "_sources", "_mixing", "_engine"]
ORDER += ["families", "_fitting", "_inference", "_report", "_estimators", "_cli"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            here = path.relative_to(ROOT).parts[: -node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ([*here, *module, alias.name] for alias in node.names)


def imports_of(layer):
    paths = [*(PACKAGE / layer).rglob("*.py"), *PACKAGE.glob(f"{layer}.py")]
    return [(path, name) for path in paths for name in imports(path)]


def test_every_package_has_its_place():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= set(ORDER)


@pytest.mark.parametrize("layer", ORDER[:-1])  # the command line may also use the public names
def test_imports_go_one_way(layer):
    allowed = [layer] if layer == "reference" else ORDER[: ORDER.index(layer) + 1]
    for path, (top, *rest) in imports_of(layer):
        assert top != "fastem" or (rest and rest[0] in allowed), f"{path} imports {rest}"


def test_no_modules_import_each_other_in_a_circle():
    paths = {p.relative_to(ROOT).with_suffix("").parts: p for p in PACKAGE.rglob("*.py")}
    paths = {name[: -1 if name[-1] == "__init__" else None]: p for name, p in paths.items()}
    del paths["fastem",]  # which loads its names on first use

    def module(name):
        return name if name in paths else name[:-1]

    graph = {own: {module(tuple(n)) for n in imports(path)} - {own} for own, path in paths.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(paths)


@pytest.mark.parametrize("layer", ["_mixing", "_engine", "_fitting", "_inference", "_report"])
def test_no_particular_family_is_named(layer):
    names = {name for name in vars(families) if name[0].isupper()} - {"Family"}
    pattern = "|".join(re.sub("(?<=.)(?=[A-Z])", "[ _]?", name) for name in names)
    assert len(names) >= 6
    if layer == "_report":  # where this is a kind of column
        pattern = "|".join(name for name in pattern.split("|") if name != "Categorical")
    for path in (PACKAGE / layer).rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        assert not re.findall(f"(?i){pattern}|fastem.families", text), path


@pytest.mark.parametrize("layer", [layer for layer in ORDER if layer != "_kernels"])
def test_only_the_kernels_import_numba(layer):
    assert not [path for path, name in imports_of(layer) if name[0] in ("numba", "llvmlite")]


def test_importing_compiles_nothing_and_leaves_out_the_heavy_libraries():
    program = """
        import sys
        import sklearn.base
        from numba.core import event

        before = set(sys.modules)
        with event.install_recorder("numba:compile") as recorder:
            from fastem import *
        heavy = {"click", "dask", "duckdb", "matplotlib", "pandas", "polars", "pyarrow", "tqdm"}
        print(len(recorder.buffer), sorted(heavy & set(sys.modules) - before))
    """
    assert run_python(program)[0].strip() == "0 []"
