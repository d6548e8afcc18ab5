"""Rewrites that let a product do the work of the op after it."""

import itertools
from collections import Counter

from autotape._backends.native.emitter import is_native
from autotape._backends.native.rules.products import product_plus
from autotape._compiler.graph import Builder, Graph, Node, Value
from autotape._ops import primitives as ops


def _lone_products(graph: Graph) -> dict[Value, Node]:
    """By their results, those that are used once."""
    made = {node.outputs[0]: node for node in graph.nodes if node.op is ops.matmul}
    if not made:
        return made
    uses = Counter(itertools.chain(graph.outputs, *[node.inputs for node in graph.nodes]))
    return {x: node for x, node in made.items() if uses[x] == 1}


def turned_products(graph: Graph) -> Graph:
    """`(a @ b).T` as `b.T @ a.T`, as in the gradient of `x @ w.T`: products take any strides."""
    made = _lone_products(graph)
    turned = {
        node.inputs[0]: node.outputs
        for node in graph.nodes
        if node.op is ops.transpose and node.params["axes"] == (1, 0) and node.inputs[0] in made
    }
    if not turned:
        return graph
    builder = Builder()
    for node in graph.nodes:
        if node.op is ops.matmul and node.outputs[0] in turned:
            factors = [builder.add(ops.transpose, x, axes=(1, 0)) for x in node.inputs[::-1]]
            builder.append(Node(ops.matmul, tuple(factors), {}, turned[node.outputs[0]]))
        elif node.op is not ops.transpose or node.inputs[0] not in turned:
            builder.append(node)
    return Graph(graph.inputs, builder.nodes, graph.outputs)


def joined_sums(graph: Graph) -> Graph:
    """`a @ b + x` as one op, where `x` is in memory before the product begins."""
    made, stored = _lone_products(graph), set(graph.inputs)
    if not made:
        return graph
    sums = {x: node for node in graph.nodes if node.op is ops.add for x in node.inputs if x in made}
    nodes, joined = [], set[Node]()
    for node in graph.nodes:
        if node.op is ops.matmul and (add := sums.get(y := node.outputs[0])) and is_native(y):
            x = add.inputs[add.inputs[0] is y]
            if x in stored and x.dtype == y.dtype and add.outputs[0].spec == y.spec:
                node = Node(product_plus, (*node.inputs, x), {}, add.outputs)
                joined.add(add)
        if node not in joined:
            nodes.append(node)
        if node.op in (ops.matmul, product_plus):
            stored.update(node.outputs)
    return Graph(graph.inputs, nodes, graph.outputs)
