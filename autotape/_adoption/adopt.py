"""`adopt`, and the checks of what it is given."""

import importlib.util
import sys
from types import ModuleType
from typing import Self

from autotape._adoption.registry import REGISTRY
from autotape._core import ArgumentError
from autotape._core.types import is_a
from autotape.numpy._counterparts import LIBRARIES
from autotape.numpy._switches import original_of


class Adopted:
    """What `at.adopt` returns. As a context manager, it undoes the adoption on exit."""

    def __init__(self, targets: list[ModuleType | str]) -> None:
        self._targets = targets
        REGISTRY.change(targets, 1)

    def undo(self) -> None:
        """Give the modules up, unless another call has adopted them too."""
        targets, self._targets = self._targets, []
        REGISTRY.change(targets, -1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        return f"<adopted: {', '.join(getattr(x, '__name__', str(x)) for x in self._targets)}>"


def _exists(name: str) -> bool:
    try:
        return name in sys.modules or importlib.util.find_spec(name) is not None
    except (ImportError, ValueError):
        return False


def _target(given: object) -> ModuleType | str:
    """A name, or the module itself if no import would find it."""
    given = original_of(given)
    if not is_a(given, ModuleType | str):
        raise ArgumentError(
            f"at.adopt takes modules and their names, not a {type(given).__name__}. For the "
            "module of a function or a class, pass its __module__."
        )
    name: str = getattr(given, "__name__", given)
    is_imported = isinstance(given, str) or sys.modules.get(name) is given
    if is_imported and name.partition(".")[0] in (*LIBRARIES, "autotape", "builtins", "optree"):
        raise ArgumentError(
            f"{name} cannot be adopted, as autotape is built on it. Adopt the code that calls it."
        )
    if isinstance(given, str) and not _exists(name):
        raise ArgumentError(
            f"there is no module {name!r} to adopt. Give the name that you import, which may not "
            "be the one that you install."
        )
    return name if is_imported else given


def adopt(*modules: ModuleType | str) -> Adopted:
    """Make code that was written for NumPy, SciPy and `math` differentiable, with no line changed.

    Give modules or their names; a package brings its submodules, imported now or later. In a script
    or a notebook, `at.adopt(__name__)` adopts its own code. Under a tape, an accumulator, `vmap` or
    a trace, adopted code runs as if it had been written for `autotape.numpy` and `autotape.scipy`.
    At all other times it is untouched. The result has `.undo()`, and is a context manager.

    >>> import statistics
    >>> with at.adopt(statistics):
    ...     float(at.grad(lambda x: statistics.NormalDist(x, 1.0).cdf(0.0))(0.0).round(4))
    -0.3989
    """
    if len(modules) == 1 and isinstance(modules[0], list | tuple):
        modules = tuple(modules[0])
    if not modules:
        raise ArgumentError("at.adopt needs a module or its name, as in at.adopt(__name__)")
    return Adopted([_target(module) for module in modules])
