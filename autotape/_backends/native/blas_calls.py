"""LLVM IR that calls BLAS and LAPACK, where they can do what our own kernels cannot."""

import math
import platform

import numpy as np

from autotape._backends.native.jit import pointer_to
from autotape._backends.native.sources import Shape
from autotape._backends.native.stacks import Matrix
from autotape._backends.native.threads import PARTS, usable_cores
from autotape._kernels.blas import routine

_LARGE = 1 << 25  # multiplications; below it, BLAS's threads cost ours more than they gain


def is_for_blas(sizes: Shape) -> bool:
    """It may have more threads than we do, and on other processors than x86 a matrix unit."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return math.prod(sizes) >= _LARGE and (usable_cores() > PARTS or not is_x86)


def blas_layout(shape: Shape, strides: Shape) -> tuple[bool, int] | None:
    """Whether BLAS must transpose such a matrix, and its leading dimension, if it can take it."""
    (rows, columns), (down, across) = shape[-2:], strides[-2:]
    if across == 1 and down >= columns:
        return False, down
    return (True, across) if down == 1 and across >= rows else None


def _call(name: str, like: Matrix, *arguments: Matrix | bytes | int | float) -> None:
    """As in Fortran, each argument is a pointer."""
    code, function = like.code, routine(name, like.dtype)
    dtypes = {bytes: np.dtype(np.uint8), int: np.dtype(function.integer), float: like.dtype}

    def pointer(x: Matrix | bytes | int | float) -> str:
        if isinstance(x, Matrix):
            return x.pointer
        cell = code.local(dtypes[type(x)], 1)
        code.store(cell, code.literal(ord(x) if type(x) is bytes else x, dtypes[type(x)]))
        return cell

    pointers = ", ".join([f"ptr {pointer(x)}" for x in arguments])
    code.lines.append(f"call void {pointer_to(function.address)}({pointers})")


def gemm(a: Matrix, b: Matrix, c: Matrix) -> None:
    """BLAS reads columns, so it is asked for `c.T = b.T @ a.T`."""
    (m, k), n = a.shape, b.shape[1]
    layouts = [blas_layout(x.shape, x.strides) for x in (a, b)]
    (turn_a, lead_a), (turn_b, lead_b) = filter(None, layouts)
    turns = [b"T" if turn else b"N" for turn in (turn_b, turn_a)]
    _call("gemm", c, *turns, n, m, k, 1.0, b, lead_b, a, lead_a, 0.0, c, n)


def getrf(a: Matrix, swaps: Matrix) -> None:
    """In place, on a matrix whose columns are contiguous. So it pivots as an eager call does."""
    _call("getrf", a, *a.shape, a, a.strides[1], swaps, 0)
