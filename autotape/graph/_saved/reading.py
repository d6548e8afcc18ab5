"""Graphs from a description that nobody vouches for.

A trace is rebuilt for each set of sizes that it is called with. Every node is checked against what
its op takes and its results are inferred, so a backend never sees a shape that a file only claims.
"""

import importlib
import math
import operator
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from autotape._compiler.control_ops import Binding, with_length
from autotape._compiler.dimensions import ARITHMETIC, COMPARISONS, Dim
from autotape._compiler.graph import Graph, Node, Value, constant
from autotape._compiler.tracing import NODE_LIMIT
from autotape._core import Op
from autotape._core.op import OPS
from autotape._core.types import Params
from autotape._ops.elementwise import maximum
from autotape._ops.parameters import check, is_size
from autotape.graph._saved.container import DTYPES, GraphFileError
from autotape.graph._saved.former_loops import FORMER_LOOPS, rewritten
from autotape.graph._saved.rules import SavedRule

SIZE_LIMIT = 1 << 36  # bytes in one array
DEPTH_LIMIT = 32  # of graphs within graphs
TOTAL_NODE_LIMIT = 5 * NODE_LIMIT  # counting a called graph once for each node that calls it


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Whatever goes wrong with a description is the description's fault."""
    try:
        yield
    except GraphFileError:
        raise
    except Exception as error:
        reason = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise GraphFileError(f"it is corrupt: {what}: {reason!s:.300}") from None


def typed(x: object, *types: type) -> Any:
    if type(x) not in types:
        raise ValueError(f"{x!r:.40} is not of type {types[0].__name__}")
    return x


def entry(items: Sequence[Any], position: Any, what: str) -> Any:
    """Only what has been read already can be named, so nothing can depend on itself."""
    if not 0 <= typed(position, int) < len(items):
        raise GraphFileError(
            f"it is cyclic or corrupt: {what} {position} is used but not yet defined"
        )
    return items[position]


def _checked(value: Value) -> Value:
    if len(value.shape) > 64 or not all(map(is_size, value.shape)):
        raise ValueError(f"{value.shape} is not a shape")
    if value.dtype not in DTYPES.values():
        raise ValueError(f"{value.dtype} is not a dtype that a file can hold")
    if (
        math.prod(n for n in value.shape if type(n) is int and n) * value.dtype.itemsize
        > SIZE_LIMIT
    ):
        raise GraphFileError(f"it is oversized: an array has shape {value.shape}")
    return value


def read_arrays(entries: Any, data: memoryview) -> list[Value]:
    arrays, end = [], 0
    for name, shape, offset in entries:
        shape, dtype = _checked(Value(tuple(shape), DTYPES[name])).spec
        if offset != end or (end := end + math.prod(shape) * dtype.itemsize) > len(data):
            raise ValueError("an array is not where it should be")
        stored = np.frombuffer(
            data[offset:end], "u1" if name == "bool" else dtype.newbyteorder("<")
        )
        array = stored.astype(dtype).reshape(shape)
        array.flags.writeable = False
        arrays.append(constant(array))
    return arrays


def _op(name: str) -> Op:
    if name not in OPS:  # SciPy's ops come into being with the modules that use them
        scipy = importlib.import_module("autotape.scipy")
        for module in scipy.__all__:
            getattr(scipy, module)
    if name not in OPS:
        raise GraphFileError(f"it uses an op {name!r:.60} that this autotape lacks; upgrade it")
    return OPS[name]


class _Entry(NamedTuple):
    graph: Graph
    size: int
    depth: int
    counts: set[int]  # the `id` of each trip count that it uses but does not bind


