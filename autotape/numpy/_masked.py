"""`numpy.ma` in adopted code: a followed value is an array with nothing masked."""

from typing import Any

import numpy as np

from autotape._core.rich import MASKED_CURE
from autotape._core.types import Array, ArrayLike
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.numpy._creation import array as converted
from autotape.numpy._extending import extends


def _unless_masked(x: Array, mask: ArrayLike) -> Array:
    message = f"a value that is being differentiated cannot be masked. {MASKED_CURE}"
    return x if mask is False else ops.refuse_where(x, np.any(mask), message=message)


@extends(np.ma.array)
def _array(data: Array, dtype: Any = None, copy: bool = False, *, mask: Any = False) -> Array:
    return _unless_masked(converted(data, dtype, copy=copy or None), mask)


for _function in (np.ma.asarray, np.ma.asanyarray):
    extends(_function)(lambda a, dtype=None: _array(a, dtype))
extends(np.ma.masked_invalid)(lambda a, copy=True: _array(a, None, copy, mask=~np.isfinite(a)))
extends(np.ma.masked_where)(lambda condition, a, copy=True: _array(a, None, copy, mask=condition))
extends(np.ma.getdata)(lambda a, subok=True: array(a))
extends(np.ma.filled)(lambda a, fill_value=None: array(a))
extends(np.ma.getmask)(lambda a: np.ma.nomask)
extends(np.ma.getmaskarray)(lambda arr: np.zeros(array(arr).shape, bool))
extends(np.ma.is_masked)(lambda x: False)
