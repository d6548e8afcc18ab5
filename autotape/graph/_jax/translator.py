"""A graph as JAX code that JAX can transform, with none of our derivative rules in it.

An op is its entry in `TRANSLATIONS`, or else its lowering. With neither it runs on the host, and
differentiating it is an error.
"""

import warnings
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autotape._backends.xla.arrays import JaxArray
from autotape._backends.xla.lowering import (
    ASK_NUMPY,
    FINE,
    LOWERINGS,
    Emitter,
    Lowering,
    fits,
    fitted,
)
from autotape._compiler.graph import Graph, Node, Value, evaluate
from autotape._compiler.guards import require
from autotape._compiler.unwinding import unwound
from autotape._compiler.unwinding.stacks import IN_ROWS
from autotape._core import NoRuleError
from autotape._core.op import outputs_of
from autotape._ops import primitives as ops
from autotape.graph._jax import special  # noqa: F401 (the rest of the table)
from autotape.graph._jax.translations import TRANSLATIONS


def translation_of(node: Node) -> Lowering | None:
    """`None` if JAX cannot express the node."""
    key = node.op.ufunc or node.op
    found = TRANSLATIONS.get(key) or TRANSLATIONS.get(node.op) or LOWERINGS.get(key)
    return found if found and fits(found, node) else None


def _read_by(node: Node) -> Sequence[Value]:
    if node.op.marker:
        return node.inputs[: len(node.outputs)]
    translation = translation_of(node)
    return node.inputs[: translation.reads if translation else None]


class Translator(Emitter):
    """Its status says only whether NumPy would have raised an error."""

    def report(self, trouble: JaxArray, status: JaxArray = ASK_NUMPY) -> None:
        pass

    def fail(self, trouble: JaxArray) -> None:
        super().report(trouble)

    def run(self, graph: Graph, operands: Sequence[JaxArray]) -> list[JaxArray]:
        # JAX would differentiate dead code too, and may have no rule for it.
        self.needed, live = set(graph.outputs), []
        self.originals: dict[Node, Node] = {}
        for node in reversed(graph.nodes):
            if (
                node.op is ops.refuse_where
                or node.op is require
                or not self.needed.isdisjoint(node.outputs)
            ):
                self.needed.update(read := _read_by(node))
                live.append(Node(node.op, tuple(read), node.params, node.outputs))
                self.originals[live[-1]] = node
        graph = Graph(graph.inputs, live[::-1], graph.outputs)
        return evaluate(graph, operands, self._translate, jnp.asarray)

    def _translate(self, live: Node, operands: list[JaxArray]) -> tuple[JaxArray, ...]:
        self.node = node = self.originals[live]
        if node.op.marker:
            return tuple(lax.stop_gradient(operands) if node.op is ops.stop_gradient else operands)
        translation = translation_of(node)
        results = translation and translation.emit(self, *operands, **node.params)
        if results is None:
            results = on_host(node, operands)
        return tuple(map(fitted, outputs_of(results), node.outputs))


def on_host(node: Node, operands: Sequence[JaxArray]) -> tuple[JaxArray, ...]:
    canonical = jax.dtypes.canonicalize_dtype
    likes = [jax.ShapeDtypeStruct(x.shape, canonical(x.dtype)) for x in node.outputs]  # type: ignore[no-untyped-call]

    def kernel(*arrays: JaxArray) -> list[JaxArray]:
        values = [np.asarray(x, like.dtype)[()] for x, like in zip(arrays, node.inputs)]
        results = outputs_of(node.op.kernel(*values, **node.params))
        return [np.asarray(x, like.dtype) for x, like in zip(results, likes)]

    @jax.custom_jvp
    def call(*arrays: JaxArray) -> list[JaxArray]:
        return jax.pure_callback(kernel, likes, *arrays, vmap_method="sequential")

    @call.defjvp
    def refuse(primals: JaxArray, tangents: JaxArray) -> JaxArray:
        raise NoRuleError(f"JAX has no derivative for the op {node.op.name}")

    has_slope = (node.op.vjp or node.op.jvp) and any(x.dtype.kind in "fc" for x in node.outputs)
    return tuple(call(*(operands if has_slope else lax.stop_gradient(operands))))


def translated(graph: Graph, operands: Sequence[JaxArray]) -> list[JaxArray]:
    """The results. Where NumPy would raise an error, they and their derivatives are NaN."""
    translator = Translator()
    with (
        warnings.catch_warnings(),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        # Unless the user has turned on JAX's 64-bit types, they have chosen narrower ones.
        warnings.filterwarnings("ignore", "Explicitly requested dtype")
        results = translator.run(unwound(graph, IN_ROWS), [jnp.asarray(x) for x in operands])
        if translator.status is FINE:
            return results
        factor = jnp.where(translator.status == FINE, 1, np.nan)
        return [x * factor.astype(x.dtype) if x.dtype.kind in "fc" else x for x in results]
