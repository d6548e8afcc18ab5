"""SciPy's special functions, called through its C API, `scipy.special.cython_special`.

They are the code of the ufuncs themselves, and are declared to need no GIL.
"""

import inspect
import re
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from autotape._backends.native.ir import Val
from autotape._kernels.blas import exported

_DOUBLE = np.dtype(np.float64)


def _call(address: int, *operands: Val) -> Val:
    x, wide = operands[0], [operand.cast(_DOUBLE) for operand in operands]

    def lane(i: int) -> Val:
        arguments = ", ".join([*[str(operand.lane(i)) for operand in wide], "i32 0"])
        return x.code.value(f"call double inttoptr (i64 {address} to ptr)({arguments})", _DOUBLE)

    return x.code.vector([*map(lane, range(x.lanes))]).cast(x.dtype)


@cache
def from_scipy(ufunc: np.ufunc) -> Callable[..., Val] | None:
    """What emits a call of one of SciPy's ufuncs on real floats, if it exports that."""
    from scipy import special
    from scipy.special import cython_special

    name = ufunc.__name__
    if any(set(loop) & set("ilqp") for loop in ufunc.types):
        return None  # it has other code for an integer, which would come here as a float
    if inspect.unwrap(getattr(special, name, print)) is not ufunc:
        return None
    # Cython numbers the overloads, and gives each function a last argument of its own.
    wanted = f"double ({'double, ' * ufunc.nin}int __pyx_skip_dispatch)"
    for symbol, capsule in cython_special.__pyx_capi__.items():
        if re.fullmatch(rf"(__pyx_fuse_\d(_\d)*)?{name}", symbol):
            signature, address = exported(capsule)
            if signature == wanted:
                return partial(_call, address)
    return None
