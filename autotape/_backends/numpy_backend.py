"""The `numpy` backend: straight-line Python that calls each op's kernel and reuses dead buffers.

The generated text holds only names that this module makes up. Kernels, parameters and constants
reach it as objects, so nothing from a user or a file becomes code.
"""

import functools
import operator
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape._backends.fused_sums import fuse_sums
from autotape._compiler import control_ops
from autotape._compiler.graph import Graph, Node, Value, walk
from autotape._compiler.passes import everywhere, remove_markers
from autotape._compiler.unwinding import unwound
from autotape._compiler.unwinding.stacks import Frame, pop, push
from autotape._compiler.unwinding.trimming import is_control, overwritten
from autotape._core import recycling
from autotape._core.shapes import is_known, size_in_bytes
from autotape._core.types import Flags, Func
from autotape._ops import primitives as ops

Runner = Callable[..., tuple[Any, ...]]
# A kernel's description, the bytes that it wrote, its value if known, and its start and stop in ns.
Report = Callable[[str, int, Value | None, int, int], None]

_OPERATORS: dict[Func, str] = {
    operator.add: "{} + {}", operator.sub: "{} - {}", operator.mul: "{} * {}",
    operator.truediv: "{} / {}", operator.neg: "-{}",
}  # fmt: skip
_POOLED_FROM = 512  # bytes; below this, allocating is as cheap as reusing
_RECYCLED_FROM = 1 << 17  # bytes; the C library may give such a block back to the system


def compile_graph(graph: Graph) -> Runner:
    """A function from arrays to arrays that share memory with nothing else."""
    run = _Generator(graph := unwound(graph)).build()
    sizes = [size_in_bytes(y) for node in walk(graph) for y in node.outputs if is_known(y.shape)]
    return functools.partial(_recycling, run) if max(sizes, default=0) >= _RECYCLED_FROM else run


def _recycling(run: Runner, *arrays: object) -> tuple[Any, ...]:
    """For the temporaries of kernels, and the results of those that take no buffer."""
    is_started = recycling.start()
    try:
        return run(*arrays)
    finally:
        if is_started:
            recycling.stop()


def compile_traced(graph: Graph) -> Runner:
    """For a graph that no pass has seen."""
    return compile_graph(everywhere(remove_markers, graph))


def timed(graph: Graph, run: Runner, report: Report) -> Runner:
    return _TimingGenerator(unwound(graph), report).build()


