"""`scipy.fft`: NumPy's transforms under SciPy's names, and the cosine and sine transforms."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import fft

from autotape._core import ArgumentError
from autotape._core.hooks import FUNCTIONS
from autotape._core.types import Array, ArrayLike, AxisLike
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.numpy._dispatch import implements
from autotape.numpy._fourier import checked_norm, lengths_and_axes
from autotape.scipy._binding import stands_for


def _listed(x: Array) -> Any:
    return None if x is None else np.atleast_1d(x).tolist()


def _register_fourier(name: str) -> None:
    ours, register = FUNCTIONS[getattr(np.fft, name)], stands_for(getattr(fft, name))
    default = (-2, -1) if name.endswith("2") else None
    if name.endswith("fft"):
        register(lambda x, n=None, axis=-1, norm=None: ours(x, n, axis, norm))
    else:
        register(
            lambda x, s=None, axes=default, norm=None: ours(x, _listed(s), _listed(axes), norm)
        )


def _register_trigonometric(kind: str, is_inverse: bool) -> None:
    name = "i" * is_inverse + kind

    @stands_for(getattr(fft, name))
    def one(
        x: ArrayLike,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        orthogonalize: object = None,
    ) -> Array:
        if type not in ops.TRANSPOSED_TYPE:
            raise ArgumentError(f"type must be 1, 2, 3 or 4, not {type!r}")
        x, norm = array(x), checked_norm(norm)
        x, axis = (
            ops.cast(x, ops.linalg_dtype(x.dtype)),
            normalize_axis_index(axis, x.ndim) - x.ndim,
        )
        if n is not None:
            x = ops.resized(x, n, *x.shape[axis:][1:])
        if is_inverse:
            type, norm = ops.TRANSPOSED_TYPE[type], ops.OPPOSITE_NORM[norm]
        period = 2 * (int(x.shape[axis]) + (0 if type > 1 else -1 if kind == "dct" else 1))
        scale = period ** {"backward": 0, "ortho": -0.5, "forward": -1}[norm]
        if norm == "ortho" if orthogonalize is None else orthogonalize:
            x = x / np.sqrt(ops.end_weights(x, kind, type, axis))
            scale = scale * np.sqrt(ops.end_weights(x, kind, ops.TRANSPOSED_TYPE[type], axis))
        return ops.trigonometric(x, kind=kind, type=type, axis=axis) * scale

    @stands_for(getattr(fft, name + "n"))
    def many(
        x: Array,
        type: int = 2,
        s: Any = None,
        axes: AxisLike = None,
        norm: object = None,
        orthogonalize: object = None,
    ) -> Array:
        for n, axis in lengths_and_axes(array(x), _listed(s), _listed(axes)):
            x = one(x, type, n, axis, norm, orthogonalize)
        return x


for _function in (fft.fft, fft.ifft, fft.rfft, fft.irfft):
    for _suffix in ("", "2", "n"):
        _register_fourier(_function.__name__ + _suffix)
for _name in ("hfft", "ihfft"):
    _register_fourier(_name)
for _name in ("fftshift", "ifftshift"):
    implements(getattr(fft, _name))(FUNCTIONS[getattr(np.fft, _name)])
for _name in ("dct", "dst"):
    _register_trigonometric(_name, is_inverse=False)
    _register_trigonometric(_name, is_inverse=True)
