"""Addresses of BLAS and LAPACK routines, from the library that NumPy itself uses if possible.

The NumPy and SciPy wheels each bring an OpenBLAS with its own spinning threads. Alternating between
the two is several times as slow as staying with one.
"""

import ctypes
import importlib
from functools import cache
from typing import Any, NamedTuple

from autotape._core.types import Data, DType

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_FUNCTION = ctypes.CFUNCTYPE(None)


class Routine(NamedTuple):
    """A function with the Fortran convention: every argument is a pointer."""

    address: int
    integer: Any  # the ctypes type of its integers

    def __call__(self, *arguments: object) -> None:
        """Call it on ndarrays, one-letter `bytes` options and ints."""
        _FUNCTION(self.address)(*map(self._pointer, arguments))

    def _pointer(self, x: Data) -> Any:
        if type(x) is int:
            return ctypes.byref(self.integer(x))
        return x if type(x) is bytes else ctypes.c_void_p(x.ctypes.data)


@cache
def numpy_symbol(name: str) -> int | None:
    """The address of a symbol in the libraries that NumPy is linked to."""
    try:
        library = ctypes.CDLL(importlib.import_module("numpy.linalg._umath_linalg").__file__)
        return ctypes.cast(getattr(library, name), ctypes.c_void_p).value
    except (ImportError, OSError, AttributeError):
        return None


def thread_counter() -> int | None:
    """The address of `int count(void)`, if NumPy's BLAS is an OpenBLAS."""
    names = "scipy_openblas_get_num_threads64_ openblas_get_num_threads64_ openblas_get_num_threads"
    return next(filter(None, map(numpy_symbol, names.split())), None)


def exported(capsule: object) -> tuple[str, int]:
    """The C signature and the address of a function that a Cython module exports."""
    api, pointer, py_object = ctypes.pythonapi, ctypes.c_void_p, ctypes.py_object
    signature = ctypes.PYFUNCTYPE(pointer, py_object)(("PyCapsule_GetName", api))(capsule)
    get = ctypes.PYFUNCTYPE(pointer, py_object, pointer)(("PyCapsule_GetPointer", api))
    return ctypes.string_at(signature).decode(), get(capsule, signature)


def _scipy_symbol(name: str) -> int:
    from scipy.linalg import cython_blas, cython_lapack

    return exported((cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name])[1]


@cache
def routine(name: str, dtype: DType) -> Routine:
    """The routine, such as "gemm", for a single or double, real or complex dtype."""
    name = _PREFIXES[dtype.char] + name
    for symbol in (f"scipy_{name}_64_", f"{name}_64_", f"{name}$NEWLAPACK$ILP64"):
        if address := numpy_symbol(symbol):
            return Routine(address, ctypes.c_int64)
    return Routine(_scipy_symbol(name), ctypes.c_int32)
