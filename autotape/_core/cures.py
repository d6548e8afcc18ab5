"""Why a value is leaving autotape, and the one cure that fits, as far as the stack tells.

This chooses only the wording of errors.
"""

import dis
import importlib
import math
import sys
from pathlib import PurePath
from types import FrameType, FunctionType

import numpy as np

from autotape._core.adoption import is_adopted
from autotape._core.library import is_installed, is_library_file
from autotape._core.rich import LABELLED_CURE, MASKED_CURE

TO_ARRAY = "Converting to an ndarray"

_ADOPT = "at.adopt(...)"  # gets the name of the module in which it happened
_BUILD = f"Call {_ADOPT} first, or build arrays after `import autotape.numpy as np`."
_WRITE = f"Call {_ADOPT} first, or make that array after `import autotape.numpy as np`."
_MATH = f"Call {_ADOPT} first, or use NumPy's functions rather than `math` or float()."
_MADE_OUTSIDE = "Make that array, or copy it with np.array, inside the differentiated function."
_BOUND_ELSEWHERE = (
    "It is compiled, or was made or bound outside the differentiated function. Make it inside, or "
    "give it a rule with at.custom_gradient."
)
_RULE = (
    "It has no rule: use at.custom_gradient and at.numpy_function, or x.numpy() to leave it out."
)
_DRAW = (
    "Draw with fixed parameters and transform the result, as in mean + scale * rng.normal(size=n)."
)
_SPARSE = "Pass it through autotape.scipy.sparse.csr_array first, or use A.toarray()."
_BRANCH = "Use np.where, at.cond or at.while_loop in place of `if`, `while` and boolean masks."
_INDEX = "Index a tensor, as in at.tensor(table)[i]."

_LIBRARIES = {
    "scipy.sparse._": ("A scipy.sparse matrix", _SPARSE),
    "numpy.ma.": ("A masked array", MASKED_CURE),
    "pandas.": ("A pandas object", LABELLED_CURE),
    "xarray.": ("An xarray object", LABELLED_CURE),
    "matplotlib.": ("Plotting", "Pass x.numpy()."),
    "random.": ("A random draw", _DRAW),
}
_COMPILED = {"numba", "pandas", "sklearn", "torch", "xarray"}  # to adopt these does not help
_SHUFFLES = {"choice", "permutation", "permuted", "shuffle"}
_DRAWS = {name for name in dir(np.random.Generator) if name[0] != "_"} - {"f"}


def diagnose(action: str, to_look: str = "Return what you want to look at.") -> tuple[str, str]:
    """The cause and the cure for `action`, which needs plain data.

    `to_look` is added where the user may have wanted only the number.
    """
    if action in ("bool()", "int()"):
        return action, _BRANCH
    *libraries, user = _callers()
    strangers = [x for x in libraries if not is_library_file(x.f_code.co_filename)]
    if strangers and not _module(libraries[-1]).startswith(tuple(_LIBRARIES)):
        return _in_package(strangers[0])
    cause, cure = _in_own_code(action, to_look, libraries, user)
    if not is_adopted(user):
        return cause, cure.replace(_ADOPT, _adopt(user))
    if _ADOPT in cure:
        cure = _MADE_OUTSIDE if cure == _WRITE else _BOUND_ELSEWHERE
    return f"{cause}, at {_place(user)},", cure


def _adopt(frame: FrameType) -> str:
    package = _module(frame).partition(".")[0]
    return "at.adopt(__name__)" if package == "__main__" else f"at.adopt({package!r})"


def _place(frame: FrameType) -> str:
    """The file, from its package down, and the line."""
    depth = _module(frame).count(".") + frame.f_code.co_filename.endswith("__init__.py")
    return f"{PurePath(*PurePath(frame.f_code.co_filename).parts[-depth:])}:{frame.f_lineno}"


def _in_package(frame: FrameType) -> tuple[str, str]:
    package = _module(frame).partition(".")[0]
    cure = _RULE if package in _COMPILED else f"Call {_adopt(frame)} first."
    return f"Code in {package}, at {_place(frame)},", cure


