"""`cond`, `scan` and `while_loop`: plain Python when they can be, and one op when they must."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape._autodiff.boundary import as_result, deliver, fresh, is_writable
from autotape._autodiff.custom import recompute_grad
from autotape._compiler import control_ops as ops
from autotape._compiler.tracing import Trace, is_tracing
from autotape._core import ArgumentError, ShapeError, Tensor, nests
from autotape._core.foreign import is_weak, owner_of
from autotape._core.orders import UNKNOWN, order_of, set_order
from autotape._core.reading import snapshot
from autotape._core.shapes import UnknownDimension, dtype_of
from autotape._core.types import Array, DType, Nest, Order
from autotape._ops.indexing import getitem
from autotape._ops.joining import join
from autotape._ops.linear import reshape
from autotape._ops.structure import cast
from autotape.numpy._conversion import array

Function = Callable[..., Any]


def _predicate(x: Any, what: str) -> Array:
    x = array(x)
    if x.size != 1:
        raise ShapeError(f"{what} must be one boolean, but has shape {x.shape}")
    return cast(reshape(x, shape=()) if x.shape else x, bool)


def _is_undecided(predicate: Array) -> bool:
    return owner_of(predicate) is not None


def _leaves(nest: Nest, what: str) -> tuple[list[Tensor], nests.Structure]:
    leaves, structure = nests.flatten(nest)
    return [as_result(x, what) for x in leaves], structure


def _own(x: object) -> Any:
    return fresh(x) if is_writable(x) else x


class _Orders:
    """The memory orders of results: known if every branch or iteration gives the same."""

    def __init__(self) -> None:
        self._seen: list[list[Order]] = []

    def note(self, values: Sequence[Array]) -> Any:
        self._seen.append(list(map(order_of, values)))
        return values

    def give(self, results: Sequence[Array]) -> list[Array]:
        orders = [set(column) for column in zip(*self._seen)]
        return [
            set_order(snapshot(x), UNKNOWN if len(found) > 1 else found.pop())
            if isinstance(x, Tensor)
            else x
            for x, found in zip(results, orders, strict=True)
        ]


def cond(pred: object, true_fun: Function, false_fun: Function, *operands: object) -> Any:
    """`true_fun(*operands)` if `pred` holds, else `false_fun(*operands)`.

    Unlike `if`, it is part of a compiled graph and works under `vmap`. There both functions are
    traced, and must give results of the same structure, shapes and dtypes.

    >>> at.cond(True, np.exp, np.negative, 0.0)
    np.float64(1.0)
    """
    predicate = _predicate(pred, "the predicate of cond")
    given, shape = nests.flatten_objects(operands)
    structures: list[nests.Structure] = []
    seen: list[list[Any]] = []  # the leaves of each result so far

    def flat(function: Function) -> list[Tensor]:
        result = function(*shape.unflatten(map(_own, given)))
        structures.append(nests.flatten(result)[1])
        leaves = nests.flatten_like(structures[0], result, "the result of each branch")
        seen.append(leaves)
        arrays = [as_result(x, "the result of a branch") for x in leaves]
        if len(seen) == 1:
            return arrays
        # A Python number takes the dtype of its counterpart, for which the first branch runs again.
        if len(seen) == 2 and any(_adapts(a, b.dtype) for a, b in zip(seen[0], arrays)):
            raise ops.Unsettled
        dtypes = [dtype_of(x) for x in seen[-2]]
        return [cast(x, d) if _adapts(leaf, d) else x for leaf, x, d in zip(leaves, arrays, dtypes)]

    if _is_undecided(predicate) or (is_tracing() and isinstance(predicate, Tensor)):
        orders = _Orders()
        branches = (lambda: orders.note(flat(true_fun))), (lambda: orders.note(flat(false_fun)))
        results = orders.give(ops.settled(lambda: ops.branch(predicate, *branches)))
    else:
        results = flat(true_fun if predicate else false_fun)
    return structures[0].unflatten(deliver(results, [pred, *given]))


class _State:
    """What a loop carries. A Python number in it takes the dtype that the body gives it."""

    def __init__(self, initial: object, body: Callable[[Any], Any]) -> None:
        leaves, self.structure = nests.flatten(initial)
        self.start = [as_result(x, "the initial state of a loop") for x in leaves]
        self.fits = [False] * len(leaves)  # the body keeps the dtype, if numbers are Python's
        weak = list(map(is_weak, leaves))
        while any(weak) and (new := self._probe(body, weak)) is not None:
            before = weak, [x.dtype for x in self.start]
            self.start = [
                cast(x, _joined(x, dtype_of(y))) if w else x
                for x, y, w in zip(self.start, new, weak)
            ]
            self.fits = [x.dtype == dtype_of(y) for x, y in zip(self.start, new)]
            weak = [w and is_weak(y) for w, y in zip(weak, new)]
            if before == (weak, [x.dtype for x in self.start]):
                break

    def _probe(self, body: Callable[[Any], Any], weak: Sequence[bool]) -> list[Any] | None:
        """The next state, as symbols of which only the dtypes are of use."""
        try:
            with (trace := Trace()).alone(), trace:
                state = self.structure.unflatten(map(trace.argument, self.start, weak))
                return [x if is_weak(x) else array(x) for x in self._leaves(body(state))]
        except Exception:  # an eager body need not be traceable, and a real fault will recur
            return None

    def _leaves(self, state: object) -> list[Any]:
        return nests.flatten_like(self.structure, state, "the state that a loop body returns")

    def nest(self, values: Sequence[Array]) -> Any:
        return self.structure.unflatten(map(fresh, values))

    def flat(self, state: object) -> list[Array]:
        new = []
        for leaf, old, fits in zip(self._leaves(state), self.start, self.fits):
            x = as_result(leaf, "the state of a loop")
            casts = (fits and x.dtype.kind == old.dtype.kind) or _adapts(leaf, old.dtype)
            new.append(cast(x, old.dtype) if casts else x)
        ops.check_alike(new, self.start, "a loop body must return a state like the one it took")
        return new


def _joined(number: object, dtype: DType) -> DType:
    """The dtype that NumPy gives to a Python number together with an array of `dtype`."""
    return np.result_type(dtype_of(number).type(0).item(), dtype)


def _adapts(x: object, dtype: DType) -> bool:
    """Whether `x` is a Python number that has another dtype, and can take this one."""
    return is_weak(x) and dtype_of(x) != dtype and _joined(x, dtype) == dtype


def while_loop(cond_fun: Function, body_fun: Function, init_val: object) -> Any:
    """Apply `body_fun` to a state for as long as `cond_fun` holds of it.

    The state is a nest whose shapes and dtypes stay the same. The loop is differentiable in both
    modes, also when it is compiled and its length is not known.

    >>> at.while_loop(lambda x: x < 100, lambda x: 3 * x, 1.0)
    np.float64(243.0)
    """
    state = _State(init_val, body_fun)

    def test(*values: Array) -> Array:
        return _predicate(cond_fun(state.nest(values)), "the condition of while_loop")

    def step(*values: Array) -> list[Array]:
        return state.flat(body_fun(state.nest(values)))

    values: list[Array] = list(state.start)
    while True:
        if is_tracing() or _is_undecided(goes_on := test(*values)):
            values = _repeat(test, step, values)
            break
        if not goes_on:
            break
        values = step(*values)
    return state.structure.unflatten(deliver(values, nests.flatten(init_val)[0]))


def _repeat(test: Function, step: Function, start: list[Array]) -> list[Array]:
    orders = _Orders()
    return orders.give(
        ops.repeat_while(test, lambda *xs: orders.note(step(*xs)), orders.note(start))
    )


def _traced_loop(
    body: ops.Body, start: Any, xs: Any, length: Any, reverse: bool, budget: int | None = None
) -> Any:
    carried, stacked = _Orders(), _Orders()

    def noting(carry: Any, x: Any) -> Any:
        carry, ys = body(carry, x)
        stacked.note([None] * len(ys))  # a stack is in C order only if its rows are
        return carried.note(carry), stacked.note(ys)

    carry, ys = ops.scan(noting, carried.note(start), xs, length, reverse, budget)
    return carried.give(carry), stacked.give(ys)


def _loop(body: ops.Body, carry: Any, xs: Any, length: Any, reverse: bool) -> Any:
    if is_tracing() or not length:
        return _traced_loop(body, carry, xs, length, reverse)
    rows: list[Any] = []
    for i in range(length)[:: -1 if reverse else 1]:
        carry, ys = body(carry, [getitem(x, index=(i,)) for x in xs])
        ops.check_alike(ys, rows[0] if rows else ys, "each iteration must give like results")
        rows.append(ys)
    columns = zip(*(rows[::-1] if reverse else rows))
    return carry, [join([reshape(y, shape=(1, *y.shape)) for y in ys], 0) for ys in columns]


def _checkpointed(body: ops.Body, carry: Any, xs: Any, length: int, reverse: bool) -> Any:
    """A loop over segments: the backward pass keeps their starts, and one segment at a time."""
    if is_tracing():
        return _traced_loop(body, carry, xs, length, reverse, budget=0)
    size = math.isqrt(length)
    count, rest = divmod(length, size)

    def segment(carry: object, xs: object) -> Any:
        return _loop(body, carry, xs, size, reverse)

    def whole_segments(carry: object, xs: Any) -> Any:
        xs = [reshape(x, shape=(count, size, *x.shape[1:])) for x in xs]
        carry, ys = _loop(recompute_grad(segment), carry, xs, count, reverse)
        return carry, [reshape(y, shape=(count * size, *y.shape[2:])) for y in ys]

    if not rest:
        return whole_segments(carry, xs)
    first, last = slice(length - rest), slice(length - rest, None)
    if reverse:
        first, last = slice(rest, None), slice(rest)
    carry, early = whole_segments(carry, [getitem(x, index=(first,)) for x in xs])
    carry, late = _loop(body, carry, [getitem(x, index=(last,)) for x in xs], rest, reverse)
    return carry, [join(pair[::-1] if reverse else pair, 0) for pair in zip(early, late)]


def scan(
    f: Function,
    init: object,
    xs: object = None,
    length: int | None = None,
    reverse: bool = False,
    *,
    checkpoint: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`; return the last carry and all `y`.

    `init`, `xs` and `y` are nests, and with no `xs` there are `length` iterations. A compiled
    function traces `f` once, however long the loop. With `checkpoint`, the gradient takes memory in
    proportion to the square root of the length, and one more forward pass.

    >>> at.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    rows, x_structure = _leaves(xs, "xs")
    lengths: list[Any] = [x.shape[0] if x.shape else None for x in rows]
    if length is not None:
        lengths.append(length if isinstance(length, UnknownDimension) else operator.index(length))
    if not lengths or any(n is None or n != lengths[0] for n in lengths):
        raise ShapeError(
            "scan needs one length, from the first axis of each of `xs` or from `length`, but "
            f"has {lengths}"
        )
    if length is not None and lengths[-1] < 0:
        raise ShapeError(f"scan needs one length that is not negative, but has {length}")
    y_structures: list[nests.Structure] = []

    def call(carry: object, x: Sequence[Array]) -> Any:
        result = f(carry, x_structure.unflatten(map(fresh, x)))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ArgumentError("the function that scan runs must return a pair (carry, y)")
        return result

    def body(carry: Sequence[Array], x: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        carry, y = call(state.nest(carry), x)
        ys, structure = _leaves(y, "the `y` of scan")
        if y_structures and structure != y_structures[0]:
            raise ShapeError("each iteration of scan must give a `y` of the same structure")
        y_structures[:] = [structure]
        return state.flat(carry), ys

    state = _State(init, lambda c: call(c, [getitem(x, np.intp(0), index=()) for x in rows])[0])
    run = _checkpointed if checkpoint and lengths[0] > 3 else _loop
    carry, ys = run(body, state.start, rows, lengths[0], bool(reverse))
    results = deliver([*carry, *ys], nests.flatten((init, xs))[0])
    carry, ys = results[: len(carry)], results[len(carry) :]
    return state.structure.unflatten(carry), y_structures[0].unflatten(ys)
