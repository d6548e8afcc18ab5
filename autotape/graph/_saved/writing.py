"""Traces as plain data. The shapes of results are left out: a reader must infer them."""

import json
from typing import Any

import numpy as np

from autotape._compiler.control_ops import Binding
from autotape._compiler.dimensions import Dim
from autotape._compiler.graph import Graph, Node
from autotape._core import ArgumentError, Tensor, Variable, nests
from autotape._core.types import DType, Nest, is_a
from autotape._function.signatures import is_traced
from autotape.graph._functions import Traced
from autotape.graph._saved import container
from autotape.graph._saved.rules import traced_rule
from autotape.graph._saved.structures import Slot


class Writer:
    """Collects the arrays and the state that all the traces of a file share."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.arrays: list[Any] = []
        self.state: list[Any] = []
        self._array_at: dict[Any, int] = {}
        self._state_at: dict[int, tuple[int, Tensor]] = {}

    def array(self, x: Any, owner: int = 0) -> int:
        """Equal constants share a place; a tensor has its own, so loading takes no more memory."""
        x = np.asarray(x)
        raw = x.astype(x.dtype.newbyteorder("<"), copy=False).tobytes()
        if (key := (owner, x.dtype, x.shape, raw)) not in self._array_at:
            self._array_at[key] = len(self.arrays)
            self.arrays.append([_dtype(x.dtype), list(x.shape), len(self.data)])
            self.data += raw
        return self._array_at[key]

    def captured(self, x: Tensor) -> int:
        if id(x) not in self._state_at:
            entry: dict[str, Any] = {"array": self.array(x.numpy(), id(x))}
            if isinstance(x, Variable):
                entry["variable"] = [None if x.name is None else str(x.name), bool(x.trainable)]
            self._state_at[id(x)] = len(self.state), x
            self.state.append(entry)
        return self._state_at[id(x)][0]

    def file(self, name: str, traces: list[Traced], order: int) -> bytes:
        described = [_TraceWriter(self, traced).describe(order) for traced in traces]
        description = {
            "name": name,
            "arrays": self.arrays,
            "state": self.state,
            "traces": described,
        }
        return container.pack(description, bytes(self.data))


def _dtype(dtype: DType) -> str:
    if dtype.char in "gG" or dtype.name not in container.DTYPES:
        raise ArgumentError(f"a saved function cannot hold {dtype}, which differs among machines")
    return dtype.name


class _TraceWriter:
    def __init__(self, writer: Writer, traced: Traced) -> None:
        self.writer, self.traced = writer, traced
        self.graphs: list[Any] = []
        self._graph_at: dict[str, int] = {}
        roots = traced.variant.dims
        self.dims: list[Any] = [
            ["size", operand, axis, dim.example] for operand, axis, dim in roots
        ]
        self._dim_at = {id(dim): (i, dim) for i, (_, _, dim) in enumerate(roots)}

    def describe(self, order: int) -> dict[str, Any]:
        variant, slots = self.traced.variant, iter(range(len(self.traced.graph.inputs)))
        leaves, structure = nests.flatten_objects(self.traced.arguments)
        arguments = structure.unflatten(Slot(next(slots)) if is_traced(x) else x for x in leaves)
        results = variant.results.copy()
        for position, place in enumerate(variant.places):
            results[place] = Slot(position)
        main = self.graph(self.traced.graph, order)
        # Last, since tracing a rule may assume more of the sizes.
        conditions = {
            json.dumps([self.expression(test), bool(x)]): 0 for test, x in variant.conditions
        }
        return {
            "arguments": self.nest(arguments),
            "result": self.nest(variant.structure.unflatten(results)),
            "captured": list(map(self.writer.captured, variant.captured)),
            "assigned": [self.writer.captured(x.variable) for x in variant.assignments],
            "dims": self.dims,
            "conditions": list(map(json.loads, conditions)),
            "graphs": self.graphs,
            "main": main,
        }

    def graph(self, graph: Graph, order: int) -> int:
        """Its place in the library, after the graphs that it calls. Equal graphs share a place."""
        numbers = {value: i for i, value in enumerate(graph.inputs)}

        def operands(values: Any) -> list[int]:
            return [
                numbers[x] if x.data is None else -1 - self.writer.array(x.data) for x in values
            ]

        nodes = []
        for node in graph.nodes:
            nodes.append([node.op.name, operands(node.inputs), self.params(node, order)])
            numbers.update({value: i for i, value in enumerate(node.outputs, len(numbers))})
        inputs = [[_dtype(x.dtype), list(map(self.plain, x.shape))] for x in graph.inputs]
        entry = {"inputs": inputs, "nodes": nodes, "outputs": operands(graph.outputs)}
        place = self._graph_at.setdefault(json.dumps(entry), len(self.graphs))
        if place == len(self.graphs):
            self.graphs.append(entry)
        return place

    def params(self, node: Node, order: int) -> dict[str, Any]:
        if node.op.takes is None:
            raise ArgumentError(f"a saved function cannot hold the op {node.op.name}")
        if "rule" not in node.params:
            return {
                name: {"graph": self.graph(x, order)} if type(x) is Graph else self.plain(x)
                for name, x in node.params.items()
            }
        try:
            rule = traced_rule(node, order)
        except Exception as error:
            error.add_note("A custom rule was being traced to be saved; a lower `order` skips it.")
            raise
        graph = rule.graph and self.graph(_without_dead_nodes(rule.graph), order - 1)
        saved = [rule.backward, list(rule.covered), rule.refusal, graph]
        return {"rule": {"rule": saved}, "count": node.params["count"]}

    def expression(self, dim: Dim) -> list[Any]:
        return [dim.function, *map(self.plain, dim.operands)] if dim.function else ["count"]

    def dim(self, dim: Dim) -> int:
        if id(dim) not in self._dim_at:
            entry = self.expression(dim)
            self._dim_at[id(dim)] = len(self.dims), dim
            self.dims.append(entry)
        return self._dim_at[id(dim)][0]

    def plain(self, x: Any) -> Any:
        """A parameter, or a leaf that is not an array."""
        if x is None or type(x) in (bool, int, str):
            return x
        if type(x) is tuple:
            return list(map(self.plain, x))
        if type(x) is slice:
            return {"slice": self.plain((x.start, x.stop, x.step))}
        if type(x) is Dim:
            return {"dim": self.dim(x)}
        if type(x) is Binding:
            return {"binding": self.dim(x.dim)}
        if type(x) is Slot:
            return {"slot": x.position}
        if type(x) in (float, complex):
            return {"number": self.writer.array(x)}
        if is_a(x, np.integer | np.bool):
            return x.item()
        if is_a(x, np.inexact):
            return {"scalar": self.writer.array(x)}
        if isinstance(x, np.dtype):
            return {"dtype": _dtype(x)}
        if x is ...:
            return {"ellipsis": None}
        raise _not_data(x)

    def nest(self, x: object) -> Nest:
        if isinstance(x, dict):
            return {"dict": [[self.nest(key), self.nest(item)] for key, item in x.items()]}
        if isinstance(x, tuple | list):
            items = list(map(self.nest, x))
            if hasattr(x, "_fields"):
                return {"record": [type(x).__name__, list(x._fields), items]}
            return {"list" if isinstance(x, list) else "tuple": items}
        if x is None or type(x) in (bool, int, str, float, complex, Slot):
            return self.plain(x)
        raise _not_data(x)


def _not_data(x: object) -> ArgumentError:
    return ArgumentError(
        f"a saved function cannot take, return or hold a {type(x).__name__}. Use arrays, numbers, "
        "strings, tuples, lists and dicts, and close over models and variables."
    )


def _without_dead_nodes(graph: Graph) -> Graph:
    """A rule often computes its function's value again. `prune` would break loops' derivatives."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.has_effect or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return Graph(graph.inputs, kept[::-1], graph.outputs)
