"""A graph cut into stages that run one after another, and what each must save for the next.

A later stage computes a value again if that is cheap and takes no more memory. So a read of one
element of an array that changes saves the element, and one of an array that does not saves nothing.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from autotape._compiler.graph import Graph, Node, Value
from autotape._compiler.unwinding.hoisting import cannot_fail
from autotape._compiler.unwinding.trimming import must_run
from autotape._core.shapes import size_in_bytes
from autotape._ops import primitives as ops


class Stage(NamedTuple):
    received: list[Value]  # from the stage before
    nodes: list[Node]


def _is_cheap(node: Node) -> bool:
    op = node.op
    if op.rearranges or op is ops.broadcast_to:
        return True
    is_simple = op.keeps_nan or node.outputs[0].dtype.kind in "biu"
    return op.elementwise and is_simple and cannot_fail(node)


def steady_values(graph: Graph, inputs: Collection[Value]) -> set[Value]:
    """`inputs`, and what can be hoisted to where they come from."""
    found = set(inputs)
    for node in graph.nodes:
        if all(x in found or x.data is not None for x in node.inputs) and cannot_fail(node):
            found.update(node.outputs)
    return found


def _costs(
    graph: Graph, at_hand: Mapping[Value, float], fixed: Collection[Value]
) -> dict[Value, float]:
    """The bytes that it takes to have each value in a later stage, where that is not its size."""
    costs, hoisted = dict(at_hand), steady_values(graph, fixed)
    for node in graph.nodes:
        if node.outputs and (_is_cheap(node) or node.outputs[0] in hoisted):
            total = sum(costs.get(x, math.inf) for x in node.inputs if x.data is None)
            if total <= size_in_bytes(node.outputs[0]):
                costs[node.outputs[0]] = total
    return costs


def cut(
    graph: Graph,
    levels: Mapping[Value, int],
    results: Sequence[Sequence[Value]],
    at_hand: Mapping[Value, float],
    fixed: Collection[Value] = (),
    recomputes: bool = False,
) -> list[Stage]:
    """A stage for each list of `results`.

    Every stage has the inputs `at_hand`, which may cost an enclosing loop so many bytes. Those that
    are `fixed` do not change in this one. If it `recomputes`, only other inputs are saved.
    """
    costs, stages = _costs(graph, at_hand, fixed), list[Stage]()
    for level in reversed(range(len(results))):
        needed = dict.fromkeys([*results[level], *(stages[0].received if stages else ())])
        nodes = []
        for node in reversed(graph.nodes):
            own = max([levels.get(x, 0) for x in node.inputs], default=0)
            if needed.keys().isdisjoint(node.outputs):
                runs = own == level and not recomputes and must_run(node)
            elif own == level or recomputes or node.outputs[0] in costs:
                runs = True
            else:
                new = {x for x in node.inputs if x.data is None and x not in needed}
                cost = sum(costs.get(x, size_in_bytes(x)) for x in new)
                runs = _is_cheap(node) and cost <= size_in_bytes(node.outputs[0])
            if runs:
                nodes.append(node)
                needed.update(dict.fromkeys(node.inputs))
        made = {y for node in nodes for y in node.outputs}
        missing = [x for x in needed if x.data is None and x not in made and x not in at_hand]
        stages.insert(0, Stage([x for x in missing if levels[x] < level], nodes[::-1]))
    return stages
