"""The table of lowerings, and the walk that applies it to a graph while `jax.jit` traces."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from autotape._backends.xla.arrays import DTYPES
from autotape._backends.xla.fusion import barrier, materialised, stencil_outputs
from autotape._compiler.graph import Graph, Node, Value
from autotape._core.execute import outputs_of

# The status that compiled code returns: the first thing that went wrong.
FINE, GUARD_FAILED, ASK_NUMPY = map(np.int32, range(3))


class Lowering(NamedTuple):
    emit: Callable[..., Any]  # (emitter, *operands, **params); the results are cast to fit
    kinds: str  # of the dtypes that it handles as NumPy does
    accepts: Callable[[Node], bool]


LOWERINGS: dict[str, Lowering] = {}


def lowers(
    names: str, kinds: str = "biufc", accepts: Callable[[Node], bool] = lambda node: True
) -> Callable[[Callable[..., Any]], Any]:
    def register(emit: Callable[..., Any]) -> Any:
        LOWERINGS.update(dict.fromkeys(names.split(), Lowering(emit, kinds, accepts)))
        return emit

    return register


def can_lower(node: Node) -> bool:
    lowering = LOWERINGS.get(node.op.name)
    return (
        lowering is not None
        and all(
            x.dtype in DTYPES and x.dtype.kind in lowering.kinds
            for x in (*node.inputs, *node.outputs)
        )
        and lowering.accepts(node)
        and all(all(map(can_lower, called.nodes)) for _, called in node.subgraphs())
    )


def has_elements(node: Node) -> bool:
    return all(math.prod(x.shape) for x in (*node.inputs, *node.outputs))


# XLA rewrites these pairs by the algebra of real numbers, as in log(exp(x)) = x, which changes
# where they overflow. An op -> the producers that it must not see.
_HIDDEN_FROM = {
    "log": ("exp", "power", "sqrt"),
    "divide": ("exp", "power", "divide"),
    "power": ("exp", "power"),
    "sqrt": ("square",),
}


class Emitter:
    """Issues the JAX operations for one graph, and keeps its status."""

    node: Node  # the one that is being lowered

    def __init__(self, status: Any = FINE) -> None:
        self.status = status
        self.known: dict[Value, Any] = {}
        self.made_by: dict[Value, str] = {}

    @property
    def out(self) -> Value:
        return self.node.outputs[0]

    def report(self, trouble: Any, status: Any = ASK_NUMPY) -> None:
        """Give up on the compiled result if any element of `trouble` is true."""
        if isinstance(trouble, np.ndarray | np.generic) and not trouble.any():
            return
        self.status = lax.select((self.status == FINE) & jnp.any(trouble), status, self.status)

    def run(self, graph: Graph, operands: Sequence[Any]) -> list[Any]:
        self.known.update(zip(graph.inputs, operands, strict=True))
        walls = stencil_outputs(graph)
        for node in graph.nodes:
            self.node = node
            emit = LOWERINGS[node.op.name].emit
            results = outputs_of(emit(self, *self._operands(node), **node.params))
            for value, result in zip(node.outputs, results, strict=True):
                result = fitted(result, value)
                self.known[value] = materialised(result) if value in walls else result
                self.made_by[value] = node.op.name
        return [self._read(x) for x in graph.outputs]

    def _read(self, value: Value) -> Any:
        if value not in self.known:
            # XLA would turn (x + 1) - 1 into x, and x / 3 into a product, if it saw the numbers.
            data = jnp.asarray(value.data)
            self.known[value] = barrier(data) if data.dtype.kind in "fc" else data
        return self.known[value]

    def _operands(self, node: Node) -> list[Any]:
        hidden = _HIDDEN_FROM.get(node.op.name, ())
        producers = [self.made_by.get(x) for x in node.inputs]
        if producers in (["exp", "exp"], ["sqrt", "sqrt"]):
            hidden = ("exp", "sqrt")
        return [
            barrier(self._read(x)) if producer in hidden else self._read(x)
            for x, producer in zip(node.inputs, producers)
        ]


def converted(x: Any, dtype: np.dtype[Any]) -> Any:
    return x if x.dtype == dtype else lax.convert_element_type(x, dtype)


def fitted(x: Any, like: Value) -> Any:
    x = converted(x, like.dtype)
    return x if x.shape == like.shape else jnp.broadcast_to(x, like.shape)
