"""One call of a function, as products of its Jacobian with flat vectors."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from autotape._autodiff.batching import vmap
from autotape._autodiff.boundary import Argnums, differentiable, partially
from autotape._autodiff.hazards import audit
from autotape._autodiff.pullbacks import Pullback
from autotape._autodiff.tape import reject_complex
from autotape._autodiff.transforms import push_forward
from autotape._core import ArgumentError, Tensor, nests
from autotape._core.types import Array, DType, Func
from autotape._ops import primitives as ops
from autotape._sparsity.colouring import Colouring
from autotape._sparsity.paths import Path, Tracker

_AT_ONCE = 2**23  # elements in the seeds or the results of one batch of passes


class _Misfit(Exception):
    """The argument or the result no longer has the size that was coloured."""


def _size(arrays: Sequence[Any]) -> int:
    return sum(int(x.size) for x in arrays)


def _split(vector: Array, likes: Sequence[Any]) -> list[Array]:
    if vector.shape[0] != _size(likes):
        raise _Misfit
    edges = itertools.pairwise(itertools.accumulate((int(x.size) for x in likes), initial=0))
    parts = [vector] if len(likes) == 1 else [vector[start:stop] for start, stop in edges]
    return [
        ops.cast(ops.reshape(part, shape=x.shape), x.dtype) if x.dtype.kind in "fc" else None
        for part, x in zip(parts, likes)
    ]


def _joined(arrays: Sequence[Array], dtype: DType) -> Array:
    floats = [x if x.dtype.kind == "f" else ops.cast(x, dtype) for x in arrays]
    flat = [ops.reshape(x, shape=(x.size,)) for x in floats]
    whole = flat[0] if len(flat) == 1 else ops.join(flat, 0)
    return ops.cast(whole, np.result_type(whole.dtype, dtype))


def _check_results(outputs: Sequence[Tensor]) -> None:
    if not outputs:
        raise ArgumentError("the function gave no array to differentiate; did it forget to return?")
    reject_complex(outputs, "the results of a sparse derivative's function", "at.jvp")


class Call:
    """The leaves of the argument, and those of the result, are laid end to end."""

    def __init__(self, fun: Func, argnums: Argnums, args: Any, kwargs: Any) -> None:
        self._fun, nest = partially(fun, argnums, args, kwargs)
        leaves, self._structure = nests.flatten_sources(nest)
        self.inputs = [differentiable(x, "a sparse derivative") for x in leaves]
        if not leaves:
            raise ArgumentError("the argument of a sparse derivative holds no array")
        reject_complex(self.inputs, "the arguments of a sparse derivative", "at.jvp")
        self.size = _size(self.inputs)
        # SciPy's sparse arrays have no half precision.
        self.dtype = np.result_type(np.float32, *[x.dtype for x in self.inputs])

    def _of_leaves(self, leaves: list[Tensor]) -> Any:
        return self._fun(self._structure.unflatten(leaves))

    def push(self, vector: Array, is_audited: bool = False) -> Array:
        tangents = _split(vector, self.inputs)
        outputs, pushed, _, _ = push_forward(self._of_leaves, self.inputs, tangents, False)
        _check_results(outputs)
        if is_audited:
            audit(pushed, self.inputs, outputs)
        pushed = [ops.zeros(y) if t is None else t for y, t in zip(outputs, pushed)]
        return _joined(pushed, self.dtype)

    def pullback(self) -> Callable[[Array], Array]:
        call = Pullback(self._of_leaves, self.inputs, "a sparse derivative", persistent=True)
        _check_results(call.outputs)
        dtype = np.result_type(self.dtype, *[y.dtype for y in call.outputs if y.dtype.kind == "f"])
        return lambda vector: _joined(call.gradients(_split(vector, call.outputs)), dtype)

    def entries(self, colouring: Colouring) -> tuple[Array, Path | None, list[Tensor]]:
        """The stored values, the path that they took, and its traced indices."""
        columns, rows, counts, places = colouring
        tracker, results = Tracker(), []
        chunk = max(_AT_ONCE // max(columns.size, rows.size, 1), 1)

        def passes(linear: Func, count: int, is_reverse: bool) -> None:
            colours, others = (rows, columns) if is_reverse else (columns, rows)

            def one(colour: Array) -> Array:
                return tracker.follow(linear, ops.cast(colours == colour, self.dtype), is_reverse)

            results.append(vmap(one, chunk_size=chunk)(np.arange(count, dtype=colours.dtype)))
            if results[-1].shape[1] != others.size:
                raise _Misfit

        try:
            if counts[0] or not counts[1]:  # with no entry, a pass still shows the path
                passes(partial(self.push, is_audited=True), max(counts[0], 1), is_reverse=False)
            if counts[1]:
                passes(self.pullback(), counts[1], is_reverse=True)
        except _Misfit:
            return None, None, []
        values = ops.getitem(_joined(results, self.dtype), places, index=())
        return values, tracker.path(), tracker.traced
