"""The table of lowerings, and the walk that applies it to a graph while `jax.jit` traces."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from autotape._backends.xla.arrays import DTYPES, JaxArray
from autotape._backends.xla.fusion import barrier, materialised, searched_values, stencil_outputs
from autotape._compiler.graph import Graph, Node, Value, evaluate
from autotape._core import Op
from autotape._core.op import outputs_of
from autotape._core.types import Data, DType, Rule, is_a

# The status that compiled code returns: the first thing that went wrong.
FINE, GUARD_FAILED, ASK_NUMPY = map(np.int32, range(3))


class Lowering(NamedTuple):
    emit: Rule  # (emitter, *operands, **params); the results are cast to fit
    kinds: str  # of the dtypes that it handles as NumPy does
    accepts: Callable[[Node], bool]
    reads: int | None = None  # how many of the operands it is given, if not all


LOWERINGS: dict[Op | np.ufunc, Lowering] = {}  # an op that has a ufunc goes by that


def lowers(
    *ops: Op | np.ufunc, kinds: str = "biufc", accepts: Callable[[Node], bool] = lambda node: True
) -> Callable[[Rule], Rule]:
    def register(emit: Rule) -> Rule:
        LOWERINGS.update(dict.fromkeys(ops, Lowering(emit, kinds, accepts)))
        return emit

    return register


def fits(lowering: Lowering, node: Node) -> bool:
    values = (*node.inputs, *node.outputs)
    is_typed = all(x.dtype in DTYPES and x.dtype.kind in lowering.kinds for x in values)
    return is_typed and lowering.accepts(node)


def can_lower(node: Node) -> bool:
    lowering = LOWERINGS.get(node.op.ufunc or node.op)
    return (
        lowering is not None
        and fits(lowering, node)
        and all(all(map(can_lower, called.nodes)) for _, called in node.subgraphs())
    )


def has_elements(node: Node) -> bool:
    return all(math.prod(x.shape) for x in (*node.inputs, *node.outputs))


# XLA rewrites these pairs by the algebra of real numbers, as in log(exp(x)) = x, which changes
# where they overflow. An op -> the producers that it must not see.
_HIDDEN_FROM: dict[np.ufunc | None, tuple[np.ufunc, ...]] = {
    np.log: (np.exp, np.power, np.sqrt),
    np.divide: (np.exp, np.power, np.divide),
    np.power: (np.exp, np.power),
    np.sqrt: (np.square,),
}


class Emitter:
    """Issues the JAX operations for one graph, and keeps its status."""

    node: Node  # the one that is being lowered
    needed: set[Value]  # known only to the bridge to JAX

    def __init__(self, status: JaxArray = FINE) -> None:
        self.status = status
        self.made_by: dict[Value, np.ufunc | None] = {}

    @property
    def out(self) -> Value:
        return self.node.outputs[0]

    def report(self, trouble: JaxArray, status: JaxArray = ASK_NUMPY) -> None:
        """Give up on the compiled result if any element of `trouble` is true."""
        if is_a(trouble, np.ndarray | np.generic) and not trouble.any():
            return
        self.status = lax.select((self.status == FINE) & jnp.any(trouble), status, self.status)

    def fail(self, trouble: JaxArray) -> None:
        """As `report`, where NumPy is sure to raise an error."""
        self.report(trouble)

    def run(self, graph: Graph, operands: Sequence[JaxArray]) -> list[JaxArray]:
        self.walls = stencil_outputs(graph) | searched_values(graph)
        return evaluate(graph, operands, self._emit, _constant)

    def _emit(self, node: Node, operands: list[JaxArray]) -> tuple[JaxArray, ...]:
        hidden = _HIDDEN_FROM.get(node.op.ufunc, ())
        producers = [self.made_by.get(x) for x in node.inputs]
        if producers in ([np.exp, np.exp], [np.sqrt, np.sqrt]):
            hidden = (np.exp, np.sqrt)
        operands = [barrier(x) if maker in hidden else x for x, maker in zip(operands, producers)]
        self.node = node
        self.made_by.update(dict.fromkeys(node.outputs, node.op.ufunc))
        results = LOWERINGS[node.op.ufunc or node.op].emit(self, *operands, **node.params)
        return tuple(
            materialised(fitted(x, y)) if y in self.walls else fitted(x, y)
            for x, y in zip(outputs_of(results), node.outputs, strict=True)
        )


def _constant(data: Data) -> JaxArray:
    # XLA would turn (x + 1) - 1 into x, and x / 3 into a product, if it saw the numbers.
    return barrier(jnp.asarray(data)) if data.dtype.kind in "fc" else jnp.asarray(data)


def converted(x: JaxArray, dtype: DType) -> JaxArray:
    if x.dtype == bool and dtype.kind in "fc":  # or XLA would take False * NaN for 0
        return jnp.where(x, dtype.type(1), dtype.type(0))
    return x if x.dtype == dtype else lax.convert_element_type(x, dtype)


def fitted(x: JaxArray, like: Value) -> JaxArray:
    x = converted(x, like.dtype)
    return x if x.shape == like.shape else jnp.broadcast_to(x, like.shape)
