"""Every error and warning that autotape raises.

Each error also derives from the built-in type that NumPy or Python would raise in its place, so
existing `except` clauses keep working.
"""

import importlib
import warnings
from types import ModuleType

from autotape._core.library import user_frame


class AutotapeError(Exception):
    """The base of every error that autotape raises."""


class AutotapeWarning(UserWarning):
    """The base of every warning that autotape gives."""


class ArgumentError(AutotapeError, ValueError, TypeError):
    """An argument has the wrong type, structure or value."""


class DataError(ArgumentError):
    """An op cannot take these values, though it could take others of their shapes."""


class ShapeError(AutotapeError, ValueError):
    """Shapes do not fit together."""


class NoRuleError(AutotapeError, TypeError):
    """A function, keyword or argument has no derivative rule."""


class EscapeError(AutotapeError, TypeError):
    """A followed value was about to go where its recorder cannot see it."""


class WriteError(AutotapeError, ValueError):
    """A write to a tensor that cannot take one."""


class StateError(AutotapeError, RuntimeError):
    """An object was used at the wrong point of its life."""


class MissingExtraError(AutotapeError, ImportError):
    """An optional dependency is not installed."""


def warn(message: str) -> None:
    """Give an `AutotapeWarning` that points at the user's line."""
    warnings.warn(message, AutotapeWarning, stacklevel=user_frame()[1])


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this feature needs {module.partition('.')[0]}, which could not be imported. "
            f"Install it with: pip install 'autotape[{extra}]'"
        ) from error
