"""The base of objects that take the place of SciPy's when those could not hold tensors."""

from typing import Any

from autotape._core.types import Func


class Substitute:
    """An object of ours in place of one of a library's, for which it passes in `isinstance`."""

    _stands_for: type = object
    __class__ = property(lambda self: self._stands_for)

    def __getattr__(self, name: str) -> Any:
        kind = self._stands_for.__name__
        raise AttributeError(f"a {kind} that is made from followed values has no {name!r}")

    def _without_tensors(self, plain: Func) -> Any:
        """The library's own object, if it has one and `plain` gives an ndarray for each tensor."""
        return self
