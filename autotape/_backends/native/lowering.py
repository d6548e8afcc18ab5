"""From a graph to scheduled steps: which values are fused into their users, and which stored."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from autotape._backends.native.emitter import RULES, Emitter, is_native
from autotape._backends.native.functions import COSTLY
from autotape._backends.native.recomputing import recompute_late
from autotape._backends.native.rules.arithmetic import elementwise
from autotape._backends.native.schedule import Schedule
from autotape._backends.native.sources import Source, Strided, constant, fresh
from autotape._backends.numpy_backend import Runner, kernel_of
from autotape._compiler import control_ops
from autotape._compiler.graph import Builder, Graph, Node, Value, evaluate
from autotape._core.counters import native_fallbacks
from autotape._core.types import Func
from autotape._ops import primitives as ops

_MANY = 1000

# Bounds on one fused expression. Without them, a stencil or a long sum would grow without end.
_MAX_COST, _MAX_ARRAYS, _MAX_CUTS, _CHEAP = 4 * COSTLY, 6, 4, 6


def lower(
    graph: Graph, compile_body: Callable[..., Runner]
) -> tuple[Schedule, list[Strided], list[Strided]]:
    lowering = _Lowering(compile_body)
    inputs = [fresh(value.shape, value.dtype) for value in graph.inputs]
    for x in inputs:
        x.buffer.is_external = True
    outputs = []
    for source in lowering.block(graph, inputs):
        x = lowering.dense(source)
        x = lowering.copy(x) if x.buffer.is_external or x.buffer.data is not None else x
        x.buffer.is_external = True
        outputs.append(x)
    return lowering.schedule, inputs, outputs


def _turn_products(graph: Graph) -> Graph:
    """`(a @ b).T` as `b.T @ a.T`, as in the gradient of `x @ w.T`: products take any strides."""
    made = {node.outputs[0]: node for node in graph.nodes if node.op is ops.matmul}
    turned = {
        node.inputs[0]: node.outputs
        for node in graph.nodes
        if node.op is ops.transpose and node.params["axes"] == (1, 0) and node.inputs[0] in made
    }
    if not turned:
        return graph
    uses = Counter(itertools.chain(graph.outputs, *[node.inputs for node in graph.nodes]))
    turned = {x: outputs for x, outputs in turned.items() if uses[x] == 1}
    builder = Builder()
    for node in graph.nodes:
        if node.op is ops.matmul and node.outputs[0] in turned:
            factors = [builder.add(ops.transpose, x, axes=(1, 0)) for x in node.inputs[::-1]]
            builder.append(Node(ops.matmul, tuple(factors), {}, turned[node.outputs[0]]))
        elif node.op is not ops.transpose or node.inputs[0] not in turned:
            builder.append(node)
    return Graph(graph.inputs, builder.nodes, graph.outputs)


def _evaluations(graph: Graph) -> Counter[Value]:
    """How often each element of a value would be computed, if it were fused into all its users."""
    results = dict.fromkeys(graph.outputs, _MANY)
    counts = Counter(results)
    for node in reversed(graph.nodes):
        op = node.op
        for value in dict.fromkeys(node.inputs):
            if op is ops.transpose and node.outputs[0] in results:
                counts[value] += 1  # best stored in the order in which it is returned
            elif op.rearranges and len(node.inputs) == 1:
                counts[value] += counts[node.outputs[0]]
            elif op.routes or op in (
                ops.reduce_sum,
                ops.reduce_max,
                ops.reduce_min,
                ops.overlap_add,
            ):
                counts[value] += 1
            elif op.elementwise:
                is_stretched = math.prod(value.shape) < math.prod(node.outputs[0].shape)
                counts[value] += _MANY if is_stretched else 1
            else:
                counts[value] += _MANY
    return counts


def _is_worth_fusing(source: Source, evaluations: int) -> bool:
    arrays = [buffer for buffer in source.reads if buffer.size > 1]
    if source.cost > _MAX_COST or len(arrays) > _MAX_ARRAYS or source.cuts > _MAX_CUTS:
        return False
    if evaluations <= 1:
        return True
    # Computing it again must be cheaper than reading it back: few instructions, no more memory.
    is_light = sum(buffer.size for buffer in arrays) <= 1.25 * source.size
    return (
        evaluations <= 4
        and source.cost <= _CHEAP
        and not source.cuts
        and is_light
        and source.size > 4096
    )


class _Lowering(Emitter):
    def __init__(self, compile_body: Callable[..., Runner]) -> None:
        super().__init__()
        self.compile_body = compile_body

    def block(self, graph: Graph, operands: Sequence[Source]) -> list[Source]:
        graph, recomputed = recompute_late(_turn_products(graph))
        evaluations = _evaluations(graph)
        updated = {node.inputs[0] for node in graph.nodes if node.op.in_place}

        def lowered(node: Node, sources: list[Source]) -> tuple[Source, ...]:
            if node in recomputed:
                self.schedule.mark()
            results = self._results(node, sources)
            is_read = node.op is ops.getitem and node.inputs[0] in updated
            if is_read and 4 * results[0].size <= sources[0].size:
                return (self.copy(results[0]),)  # so that the array can be updated in place
            return tuple(
                x if type(x) is Strided or _is_worth_fusing(x, evaluations[y]) else self.stored(x)
                for y, x in zip(node.outputs, results)
            )

        return evaluate(graph, operands, lowered, constant)

    def _results(self, node: Node, sources: list[Source]) -> Sequence[Source]:
        if all(map(is_native, node.inputs + node.outputs)):
            result = RULES.get(node.op, elementwise)(self, node, *sources)
            if result is not None:
                return [result] if isinstance(result, Source) else result
        native_fallbacks.add(op=node.op.name)
        return self.fallback(self._kernel(node), sources, node.outputs, node.op.name)

    def _kernel(self, node: Node) -> Func:
        if node.op is not control_ops.with_length:
            return kernel_of(node, self.compile_body)
        body, length, compile_body = node.params["body"], node.params["length"], self.compile_body

        @functools.cache
        def compiled(count: int) -> Runner:
            return compile_body(length.graph_for(body, count), keeps_memory=False)

        def with_length(count: Any, *arrays: Any) -> Any:
            # Steps past the count do nothing, so a few lengths serve all counts.
            unit = max(1 << max(int(count).bit_length() - 3, 0), 4)
            return compiled(-(-max(int(count), 1) // unit) * unit)(*arrays)

        return with_length
