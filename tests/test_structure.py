"""The rules of the architecture that `make lint` cannot see."""

import ast
import graphlib
import re

import pytest

import autotape as at
from autotape._core.op import OPS
from tests.processes import ROOT, python

TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in (ROOT / "autotape").rglob("*.py")
}


def imports(tree):
    """Those inside functions and those for type checkers too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in TREES else node.module for name in names)


def test_no_files_import_each_other_in_a_circle():
    graph = {module: set(imports(tree)) - {module} for module, tree in TREES.items()}
    assert "autotape._core.tensor" in graph["autotape._core.op"]
    graphlib.TopologicalSorter(graph).prepare()


def private_fields(tree):
    private = {name for name in dir(at.Tensor) if re.match("_[a-z]", name)}
    used = {getattr(node, "attr", None) for node in ast.walk(tree)}
    return private & (used | set(strings(ast.walk(tree))))


def test_only_the_core_touches_the_fields_of_a_tensor():
    assert private_fields(ast.parse("x._data, getattr(x, '_node')")) == {"_data", "_node"}
    found = {name: private_fields(tree) for name, tree in TREES.items() if "._core" not in name}
    assert {name: fields for name, fields in found.items() if fields} == {}


def credulous_type_tests(tree):
    """A followed tensor passes `isinstance` for NumPy's types, so our own code uses `is_a`."""
    calls = [x for x in ast.walk(tree) if isinstance(x, ast.Call)]
    kinds = [ast.unparse(x.args[1]) for x in calls if ast.unparse(x.func) == "isinstance"]
    plain = r"np\.(ndarray|generic|number|inexact|integer|floating|bool)|\b(float|complex)\b"
    return [x for x in kinds if re.search(plain, x) and "Tensor" not in x]


def test_no_type_test_of_ours_takes_a_tensor_for_an_array():
    assert credulous_type_tests(ast.parse("isinstance(x, int | float)")) == ["int | float"]
    assert {name: x for name, tree in TREES.items() if (x := credulous_type_tests(tree))} == {}


def strings(nodes):
    return [x.value for x in nodes if isinstance(x, ast.Constant) and isinstance(x.value, str)]


def op_names(tree):
    """Collections that are mostly op names, and op names that are compared or looked up."""
    for node in ast.walk(tree):
        words = []
        if isinstance(node, ast.Tuple | ast.List | ast.Set):
            words = strings(node.elts)
        elif isinstance(node, ast.Dict):
            words = strings(node.keys)
        elif isinstance(node, ast.Attribute) and node.attr == "split":
            words = " ".join(strings([node.value])).split()
        elif isinstance(node, ast.Compare) and ast.unparse(node.left).endswith("op.name"):
            yield from strings(ast.walk(node))
        elif isinstance(node, ast.Subscript) and ast.unparse(node.value) == "OPS":
            yield from strings([node.slice])
        names = [word for word in words if word in OPS]
        if len(names) > max(1, len(words) / 2):
            yield from names


@pytest.mark.parametrize(
    "source",
    ["{'roll', 'sum'}", "{'roll': 1, 'sum': 2}", "'roll sum'.split()", "x.op.name == 'roll'"],
)
def test_a_table_of_op_names_is_noticed(source):
    assert "roll" in op_names(ast.parse(source))


def test_no_table_lists_op_names():
    for name in at.scipy.__all__:
        getattr(at.scipy, name)
    found = {}
    for module, tree in TREES.items():
        # `__all__` lists functions, some of which share their name with an op.
        body = [node for node in tree.body if not ast.unparse(node).startswith("__all__")]
        found[module] = list(op_names(ast.Module(body, [])))
    assert {module: names for module, names in found.items() if names} == {}


def test_importing_changes_nothing_global(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    code = """
import gc, os, sys, threading, tracemalloc, warnings
import numpy as np, optree

def state():
    hooks = sys.excepthook, threading.excepthook, sys.getprofile(), sys.gettrace()
    return hooks, dict(os.environ), np.geterr(), gc.get_threshold(), threading.active_count()

before = state(), list(warnings.filters)
tracemalloc.start()
import autotape
assert (state(), warnings.filters) == before
kept, peak = tracemalloc.get_traced_memory()
assert peak - kept < 2**23, "it allocated a large block only to free it"
"""
    result = python("-c", code)
    assert result.returncode == 0, result.stderr
