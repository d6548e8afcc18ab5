"""For the `numpy` backend: sums that do without spelling out the large array that they sum."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence

from autotape._compiler.graph import Builder, Graph, Node, Value, constant, rewrite
from autotape._kernels.elementwise import LARGE
from autotape._kernels.reductions import is_contraction, sum_of_products
from autotape._ops import primitives as ops

# No rule or saved file ever meets this twin of `sum`, which takes two operands.
_contraction = dataclasses.replace(
    ops.reduce_sum,
    kernel=sum_of_products,
    infer=lambda x, y, **params: ops.reduce_sum.infer(x, **params),
)


def fuse_sums(graph: Graph) -> Graph:
    uses = Counter([*graph.outputs, *[x for node in graph.nodes for x in node.inputs]])
    absorbed: set[Node] = set()

    def fused(node: Node, builder: Builder) -> Sequence[Value] | None:
        if node.op is not ops.reduce_sum or uses[x := node.inputs[0]] != 1 or x.dtype.kind != "f":
            return None
        maker, params, axis = builder.producer.get(x), node.params, node.params["axis"]
        if maker is None or math.prod(x.shape) < LARGE:
            return None
        if maker.op is ops.negative:
            # Terms that cancel give +0, which `negative` would turn into -0.
            zero = constant(x.dtype.type(0))
            total = builder.add(
                ops.subtract, zero, builder.add(ops.reduce_sum, *maker.inputs, **params)
            )
        elif maker.op is ops.multiply and is_contraction(maker.inputs[0], maker.inputs[1], axis):
            total = builder.add(_contraction, *maker.inputs, **params)
        else:
            return None
        absorbed.add(maker)
        return [total]

    graph = rewrite(graph, fused)
    return Graph(graph.inputs, [x for x in graph.nodes if x not in absorbed], graph.outputs)
