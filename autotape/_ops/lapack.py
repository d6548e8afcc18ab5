"""What LAPACK takes and returns, and calling it on each matrix of a stack."""

from typing import Any

import numpy as np

from autotape._core import Spec
from autotape._core.op import outputs_of
from autotape._core.types import Array, Data, DType


def linalg_dtype(*dtypes: DType) -> DType:
    """The dtype in which `np.linalg` answers."""
    return np.result_type(*[dtype if dtype.kind in "fc" else float for dtype in dtypes])


def real_dtype(dtype: DType) -> DType:
    return np.finfo(linalg_dtype(dtype)).dtype


def epsilon(x: Array) -> float:
    return float(np.finfo(linalg_dtype(x.dtype)).eps)


def check_matrices(a: Spec) -> None:
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"expected matrices, not shape {a.shape}")


def check_square(a: Spec) -> None:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"expected square matrices, not shape {a.shape}")


def with_scipy(name: str, specs: object, *stacks: Any, **options: object) -> Data:
    """A kernel: a function of `scipy.linalg` on each matrix, whose results have `specs`."""
    from scipy import linalg

    stack = np.broadcast_shapes(*[x.shape[:-2] for x in stacks])
    dtype = linalg_dtype(*[x.dtype for x in stacks])
    inputs = [np.broadcast_to(np.asarray(x, dtype), stack + x.shape[-2:]) for x in stacks]
    results = tuple(np.empty(*spec) for spec in outputs_of(specs))
    for at in np.ndindex(stack) if results[0].size else ():
        # Some of SciPy's compiled code refuses read-only arrays.
        parts = getattr(linalg, name)(*[x[at].copy() for x in inputs], **options)
        for result, part in zip(results, outputs_of(parts)):
            result[at] = part
    return results if type(specs) is tuple else results[0]
