"""Large products as calls of BLAS, on machines where it can do what `products` cannot."""

import math
import platform

import numpy as np

from autotape._backends.native.sources import Shape
from autotape._backends.native.stacks import Matrix
from autotape._backends.native.threads import PARTS, usable_cores
from autotape._core.types import DTypeLike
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


def gemm(a: Matrix, b: Matrix, c: Matrix) -> None:
    code, function, (m, k), n = c.code, routine("gemm", c.dtype), a.shape, b.shape[1]
    (turn_a, lead_a), (turn_b, lead_b) = filter(
        None, [blas_layout(x.shape, x.strides) for x in (a, b)]
    )

    def cell(number: object, dtype: DTypeLike = function.integer) -> str:
        code.store(pointer := code.local(np.dtype(dtype), 1), code.literal(number, np.dtype(dtype)))
        return pointer

    # BLAS reads columns, so it is asked for c.T = b.T @ a.T.
    arguments = [cell(ord("T" if turn else "N"), np.uint8) for turn in (turn_b, turn_a)]
    arguments += [cell(n), cell(m), cell(k), cell(1, c.dtype), b.pointer, cell(lead_b)]
    arguments += [a.pointer, cell(lead_a), cell(0, c.dtype), c.pointer, cell(n)]
    address = code.temporary(f"inttoptr i64 {function.address} to ptr")
    code.lines.append(f"call void {address}({', '.join(f'ptr {x}' for x in arguments)})")
