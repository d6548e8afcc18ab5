"""SciPy, name for name, with derivatives.

`from autotape.scipy import special, linalg, integrate` stands in for the same line with `scipy`.
Names with no derivative to give are SciPy's own. SciPy is imported on first use.
"""

import importlib as _importlib
from typing import Any as _Any

from autotape._core.hooks import LAZY_FUNCTIONS as _LAZY_FUNCTIONS
from autotape.numpy._namespace import mirror_submodules as _mirror_submodules

__all__ = [
    "cluster", "constants", "datasets", "differentiate", "fft", "fftpack", "integrate",
    "interpolate", "io", "linalg", "ndimage", "odr", "optimize", "signal", "sparse", "spatial",
    "special", "stats",
]  # fmt: skip

_mirror_submodules(globals())

# SciPy's ufuncs dispatch by themselves, so they can meet a tensor before `special` is imported.
_LAZY_FUNCTIONS["scipy.special"] = "autotape.scipy.special"


def __getattr__(name: str) -> _Any:
    if name in __all__:
        return _importlib.import_module(f"{__name__}.{name}")
    if name.startswith("_") and name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_importlib.import_module("scipy"), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_importlib.import_module("scipy").__all__})
