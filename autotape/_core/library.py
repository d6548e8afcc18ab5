"""Library code: autotape, the packages that it builds on, and the standard library.

All other code is the user's. Messages point at its lines, and what it reads is watched. A file is
judged by where it is, so a user's `wave.py` is the user's.
"""

import os
import sys
import sysconfig
import traceback
from functools import cache
from types import FrameType, ModuleType

_PACKAGES = ("autotape", "numpy", "scipy", "jax", "optree")
_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("purelib", "platlib"))
_STANDARD = os.path.dirname(os.__file__) + os.sep


def is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED) or f"{os.sep}site-packages{os.sep}" in file


@cache
def is_library_file(file: str) -> bool:
    loaded = filter(None, map(sys.modules.get, _PACKAGES))
    if file.startswith(tuple(folder + os.sep for x in loaded for folder in x.__path__)):
        return True
    # A traceback names a compiled module by its path in the source tree.
    return file.startswith(("<frozen", _STANDARD, "autotape/")) and not is_installed(file)


def is_library_module(module: ModuleType | None) -> bool:
    origin = getattr(getattr(module, "__spec__", None), "origin", None)
    return origin in ("built-in", "frozen") or is_library_file(origin or "")


def is_library_class(cls: type) -> bool:
    return is_library_module(sys.modules.get(cls.__module__))


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame of the user's, and its depth if the caller's is 1."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and is_library_file(frame.f_code.co_filename):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def user_line() -> str:
    frame, _ = user_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def line_of(error: BaseException) -> str:
    """The innermost `file:line` of the user's on the way to where `error` was raised."""
    places = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    users = [f"{file}:{line}" for file, line in places if not is_library_file(file)]
    return users[-1] if users else user_line()
