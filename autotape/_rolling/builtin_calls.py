"""Python's own functions, and those of `math` that give an integer or a truth, on symbols."""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np

from autotape._compiler.tracing import weakened
from autotape._core import Tensor
from autotape._core.shapes import dtype_of
from autotape._core.types import Func
from autotape._rolling.expressions import Expressions, check_plain, holds_symbol
from autotape._rolling.numbers import is_integer, truth
from autotape._rolling.regions import own, regions
from autotape._rolling.values import Unlike, Unrollable, is_number
from autotape.numpy._builtins import SHADOWS
from autotape.numpy._switches import is_instance, switched

BUILTINS: dict[int, Func] = {}  # by id; each takes the frame, the function, and its arguments


def _calls(*functions: object) -> Callable[[Func], Func]:
    def register(call: Func) -> Func:
        BUILTINS.update(dict.fromkeys(map(id, functions), call))
        return call

    return register


@_calls(len, callable, slice, issubclass)
def _as_it_is(frame: Expressions, f: Func, *args: Any) -> Any:
    check_plain(*args)
    return f(*args)


def _example(x: Any) -> Any:
    if any(region.is_mixed(x) for region in regions()):
        raise Unlike("the type is asked of a number that has more than one")
    return dtype_of(x).type(0).item() if type(x) is Tensor and is_number(x) else x


_calls(isinstance, is_instance)(lambda frame, f, x, kinds: is_instance(_example(x), kinds))
_calls(type)(lambda frame, f, x: switched(type)(_example(x)))
_calls(getattr)(lambda frame, f, x, name: frame.attribute(x, name))
_calls(bool)(lambda frame, f, x: frame.truth(x))
_calls(pow)(lambda frame, f, x, y: frame.binary(operator.pow, x, y))


@_calls(hasattr, SHADOWS["hasattr"])
def _has_attribute(frame: Expressions, f: Func, x: Any, name: str) -> bool:
    if not isinstance(x, Tensor):
        with suppress(AttributeError):
            frame.attribute(x, name)  # which refuses to run the user's code
    return SHADOWS["hasattr"](_example(x), name)


@_calls(divmod)
def _divmod(frame: Expressions, f: Func, x: Any, y: Any) -> Any:
    return frame.binary(operator.floordiv, x, y), frame.binary(operator.mod, x, y)


@_calls(min, max)
def _extreme(frame: Expressions, f: Func, first: Any, *others: Any) -> Any:
    check_plain(*(items := [first, *others] if others else frame.items(first)))
    return reduce(partial(frame.numbers.extreme, f), items)


@_calls(sum)
def _sum(frame: Expressions, f: Func, items: Any, start: Any = 0) -> Any:
    return reduce(partial(frame.binary, operator.add), frame.items(items), start)


@_calls(any, all)
def _quantified(frame: Expressions, f: Func, items: Any) -> Any:
    combine = operator.or_ if f is any else operator.and_
    return truth(reduce(combine, map(frame.truth, frame.items(items)), f is all))


@_calls(tuple, list, dict)
def _container(frame: Expressions, f: Func, *args: Any, **options: Any) -> Any:
    return own(f(*[x if type(x) is dict else frame.items(x) for x in args], **options))


_ROUNDING: dict[object, Func] = {
    int: np.trunc, math.trunc: np.trunc, math.floor: np.floor, math.ceil: np.ceil, round: np.rint,
}  # fmt: skip


@_calls(*_ROUNDING)
def _rounded(frame: Expressions, f: Func, *args: Any) -> Any:
    if not holds_symbol(args):
        return _as_it_is(frame, f, *args)
    if len(args) > 1:
        raise Unrollable(f"{f.__name__} is given a number that varies, and digits or a base")
    return frame.numbers.integer(args[0], _ROUNDING[f])


@_calls(float, complex)
def _converted(frame: Expressions, f: Func, *args: Any) -> Any:
    return weakened(switched(f)(*args)) if holds_symbol(args) else _as_it_is(frame, f, *args)


@_calls(abs)
def _absolute(frame: Expressions, f: Func, x: Any) -> Any:
    if not (holds_symbol(x) and is_number(x)):
        return _as_it_is(frame, f, x)
    if not is_integer(x) and x.dtype != bool:
        return weakened(abs(x))
    x = frame.numbers.integer(x)
    return frame.numbers.extreme(max, x, frame.binary(operator.sub, 0, x))


@_calls(math.isnan, math.isinf, math.isfinite)
def _asked(frame: Expressions, f: Func, x: Any) -> Any:
    return truth(getattr(np, f.__name__)(x)) if holds_symbol(x) else _as_it_is(frame, f, x)
