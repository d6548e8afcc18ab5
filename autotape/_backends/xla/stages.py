"""A graph as stages that take turns: one XLA program, then the nodes that need the host."""

from collections import defaultdict
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from autotape._backends import numpy_backend
from autotape._backends.numpy_backend import Runner, kernel_of
from autotape._backends.xla import control, linalg, pointwise, structure  # noqa: F401 (the table)
from autotape._backends.xla.arrays import DTYPES, JaxArray, is_resident, resident, to_host, to_jax
from autotape._backends.xla.lowering import FINE, GUARD_FAILED, Emitter, can_lower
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


def _lowered(graph: Graph) -> JaxArray:
    """The program, whose last result is the status, or `None` if nothing can go wrong."""

    def main(*operands: JaxArray) -> JaxArray:
        emitter = Emitter()
        results = emitter.run(graph, operands)
        # JAX would hand back the very buffer of an operand, which may be the caller's ndarray.
        given = set(map(id, operands))
        results = [jnp.copy(x) if id(x) in given else x for x in results]
        return results, None if emitter.status is FINE else emitter.status

    specs = [jax.ShapeDtypeStruct(*x.spec) for x in graph.inputs]  # type: ignore[no-untyped-call]
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        return jax.jit(main, keep_unused=True).lower(*specs)


class _DeviceStage:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @cached_property
    def executable(self) -> JaxArray:
        return _lowered(self.graph).compile()

    @cached_property
    def on_host(self) -> Runner:
        return numpy_backend.compile_graph(self.graph)

    def __call__(self, *operands: JaxArray) -> JaxArray:
        with jax.enable_x64(True):
            results, status = self.executable(*map(to_jax, operands))
        if results:  # the caller may write to its ndarrays as soon as we return
            results[0].block_until_ready()
        status = FINE if status is None else np.asarray(status)
        if status == GUARD_FAILED:
            raise GuardFailed
        return results if status == FINE else self.on_host(*map(to_host, operands))


def _host_stage(graph: Graph) -> Rule:
    if all(_is_small(called) for node in graph.nodes for _, called in node.subgraphs()):
        run = numpy_backend.compile_graph(graph)
        return lambda *operands: run(*map(to_host, operands))
    kernels = {node: kernel_of(node, _compile_body) for node in graph.nodes}

    def run_with_bodies(*operands: JaxArray) -> JaxArray:
        results = evaluate(graph, list(map(to_host, operands)), lambda node, xs: kernels[node](*xs))
        return list(map(_owned, results))

    return run_with_bodies


_SMALL_BODY = 1 << 14  # elements; with fewer, a launch for each iteration costs more than it saves


def _is_small(graph: Graph) -> bool:
    """A write counts for what it writes."""
    nodes = [node for node in walk(graph) if not is_control(node)]
    values = [x for node in nodes for x in (node.inputs[1:2] if node.op.in_place else node.outputs)]
    return all(not is_known(x.shape) or np.prod(x.shape) < _SMALL_BODY for x in values)


def _compile_body(graph: Graph) -> Runner:
    """For a loop or a branch that the host steers."""
    return numpy_backend.compile_graph(graph) if _is_small(graph) else compile_graph(graph)


def compile_graph(graph: Graph) -> Runner:
    """A function that returns resident values if it is given any, and else new NumPy values."""
    graph = unwound(graph, IN_ROWS)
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
        known = dict(zip(graph.inputs, operands))
        for call, stage, dead in plan:
            known.update(zip(stage.outputs, call(*[known[x] for x in stage.inputs])))
            for value in dead:
                del known[value]
        results = [known.get(x, x.data) for x in graph.outputs]
        if any(map(is_resident, operands)):
            return tuple(map(_kept, results))
        return tuple(map(_owned, results))

    return run


def _owned(x: JaxArray) -> Data:
    x = np.array(x)
    return x if x.ndim else x[()]


def _kept(x: JaxArray) -> Data:
    if is_resident(x):
        return x
    return resident(x) if isinstance(x, jax.Array) else _owned(x)


def stablehlo(graph: Graph) -> str:
    def culprits(graph: Graph) -> list[str]:
        stuck = [node for node in graph.nodes if not can_lower(node)]
        return [
            name
            for node in stuck
            for name in [x for _, sub in node.subgraphs() for x in culprits(sub)] or [node.op.name]
        ]

    graph = unwound(graph, IN_ROWS)
    others = [str(x.dtype) for x in (*graph.inputs, *graph.outputs) if x.dtype not in DTYPES]
    if names := sorted({*culprits(graph), *others}):
        raise NoRuleError(
            f"this function has no StableHLO form, as only the host can take {', '.join(names)}. "
            "The xla backend still runs it; to export it, move those parts out."
        )
    return _lowered(graph).as_text()
