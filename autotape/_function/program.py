"""A graph with its compiled form, and the op through which recorders see a call of it."""

import time
from collections.abc import Hashable
from functools import cached_property
from typing import Any

from autotape._autodiff.batching import Shared
from autotape._autodiff.pullbacks import pull_back
from autotape._autodiff.transforms import push_tangents
from autotape._backends import Runner, compiler
from autotape._compiler.control_ops import Mapping, Packing, Terms, hazards_in
from autotape._compiler.graph import Graph, Value
from autotape._compiler.guards import guard
from autotape._compiler.origins import Origin
from autotape._compiler.pipeline import Pipeline, optimise
from autotape._compiler.tracing import trace_flat
from autotape._core import Op, counters
from autotape._core.op import declare
from autotape._core.shapes import spec_of
from autotape._core.types import Array, Arrays, Cotangent, Flags, Func, Params, Result
from autotape._function.audits import Watch

_DERIVED_LIMIT = 32


class Program:
    def __init__(
        self,
        graph: Graph,
        backend: str,
        passes: Pipeline,
        origins: dict[Value, Origin] | None = None,
    ) -> None:
        self.graph, self.backend = graph, backend  # as traced, and so still differentiable
        self.passes = passes
        self.origins = origins or {}
        self.runners: dict[Graph, Runner] = {}
        self._derived: dict[Hashable, tuple[Program, Packing]] = {}

    @cached_property
    def optimised(self) -> Graph:
        return optimise(self.graph, self.passes)

    def compiled(self, graph: Graph) -> Runner:
        if graph not in self.runners:
            compile_graph, start = compiler(self.backend), time.perf_counter()
            self.runners[graph] = compile_graph(graph)
            counters.compile_seconds.add(time.perf_counter() - start, backend=self.backend)
        return self.runners[graph]

    @cached_property
    def watch(self) -> Watch:
        return Watch(self.graph, self.optimised, is_on_host=self.backend != "xla")

    @cached_property
    def run(self) -> Runner:
        return self.watch.around(self.compiled)

    @cached_property
    def _for_xla(self) -> "Program":
        return Program(self.graph, "xla", self.passes, self.origins)

    @property
    def on_xla(self) -> "Program":
        """The same, for operands on an accelerator."""
        return self if self.backend == "xla" else self._for_xla

    @cached_property
    def has_effect(self) -> bool:
        return any(node.has_effect for node in self.graph.nodes)

    def replay_unguarded(self, *operands: Array) -> list[Array]:
        """For derivatives, which are taken only of a call that passed its guards."""
        nodes = [node for node in self.graph.nodes if node.op is not guard]
        return Graph(self.graph.inputs, nodes, self.graph.outputs).replay(*operands)

    def call_derived(self, key: Hashable, function: Func, operands: Terms) -> Any:
        """`function(*operands)`, compiled once for each `key`. Both sides may be derivatives."""
        given = Packing(operands)
        specs = tuple(map(spec_of, arrays := given.pack(operands)))
        key = key, tuple(given.values), tuple(given.masks), specs
        derived = self._derived.get(key)
        if derived is None:
            packings = []

            def packed(*xs: Array) -> list[Array]:
                packings.append(Packing(results := function(*given.unpack(xs))))
                return packings[-1].pack(results)

            graph = trace_flat(packed, specs)
            if len(self._derived) >= _DERIVED_LIMIT:
                self._derived.clear()
            derived = self._derived[key] = Program(graph, self.backend, self.passes), packings[-1]
        return derived[1].unpack(call(*arrays, program=derived[0]))

    @cached_property
    def hazards(self) -> int:
        return hazards_in(graph=self.graph)


def _vjp(g: Cotangent, wanted: int, out: Result, inputs: Arrays, params: Params) -> Result:
    """The backward graph computes again what it needs of the forward one."""
    program, hazards, n = params["program"], params["hazards"], len(inputs)
    flags = [bool(wanted >> i & 1) for i in range(n)]

    def backward(*xs: Array) -> list[Array]:
        return pull_back(program.replay_unguarded, xs[:n], flags, xs[n:], hazards)

    return program.call_derived(("vjp", wanted, hazards), backward, [*inputs, *g])


def _jvp(tangents: Arrays, out: Result, inputs: Arrays, params: Params) -> Result:
    program, hazards, n = params["program"], params["hazards"], len(inputs)

    def forward(*xs: Array) -> list[Array]:
        return push_tangents(program.replay_unguarded, xs[:n], xs[n:], hazards)[1]

    return tuple(program.call_derived(("jvp", hazards), forward, [*inputs, *tangents]))


def _batch(op: Op, mapped: Flags, *operands: Array, program: Program) -> Result:
    key, count = ("vmap", *mapped), len(program.graph.outputs)

    def batched(*xs: Array) -> list[Array]:
        """The results that have a batch axis, and then those that the examples share."""
        mapping = Mapping(mapped, xs, [False] * count)
        pairs = list(zip(mapping.call(program.graph, mapped, xs, assumed=0), mapping.flags))
        own = [x if flag else None for x, flag in pairs]
        return own + [None if flag else x for x, flag in pairs]

    results = program.call_derived(key, batched, operands)
    return tuple([Shared(y) if x is None else x for x, y in zip(results, results[count:])])


call = declare(
    "call",
    lambda *arrays, program: program.run(*arrays),
    None,
    infer=lambda *specs, program: tuple(value.spec for value in program.graph.outputs),
    batch=_batch,
    vjp=_vjp,
    jvp=_jvp,
    saves=lambda wanted: (-1, False),
    takes_masks=True,
    hazards=lambda *operands, program, **rest: program.hazards,
)