def kernel_of(node: Node, compile_body: Callable[[Graph], Runner]) -> Func:
    """The node's kernel with its parameters bound, and the graphs that it calls compiled."""
    if not node.params:
        return node.op.kernel
    compile_once = functools.cache(compile_body)

    def compiled(graph: Graph) -> Any:
        return _Compiled(graph.outputs, compile_once(graph))

    if node.op is not control_ops.with_length:
        return functools.partial(node.op.kernel, **node.with_subgraphs(compiled).params)
    body, length = node.params["body"], node.params["length"]
    for_count = functools.cache(lambda count: compile_body(length.graph_for(body, count)))

    def with_length(count: Any, *arrays: object) -> Any:
        # Steps past the count do nothing, so a few lengths serve all counts.
        unit = max(1 << max(int(count).bit_length() - 3, 0), 4)
        return for_count(-(-max(int(count), 1) // unit) * unit)(*arrays)

    return with_length


def _repeat(body: Runner, copied: list[int], count: Any, *start: Any) -> tuple[Any, ...]:
    """`body` runs all the iterations. It writes into the state that it changes, so what is not
    ours yet is `copied`."""
    state = tuple([np.array(x) if i in copied else x for i, x in enumerate(start)])
    with np.errstate(all="ignore"):  # what stands for Python's arithmetic has checks of its own
        return body(count, *state)


def _choose(true: Runner, false: Runner, predicate: Any, *operands: Any) -> tuple[Any, ...]:
    return (true if predicate else false)(*operands)


class _Compiled:
    """What a control-flow kernel needs of a graph."""

    def __init__(self, outputs: list[Value], run: Runner) -> None:
        self.outputs, self.run = outputs, run


def _is_fresh(node: Node) -> bool:
    """Whether the node's result is certain to be new memory."""
    gathers = node.op is ops.getitem and any(value.shape for value in node.inputs[1:])
    return node.op.allocates or gathers or is_control(node)


def _new_results(node: Node) -> list[Value]:
    if node.op is control_ops.loop:
        return control_ops.pick(control_ops.changes(node.params["body"]), node.outputs)
    return list(node.outputs[: None if node.op is control_ops.cond else 1])


def _may_give_views(node: Node) -> bool:
    """Whether a result with no axes may be an array that looks into an operand, not a scalar."""
    if node.op is ops.getitem:
        return ... in node.params["index"]
    return not _is_fresh(node) and any(value.shape for value in node.inputs)


class _Generator:
    def __init__(self, graph: Graph, owned: Flags = (), passed_on: Flags = ()) -> None:
        """It may overwrite the inputs that are `owned`, and need not copy results `passed_on`."""
        self.graph = graph = fuse_sums(graph)
        self.passed_on = {i for i, flag in enumerate(passed_on) if flag}
        self.names = {value: f"v{i}" for i, value in enumerate(graph.inputs)}
        self.objects: dict[str, Any] = {}
        self.lines: list[str] = []
        # A small part of an array that is written is copied, so that the write can be in place.
        written = overwritten(graph)
        self.copied = {
            node
            for node in graph.nodes
            if node.op is ops.getitem and node.inputs[0] in written and node.outputs[0].shape
            if 2 * size_in_bytes(node.outputs[0]) <= size_in_bytes(node.inputs[0])
        }
        makers = [node for node in graph.nodes if _is_fresh(node) or node in self.copied]
        self.fresh = {y for node in makers for y in _new_results(node)}
        self.fresh.update(control_ops.pick(owned, graph.inputs))
        # The fresh values whose memory each value may share. Scalars share none.
        self.owners = {value: frozenset({value}) for value in self.fresh if value.shape}
        # Those that may not be in C order, which a buffer in C order would make slow to compute.
        self.turned: set[Value] = set()
        self.last_use: dict[Value, int] = {}
        self.memory_last_use: dict[Value, int] = {}
        for i, node in enumerate(graph.nodes):
            memory = frozenset().union(*map(self.owners_of, node.inputs))
            self.last_use.update(dict.fromkeys((*node.inputs, *node.outputs), i))
            self.memory_last_use.update(dict.fromkeys((*memory, *node.outputs), i))
            follows = node.op.elementwise and not self.turned.isdisjoint(node.inputs)
            if follows or node.op is ops.transpose:
                self.turned.update(node.outputs)
            if not _is_fresh(node) and node not in self.copied:
                self.owners.update({x: memory for x in node.outputs if x.shape})
        self.returned = frozenset().union(*map(self.owners_of, graph.outputs))
        # New arrays that go on a stack are left alone, as results are, and so need no copy.
        pushed = {x for node in graph.nodes if node.op is push for x in node.inputs[1:]}
        made = {
            y
            for node in makers
            if not is_control(node) and not node.op.in_place
            for y in node.outputs
        }
        self.stacked = (pushed & made) - self.returned - written
        self.returned |= self.stacked
        self.pool: list[Value] = []
        self.pooled: dict[Value, str] = {}
        self.free: defaultdict[Any, list[str]] = defaultdict(list)

    def owners_of(self, value: Value) -> frozenset[Value]:
        return self.owners.get(value, frozenset())

    def bind(self, thing: object) -> str:
        name = f"o{len(self.objects)}"
        self.objects[name] = thing
        return name

    def name(self, value: Value) -> str:
        if value not in self.names:
            self.names[value] = (
                f"v{len(self.names)}" if value.data is None else self.bind(value.data)
            )
        return self.names[value]

    def dies(self, value: Value, node: Node, i: int) -> bool:
        """Whether the node is the last to see this operand's memory, and sees it only so."""
        return (
            value in self.fresh
            and self.memory_last_use.get(value) == i
            and value not in self.returned
            and not any(x is not value and value in self.owners_of(x) for x in node.inputs)
        )

    def may_change(self, value: Value) -> bool:
        """Whether a stack needs a copy of it."""
        return bool(value.shape) and value not in self.stacked

    def is_spare(self, value: Value, node: Node, i: int) -> bool:
        """Whether the node may overwrite this operand with its result."""
        out = node.outputs[0]
        fits = value.spec == out.spec and (out not in self.returned or value not in self.pooled)
        return fits and self.dies(value, node, i)

    def control(self, node: Node, i: int) -> Func:
        """The bodies take over the arrays that die here."""
        given = [
            self.dies(x, node, i) and x not in self.pooled and node.inputs.count(x) == 1
            for x in node.inputs[1:]
        ]
        if node.op is control_ops.cond:
            true, false = (_Generator(node.params[x], given).build() for x in ("true", "false"))
            return functools.partial(_choose, true, false)
        varies = control_ops.changes(body := node.params["body"])
        run = _Generator(body, [False, *varies], [not flag for flag in varies]).build(repeats=True)
        copied = [k for k, x in enumerate(node.inputs[1:]) if x.shape and varies[k] > given[k]]
        return functools.partial(_repeat, run, copied)

    def reuse(self, value: Value, out: Value) -> str:
        if value in self.pooled:
            self.pooled[out] = self.pooled.pop(value)
        return self.name(value)

    def target(self, node: Node, i: int) -> str | None:
        """A buffer for the result of a ufunc."""
        out = node.outputs[0]
        if size_in_bytes(out) < _POOLED_FROM:
            return None
        for value in node.inputs:
            if self.is_spare(value, node, i):
                return self.reuse(value, out)
        if out in self.returned or out in self.turned:
            return None
        if not self.free[out.spec]:
            self.free[out.spec].append(f"b{len(self.pool)}")
            self.pool.append(out)
        self.pooled[out] = self.free[out.spec].pop()
        return self.pooled[out]

    def expression(self, node: Node, i: int) -> str:
        op, operands = node.op, ", ".join(map(self.name, node.inputs))
        if is_control(node):
            return f"{self.bind(self.control(node, i))}({operands})"
        if op is push:
            below, *values = node.inputs
            kept = "".join(f"{self.name(x)}{'.copy()' * self.may_change(x)}, " for x in values)
            return f"{self.bind(Frame)}({self.name(below)}, ({kept}))"
        if op is pop:
            return f"{operands}.below, *{operands}.values"
        if op.tuned and (kernel := op.tuned(*node.inputs)):
            return f"{self.bind(kernel)}({operands})"
        if op.ufunc and not node.params and (target := self.target(node, i)):
            return f"{self.bind(op.ufunc)}({operands}, out={target})"
        if op.kernel in _OPERATORS:
            return _OPERATORS[op.kernel].format(*map(self.name, node.inputs))
        first = node.inputs[0] if node.inputs else None
        is_target = first and first.shape and first not in node.inputs[1:]
        if first and op.in_place and is_target and self.is_spare(first, node, i):
            self.reuse(first, node.outputs[0])
            return f"{self.bind(functools.partial(op.in_place, **node.params))}({operands})"
        copy = ".copy()" * (node in self.copied)
        if op is ops.getitem and len(node.inputs) == 1:
            return f"{operands}[{self.bind(node.params['index'])}]{copy}"
        return f"{self.bind(kernel_of(node, compile_graph))}({operands}){copy}"

    def emit(self, node: Node, i: int) -> None:
        expression = self.expression(node, i)
        specs = node.op.passes_masks or node.op.infer(*[x.spec for x in node.inputs], **node.params)
        several = type(specs) is tuple
        results = ", ".join(map(self.name, node.outputs))
        self.lines.append(f"[{results}] = {expression}" if several else f"{results} = {expression}")
        for x in node.outputs:
            if not x.shape and _may_give_views(node):
                self.lines.append(f"{self.name(x)} = {self.bind(x.dtype.type)}({self.name(x)})")
        touched = dict.fromkeys((*node.inputs, *node.outputs))
        for owner in {owner: None for value in touched for owner in self.owners_of(value)}:
            if self.memory_last_use.get(owner) == i and owner in self.pooled:
                self.free[owner.spec].append(self.pooled.pop(owner))
        dead = [x for x in touched if x.shape and x.data is None and self.last_use[x] == i]
        if dead := [x for x in dead if x not in self.outputs]:
            self.lines.append("del " + ", ".join(map(self.name, dead)))

    def build(self, repeats: bool = False) -> Runner:
        graph = self.graph
        self.outputs = set(graph.outputs)
        for i, node in enumerate(graph.nodes):
            self.emit(node, i)
        results, claimed = [], set[Value]()
        for i, value in enumerate(graph.outputs):
            is_own = (value in self.fresh and value not in claimed) or i in self.passed_on
            claimed.add(value)
            copy = self.bind(np.array if value.shape else value.dtype.type)
            results.append(self.name(value) if is_own else f"{copy}({self.name(value)})")
        parameters = [f"b{i}" for i in range(len(self.pool))] + [
            f"v{i}" for i in range(len(graph.inputs))
        ]
        returned = "".join(f"{x}, " for x in results)
        body = [*self.lines, f"return ({returned})"]
        if repeats:  # the counter's place takes the count, and the first of the state says "go on"
            state = "".join(f"v{i}, " for i in range(1, len(graph.inputs)))
            is_counted = graph.inputs[0] in {*self.last_use, *graph.outputs}
            counter = f"map({self.bind(np.intp)}, range(v0))" if is_counted else "range(v0)"
            lines = ["if not v1: break", *self.lines, f"{state} = {returned}"]
            body = [f"for v0 in {counter}:", *[f"    {x}" for x in lines], f"return ({state})"]
        exec("\n    ".join([f"def run({', '.join(parameters)}):", *body]), self.objects)
        return (
            _with_workspaces(self.objects["run"], self.pool) if self.pool else self.objects["run"]
        )


class _TimingGenerator(_Generator):
    def __init__(self, graph: Graph, report: Report) -> None:
        super().__init__(graph)
        self.report, self.clock = report, self.bind(time.perf_counter_ns)

    def emit(self, node: Node, i: int) -> None:
        size = sum(map(size_in_bytes, node.outputs))
        report = functools.partial(self.report, node.op.name, size, next(iter(node.outputs), None))
        self.lines.append(f"start = {self.clock}()")
        super().emit(node, i)
        self.lines.append(f"{self.bind(report)}(start, {self.clock}())")


def _with_workspaces(run: Runner, pool: list[Value]) -> Runner:
    idle: list[list[Any]] = []  # one for each call that was ever in flight at the same time

    def call(*arrays: object) -> tuple[Any, ...]:
        try:
            buffers = idle.pop()
        except IndexError:
            buffers = [np.empty(value.shape, value.dtype) for value in pool]
        try:
            return run(*buffers, *arrays)
        finally:
            idle.append(buffers)

    return call
