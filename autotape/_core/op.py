"""`Op`: everything that autotape knows about one primitive."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from autotape._core.shapes import Spec
from autotape._core.tensor import Handle, Tensor
from autotape._core.types import Array, Jvp, Kernel, Params, Result, Rule, Saves, Vjp

ParamTest: TypeAlias = Callable[[Any, Sequence[Spec]], object]  # of a value, given the operands


class Takes(NamedTuple):
    """The operands and parameters that an op is safe with, which a saved function is held to."""

    ranks: tuple[int, ...]  # the least of each operand
    is_variadic: bool  # any number of operands may follow those
    params: Mapping[str, ParamTest]
    fits: Callable[..., object] | None  # (*specs, **params), for what the shape rule assumes


def save_nothing(wanted: int) -> Saves:
    return 0, False


class Runnable:
    """The fields of `Op` that running and recording read, laid out for the compiled core."""

    __slots__ = (
        "activation", "elementwise", "hazards", "is_cheap", "jvp", "kernel", "rearranges", "routes",
        "saves", "takes_masks", "tuned", "ufunc", "vjp",
    )  # fmt: skip
    kernel: Kernel

    def __call__(self, *operands: Array, **params: object) -> Result:
        for operand in operands:
            if isinstance(operand, Handle):
                return Tensor._execute(self, operands, params)
        return self.kernel(*operands, **params)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Op(Runnable):
    """A primitive. Operands are arrays and are positional; parameters are static keywords.

    `vjp(g, wanted, out, inputs, params)` is the plain transpose of `jvp(tangents, out, inputs,
    params)`: tapes conjugate once, at either end of the sweep. `wanted` has a bit set for each
    input that needs a cotangent. A rule receives raw arrays when nothing else is recording and
    tensors otherwise; an input that `saves` did not ask for arrives as its `TapeTensor` or as
    `None`. Both may return `None` for zero, and values that still have to be broadcast, summed or
    cast to fit. With only one of the two, the other is derived from it; with neither, the op is
    piecewise constant.
    """

    name: str
    kernel: Kernel = field()  # (*arrays, **params); never changes its arguments
    takes: Takes | None  # `None` if it cannot be saved
    _: KW_ONLY
    infer: Rule  # (*specs, **params) -> Spec, or a tuple of them
    batch: Rule  # (op, mapped, *operands, **params); batch axes come first
    vjp: Vjp | None = None
    jvp: Jvp | None = None
    saves: Callable[[int], Saves] = lambda wanted: (-1, True)

    # Other ways to compute it.
    ufunc: np.ufunc | None = None  # that `kernel` stands for
    in_place: Kernel | None = None  # as `kernel`, but reuses its first argument
    tuned: Callable[..., Kernel | None] | None = None  # a faster kernel for some large shapes
    # (*operands, **params) -> its value on real numbers, from other ops and with no branch on
    # values, for a compiler that has no code for it; or `None`.
    expansion: Rule | None = None
    # It runs only at once and on NumPy data. Traces, `vmap`, devices and monitors see its expansion
    # instead, so it needs no `infer` or `batch`, and no saved function holds it.
    is_shortcut: bool = False

    # Traits, which the sweep, the passes and the backends ask about.
    elementwise: bool = False  # broadcasts its operands, and works on each element alone
    rearranges: bool = False  # each element of the result is one of the first operand's
    routes: bool = False  # each element of the result is a plain sum of the operands' elements
    marker: bool = False  # returns its first operands; matters only to derivatives or layout
    allocates: bool = False  # its result never shares memory with an operand
    reorders: bool = False  # its result may be out of C order although its operands are in it
    is_cheap: bool = False  # an element costs less to compute than to fetch from memory
    bilinear: bool = False  # so its rules are continuous in what they save
    activation: bool = False  # worth computing again from what its rule saves anyway
    jumps: bool = False  # its floating-point result is not continuous
    compares: bool = False  # so a Python integer need not fit the other operand's dtype
    keeps_nan: bool = False  # each element of the result that depends on a NaN is NaN
    keeps_weak: bool = False  # on Python numbers, Python's own operator gives a Python number
    effect: bool = False  # never pruned, folded, merged or reordered
    checks: bool = False  # its only effect is to raise, so it may run twice
    volatile: bool = False  # the user's code: never folded or merged, but pruned if unused
    transfers: bool = False  # copies between devices; to the parameter `target`, or the host
    takes_masks: bool = False  # its `vjp` takes `Masked` cotangents as they are
    # Where zero times infinity is zero; see `hazards.py`. An op that carries graphs has their
    # hazards; both its rules take masks, and all the hazards so far as the parameter `hazards`.
    hazards: Callable[..., int] | None = None  # (*operands, **params) -> how a slope is infinite
    flat: Rule | None = None  # (i, wanted, out, *operands) -> zero where operand i has no effect
    turns: Rule | None = None  # (*operands) -> zero at a point about which it is symmetric
    # (*models, **params) -> an array in the memory order of the result; see `orders.py`
    layout: Rule | None = None
    # (*operands) -> a mask of the result's elements whose derivative warns if it is used
    ambiguous: Rule | None = None
    # A name that it has in older files -> its parameters, from (*specs, **the older parameters)
    formerly: Mapping[str, Callable[..., Params]] | None = None

    @property
    def passes_masks(self) -> bool:
        """Whether one can tell which elements of its operands go into which of its result."""
        return self.elementwise or self.rearranges or self.routes

    def __repr__(self) -> str:
        return f"<op {self.name}>"


OPS: dict[str, Op] = {}


def declare(name: str, kernel: Kernel, takes: Takes | None, **fields: Any) -> Op:
    """An op that a saved function can find by its name."""
    op = Op(name, kernel, takes, **fields)
    for known_as in () if op.is_shortcut else (name, *(op.formerly or ())):
        if OPS.setdefault(known_as, op) is not op:
            raise ValueError(f"there are two ops named {known_as!r}")
    return op


def outputs_of(result: Result) -> tuple[Array, ...]:
    """An op's one or many results, or their specs, as a tuple."""
    return result if type(result) is tuple else (result,)