def _in_own_code(
    action: str, to_look: str, libraries: list[FrameType], user: FrameType
) -> tuple[str, str]:
    if action.startswith("Writing into an ndarray"):
        return action, _WRITE
    # A dispatcher of the library's may come before the function that the user named.
    entries = [x for x in libraries if "__ua_" not in x.f_code.co_name]
    if entries and (found := _in_library(entries[-1])):
        return found
    operation, names = _expression(user)
    if action == "index()" or (action == TO_ARRAY and operation.endswith(("BINARY_SUBSCR", "[]"))):
        return "An index", _INDEX
    if action not in (TO_ARRAY, "float()", "complex()"):
        return action, f"Leave that step out. {to_look}"
    if operation.startswith("STORE_") or names[-1:] in (["fill"], ["__setitem__"]):
        return "Writing into an ndarray", _WRITE
    if len(names) == 1:  # it may be an alias
        called = user.f_locals.get(names[0], user.f_globals.get(names[0]))
        names = [getattr(called, "__name__", names[0])]
    return _in_call(action, names if "CALL" in operation else [], to_look)


def _module(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."


def _callers() -> list[FrameType]:
    """The frames of other libraries that led here, innermost first, and then their caller's."""
    frame, found = sys._getframe(), []
    while frame.f_back and _module(frame).startswith("autotape."):
        frame = frame.f_back
    while frame.f_back and not _module(frame).startswith("autotape."):
        file = frame.f_code.co_filename
        if is_adopted(frame) or not (is_library_file(file) or is_installed(file)):
            break
        found.append(frame)
        frame = frame.f_back
    return [*found, frame]


def _in_library(frame: FrameType) -> tuple[str, str] | None:
    """For the frame by which the user's code entered a library."""
    module, name = _module(frame), frame.f_code.co_qualname
    for held in map(frame.f_locals.get, frame.f_code.co_freevars):  # by a decorator
        if type(held) is FunctionType and "<" in name and "<" not in held.__qualname__:
            module, name = f"{held.__module__}.", held.__qualname__
    for prefix, found in _LIBRARIES.items():
        if module.startswith(prefix):
            return found
    if not module.startswith(("numpy.", "scipy.")):
        return None
    if module.startswith(("numpy._core.", "numpy.lib.", "numpy.linalg.")):
        return f"NumPy's own {name.partition('.')[0].removesuffix('_dispatcher')}", _BUILD
    package = ".".join(module.split(".")[:2])
    owner, _, method = name.rpartition(".")
    if method == "rvs":
        return "A random draw", _DRAW
    if package == "scipy.stats" and (law := frame.f_locals.get("self")) is not None:
        owner = type(getattr(law, "dist", law)).__name__
        owner = owner.removesuffix("_gen").removesuffix("_frozen")
        name = f"{owner}.{method}"
    cause = f"{module.partition('._')[0].rstrip('.')}.{name.partition('.__')[0]}"
    if _has_twin(package, owner, method):
        return cause, f"Call {_ADOPT} first, or write `from autotape.scipy import {package[6:]}`."
    return cause, _RULE


def _has_twin(package: str, owner: str, name: str) -> bool:
    try:
        modules = importlib.import_module(f"autotape.{package}"), sys.modules[package]
    except ImportError:
        return False
    ours, theirs = (getattr(getattr(x, owner, None) if owner else x, name, None) for x in modules)
    return ours != theirs


def _expression(frame: FrameType) -> tuple[str, list[str]]:
    """The instruction that a frame is at, and for `a.b.c(x)` the names `a`, `b` and `c`."""
    done = [x for x in dis.get_instructions(frame.f_code) if x.offset <= frame.f_lasti]
    starts = [x.positions and (x.positions.lineno, x.positions.col_offset) for x in done]
    loads = [x for x, start in zip(done, starts) if start == starts[-1] and "LOAD" in x.opname]
    return done[-1].opname + done[-1].argrepr, [
        x.argval for x in loads if isinstance(x.argval, str)
    ]


def _in_call(action: str, names: list[str], to_look: str) -> tuple[str, str]:
    """For a call of compiled code, which has no frame of its own."""
    name = names[-1] if names else ""
    cause = f"{'.'.join(names[-2:])}()"
    if name in np.sctypeDict and name not in ("float", "complex"):
        return cause, f"Call {_ADOPT} first, or write x.astype(np.{name}). {to_look}"
    if action != TO_ARRAY:
        if name in ("array", "asarray", "fromiter"):
            return cause, _BUILD
        return cause if hasattr(math, name) else action, f"{_MATH} {to_look}"
    if name in _SHUFFLES:
        return cause, "Draw positions and index with them, as in x[rng.permutation(len(x))]."
    is_method = names[-2:-1] not in (["np"], ["numpy"])
    if name in _DRAWS and is_method:
        return f"The random draw {cause}", _DRAW
    if name == "dot" and is_method:
        return f"The ndarray method {cause}", f"Write a @ x. {to_look}"
    is_numpys = hasattr(np, name) or hasattr(np.ufunc, name) or not name
    return f"{action} in {cause}" if name else action, _BUILD if is_numpys else _RULE
