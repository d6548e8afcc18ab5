"""Loops and branches without the state, operands and results that nothing needs."""

from collections.abc import Collection, Sequence

from autotape._compiler.control_ops import changes, cond, loop, pick
from autotape._compiler.graph import Builder, Graph, Node, Value, rewrite, substituted
from autotape._compiler.passes import is_pinned
from autotape._ops.audits import audit


def is_control(node: Node) -> bool:
    return node.op is loop or node.op is cond


def must_run(node: Node) -> bool:
    """An audit that is still there is what the graph is run for."""
    return is_pinned(node) or any(x.op is audit for x in (node, *node.nested()))


def overwritten(graph: Graph) -> set[Value]:
    """The values that a node would like to change in place."""
    found = {node.inputs[0] for node in graph.nodes if node.op.in_place}
    for node in filter(is_control, graph.nodes):
        for _, called in node.subgraphs():
            inside, operands = overwritten(called), node.inputs[node.op is cond :]
            found.update(pick([x in inside for x in called.inputs], operands))
    return found


def trimmed(graph: Graph, kept: Collection[Value] = ()) -> Graph:
    """A loop or a branch that is needed at all keeps its results that are in `kept`."""
    return _pruned(_forwarded(graph), kept)[0]


def _with_numbers(graph: Graph, operands: Sequence[Value | None]) -> Graph:
    """`graph`, which no longer reads an input that is a constant number or is given twice."""
    known: dict[Value, Value] = {}
    first: dict[Value, Value] = {}
    for own, x in zip(graph.inputs, operands):
        if x is not None:
            known[own] = x if x.data is not None and not x.shape else first.setdefault(x, own)
    nodes = [substituted(node, known) for node in graph.nodes]
    return Graph(graph.inputs, nodes, [known.get(y, y) for y in graph.outputs])


def _forwarded(graph: Graph) -> Graph:
    """A result that is just an operand is replaced by it."""

    def forward(node: Node, builder: Builder) -> Sequence[Value] | None:
        if node.op is loop:
            body = _forwarded(node.params["body"])
            varies = changes(body)
            fixed = [None if differs else x for x, differs in zip(node.inputs[1:], varies)]
            body = _with_numbers(body, [None, *fixed])
            outputs = [
                y if differs else x for x, y, differs in zip(body.inputs[1:], body.outputs, varies)
            ]
            params = {**node.params, "body": Graph(body.inputs, body.nodes, outputs)}
            builder.append(Node(loop, node.inputs, params, node.outputs))
            return [x or y for x, y in zip(fixed, node.outputs)]
        if node.op is not cond:
            return None
        graphs = {k: _with_numbers(_forwarded(x), node.inputs[1:]) for k, x in node.subgraphs()}
        builder.append(Node(cond, node.inputs, graphs, node.outputs))
        given = [
            [*map(dict(zip(x.inputs, node.inputs[1:])).get, x.outputs)] for x in graphs.values()
        ]
        return [a if a and a is b else y for a, b, y in zip(*given, node.outputs)]

    return rewrite(graph, forward)


def _pruned(graph: Graph, kept: Collection[Value]) -> tuple[Graph, set[Value]]:
    """Also the values that are needed."""
    needed, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) or must_run(node):
            if is_control(node):
                used = [y in needed or y in kept for y in node.outputs]
                node = (_narrow_loop if node.op is loop else _narrow_cond)(node, used, kept)
            needed.update(node.inputs)
            nodes.append(node)
    return Graph(graph.inputs, nodes[::-1], graph.outputs), needed


def _narrow_loop(node: Node, used: list[bool], kept: Collection[Value]) -> Node:
    body = node.params["body"]
    state = body.inputs[1:]
    used = [True, *[flag and differs for flag, differs in zip(used, changes(body))][1:]]
    while True:
        graph, needed = _pruned(Graph(body.inputs, body.nodes, pick(used, body.outputs)), kept)
        before, used = used, [flag or x in needed for flag, x in zip(used, state)]
        if pick(changes(body), used) == pick(changes(body), before):
            break
    body = Graph(pick([True, *used], body.inputs), graph.nodes, pick(used, body.outputs))
    params = {**node.params, "body": body, "passes": tuple(pick(used, node.params["passes"]))}
    inputs, outputs = pick([True, *used], node.inputs), pick(used, node.outputs)
    return Node(loop, tuple(inputs), params, tuple(outputs))


def _narrow_cond(node: Node, used: list[bool], kept: Collection[Value]) -> Node:
    found = {
        name: _pruned(Graph(x.inputs, x.nodes, pick(used, x.outputs)), kept)
        for name, x in node.subgraphs()
    }
    flags = [[x in needed for x in graph.inputs] for graph, needed in found.values()]
    read = [a or b for a, b in zip(*flags)]
    graphs = {k: Graph(pick(read, x.inputs), x.nodes, x.outputs) for k, (x, _) in found.items()}
    inputs, outputs = pick([True, *read], node.inputs), pick(used, node.outputs)
    return Node(cond, tuple(inputs), graphs, tuple(outputs))
