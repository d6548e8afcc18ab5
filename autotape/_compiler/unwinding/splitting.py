"""A loop for each pass of a loop, and a branch for each stage of a branch."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from autotape._compiler.control_ops import COUNTER, changes, cond, levels_in, loop, pick
from autotape._compiler.graph import Builder, Graph, Node, Value, constant, substituted
from autotape._compiler.unwinding.segments import segmented
from autotape._compiler.unwinding.stacks import ONE, Stacks, filler, push
from autotape._compiler.unwinding.stages import Stage, cut, steady_values
from autotape._compiler.unwinding.trimming import is_control, trimmed
from autotape._core.shapes import size_in_bytes
from autotape._ops import primitives as ops

_USUAL_COUNT = 16  # for estimates, where a loop has no limit


class Splitter:
    """A value is `stable` if it changes in no loop around it, and so never has to be saved."""

    def __init__(self, stacks: Stacks, twins: Mapping[Value, Value]) -> None:
        self.stacks, self.twins = stacks, twins

    def graph(self, graph: Graph, stable: Collection[Value], is_outside: bool = False) -> Graph:
        """`is_outside` of all loops."""
        stable = steady_values(graph, stable)
        slots: list[list[Node]] = []  # what each node has become
        position: dict[Value, int] = {}
        renamed: dict[Value, Value] = {}
        for node in graph.nodes:
            if is_outside:
                stable.update(node.outputs)
            parts = [node := substituted(node, renamed)]
            if is_control(node):
                twins = [self.twins.get(y) for y in node.outputs]
                at = next((position[x] for x in twins if x in position), None)
                if node.op is loop:
                    parts = self._loop(node, stable)
                else:
                    parts = [self._branches(node, stable)]
                    if at is not None:
                        late = [int(position.get(x, -1) >= at) for x in node.inputs]
                        parts = split_cond(parts[0], late, stable)
                if at is not None:
                    parts = self._moved_up(parts, slots, at, position, renamed)
            position.update({y: len(slots) for part in parts for y in part.outputs})
            slots.append(parts)
        nodes = [substituted(node, renamed) for parts in slots for node in parts]
        return Graph(graph.inputs, nodes, [renamed.get(y, y) for y in graph.outputs])

    def _moved_up(
        self,
        parts: list[Node],
        slots: list[list[Node]],
        at: int,
        position: dict[Value, int],
        renamed: dict[Value, Value],
    ) -> list[Node]:
        """Put the first stage in the place of its twin, if it can do all that that did."""
        count = 1 + next(i for i, part in enumerate(parts) if is_control(part))
        first, old = parts[:count], slots[at][-1]
        equal = {self.twins.get(y): y for y in first[-1].outputs}
        is_ready = all(position.get(x, -1) < at for part in first for x in part.inputs)
        if not is_ready or not equal.keys() >= set(self._real_results(old)):
            return parts
        slots[at][-1:] = first
        renamed.update({y: equal[y] for y in old.outputs if y in equal})
        renamed.update({x: renamed[y] for x, y in renamed.items() if y in renamed})
        position.update({y: at for part in first for y in part.outputs})
        return parts[count:]

    @staticmethod
    def _real_results(node: Node) -> Sequence[Value]:
        return pick(changes(node.params["body"]), node.outputs) if node.op is loop else node.outputs

    def _branches(self, node: Node, stable: Collection[Value]) -> Node:
        flags = [x in stable or x.data is not None for x in node.inputs[1:]]
        return node.with_subgraphs(lambda graph: self.graph(graph, pick(flags, graph.inputs)))

    def _loop(self, node: Node, stable: Collection[Value], recomputes: bool = False) -> list[Node]:
        body, passes, limit = (node.params[name] for name in ("body", "passes", "limit"))
        operand_of = dict(zip(body.inputs[1:], node.inputs[1:]))
        fixed = pick([not differs for differs in changes(body)], body.inputs[1:])
        inner = {x for x in fixed if operand_of[x] in stable or operand_of[x].data is not None}
        body = trimmed(self.graph(body, inner))
        if not any(passes):
            return [Node(loop, node.inputs, {**node.params, "body": body}, node.outputs)]
        if not recomputes:
            body = _with_split_branches(body, [0, *passes], inner)
        varies = changes(body)
        own = [
            [flag and p == level for flag, p in zip(varies, passes)]
            for level in range(max(passes) + 1)
        ]
        at_hand = {x: 0 if x in inner else size_in_bytes(x) / (limit or 1) for x in fixed}
        stages = cut(
            body,
            levels_in(body, [0, *passes]),
            [pick(flags, body.outputs) for flags in own],
            at_hand | {body.inputs[0]: 0},
            fixed,
            recomputes,
        )
        saved = sum(sum(map(size_in_bytes, x.received)) + _pushed(x.nodes) for x in stages)
        if not recomputes and limit and limit > 3 and limit * saved > node.params["budget"]:
            before, outer = segmented(node, saved)
            return before + self._loop(outer, stable, recomputes=True)
        return self._passes(node, body, stages, own)

    def _passes(
        self, node: Node, body: Graph, stages: list[Stage], own: list[list[bool]]
    ) -> list[Node]:
        outside, limit = Builder(), node.params["limit"]
        count, (i, flag) = node.inputs[0], body.inputs[:2]
        # Each part of the state: its first value, its name in the body, its next, and its last.
        state = list(zip(node.inputs[1:], body.inputs[1:], body.outputs, node.outputs))
        fixed = [(x, name, name, Value(*x.spec)) for x, name, new, _ in state if new is name]
        held: Sequence[Value] = ()
        for level, stage in enumerate(stages):
            inside, counter, carried = Builder(), i, pick(own[level], state)
            if level % 2:
                counter, last = Value(*COUNTER), Value(*COUNTER)
                is_known = count.data is not None
                end = (
                    constant(count.data - 1) if is_known else outside.add(ops.subtract, count, ONE)
                )
                carried.append((end, last, last, Value(*COUNTER)))
                inside.append(Node(ops.subtract, (last, counter), {}, (i,)))
            names = [Value(*x.spec) for x in held]
            rest = self.stacks.choose(stage.received, limit).read(names, i, stage.received, inside)
            carried += [(x, name, new, Value(*x.spec)) for x, name, new in zip(held, names, rest)]
            inside.nodes += stage.nodes

            saved = stages[level + 1].received if level + 1 < len(stages) else []
            stack = self.stacks.choose(saved, limit)
            empty = stack.empty(saved, outside)
            names, held = ([Value(*x.spec) for x in empty] for _ in range(2))
            carried += zip(empty, names, stack.write(names, i, saved, inside), held)

            total = count
            if not own[0][0]:
                head = fixed[:1]
            elif level:  # the first pass has counted
                head = [
                    (constant(np.True_), unused := Value(*flag.spec), unused, Value(*flag.spec))
                ]
            else:
                head, count = [], Value(*COUNTER)
                carried.append(
                    (constant(np.intp(0)), Value(*COUNTER), inside.add(ops.add, i, ONE), count)
                )
            read = {x for y in inside.nodes for x in y.inputs} | {x[2] for x in carried}
            others = [x for x in fixed if x[1] in read and x[1] is not flag]
            starts, names, nexts, lasts = map(list, zip(*head, *carried, *others))
            lasts = [
                Value(*y.spec) if new is name else y for name, new, y in zip(names, nexts, lasts)
            ]
            graph = Graph([counter, *names], inside.nodes, nexts)
            params = {**node.params, "body": graph, "passes": (0,) * len(starts)}
            outside.append(Node(loop, (total, *starts), params, tuple(lasts)))
        return outside.nodes


def _pushed(nodes: Sequence[Node]) -> float:
    """About how many bytes the nodes push."""
    total = 0.0
    for node in nodes:
        if node.op is push:
            total += sum(map(size_in_bytes, node.inputs))
        elif is_control(node):
            count = (node.params["limit"] or _USUAL_COUNT) if node.op is loop else 1
            total += count * max(_pushed(graph.nodes) for _, graph in node.subgraphs())
    return total


def _with_split_branches(graph: Graph, given: Sequence[int], stable: Collection[Value]) -> Graph:
    """So that a later stage needs what a branch read of an array, and not the array."""
    levels, nodes, stable = dict(zip(graph.inputs, given)), [], steady_values(graph, stable)
    for node in graph.nodes:
        own = [levels.get(x, 0) for x in node.inputs]
        for part in split_cond(node, own, stable) if node.op is cond else [node]:
            level = max([levels.get(x, 0) for x in part.inputs], default=0)
            levels.update(dict.fromkeys(part.outputs, level))
            nodes.append(part)
    return Graph(graph.inputs, nodes, graph.outputs)


def split_cond(node: Node, given: Sequence[int], stable: Collection[Value]) -> list[Node]:
    """A branch for each level among its operands."""
    predicate, *operands = node.inputs
    ranks = sorted({max(level, given[0]) for level in given})
    if len(ranks) == 1:
        return [node]
    own = [ranks.index(max(level, given[0])) for level in given[1:]]
    flags = [x in stable or x.data is not None for x in operands]
    graphs = [_with_split_branches(x, own, pick(flags, x.inputs)) for _, x in node.subgraphs()]
    levels = [levels_in(graph, own) for graph in graphs]
    pairs = zip(*[[found.get(y, 0) for y in x.outputs] for x, found in zip(graphs, levels)])
    last = list(map(max, pairs))
    results = [[level == rank for level in last] for rank in range(len(ranks))]
    stages = [
        cut(
            graph,
            found,
            [pick(chosen, graph.outputs) for chosen in results],
            {x: 0 if flag else math.inf for x, flag in zip(graph.inputs, flags)},
        )
        for graph, found in zip(graphs, levels)
    ]
    parts, held = [], list[Value]()
    for rank, chosen in enumerate(results):
        received = [x[rank].received for x in stages]
        saved = [x[rank + 1].received if rank + 1 < len(ranks) else [] for x in stages]
        read = [
            level <= rank
            and any(
                _reads(x[rank], graph, i, chosen, kept)
                for x, graph, kept in zip(stages, graphs, saved)
            )
            for i, level in enumerate(own)
        ]
        params = {}
        for side, (name, _) in enumerate(node.subgraphs()):
            builder, graph = Builder(), graphs[side]
            names = [x if i == side else Value(*x.spec) for i in (0, 1) for x in received[i]]
            extra = [x if i == side else filler(x, builder) for i in (0, 1) for x in saved[i]]
            nodes, outputs = stages[side][rank].nodes + builder.nodes, pick(chosen, graph.outputs)
            params[name] = Graph(pick(read, graph.inputs) + names, nodes, outputs + extra)
        inputs = predicate, *pick(read, operands), *held
        held = [Value(*x.spec) for values in saved for x in values]
        parts.append(Node(cond, inputs, params, (*pick(chosen, node.outputs), *held)))
    return parts


def _reads(stage: Stage, graph: Graph, i: int, chosen: list[bool], saved: list[Value]) -> bool:
    x = graph.inputs[i]
    return x in pick(chosen, graph.outputs) + saved or any(x in y.inputs for y in stage.nodes)
