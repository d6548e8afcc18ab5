"""`vmap`: one example's code, run on a whole batch by each op's batching rule."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape._autodiff.boundary import as_result, deliver, fresh, is_writable
from autotape._autodiff.wrappers import transform
from autotape._core import ArgumentError, EscapeError, Op, ShapeError, Tensor, nests
from autotape._core.adoption import counted
from autotape._core.context import Interpreter, current, using
from autotape._core.cures import diagnose
from autotape._core.execute import shape_error
from autotape._core.foreign import Answer, Foreign, at_hand, home_of, owner_of
from autotape._core.layouts import imitate
from autotape._core.op import outputs_of
from autotape._core.reading import decided, snapshot
from autotape._core.shapes import is_known, spec_of
from autotape._core.tensor import data_of, wrap
from autotape._core.types import (
    Array,
    Arrays,
    DType,
    Flags,
    Func,
    Nest,
    Params,
    Result,
    Shape,
    is_a,
)
from autotape._core.views import layout
from autotape._ops import primitives as ops
from autotape.numpy._conversion import as_tensor


class Batched(Foreign):
    """One example of `whole`, whose first axis runs over the batch."""

    __slots__ = ("dtype", "home", "owner", "shape", "whole")
    owner: "Batch"

    def __init__(self, whole: Tensor, owner: "Batch") -> None:
        self.whole, self.owner, self.home = whole, owner, home_of(whole)
        self.shape, self.dtype = whole.shape[1:], whole.dtype

    def compute(self, op: Op, values: Arrays, params: Params) -> Result:
        raise EscapeError(
            "a value from inside `vmap` was used outside it, or in another thread. Return it from "
            "the mapped function instead."
        )

    def concrete(self, action: str) -> Array:
        cause, cure = diagnose(action)
        raise EscapeError(
            f"{cause} needs one value, but under `vmap` there is one for each example. {cure}"
        )

    def decide_for_all(self, kind: Callable[[Array], Answer]) -> Answer:
        if self.owner in current().active and self.owner.size and math.prod(self.shape) == 1:
            with using(current().before(self.owner)):
                answers = ops.cast(np.ravel(self.whole), bool if kind is bool else np.int64)
                if decided(np.all(answers == answers[0]), bool, for_all=True):
                    return decided(answers[0], kind, for_all=True)
        return self.decide(kind)

    def left_behind(self) -> Array:
        """The last example, as after a loop."""
        whole = data_of(self.whole)
        whole = whole.left_behind() if isinstance(whole, Foreign) else whole
        return whole[-1] if whole is not None and len(whole) else None

    def at_hand(self) -> Array:
        return at_hand(self.whole)

    def __str__(self) -> str:
        return f"<batched {self.shape}>"


class Shared(NamedTuple):
    """What a batching rule returns for one of several results that is the same in every example."""

    value: Array


class Batch(Interpreter):
    def __init__(self, size: object) -> None:
        self.size = size

    def owns(self, x: object) -> bool:
        return owner_of(x) is self

    def example(self, whole: Array) -> Tensor:
        return counted(wrap(Batched(as_tensor(whole), self)))

    def whole(self, x: Array) -> Array:
        """The batch of which `x` is an example. Call it outside the scope."""
        return snapshot(data_of(x).whole) if self.owns(x) else ops.expand(x, (self.size, *x.shape))

    def claims(self, values: Sequence[object]) -> bool:
        return any(type(value) is Batched and value.owner is self for value in values)

    def run(self, op: Op, operands: Arrays, params: Params) -> Result:
        mapped = [self.owns(x) for x in operands]
        wholes = [data_of(x).whole if is_mapped else x for x, is_mapped in zip(operands, mapped)]
        try:
            result = op.batch(op, mapped, *wholes, **params)
        except ShapeError:  # report the shapes that the user sees
            try:
                op.infer(*map(spec_of, operands), **params)
            except ValueError as error:
                raise shape_error(op, operands, error) from None
            raise
        batched = tuple(
            snapshot(as_tensor(x.value)) if type(x) is Shared else Batched(as_tensor(x), self)
            for x in outputs_of(result)
        )
        return batched if type(result) is tuple else batched[0]


def map_flat(function: Callable[..., Sequence[Any]], mapped: Flags, operands: Arrays) -> list[Any]:
    """`function`, from arrays to a list of arrays or `None`, over the first axis of `mapped`."""
    with Batch(operands[list(mapped).index(True)].shape[0]) as batch:
        results = function(*[batch.example(x) if m else x for x, m in zip(operands, mapped)])
        results = [None if x is None else as_result(x, "a result") for x in results]
    return [None if x is None else batch.whole(x) for x in results]


def standard_basis(shape: Shape, dtype: DType) -> tuple[int, Callable[[Array], Array]]:
    """The number of elements, and a function from `i` to the array with a one at the `i`th."""
    count = operator.index(math.prod(shape))
    return count, lambda i: ops.reshape(ops.cast(np.arange(count) == i, dtype), shape=shape)


def _axes_for(
    axes: object, nest: Nest, what: str, flatten_shared: Func
) -> tuple[list[Any], list[int | None], nests.Structure]:
    """The leaves of `nest`, an axis for each from the prefix `axes`, and their structure."""
    if axes is None or is_a(axes, int | np.integer):
        leaves, structure = flatten_shared(nest) if axes is None else nests.flatten(nest)
        return leaves, [None if axes is None else int(axes)] * len(leaves), structure
    children, prefix = nests.flatten_until(axes, lambda x: x is not axes)
    if prefix.is_leaf():
        raise ArgumentError(f"{what} must hold integers or None, not {axes!r}")
    parts = nests.flatten_like(prefix, nest, f"to match {what}, the values")
    found = [_axes_for(*pair, what, flatten_shared) for pair in zip(children, parts)]
    structures = (structure for _, _, structure in found)
    top = nests.flatten_until(nest, lambda x: x is not nest)[1]
    return (
        [x for leaves, _, _ in found for x in leaves],
        [axis for _, axes, _ in found for axis in axes],
        top.transform(None, lambda leaf: next(structures)),
    )


def _checked_axis(axis: int, ndim: int, what: str) -> int:
    if not -ndim <= axis < ndim:
        raise ShapeError(
            f"{what} has axis {axis} for a value with {ndim} dimensions. For a value that all "
            f"examples share, put None in {what}."
        )
    return axis


@transform
def vmap(fun: Func, in_axes: Any = 0, out_axes: Any = 0, *, chunk_size: int | None = None) -> Func:
    """`fun` applied to each example of a batch, with one op for all of them.

    `in_axes` says which axis of each positional argument runs over the batch, or `None` for an
    argument that all share; keyword arguments are mapped over axis 0. `out_axes` says where that
    axis goes in the results. Each may be a prefix of the nest that it describes. `chunk_size`
    bounds memory by running that many examples at a time.

    >>> at.vmap(lambda row: row @ row)(np.array([[1.0, 2.0], [3.0, 4.0]]))
    array([ 5., 25.])
    """
    if chunk_size is not None and chunk_size < 1:
        raise ArgumentError(f"chunk_size must be at least 1, not {chunk_size}")

    def mapped(*args: object, **kwargs: object) -> Nest:
        leaves, axes, structure = _axes_for(
            (in_axes, 0), (args, kwargs), "in_axes", nests.flatten_objects
        )
        wholes = {i: fresh(leaves[i]) for i, axis in enumerate(axes) if axis is not None}
        for i, x in wholes.items():
            wholes[i] = ops.move_axis(x, _checked_axis(axes[i] or 0, x.ndim, "in_axes"), 0)
        sizes = [x.shape[0] for x in wholes.values()]
        if not sizes or any(size != sizes[0] for size in sizes):
            raise ShapeError(f"vmap needs mapped axes of one length, but their lengths are {sizes}")

        def run(parts: dict[int, Tensor]) -> tuple[list[Any], Any, list[int | None]]:
            with Batch(next(iter(parts.values())).shape[0]) as batch:
                args, kwargs = structure.unflatten(
                    _example(batch, parts[i], leaves[i], axes[i]) if i in parts else _shared(x)
                    for i, x in enumerate(leaves)
                )
                result = fun(*args, **kwargs)
                outputs, places, shape = _axes_for(out_axes, result, "out_axes", nests.flatten)
                outputs = [as_result(x, "the result of a mapped function") for x in outputs]
            if any(batch.owns(x) for x, axis in zip(outputs, places) if axis is None):
                raise ArgumentError("out_axes is None for a result that differs between examples")
            return (
                [x if a is None else batch.whole(x) for x, a in zip(outputs, places)],
                shape,
                places,
            )

        if chunk_size is None or sizes[0] <= chunk_size:
            outputs, shape, places = run(wholes)
        else:
            cuts = [(slice(i, i + chunk_size),) for i in range(0, sizes[0], chunk_size)]
            runs = [run({i: ops.getitem(x, index=cut) for i, x in wholes.items()}) for cut in cuts]
            _, shape, places = runs[0]
            pieces = zip(*[outputs for outputs, _, _ in runs])
            outputs = [p[0] if axis is None else ops.join(p, 0) for p, axis in zip(pieces, places)]
        outputs = [
            x if axis is None else ops.move_axis(x, 0, _checked_axis(axis, x.ndim, "out_axes"))
            for x, axis in zip(outputs, places)
        ]
        return shape.unflatten(deliver(outputs, leaves))

    return mapped


def _example(batch: Batch, part: Tensor, given: Array, axis: Any) -> Tensor:
    """An example of `part`, laid out as those of the argument `given` are."""
    example = batch.example(part)
    if not example.ndim or not is_known(part.shape) or not part.size:
        return example
    whole = layout(given)
    return imitate(example, None if whole is None else np.moveaxis(whole, axis, 0)[0])


def _shared(x: Any) -> Any:
    """An argument that is not mapped. Arrays become tensors, which batched integers can index."""
    return fresh(x) if is_writable(x) and x.dtype.kind in "biufc" else x