class Reader:
    """The graphs of one trace, for one value of each of its unknown sizes."""

    def __init__(self, trace: Any, arrays: list[Value], sizes: Sequence[int]) -> None:
        self.trace, self.arrays = trace, arrays
        self.dims: list[Any] = []
        self.library: list[_Entry] = []
        self._called: list[_Entry] = []
        self._counts: set[int] = set()
        self._passed = 0  # values that go in and out of called graphs, each of which takes time
        given = iter(sizes)
        for kind, *operands in trace["dims"]:
            if kind in ("size", "count"):
                self.dims.append(next(given) if kind == "size" else Dim(None, []))
            else:
                self.dims.append(self._apply(ARITHMETIC[kind], *operands))

    def _apply(self, function: Any, *operands: object) -> Any:
        """`None` if there is no answer, which only matters to a trace whose conditions hold."""
        x, y = [entry(self.dims, x["dim"], "size") if type(x) is dict else x for x in operands]
        if x is None or y is None or (y == 0 and function in (operator.floordiv, operator.mod)):
            return None
        result = function(typed(x, int), typed(y, int))
        if abs(result) >= 2**62:
            raise GraphFileError("it is oversized: a size has more than 62 bits")
        return result

    def applies(self) -> bool:
        conditions = self.trace["conditions"]
        return all(self._apply(COMPARISONS[name], *xs) is x for (name, *xs), x in conditions)

    def main(self) -> Graph:
        with warnings.catch_warnings(action="ignore"):
            for described in self.trace["graphs"]:
                self.library.append(self._graph(described))
        main = entry(self.library, self.trace["main"], "graph")
        if main.counts:
            raise ValueError("a loop's trip count is used outside that loop")
        return main.graph

    def _graph(self, described: Any) -> _Entry:
        if len(described["nodes"]) > NODE_LIMIT:
            raise GraphFileError(f"it is oversized: a graph has more than {NODE_LIMIT:,} nodes")
        self._counts = set()
        inputs = [
            _checked(Value(self.plain(typed(shape, list)), DTYPES[dtype]))
            for dtype, shape in described["inputs"]
        ]
        values, nodes, counts, called = list(inputs), list[Node](), self._counts, list[_Entry]()
        for name, operands, params in described["nodes"]:
            self._counts, self._called = set(), called
            with refusing(f"node {len(nodes)} ({name!r:.40}) of graph {len(self.library)}"):
                new, results = self._checked_nodes(name, self._values(operands, values), params)
            nodes += new
            values += results
            counts |= self._counts
        size = len(nodes) + sum(x.size + 1 for x in called)
        depth = 1 + max((x.depth for x in called), default=0)
        if size > TOTAL_NODE_LIMIT or depth > DEPTH_LIMIT:
            raise GraphFileError(f"it is oversized: {size:,} nodes are nested {depth} deep")
        outputs = self._values(described["outputs"], values)
        return _Entry(Graph(inputs, nodes, outputs), size, depth, counts)

    def _values(self, numbers: Any, values: list[Value]) -> list[Value]:
        return [
            entry(values, n, "value") if n >= 0 else entry(self.arrays, -1 - n, "array")
            for n in numbers
        ]

    def _checked_nodes(
        self, name: str, inputs: list[Value], described: Any
    ) -> tuple[list[Node], Sequence[Value]]:
        op, specs = FORMER_LOOPS.get(name) or _op(name), [x.spec for x in inputs]
        params: Params = {key: self.plain(x) for key, x in described.items()}
        if op.formerly and name in op.formerly:
            params = op.formerly[name](*specs, **params)
        check(op, specs, params)
        nodes = []
        if op is with_length:  # the one size that comes from data must not be negative
            self._counts.discard(id(params["length"].dim))
            nodes.append(Node.inferred(maximum, [inputs[0], constant(np.intp(0))], {}))
            inputs[0] = nodes[0].outputs[0]
        nodes.append(Node.inferred(op, inputs, params))
        for value in nodes[-1].outputs:
            _checked(value)
        return rewritten(op, inputs, params) if name in FORMER_LOOPS else (nodes, nodes[-1].outputs)

    def _called_graph(self, position: object) -> Graph:
        called = entry(self.library, position, "graph")
        self._passed += len(called.graph.inputs) + len(called.graph.outputs)
        if self._passed > TOTAL_NODE_LIMIT:
            raise GraphFileError("it is oversized: too many values pass between its graphs")
        self._called.append(called)
        self._counts |= called.counts
        return called.graph

    def plain(self, x: Any) -> Any:
        if type(x) is list:
            return tuple(map(self.plain, x))
        if type(x) is not dict:
            return typed(x, int, bool, str, type(None))
        ((tag, x),) = x.items()
        match tag:
            case "dim":
                dim = typed(entry(self.dims, x, "size"), int, Dim)
                self._counts.update([id(dim)] if type(dim) is Dim else [])
                return dim
            case "binding":
                return Binding(typed(entry(self.dims, x, "size"), Dim))
            case "slice":
                return slice(*self.plain(x))
            case "ellipsis":
                return ...
            case "dtype":
                return DTYPES[x]
            case "scalar" | "number":
                scalar = entry(self.arrays, x, "array").data.reshape(())[()]
                return scalar if tag == "scalar" else scalar.item()
            case "graph":
                return self._called_graph(x)
            case "rule":
                backward, covered, refusal, position = x
                graph = None if position is None else self._called_graph(position)
                flags = tuple([typed(flag, bool) for flag in covered])
                return SavedRule(typed(backward, bool), flags, typed(refusal, str), graph)
        raise ValueError(f"{tag!r:.40} is not a kind of parameter")
