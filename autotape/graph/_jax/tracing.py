"""`to_jax`: trace a function alone, at each call, and hand the graph to JAX."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape._autodiff.custom.call import is_array
from autotape._compiler.graph import Graph, Value, walk
from autotape._compiler.guards import GuardedTrace
from autotape._compiler.tracing import Trace, any_variable
from autotape._core import ArgumentError, EscapeError, Spec, StateError, Tensor, nests, require
from autotape._core.cures import diagnose
from autotape._core.types import Arrays, Func, Nest
from autotape._function.variants import locked
from autotape.graph._saved.rules import SavedRule


class _AllPaths(Trace):
    """Refuses to tell Python a value that depends on the arguments."""

    def _ask_outside(self, value: Value, action: str) -> Tensor:
        _, arguments, captured = self._ancestry(value)
        if arguments or any_variable(captured.values()):
            cause, cure = diagnose(action)
            raise EscapeError(
                f"{cause} needs a value, but JAX traces a function once for all values. {cure}"
            )
        return super()._ask_outside(value, action)


def _in_jax(trace: Trace, outputs: Sequence[Value]) -> Callable[..., Arrays]:
    """From the trace's arguments to `outputs`, with what it captured as constants."""
    graph: Graph = trace.graph(outputs)
    if trace.assigned.keys() - trace.made:
        raise StateError(
            "a JAX function cannot assign to a Variable, or draw with at.random. Return the new "
            "value, and pass random numbers as arguments."
        )
    if any(isinstance(node.params.get("rule"), SavedRule) for node in walk(graph)):
        raise StateError("a saved function with a custom rule cannot go to JAX; use the original")
    captured = [np.array(handle) for handle, _ in trace.captures.values()]
    translated = importlib.import_module(f"{__package__}.translator").translated
    return lambda *operands: translated(graph, [*operands, *captured])


def along_one_path(function: Callable[..., Arrays], examples: Arrays) -> Callable[..., Arrays]:
    """`function`, from arrays to a list of them, as it behaves near `examples`."""
    trace = GuardedTrace(examples)
    with trace.alone(), trace:
        outputs = list(map(trace.value_of, function(*map(trace.argument, examples))))
    return _in_jax(trace, outputs)


def to_jax(f: Func) -> Func:
    """`f` as a JAX function, which `jax.grad`, `jax.jit` and `jax.vmap` accept.

    JAX differentiates what `f` computes, by its own rules and not by a custom one. Arrays in the
    arguments are traced, so Python cannot branch on them: use `np.where` or `at.cond`.

    >>> import jax
    >>> def f(x):
    ...     y = x.copy()
    ...     y[1:] *= x[:-1]
    ...     return np.sum(y)
    >>> jax.grad(at.graph.to_jax(f))(np.array([1.0, 2.0, 3.0]))
    Array([3., 4., 2.], dtype=float32)
    """
    jax = require("jax", "xla")
    if not callable(f):
        raise ArgumentError(f"to_jax takes a function, not a {type(f).__name__}")

    def is_operand(x: Any) -> bool:
        return isinstance(x, jax.Array) or (is_array(x) and not isinstance(x, Tensor))

    @functools.wraps(f, updated=())
    def in_jax(*args: object, **kwargs: object) -> Nest:
        leaves, structure = nests.flatten_objects((args, kwargs), is_operand)
        operands = {i: x for i, x in enumerate(leaves) if is_operand(x)}
        trace = _AllPaths()
        with trace.alone(), trace:
            for i, x in operands.items():
                is_weak = not x.shape and getattr(x, "weak_type", False)
                leaves[i] = trace.argument(Spec(x.shape, np.dtype(x.dtype)), is_weak)
                leaves[i] = locked(leaves[i], np.empty(0) if x.shape else None)
            arguments: Any = structure.unflatten(leaves)
            results, shape = nests.flatten(f(*arguments[0], **arguments[1]))
            outputs = {i: trace.value_of(x) for i, x in enumerate(results) if is_array(x)}
        found = dict(zip(outputs, _in_jax(trace, list(outputs.values()))(*operands.values())))
        return shape.unflatten(found.get(i, x) for i, x in enumerate(results))

    return in_jax
