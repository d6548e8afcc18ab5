"""Questions about values and dtypes. Those about values answer with a boolean tensor."""

from typing import Any

import numpy as np

from autotape._core import ShapeError, Tensor
from autotape._core.shapes import broadcast_shapes
from autotape._core.types import Array
from autotape._core.views import is_scalar
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, operand
from autotape.numpy._dispatch import implements

implements(np.iscomplexobj)(lambda x: array(x).dtype.kind == "c")
implements(np.isrealobj)(lambda x: array(x).dtype.kind != "c")
implements(np.iscomplex)(lambda x: ops.imag(array(x)) != 0)
implements(np.isreal)(lambda x: ops.imag(array(x)) == 0)
implements(np.isposinf)(lambda x: ops.isinf(array(x)) & ~ops.signbit(array(x)))
implements(np.isneginf)(lambda x: ops.isinf(array(x)) & ops.signbit(array(x)))
implements(np.isscalar)(lambda element: type(element) is Tensor and is_scalar(element))


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    return ops.isclose(*map(operand, (a, b, rtol, atol)), equal_nan=bool(equal_nan))


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    return np.all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Array:
    a1, a2 = array(a1), array(a2)
    if a1.shape != a2.shape:
        return False
    return np.all((a1 == a2) | (ops.isnan(a1) & ops.isnan(a2)) if equal_nan else a1 == a2)


@implements(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Array:
    a1, a2 = array(a1), array(a2)
    try:
        broadcast_shapes(a1.shape, a2.shape)
    except ShapeError:
        return False
    return np.all(a1 == a2)
