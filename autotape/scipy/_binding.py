"""Registers SciPy functions, whose signatures are full of hints that change no result."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from autotape._core.types import Func
from autotape.numpy._dispatch import implements, without_rule

F = TypeVar("F", bound=Func)
_HINTS = ("overwrite_", "check_finite", "lapack_driver", "lwork", "workers", "blocksize")


def stands_for(function: Any) -> Callable[[F], F]:
    """As `implements`, but the implementation gets its arguments by name and without the hints."""
    signature = inspect.signature(function)

    def register(implementation: F) -> F:
        accepted = inspect.signature(implementation).parameters

        def bound(*args: object, **kwargs: object) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            for name in given.keys() - accepted.keys():
                is_default = given.pop(name) is signature.parameters[name].default
                if not is_default and not name.startswith(_HINTS):
                    return without_rule(function, args, kwargs, f" with the keyword `{name}`")
            return implementation(**given)

        implements(function)(bound)
        return implementation

    return register
