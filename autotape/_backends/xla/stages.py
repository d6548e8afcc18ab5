"""A graph as stages that take turns: one XLA program, then the nodes that need the host."""

from collections import defaultdict
from functools import cached_property

import jax
import numpy as np

from autotape._backends import numpy_backend
from autotape._backends.expanding import expand
from autotape._backends.numpy_backend import Runner, kernel_of
from autotape._backends.xla.arrays import DTYPES, JaxArray, download
from autotape._backends.xla.lowering import FINE, GUARD_FAILED, can_lower
from autotape._backends.xla.programs import DeviceProgram
from autotape._backends.xla.residents import Holder, default_mirror, holder_of, owned, to_host
from autotape._compiler.graph import Graph, Node, Value, evaluate, walk
from autotape._compiler.tracing import GuardFailed
from autotape._compiler.unwinding import unwound
from autotape._compiler.unwinding.stacks import IN_ROWS
from autotape._compiler.unwinding.trimming import is_control
from autotape._core import NoRuleError
from autotape._core.shapes import is_known
from autotape._core.types import Data, Rule


def _levels(graph: Graph) -> list[tuple[bool, list[Node]]]:
    """The nodes in as few stages as their order allows, and whether each stage is XLA's."""
    level_of: dict[Value, int] = {}
    levels: defaultdict[int, list[Node]] = defaultdict(list)
    floor = 0  # nothing may run before a guard or another effect that precedes it
    for node in graph.nodes:
        level = max([floor, *[level_of.get(x, 0) for x in node.inputs]])
        if has_effect := node.has_effect:
            level = max([level, *levels])
        level += level % 2 != (not can_lower(node))
        floor = level if has_effect else floor
        levels[level].append(node)
        level_of.update(dict.fromkeys(node.outputs, level))
    return [(level % 2 == 0, levels[level]) for level in sorted(levels)]


def _stages(graph: Graph) -> list[tuple[bool, Graph]]:
    needed, stages = dict.fromkeys(graph.outputs), []
    for on_device, nodes in reversed(_levels(graph)):
        made = dict.fromkeys(x for node in nodes for x in node.outputs)
        read = {x: None for node in nodes for x in node.inputs if x.data is None and x not in made}
        stages.append((on_device, Graph(list(read), nodes, [x for x in made if x in needed])))
        needed |= read
    return stages[::-1]


class _DeviceStage:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.program = graph, DeviceProgram(graph)

    @cached_property
    def on_host(self) -> Runner:
        return numpy_backend.compile_graph(self.graph)

    def __call__(self, holder: Holder, *operands: JaxArray) -> JaxArray:
        results, status = self.program.launcher(holder.engine)(list(map(holder.to_jax, operands)))
        status = FINE if status is None else download(status)
        if status == GUARD_FAILED:
            raise GuardFailed
        if status != FINE:
            results = list(self.on_host(*map(to_host, operands)))
            what = self.graph.nodes[0].op.name if len(self.graph.nodes) == 1 else "a compiled call"
            holder.announce([what], "only NumPy can deal with these values")
        return results


def _host_stage(graph: Graph) -> Rule:
    if all(_is_small(called) for node in graph.nodes for _, called in node.subgraphs()):
        run: Rule = numpy_backend.compile_graph(graph)
    else:
        kernels = {node: kernel_of(node, _compile_body) for node in graph.nodes}

        def run(*arrays: Data) -> list[Data]:
            return list(map(owned, evaluate(graph, arrays, lambda node, xs: kernels[node](*xs))))

    names = _culprits(graph)

    def stage(holder: Holder, *operands: JaxArray) -> JaxArray:
        with jax.default_device(holder.engine):  # for the bodies of its loops
            results = run(*map(to_host, operands))
        holder.announce(names, "XLA has no code for it")
        return results

    return stage


def _culprits(graph: Graph) -> list[str]:
    """The names of the ops that keep a graph from XLA."""
    stuck = [node for node in graph.nodes if not can_lower(node)]
    return [
        name
        for node in stuck
        for name in [x for _, sub in node.subgraphs() for x in _culprits(sub)] or [node.op.name]
    ]


_SMALL_BODY = 1 << 14  # elements; with fewer, a launch for each iteration costs more than it saves


def _is_small(graph: Graph) -> bool:
    """A write counts for what it writes."""
    nodes = [node for node in walk(graph) if not is_control(node)]
    values = [x for node in nodes for x in (node.inputs[1:2] if node.op.in_place else node.outputs)]
    return all(not is_known(x.shape) or np.prod(x.shape) < _SMALL_BODY for x in values)


def _compile_body(graph: Graph) -> Runner:
    """For a loop or a branch that the host steers."""
    return numpy_backend.compile_graph(graph) if _is_small(graph) else compile_graph(graph)


def prepared(graph: Graph) -> Graph:
    return expand(unwound(graph, IN_ROWS))


def compile_graph(graph: Graph) -> Runner:
    """A function whose results are where its operands are: on a device, or new NumPy values."""
    graph = prepared(graph)
    stages, last_use = _stages(graph), dict[Value, int]()
    for i, (_, stage) in enumerate(stages):
        last_use.update(dict.fromkeys(stage.inputs, i))
    returned = set(graph.outputs)
    plan = [
        (
            _DeviceStage(stage) if on_device else _host_stage(stage),
            stage,
            [x for x in stage.inputs if last_use[x] == i and x not in returned],
        )
        for i, (on_device, stage) in enumerate(stages)
    ]

    def run(*operands: JaxArray) -> tuple[JaxArray, ...]:
        known, home = dict(zip(graph.inputs, operands)), holder_of(operands)
        holder = home or default_mirror()
        for call, stage, dead in plan:
            known.update(zip(stage.outputs, call(holder, *[known[x] for x in stage.inputs])))
            for value in dead:
                del known[value]
        return tuple([(home.kept if home else owned)(known.get(x, x.data)) for x in graph.outputs])

    return run


def stablehlo(graph: Graph) -> str:
    graph = prepared(graph)
    others = [str(x.dtype) for x in (*graph.inputs, *graph.outputs) if x.dtype not in DTYPES]
    if names := sorted({*_culprits(graph), *others}):
        raise NoRuleError(
            f"this function has no StableHLO form, as only the host can take {', '.join(names)}. "
            "The xla backend still runs it; to export it, move those parts out."
        )
    return DeviceProgram(graph).lowered().as_text()
