"""Tape-based automatic differentiation for NumPy code."""

import importlib as _importlib
import typing as _typing

from autotape import _array_api, _fusing, numpy, random, scipy  # noqa: F401 (two only plug in)
from autotape._autodiff.accumulator import ForwardAccumulator
from autotape._autodiff.batching import vmap
from autotape._autodiff.custom import custom_gradient, custom_jvp, recompute_grad
from autotape._autodiff.tape import GradientTape, OpTapeEntry
from autotape._autodiff.transforms import (
    grad,
    hessian,
    hvp,
    jacfwd,
    jacrev,
    jvp,
    value_and_grad,
    vjp,
)
from autotape._compiler import display as _display  # noqa: F401 (how tapes and graphs are shown)
from autotape._compiler.control import cond, scan, while_loop
from autotape._core import AutotapeError, AutotapeWarning, Tensor, Variable
from autotape._core.hooks import hooks as _hooks
from autotape._core.indexed_slices import IndexedSlices
from autotape._core.links import TapeTensor
from autotape.numpy._conversion import stop_gradient, tensor

if _typing.TYPE_CHECKING:
    from autotape import distributed, graph, io, nn, optim, runtime, testing
    from autotape._adoption.adopt import adopt
    from autotape._function.foreign_code import numpy_function
    from autotape._function.function import function
    from autotape._models import ravel, variables
    from autotape._sparsity.derivatives import (
        hessian_sparsity,
        jacobian_sparsity,
        sparse_hessian,
        sparse_jacobian,
    )

_LOADED_ON_USE = ("distributed", "graph", "io", "nn", "optim", "runtime", "testing")
# The compiler alone would add a third to the time of this import.
_HOMES = {
    "adopt": "_adoption.adopt",
    "function": "_function.function",
    "hessian_sparsity": "_sparsity.derivatives",
    "jacobian_sparsity": "_sparsity.derivatives",
    "numpy_function": "_function.foreign_code",
    "ravel": "_models",
    "sparse_hessian": "_sparsity.derivatives",
    "sparse_jacobian": "_sparsity.derivatives",
    "variables": "_models",
}


def _later(module: str, name: str) -> _typing.Any:
    return lambda *args: getattr(_importlib.import_module(f"{__name__}.{module}"), name)(*args)


_hooks.compiled = _later("_backends.numpy_backend", "compile_traced")
_hooks.to_device = _later("_devices.placement", "to_device")
_hooks.accelerator = _later("_backends", "accelerator_named")
# What other libraries call things.
_OTHER_NAMES = {
    "array": "at.tensor",
    "checkpoint": "at.recompute_grad",
    "constant": "at.tensor",
    "custom_vjp": "at.custom_gradient",
    "jacobian": "at.jacrev or at.jacfwd",
    "jit": "at.function",
}

__all__ = [
    "AutotapeError",
    "AutotapeWarning",
    "ForwardAccumulator",
    "GradientTape",
    "IndexedSlices",
    "OpTapeEntry",
    "TapeTensor",
    "Tensor",
    "Variable",
    "adopt",
    "cond",
    "custom_gradient",
    "custom_jvp",
    "distributed",
    "function",
    "grad",
    "graph",
    "hessian",
    "hessian_sparsity",
    "hvp",
    "io",
    "jacfwd",
    "jacobian_sparsity",
    "jacrev",
    "jvp",
    "nn",
    "numpy",
    "numpy_function",
    "optim",
    "random",
    "ravel",
    "recompute_grad",
    "runtime",
    "scan",
    "scipy",
    "sparse_hessian",
    "sparse_jacobian",
    "stop_gradient",
    "tensor",
    "testing",
    "value_and_grad",
    "variables",
    "vjp",
    "vmap",
    "while_loop",
]


def __getattr__(name: str) -> _typing.Any:
    if name in _HOMES:
        globals()[name] = getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]
    if name in _LOADED_ON_USE:
        return _importlib.import_module(f"{__name__}.{name}")
    ours = _OTHER_NAMES.get(name) or (name in numpy.__all__ and f"np.{name}, which takes tensors")
    raise AttributeError(
        f"module {__name__!r} has no attribute {name!r}" + (f"; use {ours}" if ours else "")
    )


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
