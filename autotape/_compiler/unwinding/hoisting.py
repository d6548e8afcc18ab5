"""Computing once, before a loop, what is the same in each iteration."""

from collections.abc import Sequence

from autotape._compiler.control_ops import changes, cond, loop, pick
from autotape._compiler.graph import Builder, Graph, Node, Value, rewrite, substituted
from autotape._compiler.passes import merge_common
from autotape._ops import primitives as ops


def cannot_fail(node: Node) -> bool:
    """So it may run although the loop does not."""
    op = node.op
    if op.rearranges:
        return len(node.inputs) == 1
    is_plain = op.elementwise and not op.volatile and "message" not in node.params
    return is_plain or op in (ops.matmul, ops.reduce_sum, ops.concatenate)


def _hoist(node: Node, builder: Builder) -> Sequence[Value] | None:
    if node.op is cond:
        return builder.append(node.with_subgraphs(hoisted))
    if node.op is not loop:
        return None
    body = hoisted(node.params["body"])
    fixed = [not differs for differs in changes(body)]
    outside = dict(pick(fixed, [*zip(body.inputs[1:], node.inputs[1:])]))
    nodes, made = [], list[Value]()
    for inner in body.nodes:
        is_fixed = all(x in outside or x.data is not None for x in inner.inputs)
        if is_fixed and cannot_fail(inner) and inner.op is not ops.broadcast_to:
            moved = substituted(inner, outside)
            outside[inner.outputs[0]] = builder.add(moved.op, *moved.inputs, **moved.params)
            made += inner.outputs
        else:
            nodes.append(inner)
    params = {
        **node.params,
        "body": Graph(body.inputs + made, nodes, body.outputs + made),
        "passes": (0,) * (len(body.outputs) + len(made)),
    }
    inputs, unused = [outside[x] for x in made], [Value(*x.spec) for x in made]
    builder.append(Node(loop, (*node.inputs, *inputs), params, (*node.outputs, *unused)))
    return node.outputs


def hoisted(graph: Graph) -> Graph:
    return merge_common(rewrite(graph, _hoist))
