"""Constructors of the special functions' ops, and numerical tools for their kernels.

A derivative's closed form often cancels in a tail, or is 0/0 at one point. It then becomes an op of
its own with an `order` parameter: its kernel may branch on values, and its rule is the next order.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import scipy.special

from autotape._core import Op
from autotape._core.types import Array, Data, Kernel, Rule
from autotape._ops.families import elementwise
from autotape._ops.parameters import ORDER, between, takes
from autotape._ops.structure import cast
from autotape.numpy._conversion import operand
from autotape.numpy._dispatch import implements

PART = between(0, 3)  # which of several results


def special(function: Any, kernel: Kernel | None = None, /, **partials: Any) -> Op:
    """The op of one of SciPy's ufuncs, which SCIPY_ARRAY_API=1 hides inside a wrapper."""
    op = elementwise(inspect.unwrap(function), kernel, **partials)
    implements(function)(op)
    return op


def composed(function: Any) -> Callable[[Rule], Rule]:
    """Register one of SciPy's ufuncs as a composition of ops."""

    def register(implementation: Rule) -> Rule:
        implements(function, inspect.unwrap(function))(
            lambda *inputs: implementation(*map(operand, inputs))
        )
        return implementation

    return register


def several(function: Any, /, **partials: Rule | None) -> Op:
    """The op of a ufunc with several results: the parameter `part` says which it returns."""
    ufunc = inspect.unwrap(function)
    operands = takes(*[0] * ufunc.nin, part=PART)
    op = elementwise(
        ufunc.__name__, lambda *inputs, part: ufunc(*inputs)[part], operands, **partials
    )
    composed(function)(lambda *inputs: tuple(op(*inputs, part=i) for i in range(ufunc.nout)))
    return op


def behind_wrapper(name: str, implementation: Rule) -> None:
    """Register the private ufunc that a public function calls, so that SciPy's own name works."""
    if ufunc := getattr(getattr(scipy.special, "_ufuncs", None), name, None):
        implements(ufunc)(implementation)


def in_double(kernel: Rule) -> Rule:
    """Run a kernel on flat double-precision arrays of one length, without warnings."""

    def run(*operands: Data, **params: object) -> Data:
        arrays = np.broadcast_arrays(*operands)
        flat = [x.astype(complex if x.dtype.kind == "c" else float).ravel() for x in arrays]
        with np.errstate(all="ignore"):
            result = kernel(*flat, **params)
            dtype = np.result_type(*operands, 1j if result.dtype.kind == "c" else 1.0)
            return result.astype(dtype).reshape(arrays[0].shape)[()]

    return run


def derivatives(name: str, kernel: Rule, expansion: Rule | None = None) -> Op:
    """The op for all the derivatives of a function of one input, given `kernel(x, order)`."""
    op: Op = elementwise(
        name,
        in_double(kernel),
        takes(0, order=ORDER),
        x=lambda g, x, order: g * op(x, order=order + 1),
        expansion=expansion,
    )
    return op


def signed(n: Array) -> Array:
    """An order or a degree, in a type that can hold its neighbours."""
    return cast(n, np.int64) if hasattr(n, "dtype") and n.dtype.kind in "biu" else n


def falling(power: Array, count: int) -> Array:
    """What `count` derivatives of `x**power` bring down."""
    product = 1
    for k in range(count):
        product = product * (power - k)
    return product


def series(terms: Iterable[tuple[Array, Array]], x: Data, order: int) -> Data:
    """A derivative of the sum of `coefficient * x**power` over `terms`."""
    total = np.zeros_like(x)
    for coefficient, power in terms if x.size else ():
        factor = coefficient * falling(power, order)
        exponent = np.where(factor == 0, 0, power - order)
        # NumPy inverts a complex power last, by when it may have overflowed.
        total = total + factor * np.where(exponent < 0, 1 / x, x) ** np.abs(exponent)
    return total
