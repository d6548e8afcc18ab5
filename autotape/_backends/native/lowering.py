"""From a graph to scheduled steps: which values are fused into their users, and which stored."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from autotape._backends.native.emitter import OF_ANY_DTYPE, RULES, Emitter, is_native
from autotape._backends.native.functions import COSTLY
from autotape._backends.native.recomputing import recompute_late
from autotape._backends.native.regrouping import joined_sums, turned_products
from autotape._backends.native.rules.arithmetic import elementwise
from autotape._backends.native.schedule import Schedule
from autotape._backends.native.sources import Buffer, Source, Strided, constant, fresh
from autotape._backends.numpy_backend import Runner, kernel_of
from autotape._compiler.graph import Graph, Node, Value
from autotape._compiler.unwinding.trimming import overwritten
from autotape._core.counters import native_fallbacks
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


class _Scope:
    """One graph that is being lowered: its values so far, and which of them are still needed."""

    def __init__(self, graph: Graph, borrowed: Iterable[Source]) -> None:
        self.borrowed = {buffer for source in borrowed for buffer in source.reads}
        self.sources: dict[Value, Source] = {}
        self.readers: defaultdict[Buffer, list[Value]] = defaultdict(list)
        self.last_use = {x: i for i, node in enumerate(graph.nodes) for x in node.inputs}
        self.last_use.update(dict.fromkeys(graph.outputs, len(graph.nodes)))
        self.nodes, self.position = graph.nodes, 0

    def define(self, values: Iterable[Value], sources: Iterable[Source]) -> None:
        for value, source in zip(values, sources):
            self.sources[value] = source
            for buffer in source.reads:
                self.readers[buffer].append(value)

    def read(self, value: Value) -> Source:
        if value not in self.sources and value.data is not None:
            self.sources[value] = constant(value.data)
        return self.sources[value]

    def later_readers(self, buffer: Buffer) -> list[Value]:
        alive = [x for x in self.readers[buffer] if self.last_use.get(x, -1) > self.position]
        self.readers[buffer] = [x for x in alive if buffer in self.sources[x].reads]
        return list(self.readers[buffer])


class _Lowering(Emitter):
    def __init__(self, compile_body: Callable[..., Runner]) -> None:
        super().__init__()
        self.compile_body = compile_body
        self.scopes: list[_Scope] = []

    def block(
        self, graph: Graph, operands: Sequence[Source], borrowed: Iterable[Source] = ()
    ) -> list[Source]:
        graph, recomputed = recompute_late(turned_products(graph))
        graph = joined_sums(graph)
        evaluations, updated = _evaluations(graph), overwritten(graph)
        self.scopes.append(scope := _Scope(graph, borrowed))
        scope.define(graph.inputs, operands)
        for scope.position, node in enumerate(graph.nodes):
            if node in recomputed:
                self.schedule.mark()
            results = self._results(node, sources := list(map(scope.read, node.inputs)))
            is_read = node.op is ops.getitem and node.inputs[0] in updated
            if is_read and 4 * results[0].size <= sources[0].size:
                results = [self.copy(results[0])]  # so that the array can be updated in place
            results = [
                x if type(x) is Strided or _is_worth_fusing(x, evaluations[y]) else self.stored(x)
                for y, x in zip(node.outputs, results)
            ]
            scope.define(node.outputs, results)
        return list(map(self.scopes.pop().read, graph.outputs))

    def claim(self, position: int, source: Source, only: bool = False) -> Strided | None:
        if not isinstance(source, Strided) or not source.is_whole:
            return None
        buffer, scope = source.buffer, self.scopes[-1]
        if buffer.data is not None or buffer.is_external or buffer in scope.borrowed:
            return None
        operands = list(scope.nodes[scope.position].inputs)
        del operands[position]
        if not only and any(buffer in scope.read(x).reads for x in operands):
            return None
        others = scope.later_readers(buffer)
        if any(2 * scope.sources[x].size > buffer.size for x in others):
            return None
        scope.define(others, [self.copy(scope.sources[x]) for x in others])
        self.stores = {
            key: x
            for key, x in self.stores.items()
            if x.buffer is not buffer
            and buffer not in (key[:1] if type(key) is tuple else key.reads)
        }
        return source

    def _results(self, node: Node, sources: list[Source]) -> Sequence[Source]:
        if node.op in OF_ANY_DTYPE or all(map(is_native, node.inputs + node.outputs)):
            result = RULES.get(node.op, elementwise)(self, node, *sources)
            if result is not None:
                return [result] if isinstance(result, Source) else result
        native_fallbacks.add(op=node.op.name)
        return self.fallback(
            kernel_of(node, self.compile_body), sources, node.outputs, node.op.name
        )
