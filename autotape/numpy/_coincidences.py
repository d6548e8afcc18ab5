"""Adopted code that finds a followed value equal to a plain one may be about to skip its work.

That is how an object remembers its last result, which would then pass for a constant.
"""

import contextlib

import numpy as np

from autotape._core import EscapeError, Tensor, warn
from autotape._core.following import is_followed
from autotape._core.reading import decided, read
from autotape._core.tensor import node_if_any
from autotape._core.types import Array, is_a

_EQUAL = (
    "A value that is being differentiated is exactly equal to a plain one. If the code now returns "
    "a result that it remembers, or takes a short cut, the derivative is lost. Use a new object, "
    "clear its cache, or move the point a little."
)


def warn_if_equal(a: Array, b: Array, literals: tuple[object, ...] = ()) -> None:
    """Tests for 0, 1, infinity and the code's `literals` are common, and remember nothing."""
    x, other = (a, b) if isinstance(a, Tensor) else (b, a)
    is_plain = is_a(other, (float, np.ndarray)) and np.result_type(other).kind == "f"
    if any(other is literal for literal in literals):
        return
    if not is_plain or not isinstance(x, Tensor) or np.shape(other) != x.shape:
        return
    if is_followed(node_if_any(read(x))) and not np.isin(np.abs(other), (0, 1, np.inf)).all():
        with contextlib.suppress(EscapeError):  # a loop's body has no one answer
            if decided(np.all(np.equal(x, other)), bool, for_all=True):
                warn(_EQUAL)
