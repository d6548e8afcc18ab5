"""Elements that are singular, and then overwritten or never read, contribute exactly 0.

A zero cotangent would not silence their infinite slope; a mask does. A mask costs as much as an op,
so only the results of ops that have such slopes get one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape._core.links import TapeTensor
from autotape._core.shapes import Array, Spec
from autotape._core.tensor import Tensor
from autotape._ops.indexing import setitem
from autotape._ops.structure import zeros

_STEEP = frozenset(
    "arccos arccosh arcsin arctanh cbrt divide log log10 log1p log2 power reciprocal sqrt".split()
)


def is_steep(node: TapeTensor) -> bool:
    """Whether some elements of the value may have an infinite slope while others do not."""
    step: Any = node._link
    while step is not None and not hasattr(step, "op"):
        step = step.next
    if step is None or getattr(step.op, "name", None) not in _STEEP:
        return False
    if step.op.name not in ("divide", "power"):
        return True
    second = step.inputs[1] if step.inputs else 1
    return bool(getattr(second, "shape", ())) or (step.op.name == "power" and not _is_mild(second))


def _is_mild(exponent: Any) -> bool:
    return isinstance(exponent, int | float) and exponent >= 1


def marked(node: TapeTensor, places: Sequence[tuple[Any, Any]]) -> Array:
    """A mask that holds at each of `places`, which pair index arrays with a basic index."""
    mask = zeros(Spec(node.shape, np.dtype(bool)))
    for i, (arrays, index) in enumerate(places):
        is_ours = i and type(mask) is np.ndarray and not any(isinstance(x, Tensor) for x in arrays)
        write: Any = setitem.in_place if is_ours else setitem
        mask = write(mask, np.True_, *arrays, index=index)
    return mask
